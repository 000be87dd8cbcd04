"""A removal from start to end: its phases, their order, and what becomes of a node when one of them fails.

To add a phase, name it in `Phase`, and give it a line in `_shared_phases` or `_own_phases`. A phase ends a removal by
raising one of the errors of `draining`.
"""

import asyncio
import contextlib
from collections import ChainMap
from collections.abc import Awaitable, Callable, Mapping, Sequence
from dataclasses import dataclass
from enum import StrEnum, auto
from functools import partial

from trimtab.clusterstate.membership import Member
from trimtab.control.context import LoopContext
from trimtab.control.disruption.draining import (
    CalledOffError,
    Drain,
    Evictor,
    FailedError,
    PostponedError,
    UnsettledError,
)
from trimtab.control.disruption.moving import Mover
from trimtab.control.disruption.replacing import Replacer
from trimtab.control.disruption.surging import Surges
from trimtab.control.loop_events import RemovalEnded, RemovalStarted
from trimtab.control.state.group_cache import GroupCache
from trimtab.control.state.store import StateStore
from trimtab.control.state.timers import TimerTracker
from trimtab.model.cluster import marks
from trimtab.model.cluster.pods import Pod
from trimtab.model.errors import KubeError
from trimtab.model.groups import InstanceState
from trimtab.model.plan import Removal, Step
from trimtab.model.policy import Reason
from trimtab.model.snapshot import Disruption, Snapshot
from trimtab.planning.disruption.validation import recheck
from trimtab.planning.drainability.blockers import must_move

# With more destinations than this, taking them one at a time is too slow, and the scheduler chooses.
_MOST_STEERED_DESTINATIONS = 200
_CONCURRENT_CALLS = 16


class Phase(StrEnum):
    """Two of these leave a record on the node, from which the next leader knows whether to undo or to finish."""

    # The disruption is stored on the Lease, where rate budgets count it.
    RECORDING = auto()
    # New nodes become ready, and the moves are checked against them.
    REPLACING = auto()
    # The node gets its taint and its record. From here on, the janitor undoes a removal that was cut short.
    TAINTING = auto()
    # The node's pods are read afresh, and must all still have somewhere to go.
    VALIDATING = auto()
    # Where moves are steered, pods are evicted for one destination at a time.
    MOVING = auto()
    EVICTING = auto()
    EVICTING_DAEMONS = auto()
    # Other controllers may hold the node for a while, by an annotation.
    DELAYING = auto()
    # The record comes to say `drained`. From here on, a removal that was cut short is resumed.
    COMMITTING = auto()
    TERMINATING = auto()


_Phases = Mapping[Phase, Callable[[], Awaitable[object]]]


@dataclass
class Remover:
    """Starts removals, and holds what they share."""

    context: LoopContext
    group_cache: GroupCache
    store: StateStore
    timers: TimerTracker
    replacer: Replacer
    snapshot: Callable[[], Snapshot]
    # The nodes that the cloud is taking, which are the evacuator's to drain.
    interrupted: dict[str, Reason]

    def __post_init__(self) -> None:
        self.turns = asyncio.Semaphore(_CONCURRENT_CALLS)
        self.chosen: dict[str, Reason] = {}
        self.departing: Mapping[str, Reason] = ChainMap(self.interrupted, self.chosen)
        # Chosen nodes that were interrupted since. What becomes of them is no longer their removal's doing.
        self.taken_over: set[str] = set()
        self.surges = Surges(self.context, self.store, self.departing)
        self.evictor = Evictor(self.context, self.surges)
        self.reserved = self.replacer.reserved

    def start(self, steps: Sequence[Step], *, steered: bool = False, resumed: bool = False) -> None:
        """The steps are checked together. Their nodes count as going, against budgets too, from this moment."""
        removals = [removal for step in steps for removal in step.remove]
        for removal in removals:
            self.chosen[removal.name] = removal.reason
            self.context.report(RemovalStarted(removal=removal))
            if self.group_cache.policy_of(removal.group) and not resumed:
                # Under its source's name, since a made group may be deleted while this still counts against a rate.
                group = self.group_cache.ruled_by(removal.group)
                self.store.state.disruptions.append(Disruption(self.context.now(), group, removal.reason))
        moves = {key: node for step in steps for key, node in step.moves.items()}
        merged = Step(
            remove=tuple(removals),
            add=tuple(node for step in steps for node in step.add),
            moves=moves,
            keep_clear=frozenset(name for step in steps for name in step.keep_clear),
        )
        self.context.spawn(_Operation(self, merged, steered=steered, resumed=resumed).run())

    def resume(self, name: str, member: Member | None, record: marks.Record) -> None:
        """A drained node's instance may have been told to terminate. Removal is idempotent, so finishing is safe."""
        if member is None or member.instance.state is InstanceState.DELETING or member.group.listed.unknown:
            return
        if self.context.now() >= self.timers.retry_at(name) and not self.context.removals_stopped():
            reason = next((reason for reason in Reason if reason == record.reason), Reason.EMPTY)
            removal = Removal(name=name, group=member.group.name, reason=reason, detail="it was drained already")
            self.start([Step(remove=(removal,))], resumed=True)

    def overtook(self, snapshot: Snapshot) -> bool:
        """Whether removals have started since the snapshot, so that its plan's budgets and limits are out of date."""
        return not self.chosen.keys() <= snapshot.history.departing.keys()


