"""Moves toward the cheapest resting state, as far as the budgets allow."""

from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice

import numpy as np

from trimtab.model.cluster.pods import PodShape
from trimtab.model.plan import Cause, Kept
from trimtab.model.quantity import CPU, MEMORY
from trimtab.model.snapshot import Outlay
from trimtab.planning.disruption.candidates import Candidate
from trimtab.planning.disruption.consolidation.goal import Goal
from trimtab.planning.disruption.consolidation.outlook import required_share, with_outlook
from trimtab.planning.disruption.consolidation.repacking import rearrange
from trimtab.planning.disruption.even_zones import EvenZones
from trimtab.planning.disruption.removals import Change, Removals
from trimtab.planning.placement.balancing import families, imbalance
from trimtab.planning.placement.greedy import fit_if_spread

# What one packing problem may hold, how many are tried in a decision, and how many pods are moved one by one.
_MOST_NODES = 120
_MOST_SHAPES = 250
_MOST_TRIES = 3
_MOST_SINGLE_TRIES = 10
_MOST_PODS_TRIED = 20_000
_MOST_PODS_UNSTEERED = 500

_NO_SAVING = Kept(Cause.NO_SAVING, "no cheaper arrangement of its pods is worth the disruption")
_SHORT_LIVED = Kept(Cause.NO_SAVING, "demand is changing too fast for a saving to outlast the cost of moving its pods")
_AWAITS_REPLACEMENTS = Kept(Cause.WAITING, "the replacements of other nodes are booting")
_NOT_REACHED = Kept(Cause.DEFERRED, "the search for savings covers only so many nodes at a time, and others came first")


