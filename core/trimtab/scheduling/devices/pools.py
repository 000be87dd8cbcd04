"""The devices that each node reaches."""

from collections import defaultdict
from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.model.cluster.devices import DeviceId, DeviceTaintRule, ResourceSlice
from trimtab.model.cluster.nodes import Device, Node
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.devices.selectors import evaluate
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
        self._classes = cluster.device_classes
        # By the pool that they name, if any.
        self._rules: dict[str, list[DeviceTaintRule]] = defaultdict(list)
        for _, rule in sorted(cluster.device_taint_rules.items()):
            self._rules[rule.pool].append(rule)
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
        # Drivers name a node's own pool after it.
        pooled = [*((device, node.name) for device in node.devices), *((device, each.pool) for device, each in real)]
        return Stock(
            tuple(self._tainted(device, pool) if self._rules else device for device, pool in pooled),
            (
                *((device.driver, f"on {node.name}", device.name) for device in node.devices),
                *((each.driver, each.pool, device.name) for device, each in real),
            ),
            (*[None] * len(node.devices), *(each for _, each in real)),
            partial,
        )

    def _tainted(self, device: Device, pool: str) -> Device:
        rules = (*self._rules.get("", ()), *self._rules.get(pool, ()))
        taints = [rule.taint for rule in rules if rule.taint and self._covers(rule, device)]
        return replace(device, taints=(*device.taints, *taints)) if taints else device

    def _covers(self, rule: DeviceTaintRule, device: Device) -> bool:
        if rule.driver not in ("", device.driver) or rule.device not in ("", device.name):
            return False
        of_class = self._classes.get(rule.device_class)
        if rule.device_class and not of_class:
            return False
        selectors = (*(of_class.selectors if of_class else ()), *rule.selectors)
        return all(evaluate(each, device) is not False for each in selectors)

    def _reached_by(self, node: Node) -> Iterator[ResourceSlice]:
        yield from self._local.get(node.name, ())
        yield from (each for each in self.networked if each.reach is None or not why_unmatched(each.reach, node, ""))

    def _is_complete(self, each: ResourceSlice) -> bool:
        return (each.driver, each.pool) not in self._incomplete
