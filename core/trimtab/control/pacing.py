"""When to decide: soon after a pod turns unschedulable, at each scan if anything changed, and otherwise never."""

import math

from trimtab.model.cluster.view import Cluster
from trimtab.model.plan import Plan
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot

# Pods come in bursts, and pack better together. A batch closes when none has come for a moment, or when it is old.
_BATCH_QUIET = 1.0
_BATCH_LONGEST = 5.0


class Pacer:
    def __init__(self) -> None:
        self._last: tuple[Snapshot, Settings, Plan] | None = None
        self._rested_at = 0.0
        self._seen: set[str] = set()
        self._unbound: object = None
        self._batch: tuple[float, float] | None = None

    def watch(self, view: Cluster, now: float) -> None:
        if view.unbound is not self._unbound:
            self._unbound = view.unbound
            waiting = {pod.uid for pod in view.unbound.values() if pod.unschedulable and not pod.rules.daemon}
            if waiting - self._seen:
                self._batch = self._batch[0] if self._batch else now, now
            self._seen = waiting

    def due(self, *, urgent: bool, settling: bool) -> float:
        """When the next decision is due, scans aside."""
        if self._last is None:
            return 0
        if self._batch:
            first, latest = self._batch
            return max(min(latest + _BATCH_QUIET, first + _BATCH_LONGEST), self._rested_at)
        return math.inf if settling else max(0 if urgent else self._last[2].valid_until, self._rested_at)

    @property
    def batching(self) -> bool:
        return self._batch is not None

    def stands(self, snapshot: Snapshot, settings: Settings, now: float) -> Plan | None:
        """The last plan, if deciding again would only repeat it."""
        if self._last is None:
            return None
        old, old_settings, plan = self._last
        same = old.cluster is snapshot.cluster and old.groups is snapshot.groups and old_settings is settings
        return plan if same and old.history == snapshot.history and now < plan.valid_until else None

    def starting(self) -> None:
        self._batch = None

    def decided(self, snapshot: Snapshot, settings: Settings, plan: Plan, now: float) -> None:
        self._last = snapshot, settings, plan
        # However busy the cluster, the loop gets time for its other work.
        self._rested_at = now + min(max(now - plan.now, 0.2), 1)
