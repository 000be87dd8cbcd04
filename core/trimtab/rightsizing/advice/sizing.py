"""The size that advice gives one pod: each container's own, as far as the namespace admits their sum."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.model.frozen import EMPTY
from trimtab.model.quantity import Resources
from trimtab.rightsizing.advice.admission import Admission, with_defaults
from trimtab.rightsizing.advice.limits import Dial, Size
from trimtab.rightsizing.objects import RESOURCES, SizedContainer, SizedPod, Vpa
from trimtab.rightsizing.usage.history import NO_PEAK, Peaks

# Enough to find the last mebibyte of a terabyte.
_HALVINGS = 22


class Sizing(NamedTuple):
    containers: tuple[SizedContainer, ...]
    # The LimitRange or quota that kept the pod as a whole from its targets.
    held_by: str | None
    # By container and resource, why a limit did not follow its request down.
    floors: Mapping[tuple[str, str], str]


def qos_class(containers: Sequence[SizedContainer]) -> str:
    if not any(container.requests or container.limits for container in containers):
        return "BestEffort"
    guaranteed = all(r in c.limits and c.requests.get(r) == c.limits[r] for c in containers for r in RESOURCES)
    return "Guaranteed" if guaranteed else "Burstable"


def resized(
    pod: SizedPod,
    targets: Mapping[str, Resources],
    vpa: Vpa,
    admission: Admission,
    peaks: Peaks,
    *,
    by_webhook: bool = False,
) -> Sizing:
    """As near to the targets as is safe and admitted. A resource for which no such size is found stays as it is."""
    admitted = with_defaults(pod, admission.ranges)
    rigid = by_webhook or qos_class([*admitted.init_containers, *admitted.containers]) == "Guaranteed"
    containers, held_by, floors = list(pod.containers), None, {}
    for resource in RESOURCES:
        dials, sizes = {}, {}
        for container in admitted.containers:
            name, policy = container.name, vpa.policy(container.name)
            if (target := targets.get(name, EMPTY).get(resource)) and resource in policy.resources:
                peak = peaks.get((name, resource), NO_PEAK)
                dials[name] = dial = Dial(container, resource, policy, admission.ranges, peak, rigid)
                sizes[name] = dial.nearest(target)
                if dial.floor and target * dial.now.limit < dial.floor.amount * dial.now.request:
                    floors[name, resource] = dial.floor.why
        if not admission.is_unbounded:
            search = _Search(admitted, resource, dials, admission)
            if sizes != search.present and (refuser := search.refuser(sizes)):
                sizes, held_by = dict(search.admitted(sizes)), held_by or refuser
        for place, container in enumerate(containers):
            if (size := sizes.get(container.name)) and size != dials[container.name].now:
                containers[place] = _with_size(container, dials[container.name], size)
    return Sizing(tuple(containers), held_by, floors)


def _with_size(container: SizedContainer, dial: Dial, size: Size) -> SizedContainer:
    limits = {**container.limits, dial.resource: size.limit} if dial.floor else container.limits
    return replace(container, requests={**container.requests, dial.resource: size.request}, limits=limits)


_Sizes = Mapping[str, Size]


class _Search:
    """Gives up as little of the wanted sizes as it must, for one resource. Any that it settles on have been checked."""

    def __init__(self, pod: SizedPod, resource: str, dials: Mapping[str, Dial], admission: Admission) -> None:
        self._pod, self._resource, self._dials, self._admission = pod, resource, dials, admission
        self.present = {name: dial.now for name, dial in dials.items()}

    def refuser(self, sizes: _Sizes) -> str | None:
        return self._admission.refuser(self._pod, self._containers(sizes), self._resource)

    def admitted(self, sizes: _Sizes) -> _Sizes:
        too_much_requested, too_high_limits = partial(self._exceeds, "requests"), partial(self._exceeds, "limits")
        sizes = self._retreat(sizes, self._undone(sizes, growth=True), too_much_requested)
        sizes = self._retreat(sizes, {n: self._dials[n].tightened(size) for n, size in sizes.items()}, too_high_limits)
        sizes = self._retreat(sizes, self._undone(sizes, growth=True), too_high_limits)
        sizes = self._retreat(sizes, self._undone(sizes, growth=False), self._falls_short)
        return self._retreat(sizes, self.present, self.refuser)

    def _undone(self, sizes: _Sizes, *, growth: bool) -> _Sizes:
        """With the containers that grow, or else those that shrink, back at their present size."""

        def is_undone(size: Size, now: Size) -> bool:
            return size.request > now.request or size.limit > now.limit if growth else size.request < now.request

        return {name: now if is_undone(sizes[name], now) else sizes[name] for name, now in self.present.items()}

    def _retreat(self, start: _Sizes, end: _Sizes, fails: Callable[[_Sizes], object]) -> _Sizes:
        """The first sizes on the way from `start` to `end` that do not fail, or else `end`."""
        if not fails(start):
            return start
        low, high, best = 0.0, 1.0, end
        for _ in range(_HALVINGS if start != end else 0):
            share = (low + high) / 2
            sizes = {name: dial.between(start[name], end[name], share) for name, dial in self._dials.items()}
            if fails(sizes):
                low = share
            else:
                high, best = share, sizes
        return best

    def _exceeds(self, field: str, sizes: _Sizes) -> str | None:
        return self._admission.exceeded(self._pod, self._containers(sizes), self._resource, field)

    def _falls_short(self, sizes: _Sizes) -> str | None:
        return self._admission.falls_short(self._pod, self._containers(sizes), self._resource)

    def _containers(self, sizes: _Sizes) -> list[SizedContainer]:
        return [
            _with_size(c, self._dials[c.name], sizes[c.name]) if c.name in sizes else c for c in self._pod.containers
        ]
