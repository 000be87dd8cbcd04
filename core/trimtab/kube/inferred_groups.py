"""Groups for the worker nodes of a dump that no plugin recognises, so that any cluster gets a plan."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trimtab.model import marks
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Instance, NodeGroup, NodeTemplate
from trimtab.model.nodes import ARCHITECTURE, HOSTNAME, INSTANCE_TYPE, OPERATING_SYSTEM, ZONE, Node, Taint
from trimtab.model.quantity import CPU, GIB, MEMORY, is_gpu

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


def inferred_groups(nodes: Iterable[Node], recognised: Sequence[NodeGroup]) -> list[NodeGroup]:
    # Where the files declare groups, the nodes outside them were left out on purpose.
    if any(group.metadata for group in recognised):
        return []
    claimed = {key for group in recognised for each in group.instances for key in (each.provider_id, each.node_name)}
    claimed.discard("")
    members: dict[_Likeness, list[Node]] = defaultdict(list)
    for node in nodes:
        if _is_worker(node) and claimed.isdisjoint((node.provider_id, node.name)):
            members[_likeness(node)].append(node)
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


def _likeness(node: Node) -> _Likeness:
    labels = node.labels
    return _Likeness(
        labels.get(INSTANCE_TYPE) or labels.get("beta.kubernetes.io/instance-type", ""),
        labels.get(ZONE) or labels.get("failure-domain.beta.kubernetes.io/zone", ""),
        tuple(sorted(taint for taint in node.taints if not taint.key.startswith(_PASSING_TAINTS))),
        (labels.get(OPERATING_SYSTEM, ""), labels.get(ARCHITECTURE, "")),
        _amount(node, CPU),
        sum(amount for name, amount in node.allocatable.items() if is_gpu(name)),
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
            "groups named inferred/... are worker nodes that no plugin recognised, taken together by type, size, zone "
            f"and taints: assumed that each may shrink to nothing and grow by {_HEADROOM} nodes",
        ),
    )
