"""Holds back the eviction of a workload's last ready replica until another is available, and starts that other.

Every eviction passes here, so the rule holds across all the nodes that drain at once.
"""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from enum import Enum, auto
from typing import NamedTuple

from trimtab.control.context import LoopContext
from trimtab.control.loop_events import Surged, SurgeUndone, Trouble
from trimtab.control.state.store import StateStore
from trimtab.model.cluster.objects import Deployment
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import KubeError
from trimtab.model.policy import COST_REASONS, Reason
from trimtab.model.times import format_duration
from trimtab.planning.drainability.blockers import must_move
from trimtab.planning.drainability.last_replicas import LastReplicas, by_its_job

# For so long a pod that was evicted may still look ready in the cache. A cache that lags more stops all removals.
_LAG_SECONDS = 120
# A Deployment may ask for no progress deadline, but a node is not left cordoned for ever.
_LONGEST_WAIT = 3600
_RIGHTS_SECONDS = 300
_RETRY_SECONDS = 5
# By RBAC or by an admission policy. Asking again would not help.
_REFUSALS = (400, 403, 422)


class Hold(Enum):
    # Its replacement is to be started.
    SURGE = auto()
    # Another replica is on its way.
    WAIT = auto()
    # It may not go.
    KEEP = auto()
    # No other replica came.
    FAILED = auto()


class Refusal(NamedTuple):
    """Why a pod is not on its way out. With no `hold`, a later try may succeed."""

    why: str
    hold: Hold | None = None


@dataclass
class _Wait:
    pod: Pod
    since: float
    # The cache may not show it yet.
    surged: bool = False
    # The surge proved impossible, and the pod may go without.
    waived: bool = False


