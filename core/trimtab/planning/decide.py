"""One decision."""

from collections.abc import Sequence

from trimtab.clusterstate.readiness import NodeState
from trimtab.clusterstate.state import ClusterState, DecisionTime
from trimtab.model.cluster import marks
from trimtab.model.expanders import Expander
from trimtab.model.plan import Cause, Kept, Plan
from trimtab.model.policy import Reason
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.planning.build_plan import build_plan
from trimtab.planning.disruption.candidates import Candidate, Eligibility
from trimtab.planning.disruption.consolidation.search import Consolidator
from trimtab.planning.disruption.late_arrivals import turn_away_late_arrivals
from trimtab.planning.disruption.limits import DisruptionLimits
from trimtab.planning.disruption.removals import RECEIVING, Removals
from trimtab.planning.disruption.replacement import renew
from trimtab.planning.disruption.scale_down import scale_down
from trimtab.planning.disruption.waiting import still_waiting
from trimtab.planning.expanders import CHEAPEST
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.orchestrator import ScaleUp, scale_up

_LONGEST_WAIT_FOR_A_DRAIN = 120


def decide(
    snapshot: Snapshot,
    settings: Settings,
    now: float,
    expanders: Sequence[Expander] = (CHEAPEST,),
    *,
    search: bool = True,
) -> Plan:
    """The same arguments give the same plan.

    Without `search`, nodes that would be consolidated or replaced are left waiting. That search can take seconds,
    so the controller runs it apart from the decisions that pending pods wait for.
    """
    cluster = PlannedCluster(ClusterState(snapshot, settings, DecisionTime(now)))
    growth = scale_up(cluster, expanders)
    turn_away_late_arrivals(cluster, growth.expecting)
    launched = list(cluster.purchases())
    # Pods are moved only to nodes that are there.
    for row in (*launched, *cluster.arriving):
        cluster.layout.close(row)
    return build_plan(cluster, growth, launched, _removals(cluster, growth, expanders, search=search))


def _removals(cluster: PlannedCluster, growth: ScaleUp, expanders: Sequence[Expander], *, search: bool) -> Removals:
    removals = Removals(cluster, DisruptionLimits(cluster))
    eligibility = Eligibility(cluster, removals.limits, growth.expecting)
    plain: list[Candidate] = []
    doomed: list[Candidate] = []
    optional: list[Candidate] = []
    for name, node in sorted(cluster.observed.nodes.items()):
        verdict = eligibility.examine(node)
        if isinstance(verdict, Kept):
            removals.kept[name] = verdict
        elif verdict.must_go:
            doomed.append(verdict)
            removals.unneeded.add(name)
            cluster.layout.close(verdict.row)
        else:
            (optional if verdict.is_consolidated and verdict.movers else plain).append(verdict)
    scale_down(removals, plain, eligibility.blockers)
    if not doomed and not optional:
        return removals
    if postponed := _why_postponed(cluster, growth, search=search):
        removals.keep(doomed, postponed)
    else:
        renew(removals, doomed, expanders)
    ripe = []
    for candidate in optional:
        if kept := _why_not_now(removals, candidate) or postponed:
            removals.keep([candidate], kept)
        else:
            ripe.append(candidate)
    if ripe:
        Consolidator(removals).run(ripe)
    removals.reuse([candidate for candidate in plain if candidate.reason is Reason.EMPTY])
    return removals


def _why_postponed(cluster: PlannedCluster, growth: ScaleUp, *, search: bool) -> Kept | None:
    cluster_state = cluster.state
    if stopped := cluster_state.history.removals_stopped or cluster_state.history.consolidation_stopped:
        return Kept(Cause.STOPPED, stopped)
    # They may be the replacements that an earlier leader bought.
    if cluster_state.history.timers and cluster.arriving.keys() - growth.expecting:
        return Kept(Cause.WAITING, "nodes with nothing planned for them are booting")
    if _pods_are_moving(cluster):
        return Kept(Cause.WAITING, "other nodes are being drained")
    return None if search else Kept(Cause.DEFERRED, "it will be weighed in the next search for savings")


def _pods_are_moving(cluster: PlannedCluster) -> bool:
    """Between an eviction and its replacement, room looks free that is not. But a stuck drain must not stop all."""
    cluster_state, observed = cluster.state, cluster.observed
    for name in cluster_state.history.departing:
        if cluster_state.states.get(name) is NodeState.LEAVING:
            pods = [pod for pod in observed.load(name).pods if not (pod.rules.daemon or pod.rules.mirror)]
            record = marks.record_in(observed.nodes[name].marks, marks.REMOVAL)
            if pods and (record is None or cluster_state.clock.before(record.since + _LONGEST_WAIT_FOR_A_DRAIN)):
                return True
            # A StatefulSet makes the replacement only once the pod is gone.
            if any(
                pod.deleted is not None and pod.rules.owner and pod.rules.owner.kind == "StatefulSet" for pod in pods
            ):
                return True
    steered = (marks.has_taint(node.marks, marks.RESERVED) for node in observed.nodes.values())
    return bool(cluster_state.history.departing) and any(steered)


def _why_not_now(removals: Removals, candidate: Candidate) -> Kept | None:
    cluster_state = removals.cluster.state
    if candidate.row in removals.receiving:
        return RECEIVING
    return still_waiting(candidate, cluster_state) or removals.refusal(candidate)
