"""A thread that writes to the API server on an observer's behalf, and whose failures stop nothing else."""

import threading
from collections.abc import Callable

import structlog

from trimtab.model.errors import KubeError

log = structlog.get_logger()

_PAUSE_AFTER_FAILURE = 5
_PAUSE_AFTER_REFUSAL = 60


class Writer:
    """Calls `step` when woken. It returns how long to pause if it wrote something, and None if there was nothing."""

    def __init__(self, what: str, needs: str, step: Callable[[], float | None]) -> None:
        self._what = what
        self._needs = needs
        self._step = step
        self._woken = threading.Event()
        self._stopped = threading.Event()
        self._last_failure: int | None = None
        self._last_words: Callable[[], None] | None = None
        self._thread = threading.Thread(target=self._run, name=what, daemon=True)
        self._thread.start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self, last_words: Callable[[], None] | None, timeout: float) -> None:
        """Has the thread run `last_words` after its current step, and waits for at most `timeout` seconds."""
        self._last_words = last_words
        self._stopped.set()
        self._woken.set()
        self._thread.join(timeout)

    def _run(self) -> None:
        while not self._stopped.is_set():
            self._woken.clear()
            if (pause := self._attempt(self._step)) is not None:
                self._stopped.wait(pause)
            elif not self._stopped.is_set():
                self._woken.wait()
        if self._last_words:
            self._attempt(self._last_words)

    def _attempt(self, write: Callable[[], float | None]) -> float | None:
        try:
            pause = write()
        except KubeError as error:
            refused = error.status == 403
            if error.status != self._last_failure:
                fix = {"missing_rule": self._needs} if refused else {}
                log.warning(f"Cannot write {self._what}; scaling goes on", error=str(error), **fix)
            self._last_failure = error.status
            return _PAUSE_AFTER_REFUSAL if refused else _PAUSE_AFTER_FAILURE
        except Exception:
            log.exception(f"Cannot write {self._what}; scaling goes on")
            return _PAUSE_AFTER_REFUSAL
        if pause is not None:
            self._last_failure = None
        return pause
