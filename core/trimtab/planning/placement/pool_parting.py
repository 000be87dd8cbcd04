"""Takes one replica elsewhere, where a placement has left a whole workload in one spot pool."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from trimtab.model.cluster.pods import Pod
from trimtab.model.quantity import CPU
from trimtab.planning.placement.greedy import Placed, on_new_node, place_one
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.preferences import POOL
from trimtab.scheduling.replicas import Workload

# A node for that replica may cost this many times the one that it leaves. On demand costs about three times spot.
_DEAREST = 5


def part_from_pools(cluster: PlannedCluster, pods: Sequence[Pod], placed: Placed) -> None:
    """A pod that needs a node keeps its place if there is no other. One that moves to save money loses it."""
    if not (cluster.spot.pools.exist and cluster.preferences.strict):
        return
    by_workload: dict[Workload, list[Pod]] = defaultdict(list)
    for pod in pods:
        spreading = cluster.preferences.spreading(pod) if pod.key in placed else None
        if spreading and POOL in (spreading.guarded if cluster.preferences.to_save else spreading.weights):
            by_workload[spreading.workload].append(pod)
    staying: set[str] = set()
    for workload, own in by_workload.items():
        rows = workload.rows()
        if len(rows) > 1 and cluster.spot.pool_at(rows[0]) and len(set(cluster.preferences.domains(POOL, rows))) == 1:
            if cluster.preferences.to_save:
                _leave_one_at_home(cluster, own, placed, staying)
            else:
                _send_one_away(cluster, own, placed)


def _leave_one_at_home(cluster: PlannedCluster, pods: list[Pod], placed: Placed, staying: set[str]) -> None:
    """Its node then stays. To buy another in its place would disturb its pods, and save nothing."""
    pool = cluster.spot.pool_at(placed[pods[0].key])
    homes = {each.key: each.node for each in cluster.observed.replicas[pods[0].workload] if each.node}
    outside = (pod for pod in pods if pod.key in homes and cluster.spot.pools.of_node(homes[pod.key]) != pool)
    if pod := min(outside, key=lambda pod: homes[pod.key] not in staying, default=None):
        cluster.layout.lift(pod, placed.pop(pod.key))
        if (row := place_one(cluster, pod, cluster.layout.present, cluster.layout.free(CPU))) is None:
            staying.add(homes[pod.key])
        else:
            placed[pod.key] = row


def _send_one_away(cluster: PlannedCluster, pods: list[Pod], placed: Placed) -> None:
    """Only from a node that is being bought: the scheduler binds a pod to a running one without asking."""
    layout, bought = cluster.layout, cluster.purchases()
    pod = next((pod for pod in reversed(pods) if placed[pod.key] in bought), None)
    if pod is None:
        return
    old, pool = bought[placed[pod.key]], cluster.spot.pool_at(placed[pod.key])
    assert pool
    outside = ~cluster.spot.rows_in(pool)
    offerings = [o for o in cluster.open_offerings() if outside[o.row] and o.group.price <= _DEAREST * old.group.price]
    with cluster.trial() as trial:
        layout.lift(pod, placed[pod.key])
        row = place_one(cluster, pod, layout.present & outside, layout.free(CPU))
        if row is None:
            row = on_new_node(cluster, pod, offerings, pod.shape.requests, Counter([pod.shape]))
        if row is None:
            return
        left, placed[pod.key] = placed[pod.key], row
        trial.commit()
    if row not in bought and row in cluster.purchases():
        _take_the_rest(cluster, left, row, placed)


def _take_the_rest(cluster: PlannedCluster, old: int, new: int, placed: Placed) -> None:
    """If the new node has room for all that the replica left behind, the old one need not be bought."""
    layout, bought = cluster.layout, cluster.purchases()
    rest = [pod for pod in layout.pods_on(old) if pod.node is None]
    if not all(pod.key in placed for pod in rest) or not cluster.spot.may_trade(bought[old], bought[new], rest):
        return
    with cluster.trial() as trial:
        for pod in rest:
            layout.lift(pod, old)
            if place_one(cluster, pod, cluster.rows_where([new]), layout.free(CPU)) is None:
                return
        placed |= dict.fromkeys((pod.key for pod in rest), new)
        trial.commit()
