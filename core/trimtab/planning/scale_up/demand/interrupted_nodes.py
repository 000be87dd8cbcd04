"""Pods on nodes that the cloud is taking. Nodes are bought for them at once, as if they were pending already."""

from collections import Counter

from trimtab.planning.drainability.blockers import must_move
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.demand.base import Demand


def add(cluster: PlannedCluster, demand: Demand) -> None:
    for name in cluster.state.interrupted:
        for pod in cluster.observed.load(name).pods:
            if must_move(pod, cluster.settings) and pod.rules.owner and not pod.rules.surging:
                cluster.layout.lift(pod, cluster.layout.rows[name])
                demand.displaced.append(cluster.stand_in(pod))
    demand.refills += _keep_min_sizes(cluster)


def _keep_min_sizes(cluster: PlannedCluster) -> list[int]:
    """A group at its minimum would refill the place whatever was bought elsewhere, so the replacement is its own."""
    state, bought = cluster.state, list[int]()
    losses = Counter(state.members[name].group.name for name in state.interrupted if state.holds_a_place(name))
    for name, lost in losses.items():
        group = state.groups[name]
        for _ in range(min(lost, group.group.listed.min_size - group.size)):
            with cluster.failing_zones_too():
                if offering := next((each for each in cluster.open_offerings() if each.group is group), None):
                    bought.append(cluster.buy(offering))
    return bought
