"""Follows how much the workloads ask for, so that consolidation can tell how long a saving is likely to last.

Where a controller states its replicas, that is its demand, so trimtab's own evictions never look like a change.
"""

from collections import Counter, defaultdict, deque
from dataclasses import dataclass, field

from msgspec.structs import replace

from trimtab.model.cluster.pods import PodShape
from trimtab.model.cluster.view import Cluster
from trimtab.model.demand import Swing, pool_of, size_of

_SAMPLE_SECONDS = 1
# Consolidation looks back over twice a move's payback time, which is under 16 periods for any node.
_PERIODS_REMEMBERED = 32
# Demand that falls by this share in one period cannot go on so: it would be gone in five.
_CUT = 0.2


@dataclass
class _Wanted:
    """Pods by shape. `replicas` leaves out those that end by themselves, which consolidation need not move."""

    pods: Counter[PodShape] = field(default_factory=Counter)
    replicas: Counter[PodShape] = field(default_factory=Counter)


@dataclass
class _Period:
    """Starts with a change in a pool's demand."""

    swing: Swing
    first: Counter[PodShape]
    lowest: Counter[PodShape]

    def note(self, wanted: _Wanted) -> None:
        self.lowest = min(self.lowest, wanted.pods, key=size_of)
        rise = size_of(wanted.pods) - size_of(self.lowest)
        if rise > self.swing.rise:
            self.swing = replace(self.swing, rise=rise, surge=tuple((wanted.pods - self.lowest).items()))
        changed = max(size_of(wanted.replicas - self.first), size_of(self.first - wanted.replicas))
        turnover = changed / max(size_of(self.first), size_of(wanted.replicas)) if changed else 0
        self.swing = replace(self.swing, passed=rise < self.swing.rise / 2, turnover=turnover)


class DemandTracker:
    def __init__(self) -> None:
        self._sampled: Cluster | None = None
        self._sampled_at = 0.0
        self._wanted: dict[PodShape, _Wanted] = {}
        self._periods: dict[PodShape, deque[_Period]] = defaultdict(lambda: deque(maxlen=_PERIODS_REMEMBERED))
        # When each sample of the last period was replaced, and the size of its replicas by pool.
        self._levels: deque[tuple[float, dict[PodShape, float]]] = deque()

    def swings(self) -> dict[PodShape, tuple[Swing, ...]]:
        return {pool: tuple(period.swing for period in periods) for pool, periods in self._periods.items()}

    def watch(self, view: Cluster, now: float, period: float) -> None:
        """Changes within `period` seconds count as one, so that the steps of a rollout are a single surge."""
        if view is self._sampled or now < self._sampled_at + _SAMPLE_SECONDS:
            return
        old, self._wanted = self._wanted, _wanted(view)
        if self._sampled is None:
            self._note_first(view, now - period)
        elif old != self._wanted:
            self._note_changes(old, now, period)
            self._forget_before_cuts(old, now, period)
        self._sampled, self._sampled_at = view, now

    def _note_first(self, view: Cluster, since: float) -> None:
        """Pods that are pending at the start count as having come in the period before it."""
        pending: dict[PodShape, Counter[PodShape]] = defaultdict(Counter)
        for pod in view.unbound.values():
            pending[pool_of(pod.shape)][pod.shape] += 1
        for pool, wanted in self._wanted.items():
            if size := size_of(pending[pool]):
                swing = Swing(at=since, turnover=size / max(size_of(wanted.pods), size))
                self._periods[pool].append(_Period(swing, Counter(), wanted.pods))

    def _note_changes(self, old: dict[PodShape, _Wanted], now: float, period: float) -> None:
        for pool in {**old, **self._wanted}:
            before, after = old.get(pool, _Wanted()), self._wanted.get(pool, _Wanted())
            if before != after:
                periods = self._periods[pool]
                if not periods or now >= periods[-1].swing.at + period:
                    periods.append(_Period(Swing(at=now), before.replicas, before.pods))
                periods[-1].note(after)
        for pool, periods in list(self._periods.items()):
            if periods[-1].swing.at < now - _PERIODS_REMEMBERED * period:
                del self._periods[pool]

    def _forget_before_cuts(self, old: dict[PodShape, _Wanted], now: float, period: float) -> None:
        """A cut, in a pool or in the whole cluster, is a fresh start and no sign of how fast demand drifts."""
        self._levels.append((now, _sizes(old)))
        while self._levels[0][0] < now - period:
            self._levels.popleft()
        before, after = self._levels[0][1], _sizes(self._wanted)
        everywhere = sum(after.values()) < (1 - _CUT) * sum(before.values())
        for pool, periods in self._periods.items():
            if everywhere or after.get(pool, 0) < (1 - _CUT) * before.get(pool, 0):
                for each in periods:
                    each.swing = replace(each.swing, turnover=0)
                periods[-1].first = self._wanted.get(pool, _Wanted()).replicas


def _sizes(wanted: dict[PodShape, _Wanted]) -> dict[PodShape, float]:
    return {pool: size_of(each.replicas) for pool, each in wanted.items()}


def _wanted(view: Cluster) -> dict[PodShape, _Wanted]:
    """By pool."""
    pools: dict[PodShape, _Wanted] = defaultdict(_Wanted)
    for controller in view.controllers.values():
        if controller.kind != "Job" and (shape := controller.template) and controller.replicas:
            pools[pool_of(shape)].pods[shape] += controller.replicas
            pools[pool_of(shape)].replicas[shape] += controller.replicas
    for alike in (*view.bound.values(), *((pod,) for pod in view.unbound.values())):
        pod = alike[0]
        if pod.rules.owner is None or pod.rules.daemon or pod.rules.mirror:
            continue
        stated = not pod.is_of_job and view.controller_of(pod)
        if not stated and (count := sum(each.deleted is None for each in alike)):
            pools[pool_of(pod.shape)].pods[pod.shape] += count
    return dict(pools)
