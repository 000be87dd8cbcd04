"""Devices as plain resources, one for each driver. No pod needs fewer than this says, and no node has more."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable

from trimtab.model.cluster.devices import DeviceRequest
from trimtab.model.cluster.nodes import Device, Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.devices.needs import needs_of

# How drivers write their classes. With no `||` or `?` after it, nothing of another driver can match.
_ONE_DRIVER = re.compile(r"""\s*device\.driver\s*==\s*['"]([\w.-]+)['"]\s*(&&[^|?]*)?""")


class DeviceCounts:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._published: dict[str, list[Device]] = defaultdict(list)
        # A device on the network, or one that can be shared, may serve any number of nodes or pods.
        uncounted = set()
        for each in cluster.resource_slices.values():
            self._published[each.node] += each.devices
            if not each.node or any(device.unmodelled for device in each.devices):
                uncounted.add(each.driver)
        self._driver_of = {
            name: found[1]
            for name, each in cluster.device_classes.items()
            for found in map(_ONE_DRIVER.fullmatch, each.selectors)
            if found and found[1] not in uncounted
        }

    def on(self, node: Node) -> Counter[str]:
        return by_driver(node.devices) | by_driver(self._published.get(node.name, ()) if node.name else ())

    def needed_by(self, pod: Pod) -> Counter[str]:
        """Claims that it names are left out, since other pods may share them."""
        own = {each.name for each in pod.shape.device_claims if each.template}
        needed = Counter[str]()
        for need in needs_of(pod, self._cluster):
            for first, *others in need.spec.requests if need.name in own else ():
                least = self._asked_by(first)
                for other in others:
                    least &= self._asked_by(other)
                needed += least
        return needed

    def _asked_by(self, request: DeviceRequest) -> Counter[str]:
        driver = self._driver_of.get(request.device_class)
        return Counter({_resource(driver): request.count or 1} if driver and not request.admin_access else {})


def by_driver(devices: Iterable[Device]) -> Counter[str]:
    return Counter(_resource(device.driver) for device in devices)


def _resource(driver: str) -> str:
    return f"devices of {driver}"
