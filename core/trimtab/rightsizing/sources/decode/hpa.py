"""What a HorizontalPodAutoscaler's decisions have to do with requests."""

from collections.abc import Mapping
from contextlib import suppress

from msgspec import field

from trimtab.kube.decode.wire import Quantity, RawJson, Reader, Wire
from trimtab.model.quantity import CPU, format_quantity
from trimtab.rightsizing.objects import RESOURCES, Hpa, Metered, Ref
from trimtab.rightsizing.sources.decode.amounts import amounts
from trimtab.rightsizing.sources.decode.pod import OwnedMetadata
from trimtab.rightsizing.sources.decode.vpa import TargetReference

# Such as `cpu=1,main/memory=2Gi`.
PINNED_REQUESTS = "trimtab.dev/pinned-requests"


class _MetricTarget(Wire):
    average_utilization: int | None = None
    average_value: Quantity = 0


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
    # Of autoscaling/v1. The default is also that of a later version with no metrics.
    cpu_percent: int = field(default=80, name="targetCPUUtilizationPercentage")


class _HpaAnnotations(Wire):
    pinned: str = field(default="", name=PINNED_REQUESTS)


class _HpaMetadata(OwnedMetadata):
    annotations: _HpaAnnotations = field(default_factory=_HpaAnnotations)


class _Hpa(Wire):
    metadata: _HpaMetadata
    spec: _HpaSpec


_read = Reader(_Hpa)


def decode_hpa(raw: RawJson) -> Hpa:
    given = _read(raw)
    metadata, target, metrics = given.metadata, given.spec.scale_target_ref, given.spec.metrics
    percents, triggers = {} if metrics else {Metered("", CPU): given.spec.cpu_percent}, {}
    for source in (source for metric in metrics for source in (metric.resource, metric.container_resource) if source):
        metered = Metered(source.container, source.name)
        if source.target.average_utilization:
            percents[metered] = source.target.average_utilization
        elif amount := amounts({source.name: source.target.average_value}, "$.spec.metrics[]").get(source.name):
            triggers[metered] = amount
    return Hpa(
        metadata.name,
        Ref.of(metadata.namespace, target.api_version, target.kind, target.name),
        percents,
        given.spec.max_replicas,
        triggers,
        owned_by_policy=metadata.owner is not None and metadata.owner.kind == "ScalingPolicy.trimtab.dev",
        pinned=_read_pins(metadata.annotations.pinned),
    )


def written_pins(requests: Mapping[Metered, int]) -> str:
    named = {"/".join(filter(None, key)): format_quantity(key.resource, n) for key, n in sorted(requests.items())}
    return ",".join(f"{name}={amount}" for name, amount in named.items())


def _read_pins(text: str) -> dict[Metered, int]:
    pins = {}
    for name, _, amount in (entry.partition("=") for entry in text.split(",")):
        container, _, resource = name.rpartition("/")
        # An HPA that could not be read would be ignored, and then fought.
        with suppress(ValueError):
            if resource in RESOURCES and (request := amounts({resource: amount}, PINNED_REQUESTS).get(resource)):
                pins[Metered(container, resource)] = request
    return pins
