"""CapacityBuffers: how many pods each keeps room for, and of what shape."""

from collections import Counter

from trimtab.model.cluster.batch import ACTIVE_CAPACITY, BUFFER_KIND, CapacityBuffer
from trimtab.model.cluster.pods import Owner, PodShape
from trimtab.model.cluster.view import Cluster
from trimtab.model.quantity import PODS
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.demand.base import Demand, Headroom
from trimtab.planning.scale_up.demand.placeholders import (
    MOST_PLACEHOLDERS,
    UnusableError,
    check_count,
    placeholders,
    template_shape,
)


def add(cluster: PlannedCluster, demand: Demand) -> None:
    observed, settings = cluster.observed, cluster.settings
    if not settings.reads_buffers or BUFFER_KIND in observed.unseen_kinds:
        return
    left = {key: Counter(quota.left) for key, quota in sorted(observed.quotas.items())} if observed.buffers else {}
    found: dict[str, Headroom] = {}
    wishes: list[tuple[CapacityBuffer, PodShape, int, str]] = []
    for key, buffer in sorted(observed.buffers.items()):
        if buffer.strategy != ACTIVE_CAPACITY:
            continue
        try:
            if settings.capacity_buffer_controller_enabled:
                shape, count = _asked_for(buffer, observed)
                count, quota = _within_quotas(shape, count, left)
            else:
                (shape, count), quota = _as_resolved(buffer, observed), ""
            check_count(count)
            wishes.append((buffer, shape, count, quota))
        except UnusableError as error:
            found[key] = Headroom(buffer, problem=str(error))
    # Smallest first, so that a huge one harms no other.
    total = 0
    for buffer, shape, count, quota in sorted(wishes, key=lambda wish: wish[2]):
        if (total := total + count) > MOST_PLACEHOLDERS:
            why = f"with it, buffers ask for {total:,} pods, and the limit is {MOST_PLACEHOLDERS:,}; ask for fewer"
            found[buffer.key] = Headroom(buffer, problem=why)
        else:
            pods = placeholders(Owner("CapacityBuffer", buffer.name), shape, count)
            found[buffer.key] = Headroom(buffer, pods, quota=quota)
    demand.headroom += [found[key] for key in sorted(found)]


def _asked_for(buffer: CapacityBuffer, cluster: Cluster) -> tuple[PodShape, int]:
    counts = [] if buffer.replicas is None else [buffer.replicas]
    if buffer.workload and not buffer.template:
        shape, replicas = _like_workload(buffer.workload, buffer.namespace, cluster)
        if buffer.percentage is not None:
            counts.append(-(-buffer.percentage * replicas // 100))
    elif buffer.template and not buffer.workload:
        shape = template_shape(cluster, buffer.namespace, buffer.template)
    else:
        raise UnusableError("set one of spec.podTemplateRef and spec.scalableRef")
    caps = [limit // shape.requests[name] for name, limit in buffer.limits.items() if name in shape.requests]
    if buffer.limits and not caps:
        raise UnusableError("spec.limits names no resource that its pods request; limit one that they do")
    if not (counts or caps):
        raise UnusableError("set spec.replicas or spec.limits, or spec.percentage beside spec.scalableRef")
    return shape, min([max(counts), *caps] if counts else caps)


def _as_resolved(buffer: CapacityBuffer, cluster: Cluster) -> tuple[PodShape, int]:
    status = buffer.status
    if not (status.holding("ReadyForProvisioning") and status.template):
        raise UnusableError("no controller has resolved it; set --capacity-buffer-controller-enabled")
    return template_shape(cluster, buffer.namespace, status.template), status.replicas or 0


def _like_workload(workload: Owner, namespace: str, cluster: Cluster) -> tuple[PodShape, int]:
    """Its newest pod shows what admission adds to the template."""
    key = f"{namespace}/{workload.name}"
    if workload.kind == "Deployment":
        owners = [c for c in cluster.controllers.values() if c.deployment and c.deployment.key == key]
        stated = cluster.deployments.get(key)
        replicas = stated.replicas if stated else None
    else:
        controller = cluster.controllers.get(f"{workload.kind}/{key}")
        owners, replicas = ([controller], controller.replicas) if controller else ([], None)
    found = cluster.replicas.get(f"{workload.kind} {key}")
    if found is None and owners:
        found = tuple(pod for pod in cluster.pods() if cluster.controller_of(pod) in owners)
    if pods := [pod for pod in found or () if pod.deleted is None]:
        return max(pods, key=lambda pod: (pod.created, pod.name)).shape, len(pods) if replicas is None else replicas
    # Nothing tells which of an idle Deployment's ReplicaSets comes next, so the room must do for the largest.
    if templates := [each.template for each in sorted(owners, key=lambda c: c.name) if each.template]:
        return max(templates, key=lambda shape: sorted(shape.requests.items())), replicas or 0
    raise UnusableError(f"{workload.kind} {key} does not exist or owns no pod; correct spec.scalableRef")


def _within_quotas(shape: PodShape, count: int, left: dict[str, Counter[str]]) -> tuple[int, str]:
    """Room that the namespace could not use is not bought. Returns the quota that cuts the count, if one does."""
    needs, tightest = {**shape.requests, PODS: 1}, ""
    own = {key: amounts for key, amounts in left.items() if key.startswith(f"{shape.namespace}/")}
    for key, amounts in own.items():
        for name in amounts.keys() & needs.keys():
            if (most := amounts[name] // needs[name]) < count:
                count, tightest = most, key
    for amounts in own.values():
        amounts.subtract({name: count * needs[name] for name in amounts.keys() & needs.keys()})
    return count, tightest
