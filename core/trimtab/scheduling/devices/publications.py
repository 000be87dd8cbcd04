"""Whether a new node has published the devices that its pods wait for."""

from collections.abc import Iterable

from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.devices.allocator import Allocator, Found
from trimtab.scheduling.devices.needs import needs_of
from trimtab.scheduling.devices.pools import Pools


class Publications:
    """For callers that ask at every change of the cluster. It does its work again only when a device has changed."""

    def __init__(self) -> None:
        self._read = Cluster()
        self._pools = Pools(self._read)

    def drivers(self, node: Node, view: Cluster) -> list[str]:
        return list(self._current(view).published(node.name))

    def suffice(self, pods: Iterable[Pod], node: Node, view: Cluster) -> bool:
        """Whether each pod alone would get its devices there, were they all free."""
        wanted = {tuple(need.spec for need in needs_of(pod, view)) for pod in pods if pod.shape.device_claims}
        for claims in wanted:
            classes = {each.device_class for claim in claims for request in claim.requests for each in request}
            if classes <= view.device_classes.keys():
                stock = self._current(view).stock(node, incomplete=False)
                outcome = Allocator(claims, view.device_classes, stock.devices, stock.partial).allocate(0)
                if not isinstance(outcome, Found):
                    return False
        return True

    def _current(self, view: Cluster) -> Pools:
        slices, rules = view.resource_slices, view.device_taint_rules
        if slices is not self._read.resource_slices or rules is not self._read.device_taint_rules:
            self._read = Cluster(resource_slices=slices, device_taint_rules=rules)
            self._pools = Pools(view)
        return self._pools
