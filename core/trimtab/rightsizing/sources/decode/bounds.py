"""LimitRanges and ResourceQuotas, as far as they bound CPU and memory."""

from collections.abc import Iterable, Mapping

from msgspec import field

from trimtab.kube.decode.admission import LimitRangeItem, LimitRangeObject
from trimtab.kube.decode.amounts import resources, thousandths
from trimtab.kube.decode.wire import Quantities, RawJson, Reader, Wire
from trimtab.model.frozen import FrozenMap
from trimtab.model.quantity import Resources
from trimtab.rightsizing.objects import RESOURCES, LimitRange, Quota, Scope
from trimtab.rightsizing.sources.decode.amounts import amounts
from trimtab.rightsizing.sources.decode.pod import OwnedMetadata


class _ScopeExpression(Wire):
    scope_name: str = ""
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class _ScopeSelector(Wire):
    match_expressions: list[_ScopeExpression] = []


class _QuotaSpec(Wire):
    hard: Quantities = {}
    scopes: list[str] = []
    scope_selector: _ScopeSelector = field(default_factory=_ScopeSelector)


class _QuotaStatus(Wire):
    used: Quantities = {}


class _Quota(Wire):
    metadata: OwnedMetadata
    spec: _QuotaSpec = field(default_factory=_QuotaSpec)
    status: _QuotaStatus = field(default_factory=_QuotaStatus)


_read_limit_range, _read_quota = Reader(LimitRangeObject), Reader(_Quota)


def decode_limit_range(raw: RawJson) -> LimitRange:
    given, path = _read_limit_range(raw), "$.spec.limits[]"
    by_type = {limit.type: limit for limit in given.spec.limits}
    container, pod = by_type.get("Container", LimitRangeItem()), by_type.get("Pod", LimitRangeItem())
    return LimitRange(
        namespace=given.metadata.namespace or "default",
        container_min=amounts(container.min, f"{path}.min"),
        container_max=amounts(container.max, f"{path}.max"),
        container_ratio=thousandths(container.max_limit_request_ratio, f"{path}.maxLimitRequestRatio"),
        default_limit=_defaults(container.filled(limits=True), path),
        default_request=_defaults(container.filled(limits=False), path),
        pod_min=amounts(pod.min, f"{path}.min"),
        pod_max=amounts(pod.max, f"{path}.max"),
        pod_ratio=thousandths(pod.max_limit_request_ratio, f"{path}.maxLimitRequestRatio"),
    )


def _defaults(stated: Mapping[str, Quantities], path: str) -> Resources:
    merged = {name: n for key, given in stated.items() for name, n in resources(given, f"{path}.{key}").items()}
    return FrozenMap({resource: merged[resource] for resource in RESOURCES if merged.get(resource)})


def decode_quota(raw: RawJson) -> Quota:
    given = _read_quota(raw)
    selected = (Scope(e.scope_name, e.operator, e.values) for e in given.spec.scope_selector.match_expressions)
    return Quota(
        namespace=given.metadata.namespace,
        name=given.metadata.name,
        hard=_quota_amounts(given.spec.hard, "$.spec.hard"),
        used=_quota_amounts(given.status.used, "$.status.used"),
        scopes=(*map(Scope, given.spec.scopes), *selected),
    )


def _quota_amounts(given: Quantities, path: str) -> Resources:
    """`cpu` is another name for `requests.cpu`, and a quota may have both."""

    def stated(resource: str, keys: Iterable[str]) -> list[int]:
        return [resources({resource: given[key]}, path)[resource] for key in keys if key in given]

    found = {f"requests.{r}": stated(r, (r, f"requests.{r}")) for r in RESOURCES}
    found |= {f"limits.{r}": stated(r, [f"limits.{r}"]) for r in RESOURCES}
    return FrozenMap({key: min(values) for key, values in found.items() if values})
