"""Background work that nobody has to wait for."""

import threading
import time
from collections.abc import Callable, Hashable


class BackgroundReads:
    """Runs at most one job for each key, each on a daemon thread, so that a hung one holds up no other, nor exit."""

    def __init__(self) -> None:
        self._progress = threading.Condition()
        self._running: dict[Hashable, float] = {}

    def start(self, key: Hashable, job: Callable[[], None]) -> None:
        with self._progress:
            if key in self._running:
                return
            self._running[key] = time.monotonic()
        threading.Thread(target=self._run, args=(key, job), name="gce-read", daemon=True).start()

    def running_for(self, key: Hashable) -> float:
        now = time.monotonic()
        with self._progress:
            return now - self._running.get(key, now)

    def wait_for_progress(self, patience: float) -> bool:
        """Whether a job ended within that many seconds. False at once if none is running."""
        with self._progress:
            return bool(self._running) and self._progress.wait(patience)

    def _run(self, key: Hashable, job: Callable[[], None]) -> None:
        try:
            job()
        finally:
            with self._progress:
                del self._running[key]
                self._progress.notify_all()
