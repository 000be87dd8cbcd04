"""Carries out steps of a plan: replacements first, a fresh check, then the drains. On failure, it is undone."""

import asyncio
import contextlib
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence

from trimtab.clusterstate.membership import members
from trimtab.clusterstate.readiness import NodeState, state_of
from trimtab.control.context import LoopContext
from trimtab.control.disruption.draining import CalledOffError, Drain, Evictor, FailedError, UnsettledError
from trimtab.control.disruption.moving import Mover
from trimtab.control.loop_events import RemovalEnded, RemovalStarted
from trimtab.control.provisioning.arrivals import Arrivals
from trimtab.control.provisioning.launching import Launcher
from trimtab.control.state.group_cache import GroupCache
from trimtab.control.state.store import StateStore
from trimtab.control.state.timers import TimerTracker
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import ZONE
from trimtab.model.cluster.pods import Pod
from trimtab.model.errors import KubeError
from trimtab.model.plan import Step
from trimtab.model.policy import Reason
from trimtab.model.snapshot import Disruption, Reservation, Snapshot
from trimtab.planning.disruption.validation import recheck
from trimtab.planning.drainability.blockers import must_move

# With more destinations than this, taking them one at a time is too slow, and the scheduler chooses.
_MOST_STEERED_DESTINATIONS = 200
_CONCURRENT_CALLS = 16


class Remover:
    def __init__(
        self,
        context: LoopContext,
        group_cache: GroupCache,
        store: StateStore,
        launcher: Launcher,
        arrivals: Arrivals,
        memory: TimerTracker,
        snapshot: Callable[[], Snapshot],
    ) -> None:
        self.context, self.group_cache, self.store, self.launcher = context, group_cache, store, launcher
        self.arrivals, self.memory, self.snapshot = arrivals, memory, snapshot
        self.evictor = Evictor(context)
        self.turns = asyncio.Semaphore(_CONCURRENT_CALLS)
        self.departing: dict[str, Reason] = {}
        # Nodes whose soft taints are a mover's to lift. The janitor lifts any other.
        self.reserved: set[str] = set()

    def start(self, steps: Sequence[Step], *, steered: bool = False, resumed: bool = False) -> None:
        """The steps are checked together. Their nodes count as going, against budgets too, from this moment."""
        removals = [removal for step in steps for removal in step.remove]
        for removal in removals:
            self.departing[removal.name] = removal.reason
            self.context.report(RemovalStarted(removal=removal))
            if self.context.settings.policy_for(removal.group) and not resumed:
                self.store.state.disruptions.append(Disruption(self.context.now(), removal.group, removal.reason))
        moves = {key: node for step in steps for key, node in step.moves.items()}
        merged = Step(remove=tuple(removals), add=tuple(node for step in steps for node in step.add), moves=moves)
        self.context.spawn(_Operation(self, merged, steered=steered, resumed=resumed).run())


