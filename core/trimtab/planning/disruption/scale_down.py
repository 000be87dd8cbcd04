"""Removing nodes whose pods fit elsewhere, as Cluster Autoscaler does. Empty nodes under any policy go this way."""

import math
from collections import Counter
from collections.abc import Sequence

from trimtab.model.plan import Cause, Kept
from trimtab.planning.disruption.candidates import Candidate
from trimtab.planning.disruption.even_zones import EvenZones
from trimtab.planning.disruption.removals import Change, Removals
from trimtab.planning.disruption.waiting import still_waiting
from trimtab.planning.drainability.blockers import Blockers

# Keeps a decision quick on a large, half-empty cluster. The nodes that are not reached wait for a later one.
_MOST_PODS_TRIED = 2000


def scale_down(removals: Removals, candidates: Sequence[Candidate], blockers: Blockers) -> None:
    cluster_state = removals.cluster.state
    since = cluster_state.history.timers.unneeded_since if cluster_state.history.timers else {}
    # Nodes that were unneeded before are tried first, so that their timers run unbroken.
    ordered = sorted(
        candidates,
        key=lambda c: (bool(c.movers), since.get(c.name, math.inf), c.disruption_cost, -c.price, bool(c.load), c.name),
    )
    ordered = EvenZones(removals).fullest_first(ordered, {c for c in ordered if not c.movers or c.name in since})
    destinations, drawn, tried = removals.destinations(ordered), Counter[str](), 0
    for candidate in removals.levels.in_turn(ordered):
        if tried > _MOST_PODS_TRIED:
            removals.keep([candidate], Kept(Cause.WAITING, "emptier nodes are dealt with first"))
            continue
        too_few = removals.limits.below_minimum(candidate.node, candidate.group)
        if kept := too_few or removals.levels.shortfall(candidate.name, candidate.reason):
            removals.keep([candidate], kept)
            continue
        if (moves := removals.empty_out(candidate, destinations)) is None:
            tried += 1
            continue
        tried += len(moves)
        removals.unneeded.add(candidate.name)
        kept = (
            still_waiting(candidate, cluster_state)
            or removals.refusal(candidate)
            or _overdrawn(candidate, blockers, drawn)
        )
        if kept:
            removals.keep([candidate], kept)
            removals.limits.set_aside(candidate.node, candidate.group)
            removals.levels.set_aside(candidate.name)
            removals.receiving.update(moves.values())
        else:
            removals.commit(Change([candidate], moves))


def _overdrawn(candidate: Candidate, blockers: Blockers, drawn: Counter[str]) -> Kept | None:
    """One node may need more of a PodDisruptionBudget than it has, and wait; a second does not queue behind it."""
    budgets = [budget for pod in candidate.movers for budget in blockers.budgets_of(pod)]
    for budget in budgets:
        if drawn[budget.key] and drawn[budget.key] >= budget.allowed:
            return Kept(Cause.WAITING, f"other nodes are using up PodDisruptionBudget {budget.key}")
    drawn.update(budget.key for budget in budgets)
    return None
