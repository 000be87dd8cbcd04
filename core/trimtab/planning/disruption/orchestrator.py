"""Every node is removed, or kept for a reason."""

import math
from collections.abc import Sequence
from dataclasses import replace

from trimtab.clusterstate.readiness import NodeState
from trimtab.model.cluster import marks
from trimtab.model.expanders import Expander
from trimtab.model.plan import Cause, Kept
from trimtab.model.policy import Consolidation, Reason
from trimtab.planning.disruption.candidates import Candidate, Eligibility
from trimtab.planning.disruption.consolidation.search import Consolidator
from trimtab.planning.disruption.limits import DisruptionLimits
from trimtab.planning.disruption.methods.base import Action
from trimtab.planning.disruption.removals import RECEIVING, Removals
from trimtab.planning.disruption.replacement import renew
from trimtab.planning.disruption.scale_down import scale_down
from trimtab.planning.disruption.waiting import still_waiting
from trimtab.planning.planned_cluster import PlannedCluster

_LONGEST_WAIT_FOR_A_DRAIN = 120


def disrupt(cluster: PlannedCluster, expecting: set[int], expanders: Sequence[Expander], *, search: bool) -> Removals:
    """`expecting` are the rows that pods are on their way to."""
    # Pods are moved only to nodes that are there.
    for row in (*cluster.purchases(), *cluster.arriving):
        cluster.layout.close(row)
    removals = Removals(cluster, DisruptionLimits(cluster))
    eligibility = Eligibility(cluster, removals.limits, expecting)
    candidates = _candidates(removals, eligibility)
    to_replace, to_repack = candidates[Action.REPLACE], candidates[Action.REPACK]
    for candidate in to_replace:
        removals.unneeded.add(candidate.name)
        cluster.layout.close(candidate.row)
    with cluster.preferences.saving():
        scale_down(removals, candidates[Action.DELETE], eligibility.blockers)
    to_repack += _holding_only_room(removals, candidates[Action.DELETE])
    to_replace, to_repack = _not_resting(removals, to_replace), _not_resting(removals, to_repack)
    if not to_replace and not to_repack:
        return removals
    if postponed := _why_postponed(cluster, expecting, search=search):
        removals.keep(to_replace, postponed)
    else:
        renew(removals, to_replace, expanders)
    if ripe := _ripe(removals, to_repack, postponed):
        with cluster.preferences.saving():
            Consolidator(removals).run(ripe)
    removals.reuse([candidate for candidate in candidates[Action.DELETE] if candidate.reason is Reason.EMPTY])
    return removals


def _candidates(removals: Removals, eligibility: Eligibility) -> dict[Action, list[Candidate]]:
    candidates: dict[Action, list[Candidate]] = {action: [] for action in Action}
    for name, node in sorted(removals.cluster.observed.nodes.items()):
        if name in removals.cluster.state.interrupted:
            continue
        verdict = eligibility.examine(node)
        if isinstance(verdict, Kept):
            removals.kept[name] = verdict
        else:
            candidates[verdict.action].append(verdict)
    return candidates


def _holding_only_room(removals: Removals, candidates: list[Candidate]) -> list[Candidate]:
    """Empty nodes that a buffer keeps, where a cheaper kind of node might hold its room."""
    holding = [each for each in candidates if (kept := removals.kept.get(each.name)) and kept.cause is Cause.BUFFER]
    offerings = removals.cluster.open_offerings() if holding else ()
    cheapest = min((offering.group.price for offering in offerings), default=math.inf)
    return [
        replace(each, action=Action.REPACK, detail="a buffer's room costs less elsewhere")
        for each in holding
        if each.price > cheapest
        if each.policy and each.policy.consolidation is Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED
    ]


def _not_resting(removals: Removals, candidates: list[Candidate]) -> list[Candidate]:
    stopped = removals.cluster.state.history.consolidation_stopped
    for candidate in candidates:
        if why := stopped.get(candidate.group.name):
            removals.keep([candidate], Kept(Cause.STOPPED, why))
    return [candidate for candidate in candidates if candidate.group.name not in stopped]


def _ripe(removals: Removals, candidates: list[Candidate], postponed: Kept | None) -> list[Candidate]:
    """Those that may be consolidated now. The others are given their reasons."""
    ripe = []
    for candidate in candidates:
        if candidate.row in removals.receiving:
            removals.keep([candidate], RECEIVING)
        elif kept := still_waiting(candidate, removals.cluster.state) or removals.refusal(candidate) or postponed:
            removals.keep([candidate], kept)
        else:
            ripe.append(candidate)
    return ripe


def _why_postponed(cluster: PlannedCluster, expecting: set[int], *, search: bool) -> Kept | None:
    cluster_state = cluster.state
    if stopped := cluster_state.history.removals_stopped:
        return Kept(Cause.STOPPED, stopped)
    # They may be the replacements that an earlier leader bought.
    if cluster_state.history.timers and cluster.arriving.keys() - expecting:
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
