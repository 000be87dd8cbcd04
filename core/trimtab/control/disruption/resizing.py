"""Replaces the pods that right-sizing cannot resize in place, each once the plan has room for its replacement."""

import asyncio
from dataclasses import dataclass

from trimtab.control.context import LoopContext
from trimtab.control.disruption.draining import Evictor, why_it_stays
from trimtab.control.disruption.surging import Hold, Refusal
from trimtab.control.loop_events import Trouble
from trimtab.control.ports import MoveEnd
from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import Plan
from trimtab.model.times import format_duration

_RETRY_SECONDS = 1
# Often enough that an alert on errors stays up.
_COMPLAIN_EVERY = 300


@dataclass
class Resizer:
    _context: LoopContext
    _evictor: Evictor

    def __post_init__(self) -> None:
        self._moving = self._evictor.surges.resizing
        # By uid, since when a node has been on its way.
        self._waiting: dict[str, float] = {}
        self._quiet_until = 0.0

    def note_plan(self, plan: Plan) -> None:
        context, now = self._context, self._context.now()
        self._complain(now)
        waited, self._waiting = self._waiting, {}
        # Time for one launch to fail, and another to succeed.
        patience = 2 * context.settings.max_node_provision_time
        for move in plan.size_moves:
            pod = move.pod
            if pod.uid in self._moving:
                continue
            if move.obstacle:
                context.sizing.ended(pod, MoveEnd.HELD, move.obstacle)
            elif move.has_room:
                self._moving.add(pod.uid)
                context.spawn(self._move(pod))
            elif now - self._waiting.setdefault(pod.uid, waited.get(pod.uid, now)) > patience:
                context.sizing.ended(pod, MoveEnd.FAILED, f"no node with room came in {format_duration(patience)}")

    def _complain(self, now: float) -> None:
        if now >= self._quiet_until and (problem := self._context.sizing.sizes().problem):
            self._quiet_until = now + _COMPLAIN_EVERY
            self._context.report(Trouble(source="apiCallError", message=problem))

    async def _move(self, pod: Pod) -> None:
        context, end, why = self._context, MoveEnd.FAILED, "its move was cut short"
        try:
            if objection := await context.runtime.call(context.sizing.begin, pod):
                end, why = MoveEnd.HELD, objection
            elif refusal := await self._evict(pod):
                passing = refusal.hold is not Hold.FAILED and not self._evictor.surges.is_surging(pod)
                end, why = MoveEnd.HELD if passing else MoveEnd.FAILED, refusal.why
            else:
                end, why = MoveEnd.EVICTED, ""
        finally:
            # From here on, the janitor undoes a surge that came to nothing.
            self._moving.discard(pod.uid)
            context.sizing.ended(pod, end, why)
            context.wake()

    async def _evict(self, pod: Pod) -> Refusal | None:
        """Only a surge is waited for. After any other refusal, a later plan and a later dry run decide again."""
        context, node = self._context, pod.node or ""
        deadline = context.now() + context.settings.max_pod_eviction_time
        while (current := context.cluster.view().find(pod.key, pod.node)) and current.uid == pod.uid:
            refusal = await self._evictor.evict(current)
            if refusal is None or refusal.hold in (Hold.KEEP, Hold.FAILED):
                return refusal
            if refusal.hold:
                # The wait for its replacement has a deadline of its own.
                deadline = context.now() + context.settings.max_pod_eviction_time
            if not self._evictor.surges.is_surging(current) or why_it_stays(context, node) or context.now() > deadline:
                return refusal
            await asyncio.sleep(_RETRY_SECONDS)
        return Refusal("it has gone")