class _Operation:
    """Nodes that were planned together. They go through the first phases together, and the rest each at its pace."""

    def __init__(self, remover: Remover, step: Step, *, steered: bool, resumed: bool) -> None:
        self._remover = remover
        self._context = remover.context
        self._steered = steered
        self._resumed = resumed
        self._going = {removal.name: removal for removal in step.remove}
        self._phase: dict[str, Phase] = {}
        self._moves: Mapping[str, str] = step.moves
        # By node, as last validated.
        self._pods: dict[str, Sequence[Pod]] = {}
        self._mover = Mover(remover.context, remover.evictor, remover.reserved, self._replan, step.keep_clear)
        self._reservations = remover.replacer.reserve(step)
        self._replacements = {new.name: self._reservations[new.name] for new in step.add}
        self._replaced = False

    def _shared_phases(self) -> _Phases:
        return {
            Phase.RECORDING: self._remover.store.save,
            Phase.REPLACING: self._replace,
            Phase.TAINTING: self._taint_all,
            Phase.VALIDATING: self._validate,
        }

    def _own_phases(self, drain: Drain) -> _Phases:
        return {
            Phase.MOVING: partial(self._wait_for_mover, drain.name),
            Phase.EVICTING: drain.evict_pods,
            Phase.EVICTING_DAEMONS: drain.evict_daemons,
            Phase.DELAYING: drain.wait_out_delays,
            Phase.COMMITTING: drain.commit,
            Phase.TERMINATING: drain.terminate,
        }

    async def run(self) -> None:
        try:
            for phase, carry_out in self._shared_phases().items():
                self._phase = dict.fromkeys(self._going, phase)
                await carry_out()
            await self._drain_all()
        except (CalledOffError, KubeError) as error:
            await asyncio.gather(*(self._end(name, error) for name in list(self._going)))
        finally:
            for name in self._going:
                del self._remover.chosen[name]
                self._remover.taken_over.discard(name)
            self._remover.replacer.release(self._reservations)
            self._context.wake(urgent=True)

    async def _drain_all(self) -> None:
        remover, drains = self._remover, []
        await remover.replacer.open_up(self._replacements)
        if self._steered and len(set(self._moves.values())) <= _MOST_STEERED_DESTINATIONS:
            self._mover.load([pod for name in self._going for pod in self._pods[name]], self._moves)
        for name, removal in self._going.items():
            known = {pod.uid for pod in self._pods[name]}
            drains.append(Drain(self._context, remover.group_cache, remover.evictor, removal, known))
            remover.timers.note_moves(removal)
        # One drain's fault must not cut the others short, so it is raised only once all have ended.
        for outcome in await asyncio.gather(self._mover.run(), *map(self._drain, drains), return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _drain(self, drain: Drain) -> None:
        try:
            for phase, carry_out in self._own_phases(drain).items():
                # Planning the moves again may have ended it.
                if drain.name in self._going:
                    self._phase[drain.name] = phase
                    await carry_out()
        except (CalledOffError, UnsettledError, KubeError) as error:
            await self._end(drain.name, error)
        else:
            await self._end(drain.name, None)

    async def _replace(self) -> None:
        if self._replacements:
            real_names = await self._remover.replacer.wait_for(self._replacements, self._going.values())
            self._moves = {key: real_names.get(node, node) for key, node in self._moves.items()}
            self._replaced = True
            await self._recheck({name: self._cached(name) for name in self._going})

    async def _taint_all(self) -> None:
        await asyncio.gather(*map(self._taint, list(self._going)))
        await asyncio.sleep(self._context.settings.node_delete_delay_after_taint)

    async def _taint(self, name: str) -> None:
        context, reason = self._context, self._going[name].reason
        cordon = context.settings.cordon_node_before_terminating
        try:
            async with self._remover.turns:
                await context.edit(name, lambda current: marks.departing(current, context.now(), reason, cordon=cordon))
        except KubeError as error:
            await self._end(name, FailedError(f"it could not be tainted: {error}"))

    async def _validate(self) -> None:
        async def read(name: str) -> None:
            async with self._remover.turns:
                self._pods[name] = await self._context.runtime.call(self._context.cluster.pods_on, name)

        await asyncio.gather(*map(read, self._going))
        if (sizing := self._context.sizing).sizes().proved:
            await self._context.runtime.call(sizing.confirm, [pod for name in self._going for pod in self._pods[name]])
        await self._recheck({name: self._pods[name] for name in self._going})

    async def _wait_for_mover(self, name: str) -> None:
        while not self._mover.is_done_with(name):
            await self._context.change()

    async def _replan(self, moves: Mapping[str, str]) -> Mapping[str, str]:
        self._moves = moves
        unfinished = [name for name in self._going if not self._mover.is_done_with(name)]
        with contextlib.suppress(CalledOffError):
            await self._recheck({name: self._cached(name) for name in unfinished})
        return self._moves

    async def _recheck(self, pods: Mapping[str, Sequence[Pod]]) -> None:
        """Mends the moves of these nodes' pods, and ends the removal of any node that may no longer go."""
        context = self._context
        if stopped := context.removals_stopped():
            raise CalledOffError(stopped)
        removals = [self._going[name] for name in pods]
        arguments = self._remover.snapshot(), context.settings, context.now(), removals, pods, self._moves
        self._moves, objections = await context.runtime.call(recheck, *arguments)
        await asyncio.gather(*(self._end(name, CalledOffError(why)) for name, why in objections.items()))

    async def _end(self, name: str, error: Exception | None) -> None:
        removal, timers = self._going.pop(name, None), self._remover.timers
        if removal is None:
            return
        phase = self._phase.pop(name)
        if name in self._remover.taken_over or (error and name in self._remover.interrupted):
            del self._remover.chosen[name]
            self._remover.taken_over.discard(name)
            return
        try:
            returns = error is not None and self._returns_to_service(name, error)
            if returns:
                await self._context.try_edit(name, marks.staying)
        finally:
            del self._remover.chosen[name]
            self._remover.taken_over.discard(name)
        postponed = isinstance(error, PostponedError) and not returns
        called_off = postponed or type(error) is CalledOffError
        timers.note_removal(removal, failed=error is not None and not called_off, called_off=called_off)
        if error and self._replaced and not postponed:
            timers.rest_consolidation(removal.group, f"node {name} stayed although its replacement had come: {error}")
        self._context.report(RemovalEnded(removal=removal, phase=phase, error=str(error) if error else None))
        self._context.wake(urgent=True)

    def _returns_to_service(self, name: str, error: Exception) -> bool:
        """A drained node is not lightly put back: an earlier try may have told its instance to terminate."""
        if isinstance(error, UnsettledError):
            return False
        if isinstance(error, FailedError) or not (self._resumed or isinstance(error, PostponedError)):
            return True
        occupied = any(must_move(pod, self._context.settings) for pod in self._cached(name))
        return occupied or self._remover.timers.is_long_called_off(name)

    def _cached(self, name: str) -> Sequence[Pod]:
        return self._context.cluster.view().load(name).pods
