"""Finds devices for a pod's claims among those that one node reaches. Sets of devices are bit masks.

It returns what the scheduler's search would find first: claims, requests, alternatives and devices, each in order.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from trimtab.model.cluster.devices import ClaimSpec, DeviceClass, DeviceRequest
from trimtab.model.cluster.nodes import CAPACITY, Device
from trimtab.model.wording import counted
from trimtab.scheduling.devices.selectors import evaluate

_MOST_PER_CLAIM = 32
# The scheduler gives up on a node too, after 10 s.
_MOST_STEPS = 20_000
# The search is recursive. One claim has 32 requests at most.
_MOST_REQUESTS = 128


class Found(NamedTuple):
    # For each claim, the devices that it occupies, and those together with the ones it has admin access to.
    occupied: tuple[int, ...]
    reached: tuple[int, ...]


class Refused(NamedTuple):
    # Completes "the node ...".
    reason: str
    # It is an error, with which the scheduler ends the pod's whole attempt.
    is_error: bool = False


class _StopError(Exception):
    def __init__(self, refused: Refused) -> None:
        self.refused = refused


@dataclass(frozen=True, eq=False)
class Choice:
    """A request, or one of its alternatives."""

    request: DeviceRequest
    matching: int
    # Those of them that it could be given, were they free.
    usable: int
    # What is wrong, by device, where a selector fails.
    errors: Mapping[int, str]
    # The constraints on it, by index in its claim.
    constraints: tuple[int, ...]

    @property
    def count(self) -> int:
        return self.request.count or self.matching.bit_count()


# By constraint, the value that the claim's devices so far have in common.
_Agreed = Mapping[int, object]
# The sets of devices that would meet a request, in the order in which they are tried.
_Selections = Iterator[tuple[int, _Agreed]]


def members(mask: int) -> Iterator[int]:
    while mask:
        yield (mask & -mask).bit_length() - 1
        mask &= mask - 1


class Allocator:
    def __init__(
        self, claims: Sequence[ClaimSpec], classes: Mapping[str, DeviceClass], devices: Sequence[Device], partial: bool
    ) -> None:
        """`partial` says that one of the node's pools is incomplete."""
        self._claims, self._classes, self._devices, self._partial = claims, classes, devices, partial
        # Each is a claim's index, and the alternatives of one of its requests.
        self.requests = [
            (number, [self._choice(each, claim) for each in request])
            for number, claim in enumerate(claims)
            for request in claim.requests
        ]
        self._values = [[self._values_of(each.attribute) for each in claim.constraints] for claim in claims]
        choices = [choice for _, alternatives in self.requests for choice in alternatives]
        # Devices that no request or constraint tells apart need be tried only once.
        self._likeness = [
            (
                *(choice.usable >> index & 1 or -(index in choice.errors) for choice in choices),
                *(values[index] for claim in self._values for values in claim),
            )
            for index in range(len(devices))
        ]
        self._outcomes: dict[int, Found | Refused] = {}
        self._used = self._steps = 0

    def allocate(self, used: int) -> Found | Refused:
        if used not in self._outcomes:
            self._used, self._steps = used, 0
            try:
                self._check()
                found = self._from_request(0, [0] * len(self._claims), [0] * len(self._claims), {})
                self._outcomes[used] = found or Refused(self._why_not())
            except _StopError as stop:
                self._outcomes[used] = stop.refused
        return self._outcomes[used]

    def copies(self, used: int, most: int) -> int:
        """How many pods with these claims fit, one after another."""
        for count in range(most):
            if isinstance(outcome := self.allocate(used), Refused):
                return count
            if not any(outcome.occupied):
                break
            used |= sum(outcome.occupied)
        return most

    def _choice(self, request: DeviceRequest, claim: ClaimSpec) -> Choice:
        matching, errors = 0, {}
        selectors = (*self._classes[request.device_class].selectors, *request.selectors)
        for index, device in enumerate(self._devices):
            verdict = next((v for each in selectors if (v := evaluate(each, device)) is not True), True)
            if isinstance(verdict, str):
                errors[index] = verdict
            else:
                matching |= verdict << index
        names = {request.name, request.name.partition("/")[0]}
        bound = (n for n, each in enumerate(claim.constraints) if not each.requests or names & set(each.requests))
        usable = sum(1 << index for index in members(matching) if not _bar(self._devices[index], request))
        return Choice(request, matching, usable, errors, tuple(bound))

    def _values_of(self, attribute: str) -> list[object]:
        return [
            next((each for each in device.properties if each.name == attribute and each.type != CAPACITY), None)
            for device in self._devices
        ]

    def _check(self) -> None:
        """What the scheduler looks at before it searches."""
        least = [0] * len(self._claims)
        for number, alternatives in self.requests:
            for choice in (each for each in alternatives if each.request.count is None):
                if self._partial:
                    raise _error(f"request {choice.request.name} asks for all devices, and a pool is incomplete")
                if choice.errors:
                    raise _error(next(iter(choice.errors.values())))
            least[number] += min(choice.count for choice in alternatives)
        if max(least, default=0) > _MOST_PER_CLAIM:
            raise _error(f"a claim asks for {max(least):,} devices, past the limit of {_MOST_PER_CLAIM}")
        if len(self.requests) > _MOST_REQUESTS:
            raise _StopError(Refused(f"was not tried, since the pod has more than {_MOST_REQUESTS} device requests"))

    def _from_request(self, position: int, occupied: list[int], reached: list[int], agreed: _Agreed) -> Found | None:
        if position == len(self.requests):
            return Found(tuple(occupied), tuple(reached))
        number, alternatives = self.requests[position]
        if position and self.requests[position - 1][0] != number:
            agreed = {}
        taken = self._used
        for mask in reached:
            taken |= mask
        for choice in alternatives:
            if not choice.count or reached[number].bit_count() + choice.count > _MOST_PER_CLAIM:
                continue
            closed = reached[number] if choice.request.admin_access else taken
            if choice.request.count is None and choice is not alternatives[0]:
                selections = self._derailed(choice, alternatives[0], number, closed, agreed)
            else:
                selections = self._selections(choice, number, closed, agreed)
            for chosen, now_agreed in selections:
                now_occupied, now_reached = list(occupied), list(reached)
                now_reached[number] |= chosen
                now_occupied[number] |= 0 if choice.request.admin_access else chosen
                if found := self._from_request(position + 1, now_occupied, now_reached, now_agreed):
                    return found
        return None

    def _selections(self, choice: Choice, number: int, closed: int, agreed: _Agreed, done: int = 0) -> _Selections:
        """`done` of its devices count as found already."""
        if choice.request.count is None:
            rest = sum(1 << index for index in list(members(choice.matching))[done:])
            return self._all(choice, number, rest, closed, agreed)
        failing = sum(1 << index for index in choice.errors)
        candidates = (choice.usable | failing) & ~closed
        return self._some(choice, number, candidates, choice.count - done, agreed)

    def _derailed(self, choice: Choice, first: Choice, number: int, closed: int, agreed: _Agreed) -> _Selections:
        """In a later alternative that asks for all, the scheduler takes one device and goes on as if in the first."""
        lowest = choice.matching & -choice.matching
        for _, so_far in self._all(choice, number, lowest, closed, agreed) if first.count else ():
            for rest, now_agreed in self._selections(first, number, closed | lowest, so_far, done=1):
                yield lowest | rest, now_agreed

    def _all(self, choice: Choice, number: int, wanted: int, closed: int, agreed: _Agreed) -> _Selections:
        for index in members(wanted):
            if (closed | ~choice.usable) >> index & 1:
                return
            if (now_agreed := self._agreeing(choice, number, index, agreed)) is None:
                raise _error(f"request {choice.request.name} asks for all devices, and they break its matchAttribute")
            agreed = now_agreed
        yield wanted, agreed

    def _some(self, choice: Choice, number: int, candidates: int, count: int, agreed: _Agreed) -> _Selections:
        if not count:
            yield 0, agreed
            return
        tried = set()
        for index in members(candidates):
            if index in choice.errors:
                raise _error(choice.errors[index])
            later = candidates >> index + 1 << index + 1
            if later.bit_count() + 1 < count and not choice.errors:
                return
            self._steps += 1
            if self._steps > _MOST_STEPS:
                raise _StopError(Refused(f"has too many ways to combine its devices: {_MOST_STEPS:,} were tried"))
            # Admin access can take a device that is in use, which leaves more to the requests after it.
            if (likeness := (self._likeness[index], self._used >> index & 1)) in tried:
                continue
            if not choice.request.admin_access or len(self._claims) == 1:
                tried.add(likeness)
            if (now_agreed := self._agreeing(choice, number, index, agreed)) is not None:
                for rest, finally_agreed in self._some(choice, number, later, count - 1, now_agreed):
                    yield 1 << index | rest, finally_agreed

    def _agreeing(self, choice: Choice, number: int, index: int, agreed: _Agreed) -> _Agreed | None:
        own = {constraint: self._values[number][constraint][index] for constraint in choice.constraints}
        if any(value is None or agreed.get(constraint, value) != value for constraint, value in own.items()):
            return None
        return {**agreed, **own} if own else agreed

    def _why_not(self) -> str:
        if not self._devices:
            return "has no DRA devices"
        for _, alternatives in self.requests:
            if all(shortages := [self._shortage(choice) for choice in alternatives]):
                return shortages[0] + (", and meets none of its other alternatives" if len(shortages) > 1 else "")
        if any(claim.constraints for claim in self._claims):
            return "has no set of free devices that meets all of the pod's requests and their matchAttribute"
        return "has too few free devices for all of the pod's requests together"

    def _shortage(self, choice: Choice) -> str:
        request = choice.request
        free = (choice.usable & ~(0 if request.admin_access else self._used)).bit_count()
        what = f"request {request.name} (class {request.device_class})"
        if not choice.matching:
            return f"has no device that matches {what}"
        if free >= choice.count:
            return ""
        shortage = f"has {counted(free, 'free device')} for {what}; the pod needs {choice.count}"
        for index in members(choice.matching & ~choice.usable):
            return f"{shortage}, and one that matches {_bar(self._devices[index], request)}"
        return shortage


def _bar(device: Device, request: DeviceRequest) -> str:
    """Completes "the device ...", if the request is not to have it."""
    if device.unmodelled:
        return f"{device.unmodelled}, which is not modelled"
    for taint in device.taints:
        if not any(each.tolerates(taint) for each in request.tolerations):
            return f"has the taint {taint}, which the request does not tolerate"
    return ""


def _error(problem: str) -> _StopError:
    return _StopError(Refused(f"cannot allocate the pod's claims: {problem}", is_error=True))
