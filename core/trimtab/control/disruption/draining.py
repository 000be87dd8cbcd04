"""Takes one tainted node from its last pods to the end of its instance."""

import asyncio
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass

from trimtab.clusterstate.membership import members
from trimtab.control.context import LoopContext
from trimtab.control.disruption.surging import Hold, Refusal, Surges
from trimtab.control.loop_events import Evicted
from trimtab.control.state.group_cache import GroupCache, NoAnswerError
from trimtab.model.cluster import marks
from trimtab.model.cluster.eviction import Eviction
from trimtab.model.cluster.pods import Pod
from trimtab.model.errors import GoneError, KubeError, ProviderError, ThrottledError
from trimtab.model.groups import InstanceState
from trimtab.model.plan import Removal
from trimtab.model.settings import Settings
from trimtab.planning.disruption.candidates import by_annotations
from trimtab.planning.drainability.blockers import is_long_terminating, opts_out
from trimtab.scheduling.census import selects

_RETRY_SECONDS = 2
_DAEMON_SECONDS = 30
# However short its grace, a pod may take this long to go: a kubelet can be slow to unmount its volumes.
_LEAST_STOP_SECONDS = 1200
_CONCURRENT_EVICTIONS = 16
# The nodes of a group that was deleted are gone after this long.
_VANISHING_SECONDS = 900


class CalledOffError(Exception):
    """The node stays, because things changed."""


class FailedError(CalledOffError):
    """The node stays, because something went wrong."""


class PostponedError(CalledOffError):
    """The provider is busy. The node stays drained for the next try, so that its pods are not evicted twice."""


class UnsettledError(Exception):
    """The instance may be terminating, so the node keeps its marks until that is known."""


def why_it_stays(context: LoopContext, name: str) -> str | None:
    """The ways to stop a removal that is under way: the pause switch, a stale cache, and annotating the node."""
    node = context.cluster.view().nodes.get(name)
    kept = by_annotations(node) if node else None
    return kept.message if kept else context.removals_stopped()


def grace_of(pod: Pod, settings: Settings) -> int:
    most = settings.max_graceful_termination_sec
    return pod.rules.grace_seconds if most is None else min(pod.rules.grace_seconds, most)


def _time_to_stop(pods: Sequence[Pod], settings: Settings) -> float:
    """After this long, pods that were told to stop are stuck."""
    if settings.max_graceful_termination_sec is not None:
        return 2 * settings.max_graceful_termination_sec
    return max(_LEAST_STOP_SECONDS, *(2 * pod.rules.grace_seconds for pod in pods))


class Evictor:
    """Shared by all drains, so that together they leave the API server time for a scale-up."""

    def __init__(self, context: LoopContext, surges: Surges) -> None:
        self._context, self.surges = context, surges
        self._turns = asyncio.Semaphore(_CONCURRENT_EVICTIONS)

    async def evict(self, pod: Pod, *, interrupted: bool = False, last_call: bool = False) -> Refusal | None:
        """No pause or annotation keeps an `interrupted` pod. At its `last_call`, no other replica need be ready."""
        context = self._context
        async with self._turns:
            # A pod may opt out in the middle of a drain, and under a terminationGracePeriod it may have all along.
            objection = why_it_stays(context, pod.node or "") or opts_out(pod, context.settings, context.now())
            if objection and not interrupted:
                return Refusal(objection)
            try:
                if not last_call and (refusal := await self.surges.release(pod)):
                    return refusal
                answer = await context.write(context.cluster.evict, pod, grace_of(pod, context.settings))
            except KubeError as error:
                return Refusal(str(error))
        if answer is Eviction.BLOCKED:
            self.surges.stays(pod)
            return Refusal("a PodDisruptionBudget forbids it")
        if answer is Eviction.STARTED:
            context.report(Evicted(pod=pod, for_size=pod.uid in self.surges.resizing))
        return None


