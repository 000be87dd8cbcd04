"""Column generation: a linear program over ways to fill a bin, rounded to whole bins a few at a time."""

import numpy as np

from trimtab.planning.packing.effort import Effort
from trimtab.planning.packing.fill import fill, varied
from trimtab.planning.packing.linear import Cover, Optimum
from trimtab.planning.packing.problem import Bin, Counts, Floats, Problem, stack

_FIRST_ROUNDS = 60
_LATER_ROUNDS = 3
_MOST_DIVES = 60
_TRIAL_CELLS = 10_000
_MOST_TRIALS = 400
_NEW_COLUMNS = 40
_KEPT_COLUMNS = 3


class Master:
    """The linear program over the bins found so far. Rows are the classes, then the limits that could bind."""

    def __init__(self, problem: Problem, values: Floats, rng: np.random.Generator, effort: Effort) -> None:
        self.problem, self._rng, self._effort = problem, rng, effort
        self.offers: Counts = np.zeros(0, np.int64)
        self.counts: Counts = np.zeros((0, len(values)), np.int64)
        self._seen: set[bytes] = set()
        self._centre = values
        self._open = np.flatnonzero(problem.available())
        binding = problem.usage[:, self._open].max(axis=1, initial=0) * problem.demand.sum() > problem.limits
        scale = np.maximum(problem.usage[binding].max(axis=1, initial=0), 1)
        self._usage = problem.usage[binding] / scale[:, None]
        self._cover = Cover(np.concatenate([problem.demand, -problem.limits[binding] / scale]))
        # An item may be left out, at more than any bin costs, so that there is always a solution.
        penalty = 4 * np.abs(problem.price).max() + 1e-3
        self._cover.add(np.full(len(values), penalty), np.eye(len(values), len(values) + len(scale)))

    def add(self, offers: Counts, counts: Counts, most: int | None = None) -> int:
        fresh: list[int] = []
        for row, offer in enumerate(offers):
            key = offer.tobytes() + counts[row].tobytes()
            if key not in self._seen and len(fresh) != most:
                self._seen.add(key)
                fresh.append(row)
        offers, counts = offers[fresh], counts[fresh]
        self._cover.add(self.problem.price[offers], self._columns(offers, counts))
        self.offers, self.counts = np.concatenate([self.offers, offers]), np.concatenate([self.counts, counts])
        return len(fresh)

    def optimise(self, rounds: int) -> Optimum:
        """The optimum, with `amounts` by column, after looking for better columns so many times."""
        optimum, idle = self._solve(), 0
        for _ in range(rounds):
            offers, counts = self._trials(optimum)
            gain = self.gain(offers, counts, optimum) / np.maximum(self.problem.price[offers], 1e-3)
            best = np.argsort(-gain, kind="stable")[: int((gain > 1e-4).sum())]
            if self.add(offers[best], counts[best], _NEW_COLUMNS):
                optimum, idle = self._solve(), 0
            elif (idle := idle + 1) > rounds // 15:
                break
        return optimum

    def gain(self, offers: Counts, counts: Counts, optimum: Optimum) -> Floats:
        return self._columns(offers, counts) @ optimum.duals - self.problem.price[offers]

    def _solve(self) -> Optimum:
        optimum = self._cover.solve()
        self._effort.spend(5 * self.counts.size + 100_000)
        return optimum._replace(amounts=optimum.amounts[len(self.problem.demand) :])

    def _columns(self, offers: Counts, counts: Counts) -> Floats:
        covered = np.minimum(self.problem.covers(offers, counts), self.problem.demand)
        return np.hstack([covered, -self._usage[:, offers].T])

    def _trials(self, optimum: Optimum) -> tuple[Counts, Counts]:
        """Half start from nothing, and half from a bin in use that has lost some of its items."""
        rng, values = self._rng, optimum.duals[: len(self._centre)]
        # Duals swing wildly from round to round, so trials are guided by a blend with their running mean.
        blend = rng.random() * 0.6
        guide = (1 - blend) * values + blend * self._centre
        self._centre = 0.8 * self._centre + 0.2 * np.minimum(values, 2 * self._centre + 1e-9)
        used = np.flatnonzero(optimum.amounts > 1e-6)
        trials = min(max(_TRIAL_CELLS // len(values), 100), _MOST_TRIALS, 2 * len(self._open) * len(values))
        parents = rng.choice(used, trials // 2) if len(used) else used
        start = rng.binomial(self.counts[parents], rng.uniform(0.4, 0.9, (len(parents), 1)))
        fresh = np.resize(rng.permutation(self._open), trials - len(parents))
        offers = np.concatenate([self.offers[parents], fresh])
        start = np.concatenate([start, np.zeros((len(fresh), len(values)), np.int64)])
        counts = fill(self.problem, offers, varied(guide, len(offers), rng, boldness=1), start)
        self._effort.spend(min(int(counts.sum(axis=1).max()), 30) * (counts.size + 10_000))
        return offers, counts


def dive(problem: Problem, values: Floats, seeds: list[Bin], rng: np.random.Generator, effort: Effort) -> list[Bin]:
    """Take the bins that the linear program is surest of, and solve again for the items that remain."""
    whole, bins = problem, list[Bin]()
    offers, counts = stack(seeds)
    for depth in range(2 * _MOST_DIVES):
        classes = np.flatnonzero(problem.demand)
        usable = problem.available()
        if not len(classes) or not usable.any() or effort.left <= 0:
            break
        narrow = problem.narrowed(classes)
        master = Master(narrow, values[classes], rng, effort)
        master.add(offers[usable[offers]], np.minimum(counts[usable[offers]][:, classes], narrow.demand))
        optimum = master.optimise(_LATER_ROUNDS if depth else min(_FIRST_ROUNDS, 3 * len(classes)))
        at_least = int(optimum.amounts.sum()) // max(_MOST_DIVES // 2 - depth // 2, 4)
        taken = [whole.widened(each, classes) for each in _surest(master, optimum, at_least)]
        if not taken:
            break
        bins += taken
        problem = problem.after(taken)
        gain = master.gain(master.offers, master.counts, optimum)
        kept = np.argsort(-gain, kind="stable")[: _KEPT_COLUMNS * len(classes) + 50]
        offers, counts = master.offers[kept], np.zeros((len(kept), len(values)), np.int64)
        counts[:, classes] = master.counts[kept]
    return bins


def _surest(master: Master, optimum: Optimum, at_least: int) -> list[Bin]:
    problem, bins = master.problem, list[Bin]()
    for column in np.argsort(-optimum.amounts, kind="stable"):
        amount, offer = optimum.amounts[column], int(master.offers[column])
        if amount < 1e-6 or (amount < 1 - 1e-6 and len(bins) >= max(at_least, 1)):
            break
        counts = master.counts[column]
        new = [Bin(offer, counts)] * min(max(int(amount + 1e-6), 1), problem.repeats(offer, counts))
        bins += new
        problem = problem.after(new)
    return bins
