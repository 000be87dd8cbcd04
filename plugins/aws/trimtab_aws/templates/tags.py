"""What a group's tags say of its nodes and its options. A bad tag is left out, with a note that names the fix."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from trimtab.plugin import GroupOptions, Taint, parse_duration, parse_resources
from trimtab_aws import keys

_EFFECTS = ("NoSchedule", "NoExecute", "PreferNoSchedule")


@dataclass
class Stated:
    labels: dict[str, str] = field(default_factory=dict)
    taints: list[Taint] = field(default_factory=list)
    resources: dict[str, int] = field(default_factory=dict)
    options: GroupOptions = field(default_factory=GroupOptions)
    notes: list[str] = field(default_factory=list)


def read_tags(tags: Mapping[str, str]) -> Stated:
    stated = Stated()
    options: dict[str, Any] = {}
    for key, value in sorted(tags.items()):
        try:
            if key.startswith(keys.LABEL_TAGS):
                stated.labels[key.removeprefix(keys.LABEL_TAGS)] = value
            elif key.startswith(keys.TAINT_TAGS):
                stated.taints.append(_taint(key.removeprefix(keys.TAINT_TAGS), value))
            elif key.startswith(keys.RESOURCE_TAGS):
                stated.resources |= _resource(key.removeprefix(keys.RESOURCE_TAGS), value)
            elif key.startswith(keys.OPTION_TAGS):
                options |= _option(key.removeprefix(keys.OPTION_TAGS), value)
        except ValueError as error:
            stated.notes.append(f"ignored the tag {key}: {error}")
    stated.options = GroupOptions(**options)
    return stated


def _taint(key: str, text: str) -> Taint:
    value, colon, effect = text.rpartition(":")
    if not colon or effect not in _EFFECTS:
        raise ValueError(f"{text!r} is not VALUE:EFFECT; write it like true:NoSchedule, or :NoSchedule for no value")
    return Taint(key, value, effect)


def _resource(name: str, text: str) -> Mapping[str, int]:
    resources = parse_resources({name: text})
    if resources[name] < 0:
        raise ValueError(f"{text!r} is negative; write what one node offers")
    return resources


def _option(name: str, text: str) -> dict[str, object]:
    if name not in _OPTIONS:
        raise ValueError(f"there is no such option; use one of {', '.join(_OPTIONS)}")
    option, parse = _OPTIONS[name]
    return {option: parse(text.strip())}


def _fraction(text: str) -> float:
    try:
        if 0 <= float(text) <= 1:
            return float(text)
    except ValueError:
        pass
    raise ValueError(f"{text!r} is not a fraction from 0 to 1; write it like 0.5")


def _duration(text: str) -> float:
    seconds = parse_duration(text)
    if seconds < 0:
        raise ValueError(f"{text!r} is negative; write it like 10m")
    return seconds


def _switch(text: str) -> bool:
    if text.lower() not in ("true", "t", "1", "false", "f", "0"):
        raise ValueError(f"{text!r} is neither true nor false")
    return text.lower() in ("true", "t", "1")


_OPTIONS: Mapping[str, tuple[str, Callable[[str], object]]] = {
    "scaledownutilizationthreshold": ("utilization_threshold", _fraction),
    "scaledowngpuutilizationthreshold": ("gpu_utilization_threshold", _fraction),
    "scaledownunneededtime": ("unneeded_time", _duration),
    "scaledownunreadytime": ("unready_time", _duration),
    "ignoredaemonsetsutilization": ("ignore_daemonsets_utilization", _switch),
    "maxnodeprovisiontime": ("max_provision_time", _duration),
}
