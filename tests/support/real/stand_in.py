"""What every stand-in for a controller needs: watches, timers, and one thread to act on."""

import itertools
import threading
import time
from collections.abc import Callable
from functools import partial
from heapq import heappop, heappush
from typing import Self

from tests.support.real.api import Api, ApiError, Json, ignoring

# No answer, a conflict, or a server that is starting: its first moments can refuse even the administrator.
_PASSING = (0, 401, 403, 409, 429, 500, 503, 504)


class StandIn:
    """Runs inside a `with`. All its work is done on one thread, so handlers need no locks.

    It outlasts a restart of the API server. A failure in the background is raised on leaving the `with`.
    """

    def __init__(self) -> None:
        self._due: list[tuple[float, int, Callable[[], object]]] = []
        self._order = itertools.count()
        self._wake = threading.Condition()
        self._stopped = threading.Event()
        self._failures: list[Exception] = []
        self._worker = threading.Thread(target=self._work, daemon=True)

    def __enter__(self) -> Self:
        self._worker.start()
        return self

    def __exit__(self, *_: object) -> None:
        with self._wake:
            self._stopped.set()
            self._wake.notify()
        self._worker.join()
        if self._failures:
            raise self._failures[0]

    def after(self, seconds: float, task: Callable[[], object]) -> None:
        """Run a task later, from any thread. It is run again after a conflict or an outage, and dropped on a 404."""
        with self._wake:
            heappush(self._due, (time.monotonic() + seconds, next(self._order), task))
            self._wake.notify()

    def follow(self, api: Api, path: str, changed: Callable[[Json], object]) -> None:
        """Call `changed` with each object of a collection, now and whenever it changes or goes.

        A deletion during an outage is missed.
        """
        threading.Thread(target=self._watch, args=(api, path, changed), daemon=True).start()

    def _watch(self, api: Api, path: str, changed: Callable[[Json], object]) -> None:
        while not self._stopped.is_set():
            try:
                for obj in api.follow(path):
                    if self._stopped.is_set():
                        return
                    self.after(0, partial(changed, obj))
            except ApiError as error:
                if error.status not in _PASSING:
                    self._failures.append(error)
                    return
                self._stopped.wait(0.2)

    def _work(self) -> None:
        while task := self._next_task():
            try:
                with ignoring(404):
                    task()
            except Exception as error:
                if isinstance(error, ApiError) and error.status in _PASSING:
                    self.after(0.1, task)
                else:
                    self._failures.append(error)

    def _next_task(self) -> Callable[[], object] | None:
        with self._wake:
            while not self._stopped.is_set():
                wait = self._due[0][0] - time.monotonic() if self._due else None
                if wait is not None and wait <= 0:
                    return heappop(self._due)[-1]
                self._wake.wait(wait)
        return None
