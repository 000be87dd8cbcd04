"""DRA claims in a packing problem.

Each set of devices that some request selects is a resource, and a request takes from every set that holds all of its
own candidates. That is exact where sets are nested or apart, as with "any GPU" and "a large GPU". Elsewhere it is
hopeful, and the scheduler's model turns away what does not fit.

With alternatives, or a request for all, the number of devices depends on the node. Each way in which nodes answer that
is then a resource too, which other nodes have without limit.
"""

from collections import Counter, defaultdict
from collections.abc import Sequence

import numpy as np

from trimtab.planning.packing.problem import UNLIMITED, Counts, Flags, Floats
from trimtab.planning.placement.equivalence import EquivalentPods
from trimtab.scheduling.devices.allocator import Allocator, Found
from trimtab.scheduling.devices.inventory import Claims
from trimtab.scheduling.layout import Layout

# Each is a dimension for the packer. Those that the most pods ask for are kept.
_MOST_SETS = 12
# More pods than a node runs.
_MOST_COPIES = 256


class DeviceSizes:
    """Sets of devices are masks over the devices of all the options, laid end to end."""

    def __init__(self, layout: Layout, equivalents: Sequence[EquivalentPods], rows: Sequence[int]) -> None:
        self._equivalents, self._options = equivalents, len(rows)
        self._allocators: dict[Claims, list[Allocator]] = {}
        self._used: list[int] = []
        self._starts = [0]
        for claims in dict.fromkeys(each.device_claims for each in equivalents if each.device_claims):
            self._allocators[claims] = list(map(layout.devices.inventory.prospects(claims).allocator, rows))
        for row in rows if self._allocators else ():
            self._used.append(layout.devices.inventory.used[row])
            self._starts.append(self._starts[-1] + len(layout.devices.inventory.stocks[row].devices))
        self._requests = {claims: self._requests_of(allocators) for claims, allocators in self._allocators.items()}
        self._sets = self._most_wanted()
        self._answers = self._by_answer()
        self.names = [f"devices {number}" for number in range(len(self._sets) + len(self._answers))]

    def sizes(self) -> Floats:
        """Sets of equivalents x sets of devices."""
        by_claims = {
            claims: [*(_taken_from(within, requests) for within in self._sets), *(each[k] for each in self._answers)]
            for k, (claims, requests) in enumerate(self._requests.items())
        }
        nothing = [0] * len(self.names)
        return np.array([by_claims.get(each.device_claims, nothing) for each in self._equivalents], np.float64)

    def room(self) -> Floats:
        """Options x sets of devices."""
        room = np.full((self._options, len(self.names)), float(UNLIMITED))
        everything = _union([mask for requests in self._requests.values() for each in requests for mask, _ in each])
        for option, used in enumerate(self._used):
            start, end = self._starts[option : option + 2]
            free = ~used & (1 << end - start) - 1
            room[option, : len(self._sets)] = [(within >> start & free).bit_count() for within in self._sets]
            for column, options in enumerate(self._answers.values(), len(self._sets)):
                if option in options:
                    room[option, column] = (everything >> start & free).bit_count()
        return room

    def most(self, equivalent: EquivalentPods) -> Counts:
        """How many of these pods alone each option has devices for."""
        pairs = zip(self._allocators[equivalent.device_claims], self._used, strict=True)
        copies = np.array([allocator.copies(used, _MOST_COPIES) for allocator, used in pairs])
        return np.where(copies < _MOST_COPIES, copies, UNLIMITED)

    def mark_conflicts(self, conflicts: Flags) -> None:
        """A request for all of some devices leaves none of them to another pod."""
        for claims, requests in self._requests.items():
            whole = _union([mask for each in requests if len(each) == 1 for mask, count in each if count is None])
            if whole:
                rivals = {c for c, others in self._requests.items() if _taken_from(whole, others)}
                own = np.array([each.device_claims == claims for each in self._equivalents])
                others = np.array([each.device_claims in rivals for each in self._equivalents])
                conflicts |= np.outer(own, others) | np.outer(others, own)

    def _requests_of(self, allocators: Sequence[Allocator]) -> list[list[tuple[int, int | None]]]:
        """For each request, the candidates and the count of each alternative that has any."""
        found = []
        for position, (_, alternatives) in enumerate(allocators[0].requests):
            own = []
            for index, choice in enumerate(alternatives):
                candidates = (each.requests[position][1][index].usable for each in allocators)
                mask = sum(each << start for each, start in zip(candidates, self._starts, strict=False))
                if mask and not choice.request.admin_access:
                    own.append((mask, choice.request.count))
            found.append(own)
        return [each for each in found if each]

    def _by_answer(self) -> dict[tuple[int, ...], set[int]]:
        """The options, by how many devices each of the claims takes there. Empty if that is the same everywhere."""
        numbers = [list(map(_number_taken, allocators)) for allocators in self._allocators.values()]
        if all(len(set(each) - {0}) < 2 for each in numbers):
            return {}
        options = defaultdict(set)
        for option, answer in enumerate(zip(*numbers, strict=True)):
            if any(answer):
                options[answer].add(option)
        return dict(list(options.items())[:_MOST_SETS])

    def _most_wanted(self) -> list[int]:
        wanted = Counter[int]()
        for each in self._equivalents:
            for request in self._requests.get(each.device_claims, ()):
                wanted[_union([mask for mask, _ in request])] += len(each.pods)
        sets = [within for within, _ in wanted.most_common(_MOST_SETS)]
        # Requests that overlap in part, or were left out, still share the devices that there are.
        everything = _union(list(wanted))
        is_implied = everything in sets or (len(sets) == len(wanted) and sum(sets) == everything)
        return sets if is_implied else [*sets, everything]


def _number_taken(allocator: Allocator) -> int:
    """On a node whose devices are all free."""
    outcome = allocator.allocate(0)
    return sum(outcome.occupied).bit_count() if isinstance(outcome, Found) else 0


def _taken_from(within: int, requests: Sequence[Sequence[tuple[int, int | None]]]) -> int:
    """The fewest devices of a set that the requests can do with."""
    return sum(min(0 if mask & ~within else count or 1 for mask, count in request) for request in requests)


def _union(masks: Sequence[int]) -> int:
    union = 0
    for mask in masks:
        union |= mask
    return union
