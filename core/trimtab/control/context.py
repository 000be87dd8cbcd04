"""What every part of the loop shares: the ports, a way to wait for change, and the one door for writes."""

import asyncio
import math
from collections.abc import Callable, Coroutine, Mapping, Sequence
from typing import Any, ParamSpec, TypeVar

import structlog

from trimtab.control.loop_events import LoopEvent, Trouble
from trimtab.control.ports import ClusterPort, LeasePort, Observer, Runtime, SizingPort
from trimtab.model.cluster.nodes import Marks, Node
from trimtab.model.errors import KubeError, TrimtabError
from trimtab.model.settings import Settings

log = structlog.get_logger()

P = ParamSpec("P")
T = TypeVar("T")

PAUSE = "trimtab.dev/paused"


def why_paused(annotations: Mapping[str, str]) -> str | None:
    """In an incident, any value but a plain no is taken as a yes."""
    if annotations.get(PAUSE, "false").lower() in ("false", "no", "off", "0"):
        return None
    return f"disruption is paused by the annotation {PAUSE} on the Lease"


class LeaseLostError(TrimtabError):
    def __init__(self) -> None:
        super().__init__("this process lost its lease, and stops so that the new leader acts alone")


class LoopContext:
    def __init__(
        self,
        cluster: ClusterPort,
        lease: LeasePort,
        runtime: Runtime,
        settings: Callable[[], Settings],
        observers: Sequence[Observer],
        sizing: SizingPort | None = None,
    ) -> None:
        self.sizing = sizing or SizingPort()
        self.cluster, self.lease, self.runtime, self.observers = cluster, lease, runtime, observers
        self.now = runtime.now
        self._settings = settings
        # Something has happened that the next decision should not wait a scan interval for.
        self.urgent = False
        # A node is about to be taken, so the decision does not wait for more pods or for the scheduler either.
        self.emergency = False
        self._waiters: dict[asyncio.Future[None], None] = {}
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._writes: dict[asyncio.Task[Any], None] = {}

    @property
    def settings(self) -> Settings:
        return self._settings()

    def removals_stopped(self) -> str | None:
        return why_paused(self.lease.annotations()) or self.cluster.stale()

    def report(self, event: LoopEvent) -> None:
        for observer in self.observers:
            observer.on_event(event)

    def wake(self, *, urgent: bool = False) -> None:
        self.urgent |= urgent
        for waiter in self._waiters:
            if not waiter.done():
                waiter.set_result(None)

    async def change(self, deadline: float = math.inf) -> None:
        """Wait until the cluster, the groups or the loop's own state may have changed, or until the deadline."""
        loop = asyncio.get_running_loop()
        waiter = loop.create_future()
        self._waiters[waiter] = None
        # The extra millisecond keeps a float's rounding from waking it just short of the deadline.
        seconds = None if deadline == math.inf else max(deadline - self.now(), 0) + 0.001
        try:
            await asyncio.wait([waiter], timeout=seconds)
        finally:
            del self._waiters[waiter]

    async def until(self, condition: Callable[[], object], seconds: float) -> bool:
        deadline = self.now() + seconds
        while not condition():
            if self.now() >= deadline:
                return False
            await self.change(deadline)
        return True

    async def write(self, blocking: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Cancelling the caller does not cancel the write, whose end `settle` can then wait for."""

        def guarded() -> T:
            if not self.lease.held():
                raise LeaseLostError
            return blocking(*args, **kwargs)

        task = asyncio.create_task(self.runtime.call(guarded))
        self._writes[task] = None
        task.add_done_callback(self._written)
        return await asyncio.shield(task)

    async def edit(self, node: str, edit: Callable[[Marks], Marks]) -> Node | None:
        return await self.write(self.cluster.edit_node, node, edit)

    async def try_edit(self, node: str, edit: Callable[[Marks], Marks]) -> bool:
        """For marks that nothing depends on, and for lifting marks, which the janitor will try again."""
        try:
            await self.edit(node, edit)
        except KubeError as error:
            self.report(Trouble(source="apiCallError", message=f"could not update node {node}: {error}"))
            return False
        return True

    def spawn(self, work: Coroutine[Any, Any, object]) -> asyncio.Task[None]:
        """Run in the background. A failure is reported and ends only that work."""
        task = asyncio.create_task(self._outlive(work))
        self._tasks[task] = None
        task.add_done_callback(self._tasks.pop)
        task.add_done_callback(lambda _: work.close())
        return task

    def cancel_work(self) -> None:
        for task in self._tasks:
            task.cancel()

    async def settle(self, seconds: float) -> None:
        if self._writes:
            await asyncio.wait(list(self._writes), timeout=seconds)

    async def _outlive(self, work: Coroutine[Any, Any, object]) -> None:
        try:
            await work
        except LeaseLostError:
            self.wake()
        except Exception as error:
            log.exception("Background work failed")
            self.report(Trouble(source="internalError", message=f"{type(error).__name__}: {error}"))

    def _written(self, task: asyncio.Task[Any]) -> None:
        del self._writes[task]
        if not task.cancelled():
            task.exception()  # Its caller may be gone, and asyncio complains of a failure that nobody has seen.
