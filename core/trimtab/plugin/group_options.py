"""Cluster Autoscaler's options for one group, which every provider keeps under the same names."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import replace
from typing import Any

from trimtab.model.groups import GroupOptions
from trimtab.model.times import parse_duration


def with_option(options: GroupOptions, name: str, text: str) -> GroupOptions:
    """With one more set, such as `scaledownunneededtime` to `10m`. Raises ValueError, which names the fix."""
    if name not in _OPTIONS:
        raise ValueError(f"there is no such option; use one of {', '.join(_OPTIONS)}")
    field, parse = _OPTIONS[name]
    return replace(options, **{field: parse(text.strip().lower())})


def _share(text: str) -> float:
    with suppress(ValueError):
        if 0 <= float(text) <= 1:
            return float(text)
    raise ValueError(f"{text!r} is not a share from 0 to 1; write it like 0.5")


def _duration(text: str) -> float:
    seconds = parse_duration(text)
    if seconds < 0:
        raise ValueError(f"{text!r} is negative; write it like 10m")
    return seconds


def _switch(text: str) -> bool:
    if text not in ("true", "t", "1", "false", "f", "0"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text in ("true", "t", "1")


_OPTIONS: Mapping[str, tuple[str, Callable[[str], Any]]] = {
    "scaledownutilizationthreshold": ("utilization_threshold", _share),
    "scaledowngpuutilizationthreshold": ("gpu_utilization_threshold", _share),
    "scaledownunneededtime": ("unneeded_time", _duration),
    "scaledownunreadytime": ("unready_time", _duration),
    "ignoredaemonsetsutilization": ("ignore_daemonsets_utilization", _switch),
    "maxnodeprovisiontime": ("max_provision_time", _duration),
    "maxnodestartuptime": ("max_startup_time", _duration),
}
