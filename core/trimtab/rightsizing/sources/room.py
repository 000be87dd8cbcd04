"""The nodes that a new pod could get. Only the leader knows the groups, so it writes them down for every webhook."""

from collections.abc import Sequence
from functools import cached_property

import msgspec

from trimtab.kube.api.client import Client
from trimtab.kube.api.resources import API_RESOURCES
from trimtab.kube.decode.wire import RawJson, Reader, Wire
from trimtab.model.cluster.nodes import ZONE, Node, Taint
from trimtab.model.cluster.pods import PodShape
from trimtab.model.errors import KubeError
from trimtab.model.frozen import FrozenMap
from trimtab.model.quantity import Resources
from trimtab.rightsizing.advice.offers import suits
from trimtab.rightsizing.objects import RESOURCES

CONFIG_MAPS = API_RESOURCES["ConfigMap"]
_KEY = "room.v1.json"
# A ConfigMap holds a mebibyte.
_MOST_BYTES = 700_000


class _EmptyNode(Wire):
    labels: dict[str, str] = {}
    taints: tuple[Taint, ...] = ()
    free: dict[str, int] = {}


class Room(Wire, dict=True, gc=True):
    """With no nodes, nothing is known to fit."""

    nodes: list[_EmptyNode] = []
    # The least that any node has.
    least: dict[str, int] = {}

    @classmethod
    def of(cls, nodes: Sequence[Node]) -> "Room":
        """Where they are too many, the smaller ones are left out."""
        room = cls(least={r: min(node.allocatable[r] for node in nodes) for r in RESOURCES} if nodes else {})
        left = _MOST_BYTES
        for node in sorted(nodes, key=lambda node: [-node.allocatable[r] for r in RESOURCES]):
            entry = _EmptyNode(dict(node.labels), node.taints, dict(node.allocatable))
            if (left := left - len(msgspec.json.encode(entry))) > 0:
                room.nodes.append(entry)
        return room

    def everywhere(self, needs: Resources) -> bool:
        return _within(needs, self.least)

    def somewhere(self, needs: Resources, shape: PodShape, *, in_each_zone: bool = False) -> bool:
        large = (node for node in self._as_nodes if _within(needs, node.allocatable) and suits(node, shape))
        if not in_each_zone:
            return any(large)
        zones = {node.labels.get(ZONE) for node in large}
        elsewhere = (node for node in self._as_nodes if ZONE in node.labels and node.labels[ZONE] not in zones)
        return bool(zones) and not any(suits(node, shape) for node in elsewhere)

    @cached_property
    def _as_nodes(self) -> list[Node]:
        return [
            Node(name="", labels=FrozenMap(each.labels), taints=each.taints, allocatable=FrozenMap(each.free))
            for each in self.nodes
        ]


def _within(needs: Resources, free: Resources) -> bool:
    return all(amount <= free.get(resource, 0) for resource, amount in needs.items())


class _ConfigMap(Wire):
    data: dict[str, str] = {}


_read = Reader(_ConfigMap)


def decode_room(raw: RawJson) -> Room:
    return msgspec.json.decode(_read(raw).data.get(_KEY, "{}"), type=Room)


def publish_room(client: Client, namespace: str, name: str, room: Room) -> None:
    """Writes only a change. Raises KubeError."""
    data, path = {_KEY: msgspec.json.encode(room, order="sorted").decode()}, CONFIG_MAPS.path(namespace, name)
    whole = {"metadata": {"name": name}, "data": data}
    with CONFIG_MAPS.needing("get, create, update"):
        try:
            if client.get(path).get("data") != data:
                client.write("PUT", path, whole)
        except KubeError as error:
            if error.status != 404:
                raise
            client.write("POST", CONFIG_MAPS.path(namespace), whole)
