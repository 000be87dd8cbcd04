"""What a namespace's LimitRanges and ResourceQuotas let a pod have."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple, TypeVar

import msgspec
from msgspec.structs import replace

from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import (
    FIELDS,
    NO_RANGE,
    RESOURCES,
    LimitRange,
    Quota,
    QuotaTraits,
    Ref,
    Scope,
    SizedContainer,
    SizedPod,
)

C = TypeVar("C", bound=SizedContainer)

LIMIT_RANGE = "a LimitRange"
_UNREAD = "a ResourceQuota that could not be read"


class Ceiling(NamedTuple):
    amount: int
    set_by: str


class Admission(msgspec.Struct, frozen=True):
    """For the pods of one workload. `ceilings` are one pod's share of the quotas, by field and resource."""

    ranges: LimitRange = NO_RANGE
    ceilings: Mapping[tuple[str, str], Ceiling] = msgspec.field(default_factory=dict)

    @property
    def is_unbounded(self) -> bool:
        return self.ranges is NO_RANGE and not self.ceilings

    def exceeded(self, pod: SizedPod, containers: Sequence[SizedContainer], resource: str, field: str) -> str | None:
        """What the sum of the containers' requests, or of their limits, is too high for."""
        most, ceiling = self.ranges.pod_max.get(resource), self.ceilings.get((field, resource))
        if most and pod.total(field, resource, containers) > most:
            return LIMIT_RANGE
        return ceiling.set_by if ceiling and pod.charge(field, resource, containers) > ceiling.amount else None

    def falls_short(self, pod: SizedPod, containers: Sequence[SizedContainer], resource: str) -> str | None:
        """What the pod's request is too low for, in itself or beside its limit."""
        least, ratio = self.ranges.pod_min.get(resource, 0), self.ranges.pod_ratio.get(resource, 0)
        if not (least or ratio):
            return None
        request, limit = (pod.total(field, resource, containers) for field in FIELDS)
        return LIMIT_RANGE if min(request, limit or request) < least or breaks_ratio(request, limit, ratio) else None

    def refuser(self, pod: SizedPod, containers: Sequence[SizedContainer], resource: str) -> str | None:
        if not all(self._admits(container, resource) for container in containers):
            return LIMIT_RANGE
        exceeded = (self.exceeded(pod, containers, resource, field) for field in FIELDS)
        return next(filter(None, exceeded), None) or self.falls_short(pod, containers, resource)

    def _admits(self, container: SizedContainer, resource: str) -> bool:
        ranges, request, limit = self.ranges, container.requests.get(resource, 0), container.limits.get(resource, 0)
        return (
            ranges.container_min.get(resource, 0) <= request <= (limit or request)
            and limit <= ranges.container_max.get(resource, limit)
            and not breaks_ratio(request, limit, ranges.container_ratio.get(resource, 0))
        )


def breaks_ratio(request: int, limit: int, thousandths: int) -> bool:
    """In floating point, as the API server works it out. It refuses some ratios that are exactly at the bound."""
    return bool(thousandths and limit) and (not request or limit / request * 1000 > thousandths)


def with_defaults(pod: SizedPod, ranges: LimitRange) -> SizedPod:
    """The pod as admission would leave it."""
    if not (ranges.default_request or ranges.default_limit):
        return pod

    def filled(containers: Sequence[C]) -> tuple[C, ...]:
        return tuple(
            replace(c, requests={**ranges.default_request, **c.requests}, limits={**ranges.default_limit, **c.limits})
            for c in containers
        )

    return replace(pod, containers=filled(pod.containers), init_containers=filled(pod.init_containers))


def admitted_template(workload: Ref, index: WorkloadIndex) -> SizedPod | None:
    known = index.workloads.get(workload)
    return with_defaults(known.template, index.limit_range(workload.namespace)) if known and known.template else None


