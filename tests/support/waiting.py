"""Waiting for a cluster to get somewhere, or to stay where it is."""

import time
from collections.abc import Callable
from typing import TypeVar

T = TypeVar("T")


def eventually(check: Callable[[], T], what: str = "", *, timeout: float = 30, every: float = 0.1) -> T:
    """Call `check` until it returns something true, and return that. `what` completes "waited for ...".

    An AssertionError counts as "not yet", and the last one is shown if time runs out. A check that only asserts
    must end with `return True`.
    """
    deadline = time.monotonic() + timeout
    while True:
        cause = None
        try:
            if result := check():
                return result
        except AssertionError as error:
            cause = error
        if time.monotonic() > deadline:
            raise AssertionError(f"waited {timeout:g} s for {what or check.__qualname__}") from cause
        time.sleep(every)


def consistently(check: Callable[[], object], what: str = "", *, seconds: float = 2, every: float = 0.1) -> None:
    """Fail unless `check` returns something true for the whole of `seconds`."""
    deadline = time.monotonic() + seconds
    while time.monotonic() < deadline:
        assert check(), f"it stopped being true that {what or check.__qualname__}"
        time.sleep(every)
