"""The snapshot that a plan would leave, once it has been carried out."""

import dataclasses
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from msgspec.structs import replace

from trimtab.clusterstate.membership import members
from trimtab.clusterstate.templates.next_node import SETTLING_SECONDS
from trimtab.model.cluster.devices import ResourceSlice
from trimtab.model.cluster.index import cluster_of
from trimtab.model.cluster.nodes import ZONE, Node
from trimtab.model.cluster.objects import CsiNode
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group, Instance, InstanceState
from trimtab.model.plan import Cause, NewNode, Plan
from trimtab.model.quantity import largest
from trimtab.model.snapshot import Snapshot

_POD_INDEXES = ("loads", "unbound", "bound", "shapes_by_label", "repelling", "replicas", "surging")


def departures(plan: Plan) -> set[str]:
    leaving = (name for name, kept in plan.kept.items() if kept.cause is Cause.LEAVING)
    return {*leaving, *(removal.name for removal in plan.remove)}


def after(snapshot: Snapshot, plan: Plan, only: Collection[str] | None = None) -> Snapshot:
    """With `only`, it has just those nodes and their pods, and no pending ones."""
    cluster, gone = snapshot.cluster, departures(plan)
    new = [each for each in plan.add if only is None or each.name in only]
    nodes = {name: n for name, n in cluster.nodes.items() if name not in gone and (only is None or name in only)}
    nodes |= {each.name: _booted(each.node, plan.now) for each in new}
    pods = [*_pods_after(cluster, plan, nodes, whole=only is None), *(pod for each in new for pod in _daemons(each))]
    learned = {name: status.learned for name, status in plan.groups.items() if status.learned}
    history = replace(snapshot.history, learned_nodes=learned, departing={}, disruptions=(), reservations={})
    drivers = dict(_drivers(cluster, plan, new))
    cluster = _with_devices(cluster, nodes, new)
    cluster = with_pods(replace(cluster, nodes=nodes, csi_nodes={**cluster.csi_nodes, **drivers}), pods)
    return replace(snapshot, cluster=cluster, groups=_groups_after(snapshot, nodes, new), history=history)


def with_pods(cluster: Cluster, pods: Collection[Pod]) -> Cluster:
    """With these pods in place of its own. Replicas that were left out of a sample still count as replicas."""
    indexed = cluster_of(pods)
    replicas = dict(indexed.replicas)
    for workload, present in indexed.replicas.items():
        known = {pod.name for pod in present}
        earlier = cluster.replicas.get(workload, ()) if not present[0].rules.daemon else ()
        replicas[workload] += tuple(pod for pod in earlier if pod.name not in known and pod.deleted is None)
    return replace(cluster, **{name: getattr(indexed, name) for name in _POD_INDEXES} | {"replicas": replicas})


def _booted(node: Node, now: float) -> Node:
    since = now - SETTLING_SECONDS
    return replace(node, uid=node.name, created=since, ready_changed=since, ready=True, devices=())


def _daemons(new: NewNode) -> Iterator[Pod]:
    for number, pod in enumerate(new.daemons):
        yield replace(pod, name=f"daemon-{number}-{new.name}", node=new.name, running=True, ready=True)


def _pods_after(cluster: Cluster, plan: Plan, nodes: Mapping[str, Node], *, whole: bool) -> Iterator[Pod]:
    targets = plan.placements
    for pod in cluster.pods():
        target = targets.get(pod.key) if pod.node not in nodes else None
        if pod.deleted is not None:
            continue
        if pod.node in nodes:
            yield pod
        elif target in nodes:
            yield replace(_replacement(pod, cluster), node=target, running=True, ready=True, unschedulable=False)
        elif whole and pod.node is None:
            yield pod
        elif whole and pod.rules.owner and not (pod.rules.daemon or pod.rules.mirror):
            yield replace(_replacement(pod, cluster), node=None, running=False, ready=False, unschedulable=True)


def _replacement(pod: Pod, cluster: Cluster) -> Pod:
    controller = cluster.controller_of(pod)
    if pod.node is None or controller is None or controller.template is None:
        return replace(pod, nominated_node=None)
    requests = FrozenMap(largest([pod.shape.requests, controller.template.requests]))
    return pod if requests == pod.shape.requests else replace(pod, shape=replace(pod.shape, requests=requests))


def _drivers(cluster: Cluster, plan: Plan, new: Collection[NewNode]) -> Iterator[tuple[str, CsiNode]]:
    """A new node gets those of its group's nodes, or else of any node."""
    for each in new if cluster.csi_nodes else ():
        peers = plan.groups[each.group].nodes if each.group in plan.groups else ()
        like = next((name for name in peers if name in cluster.csi_nodes), min(cluster.csi_nodes))
        yield each.name, replace(cluster.csi_nodes[like], name=each.name, limits=each.node.volume_limits)


def _with_devices(cluster: Cluster, nodes: Mapping[str, Node], new: Collection[NewNode]) -> Cluster:
    """The claims of pods that have left are freed. The scheduler's model allocates them again where the pods are."""
    slices = {key: each for key, each in cluster.resource_slices.items() if not each.node or each.node in nodes}
    for name, devices in ((each.name, each.node.devices) for each in new):
        for driver in sorted({device.driver for device in devices}):
            key, own = f"{name}-{driver}", tuple(device for device in devices if device.driver == driver)
            slices[key] = ResourceSlice(name=key, driver=driver, pool=name, node=name, devices=own)
    users = (pod for shape, pods in cluster.bound.items() if shape.device_claims for pod in pods)
    left = {pod.key for pod in users if pod.node not in nodes}
    claims = dict(cluster.resource_claims)
    for key, claim in cluster.resource_claims.items():
        staying = tuple(name for name in claim.reserved_for if f"{claim.namespace}/{name}" not in left)
        if staying != claim.reserved_for:
            claims[key] = replace(claim, reserved_for=staying, allocation=claim.allocation if staying else None)
    return replace(cluster, resource_slices=slices, resource_claims=claims)


def _groups_after(snapshot: Snapshot, nodes: Mapping[str, Node], new: Collection[NewNode]) -> tuple[Group, ...]:
    lost: dict[str, set[str]] = defaultdict(set)
    for name, (group, instance) in members(snapshot.groups, snapshot.cluster.nodes).items():
        if name not in nodes:
            lost[group.name].add(instance.id)
    gained: dict[str, list[Instance]] = defaultdict(list)
    for each in new:
        gained[each.group].append(Instance(id=each.name, node_name=each.name, zone=each.node.labels.get(ZONE, "")))

    def changed(group: Group) -> Group:
        listed, ids = group.listed, lost[group.name]
        counted = sum(each.id in ids and each.state is not InstanceState.DELETING for each in listed.instances)
        instances = (*(each for each in listed.instances if each.id not in ids), *gained[group.name])
        target = max(listed.target - counted, 0) + len(gained[group.name])
        return dataclasses.replace(group, listed=dataclasses.replace(listed, instances=instances, target=target))

    existing = {group.name for group in snapshot.groups}
    made = (group for group in snapshot.offers if group.name in gained and group.name not in existing)
    return tuple(map(changed, (*snapshot.groups, *made)))
