"""Describing a group runs plugins' hooks, which may be slow or hang, so it is done off the loop."""

import asyncio
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, fields, replace

from trimtab.control.context import LoopContext
from trimtab.model.cluster.nodes import Node
from trimtab.model.groups import Group, NodeGroup
from trimtab.model.settings import Settings

# A listing waits this long for a group's hooks. Its last description then stands in, until the group counts as unknown.
_WAIT_SECONDS = 2
_STAND_IN_SECONDS = 30


@dataclass(frozen=True)
class _KnownDescription:
    source: NodeGroup
    settings: Settings
    group: Group


class Descriptions:
    """`changed` is called whenever `of` may have another answer."""

    def __init__(
        self, context: LoopContext, describe: Callable[[NodeGroup], Group], changed: Callable[[], None]
    ) -> None:
        self._context, self._describe, self._changed = context, describe, changed
        self._known: dict[str, _KnownDescription] = {}
        # One call for a group at a time, so that a hook which hangs does not pile up threads.
        self._asking: set[str] = set()

    def of(self, listed: NodeGroup) -> Group:
        """Returns at once: the last description, with whatever the provider has changed since."""
        known = self._known.get(listed.name)
        if known is None:
            return _undescribed(listed, "a plugin's hook has yet to answer for it")
        if known.source is listed:
            return known.group
        now = {field.name: getattr(listed, field.name) for field in fields(listed)}
        changes = {name: value for name, value in now.items() if value != getattr(known.source, name)}
        return replace(known.group, listed=replace(known.group.listed, **changes))

    async def refresh(self, groups: Iterable[NodeGroup]) -> None:
        """One group at a time. Once a hook is slow, the rest are asked together, or the waits would add up."""
        unanswered: set[asyncio.Task[None]] = set()
        for listed in groups:
            known = self._known.get(listed.name)
            current = known and known.settings is self._context.settings and known.source == listed
            if not current and listed.name not in self._asking:
                self._asking.add(listed.name)
                unanswered.add(self._context.spawn(self._ask(listed)))
                if len(unanswered) == 1:
                    _, unanswered = await asyncio.wait(unanswered, timeout=_WAIT_SECONDS)
        if len(unanswered) > 1:
            await asyncio.wait(unanswered, timeout=_WAIT_SECONDS)

    def keep_only(self, names: Collection[str]) -> None:
        self._known = {name: known for name, known in self._known.items() if name in names}

    async def _ask(self, listed: NodeGroup) -> None:
        settings = self._context.settings

        def store(group: Group) -> None:
            self._known[listed.name] = _KnownDescription(listed, settings, group)
            self._changed()

        silent = f"a plugin's hook did not answer within {_STAND_IN_SECONDS}s"
        overdue = asyncio.get_running_loop().call_later(_STAND_IN_SECONDS, lambda: store(_undescribed(listed, silent)))
        try:
            store(await self._context.runtime.call(self._describe, listed))
        finally:
            overdue.cancel()
            self._asking.discard(listed.name)


def _undescribed(listed: NodeGroup, why: str) -> Group:
    return Group(listed=replace(listed, unknown=listed.unknown or why), estimate=Node(name=""))
