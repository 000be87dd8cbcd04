"""The few fields of a pod that right-sizing reads."""

import sys
from datetime import datetime
from functools import lru_cache
from typing import TypeAlias

from msgspec import Struct, field
from msgspec.structs import asdict

from trimtab.kube.decode.pods.schema import Condition, OwnerReference, Requirements
from trimtab.kube.decode.wire import Quantities, RawJson, Reader, Wire, seconds
from trimtab.rightsizing.advice.heaps import heap_of
from trimtab.rightsizing.objects import Heap, InitContainer, QuotaTraits, Ref, Resizing, SizedContainer, SizedPod
from trimtab.rightsizing.sources.decode.amounts import amounts

# What a webhook that sizes pods writes on them: the containers that it saw, and what it changed.
OBSERVED, UPDATES = "vpaObservedContainers", "vpaUpdates"
# YAML lets people write a number.
_Word: TypeAlias = str | int | float


class _OwnerReference(OwnerReference):
    api_version: str = ""


class OwnedMetadata(Wire):
    name: str
    namespace: str = "default"
    uid: str = ""
    owner_references: list[_OwnerReference] = []
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None

    @property
    def owner(self) -> Ref | None:
        owners = (Ref.of(self.namespace, o.api_version, o.kind, o.name) for o in self.owner_references if o.controller)
        return next(owners, None)


class _Annotations(Wire):
    vpa_observed_containers: str | None = None


class _SizedPodMetadata(OwnedMetadata):
    annotations: _Annotations = field(default_factory=_Annotations)


class _ResizePolicy(Wire):
    resource_name: str = ""
    restart_policy: str = ""


class _Elsewhere(Struct, frozen=True, gc=False):
    """A reference to a ConfigMap, a Secret or a field. What it holds is never read."""


class _Variable(Struct, frozen=True, rename="camel", gc=False):
    name: str = ""
    value: _Word = ""
    value_from: _Elsewhere | None = None


class _Container(Wire):
    name: str
    command: tuple[_Word, ...] = ()
    args: tuple[_Word, ...] = ()
    env: tuple[_Variable, ...] = ()
    env_from: tuple[_Elsewhere, ...] = ()
    resources: Requirements = field(default_factory=Requirements)
    restart_policy: str = ""
    resize_policy: tuple[_ResizePolicy, ...] = ()


class SizedPodSpec(Wire):
    containers: list[_Container] = []
    init_containers: list[_Container] = []
    node_name: str | None = None
    priority_class_name: str = ""
    active_deadline_seconds: int | None = None
    overhead: Quantities = {}
    resources: Requirements = field(default_factory=Requirements)


class _Terminated(Wire):
    reason: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _ContainerState(Wire):
    terminated: _Terminated | None = None


class _ContainerStatus(Wire):
    name: str
    resources: Requirements | None = None
    state: _ContainerState | None = None
    last_state: _ContainerState | None = None


class _TimedCondition(Condition):
    last_transition_time: datetime | None = None


class _SizedPodStatus(Wire):
    phase: str = "Pending"
    start_time: datetime | None = None
    conditions: list[_TimedCondition] = []
    container_statuses: list[_ContainerStatus] = []
    init_container_statuses: list[_ContainerStatus] = []


class _SizedPodObject(Wire):
    metadata: _SizedPodMetadata
    spec: SizedPodSpec
    status: _SizedPodStatus = field(default_factory=_SizedPodStatus)


_read = Reader(_SizedPodObject)
_shared_traits = lru_cache(256)(QuotaTraits)


def decode_pod(raw: RawJson) -> SizedPod:
    return _sized(_read(raw))


def template_pod(workload: Ref, spec: SizedPodSpec) -> SizedPod:
    """The pod that a workload would create. Raises ValueError."""
    return _sized(_SizedPodObject(_SizedPodMetadata(workload.name, workload.namespace), spec))


