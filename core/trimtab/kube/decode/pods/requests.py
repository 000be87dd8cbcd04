"""What a pod requests in all, by the scheduler's arithmetic. Amounts are thousandths until the total is rounded."""

from typing import TypeAlias

from trimtab.kube.decode.amounts import resources, rounded_up, thousandths
from trimtab.kube.decode.pods.schema import Container, ContainerStatus, Granted, PodSpec, Requirements
from trimtab.kube.decode.wire import Quantities, Wire
from trimtab.model.cluster.objects import WrittenRequests
from trimtab.model.cluster.pods import Containers
from trimtab.model.frozen import FrozenMap
from trimtab.model.quantity import CPU, MEMORY, largest, total

Amounts: TypeAlias = dict[str, int]


class Grants(Wire):
    """What the kubelet has given a placed pod, which differs from its spec during a resize."""

    containers: tuple[ContainerStatus, ...] = ()
    pod: Granted | None = None
    pod_allocated: Quantities | None = None
    # The kubelet has turned the spec's amounts down.
    infeasible: bool = False


def is_sidecar(init_container: Container) -> bool:
    return init_container.restart_policy == "Always"


def pod_requests(spec: PodSpec, grants: Grants) -> FrozenMap[int]:
    amounts = _of_containers(spec, grants)
    if spec.resources:
        amounts |= _of_pod(spec.resources, amounts, grants)
    summed = total([amounts, thousandths(spec.overhead or {}, "$.spec.overhead")])
    return rounded_up({name: amount for name, amount in summed.items() if amount})


def container_requests(spec: PodSpec) -> Containers:
    """Of a spec that `pod_requests` has accepted."""
    lasting = (*filter(is_sidecar, spec.init_containers), *spec.containers)
    asked = [(each, _asked(each, "")) for each in lasting]
    of_pod = _of_pod(spec.resources, {}, Grants()) if spec.resources else {}
    unrequested = {
        name: limits
        for name in (CPU, MEMORY)
        if not of_pod.get(name)
        and (limits := tuple(_limit(each, name) for each, amounts in asked if not amounts.get(name)))
    }
    requests = {each.name: rounded_up(amounts) for each, amounts in asked if amounts}
    return Containers(FrozenMap(requests), FrozenMap(unrequested))


def written_requests(spec: PodSpec) -> WrittenRequests:
    """Of a spec that `pod_requests` has accepted."""
    in_order = [(each, is_sidecar(each)) for each in spec.init_containers] + [(each, True) for each in spec.containers]
    containers = tuple((rounded_up(_asked(each, "")), lasts) for each, lasts in in_order)
    return WrittenRequests(containers, "" if spec.overhead else spec.runtime_class_name)


def _limit(container: Container, resource: str) -> int:
    return resources(container.resources.limits, "").get(resource, 0) if container.resources else 0


def _of_containers(spec: PodSpec, grants: Grants) -> Amounts:
    statuses = {status.name: status for status in grants.containers}

    def held(container: Container, path: str) -> Amounts:
        asked, status = _asked(container, path), statuses.get(container.name)
        return _resized(asked, status.resources, status.allocated_resources, grants.infeasible) if status else asked

    lasting: list[Amounts] = []
    peaks: list[Amounts] = []
    for index, container in enumerate(spec.init_containers):
        path = f"$.spec.initContainers[{index}]"
        if is_sidecar(container):
            lasting.append(held(container, path))
        else:
            peaks.append(total([*lasting, _asked(container, path)]))
    lasting += (held(container, f"$.spec.containers[{index}]") for index, container in enumerate(spec.containers))
    return largest([total(lasting), *peaks])


def _asked(container: Container, path: str) -> Amounts:
    """A missing request takes its limit. The API server sees to that in pods, but not in templates."""
    if container.resources is None:
        return {}
    limits = thousandths(container.resources.limits, f"{path}.resources.limits")
    return limits | thousandths(container.resources.requests, f"{path}.resources.requests")


def _of_pod(stated: Requirements, of_containers: Amounts, grants: Grants) -> Amounts:
    """The pod-level requests, which replace the containers'."""
    limits = thousandths(stated.limits, "$.spec.resources.limits")
    defaults = {name: limit for name, limit in limits.items() if name not in (CPU, MEMORY) or name not in of_containers}
    asked = defaults | thousandths(stated.requests, "$.spec.resources.requests")
    held = _resized(asked, grants.pod, grants.pod_allocated, grants.infeasible)
    return {name: held.get(name, 0) for name in asked if name in (CPU, MEMORY) or name.startswith("hugepages-")}


def _resized(asked: Amounts, granted: Granted | None, allocated: Quantities | None, infeasible: bool) -> Amounts:
    if granted is None:
        return asked
    return largest(
        [
            {} if infeasible else asked,
            thousandths(granted.requests, "$.status..resources.requests"),
            thousandths(allocated or {}, "$.status..allocatedResources"),
        ]
    )
