"""When to decide: soon after a pod turns unschedulable, at each scan if anything changed, and otherwise never."""

import math
from collections.abc import Mapping

from trimtab.control.context import LoopContext
from trimtab.model.cluster.view import Cluster
from trimtab.model.plan import Plan
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot

# Pods come in bursts, and pack better together. A batch closes when none has come for a moment, or when it is old.
_BATCH_QUIET = 1.0
_BATCH_LONGEST = 5.0
_SHORTEST_REST = 0.2


class Pacer:
    def __init__(self, context: LoopContext) -> None:
        self._context = context
        self.deciding = False
        self._last: tuple[Snapshot, Settings, Plan] | None = None
        self._rested_at = self._ended_at = self._next_scan = 0.0
        self._seen: set[str] = set()
        self._unbound: object = None
        self._view, self._bound = Cluster(), 0
        self._refill_at = math.inf
        # When its first and its latest pod came.
        self._batch: tuple[float, float] | None = None

    def watch(self, view: Cluster) -> None:
        if view.unbound is not self._unbound:
            self._unbound = view.unbound
            waiting = {pod.uid for pod in view.unbound.values() if pod.unschedulable and not pod.rules.daemon}
            if waiting - self._seen:
                self._extend_batch()
            self._seen = waiting
        old, self._view = self._view, view
        if _are_new(view.provisioning_requests, old.provisioning_requests) or _are_new(view.buffers, old.buffers):
            self._extend_batch()
        if view.provisioning_requests and _are_new(view.pod_templates, old.pod_templates):
            self._extend_batch()
        # A pod that takes a buffer's room is never unschedulable, and the refill must not wait for a scan.
        if view.buffers and view.loads is not old.loads:
            before, self._bound = self._bound, sum(len(load.pods) for load in view.loads.values())
            if self._bound > before:
                self._refill_at = min(self._refill_at, self._context.now() + _BATCH_QUIET)

    def _extend_batch(self) -> None:
        now = self._context.now()
        self._batch = self._batch[0] if self._batch else now, now

    def due(self, *, settling: bool) -> float:
        """When to decide next. A scan gives way to a batch that is still filling, and for a while to a release."""
        if self._last is None:
            return 0
        if self._context.emergency:
            return self._ended_at + _SHORTEST_REST
        if self._batch:
            first, latest = self._batch
            return max(min(latest + _BATCH_QUIET, first + _BATCH_LONGEST), self._rested_at)
        if settling:
            return self._next_scan + self._context.settings.scan_interval
        outdated_at = 0 if self._context.urgent else min(self._last[2].valid_until, self._refill_at)
        return min(max(outdated_at, self._rested_at), self._next_scan)

    def begin(self) -> None:
        self.deciding = True
        self._batch, self._refill_at = None, math.inf
        self._context.urgent = self._context.emergency = False

    def end(self) -> None:
        self.deciding, self._ended_at = False, self._context.now()
        self._next_scan = self._context.now() + self._context.settings.scan_interval
        self._context.wake()

    def stands(self, snapshot: Snapshot, settings: Settings, now: float) -> Plan | None:
        """The last plan, if deciding again would only repeat it."""
        if self._last is None:
            return None
        old, old_settings, plan = self._last
        same = old.cluster is snapshot.cluster and old.groups is snapshot.groups and old_settings is settings
        same = same and old.offers is snapshot.offers and old.assumptions == snapshot.assumptions
        return plan if same and old.history == snapshot.history and now < plan.valid_until else None

    def decided(self, snapshot: Snapshot, settings: Settings, plan: Plan) -> None:
        self._last, now = (snapshot, settings, plan), self._context.now()
        # However busy the cluster, the loop gets time for its other work.
        self._rested_at = now + min(max(now - plan.now, _SHORTEST_REST), 1)


def _are_new(objects: Mapping[str, object], before: Mapping[str, object]) -> bool:
    return objects is not before and not objects.keys() <= before.keys()
