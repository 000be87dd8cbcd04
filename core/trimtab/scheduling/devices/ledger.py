"""The filter for DRA claims, and the account of which claim has which devices as pods come and go."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import cached_property, partial
from typing import NamedTuple

import numpy as np

from trimtab.model.cluster.devices import Allocation
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.cluster.selectors import NodeTerm, Requirement
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.devices.allocator import Found, Refused, members
from trimtab.scheduling.devices.inventory import FAILS, FITS, Claims, Inventory, Prospects
from trimtab.scheduling.devices.needs import Need, needs_of
from trimtab.scheduling.table import Mask, NodeTable, Verdict

_MOST_CONSUMERS = 256


class _Held(NamedTuple):
    allocation: Allocation
    users: frozenset[str]


class Devices:
    """Nothing is worked out until a pod with claims is asked about.

    From 1.35 the scheduler passes over a pool that is incomplete. With `incomplete_pools` it uses one, as before.
    """

    def __init__(self, cluster: Cluster, table: NodeTable, *, incomplete_pools: bool = False) -> None:
        self._cluster, self._table, self._incomplete_pools = cluster, table, incomplete_pools
        self._needs: dict[tuple[str, PodShape, bool], tuple[Need, ...]] = {}
        self._is_open = False
        # By claim, and the claims by pod.
        self._held: dict[str, _Held] = {}
        self._claims_of: dict[str, tuple[str, ...]] = {}

    @cached_property
    def inventory(self) -> Inventory:
        """Up to date once any pod has been asked about."""
        return Inventory(self._cluster, self._table, incomplete_pools=self._incomplete_pools)

    def _open(self) -> None:
        if self._is_open:
            return
        self._is_open = True
        cluster, rows = self._cluster, self._table.rows
        for key, claim in cluster.resource_claims.items():
            if claim.allocation:
                self._set(key, _Held(claim.allocation, frozenset(claim.reserved_for)))
        bound = (pod for shape, pods in cluster.bound.items() if shape.device_claims for pod in pods)
        # A claim's news may lag behind its pod's, so a pod that shows no allocation is given one.
        for pod in sorted(bound, key=lambda pod: pod.key):
            if pod.node in rows:
                self.take(pod, rows[pod.node])

    def needs(self, pod: Pod) -> tuple[Need, ...]:
        key = pod.name, pod.shape, pod.node is None
        if (known := self._needs.get(key)) is None:
            known = self._needs[key] = needs_of(pod, self._cluster)
        return known

    def unallocated(self, pod: Pod) -> list[Need]:
        self._open()
        return [need for need in self.needs(pod) if _key(need, pod) not in self._held]

    def allocations(self, pod: Pod) -> Iterator[tuple[Need, Allocation]]:
        """Those of a pod that has been placed."""
        return ((need, held.allocation) for need in self.needs(pod) if (held := self._held.get(_key(need, pod))))

    def to_solve(self, pod: Pod) -> Claims:
        """The claims that it would get devices for: none, if they cannot all be had."""
        needs = self.unallocated(pod)
        return () if self._obstacle(needs) else tuple(need.spec for need in needs)

    def verdicts(self, pod: Pod, others_pass: Callable[[], Mask]) -> Iterator[Verdict]:
        """`others_pass` gives the rows that the scheduler would get as far as this filter on."""
        wanting = self.unallocated(pod)
        if obstacle := self._obstacle(self.needs(pod), wanting):
            yield self._nowhere(f"cannot run the pod, since {obstacle}")
            return
        for need in self.needs(pod):
            if held := self._held.get(_key(need, pod)):
                yield from self._reaching(need, held, pod)
        if wanting:
            prospects = self.inventory.prospects(tuple(need.spec for need in wanting))
            found = prospects.everywhere()
            if error := self._error(prospects, found, others_pass):
                yield self._nowhere(f"cannot run the pod, since the scheduler stops when {error}")
            yield Verdict(found == FITS, partial(_reason, prospects))

    def error(self, pod: Pod, others_pass: Callable[[], Mask]) -> str | None:
        """What would end the scheduler's every attempt at the pod, whichever nodes were added."""
        if not (claims := self.to_solve(pod)):
            return None
        prospects = self.inventory.prospects(claims)
        return self._error(prospects, prospects.everywhere(), others_pass)

    def fit(self, pod: Pod, row: int) -> bool:
        return all(verdict.passes[row] for verdict in self.verdicts(pod, lambda: ~self._table.everywhere()))

    def take(self, pod: Pod, row: int) -> Callable[[], None]:
        """Returns what undoes it. Claims that do not fit get nothing."""
        wanting, inventory = self.unallocated(pod), self.inventory
        # A daemon on a node that may never exist must not draw a shared claim there.
        wanting = [need for need in wanting if not (need.key and pod.rules.daemon)]
        new: dict[str, Allocation] = {}
        for need in wanting if pod.node == self._table.nodes[row].name else ():
            # It is put back where it runs.
            claim = self._cluster.resource_claims.get(need.key)
            if claim and claim.allocation and all(map(inventory.is_free, claim.allocation.devices)):
                new[need.key] = claim.allocation
        if (rest := [need for need in wanting if need.key not in new]) and not self._obstacle(rest):
            found = inventory.prospects(tuple(need.spec for need in rest)).on(row)
            for need, *masks in zip(rest, *found, strict=True) if isinstance(found, Found) else ():
                new[_key(need, pod)] = self._allocation(row, *masks)
        changes = {key: _Held(allocation, frozenset([pod.name])) for key, allocation in new.items()}
        for key in (_key(need, pod) for need in self.needs(pod)):
            if held := self._held.get(key):
                changes[key] = held._replace(users=held.users | {pod.name})
        return self._apply(pod, tuple(changes), changes)

    def release(self, pod: Pod) -> Callable[[], None]:
        """Returns what undoes it. A claim is freed with its last user."""
        self._open()
        changes: dict[str, _Held | None] = {}
        for key in self._claims_of.get(pod.key, ()):
            if held := self._held.get(key):
                users = held.users - {pod.name}
                changes[key] = held._replace(users=users) if users else None
        return self._apply(pod, (), changes)

    def _apply(self, pod: Pod, claims: tuple[str, ...], changes: Mapping[str, _Held | None]) -> Callable[[], None]:
        claims_before, before = self._claims_of.get(pod.key, ()), {key: self._held.get(key) for key in changes}
        self._claims_of[pod.key] = claims
        for key, held in changes.items():
            self._set(key, held)

        def undo() -> None:
            self._apply(pod, claims_before, before)

        return undo

    def _set(self, key: str, held: _Held | None) -> None:
        if old := self._held.pop(key, None):
            self.inventory.hold(old.allocation.devices, -1)
        if held:
            self._held[key] = held
            self.inventory.hold(held.allocation.devices, 1)

    def _allocation(self, row: int, occupied: int, reached: int) -> Allocation:
        stock = self.inventory.stocks[row]
        devices = tuple(stock.ids[index] for index in members(occupied))
        slices = [stock.slices[index] for index in members(reached)]
        if any(each is None or each.node for each in slices):
            here = Requirement("metadata.name", "In", (self._table.nodes[row].name,))
            return Allocation(devices, (NodeTerm(fields=(here,)),))
        # A slice's node selector has a single term.
        terms = [term for each in slices if each for term in each.reach or ()]
        merged = NodeTerm(tuple(r for t in terms for r in t.labels), tuple(r for t in terms for r in t.fields))
        return Allocation(devices, (merged,) if terms else None)

    def _obstacle(self, needs: Sequence[Need], wanting: Sequence[Need] | None = None) -> str | None:
        for need in needs:
            if need.problem:
                return f"its claim {need.key or need.name} {need.problem}"
        for need in needs if wanting is None else wanting:
            for name in (each.device_class for request in need.spec.requests for each in request):
                if name not in self._cluster.device_classes:
                    return f"the DeviceClass {name} of its claim {need.name} does not exist"
        return None

    def _reaching(self, need: Need, held: _Held, pod: Pod) -> Iterator[Verdict]:
        if len(held.users - {pod.name}) >= _MOST_CONSUMERS:
            yield self._nowhere(f"cannot run the pod, since its claim {need.key} has {_MOST_CONSUMERS} users already")
        if (reach := held.allocation.reach) is not None:
            why = f"cannot reach the devices that the claim {need.key or need.name} has been allocated"
            yield Verdict(self._table.matching(reach), lambda _: why)

    def _error(
        self, prospects: Prospects, found: np.typing.NDArray[np.int8], others_pass: Callable[[], Mask]
    ) -> str | None:
        failing = found == FAILS
        for row in np.flatnonzero(failing & others_pass()) if failing.any() else ():
            node = self._table.nodes[row]
            # An error is that row's alone if its devices are only expected, or are still being published.
            is_unfinished = node.devices or (self.inventory.stocks[row].partial and not self._incomplete_pools)
            if node.name in self._cluster.nodes and not is_unfinished:
                return f"node {node.name} {_reason(prospects, int(row))}"
        return None

    def _nowhere(self, reason: str) -> Verdict:
        return Verdict(~self._table.everywhere(), lambda _: reason)


def _key(need: Need, pod: Pod) -> str:
    return need.key or f"{pod.key} {need.name}"


def _reason(prospects: Prospects, row: int) -> str:
    outcome = prospects.on(row)
    return outcome.reason if isinstance(outcome, Refused) else ""
