"""The life of a made group: made on first use, kept like its source, and deleted once it has been empty for a while."""

import asyncio
import contextlib
import threading
from collections import Counter
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import replace
from typing import Any, cast

from msgspec import structs

from trimtab.clusterstate.made_groups import most_nodes, why_retired
from trimtab.clusterstate.membership import members
from trimtab.control.context import LoopContext
from trimtab.control.loop_events import GroupDeleted, GroupFollowed, GroupMade, Trouble
from trimtab.control.state.group_cache import GroupCache
from trimtab.control.state.offering import Offers
from trimtab.control.state.store import StateStore, next_backoff
from trimtab.model.errors import DeniedError, GoneError, ProviderError, RefusedError, ThrottledError
from trimtab.model.groups import Group, NodeGroup
from trimtab.model.plan import Plan
from trimtab.model.provisioning import EVERY_UNTRIED, untried_of_type
from trimtab.model.quantity import CPU
from trimtab.model.snapshot import Backoff, Snapshot
from trimtab.plugin.making import GroupMaker
from trimtab.plugin.provider import Provider

# An empty group costs nothing and may soon be wanted again, unless it takes up one of the last places.
_IDLE_SECONDS = 3600
_IDLE_AT_THE_CAP_SECONDS = 300
_RETRY_SECONDS = 60
_TIDY_SECONDS = 600
# Long enough for a platform to show a rollout that it was asked for.
_BETWEEN_ROLLOUTS_SECONDS = 60
# How long a group, or a type, that failed at its first attempt is left untried.
_DUD_SECONDS = 86400
_DENIAL_REMINDER_SECONDS = 3600


class MayNotMakeError(ProviderError):
    """A right is missing. That has been reported, and says nothing against the group."""


