"""A packing problem: classes of identical items, and offers of bins."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]
Counts = NDArray[np.int64]
Flags = NDArray[np.bool_]

UNLIMITED = 10**6
_ALL = slice(None)


class Bin(NamedTuple):
    offer: int
    # Items by class, not counting the offer's residents.
    counts: Counts


@dataclass(frozen=True, kw_only=True)
class Problem:
    """Shapes are in classes (K), offers (O), resources (R) and limits (L). Amounts are whole, so floats are exact."""

    sizes: Floats  # K x R
    demand: Counts  # K
    room: Floats  # O x R
    price: Floats  # O
    # How many of a class one bin may take, room aside.
    most: Counts  # O x K
    # Different classes that may not share a bin.
    conflicts: Flags | None = None  # K x K
    # Items that come with a bin and count toward the demand: a node that is kept keeps its pods.
    residents: Counts | None = None  # O x K
    # What one bin takes of each limit, such as a group's maximum size or the cluster's total of cores.
    usage: Floats  # L x O
    limits: Floats  # L
    # Greedy packings will do, though they cost a few percent more.
    quick: bool = False

    def cost(self, bins: Iterable[Bin]) -> float:
        return float(sum(self.price[offer] for offer, _ in bins))

    def covers(self, offers: Counts, counts: Counts) -> Counts:
        return counts if self.residents is None else counts + self.residents[offers]

    def after(self, bins: Sequence[Bin]) -> "Problem":
        """What remains once these bins are taken."""
        if not bins:
            return self
        offers, counts = stack(bins)
        demand = np.maximum(self.demand - self.covers(offers, counts).sum(axis=0), 0)
        return replace(self, demand=demand, limits=self.limits - self.usage[:, offers].sum(axis=1))

    def available(self) -> Flags:
        return np.asarray(np.all(self.usage <= self.limits[:, None], axis=0))

    def supply(self, offer: int) -> int:
        used = self.usage[:, offer] > 0
        return int(np.min(self.limits[used] // self.usage[used, offer], initial=UNLIMITED))

    def repeats(self, offer: int, counts: Counts) -> int:
        """How many such bins the demand can fill and the limits allow."""
        held = counts > 0
        return int(np.min(self.demand[held] // counts[held], initial=self.supply(offer)))

    def admits(self) -> Flags:
        """O x K: whether an empty bin that can still be had takes one such item."""
        fits: Flags = (self.most > 0) & self.available()[:, None]
        for resource in range(self.sizes.shape[1]):
            fits &= self.sizes[:, resource] <= self.room[:, resource, None]
        return fits

    def shares(self) -> Floats:
        """Each class's size as one number: the sum of its shares of the largest room in each resource."""
        return np.asarray((self.sizes / np.maximum(self.room.max(axis=0), 1)).sum(axis=1))

    def only(self, offers: Flags) -> "Problem":
        return replace(self, most=self.most * offers[:, None])

    def holders(self, counts: Counts, among: Counts | slice = _ALL) -> Flags:
        """The offers whose bin could hold these items, limits aside."""
        held = np.flatnonzero(counts)
        has_room = np.all(self.room[among] >= counts[held] @ self.sizes[held], axis=1)
        return np.asarray(has_room & np.all(self.most[among][:, held] >= counts[held], axis=1))

    def narrowed(self, classes: Counts) -> "Problem":
        return replace(
            self,
            sizes=self.sizes[classes],
            demand=self.demand[classes],
            most=self.most[:, classes],
            conflicts=None if self.conflicts is None else self.conflicts[np.ix_(classes, classes)],
            residents=None if self.residents is None else self.residents[:, classes],
        )

    def widened(self, narrow: Bin, classes: Counts) -> Bin:
        """A bin of `narrowed(classes)`, in this problem's terms."""
        counts = np.zeros_like(self.demand)
        counts[classes] = narrow.counts
        return Bin(narrow.offer, counts)

    def rank(self, bins: Sequence[Bin]) -> tuple[int, float, int]:
        """Lower is better: items left out, then cost, then the number of bins."""
        return int(self.after(bins).demand.sum()), round(self.cost(bins), 7), len(bins)


def stack(bins: Sequence[Bin]) -> tuple[Counts, Counts]:
    return np.array([offer for offer, _ in bins]), np.array([counts for _, counts in bins])
