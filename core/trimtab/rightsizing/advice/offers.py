"""How large a pod can be, and still have a node to run on."""

from collections.abc import Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from trimtab.model.cluster.nodes import HOSTNAME, ZONE, Node
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.cluster.view import Cluster
from trimtab.model.frozen import FrozenMap
from trimtab.model.plan import Plan
from trimtab.model.quantity import Resources, is_extended
from trimtab.rightsizing.objects import RESOURCES, SizedPod
from trimtab.scheduling.node_filter import why_unsuited


class Offers:
    """An offer is the CPU and memory that an empty node has left once its DaemonSet pods run."""

    def __init__(self, cluster: Cluster, plan: Plan) -> None:
        self._cluster = cluster
        # A node whose group's size is unknown speaks for itself.
        self._grouped = {node: name for name, group in plan.groups.items() if group.template for node in group.nodes}
        self._templates = [(g.template, _left(g.template, g.daemons)) for g in plan.groups.values() if g.template]
        self._suiting_groups: dict[object, list[Resources]] = {}
        self._suiting_nodes: dict[object, list[Resources]] = {}
        self._by_node: dict[str, Resources] = {}

    def to(self, pod: SizedPod | None) -> Iterator[Resources]:
        """Those of every node that it could run on, real or a group's next. With no pod, of all. Empty if unknown.

        A group of mixed types has nodes larger than its template. They come last, as few callers read that far.
        """
        if pod is None:
            yield from (offer for _, offer in self._templates)
            yield from (offer for offer, _ in self._nodes_by_offer)
        elif known := self._pods.get(pod.key):
            yield from self._of_own_node(known)
            if known.rules.daemon:
                # It is pinned to its node, while the advice is for all of its siblings.
                yield from (_with_room_of(known, offer) for _, offer in self._templates)
            else:
                yield from self._of_groups(known.shape)
                yield from self._of_real_nodes(known.shape)

    def to_replacement(self, pod: SizedPod) -> Sequence[Resources]:
        """Those that a new pod can count on. A group's real nodes may be full, and its next one smaller."""
        known = self._pods.get(pod.key)
        if known is None:
            return ()
        if known.rules.daemon:
            return self._of_own_node(known)
        return [*self._of_groups(known.shape), *(() if known.node in self._grouped else self._of_own_node(known))]

    def as_nodes(self) -> list[Node]:
        """One nameless node of each kind, real or a group's next, that has its offer to allocate."""
        kinds: dict[object, Node] = {}
        # Where nodes are alike, one that no passing taint is on speaks for them.
        real = sorted(self._cluster.nodes.values(), key=lambda node: (len(node.taints), node.name))
        for node, offer in (*self._templates, *((node, self._of_node(node)) for node in real)):
            labels = FrozenMap({key: value for key, value in node.labels.items() if key != HOSTNAME})
            kind = self._grouped.get(node.name) or (labels, node.taints), labels.get(ZONE), *offer.values()
            if kind not in kinds:
                kinds[kind] = replace(
                    node, name="", labels=labels, allocatable=FrozenMap({**node.allocatable, **offer})
                )
        return list(kinds.values())

    @cached_property
    def _pods(self) -> dict[str, Pod]:
        return {pod.key: pod for pod in self._cluster.pods()}

    @cached_property
    def _nodes_by_offer(self) -> list[tuple[Resources, list[Node]]]:
        alike: dict[tuple[int, ...], list[Node]] = {}
        for node in self._cluster.nodes.values():
            alike.setdefault(tuple(self._of_node(node).values()), []).append(node)
        return [(self._of_node(nodes[0]), nodes) for _, nodes in sorted(alike.items())]

    def _of_groups(self, shape: PodShape) -> list[Resources]:
        if (key := _constraints(shape)) not in self._suiting_groups:
            self._suiting_groups[key] = [offer for node, offer in self._templates if suits(node, shape)]
        return self._suiting_groups[key]

    def _of_real_nodes(self, shape: PodShape) -> list[Resources]:
        if (key := _constraints(shape)) not in self._suiting_nodes:
            self._suiting_nodes[key] = [
                offer for offer, nodes in self._nodes_by_offer if any(suits(node, shape) for node in nodes)
            ]
        return self._suiting_nodes[key]

    def _of_own_node(self, pod: Pod) -> list[Resources]:
        node = self._cluster.nodes.get(pod.node or "")
        if node is None:
            return []
        return [_with_room_of(pod, self._of_node(node)) if pod.rules.daemon else self._of_node(node)]

    def _of_node(self, node: Node) -> Resources:
        if node.name not in self._by_node:
            pods = self._cluster.load(node.name).pods
            self._by_node[node.name] = _left(node, [pod for pod in pods if pod.rules.daemon or pod.rules.mirror])
        return self._by_node[node.name]


def _devices(shape: PodShape) -> tuple[tuple[str, int], ...]:
    return tuple(item for item in shape.requests.items() if is_extended(item[0]))


def _constraints(shape: PodShape) -> object:
    """All that `suits` reads."""
    return tuple(shape.node_selector.items()), shape.node_affinity, shape.tolerations, _devices(shape)


def suits(node: Node, shape: PodShape) -> bool:
    return not why_unsuited(shape, node) and all(node.allocatable.get(d, 0) >= count for d, count in _devices(shape))


def _with_room_of(daemon: Pod, offer: Resources) -> Resources:
    return {r: offer[r] + daemon.shape.requests.get(r, 0) for r in RESOURCES}


def _left(node: Node, pods: Sequence[Pod]) -> Resources:
    return {r: node.allocatable.get(r, 0) - sum(pod.shape.requests.get(r, 0) for pod in pods) for r in RESOURCES}
