"""What a group's tags say of its nodes and its options. A bad tag is left out, with a note that names the fix."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from trimtab.plugin import GroupOptions, Taint, parse_resources, with_option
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
    for key, value in sorted(tags.items()):
        try:
            if key.startswith(keys.LABEL_TAGS):
                stated.labels[key.removeprefix(keys.LABEL_TAGS)] = value
            elif key.startswith(keys.TAINT_TAGS):
                stated.taints.append(_taint(key.removeprefix(keys.TAINT_TAGS), value))
            elif key.startswith(keys.RESOURCE_TAGS):
                stated.resources |= _resource(key.removeprefix(keys.RESOURCE_TAGS), value)
            elif key.startswith(keys.OPTION_TAGS):
                stated.options = with_option(stated.options, key.removeprefix(keys.OPTION_TAGS), value)
        except ValueError as error:
            stated.notes.append(f"ignored the tag {key}: {error}")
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
