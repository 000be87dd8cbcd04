"""Keeps a cluster's indexes up to date one object at a time, and hands out immutable views of them."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, TypeAlias, TypeVar

from msgspec.structs import replace

from trimtab.model.cluster import batch, devices, objects
from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.cluster.view import Cluster, Load
from trimtab.model.quantity import PODS, total

K = TypeVar("K")
M = TypeVar("M")
V = TypeVar("V")

ClusterObject: TypeAlias = (
    Pod
    | Node
    | batch.ProvisioningRequest
    | batch.CapacityBuffer
    | batch.PodTemplate
    | batch.Quota
    | batch.PodGroup
    | objects.Namespace
    | objects.Controller
    | objects.Deployment
    | objects.DisruptionBudget
    | objects.ConfigMap
    | objects.DefaultRequests
    | objects.RuntimeClass
    | objects.Claim
    | objects.Volume
    | objects.StorageClass
    | objects.CsiNode
    | objects.CsiDriver
    | objects.StorageCapacity
    | objects.VolumeAttachment
    | devices.DeviceClass
    | devices.DeviceTaintRule
    | devices.ResourceSlice
    | devices.ResourceClaim
    | devices.ResourceClaimTemplate
)

_FIELDS: dict[type, str] = {
    Node: "nodes",
    batch.ProvisioningRequest: "provisioning_requests",
    batch.CapacityBuffer: "buffers",
    batch.PodTemplate: "pod_templates",
    batch.Quota: "quotas",
    batch.PodGroup: "pod_groups",
    objects.Namespace: "namespaces",
    objects.Controller: "controllers",
    objects.Deployment: "deployments",
    objects.DisruptionBudget: "disruption_budgets",
    objects.ConfigMap: "config_maps",
    objects.DefaultRequests: "limit_ranges",
    objects.RuntimeClass: "runtime_classes",
    objects.Claim: "claims",
    objects.Volume: "volumes",
    objects.StorageClass: "storage_classes",
    objects.CsiNode: "csi_nodes",
    objects.CsiDriver: "csi_drivers",
    objects.StorageCapacity: "storage_capacities",
    objects.VolumeAttachment: "attachments",
    devices.DeviceClass: "device_classes",
    devices.DeviceTaintRule: "device_taint_rules",
    devices.ResourceSlice: "resource_slices",
    devices.ResourceClaim: "resource_claims",
    devices.ResourceClaimTemplate: "claim_templates",
}


def key_of(obj: ClusterObject) -> str:
    if isinstance(obj, objects.Controller):
        return f"{obj.kind}/{obj.key}"
    return obj.key if isinstance(obj, Pod | objects.Namespaced) else obj.name


def cluster_of(contents: Iterable[ClusterObject], unseen_kinds: Iterable[str] = ()) -> Cluster:
    index = ClusterIndex()
    for obj in contents:
        index.put(obj)
    return replace(index.view(), unseen_kinds=frozenset(unseen_kinds))


def contents_of(cluster: Cluster) -> Iterator[ClusterObject]:
    yield from cluster.pods()
    for field in _FIELDS.values():
        yield from getattr(cluster, field).values()


class ClusterIndex:
    """A view rebuilds only the entries that changed since the last one. Not thread-safe."""

    def __init__(self) -> None:
        self._view = Cluster()
        self._objects: dict[type, dict[str, Any]] = defaultdict(dict)
        self._changed_types: set[type] = set()
        self._unbound: dict[str, Pod] = {}
        self._by_node: _Buckets[str, Pod] = _Buckets()
        self._by_shape: _Buckets[PodShape, Pod] = _Buckets()
        self._by_label: _Buckets[tuple[str, str, str], PodShape] = _Buckets()
        self._repelling: set[PodShape] = set()
        self._by_workload: _Buckets[str, Pod] = _Buckets()
        self._surging: dict[str, Pod] = {}

    def get(self, kind: type[V], key: str) -> V | None:
        return self._objects[kind].get(key)

    def keys(self, kind: type) -> list[str]:
        return list(self._objects[kind])

    def put(self, obj: ClusterObject) -> bool:
        """Add or replace an object, and say whether that changed anything."""
        key, kind = key_of(obj), type(obj)
        known = self._objects[kind].get(key)
        if known == obj:
            return False
        self._objects[kind][key] = obj
        self._changed_types.add(kind)
        if isinstance(obj, Pod):
            if known:
                self._unlink(key, known)
            self._link(key, obj)
        return True

    def drop(self, kind: type, key: str) -> bool:
        known = self._objects[kind].pop(key, None)
        if known is None:
            return False
        self._changed_types.add(kind)
        if kind is Pod:
            self._unlink(key, known)
        return True

    def view(self) -> Cluster:
        """The cluster as it stands: the same object for as long as nothing changes."""
        if not self._changed_types:
            return self._view
        fields: dict[str, Any] = {_FIELDS[kind]: dict(self._objects[kind]) for kind in self._changed_types - {Pod}}
        if Pod in self._changed_types:
            fields |= {
                "unbound": dict(self._unbound),
                "loads": self._by_node.refreshed(self._view.loads, _load),
                "bound": self._by_shape.refreshed(self._view.bound, lambda pods: tuple(pods.values())),
                "shapes_by_label": self._by_label.refreshed(self._view.shapes_by_label, frozenset),
                "repelling": frozenset(self._repelling),
                "replicas": self._by_workload.refreshed(self._view.replicas, lambda pods: tuple(pods.values())),
                "surging": dict(self._surging),
            }
        self._changed_types.clear()
        self._view = replace(self._view, **fields)
        return self._view

    def _link(self, key: str, pod: Pod) -> None:
        if pod.rules.owner:
            self._by_workload.add(pod.workload, key, pod)
        if pod.rules.surging:
            self._surging[key] = pod
        if pod.node is None:
            self._unbound[key] = pod
            return
        shape = pod.shape
        self._by_node.add(pod.node, key, pod)
        if self._by_shape.add(shape, key, pod):
            for label, value in shape.labels.items():
                self._by_label.add((shape.namespace, label, value), shape, shape)
            if shape.anti_affinity:
                self._repelling.add(shape)

    def _unlink(self, key: str, pod: Pod) -> None:
        if pod.rules.owner:
            self._by_workload.remove(pod.workload, key)
        self._surging.pop(key, None)
        if pod.node is None:
            del self._unbound[key]
            return
        shape = pod.shape
        self._by_node.remove(pod.node, key)
        if self._by_shape.remove(shape, key):
            for label, value in shape.labels.items():
                self._by_label.remove((shape.namespace, label, value), shape)
            self._repelling.discard(shape)


class _Buckets(dict[K, dict[Any, M]]):
    """Members by bucket, remembering which buckets have changed."""

    def __init__(self) -> None:
        self._changed: set[K] = set()

    def add(self, bucket: K, key: object, member: M) -> bool:
        """Returns whether the bucket is new."""
        self._changed.add(bucket)
        members = self.setdefault(bucket, {})
        members[key] = member
        return len(members) == 1

    def remove(self, bucket: K, key: object) -> bool:
        """Returns whether the bucket is gone."""
        self._changed.add(bucket)
        del self[bucket][key]
        if not self[bucket]:
            del self[bucket]
        return bucket not in self

    def refreshed(self, old: Mapping[K, V], freeze: Callable[[dict[Any, M]], V]) -> Mapping[K, V]:
        if not self._changed:
            return old
        new = dict(old)
        for bucket in self._changed:
            if bucket in self:
                new[bucket] = freeze(self[bucket])
            else:
                new.pop(bucket, None)
        self._changed = set()
        return new


def _load(by_key: dict[str, Pod]) -> Load:
    pods = tuple(by_key[key] for key in sorted(by_key))
    return Load(
        pods,
        total([{PODS: len(pods)}, *(pod.shape.requests for pod in pods)]),
        lowest_priority=min(pod.shape.priority for pod in pods),
        has_terminating=any(pod.deleted is not None for pod in pods),
        has_ports=any(pod.shape.host_ports for pod in pods),
        has_claims=any(pod.claims for pod in pods),
    )
