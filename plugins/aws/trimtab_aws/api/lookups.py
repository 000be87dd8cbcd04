"""Facts that are fetched in the background, so that no one call to AWS can hold up the listing of every group."""

import math
import threading
from collections import deque
from collections.abc import Callable, Hashable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, Generic, TypeVar

import structlog

from trimtab.plugin import DeniedError, ProviderError

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

log = structlog.get_logger()

_THREADS = 4
_FIRST_RETRY_SECONDS = 5
_LONGEST_RETRY_SECONDS = 900


class NotYetError(ProviderError):
    """The first attempt to fetch the fact has not ended."""


@dataclass(kw_only=True)
class Background:
    """What all look-ups share."""

    clock: Callable[[], float]
    changed: Callable[[], None]
    kinds: list["Lookups[Any, Any]"] = field(default_factory=list)
    # Fetches worth a brief wait. Whoever waits for them empties the list.
    started: list[Future[None]] = field(default_factory=list)
    # Set whenever a fetch ends, and cleared by whoever has taken note.
    ended: threading.Event = field(default_factory=threading.Event)


@dataclass
class _Lookup(Generic[V]):
    # The last value that was fetched, with the time at which that fetch began.
    last: tuple[V, float] | None = None
    error: ProviderError | None = None
    failures: int = 0
    due: float = math.inf
    used: bool = True


class Lookups(Generic[K, V]):
    """One kind of fact, by key. A value outlives any failure to fetch it again.

    A new key is fetched at once. Values that are out of date are fetched again, oldest first, but no more than
    `per_minute` of them, so that the cost of a quiet cluster does not grow with the number of its groups.
    """

    def __init__(
        self,
        background: Background,
        fetch: Callable[[K], V],
        *,
        good_for: Callable[[K, V], float] = lambda key, value: math.inf,
        per_minute: int = 1,
        worth_waiting: bool = True,
        if_missing: str = "",
    ) -> None:
        """`if_missing` marks a fact that trimtab can do without, and says what happens then."""
        self._background = background
        self._fetch = fetch
        self._good_for = good_for
        self._worth_waiting = worth_waiting
        self._if_missing = if_missing
        self._warned = False
        self._entries: dict[K, _Lookup[V]] = {}
        self._renewals = deque([-math.inf] * per_minute, maxlen=per_minute)
        self._queue: deque[tuple[K, _Lookup[V], Future[None]]] = deque()
        self._threads = 0
        self._lock = threading.Lock()
        background.kinds.append(self)

    def get(self, key: K) -> V:
        return self.get_with_time(key)[0]

    def get_or(self, key: K, default: V) -> V:
        try:
            return self.get(key)
        except ProviderError:
            return default

    def get_with_time(self, key: K) -> tuple[V, float]:
        """Returns at once. With no value, it raises NotYetError or else the error of the last attempt."""
        with self._lock:
            if key not in self._entries:
                self._entries[key] = _Lookup(error=NotYetError("its details are still being read from AWS"))
                self._start(key)
            entry = self._entries[key]
            entry.used = True
            if entry.last:
                return entry.last
            assert entry.error
            # A copy, because a traceback grows each time that the same exception is raised.
            raise type(entry.error)(str(entry.error), code=entry.error.code)

    def forget_unused(self) -> None:
        """Forget what has not been asked for since the last time."""
        with self._lock:
            self._entries = {key: entry for key, entry in self._entries.items() if entry.used}
            for entry in self._entries.values():
                entry.used = False

    def renew(self) -> None:
        now = self._background.clock()
        with self._lock:
            due = [key for key, entry in self._entries.items() if entry.due <= now]
            for key in sorted(due, key=lambda key: self._entries[key].due):
                entry = self._entries[key]
                if not entry.last and not isinstance(entry.error, DeniedError):
                    # A group may be stalled for want of it, so it goes by its own back-off and not by the ration.
                    self._start(key)
                elif now - self._renewals[0] >= 60:
                    self._renewals.append(now)
                    self._start(key)

    def _start(self, key: K) -> None:
        entry, done = self._entries[key], Future[None]()
        entry.due = math.inf
        self._queue.append((key, entry, done))
        if self._worth_waiting:
            self._background.started.append(done)
        if self._threads < _THREADS:
            self._threads += 1
            # Not an executor's threads: those are joined at exit, and a call that hangs would hold the process up.
            threading.Thread(target=self._work, name="aws-lookup", daemon=True).start()

    def _work(self) -> None:
        while True:
            with self._lock:
                if not self._queue:
                    self._threads -= 1
                    return
                key, entry, done = self._queue.popleft()
            self._fill(key, entry)
            done.set_result(None)

    def _fill(self, key: K, entry: _Lookup[V]) -> None:
        began = self._background.clock()
        try:
            value = self._fetch(key)
        except ProviderError as error:
            self._failed(entry, error, began)
        except Exception as error:
            # Nothing above this thread could report it, and the group would wait for ever.
            self._failed(entry, ProviderError(f"AWS's answer was not understood: {error!r}"), began)
        else:
            with self._lock:
                news = not entry.last or entry.last[0] != value
                entry.last, entry.failures, entry.due = (value, began), 0, began + self._good_for(key, value)
            self._background.ended.set()
            if news:
                self._background.changed()

    def _failed(self, entry: _Lookup[V], error: ProviderError, began: float) -> None:
        with self._lock:
            entry.error = error
            # An optional permission is withheld on purpose, and every denial lands in someone's audit log.
            withheld = self._if_missing and isinstance(error, DeniedError)
            backoff = math.inf if withheld else _FIRST_RETRY_SECONDS * 2**entry.failures
            entry.due = began + min(backoff, _LONGEST_RETRY_SECONDS)
            entry.failures += 1
            if self._if_missing and not self._warned:
                self._warned = True
                log.warning(self._if_missing, error=str(error))
        self._background.ended.set()
