"""The objects around pods: controllers, disruption budgets, namespaces and config maps."""

from msgspec import field

from trimtab.kube.decode.deployments import deployment_behind
from trimtab.kube.decode.jobs import JobSpec, JobStatus, job_limits
from trimtab.kube.decode.pods.decoder import PodDecoder
from trimtab.kube.decode.pods.requests import written_requests
from trimtab.kube.decode.pods.schema import OwnerReference, PodTemplate
from trimtab.kube.decode.selectors import LabelSelector, selector
from trimtab.kube.decode.wire import Int32, Int64, Metadata, Wire
from trimtab.model.cluster.objects import ConfigMap, Controller, DisruptionBudget, Namespace, WrittenRequests
from trimtab.model.cluster.pods import Containers
from trimtab.model.frozen import FrozenMap

CONTROLLER_KINDS = ("DaemonSet", "Job", "ReplicaSet", "ReplicationController", "StatefulSet")


class _ControllerSpec(JobSpec):
    replicas: Int32 = 1
    template: PodTemplate | None = None


class _ControllerStatus(JobStatus):
    update_revision: str = ""
    observed_generation: Int64 | None = None
    current_number_scheduled: Int32 = 0
    updated_number_scheduled: Int32 = 0


class _ControllerMetadata(Metadata):
    owner_references: tuple[OwnerReference, ...] = ()


class ControllerObject(Wire):
    metadata: _ControllerMetadata
    spec: _ControllerSpec = field(default_factory=_ControllerSpec)
    status: _ControllerStatus = field(default_factory=_ControllerStatus)


class _BudgetSpec(Wire):
    selector: LabelSelector | None = None
    min_available: Int32 | str | None = None
    unhealthy_pod_eviction_policy: str = ""


class _BudgetStatus(Wire):
    observed_generation: Int64 | None = None
    disruptions_allowed: Int32 = 0
    current_healthy: Int32 = 0
    desired_healthy: Int32 = 0


class BudgetObject(Wire):
    metadata: Metadata
    api_version: str = ""
    spec: _BudgetSpec = field(default_factory=_BudgetSpec)
    status: _BudgetStatus = field(default_factory=_BudgetStatus)


class NamespaceObject(Wire):
    metadata: Metadata


class ConfigMapObject(Wire):
    metadata: Metadata
    data: dict[str, str] = {}


def controller(pods: PodDecoder, kind: str, source: ControllerObject) -> Controller:
    namespace, spec = source.metadata.namespace or "default", source.spec
    try:
        template = pods.template(namespace, spec.template, daemon=kind == "DaemonSet")[0] if spec.template else None
    except ValueError as error:
        raise ValueError(str(error).replace("`$.", "`$.spec.template.")) from None
    replicas = {"DaemonSet": None, "Job": spec.parallelism}.get(kind, spec.replicas)
    parent = next((r.name for r in source.metadata.owner_references if r.controller and r.kind == "Deployment"), None)
    return Controller(
        namespace=namespace,
        name=source.metadata.name,
        kind=kind,
        replicas=replicas,
        template=template,
        containers=pods.containers(spec.template.spec) if spec.template else Containers(),
        written=written_requests(spec.template.spec) if spec.template and kind == "DaemonSet" else WrittenRequests(),
        node=spec.template.spec.node_name if spec.template else "",
        revision=source.status.update_revision,
        deleting=source.metadata.deletion_timestamp is not None,
        job=job_limits(spec, source.status) if kind == "Job" else None,
        rolling=kind == "DaemonSet" and _is_rolling(source),
        deployment=deployment_behind(source.metadata, parent, spec.replicas) if parent else None,
    )


def _is_rolling(daemon_set: ControllerObject) -> bool:
    status = daemon_set.status
    lagging = status.observed_generation is not None and status.observed_generation < daemon_set.metadata.generation
    return lagging or status.updated_number_scheduled < status.current_number_scheduled


def disruption_budget(source: BudgetObject) -> DisruptionBudget:
    metadata, spec, status = source.metadata, source.spec, source.status
    # An empty selector covered no pods in v1beta1, and covers all of them in v1.
    covers_none = source.api_version == "policy/v1beta1" and spec.selector == LabelSelector()
    # The Eviction API refuses until the status has caught up with the spec.
    lagging = status.observed_generation is not None and status.observed_generation < metadata.generation
    enough_healthy = status.current_healthy >= status.desired_healthy > 0
    return DisruptionBudget(
        namespace=metadata.namespace or "default",
        name=metadata.name,
        selector=None if covers_none else selector(spec.selector),
        allowed=0 if lagging else max(status.disruptions_allowed, 0),
        unready_may_go=enough_healthy or spec.unhealthy_pod_eviction_policy == "AlwaysAllow",
        keeps_one=spec.min_available == 1,
    )


def namespace(source: NamespaceObject) -> Namespace:
    metadata = source.metadata
    return Namespace(
        name=metadata.name, labels=FrozenMap(metadata.labels | {"kubernetes.io/metadata.name": metadata.name})
    )


def config_map(source: ConfigMapObject) -> ConfigMap:
    metadata = source.metadata
    return ConfigMap(namespace=metadata.namespace or "default", name=metadata.name, data=FrozenMap(source.data))
