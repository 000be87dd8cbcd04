"""The request and limit that advice gives one container, in whole millicores and mebibytes."""

from typing import NamedTuple

from trimtab.model.quantity import CPU, MEMORY, MIB
from trimtab.rightsizing.advice.admission import breaks_ratio
from trimtab.rightsizing.advice.floors import limit_floor, needed_for
from trimtab.rightsizing.objects import RESOURCES, ContainerPolicy, LimitRange, SizedContainer
from trimtab.rightsizing.usage.history import Peak

_MAX_QUANTITY = 2**63 - 1
_UNITS = {CPU: 1, MEMORY: MIB}
# A limit that stayed while its request fell has a ratio that nobody chose. It grows to no more than this many times
# the request or the peak, or else each swing of the request would multiply it.
_WIDEST_GROWTH = {CPU: 10, MEMORY: 4}
# A kill lifts the request to what the limit was, and more. The ratio would add all the old room on top of that.
_WIDEST_GROWTH_AFTER_KILL = 1.5


class Size(NamedTuple):
    request: int
    # 0 for none.
    limit: int


def proportional_limit(*, limit: int, request: int, recommended: int, default_limit: int = 0) -> int | None:
    """The limit that keeps its ratio to the request, as VPA sets it. An amount that is not set is given as 0."""
    limit = limit or default_limit
    if not limit or not recommended:
        return None
    return min(limit * recommended // request, _MAX_QUANTITY) if request else recommended


def rounded_up(resource: str, amount: int) -> int:
    return -(-amount // _UNITS[resource]) * _UNITS[resource]


def rounded_down(resource: str, amount: int) -> int:
    return amount // _UNITS[resource] * _UNITS[resource] or amount


class Dial:
    """One resource of one container, and the sizes that it can be set to.

    A `rigid` limit must keep its exact ratio, so that whatever holds the limit up holds the request up too.
    """

    def __init__(
        self,
        container: SizedContainer,
        resource: str,
        policy: ContainerPolicy,
        ranges: LimitRange,
        peak: Peak,
        rigid: bool,
    ) -> None:
        self.container, self.resource, self.policy = container, resource, policy
        self.ranges, self.peak, self.rigid = ranges, peak, rigid
        self.now = Size(container.requests.get(resource, 0), container.limits.get(resource, 0))
        # None if it has no limit that may be changed.
        self.floor = limit_floor(container, resource, peak) if self.now.limit and not policy.requests_only else None
        self._most_limit = ranges.container_max.get(resource, _MAX_QUANTITY)

    def nearest(self, target: int) -> Size:
        """Within its policy, the bounds on a container, and the floor under its limit."""
        if self.floor is None:
            least = self._least_request_beside(self.now.limit)
            return Size(self._request(target, least, self.now.limit or _MAX_QUANTITY), self.now.limit)
        floor = self.floor.amount
        size = self._in_ratio(target, floor) if self.rigid else self._with_own_limit(target, floor)
        return self.now if size.request == self.now.request or size.limit < min(floor, self.now.limit) else size

    def tightened(self, size: Size) -> Size:
        """With a limit that grows no more than its request makes it."""
        if self.rigid or self.floor is None:
            return size
        return size._replace(limit=min(size.limit, max(self.now.limit, size.request + self._gap)))

    def between(self, start: Size, end: Size, share: float) -> Size:
        def part_way(a: int, b: int) -> int:
            amount = rounded_down(self.resource, int(a + (b - a) * share))
            return b if share == 1 else min(max(amount, min(a, b)), max(a, b))

        if start == end or not share:
            return start
        request, limit = map(part_way, start, end)
        if request == self.now.request:
            return self.now
        if self.rigid and self.floor:
            return Size(request, self._scaled(request))
        return Size(min(max(request, self._least_request_beside(limit)), limit or request), limit)

    def _in_ratio(self, target: int, floor: int) -> Size:
        base, limit = self.now.request or self.now.limit, self.now.limit
        most = self._most_limit * base // limit
        least = -(-floor * base // limit)
        # maxAllowed may stop a limit from rising to its floor, but never pushes one below it.
        least = min(least, max(base, self.policy.max_allowed.get(self.resource, least)))
        request = self._request(target, least, most)
        return Size(request, self._scaled(request))

    def _with_own_limit(self, target: int, floor: int) -> Size:
        resource, now, heap = self.resource, self.now, self.container.heap
        # Whoever reserved the whole limit for a heap meant the heap to be covered.
        covered = resource == MEMORY and heap and heap.size and now.request == now.limit
        least = min(needed_for(heap), now.request) if covered and heap else 0
        request = self._request(target, least, self._most_limit - self._gap)
        widest = _WIDEST_GROWTH_AFTER_KILL if self.peak.ran_out else _WIDEST_GROWTH[resource]
        limit = min(self._scaled(request), max(now.limit, int(widest * max(request, self.peak.amount))))
        if ratio := self.ranges.container_ratio.get(resource):
            limit = min(limit, rounded_down(resource, request * ratio // 1000))
        most = self._most_limit
        if allowed := self.policy.max_allowed.get(resource):
            most = min(most, max(self._scaled(allowed), now.limit))
        limit = self._round_within(limit, max(min(floor, most), request), most, now.limit)
        return Size(min(max(request, self._least_request_beside(limit)), limit), limit)

    def _request(self, target: int, least: int, most: int) -> int:
        """`least` outranks the policy, and `most` outranks both."""
        resource, policy = self.resource, self.policy
        least = max(least, self.ranges.container_min.get(resource, 0), 1)
        most = min(most, self._most_limit, max(policy.max_allowed.get(resource, most), least))
        return self._round_within(target, max(least, policy.min_allowed.get(resource, 0)), most, self.now.request)

    def _round_within(self, amount: int, least: int, most: int, present: int) -> int:
        """A bound, or the present amount, is taken as it is where no round one will do."""
        amount = min(max(amount, least), most)
        rounded = rounded_up(self.resource, amount)
        if amount <= present <= min(rounded, most):
            return present
        if rounded > most:
            rounded = rounded_down(self.resource, most)
        return rounded if rounded >= min(least, most) else amount

    def _least_request_beside(self, limit: int) -> int:
        ratio = self.ranges.container_ratio.get(self.resource, 0)
        if not (ratio and limit):
            return 0
        request = rounded_up(self.resource, -(-limit * 1000 // ratio))
        return request + _UNITS[self.resource] * breaks_ratio(request, limit, ratio)

    def _scaled(self, request: int) -> int:
        return proportional_limit(limit=self.now.limit, request=self.now.request, recommended=request) or 0

    @property
    def _gap(self) -> int:
        """What keeps a request that is pressed against its limit from making the pod Guaranteed."""
        requests, limits = self.container.requests, self.container.limits
        equal = [
            resource for resource in RESOURCES if resource in limits and requests.get(resource) == limits[resource]
        ]
        return _UNITS[self.resource] if equal and self.resource not in equal else 0
