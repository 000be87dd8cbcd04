"""Instance templates and kube-env, as nodes."""

import msgspec
import pytest
from structlog.testing import capture_logs

from tests.plugins.gce.cloud import A, instance_template, kube_env
from trimtab.model.settings import Settings
from trimtab.plugin import GroupOptions, NodeGroup, Taint
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins
from trimtab_gce import hooks
from trimtab_gce.api.failures import launch_failure
from trimtab_gce.api.resources import InstanceTemplate, ManagedInstance
from trimtab_gce.catalog.facts import shipped
from trimtab_gce.catalog.machines import known
from trimtab_gce.templates.node import mig_template

MIB, GIB = 2**20, 2**30
BOOT_DISK = 101136648372
SSD = {"type": "SCRATCH", "initializeParams": {"diskType": "local-ssd"}}


def group_of(machine_type="e2-standard-4", **template):
    decoded = msgspec.convert(instance_template("t", machine_type, **template), InstanceTemplate, strict=False)
    made = mig_template(decoded, {}, {machine_type: known(machine_type)}, (A,))
    sizes = {"min_size": 0, "max_size": 1, "target": 0}
    listed = NodeGroup(name="g", provider="gce", template=made.node, metadata=made.metadata, **sizes)
    return describe(listed, Plugins([hooks]), Settings())


def test_a_gke_template():
    env = kube_env(
        node_labels="team=web,kubernetes.io/os=wrong,clusterautoscaler-nodetemplate-resources.seats=3",
        node_taints="dedicated=web:NoSchedule,bare=:NoExecute",
        kube_reserved="cpu=80m,memory=2662Mi,ephemeral-storage=41Gi",
        extended_resources="example.com/fpga=2,seats=1",
    )
    node = group_of(env=env).estimate
    assert node.labels == {
        "team": "web",
        "clusterautoscaler-nodetemplate-resources.seats": "3",
        "kubernetes.io/os": "linux",
        "kubernetes.io/arch": "amd64",
        "node.kubernetes.io/instance-type": "e2-standard-4",
        "topology.kubernetes.io/region": "us-central1",
        "topology.kubernetes.io/zone": A,
        "topology.gke.io/zone": A,
    }
    assert node.taints == (Taint("dedicated", "web"), Taint("bare", "", "NoExecute"))
    assert node.allocatable == {
        "cpu": 4000 - 80 - 100,
        "memory": (16019 - 2662 - 100) * MIB,
        "ephemeral-storage": BOOT_DISK - 41 * GIB - BOOT_DISK // 10,
        "pods": 109,
        "example.com/fpga": 2,
        "seats": 3,
    }


OLD_STYLE = (
    "KUBELET_TEST_ARGS: --v=2 --kube-reserved=cpu=1060m,memory=1Gi --x\nNODE_LABELS: a=b\nNODE_TAINTS: c=d:NoSchedule"
)
SIZES = {
    "no reservations, so no eviction": ({}, "memory", 16019 * MIB),
    "reservations in the kubelet's flags": ({"env": OLD_STYLE}, "cpu", 4000 - 1060 - 100),
    "eviction as an amount": (
        {"env": kube_env(kube_reserved="cpu=0", evictionHard="memory.available=1Gi")},
        "memory",
        (16019 - 1024) * MIB,
    ),
    "eviction as a share": (
        {"env": kube_env(kube_reserved="cpu=0", evictionHard="nodefs.available=50%")},
        "ephemeral-storage",
        BOOT_DISK // 2,
    ),
    "ubuntu": ({"env": kube_env(os_distribution="'ubuntu_containerd'")}, "memory", 16015 * MIB),
    "windows": ({"env": kube_env(os="windows")}, "memory", 16 * GIB),
    "blocked boot disk": ({"env": kube_env(BLOCK_EPH_STORAGE_BOOT_DISK="true")}, "ephemeral-storage", None),
    "local SSDs": (
        {"env": kube_env(ephemeral_storage_local_ssd_count=2), "disks": [SSD] * 3},
        "ephemeral-storage",
        750 * GIB - 13725224 * 1024,
    ),
    "GPUs that come with the type": ({"machine_type": "g2-standard-24"}, "nvidia.com/gpu", 2),
}


@pytest.mark.parametrize(("template", "resource", "amount"), SIZES.values(), ids=SIZES)
def test_allocatable(template, resource, amount):
    assert group_of(**template).estimate.allocatable.get(resource) == amount


def test_labels_and_taints_fall_back_on_their_older_variables():
    node = group_of(env=OLD_STYLE).estimate
    assert (node.labels["a"], node.taints) == ("b", (Taint("c", "d"),))


def gpus(model, count):
    return {"guestAccelerators": [{"acceleratorType": model, "acceleratorCount": count}]}


