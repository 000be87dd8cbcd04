"""The provider, kept at arm's length: it may be slow, hang, raise or talk nonsense, and the loop goes on."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable
from dataclasses import replace

from trimtab.control.context import LeaseLostError, LoopContext
from trimtab.control.loop_events import Trouble
from trimtab.control.state.describing import Descriptions
from trimtab.control.state.misses import Misses
from trimtab.model.errors import DeniedError, GoneError, NoCapacityError, ProviderError, ThrottledError
from trimtab.model.groups import Group, Instance, InstanceState, NodeGroup, NodeTemplate
from trimtab.model.notices import is_sound
from trimtab.model.policy import Policy
from trimtab.plugin.provider import Provider

NO_GROUPS = (
    "the provider found no node groups, so nothing will scale. Check --node-group-auto-discovery and --nodes "
    "against the groups' tags, names or annotations, and the region, project or namespace that it looks in"
)

_CALL_SECONDS = 30
# After a listing hangs, its thread may never return, so the next ones are tried ever more rarely.
_LONGEST_PAUSE = 300
_THROTTLED_PAUSES = (0.3, 0.7, 1.5, 3, 6, 12)
# After any other error, such as a lost reply, a call may have taken effect.
_CLEAR_ANSWERS = (DeniedError, GoneError, NoCapacityError, ThrottledError)


class NoAnswerError(ProviderError):
    """The call timed out, so it may yet take effect."""


class GroupCache:
    """While a group is being written to, listings are ignored for it, since they may show half of the change."""

    def __init__(
        self, context: LoopContext, provider: Provider, describe: Callable[[NodeGroup], Group], misses: Misses
    ) -> None:
        self._context, self._provider, self._misses = context, provider, misses
        self._listed: dict[str, NodeGroup] = {}
        self._descriptions = Descriptions(context, describe, self._outdate)
        self._groups: tuple[Group, ...] | None = None
        self._settings = context.settings
        self._locks: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._removing: dict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._writing: set[str] = set()
        self._growing = Counter[str]()
        # Groups that are being made, until they are listed or their growth has failed.
        self._coming: dict[str, Group] = {}
        # Why made groups cannot follow their sources.
        self._refusals: dict[str, str] = {}
        # Listings are numbered as they start. For each group: the first that can be believed, and the last that was.
        self._started = 0
        self._believed_from: dict[str, int] = {}
        self._listed_in: dict[str, int] = {}
        self._wanted = asyncio.Event()
        self.has_listed = False
        self.problem: str | None = None

    def groups(self) -> tuple[Group, ...]:
        """The same tuple for as long as nothing changes. Growth that was asked for is counted at once."""
        if self._context.settings is not self._settings:
            self._settings = self._context.settings
            self.want_listing()
        if self._groups is None:
            self._groups = tuple(self._group(name) for name in sorted({*self._listed, *self._coming}))
        return self._groups

    def listed(self, name: str) -> NodeGroup | None:
        return self._listed.get(name)

    def want_listing(self) -> None:
        self._wanted.set()

    async def keep_listing(self) -> None:
        pause = 0.0
        while True:
            self._wanted.clear()
            began = self._context.now()
            answered = await self._list()
            pause = 0 if answered else min(2 * pause + 1, _LONGEST_PAUSE)
            # However often the provider calls for it, listing takes no more than a small share of the time.
            await asyncio.sleep(
                pause or min(0.1 + 4 * (self._context.now() - began), self._context.settings.scan_interval)
            )
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(self._context.settings.scan_interval):
                    await self._wanted.wait()

    async def relist(self, name: str) -> bool:
        """Wait until the group has been listed afresh, or is found gone. Returns whether that happened in time."""
        number = self._started + 1
        self.want_listing()
        return await self._context.until(
            lambda: self._listed_in.get(name, 0) >= number or (name not in self._listed), 2 * _CALL_SECONDS
        )

    def expect_growth(self, name: str, by: int) -> None:
        self._growing[name] += by
        if not self._growing[name]:
            self._coming.pop(name, None)
        self._groups = None

    def expect_group(self, offer: Group) -> None:
        """Comes before `expect_growth`, for a group that has yet to be made."""
        self._coming[offer.name] = offer

    def note_refusal(self, name: str, why: str) -> None:
        self._refusals[name] = why
        self._outdate()

    def ruled_by(self, name: str) -> str:
        return self._listed[name].ruled_by if name in self._listed else name

    def policy_of(self, name: str) -> Policy | None:
        return self._context.settings.policy_for(self.ruled_by(name))

    async def change(
        self, name: str, call: Callable[[NodeGroup], None], veto: Callable[[], str | None] = lambda: None
    ) -> None:
        """Any other write to a group, in its turn."""
        await self._write(name, call, veto)

    async def grow(
        self, name: str, by: int, veto: Callable[[], str | None], make: Callable[[NodeGroup], Awaitable[None]]
    ) -> NodeGroup:
        """Follows `expect_growth`, and has the group made first if need be. Returns the group as it was."""
        try:
            if name in self._coming and name not in self._listed:
                await make(self._coming[name].listed)
                if not await self._context.until(lambda: name in self._listed, 2 * _CALL_SECONDS):
                    raise ProviderError("it was made, and is not listed")
            group = await self._write(name, lambda group: self._provider.grow(group, by), veto)
            self._put(replace(group, target=group.target + by))
            return group
        except ProviderError as error:
            if not isinstance(error, _CLEAR_ANSWERS) and self._is_stale(name):
                # It may have grown all the same, and nothing else must be bought before that shows.
                await self.relist(name)
            raise
        finally:
            self.expect_growth(name, -by)

    async def remove(self, name: str, instance_id: str, veto: Callable[[], str | None]) -> None:
        """`veto` is asked at the last moment, after any wait for other writes to the group."""
        asked: list[NodeGroup] = []

        def objection() -> str | None:
            # A drain takes time, and the group may have shown meanwhile that it cannot remove a named instance.
            return veto() or self._listed[name].cannot_shrink

        def call(group: NodeGroup) -> None:
            asked.append(group)
            self._provider.remove(group, instance_id)

        async with self._removing[name]:
            if self._misses.is_on_trial(name):
                await self.relist(name)
            try:
                group = await self._write(name, call, objection)
            except ProviderError as error:
                if asked:
                    self._misses.note_attempt(asked[-1], instance_id, accepted=False)
                if isinstance(error, DeniedError):
                    self._misses.note_denial(name, error)
                raise
            self._misses.note_attempt(group, instance_id, accepted=True)
        if any(i.id == instance_id and i.state is not InstanceState.DELETING for i in group.instances):
            going = (replace(i, state=InstanceState.DELETING) if i.id == instance_id else i for i in group.instances)
            self._put(replace(group, target=max(group.target - 1, 0), instances=tuple(going)))

    async def give_up(self, name: str, count: int) -> None:
        await self._write(name, lambda group: self._provider.give_up(group, count))

    async def _write(
        self, name: str, call: Callable[[NodeGroup], None], veto: Callable[[], str | None] = lambda: None
    ) -> NodeGroup:
        """Raises ProviderError, whatever the provider raised. It is a GoneError only if a listing bears that out."""
        pauses = list(_THROTTLED_PAUSES)
        while True:
            try:
                async with self._locks[name]:
                    return await self._write_once(name, call, veto)
            except ThrottledError:
                if not pauses:
                    raise
                await asyncio.sleep(pauses.pop(0))
                await self.relist(name)
            except GoneError as error:
                await self.relist(name)
                if name in self._listed:
                    raise ProviderError(str(error), code=error.code) from error
                raise
            except DeniedError as error:
                message = f"group {name} cannot be changed until trimtab is granted what it lacks: {error}"
                self._context.report(Trouble(source="cloudProviderError", message=message))
                raise

    async def _write_once(
        self, name: str, call: Callable[[NodeGroup], None], veto: Callable[[], str | None]
    ) -> NodeGroup:
        group = self._listed.get(name) or (self._coming[name].listed if name in self._coming else None)
        if group is None:
            raise GoneError(f"group {name} is no longer listed")
        if objection := veto() or (group.unknown and f"the state of group {name} is unknown: {group.unknown}"):
            raise ProviderError(objection)
        self._writing.add(name)
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                await self._context.write(call, group)
        except TimeoutError:
            raise NoAnswerError(f"the provider did not answer within {_CALL_SECONDS}s", code="timeout") from None
        except (ProviderError, LeaseLostError):
            raise
        except Exception as error:
            raise ProviderError(_in_words(error)) from error
        finally:
            self._writing.discard(name)
            self._believed_from[name] = self._started + 1
            self.want_listing()
        return group

    def _is_stale(self, name: str) -> bool:
        """It was written to, and has not been listed since."""
        return self._listed_in.get(name, 0) < self._believed_from.get(name, 0)

    async def _list(self) -> bool:
        """Returns whether the provider answered at all."""
        self._started += 1
        problem, answered = None, True
        try:
            async with asyncio.timeout(_CALL_SECONDS):
                listing = await self._context.runtime.call(lambda: _checked(self._provider.groups()))
            # A group that has turned unknown keeps its last description.
            sound = [g for g in listing.values() if not _nonsense(g) and not (g.unknown and g.name in self._listed)]
            await self._descriptions.refresh(sound)
            self._accept(listing)
            if not listing:
                self._context.report(Trouble(source="cloudProviderError", message=NO_GROUPS))
        except TimeoutError:
            problem, answered = f"the provider did not answer within {_CALL_SECONDS}s", False
        except Exception as error:
            problem = _in_words(error)
        if problem:
            self._context.report(Trouble(source="cloudProviderError", message=f"could not list groups: {problem}"))
            for group in list(self._listed.values()):
                self._listed_in[group.name] = self._started
                self._put(replace(group, unknown=problem))
        self.has_listed, self.problem = True, problem
        self._context.wake()
        return answered

    def _accept(self, listing: dict[str, NodeGroup]) -> None:
        for name in self._listed.keys() - listing.keys() - self._writing:
            del self._listed[name]
            self._outdate()
        for name, group in listing.items():
            known = self._listed.get(name)
            if known and (name in self._writing or self._started < self._believed_from.get(name, 0)):
                continue
            self._listed_in[name] = self._started
            problem = group.unknown or _nonsense(group)
            # Unknown is not empty: the group keeps its nodes, and what it was growing by still counts.
            if problem and (known or _nonsense(group)):
                empty = NodeGroup(name=name, provider=str(group.provider), min_size=0, max_size=0, target=0)
                group = replace(known or empty, unknown=problem)
            self._put(group if problem else self._misses.reviewed(group))
        self._descriptions.keep_only(self._listed)
        behind = {name for name, group in self._listed.items() if group.made and group.made.behind}
        self._refusals = {name: why for name, why in self._refusals.items() if name in behind}

    def _put(self, group: NodeGroup) -> None:
        if self._listed.get(group.name) != group:
            self._listed[group.name] = group
            self._outdate()

    def _outdate(self) -> None:
        self._groups = None

    def _group(self, name: str) -> Group:
        group = self._descriptions.of(self._listed[name]) if name in self._listed else self._coming[name]
        if name in self._refusals and (made := group.listed.made):
            group = replace(group, listed=replace(group.listed, made=replace(made, refused=self._refusals[name])))
        if growing := self._growing[name]:
            return replace(group, listed=replace(group.listed, target=group.listed.target + growing))
        return group


def _checked(listing: object) -> dict[str, NodeGroup]:
    if not isinstance(listing, list | tuple) or not all(
        isinstance(g, NodeGroup) and isinstance(g.name, str) for g in listing
    ):
        raise ProviderError("the provider returned something other than a list of NodeGroup")
    twice = {name for name, count in Counter(group.name for group in listing).items() if count > 1}
    return {g.name: replace(g, unknown="the provider listed it twice") if g.name in twice else g for g in listing}


def _nonsense(group: NodeGroup) -> str | None:
    sizes = group.min_size, group.target, group.max_size
    if not all(isinstance(size, int) and size >= 0 for size in sizes) or group.min_size > group.max_size:
        return "the provider gave it a minimum, target and maximum of {!r}, {!r} and {!r}".format(*sizes)
    if not isinstance(group.instances, list | tuple) or not all(isinstance(i, Instance) for i in group.instances):
        return "the provider gave it instances that are not Instance values"
    if not all(isinstance(i.notices, list | tuple) and all(map(is_sound, i.notices)) for i in group.instances):
        return "the provider gave its instances notices that are not valid Notice values"
    if len({instance.id for instance in group.instances}) < len(group.instances):
        return "the provider listed one of its instances twice"
    return None if isinstance(group.template, NodeTemplate) else "the provider gave it no NodeTemplate"


def _in_words(error: Exception) -> str:
    return str(error) if isinstance(error, ProviderError) else f"{type(error).__name__}: {error}"
