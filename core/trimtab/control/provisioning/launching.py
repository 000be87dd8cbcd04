"""Growing groups, backing off those that fail, and clearing up after them."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from trimtab.clusterstate.membership import members
from trimtab.clusterstate.ownership import places
from trimtab.control.context import LoopContext
from trimtab.control.loop_events import GiveUpFailed, ScaledUp, ScaleUpFailed, UnregisteredRemoved
from trimtab.control.provisioning.making import Maker, MayNotMakeError
from trimtab.control.state.group_cache import GroupCache
from trimtab.control.state.store import StateStore, next_backoff
from trimtab.model.cluster.pods import Pod
from trimtab.model.errors import GoneError, NoCapacityError, ProviderError, RefusedError, ThrottledError
from trimtab.model.frozen import EMPTY
from trimtab.model.plan import Cleanup, NewNode
from trimtab.model.snapshot import Request

# After so many launches in a row whose instances never joined, the group rests until failures are forgotten.
_STRIKES = 3
_CLEANUP_RETRY_SECONDS = 60
_PROOF_SECONDS = 5
# Throttling says nothing against a group. It rests only so that pods which have waited can get nodes elsewhere.
_THROTTLED_SECONDS = 30


class Launcher:
    def __init__(self, context: LoopContext, group_cache: GroupCache, store: StateStore, maker: Maker) -> None:
        self._context, self._group_cache, self._store, self._maker = context, group_cache, store, maker
        self._cleaning: set[str] = set()
        self._clean_again_at: dict[str, float] = {}
        self._give_up_again_at: dict[str, float] = {}

    def launch(self, nodes: Sequence[NewNode], pods: Mapping[str, Sequence[Pod]] = EMPTY) -> None:
        """The nodes count as capacity from this moment, although the provider is asked in the background.

        `pods` are the pending pods that each node is for, by its planned name.
        """
        by_group: dict[str, list[NewNode]] = defaultdict(list)
        for node in nodes:
            by_group[node.group].append(node)
        for group, new in by_group.items():
            self._launch(group, len(new), new[0].reason, [pod for node in new for pod in pods.get(node.name, ())])

    def _launch(self, group: str, count: int, reason: str, pods: Sequence[Pod]) -> None:
        state, now = self._store.state, self._context.now()
        self._maker.expect(group)
        state.launching_since[group] = now
        if pods:
            state.last_scale_up[group] = now
        if group not in state.joined_groups:
            held = next((places(each.listed) for each in self._group_cache.groups() if each.name == group), 0)
            earlier = min(state.requests[group].count, held) if group in state.requests else 0
            state.requests[group] = Request(count=earlier + count, at=now)
        self._group_cache.expect_growth(group, count)
        self._context.spawn(self._grow(group, count, reason, tuple(pods)))

    def back_off(
        self,
        group: str,
        message: str,
        code: str,
        *,
        never_joined: bool = False,
        throttled: bool = False,
        lasting: bool = False,
    ) -> None:
        """A `lasting` failure is the cloud's answer about this group, rather than a call that went wrong."""
        state, settings, now = self._store.state, self._context.settings, self._context.now()
        if self._why_backed_off(group) is not None:
            return
        backoff = next_backoff(state.backoffs.get(group), now, settings, message, code)
        if throttled:
            backoff = replace(backoff, until=min(backoff.until, now + _THROTTLED_SECONDS))
        if never_joined:
            strikes = state.strikes[group] = state.strikes.get(group, 0) + 1
            if strikes >= _STRIKES:
                message = f"its instances have failed to join {strikes} times in a row ({message})"
                backoff = replace(backoff, until=now + settings.node_group_backoff_reset_timeout, message=message)
        backoff = self._maker.note_failure(group, backoff, lasting=lasting, never_joined=never_joined)
        state.backoffs[group] = backoff
        self._context.report(ScaleUpFailed(group=group, message=message, code=code, until=backoff.until))
        self._context.wake(urgent=True)

    def note_joined(self, group: str) -> None:
        self._store.state.strikes.pop(group, None)

    def clean_up(self, cleanup: Cleanup) -> None:
        group = cleanup.group
        if group in self._cleaning:
            return
        never_joined = cleanup.code == "timeout" and bool(cleanup.instances)
        if cleanup.backoff_message:
            self.back_off(group, cleanup.backoff_message, cleanup.code, never_joined=never_joined, lasting=True)
        if self._context.now() < self._give_up_again_at.get(group, 0):
            cleanup = replace(cleanup, unfilled=0)
        if (cleanup.instances or cleanup.unfilled) and self._context.now() >= self._clean_again_at.get(group, 0):
            self._cleaning.add(group)
            self._context.spawn(self._clean(cleanup))

    async def _grow(self, name: str, count: int, reason: str, pods: tuple[Pod, ...]) -> None:
        # The target itself records the launch, so there is no need to wait for the stored state. The exception is a
        # group that has had no node here: the stored request is then the only proof that its instances are ours.
        # Likewise, only its stored attempt shows that a batch's nodes are to be rolled back.
        saving = self._context.spawn(self._store.try_save())
        if name in self._store.state.requests or self._is_in_an_attempt(name):
            await asyncio.wait([saving], timeout=_PROOF_SECONDS)
        try:
            group = await self._group_cache.grow(name, count, lambda: self._why_backed_off(name), self._maker.make)
        except ProviderError as error:
            # A group that is gone is in no further plan, and one that is made under its name starts afresh.
            if not isinstance(error, GoneError | MayNotMakeError):
                code = error.code or ("OutOfResource" if isinstance(error, NoCapacityError) else "cloudProviderError")
                lasting = isinstance(error, NoCapacityError | RefusedError)
                self.back_off(name, str(error), code, throttled=isinstance(error, ThrottledError), lasting=lasting)
            self._context.wake(urgent=True)
            return
        new_target = group.target + count
        self._context.report(
            ScaledUp(
                group=name,
                old_target=group.target,
                new_target=new_target,
                max_size=group.max_size,
                reason=reason,
                pods=pods,
            )
        )

    def _is_in_an_attempt(self, group: str) -> bool:
        return any(share.group == group for each in self._store.state.attempts.values() for share in each.shares)

    def _why_backed_off(self, group: str) -> str | None:
        """A request may have waited its turn behind one that failed."""
        backoff = self._store.state.backoffs.get(group)
        return backoff.message if backoff and self._context.now() < backoff.until else None

    async def _clean(self, cleanup: Cleanup) -> None:
        try:
            if self._is_in_an_attempt(cleanup.group):
                # This wipes out the signs of the failure, and the next leader must not take the attempt for sound.
                await asyncio.wait([self._context.spawn(self._store.try_save())], timeout=_PROOF_SECONDS)
            done = [await self._remove_unregistered(cleanup.group, instance) for instance in cleanup.instances]
            # A refusal has a pause of its own, or the instances that come for those places would have time to join.
            if cleanup.unfilled and not await self._give_up(cleanup):
                self._give_up_again_at[cleanup.group] = self._context.now() + _CLEANUP_RETRY_SECONDS
            await self._group_cache.relist(cleanup.group)
            # Even a call that succeeded may have changed nothing, so there is always some pause.
            self._clean_again_at[cleanup.group] = self._context.now() + (5 if all(done) else _CLEANUP_RETRY_SECONDS)
        finally:
            self._cleaning.discard(cleanup.group)
            self._context.wake(urgent=True)

    async def _remove_unregistered(self, group: str, instance: str) -> bool:
        def veto() -> str | None:
            joined = members(self._group_cache.groups(), self._context.cluster.view().nodes).values()
            if any(member.instance.id == instance and member.group.name == group for member in joined):
                return "it has joined after all"
            return self._context.removals_stopped()

        error = None
        try:
            with contextlib.suppress(GoneError):
                await self._group_cache.remove(group, instance, veto)
        except ProviderError as failure:
            error = str(failure)
        self._context.report(UnregisteredRemoved(group=group, instance=instance, error=error))
        return error is None

    async def _give_up(self, cleanup: Cleanup) -> bool:
        try:
            with contextlib.suppress(GoneError):
                await self._group_cache.give_up(cleanup.group, cleanup.unfilled)
        except ProviderError as error:
            self._context.report(GiveUpFailed(group=cleanup.group, error=str(error)))
            return False
        return True
