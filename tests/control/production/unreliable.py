"""A plugin that puts faults in front of the Cluster API provider.

The file $FAULT names the present one. When a fault strikes, a file of its name appears beside that.
"""

import os
import time
from dataclasses import replace
from pathlib import Path

from trimtab.plugin import hookimpl
from trimtab_clusterapi import hooks


@hookimpl
def trimtab_providers():
    [real] = hooks.trimtab_providers()
    return [replace(real, name="unreliable", connect=lambda context: Unreliable(real.connect(context)))]


class Unreliable:
    def __init__(self, real):
        self._real = real
        self.remove, self.give_up = real.remove, real.give_up

    def groups(self):
        groups = [replace(group, provider="unreliable") for group in self._real.groups()]
        match _strike("groups"):
            case "returns nothing":
                return None
            case "returns words":
                return ["workers"]
            case "returns impossible groups":
                return [replace(group, target=-3, max_size="ten", instances=None) for group in groups]
        return groups

    def grow(self, group, by):
        fault = _strike("grow")
        self._real.grow(group, by)
        if fault == "works but raises":
            raise ConnectionResetError("the answer was lost")


def _strike(method):
    """Hangs for as long as the fault lasts, or raises, or returns the fault for the caller to play."""
    switch = Path(os.environ["FAULT"])
    where, _, fault = switch.read_text().partition(" ")
    if where != method:
        return None
    switch.with_name(f"{where} {fault}").touch()
    while fault == "hangs" and switch.read_text():
        time.sleep(0.05)
    if fault == "raises":
        raise ZeroDivisionError("a bug in the plugin")
    return fault
