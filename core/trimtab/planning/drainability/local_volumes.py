"""PersistentVolumes whose data is on a node's own disks, and would be lost with it."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from functools import cache, cached_property

from trimtab.model.cluster.nodes import HOSTNAME, REGION, ZONE, Node
from trimtab.model.cluster.objects import DISPOSABLE, Volume
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.selectors import Label
from trimtab.model.cluster.view import Cluster
from trimtab.model.plan import Cause, Kept

_ON_A_NODE = ("local", "hostPath")
# How drivers name the label that tells one node from all others: `…/node`, `…/nodeid`, `…/hostname`.
_NAMES_A_NODE = re.compile(r"(^|[/._-])(node|host)[._-]?(name|id)?$", re.IGNORECASE)
_NAMES_A_PLACE = re.compile(r"zone|region|location|datacenter|rack", re.IGNORECASE)
_SWITCHES = ("", "true", "false", "yes", "enabled")
_NAME = "metadata.name"


class LocalVolumes:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._names_a_node, self._nodes_by_value = cache(self._judge_label), cache(self._group_nodes)

    def keeping(self, node: Node, pods: Sequence[Pod]) -> Iterator[Kept]:
        ephemeral = {f"{pod.namespace}/{name}" for pod in pods for name in pod.ephemeral_claims}
        held = (v for v in (*self._pinned_to(node), *self._mounted_by(pods)) if v.claim not in ephemeral)
        fix = f'if that data may be lost, annotate the volume or its class {DISPOSABLE}: "true"'
        for volume in sorted(filter(self._is_precious, held), key=lambda volume: volume.name):
            name, storage_class = volume.name, volume.storage_class
            message = f"it holds the local volume {name}" + (f" of claim {volume.claim}" if volume.claim else "")
            subject = f"StorageClass {storage_class}" if storage_class else f"PersistentVolume {name}"
            yield Kept(Cause.LOCAL_STORAGE, message, subject, fix)

    def _pinned_to(self, node: Node) -> Iterator[Volume]:
        for label in (*node.labels.items(), (_NAME, node.name)) if self._by_home else ():
            yield from self._by_home.get(label, ())

    def _mounted_by(self, pods: Sequence[Pod]) -> Iterator[Volume]:
        """A hostPath volume need not say where it is."""
        claims = (self._cluster.claims.get(f"{pod.namespace}/{name}") for pod in pods for name in pod.claims)
        volumes = (self._cluster.volumes.get(claim.volume) for claim in claims if claim)
        return (volume for volume in volumes if volume and volume.source in _ON_A_NODE)

    def _is_precious(self, volume: Volume) -> bool:
        claim = self._cluster.claims.get(volume.claim)
        if claim and claim.ephemeral and claim.volume == volume.name:
            return False
        if volume.disposable is not None:
            return not volume.disposable
        storage_class = self._cluster.storage_classes.get(volume.storage_class)
        return not (storage_class and storage_class.disposable)

    @cached_property
    def _by_home(self) -> dict[Label, list[Volume]]:
        found = defaultdict(list)
        for volume in self._cluster.volumes.values():
            for label in self._homes(volume) if volume.holds_data else ():
                found[label].append(volume)
        return found

    def _homes(self, volume: Volume) -> list[Label]:
        """The labels of the nodes whose disks it may be on."""
        required = (each for term in volume.node_affinity or () for each in (*term.labels, *term.fields))
        asked = [(each.key, value) for each in required if each.operator == "In" for value in each.values]
        # A term that names a node may name its zone as well.
        named = [label for label in asked if self._names_a_node(*label)]
        if named or volume.source not in _ON_A_NODE:
            return named
        claim = self._cluster.claims.get(volume.claim)
        if claim and claim.volume == volume.name and claim.selected_node:
            return [(_NAME, claim.selected_node)]
        return [label for label in asked if not self._is_on_all_nodes(*label)]

    def _judge_label(self, key: str, value: str) -> bool:
        """Whether it names a node. A zonal disk is not local, even where its zone has only one node."""
        by_value = self._nodes_by_value(key)
        nodes = by_value.get(value, ())
        if key == _NAME or any(value in _names_of(node) for node in nodes):
            return True
        if value.lower() in _SWITCHES or self._is_on_all_nodes(key, value):
            return False
        if _NAMES_A_NODE.search(key):
            return True
        if _NAMES_A_PLACE.search(key) or any(value in map(node.labels.get, (ZONE, REGION)) for node in nodes):
            return False
        # Under any other name, it is an id if nodes seldom share a value.
        return 2 * len(by_value) > sum(map(len, by_value.values()))

    def _is_on_all_nodes(self, key: str, value: str) -> bool:
        return 1 < len(self._nodes_by_value(key).get(value, ())) == len(self._cluster.nodes)

    def _group_nodes(self, key: str) -> dict[str, list[Node]]:
        by_value = defaultdict(list)
        for node in self._cluster.nodes.values():
            if key in node.labels:
                by_value[node.labels[key]].append(node)
        return by_value


def _names_of(node: Node) -> set[str]:
    return {node.name, node.labels.get(HOSTNAME, ""), node.provider_id.rpartition("/")[2]} - {""}