class _Operation:
    def __init__(self, remover: Remover, step: Step, *, steered: bool, resumed: bool) -> None:
        self._remover, self._context, self._step, self._steered = remover, remover.context, step, steered
        self._going = {removal.name: removal for removal in step.remove}
        self._moves: Mapping[str, str] = step.moves
        self._resumed, self._replaced = resumed, False
        self._mover = Mover(remover.context, remover.evictor, remover.reserved, self._replan)
        self._reservations = self._reserve()

    async def run(self) -> None:
        try:
            await self._remover.store.save()
            if self._step.add:
                await self._replacements()
                self._replaced = True
                await self._check({name: self._context.cluster.view().load(name).pods for name in self._going})
            await asyncio.gather(*map(self._taint, list(self._going)))
            await asyncio.sleep(self._context.settings.node_delete_delay_after_taint)
            pods = dict(zip(self._going, await asyncio.gather(*map(self._read, self._going)), strict=True))
            await self._check(pods)
            await self._empty(pods)
        except (CalledOffError, KubeError) as error:
            await asyncio.gather(*(self._end(name, error) for name in list(self._going)))
        finally:
            for name in self._going:
                del self._remover.departing[name]
            for key in self._reservations.values():
                self._remover.arrivals.by_key.pop(key, None)
            self._context.wake(urgent=True)

    def _reserve(self) -> dict[str, str]:
        """Keeps the room that the pods will need, and asks for the replacements. Returns keys by planned name."""
        remover, step = self._remover, self._step
        movers: dict[str, list[Pod]] = defaultdict(list)
        for pod in (pod for removal in step.remove for pod in removal.pods if pod.key in step.moves):
            movers[step.moves[pod.key]].append(pod)
        wanted = {
            new.name: Reservation(
                group=new.group, zone=new.node.labels.get(ZONE, ""), movers=tuple(movers.pop(new.name, ()))
            )
            for new in step.add
        }
        wanted |= {name: Reservation(group="", node=name, movers=tuple(pods)) for name, pods in movers.items()}
        keys = {name: remover.arrivals.add(reservation, replaces=True) for name, reservation in wanted.items()}
        for (group, reason), count in Counter((new.group, new.reason) for new in step.add).items():
            remover.launcher.launch(group, count, reason)
        return keys

    async def _replacements(self) -> None:
        context, by_key = self._context, self._remover.arrivals.by_key
        keys = {new.name: self._reservations[new.name] for new in self._step.add}

        def nodes() -> dict[str, str]:
            """The replacements that are usable, by planned name."""
            view, found = context.cluster.view(), {}
            for planned, key in keys.items():
                if key not in by_key:
                    raise CalledOffError("a replacement did not come")
                if node := view.nodes.get(by_key[key].reservation.node or ""):
                    found[planned] = node
            known = members(self._remover.group_cache.groups(), {node.name: node for node in found.values()})
            if drifted := next((name for name, member in known.items() if member.instance.drift), None):
                self._remover.memory.rest_consolidation(f"the replacement {drifted} was drifted from the start")
                raise CalledOffError("its replacement has drifted")
            return {
                planned: node.name
                for planned, node in found.items()
                if state_of(node, known.get(node.name), context.settings, context.now()) is NodeState.READY
                and not node.cordoned
            }

        settings = context.settings
        deadline = context.now() + settings.max_node_provision_time + settings.max_node_startup_time
        while len(usable := nodes()) < len(keys):
            if reason := context.removals_stopped() or (
                context.now() >= deadline and "its replacements did not come in time"
            ):
                raise CalledOffError(reason)
            await context.change(context.now() + settings.scan_interval)
        self._moves = {key: usable.get(node, node) for key, node in self._moves.items()}

    async def _taint(self, name: str) -> None:
        context, reason = self._context, self._going[name].reason
        cordon = context.settings.cordon_node_before_terminating
        try:
            async with self._remover.turns:
                await context.edit(name, lambda current: marks.departing(current, context.now(), reason, cordon=cordon))
        except KubeError as error:
            await self._end(name, FailedError(f"it could not be tainted: {error}"))

    async def _read(self, name: str) -> Sequence[Pod]:
        async with self._remover.turns:
            return await self._context.runtime.call(self._context.cluster.pods_on, name)

    async def _check(self, pods: Mapping[str, Sequence[Pod]]) -> None:
        context = self._context
        if stopped := context.removals_stopped():
            raise CalledOffError(stopped)
        removals = [removal for name, removal in self._going.items() if name in pods]
        arguments = self._remover.snapshot(), context.settings, context.now(), removals, pods, self._moves
        self._moves, objections = await context.runtime.call(recheck, *arguments)
        await asyncio.gather(*(self._end(name, CalledOffError(why)) for name, why in objections.items()))

    async def _empty(self, pods: Mapping[str, Sequence[Pod]]) -> None:
        context, remover, mover = self._context, self._remover, self._mover
        if self._steered and len({*self._moves.values()}) <= _MOST_STEERED_DESTINATIONS:
            mover.load([pod for name in self._going for pod in pods[name]], self._moves)
        drains = {
            name: Drain(context, remover.group_cache, remover.evictor, removal, {pod.uid for pod in pods[name]})
            for name, removal in self._going.items()
        }
        for removal in self._going.values():
            remover.memory.note_moves(removal)
        # One drain's fault must not cut the others short, so it is raised only once all have ended.
        work = [mover.run(), *(self._finish(name, drain) for name, drain in drains.items())]
        for outcome in await asyncio.gather(*work, return_exceptions=True):
            if isinstance(outcome, BaseException):
                raise outcome

    async def _replan(self, moves: Mapping[str, str]) -> Mapping[str, str]:
        view, self._moves = self._context.cluster.view(), moves
        with contextlib.suppress(CalledOffError):
            await self._check(
                {name: view.load(name).pods for name in self._going if not self._mover.is_done_with(name)}
            )
        return self._moves

    async def _finish(self, name: str, drain: Drain) -> None:
        while not self._mover.is_done_with(name):
            await self._context.change()
        try:
            if name in self._going:
                await drain.run()
        except (CalledOffError, UnsettledError, KubeError) as error:
            await self._end(name, error)
        else:
            await self._end(name, None)

    def _may_stay(self, name: str, error: Exception) -> bool:
        """A removal that is resumed may already have told the instance to terminate, so it is not lightly undone."""
        if isinstance(error, UnsettledError):
            return False
        memory = self._remover.memory
        occupied = any(must_move(pod, self._context.settings) for pod in self._context.cluster.view().load(name).pods)
        return not self._resumed or occupied or isinstance(error, FailedError) or memory.is_long_called_off(name)

    async def _end(self, name: str, error: Exception | None) -> None:
        removal = self._going.pop(name, None)
        if removal is None:
            return
        try:
            if error and self._may_stay(name, error):
                await self._context.try_edit(name, marks.staying)
        finally:
            del self._remover.departing[name]
        called_off = type(error) is CalledOffError
        self._remover.memory.note_removal(removal, failed=error is not None and not called_off, called_off=called_off)
        if error and self._replaced:
            self._remover.memory.rest_consolidation(f"node {name} stayed although its replacement had come: {error}")
        self._context.report(RemovalEnded(removal=removal, error=str(error) if error else None))
        self._context.wake(urgent=True)
