"""A provider for testing the other hooks."""

from collections.abc import Iterable

from trimtab.model.errors import NoCapacityError
from trimtab.model.groups import NodeGroup
from trimtab.plugin.guards import InterceptedProvider
from trimtab.simulation.cloud.provider import MemoryProvider


class FakeProvider(InterceptedProvider):
    """Groups in memory, whose instances come and go at once. Those named in `sold_out` refuse to grow."""

    def __init__(self, groups: Iterable[NodeGroup], *, sold_out: Iterable[str] = ()) -> None:
        # MemoryProvider is no base class, or its every method would become public.
        super().__init__(MemoryProvider(groups), self._refuse_if_sold_out)
        self._sold_out = frozenset(sold_out)

    def _refuse_if_sold_out(self, verb: str, group: str, _: object) -> None:
        if verb == "grow" and group in self._sold_out:
            raise NoCapacityError(f"{group} is sold out")
