"""`trimtab run` on a real control plane, with the real client library and a loopback Compute Engine."""

import json
from functools import partial

import pytest

from tests.plugins.gce.cloud import REGION, STOCKOUT, ZONES, A, kube_env
from tests.plugins.gce.making import MakingCompute
from tests.plugins.gce.server import RefusalError
from tests.support import objects
from tests.support.real.autoscaler import AUTOSCALER_RIGHTS
from tests.support.real.provisioning import make_and_wind_down
from tests.support.real.stand_in import StandIn
from tests.support.waiting import consistently, eventually

RESERVED = "cpu=80m,memory=2662Mi"
SIZES = {"e2-standard-4": ("3920m", "13257Mi"), "e2-highcpu-8": ("7910m", "6000Mi")}


@pytest.fixture
def compute():
    with MakingCompute() as running:
        yield running


class Machines(StandIn):
    """Launches and ends the VMs that the groups ask for, and makes nodes of them."""

    def __init__(self, compute, kubelets):
        super().__init__()
        self._compute, self._kubelets = compute, kubelets
        self.after(0, self._tick)

    def _tick(self):
        with self._compute.lock:
            for mig in self._compute.migs.values():
                launched, ended = mig.settle()
                for vm in launched:
                    self._kubelets.boot(_node(vm, self._compute.properties_of(mig)["machineType"]))
                for vm in ended:
                    self._kubelets.terminate(vm.name)
        self.after(0.1, self._tick)


def _node(vm, machine_type):
    labels = {
        "team": "web",
        "node.kubernetes.io/instance-type": machine_type,
        "topology.kubernetes.io/region": REGION,
        "topology.kubernetes.io/zone": vm.zone,
        "topology.gke.io/zone": vm.zone,
    }
    cpu, memory = SIZES[machine_type]
    return objects.node(vm.name, cpu=cpu, memory=memory, labels=labels, provider_id=vm.provider_id)


@pytest.fixture
def autoscale(control_plane, kubelets, compute, cloud_config, run_trimtab):
    with Machines(compute, kubelets):
        yield lambda *flags: run_trimtab(
            f"--kubeconfig={control_plane.user('autoscaler', AUTOSCALER_RIGHTS)}",
            "--cloud-provider=gce",
            f"--cloud-config={cloud_config}",
            f"--gce-endpoint={compute.endpoint}",
            "--gce-call-timeout=2s",
            "--gce-mig-instances-min-refresh-wait-time=200ms",
            *flags,
        )


def template(compute, name, **variables):
    return compute.template(name, env=kube_env(node_labels="team=web", kube_reserved=RESERVED, **variables))


def await_running(kubelets, count):
    eventually(lambda: len(kubelets.running("web")) == count, f"{count} pods to run", timeout=90)


def test_up_from_zero_past_a_stockout_and_pitfall_6_and_down_again(control_plane, kubelets, compute, autoscale):
    api, usual = control_plane.api, template(compute, "usual")
    patient = template(compute, "patient", autoscaling_options="scaledownunneededtime=1h")
    for number in range(3):
        compute.mig(f"not-ours-{number}", size=1)
    a, b, c = migs = [
        compute.mig(f"k8s-{zone[-1]}", zone, template=made_from)
        for zone, made_from in zip(ZONES, (usual, usual, patient), strict=True)
    ]
    compute.page_size = 2
    compute.fail("createInstances", RefusalError(403, "rateLimitExceeded"), times=2)

    def sizes():
        return [len(mig.vms) for mig in migs]

    web = api.create(objects.deployment("web", 6, cpu="3", nodeSelector={"team": "web"}))
    trimtab = autoscale(
        "--node-group-auto-discovery=mig:namePrefix=k8s-,min=0,max=9", "--regional", "--balance-similar-node-groups"
    )
    await_running(kubelets, 6)
    assert sizes() == [2, 2, 2]

    compute.fail(f"/zones/{A}/", "hang")
    b.launch_error = STOCKOUT
    eventually(lambda: trimtab.events("Cannot read from Compute Engine"), "zone a to time out")
    api.scale(web, 8)
    await_running(kubelets, 8)
    eventually(lambda: sizes() == [2, 2, 4], "the failed launches to be given up")
    assert len(compute.calls(f"{b.name}/createInstances")) > 1
    assert trimtab.events(STOCKOUT["message"])

    api.scale(web, 0)
    eventually(lambda: not b.vms, "zone b to empty", timeout=90)
    consistently(lambda: sizes() == [2, 0, 4], "the unknown group and the patient one keep their nodes")
    assert not compute.calls(f"{a.name}/deleteInstances")
    compute.heal()
    eventually(lambda: sizes() == [0, 0, 4], "zone a to empty once it answers", timeout=90)
    assert (compute.calls(f"{c.name}/deleteInstances|resize|not-ours"), kubelets.killed_undrained) == ([], [])