@dataclass
class Drain:
    """Its public methods are phases of a removal, which `removing` puts in order."""

    _context: LoopContext
    _group_cache: GroupCache
    _evictor: Evictor
    _removal: Removal
    # The uids of the pods that the removal was checked against.
    _known: Collection[str]

    def __post_init__(self) -> None:
        self.name = self._removal.name
        force_after = self._removal.force_after
        self._force_at = math.inf if force_after is None else self._context.now() + force_after
        self._asked: set[str] = set()

    async def evict_pods(self) -> None:
        context, settings = self._context, self._context.settings
        deadline = context.now() + settings.max_pod_eviction_time
        while pods := self._occupants(self._cached()):
            if stopped := why_it_stays(context, self.name):
                raise CalledOffError(stopped)
            # A pod that tolerates every taint can come back for ever.
            if stranger := next((pod for pod in pods if pod.uid not in self._known and pod.deleted is None), None):
                raise FailedError(f"pod {stranger.key} was scheduled onto it during the drain")
            staying = self._next_to_go([pod for pod in pods if pod.deleted is None and pod.uid not in self._asked])
            refusals = await asyncio.gather(*map(self._send_off, staying))
            # The wait for another replica has a deadline of its own.
            if not all(refusals) or (staying and all(refusal and refusal.hold for refusal in refusals)):
                deadline = context.now() + settings.max_pod_eviction_time
            for pod, refusal in zip(staying, refusals, strict=True):
                if refusal and self._force_at == math.inf:
                    self._give_up_on(pod, refusal, overdue=context.now() > deadline)
            if not staying and context.now() >= deadline + _time_to_stop(pods, settings):
                raise FailedError(f"pod {pods[0].key} has not stopped")
            await context.until(lambda: not self._occupants(self._cached()), _RETRY_SECONDS)

    def _next_to_go(self, pods: list[Pod]) -> list[Pod]:
        """Those that could still keep the node, so that the others are not evicted in vain."""
        surges = self._evictor.surges
        doubtful = [pod for pod in pods if surges.is_surging(pod) or surges.hold_on(pod) in (Hold.SURGE, Hold.KEEP)]
        if not doubtful or self._force_at < math.inf:
            return pods
        # A replacement gets no node until the pods that it must be near have left this one.
        view, first, leaders = self._context.cluster.view(), {pod.uid for pod in doubtful}, doubtful
        while terms := {term for pod in leaders for term in pod.shape.affinity}:
            leaders = [pod for pod in pods if pod.uid not in first and any(selects(t, pod.shape, view) for t in terms)]
            first.update(pod.uid for pod in leaders)
        return [pod for pod in pods if pod.uid in first]

    def _give_up_on(self, pod: Pod, refusal: Refusal, *, overdue: bool) -> None:
        """Raises, unless a later try may succeed."""
        if refusal.hold is Hold.KEEP:
            raise CalledOffError(refusal.why)
        if refusal.hold is Hold.FAILED or (overdue and not refusal.hold):
            self._context.report(Evicted(pod=pod, error=refusal.why))
            raise FailedError(f"pod {pod.key} could not be evicted: {refusal.why}")

    async def _send_off(self, pod: Pod) -> Refusal | None:
        context = self._context
        refusal: Refusal | None = None
        left = self._force_at - context.now()
        if left <= pod.rules.grace_seconds:
            try:
                await context.write(context.cluster.delete_pod, pod, int(max(left, 1)))
            except KubeError as error:
                raise FailedError(
                    f"pod {pod.key} could not be deleted at the terminationGracePeriod: {error}"
                ) from error
        else:
            refusal = await self._evictor.evict(pod)
        if refusal is None:
            self._asked.add(pod.uid)
        return refusal

    async def evict_daemons(self) -> None:
        """So that they can shut down cleanly. One that refuses, or outlasts its grace, does not keep the node."""
        settings = self._context.settings
        default = (
            settings.daemonset_eviction_for_occupied_nodes
            if self._removal.pods
            else settings.daemonset_eviction_for_empty_nodes
        )
        daemons = [pod for pod in self._cached() if pod.rules.daemon and not pod.rules.mirror and pod.deleted is None]
        chosen = [pod for pod in daemons if (default if pod.rules.evict_daemon is None else pod.rules.evict_daemon)]
        refusals = await asyncio.gather(*map(self._evictor.evict, chosen))
        going = {pod.uid for pod, refusal in zip(chosen, refusals, strict=True) if refusal is None}
        own = [pod.rules.grace_seconds for pod in chosen] if settings.max_graceful_termination_sec is None else []
        seconds = max(_DAEMON_SECONDS, min(max(own, default=0), self._force_at - self._context.now()))
        await self._context.until(lambda: going.isdisjoint(pod.uid for pod in self._cached()), seconds)

    async def wait_out_delays(self) -> None:
        def is_undelayed() -> bool:
            node = self._context.cluster.view().nodes.get(self.name)
            return not (node and any(key.startswith(marks.DELAY_DELETION_PREFIX) for key in node.annotations))

        await self._context.until(is_undelayed, self._context.settings.node_deletion_delay_timeout)

    async def commit(self) -> None:
        # The cache may be behind, and this is the last moment at which that would do no harm.
        if left := self._occupants(await self._context.runtime.call(self._context.cluster.pods_on, self.name)):
            raise FailedError(f"pod {left[0].key} is still on it")
        await self._context.edit(self.name, marks.drained)

    async def terminate(self) -> None:
        context, group_cache = self._context, self._group_cache
        member = members(group_cache.groups(), context.cluster.view().nodes).get(self.name)
        if member is None:
            raise CalledOffError("it is no longer a node of its group")
        group, instance = member.group.name, member.instance.id
        try:
            await group_cache.remove(group, instance, self._veto)
        except NoAnswerError as error:
            raise UnsettledError(str(error)) from error
        except ThrottledError as error:
            raise PostponedError(f"its provider is busy: {error}") from error
        except GoneError as error:
            # Either the instance goes with its group, or the group has only ceased to be managed.
            if not await context.until(lambda: self.name not in context.cluster.view().nodes, _VANISHING_SECONDS):
                raise FailedError(f"it runs on, in no managed group: {error}") from error
        except ProviderError as error:
            # A call can fail after it has taken effect. Pods must not come back to a machine that is terminating.
            listed = group_cache.listed(group) if await group_cache.relist(group) else None
            if listed is None or listed.unknown:
                raise UnsettledError(str(error)) from error
            if any(i.id == instance and i.state is not InstanceState.DELETING for i in listed.instances):
                raise FailedError(f"its instance could not be removed: {error}") from error
        else:
            # The node counts against its budget until the instance is seen to go.
            await group_cache.relist(group)

    def _veto(self) -> str | None:
        left = self._occupants(self._cached())
        arrived = next((pod for pod in left if pod.uid not in self._known), None)
        return f"pod {arrived.key} has arrived on it" if arrived else why_it_stays(self._context, self.name)

    def _cached(self) -> Sequence[Pod]:
        return self._context.cluster.view().load(self.name).pods

    def _occupants(self, pods: Sequence[Pod]) -> list[Pod]:
        now = self._context.now()
        return [
            pod
            for pod in pods
            if not (pod.rules.daemon or pod.rules.mirror or is_long_terminating(pod, now))
            and not (pod.deleted is not None and now >= self._force_at)
        ]
