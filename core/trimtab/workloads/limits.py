"""The requests and limits that advice gives one pod. All of it is integer arithmetic, so there are no millibytes."""

import math
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from trimtab.model.quantity import MEMORY, Resources
from trimtab.workloads.objects import RESOURCES, Container, ContainerPolicy, LimitRange, SizedPod, Vpa

_MAX_QUANTITY = 2**63 - 1
# A memory limit is lowered no further than this many times the recent peak.
_MEMORY_HEADROOM = 1.1


def proportional_limit(*, limit: int, request: int, recommended: int, default_limit: int = 0) -> int | None:
    """The limit that keeps its ratio to the request. An amount that is not set is given as 0."""
    limit = limit or default_limit
    if not limit or not recommended:
        return None
    return min(limit * recommended // request, _MAX_QUANTITY) if request else recommended


def qos_class(containers: Sequence[Container]) -> str:
    if not any(container.requests or container.limits for container in containers):
        return "BestEffort"
    guaranteed = all(r in c.limits and c.requests.get(r) == c.limits[r] for c in containers for r in RESOURCES)
    return "Guaranteed" if guaranteed else "Burstable"


def resized(
    pod: SizedPod, targets: Mapping[str, Resources], vpa: Vpa, bounds: LimitRange, recent_memory: Mapping[str, float]
) -> tuple[Container, ...]:
    """The pod's containers, as near to their targets as policies, LimitRanges and their recent use allow."""
    containers = list(pod.containers)
    for resource in RESOURCES:
        wanted = {
            index: vpa.policy(container.name).allowed(resource, target)
            for index, container in enumerate(pod.containers)
            if (target := targets.get(container.name, {}).get(resource))
            and resource in vpa.policy(container.name).resources
        }
        for index, request in _within_pod_bounds(wanted, resource, pod, vpa, bounds).items():
            container, policy = containers[index], vpa.policy(containers[index].name)
            request = _within_container_bounds(request, resource, container, policy, bounds)
            if resource == MEMORY and not policy.requests_only:
                request = _above_use(request, container, bounds, recent_memory.get(container.name, 0))
            if request != container.requests.get(resource, 0):
                containers[index] = _with_request(request, resource, container, policy, bounds)
    return tuple(containers)


def _limit(request: int, resource: str, container: Container, policy: ContainerPolicy, bounds: LimitRange) -> int:
    limit = container.limits.get(resource, 0)
    if policy.requests_only:
        return limit
    current, default = container.requests.get(resource, 0), bounds.default_limit.get(resource, 0)
    return proportional_limit(limit=limit, request=current, recommended=request, default_limit=default) or 0


def _with_request(
    request: int, resource: str, container: Container, policy: ContainerPolicy, bounds: LimitRange
) -> Container:
    limit = _limit(request, resource, container, policy, bounds)
    limits = {**container.limits, resource: max(limit, request)} if limit else container.limits
    return replace(container, requests={**container.requests, resource: request}, limits=limits)


def _within_pod_bounds(
    wanted: dict[int, int], resource: str, pod: SizedPod, vpa: Vpa, bounds: LimitRange
) -> dict[int, int]:
    """Scale the requests alike, so that their sum reaches the pod's minimum and their limits' stays in its maximum."""
    if not wanted or not (bounds.pod_min or bounds.pod_max):
        return wanted
    others = [container for index, container in enumerate(pod.containers) if index not in wanted]
    missing = bounds.pod_min.get(resource, 0) - sum(container.requests.get(resource, 0) for container in others)
    if (requested := sum(wanted.values())) < missing:
        return {index: -(-request * missing // requested) for index, request in wanted.items()}
    if resource not in bounds.pod_max:
        return wanted
    scaling = {index: c for index, c in enumerate(pod.containers) if not vpa.policy(c.name).requests_only}
    limits = {i: _limit(wanted[i], resource, c, vpa.policy(c.name), bounds) for i, c in scaling.items() if i in wanted}
    fixed = sum(c.limits.get(resource, 0) for index, c in enumerate(pod.containers) if index not in limits)
    room, needed = bounds.pod_max[resource] - fixed, sum(limits.values())
    if not 0 < room < needed:
        return wanted
    return wanted | {index: max(wanted[index] * room // needed, 1) for index in limits}


def _within_container_bounds(
    request: int, resource: str, container: Container, policy: ContainerPolicy, bounds: LimitRange
) -> int:
    request = max(request, bounds.container_min.get(resource, 0))
    if policy.requests_only:
        request = min(request, container.limits.get(resource, request))
    if most := bounds.container_max.get(resource):
        limit = container.limits.get(resource) or bounds.default_limit.get(resource)
        current = container.requests.get(resource)
        request = min(request, most)
        if limit and current and not policy.requests_only:
            request = min(request, most * current // limit)
    return max(request, 1)


def _above_use(request: int, container: Container, bounds: LimitRange, recent: float) -> int:
    """The request whose limit would not fall below recent use. If that is unknown, the limit does not fall at all."""
    current, limit = container.requests.get(MEMORY, 0), container.limits.get(MEMORY, 0)
    scaled = limit or bounds.default_limit.get(MEMORY, 0)
    if not scaled:
        return request
    safe_limit = min(math.ceil(recent * _MEMORY_HEADROOM) or _MAX_QUANTITY, limit or _MAX_QUANTITY)
    if safe_limit == _MAX_QUANTITY:
        return current
    return max(request, -(-safe_limit * current // scaled) if current else safe_limit)
