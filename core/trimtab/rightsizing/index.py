"""Which pods, HPAs, LimitRanges and quotas belong to which workload."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import cached_property
from typing import TypeAlias

from trimtab.model.quantity import Resources
from trimtab.rightsizing.objects import (
    BUILT_IN_KINDS,
    NO_RANGE,
    SIZED_APART,
    Hpa,
    LimitRange,
    Metered,
    Quota,
    Ref,
    SizedPod,
    SizedWorkload,
    Vpa,
)

WorkloadObject: TypeAlias = SizedPod | SizedWorkload | Hpa | LimitRange | Quota | Vpa


class WorkloadIndex:
    """A pod belongs to every controller above it: to its ReplicaSet, and to that one's Deployment."""

    def __init__(self, objects: Iterable[WorkloadObject], *, quotas_known: bool = True) -> None:
        self.quotas_known = quotas_known
        self._quotas: dict[str, list[Quota]] = defaultdict(list)
        self.workloads: dict[Ref, SizedWorkload] = {}
        self.vpas: list[Vpa] = []
        owned: dict[Ref, list[SizedPod]] = defaultdict(list)
        self._hpas: dict[Ref, list[Hpa]] = defaultdict(list)
        self._limit_ranges: dict[str, list[LimitRange]] = defaultdict(list)
        for obj in objects:
            if isinstance(obj, SizedPod):
                if obj.owner:
                    owned[obj.owner].append(obj)
            elif isinstance(obj, SizedWorkload):
                self.workloads[obj.ref] = obj
            elif isinstance(obj, Vpa):
                self.vpas.append(obj)
            elif isinstance(obj, Hpa):
                self._hpas[obj.target.folded].append(obj)
            elif isinstance(obj, Quota):
                self._quotas[obj.namespace].append(obj)
            else:
                self._limit_ranges[obj.namespace].append(obj)
        self._pods: dict[Ref, tuple[SizedPod, ...]] = {}
        with_finished: set[Ref] = set()
        while owned:
            owner, listed = owned.popitem()
            pods, lineage = tuple(listed), self.lineage(owner)
            for ref in lineage:
                self._pods[ref] = self._pods.get(ref, ()) + pods
            if not all(pod.active for pod in pods):
                with_finished.update(lineage)
        # Only where they are not all of its pods.
        self._active = {ref: [pod for pod in self._pods[ref] if pod.active] for ref in with_finished}

    def lineage(self, ref: Ref) -> list[Ref]:
        """The controller and those above it, the topmost last."""
        refs = [ref]
        # Owner references can form a cycle.
        while (known := self.workloads.get(refs[-1])) and known.owner and known.owner not in refs:
            refs.append(known.owner)
        return refs

    def lineages(self) -> list[list[Ref]]:
        """That of each controller that has or could have pods. A static pod's owner is its node, which is none."""
        owners = {pod.owner for pods in self._pods.values() for pod in pods if pod.owner}
        return [self.lineage(ref) for ref in owners.union(self.workloads) if ref.kind != "Node"]

    def pods(self, ref: Ref) -> Sequence[SizedPod]:
        """Finished ones included."""
        return self._pods.get(ref, ())

    def all_pods(self) -> Iterator[SizedPod]:
        return (pod for ref, pods in self._pods.items() for pod in pods if pod.owner == ref)

    def active_pods(self, ref: Ref) -> Sequence[SizedPod]:
        return self._active[ref] if ref in self._active else self._pods.get(ref, ())

    def init_containers(self, ref: Ref) -> set[str]:
        """The names of those that run to their end before the others start."""
        known = self.workloads.get(ref)
        pods = filter(None, [known.template if known else None, *self.pods(ref)])
        return {container.name for pod in pods for container in pod.init_containers}

    def exists(self, ref: Ref) -> bool | None:
        """None for a custom kind, of which the index knows nothing."""
        return ref in self.workloads if ref.kind in BUILT_IN_KINDS else None

    def why_unsupported(self, vpa: Vpa) -> str | None:
        known = self.workloads.get(vpa.target)
        if known and known.owner and known.owner.kind in BUILT_IN_KINDS:
            return f"{vpa.target} belongs to {known.owner}. Make that the targetRef."
        if vpa.target.kind not in BUILT_IN_KINDS and len(parts := self._parts(vpa.target)) > 1:
            return f"{vpa.target} owns several workloads: {', '.join(sorted(parts))}. Give each a VPA of its own."
        return vpa.problem

    def hpas(self, ref: Ref) -> list[Hpa]:
        """Those that scale any of its pods."""
        if not self._hpas:
            return []
        owners = {pod.owner for pod in self.pods(ref) if pod.owner} or {ref}
        related = {above.folded for owner in owners for above in self.lineage(owner)}
        return [hpa for target in sorted(related) for hpa in self._hpas.get(target, ())]

    def hpa_held(self, ref: Ref) -> Mapping[Metered, Hpa]:
        """The requests that some HPA's trigger would move with.

        A pinned trigger goes by the template, which sizing never changes. But only pods show an injected container's
        request, so that one must stay.
        """
        held: dict[Metered, Hpa] = {}
        for hpa in self.hpas(ref):
            held |= dict.fromkeys(sorted(hpa.utilization_of), hpa)
            for container, resource in hpa.pinned:
                held |= {Metered(name, resource): hpa for name in self._injected(ref) if container in ("", name)}
        return held

    def most_replicas(self, ref: Ref) -> int:
        """How many pods it may come to have at once. At least one, since it may be scaled up again."""
        known = self.workloads.get(ref) or SizedWorkload(ref)
        scaled_to = (hpa.max_replicas for hpa in self.hpas(ref))
        return max(1, len(self.active_pods(ref)), known.replicas or 0, known.parallelism, *scaled_to)

    def quotas(self, namespace: str) -> Sequence[Quota]:
        return self._quotas.get(namespace, ())

    def limit_range(self, namespace: str) -> LimitRange:
        """All of the namespace's in one, since a pod must pass each."""
        ranges = self._limit_ranges.get(namespace, ())
        if not ranges:
            return NO_RANGE
        return LimitRange(
            namespace=namespace,
            container_min=_strictest(max, [r.container_min for r in ranges]),
            container_max=_strictest(min, [r.container_max for r in ranges]),
            default_limit=_strictest(min, [r.default_limit for r in ranges]),
            default_request=_strictest(min, [r.default_request for r in ranges]),
            container_ratio=_strictest(min, [r.container_ratio for r in ranges]),
            pod_ratio=_strictest(min, [r.pod_ratio for r in ranges]),
            pod_min=_strictest(max, [r.pod_min for r in ranges]),
            pod_max=_strictest(min, [r.pod_max for r in ranges]),
        )

    def _injected(self, ref: Ref) -> list[str]:
        template = self.workloads[ref].template if ref in self.workloads else None
        stated = {container.name for container in template.containers} if template else set()
        return sorted({container.name for pod in self.active_pods(ref) for container in pod.containers} - stated)

    def _parts(self, ref: Ref) -> set[str]:
        """What it owns that needs advice of its own. ReplicaSets are revisions of one thing, and Jobs runs of one."""
        parts = {f"{each.kind} {each.name}" for each in self._sized_apart_by_owner.get(ref, ())}
        for owner in {pod.owner for pod in self.active_pods(ref) if pod.owner}:
            if not any(each.kind in SIZED_APART for each in self.lineage(owner)):
                parts.add("pods" if owner == ref else f"{owner.kind}s")
        return parts

    @cached_property
    def _sized_apart_by_owner(self) -> Mapping[Ref, Sequence[Ref]]:
        owned = defaultdict(list)
        for workload in self.workloads.values():
            if workload.owner and workload.ref.kind in SIZED_APART:
                owned[workload.owner].append(workload.ref)
        return owned


def _strictest(pick: Callable[[Iterable[int]], int], bounds: Sequence[Resources]) -> Resources:
    return {resource: pick(b[resource] for b in bounds if resource in b) for bound in bounds for resource in bound}
