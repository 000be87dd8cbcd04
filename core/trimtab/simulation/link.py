"""The way to a server, and how it can go wrong."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

from trimtab.simulation.clock import VirtualClock


class Stall(BaseException):
    """Stands for blocking, which one thread cannot do: the runtime catches it, and makes the call again later.

    It is no Exception, so that the handlers between the two let it through.
    """

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds


class Link:
    def __init__(self, clock: VirtualClock, error: Callable[[str], Exception]) -> None:
        self._clock = clock
        self._error = error
        self._down_until = self._hanging_until = self._lossy_until = 0.0

    def cut(self, seconds: float) -> None:
        """Requests fail, and change nothing."""
        self._down_until = self._clock.now() + seconds

    def hang(self, seconds: float) -> None:
        """Requests block, and then take effect, however late."""
        self._hanging_until = self._clock.now() + seconds

    def lose_replies(self, seconds: float) -> None:
        """Requests take effect, and seem to fail."""
        self._lossy_until = self._clock.now() + seconds

    @property
    def up(self) -> bool:
        return self._clock.now() >= max(self._down_until, self._hanging_until)

    @contextmanager
    def request(self) -> Iterator[None]:
        now = self._clock.now()
        if now < self._hanging_until:
            raise Stall(self._hanging_until - now)
        if now < self._down_until:
            raise self._error("connection refused")
        yield
        if now < self._lossy_until:
            raise self._error("connection reset before the reply")
