"""A cluster as it would be just after manifests were applied to it."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from trimtab.kube.decode import Decoder
from trimtab.kube.dump import Dump, decoded
from trimtab.kube.manifests import WORKLOAD_KINDS, Workload, workloads
from trimtab.model.cluster import Cluster
from trimtab.model.errors import InputError
from trimtab.model.index import ClusterIndex, ClusterObject
from trimtab.model.objects import Claim, Controller, StorageClass
from trimtab.model.pods import Pod, PodShape
from trimtab.scheduling.layout import Layout
from trimtab.scheduling.node_filter import why_unsuited

# As many as Kubernetes supports in a cluster.
MAX_ADDED_PODS = 150_000
_SUPPORTING_KINDS = ("Namespace", "StorageClass", "PersistentVolume")


@dataclass(frozen=True, kw_only=True)
class Applied:
    cluster: Cluster
    # The new pods, by workload.
    pods: dict[str, tuple[Pod, ...]]
    assumptions: tuple[str, ...]


def apply_manifests(cluster: Cluster, manifests: Dump, sources: str) -> Applied:
    """Raises InputError."""
    decoder = Decoder()
    wanted = workloads(manifests, decoder)
    if not wanted:
        found = f"only {', '.join(manifests.kinds)}" if manifests.kinds else "no objects"
        raise InputError(
            f"--add: {sources} holds {found}, and so no pods to add. "
            f"Give it one of {', '.join(WORKLOAD_KINDS)}. Nodes and node groups go with -f."
        )
    application = _Application(cluster, decoder)
    application.add_supporting(manifests)
    pods = {workload.title: application.add(workload) for workload in wanted}
    return Applied(
        cluster=application.view(),
        pods=pods,
        assumptions=tuple(dict.fromkeys([*application.assumptions, *_uncounted(manifests, wanted)])),
    )


class _Application:
    def __init__(self, cluster: Cluster, decoder: Decoder) -> None:
        self._before = cluster
        self._decoder = decoder
        self._index = ClusterIndex()
        self._classes = dict(cluster.storage_classes)
        self._room = MAX_ADDED_PODS
        self._pods_by_workload: dict[str, list[Pod]] = defaultdict(list)
        self.assumptions: list[str] = []
        for obj in _contents(cluster):
            self._index.put(obj)
            if isinstance(obj, Pod) and obj.deleted is None:
                self._pods_by_workload[_workload_of(obj)].append(obj)

    def view(self) -> Cluster:
        return replace(self._index.view(), unseen_kinds=self._before.unseen_kinds)

    def add_supporting(self, manifests: Dump) -> None:
        for kind in (*_SUPPORTING_KINDS, "PersistentVolumeClaim"):
            for obj in filter(None, (decoded(self._decoder, each) for each in manifests.of_kind(kind))):
                if isinstance(obj, StorageClass):
                    self._classes[obj.name] = obj
                if isinstance(obj, Claim):
                    self._add_claim(obj)
                else:
                    self._index.put(obj)

    def add(self, workload: Workload) -> tuple[Pod, ...]:
        running = sorted(self._pods_by_workload[workload.title], key=lambda pod: (len(pod.name), pod.name))
        count = max((len(running) or 1) if workload.replicas is None else workload.replicas, workload.min_replicas)
        is_daemon_set = workload.source.kind == "DaemonSet"
        staying = [pod for pod in running if self._is_unchanged(pod, workload)][: None if is_daemon_set else count]
        for key in {pod.key for pod in running} - {pod.key for pod in staying}:
            self._index.drop(Pod, key)
        if running:
            self.assumptions.append(
                f"{workload.title} is in the cluster already: {len(staying):,} of its {len(running):,} pods stay as "
                "they are, and only the difference is counted"
            )
        if owner := workload.owner:
            self._index.put(
                Controller(
                    namespace=workload.shape.namespace,
                    name=owner.name,
                    kind=owner.kind,
                    replicas=None if is_daemon_set else count,
                    template=workload.shape,
                )
            )
        return self._add_daemons(workload, staying) if is_daemon_set else self._add_replicas(workload, staying, count)

    def _is_unchanged(self, pod: Pod, workload: Workload) -> bool:
        # Its template is the fairer match, since admission adds sidecars and defaults to the pod itself.
        controller = self._before.controller_of(pod)
        return _needs((controller and controller.template) or pod.shape) == _needs(workload.shape)

    def _add_replicas(self, workload: Workload, staying: list[Pod], count: int) -> tuple[Pod, ...]:
        self._room -= count - len(staying)
        if self._room < 0:
            raise InputError(
                f"{workload.source.where}: its {count:,} replicas take --add past the limit of {MAX_ADDED_PODS:,} "
                "pods. Lower spec.replicas."
            )
        name, kept = workload.source.name, {pod.name for pod in staying}
        names = [f"{name}-{workload.first_ordinal + n}" for n in range(count)] if workload.owner else [name]
        pods = []
        for new in [each for each in names if each not in kept][: count - len(staying)]:
            pod, claims = workload.replica(self._unused(workload, new), self._decoder)
            for claim in claims:
                self._add_claim(claim)
            self._index.put(pod)
            pods.append(pod)
        return tuple(pods)

    def _add_daemons(self, workload: Workload, staying: list[Pod]) -> tuple[Pod, ...]:
        """A new node would not help a DaemonSet's pod, so these are bound at once, or not at all."""
        pod, _ = workload.replica(workload.source.name, self._decoder)
        layout, served = Layout(self.view()), {each.node for each in staying}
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
        return pods

    def _unused(self, workload: Workload, name: str) -> str:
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


def _contents(cluster: Cluster) -> Iterator[ClusterObject]:
    yield from cluster.pods()
    for objects in (
        cluster.nodes,
        cluster.namespaces,
        cluster.controllers,
        cluster.disruption_budgets,
        cluster.config_maps,
        cluster.claims,
        cluster.volumes,
        cluster.storage_classes,
        cluster.csi_nodes,
        cluster.csi_drivers,
        cluster.storage_capacities,
        cluster.attachments,
    ):
        yield from objects.values()


def _workload_of(pod: Pod) -> str:
    """Deployments and CronJobs name what they create after themselves, with a hash or a time at the end."""
    owner = pod.rules.owner
    if owner is None:
        return f"Pod {pod.key}"
    kind, name = owner.kind, owner.name
    parent, _, suffix = name.rpartition("-")
    if kind == "ReplicaSet" and suffix == pod.shape.labels.get("pod-template-hash"):
        kind, name = "Deployment", parent
    elif kind == "Job" and suffix.isdecimal() and len(suffix) >= 8:
        kind, name = "CronJob", parent
    return f"{kind} {pod.namespace}/{name}"


def _needs(shape: PodShape) -> tuple[object, ...]:
    return (
        shape.requests,
        shape.node_selector,
        shape.node_affinity,
        shape.host_ports,
        shape.affinity,
        shape.anti_affinity,
        shape.spread,
    )


def _uncounted(manifests: Dump, wanted: list[Workload]) -> Iterator[str]:
    custom = [kind for kind in manifests.kinds if not all(obj.built_in for obj in manifests.of_kind(kind))]
    if custom:
        yield f"pods that operators would create for custom resources are not counted: {', '.join(custom)}"
    if any(workload.source.kind in ("Job", "CronJob") for workload in wanted):
        yield "Jobs and CronJobs are costed as if one run of each never ended"
    if free := [workload.title for workload in wanted if not workload.shape.requests]:
        others = f" and {len(free) - 1} more request" if len(free) > 1 else " requests"
        yield f"{free[0]}{others} no resources, and so will cost more than this shows if the pods are busy"
