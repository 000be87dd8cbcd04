"""Reads what users write on a group: its bounds, its options and the description of its nodes."""

import re
from collections.abc import Callable, Mapping
from functools import partial
from typing import TypeVar

from trimtab.plugin import GroupOptions, Taint, parse_resources, with_option
from trimtab_clusterapi.keys import CAPACITY_PREFIX, Keys

T = TypeVar("T")

KUBELET_MAX_PODS = 110
_QUANTITIES = {"cpu": "cpu", "memory": "memory", "ephemeral-disk": "ephemeral-storage"}
_TAINT = re.compile(r"([\w./-]+)(?:=([\w.-]*))?:(NoSchedule|PreferNoSchedule|NoExecute)")


class GroupAnnotations:
    """Methods raise ValueError, naming the annotation and the fix. What they can do without goes in `ignored`."""

    def __init__(self, annotations: Mapping[str, str], keys: Keys) -> None:
        self._annotations = annotations
        self._keys = keys
        self.ignored: list[str] = []

    def bounds(self) -> tuple[int, int]:
        low, high = (self._read(key, _count) or 0 for key in (self._keys.min_size, self._keys.max_size))
        if low > high:
            raise ValueError(f"annotation {self._keys.max_size}: the maximum is {high}; set it to at least {low}")
        return low, high

    def options(self) -> GroupOptions:
        options, prefix = GroupOptions(), self._keys.options_prefix
        for key, text in self._annotations.items():
            if key.startswith(prefix) and text.strip():
                try:
                    options = with_option(options, key.removeprefix(prefix), text)
                except ValueError as error:
                    self.ignored.append(f"annotation {key}: {error}")
        return options

    def resources(self) -> dict[str, int]:
        stated = {"pods": self._capacity("maxPods", _count) or KUBELET_MAX_PODS}
        for suffix, resource in _QUANTITIES.items():
            if amount := self._capacity(suffix, partial(_amount, resource)):
                stated[resource] = amount
        gpu_type, gpus = self._capacity("gpu-type", str), self._capacity("gpu-count", _count)
        if gpu_type and gpus:
            stated[gpu_type] = gpus
        elif gpus and not self._capacity("dra-driver", str):
            self.ignored.append(f"annotation {CAPACITY_PREFIX}gpu-count: add gpu-type, such as nvidia.com/gpu")
        return stated

    def dra_gpus(self) -> dict[str, int]:
        driver, gpus = self._capacity("dra-driver", str), self._capacity("gpu-count", _count)
        if driver and not gpus:
            self.ignored.append(f"annotation {CAPACITY_PREFIX}dra-driver: add gpu-count, such as 1")
        return {driver: gpus} if driver and gpus else {}

    def labels(self) -> dict[str, str]:
        return self._capacity("labels", _pairs) or {}

    def taints(self) -> list[Taint]:
        taints = []
        for entry in self._capacity("taints", _entries) or ():
            if match := _TAINT.fullmatch(entry):
                taints.append(Taint(*match.groups("")))
            else:
                self.ignored.append(f"annotation {CAPACITY_PREFIX}taints: write {entry!r} like key=value:NoSchedule")
        return taints

    def volume_limits(self) -> dict[str, int]:
        """A limit of 0 means none."""
        limits = self._capacity("csi-driver", lambda text: {name: _count(n) for name, n in _pairs(text).items()})
        return {driver: limit for driver, limit in (limits or {}).items() if limit}

    def _capacity(self, suffix: str, parse: Callable[[str], T]) -> T | None:
        return self._read(CAPACITY_PREFIX + suffix, parse)

    def _read(self, key: str, parse: Callable[[str], T]) -> T | None:
        text = self._annotations.get(key, "").strip()
        try:
            return parse(text) if text else None
        except ValueError as error:
            raise ValueError(f"annotation {key}: {error}") from error


def _count(text: str) -> int:
    if not re.fullmatch(r"\+?[0-9]{1,9}", text):
        raise ValueError(f"{text!r} is not a count; write a whole number, 0 or more")
    return int(text)


def _amount(resource: str, text: str) -> int:
    amount = parse_resources({resource: text})[resource]
    if amount < 0:
        raise ValueError(f"{text!r} is negative; remove the sign")
    return amount


def _entries(text: str) -> list[str]:
    return [entry.strip() for entry in text.split(",") if entry.strip()]


def _pairs(text: str) -> dict[str, str]:
    pairs = {}
    for entry in _entries(text):
        key, equals, value = entry.partition("=")
        if not (key and equals):
            raise ValueError(f"write {entry!r} like key=value, with commas between entries")
        pairs[key.strip()] = value.strip()
    return pairs
