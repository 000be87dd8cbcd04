"""ProvisioningRequests, and the pods that consume them."""

from collections import defaultdict
from collections.abc import Sequence

from trimtab.model.batches import BatchReport, Progress
from trimtab.model.cluster.batch import ATOMIC_SCALE_UP, CHECK_CAPACITY, REQUEST_KIND, Condition, ProvisioningRequest
from trimtab.model.cluster.pods import Owner, Pod, PodShape
from trimtab.model.plan import Unschedulable
from trimtab.model.settings import Settings
from trimtab.model.times import format_duration
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.demand.base import Batch, Demand, Verdict
from trimtab.planning.scale_up.demand.placeholders import UnusableError, check_count, placeholders, template_shape

# These two are Cluster Autoscaler's.
_BOOKING_SECONDS = 600
_EXPIRY_SECONDS = 7 * 86400
# A request may be written, or be seen, before its templates.
_TEMPLATE_SECONDS = 120


def name_of(namespace: str, name: str) -> str:
    return f"ProvisioningRequest {namespace}/{name}"


def add(cluster: PlannedCluster, demand: Demand) -> None:
    observed = cluster.observed
    if not cluster.settings.enable_provisioning_requests or REQUEST_KIND in observed.unseen_kinds:
        return
    consumers: dict[tuple[str, str], list[Pod]] = defaultdict(list)
    for pod in (
        observed.pods()
        if observed.provisioning_requests or cluster.state.history.attempts
        else observed.unbound.values()
    ):
        if pod.rules.request and pod.deleted is None:
            consumers[pod.namespace, pod.rules.request].append(pod)
    for _, request in sorted(observed.provisioning_requests.items()):
        if _is_ours(request, cluster.settings):
            _add_request(cluster, demand, request, consumers.get((request.namespace, request.name), ()))
    for (namespace, name), pods in sorted(consumers.items()):
        _add_consumers(cluster, demand, namespace, name, pods)


def _is_ours(request: ProvisioningRequest, settings: Settings) -> bool:
    if request.provisioning_class == CHECK_CAPACITY:
        return request.processor == settings.check_capacity_processor_instance
    return request.provisioning_class == ATOMIC_SCALE_UP and not settings.check_capacity_processor_instance


def _add_request(
    cluster: PlannedCluster, demand: Demand, request: ProvisioningRequest, consumers: Sequence[Pod]
) -> None:
    name, status, clock = name_of(request.namespace, request.name), request.status, cluster.state.clock
    provisioned = status.holding("Provisioned")
    if ended := status.holding("Failed") or status.holding("BookingExpired") or _end(cluster, request, consumers):
        demand.verdicts[name] = Verdict(request, BatchReport(Progress.ENDED, ended.message or ended.reason), ended)
        return
    try:
        check_count(sum(each.count for each in request.pod_sets))
        sets = [(template_shape(cluster.observed, request.namespace, s.template), s.count) for s in request.pod_sets]
    except UnusableError as error:
        unread = "PodTemplate" in cluster.observed.unseen_kinds
        if provisioned or unread or clock.before(request.created + _TEMPLATE_SECONDS):
            waiting = provisioned or Condition("Provisioned", False, "FailedToCheckCapacity", str(error))
            demand.verdicts[name] = Verdict(request, BatchReport(Progress.WAITING, str(error)), waiting)
        else:
            failed = Condition("Failed", True, "FailedToCreatePods", str(error))
            demand.verdicts[name] = Verdict(request, BatchReport(Progress.ENDED, str(error)), failed)
        return
    # Until it is provisioned, it stands for its pending consumers too.
    counted = [pod for pod in consumers if pod.node or (provisioned and not pod.gated)]
    pods: list[Pod] = []
    for shape, count in _less(sets, counted):
        pods += placeholders(Owner("ProvisioningRequest", request.name), shape, count, first=len(pods))
    buys = request.provisioning_class == ATOMIC_SCALE_UP
    demand.batches.append(
        Batch(name, pods, len(pods), request.created, request=request, buys=buys, booked=bool(provisioned))
    )


def _end(cluster: PlannedCluster, request: ProvisioningRequest, consumers: Sequence[Pod]) -> Condition | None:
    """The condition that ends it now, if one does."""
    clock, provisioned = cluster.state.clock, request.status.holding("Provisioned")
    if provisioned is None:
        if not request.created or clock.before(request.created + _EXPIRY_SECONDS):
            return None
        return Condition("Failed", True, "Expired", "it was not provisioned within 7 days")
    if sum(pod.node is not None for pod in consumers) >= sum(each.count for each in request.pod_sets):
        return Condition("BookingExpired", True, "CapacityBookingConsumed", "all its pods have nodes")
    if clock.before(provisioned.since + _BOOKING_SECONDS):
        return None
    message = f"its room was kept for {format_duration(_BOOKING_SECONDS)}"
    return Condition("BookingExpired", True, "CapacityReservationTimeExpired", message)


def _less(sets: Sequence[tuple[PodShape, int]], consumers: Sequence[Pod]) -> list[tuple[PodShape, int]]:
    """A consumer does not name its pod set, so it comes off the one that it is most like."""
    left = [count for _, count in sets]
    for pod in consumers:
        if unfilled := [index for index, count in enumerate(left) if count]:
            left[max(unfilled, key=lambda index: _likeness(pod.shape, sets[index][0]))] -= 1
    return [(shape, count) for (shape, _), count in zip(sets, left, strict=True)]


def _likeness(pod: PodShape, template: PodShape) -> tuple[bool, bool, float]:
    ours, theirs = pod.requests, template.requests
    apart = sum(
        abs(ours.get(n, 0) - theirs.get(n, 0)) / max(ours.get(n, 0), theirs.get(n, 0)) for n in {*ours, *theirs}
    )
    selects_alike = template.node_selector.items() <= pod.node_selector.items()
    return selects_alike, template.labels.items() <= pod.labels.items(), -round(apart, 9)


def _add_consumers(cluster: PlannedCluster, demand: Demand, namespace: str, name: str, pods: list[Pod]) -> None:
    """Once a request has been met, pods that still have no node have lost theirs, and get another."""
    request, called = cluster.observed.provisioning_requests.get(f"{namespace}/{name}"), name_of(namespace, name)
    kind = request.provisioning_class if request else pods[0].rules.request_class or ATOMIC_SCALE_UP
    if kind != ATOMIC_SCALE_UP or cluster.settings.check_capacity_processor_instance:
        why = f"consumes {called}, and trimtab buys no nodes for the class {kind}"
        demand.refused |= {pod.key: why for pod in pods if pod.node is None}
    elif request and not request.status.holding("Provisioned"):
        why = f"consumes {called}, which has not been provisioned"
        demand.ignored |= {pod.key: Unschedulable(why) for pod in demand.take(pods)}
    elif waiting := demand.take(pods):
        created = min(pod.created for pod in waiting)
        needed = _fewest_worth_buying_for(request, pods, waiting)
        demand.batches.append(Batch(f"Consumers of {called}", waiting, needed, created, started=True))
    else:
        demand.running.add(f"Consumers of {called}")


def _fewest_worth_buying_for(request: ProvisioningRequest | None, pods: list[Pod], waiting: list[Pod]) -> int:
    """A job that runs is paid for already, so any node helps. One that does not needs no more than it asked for."""
    if any(pod.node for pod in pods):
        return 1
    return min(len(waiting), sum(each.count for each in request.pod_sets)) if request else len(waiting)
