"""The HorizontalPodAutoscaler that a ScalingPolicy stands for."""

import re
from collections.abc import Mapping
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta, Struct

from trimtab.model.quantity import CPU, MEMORY, format_quantity, parse_quantity
from trimtab.rightsizing.advice.triggers import trigger
from trimtab.rightsizing.objects import MANAGED_BY, Metered, Ref
from trimtab.rightsizing.sources.decode.hpa import PINNED_REQUESTS, written_pins

API_VERSION = "trimtab.dev/v1alpha1"
KIND = "ScalingPolicy"
# Best first.
HPA_VERSIONS = ("autoscaling/v2", "autoscaling/v2beta2")
DEFAULT_CPU_UTILIZATION = 90

_Name = Annotated[str, Meta(min_length=1)]
_Positive = Annotated[int, Meta(ge=1, le=2**31 - 1)]
_Quantity = str | int | float
_LABEL = "[a-z0-9]([-a-z0-9]*[a-z0-9])?"
_NAME_PATTERNS = {"name": rf"(?=.{{1,253}}$){_LABEL}(\.{_LABEL})*", "namespace": f"(?=.{{1,63}}$){_LABEL}"}
_TOP_FIELDS = ("apiVersion", "kind", "metadata", "spec", "status")
_VALUE_FIELDS = {"Utilization": "averageUtilization", "AverageValue": "averageValue", "Value": "value"}


class PolicyError(ValueError):
    """The message starts with the field's path, and says what to do."""


class _Strict(Struct, rename="camel", forbid_unknown_fields=True):
    """A misspelt field is an error: ignoring `targetMemoryUtilisation` would quietly scale on CPU."""


class _ObjectReference(_Strict):
    kind: _Name
    name: _Name
    api_version: str = ""


class _PolicyTarget(_Strict):
    type: Literal["Utilization", "AverageValue", "Value"]
    average_utilization: _Positive | None = None
    average_value: _Quantity | None = None
    value: _Quantity | None = None


class _MetricName(_Strict):
    name: _Name
    selector: dict[str, Any] | None = None


class _ResourceSource(_Strict):
    name: _Name
    target: _PolicyTarget


class _ContainerResource(_ResourceSource):
    container: _Name


class _Custom(_Strict):
    metric: _MetricName
    target: _PolicyTarget


class _ObjectMetric(_Custom):
    described_object: _ObjectReference


class _PolicyMetric(_Strict):
    type: Literal["Resource", "ContainerResource", "Pods", "Object", "External"]
    resource: _ResourceSource | None = None
    container_resource: _ContainerResource | None = None
    pods: _Custom | None = None
    object: _ObjectMetric | None = None
    external: _Custom | None = None


# For each type of metric, the field that describes it and the targets that it can have.
_SOURCES = {
    "Resource": ("resource", ("Utilization", "AverageValue")),
    "ContainerResource": ("containerResource", ("Utilization", "AverageValue")),
    "Pods": ("pods", ("AverageValue",)),
    "Object": ("object", ("Value", "AverageValue")),
    "External": ("external", ("Value", "AverageValue")),
}


class _Rate(_Strict):
    type: Literal["Pods", "Percent"]
    value: _Positive
    period_seconds: Annotated[int, Meta(ge=1, le=1800)]


class _Rules(_Strict):
    stabilization_window_seconds: Annotated[int, Meta(ge=0, le=3600)] | None = None
    select_policy: Literal["Max", "Min", "Disabled"] | None = None
    policies: Annotated[list[_Rate], Meta(min_length=1)] | None = None
    tolerance: _Quantity | None = None


class _Behavior(_Strict):
    scale_up: _Rules | None = None
    scale_down: _Rules | None = None


class _PolicySpec(_Strict):
    target_ref: _ObjectReference
    max_replicas: _Positive
    # Never the target's replicas: the HPA changes those, so the minimum would ratchet up.
    min_replicas: _Positive | None = None
    cpu: _Positive | None = msgspec.field(default=None, name="targetCPUUtilization")
    memory: _Positive | None = msgspec.field(default=None, name="targetMemoryUtilization")
    metrics: list[_PolicyMetric] | None = None
    behavior: _Behavior | None = None


def hpa_for(policy: Mapping[str, Any], api_version: str = HPA_VERSIONS[0]) -> dict[str, Any]:
    """It is owned by the policy if that has a uid, as one in a cluster does. Raises PolicyError."""
    metadata, given = policy.get("metadata") or {}, policy.get("spec") or {}
    if not metadata.get("name"):
        raise PolicyError("metadata.name is missing. Add it: the HPA takes the same name.")
    for field, pattern in _NAME_PATTERNS.items():
        if metadata.get(field) and not re.fullmatch(pattern, metadata[field]):
            raise PolicyError(f"metadata.{field} is not a name that Kubernetes allows. Use a-z, 0-9 and inner hyphens.")
    if stray := [field for field in policy if field not in _TOP_FIELDS]:
        raise PolicyError(f"{stray[0]} is not a top-level field. Indent it under spec, or remove it.")
    spec = _checked(given)
    metrics = [_utilization(name, percent) for name, percent in ((MEMORY, spec.memory), (CPU, spec.cpu)) if percent]
    metrics += given.get("metrics") or []
    owner = {"apiVersion": API_VERSION, "kind": KIND, "name": metadata["name"], "controller": True}
    return {
        "apiVersion": api_version,
        "kind": "HorizontalPodAutoscaler",
        "metadata": {
            **{field: metadata[field] for field in ("name", "namespace") if metadata.get(field)},
            "labels": {MANAGED_BY: "trimtab"},
            **({"ownerReferences": [owner | {"uid": metadata["uid"]}]} if metadata.get("uid") else {}),
        },
        "spec": {
            "scaleTargetRef": given["targetRef"],
            "minReplicas": spec.min_replicas or 1,
            "maxReplicas": spec.max_replicas,
            "metrics": metrics or [_utilization(CPU, DEFAULT_CPU_UTILIZATION)],
            **({"behavior": given["behavior"]} if spec.behavior else {}),
        },
    }


