"""How fast to ask the API server, and how soon to ask again."""

import random
import threading
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from trimtab.model.errors import ignoring

T = TypeVar("T")

_CONFLICT_ATTEMPTS = 10


class RateLimit:
    """A token bucket that many threads share."""

    def __init__(self, per_second: float, burst: int) -> None:
        self._interval = 1 / per_second
        self._credit = burst / per_second
        self._paid_until = float("-inf")
        self._lock = threading.Lock()

    def reserve(self, now: float) -> float:
        """Take a turn, and return the seconds until it comes."""
        with self._lock:
            self._paid_until = max(self._paid_until, now - self._credit) + self._interval
            return max(self._paid_until - now, 0.0)

    def wait(self) -> None:
        if delay := self.reserve(time.monotonic()):
            time.sleep(delay)


def backoff(first: float, longest: float) -> Iterator[float]:
    """Delays that double, jittered so that clients which failed together do not come back together."""
    ceiling = first
    while True:
        yield random.uniform(ceiling / 2, ceiling)
        ceiling = min(ceiling * 2, longest)


def retried(attempt: Callable[[], T], statuses: tuple[int, ...], attempts: int, delays: Iterator[float]) -> T:
    for _ in range(attempts - 1):
        with ignoring(*statuses):
            return attempt()
        time.sleep(next(delays))
    return attempt()


def despite_conflicts(attempt: Callable[[], T]) -> T:
    return retried(attempt, (409,), _CONFLICT_ATTEMPTS, backoff(0.005, 0.5))
