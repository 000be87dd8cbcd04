"""What a group's next node will be: from a real node if there is one, else from what was learned or estimated."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.model.cluster import Cluster
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group
from trimtab.model.nodes import HOSTNAME, INSTANCE_TYPE, ZONE, Node
from trimtab.model.objects import Controller
from trimtab.model.pods import Pod
from trimtab.model.quantity import CPU, GIB, MEMORY, Resources, is_gpu
from trimtab.model.settings import Settings
from trimtab.model.snapshot import LearnedSize
from trimtab.planning.readiness import lasting_taints, promised
from trimtab.scheduling.daemons import daemon_pods

# Until a node is this old, controllers may still be adding its labels and lifting its taints.
SETTLING_SECONDS = 60

# Dollars an hour, near the list prices of general-purpose machines in the large clouds.
_PER_CORE, _PER_GIB, _PER_GPU = 0.032, 0.004, 0.7


class Template(NamedTuple):
    node: Node
    size_source: str
    # The real node that it was modelled on, if any.
    sample: Node | None = None


def template_of(
    group: Group,
    samples: Sequence[Node],
    cluster: Cluster,
    learned: Mapping[str, LearnedSize],
    settings: Settings,
    now: float,
) -> Template | None:
    """`samples` are the group's ready nodes that have not drifted."""
    estimate, source = _corrected(group, learned)
    estimate = replace(estimate, taints=lasting_taints(estimate, group, settings))
    sized = CPU in estimate.allocatable and MEMORY in estimate.allocatable
    if not samples:
        return Template(estimate, source) if sized else None
    # The fewest taints, so that one tainted by hand does not speak for the group; the least memory, to be safe.
    sample = min(
        samples,
        key=lambda n: (
            not is_of_type(n, group),
            bool(promised(n, group)),
            now < n.created + SETTLING_SECONDS,
            len(lasting_taints(n, group, settings)) if n.taints else 0,
            n.allocatable.get(MEMORY, 0),
            n.name,
        ),
    )
    csi_node = cluster.csi_nodes.get(sample.name)
    labels, taints = dict(sample.labels), lasting_taints(sample, group, settings)
    if now < sample.created + SETTLING_SECONDS and sized:
        labels, taints = {**estimate.labels, **labels}, estimate.taints
    node = replace(estimate, taints=taints, volume_limits=csi_node.limits if csi_node else estimate.volume_limits)
    if is_of_type(sample, group) or not sized:
        source = f"the node {sample.name}"
        # A device plugin that has failed on this node says nothing about the next.
        devices = promised(sample, group)
        capacity, allocatable = (
            FrozenMap({**size, **devices}) for size in (sample.capacity or sample.allocatable, sample.allocatable)
        )
        node = replace(node, capacity=capacity, allocatable=allocatable)
    else:
        labels[INSTANCE_TYPE] = group.instance_type
    labels.pop(HOSTNAME, None)
    return Template(replace(node, labels=FrozenMap(labels)), source, sample)


def is_of_type(node: Node, group: Group) -> bool:
    """False for a node of a mixed group that is not of the type that planning counts on."""
    return not group.instance_type or node.labels.get(INSTANCE_TYPE, group.instance_type) == group.instance_type


def named(node: Node, name: str) -> Node:
    return replace(node, name=name, labels=FrozenMap({**node.labels, HOSTNAME: name}))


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


def estimated_price(size: Resources) -> float:
    gpus = sum(amount for name, amount in size.items() if is_gpu(name))
    return round(size.get(CPU, 0) / 1000 * _PER_CORE + size.get(MEMORY, 0) / GIB * _PER_GIB + gpus * _PER_GPU, 6)


def size_keys(group: Group) -> tuple[str, str | None]:
    """Under which keys a real node's size is remembered: for this group as it is set up, and for its type."""
    expected, kind = group.estimate.allocatable, f"{group.instance_type}|{group.listed.template.image}"
    own = f"{group.name}|{kind}|{expected.get(CPU, 0)}|{expected.get(MEMORY, 0)}"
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
