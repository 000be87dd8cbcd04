"""What a group's next node will be: from a real node if there is one, else from what was learned or estimated."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.model.cluster import Cluster
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group
from trimtab.model.nodes import ARCHITECTURE, HOSTNAME, INSTANCE_TYPE, OPERATING_SYSTEM, ZONE, Node, Taint
from trimtab.model.objects import Controller
from trimtab.model.pods import Pod
from trimtab.model.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS, Resources, is_gpu
from trimtab.model.settings import Settings
from trimtab.model.snapshot import LearnedSize, Snapshot
from trimtab.planning.readiness import lasting_taints, promised
from trimtab.scheduling.daemons import daemon_pods

# Until a node is this old, controllers may still be adding its labels and lifting its taints.
SETTLING_SECONDS = 60
# Stands for the node's own name. No real label can hold it.
_ITS_NAME = "(its name)"

# Devices are not learned: one node whose plugin failed must not rule its group out for good.
LEARNED_RESOURCES = (CPU, MEMORY, PODS, EPHEMERAL_STORAGE)


class Template(NamedTuple):
    node: Node
    size_source: str
    # The real node that it was modelled on, if any.
    sample: Node | None = None
    # Whether that node speaks for the group, rather than filling gaps in what the provider says.
    is_current: bool = False
    # Taints of `node` that may have been put on the group's nodes by hand. Nothing is bought against them, but a node
    # that is on its way is waited for, since it will soon show.
    doubted: tuple[Taint, ...] = ()


class Samples(NamedTuple):
    """A group's nodes."""

    current: Sequence[Node]
    # Ready too, but not what the group would launch today.
    drifted: Sequence[Node]
    every: Sequence[Node]


def template_of(group: Group, samples: Samples, snapshot: Snapshot, settings: Settings, now: float) -> Template | None:
    estimate, source = _corrected(group, snapshot.history.learned_sizes)
    estimate = replace(estimate, taints=lasting_taints(estimate, group, settings))
    sized = CPU in estimate.allocatable and MEMORY in estimate.allocatable
    # A node that is not ready may have any taint, so it is the last resort.
    nodes = samples.current or samples.drifted or (() if sized else samples.every)
    if not nodes:
        former = snapshot.history.former_nodes.get(group.name)
        node = _updated(replace(estimate, labels=former.labels, taints=former.taints), estimate) if former else estimate
        return Template(_least(node, group), source) if sized else None
    sample = _most_typical(nodes, group, settings, now)
    csi_node = snapshot.cluster.csi_nodes.get(sample.name)
    labels, taints = _shared_labels(sample, estimate), lasting_taints(sample, group, settings)
    if now < sample.created + SETTLING_SECONDS and sized:
        labels, taints = {**estimate.labels, **labels}, estimate.taints
    limits = csi_node.limits if csi_node else estimate.volume_limits
    node = replace(estimate, labels=FrozenMap(labels), taints=taints, volume_limits=limits)
    if sized and not samples.current:
        node = _updated(node, estimate)
    elif sized and not is_of_type(sample, group):
        node = replace(node, labels=FrozenMap({**labels, INSTANCE_TYPE: group.instance_type}))
    else:
        source = f"the node {sample.name}"
        # A device plugin that has failed on this node says nothing about the next.
        devices = promised(sample, group)
        capacity, allocatable = (
            FrozenMap({**size, **devices}) for size in (sample.capacity or sample.allocatable, sample.allocatable)
        )
        node = replace(node, capacity=capacity, allocatable=allocatable)
    former = snapshot.history.former_nodes.get(group.name)
    doubted = tuple(
        taint
        for taint in node.taints
        if taint not in estimate.taints
        and (
            len(samples.current) < 2
            or any(taint not in each.taints for each in (*samples.every, *([former] if former else [])))
        )
    )
    return Template(_least(node, group), source, sample, bool(samples.current) or not sized, doubted)


def _most_typical(nodes: Sequence[Node], group: Group, settings: Settings, now: float) -> Node:
    """The fewest taints, so that one tainted by hand does not speak for the group; the least memory, to be safe."""
    return min(
        nodes,
        key=lambda n: (
            not is_of_type(n, group),
            bool(promised(n, group)),
            now < n.created + SETTLING_SECONDS,
            len(lasting_taints(n, group, settings)) if n.taints else 0,
            n.allocatable.get(MEMORY, 0),
            n.name,
        ),
    )


def _shared_labels(sample: Node, estimate: Node) -> dict[str, str]:
    """Drivers of local storage repeat a node's name under labels of their own, and no other node will have that."""
    names = sample.name, sample.labels.get(HOSTNAME)
    return {
        key: _ITS_NAME if value in names and key not in estimate.labels and key != ZONE else value
        for key, value in sample.labels.items()
        if key != HOSTNAME
    }


