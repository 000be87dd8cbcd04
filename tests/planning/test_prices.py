"""An estimated price is said to be one, never looks the best, and justifies no replacement."""

import json

import pytest

from tests.support import objects
from trimtab_aws.catalog.ec2 import built_in_types

TYPE = "node.kubernetes.io/instance-type"
SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
EKS_SPOT = {"eks.amazonaws.com/capacityType": "SPOT"}


def node(name, kind, pool=None, labels=None, *, cpus=8, gib=32, used=None, devices=None):
    """A node and the pod that it runs, which nearly fills it unless `used` says otherwise."""
    labels = {TYPE: kind, **({"eks.amazonaws.com/nodegroup": pool} if pool else {}), **(labels or {})}
    made = objects.node(name, cpu=str(cpus), memory=f"{gib}Gi", labels=labels, provider_id=f"aws:///a/i-{name}")
    made["metadata"]["creationTimestamp"] = "2020-01-01T00:00:00Z"
    for size in ("capacity", "allocatable"):
        made["status"][size] = made["status"][size] | (devices or {})
    pod = objects.pod(f"on-{name}", cpu=str(used or cpus - 0.5), nodeName=name)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": name, "uid": name, "controller": True}
    pod["metadata"] |= {"ownerReferences": [owner], "annotations": {SAFE_TO_EVICT: "true"}}
    return [made, pod | {"status": {"phase": "Running"}}]


@pytest.fixture
def trade(plan, write):
    """What unlimited consolidation adds and removes."""
    policy = {"groups": ["*"], "consolidationPolicy": "WhenEmptyOrUnderutilized", "budgets": [{"nodes": "100%"}]}
    config = write(json.dumps({"apiVersion": "trimtab.dev/v1alpha1", "kind": "Config", "disruption": [policy]}))

    def run(*nodes):
        made = plan([obj for each in nodes for obj in each], "--config", config)
        return sorted(new["group"] for new in made["add"]), sorted(old["name"] for old in made["remove"])

    return run


def prices(made):
    return {group["name"]: group["hourlyPrice"] for group in made["groups"]}


def test_the_reported_dump_keeps_its_spot_nodes(shared, trimtab):
    made = json.loads(trimtab("plan", "-f", shared / "faults/spot-unpriced.json", "--consolidate", "-o", "json"))
    assert all(new["group"] != "ondemand" for new in made["add"])
    assert prices(made)["spot"] < 0.6 * prices(made)["ondemand"]
    assert any("spot prices" in each and "estimated" in each for each in made["assumptions"])


@pytest.mark.parametrize(
    "label",
    [
        "eks.amazonaws.com/capacityType=SPOT",
        "karpenter.sh/capacity-type=spot",
        "lifecycle=Ec2Spot",
        "node.kubernetes.io/lifecycle=spot",
        "node-role.kubernetes.io/spot-worker=true",
        "cloud.google.com/gke-provisioning=spot",
        "cloud.google.com/gke-preemptible=true",
        "cluster.x-k8s.io/interruptible=",
        "machine.openshift.io/interruptible-instance=",
        "kubernetes.azure.com/scalesetpriority=spot",
    ],
)
def test_inferred_groups_keep_the_markets_apart(plan, label):
    made = plan(node("a", "m6i.2xlarge") + node("b", "m6i.2xlarge", labels=dict([label.split("=")])))
    listed = built_in_types()["m6i.2xlarge"]
    assert sorted(prices(made).values()) == pytest.approx([listed.spot_hourly_price, listed.hourly_price], abs=1e-4)


def test_spot_is_not_traded_for_on_demand_even_where_the_estimate_says_that_it_would_pay(trade):
    small = node("small", "m6i.large", "steady", cpus=2, gib=8)
    assert trade(small, node("big", "m6i.8xlarge", "spot", EKS_SPOT, cpus=32, gib=128, used=1)) == ([], ["small"])
    assert trade(small, node("big", "m6i.8xlarge", "other", cpus=32, gib=128, used=1)) == (["steady"], ["big"])


