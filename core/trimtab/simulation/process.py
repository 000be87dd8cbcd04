"""One life of the real controller, in a simulated world."""

from collections.abc import Sequence

from trimtab.control.context import LeaseLostError
from trimtab.control.loop import Autoscaler
from trimtab.control.loop_events import LoopEvent
from trimtab.control.ports import Observer, SizingPort
from trimtab.model.expanders import Expander
from trimtab.model.plan import Plan
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.planning.expanders import CHEAPEST
from trimtab.plugin.guards import intercepted
from trimtab.plugin.offers import offers_for
from trimtab.simulation.journal import Verb, Write
from trimtab.simulation.ports import VirtualCluster, VirtualLease, VirtualRuntime
from trimtab.simulation.world import World


class Process(Observer):
    """Starts at once, as the leader. `settings` may be replaced while it runs, as by a reload."""

    def __init__(
        self,
        world: World,
        settings: Settings,
        expanders: Sequence[Expander] = (CHEAPEST,),
        observers: Sequence[Observer] = (),
        sizing: SizingPort | None = None,
    ) -> None:
        world.processes_started += 1
        self.number = world.processes_started
        self.settings = settings
        self._world = world
        self._observers = observers
        self._runtime = VirtualRuntime(world.clock, world.random(f"process {self.number}"))
        self._cluster = VirtualCluster(world.api, world.store, world.budgets, self._record)
        self.lease = VirtualLease(world.api, self._record)
        self._controller = Autoscaler(
            cluster=self._cluster,
            provider=intercepted(world.provider, lambda verb, group, detail: self._record(Verb(verb), group, detail)),
            describe=world.describe,
            find_offers=lambda source, ask, settings: offers_for(source, ask, world.plugins, settings),
            lease=self.lease,
            runtime=self._runtime,
            settings=lambda: self.settings,
            expanders=expanders,
            observers=[self],
            queue=world.queue,
            sizing=sizing,
        )
        self._task = world.clock.spawn(self._run())

    @property
    def running(self) -> bool:
        return not (self._task.done() or self._runtime.killed)

    def terminate(self) -> None:
        """SIGTERM: it undoes its work in progress, which takes time."""
        self._controller.stop()

    def kill(self) -> None:
        """SIGKILL."""
        self._runtime.killed = True
        self._cluster.disconnect()
        self._task.cancel()

    def provider_changed(self) -> None:
        self._controller.provider_changed()

    def lose_lease(self) -> None:
        """It runs on until it notices."""
        self.lease.lost_at = self.lease.lost_at or self._world.clock.now()

    def decided(self, snapshot: Snapshot, plan: Plan, seconds: float) -> None:
        for observer in self._observers if self.running else ():
            observer.decided(snapshot, plan, seconds)

    def on_event(self, event: LoopEvent) -> None:
        for observer in self._observers if self.running else ():
            observer.on_event(event)

    async def _run(self) -> None:
        try:
            await self._controller.run()
        except LeaseLostError:
            pass
        finally:
            self._runtime.killed = True
            self._cluster.disconnect()

    def _record(self, verb: Verb, subject: str, detail: object) -> None:
        self._world.journal.record(
            Write(self._runtime.now(), self._runtime.asked_at, self.number, verb, subject, detail)
        )
