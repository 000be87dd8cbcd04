"""The simulated cluster's objects, and who is told when they change."""

from collections import defaultdict
from collections.abc import Callable
from typing import Any, TypeVar

from msgspec.structs import replace

from trimtab.model.cluster.index import ClusterIndex, ClusterObject, key_of
from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.simulation.clock import VirtualClock

T = TypeVar("T")


class ObjectStore:
    def __init__(self, clock: VirtualClock) -> None:
        self._clock = clock
        self._index = ClusterIndex()
        self._watchers: dict[type, list[Callable[[Any, Any], None]]] = defaultdict(list)
        self.on_change: list[Callable[[], None]] = []
        # Kinds that the snapshot which filled the store lacked.
        self.unseen_kinds: frozenset[str] = frozenset()
        self._indexed = self._view = Cluster()

    def view(self) -> Cluster:
        if (indexed := self._index.view()) is not self._indexed:
            self._indexed, self._view = indexed, replace(indexed, unseen_kinds=self.unseen_kinds)
        return self._view

    def node(self, name: str | None) -> Node | None:
        return self._index.get(Node, name or "")

    def current(self, pod: Pod) -> Pod | None:
        """The pod as it is now, unless it is gone or another has taken its name."""
        found = self._index.get(Pod, pod.key)
        return found if found and found.uid == pod.uid else None

    def watch(self, kind: type[T], watcher: Callable[[T | None, T | None], None]) -> None:
        """The watcher gets the old and the new object in the midst of a write, so it should only set timers."""
        self._watchers[kind].append(watcher)

    def put(self, obj: ClusterObject) -> None:
        old = self._index.get(type(obj), key_of(obj))
        if self._index.put(obj):
            self._announce(type(obj), old, obj)

    def drop(self, obj: ClusterObject) -> None:
        old = self._index.get(type(obj), key_of(obj))
        if self._index.drop(type(obj), key_of(obj)):
            self._announce(type(obj), old, None)

    def update_node(self, name: str, **changes: Any) -> None:
        if node := self.node(name):
            self.put(replace(node, **changes))

    def update_pod(self, pod: Pod, **changes: Any) -> None:
        if current := self.current(pod):
            self.put(replace(current, **changes))

    def delete_pod(self, pod: Pod, grace_seconds: float) -> None:
        """A bound pod stays, terminating, until its kubelet has stopped it. A second call can only hurry that."""
        if not (current := self.current(pod)):
            return
        deadline = self._clock.now() + grace_seconds
        if current.node is None:
            self.drop(current)
        elif current.deleted is None or deadline < current.deleted:
            self.put(replace(current, deleted=deadline))

    def _announce(self, kind: type, old: object, new: object) -> None:
        for watcher in self._watchers[kind]:
            watcher(old, new)
        for listener in self.on_change:
            listener()
