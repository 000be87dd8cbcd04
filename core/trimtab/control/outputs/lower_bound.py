"""Keeps a recent lower bound on the cluster's cost. Proving one takes seconds, so it is done seldom, and aside."""

import threading
import time
from collections.abc import Callable

import structlog

from trimtab.control.ports import Observer
from trimtab.model.plan import Plan
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot

log = structlog.get_logger()

_FIRST_AFTER = 60
_INTERVAL = 300


class LowerBound(Observer):
    def __init__(self, settings: Callable[[], Settings], clock: Callable[[], float] = time.monotonic) -> None:
        self.value: float | None = None
        self._settings = settings
        self._clock = clock
        self._due: float | None = None
        self._proven_for: float | None = None
        self._thread: threading.Thread | None = None

    def decided(self, snapshot: Snapshot, plan: Plan, seconds: float) -> None:
        now = self._clock()
        if self._due is None:
            self._due = now + _FIRST_AFTER
        # A scale-up has first call on the CPU, unless the cluster is never without one.
        patience = _INTERVAL if plan.launches or plan.reservations else 0
        if now < self._due + patience or plan.now == self._proven_for or (self._thread and self._thread.is_alive()):
            return
        self._due, self._proven_for = now + _INTERVAL, plan.now
        self._thread = threading.Thread(target=self._prove, args=(snapshot, plan), name="lower-bound", daemon=True)
        self._thread.start()

    def _prove(self, snapshot: Snapshot, plan: Plan) -> None:
        # Imported here because start-up should not wait for the solver.
        from trimtab.planning.lower_bound import with_lower_bound

        try:
            self.value = with_lower_bound(plan, snapshot, self._settings()).lower_bound
        except Exception:
            self.value = None
            log.exception("The lower bound on cost could not be worked out")