N1 = known("n1-standard-4")
PRICES = {
    "on demand": ("n1-standard-4", {}, N1.price),
    "spot": ("n1-standard-4", {"scheduling": {"provisioningModel": "SPOT"}}, N1.spot_price),
    "preemptible": ("n1-standard-4", {"scheduling": {"preemptible": True}}, N1.spot_price),
    "spot by label": ("n1-standard-4", {"env": kube_env(node_labels="cloud.google.com/gke-spot=true")}, N1.spot_price),
    "attached GPUs": ("n1-standard-4", gpus("nvidia-tesla-t4", 2), N1.price + 2 * shipped().gpu_rates["t4"].price),
    "built-in GPUs are not paid twice": ("g2-standard-8", gpus("nvidia-l4", 1), known("g2-standard-8").price),
    "a GPU with no rate": ("n1-standard-4", gpus("nvidia-z9", 1), None),
    "stated": ("n1-standard-4", {"metadata": {"trimtab-hourly-price": "0.05"}}, 0.05),
}


@pytest.mark.parametrize(("machine_type", "template", "price"), PRICES.values(), ids=PRICES)
def test_price(machine_type, template, price):
    assert group_of(machine_type, **template).hourly_price == pytest.approx(price)


POD_LIMITS = {
    "GKE's label": kube_env(node_labels="cloud.google.com/gke-max-pods-per-node=32"),
    "the kubelet's flag": "KUBELET_ARGS: --v=2 --max-pods=32 --node-labels=a=b\n",
    "kube-up's variable": "MAX_PODS_PER_NODE: '32'\n",
}


@pytest.mark.parametrize("env", POD_LIMITS.values(), ids=POD_LIMITS)
def test_a_pools_pod_limit(env):
    group = group_of(env=env)
    assert (group.estimate.capacity["pods"], group.estimate.allocatable["pods"]) == (32, 31)
    assert group.hourly_price == known("e2-standard-4").price


def test_learned_sizes_are_not_shared_between_templates_whose_nodes_differ():
    variants = [{}, gpus("nvidia-tesla-t4", 1), {"env": kube_env(kube_reserved="cpu=1")}]
    images = [group_of("n1-standard-4", **template).listed.template.image for template in variants]
    assert len(set(images)) == 3
    assert group_of("n1-standard-4", env=kube_env(node_labels="a=b")).listed.template.image == images[0]


BAD = {
    "label": (kube_env(node_labels="team"), "node_labels: write 'team' as name=value"),
    "taint effect": (kube_env(node_taints="a=b:Never"), "node_taints: write 'a=b:Never' as key=value:Effect"),
    "quantity": (kube_env(kube_reserved="memory=1GB"), "kube_reserved: '1GB' is not a quantity"),
    "os": (kube_env(os="plan9"), "os: 'plan9' is not one of linux, windows"),
    "too few SSDs": (kube_env(ephemeral_storage_local_ssd_count=1), "add disks or lower the count"),
    "not a map": ("- c2VjcmV0", "must be a YAML map"),
    "not YAML": ("A: b\nKUBELET_KEY: c2VjcmV0: [", "not valid YAML at line 2"),
}


@pytest.mark.parametrize(("env", "message"), BAD.values(), ids=BAD)
def test_a_bad_kube_env_is_explained_without_its_secrets(env, message):
    with pytest.raises(ValueError, match=message) as raised:
        group_of(env=env)
    assert "c2VjcmV0" not in str(raised.value)


def test_missing_variables_are_normal_and_secrets_stay_out_of_the_group():
    with capture_logs() as logs:
        group = group_of(metadata={"ssh-keys": "c2VjcmV0"})
    assert {log["log_level"] for log in logs} <= {"debug"}
    assert "c2VjcmV0" not in repr(group)


def test_options_keep_what_is_good_and_warn_once_of_the_rest():
    env = kube_env(
        autoscaling_options="scaledownutilizationthreshold=0.7,scaledowngpuutilizationthreshold=70,"
        "scaledownunneededtime=1h30m,scaledownunreadytime=soon,maxnodeprovisiontime=20m,typo=1"
    )
    with capture_logs() as logs:
        options = [group_of(env=env).options for _ in range(2)]
    assert options == [GroupOptions(utilization_threshold=0.7, unneeded_time=5400, max_provision_time=1200)] * 2
    warned = [log["option"] for log in logs if log["log_level"] == "warning"]
    assert warned == ["scaledowngpuutilizationthreshold", "scaledownunreadytime", "typo"]


LAUNCH_ERRORS = {
    "stockout": (["ZONE_RESOURCE_POOL_EXHAUSTED"], "", True),
    "no capacity": (["INSUFFICIENT_CAPACITY"], "STAGING", True),
    "quota, on a VM that existed": (["CPUS_QUOTA_EXCEEDED"], "STOPPING", True),
    "capacity comes first": (["ODD", "RESOURCE_POOL_EXHAUSTED"], "", True),
    "addresses": (["IP_SPACE_EXHAUSTED_WITH_DETAILS"], "TERMINATED", False),
    "unknown, before any VM": (["ODD"], "PROVISIONING", False),
    "unknown, on a VM that existed": (["ODD"], "STOPPING", None),
    "left over on a running VM": (["QUOTA_EXCEEDED"], "RUNNING", None),
}


@pytest.mark.parametrize(("codes", "status", "no_capacity"), LAUNCH_ERRORS.values(), ids=LAUNCH_ERRORS)
def test_launch_errors(codes, status, no_capacity):
    fields = {"instanceStatus": status, "lastAttempt": {"errors": {"errors": [{"code": code} for code in codes]}}}
    failure = launch_failure(msgspec.convert(fields, ManagedInstance))
    assert (failure and failure.no_capacity) == no_capacity