class Maker:
    def __init__(
        self, context: LoopContext, group_cache: GroupCache, store: StateStore, offers: Offers, provider: Provider
    ) -> None:
        self._context, self._group_cache, self._store = context, group_cache, store
        # Only a provider that makes groups has any to offer, and only its groups are seen to.
        self._offers, self._provider = offers, cast(GroupMaker, provider)
        self._can_make = isinstance(provider, GroupMaker)
        self._turns = _Turns()
        self._empty_since: dict[str, float] = {}
        # The last that was asked for. A provider may have a lower one of its own.
        self._maximums: dict[str, int] = {}
        # By source with a made group that waits to be rolled: since when none of its groups has been in a rollout.
        self._calm_since: dict[str, float] = {}
        # By group, or "" for tidying.
        self._busy: set[str] = set()
        self._again_at: dict[str, float] = {}
        self._denial_reported_until = 0.0

    def expect(self, name: str) -> None:
        """If the group has yet to be made, it counts as existing from this moment."""
        if self._group_cache.listed(name) is None and (offer := self._offers.named(name)):
            self._group_cache.expect_group(offer)
            self._store.state.has_made_groups = True

    async def make(self, offer: NodeGroup) -> None:
        """Raises ProviderError."""
        source = self._group_cache.listed(offer.ruled_by)
        if source is None or source.unknown:
            raise ProviderError(f"its source, group {offer.ruled_by}, cannot be read")
        try:
            await self._group_cache.change(offer.name, lambda group: self._call(self._provider.make, group, source))
        except MayNotMakeError as error:
            self._report_denial(error)
            self._rest_untried(str(error))
            raise
        except GoneError as error:
            raise ProviderError(str(error), code=error.code) from error
        self._context.report(GroupMade(group=offer.name, source=source.name))

    def note_failure(self, name: str, backoff: Backoff, *, lasting: bool, never_joined: bool) -> Backoff:
        """A group that has never worked gets one attempt, and its pods go to groups that have. Returns its rest."""
        state = self._store.state
        group = next((each for each in self._group_cache.groups() if each.name == name), self._offers.named(name))
        if group is None or group.listed.made is None:
            return backoff
        nodes = self._context.cluster.view().nodes
        has_ready_node = any(nodes[node].ready for node in members([group], nodes))
        if has_ready_node or (name in state.joined_groups and not never_joined):
            return backoff
        self._rest_untried(f"group {name} has just failed ({backoff.message})")
        if lasting or never_joined:
            backoff = structs.replace(backoff, until=backoff.failed_at + _DUD_SECONDS)
        if never_joined:
            state.backoffs[untried_of_type(group.listed.made.instance_type)] = backoff
        return backoff

    def keep_house(self, snapshot: Snapshot, plan: Plan) -> None:
        """After each decision, once its launches have been counted."""
        settings, now, state = self._context.settings, self._context.now(), self._store.state
        groups = self._group_cache.groups()
        sources = {group.name: group for group in groups if not group.listed.made}
        made = [group for group in groups if group.listed.made and self._group_cache.listed(group.name)]
        empty = (group.name for group in made if not (group.listed.target or group.listed.instances))
        self._empty_since = {name: self._empty_since.get(name, now) for name in empty}
        self._again_at = {name: at for name, at in self._again_at.items() if at > now}
        waiting = {group.listed.ruled_by for group in made if group.listed.made and group.listed.made.rolls}
        rolling = {g.listed.ruled_by for g in groups if g.listed.rollout or g.listed.unknown or g.name in self._busy}
        self._calm_since = {name: self._calm_since.get(name, now) for name in waiting - rolling}
        state.has_made_groups |= bool(made)
        # Following may have the platform replace nodes, so the pause switch stops that too.
        if not self._can_make or snapshot.history.listing_problem or self._context.removals_stopped():
            return
        counts = Counter(settings.provisioning_for(group.listed.ruled_by) for group in made)
        for group in made:
            assert group.listed.made
            if group.listed.unknown or group.name not in plan.groups or plan.groups[group.name].left_alone:
                continue
            retired = why_retired(group.listed.made, sources, settings)
            rule = settings.provisioning_for(group.listed.ruled_by)
            is_full = rule is None or counts[rule] >= rule.max_groups
            idle = 0 if retired else _IDLE_AT_THE_CAP_SECONDS if is_full else _IDLE_SECONDS
            if group.name in self._empty_since and now >= self._empty_since[group.name] + idle:
                self._start(group.name, self._delete(group.name, retired or "it has been empty for a while"))
            elif not retired:
                self._follow_if_behind(group, sources[group.listed.ruled_by])
        if state.has_made_groups:
            self._start("", self._tidy(is_last=not any(group.listed.made for group in groups)))

    def _follow_if_behind(self, group: Group, source: Group) -> None:
        listed = group.listed
        assert listed.made
        if source.listed.unknown or source.listed.cannot_grow or CPU not in group.estimate.capacity:
            return
        if listed.made.rolls and not self._takes_turn_to_roll(group):
            return
        # A maximum below the target would have the cloud end instances of its own choosing.
        most = max(most_nodes(source, group.estimate.capacity[CPU]), listed.target, 1)
        if listed.made.behind or most not in (listed.max_size, self._maximums.get(group.name)):
            why = listed.made.behind or "its source's maximum size has changed"
            self._start(group.name, self._follow(group.name, source.listed, most, why))

    def _takes_turn_to_roll(self, group: Group) -> bool:
        """One at a time, after the source, so that together they lose no more nodes at once than it would alone."""
        source, now = group.listed.ruled_by, self._context.now()
        if group.name in self._again_at or now < self._calm_since.get(source, now) + _BETWEEN_ROLLOUTS_SECONDS:
            return False
        del self._calm_since[source]
        return True

    def _start(self, name: str, work: Coroutine[Any, Any, float]) -> None:
        """`work` returns how long to leave the group be."""
        if name in self._busy or name in self._again_at:
            work.close()
            return
        self._busy.add(name)
        self._context.spawn(self._run(name, work)).add_done_callback(lambda _: work.close())

    async def _run(self, name: str, work: Coroutine[Any, Any, float]) -> None:
        pause: float = _RETRY_SECONDS
        try:
            with contextlib.suppress(GoneError, ThrottledError):
                pause = await work
        except MayNotMakeError as error:
            self._report_denial(error)
            pause = _TIDY_SECONDS
        except ProviderError as error:
            what = f"group {name}" if name else "what is left of made groups"
            self._context.report(Trouble(source="cloudProviderError", message=f"could not see to {what}: {error}"))
        finally:
            self._busy.discard(name)
            self._again_at[name] = self._context.now() + pause

    async def _follow(self, name: str, source: NodeGroup, most: int, why: str) -> float:
        def call(group: NodeGroup) -> None:
            self._call(self._provider.follow, replace(group, max_size=max(most, group.target)), source)

        try:
            await self._group_cache.change(name, call)
        except RefusedError as error:
            self._group_cache.note_refusal(name, str(error))
            self._context.wake(urgent=True)
            return 0
        self._maximums[name] = most
        self._context.report(GroupFollowed(group=name, why=why))
        return _RETRY_SECONDS

    async def _delete(self, name: str, why: str) -> float:
        def veto() -> str | None:
            group = next(each.listed for each in self._group_cache.groups() if each.name == name)
            in_use = not group.made or group.target or group.instances
            return "it is in use again" if in_use else self._context.removals_stopped()

        # A crash half way leaves parts and no group, so the next leader must know to look for them.
        await self._store.try_save()
        await self._group_cache.change(name, lambda group: self._call(self._provider.delete, group), veto)
        self._maximums.pop(name, None)
        self._context.report(GroupDeleted(group=name, why=why))
        return _RETRY_SECONDS

    async def _tidy(self, *, is_last: bool) -> float:
        def call() -> None:
            with self._turns.taken(alone=True), _denials():
                self._provider.tidy()

        try:
            async with asyncio.timeout(_TIDY_SECONDS):
                await self._context.write(call)
        except TimeoutError:
            raise ProviderError("the provider did not answer") from None
        if is_last and not self._context.settings.provisioning:
            self._store.state.has_made_groups = False
        return _TIDY_SECONDS

    def _call(self, write: Callable[..., None], *groups: NodeGroup) -> None:
        with self._turns.taken(alone=False), _denials():
            write(*groups)

    def _rest_untried(self, message: str) -> None:
        backoffs, now = self._store.state.backoffs, self._context.now()
        last = backoffs.get(EVERY_UNTRIED)
        if last is None or now >= last.until:
            backoffs[EVERY_UNTRIED] = next_backoff(last, now, self._context.settings, message)

    def _report_denial(self, error: ProviderError) -> None:
        if self._context.now() >= self._denial_reported_until:
            self._denial_reported_until = self._context.now() + _DENIAL_REMINDER_SECONDS
            message = f"groups cannot be made until trimtab is granted what it lacks; your own still scale: {error}"
            self._context.report(Trouble(source="cloudProviderError", message=message))


@contextlib.contextmanager
def _denials() -> Iterator[None]:
    try:
        yield
    except DeniedError as error:
        raise MayNotMakeError(str(error), code=error.code) from error


class _Turns:
    """Tidying must not take a part that is being made for one left behind. A call that timed out may still run."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running = Counter[bool]()

    @contextlib.contextmanager
    def taken(self, *, alone: bool) -> Iterator[None]:
        with self._lock:
            if self._running[True] or (alone and self._running[False]):
                raise ThrottledError("other work on made groups is under way")
            self._running[alone] += 1
        try:
            yield
        finally:
            with self._lock:
                self._running[alone] -= 1
