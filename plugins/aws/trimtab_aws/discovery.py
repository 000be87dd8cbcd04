"""Which groups to manage: `--nodes` and `--node-group-auto-discovery`, as Cluster Autoscaler reads them."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from trimtab.plugin import InputError, ProviderConfig

_NODES = re.compile(r"(\d{1,9}):(\d{1,9}):(.+)")
_BY_TAG = "asg:tag="


@dataclass(frozen=True)
class Discovery:
    # The least and most nodes of each group that was named.
    named: Mapping[str, tuple[int, int]]
    # A group must have every one of these tags. An empty value stands for any.
    tags: Mapping[str, str]
    cluster_name: str = ""
    installation: str = ""


def parse_discovery(config: ProviderConfig) -> Discovery:
    named: dict[str, tuple[int, int]] = {}
    for name, bounds in map(_named, config.nodes):
        if named.setdefault(name, bounds) != bounds:
            raise InputError(f"--nodes: {name} is given twice, with different sizes. Keep one of the two.")
    tags: dict[str, str] = {}
    for key, value in (tag for text in config.node_group_auto_discovery for tag in _tags(text)):
        tags[key] = tags.get(key) or value
        if value and value != tags[key]:
            raise InputError(
                f"--node-group-auto-discovery: a group must match every tag, and none can have both {key}={tags[key]} "
                f"and {key}={value}. Keep one of the two."
            )
    return Discovery(named=named, tags=tags, cluster_name=config.cluster_name, installation=config.installation)


def _named(text: str) -> tuple[str, tuple[int, int]]:
    match = _NODES.fullmatch(text)
    if not match:
        raise InputError(f"--nodes: {text!r} is not MIN:MAX:ASG_NAME. Write it like 0:10:workers.")
    least, most = int(match[1]), int(match[2])
    if least > most:
        raise InputError(f"--nodes: in {text!r} the minimum is above the maximum. Write {most}:{least}:{match[3]}.")
    return match[3], (least, most)


def _tags(text: str) -> list[tuple[str, str]]:
    pairs = [item.partition("=") for item in text.removeprefix(_BY_TAG).split(",")]
    if not text.startswith(_BY_TAG) or not all(key.strip() for key, _, _ in pairs):
        raise InputError(
            f"--node-group-auto-discovery: {text!r} is not a list of tags. Write it like {_BY_TAG}KEY1,KEY2=VALUE."
        )
    return [(key.strip(), value.strip()) for key, _, value in pairs]