class Consolidator:
    def __init__(self, removals: Removals) -> None:
        self._removals, self._cluster = removals, removals.cluster
        self._families = families(self._cluster)
        timers = self._cluster.state.history.timers
        self._outlay = timers.outlay if timers else None

    def run(self, candidates: Sequence[Candidate]) -> None:
        cluster, removals = self._cluster, self._removals
        ordered = self._above_minimum(self._worst_first(candidates))
        removals.keep(ordered, _NO_SAVING)
        ordered = [each for each in ordered if each.name not in cluster.state.history.weighed_in_vain]
        ordered = self._worth_moving(with_outlook(cluster, ordered)) if ordered else []
        if not ordered:
            return
        if not cluster.settings.steer:
            self._replace_singly(self._delete(ordered))
        elif self._outlay:
            self._recoup(self._outlay, ordered)
        else:
            self._search(ordered)

    def _recoup(self, outlay: Outlay, ordered: list[Candidate]) -> None:
        """A search of all nodes may find neither the packing that the outlay was made for, nor the way back."""
        changes, earlier = self._removals.changes, len(self._removals.changes)
        payers = [each for each in ordered if each.name in outlay.payers]
        if 0 < len(payers) < len(ordered):
            self._search(payers)
        if len(changes) == earlier:
            self._search(ordered)
        if len(changes) == earlier:
            self._replace_singly([each for each in ordered if each.node.created >= outlay.since][:_MOST_SINGLE_TRIES])

    def _search(self, ordered: list[Candidate]) -> None:
        if self._cluster.state.snapshot.supposing.quick or len(next(_neighbourhoods(ordered))) == len(ordered):
            self._toward_resting_state(ordered)
        else:
            # Too large to solve whole. Deleting is quick and saves the most for each pod moved, so it goes first.
            self._repack_in_parts(self._delete(ordered))

    def _worth_moving(self, ordered: list[Candidate]) -> list[Candidate]:
        """The others would not pay even if their pods needed no other node."""
        too_dear = {each for each in ordered if each.moving_cost and each.moving_cost >= each.price}
        self._removals.keep(too_dear, _SHORT_LIVED)
        return [each for each in ordered if each not in too_dear]

    def _repack_in_parts(self, ordered: list[Candidate]) -> None:
        removals, earlier = self._removals, len(self._removals.changes)
        worst = removals.affordable(ordered)
        if not worst or self._try(next(_neighbourhoods(worst))):
            removals.keep((each for each in worst if each.name in removals.kept), _NOT_REACHED)
            return
        # The nodes that look worst may be beyond help, so the others are weighed too, whatever the budgets allow.
        removals.keep(ordered, _NOT_REACHED)
        for nodes in islice(_neighbourhoods(ordered), _MOST_TRIES):
            removals.keep(nodes, _NO_SAVING)
            self._toward_resting_state(nodes)
            if len(removals.changes) > earlier:
                return

    def _toward_resting_state(self, ordered: list[Candidate]) -> None:
        cluster, removals, goal = self._cluster, self._removals, None
        with cluster.trial() as trial:
            if whole := rearrange(removals, ordered):
                offerings = {row: cluster.purchases()[row] for row in whole.bought}
                goal = Goal(removals, whole, offerings, is_balanced=self._stays_balanced(whole), outlay=self._outlay)
                if len(removals.affordable(whole.leaving)) == len(whole.leaving) and goal.is_balanced:
                    trial.commit()
                    removals.commit(whole)
                    return
        if goal and goal.may_be_followed and goal.needs_outlay and self._follow(goal):
            return
        doomed, earlier = list(whole.leaving) if whole else [], len(removals.changes)
        if not self._take_what_pays(doomed):
            self._delete(doomed + [candidate for candidate in ordered if candidate not in doomed])
        is_stuck = len(removals.changes) == earlier and not cluster.state.history.departing
        if goal and is_stuck and goal.may_be_followed and not goal.needs_outlay:
            self._follow(goal)

    def _take_what_pays(self, doomed: list[Candidate]) -> bool:
        """A part that the budgets allow, moving pods only to nodes that belong to the resting state."""
        cluster, removals, remaining = self._cluster, self._removals, doomed
        for _ in range(_MOST_TRIES):
            part = removals.affordable(remaining)
            with cluster.trial() as trial:
                for candidate in doomed:
                    if candidate not in part:
                        cluster.layout.close(candidate.row)
                if self._try(part):
                    trial.commit()
                    return True
            removals.keep(part, _NO_SAVING)
            remaining = [candidate for candidate in remaining if candidate not in part]
        return False

    def _follow(self, goal: Goal) -> bool:
        """A part just as the whole has it, though that may cost money for now. False if there is no such part."""
        cluster, removals, remaining = self._cluster, self._removals, goal.least_outlay_first()
        # The packing did not count on the nodes that are booting, so it would buy them again.
        if cluster.arriving and cluster.state.history.departing:
            removals.keep(goal.whole.leaving, _AWAITS_REPLACEMENTS)
            return True
        for _ in range(_MOST_TRIES):
            part = removals.affordable(remaining)
            with cluster.trial() as trial:
                change = goal.take(part) if part and goal.is_soon_paid_back(part) else None
                if change and self._stays_balanced(change):
                    trial.commit()
                    removals.commit(change)
                    return True
            removals.keep(part, _NO_SAVING)
            remaining = [candidate for candidate in remaining if candidate not in part]
        return False

    def _replace_singly(self, ordered: list[Candidate]) -> None:
        """Left to itself, the scheduler would undo a tight packing of many nodes, and some pods would find no room."""
        removals = self._removals
        removals.keep(ordered[_MOST_SINGLE_TRIES:], _NOT_REACHED)
        for candidate in ordered[:_MOST_SINGLE_TRIES]:
            if candidate.row not in removals.receiving and self._try(removals.affordable([candidate])):
                for row in removals.changes[-1].bought:
                    self._cluster.layout.close(row)

    def _try(self, candidates: list[Candidate]) -> bool:
        with self._cluster.trial() as trial:
            change = rearrange(self._removals, candidates) if candidates else None
            if change and self._stays_balanced(change) and self._will_land(change):
                trial.commit()
                self._removals.commit(change)
        return trial.committed

    def _delete(self, ordered: list[Candidate]) -> list[Candidate]:
        """Remove nodes whose pods fit on better ones. Returns those that might still be replaced."""
        removals, rest, tried = self._removals, [], 0
        destinations = removals.destinations(ordered)
        for candidate in ordered:
            kept = removals.limits.below_minimum(candidate.node, candidate.group) or removals.refusal(candidate)
            if kept or tried > (_MOST_PODS_TRIED if self._cluster.settings.steer else _MOST_PODS_UNSTEERED):
                removals.keep([candidate], kept or _NOT_REACHED)
                continue
            worthwhile = required_share(candidate, self._cluster) < 1
            if worthwhile and self._stays_balanced(Change([candidate])):
                tried += len(candidate.movers)
                with self._cluster.trial() as trial:
                    moves = removals.empty_out(candidate, destinations)
                    if moves is not None and self._will_land(Change([candidate], moves)):
                        trial.commit()
                        removals.commit(Change([candidate], moves))
                        continue
                if removals.kept[candidate.name].cause is Cause.NO_PLACE:
                    removals.keep([candidate], _NO_SAVING)
            rest.append(candidate)
        return [candidate for candidate in rest if candidate.row not in removals.receiving]

    def _will_land(self, change: Change) -> bool:
        if self._cluster.settings.steer:
            return True
        moves = {key: row for each in (*self._removals.changes, change) for key, row in each.moves.items()}
        return fit_if_spread(self._cluster, moves)

    def _stays_balanced(self, change: Change) -> bool:
        if not self._families:
            return True
        after = self._cluster.group_sizes()
        after.subtract(c.group.name for earlier in self._removals.changes for c in earlier.leaving)
        before = after.copy()
        before.subtract(self._cluster.purchases()[row].group.name for row in change.bought)
        after.subtract(candidate.group.name for candidate in change.leaving)
        return imbalance(self._families, after) <= imbalance(self._families, before)

    def _above_minimum(self, ordered: list[Candidate]) -> list[Candidate]:
        limits, levels, found = self._removals.limits.copy(), self._removals.levels.copy(), []
        for candidate in levels.in_turn(ordered):
            too_few = limits.below_minimum(candidate.node, candidate.group)
            if kept := too_few or levels.shortfall(candidate.name, candidate.reason):
                self._removals.keep([candidate], kept)
            else:
                limits.set_aside(candidate.node, candidate.group)
                levels.set_aside(candidate.name)
                found.append(candidate)
        return found

    def _worst_first(self, candidates: Sequence[Candidate]) -> list[Candidate]:
        """By disruption cost for each dollar that the node wastes, against the cheapest room for its pods."""
        cluster, layout = self._cluster, self._cluster.layout
        offerings, rows = cluster.open_offerings(), [candidate.row for candidate in candidates]
        share = np.zeros((len(rows), len(offerings)))
        for resource in (CPU, MEMORY):
            size = layout.allocatable(resource)
            used = (size - layout.free(resource))[rows]
            share = np.maximum(share, used[:, None] / np.maximum(size[[offering.row for offering in offerings]], 1))
        fair = (share * [offering.group.price for offering in offerings]).min(axis=1, initial=np.inf)
        sizes = Counter({name: state.size for name, state in cluster.state.groups.items()} if self._families else {})

        def rank(candidate: Candidate) -> tuple[float, int, str]:
            waste = max(candidate.price - candidate.worth, candidate.price / 100, 1e-9)
            return round(candidate.disruption_cost / waste, 6), -sizes[candidate.group.name], candidate.name

        valued = (replace(each, worth=float(worth)) for each, worth in zip(candidates, fair, strict=True))
        return EvenZones(self._removals).fullest_first(sorted(valued, key=rank))


def _neighbourhoods(ordered: Sequence[Candidate]) -> Iterator[list[Candidate]]:
    nodes: list[Candidate] = []
    shapes: set[PodShape] = set()
    for candidate in ordered:
        if len(nodes) == _MOST_NODES or len(shapes) > _MOST_SHAPES:
            yield nodes
            nodes, shapes = [], set()
        nodes.append(candidate)
        shapes.update(pod.shape for pod in candidate.movers)
    if nodes:
        yield nodes