class QuotaRoom:
    """What is left of each quota, for one pass. Room that a shrinking pod will free is not counted on."""

    def __init__(self, index: WorkloadIndex) -> None:
        self._index = index
        self._taken: Counter[tuple[Quota, str, str]] = Counter()

    def for_template(self, workload: Ref, template: SizedPod) -> Admission:
        """Under which every replica fits, and the extra pod without which a Deployment cannot roll."""
        ranges = self._index.limit_range(workload.namespace)
        if not self._index.quotas_known:
            charges = {(f, r): template.charge(f, r, template.containers) for f in FIELDS for r in RESOURCES}
            return Admission(ranges, {key: Ceiling(amount, _UNREAD) for key, amount in charges.items()})
        if not self._index.quotas(workload.namespace):
            return Admission(ranges)
        return Admission(ranges, self._ceilings(template, self._shares(workload, template, _surge(workload))))

    def for_resizes(self, workload: Ref, pods: Sequence[SizedPod]) -> Iterator[Admission]:
        """One for each pod. The API server holds a resize to the quotas, so unread ones forbid nothing here."""
        ranges = self._index.limit_range(workload.namespace)
        shares = self._shares(workload, pods[0], 0) if pods else {}
        return (Admission(ranges, self._ceilings(pod, shares)) for pod in pods)

    def take_for_template(self, workload: Ref, template: SizedPod, containers: Sequence[SizedContainer]) -> None:
        for quota, field, resource in self._bounds(workload, template):
            needed = self._index.most_replicas(workload) * template.charge(field, resource, containers)
            self._taken[quota, field, resource] += max(needed - self._charged(workload, field, resource), 0)

    def take_for_resize(self, workload: Ref, pod: SizedPod, containers: Sequence[SizedContainer]) -> None:
        for quota, field, resource in self._bounds(workload, pod):
            growth = pod.charge(field, resource, containers) - pod.charge(field, resource, pod.containers)
            self._taken[quota, field, resource] += max(growth, 0)

    def _shares(self, workload: Ref, pod: SizedPod, spare_pods: int) -> dict[tuple[str, str], Ceiling]:
        shares: dict[tuple[str, str], Ceiling] = {}
        for quota, field, resource in self._bounds(workload, pod):
            left = quota.hard[f"{field}.{resource}"] - self._used(quota, field, resource)
            room = left - self._taken[quota, field, resource] + self._charged(workload, field, resource)
            pods = self._index.most_replicas(workload) + spare_pods
            share = Ceiling(room // pods, f"ResourceQuota {quota.name}")
            shares[field, resource] = min(share, shares.get((field, resource), share))
        return shares

    @staticmethod
    def _ceilings(pod: SizedPod, shares: Mapping[tuple[str, str], Ceiling]) -> dict[tuple[str, str], Ceiling]:
        """However full a quota is, a pod may keep what it has."""
        return {
            key: share._replace(amount=max(share.amount, pod.charge(*key, pod.containers)))
            for key, share in shares.items()
        }

    def _bounds(self, workload: Ref, pod: SizedPod) -> Iterator[tuple[Quota, str, str]]:
        for quota in self._index.quotas(workload.namespace):
            # A template does not show the default priority class that its pods get.
            if any(_covers(quota, each) for each in (pod, *self._index.active_pods(workload)[:1])):
                yield from ((quota, f, r) for f in FIELDS for r in RESOURCES if f"{f}.{r}" in quota.hard)

    def _charged(self, workload: Ref, field: str, resource: str) -> int:
        return sum(pod.charge(field, resource, pod.containers) for pod in self._index.active_pods(workload))

    def _used(self, quota: Quota, field: str, resource: str) -> int:
        """A quota that is new, or comes from a manifest, has no status."""
        if (used := quota.used.get(f"{field}.{resource}")) is not None:
            return used
        pods = (pod for pod in self._index.all_pods() if pod.namespace == quota.namespace and pod.active)
        return sum(pod.charge(field, resource, pod.containers) for pod in pods if _covers(quota, pod))


def _surge(workload: Ref) -> int:
    return int(workload.kind == "Deployment")


def _covers(quota: Quota, pod: SizedPod) -> bool:
    return all(_in_scope(scope, pod.traits) for scope in quota.scopes)


def _in_scope(scope: Scope, traits: QuotaTraits) -> bool:
    if scope.name == "PriorityClass":
        listed = (
            traits.priority_class in scope.values if scope.operator in ("In", "NotIn") else bool(traits.priority_class)
        )
        return listed == (scope.operator in ("In", "Exists"))
    # A pod that is given a size is not BestEffort. A scope that is not understood is taken to cover it.
    known = {"Terminating": traits.has_deadline, "NotTerminating": not traits.has_deadline, "BestEffort": False}
    return known.get(scope.name, True)
