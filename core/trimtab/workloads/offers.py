"""How large a pod can be, and still have a node to run on."""

from collections.abc import Sequence
from functools import cached_property

from trimtab.model.cluster import Cluster
from trimtab.model.nodes import Node
from trimtab.model.plan import Plan
from trimtab.model.pods import Pod, PodShape
from trimtab.model.quantity import Resources, is_extended
from trimtab.scheduling.node_filter import why_unsuited
from trimtab.workloads.objects import RESOURCES, SizedPod


class Offers:
    """An offer is the CPU and memory that an empty node has left once its DaemonSet pods run."""

    def __init__(self, cluster: Cluster, plan: Plan) -> None:
        self._cluster = cluster
        # A node whose group's size is unknown speaks for itself, or advice would shrink to fit the other groups.
        self._grouped = {node for group in plan.groups.values() if group.template for node in group.nodes}
        self._templates = [(g.template, _left(g.template, g.daemons)) for g in plan.groups.values() if g.template]
        self._by_constraints: dict[object, list[Resources]] = {}
        self._by_node: dict[str, Resources] = {}

    def to(self, pod: SizedPod | None) -> Sequence[Resources]:
        """Those of the groups that suit it, and that of its own node if this is in no group. Empty if unknown.

        With no pod to say where it may run, those of every group and of every node outside one.
        """
        if pod is None:
            return self._all
        known = self._pods.get(pod.key)
        if known is None:
            return ()
        node = self._cluster.nodes.get(known.node or "")
        if known.rules.daemon:
            # It is pinned to its node, while the advice is for all of its siblings.
            offers = [offer for _, offer in self._templates]
            return [{r: offer[r] + known.shape.requests.get(r, 0) for r in RESOURCES} for offer in offers]
        offers = self._of_groups(known.shape)
        return offers if node is None or node.name in self._grouped else [*offers, self._of_node(node)]

    @cached_property
    def _all(self) -> list[Resources]:
        loose = (self._of_node(node) for name, node in self._cluster.nodes.items() if name not in self._grouped)
        offers = (*(offer for _, offer in self._templates), *loose)
        return list({tuple(offer.values()): offer for offer in offers}.values())

    @cached_property
    def _pods(self) -> dict[str, Pod]:
        return {pod.key: pod for pod in self._cluster.pods()}

    def _of_groups(self, shape: PodShape) -> list[Resources]:
        devices = tuple(item for item in shape.requests.items() if is_extended(item[0]))
        key = (tuple(shape.node_selector.items()), shape.node_affinity, shape.tolerations, devices)
        if key not in self._by_constraints:
            self._by_constraints[key] = [
                offer
                for node, offer in self._templates
                if not why_unsuited(shape, node) and all(node.allocatable.get(d, 0) >= count for d, count in devices)
            ]
        return self._by_constraints[key]

    def _of_node(self, node: Node) -> Resources:
        if node.name not in self._by_node:
            pods = self._cluster.load(node.name).pods
            self._by_node[node.name] = _left(node, [pod for pod in pods if pod.rules.daemon or pod.rules.mirror])
        return self._by_node[node.name]


def _left(node: Node, pods: Sequence[Pod]) -> Resources:
    return {r: node.allocatable.get(r, 0) - sum(pod.shape.requests.get(r, 0) for pod in pods) for r in RESOURCES}
