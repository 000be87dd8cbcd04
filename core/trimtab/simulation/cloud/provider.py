"""A provider whose groups live in memory."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import count
from threading import RLock

from trimtab.model.errors import GoneError, ProviderError
from trimtab.model.groups import Instance, InstanceState, NodeGroup


def unfilled(group: NodeGroup) -> int:
    return group.target - sum(instance.state is not InstanceState.DELETING for instance in group.instances)


class MemoryProvider:
    """Instances come and go at once. Subclasses slow that down by overriding `_fill` and `_terminate`."""

    def __init__(self, groups: Iterable[NodeGroup] = ()) -> None:
        self._groups: dict[str, NodeGroup] = {}
        self._serials = count(1)
        self._lock = RLock()
        for group in groups:
            self.add(group)

    def add(self, group: NodeGroup) -> None:
        """Add a group, with as many running instances as its target."""
        with self._lock:
            self._put(group)
            self._launch(group.name, group.template.zones)
            for instance in group.instances:
                if instance.state is InstanceState.DELETING:
                    self._terminate(group.name, instance.id)

    def groups(self) -> Sequence[NodeGroup]:
        with self._lock:
            return tuple(self._groups.values())

    def grow(self, group: NodeGroup, by: int) -> None:
        with self._lock:
            current, target = self._current(group), group.target + by
            if target > current.max_size:
                raise ProviderError(f"{group.name} may have {current.max_size} instances, not {target}")
            if target > current.target:
                self._put(replace(current, target=target))
                self._fill(group.name)

    def remove(self, group: NodeGroup, instance_id: str) -> None:
        with self._lock:
            current = self._current(group)
            if any(i.id == instance_id and i.state is not InstanceState.DELETING for i in current.instances):
                instances = tuple(
                    replace(i, state=InstanceState.DELETING) if i.id == instance_id else i for i in current.instances
                )
                self._put(replace(current, target=current.target - 1, instances=instances))
                self._terminate(group.name, instance_id)

    def give_up(self, group: NodeGroup, count: int) -> None:
        with self._lock:
            current = self._current(group)
            self._put(replace(current, target=current.target - max(min(count, unfilled(current)), 0)))

    def _current(self, group: NodeGroup) -> NodeGroup:
        if group.name not in self._groups:
            raise GoneError(f"there is no group {group.name}")
        return self._groups[group.name]

    def _put(self, group: NodeGroup) -> None:
        self._groups[group.name] = group if unfilled(group) > 0 else replace(group, failure=None)

    def _fill(self, name: str) -> None:
        self._launch(name, self._groups[name].template.zones)

    def _launch(self, name: str, zones: Sequence[str]) -> None:
        group = self._groups[name]
        instances = list(group.instances)
        in_zone = Counter(instance.zone for instance in instances)
        for _ in range(unfilled(group)):
            zone = min(zones, key=in_zone.__getitem__, default="")
            in_zone[zone] += 1
            identity = f"{name.rpartition('/')[2]}-{next(self._serials):04}"
            instances.append(Instance(id=identity, provider_id=f"memory://{identity}", zone=zone))
        self._put(replace(group, instances=tuple(instances)))

    def _terminate(self, name: str, instance_id: str) -> None:
        group = self._groups[name]
        self._put(replace(group, instances=tuple(i for i in group.instances if i.id != instance_id)))
