"""Start before stopping, against the real Deployment, ReplicaSet and disruption controllers and garbage collector."""

import json
import subprocess

import pytest

from tests.control.production.scene import LEASE, SHORT_LEASE
from tests.support import objects
from tests.support.real.api import NODES, PODS
from tests.support.real.autoscaler import AUTOSCALER_RIGHTS, TRIMTAB
from tests.support.real.control_plane import CONTROLLERS, ControlPlane
from tests.support.waiting import eventually

SURGE = "trimtab.dev/surge"
EAGER = """
apiVersion: trimtab.dev/v1alpha1
kind: Config
disruption: [{consolidationPolicy: WhenEmptyOrUnderutilized, consolidateAfter: 1s, budgets: [{nodes: "100%"}]}]
"""


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    controllers, flags = (
        (*CONTROLLERS, "garbagecollector"),
        {"kube-controller-manager": {"node-monitor-period": "250ms"}},
    )
    with ControlPlane(tmp_path_factory.mktemp("control-plane"), controllers=controllers, flags=flags) as plane:
        yield plane


def ends_with(scene, old):
    """The one pod is the first one, as it was."""

    def is_undone():
        found = [each["metadata"] for each in scene.pods("app")]
        return [(m["uid"], m["ownerReferences"], SURGE in m.get("annotations", {})) for m in found] == [
            (old["metadata"]["uid"], old["metadata"]["ownerReferences"], False)
        ]

    eventually(is_undone, "the surge to be undone")


def test_a_single_replica_moves_under_its_budget_after_a_kill_in_mid_surge(scene, write):
    app, old = scene.strand_a_single_replica(minReadySeconds=2)
    scene.api.create(objects.disruption_budget("app", minAvailable=1))
    first = scene.start(f"--config={write(EAGER)}", *SHORT_LEASE)
    scene.wait_for_a_surge()
    first.kill()
    second = scene.start(f"--config={write(EAGER)}")
    eventually(lambda: second.events("Handed a pod back"), timeout=60)
    eventually(lambda: second.events("Starting a replacement"), timeout=60)
    starting = scene.wait_for_a_surge()
    assert objects.is_running(scene.api.get(old))
    scene.kubelets.start(starting)
    scene.ends_well(pods=2, nodes=1)
    assert scene.api.get(app)["metadata"]["generation"] == 1


def test_a_stop_undoes_a_surge_and_so_does_cleanup_after_a_kill(scene):
    _, old = scene.strand_a_single_replica()
    trimtab = scene.start()
    scene.wait_for_a_surge()
    assert trimtab.terminate() == 0
    ends_with(scene, old)

    trimtab = scene.start(*SHORT_LEASE)
    scene.wait_for_a_surge()
    trimtab.kill()
    subprocess.run([TRIMTAB, "cleanup", f"--kubeconfig={scene.user()}"], check=True)
    ends_with(scene, old)
    eventually(lambda: not scene.marks())


def test_a_release_in_mid_surge_provides_the_replacement(scene):
    app, _ = scene.strand_a_single_replica(revisionHistoryLimit=0)
    scene.start()
    scene.wait_for_a_surge()
    scene.kubelets.start_after = 0.1
    scene.api.patch(app, {"spec": {"template": {"metadata": {"annotations": {"release": "2"}}}}})
    scene.ends_well(pods=2, nodes=1)
    assert scene.pods("app")[0]["metadata"]["annotations"] == {"release": "2"}


def test_the_pod_goes_with_its_deployment_even_with_no_trimtab(scene):
    app, _ = scene.strand_a_single_replica()
    trimtab = scene.start()
    scene.wait_for_a_surge()
    trimtab.kill()
    scene.api.delete(app)
    eventually(lambda: not scene.pods("app"))


@pytest.mark.parametrize("why", ["no other came", "ResourceQuota"])
def test_a_replacement_that_does_not_come_leaves_the_pod_and_its_node(scene, why):
    _, old = scene.strand_a_single_replica(progressDeadlineSeconds=2)
    quota = objects.resource("v1", "ResourceQuota", "pods", {"hard": {"pods": "2"}}, namespace="default")
    if why == "ResourceQuota":
        scene.api.set_status(scene.api.create(quota), {"hard": {"pods": "2"}, "used": {"pods": "2"}})
    try:
        trimtab = scene.start("--unremovable-node-recheck-timeout=1h")
        eventually(lambda: trimtab.events(why), timeout=60)
    finally:
        scene.api.delete(quota)
    ends_with(scene, old)
    eventually(lambda: not scene.marks() and len(scene.api.items(NODES)) == 2)


def test_without_the_right_a_live_plan_names_it(scene):
    _, old = scene.strand_a_single_replica()
    rights = [rule | {"resources": [r for r in rule["resources"] if r != "pods"]} for rule in AUTOSCALER_RIGHTS]
    trimtab = scene.start(kubeconfig=scene.plane.user("limited", [*rights, *scene.capi.dialect.rights()]))
    command = [TRIMTAB, "plan", "--cloud-provider=clusterapi", f"--kubeconfig={scene.plane.kubeconfig}", "-o", "json"]
    eventually(lambda: "RBAC" in json.dumps(scene.api.find(LEASE)), timeout=60)
    kept = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)["kept"]
    assert "resources: [pods], verbs: [update]" in kept[old["spec"]["nodeName"]]
    assert (trimtab.events("Removing a node"), len(scene.api.items(PODS))) == ([], 2)
