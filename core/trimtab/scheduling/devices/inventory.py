"""Which devices are taken, and what that leaves on each row.

Rows are sorted into states: the same devices, as far as some claims can tell, with the same ones taken. A cluster has
few of them, so claims are solved once for each state and not for each node.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable
from functools import cached_property

import numpy as np
from msgspec.structs import replace

from trimtab.model.cluster.devices import ClaimSpec, DeviceId
from trimtab.model.cluster.nodes import Device, Property
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.devices.allocator import Allocator, Found, Refused
from trimtab.scheduling.devices.pools import Pools, Stock
from trimtab.scheduling.devices.selectors import may_read
from trimtab.scheduling.table import Integers, NodeTable

_UNTRIED, FITS, _REFUSED, FAILS = range(4)

Claims = tuple[ClaimSpec, ...]


class Inventory:
    def __init__(self, cluster: Cluster, table: NodeTable, *, incomplete_pools: bool) -> None:
        self.cluster, self._table, self._incomplete_pools = cluster, table, incomplete_pools
        self._pools = Pools(cluster)
        self.stocks: list[Stock] = []
        # By row, a mask over its stock.
        self.used: list[int] = []
        self._holders = Counter[DeviceId]()
        self._places: dict[DeviceId, list[tuple[int, int]]] = defaultdict(list)
        self._sortings: dict[frozenset[str], _Sorting] = {}
        self._prospects: dict[Claims, Prospects] = {}

    def hold(self, devices: Iterable[DeviceId], change: int) -> None:
        for device in devices:
            self._holders[device] += change
            for row, bit in self._places.get(device, ()):
                self.used[row] = self.used[row] | bit if self._holders[device] else self.used[row] & ~bit
                for sorting in self._sortings.values():
                    sorting.changed.add(row)

    def is_free(self, device: DeviceId) -> bool:
        return not self._holders[device]

    def prospects(self, claims: Claims) -> "Prospects":
        """The classes that they name must exist."""
        self._catch_up()
        if (known := self._prospects.get(claims)) is None:
            ignored = self._ignored_by(claims)
            if ignored not in self._sortings:
                self._sortings[ignored] = _Sorting(self, ignored)
            known = self._prospects[claims] = Prospects(claims, self, self._sortings[ignored])
        return known

    def _catch_up(self) -> None:
        for row in range(len(self.stocks), len(self._table)):
            stock = self._pools.stock(self._table.nodes[row], incomplete=self._incomplete_pools)
            self.stocks.append(stock)
            self.used.append(sum(1 << index for index, device in enumerate(stock.ids) if self._holders[device]))
            for index, device in enumerate(stock.ids):
                self._places[device].append((row, 1 << index))

    def _ignored_by(self, claims: Claims) -> frozenset[str]:
        """The properties whose values they cannot depend on, such as serial numbers."""
        requests = [each for claim in claims for request in claim.requests for each in request]
        classes = self.cluster.device_classes
        text = " ".join(e for each in requests for e in (*classes[each.device_class].selectors, *each.selectors))
        matched = {constraint.attribute for claim in claims for constraint in claim.constraints}
        return frozenset(name for name in self._names if name not in matched and not may_read(text, name))

    @cached_property
    def _names(self) -> set[str]:
        return {each.name for stock in self.stocks for device in stock.devices for each in device.properties}


class _Sorting:
    """The rows' states, for claims that ignore the values of some properties."""

    def __init__(self, inventory: Inventory, ignored: frozenset[str]) -> None:
        self._inventory, self._ignored = inventory, ignored
        self.changed: set[int] = set()
        self.kinds: list[tuple[tuple[Device, ...], bool]] = []
        # Each is a kind and the devices that are used.
        self.states: list[tuple[int, int]] = []
        self._kind_codes: dict[tuple[tuple[Device, ...], bool], int] = {}
        self._state_codes: dict[tuple[int, int], int] = {}
        self._blanked: dict[Device, Device] = {}
        self._kind_of: list[int] = []
        self._state_of: Integers = np.zeros(0, np.int64)

    def kind_of(self, row: int) -> int:
        for stock in self._inventory.stocks[len(self._kind_of) :] if row >= len(self._kind_of) else ():
            kind = tuple(map(self._blank, stock.devices)), stock.partial
            if kind not in self._kind_codes:
                self._kind_codes[kind] = len(self.kinds)
                self.kinds.append(kind)
            self._kind_of.append(self._kind_codes[kind])
        return self._kind_of[row]

    def by_row(self) -> Integers:
        used = self._inventory.used
        if new := range(len(self._state_of), len(used)):
            self._state_of = np.concatenate([self._state_of, np.zeros(len(new), np.int64)])
        for row in (*self.changed, *new):
            state = self.kind_of(row), used[row]
            if state not in self._state_codes:
                self._state_codes[state] = len(self.states)
                self.states.append(state)
            self._state_of[row] = self._state_codes[state]
        self.changed.clear()
        return self._state_of

    def _blank(self, device: Device) -> Device:
        if device not in self._blanked:
            kept = (Property(p.name, p.type, "") if p.name in self._ignored else p for p in device.properties)
            self._blanked[device] = replace(device, name="", properties=tuple(kept))
        return self._blanked[device]


class Prospects:
    """What some claims, solved together, would get on each row."""

    def __init__(self, claims: Claims, inventory: Inventory, sorting: _Sorting) -> None:
        self._claims, self._inventory, self._sorting = claims, inventory, sorting
        self._allocators: dict[int, Allocator] = {}
        self._by_state = np.zeros(0, np.int8)

    def allocator(self, row: int) -> Allocator:
        return self._for_kind(self._sorting.kind_of(row))

    def on(self, row: int) -> Found | Refused:
        return self.allocator(row).allocate(self._inventory.used[row])

    def everywhere(self) -> np.typing.NDArray[np.int8]:
        """FITS, FAILS with an error, or neither."""
        states = self._sorting.by_row()
        if (new := len(self._sorting.states) - len(self._by_state)) > 0:
            self._by_state = np.concatenate([self._by_state, np.full(new, _UNTRIED, np.int8)])
        found = self._by_state[states]
        if found.all():
            return found
        for state in np.unique(states[found == _UNTRIED]):
            kind, used = self._sorting.states[state]
            outcome = self._for_kind(kind).allocate(used)
            self._by_state[state] = FITS if isinstance(outcome, Found) else FAILS if outcome.is_error else _REFUSED
        return self._by_state[states]

    def _for_kind(self, kind: int) -> Allocator:
        if kind not in self._allocators:
            classes = self._inventory.cluster.device_classes
            self._allocators[kind] = Allocator(self._claims, classes, *self._sorting.kinds[kind])
        return self._allocators[kind]
