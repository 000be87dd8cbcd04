"""Drains a node that the cloud is taking, and gives its instance back before the deadline.

All of it follows from the notice and from what is on the node, so the next leader simply starts again.
"""

import asyncio
import contextlib
import math
from collections.abc import Sequence
from typing import NamedTuple

from trimtab.clusterstate.state import DecisionTime
from trimtab.control.disruption.draining import Drain, grace_of
from trimtab.control.disruption.removing import Remover
from trimtab.control.disruption.surging import Hold
from trimtab.control.loop_events import Evacuated, EvictionForced, RemovalEnded, RemovalStarted, Trouble
from trimtab.control.provisioning.arrivals import Arrival
from trimtab.control.state.notices import NoticeTracker
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import Marks, Taint
from trimtab.model.cluster.pods import Pod
from trimtab.model.errors import KubeError, ProviderError
from trimtab.model.groups import InstanceState
from trimtab.model.notices import Notice
from trimtab.model.plan import Plan, Removal
from trimtab.planning.drainability.blockers import Blockers, is_long_terminating, must_move, opts_out
from trimtab.planning.drainability.last_replicas import LastReplicas

# Kept for giving the instance back: time for a busy provider, or for a new leader to take over.
_GIVE_BACK_SECONDS = 20
_RETRY_SECONDS = 1
_LONGEST_RETRY = 30


class _Schedule(NamedTuple):
    """Infinite where the notice has no deadline."""

    give_back_at: float
    # However long a pod's grace period is, it takes no more than this from the wait for a PodDisruptionBudget.
    longest_stop: float

    @classmethod
    def of(cls, notice: Notice) -> "_Schedule":
        if notice.deadline is None:
            return cls(math.inf, 0)
        warning = max(notice.deadline - notice.at, 0)
        margin = min(_GIVE_BACK_SECONDS, warning / 4)
        return cls(notice.deadline - margin, (warning - margin) / 2)

    def seconds_left(self, now: float, least: float) -> float | None:
        return None if self.give_back_at == math.inf else max(self.give_back_at - now, least)

    def last_call(self, grace: float) -> float:
        return self.give_back_at - min(max(grace, 2 * _RETRY_SECONDS), self.longest_stop)


class _WithdrawnError(Exception):
    """The node is gone, or the notice no longer stands."""


class Evacuator:
    def __init__(self, remover: Remover, tracker: NoticeTracker) -> None:
        self.remover, self.tracker = remover, tracker
        self._running: set[str] = set()
        # By interrupted node, the nodes that were first bought for its pods.
        self._awaited: dict[str, list[Arrival]] = {}
        # Pods that wait for room no longer: by the last plan a node has some, or others took what was bought for them.
        self.have_room: frozenset[str] = frozenset()
        self._blockers: tuple[object, Blockers] | None = None

    def follow(self, plan: Plan) -> None:
        there = self.remover.context.cluster.view().nodes
        booting = {reservation.node for reservation in plan.reservations.values()}
        usable = (key for key, node in plan.evacuation.moves.items() if node in there and node not in booting)
        self._awaited = {each.name: self._first_replacements(each.name) for each in plan.evacuation.remove}
        served = {name for name, nodes in self._awaited.items() if nodes and all(a.released_at for a in nodes)}
        # A second purchase would hardly come in time, and only a pending pod can compete for the room that there is.
        overtaken = (pod.key for each in plan.evacuation.remove if each.name in served for pod in each.pods)
        self.have_room = frozenset(usable).union(plan.evacuation.moves.keys() & set(overtaken))
        for removal in plan.evacuation.remove:
            if removal.name not in self._running and removal.name in self.tracker.interrupted:
                self._running.add(removal.name)
                if removal.name in self.remover.chosen and not self.tracker.was_removed(removal.name):
                    self.remover.taken_over.add(removal.name)
                self.remover.context.spawn(self._see_through(removal.name, _Evacuation(self, removal)))

    def _first_replacements(self, name: str) -> list[Arrival]:
        """Or the present ones, if any of the first has failed to come."""
        coming, first = self.remover.replacer.arrivals.by_key.values(), self._awaited.get(name, [])
        if first and all(each.released_at or each in coming for each in first):
            return first
        return [each for each in coming if any(pod.node == name for pod in each.reservation.movers)]

    def would_be_refused(self, pod: Pod) -> bool:
        """By the cache. In a large reclaim, asking in vain for every pod would leave no time for the rest."""
        context, view = self.remover.context, self.remover.context.cluster.view()
        if self._blockers is None or self._blockers[0] is not view.disruption_budgets:
            self._blockers = view.disruption_budgets, Blockers(view, context.settings, DecisionTime(context.now()))
        return pod.ready and any(budget.allowed < 1 for budget in self._blockers[1].budgets_of(pod))

    async def _see_through(self, name: str, evacuation: "_Evacuation") -> None:
        try:
            await evacuation.run()
        finally:
            self._running.discard(name)


