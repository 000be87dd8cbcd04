"""Real Helm against a real API server with RBAC. There is no kubelet, so the tests start what the pods would."""

import subprocess
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import count

import pytest

from tests.control.production.scene import SHORT_LEASE, Scene, wait_for_a_decision
from tests.deploy.test_chart import CHART, flags_of, helm
from tests.support import objects
from tests.support.cluster_api.controllers import ClusterApi
from tests.support.real.api import NODES, PODS
from tests.support.real.autoscaler import TRIMTAB
from tests.support.real.control_plane import CONTROLLERS, ControlPlane
from tests.support.real.stand_in import StandIn
from tests.support.waiting import consistently, eventually

REMOVAL = "trimtab.dev/removal"
SERIAL = count()


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    # The tests stand in for the Job controller.
    controllers = [name for name in CONTROLLERS if name != "job"]
    flags = {"kube-controller-manager": {"node-monitor-period": "250ms"}}
    with ControlPlane(tmp_path_factory.mktemp("control-plane"), controllers=controllers, flags=flags) as plane:
        yield plane


@pytest.fixture
def scene(control_plane, kubelets, run_trimtab):
    with ClusterApi(control_plane.api, kubelets) as capi:
        yield Scene(control_plane, kubelets, capi, run_trimtab)


@pytest.fixture
def release(control_plane, run_trimtab, tmp_path):
    return Release(control_plane, run_trimtab, tmp_path)


