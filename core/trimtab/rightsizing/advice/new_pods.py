"""The size that trimtab's own webhook gives a pod as it is created."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import NamedTuple

from trimtab.model.quantity import MEMORY, Resources
from trimtab.rightsizing.advice.admission import Admission, QuotaRoom
from trimtab.rightsizing.advice.floors import holding_limits, is_untried
from trimtab.rightsizing.advice.recommender import Note, is_held
from trimtab.rightsizing.advice.sizing import qos_class, resized
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import RESOURCES, InitContainer, Metered, SizedContainer, SizedPod, Vpa
from trimtab.rightsizing.usage.histogram import DAY
from trimtab.rightsizing.usage.history import NO_PEAK, Peaks

_SLIGHT = 0.01


class Past(NamedTuple):
    """What a VPA's checkpoints show."""

    peaks: Peaks
    # By container, the seconds from its first sample to its last.
    spans: Mapping[str, float]


def at_birth(
    pod: SizedPod, vpa: Vpa, index: WorkloadIndex, past: Past, has_node: Callable[[Resources], bool], now: float
) -> Sequence[SizedContainer]:
    """In the order of `pod.as_template()`. Sizing the result again changes nothing.

    `has_node` says whether some node could hold the pod at a size. It is asked only if the pod grows.
    """
    pod = pod.as_template()
    if pod.has_pod_resources or _would_meet_another_quota(pod, index):
        return pod.containers
    admission = QuotaRoom(index).for_template(vpa.target, pod)
    # The advice may be older than the HPA, or another recommender's.
    held, peaks = index.hpa_held(pod.owner or vpa.target), _peaks_for(pod, past.peaks, index, now)
    targets = {each.name: _target(each, vpa, past, held) for each in pod.containers if each.name in vpa.advice}
    containers = _settled(pod, targets, vpa, admission, peaks)
    needs = {resource: pod.request(resource, containers) for resource in RESOURCES}
    grows = any(needs[r] > pod.request(r, pod.containers) for r in RESOURCES)
    # What a later webhook injects must fit within a bound on the whole pod too. The pod then comes back, and can grow.
    to_come = {*vpa.advice, *past.spans} - {container.name for container in pod.containers}
    if (to_come and admission.ranges.pod_max) or (grows and not has_node(needs)):
        cuts = {c.name: _only_below(targets[c.name], c) for c in pod.containers if c.name in targets}
        containers = _settled(pod, cuts, vpa, admission, peaks)
        # A policy's minimum, or a limit's floor, can turn a cut into growth.
        if any(pod.request(r, containers) > pod.request(r, pod.containers) for r in RESOURCES):
            return pod.containers
    return containers


def _would_meet_another_quota(pod: SizedPod, index: WorkloadIndex) -> bool:
    """With a request, a BestEffort pod would come under it, and be refused for each amount that it does not state."""
    scopes = (scope.name for quota in index.quotas(pod.namespace) for scope in quota.scopes)
    return "NotBestEffort" in scopes and qos_class(pod.containers) == "BestEffort"


def _peaks_for(pod: SizedPod, peaks: Peaks, index: WorkloadIndex, now: float) -> Peaks:
    """A start may need more than any sample has shown. So a limit falls only where its request cannot fall alone."""
    if qos_class(pod.containers) != "Guaranteed":
        return holding_limits(peaks, peaks)
    return holding_limits(peaks, {(c.name, MEMORY) for c in pod.containers}) if is_untried(pod, index, now) else peaks


def _settled(
    pod: SizedPod, targets: Mapping[str, Resources], vpa: Vpa, admission: Admission, peaks: Peaks
) -> Sequence[SizedContainer]:
    """A search within a namespace's bounds can stop a millicore short, and a second look must not add that."""
    sizing = resized(pod, targets, vpa, admission, peaks)
    changes = pod.request_changes(sizing.containers)
    is_slight = all(abs(new - old) < _SLIGHT * old for _, _, old, new in changes)
    return pod.containers if sizing.held_by and is_slight else sizing.containers


def _target(container: SizedContainer, vpa: Vpa, past: Past, held: Collection[Metered]) -> Resources:
    target = vpa.advice[container.name].target
    # No HPA counts an init container.
    if not isinstance(container, InitContainer):
        target = {resource: n for resource, n in target.items() if not is_held(held, container.name, resource)}
    is_unsure = any(c.type == Note.LITTLE_HISTORY and c.status == "True" for c in vpa.conditions)
    if not (is_unsure or past.spans.get(container.name, DAY) < DAY or isinstance(container, InitContainer)):
        return target
    # One that dies as it starts would never gather enough history.
    ran_out = past.peaks.get((container.name, MEMORY), NO_PEAK).ran_out
    return {MEMORY: target[MEMORY]} if ran_out and target.get(MEMORY, 0) > container.requests.get(MEMORY, 0) else {}


def _only_below(target: Resources, container: SizedContainer) -> Resources:
    return {resource: amount for resource, amount in target.items() if amount < container.requests.get(resource, 0)}
