"""Sizing beside an HPA. Its trigger is the use, for each pod, above which it adds replicas."""

import math
from collections.abc import Mapping, Sequence
from functools import cached_property
from operator import attrgetter

from msgspec.structs import replace

from trimtab.model.quantity import format_quantity
from trimtab.rightsizing.advice.admission import admitted_template
from trimtab.rightsizing.advice.precedence import followed
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Advice, Hpa, Metered, Ref, RequestBounds, SizedContainer, Vpa

# An HPA ignores the first 10% over its target, and pods bear the growth while new ones start.
_PAST_TRIGGER = 1.25


def trigger(request: int, percent: int) -> int:
    return max(round(request * percent / 100), 1)


class Pinning:
    """Which percentages of a ScalingPolicy should be held as amounts, so that its pods can be resized."""

    def __init__(self, index: WorkloadIndex, recommender: str) -> None:
        self._index, self._recommender = index, recommender

    def requests(self, hpa: Hpa, before: Mapping[Metered, int]) -> dict[Metered, int]:
        """What the percentages are of. `hpa` is as its policy states it, and `before` was the last answer."""
        template, vpa = admitted_template(hpa.target, self._index), self._sizing.get(hpa.target)
        if template is None or template.has_pod_resources:
            return {metered: request for metered, request in before.items() if metered in hpa.utilization_of}
        unsized, pinned = _unsized_containers(hpa.target, self._index), {}
        for metered in hpa.utilization_of:
            if request := _request(unsized, metered):
                is_sized = vpa is not None and _controls(vpa, unsized, metered)
                pods = self._index.active_pods(hpa.target)
                is_unchanged = all(_request(pod.containers, metered) == request for pod in pods)
                # The two kinds of target mean the same only while pods have their template's size. So that is the
                # only time to change from one to the other.
                if is_sized if is_unchanged else metered in before:
                    pinned[metered] = request
        return pinned

    @cached_property
    def _sizing(self) -> Mapping[Ref, Vpa]:
        vpas = (vpa for vpa, leader in followed(self._index) if vpa is leader)
        return {vpa.target: vpa for vpa in vpas if vpa.recommender == self._recommender}


def why_left_alone(hpa: Hpa, metered: Metered, vpa: Vpa, index: WorkloadIndex) -> str:
    """With the change that would let the request be sized."""
    container, resource = metered
    whose = f"container {container}'s" if container else "its"
    why = f"HPA {hpa.name} scales on {whose} {resource} request, which is left alone."
    request = _request(_unsized_containers(vpa.target, index), metered)
    if not request or metered not in hpa.utilization_of:
        return why
    amount = format_quantity(resource, trigger(request, hpa.utilization_of[metered]))
    if hpa.owned_by_policy and admitted_template(vpa.target, index):
        when = "a VPA that is not Off controls it and every pod has the template's request"
        return f"{why} It is sized once {when}: the ScalingPolicy then keeps the trigger at {amount}."
    change = f"{{type: AverageValue, averageValue: {amount}}}"
    return f"{why} To have it sized, make that metric's target {change}, which is where it triggers now."


def within_reach_of_triggers(advice: dict[str, Advice], vpa: Vpa, index: WorkloadIndex) -> dict[str, Advice]:
    """A quiet workload's pods, cut to what they use, could never use enough to be given more replicas."""
    for metered, amount in (each for hpa in index.hpas(vpa.target) for each in hpa.triggers.items()):
        resource, containers = metered.resource, _counted(_unsized_containers(vpa.target, index), metered)
        counted = {container.name: container.requests.get(resource, 0) for container in containers}
        every = {name: each.by_resource().get(resource) for name, each in advice.items()}
        advised = {name: bounds for name, bounds in every.items() if bounds and name in counted}
        # It only holds requests up. A target above 100% is no reason to raise them.
        needed = min(amount * _PAST_TRIGGER, sum(counted.values()))
        needed -= sum(request for name, request in counted.items() if name not in advised)
        total = sum(bounds.target for bounds in advised.values())
        for name, bounds in advised.items():
            least = vpa.policy(name).allowed(resource, math.ceil(needed * bounds.target / total))
            raised = RequestBounds(
                max(bounds.lower, least), max(bounds.target, least), max(bounds.upper, least), bounds.uncapped
            )
            advice = advice | {name: replace(advice[name], **{resource: raised})}
    return advice


def _unsized_containers(workload: Ref, index: WorkloadIndex) -> list[SizedContainer]:
    """A pod's, had nothing been sized: the template's, and those that the newest pod has besides."""
    pods = (
        max(index.active_pods(workload), key=attrgetter("created"), default=None),
        admitted_template(workload, index),
    )
    return list({container.name: container for pod in pods if pod for container in pod.containers}.values())


def _counted(containers: Sequence[SizedContainer], metered: Metered) -> list[SizedContainer]:
    return [container for container in containers if metered.container in ("", container.name)]


def _request(containers: Sequence[SizedContainer], metered: Metered) -> int:
    """0 if any is missing, since the HPA then has no utilisation to go by."""
    requests = [container.requests.get(metered.resource, 0) for container in _counted(containers, metered)]
    return sum(requests) if all(requests) else 0


def _controls(vpa: Vpa, containers: Sequence[SizedContainer], metered: Metered) -> bool:
    return any(metered.resource in vpa.policy(container.name).resources for container in _counted(containers, metered))
