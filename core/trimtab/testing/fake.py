"""A provider for testing the other hooks."""

from collections.abc import Iterable

from trimtab.model.errors import NoCapacityError
from trimtab.model.groups import NodeGroup
from trimtab.simulation.provider import MemoryProvider


class FakeProvider(MemoryProvider):
    """Groups in memory, whose instances come and go at once. Those named in `sold_out` refuse to grow."""

    def __init__(self, groups: Iterable[NodeGroup], *, sold_out: Iterable[str] = ()) -> None:
        super().__init__(groups)
        self.sold_out = set(sold_out)

    def grow(self, group: NodeGroup, by: int) -> None:
        if group.name in self.sold_out:
            raise NoCapacityError(f"{group.name} is sold out")
        super().grow(group, by)
