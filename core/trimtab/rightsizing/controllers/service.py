"""Runs the right-sizing controllers beside the node autoscaler, on threads of their own."""

import threading
import time
from collections.abc import Callable

import structlog

from trimtab.control.context import why_paused
from trimtab.control.loop_events import LoopEvent
from trimtab.control.ports import LeasePort
from trimtab.kube.api.client import Client
from trimtab.kube.informers.cache import Cache
from trimtab.model.cluster.view import Cluster
from trimtab.model.plan import Plan
from trimtab.model.snapshot import Snapshot
from trimtab.rightsizing.controllers.policies import PolicyController
from trimtab.rightsizing.controllers.settings import RightsizingSettings
from trimtab.rightsizing.controllers.vertical import VerticalController
from trimtab.rightsizing.sources.access import Complaints

log = structlog.get_logger()

_POLICY_RESYNC = 10
# Every HPA's status changes every 15 seconds, and each change asks for a pass.
_POLICY_PACE = 1
_FIRST_PLAN_WAIT = 60
_STOP_WAIT = 5


class Rightsizer:
    """Starts at once. As an Observer it only keeps the latest plan, for its nodes and disruption budgets."""

    def __init__(
        self, settings: RightsizingSettings, client: Client, cache: Cache, lease: LeasePort, *, dry_run: bool
    ) -> None:
        self._settings, self._lease, self._dry_run = settings, lease, dry_run
        # Its own rate limit, so that its writes never make a scale-up's wait.
        self._client = client.guarded(lambda: None if lease.held() else "this process is not the leader")
        self._latest = Snapshot(cluster=Cluster()), Plan(now=0)
        self._planned, self._policies_changed, self._stopped = threading.Event(), threading.Event(), threading.Event()
        self._vertical = VerticalController(self._client, cache, settings, self._stopped.is_set, dry_run=dry_run)
        self.sizing = self._vertical.handover
        loops = {
            self._size_pods: settings.follows_vpas,
            self._follow_policies: settings.scaling_policies,
        }
        self._threads = [
            threading.Thread(target=loop, name="right-sizing", daemon=True) for loop in loops if loops[loop]
        ]
        for thread in self._threads:
            thread.start()

    def decided(self, snapshot: Snapshot, plan: Plan, seconds: float) -> None:
        self._latest = snapshot, plan
        self._planned.set()

    def on_event(self, event: LoopEvent) -> None:
        """Nothing that the node autoscaler does changes advice."""

    def stop(self) -> None:
        """Waits a few seconds at most, while history is saved."""
        for event in (self._stopped, self._planned, self._policies_changed):
            event.set()
        deadline = time.monotonic() + _STOP_WAIT
        for thread in self._threads:
            thread.join(max(deadline - time.monotonic(), 0))

    def _size_pods(self) -> None:
        controller, complaints = self._vertical, Complaints()

        def one_pass() -> None:
            paused = bool(why_paused(self._lease.annotations()))
            controller.run(*self._latest, time.time(), paused=paused)

        # Advice given before the first plan could not be capped.
        self._planned.wait(_FIRST_PLAN_WAIT)
        while not self._stopped.is_set():
            due = time.monotonic() + self._settings.interval
            self._attempt(one_pass, "Right-sizing is held up", complaints)
            self._stopped.wait(max(due - time.monotonic(), self._settings.interval / 10))
        self._attempt(lambda: controller.finish(time.time()), "History could not be saved", complaints)

    def _follow_policies(self) -> None:
        controller = PolicyController(self._client, self._policies_changed.set, dry_run=self._dry_run)
        complaints = Complaints()
        while not self._stopped.is_set():
            self._policies_changed.clear()
            held_up = "ScalingPolicy objects are not being followed"
            self._attempt(lambda: controller.run(self._vertical.pinning), held_up, complaints)
            if not self._stopped.wait(_POLICY_PACE):
                self._policies_changed.wait(_POLICY_RESYNC)

    def _attempt(self, work: Callable[[], None], consequence: str, complaints: Complaints) -> None:
        try:
            with complaints.outliving(consequence):
                if self._lease.held():
                    work()
        except Exception as error:
            # Whatever goes wrong here, nodes must still be scaled, and the next pass may do better.
            if complaints.is_new(repr(error)):
                log.exception(consequence)
