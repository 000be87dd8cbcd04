"""Watched collections, in which each version of an object is parsed only once."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from trimtab.plugin import Watch
from trimtab_clusterapi.api.schema import Json, Part, parse

P = TypeVar("P", bound=Part)


class Watched(Generic[P]):
    """One kind, over one watch for each namespace."""

    def __init__(self, watches: Sequence[Watch], shape: type[P]) -> None:
        self._watches = watches
        self._shape = shape
        # Holding the objects keeps their ids from being reused.
        self._objects: list[Json] = []
        self._by_id: dict[int, P] = {}
        self.items: list[P] = []

    def refresh(self) -> bool:
        """Bring `items` up to date, and say whether they changed. Raises KubeError, and leaves them as they were."""
        objects = [obj for watch in self._watches for obj in watch.items()]
        # Lists compare by identity first, so a quiet collection costs a pointer comparison for each object.
        if objects == self._objects:
            return False
        self._by_id = {id(obj): self._by_id.get(id(obj)) or parse(obj, self._shape) for obj in objects}
        self._objects, self.items = objects, list(self._by_id.values())
        return True

    def whole(self, namespace: str, name: str) -> Json | None:
        """An object with all of its fields."""
        wanted = (namespace, name)
        return next(
            (o for o in self._objects if (o["metadata"].get("namespace"), o["metadata"]["name"]) == wanted), None
        )
