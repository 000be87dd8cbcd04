"""Reads a provider's queue. A message is acknowledged only once its nodes record it, so no crash can lose it."""

import asyncio
import contextlib
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TypeVar

from trimtab.control.context import LeaseLostError, LoopContext
from trimtab.control.loop_events import MessageIgnored, Trouble
from trimtab.control.state.group_cache import GroupCache
from trimtab.control.state.notices import NoticeTracker
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import Marks
from trimtab.model.errors import ProviderError
from trimtab.model.groups import InstanceState
from trimtab.model.notices import Notice, NoticeMessage, is_sound, merged
from trimtab.plugin.provider import NoticeQueue

T = TypeVar("T")

_CALL_SECONDS = 60
_IDLE_SECONDS = 10
_LONGEST_PAUSE = 60
# For so long an instance that no group lists may be one that the listing has yet to show.
_UNLISTED_SECONDS = 120
# For so long after it was last listed, a message about an instance is late rather than foreign.
_REMEMBERED_SECONDS = 3600
_CONCURRENT_WRITES = 8


class Inbox:
    def __init__(
        self, context: LoopContext, queue: NoticeQueue, group_cache: GroupCache, tracker: NoticeTracker
    ) -> None:
        self._context, self._queue, self._group_cache, self._tracker = context, queue, group_cache, tracker
        self._wanted = asyncio.Event()
        self._turns = asyncio.Semaphore(_CONCURRENT_WRITES)
        self._listed: dict[str, InstanceState] = {}
        self._gone_since: dict[str, float] = {}

    def want_reading(self) -> None:
        self._wanted.set()

    async def keep_reading(self) -> None:
        context, pause, last = self._context, 0.0, list[str]()
        while not self._group_cache.has_listed:
            await context.change()
        while True:
            self._wanted.clear()
            began = context.now()
            if not context.settings.handle_interruptions:
                messages: Sequence[NoticeMessage] | None = ()
            elif (messages := await self._ask("read", lambda: _checked(self._queue.receive()))) is None:
                await asyncio.sleep(pause := min(2 * pause + 1, _LONGEST_PAUSE))
                continue
            pause = 0
            self._take_in(messages or ())
            ids, before = [message.id for message in messages or ()], last
            # A queue that hides nothing which it has handed out must not be read at full speed.
            if not (last := ids) or ids == before:
                with contextlib.suppress(TimeoutError):
                    async with asyncio.timeout(began + _IDLE_SECONDS - context.now()):
                        await self._wanted.wait()

    def _take_in(self, messages: Sequence[NoticeMessage]) -> None:
        tracker = self._tracker
        self._note_listing()
        tracker.watch()
        nodes = {member.instance.id: name for name, member in tracker.members.items()} if messages else {}
        settled: list[tuple[NoticeMessage, dict[str, str]]] = []
        for message in messages:
            if message.malformed or not message.notices:
                self._ignore("malformed" if message.malformed else "irrelevant", message.malformed or "", message)
            notices = {} if message.malformed else message.notices
            if all([self._accept(each, notice, nodes.get(each), message) for each, notice in notices.items()]):  # noqa: C419 (no short cut)
                settled.append((message, {each: nodes[each] for each in notices if each in nodes}))
        if settled:
            self._context.spawn(self._record_and_acknowledge(settled))
        if messages:
            self._context.wake()

    def _accept(self, instance: str, notice: Notice, name: str | None, message: NoticeMessage) -> bool:
        """Returns False if the message must come again, because there is no node yet to record it on."""
        tracker, node = self._tracker, self._context.cluster.view().nodes.get(name or "")
        if instance not in self._listed and instance not in self._gone_since:
            if self._may_be_unlisted(notice):
                return False
            return self._ignore("foreign", f"no group has {instance}", message)
        if node is None and self._listed.get(instance, InstanceState.DELETING) is InstanceState.DELETING:
            return self._ignore("late", f"{instance} is gone", message)
        if node and tracker.reader.has_lapsed(notice, node):
            return self._ignore("late", f"{instance} has outlived it", message)
        known = [*(marks.notices_in(node.marks) if node else ()), *tracker.queued.get(instance, ())]
        known = [each for each in known if not (node and tracker.reader.has_lapsed(each, node))]
        if merged([*known, notice]) == merged(known):
            self._ignore("repeated", f"that was known of {instance}", message)
        else:
            tracker.queued = tracker.queued | {instance: (*tracker.queued.get(instance, ()), notice)}
            self._context.urgent = True
        return node is not None

    def _may_be_unlisted(self, notice: Notice) -> bool:
        groups = [group.listed for group in self._group_cache.groups()]
        partial_listing = self._group_cache.problem or any(g.unknown or g.target > len(g.instances) for g in groups)
        return bool(partial_listing) and abs(self._context.now() - notice.at) < _UNLISTED_SECONDS

    def _ignore(self, why: str, detail: str, message: NoticeMessage) -> bool:
        self._context.report(MessageIgnored(why=why, detail=f"{message.id}: {detail}".removesuffix(": ")))
        return True

    def _note_listing(self) -> None:
        now, tracker = self._context.now(), self._tracker
        listed = {each.id: each.state for group in self._group_cache.groups() for each in group.listed.instances}
        gone = dict.fromkeys(self._listed.keys() - listed.keys(), now) | self._gone_since
        self._gone_since = {each: at for each, at in gone.items() if now < at + _REMEMBERED_SECONDS}
        self._listed = listed
        if not tracker.queued.keys() <= listed.keys():
            tracker.queued = {each: notices for each, notices in tracker.queued.items() if each in listed}

    async def _record_and_acknowledge(self, settled: Sequence[tuple[NoticeMessage, Mapping[str, str]]]) -> None:
        nodes = {instance: name for _, named in settled for instance, name in named.items()}
        recorded = dict(zip(nodes, await asyncio.gather(*map(self._record, nodes, nodes.values())), strict=True))
        if done := [message for message, named in settled if all(recorded[instance] for instance in named)]:
            await self._ask("acknowledge", partial(self._queue.acknowledge, done))

    async def _record(self, instance: str, name: str) -> bool:
        tracker = self._tracker
        notices, node = tracker.queued.get(instance), self._context.cluster.view().nodes.get(name)
        if not notices or node is None:
            return True
        lapsed = [each for each in marks.notices_in(node.marks) if tracker.reader.has_lapsed(each, node)]

        def edit(current: Marks) -> Marks:
            return marks.with_notices(current, [*(n for n in marks.notices_in(current) if n not in lapsed), *notices])

        async with self._turns:
            if not await self._context.try_edit(name, edit):
                return False
        if tracker.queued.get(instance) is notices:
            tracker.queued = {each: others for each, others in tracker.queued.items() if each != instance}
        return True

    async def _ask(self, verb: str, call: Callable[[], T]) -> T | None:
        """Not as a write that a shutdown would wait for: a read may last 20 s, and losing either call does no harm."""
        if not self._context.lease.held():
            raise LeaseLostError
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                return await self._context.runtime.call(call)
        except Exception as error:
            message = f"could not {verb} the provider's notices: {str(error) or type(error).__name__}"
            self._context.report(Trouble(source="cloudProviderError", message=message))
            return None


def _checked(messages: object) -> Sequence[NoticeMessage]:
    if not isinstance(messages, list | tuple) or not all(isinstance(each, NoticeMessage) for each in messages):
        raise ProviderError("the provider returned something other than a list of NoticeMessage")
    return [
        each
        if isinstance(each.notices, Mapping) and all(map(is_sound, each.notices.values()))
        else NoticeMessage(id=each.id, receipt=each.receipt, malformed="the provider made no valid Notice of it")
        for each in messages
    ]