class Release:
    def __init__(self, plane, run_trimtab, folder):
        self._plane, self._api, self._run, self._folder = plane, plane.api, run_trimtab, folder
        self.name = f"trimtab-{next(SERIAL)}"
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        self._api.create(objects.resource("v1", "Namespace", self.name, labels=labels))
        self._where = f"--namespace={self.name}", f"--kubeconfig={plane.kubeconfig}"

    def apply(self, **values):
        self._with_hooks(helm, "upgrade", "--install", self.name, CHART, *self._where, values=values | {"replicas": 0})

    def do(self, verb, *arguments):
        self._with_hooks(helm, verb, self.name, *arguments, *self._where)

    def start(self, *more):
        deployment = self._api.get(f"/apis/apps/v1/namespaces/{self.name}/deployments/{self.name}")
        config = self._api.get(f"/api/v1/namespaces/{self.name}/configmaps/{self.name}")
        return self._run(*flags_of(deployment, config, self._folder), self._as(self.name), *SHORT_LEASE, *more)

    def _as(self, account):
        return f"--kubeconfig={self._plane.service_account(self.name, account)}"

    def _with_hooks(self, *command, **values):
        jobs = f"/apis/batch/v1/namespaces/{self.name}/jobs"
        with ThreadPoolExecutor() as pool:
            call = pool.submit(*command, "--timeout=90s", **values)
            eventually(lambda: call.done() or self._api.items(jobs), timeout=90)
            for job in self._api.items(jobs):
                self._play(job)
        assert call.result().returncode == 0, call.result().stderr
        assert "PodSecurity" not in call.result().stderr

    def _play(self, job):
        pod = job["spec"]["template"]["spec"]
        command = [TRIMTAB, *pod["containers"][0]["args"], self._as(pod["serviceAccountName"])]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        now = datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
        conditions = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
        self._api.set_status(job, {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": conditions})


def start_a_drain(scene, release):
    """Of two nodes with a small pod each, one is left waiting for its pod to stop."""
    scene.api.scale(scene.workers, 2)
    eventually(lambda: len(scene.api.items(NODES)) == 2 and not scene.marks())
    filler = scene.api.create(objects.deployment("filler", 2, cpu="3"))
    eventually(lambda: len(scene.kubelets.running()) == 2)
    for small in objects.movable_pair(cpu="700m"):
        scene.api.create(small)
    eventually(lambda: len(scene.kubelets.running()) == 4)
    scene.api.scale(filler, 0)
    eventually(lambda: len(scene.api.items(PODS)) == 2)
    scene.kubelets.stop_after = 3600
    trimtab = release.start()
    eventually(lambda: any("deletionTimestamp" in pod["metadata"] for pod in scene.api.items(PODS)), timeout=60)
    assert len(scene.marked("cordon")) == 1
    return trimtab


def test_a_rollback_to_a_dry_run_in_mid_drain_leaves_no_mark(scene, release):
    release.apply(dryRun=True)
    release.apply(dryRun=False)
    trimtab = start_a_drain(scene, release)
    release.do("rollback", "1")
    assert trimtab.wait() == 1, "it has lost its rights, and so its Lease"
    eventually(lambda: scene.marks() == {}, timeout=5)


def test_an_uninstall_in_mid_drain_leaves_no_mark_and_no_right(scene, release):
    release.apply()
    start_a_drain(scene, release)
    release.do("uninstall")
    eventually(lambda: scene.marks() == {}, timeout=5)
    bindings = scene.api.items("/apis/rbac.authorization.k8s.io/v1/clusterrolebindings")
    assert [each for each in bindings if each["metadata"]["name"].startswith(release.name)] == []


def test_an_uninstall_in_mid_surge_hands_the_pod_back(scene, release):
    release.apply()
    _, old = scene.strand_a_single_replica()
    release.start()
    scene.wait_for_a_surge()
    release.do("uninstall")
    owners = old["metadata"]["ownerReferences"]
    eventually(lambda: [pod["metadata"]["ownerReferences"] for pod in scene.pods("app")] == [owners], timeout=10)
    assert objects.is_running(scene.api.get(old))


def test_a_dry_run_reports_marks_and_cleanup_lifts_only_those_that_are_safe_to(scene, release):
    scene.api.scale(scene.workers, 3)
    held, drained, operators = scene.capi.wait_for(scene.workers, 3)
    eventually(lambda: not scene.marks())
    leaving = [{"key": "ToBeDeletedByClusterAutoscaler", "value": "1", "effect": "NoSchedule"}]
    for name, annotations, taints in (
        (held, {"trimtab.dev/hold": '{"cordoned":true}'}, []),
        (drained, {REMOVAL: '{"cordoned":true,"drained":true}'}, leaving),
        (operators, {}, []),
    ):
        changes = {"metadata": {"annotations": annotations}, "spec": {"unschedulable": True, "taints": taints}}
        scene.api.patch(f"{NODES}/{name}", changes)
    release.apply(dryRun=True)
    trimtab = release.start()
    eventually(lambda: {record["node"] for record in trimtab.events("does not lift")} == {held, drained}, timeout=60)
    release.do("uninstall")
    assert (sorted(scene.marked("cordon")), scene.marked(REMOVAL)) == (sorted([drained, operators]), [drained])


class OtherAutoscaler(StandIn):
    """Holds a Lease in a namespace of its own, and names its groups as Cluster Autoscaler does."""

    def __init__(self, api, status):
        super().__init__()
        self._api, self.namespace = api, f"other-{next(SERIAL)}"
        api.create(objects.resource("v1", "Namespace", self.namespace))
        if status:
            config_map = objects.resource("v1", "ConfigMap", "cluster-autoscaler-status", namespace=self.namespace)
            api.create(config_map | {"data": {"status": status}})
        spec = {"holderIdentity": "incumbent", "leaseDurationSeconds": 4}
        kind = "coordination.k8s.io/v1", "Lease", "cluster-autoscaler"
        self.lease = api.create(objects.resource(*kind, spec, namespace=self.namespace))
        self._renew()

    def _renew(self):
        self._api.patch(self.lease, {"spec": {"renewTime": datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")}})
        self.after(0.5, self._renew)


OURS, THEIRS = "MachineDeployment/default/workers", "MachineDeployment/elsewhere/workers"


@pytest.mark.parametrize(
    "status", [f"nodeGroups:\n- name: {THEIRS}\n- name: {OURS}\n", None], ids=["shared", "unknown"]
)
def test_it_stands_by_until_an_autoscaler_in_another_namespace_has_stopped(scene, release, status):
    release.apply()
    scene.demand_two_nodes()
    with OtherAutoscaler(scene.api, status) as other:
        trimtab = release.start()
        eventually(lambda: trimtab.events(f"--namespace={other.namespace}"), timeout=60)
        consistently(lambda: not scene.holder() and not scene.capi.launched, seconds=1.5)
    scene.ends_well()
    scene.api.delete(other.lease)


def test_it_acts_beside_another_cluster_s_autoscaler_and_a_stale_lease_but_makes_way_for_a_rival(scene, release):
    release.apply()
    stale = OtherAutoscaler(scene.api, None)
    scene.api.patch(stale.lease, {"spec": {"renewTime": "2020-01-01T00:00:00.000000Z", "leaseDurationSeconds": 3600}})
    with OtherAutoscaler(scene.api, f"nodeGroups:\n- name: {THEIRS}\n"):
        trimtab = release.start()
        wait_for_a_decision(trimtab)
    assert trimtab.events("Standing by, so as") == []
    with OtherAutoscaler(scene.api, f"NodeGroups:\n  Name:        {OURS}\n"):
        assert trimtab.wait() == 1
    assert f"scales group {OURS} too" in trimtab.log(last=1)
    assert scene.holder() == ""
