"""Sharing equal values, so that a replica costs neither the time to build them nor the memory to hold them."""

import weakref
from collections.abc import Hashable
from functools import lru_cache
from typing import Generic, TypeVar, cast

T = TypeVar("T", bound=Hashable)

_SPARE_KEYS = 1024


class InternTable(Generic[T]):
    """Finds a value by a key that is cheaper to make than the value. It keeps no value alive."""

    def __init__(self) -> None:
        self._by_key: weakref.WeakValueDictionary[Hashable, T] = weakref.WeakValueDictionary()
        self._by_value: weakref.WeakKeyDictionary[T, weakref.ref[T]] = weakref.WeakKeyDictionary()
        self.get = self._by_key.get

    def add(self, key: Hashable, value: T) -> T:
        """Returns the one instance that stands for all values equal to this one."""
        # Endless keys can lead to one long-lived value: pods that differ only in a container's name, say.
        if len(self._by_key) > 4 * len(self._by_value) + _SPARE_KEYS:
            self._by_key.clear()
        self._by_key[key] = value = self._by_value.setdefault(value, weakref.ref(value))() or value
        return value


def shared(value: T) -> T:
    """An equal value seen lately, or else this one. For strings, tuples and maps, which have no weak references."""
    return cast(T, _recent(value))


@lru_cache(maxsize=8192)
def _recent(value: Hashable) -> Hashable:
    return value
