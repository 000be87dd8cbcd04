"""Pods with DRA claims on a real control plane, with a driver that is slow to publish."""

import pytest

from tests.support import devices, objects
from tests.support.cluster_api.objects import CAPACITY
from tests.support.real.api import NODES, PODS
from tests.support.real.control_plane import CONTROLLERS, ControlPlane
from tests.support.real.stand_in import StandIn
from tests.support.waiting import eventually

DRIVER_SECONDS = 20


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    flags = {"kube-controller-manager": {"node-monitor-period": "250ms"}}
    controllers = (*CONTROLLERS, "resourceclaim-controller")
    with ControlPlane(tmp_path_factory.mktemp("control-plane"), controllers=controllers, flags=flags) as plane:
        yield plane


class Driver(StandIn):
    """Publishes two GPUs for each node of the group `gpus`, some time after it is Ready."""

    def __init__(self, api):
        super().__init__()
        self._api, self._ready = api, set()

    def __enter__(self):
        self.follow(self._api, NODES, self._node_changed)
        return super().__enter__()

    def _node_changed(self, node):
        name, conditions = node["metadata"]["name"], node["status"].get("conditions", ())
        is_ready = any(each["type"] == "Ready" and each["status"] == "True" for each in conditions)
        if is_ready and name.startswith("gpus") and name not in self._ready:
            self._ready.add(name)
            self.after(DRIVER_SECONDS, lambda: self._api.create(devices.resource_slice(name, devices.gpus(2))))


def test_a_group_at_zero_grows_once_for_claims_and_shrinks_when_the_pods_end(scene):
    api = scene.api
    group = scene.capi.add("gpus")
    stated = {f"{CAPACITY}/dra-driver": devices.DRIVER, f"{CAPACITY}/gpu-count": "2"}
    api.patch(group, {"metadata": {"annotations": stated}})
    api.create(devices.device_class())
    workloads = []
    for app, replicas, requests in (
        ("single", 4, devices.wanted()),
        ("pair", 1, devices.wanted(2)),
        ("typo", 1, devices.wanted(1, f"{devices.attribute('absent')} == 1")),
    ):
        api.create(devices.claim_template(app, requests))
        claims = [{"name": "gpu", "resourceClaimTemplateName": app}]
        workloads.append(api.create(objects.deployment(app, replicas, resourceClaims=claims)))

    with Driver(api):
        scene.start()
        eventually(lambda: len(scene.kubelets.running()) == 5, "the pods to run", timeout=120)
    assert (len(scene.capi.launched), scene.capi.replicas(group)) == (3, 3)
    events = api.items("/api/v1/events", fieldSelector="reason=NotTriggerScaleUp")
    assert {event["involvedObject"]["name"].split("-")[0] for event in events} == {"typo"}
    assert any('the device has no "absent"' in event["message"] for event in events)

    for workload in workloads:
        api.scale(workload, 0)
    eventually(lambda: not api.items(PODS), "the pods to end")
    scene.ends_well(pods=0, nodes=0, bought=3)
    assert scene.capi.replicas(group) == 0
