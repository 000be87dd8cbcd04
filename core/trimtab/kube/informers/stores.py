"""The stores that decode one kind each into the index that planning reads."""

import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager

import msgspec
import structlog

from trimtab.kube.api.listing import ListPage
from trimtab.kube.api.resources import ApiResource
from trimtab.kube.api.watch import Identity, identity_of
from trimtab.kube.decode import Decoder
from trimtab.kube.decode.pods.decoder import unreadable_pod
from trimtab.model.cluster.batch import PodGroup
from trimtab.model.cluster.index import ClusterIndex, ClusterObject, key_of
from trimtab.model.cluster.marks import HOLD
from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.objects import Controller
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import KubeError

log = structlog.get_logger()

# About 25 MB. Beyond it, a write costs a read as well.
_MOST_ORIGINALS = 5000


class SharedIndex:
    """A ClusterIndex for many threads."""

    def __init__(self) -> None:
        self.decoder = Decoder()
        self.subscribers: list[Callable[[], None]] = []
        self._index = ClusterIndex()
        self._changed = False
        self._lock = threading.Lock()

    def view(self) -> Cluster:
        with self._lock:
            return self._index.view()

    @contextmanager
    def editing(self) -> Iterator[ClusterIndex]:
        """Holds the lock. Change the index through `set`, so that subscribers hear of it afterwards."""
        with self._lock:
            self._changed = False
            yield self._index
            changed = self._changed
        if changed:
            for subscriber in self.subscribers:
                subscriber()

    def set(self, kind: type, key: str, obj: ClusterObject | None) -> None:
        self._changed |= self._index.drop(kind, key) if obj is None else self._index.put(obj)


class IndexStore:
    def __init__(self, shared: SharedIndex, resource: ApiResource) -> None:
        self._shared = shared
        assert resource.decodes_to
        self._kind, self._type = resource.kind, resource.decodes_to
        # Kinds that decode to one type are told apart by the start of their keys.
        prefixes: dict[type, str] = {
            Controller: f"{resource.kind}/",
            PodGroup: f"{resource.api_version.partition('/')[0]}/",
        }
        self._prefix = prefixes.get(resource.decodes_to, "")
        # What is wrong with each object that could not be decoded, by key.
        self.unreadable: dict[str, str] = {}
        self.on_listed: Callable[[], None] = lambda: None

    def replacing(self, listing: Iterable[ListPage]) -> Iterator[ListPage]:
        fresh, unreadable, version = {}, {}, ""
        for page in listing:
            version = page.metadata.version
            for raw in page:
                obj, problem = self._decode(raw)
                if obj:
                    fresh[key_of(obj)] = obj
                if problem:
                    unreadable[identity_of(raw).key] = problem
            yield page
        with self._shared.editing() as index:
            self.unreadable = unreadable
            for key in index.keys(self._type):
                if key.startswith(self._prefix) and key not in fresh:
                    self._set(key, None, version)
            for key, obj in fresh.items():
                self._set(key, obj, version)
        self.on_listed()

    def put(self, identity: Identity, raw: msgspec.Raw) -> None:
        self._apply(identity, *self._decode(raw))

    def drop(self, identity: Identity) -> None:
        self._apply(identity, None, None)

    def _apply(self, identity: Identity, obj: ClusterObject | None, problem: str | None) -> None:
        with self._shared.editing():
            self.unreadable.pop(identity.key, None)
            if problem:
                self.unreadable[identity.key] = problem
            self._set(self._prefix + identity.key, obj, identity.resource_version)

    def _set(self, key: str, obj: ClusterObject | None, version: str) -> None:
        self._shared.set(self._type, key, obj)

    def _decode(self, raw: msgspec.Raw) -> tuple[ClusterObject | None, str | None]:
        try:
            return self._shared.decoder.decode(self._kind, raw), None
        except ValueError as error:
            key = identity_of(raw).key
            if key not in self.unreadable:
                log.warning("An object cannot be read", kind=self._kind, name=key, error=str(error))
            stand_in = unreadable_pod(raw, error) if self._type is Pod else None
            return stand_in, f"{self._kind} {key} cannot be read: {error}"


class SteeringStore(IndexStore):
    """Also keeps the JSON of the objects that steering is about to write, since it races the scheduler."""

    def __init__(self, shared: SharedIndex, resource: ApiResource) -> None:
        super().__init__(shared, resource)
        self.originals: dict[str, bytes] = {}

    def replacing(self, listing: Iterable[ListPage]) -> Iterator[ListPage]:
        self.originals.clear()
        return super().replacing(listing)

    def put(self, identity: Identity, raw: msgspec.Raw) -> None:
        self.originals.pop(identity.key, None)
        super().put(identity, raw)

    def drop(self, identity: Identity) -> None:
        self.originals.pop(identity.key, None)
        super().drop(identity)

    def _decode(self, raw: msgspec.Raw) -> tuple[ClusterObject | None, str | None]:
        obj, problem = super()._decode(raw)
        if obj and _is_steered(obj) and len(self.originals) < _MOST_ORIGINALS:
            self.originals[key_of(obj)] = bytes(raw)
        return obj, problem


def _is_steered(obj: ClusterObject) -> bool:
    return obj.unschedulable if isinstance(obj, Pod) else isinstance(obj, Node) and HOLD in obj.marks.annotations


class NodeStore(SteeringStore):
    """Also takes nodes that were read or written directly. Versions decide between those and the watch's."""

    def __init__(self, shared: SharedIndex, resource: ApiResource) -> None:
        super().__init__(shared, resource)
        self._watched = 0
        # The versions of nodes that the watch has yet to catch up with.
        self._ahead: dict[str, int] = {}

    def get(self, name: str) -> Node | None:
        with self._shared.editing() as index:
            return index.get(Node, name)

    def learn(self, raw: bytes) -> Node:
        try:
            node = self._shared.decoder.decode("Node", raw)
        except ValueError as error:
            raise KubeError(f"a node cannot be read: {error}") from None
        assert isinstance(node, Node)
        version = int(identity_of(raw).resource_version)
        with self._shared.editing():
            if version > max(self._watched, self._ahead.get(node.name, 0)):
                self._ahead[node.name] = version
                self._shared.set(Node, node.name, node)
        return node

    def forget(self, gone: Node) -> None:
        """The server says that this node no longer exists. A newer one of its name stays."""
        with self._shared.editing() as index:
            known = index.get(Node, gone.name)
            if known and known.uid == gone.uid:
                self._shared.set(Node, gone.name, None)

    def replacing(self, listing: Iterable[ListPage]) -> Iterator[ListPage]:
        # The listing will show all that was written before now, even if a restore has set versions back.
        with self._shared.editing():
            self._watched, self._ahead = 0, {}
        return super().replacing(listing)

    def _set(self, key: str, obj: ClusterObject | None, version: str) -> None:
        self._watched = int(version)
        if self._watched >= self._ahead.get(key, 0):
            self._ahead.pop(key, None)
            super()._set(key, obj, version)
