"""Limits on the packer's work."""

import time


class OutOfTimeError(Exception):
    """The safety net caught a search that its count of work should have ended long before."""


class Effort:
    """Work is counted, so that the same problem gets the same answer on any machine.

    A unit is about one array cell visited; 100 million take about a second.
    """

    def __init__(self, units: float, seconds: float) -> None:
        self.left = units
        self._deadline = time.monotonic() + seconds

    def spend(self, units: float) -> None:
        self.left -= units
        if time.monotonic() > self._deadline:
            raise OutOfTimeError
