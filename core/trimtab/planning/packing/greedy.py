"""Packings that take one bin at a time and never look back. They count classes of pods, so they stay quick in a burst.

`best_value_first` mixes offers, and gives the joint packer its start. `first_fit_decreasing` fills one offer, so that
Cluster Autoscaler's expanders are given the estimates that they would get there.
"""

import numpy as np

from trimtab.planning.packing.fill import fill, varied
from trimtab.planning.packing.problem import Bin, Counts, Floats, Problem

# Each round looks at this many classes, half of them the largest left, and fills this many trial bins.
_WINDOW = 128
_TRIALS = 32


def best_value_first(problem: Problem, values: Floats, rng: np.random.Generator) -> list[Bin]:
    """Repeatedly buy the bin whose items are worth most for its price. Its work grows with bins, not with classes."""
    bins: list[Bin] = []
    largest_first = np.argsort(-values, kind="stable")
    promise = np.full(len(problem.price), np.inf)
    hopeless = np.zeros(len(values), np.bool_)
    while len(left := largest_first[(problem.demand > 0)[largest_first] & ~hopeless[largest_first]]):
        window = _window(left, rng)
        narrow = problem.narrowed(window)
        admits = narrow.admits()
        hopeless[window[~admits.any(axis=0)]] = True
        if not admits.any():
            continue
        offers = _worth_trying(np.flatnonzero(admits.any(axis=1)), promise, rng)
        counts = fill(narrow, offers, varied(values[window], len(offers), rng))
        worth = np.minimum(narrow.covers(offers, counts), narrow.demand) @ values[window]
        # Among free bins, and among equals, the fuller wins.
        ratio = worth / np.maximum(problem.price[offers], 1e-9) * (1 + 1e-6 * worth / worth.max())
        promise[offers] = 0
        np.maximum.at(promise, offers, ratio)
        taken = _take(narrow, offers, counts, ratio)
        bins += (new := [problem.widened(each, window) for each in taken])
        problem = problem.after(new)
    return bins


def _window(left: Counts, rng: np.random.Generator) -> Counts:
    if len(left) <= _WINDOW:
        return left
    half = _WINDOW // 2
    return np.concatenate([left[:half], rng.choice(left[half:], half, replace=False)])


def _worth_trying(offers: Counts, promise: Floats, rng: np.random.Generator) -> Counts:
    ranked = offers[np.argsort(-promise[offers], kind="stable")]
    untried = int(np.isinf(promise[ranked]).sum())
    if len(ranked) <= max(_TRIALS, untried):
        return np.resize(ranked, max(len(ranked), _TRIALS))
    keep = max(_TRIALS * 3 // 4, untried)
    return np.concatenate([ranked[:keep], rng.choice(ranked[keep:], _TRIALS // 4)])


def _take(problem: Problem, offers: Counts, counts: Counts, ratio: Floats) -> list[Bin]:
    """The best trial as often as demand allows, and any others that are nearly as good and want other items."""
    bins: list[Bin] = []
    for trial in np.argsort(-ratio, kind="stable"):
        if ratio[trial] < 0.995 * ratio.max():
            break
        offer = int(offers[trial])
        bins += (new := [Bin(offer, counts[trial])] * problem.repeats(offer, counts[trial]))
        problem = problem.after(new)
    return bins


def first_fit_decreasing(problem: Problem, offer: int) -> list[Bin]:
    """As many items as bins of one offer can take, the way Cluster Autoscaler estimates a group."""
    room, sizes = problem.room[offer], problem.sizes
    wanted = np.flatnonzero((problem.demand > 0) & (problem.most[offer] > 0) & np.all(sizes <= room, axis=1))
    wanted = wanted[np.argsort(-(sizes[wanted] / np.maximum(room, 1)).sum(axis=1), kind="stable")]
    supply = min(problem.supply(offer), int(problem.demand[wanted].sum()))
    free = np.tile(room, (supply, 1))
    banned: dict[int, list[Counts]] = {}
    taken: list[tuple[int, Counts, Counts]] = []
    opened = 0
    for item in map(int, wanted):
        # No class needs more new bins than it has items.
        reach = min(opened + problem.demand[item], supply)
        needs = sizes[item] > 0
        space = (free[:reach, needs] // sizes[item, needs]).min(axis=1, initial=problem.most[offer, item])
        for rows in banned.pop(item, ()):
            space[rows] = 0
        placed = np.diff(np.minimum(np.cumsum(space), problem.demand[item]), prepend=0).astype(np.int64)
        if len(rows := np.flatnonzero(placed)):
            free[rows] -= placed[rows, None] * sizes[item]
            taken.append((item, rows, placed[rows]))
            opened = max(opened, int(rows[-1]) + 1)
            for rival in () if problem.conflicts is None else np.flatnonzero(problem.conflicts[item]):
                banned.setdefault(int(rival), []).append(rows)
    counts = np.zeros((opened, len(sizes)), np.int64)
    for item, rows, amounts in taken:
        counts[rows, item] = amounts
    return [Bin(offer, row) for row in counts]
