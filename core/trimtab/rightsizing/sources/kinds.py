"""The kinds that right-sizing reads: where each is served, and how it is decoded."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from msgspec import field

from trimtab.kube.decode.wire import RawJson, Reader, Wire
from trimtab.model.quantity import CPU
from trimtab.rightsizing.index import WorkloadObject
from trimtab.rightsizing.objects import Batch, Hpa, Ref, Workload
from trimtab.rightsizing.sources.decode_bounds import decode_limit_range, decode_quota
from trimtab.rightsizing.sources.decode_pod import OwnedMetadata, PodSpec, decode_pod, template_pod
from trimtab.rightsizing.sources.decode_vpa import TargetReference, decode_vpa

VPA_API = "autoscaling.k8s.io/v1"
CONTROLLER_APIS = {
    **dict.fromkeys(("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet"), "apps/v1"),
    **dict.fromkeys(("Job", "CronJob"), "batch/v1"),
    "ReplicationController": "v1",
}


class _PodTemplate(Wire):
    spec: PodSpec | None = None


class _PodsSpec(Wire):
    parallelism: int = 1
    template: _PodTemplate = field(default_factory=_PodTemplate)


class _JobTemplate(Wire):
    spec: _PodsSpec = field(default_factory=_PodsSpec)


class _WorkloadSpec(_PodsSpec):
    replicas: int | None = None
    job_template: _JobTemplate | None = None


class _WorkloadStatus(Wire):
    desired_number_scheduled: int | None = None


class _Workload(Wire):
    metadata: OwnedMetadata
    spec: _WorkloadSpec = field(default_factory=_WorkloadSpec)
    status: _WorkloadStatus = field(default_factory=_WorkloadStatus)


class _MetricTarget(Wire):
    average_utilization: int | None = None


class _ResourceMetric(Wire):
    name: str
    container: str = ""
    target: _MetricTarget = field(default_factory=_MetricTarget)


class _Metric(Wire):
    resource: _ResourceMetric | None = None
    container_resource: _ResourceMetric | None = None


class _HpaSpec(Wire):
    scale_target_ref: TargetReference
    max_replicas: int = 0
    metrics: list[_Metric] = []


class _Hpa(Wire):
    metadata: OwnedMetadata
    spec: _HpaSpec


_read_workload, _read_hpa = Reader(_Workload), Reader(_Hpa)


def _decode_workload(kind: str, raw: RawJson) -> Workload:
    given = _read_workload(raw)
    replicas = given.status.desired_number_scheduled if kind == "DaemonSet" else given.spec.replicas
    ref, owner = Ref.of(given.metadata.namespace, "", kind, given.metadata.name), given.metadata.owner
    pods = given.spec.job_template.spec if given.spec.job_template else given.spec
    spec = None if kind == "ReplicaSet" and owner and not replicas else pods.template.spec
    template = template_pod(ref, spec) if spec else None
    if kind in ("Job", "CronJob"):
        return Batch(ref, owner, replicas, template, pods.parallelism)
    return Workload(ref, owner, replicas, template)


def _decode_hpa(raw: RawJson) -> Hpa:
    given = _read_hpa(raw)
    target, metrics = given.spec.scale_target_ref, given.spec.metrics
    sources = (source for metric in metrics for source in (metric.resource, metric.container_resource) if source)
    pairs = [(source.container, source.name) for source in sources if source.target.average_utilization]
    ref = Ref.of(given.metadata.namespace, target.api_version, target.kind, target.name)
    # One with no metrics, as all of autoscaling/v1 are, scales on CPU.
    return Hpa(given.metadata.name, ref, frozenset(pairs if metrics else [("", CPU)]), given.spec.max_replicas)


@dataclass(frozen=True)
class Resource:
    api_version: str
    plural: str

    def path(self, namespace: str = "", name: str = "") -> str:
        """A name goes between the two parts of a plural such as `pods/resize`."""
        plural, _, subresource = self.plural.partition("/")
        root = "/api/v1" if self.api_version == "v1" else f"/apis/{self.api_version}"
        return "/".join(filter(None, [root, namespace and f"namespaces/{namespace}", plural, name, subresource]))

    def rule(self, verbs: str) -> str:
        return f'{{apiGroups: ["{self.api_version.rpartition("/")[0]}"], resources: [{self.plural}], verbs: [{verbs}]}}'


@dataclass(frozen=True)
class ObjectKind:
    name: str
    resource: Resource
    # Raises ValueError.
    decode: Callable[[RawJson], WorkloadObject]


# Apart from `kinds`, since there is a safe way to go on without them.
QUOTAS = ObjectKind("ResourceQuota", Resource("v1", "resourcequotas"), decode_quota)


def hpas(api_version: str) -> Resource:
    return Resource(api_version, "horizontalpodautoscalers")


def kinds(hpa_version: str) -> list[ObjectKind]:
    return [
        ObjectKind("VerticalPodAutoscaler", Resource(VPA_API, "verticalpodautoscalers"), decode_vpa),
        ObjectKind("Pod", Resource("v1", "pods"), decode_pod),
        ObjectKind("LimitRange", Resource("v1", "limitranges"), decode_limit_range),
        ObjectKind("HorizontalPodAutoscaler", hpas(hpa_version), _decode_hpa),
        *(
            ObjectKind(name, Resource(api_version, f"{name.lower()}s"), partial(_decode_workload, name))
            for name, api_version in CONTROLLER_APIS.items()
        ),
    ]