@dataclass
class Surges:
    _context: LoopContext
    _store: StateStore
    _departing: Mapping[str, Reason]

    def __post_init__(self) -> None:
        # By uid.
        self._waits: dict[str, _Wait] = {}
        self._undoing: set[str] = set()
        # The pods that are being replaced for their size, on nodes that stay.
        self.resizing: set[str] = set()
        # By workload and uid, when an eviction was last asked for.
        self._evicted: dict[str, dict[str, float]] = defaultdict(dict)

    async def keep_checking_rights(self) -> None:
        context = self._context
        while True:
            with contextlib.suppress(KubeError):
                if context.settings.protect_workloads:
                    self._store.state.surge_denied = await context.write(context.cluster.surge_denied)
            await asyncio.sleep(_RIGHTS_SECONDS)

    def is_surging(self, pod: Pod) -> bool:
        return pod.rules.surging or (pod.uid in self._waits and self._waits[pod.uid].surged)

    def hold_on(self, pod: Pod) -> Hold | None:
        """As the cache has it."""
        verdict = self._judge(pod)
        return verdict.hold if isinstance(verdict, Refusal) else None

    async def release(self, pod: Pod) -> Refusal | None:
        """None means that the pod may be evicted now, and is counted as gone until `stays` is called."""
        context, verdict = self._context, self._judge(pod)
        if isinstance(verdict, Refusal):
            return await self._act_on(pod, verdict)
        self._evicted[pod.workload][pod.uid] = context.now()
        if verdict is None:
            return None
        try:
            fresh = await context.runtime.call(context.cluster.reread, verdict)
        except KubeError:
            self.stays(pod)
            raise
        if fresh and fresh.deleted is None and fresh.ready == verdict.ready:
            return None
        self.stays(pod)
        return Refusal(f"pod {verdict.key} has just changed")

    def stays(self, pod: Pod) -> None:
        self._evicted[pod.workload].pop(pod.uid, None)

    def sweep(self, view: Cluster) -> None:
        """Undoes every surge that no move accounts for: one that failed, or an earlier leader's."""
        since = self._context.now() - _LAG_SECONDS
        self._waits = {uid: wait for uid, wait in self._waits.items() if self._is_moving(wait.pod)}
        for workload, times in list(self._evicted.items()):
            self._evicted[workload] = {uid: at for uid, at in times.items() if at > since}
            if not self._evicted[workload]:
                del self._evicted[workload]
        for pod in view.surging.values():
            if not self._is_moving(pod) and pod.uid not in self._undoing and self._may_return(pod):
                self._undoing.add(pod.uid)
                self._context.spawn(self._undo_and_rest(pod))

    async def undo_all(self, *, but_on: Collection[str]) -> None:
        """On the way out."""
        pods = {wait.pod.key: wait.pod for wait in self._waits.values()} | dict(self._context.cluster.view().surging)
        returning = (pod for pod in pods.values() if self._may_return(pod) and pod.node not in but_on)
        await asyncio.gather(*map(self._undo, returning))

    def _is_moving(self, pod: Pod) -> bool:
        return pod.node in self._departing or pod.uid in self.resizing

    def _judge(self, pod: Pod) -> Refusal | Pod | None:
        """A pod is the one whose readiness the eviction relies on, and so is to be read afresh first."""
        view, settings, wait = self._context.cluster.view(), self._context.settings, self._waits.get(pod.uid)
        if not (settings.protect_workloads and must_move(pod, settings)) or (wait and wait.waived):
            return None
        if (kept := by_its_job(pod)) or pod.rules.owner is None:
            return Refusal(kept.message, Hold.KEEP) if kept and self._is_protected(pod) else None
        replicas, deployment = LastReplicas(view, self._store.state.surge_denied), view.deployment_of(pod)
        if not replicas.is_serving(pod):
            return None if pod.ready else pod
        surging, evicted, wanted = self.is_surging(pod), self._evicted.get(pod.workload, {}), replicas.wanted(pod)
        if surging and deployment and deployment.no_surge:
            return Refusal(f"{pod.workload} has changed, and {deployment.no_surge}", Hold.KEEP)
        others = [other for other in replicas.others(pod) if other.uid not in evicted]
        ready = [other for other in others if other.ready and other.node in view.nodes]
        # Of two where one is wanted, as at the end of a release, the controller is about to delete either.
        if (surging or wanted != 1) and (available := self._available(ready, deployment)):
            return available
        kept = None if surging else replicas.as_the_last(pod)
        peer_is_moving = wanted != 1 and evicted.keys() - {pod.uid}
        has_peers = bool(others) if wanted is None else wanted > 1
        if surging or ready or ((peer_is_moving or (kept and has_peers)) and not replicas.is_tied(pod)):
            return Refusal(f"it is the last available replica of {pod.workload}", Hold.WAIT)
        if kept:
            return Refusal(kept.message, Hold.KEEP) if self._is_protected(pod) else None
        return Refusal("its replacement is starting", Hold.SURGE)

    def _available(self, ready: list[Pod], deployment: Deployment | None) -> Pod | None:
        if not deployment or not deployment.min_ready_seconds:
            return next(iter(ready), None)
        latest = self._context.now() - deployment.min_ready_seconds
        return next((pod for pod in ready if pod.ready_since <= latest), None)

    def _is_protected(self, pod: Pod) -> bool:
        """Any other pod surges or waits for a fellow replica where it can, and is evicted where it cannot."""
        return self._departing.get(pod.node or "", Reason.EMPTY) in COST_REASONS and pod.rules.safe_to_evict != "true"

    async def _act_on(self, pod: Pod, refusal: Refusal) -> Refusal | None:
        if refusal.hold is Hold.KEEP:
            return refusal
        context, view = self._context, self._context.cluster.view()
        wait = self._waits.setdefault(pod.uid, _Wait(pod, context.now()))
        deployment = view.deployment_of(pod) or Deployment(name="")
        if refusal.hold is Hold.SURGE:
            try:
                await context.write(context.cluster.surge, pod, deployment)
            except KubeError as error:
                if error.status not in _REFUSALS:
                    raise
                return await self._without_a_surge(wait, f"its replacement could not be started first: {error}")
            wait.since, wait.surged = context.now(), True
            context.report(Surged(pod=pod))
            return refusal
        waited = context.now() - wait.since
        patience = min(deployment.progress_deadline_seconds, _LONGEST_WAIT) + deployment.min_ready_seconds
        if self.is_surging(pod):
            others = list(LastReplicas(view, None).others(pod))
            if not others and waited >= min(patience, context.settings.max_pod_eviction_time):
                return await self._without_a_surge(wait, "no replacement was created; a ResourceQuota may be full")
            if pod.shape.spread and waited >= patience and not any(other.node for other in others):
                return await self._without_a_surge(wait, "its spread constraints leave its replacement no node")
        if waited < patience:
            return refusal
        why = f"{refusal.why}, and no other came within {format_duration(patience)}"
        if not self.is_surging(pod) and LastReplicas(view, self._store.state.surge_denied).obstacle(pod):
            return await self._without_a_surge(wait, why)
        return Refusal(why, Hold.FAILED)

    async def _without_a_surge(self, wait: _Wait, why: str) -> Refusal | None:
        if self._is_protected(wait.pod):
            return Refusal(why, Hold.FAILED)
        if self.is_surging(wait.pod):
            # A ReplicaSet that is backing off tries again at once only for a pod of its own.
            await self._context.write(self._context.cluster.undo_surge, wait.pod)
        wait.waived = True
        return await self.release(wait.pod)

    def _may_return(self, pod: Pod) -> bool:
        """Not while its eviction may yet take effect: the ReplicaSet could meanwhile delete the replacement."""
        return pod.deleted is None and pod.uid not in self._evicted.get(pod.workload, {})

    async def _undo_and_rest(self, pod: Pod) -> None:
        try:
            await self._undo(pod)
            await asyncio.sleep(_RETRY_SECONDS)
        finally:
            self._undoing.discard(pod.uid)
            self._context.wake()

    async def _undo(self, pod: Pod) -> None:
        context = self._context
        try:
            await context.write(context.cluster.undo_surge, pod)
        except KubeError as error:
            context.report(Trouble(source="apiCallError", message=f"could not undo the surge of {pod.key}: {error}"))
        else:
            context.report(SurgeUndone(pod=pod))
