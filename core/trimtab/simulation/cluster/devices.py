"""DRA: the slices that drivers publish, and the claims that the scheduler allocates and a controller frees."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from trimtab.model.cluster.devices import ResourceClaim, ResourceClaimTemplate, ResourceSlice
from trimtab.model.cluster.index import ClusterObject
from trimtab.model.cluster.nodes import Device, Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.devices.ledger import Devices
from trimtab.simulation.clock import VirtualClock
from trimtab.simulation.cluster.store import ObjectStore


def device_objects(cluster: Cluster) -> Iterator[ClusterObject]:
    """A snapshot's own. Templates that it could not read are taken from the claims that were made from them."""
    for pod in cluster.pods() if "ResourceClaimTemplate" in cluster.unseen_kinds else ():
        for each in pod.shape.device_claims:
            if claim := cluster.resource_claims.get(f"{pod.namespace}/{dict(pod.made_claims).get(each.name)}"):
                yield ResourceClaimTemplate(namespace=pod.namespace, name=each.template, spec=claim.spec)
    yield from cluster.device_taint_rules.values()
    for objects in (cluster.device_classes, cluster.claim_templates, cluster.resource_claims, cluster.resource_slices):
        yield from (objects[key] for key in sorted(objects))


def publish(store: ObjectStore, node: str, devices: Sequence[Device]) -> None:
    by_driver = defaultdict(list)
    for device in devices if store.node(node) else ():
        by_driver[device.driver].append(device)
    for driver, own in by_driver.items():
        store.put(ResourceSlice(name=f"{node}-{driver}", driver=driver, pool=node, node=node, devices=tuple(own)))


def reserve(store: ObjectStore, devices: Devices, pod: Pod) -> None:
    """Writes down what a pod that is being bound was given. Claims from templates are made only now."""
    made, templated = dict(pod.made_claims), {each.name for each in pod.shape.device_claims if each.template}
    for need, allocation in devices.allocations(pod):
        if need.name in templated:
            made.setdefault(need.name, f"{pod.name}-{need.name}-{pod.uid}")
        name = made.get(need.name) or need.key.partition("/")[2]
        claim = store.view().resource_claims.get(f"{pod.namespace}/{name}") if need.key else None
        claim = claim or ResourceClaim(namespace=pod.namespace, name=name, spec=need.spec)
        store.put(replace(claim, allocation=allocation, reserved_for=(*claim.reserved_for, pod.name)))
    store.update_pod(pod, made_claims=tuple(made.items()))


class ClaimController:
    def __init__(self, clock: VirtualClock, store: ObjectStore) -> None:
        self._clock, self._store = clock, store
        store.watch(Pod, self._pod_changed)
        store.watch(Node, self._node_changed)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if old and not new and old.shape.device_claims:
            self._clock.after(0, self._release, old)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if old and not new:
            self._clock.after(0, self._withdraw, old.name)

    def _release(self, pod: Pod) -> None:
        claims = self._store.view().resource_claims
        for _, name in pod.made_claims:
            if claim := claims.get(f"{pod.namespace}/{name}"):
                self._store.drop(claim)
        for each in pod.shape.device_claims:
            if claim := claims.get(f"{pod.namespace}/{each.claim}"):
                users = tuple(name for name in claim.reserved_for if name != pod.name)
                self._store.put(replace(claim, reserved_for=users, allocation=claim.allocation if users else None))

    def _withdraw(self, node: str) -> None:
        for each in self._store.view().resource_slices.values():
            if each.node == node:
                self._store.drop(each)
