"""Real time, and real threads."""

import asyncio
import threading
import time
from collections.abc import Callable
from concurrent.futures import Future
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


class ThreadRuntime:
    """A thread for each call, not a pool: a call that hangs takes no other's turn and does not hold up the exit."""

    def now(self) -> float:
        return time.time()

    async def call(self, blocking: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        future: Future[T] = Future()

        def work() -> None:
            if future.set_running_or_notify_cancel():
                try:
                    future.set_result(blocking(*args, **kwargs))
                except Exception as error:
                    future.set_exception(error)

        threading.Thread(target=work, daemon=True).start()
        return await asyncio.wrap_future(future)