def with_pinned_triggers(hpa: Mapping[str, Any], requests: Mapping[Metered, int]) -> dict[str, Any]:
    """Its targets on the utilisation of these requests become amounts, which stay put when pods are resized."""
    metrics, pinned = [], {}
    for metric in hpa["spec"]["metrics"]:
        field = _SOURCES[metric["type"]][0]
        source = metric[field]
        percent = source["target"].get("averageUtilization") if source["target"]["type"] == "Utilization" else None
        if percent and (metered := Metered(source.get("container", ""), source["name"])) in requests:
            amount = format_quantity(metered.resource, trigger(requests[metered], percent))
            metrics.append(metric | {field: source | {"target": {"type": "AverageValue", "averageValue": amount}}})
            pinned[metered] = requests[metered]
        else:
            metrics.append(metric)
    annotations = {"annotations": {PINNED_REQUESTS: written_pins(pinned)}} if pinned else {}
    return {**hpa, "metadata": hpa["metadata"] | annotations, "spec": hpa["spec"] | {"metrics": metrics}}


def target_of(hpa: Mapping[str, Any]) -> Ref:
    namespace, target = hpa["metadata"].get("namespace", "default"), hpa["spec"]["scaleTargetRef"]
    return Ref.of(namespace, target.get("apiVersion", ""), target["kind"], target["name"]).folded


def _utilization(resource: str, percent: int) -> dict[str, Any]:
    target = {"type": "Utilization", "averageUtilization": percent}
    return {"type": "Resource", "resource": {"name": resource, "target": target}}


def _checked(given: Any) -> _PolicySpec:
    try:
        spec = msgspec.convert(given, _PolicySpec)
    except msgspec.ValidationError as error:
        raise PolicyError(_explained(str(error))) from None
    if spec.min_replicas and spec.min_replicas > spec.max_replicas:
        raise PolicyError(
            f"spec.minReplicas ({spec.min_replicas}) is above spec.maxReplicas ({spec.max_replicas}). "
            f"Lower minReplicas to {spec.max_replicas} or raise maxReplicas to {spec.min_replicas}."
        )
    if not spec.target_ref.api_version:
        raise PolicyError("spec.targetRef.apiVersion is missing. Add it: for a Deployment it is apps/v1.")
    for index, metric in enumerate(given.get("metrics") or ()):
        _check_metric(f"spec.metrics[{index}]", metric)
    for direction, rules in (given.get("behavior") or {}).items():
        if rules and rules.get("tolerance") is not None:
            _check_quantity(f"spec.behavior.{direction}.tolerance", rules["tolerance"], may_be_zero=True)
    return spec


def _check_metric(path: str, metric: Mapping[str, Any]) -> None:
    field, target_types = _SOURCES[metric["type"]]
    if not metric.get(field):
        raise PolicyError(f"{path}.{field} is missing. Add it, since the metric's type is {metric['type']}.")
    if stray := [other for other, value in metric.items() if value and other not in ("type", field)]:
        raise PolicyError(f"{path}.{stray[0]} does not go with the type {metric['type']}. Make it a metric of its own.")
    path, target = f"{path}.{field}.target", metric[field]["target"]
    if target["type"] not in target_types:
        raise PolicyError(f"{path}.type cannot be {target['type']} here. Make it {' or '.join(target_types)}.")
    value = _VALUE_FIELDS[target["type"]]
    if target.get(value) is None:
        raise PolicyError(f"{path}.{value} is missing. Add it, since the target's type is {target['type']}.")
    _check_quantity(f"{path}.{value}", target[value])
    # The API server takes both values for an Object metric, and uses the one that the type names.
    stray = [other for other, amount in target.items() if amount is not None and other not in ("type", value)]
    if stray and field != "object":
        raise PolicyError(f"{path}.{stray[0]} does not go with the type {target['type']}. Remove it.")


def _check_quantity(path: str, text: _Quantity, *, may_be_zero: bool = False) -> None:
    try:
        amount = parse_quantity(text)
    except ValueError as error:
        raise PolicyError(f"{path}: {error}.") from None
    if amount < 0 or (amount == 0 and not may_be_zero):
        raise PolicyError(f"{path} is {text}. Make it {'0 or more' if may_be_zero else 'more than 0'}.")


def _explained(message: str) -> str:
    """Reword one of msgspec's messages, such as "Expected `int` >= 1 - at `$.maxReplicas`"."""
    problem, _, place = message.partition(" - at `$")
    path = f"spec{place.removesuffix('`')}"
    if match := re.fullmatch(r"Object missing required field `(.*)`", problem):
        return f"{path}.{match[1]} is missing. Add it."
    if match := re.fullmatch(r"Object contains unknown field `(.*)`", problem, re.DOTALL):
        return f"{path}.{match[1]} is not a known field. Correct its spelling, or remove it."
    if match := re.fullmatch(r"Expected `int` ([<>])= (\d+)", problem):
        return f"{path} is out of range. Make it {match[2]} or {'more' if match[1] == '>' else 'less'}."
    if problem.startswith("Expected `int"):
        return f"{path} is not a whole number. Write digits only, with no quotes or % sign."
    if problem.startswith("Invalid enum value "):
        value, field = problem.removeprefix("Invalid enum value "), re.sub(r"\[\d+]", "", path)
        return f"{path} cannot be {value}. See `kubectl explain hpa.{field}` for the choices."
    return f"{path}: {problem.replace('`', '')}. Correct it."
