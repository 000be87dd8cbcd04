"""VerticalPodAutoscaler objects. Without a webhook, nothing has checked them beyond their schema."""

import sys

from msgspec import field
from msgspec.structs import replace

from trimtab.kube.decode.wire import Quantities, RawJson, Reader, Wire, seconds
from trimtab.model.frozen import EMPTY
from trimtab.rightsizing.advice.updates import APPLYING_MODES
from trimtab.rightsizing.objects import (
    MANAGED_BY,
    RESOURCES,
    Advice,
    ContainerPolicy,
    EvictionRequirement,
    Ref,
    RequestBounds,
    Vpa,
    VpaCondition,
    made_vpa_name,
)
from trimtab.rightsizing.sources.decode.amounts import amounts
from trimtab.rightsizing.sources.decode.pod import OwnedMetadata
from trimtab.rightsizing.usage.strategies import MAX_AMOUNT

_MODES = ("Off", "Initial", *APPLYING_MODES)


class TargetReference(Wire):
    kind: str = ""
    name: str = ""
    api_version: str = ""


class _EvictionRequirement(Wire):
    resources: tuple[str, ...] = ()
    change_requirement: str = ""


class _VpaUpdatePolicy(Wire):
    update_mode: str = "Recreate"
    min_replicas: int = 1
    eviction_requirements: list[_EvictionRequirement] = []


class _CpuBoost(Wire):
    duration_seconds: int = 0


class _StartupBoost(Wire):
    cpu: _CpuBoost | None = None


class _ContainerPolicy(Wire):
    container_name: str = ""
    mode: str = "Auto"
    min_allowed: Quantities = {}
    max_allowed: Quantities = {}
    controlled_resources: tuple[str, ...] = RESOURCES
    controlled_values: str = "RequestsAndLimits"
    startup_boost: _StartupBoost = field(default_factory=_StartupBoost)


class _ResourcePolicy(Wire):
    container_policies: list[_ContainerPolicy] = []


class _Recommender(Wire):
    name: str = ""


class _VpaSpec(Wire):
    target_ref: TargetReference = field(default_factory=TargetReference)
    update_policy: _VpaUpdatePolicy = field(default_factory=_VpaUpdatePolicy)
    resource_policy: _ResourcePolicy = field(default_factory=_ResourcePolicy)
    recommenders: list[_Recommender] = []
    startup_boost: _StartupBoost = field(default_factory=_StartupBoost)


class _Advice(Wire):
    container_name: str = ""
    target: Quantities = {}
    lower_bound: Quantities = {}
    upper_bound: Quantities = {}
    uncapped_target: Quantities = {}


class _Recommendation(Wire):
    container_recommendations: list[_Advice] = []


class _VpaStatus(Wire):
    recommendation: _Recommendation = field(default_factory=_Recommendation)
    conditions: tuple[VpaCondition, ...] = ()


class _VpaLabels(Wire):
    managed_by: str = field(default="", name=MANAGED_BY)


class _VpaMetadata(OwnedMetadata):
    labels: _VpaLabels = field(default_factory=_VpaLabels)


class _Vpa(Wire):
    metadata: _VpaMetadata
    spec: _VpaSpec = field(default_factory=_VpaSpec)
    status: _VpaStatus = field(default_factory=_VpaStatus)


_read = Reader(_Vpa)


def decode_vpa(raw: RawJson) -> Vpa:
    given = _read(raw)
    metadata, spec, target = given.metadata, given.spec, given.spec.target_ref
    vpa = Vpa(
        name=metadata.name,
        uid=metadata.uid,
        created=seconds(metadata.creation_timestamp),
        target=Ref.of(metadata.namespace, target.api_version, target.kind, target.name),
        target_api_version=sys.intern(target.api_version),
        recommender=spec.recommenders[0].name if spec.recommenders else "default",
        mode=sys.intern(spec.update_policy.update_mode),
        min_replicas=spec.update_policy.min_replicas,
        requirements=tuple(
            EvictionRequirement(each.resources, each.change_requirement == "TargetHigherThanRequests")
            for each in spec.update_policy.eviction_requirements
        ),
        boost_seconds=spec.startup_boost.cpu.duration_seconds if spec.startup_boost.cpu else 0,
        made=metadata.labels.managed_by == "trimtab" and metadata.name == made_vpa_name(target.kind, target.name),
        advice={each.container_name: _advice(each) for each in given.status.recommendation.container_recommendations},
        conditions=given.status.conditions,
    )
    try:
        _check(spec)
        policies = spec.resource_policy.container_policies
        return replace(vpa, policies={p.container_name: _policy(p, i) for i, p in enumerate(policies)} or EMPTY)
    except ValueError as error:
        return replace(vpa, problem=str(error))


def _check(spec: _VpaSpec) -> None:
    if not (spec.target_ref.kind and spec.target_ref.name):
        raise ValueError("spec.targetRef needs a kind and a name. Add them.")
    if len(spec.recommenders) > 1:
        raise ValueError("spec.recommenders names more than one. Keep one.")
    if (mode := spec.update_policy.update_mode) not in _MODES:
        raise ValueError(f"spec.updatePolicy.updateMode cannot be {mode!r}. Make it one of {', '.join(_MODES)}.")
    if spec.update_policy.min_replicas < 1:
        raise ValueError("spec.updatePolicy.minReplicas is below 1. Raise it.")


def _policy(given: _ContainerPolicy, index: int) -> ContainerPolicy:
    path = f"spec.resourcePolicy.containerPolicies[{index}]"
    if not given.container_name:
        raise ValueError(f'{path}.containerName is missing. Name a container, or write "*" for all.')
    least, most = amounts(given.min_allowed, f"{path}.minAllowed"), amounts(given.max_allowed, f"{path}.maxAllowed")
    for resource in most:
        if least.get(resource, 0) > most[resource]:
            raise ValueError(f"{path}.minAllowed.{resource} is above maxAllowed. Lower it, or raise maxAllowed.")
    return ContainerPolicy(
        resources=tuple(r for r in RESOURCES if r in given.controlled_resources and given.mode != "Off"),
        min_allowed=least,
        max_allowed=most,
        requests_only=given.controlled_values == "RequestsOnly",
        boost_seconds=given.startup_boost.cpu.duration_seconds if given.startup_boost.cpu else None,
    )


def _advice(given: _Advice) -> Advice:
    stated = (given.lower_bound, given.target, given.upper_bound, given.uncapped_target)
    lower, target, upper, uncapped = (amounts(each, "$.status.recommendation") for each in stated)
    unbounded = int(MAX_AMOUNT)
    return Advice(
        **{
            r: RequestBounds(lower.get(r, 0), target[r], upper.get(r, unbounded), uncapped.get(r, target[r]))
            for r in target
        }
    )
