"""Decaying histograms with VPA's buckets, one to a row of an array, so that a pass never loops over buckets."""

import math

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]

HOUR = 3600.0
DAY = 24 * HOUR
# Half-lives that a sample may be ahead of its row's reference time, before the row is rescaled.
_MAX_EXPONENT = 100


class Buckets:
    """Each is `ratio` times as wide as the one before. A bucket that weighs less than `epsilon` counts as empty."""

    def __init__(self, *, first: float, maximum: float, ratio: float = 1.05, epsilon: float = 1e-4) -> None:
        self._first, self._ratio, self._epsilon = first, ratio, epsilon
        self.count = math.ceil(self._position(np.array(maximum))) + 1
        steps = np.arange(self.count, dtype=np.float64)
        self.starts: Floats = first * (steps if ratio == 1 else (ratio**steps - 1) / (ratio - 1))
        # The last bucket has no end, so its start stands in.
        self.ends: Floats = np.append(self.starts[1:], self.starts[-1])

    def index(self, values: Floats) -> Integers:
        return np.minimum(self._position(np.maximum(values, 0)), self.count - 1).astype(np.int64)

    def percentiles(self, weights: Floats, *shares: float) -> list[Floats]:
        """For each share and each row, the end of the bucket in which that share is reached. 0 for an empty row."""
        filled = weights >= self._epsilon
        first = filled.argmax(axis=1)
        last = self.count - 1 - filled[:, ::-1].argmax(axis=1)
        running = weights.cumsum(axis=1)
        reached = [(running < share * running[:, -1:]).sum(axis=1) for share in shares]
        return [self.ends[np.clip(bucket, first, last)] * filled.any(axis=1) for bucket in reached]

    def _position(self, values: Floats) -> Floats:
        if self._ratio == 1:
            return values / self._first
        position: Floats = np.log(values * (self._ratio - 1) / self._first + 1) / math.log(self._ratio)
        return position


CPU_BUCKETS = Buckets(first=10, maximum=1e6)
MEMORY_BUCKETS = Buckets(first=1e7, maximum=1e12)


class Histograms:
    """Old samples are never touched. Newer ones weigh more instead: double for each half-life past `references`."""

    def __init__(self, buckets: Buckets, half_life: float, rows: int = 0) -> None:
        self.buckets, self.half_life = buckets, half_life
        # Single precision halves the recommender's memory. Sums are made in double precision first.
        self.weights = np.zeros((rows, buckets.count), np.float32)
        self.references: Floats = np.zeros(rows)

    def grow(self, rows: int) -> None:
        if (more := rows - len(self.references)) > 0:
            self.weights = np.pad(self.weights, ((0, more), (0, 0)))
            self.references = np.pad(self.references, (0, more))

    def clear(self, row: int) -> None:
        self.weights[row] = self.references[row] = 0

    def add(self, rows: Integers, values: Floats, times: Floats, weight: float | Floats = 1.0) -> None:
        self.make_room(rows, times)
        cells, which = np.unique(rows * self.buckets.count + self.buckets.index(values), return_inverse=True)
        self.weights.reshape(-1)[cells] += np.bincount(which, weight * self.weight_at(rows, times))

    def merge(self, row: int, weights: Floats, reference: float) -> None:
        later = max(reference, self.references[row])
        own = self.weights[row] * np.exp2((self.references[row] - later) / self.half_life)
        self.weights[row] = own + weights * np.exp2((reference - later) / self.half_life)
        self.references[row] = later

    def weight_at(self, rows: Integers, times: Floats) -> Floats:
        weights: Floats = np.exp2((times - self.references[rows]) / self.half_life)
        return weights

    def make_room(self, rows: Integers, times: Floats) -> None:
        """Move on the reference of each row in which a sample of that time would overflow."""
        ahead = times > self.references[rows] + _MAX_EXPONENT * self.half_life
        moving, which = np.unique(rows[ahead], return_inverse=True)
        references = np.zeros(len(moving))
        np.maximum.at(references, which, np.floor(times[ahead] / self.half_life + 0.5) * self.half_life)
        self.weights[moving] *= np.exp2((self.references[moving] - references) / self.half_life)[:, None]
        self.references[moving] = references