def _updated(old: Node, estimate: Node) -> Node:
    """What the provider says now wins. But labels and taints from kubelet flags show only on real nodes."""
    if ZONE in old.labels and ZONE in estimate.labels:
        old = in_zone(old, estimate.labels[ZONE])
    labels = {**old.labels, **estimate.labels}
    if old.labels.get(INSTANCE_TYPE) == labels.get(INSTANCE_TYPE):
        # The estimate's are only defaults, where the provider does not know them.
        labels |= {key: old.labels[key] for key in (OPERATING_SYSTEM, ARCHITECTURE) if key in old.labels}
    stated = {taint.key for taint in estimate.taints}
    taints = (*estimate.taints, *(taint for taint in old.taints if taint.key not in stated))
    return replace(old, labels=FrozenMap(labels), taints=taints)


def _least(node: Node, group: Group) -> Node:
    """In a group of mixed types, one real node's CPUs and GPUs are no promise of the next one's."""
    if not group.listed.template.mixed or CPU not in group.estimate.capacity:
        return node
    sure = group.estimate

    def least(size: Resources, estimated: Resources) -> Resources:
        kept = {name: amount for name, amount in size.items() if not is_gpu(name) or name in estimated}
        return FrozenMap(kept | ({CPU: estimated[CPU]} if node.capacity.get(CPU, 0) > sure.capacity[CPU] else {}))

    return replace(
        node, capacity=least(node.capacity, sure.capacity), allocatable=least(node.allocatable, sure.allocatable)
    )


def is_of_type(node: Node, group: Group) -> bool:
    """False for a node of a mixed group that is not of the type that planning counts on."""
    return not group.instance_type or node.labels.get(INSTANCE_TYPE, group.instance_type) == group.instance_type


def named(node: Node, name: str) -> Node:
    labels = {key: name if value == _ITS_NAME else value for key, value in node.labels.items()}
    return replace(node, name=name, labels=FrozenMap({**labels, HOSTNAME: name}))


def in_zone(node: Node, zone: str) -> Node:
    """Storage drivers keep the zone under labels of their own, so every label that holds it is changed."""
    old = node.labels.get(ZONE)
    labels = {key: zone if value == old else value for key, value in node.labels.items()}
    return replace(node, labels=FrozenMap({**labels, ZONE: zone}))


def overhead_pods(node: Node, sample: Node | None, cluster: Cluster, daemon_sets: list[Controller]) -> tuple[Pod, ...]:
    """The DaemonSets that would run on a new node, and the static pods and other daemons that its sample has."""
    known = {daemon_set.key for daemon_set in daemon_sets}
    copied = [
        replace(pod, name=f"{pod.name}-{node.name}", node=node.name, claims=())
        for pod in (cluster.load(sample.name).pods if sample else ())
        if pod.deleted is None and (pod.rules.mirror or (pod.rules.daemon and owner_key(pod) not in known))
    ]
    return (*daemon_pods(node, daemon_sets), *copied)


def owner_key(pod: Pod) -> str:
    return f"{pod.namespace}/{pod.rules.owner.name if pod.rules.owner else ''}"


def size_keys(group: Group) -> tuple[str, str | None]:
    """Under which keys a real node's size is remembered: for this group as it is set up, and for its type."""
    expected, kind = group.estimate.allocatable, f"{group.instance_type}|{group.listed.template.image}"
    own = "|".join([group.name, kind, *(str(expected.get(name, 0)) for name in LEARNED_RESOURCES)])
    return own, kind if group.instance_type else None


def _corrected(group: Group, learned: Mapping[str, LearnedSize]) -> tuple[Node, str]:
    estimate = group.estimate
    own, shared = size_keys(group)
    if size := learned.get(own):
        capacity = FrozenMap({**estimate.capacity, **size.capacity})
        allocatable = FrozenMap({**estimate.allocatable, **size.allocatable})
        return replace(estimate, capacity=capacity, allocatable=allocatable), "a node that the group once had"
    size = learned.get(shared or "")
    if size and MEMORY in size.capacity and MEMORY in estimate.capacity and MEMORY not in group.listed.template.stated:
        # Another group's kubelet may reserve other amounts, so only the capacity carries over.
        error = size.capacity[MEMORY] - estimate.capacity[MEMORY]
        capacity = FrozenMap({**estimate.capacity, MEMORY: size.capacity[MEMORY]})
        allocatable = FrozenMap({**estimate.allocatable, MEMORY: estimate.allocatable[MEMORY] + error})
        return replace(estimate, capacity=capacity, allocatable=allocatable), f"a real {group.instance_type} node"
    return estimate, group.size_source
