"""The DRA devices of a group's next node: as on its real nodes, else as remembered, stated or guessed from its type."""

import dataclasses
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from functools import cached_property

from msgspec.structs import replace

from trimtab.clusterstate.membership import Member, members
from trimtab.clusterstate.readiness import startup_deadline
from trimtab.clusterstate.templates.likeness import recalled
from trimtab.clusterstate.templates.next_node import Template, is_of_type
from trimtab.model.cluster.devices import DeviceId, ResourceSlice, is_gpu_driver, supersedes
from trimtab.model.cluster.nodes import Device, Node, Property
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.model.wording import counted
from trimtab.scheduling.devices.pools import Pools

# Its key among a template's guesses.
DEVICES = "DRA devices"
# No other node will have these values, though its devices will share them in the same way.
_UNIQUE = re.compile(r"uuid|serial", re.IGNORECASE)

_ByDriver = dict[str, tuple[Device, ...]]


def served_by(group: Group, drivers: Collection[str]) -> Group:
    """What these drivers hand out, no device plugin advertises, so no node is to wait for that."""
    estimate, stated = group.estimate, group.listed.template.stated
    gone = {n for n in estimate.allocatable if n not in stated and any(supersedes(driver, n) for driver in drivers)}
    capacity, allocatable = (
        FrozenMap({name: amount for name, amount in size.items() if name not in gone})
        for size in (estimate.capacity, estimate.allocatable)
    )
    has_gpus = any(map(is_gpu_driver, drivers))
    estimate = replace(estimate, capacity=capacity, allocatable=allocatable)
    return dataclasses.replace(group, estimate=estimate, gpu_label="" if has_gpus else group.gpu_label)


