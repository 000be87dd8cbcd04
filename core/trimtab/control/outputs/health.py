"""Whether the loop is alive, by Cluster Autoscaler's three deadlines."""

import time
from collections.abc import Callable
from dataclasses import dataclass

from trimtab.control.loop_events import LoopEvent, Trouble
from trimtab.control.ports import Observer
from trimtab.model.plan import Plan
from trimtab.model.snapshot import Snapshot
from trimtab.model.times import format_duration


@dataclass(kw_only=True)
class Liveness(Observer):
    """Healthy until `start`, since a standby has no loop."""

    max_inactivity: float
    max_failing_time: float
    max_startup_time: float
    clock: Callable[[], float] = time.monotonic
    _started: float | None = None
    _decided: float | None = None
    _troubled: float = float("-inf")

    def start(self) -> None:
        self._started = self.clock()

    def decided(self, snapshot: Snapshot, plan: Plan, seconds: float) -> None:
        self._decided = self.clock()

    def on_event(self, event: LoopEvent) -> None:
        # A loop that fails is still turning, and gets the longer deadline.
        if isinstance(event, Trouble):
            self._troubled = self.clock()

    def problem(self) -> str | None:
        now = self.clock()
        if self._decided is None:
            late = self._started is not None and now - self._started > self.max_startup_time
            return f"no first decision within {format_duration(self.max_startup_time)}" if late else None
        if now - max(self._decided, self._troubled) > self.max_inactivity:
            return f"the loop has not run for {format_duration(self.max_inactivity)}"
        if now - self._decided > self.max_failing_time:
            return f"no decision has succeeded for {format_duration(self.max_failing_time)}"
        return None
