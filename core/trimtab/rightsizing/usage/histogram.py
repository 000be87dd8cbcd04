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
        # The upper buckets are mostly empty in every row.
        weights = weights[:, : np.flatnonzero(weights.any(axis=0)).max(initial=0) + 1]
        filled = weights >= self._epsilon
        first = filled.argmax(axis=1)
        last = weights.shape[1] - 1 - filled[:, ::-1].argmax(axis=1)
        running = weights.cumsum(axis=1)
        reached = [(running >= share * running[:, -1:]).argmax(axis=1) for share in np.minimum(shares, 1)]
        any_filled = filled[np.arange(len(weights)), first]
        return [self.ends[np.clip(bucket, first, last)] * any_filled for bucket in reached]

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
        # These are most of the recommender's memory. So they are single precision, and laid out bucket by bucket:
        # the pages of the buckets past `_used` are never touched, and take none.
        self._weights = np.zeros((rows, buckets.count), np.float32, order="F")
        self._used = 0
        self.references: Floats = np.zeros(rows)

    def weights(self, rows: Integers | list[int]) -> Floats:
        weights = np.zeros((len(rows), self.buckets.count))
        weights[:, : self._used] = self._weights[rows, : self._used]
        return weights

    def grow(self, rows: int) -> None:
        old, self._weights = self._weights, np.zeros((rows, self.buckets.count), np.float32, order="F")
        self._weights[: len(old), : self._used] = old[:, : self._used]
        self.references = np.pad(self.references, (0, rows - len(old)))

    def clear(self, row: int) -> None:
        self._weights[row, : self._used] = self.references[row] = 0

    def add(self, rows: Integers, values: Floats, times: Floats, weight: float | Floats = 1.0) -> None:
        buckets = self.buckets.index(values)
        self._used = max(self._used, int(buckets.max(initial=0)) + 1)
        self.make_room(rows, times)
        # Summed in double precision first, or the samples of many replicas would be rounded away one by one.
        cells, which = np.unique(rows * self.buckets.count + buckets, return_inverse=True)
        self._weights[np.divmod(cells, self.buckets.count)] += np.bincount(which, weight * self.weight_at(rows, times))

    def merge(self, row: int, weights: Floats, reference: float) -> None:
        later = max(reference, self.references[row])
        own = self.weights([row])[0] * np.exp2((self.references[row] - later) / self.half_life)
        merged = np.trim_zeros(own + weights * np.exp2((reference - later) / self.half_life), "b")
        self._used = max(self._used, len(merged))
        self.clear(row)
        self._weights[row, : len(merged)], self.references[row] = merged, later

    def weight_at(self, rows: Integers, times: Floats) -> Floats:
        weights: Floats = np.exp2((times - self.references[rows]) / self.half_life)
        return weights

    def make_room(self, rows: Integers, times: Floats) -> None:
        """Move on the reference of each row in which a sample of that time would overflow."""
        ahead = times > self.references[rows] + _MAX_EXPONENT * self.half_life
        moving, which = np.unique(rows[ahead], return_inverse=True)
        references = np.zeros(len(moving))
        np.maximum.at(references, which, np.floor(times[ahead] / self.half_life + 0.5) * self.half_life)
        factors = np.exp2((self.references[moving] - references) / self.half_life)
        self._weights[moving, : self._used] *= factors[:, None]
        self.references[moving] = references
