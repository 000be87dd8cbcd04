"""How low a container's limit may go. Above a request a container only competes; above a limit it is stopped."""

import math
from collections.abc import Container
from typing import NamedTuple

from trimtab.model.quantity import CPU, MEMORY, MIB, describe
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Heap, SizedContainer, SizedPod
from trimtab.rightsizing.usage.histogram import DAY, HOUR
from trimtab.rightsizing.usage.history import PEAKS_SEEN_AFTER, Peak, Peaks

# Samples are averages, and miss the top of a peak. CPU's are the spikier.
_ROOM = {CPU: 1.25, MEMORY: 1.15}
# For stacks, compiled code and the collector's own needs.
_HEAP_ROOM, _LEAST_HEAP_ROOM = 0.25, 128 * MIB
# A peak that was read off a histogram may be one bucket too high.
_READING_ERROR = 1.05
# For a revision to start, warm up, be sampled, and have its peaks saved.
_TRIED_AFTER = HOUR


class Floor(NamedTuple):
    amount: int
    # Completes "its limit goes no lower, since".
    why: str


# An idle process still has to start, and to answer its probes.
_TO_START = {CPU: Floor(250, "it needs that much to start"), MEMORY: Floor(0, "")}
_UNWATCHED = {r: f"its peaks have not been watched for {PEAKS_SEEN_AFTER[r] / DAY:g} days" for r in PEAKS_SEEN_AFTER}


def limit_floor(container: SizedContainer, resource: str, peak: Peak) -> Floor:
    """It is above the present limit only if a replica, under another limit, has used more than that."""
    limit, for_peak = container.limits[resource], math.ceil(peak.amount * _ROOM[resource])
    if peak.amount > limit * _READING_ERROR:
        return Floor(for_peak, _used(resource, peak))
    heap, always = container.heap if resource == MEMORY else None, _TO_START[resource]
    if heap and heap.unknown:
        return Floor(limit, "its heap may be set by a ConfigMap, a Secret, a file or the limit itself")
    if heap:
        always = Floor(needed_for(heap), f"its heap and caches may take {describe(MEMORY, heap.size)}")
    needed = max(for_peak, always.amount)
    if needed < limit and not peak.complete:
        return Floor(limit, f"{always.why}, and {_UNWATCHED[resource]}" if heap else _UNWATCHED[resource])
    return Floor(min(needed, limit), always.why if always.amount > for_peak else _used(resource, peak))


def is_untried(pod: SizedPod, index: WorkloadIndex, now: float) -> bool:
    """Whether the peaks may all be those of an earlier image or template. Only a ReplicaSet never changes its own."""
    revision = index.workloads.get(pod.owner) if pod.owner and pod.owner.kind == "ReplicaSet" else None
    return now - (revision.created if revision else pod.started or now) < _TRIED_AFTER


def holding_limits(peaks: Peaks, held: Container[tuple[str, str]]) -> Peaks:
    """Under which these limits, by container and resource, may rise but not fall."""
    return {key: peak._replace(complete=False) if key in held else peak for key, peak in peaks.items()}


def _used(resource: str, peak: Peak) -> str:
    return f"it has used {describe(resource, peak.amount)}"


def needed_for(heap: Heap) -> int:
    return heap.size + max(math.ceil(heap.size * _HEAP_ROOM), _LEAST_HEAP_ROOM)
