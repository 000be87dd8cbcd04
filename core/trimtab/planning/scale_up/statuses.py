"""What a plan reports of batches and buffers, and what their objects' statuses should say."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator

from msgspec.structs import replace

from trimtab.model.batches import BatchReport, BufferReport, Progress, StatusUpdate
from trimtab.model.cluster.batch import CHECK_CAPACITY, Condition, ProvisioningRequest, Status
from trimtab.model.frozen import EMPTY
from trimtab.model.wording import counted
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.batches import Outcome
from trimtab.planning.scale_up.demand.base import Headroom
from trimtab.planning.scale_up.headroom import Room
from trimtab.planning.scale_up.orchestrator import ScaleUp

NameOfRow = Callable[[int], str]

_ACCEPTED = Condition("Accepted", True, "Accepted", "trimtab has picked it up")
_NOT_INJECTED = "no room is kept, since --capacity-buffer-pod-injection-enabled is false"


def batch_reports(growth: ScaleUp, name: NameOfRow) -> dict[str, BatchReport]:
    reports = {key: verdict.report for key, verdict in growth.demand.verdicts.items()}
    for key, outcome in growth.batches.items():
        pods = len(outcome.batch.pods) + len(outcome.batch.nominated)
        reports[key] = BatchReport(outcome.progress, outcome.message, pods, _by_node(outcome.placed.values(), name))
    return dict(sorted(reports.items()))


def buffer_reports(cluster: PlannedCluster, growth: ScaleUp, name: NameOfRow) -> dict[str, BufferReport]:
    room, reports = growth.room, {}
    for wanted in growth.demand.headroom:
        keys = [pod.key for pod in wanted.pods if pod.key in room.placed]
        reports[wanted.buffer.key] = BufferReport(
            wanted=len(wanted.pods),
            placed=len(keys),
            ready=len(room.ready.intersection(keys)),
            requests=wanted.pods[0].shape.requests if wanted.pods else EMPTY,
            hourly_cost=sum(room.costs.get(key, 0) for key in keys),
            message=_availability(cluster, wanted, room).message,
            nodes=_by_node((room.placed[key] for key in keys), name),
        )
    return reports


def status_updates(cluster: PlannedCluster, growth: ScaleUp) -> Iterator[StatusUpdate]:
    """Only those that would change something."""
    now = cluster.state.clock.now
    news = [(verdict.request, verdict.condition) for verdict in growth.demand.verdicts.values()]
    news += [(each.batch.request, _provisioned(cluster, each)) for each in growth.batches.values()]
    updates = [
        StatusUpdate(request, _with(request.status, [_ACCEPTED, condition], now))
        for request, condition in news
        if request and condition and not _has_ended(request)
    ]
    updates += [StatusUpdate(each.buffer, _of_buffer(cluster, each, growth.room)) for each in growth.demand.headroom]
    return (update for update in updates if update.status != update.subject.status)


def _by_node(rows: Iterable[int], name: NameOfRow) -> dict[str, int]:
    return dict(sorted(Counter(map(name, rows)).items()))


def _has_ended(request: ProvisioningRequest) -> bool:
    return bool(request.status.holding("Failed") or request.status.holding("BookingExpired"))


def _provisioned(cluster: PlannedCluster, outcome: Outcome) -> Condition | None:
    request = outcome.batch.request
    if request is None or outcome.batch.booked or not outcome.tried:
        return None
    if outcome.progress is Progress.READY:
        bought = outcome.batch.name in cluster.state.history.attempts
        return Condition("Provisioned", True, "CapacityIsProvisioned" if bought else "CapacityIsFound", outcome.message)
    if outcome.progress is Progress.PROVISIONING:
        return Condition("Provisioned", False, "CapacityIsProvisioning", outcome.message)
    if request.no_retry and request.provisioning_class == CHECK_CAPACITY:
        return Condition("Failed", True, "CapacityIsNotFound", outcome.message)
    return Condition("Provisioned", False, "CapacityIsNotFound", outcome.message)


def _of_buffer(cluster: PlannedCluster, wanted: Headroom, room: Room) -> Status:
    buffer, settings, problem = wanted.buffer, cluster.settings, wanted.problem
    status, conditions = buffer.status, []
    if settings.capacity_buffer_controller_enabled:
        template = None if problem else cluster.observed.pod_templates.get(f"{buffer.namespace}/{buffer.template}")
        status = replace(
            status,
            replicas=len(wanted.pods),
            template=template.name if template else "",
            template_generation=template.generation if template else 0,
        )
        cut = f"ResourceQuota {wanted.quota} leaves room for no more" if wanted.quota else ""
        conditions += [
            Condition(
                "ReadyForProvisioning", not problem, "error" if problem else "AttributesSetSuccessfully", problem
            ),
            Condition("LimitedByQuotas", bool(cut), "ResourceQuotasAllocated", cut),
        ]
    if settings.capacity_buffer_pod_injection_enabled:
        reason = "FakePodsInjected" if wanted.pods else "NotReadyForProvisioning" if problem else "BufferIsEmpty"
        conditions += [Condition("Provisioning", bool(wanted.pods), reason), _availability(cluster, wanted, room)]
    return _with(status, conditions, cluster.state.clock.now)


def _availability(cluster: PlannedCluster, wanted: Headroom, room: Room) -> Condition:
    count, ready = len(wanted.pods), sum(pod.key in room.ready for pod in wanted.pods)
    if wanted.problem or not cluster.settings.capacity_buffer_pod_injection_enabled:
        return Condition("RoomAvailable", False, "NotReadyForProvisioning", wanted.problem or _NOT_INJECTED)
    if ready == count:
        cut = f", all that ResourceQuota {wanted.quota} allows" if wanted.quota else ""
        return Condition("RoomAvailable", True, "RoomExists", f"there is room for {counted(count, 'pod')}{cut}")
    so_far = f"there is room for {ready:,} of {counted(count, 'pod')}"
    if why := next((room.missing[pod.key] for pod in wanted.pods if pod.key in room.missing), None):
        return Condition("RoomAvailable", False, "CapacityIsNotFound", f"{so_far}, and not all can be had: {why}")
    return Condition("RoomAvailable", False, "NodesAreStarting", f"{so_far}, and new nodes will hold the rest")


def _with(status: Status, conditions: Iterable[Condition], now: float) -> Status:
    by_type = {each.type: each for each in status.conditions}
    for new in conditions:
        old = by_type.get(new.type)
        by_type[new.type] = replace(new, since=old.since if old and old.holds == new.holds else float(int(now)))
    return replace(status, conditions=tuple(by_type.values()))
