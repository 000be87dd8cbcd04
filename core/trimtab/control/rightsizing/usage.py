"""What containers use just now, from the metrics API, and when they last ran out of memory."""

import math
import re
from collections.abc import Iterable, Iterator
from datetime import datetime

import msgspec
from msgspec import Struct, field

from trimtab.control.rightsizing.access import listing
from trimtab.control.rightsizing.amounts import amounts
from trimtab.control.rightsizing.kinds import Resource
from trimtab.kube.client import Client
from trimtab.kube.decode.wire import RawJson, Reader, Wire, seconds
from trimtab.model.errors import KubeError
from trimtab.model.quantity import MEMORY, parse_quantity
from trimtab.workloads.history import Kill, Sample
from trimtab.workloads.inventory import Inventory
from trimtab.workloads.objects import Ref

POD_METRICS = Resource("metrics.k8s.io/v1beta1", "pods")
EVENTS = Resource("v1", "events")
EVICTION_EVENTS = {"fieldSelector": "reason=Evicted"}

# How metrics-server writes usage. No two readings are alike, so exact fractions would take most of a pass.
_PLAIN = re.compile(r"(\d{1,18})(n|u|m|Ki|Mi|)")
_UNITS = {"n": 1e-9, "u": 1e-6, "m": 1e-3, "Ki": 2**10, "Mi": 2**20, "": 1}


class _Use(Wire):
    cpu: str | None = None
    memory: str | None = None


class _ContainerMetrics(Wire):
    name: str
    usage: _Use


class _Name(Wire):
    name: str
    namespace: str = "default"


class PodMetrics(Wire):
    metadata: _Name
    timestamp: datetime
    containers: list[_ContainerMetrics] | None = None


class _PodMetricsList(Wire):
    items: list[PodMetrics] | None = None


def read_metrics(client: Client) -> list[PodMetrics]:
    with listing(POD_METRICS, "list"):
        return decode_metrics(client.read(POD_METRICS.path()))


def decode_metrics(raw: bytes) -> list[PodMetrics]:
    try:
        return msgspec.json.decode(raw, type=_PodMetricsList).items or []
    except msgspec.DecodeError as error:
        raise KubeError(f"{POD_METRICS.path()}: the answer cannot be read: {error}") from None


def samples(metrics: Iterable[PodMetrics], workloads: Iterable[Ref], inventory: Inventory) -> list[Sample]:
    by_pod = {(each.metadata.namespace, each.metadata.name): each for each in metrics}
    found = []
    for workload in workloads:
        for pod in inventory.pods(workload):
            if not pod.active or not (measured := by_pod.get((pod.namespace, pod.name))):
                continue
            time, running = measured.timestamp.timestamp(), [container.name for container in pod.containers]
            for each in measured.containers or ():
                cpu, memory = _number(each.usage.cpu), _number(each.usage.memory)
                if each.name in running and cpu is not None and memory is not None:
                    found.append(Sample(workload, each.name, pod.uid, time, math.ceil(round(cpu * 1e9) / 1e6), memory))
    return found


def _number(text: str | None) -> float | None:
    """None for a reading that is missing or senseless."""
    if match := _PLAIN.fullmatch(text or ""):
        return int(match[1]) * _UNITS[match[2]]
    try:
        amount = float(parse_quantity(text or ""))
    except ValueError:
        return None
    return amount if amount >= 0 else None


class _Involved(Wire):
    uid: str = ""


class _EventMetadata(Wire):
    annotations: dict[str, str] = {}
    creation_timestamp: datetime | None = None


class _Event(Wire):
    metadata: _EventMetadata
    involved_object: _Involved = field(default_factory=_Involved)


class MemoryEviction(Struct, frozen=True):
    """The kubelet's eviction of a pod, with what its containers that were over their requests used."""

    pod_uid: str
    time: float
    used: dict[str, int]


_read_event = Reader(_Event)


def decode_eviction(raw: RawJson) -> MemoryEviction | None:
    event = _read_event(raw)
    keys = ("offending_containers", "offending_containers_usage", "starved_resource")
    offenders = zip(*(event.metadata.annotations.get(key, "").split(",") for key in keys), strict=False)
    path = "$.metadata.annotations"
    used = {name: amounts({MEMORY: use}, path).get(MEMORY, 0) for name, use, starved in offenders if starved == MEMORY}
    return MemoryEviction(event.involved_object.uid, seconds(event.metadata.creation_timestamp), used) if used else None


def kills(workloads: Iterable[Ref], inventory: Inventory, evictions: Iterable[MemoryEviction] = ()) -> Iterator[Kill]:
    """Finished pods count: one that is not restarted ends with its kill."""
    evicted = {eviction.pod_uid: eviction for eviction in evictions}
    for workload in workloads:
        for pod in inventory.pods(workload):
            for each in pod.containers:
                if each.killed_at:
                    request, limit = each.requests.get(MEMORY, 0), each.limits.get(MEMORY, 0)
                    yield Kill(workload, each.name, pod.uid, each.killed_at, request, limit)
            if eviction := evicted.get(pod.uid):
                yield from (Kill(workload, name, pod.uid, eviction.time, used) for name, used in eviction.used.items())