def test_a_regional_groups_drifted_nodes_are_drained_and_replaced(
    control_plane, kubelets, compute, autoscale, tmp_path
):
    settled = {"instanceRedistributionType": "NONE"}
    mig = compute.mig("k8s", REGION, template=template(compute, "v1"), updatePolicy=settled | {"type": "PROACTIVE"})
    config = tmp_path / "config.json"
    policy = {"groups": ["*/k8s"], "budgets": [{"nodes": "1"}]}
    config.write_text(json.dumps({"apiVersion": "trimtab.dev/v1alpha1", "kind": "Config", "disruption": [policy]}))
    control_plane.api.create(objects.deployment("web", 2, cpu="3"))
    control_plane.api.create(objects.disruption_budget("web", maxUnavailable=1))
    autoscale(f"--nodes=0:5:{mig.url}", f"--config={config}")
    await_running(kubelets, 2)
    old = set(mig.vms)

    mig.template = template(compute, "v2")
    consistently(lambda: set(mig.vms) == old, "an update that GCE rolls out itself is left to it", seconds=4)
    mig.extra["updatePolicy"] = settled | {"type": "OPPORTUNISTIC"}
    eventually(lambda: not old & set(mig.vms), "the drifted VMs to go", timeout=120)
    await_running(kubelets, 2)
    eventually(lambda: [vm.template for vm in mig.staying] == [mig.template] * 2, "two up-to-date VMs")
    evictions = [event for event in control_plane.requests_by("autoscaler") if "/eviction" in event["requestURI"]]
    assert len(evictions) >= 2
    assert (kubelets.killed_undrained, mig.victims) == ([], [])


def test_another_clusters_groups_are_neither_reaped_nor_grown(control_plane, kubelets, compute, autoscale):
    def mig(name, size=0, **metadata):
        env = kube_env(node_labels="team=web", kube_reserved=RESERVED)
        return compute.mig(name, size=size, template=compute.template(name, env=env, metadata=metadata))

    # VMs that run from the start never become nodes here.
    cheap = {"trimtab-hourly-price": "0.01"}
    theirs, nameless = mig("k8s-prod", 3, **cheap, **{"cluster-name": "prod"}), mig("k8s-old", 2, **cheap)
    ours = mig("k8s-staging", **{"cluster-name": "staging"})
    ours.resize(1)
    eventually(lambda: control_plane.api.items("/api/v1/nodes"), "our one node")
    control_plane.api.create(objects.deployment("web", 2, cpu="3", nodeSelector={"team": "web"}))
    trimtab = autoscale("--node-group-auto-discovery=mig:namePrefix=k8s-,min=0,max=9", "--max-node-provision-time=5s")
    await_running(kubelets, 2)
    eventually(lambda: trimtab.events("it belongs to cluster prod, and this is staging"), "a word on the other group")
    consistently(
        lambda: not compute.calls(f"({theirs.name}|{nameless.name})/(createInstances|deleteInstances|resize)"),
        "VMs with no node here outlast the time for joining",
        seconds=8,
    )
    assert [len(each.staying) for each in (ours, theirs, nameless)] == [2, 3, 2]


def test_a_group_is_made_and_wound_down(control_plane, kubelets, compute, autoscale, tmp_path):
    web = compute.source()
    start = partial(autoscale, f"--nodes=0:5:{web.url}")
    make_and_wind_down(control_plane.api, kubelets, start, tmp_path, "e2-highcpu-8", lambda: any(compute.made()))
    assert (list(compute.migs.values()), len(compute.templates), compute.victims) == ([web], 1, [])