@pytest.mark.parametrize("market", [EKS_SPOT, {}], ids=["spot", "on demand"])
def test_a_smaller_spot_node_still_replaces_a_large_one(trade, market):
    small = node("small", "m6i.large", "spot", EKS_SPOT, cpus=2, gib=8)
    assert trade(small, node("big", "m6i.8xlarge", "big", market, cpus=32, gib=128, used=1)) == (["spot"], ["big"])


def test_spot_types_of_one_size_are_not_swapped_on_their_estimates(trade):
    dear, cheap = node("a", "m6idn.2xlarge", "dear", EKS_SPOT), node("b", "m6a.2xlarge", "cheap", EKS_SPOT)
    assert trade(dear, cheap) == ([], [])


def test_spot_nodes_of_a_group_of_both_markets_are_not_replaced(trade):
    both = node("a", "m6i.2xlarge", "both", EKS_SPOT) + node("b", "m6i.2xlarge", "both")
    assert trade(both, node("c", "m6a.2xlarge", "steady")) == ([], [])


def test_nodes_whose_prices_are_known_are_still_replaced_beside_the_others(trade):
    spot = node("spot", "m6i.2xlarge", "spot", EKS_SPOT)
    assert trade(spot, node("a", "m6idn.2xlarge", "dear"), node("b", "m6a.2xlarge", "cheap")) == (["cheap"], ["a"])


def test_a_price_by_size_is_not_compared_with_a_known_one(trade):
    small, large = {"cpus": 2, "gib": 8}, {"cpus": 32, "gib": 128, "used": 1}
    assert trade(node("a", "new.large", "new", **small), node("b", "m6i.8xlarge", "old", **large)) == ([], ["a"])
    assert trade(node("a", "m6i.large", "old", **small), node("b", "new.8xlarge", "new", **large)) == ([], ["a"])
    assert trade(node("a", "new.large", "few", **small), node("b", "new.8xlarge", "new", **large)) == (["few"], ["b"])


@pytest.mark.parametrize(
    ("unpriced", "priced", "device"),
    [
        ("p5e.48xlarge", "p5.48xlarge", "nvidia.com/gpu"),
        ("p5e.48xlarge", "p6-b300.48xlarge", "nvidia.com/gpu"),
        ("trn2.48xlarge", "trn1n.32xlarge", "aws.amazon.com/neuron"),
    ],
)
def test_an_unpriced_accelerator_type_never_looks_cheapest(plan, unpriced, priced, device):
    size = {"cpus": 192, "gib": 2048, "devices": {device: "8"}}
    made = plan(node("a", unpriced, "unpriced", **size) + node("b", priced, "priced", **size))
    assert prices(made)["unpriced"] > prices(made)["priced"]
    assert f"no price for {unpriced}: estimated from its size" in made["assumptions"]


def test_a_node_on_demand_gives_way_to_spot_of_its_own_type_whatever_the_estimate(trade):
    spot = node("spot", "m6i.2xlarge", "spot", EKS_SPOT)
    assert trade(spot, node("fallback", "m6i.2xlarge", "steady")) == (["spot"], ["fallback"])


def test_plan_and_explain_name_the_spot_pools(trimtab, plan, write):
    both = node("a", "m6i.2xlarge", "spot", EKS_SPOT) + node("b", "c6i.2xlarge", "other", EKS_SPOT, cpus=24)
    assert [(pool["groups"], pool["share"]) for pool in plan(both)["spotPools"]] == [
        (["other"], 0.75),
        (["spot"], 0.25),
    ]
    dump = write(json.dumps({"apiVersion": "v1", "kind": "List", "items": both}))
    assert "has 75% of the spot CPUs" in " ".join(trimtab("plan", "-f", dump).split())
    assert "higher, for how often it is reclaimed" in " ".join(trimtab("explain", "group/spot", "-f", dump).split())
