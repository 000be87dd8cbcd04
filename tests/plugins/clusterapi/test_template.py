"""What a group's next node is taken to be."""

import pytest

from tests.plugins.clusterapi.reading import CAPI, group, merged
from tests.support.cluster_api.objects import Dialect
from trimtab.model.settings import Settings
from trimtab.plugin import Taint
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins

GIB = 2**30
TYPE, ZONE, ARCH = "node.kubernetes.io/instance-type", "topology.kubernetes.io/zone", "kubernetes.io/arch"


def template(capacity=None, machine=None, infrastructure=None):
    deployment = merged(CAPI.scalable("workers", capacity=capacity or {}), {"spec": {"template": machine or {}}})
    return group(deployment, merged(CAPI.template("workers"), infrastructure or {})).template


STATED = {
    "nothing": ({}, {"pods": 110}),
    "sizes": (
        {"cpu": "3500m", "memory": "8Gi", "ephemeral-disk": "20Gi", "maxPods": "58"},
        {"cpu": 3500, "memory": 8 * GIB, "ephemeral-storage": 20 * GIB, "pods": 58},
    ),
    "GPUs": ({"gpu-type": "amd.com/gpu", "gpu-count": "2"}, {"pods": 110, "amd.com/gpu": 2}),
    "a GPU type alone": ({"gpu-type": "amd.com/gpu"}, {"pods": 110}),
    "a GPU count alone": ({"gpu-count": "2"}, {"pods": 110}),
}


@pytest.mark.parametrize(("capacity", "expected"), STATED.values(), ids=STATED)
def test_annotations_are_stated(capacity, expected):
    assert template(capacity).stated == expected


@pytest.mark.parametrize("version", ["v1beta1", "v1beta2"])
def test_the_infrastructure_template_is_the_base_that_annotations_override(version):
    dialect = Dialect(version=version)
    status = {"capacity": {"cpu": 2, "memory": "4Gi", "pods": "17"}, "nodeInfo": {"architecture": "arm64"}}
    found = group(
        dialect.scalable("workers", capacity={"cpu": "1500m"}),
        dialect.template("workers", status=status),
        dialect.template("workers", namespace="elsewhere", status={"capacity": {"memory": "64Gi"}}),
    )
    node = describe(found, Plugins(), Settings()).estimate
    assert found.template.capacity == {"cpu": 2000, "memory": 4 * GIB, "pods": 17}
    assert node.allocatable == {"cpu": 1500, "memory": 4 * GIB, "pods": 110}
    assert node.labels == {ARCH: "arm64", "kubernetes.io/os": "linux"}


def test_later_sources_of_labels_win(monkeypatch):
    monkeypatch.setenv("CAPI_SCALE_ZERO_DEFAULT_ARCH", "s390x")
    reported = {"status": {"nodeInfo": {"architecture": "arm64"}}}
    assert template().labels == {ARCH: "s390x"}
    assert template(infrastructure=reported).labels == {ARCH: "arm64"}
    assert template({"labels": f"{ARCH}=ppc64le, empty="}, infrastructure=reported).labels == {
        ARCH: "ppc64le",
        "empty": "",
    }


def test_only_the_labels_that_cluster_api_syncs_reach_the_node():
    synced = ["node-role.kubernetes.io/a", "node-restriction.kubernetes.io/a", "team.node.cluster.x-k8s.io/a"]
    unsynced = ["team", "x.node-role.kubernetes.io/a", "mynode.cluster.x-k8s.io/a"]
    assert list(template(machine={"metadata": {"labels": dict.fromkeys(synced + unsynced, "")}}).labels) == synced


def test_annotated_taints_merge_over_the_machines_by_key_and_effect():
    own = [
        {"key": "a", "value": "old", "effect": effect, "propagation": "Always"}
        for effect in ("NoSchedule", "NoExecute")
    ]
    found = template({"taints": "a=new:NoSchedule,b:PreferNoSchedule"}, machine={"spec": {"taints": own}})
    assert found.taints == (Taint("a", "new"), Taint("a", "old", "NoExecute"), Taint("b", "", "PreferNoSchedule"))


