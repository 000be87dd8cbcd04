"""A MIG's own options, from the `autoscaling_options` variable of its kube-env."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any

import structlog

from trimtab.plugin import GroupOptions, parse_duration

log = structlog.get_logger()

METADATA_KEY = "autoscaling_options"


def _share(text: str) -> float:
    if not 0 <= (share := float(text)) <= 1:
        raise ValueError
    return share


def _duration(text: str) -> float:
    if (seconds := parse_duration(text)) < 0:
        raise ValueError
    return seconds


_EXPECTED: dict[object, str] = {_share: "a number from 0 to 1", _duration: "a duration such as 10m"}
_OPTIONS: dict[str, tuple[str, Callable[[str], float]]] = {
    "scaledownutilizationthreshold": ("utilization_threshold", _share),
    "scaledowngpuutilizationthreshold": ("gpu_utilization_threshold", _share),
    "scaledownunneededtime": ("unneeded_time", _duration),
    "scaledownunreadytime": ("unready_time", _duration),
    "maxnodeprovisiontime": ("max_provision_time", _duration),
}


# Cached so that a bad value is one warning, not one a cycle.
@lru_cache(maxsize=4096)
def parse_options(group: str, text: str) -> GroupOptions:
    fields: dict[str, Any] = {}
    for part in filter(str.strip, text.split(",")):
        name, _, value = map(str.strip, part.partition("="))
        if name not in _OPTIONS:
            log.warning("Ignoring an unknown autoscaling option", group=group, option=name, known=list(_OPTIONS))
            continue
        field, parse = _OPTIONS[name]
        try:
            fields[field] = parse(value)
        except ValueError:
            log.warning(
                "Ignoring a bad autoscaling option", group=group, option=name, value=value, expected=_EXPECTED[parse]
            )
    return GroupOptions(**fields)