class _Evacuation:
    def __init__(self, evacuator: Evacuator, removal: Removal) -> None:
        self._evacuator, self._removal, self._name = evacuator, removal, removal.name
        self._remover, self._tracker = evacuator.remover, evacuator.tracker
        self._context = evacuator.remover.context
        self._began = self._context.now()
        self._asked: set[str] = set()
        self._left: Sequence[Pod] = removal.pods
        # The cloud tells of trimtab's own removals too. All that is left then is to release any hook that holds it.
        self._drained = self._ended = self._tracker.was_removed(self._name)

    async def run(self) -> None:
        context = self._context
        with contextlib.suppress(_WithdrawnError):
            if not self._drained:
                context.report(RemovalStarted(removal=self._removal))
                await self._drain()
                await self._evict_daemons()
            await self._give_back()
            while self._notice():
                await context.change()
        # The janitor lifts the marks of a node that stays.
        member = self._tracker.members.get(self._name)
        stays = member is not None and member.instance.state is not InstanceState.DELETING
        if not (stays or self._drained):
            context.report(Evacuated(node=self._name, left=tuple(self._left)))
        self._end("its notice no longer stands" if stays else None)
        context.wake(urgent=True)

    async def _drain(self) -> None:
        context = self._context
        # A pod that the scheduler had already chosen the node for may land just after the cordon.
        settled_at = self._began + context.settings.node_delete_delay_after_taint
        while True:
            schedule = _Schedule.of(self._notice())
            await self._mark()
            pods = self._occupants(context.cluster.view().load(self._name).pods)
            if not pods and context.now() >= settled_at:
                with contextlib.suppress(KubeError):
                    pods = self._occupants(await context.runtime.call(context.cluster.pods_on, self._name))
                    if not pods:
                        break
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(schedule.seconds_left(context.now(), _RETRY_SECONDS)):
                    await asyncio.gather(*(self._send_off(pod, schedule) for pod in self._untold(pods)))
            self._left = self._untold(pods)
            if context.now() >= schedule.give_back_at:
                break
            # A drain with no deadline can be refused for ever.
            patience = (context.now() - self._began) / 60 if schedule.give_back_at == math.inf else 0
            await asyncio.sleep(min(max(patience, _RETRY_SECONDS), _LONGEST_RETRY))
        self._drained = True
        context.report(Evacuated(node=self._name, left=tuple(self._untold(pods))))

    async def _mark(self) -> None:
        context, reason = self._context, self._removal.reason
        first_seen = self._tracker.seen.get(self._name, {})

        def edit(current: Marks) -> Marks:
            return marks.interrupted(current, context.now(), reason, first_seen)

        node = context.cluster.view().nodes.get(self._name)
        if node and edit(node.marks) != node.marks:
            async with self._remover.turns:
                await context.try_edit(self._name, edit)

    async def _send_off(self, pod: Pod, schedule: _Schedule) -> None:
        context, grace = self._context, grace_of(pod, self._context.settings)
        last_call = context.now() >= schedule.last_call(grace)
        if not last_call and self._waits(pod, schedule.give_back_at - grace):
            return
        refusal = await self._remover.evictor.evict(pod, interrupted=True, last_call=last_call)
        if refusal is None:
            self._asked.add(pod.uid)
        elif last_call:
            seconds = max(min(grace, schedule.give_back_at - context.now()), 1)
            try:
                await context.write(context.cluster.delete_pod, pod, int(seconds))
            except KubeError as error:
                context.report(Trouble(source="apiCallError", message=f"could not delete pod {pod.key}: {error}"))
            else:
                self._asked.add(pod.uid)
                context.report(EvictionForced(pod=pod, why=refusal.why))

    def _waits(self, pod: Pod, must_stop_at: float) -> bool:
        """Whether evicting it now would be refused, or only stop it sooner. With no deadline, none waits for room."""
        context, surges = self._context, self._remover.surges
        timed = must_stop_at < math.inf and pod.running
        if timed and (pod.rules.owner is None or opts_out(pod, context.settings, context.now())):
            return True
        # A surge stops nothing, and holds the pod back by itself.
        is_last = LastReplicas(context.cluster.view(), None).is_last(pod)
        if is_last and (surges.is_surging(pod) or surges.hold_on(pod) is Hold.SURGE):
            return False
        needs_room = pod.ready and must_move(pod, context.settings) and not surges.is_surging(pod)
        if timed and needs_room and pod.key not in self._evacuator.have_room and context.now() < must_stop_at:
            # Room may come at any moment, and only a decision would show it.
            context.wake(urgent=True)
            return True
        return self._evacuator.would_be_refused(pod)

    async def _evict_daemons(self) -> None:
        remover, left = self._remover, _Schedule.of(self._notice()).seconds_left(self._context.now(), 0)
        drain = Drain(self._context, remover.group_cache, remover.evictor, self._removal, ())
        with contextlib.suppress(TimeoutError):
            # Half, since they matter less than having the instance given back in time.
            async with asyncio.timeout(left and left / 2):
                await drain.evict_daemons()

    async def _give_back(self) -> None:
        """Lowers the target with it, or else the group would buy a second replacement once it is gone."""
        context, pause = self._context, 0.0
        await context.try_edit(self._name, marks.drained)
        while True:
            while self._why_left_to_the_cloud(self._notice()):
                await context.change()
            group, instance = self._tracker.members[self._name]
            try:
                await self._remover.group_cache.remove(group.name, instance.id, self._veto)
            except ProviderError as error:
                message = f"could not give back the interrupted node {self._name}: {error}"
                context.report(Trouble(source="cloudProviderError", message=message))
                await asyncio.sleep(pause := min(2 * pause + _RETRY_SECONDS, _LONGEST_RETRY))
            else:
                self._end(None)
                return

    def _veto(self) -> str | None:
        self._tracker.watch()
        notice = self._tracker.interruption(self._name)
        return self._why_left_to_the_cloud(notice) if notice else "its notice no longer stands"

    def _why_left_to_the_cloud(self, notice: Notice) -> str | None:
        group, instance = self._tracker.members[self._name]
        listed = self._remover.group_cache.listed(group.name) or group.listed
        # A hook may be holding it until it is drained.
        if instance.state is InstanceState.DELETING:
            return None
        if notice.replaced:
            return "its group replaces it"
        at_minimum = "its group is at its minimum size" if listed.target <= listed.min_size else None
        return at_minimum or instance.protected or listed.cannot_shrink

    def _end(self, error: str | None) -> None:
        if not self._ended:
            self._ended = True
            self._context.report(RemovalEnded(removal=self._removal, phase="evacuating", error=error))

    def _notice(self) -> Notice:
        if notice := self._tracker.interruption(self._name):
            return notice
        raise _WithdrawnError

    def _untold(self, pods: Sequence[Pod]) -> list[Pod]:
        return [pod for pod in pods if pod.deleted is None and pod.uid not in self._asked]

    def _occupants(self, pods: Sequence[Pod]) -> list[Pod]:
        now, taint = self._context.now(), Taint(marks.TO_BE_DELETED)
        return [
            pod
            for pod in pods
            if not (pod.rules.daemon or pod.rules.mirror or is_long_terminating(pod, now))
            # A pod that tolerates every taint would come back for ever.
            and not (pod.created >= int(self._began) and any(each.tolerates(taint) for each in pod.shape.tolerations))
        ]