def _sized(pod: _SizedPodObject) -> SizedPod:
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    statuses = {each.name: each for each in (*status.container_statuses, *status.init_container_statuses)}
    observed = metadata.annotations.vpa_observed_containers

    def container(given: _Container, *, sidecar: bool = False) -> SizedContainer:
        skipped = sidecar if observed is None else given.name not in observed.split(", ")
        return _container(given, statuses.get(given.name) or _ContainerStatus(given.name), sidecar, skipped)

    sidecars: list[SizedContainer] = []
    init_containers = []
    for each in spec.init_containers:
        if each.restart_policy == "Always":
            sidecars.append(container(each, sidecar=True))
        else:
            init_containers.append(InitContainer(**asdict(container(each)), sidecars_before=len(sidecars)))
    readiness = next((each for each in status.conditions if each.type == "Ready"), _TimedCondition("Ready"))
    return SizedPod(
        namespace=sys.intern(metadata.namespace),
        name=metadata.name,
        uid=metadata.uid or f"{metadata.namespace}/{metadata.name}",
        owner=metadata.owner,
        node=spec.node_name and sys.intern(spec.node_name),
        phase=sys.intern(status.phase),
        ready=readiness.status == "True",
        ready_changed=seconds(readiness.last_transition_time or metadata.creation_timestamp),
        containers=(*map(container, spec.containers), *sidecars),
        init_containers=tuple(init_containers),
        traits=_shared_traits(spec.priority_class_name, spec.active_deadline_seconds is not None),
        overhead=amounts(spec.overhead, "$.spec.overhead"),
        has_pod_resources=bool(spec.resources.requests or spec.resources.limits),
        created=seconds(metadata.creation_timestamp),
        started=seconds(status.start_time or metadata.creation_timestamp),
        deleting=metadata.deletion_timestamp is not None,
        resizing=_resizing(status.conditions),
    )


def _container(spec: _Container, status: _ContainerStatus, sidecar: bool, skipped: bool) -> SizedContainer:
    given, granted, path = spec.resources, status.resources or spec.resources, "$.spec.containers[].resources"
    # The API server gives a missing request the value of its limit. Manifests have not been through it.
    asked = amounts(given.limits | given.requests, f"{path}.requests")
    requests = amounts(given.limits | given.requests | granted.requests, f"{path}.requests")
    ends = (state.terminated for state in (status.state, status.last_state) if state and state.terminated)
    kill = next((end for end in ends if end.reason == "OOMKilled"), _Terminated())
    return SizedContainer(
        sys.intern(spec.name),
        requests,
        amounts(given.limits | granted.limits, f"{path}.limits"),
        sidecar=sidecar,
        skipped_by_webhook=skipped,
        asked=None if asked == requests else asked,
        killed_at=seconds(kill.finished_at),
        killed_after=seconds(kill.finished_at) - seconds(kill.started_at),
        restarts_on=tuple(
            sys.intern(each.resource_name) for each in spec.resize_policy if each.restart_policy == "RestartContainer"
        ),
        heap=_heap(spec.command + spec.args, spec.env, bool(spec.env_from)),
    )


@lru_cache(maxsize=1024)
def _heap(words: tuple[_Word, ...], env: tuple[_Variable, ...], imports_variables: bool) -> Heap | None:
    variables = {each.name: str(each.value) if each.value_from is None else None for each in env}
    return heap_of([str(word) for word in words], variables, imports_variables=imports_variables)


def _resizing(conditions: list[_TimedCondition]) -> Resizing | None:
    holding = {condition.type: condition for condition in conditions if condition.status == "True"}
    if pending := holding.get("PodResizePending"):
        state = "Infeasible" if pending.reason == "Infeasible" else "Deferred"
        return Resizing(state, seconds(pending.last_transition_time))
    if running := holding.get("PodResizeInProgress"):
        return Resizing("Error" if running.reason == "Error" else "InProgress", seconds(running.last_transition_time))
    return None
