"""Fills many trial bins at once, each with the items that are worth most."""

import numpy as np

from trimtab.planning.packing.problem import Counts, Floats, Problem

# Of the copies of its chosen class that a bin has room for, it takes this share in one step. Small steps let the
# choice follow the balance of the remaining room; several copies at a time keep bins of many small items quick.
_STEP_SHARE = 0.25


def fill(problem: Problem, offers: Counts, appeal: Floats, start: Counts | None = None) -> Counts:
    """One bin for each of `offers`, filled until nothing more fits. `appeal` has a row of positive values for each.

    A bin takes the class with the most appeal for the share of its *remaining* room that it would use, so whichever
    resource is running out grows dear, and they run out together (Toyoda's rule for knapsacks).
    """
    sizes, conflicts = problem.sizes, problem.conflicts
    counts = np.zeros(appeal.shape, np.int64) if start is None else start.copy()
    room = problem.room[offers] - counts @ sizes
    left = np.minimum(problem.most[offers], problem.demand) - counts
    if conflicts is not None and start is not None:
        left[(counts > 0) @ conflicts] = 0
    appeal = np.where(left > 0, appeal, 0)
    by_resource = np.ascontiguousarray(sizes.T)
    divisors = np.maximum(sizes, 1e-9)
    bins = np.arange(len(offers))
    while True:
        for resource, needs in enumerate(by_resource):
            appeal *= needs <= room[:, resource, None]
        score = appeal / ((1 / np.maximum(room, 1)) @ by_resource + 1e-12)
        picks = score.argmax(axis=1)
        going = score[np.arange(len(bins)), picks] > 0
        if not going.all():
            bins, picks, room, appeal = bins[going], picks[going], room[going], appeal[going]
            if not len(bins):
                return counts
        copies = ((room + 1e-3) / divisors[picks]).min(axis=1) * _STEP_SHARE
        copies = np.minimum(np.maximum(copies, 1), left[bins, picks]).astype(np.int64)
        counts[bins, picks] += copies
        left[bins, picks] -= copies
        room -= copies[:, None] * sizes[picks]
        appeal[np.arange(len(bins)), picks] *= left[bins, picks] > 0
        if conflicts is not None:
            appeal[conflicts[picks]] = 0


def varied(values: Floats, trials: int, rng: np.random.Generator, boldness: float = 0.3) -> Floats:
    """Appeal for several trials: the values, shaken and tilted toward large items, each trial by its own amount."""
    logs = np.log(values + values.max() * 1e-4 + 1e-12)
    tilt, noise = 0.3 * rng.random((trials, 1)) ** 2, boldness * rng.random((trials, 1)) ** 3
    return np.asarray(np.exp(logs * (1 + tilt) + noise * rng.random((trials, len(values)))))
