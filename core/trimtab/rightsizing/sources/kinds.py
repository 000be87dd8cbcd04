"""The kinds that right-sizing reads, and how each is decoded."""

from collections.abc import Callable, Mapping
from functools import partial

from msgspec import field

from trimtab.kube.decode.wire import RawJson, Reader, Wire, seconds
from trimtab.rightsizing.index import WorkloadObject
from trimtab.rightsizing.objects import BUILT_IN_KINDS, OPT_IN, Ref, SizedWorkload
from trimtab.rightsizing.sources.decode.bounds import decode_limit_range, decode_quota
from trimtab.rightsizing.sources.decode.hpa import decode_hpa
from trimtab.rightsizing.sources.decode.pod import OwnedMetadata, SizedPodSpec, decode_pod, template_pod
from trimtab.rightsizing.sources.decode.vpa import decode_vpa


class _OptIn(Wire):
    # YAML reads `off` and `false` as booleans.
    value: str | bool | None = field(default=None, name=OPT_IN)


class _TemplateMetadata(Wire):
    labels: _OptIn = field(default_factory=_OptIn)
    annotations: _OptIn = field(default_factory=_OptIn)


class _WorkloadMetadata(OwnedMetadata):
    labels: _OptIn = field(default_factory=_OptIn)
    annotations: _OptIn = field(default_factory=_OptIn)


class _PodTemplate(Wire):
    metadata: _TemplateMetadata = field(default_factory=_TemplateMetadata)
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
    metadata: _WorkloadMetadata
    spec: _WorkloadSpec = field(default_factory=_WorkloadSpec)
    status: _WorkloadStatus = field(default_factory=_WorkloadStatus)


_read_workload = Reader(_WorkloadObject)


def _decode_workload(kind: str, raw: RawJson) -> SizedWorkload:
    given = _read_workload(raw)
    replicas = given.status.desired_number_scheduled if kind == "DaemonSet" else given.spec.replicas
    ref, owner = Ref.of(given.metadata.namespace, "", kind, given.metadata.name), given.metadata.owner
    pods = given.spec.job_template.spec if given.spec.job_template else given.spec
    spec = None if kind == "ReplicaSet" and owner and not replicas else pods.template.spec
    template = template_pod(ref, spec) if spec else None
    # An opt-out that was put in the wrong place still says what was meant.
    places = (place for each in (given.metadata, pods.template.metadata) for place in (each.labels, each.annotations))
    opt_in = next((str(place.value) for place in places if place.value is not None), None)
    created = seconds(given.metadata.creation_timestamp)
    return SizedWorkload(ref, owner, replicas, template, pods.parallelism, opt_in, created)


# No advice is given without all of these. Each raises ValueError.
ESSENTIAL_DECODERS: Mapping[str, Callable[[RawJson], WorkloadObject]] = {
    "VerticalPodAutoscaler": decode_vpa,
    "Pod": decode_pod,
    "LimitRange": decode_limit_range,
    "HorizontalPodAutoscaler": decode_hpa,
    **{kind: partial(_decode_workload, kind) for kind in BUILT_IN_KINDS},
}
DECODERS = {**ESSENTIAL_DECODERS, "ResourceQuota": decode_quota}
