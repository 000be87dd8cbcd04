"""An immutable view of a cluster, with the indexes that keep planning from looping over every pod."""

from collections.abc import Iterator, Mapping

from msgspec import Struct

from trimtab.model.cluster import batch, devices, objects
from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.frozen import EMPTY, FrozenMap
from trimtab.model.quantity import Resources


class Load(Struct, frozen=True):
    """The pods bound to one node, in order of key, and the sum of their requests (`pods` is their number)."""

    pods: tuple[Pod, ...] = ()
    requested: Resources = EMPTY
    lowest_priority: int = 0
    # Whether any pod is terminating, or has host ports or claims. Most nodes need no look at their pods.
    has_terminating: bool = False
    has_ports: bool = False
    has_claims: bool = False


NO_LOAD = Load()


class Cluster(Struct, frozen=True, kw_only=True, eq=False):
    """Namespaced objects are keyed `namespace/name`, and controllers `Kind/namespace/name`. No order is promised."""

    nodes: Mapping[str, Node] = EMPTY
    loads: Mapping[str, Load] = EMPTY
    unbound: Mapping[str, Pod] = EMPTY
    # Bound pods by shape, and those shapes by (namespace, label, value).
    bound: Mapping[PodShape, tuple[Pod, ...]] = FrozenMap()  # type: ignore[assignment]
    shapes_by_label: Mapping[tuple[str, str, str], frozenset[PodShape]] = FrozenMap()  # type: ignore[assignment]
    # The shapes in `bound` that have anti-affinity.
    repelling: frozenset[PodShape] = frozenset()
    # Pods that have an owner, bound or not, by `Pod.workload`.
    replicas: Mapping[str, tuple[Pod, ...]] = EMPTY
    surging: Mapping[str, Pod] = EMPTY
    namespaces: Mapping[str, objects.Namespace] = EMPTY
    controllers: Mapping[str, objects.Controller] = EMPTY
    deployments: Mapping[str, objects.Deployment] = EMPTY
    disruption_budgets: Mapping[str, objects.DisruptionBudget] = EMPTY
    config_maps: Mapping[str, objects.ConfigMap] = EMPTY
    limit_ranges: Mapping[str, objects.DefaultRequests] = EMPTY
    runtime_classes: Mapping[str, objects.RuntimeClass] = EMPTY
    claims: Mapping[str, objects.Claim] = EMPTY
    volumes: Mapping[str, objects.Volume] = EMPTY
    storage_classes: Mapping[str, objects.StorageClass] = EMPTY
    csi_nodes: Mapping[str, objects.CsiNode] = EMPTY
    csi_drivers: Mapping[str, objects.CsiDriver] = EMPTY
    storage_capacities: Mapping[str, objects.StorageCapacity] = EMPTY
    attachments: Mapping[str, objects.VolumeAttachment] = EMPTY
    device_classes: Mapping[str, devices.DeviceClass] = EMPTY
    device_taint_rules: Mapping[str, devices.DeviceTaintRule] = EMPTY
    resource_slices: Mapping[str, devices.ResourceSlice] = EMPTY
    resource_claims: Mapping[str, devices.ResourceClaim] = EMPTY
    claim_templates: Mapping[str, devices.ResourceClaimTemplate] = EMPTY
    provisioning_requests: Mapping[str, batch.ProvisioningRequest] = EMPTY
    buffers: Mapping[str, batch.CapacityBuffer] = EMPTY
    pod_templates: Mapping[str, batch.PodTemplate] = EMPTY
    quotas: Mapping[str, batch.Quota] = EMPTY
    # Their keys start with the API group.
    pod_groups: Mapping[str, batch.PodGroup] = EMPTY
    # Kinds that the source lacks altogether, so that a missing object of that kind proves nothing.
    unseen_kinds: frozenset[str] = frozenset()

    @property
    def sees_devices(self) -> bool:
        return self.unseen_kinds.isdisjoint(devices.DEVICE_KINDS)

    def load(self, node: str) -> Load:
        return self.loads.get(node, NO_LOAD)

    def pods(self) -> Iterator[Pod]:
        yield from self.unbound.values()
        for load in self.loads.values():
            yield from load.pods

    def find(self, key: str, node: str | None) -> Pod | None:
        """A pod that was last seen on this node, or on none, if it is still there."""
        return next((pod for pod in self.load(node).pods if pod.key == key), None) if node else self.unbound.get(key)

    def waiting_shapes(self) -> set[PodShape]:
        """Of pods that have no node, and of those that a request or a buffer may ask room for."""
        keys = {f"{each.namespace}/{each.template}" for each in self.buffers.values()}
        keys |= {f"{r.namespace}/{each.template}" for r in self.provisioning_requests.values() for each in r.pod_sets}
        templates = (self.pod_templates[key] for key in keys & self.pod_templates.keys())
        return {*(pod.shape for pod in self.unbound.values()), *(template.shape for template in templates)}

    def controller_of(self, pod: Pod) -> objects.Controller | None:
        owner = pod.rules.owner
        return self.controllers.get(f"{owner.kind}/{pod.namespace}/{owner.name}") if owner else None

    def deployment_of(self, pod: Pod) -> objects.Deployment | None:
        if (controller := self.controller_of(pod)) and (shown := controller.deployment):
            return self.deployments.get(shown.key, shown)
        # A dump may lack the ReplicaSet, and a surging pod can outlive it.
        return None if controller else self.deployments.get(pod.workload.removeprefix("Deployment "))

    def pod_group_of(self, pod: Pod) -> batch.PodGroup | None:
        gang = pod.rules.gang
        return self.pod_groups.get(f"{gang[0]}/{pod.namespace}/{gang[1]}") if gang else None

    def daemon_sets(self) -> list[objects.Controller]:
        return sorted((c for c in self.controllers.values() if c.kind == "DaemonSet"), key=lambda c: c.key)
