"""Applies hooks, catalogs and settings to a group as its provider listed it."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from trimtab.model.catalog import InstanceType, parse_memory_overhead, parse_price
from trimtab.model.cluster.nodes import ARCHITECTURE, INSTANCE_TYPE, OPERATING_SYSTEM, ZONE, Device, Node
from trimtab.model.errors import PluginError
from trimtab.model.frozen import EMPTY, FrozenMap
from trimtab.model.groups import PRICE_KEY, Group, NodeGroup
from trimtab.model.quantity import CPU, MEMORY, PODS, Resources, is_extended
from trimtab.model.settings import Settings
from trimtab.plugin.devices import DEVICES_KEY, counted_devices, likely_devices, parse_devices
from trimtab.plugin.manager import Plugins
from trimtab.plugin.pricing import Pricing

T = TypeVar("T")

OVERHEAD_KEY = "trimtab.dev/vm-memory-overhead"
KUBELET_MAX_PODS = 110


def describe(group: NodeGroup, plugins: Plugins, settings: Settings) -> Group:
    """Never raises. A bad tag or an unknown type becomes an assumption; a hook that fails makes the group unknown."""
    try:
        return _Description(group, plugins, settings).group()
    except PluginError as error:
        return Group(listed=replace(group, unknown=group.unknown or str(error)), estimate=Node(name=""))


class _Description:
    def __init__(self, listed: NodeGroup, plugins: Plugins, settings: Settings) -> None:
        self._listed = listed
        self._template = listed.template
        self._plugins = plugins
        self._settings = settings
        self._assumptions: list[str] = []
        given = self._template.instance_type
        self._type_name = given.name if isinstance(given, InstanceType) else given or ""
        self._type = given if isinstance(given, InstanceType) else None
        self._type_source = "its provider"
        if isinstance(given, str) and given and (found := plugins.instance_type(given)):
            self._type, self._type_source = found[0], f"the {found[1].name} catalog"

    def group(self) -> Group:
        listed, plugins = self._listed, self._plugins
        capacity, allocatable, size_source = self._size()
        pricing = Pricing(listed, self._type_name, plugins, self._settings.discounts)
        stated_price = self._tag(PRICE_KEY, parse_price)
        price = pricing.found() if stated_price is None else pricing.stated(stated_price, f"the group's {PRICE_KEY}")
        self._assumptions += price.assumptions
        devices = self._devices()
        factory = plugins.find_provider(listed.provider)
        passing = self._signal_taints()
        if self._assumptions:
            listed = replace(listed, assumptions=(*listed.assumptions, *self._assumptions))
        return Group(
            listed=listed,
            estimate=Node(
                name="",
                labels=self._labels(),
                taints=tuple(taint for taint in self._template.taints if taint.key not in passing),
                capacity=capacity,
                allocatable=allocatable,
                volume_limits=self._template.volume_limits,
                devices=devices,
            ),
            size_source=size_source,
            instance_type=self._type_name,
            hourly_price=price.hourly,
            price_source=price.source,
            price_basis=price.basis,
            markup=pricing.markup(stated_price),
            prices_by_type=price.by_type,
            interruption_rate=pricing.interruption_rate(),
            options=plugins.group_options(listed),
            balancing_ignored_labels=plugins.ignored_labels(listed.provider),
            transient_taints=passing.union(factory.transient_taints if factory else ()),
            gpu_label=factory.gpu_label if factory else "",
            gpu_label_waivers=factory.gpu_label_waivers if factory else (),
            likely_devices=likely_devices(self._type),
            signals=plugins.node_signals,
        )

    def _signal_taints(self) -> frozenset[str]:
        """A template that was made from a node may have them, and the next node will not."""
        signals = (*self._plugins.node_signals, *self._settings.interruption_taint)
        return frozenset(signal.taint for signal in signals if signal.taint and self._settings.handle_interruptions)

    def _tag(self, key: str, parse: Callable[[str], T]) -> T | None:
        if key not in self._listed.metadata:
            return None
        try:
            return parse(self._listed.metadata[key])
        except ValueError as error:
            self._assumptions.append(f"group {self._listed.name}: ignored {key}: {error}")
            return None

    def _devices(self) -> tuple[Device, ...]:
        machine, counts = self._type, self._template.dra_gpus
        if self._listed.made:
            # What its source states is of another instance type.
            return counted_devices(dict.fromkeys(counts, len(likely_devices(machine))), machine)
        return self._tag(DEVICES_KEY, lambda text: parse_devices(text, machine)) or counted_devices(counts, machine)

    def _labels(self) -> FrozenMap[str]:
        standard = {
            OPERATING_SYSTEM: "linux",
            ARCHITECTURE: self._type.architecture if self._type else "amd64",
            INSTANCE_TYPE: self._type_name,
            ZONE: next(iter(self._template.zones), ""),
        }
        return FrozenMap({key: value for key, value in standard.items() if value} | dict(self._template.labels))

    def _size(self) -> tuple[Resources, Resources, str]:
        """Capacity, allocatable, and where they come from."""
        template, stated = self._template, self._template.stated
        machine = self._type or InstanceType(name="", resources=EMPTY)
        resources = {PODS: KUBELET_MAX_PODS, **template.capacity, **machine.resources}
        if not {CPU, MEMORY} <= resources.keys() | stated.keys():
            self._note_unknown_size()
            return EMPTY, EMPTY, ""
        reserved = machine.reserved if template.reserved is None else template.reserved
        machine = replace(machine, resources={MEMORY: 0, **resources}, reserved=reserved)
        overhead, overhead_source = self._overhead()
        capacity = machine.capacity(overhead)
        for name, amount in stated.items():
            capacity[name] = amount if is_extended(name) else max(amount, capacity.get(name, 0))
        source = f"{self._type_source}'s {self._type_name}" if self._type else "what its provider reports"
        if MEMORY in stated:
            source = "what is stated on the group" if CPU in stated else f"{source}, with memory as stated on the group"
        elif overhead_source:
            source += f", less a memory overhead of {overhead:.3g} ({overhead_source})"
        return FrozenMap(capacity), FrozenMap({**machine.allocatable(overhead), **stated}), source

    def _note_unknown_size(self) -> None:
        if self._type_name and not self._type:
            self._assumptions.append(
                f"group {self._listed.name}: no catalog has the instance type {self._type_name!r}, so only a running "
                "node can show its size; state its cpu and memory on the group to let it grow from zero"
            )

    def _overhead(self) -> tuple[float, str]:
        if (tagged := self._tag(OVERHEAD_KEY, parse_memory_overhead)) is not None:
            return tagged, f"the group's {OVERHEAD_KEY}"
        if self._settings.vm_memory_overhead is not None:
            return self._settings.vm_memory_overhead, "--vm-memory-overhead"
        return (self._type.memory_overhead, "estimated for the type") if self._type else (0.0, "")
