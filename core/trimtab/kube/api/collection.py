"""A watched collection of whole objects, as plugins get it."""

import threading
from collections.abc import Callable, Iterable, Sequence
from typing import Any

import msgspec

from trimtab.kube.api.listing import ListPage
from trimtab.kube.api.watch import Feed, Identity, Sink, identity_of
from trimtab.model.errors import KubeError


class Collection:
    def __init__(self, follow: Callable[[Sink], Feed], on_change: Callable[[], None] | None) -> None:
        self._objects: dict[str, dict[str, Any]] = {}
        self._lock = threading.Lock()
        self._on_change = on_change or (lambda: None)
        self._feed = follow(self)

    def items(self) -> Sequence[dict[str, Any]]:
        self._feed.wait()
        if reason := self._feed.stale():
            error = self._feed.error
            raise KubeError(reason, status=error.status if error else 0)
        with self._lock:
            return list(self._objects.values())

    def replace(self, listing: Iterable[ListPage]) -> None:
        objects = {identity_of(raw).key: _parse(raw) for page in listing for raw in page}
        with self._lock:
            self._objects = objects
        self._on_change()

    def put(self, identity: Identity, raw: msgspec.Raw) -> None:
        parsed = _parse(raw)
        with self._lock:
            self._objects[identity.key] = parsed
        self._on_change()

    def drop(self, identity: Identity) -> None:
        with self._lock:
            self._objects.pop(identity.key, None)
        self._on_change()


def _parse(raw: msgspec.Raw) -> dict[str, Any]:
    parsed: dict[str, Any] = msgspec.json.decode(raw)
    # Often half of an object's size. The server keeps its own copy when an update leaves it out.
    parsed["metadata"].pop("managedFields", None)
    return parsed
