"""Follows a packing that is too large for the budgets, a few nodes at a time.

A large node replaces more small ones than a narrow budget lets go together. So the step that buys it, an outlay, costs
money, and the later removals pay it back.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from trimtab.model.policy import Reason
from trimtab.model.snapshot import Outlay
from trimtab.planning.disruption.candidates import Candidate
from trimtab.planning.disruption.consolidation.outlook import is_lasting
from trimtab.planning.disruption.removals import Change, Removals
from trimtab.planning.placement.greedy import as_planned
from trimtab.planning.supply import Offering

# The cluster costs more for as long as a rate or a freeze holds up the removals that pay an outlay back.
_LONGEST_HOLD_UP = 3600


@dataclass(frozen=True)
class Goal:
    removals: Removals
    # It was tried and undone, so the rows that it bought are gone.
    whole: Change
    offerings: dict[int, Offering]
    is_balanced: bool
    # An earlier one that is not paid back yet.
    outlay: Outlay | None

    @property
    def may_be_followed(self) -> bool:
        """Only the budgets hold it back, and it is likely to last or has been begun."""
        leaving, cluster = self.whole.leaving, self.removals.cluster
        is_new = len(leaving) > self._at_once and all(is_lasting(each, cluster) for each in leaving)
        is_begun = self.outlay is not None and all(each.name in self.outlay.payers for each in leaving)
        return (is_new or is_begun) and self.is_balanced and self._keeps_zones_level()

    @property
    def needs_outlay(self) -> bool:
        """It trades up, and each new node replaces more than may go at once. Steps that pay would lead elsewhere."""
        leaving, prices = self.whole.leaving, [each.group.price for each in self.offerings.values()]
        are_few = len(prices) * self._at_once < len(leaving)
        trades_up = max(prices, default=0) > min(each.price for each in leaving)
        return (are_few and trades_up) or self.outlay is not None

    def least_outlay_first(self) -> list[Candidate]:
        """Until an outlay is paid back, only nodes from before it. They run out, so the cluster cannot cycle."""
        older = (each for each in self.whole.leaving if not self.outlay or each.node.created < self.outlay.since)
        return sorted(older, key=lambda each: (self._outlay_for([each]), self._new_rows_for([each])))

    def take(self, part: Sequence[Candidate]) -> Change | None:
        """Moves their pods to where the whole has them. The caller undoes that if it gets None."""
        cluster, moves = self.removals.cluster, self.whole.moves
        pods = self.removals.lift(part)
        for candidate in self.whole.leaving:
            cluster.layout.close(candidate.row)
        bought = {row: cluster.buy(self.offerings[row]) for row in self._new_rows_for(part)}
        placed = as_planned(cluster, ((pod, bought.get(moves[pod.key], moves[pod.key])) for pod in pods))
        # The whole keeps each workload apart only once all its replicas have moved.
        movers = (cluster.stand_in(pod) for each in part for pod in each.movers)
        if len(placed) < len(pods) or any(cluster.preferences.is_gathered(pod, placed[pod.key]) for pod in movers):
            return None
        detail = f"it is one of {len(self.whole.leaving)} nodes whose pods cost less elsewhere, once all have moved"
        leaving = [replace(each, detail=detail) for each in part]
        payers = () if self._pays(part) else tuple(each.name for each in self.whole.leaving)
        return Change(leaving, placed, list(bought.values()), payers)

    def is_soon_paid_back(self, part: Sequence[Candidate]) -> bool:
        """Whether the budgets let enough of the others follow it, without a long wait."""
        gone = list(part)
        for candidate in (each for each in self.least_outlay_first() if each not in part):
            if self._pays(gone):
                break
            gone.append(candidate)
        return self.removals.limits.held_up((each.group for each in gone), Reason.UNDERUTILIZED) <= _LONGEST_HOLD_UP

    @property
    def _at_once(self) -> float:
        return min(self.removals.limits.at_once(each.group, each.reason) for each in self.whole.leaving)

    def _pays(self, part: Sequence[Candidate]) -> bool:
        return self._outlay_for(part) < sum(each.price for each in part) - 1e-6

    def _outlay_for(self, part: Sequence[Candidate]) -> float:
        return sum(self.offerings[row].group.price for row in self._new_rows_for(part))

    def _new_rows_for(self, part: Sequence[Candidate]) -> list[int]:
        return sorted({self.whole.moves[pod.key] for each in part for pod in each.load}.intersection(self.offerings))

    def _keeps_zones_level(self) -> bool:
        levels = self.removals.levels.copy()
        for candidate in levels.in_turn(self.whole.leaving):
            if levels.shortfall(candidate.name, candidate.reason):
                return False
            levels.set_aside(candidate.name)
        return True
