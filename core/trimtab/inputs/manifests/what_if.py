"""A cluster as it would be just after manifests were applied to it."""

import dataclasses
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from msgspec.structs import replace

from trimtab.inputs.files.objects import FileObject
from trimtab.inputs.manifests.autoscalers import AUTOSCALER, HpaBounds, autoscalers_by_target
from trimtab.inputs.manifests.reading import Manifests
from trimtab.inputs.manifests.rollout import Rollout
from trimtab.inputs.manifests.workloads import NEW_REVISION, ManifestWorkload, makers
from trimtab.kube.decode import Decoder
from trimtab.model.cluster.index import ClusterIndex, ClusterObject, contents_of
from trimtab.model.cluster.objects import Claim, Controller, StorageClass
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import InputError
from trimtab.model.frozen import FrozenMap
from trimtab.model.wording import some_of
from trimtab.scheduling.admission import admitted_requests
from trimtab.scheduling.layout import Layout
from trimtab.scheduling.node_filter import why_unsuited

# As many as Kubernetes supports in a cluster.
MAX_ADDED_PODS = 150_000
# What bears on new pods, though no snapshot holds it.
KINDS_CONSULTED = (("autoscaling/v1", AUTOSCALER),)


@dataclasses.dataclass(frozen=True, kw_only=True)
class Applied:
    cluster: Cluster
    # The new pods, by workload.
    pods: dict[str, tuple[Pod, ...]]
    assumptions: tuple[str, ...]


def apply_manifests(cluster: Cluster, consulted: Sequence[FileObject], manifests: Manifests) -> Applied:
    """`consulted` are the cluster's objects of KINDS_CONSULTED. Raises InputError."""
    autoscalers = autoscalers_by_target(consulted) | manifests.autoscalers
    application = _Application(cluster)
    application.add_supporting(manifests.supporting)
    rollouts = [application.rollout(each, autoscalers.get(each.title)) for each in manifests.workloads]
    _check_size(rollouts)
    pods = {each.workload.title: application.add(each) for each in rollouts}
    return Applied(
        cluster=application.view(),
        pods=pods,
        assumptions=tuple(dict.fromkeys([*application.assumptions, *manifests.assumptions, *_unsized(rollouts)])),
    )


def _unsized(rollouts: list[Rollout]) -> Iterator[str]:
    if free := [each.workload.title for each in rollouts if not each.shape.requests]:
        subject = f"{some_of(free, 1)} {'request' if len(free) > 1 else 'requests'}"
        yield (
            f"{subject} no resources, and so will cost more than this shows if the pods are busy, or if a "
            "LimitRange that is not in sight sizes them"
        )


def _check_size(rollouts: list[Rollout]) -> None:
    if sum(each.new_replicas for each in rollouts) > MAX_ADDED_PODS:
        largest = max(rollouts, key=lambda each: each.new_replicas)
        cause = "its replicas or parallelism" if largest.count == largest.workload.replicas else "its HPA's minReplicas"
        raise InputError(
            f"{largest.workload.source.where}: its {largest.count:,} replicas take --add past the limit of "
            f"{MAX_ADDED_PODS:,} pods. Lower {cause}."
        )


