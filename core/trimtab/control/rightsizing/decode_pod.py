"""The few fields of a pod that right-sizing reads."""

import sys
from datetime import datetime

from msgspec import field

from trimtab.control.rightsizing.amounts import amounts
from trimtab.kube.decode.wire import Quantities, RawJson, Reader, Wire, seconds
from trimtab.workloads.objects import Container, Ref, Resizing, SizedPod


class _OwnerReference(Wire):
    kind: str
    name: str
    api_version: str = ""
    controller: bool = False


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


class _Metadata(OwnedMetadata):
    annotations: _Annotations = field(default_factory=_Annotations)


class _Resources(Wire):
    requests: Quantities = {}
    limits: Quantities = {}


class _ResizePolicy(Wire):
    resource_name: str = ""
    restart_policy: str = ""


class _Container(Wire):
    name: str
    resources: _Resources = field(default_factory=_Resources)
    restart_policy: str = ""
    resize_policy: tuple[_ResizePolicy, ...] = ()


class _Spec(Wire):
    containers: list[_Container] = []
    init_containers: list[_Container] = []
    node_name: str | None = None
    overhead: Quantities = {}
    resources: _Resources = field(default_factory=_Resources)


class _Terminated(Wire):
    reason: str = ""
    started_at: datetime | None = None
    finished_at: datetime | None = None


class _State(Wire):
    terminated: _Terminated | None = None


class _ContainerStatus(Wire):
    name: str
    resources: _Resources | None = None
    state: _State | None = None
    last_state: _State | None = None


class _Condition(Wire):
    type: str
    status: str = ""
    reason: str = ""
    last_transition_time: datetime | None = None


class _Status(Wire):
    phase: str = "Pending"
    start_time: datetime | None = None
    conditions: list[_Condition] = []
    container_statuses: list[_ContainerStatus] = []
    init_container_statuses: list[_ContainerStatus] = []


class _Pod(Wire):
    metadata: _Metadata
    spec: _Spec
    status: _Status = field(default_factory=_Status)


_read = Reader(_Pod)


def decode_pod(raw: RawJson) -> SizedPod:
    pod = _read(raw)
    metadata, spec, status = pod.metadata, pod.spec, pod.status
    statuses = {each.name: each for each in (*status.container_statuses, *status.init_container_statuses)}
    observed = metadata.annotations.vpa_observed_containers

    def container(given: _Container, *, sidecar: bool = False) -> Container:
        skipped = sidecar or (observed is not None and given.name not in observed.split(", "))
        return _container(given, statuses.get(given.name) or _ContainerStatus(given.name), sidecar, skipped)

    sidecars = [container(each, sidecar=True) for each in spec.init_containers if each.restart_policy == "Always"]
    return SizedPod(
        namespace=sys.intern(metadata.namespace),
        name=metadata.name,
        uid=metadata.uid or f"{metadata.namespace}/{metadata.name}",
        owner=metadata.owner,
        node=spec.node_name and sys.intern(spec.node_name),
        phase=sys.intern(status.phase),
        ready=any(each.type == "Ready" and each.status == "True" for each in status.conditions),
        containers=(*map(container, spec.containers), *sidecars),
        init_containers=tuple(container(each) for each in spec.init_containers if each.restart_policy != "Always"),
        overhead=amounts(spec.overhead, "$.spec.overhead"),
        has_pod_resources=bool(spec.resources.requests or spec.resources.limits),
        created=seconds(metadata.creation_timestamp),
        started=seconds(status.start_time or metadata.creation_timestamp),
        deleting=metadata.deletion_timestamp is not None,
        resizing=_resizing(status.conditions),
    )


def _container(spec: _Container, status: _ContainerStatus, sidecar: bool, skipped: bool) -> Container:
    given, granted, path = spec.resources, status.resources or spec.resources, "$.spec.containers[].resources"
    # The API server gives a missing request the value of its limit. Manifests have not been through it.
    asked = amounts(given.limits | given.requests, f"{path}.requests")
    requests = amounts(given.limits | given.requests | granted.requests, f"{path}.requests")
    ends = (state.terminated for state in (status.state, status.last_state) if state and state.terminated)
    kill = next((end for end in ends if end.reason == "OOMKilled"), _Terminated())
    return Container(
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
    )


def _resizing(conditions: list[_Condition]) -> Resizing | None:
    holding = {condition.type: condition for condition in conditions if condition.status == "True"}
    if pending := holding.get("PodResizePending"):
        state = "Infeasible" if pending.reason == "Infeasible" else "Deferred"
        return Resizing(state, seconds(pending.last_transition_time))
    if running := holding.get("PodResizeInProgress"):
        return Resizing("Error" if running.reason == "Error" else "InProgress", seconds(running.last_transition_time))
    return None
