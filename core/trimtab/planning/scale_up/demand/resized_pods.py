"""The replacements of pods that cannot be resized where they are. Each gets its room before the pod is evicted."""

from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from trimtab.clusterstate.readiness import NodeState
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.plan import Unschedulable
from trimtab.model.sizes import SizeMove
from trimtab.planning.drainability.blockers import Blockers, must_move, opts_out
from trimtab.planning.drainability.last_replicas import LastReplicas
from trimtab.planning.placement.greedy import Placed
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.demand.base import Demand

# No real pod's name has a plus sign.
_NEXT, _ROOM = "+next", "+room"


def add(cluster: PlannedCluster, demand: Demand) -> None:
    history, layout = cluster.state.history, cluster.layout
    if not history.sizes.to_replace or history.removals_stopped:
        return
    replicas = LastReplicas(cluster.observed, history.surge_denied)
    blockers = Blockers(cluster.observed, cluster.settings, cluster.state.clock)
    for pod in _still_there(cluster):
        obstacle = _obstacle(cluster, pod, replicas, blockers)
        if obstacle or pod.node is None or not must_move(pod, cluster.settings):
            demand.size_moves.append(SizeMove(pod=pod, has_room=not obstacle, obstacle=obstacle))
            continue
        row = layout.rows[pod.node]
        if not replicas.will_surge(pod):
            # Its rules go with it, but nobody may count on its room until it has gone.
            layout.lift(pod, row)
            layout.place(Pod(name=pod.name + _ROOM, shape=PodShape(requests=pod.shape.requests)), row)
        demand.placed[pod.key + _ROOM] = row
        demand.pending.append(replace(cluster.stand_in(pod), name=pod.name + _NEXT))
        demand.size_moves.append(SizeMove(pod=pod))


def settled(
    cluster: PlannedCluster, moves: Sequence[SizeMove], placed: Placed, unschedulable: dict[str, Unschedulable]
) -> Iterator[SizeMove]:
    """The moves once demand has been met. Takes their replacements out of `unschedulable`, since none is pending."""
    for move in moves:
        key = move.pod.key + _NEXT
        if why := unschedulable.pop(key, None):
            yield replace(move, obstacle=f"its replacement {why.message}")
        elif (row := placed.get(key)) is not None:
            yield replace(move, has_room=row not in cluster.arriving and row not in cluster.purchases())
        else:
            yield move


def _still_there(cluster: PlannedCluster) -> Iterator[Pod]:
    """A pod on a node that is leaving will be replaced anyway, and one that is surging has been."""
    history = cluster.state.history
    for key, node in sorted(history.sizes.to_replace.items()):
        stays = node is None or (cluster.state.states.get(node) is NodeState.READY and node not in history.departing)
        if stays and (pod := cluster.observed.find(key, node)) and pod.deleted is None and not pod.rules.surging:
            yield pod


def _obstacle(cluster: PlannedCluster, pod: Pod, replicas: LastReplicas, blockers: Blockers) -> str | None:
    if why := opts_out(pod, cluster.settings, cluster.state.clock.now):
        return why
    if kept := blockers.first_unmodelled([pod]) or next(replicas.keeping([pod]), None):
        return kept.message
    surges = replicas.will_surge(pod) and cluster.settings.protect_workloads
    if replicas.is_last(pod) and not surges and pod.rules.safe_to_evict != "true":
        return "it is the last ready replica, and with --protect-workloads=false no second is started"
    for budget in blockers.budgets_of(pod):
        if budget.allowed < 1 and (pod.ready or not budget.unready_may_go) and not (surges and budget.keeps_one):
            return f"PodDisruptionBudget {budget.key} allows no disruption"
    return None