class _Application:
    def __init__(self, cluster: Cluster) -> None:
        self._before = cluster
        self._decoder = Decoder()
        self._index = ClusterIndex()
        self._classes = dict(cluster.storage_classes)
        # By the kind and name of whatever may stand for them in a manifest, and then by namespace.
        self._running: dict[tuple[str, str], dict[str, list[Pod]]] = defaultdict(dict)
        self.assumptions: list[str] = []
        for obj in contents_of(cluster):
            self._index.put(obj)
            if isinstance(obj, Pod) and obj.deleted is None:
                for key in (("Pod", obj.name), *(makers(obj.rules.owner, obj.shape.labels) if obj.rules.owner else ())):
                    self._running[key].setdefault(obj.namespace, []).append(obj)

    def view(self) -> Cluster:
        return replace(self._index.view(), unseen_kinds=self._before.unseen_kinds)

    def add_supporting(self, objects: Iterable[ClusterObject]) -> None:
        for obj in objects:
            if isinstance(obj, StorageClass):
                self._classes[obj.name] = obj
            if isinstance(obj, Claim):
                self._add_claim(obj)
            else:
                self._index.put(obj)

    def rollout(self, workload: ManifestWorkload, autoscaler: HpaBounds | None) -> Rollout:
        namesakes = self._running[workload.source.kind, workload.source.name]
        running = namesakes.get(workload.shape.namespace, [])
        if namesakes and not (running or workload.source.namespace):
            elsewhere = min(namesakes)
            self.assumptions.append(
                f"{workload.title} names no namespace and counts as new, though one of that name runs in {elsewhere}: "
                f"if they are the same, give --add-namespace={elsewhere}"
            )
        defaulted = admitted_requests(workload.shape, workload.written, self.view())
        return Rollout(workload, defaulted, running, autoscaler, self._before)

    def add(self, rollout: Rollout) -> tuple[Pod, ...]:
        workload, staying, count = rollout.workload, rollout.staying, rollout.count
        is_daemon_set = workload.source.kind == "DaemonSet"
        self.assumptions += rollout.assumptions()
        for key in {pod.key for pod in rollout.running} - {pod.key for pod in staying}:
            self._index.drop(Pod, key)
        if owner := workload.owner:
            self._index.put(
                Controller(
                    namespace=workload.shape.namespace,
                    name=owner.name,
                    kind=owner.kind,
                    replicas=None if is_daemon_set else count,
                    template=workload.shape,
                    written=workload.written,
                    rolling=is_daemon_set and len(staying) < len(rollout.running),
                )
            )
        admitted = dataclasses.replace(workload, shape=rollout.shape)
        return self._add_daemons(admitted, rollout) if is_daemon_set else self._add_replicas(admitted, staying, count)

    def _add_replicas(self, workload: ManifestWorkload, staying: list[Pod], count: int) -> tuple[Pod, ...]:
        name, kept = workload.source.name, {pod.name for pod in staying}
        names = [f"{name}-{workload.first_ordinal + n}" for n in range(count)] if workload.owner else [name]
        labels = FrozenMap({**workload.shape.labels, "pod-template-hash": NEW_REVISION})
        pods, revised = [], replace(workload.shape, labels=labels)
        for new in [each for each in names if each not in kept][: count - len(staying)]:
            pod, claims = workload.replica(self._unused(workload, new), self._decoder)
            if staying:
                pod = _as_fellow_of(staying[0], pod)
            elif workload.source.kind == "Deployment":
                pod = replace(pod, shape=revised)
            for claim in claims:
                self._add_claim(claim)
            self._index.put(pod)
            pods.append(pod)
        return tuple(pods)

    def _add_daemons(self, workload: ManifestWorkload, rollout: Rollout) -> tuple[Pod, ...]:
        """A new node would not help a DaemonSet's pod, so these are bound at once, or not at all."""
        pod, _ = workload.replica(workload.source.name, self._decoder)
        layout, served = Layout(self.view()), {each.node for each in rollout.staying}
        fits = layout.fits(pod)
        due = [n.name for n in layout.nodes if n.name not in served and why_unsuited(pod.shape, n) is None]
        pods = tuple(
            replace(
                pod, name=self._unused(workload, f"{pod.name}-{node}"), node=node, unschedulable=False, running=True
            )
            for node in due
            if fits[layout.rows[node]]
        )
        for each in pods:
            self._index.put(each)
        if full := [node for node in due if not fits[layout.rows[node]]]:
            self.assumptions.append(
                f"{workload.title} does not fit on {len(full):,} of its {len(due):,} nodes, where its pod would wait "
                f"or push others out, and is not counted: {full[0]} {layout.why_not(pod, layout.rows[full[0]])}"
            )
        # The room that an old pod held is not free for others while its successor waits for it.
        crowded = set(full)
        for old in rollout.running:
            if old.node in crowded:
                self._index.put(old)
        return pods

    def _unused(self, workload: ManifestWorkload, name: str) -> str:
        while self._index.get(Pod, f"{workload.shape.namespace}/{name}"):
            name += "-new"
        return name

    def _add_claim(self, claim: Claim) -> None:
        if claim.key in self._before.claims:
            return
        default = next((name for name, each in sorted(self._classes.items()) if each.default), "")
        name = claim.storage_class or default
        known = self._classes.get(name)
        if known is None and self._before.storage_classes:
            lack = f"the StorageClass {name}" if name else "a default StorageClass"
            self.assumptions.append(f"the cluster lacks {lack}, so claims that need it are taken to stay unbound")
        elif known is None or not known.waits_for_consumer:
            self.assumptions.append(
                f"the StorageClass {name} makes volumes before their pods are placed: assumed in a zone that suits"
                if known
                else "no StorageClass in sight: assumed one that makes each volume where its pod is placed"
            )
            name = f"{name or 'default'} (assumed)"
            self._index.put(
                replace(known or StorageClass(name="", provisioner=name), name=name, waits_for_consumer=True)
            )
        self._index.put(replace(claim, storage_class=name, volume="", bound=False))


def _as_fellow_of(running: Pod, new: Pod) -> Pod:
    """More replicas come from the ReplicaSet that made the others, and are spread together with them."""
    if running.rules.owner is None or running.rules.owner.kind != "ReplicaSet":
        return new
    labels = FrozenMap({**running.shape.labels, **new.shape.labels})
    return replace(new, shape=replace(new.shape, labels=labels), rules=replace(new.rules, owner=running.rules.owner))
