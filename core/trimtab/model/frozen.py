"""A mapping that can be part of a hashable value."""

from typing import Any, TypeVar

V = TypeVar("V")


class FrozenMap(dict[str, V]):
    """Never changed once built. It subclasses dict because look-ups are the planner's hottest path."""

    __slots__ = ()

    def __hash__(self) -> int:  # type: ignore[override]
        return hash(frozenset(self.items()))


EMPTY: FrozenMap[Any] = FrozenMap()
