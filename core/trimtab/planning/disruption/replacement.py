"""Replacing nodes that must go: unhealthy, drifted or expired."""

from collections.abc import Sequence

from trimtab.model.cluster.nodes import ZONE
from trimtab.model.expanders import Expander
from trimtab.model.notices import NoticeKind
from trimtab.model.plan import Cause, Kept
from trimtab.model.policy import Reason
from trimtab.planning.disruption.candidates import Candidate
from trimtab.planning.disruption.removals import Change, Removals
from trimtab.planning.placement.explain import why_unplaced
from trimtab.planning.placement.greedy import into_free_room
from trimtab.planning.placement.place import place
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.supply import Offering
from trimtab.scheduling.daemons import owner_key

_MOST_AT_ONCE = 100
# The work of one decision, in nodes tried. An attempt with few nodes counts as several.
_MOST_TRIED = 4 * _MOST_AT_ONCE
_LEAST_PER_ATTEMPT = 5

_AFTER_OLDER = Kept(Cause.WAITING, "it will be replaced after older nodes")


def renew(removals: Removals, candidates: Sequence[Candidate], expanders: Sequence[Expander]) -> None:
    """Unhealthy nodes first, then empty ones, then the oldest. One that is stuck gives its turn to the next."""
    waiting = sorted(candidates, key=lambda c: (bool(c.movers), c.node.created, c.name))
    waiting.sort(key=lambda candidate: candidate.reason is not Reason.UNHEALTHY)
    removals.keep(waiting, _AFTER_OLDER)
    tried = 0
    while tried < _MOST_TRIED:
        chosen = removals.affordable(waiting)[:_MOST_AT_ONCE]
        stuck = _replace(removals, chosen, expanders) if chosen else []
        if not stuck:
            return
        tried += max(len(chosen), _LEAST_PER_ATTEMPT)
        # Nodes that run the same workloads are likely to be stuck too, and may be many.
        suspect = {owner_key(pod) for candidate in stuck for pod in candidate.movers}
        waiting = [candidate for candidate in waiting if candidate not in stuck]
        waiting.sort(key=lambda candidate: any(owner_key(pod) in suspect for pod in candidate.movers))
        removals.keep(waiting, _AFTER_OLDER)


def _replace(removals: Removals, chosen: list[Candidate], expanders: Sequence[Expander]) -> list[Candidate]:
    """Commits the change, or returns the nodes that prevent it."""
    cluster = removals.cluster
    before = set(cluster.purchases())
    with cluster.trial() as trial, cluster.offering_only(_not_at_risk(cluster)):
        if stuck := _keep_min_sizes(removals, chosen):
            return stuck
        pods = removals.lift(chosen)
        moves = into_free_room(cluster, pods, avoid=cluster.arriving.keys() | before)
        moves |= place(cluster, [pod for pod in pods if pod.key not in moves], expanders)
        reasons = why_unplaced(cluster, [pod for pod in pods if pod.key not in moves])
        for candidate in chosen:
            if key := next((pod.key for pod in candidate.movers if pod.key in reasons), None):
                message = f"it is {candidate.reason.lower()}, but pod {key} has nowhere to go: {reasons[key].message}"
                removals.keep([candidate], Kept(Cause.NO_PLACE, message))
                stuck.append(candidate)
        if not stuck:
            trial.commit()
            removals.commit(Change(chosen, moves, [row for row in cluster.purchases() if row not in before]))
    return stuck


def _not_at_risk(cluster: PlannedCluster) -> list[Offering]:
    """A replacement from a pool that the cloud advises leaving would soon get the same advice."""
    state = cluster.state
    advised = (name for name in state.notices if state.notice(name, NoticeKind.RECOMMENDATION))
    pools = {(state.members[name].group.name, state.cluster.nodes[name].labels.get(ZONE, "")) for name in advised}
    return [offering for offering in cluster.offerings if (offering.group.name, offering.zone) not in pools]


def _keep_min_sizes(removals: Removals, chosen: list[Candidate]) -> list[Candidate]:
    """A node whose group, or cluster, would fall below its minimum is replaced whether or not pods need it."""
    limits, stuck = removals.limits.copy(), []
    for candidate in chosen:
        group = candidate.group
        if limits.below_minimum(candidate.node, group) is None:
            limits.set_aside(candidate.node, group)
        elif obstacle := _buy_one(removals.cluster, group.name):
            message = f"it is {candidate.reason.lower()}, but its group needs a replacement first and {obstacle}"
            removals.keep([candidate], Kept(Cause.MIN_SIZE, message))
            stuck.append(candidate)
    return stuck


def _buy_one(cluster: PlannedCluster, group: str) -> str | None:
    for offering, obstacle in cluster.obstacles().items():
        if offering.group.name == group:
            if obstacle is None:
                cluster.buy(offering)
            return obstacle
    return cluster.state.groups[group].barred
