"""The size that trimtab's own webhook gives a pod as it is created."""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

from trimtab.model.quantity import MEMORY, Resources
from trimtab.rightsizing.advice.admission import Admission, QuotaRoom
from trimtab.rightsizing.advice.recommender import Note
from trimtab.rightsizing.advice.sizing import resized
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import RESOURCES, InitContainer, SizedContainer, SizedPod, Vpa
from trimtab.rightsizing.usage.histogram import DAY
from trimtab.rightsizing.usage.history import NO_PEAK, Peaks

_SLIGHT = 0.01


class Past(NamedTuple):
    """What a VPA's checkpoints show."""

    peaks: Peaks
    # By container, the seconds from its first sample to its last.
    spans: Mapping[str, float]


def at_birth(
    pod: SizedPod, vpa: Vpa, index: WorkloadIndex, past: Past, has_node: Callable[[Resources], bool]
) -> Sequence[SizedContainer]:
    """In the order of `pod.as_template()`. Sizing the result again changes nothing.

    `has_node` says whether some node could hold the pod at a size. It is asked only if the pod grows.
    """
    pod = pod.as_template()
    if pod.has_pod_resources:
        return pod.containers
    admission = QuotaRoom(index).for_template(vpa.target, pod)
    targets = {each.name: _target(each, vpa, past) for each in pod.containers if each.name in vpa.advice}
    containers = _settled(pod, targets, vpa, admission, past.peaks)
    needs = {resource: pod.request(resource, containers) for resource in RESOURCES}
    if any(needs[r] > pod.request(r, pod.containers) for r in RESOURCES) and not has_node(needs):
        cuts = {c.name: _only_below(targets[c.name], c) for c in pod.containers if c.name in targets}
        containers = _settled(pod, cuts, vpa, admission, past.peaks)
        # A policy's minimum, or a limit's floor, can turn a cut into growth.
        if any(pod.request(r, containers) > pod.request(r, pod.containers) for r in RESOURCES):
            return pod.containers
    return containers


def _settled(
    pod: SizedPod, targets: Mapping[str, Resources], vpa: Vpa, admission: Admission, peaks: Peaks
) -> Sequence[SizedContainer]:
    """A search within a namespace's bounds can stop a millicore short, and a second look must not add that."""
    sizing = resized(pod, targets, vpa, admission, peaks)
    changes = pod.request_changes(sizing.containers)
    is_slight = all(abs(new - old) < _SLIGHT * old for _, _, old, new in changes)
    return pod.containers if sizing.held_by and is_slight else sizing.containers


def _target(container: SizedContainer, vpa: Vpa, past: Past) -> Resources:
    target = vpa.advice[container.name].target
    is_unsure = any(c.type == Note.LITTLE_HISTORY and c.status == "True" for c in vpa.conditions)
    if not (is_unsure or past.spans.get(container.name, DAY) < DAY or isinstance(container, InitContainer)):
        return target
    # One that dies as it starts would never gather enough history.
    ran_out = past.peaks.get((container.name, MEMORY), NO_PEAK).ran_out
    return {MEMORY: target[MEMORY]} if ran_out and target.get(MEMORY, 0) > container.requests.get(MEMORY, 0) else {}


def _only_below(target: Resources, container: SizedContainer) -> Resources:
    return {resource: amount for resource, amount in target.items() if amount < container.requests.get(resource, 0)}
