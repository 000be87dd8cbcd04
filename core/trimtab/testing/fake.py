"""A provider for testing the other hooks."""

from collections.abc import Iterable, Sequence

from trimtab.model.errors import NoCapacityError
from trimtab.model.groups import NodeGroup
from trimtab.simulation.cloud.provider import MemoryProvider


class FakeProvider:
    """Groups in memory, whose instances come and go at once. Those named in `sold_out` refuse to grow."""

    def __init__(self, groups: Iterable[NodeGroup], *, sold_out: Iterable[str] = ()) -> None:
        # Not a base class, whose every method would become public.
        self._memory = MemoryProvider(groups)
        self._sold_out = frozenset(sold_out)

    def groups(self) -> Sequence[NodeGroup]:
        return self._memory.groups()

    def grow(self, group: NodeGroup, by: int) -> None:
        if group.name in self._sold_out:
            raise NoCapacityError(f"{group.name} is sold out")
        self._memory.grow(group, by)

    def remove(self, group: NodeGroup, instance_id: str) -> None:
        self._memory.remove(group, instance_id)

    def give_up(self, group: NodeGroup, count: int) -> None:
        self._memory.give_up(group, count)