class GroupDevices:
    """`groups` have the devices in their estimates. A cluster with no DeviceClass costs nothing."""

    def __init__(self, groups: Sequence[Group], snapshot: Snapshot, settings: Settings, now: float) -> None:
        self._cluster, self._settings, self._now = snapshot.cluster, settings, now
        self._learned = snapshot.history.learned_nodes
        self._in_use = snapshot.cluster.sees_devices and bool(snapshot.cluster.device_classes)
        # By group: what to remember, and what is only guessed.
        self._memory: dict[str, tuple[tuple[Device, ...], bool]] = {}
        self._guessed: dict[str, tuple[Device, ...]] = {}
        self.groups = groups
        if self._in_use:
            found = members(groups, self._cluster.nodes)
            by_group: dict[str, list[Node]] = defaultdict(list)
            for name in sorted(found):
                by_group[found[name].group.name].append(self._cluster.nodes[name])
            self.groups = [self._equipped(group, by_group[group.name], found) for group in groups]

    def offered(self, group: Group) -> Group:
        """As `groups`, for one that has yet to be made."""
        return self._equipped(group, [], {}) if self._in_use else group

    def awaited(self, node: Node, group: Group | None) -> tuple[Device, ...]:
        """Those that a young node has yet to publish."""
        if not (self._in_use and group and group.estimate.devices) or self._is_old(node, group):
            return ()
        published = self._pools.published(node.name)
        return tuple(device for device in group.estimate.devices if device.driver not in published)

    def own(self, node: Node) -> dict[str, list[DeviceId]]:
        """What the node has published, by driver."""
        published = self._pools.published(node.name) if self._in_use else {}
        return {
            driver: [(driver, each.pool, device.name) for each in slices for device in each.devices]
            for driver, slices in published.items()
        }

    def noted(self, template: Template, group: Group) -> Template:
        if guessed := self._guessed.get(group.name):
            guess = f"{counted(len(guessed), 'device')} of {guessed[0].driver}, as its instance type suggests"
            template = template._replace(guesses={**template.guesses, DEVICES: guess})
        old = recalled(group, self._learned.get(group.name), self._now) if template.learned else None
        devices, device_plugin = self._memory.get(group.name, (old.devices, old.device_plugin) if old else ((), False))
        if template.learned and (devices, device_plugin) != (template.learned.devices, template.learned.device_plugin):
            return template._replace(learned=replace(template.learned, devices=devices, device_plugin=device_plugin))
        return template

    def _equipped(self, group: Group, every: Sequence[Node], found: Mapping[str, Member]) -> Group:
        typical = [node for node in every if is_of_type(node, group)]
        nodes = [node for node in typical if not found[node.name].instance.drift] or typical
        learned = recalled(group, self._learned.get(group.name), self._now)
        remembered = _by_driver(learned.devices if learned else ())
        shown = {driver: own for driver, own in remembered.items() if not self._is_gone(driver, nodes, group)}
        shown |= self._shown_by(nodes, group)
        known = _by_driver(group.estimate.devices) | shown
        likely = {device.driver for device in group.likely_devices} - known.keys()
        device_plugin = any(_advertises(node, driver) for driver in likely for node in nodes)
        device_plugin |= bool(likely and learned and learned.device_plugin and not nodes)
        self._memory[group.name] = _flat(shown), device_plugin
        guessed = tuple(d for d in group.likely_devices if d.driver in likely and self._has_class(d.driver))
        self._guessed[group.name] = guessed = () if device_plugin else guessed
        serving = {*known, *(driver for node in every for driver in self._pools.published(node.name))}
        group = served_by(group, serving) if serving else group
        return dataclasses.replace(group, estimate=replace(group.estimate, devices=(*_flat(known), *guessed)))

    def _shown_by(self, nodes: Sequence[Node], group: Group) -> _ByDriver:
        samples: dict[str, list[list[ResourceSlice]]] = defaultdict(list)
        for node in nodes:
            for driver, slices in self._pools.published(node.name).items():
                if all(self._lists_all(driver, pool, slices) for pool in {each.pool for each in slices}):
                    samples[driver].append(slices)
        shown = {}
        for driver, each in samples.items():
            if not self._is_rare(driver, nodes, group):
                # The commonest number, since one node may have lost a device, or have been partitioned by hand.
                sizes = [sum(len(part.devices) for part in slices) for slices in each]
                usual = max(Counter(sizes).items(), key=lambda item: (item[1], item[0]))[0]
                shown[driver] = _as_new(each[sizes.index(usual)])
        return {driver: devices for driver, devices in shown.items() if devices}

    def _lists_all(self, driver: str, pool: str, slices: Sequence[ResourceSlice]) -> bool:
        """Some drivers withdraw a device while it is in use."""
        listed = {device.name for each in slices if each.pool == pool for device in each.devices}
        return self._allocated.get((driver, pool), set()) <= listed

    def _is_rare(self, driver: str, nodes: Sequence[Node], group: Group) -> bool:
        """Most nodes that have had time to publish it have not. One failure says nothing of the next node."""
        having = [(driver in self._pools.published(node.name), self._is_old(node, group)) for node in nodes]
        without = having.count((False, True))
        return (True, False) not in having and without > max(having.count((True, True)), 1)

    def _is_gone(self, driver: str, nodes: Sequence[Node], group: Group) -> bool:
        return self._is_rare(driver, nodes, group) or any(_advertises(node, driver) for node in nodes)

    def _is_old(self, node: Node, group: Group) -> bool:
        return self._now >= startup_deadline(node, group, self._settings)

    def _has_class(self, driver: str) -> bool:
        return any(driver in text for each in self._cluster.device_classes.values() for text in each.selectors)

    @cached_property
    def _pools(self) -> Pools:
        return Pools(self._cluster)

    @cached_property
    def _allocated(self) -> dict[tuple[str, str], set[str]]:
        by_pool = defaultdict(set)
        for claim in self._cluster.resource_claims.values():
            for driver, pool, name in claim.allocation.devices if claim.allocation else ():
                by_pool[driver, pool].add(name)
        return by_pool


def _advertises(node: Node, driver: str) -> bool:
    return any(amount and supersedes(driver, name) for name, amount in node.allocatable.items())


def _by_driver(devices: Iterable[Device]) -> _ByDriver:
    found = defaultdict(list)
    for device in devices:
        found[device.driver].append(device)
    return {driver: tuple(own) for driver, own in found.items()}


def _flat(by_driver: _ByDriver) -> tuple[Device, ...]:
    return tuple(device for driver in sorted(by_driver) for device in by_driver[driver])


def _as_new(slices: Sequence[ResourceSlice]) -> tuple[Device, ...]:
    stand_ins: dict[str, str] = {}

    def anonymous(each: Property) -> Property:
        if each.type != "string" or not _UNIQUE.search(each.name.rpartition("/")[2]):
            return each
        return each._replace(value=stand_ins.setdefault(each.value, f"new-{len(stand_ins)}"))

    return tuple(
        replace(device, name=f"device-{number}", properties=tuple(map(anonymous, device.properties)), taints=())
        for number, device in enumerate(device for each in slices for device in each.devices)
    )
