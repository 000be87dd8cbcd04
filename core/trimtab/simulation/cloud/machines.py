"""Turns any provider's instances into nodes, and keeps their bill."""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from random import Random

from msgspec.structs import replace

from trimtab.model.cluster.nodes import HOSTNAME, ZONE, Condition, Node, Taint
from trimtab.model.cluster.objects import CsiNode
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group, Instance, InstanceState
from trimtab.model.quantity import is_extended
from trimtab.simulation.clock import VirtualClock
from trimtab.simulation.cloud.traits import Traits
from trimtab.simulation.cluster.devices import publish
from trimtab.simulation.cluster.store import ObjectStore

NOT_READY = Taint("node.kubernetes.io/not-ready")
# Machines that were launched together do not register in the same instant.
_BOOT_SPREAD = 0.1


@dataclass(kw_only=True)
class SimulatedMachine:
    instance: str
    group: str
    node: str
    hourly_price: float
    started: float
    stopped: float | None = None
    # It was running before the simulation began.
    inherited: bool = False


class Machines:
    def __init__(self, clock: VirtualClock, store: ObjectStore, traits: Mapping[str, Traits], random: Random) -> None:
        self._clock = clock
        self._store = store
        self._traits = traits
        self._random = random
        self._by_group: dict[str, dict[str, SimulatedMachine]] = defaultdict(dict)
        self.ever: list[SimulatedMachine] = []

    def __iter__(self) -> Iterator[SimulatedMachine]:
        """Those being paid for."""
        return (machine for machines in self._by_group.values() for machine in machines.values())

    def follow(self, group: Group, *, inherited: bool = False) -> None:
        """Boot new instances, and delete the nodes of those that are gone. Inherited ones are up at once."""
        machines = self._by_group[group.name]
        instances = {instance.id: instance for instance in group.listed.instances}
        for machine in [machine for machine in machines.values() if machine.instance not in instances]:
            del machines[machine.instance]
            machine.stopped = self._clock.now()
            if node := self._store.node(machine.node):
                self._store.drop(node)
                self._store.drop(CsiNode(name=node.name))
        for instance in instances.values():
            running = instance.state is InstanceState.RUNNING and not instance.failure
            if instance.id not in machines and (running or self._store.node(instance.node_name)):
                machines[instance.id] = self._boot(group, instance, inherited)

    def _boot(self, group: Group, instance: Instance, inherited: bool) -> SimulatedMachine:
        traits = self._traits[group.name]
        node = _node_for(instance, traits.node or group.estimate, traits)
        machine = SimulatedMachine(
            instance=instance.id,
            group=group.name,
            node=node.name,
            hourly_price=group.prices_by_type.get(instance.instance_type, group.hourly_price or 0.0),
            started=self._clock.now(),
            inherited=inherited,
        )
        self.ever.append(machine)
        if not inherited:
            jitter = self._random.uniform(1 - _BOOT_SPREAD, 1 + _BOOT_SPREAD)
            self._clock.after(traits.boot_seconds * jitter, self._register, machine, node)
        elif not self._store.node(node.name):
            self._join(node, traits)
            publish(self._store, node.name, node.devices)
        return machine

    def _join(self, node: Node, traits: Traits) -> None:
        now = self._clock.now()
        if node.volume_limits:
            self._store.put(CsiNode(name=node.name, limits=node.volume_limits))
        self._store.put(replace(node, created=now, ready_changed=now, devices=()))
        for number, pod in enumerate(traits.static_pods):
            name = f"static-{number}-{node.name}"
            self._store.put(replace(pod, name=name, uid=name, node=node.name, created=now))

    def _register(self, machine: SimulatedMachine, node: Node) -> None:
        if machine.stopped is not None:
            return
        traits = self._traits[machine.group]
        starting = replace(
            node,
            ready=False,
            taints=(*node.taints, NOT_READY),
            capacity=_without_devices(node.capacity),
            allocatable=_without_devices(node.allocatable),
        )
        self._join(starting, traits)
        self._clock.after(traits.ready_seconds, self.set_ready, node.name, True)
        self._clock.after(
            traits.ready_seconds + traits.device_seconds,
            lambda: self._store.update_node(node.name, capacity=node.capacity, allocatable=node.allocatable),
        )
        if node.devices:
            delay = traits.ready_seconds + traits.device_seconds
            self._clock.after(delay, publish, self._store, node.name, node.devices)

    def set_ready(self, name: str, ready: bool) -> None:
        if node := self._store.node(name):
            taints = tuple(taint for taint in node.taints if taint != NOT_READY) + (() if ready else (NOT_READY,))
            now, others = self._clock.now(), tuple(each for each in node.conditions if each.type != "Ready")
            conditions = others if ready else (*others, Condition("Ready", "False", now))
            self._store.update_node(name, ready=ready, ready_changed=now, taints=taints, conditions=conditions)


def _node_for(instance: Instance, template: Node, traits: Traits) -> Node:
    name = instance.node_name or instance.id
    labels = {**template.labels, HOSTNAME: name}
    if instance.zone:
        # Clouds repeat the zone under labels of their own.
        repeats = [key for key, value in labels.items() if value == labels.get(ZONE)]
        labels |= dict.fromkeys([ZONE, *repeats], instance.zone)
    return replace(
        template,
        name=name,
        uid=f"node-{instance.id}",
        provider_id=instance.provider_id,
        labels=FrozenMap(labels),
        capacity=FrozenMap({**template.capacity, **traits.allocatable}),
        allocatable=FrozenMap({**template.allocatable, **traits.allocatable}),
    )


def _without_devices(resources: Mapping[str, int]) -> FrozenMap[int]:
    return FrozenMap({name: amount for name, amount in resources.items() if not is_extended(name)})
