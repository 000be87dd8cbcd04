"""Runs the search for savings and replacements beside the loop, so that pending pods never wait for it."""

import math
from collections.abc import Sequence

from msgspec.structs import replace

from trimtab.control.disruption.removing import Remover
from trimtab.model.expanders import Expander
from trimtab.model.plan import Cause, Kept, Plan
from trimtab.planning.decide import decide

# Searching while pods are still coming and going moves some of them twice, so it waits for a lull, but not for long.
_LULL_SECONDS = 15
_LULLS_WAITED = 4
# It takes no more than a tenth of the time.
_REST_FACTOR = 9


class Searcher:
    def __init__(self, remover: Remover, expanders: Sequence[Expander]) -> None:
        self._remover = remover
        self._context = remover.context
        self._expanders = expanders
        self._wanted_since: float | None = None
        self._considered: Plan | None = None
        self.running = False
        self._rested_at = 0.0
        # When the last search's outcome could change with time alone, as when a surge is no longer recent.
        self._outdated_at = math.inf
        # Counts the plans that launched nodes, which may have used up limits that a search was counting on.
        self._launches = 0
        self._reasons: dict[str, Kept] = {}
        # In a large cluster, a round of searches goes on until it has reached every node.
        self._weighed: frozenset[str] = frozenset()

    def note_plan(self, plan: Plan) -> None:
        self._launches += bool(plan.launches)
        if not any(kept.cause is Cause.DEFERRED for kept in plan.kept.values()):
            self._wanted_since, self._outdated_at = None, math.inf
        elif self._wanted_since is None and (self._considered is None or plan.now != self._considered.now):
            self._wanted_since = self._context.now()
        self._considered = plan

    def completed(self, plan: Plan) -> Plan:
        """The plan, with the last search's reasons for the nodes that it left to the next."""
        known = {
            name: self._reasons[name]
            for name, k in plan.kept.items()
            if k.cause is Cause.DEFERRED and name in self._reasons
        }
        return replace(plan, kept={**plan.kept, **known}) if known else plan

    def step(self) -> float:
        """Returns when to be called again, should nothing change."""
        if self._context.now() >= self._outdated_at:
            self._wanted_since, self._outdated_at = self._wanted_since or self._outdated_at, math.inf
        if self.running or (self._wanted_since is None and not self._weighed):
            return self._outdated_at
        lull = min([_LULL_SECONDS, *(policy.consolidate_after for policy in self._context.settings.policies)])
        quiet_at = self._remover.timers.last_pod_change + lull
        due = max(min(quiet_at, (self._wanted_since or 0) + _LULLS_WAITED * lull), self._rested_at)
        if self._context.now() < due:
            return due
        # What has changed since a round began calls for another after it.
        self._wanted_since, self.running = self._wanted_since if self._weighed else None, True
        self._context.spawn(self._search())
        return math.inf

    async def _search(self) -> None:
        context, launches, began = self._context, self._launches, self._context.now()
        try:
            snapshot = self._remover.snapshot()
            snapshot = replace(snapshot, history=replace(snapshot.history, weighed_in_vain=self._weighed))
            plan = await context.runtime.call(decide, snapshot, context.settings, began, self._expanders)
            self._reasons, self._outdated_at = dict(plan.kept), plan.valid_until
            self._weighed = _carried_over(plan, self._weighed)
            limits_used = launches != self._launches and any(step.add for step in plan.steps)
            if limits_used or self._takes_promised_room(plan) or self._remover.overtook(snapshot):
                self._wanted_since = began
            elif plan.steps:
                self._remover.timers.note_outlay(plan)
                self._remover.start(plan.steps, steered=context.settings.steer)
        finally:
            self.running, self._rested_at = False, context.now() + max(_REST_FACTOR * (context.now() - began), 1)
            context.wake()

    def _takes_promised_room(self, plan: Plan) -> bool:
        """A request may have been told since that its room is there."""
        batches = self._considered.batches.values() if self._considered else ()
        return any(removal.name in batch.nodes for batch in batches for removal in plan.remove)


def _carried_over(plan: Plan, before: frozenset[str]) -> frozenset[str]:
    """The nodes that the round's next search skips. With none, the round is over."""
    in_vain = frozenset(name for name, kept in plan.kept.items() if kept.cause is Cause.NO_SAVING)
    unfinished = any(kept.cause is Cause.DEFERRED for kept in plan.kept.values())
    return before | in_vain if unfinished and in_vain - before else frozenset()
