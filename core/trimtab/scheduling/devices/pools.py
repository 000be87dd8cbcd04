"""The devices that each node reaches."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from trimtab.model.cluster.devices import DeviceId, ResourceSlice
from trimtab.model.cluster.nodes import Device, Node
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.node_filter import why_unmatched


class Stock(NamedTuple):
    """One entry for each device."""

    devices: tuple[Device, ...]
    ids: tuple[DeviceId, ...]
    # None for a device that is only expected.
    slices: tuple[ResourceSlice | None, ...]
    # The node does not reach all slices of some pool.
    partial: bool


class Pools:
    """Only the newest generation of each."""

    def __init__(self, cluster: Cluster) -> None:
        by_pool: dict[tuple[str, str], list[ResourceSlice]] = defaultdict(list)
        for name in sorted(cluster.resource_slices):
            each = cluster.resource_slices[name]
            by_pool[each.driver, each.pool].append(each)
        self._local: dict[str, list[ResourceSlice]] = defaultdict(list)
        self.networked: list[ResourceSlice] = []
        self._incomplete: set[tuple[str, str]] = set()
        for pool, slices in sorted(by_pool.items()):
            newest = max(each.generation for each in slices)
            current = [each for each in slices if each.generation == newest]
            names = [device.name for each in current for device in each.devices]
            if len(current) != current[0].slices_in_pool or len(set(names)) < len(names):
                self._incomplete.add(pool)
            for each in current:
                (self._local[each.node] if each.node else self.networked).append(each)

    def published(self, node: str) -> dict[str, list[ResourceSlice]]:
        """The node's own slices, of each driver whose pools there are all complete."""
        by_driver: dict[str, list[ResourceSlice]] = defaultdict(list)
        for each in self._local.get(node, ()):
            by_driver[each.driver].append(each)
        return {driver: slices for driver, slices in by_driver.items() if all(map(self._is_complete, slices))}

    def stock(self, node: Node, *, incomplete: bool) -> Stock:
        """What is expected of a driver replaces what it has published so far."""
        expected = {device.driver for device in node.devices}
        slices = [each for each in self._reached_by(node) if not (each.node and each.driver in expected)]
        reached = [(each.driver, each.pool) for each in slices]
        partial = any(reached.count((each.driver, each.pool)) != each.slices_in_pool for each in slices)
        real = [(d, each) for each in slices if incomplete or self._is_complete(each) for d in each.devices]
        return Stock(
            (*node.devices, *(device for device, _ in real)),
            (
                *((device.driver, f"on {node.name}", device.name) for device in node.devices),
                *((each.driver, each.pool, device.name) for device, each in real),
            ),
            (*[None] * len(node.devices), *(each for _, each in real)),
            partial,
        )

    def _reached_by(self, node: Node) -> Iterator[ResourceSlice]:
        yield from self._local.get(node.name, ())
        yield from (each for each in self.networked if each.reach is None or not why_unmatched(each.reach, node, ""))

    def _is_complete(self, each: ResourceSlice) -> bool:
        return (each.driver, each.pool) not in self._incomplete
