"""How usage becomes requests, in millicores and bytes. Both strategies work on many containers at once."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import NamedTuple, TypeAlias

import numpy as np

from trimtab.model.quantity import CPU, GIB, MEMORY, MIB
from trimtab.rightsizing.usage.histogram import CPU_BUCKETS, MEMORY_BUCKETS, Buckets, Floats, Integers
from trimtab.rightsizing.usage.history import Usage, UsageHistory, bumped

MAX_AMOUNT = 1e14
# For a pod, shared evenly among its containers.
POD_FLOOR = {CPU: 25, MEMORY: 250 * MIB}
_MARGIN = 0.15
# Falling short costs more for a larger container, but less than in proportion.
_PENALTY_GROWTH = 0.7
# Bounds the temporary arrays, each of which has a column for every bucket.
_ROWS_AT_ONCE = 256


class Estimate(NamedTuple):
    lower: Floats
    target: Floats
    upper: Floats


# Returns an estimate for CPU and one for memory.
Strategy: TypeAlias = Callable[[Usage], tuple[Estimate, Estimate]]


def by_confidence(amounts: Floats, confidence: Floats, multiplier: float, exponent: float) -> Floats:
    with np.errstate(divide="ignore"):
        factors = np.minimum((1 + multiplier / confidence) ** exponent, MAX_AMOUNT)
    scaled: Floats = np.minimum(np.trunc(amounts * factors), MAX_AMOUNT)
    return scaled


def _widened(lower: Floats, target: Floats, upper: Floats, confidence: Floats) -> Estimate:
    """The less history there is, the further off a request must be before it is changed."""
    return Estimate(by_confidence(lower, confidence, 0.001, -2), target, by_confidence(upper, confidence, 1, 1))


def _with_margin(amounts: Floats) -> Floats:
    whole = np.trunc(amounts)
    return np.add(whole, np.trunc(whole * _MARGIN))


def vpa(usage: Usage) -> tuple[Estimate, Estimate]:
    """The 90th percentile plus 15%, between the 50th and the 95th."""

    def estimate(buckets: Buckets, weights: Floats) -> Estimate:
        lower, target, upper = map(_with_margin, buckets.percentiles(weights, 0.5, 0.9, 0.95))
        return _widened(lower, target, upper, usage.confidence)

    return estimate(CPU_BUCKETS, usage.cpu), estimate(MEMORY_BUCKETS, usage.memory)


@dataclass(frozen=True, kw_only=True)
class _Tradeoff:
    """Finds the request that minimises `request + penalty * chance of exceeding it`.

    A fixed percentile pays dearly to cover the rare peaks of a large container, and lets a small one fall short a
    tenth of the time where a little more would have covered everything.
    """

    buckets: Buckets
    # The penalty, in `unit`s, for a container that uses one `unit` on average.
    unit: float
    penalty: float
    # However cheap more would be, it asks for at most this many times the highest use.
    most_headroom: float
    # Tomorrow will not repeat the past exactly, so each sample is spread out, on this logarithmic scale.
    drift: float

    @cached_property
    def _exceeds(self) -> Floats:
        """The chance that use like that of the row's bucket will exceed the end of the column's."""
        middles = (self.buckets.starts + self.buckets.ends) / 2
        gaps = np.log(self.buckets.ends[None, :] / middles[:, None])
        chances: Floats = (1 - np.tanh(gaps / self.drift / 2)) / 2
        return chances

    def estimate(self, shares: Floats, confidence: Floats) -> Estimate:
        ends = self.buckets.ends
        usual, high, highest = self.buckets.percentiles(shares, 0.75, 0.95, 0.995)
        penalties = self.penalty * self.unit * (shares @ ends / self.unit) ** _PENALTY_GROWTH
        used = np.flatnonzero(shares.any(axis=0)).max(initial=0) + 1
        costs = ends + (penalties[:, None] * shares[:, :used]) @ self._exceeds[:used]
        # However large a container is, its usual load is never what gets saved on.
        costs[ends < usual[:, None]] = np.inf
        target = np.ceil(np.minimum(ends[costs.argmin(axis=1)], highest * self.most_headroom))
        return _widened(usual, target, _with_margin(np.maximum(target, high)), confidence)


_CPU = _Tradeoff(buckets=CPU_BUCKETS, unit=1000, penalty=22, most_headroom=1.03, drift=0.015)
_MEMORY = _Tradeoff(buckets=MEMORY_BUCKETS, unit=GIB, penalty=16, most_headroom=1.08, drift=0.1)


def _shares(weights: Floats) -> Floats:
    totals = weights.sum(axis=1, keepdims=True)
    return np.divide(weights, np.where(totals > 0, totals, 1))


def cost(usage: Usage) -> tuple[Estimate, Estimate]:
    """Weighs reserving against falling short. Memory stays above any amount at which a replica was lately killed."""
    cpu = _CPU.estimate(_shares(_shares(usage.cpu) + _shares(usage.recent_cpu)), usage.confidence)
    memory = _MEMORY.estimate(_shares(usage.memory), usage.confidence)
    needed = np.array([amount and bumped(amount) for amount in usage.too_little_memory.tolist()])
    # In whole mebibytes, which people can read.
    return cpu, Estimate(*(np.ceil(np.maximum(bound, needed) / MIB) * MIB for bound in memory))


STRATEGIES: Mapping[str, Strategy] = {"cost": cost, "vpa": vpa}


def estimate_rows(history: UsageHistory, rows: Integers, sharing: Integers, strategy: Strategy, now: float) -> Integers:
    """Indexed by row, by CPU or memory, and by lower, target or upper. `sharing` counts each pod's containers.

    A resource with no sample gets zeros, not the floor: that it was never measured does not show that it is idle.
    """
    amounts = np.zeros((len(rows), 2, 3), np.int64)
    for start in range(0, len(rows), _ROWS_AT_ONCE):
        chunk = slice(start, start + _ROWS_AT_ONCE)
        amounts[chunk] = np.array(strategy(history.usage(rows[chunk], now))).transpose(2, 0, 1)
    floors = np.array([POD_FLOOR[CPU], POD_FLOOR[MEMORY]]) // sharing[:, None]
    floored: Integers = np.maximum(amounts, floors[:, :, None]) * (amounts[:, :, 1:2] > 0)
    return floored
