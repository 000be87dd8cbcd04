"""How low a container's limit may go. Above a request a container only competes; above a limit it is stopped."""

import math
from typing import NamedTuple

from trimtab.model.quantity import CPU, MEMORY, MIB, describe
from trimtab.rightsizing.objects import Heap, SizedContainer
from trimtab.rightsizing.usage.histogram import DAY
from trimtab.rightsizing.usage.history import PEAKS_SEEN_AFTER, Peak

# Samples are averages, and miss the top of a peak. CPU's are the spikier.
_ROOM = {CPU: 1.25, MEMORY: 1.15}
# An idle process still has to start, and to answer its probes.
_LEAST = {CPU: 250, MEMORY: 0}
# For stacks, compiled code and the collector's own needs.
_HEAP_ROOM, _LEAST_HEAP_ROOM = 0.25, 128 * MIB
# A peak that was read off a histogram may be one bucket too high.
_READING_ERROR = 1.05


class Floor(NamedTuple):
    amount: int
    # Completes "its limit goes no lower, since".
    why: str


def limit_floor(container: SizedContainer, resource: str, peak: Peak) -> Floor:
    """It is above the present limit only if a replica, under another limit, has used more than that."""
    limit, for_peak = container.limits[resource], math.ceil(peak.amount * _ROOM[resource])
    used = f"it has used {describe(resource, peak.amount)}"
    if peak.amount > limit * _READING_ERROR:
        return Floor(for_peak, used)
    floors = [Floor(for_peak, used), Floor(_LEAST[resource], "it needs that much to start")]
    heap = container.heap if resource == MEMORY else None
    if heap and heap.unknown:
        return Floor(limit, "its heap may be set by a ConfigMap, a Secret, a file or the limit itself")
    for_heap = [Floor(needed_for(heap), f"its heap and caches may take {describe(MEMORY, heap.size)}")] if heap else []
    floor = max(floors + for_heap)
    if floor.amount < limit and not peak.complete:
        unwatched = f"its peaks have not been watched for {PEAKS_SEEN_AFTER[resource] / DAY:g} days"
        return Floor(limit, ", and ".join([*(each.why for each in for_heap), unwatched]))
    return floor._replace(amount=min(floor.amount, limit))


def needed_for(heap: Heap) -> int:
    return heap.size + max(math.ceil(heap.size * _HEAP_ROOM), _LEAST_HEAP_ROOM)
