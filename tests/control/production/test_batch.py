"""The real process answers the objects that Kueue writes, and is killed at each step."""

import math

import pytest

from tests.control.production.scene import LEASE, wait_for_a_decision
from tests.support import objects
from tests.support.batch import GROUP, buffer_object, definition, request_object, template_object
from tests.support.real.api import NODES
from tests.support.waiting import consistently, eventually

CONSUMER = {f"{GROUP}/consume-provisioning-request": "job"}
# Only a rollback can remove a node within a test.
PATIENT = ("--scale-down-unneeded-time=1h", "--scale-down-delay-after-add=1h")
# The next process need not wait for a lease to run out. It still reads what the last one stored there.
ALONE = "--leader-elect=false"


class Queue:
    """Two groups, a request that needs two nodes of each, and the process that answers it."""

    def __init__(self, scene):
        self.scene, self.api, self.process = scene, scene.api, None
        if not self.api.find(f"/apis/{GROUP}/v1/provisioningrequests"):
            self.api.install(
                definition("ProvisioningRequest", GROUP, "v1"), definition("CapacityBuffer", GROUP, "v1beta1")
            )
        for path in (
            f"/apis/{GROUP}/v1/namespaces/default/provisioningrequests",
            "/api/v1/namespaces/default/podtemplates",
        ):
            self.api.delete(path)
        size = {"cpu": "4", "memory": "16Gi"}
        self.groups = [scene.capi.add(name, capacity=size | {"labels": f"pool={name}"}) for name in "ab"]
        self.templates = [template_object(f"ppt-job-{name}", cpu="3", nodeSelector={"pool": name}) for name in "ab"]
        self.request = request_object("job", {"ppt-job-a": 2, "ppt-job-b": 2})
        self._user = scene.user()

    def restart(self):
        if self.process:
            self.process.kill()
        self.process = self.scene.start(*PATIENT, ALONE, kubeconfig=self._user)

    def kill_once(self, step, what):
        eventually(step, what, timeout=60, every=0.02)
        self.restart()

    def condition(self, kind, obj=None):
        found = self.api.get(obj or self.request).get("status", {}).get("conditions", ())
        return next(((each["status"], each["reason"]) for each in found if each["type"] == kind), None)

    def targets(self):
        return [self.scene.capi.replicas(group) for group in self.groups]

    def stored(self):
        return (self.api.find(LEASE) or {}).get("metadata", {}).get("annotations", {}).get("trimtab.dev/state", "")


@pytest.fixture
def queue(scene):
    return Queue(scene)


def test_a_request_before_its_templates_is_provisioned_only_once_all_nodes_are_ready(scene, queue):
    scene.kubelets.ready_after = math.inf
    queue.api.create(queue.request)
    queue.restart()
    eventually(lambda: queue.condition("Provisioned") == ("False", "FailedToCheckCapacity"), timeout=60)
    for template in queue.templates:
        queue.api.create(template)
    queue.kill_once(lambda: "ProvisioningRequest default/job" in queue.stored(), "the stored attempt")
    queue.kill_once(lambda: any(queue.targets()), "a group's growth")
    queue.kill_once(lambda: len(queue.api.items(NODES)) == 4, "four nodes")
    *others, last = scene.capi.launched
    for name in others:
        scene.kubelets.set_ready(name)
    wait_for_a_decision(queue.process)
    consistently(lambda: queue.condition("Provisioned") == ("False", "CapacityIsProvisioning"), seconds=2)
    scene.kubelets.set_ready(last)
    queue.restart()
    queue.kill_once(lambda: queue.condition("Provisioned") == ("True", "CapacityIsProvisioned"), "Provisioned")

    for name in "ab":
        queue.api.create(objects.deployment(name, 2, cpu="3", nodeSelector={"pool": name}, annotations=CONSUMER))
    eventually(lambda: queue.condition("BookingExpired") == ("True", "CapacityBookingConsumed"), timeout=60)
    assert (queue.targets(), len(scene.capi.launched), queue.condition("Accepted")) == ([2, 2], 4, ("True", "Accepted"))


def test_a_stockout_halfway_leaves_no_node(scene, queue):
    scene.capi.sold_out.add("b")
    for obj in (*queue.templates, queue.request):
        queue.api.create(obj)
    queue.restart()
    queue.kill_once(lambda: "ProvisioningRequest default/job" in queue.stored(), "the stored attempt")
    queue.kill_once(lambda: len(scene.capi.launched) == 2, "the first group's machines")
    queue.kill_once(lambda: '"failure"' in queue.stored(), "the stored failure")
    queue.kill_once(lambda: scene.marked("trimtab.dev/removal") or scene.kubelets.terminated, "a removal")
    queue.kill_once(lambda: queue.targets()[0] < 2, "the first group's shrinking")
    eventually(lambda: queue.targets() == [0, 0] and not queue.api.items(NODES), "the rollback", timeout=60)
    wait_for_a_decision(queue.process)
    consistently(lambda: queue.targets() == [0, 0], seconds=2)
    assert (queue.condition("Provisioned"), len(scene.capi.launched)) == (("False", "CapacityIsNotFound"), 2)


def test_a_buffer_gets_its_room_and_says_so(scene, queue):
    queue.api.create(queue.templates[0])
    spare = queue.api.create(buffer_object("spare", podTemplateRef={"name": "ppt-job-a"}, replicas=1))
    queue.restart()
    eventually(lambda: queue.condition("RoomAvailable", spare) == ("True", "RoomExists"), timeout=60)
    written = queue.api.get(spare)
    assert (written["status"]["replicas"], written["status"]["podTemplateRef"]) == (1, {"name": "ppt-job-a"})
    consistently(lambda: queue.api.get(spare) == written and queue.targets() == [1, 0], seconds=2)
    queue.api.delete(spare)
