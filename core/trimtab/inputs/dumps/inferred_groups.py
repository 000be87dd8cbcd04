"""Groups for the worker nodes of a dump that no plugin recognises, so that any cluster gets a plan."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import ARCHITECTURE, HOSTNAME, INSTANCE_TYPE, OPERATING_SYSTEM, ZONE, Node, Taint
from trimtab.model.cluster.pods import PodShape, selected_keys
from trimtab.model.cluster.view import Cluster
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Instance, NodeGroup, NodeTemplate
from trimtab.model.quantity import CPU, GIB, MEMORY, is_gpu
from trimtab.scheduling.devices.pools import Pools

# Room to grow that no bound in the files gives.
_HEADROOM = 100
_NOT_WORKERS = {
    *(f"node-role.kubernetes.io/{role}" for role in ("control-plane", "controlplane", "master", "etcd")),
    "virtual-kubelet.io/provider",
}
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    marks.TO_BE_DELETED,
    marks.DELETION_CANDIDATE,
    marks.RESERVED,
)


class _Likeness(NamedTuple):
    instance_type: str
    zone: str
    taints: tuple[Taint, ...]
    platform: tuple[str, str]
    # Even beside a type, since some distributions label every node with their own name for one.
    cpu: int
    gpus: int
    dra_drivers: tuple[str, ...]
    selected_labels: tuple[tuple[str, str], ...]


def inferred_groups(
    cluster: Cluster,
    recognised: Sequence[NodeGroup],
    coming: Iterable[PodShape] = (),
    spot_labels: Iterable[tuple[str, str]] = (),
) -> list[NodeGroup]:
    """`coming` are pods that the cluster does not have yet."""
    # Where the files declare groups, the nodes outside them were left out on purpose.
    if any(group.metadata for group in recognised):
        return []
    claimed = {key for group in recognised for each in group.instances for key in (each.provider_id, each.node_name)}
    claimed.discard("")
    left = [n for n in cluster.nodes.values() if _is_worker(n) and claimed.isdisjoint((n.provider_id, n.name))]
    if not left:
        return []
    templates = (each.template for each in cluster.controllers.values() if each.template)
    shapes = {*cluster.bound, *cluster.waiting_shapes(), *templates, *coming}
    selected = {key for shape in shapes for key in selected_keys(shape)} | {key for key, _ in spot_labels}
    members: dict[_Likeness, list[Node]] = defaultdict(list)
    pools = Pools(cluster)
    for node in left:
        members[_likeness(node, selected, pools)].append(node)
    uses: Counter[str] = Counter()
    groups = []
    for likeness in sorted(members):
        for alike in _by_memory(members[likeness]):
            name = "/".join(filter(None, ["inferred", likeness.instance_type or _size(alike[0]), likeness.zone]))
            uses[name] += 1
            groups.append(_group(name if uses[name] == 1 else f"{name}/{uses[name]}", likeness, alike))
    return groups


def _is_worker(node: Node) -> bool:
    keys = {*node.labels, *(taint.key for taint in node.taints)}
    return keys.isdisjoint(_NOT_WORKERS) and node.labels.get("kubernetes.io/role") != "master"


def _likeness(node: Node, selected: set[str], pools: Pools) -> _Likeness:
    labels = node.labels
    # A label that names the node tells of no pool.
    own_names = (node.name, labels.get(HOSTNAME))
    return _Likeness(
        labels.get(INSTANCE_TYPE) or labels.get("beta.kubernetes.io/instance-type", ""),
        labels.get(ZONE) or labels.get("failure-domain.beta.kubernetes.io/zone", ""),
        tuple(sorted(taint for taint in node.taints if not taint.key.startswith(_PASSING_TAINTS))),
        (labels.get(OPERATING_SYSTEM, ""), labels.get(ARCHITECTURE, "")),
        _amount(node, CPU),
        sum(amount for name, amount in node.allocatable.items() if is_gpu(name)),
        tuple(sorted(pools.published(node.name))),
        tuple(sorted((key, value) for key, value in labels.items() if key in selected and value not in own_names)),
    )


def _amount(node: Node, resource: str) -> int:
    return (node.capacity or node.allocatable).get(resource, 0)


def _size(node: Node) -> str:
    return f"{_amount(node, CPU) / 1000:g}cpu-{_amount(node, MEMORY) / GIB:.0f}gib"


def _by_memory(nodes: list[Node]) -> list[list[Node]]:
    """Machines of one type report slightly different amounts, so only a clear step starts another group."""
    runs: list[list[Node]] = []
    for node in sorted(nodes, key=lambda node: (_amount(node, MEMORY), node.name)):
        if not runs or _amount(node, MEMORY) > 1.1 * _amount(runs[-1][0], MEMORY):
            runs.append([])
        runs[-1].append(node)
    return runs


def _group(name: str, likeness: _Likeness, nodes: list[Node]) -> NodeGroup:
    shared = {key: value for key, value in nodes[0].labels.items() if all(n.labels.get(key) == value for n in nodes)}
    shared.pop(HOSTNAME, None)
    return NodeGroup(
        name=name,
        provider="",
        min_size=0,
        max_size=len(nodes) + _HEADROOM,
        target=len(nodes),
        instances=tuple(
            Instance(id=node.name, provider_id=node.provider_id, node_name=node.name, zone=likeness.zone)
            for node in nodes
        ),
        template=NodeTemplate(
            instance_type=likeness.instance_type or None,
            capacity=nodes[0].allocatable,
            labels=FrozenMap(shared),
            taints=likeness.taints,
            zones=(likeness.zone,) if likeness.zone else (),
        ),
        assumptions=(
            "groups named inferred/... are worker nodes that no plugin recognised, taken together by type, size, zone, "
            "market, taints and the labels that pods select on: assumed that each may shrink to nothing and "
            f"grow by {_HEADROOM} nodes",
        ),
    )
