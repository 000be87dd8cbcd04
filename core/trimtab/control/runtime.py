"""Real time, and real threads."""

import asyncio
import time
from collections.abc import Callable
from typing import ParamSpec, TypeVar

from trimtab.plugin.guards import in_background

P = ParamSpec("P")
T = TypeVar("T")


class ThreadRuntime:
    """A thread for each call, not a pool: a call that hangs takes no other's turn and does not hold up the exit."""

    def now(self) -> float:
        return time.time()

    async def call(self, blocking: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return await asyncio.wrap_future(in_background(lambda: blocking(*args, **kwargs)))
