"""Whether removals that were planned still hold on fresh state."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from trimtab.clusterstate.state import ClusterState, DecisionTime
from trimtab.model.cluster.pods import Pod
from trimtab.model.groups import InstanceState
from trimtab.model.plan import Removal
from trimtab.model.policy import BUDGETED_REASONS, Policy, Reason
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.planning.disruption.candidates import by_annotations
from trimtab.planning.disruption.limits import DisruptionLimits
from trimtab.planning.disruption.losses import Losses
from trimtab.planning.disruption.methods.repair import why_not_repaired
from trimtab.planning.disruption.zone_levels import ZoneLevels
from trimtab.planning.drainability.blockers import Blockers, must_move
from trimtab.planning.placement.greedy import as_planned, in_order, into_free_room
from trimtab.planning.planned_cluster import PlannedCluster


class Rechecked(NamedTuple):
    # Pod key to node name, for the nodes that may still go.
    moves: dict[str, str]
    # Why each of the others must stay.
    objections: dict[str, str]


def recheck(
    snapshot: Snapshot,
    settings: Settings,
    now: float,
    removals: Sequence[Removal],
    pods: Mapping[str, Sequence[Pod]],
    moves: Mapping[str, str],
) -> Rechecked:
    """`pods` are those on each node just now. They keep their planned destinations where they can."""
    cluster = PlannedCluster(ClusterState(snapshot, settings, DecisionTime(now)))
    blockers, losses = Blockers(cluster.observed, settings, cluster.state.clock), Losses(cluster)
    # A pod that is surging has its replacement already.
    pods = {name: [pod for pod in own if not pod.rules.surging] for name, own in pods.items()}
    objections: dict[str, str] = {}
    for removal in removals:
        if why := _by_its_group(cluster, removal) or _by_its_pods(
            cluster, blockers, losses, removal, pods[removal.name]
        ):
            objections[removal.name] = why
        else:
            losses.allow_for(pods[removal.name])
    objections |= _over_budget(cluster, removals, objections)
    objections |= _uneven(cluster.state, removals, objections)
    for row in cluster.arriving:
        cluster.layout.close(row)
    for_money = {pod.key for each in removals if each.reason is Reason.UNDERUTILIZED for pod in pods[each.name]}
    while True:
        going = [removal.name for removal in removals if removal.name not in objections]
        with cluster.trial():
            found = _place(cluster, going, pods, moves, for_money)
        homeless = (
            (name, p.key) for name in going for p in pods[name] if must_move(p, settings) and p.key not in found
        )
        if stuck := next(homeless, None):
            objections[stuck[0]] = f"pod {stuck[1]} no longer fits on another node"
        else:
            return Rechecked(found, objections)


def _by_its_group(cluster: PlannedCluster, removal: Removal) -> str | None:
    cluster_state, group = cluster.state, cluster.state.group_of(removal.name)
    if group is None:
        return "it is no longer a node of its group"
    if removal.name in cluster_state.interrupted:
        return "the cloud is taking it"
    if removal.reason is Reason.UNHEALTHY and (kept := why_not_repaired(cluster_state, removal.name)):
        return kept.message
    listed = group.group.listed
    if trouble := listed.unknown or listed.rollout or listed.cannot_shrink:
        return f"group {group.name} is to be left alone: {trouble}"
    if not cluster_state.healthy:
        return "the cluster has become unhealthy"
    if group.size < listed.min_size:
        return f"group {group.name} would fall below its minimum size of {listed.min_size}"
    return cluster_state.members[removal.name].instance.protected


def _over_budget(cluster: PlannedCluster, removals: Sequence[Removal], staying: Collection[str]) -> dict[str, str]:
    """A window may have closed, or nodes gone unready, while the replacements were booting."""
    limits, checked = DisruptionLimits(cluster), {removal.name for removal in removals}
    going: dict[tuple[Policy, Reason], list[str]] = defaultdict(list)
    for removal in removals:
        policy = limits.policies.get(removal.group)
        if policy and removal.reason in BUDGETED_REASONS and removal.name not in staying:
            going[policy, removal.reason].append(removal.name)
    objections: dict[str, str] = {}
    for (policy, reason), names in going.items():
        if (left := limits.left_for(checked, policy, reason)) is not None:
            objections |= dict.fromkeys(names[left:], f"the budget for {reason} nodes now allows {left}")
    return objections


def _uneven(cluster_state: ClusterState, removals: Sequence[Removal], staying: Collection[str]) -> dict[str, str]:
    """Instances may have come or gone since the plan was made."""
    levels, objections = ZoneLevels(cluster_state, ignoring={removal.name for removal in removals}), {}
    for removal in removals:
        if removal.name in staying or cluster_state.members[removal.name].instance.state is InstanceState.DELETING:
            continue
        if kept := levels.refusal(removal.name, removal.reason):
            objections[removal.name] = kept.message
        else:
            levels.start(removal.name)
    return objections


def _by_its_pods(
    cluster: PlannedCluster, blockers: Blockers, losses: Losses, removal: Removal, pods: Sequence[Pod]
) -> str | None:
    node = cluster.observed.nodes[removal.name]
    if not removal.pods and (arrived := next((pod for pod in pods if must_move(pod, cluster.settings)), None)):
        return f"pod {arrived.key} has arrived on it"
    by_pods = blockers.first(pods, budgets=False) if removal.force_after is None else blockers.first_unmodelled(pods)
    forced = removal.force_after is not None
    kept = by_annotations(node) or by_pods or losses.first(node, pods, removal.reason, forced=forced)
    return kept.message if kept else None


def _place(
    cluster: PlannedCluster,
    going: list[str],
    pods: Mapping[str, Sequence[Pod]],
    moves: Mapping[str, str],
    for_money: Collection[str],
) -> dict[str, str]:
    layout, settings = cluster.layout, cluster.settings
    for row in (layout.rows[name] for name in going):
        layout.close(row)
        for pod in [pod for pod in layout.pods_on(row) if must_move(pod, settings)]:
            layout.lift(pod, row)
    waiting = in_order(cluster.stand_in(pod) for name in going for pod in pods[name] if must_move(pod, settings))
    placed = as_planned(
        cluster, ((pod, layout.rows[moves[pod.key]]) for pod in waiting if moves.get(pod.key) in layout.rows)
    )
    with cluster.preferences.relaxed():
        placed |= into_free_room(cluster, [pod for pod in waiting if pod.key not in placed])
    # A workload may have lost its other replicas since.
    with cluster.preferences.saving():
        for pod in waiting:
            if pod.key in for_money and pod.key in placed and cluster.preferences.is_gathered(pod, placed[pod.key]):
                layout.lift(pod, placed.pop(pod.key))
                placed |= into_free_room(cluster, [pod])
    return {key: layout.nodes[row].name for key, row in placed.items()}
