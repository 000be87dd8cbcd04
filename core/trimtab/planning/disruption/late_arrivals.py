"""Instances that come for places that were given up, where the cloud could not safely take those places back."""

from collections import Counter
from collections.abc import Collection

from msgspec.structs import replace

from trimtab.model.plan import Cleanup
from trimtab.planning.disruption.zone_levels import zone_sizes
from trimtab.planning.planned_cluster import PlannedCluster


def turn_away_late_arrivals(cluster: PlannedCluster, expecting: Collection[int]) -> None:
    """Those that no pod waits for are removed before they join. `expecting` are the rows that pods do wait for."""
    unregistered = (row for row in cluster.arriving if cluster.layout.nodes[row].name not in cluster.observed.nodes)
    idle = Counter(cluster.arriving[row].name for row in unregistered if row not in expecting)
    for name, count in idle.items():
        state = cluster.state.groups[name]
        waiting, sizes, chosen = list(state.late_arrivals), zone_sizes(state.group.listed), list[str]()
        # A pod that is planned for a place with no instance yet is better off with one that has come.
        while waiting and len(chosen) < count - state.awaited.count(""):
            instance = max(waiting, key=lambda each: sizes[each.zone])
            if instance.zone in sizes:
                if sizes[instance.zone] < max(sizes.values()):
                    break
                sizes[instance.zone] -= 1
            waiting.remove(instance)
            chosen.append(instance.id)
        if chosen:
            cleanup = state.cleanup or Cleanup(group=name, backoff_message="")
            state.cleanup = replace(cleanup, instances=(*cleanup.instances, *chosen))
