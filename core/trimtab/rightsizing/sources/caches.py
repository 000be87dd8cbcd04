"""Watched collections, kept as the small values that right-sizing reads."""

import threading
from collections.abc import Callable, Iterable, Mapping
from typing import Generic, TypeVar

import msgspec
import structlog

from trimtab.kube.api.client import Client
from trimtab.kube.api.listing import ListPage
from trimtab.kube.api.watch import Identity, identity_of
from trimtab.kube.decode.wire import RawJson
from trimtab.model.errors import KubeError
from trimtab.rightsizing.sources.access import listing
from trimtab.rightsizing.sources.kinds import Resource

log = structlog.get_logger()

T = TypeVar("T")


class WatchedKind(Generic[T]):
    def __init__(
        self,
        client: Client,
        resource: Resource,
        decode: Callable[[RawJson], T | None],
        params: Mapping[str, str] | None = None,
    ) -> None:
        self._resource, self._decode = resource, decode
        # An object that cannot be decoded still exists, so it keeps its key.
        self._objects: dict[str, T | None] = {}
        self._lock = threading.Lock()
        self._feed = client.follow(resource.path(), self, params)

    def __contains__(self, key: object) -> bool:
        return key in self._objects

    def values(self) -> list[T]:
        """Waits for the first listing. Raises KubeError if they may be out of date."""
        self._feed.wait()
        if reason := self._feed.stale():
            error = self._feed.error
            with listing(self._resource):
                raise KubeError(reason, status=error.status if error else 0)
        with self._lock:
            return [obj for obj in self._objects.values() if obj is not None]

    def replace(self, listing: Iterable[ListPage]) -> None:
        found = ((identity_of(raw), raw) for page in listing for raw in page)
        objects = {identity.key: self._decoded(identity, raw) for identity, raw in found}
        with self._lock:
            self._objects = objects

    def put(self, identity: Identity, raw: msgspec.Raw) -> None:
        decoded = self._decoded(identity, raw)
        with self._lock:
            self._objects[identity.key] = decoded

    def drop(self, identity: Identity) -> None:
        with self._lock:
            self._objects.pop(identity.key, None)

    def _decoded(self, identity: Identity, raw: msgspec.Raw) -> T | None:
        try:
            return self._decode(raw)
        except ValueError as error:
            where = self._resource.path(identity.namespace, identity.name)
            log.warning("Right-sizing cannot read an object, and ignores it", path=where, error=str(error))
            return None
