"""Nodes that run nothing yet, and buying more of them for pods that may not exist."""

from collections.abc import Iterable, Sequence

from trimtab.clusterstate.readiness import NodeState
from trimtab.model.cluster.nodes import ZONE
from trimtab.model.cluster.pods import Pod
from trimtab.model.expanders import Expander
from trimtab.planning.placement.greedy import Placed
from trimtab.planning.placement.place import place
from trimtab.planning.planned_cluster import PlannedCluster


def is_vacant(cluster: PlannedCluster, row: int) -> bool:
    return all(pod.rules.daemon or pod.rules.mirror for pod in cluster.layout.pods_on(row))


def group_at(cluster: PlannedCluster, rows: Iterable[int]) -> dict[int, str]:
    """The name of each row's group, for those that have one."""
    coming = {**cluster.arriving, **{row: offering.group for row, offering in cluster.purchases().items()}}
    states = ((row, coming.get(row) or cluster.state.group_of(cluster.layout.nodes[row].name)) for row in rows)
    return {row: state.name for row, state in states if state}


def buy_room(cluster: PlannedCluster, pods: Sequence[Pod], expanders: Sequence[Expander]) -> Placed:
    """As `place`, but nothing is bought where a new node stands empty and takes none of these pods.

    No scheduler says of a placeholder that its node did not help, so its group would otherwise grow without end.
    """
    if not pods:
        return {}
    state, layout = cluster.state, cluster.layout
    young = state.clock.now - cluster.settings.max_node_provision_time
    suspects = [
        layout.rows[name]
        for name, node in cluster.observed.nodes.items()
        if node.created > young and state.states[name] is NodeState.READY and not node.cordoned
    ]
    suspects = [row for row in suspects if row not in cluster.arriving and is_vacant(cluster, row)]
    for pod in {pod.shape: pod for pod in pods}.values() if suspects else ():
        fits = layout.would_fit(pod, spread=False)
        suspects = [row for row in suspects if not fits[row]]
    for row in suspects:
        state.clock.before(layout.nodes[row].created + cluster.settings.max_node_provision_time)
    useless = {(group, layout.nodes[row].labels.get(ZONE, "")) for row, group in group_at(cluster, suspects).items()}
    with cluster.offering_only(each for each in cluster.offerings if (each.group.name, each.zone) not in useless):
        return place(cluster, pods, expanders)
