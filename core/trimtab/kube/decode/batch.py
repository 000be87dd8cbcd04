"""ProvisioningRequests, CapacityBuffers and PodGroups, and the templates and quotas that they depend on."""

from datetime import datetime
from typing import Annotated, TypeAlias

from msgspec import Meta, field

from trimtab.kube.decode.amounts import resources
from trimtab.kube.decode.pods import schema as pod_schema
from trimtab.kube.decode.pods.decoder import PodDecoder
from trimtab.kube.decode.pods.requests import written_requests
from trimtab.kube.decode.wire import Int64, Metadata, Quantities, Wire, seconds
from trimtab.model.cluster import batch
from trimtab.model.cluster.pods import Owner
from trimtab.model.frozen import FrozenMap

_Count: TypeAlias = Annotated[int, Meta(ge=0, le=2**31 - 1)]


class _Reference(Wire):
    name: str


class _Condition(Wire):
    type: str
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _Status(Wire):
    conditions: tuple[_Condition, ...] = ()
    replicas: _Count | None = None
    pod_template_ref: _Reference | None = None
    pod_template_generation: Int64 = 0


class _PodSet(Wire):
    pod_template_ref: _Reference
    count: _Count


class _Parameters(Wire):
    no_retry: str = ""
    processor_instance: str = ""


class _RequestSpec(Wire):
    provisioning_class_name: str
    pod_sets: Annotated[tuple[_PodSet, ...], Meta(min_length=1, max_length=32)]
    parameters: _Parameters = field(default_factory=_Parameters)


class RequestObject(Wire):
    metadata: Metadata
    spec: _RequestSpec
    status: _Status = field(default_factory=_Status)


class _ScalableReference(Wire):
    kind: str
    name: str


class _BufferSpec(Wire):
    provisioning_strategy: str = batch.ACTIVE_CAPACITY
    pod_template_ref: _Reference | None = None
    scalable_ref: _ScalableReference | None = None
    replicas: _Count | None = None
    percentage: _Count | None = None
    limits: Quantities = {}


class BufferObject(Wire):
    metadata: Metadata
    spec: _BufferSpec
    status: _Status = field(default_factory=_Status)


class _Gang(Wire):
    min_count: _Count = 1


class _SchedulingPolicy(Wire):
    gang: _Gang | None = None


class _GroupSpec(Wire):
    # The first is Kubernetes' own, and the second the other two systems'.
    scheduling_policy: _SchedulingPolicy = field(default_factory=_SchedulingPolicy)
    min_member: _Count = 1


class _GroupStatus(Wire):
    succeeded: _Count = 0


class PodGroupObject(Wire):
    metadata: Metadata
    spec: _GroupSpec = field(default_factory=_GroupSpec)
    status: _GroupStatus = field(default_factory=_GroupStatus)


class TemplateObject(Wire):
    metadata: Metadata
    template: pod_schema.PodTemplate = field(default_factory=pod_schema.PodTemplate)


class _QuotaSpec(Wire):
    hard: Quantities = {}
    scopes: tuple[str, ...] = ()
    scope_selector: pod_schema.Present | None = None


class _QuotaStatus(Wire):
    used: Quantities = {}


class QuotaObject(Wire):
    metadata: Metadata
    spec: _QuotaSpec = field(default_factory=_QuotaSpec)
    status: _QuotaStatus = field(default_factory=_QuotaStatus)


def provisioning_request(source: RequestObject) -> batch.ProvisioningRequest:
    metadata, spec = source.metadata, source.spec
    return batch.ProvisioningRequest(
        namespace=metadata.namespace or "default",
        name=metadata.name,
        uid=metadata.uid,
        created=seconds(metadata.creation_timestamp),
        provisioning_class=spec.provisioning_class_name,
        pod_sets=tuple(batch.PodSet(each.pod_template_ref.name, each.count) for each in spec.pod_sets),
        no_retry=spec.parameters.no_retry == "true",
        processor=spec.parameters.processor_instance,
        status=_status(source.status),
    )


def capacity_buffer(source: BufferObject) -> batch.CapacityBuffer:
    metadata, spec = source.metadata, source.spec
    return batch.CapacityBuffer(
        namespace=metadata.namespace or "default",
        name=metadata.name,
        uid=metadata.uid,
        strategy=spec.provisioning_strategy,
        template=spec.pod_template_ref.name if spec.pod_template_ref else "",
        workload=Owner(spec.scalable_ref.kind, spec.scalable_ref.name) if spec.scalable_ref else None,
        replicas=spec.replicas,
        percentage=spec.percentage,
        limits=FrozenMap(dict.fromkeys(spec.limits, 0) | dict(resources(spec.limits, "$.spec.limits"))),
        status=_status(source.status),
    )


def _status(status: _Status) -> batch.Status:
    return batch.Status(
        conditions=tuple(
            batch.Condition(c.type, c.status == "True", c.reason, c.message, seconds(c.last_transition_time))
            for c in status.conditions
        ),
        replicas=status.replicas,
        template=status.pod_template_ref.name if status.pod_template_ref else "",
        template_generation=status.pod_template_generation,
    )


def pod_group(api_group: str, source: PodGroupObject) -> batch.PodGroup:
    gang = source.spec.scheduling_policy.gang
    return batch.PodGroup(
        namespace=source.metadata.namespace or "default",
        name=source.metadata.name,
        api_group=api_group,
        minimum=gang.min_count if gang else source.spec.min_member,
        succeeded=source.status.succeeded,
    )


def pod_template(pods: PodDecoder, source: TemplateObject) -> batch.PodTemplate:
    metadata, namespace = source.metadata, source.metadata.namespace or "default"
    try:
        shape, _ = pods.template(namespace, source.template, daemon=False)
    except ValueError as error:
        raise ValueError(str(error).replace("`$.", "`$.template.")) from None
    written = written_requests(source.template.spec)
    return batch.PodTemplate(
        namespace=namespace, name=metadata.name, shape=shape, written=written, generation=metadata.generation
    )


def quota(source: QuotaObject) -> batch.Quota:
    """One with scopes covers only some pods, and is taken to cover none."""
    spec, left = source.spec, dict[str, int]()
    for key in () if spec.scopes or spec.scope_selector else spec.hard:
        name = "pods" if key == "count/pods" else key.removeprefix("requests.")
        hard = resources({name: spec.hard[key]}, "$.spec.hard").get(name, 0)
        used = resources({name: source.status.used.get(key, 0)}, "$.status.used").get(name, 0)
        left[name] = max(min(hard - used, left.get(name, hard)), 0)
    return batch.Quota(
        namespace=source.metadata.namespace or "default", name=source.metadata.name, left=FrozenMap(left)
    )
