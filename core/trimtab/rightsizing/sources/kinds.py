"""The kinds that right-sizing reads, and how each is decoded."""

from collections.abc import Callable, Mapping
from functools import partial

from msgspec import field

from trimtab.kube.decode.wire import RawJson, Reader, Wire
from trimtab.model.quantity import CPU
from trimtab.rightsizing.index import WorkloadObject
from trimtab.rightsizing.objects import BUILT_IN_KINDS, Hpa, Ref, SizedWorkload
from trimtab.rightsizing.sources.decode_bounds import decode_limit_range, decode_quota
from trimtab.rightsizing.sources.decode_pod import OwnedMetadata, SizedPodSpec, decode_pod, template_pod
from trimtab.rightsizing.sources.decode_vpa import TargetReference, decode_vpa


class _PodTemplate(Wire):
    spec: SizedPodSpec | None = None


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


class _WorkloadObject(Wire):
    metadata: OwnedMetadata
    spec: _WorkloadSpec = field(default_factory=_WorkloadSpec)
    status: _WorkloadStatus = field(default_factory=_WorkloadStatus)


class _MetricTarget(Wire):
    average_utilization: int | None = None


class _ResourceMetric(Wire):
    name: str
    container: str = ""
    target: _MetricTarget = field(default_factory=_MetricTarget)


class _HpaMetric(Wire):
    resource: _ResourceMetric | None = None
    container_resource: _ResourceMetric | None = None


class _HpaSpec(Wire):
    scale_target_ref: TargetReference
    max_replicas: int = 0
    metrics: list[_HpaMetric] = []


class _Hpa(Wire):
    metadata: OwnedMetadata
    spec: _HpaSpec


_read_workload, _read_hpa = Reader(_WorkloadObject), Reader(_Hpa)


def _decode_workload(kind: str, raw: RawJson) -> SizedWorkload:
    given = _read_workload(raw)
    replicas = given.status.desired_number_scheduled if kind == "DaemonSet" else given.spec.replicas
    ref, owner = Ref.of(given.metadata.namespace, "", kind, given.metadata.name), given.metadata.owner
    pods = given.spec.job_template.spec if given.spec.job_template else given.spec
    spec = None if kind == "ReplicaSet" and owner and not replicas else pods.template.spec
    template = template_pod(ref, spec) if spec else None
    return SizedWorkload(ref, owner, replicas, template, pods.parallelism)


def _decode_hpa(raw: RawJson) -> Hpa:
    given = _read_hpa(raw)
    target, metrics = given.spec.scale_target_ref, given.spec.metrics
    sources = (source for metric in metrics for source in (metric.resource, metric.container_resource) if source)
    pairs = [(source.container, source.name) for source in sources if source.target.average_utilization]
    ref = Ref.of(given.metadata.namespace, target.api_version, target.kind, target.name)
    # One with no metrics, as all of autoscaling/v1 are, scales on CPU.
    return Hpa(given.metadata.name, ref, frozenset(pairs if metrics else [("", CPU)]), given.spec.max_replicas)


# No advice is given without all of these. Each raises ValueError.
ESSENTIAL_DECODERS: Mapping[str, Callable[[RawJson], WorkloadObject]] = {
    "VerticalPodAutoscaler": decode_vpa,
    "Pod": decode_pod,
    "LimitRange": decode_limit_range,
    "HorizontalPodAutoscaler": _decode_hpa,
    **{kind: partial(_decode_workload, kind) for kind in BUILT_IN_KINDS},
}
DECODERS = {**ESSENTIAL_DECODERS, "ResourceQuota": decode_quota}
