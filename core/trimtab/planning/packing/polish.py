"""Improvements to a finished packing."""

import numpy as np

from trimtab.planning.packing.problem import Bin, Counts, Problem, stack

# Only the emptiest bins are tried in pairs.
_MERGE_CANDIDATES = 40


def polish(problem: Problem, bins: list[Bin]) -> list[Bin]:
    """Drop surplus items, move each bin to the cheapest offer that holds it, and merge bins at no extra cost."""
    bins = _without_surplus(problem, bins)
    settled = [each for each in bins if _has_residents(problem, each.offer)]
    shelf = _Shelf(problem, bins)
    loose = [shelf.cheapest(each) for each in bins if not _has_residents(problem, each.offer)]
    loose.sort(key=lambda each: problem.price[each.offer])
    small, large = loose[:_MERGE_CANDIDATES], loose[_MERGE_CANDIDATES:]
    merged: list[Bin] = []
    while small:
        first = small.pop(0)
        for index in _partners(problem, first, small):
            if joined := shelf.exchange([first, small[index]]):
                small[index] = joined
                break
        else:
            merged.append(first)
    return settled + large + merged


def _partners(problem: Problem, first: Bin, others: list[Bin]) -> list[int]:
    """Those that could join the first as far as room, price and the most of a class to a bin go."""
    if not others:
        return []
    offers, counts = stack(others)
    roomy = np.all(((counts + first.counts) @ problem.sizes)[:, None] <= problem.room, axis=2)
    cheap = problem.price <= (problem.price[offers] + problem.price[first.offer] + 1e-9)[:, None]
    held = np.flatnonzero(first.counts)
    few_enough = np.all(counts[:, held] + first.counts[held] <= problem.most[:, held].max(axis=0), axis=1)
    return [int(index) for index in np.flatnonzero((roomy & cheap).any(axis=1) & few_enough)]


def _has_residents(problem: Problem, offer: int) -> bool:
    return problem.residents is not None and bool(problem.residents[offer].any())


def _without_surplus(problem: Problem, bins: list[Bin]) -> list[Bin]:
    """Free and kept bins are served first, so that what is dropped makes a bought bin smaller."""
    nothing = np.zeros_like(problem.demand)
    wanted = problem.after([Bin(offer, nothing) for offer, _ in bins]).demand.copy()
    trimmed = []
    for offer, counts in sorted(
        bins, key=lambda b: problem.price[b.offer] > 0 and not _has_residents(problem, b.offer)
    ):
        counts = np.minimum(counts, wanted)
        wanted -= counts
        if counts.any() or _has_residents(problem, offer):
            trimmed.append(Bin(offer, counts))
    return trimmed


class _Shelf:
    """The offers that are left, given the bins that are held."""

    def __init__(self, problem: Problem, bins: list[Bin]) -> None:
        self._problem = problem
        self._limits = problem.after(bins).limits.copy()
        self._empty = np.ones(len(problem.price), np.bool_) if problem.residents is None else ~problem.residents.any(1)
        # Large packings repeat a few bins many times. These have no better offer, until the limits change.
        self._settled: set[tuple[int, bytes]] = set()

    def cheapest(self, old: Bin) -> Bin:
        if (key := (old.offer, old.counts.tobytes())) in self._settled:
            return old
        new = self.exchange([old]) or old
        if new.offer == old.offer:
            self._settled.add(key)
        else:
            self._settled.clear()
        return new

    def exchange(self, old: list[Bin]) -> Bin | None:
        """Trade these bins for one that holds all their items and costs no more."""
        problem = self._problem
        counts: Counts = np.sum([each.counts for each in old], axis=0)
        held = np.flatnonzero(counts)
        candidates = np.flatnonzero(problem.holders(counts) & self._empty & (problem.price <= problem.cost(old) + 1e-9))
        if not len(candidates) or (problem.conflicts is not None and problem.conflicts[np.ix_(held, held)].any()):
            return None
        limits = self._limits + problem.usage[:, [each.offer for each in old]].sum(axis=1)
        candidates = candidates[np.all(problem.usage[:, candidates] <= limits[:, None], axis=0)]
        if not len(candidates):
            return None
        offer = int(candidates[problem.price[candidates].argmin()])
        self._limits = limits - problem.usage[:, offer]
        return Bin(offer, counts)
