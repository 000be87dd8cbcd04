"""The storage that a node brings with it, from the CSIStorageCapacity objects that name nodes like it."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from trimtab.model.cluster.nodes import Node, Storage
from trimtab.model.cluster.objects import StorageCapacity, Volume
from trimtab.model.cluster.selectors import Label, Requirement
from trimtab.model.cluster.view import Cluster
from trimtab.model.frozen import FrozenMap


class LocalStorage:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def when_new(self, nodes: Sequence[Node], own_keys: Sequence[str]) -> FrozenMap[Storage]:
        """By class, what such a node has before any volume is made. `own_keys` are the labels that name one node."""
        found: FrozenMap[Storage] = FrozenMap()
        for node in nodes if self._capacities else ():
            own = [(key, node.labels[key]) for key in own_keys if key in node.labels]
            volumes = {volume.name: volume for label in own for volume in self._volumes.get(label, ())}.values()
            for capacity in (each for label in own for each in self._capacities.get(label, ())):
                if capacity.nodes and capacity.nodes.matches(node.labels):
                    name = capacity.storage_class
                    total = max(capacity.free, capacity.size) + sum(v.size for v in volumes if v.storage_class == name)
                    # What a node reports leaves out volumes that cannot be seen, so the most is nearest the truth.
                    if name not in found or total > found[name].total:
                        found[name] = Storage(total, capacity.size if capacity.size < capacity.free else total)
        return found

    @cached_property
    def _capacities(self) -> dict[Label, list[StorageCapacity]]:
        by_label = defaultdict(list)
        for _, capacity in sorted(self._cluster.storage_capacities.items()):
            for label in _labels(capacity.nodes.requirements if capacity.nodes else ()):
                by_label[label].append(capacity)
        return by_label

    @cached_property
    def _volumes(self) -> dict[Label, list[Volume]]:
        by_label = defaultdict(list)
        for volume in self._cluster.volumes.values():
            for label in _labels(each for term in volume.node_affinity or () for each in term.labels):
                by_label[label].append(volume)
        return by_label


def _labels(requirements: Iterable[Requirement]) -> Iterator[Label]:
    return ((each.key, each.values[0]) for each in requirements if each.operator == "In" and len(each.values) == 1)
