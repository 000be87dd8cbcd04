"""Moves toward the cheapest resting state, as far as the budgets allow."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import islice

import numpy as np

from trimtab.model.cluster.pods import PodShape
from trimtab.model.plan import Cause, Kept
from trimtab.model.quantity import CPU, MEMORY
from trimtab.planning.disruption.candidates import Candidate
from trimtab.planning.disruption.consolidation.repacking import rearrange, required_saving
from trimtab.planning.disruption.even_zones import EvenZones
from trimtab.planning.disruption.removals import Change, Removals
from trimtab.planning.placement.balancing import families, imbalance
from trimtab.planning.placement.greedy import fit_if_spread
from trimtab.planning.placement.place import group_sizes

# What one packing problem may hold, how many are tried in a decision, and how many pods are moved one by one.
_MOST_NODES = 120
_MOST_SHAPES = 250
_MOST_TRIES = 3
_MOST_SINGLE_TRIES = 10
_MOST_PODS_TRIED = 20_000
_MOST_PODS_UNSTEERED = 500

_NO_SAVING = Kept(Cause.NO_SAVING, "no cheaper arrangement of its pods is worth the disruption")


class Consolidator:
    def __init__(self, removals: Removals) -> None:
        self._removals, self._cluster = removals, removals.cluster
        self._families = families(self._cluster)

    def run(self, candidates: Sequence[Candidate]) -> None:
        ordered = self._above_minimum(self._worst_first(candidates))
        self._removals.keep(ordered, _NO_SAVING)
        if not ordered:
            return
        if not self._cluster.settings.steer:
            self._replace_singly(self._delete(ordered))
            return
        if len(next(_neighbourhoods(ordered))) == len(ordered):
            self._toward_resting_state(ordered)
            return
        # Too large to solve whole. Deleting is quick and saves the most for each pod moved, so it goes first.
        rest = self._removals.affordable(self._delete(ordered))
        any(map(self._try, islice(_neighbourhoods(rest), _MOST_TRIES)))

    def _toward_resting_state(self, ordered: list[Candidate]) -> None:
        cluster, removals = self._cluster, self._removals
        with cluster.trial() as trial:
            whole = rearrange(removals, ordered)
            if whole and len(removals.affordable(whole.leaving)) == len(whole.leaving) and self._stays_balanced(whole):
                trial.commit()
                removals.commit(whole)
                return
        # Take the part that the budgets allow, moving pods only to nodes that belong to the resting state.
        remaining = doomed = list(whole.leaving) if whole else []
        for _ in range(_MOST_TRIES):
            part = removals.affordable(remaining)
            with cluster.trial() as trial:
                for candidate in doomed:
                    if candidate not in part:
                        cluster.layout.close(candidate.row)
                if self._try(part):
                    trial.commit()
                    return
            removals.keep(part, _NO_SAVING)
            remaining = [candidate for candidate in remaining if candidate not in part]
        self._delete(doomed + [candidate for candidate in ordered if candidate not in doomed])

    def _replace_singly(self, ordered: list[Candidate]) -> None:
        """Left to itself, the scheduler would undo a tight packing of many nodes, and some pods would find no room."""
        removals = self._removals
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
                removals.keep([candidate], kept or Kept(Cause.WAITING, "emptier nodes are dealt with first"))
                continue
            worthwhile = required_saving(candidate, self._cluster) < candidate.price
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
        after = group_sizes(self._cluster)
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

        def rank(pair: tuple[Candidate, float]) -> tuple[float, int, str]:
            candidate, worth = pair
            waste = max(candidate.price - worth, candidate.price / 100, 1e-9)
            return round(candidate.disruption_cost / waste, 6), -sizes[candidate.group.name], candidate.name

        ordered = [candidate for candidate, _ in sorted(zip(candidates, fair, strict=True), key=rank)]
        return EvenZones(self._removals).fullest_first(ordered)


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
