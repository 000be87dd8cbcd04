"""What containers use just now, from the metrics API, and when they last ran out of memory."""

import math
from collections.abc import Iterable, Iterator
from datetime import datetime
from itertools import cycle

import msgspec
from msgspec import Struct, field

from trimtab.kube.api.resources import API_RESOURCES
from trimtab.kube.decode.wire import Metadata, RawJson, Reader, Wire, seconds
from trimtab.model.errors import KubeError
from trimtab.model.quantity import MEMORY, parse_quantity
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Ref, SizedPod
from trimtab.rightsizing.sources.decode.amounts import amounts
from trimtab.rightsizing.usage.history import Kill, UsageSample

POD_METRICS = API_RESOURCES["PodMetrics"]

# How metrics-server writes usage. No two readings are alike, so exact fractions would take most of a pass.
_UNITS = {"n": 1e-9, "u": 1e-6, "m": 1e-3, "Ki": 2**10, "Mi": 2**20, "": 1}


class _Use(Wire):
    cpu: str = ""
    memory: str = ""


class _ContainerMetrics(Wire):
    name: str
    usage: _Use


class _Name(Wire):
    name: str
    namespace: str = "default"


class _PodMetrics(Wire):
    metadata: _Name
    timestamp: datetime
    containers: list[_ContainerMetrics] | None = None


class _PodMetricsList(Wire):
    items: list[msgspec.Raw] | None = None


_decode_list, _decode_pod = msgspec.json.Decoder(_PodMetricsList).decode, msgspec.json.Decoder(_PodMetrics).decode


def samples(metrics: bytes, workloads: Iterable[Ref], index: WorkloadIndex) -> list[UsageSample]:
    """From a PodMetricsList, whose items are decoded one at a time to save memory. Raises KubeError."""
    wanted = set(workloads)
    pods = {pod.key: pod for workload in wanted for pod in index.active_pods(workload)}
    try:
        return [
            sample
            for measured in map(_decode_pod, _decode_list(metrics).items or ())
            if (pod := pods.get(f"{measured.metadata.namespace}/{measured.metadata.name}")) and pod.owner
            for workload in index.lineage(pod.owner)
            if workload in wanted
            for sample in _samples(measured, workload, pod)
        ]
    except msgspec.DecodeError as error:
        raise KubeError(f"{POD_METRICS.path()}: the answer cannot be read: {error}") from None


def _samples(measured: _PodMetrics, workload: Ref, pod: SizedPod) -> Iterator[UsageSample]:
    time, uses = measured.timestamp.timestamp(), {each.name: each.usage for each in measured.containers or ()}
    for container in pod.containers:
        if use := uses.get(container.name):
            cores, memory = _number(use.cpu), _number(use.memory)
            if cores is not None and memory is not None:
                yield UsageSample(workload, container.name, pod.uid, time, math.ceil(round(cores * 1e9) / 1e6), memory)


def _number(text: str) -> float | None:
    """None for a reading that is missing or senseless."""
    digits = text.rstrip("numKMi")
    if digits.isdecimal() and len(digits) < 19 and (unit := _UNITS.get(text[len(digits) :])):
        return int(digits) * unit
    try:
        amount = float(parse_quantity(text))
    except ValueError:
        return None
    return amount if amount >= 0 else None


class _Involved(Wire):
    uid: str = ""


class _EvictionEvent(Wire):
    metadata: Metadata
    involved_object: _Involved = field(default_factory=_Involved)


class MemoryEviction(Struct, frozen=True):
    """The kubelet's eviction of a pod, with what its containers that were over their requests used."""

    pod_uid: str
    time: float
    used: dict[str, int]


_read_event = Reader(_EvictionEvent)


def decode_eviction(raw: RawJson) -> MemoryEviction | None:
    event = _read_event(raw)
    keys = ("offending_containers", "offending_containers_usage", "starved_resource")
    names, uses, resources = (event.metadata.annotations.get(key, "").split(",") for key in keys)
    # The kubelet names the resource once, however many containers it lists.
    offenders = zip(names, uses, cycle(resources), strict=False)
    path = "$.metadata.annotations"
    used = {name: amounts({MEMORY: use}, path).get(MEMORY, 0) for name, use, starved in offenders if starved == MEMORY}
    return MemoryEviction(event.involved_object.uid, seconds(event.metadata.creation_timestamp), used) if used else None


def kills(workloads: Iterable[Ref], index: WorkloadIndex, evictions: Iterable[MemoryEviction] = ()) -> Iterator[Kill]:
    """Finished pods count: one that is not restarted ends with its kill."""
    evicted = {eviction.pod_uid: eviction for eviction in evictions}
    for workload in workloads:
        for pod in index.pods(workload):
            for each in pod.containers + pod.init_containers:
                if each.killed_at:
                    request, limit = each.requests.get(MEMORY, 0), each.limits.get(MEMORY, 0)
                    yield Kill(workload, each.name, pod.uid, each.killed_at, request, limit)
            if eviction := evicted.get(pod.uid):
                yield from (Kill(workload, name, pod.uid, eviction.time, used) for name, used in eviction.used.items())
