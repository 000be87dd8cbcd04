"""An asyncio loop whose time jumps to the next timer instead of waiting for it."""

import asyncio
import selectors
from collections.abc import Callable, Coroutine
from typing import Any, TypeVarTuple

Arguments = TypeVarTuple("Arguments")


class _JumpingSelector(selectors.SelectSelector):
    # Counted from zero: at Unix times, a float cannot resolve the nanosecond that asyncio allows its timers.
    elapsed = 0.0

    def select(self, timeout: float | None = None) -> list[tuple[selectors.SelectorKey, int]]:
        if timeout is None:
            raise RuntimeError("every task is waiting, and no timer is left to wake one")
        self.elapsed += timeout
        return []


class _VirtualLoop(asyncio.SelectorEventLoop):
    def __init__(self) -> None:
        self._jumping = _JumpingSelector()
        super().__init__(self._jumping)
        # There is one thread, and nothing to wake.
        self.call_soon_threadsafe = self.call_soon  # type: ignore[method-assign]

    def time(self) -> float:
        return self._jumping.elapsed


class VirtualClock:
    """Time passes only inside `run`, which raises whatever a timer or a spawned task raised."""

    def __init__(self, start: float) -> None:
        self.start = start
        self._loop = _VirtualLoop()
        self._loop.set_exception_handler(lambda _, context: self._fail(context))
        self._failure: BaseException | None = None
        # asyncio itself holds tasks only weakly.
        self._tasks: set[asyncio.Task[None]] = set()

    def now(self) -> float:
        return self.start + self._loop.time()

    def after(self, seconds: float, action: Callable[[*Arguments], object], *arguments: *Arguments) -> None:
        if seconds < float("inf"):
            self._loop.call_later(seconds, action, *arguments)

    def every(self, seconds: float, action: Callable[[], object]) -> None:
        def tick() -> None:
            action()
            self.after(seconds, tick)

        self.after(0, tick)

    def batched(self, seconds: float, action: Callable[[], object]) -> Callable[[], None]:
        """A trigger that has `action` run once, this long after the first of however many calls."""
        due = False

        def run() -> None:
            nonlocal due
            due = False
            action()

        def trigger() -> None:
            nonlocal due
            if not due:
                due = True
                self.after(seconds, run)

        return trigger

    def spawn(self, coroutine: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        task = self._loop.create_task(coroutine)
        self._tasks.add(task)
        task.add_done_callback(self._finished)
        return task

    def run(self, seconds: float) -> None:
        end = self._loop.call_later(seconds, self._loop.stop)
        self._loop.run_forever()
        end.cancel()
        if failure := self._failure:
            self._failure = None
            raise failure

    def close(self) -> None:
        while tasks := asyncio.all_tasks(self._loop):
            for task in tasks:
                task.cancel()
            self._loop.call_soon(self._loop.stop)
            self._loop.run_forever()
        self._loop.close()

    def _finished(self, task: asyncio.Task[None]) -> None:
        self._tasks.discard(task)
        if not task.cancelled():
            task.result()

    def _fail(self, context: dict[str, Any]) -> None:
        self._failure = self._failure or context.get("exception") or RuntimeError(context["message"])
        self._loop.stop()