IGNORED = {
    "a taint": ({"taints": "a=b,c:NoSchedule"}, "write 'a=b' like key=value:NoSchedule"),
    "a GPU count": ({"gpu-count": "1"}, "add gpu-type"),
    "a DRA driver": ({"dra-driver": "gpu.nvidia.com"}, "add gpu-count"),
}


@pytest.mark.parametrize(("capacity", "message"), IGNORED.values(), ids=IGNORED)
def test_what_is_ignored_is_reported(capacity, message):
    (assumption,) = group(CAPI.scalable("workers", capacity=capacity)).assumptions
    assert message in assumption


def test_volume_limits_of_zero_are_no_limits():
    assert template({"csi-driver": "ebs.csi.aws.com=25,efs.csi.aws.com=0"}).volume_limits == {"ebs.csi.aws.com": 25}


TYPES = {
    "AWS": ({"template": {"spec": {"instanceType": "m6i.large"}}}, "m6i.large", False),
    "AWS spot": ({"template": {"spec": {"instanceType": "m6i.large", "spotMarketOptions": {}}}}, "m6i.large", True),
    "AWS pool": ({"awsLaunchTemplate": {"instanceType": "c6g.large", "marketType": "Spot"}}, "c6g.large", True),
    "GCP": ({"template": {"spec": {"instanceType": "e2-medium", "preemptible": False}}}, "e2-medium", False),
    "Azure pool": ({"template": {"vmSize": "Standard_D2s_v3", "spotVMOptions": {}}}, "Standard_D2s_v3", True),
    "EKS pool": ({"instanceType": "m6i.large", "capacityType": "spot"}, "m6i.large", True),
    "another provider": ({"template": "ubuntu", "instanceType": {"cores": 2}}, None, False),
}


@pytest.mark.parametrize(
    ("base", "percentage", "markets"),
    [(0, 0, (True, False)), (2, 0, (False, True)), (0, 50, (False, True)), (0, 100, (False, False))],
)
def test_the_markets_of_a_pool_with_a_mixed_policy(base, percentage, markets):
    shares = {"onDemandBaseCapacity": base, "onDemandPercentageAboveBaseCapacity": percentage}
    found = template(infrastructure={"spec": {"mixedInstancesPolicy": {"instancesDistribution": shares}}})
    assert (found.spot, found.partly_spot) == markets


@pytest.mark.parametrize(("spec", "name", "spot"), TYPES.values(), ids=TYPES)
def test_the_instance_type_is_read_from_the_infrastructure(spec, name, spot):
    found = template(infrastructure={"spec": spec})
    assert (found.instance_type, found.spot) == (name, spot)
    assert template({"labels": f"{TYPE}=stated"}, infrastructure={"spec": spec}).instance_type == "stated"


def test_a_group_on_aws_gets_its_size_and_price_from_the_ec2_catalog():
    plugins = Plugins.load()
    found = group(CAPI.scalable("workers", capacity={}), CAPI.template("workers", instanceType="m6i.xlarge"))
    described = describe(found, plugins, Settings())
    assert described.hourly_price == plugins.instance_type("m6i.xlarge")[0].hourly_price > 0
    assert described.estimate.capacity["cpu"] == 4000


def test_zones():
    def in_domain(name):
        return {"spec": {"failureDomain": name}}

    pool = merged(CAPI.scalable("pool", kind="MachinePool"), {"spec": {"failureDomains": ["a", "b"]}})
    assert template().zones == ()
    assert template(machine=in_domain("us-east-1a")).zones == ("us-east-1a",)
    assert template(machine=in_domain("1")).zones == ("1",)
    assert template({"labels": f"{ZONE}=eastus-1"}, machine=in_domain("1")).zones == ("eastus-1",)
    assert group(pool).template.zones == ("a", "b")


def test_the_image_changes_with_the_version_and_the_infrastructure_template():
    changes = [{}, {"spec": {"version": "v1.35.0"}}, {"spec": {"infrastructureRef": {"name": "workers-2"}}}]
    assert len({template(machine=change).image for change in changes}) == 3


def test_another_bootstrap_template_is_another_revision():
    found = [template(machine={"spec": {"bootstrap": {"configRef": {"name": name}}}}) for name in ("join-1", "join-2")]
    assert [each.revision for each in found] == ["join-1", "join-2"]
