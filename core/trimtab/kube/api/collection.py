"""A watched kind as a plain collection: for plugins, for right-sizing, and for whatever else is not in the index."""

import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Generic, TypeVar

import msgspec

from trimtab.kube.api.listing import ListPage
from trimtab.kube.api.watch import Identity, Informer, Store, identity_of
from trimtab.model.errors import KubeError

T = TypeVar("T")


class Collection(Generic[T]):
    """An object that is decoded to None is left out of the items, but its key is still in the collection."""

    def __init__(
        self,
        follow: Callable[[Store], Informer],
        decode: Callable[[msgspec.Raw], T | None],
        on_change: Callable[[], None] | None = None,
    ) -> None:
        self._decode = decode
        self._objects: dict[str, T | None] = {}
        self._lock = threading.Lock()
        self._on_change = on_change or (lambda: None)
        self.informer = follow(self)

    def __contains__(self, key: object) -> bool:
        return key in self._objects

    def items(self) -> Sequence[T]:
        """Waits for the first listing. Raises KubeError if they may be out of date."""
        self.informer.wait()
        if reason := self.informer.stale():
            error = self.informer.error
            raise KubeError(reason, status=error.status if error else 0)
        with self._lock:
            return [obj for obj in self._objects.values() if obj is not None]

    def replacing(self, listing: Iterable[ListPage]) -> Iterator[ListPage]:
        objects: dict[str, T | None] = {}
        for page in listing:
            objects |= {identity_of(raw).key: self._decode(raw) for raw in page}
            yield page
        with self._lock:
            self._objects = objects
        self._on_change()

    def put(self, identity: Identity, raw: msgspec.Raw) -> None:
        decoded = self._decode(raw)
        with self._lock:
            self._objects[identity.key] = decoded
        self._on_change()

    def drop(self, identity: Identity) -> None:
        with self._lock:
            self._objects.pop(identity.key, None)
        self._on_change()
