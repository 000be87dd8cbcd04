"""Discovery, paging, failures, drift, prices, and what listing costs."""

import json
import threading
from collections import Counter

import pytest
from structlog.testing import capture_logs

from tests.plugins.aws.cloud import ENABLED, PRICE_POLICY, STOCKOUT, refuse
from tests.plugins.aws.lookups import await_lookups
from tests.support.waiting import eventually
from trimtab.plugin import DeniedError, InputError, InstanceState, ThrottledError
from trimtab_aws.api.client import AwsApi
from trimtab_aws.groups.activities import classify

LIST = "DescribeAutoScalingGroups"
VERSIONS = "DescribeLaunchTemplateVersions"


def unknown(provider):
    return {group.name: group.unknown for group in provider.groups() if group.unknown}


def test_groups_are_found_by_every_tag_or_by_name(cloud, connect):
    cloud.add_group("both", tags={"cluster": "prod"}, MinSize=0, MaxSize=7)
    cloud.add_group("other-cluster", tags={"cluster": "test"})
    cloud.add_group("named:oddly", 2, Tags=[], MinSize=1)
    provider = connect(nodes=("0:5:named:oddly", "0:5:typo"), tags=(f"asg:tag={ENABLED}", "asg:tag=cluster=prod"))
    both, named, typo = provider.groups()
    assert (both.name, both.min_size, both.max_size) == ("both", 0, 7)
    assert (named.name, named.min_size, named.max_size) == ("named:oddly", 1, 5)
    assert named.assumptions == ("group named:oddly: --nodes allows 0 to 5 nodes, but AWS only 1 to 10",)
    assert "no such Auto Scaling group was found in us-east-1" in typo.unknown


OWNER, DISCOVERY = "kubernetes.io/cluster/", "k8s.io/cluster-autoscaler/"
CLUSTER_TAGS = {
    "none": ({f"{DISCOVERY}node-template/label/a": "b"}, ""),
    "self-managed": ({f"{OWNER}prod": "owned"}, "prod"),
    "EKS": ({"eks:cluster-name": "prod", f"{OWNER}old": "owned"}, "prod"),
    "eksctl": ({"alpha.eksctl.io/cluster-name": "prod"}, "prod"),
    "kOps": ({"KubernetesCluster": "prod.example.com"}, "prod.example.com"),
    "discovery alone": ({f"{DISCOVERY}prod": "owned"}, "prod"),
    "a copied discovery tag": ({f"{OWNER}prod": "owned", f"{DISCOVERY}staging": "owned"}, "prod"),
    "owned and shared": ({f"{OWNER}prod": "owned", f"{OWNER}staging": "shared"}, "prod"),
    "several, one discovered": ({f"{OWNER}a": "owned", f"{OWNER}b": "owned", f"{DISCOVERY}b": ""}, "b"),
    "several": ({f"{OWNER}a": "owned", f"{OWNER}b": "owned", f"{DISCOVERY}c": ""}, ""),
}


@pytest.mark.parametrize(("tags", "cluster"), CLUSTER_TAGS.values(), ids=CLUSTER_TAGS)
def test_a_group_names_its_cluster(cloud, listed, tags, cluster):
    cloud.add_group("web", tags=tags)
    assert listed().cluster == cluster


def test_with_no_flag_no_group_is_managed(cloud, connect):
    cloud.add_group("web")
    assert connect(tags=()).groups() == []


def test_groups_come_and_go_with_their_tag(cloud, provider, clock):
    first = cloud.add_group("first")
    provider.groups()
    first["Tags"] = []
    cloud.add_group("second")
    clock.now += 60
    assert [group.name for group in provider.groups()] == ["second"]


@pytest.mark.parametrize("by_name", [False, True])
def test_short_pages_and_long_lists_of_names_lose_no_group(cloud, connect, by_name):
    names = [f"group-{number:03}" for number in range(130)]
    for name in names:
        cloud.add_group(name)
    cloud.page_size = 37
    provider = connect(nodes=tuple(f"0:3:{name}" for name in names), tags=()) if by_name else connect()
    assert [(group.name, group.unknown) for group in provider.groups()] == [(name, None) for name in names]


def test_a_throttled_read_is_tried_again(cloud, provider, monkeypatch):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    cloud.add_group("web")
    cloud.before[LIST] = refuse("Throttling", times=1)
    assert [group.unknown for group in provider.groups()] == [None]


def test_groups_on_a_page_that_failed_are_unknown_and_not_empty(cloud, provider, listed, clock):
    cloud.add_group("first", 1)
    cloud.add_group("second", 2)
    cloud.page_size = 1
    provider.groups()
    cloud.before[LIST] = refuse("Throttling", times=1, when=lambda request: "NextToken" in request)
    second = listed("second", after=60)
    assert (list(unknown(provider)), second.target, len(second.instances)) == (["second"], 2, 2)
    clock.now += 5
    assert unknown(provider) == {}


def test_a_first_listing_is_whole_or_fails(cloud, provider):
    cloud.add_group("first")
    cloud.add_group("second")
    cloud.page_size = 1
    cloud.before[LIST] = refuse("Throttling", times=1, when=lambda request: "NextToken" in request)
    with pytest.raises(ThrottledError):
        provider.groups()
    assert len(provider.groups()) == 2


def test_a_first_listing_that_fails_names_the_permission(cloud, provider):
    cloud.allowed = ()
    with pytest.raises(DeniedError, match="autoscaling:DescribeAutoScalingGroups"):
        provider.groups()


@pytest.mark.parametrize("others", [1, 30])
def test_a_missing_template_makes_only_its_group_unknown_until_it_is_back(cloud, provider, clock, others):
    for number in range(others):
        cloud.add_group(f"other-{number}")
    cloud.add_group("web", 2)
    versions = cloud.templates.pop("lt-web")
    assert list(unknown(provider)) == ["web"]
    assert "lt-web does not exist" in unknown(provider)["web"]
    cloud.templates["lt-web"] = versions
    clock.now += 5
    eventually(lambda: not unknown(provider), every=0.005)


def test_a_call_that_hangs_holds_up_no_other_group(cloud, connect, clock):
    changed, release = threading.Event(), threading.Event()
    provider = connect(changed=changed.set)
    provider.groups()
    cloud.add_group("quick")
    cloud.add_group("slow")
    cloud.before[VERSIONS] = lambda request: request["LaunchTemplateId"] == "lt-slow" and release.wait()
    clock.now += 60
    eventually(lambda: list(unknown(provider)) == ["slow"])
    changed.clear()
    release.set()
    eventually(lambda: changed.is_set() and not unknown(provider), every=0.005)


@pytest.mark.slow
def test_500_groups_at_rest_take_at_most_20_calls_a_minute(cloud, provider, clock):
    cloud.allowed |= PRICE_POLICY
    for number in range(500):
        name = f"group-{number}"
        cloud.nodegroups[name] = {}
        cloud.add_group(
            name,
            1,
            instance_type=f"{'mcr'[number % 3]}5.{2 ** (1 + number % 2)}xlarge",
            tags={"eks:cluster-name": "prod", "eks:nodegroup-name": name} if number % 2 else {},
            version=("1", "$Latest", "$Default")[number % 3],
            data={"InstanceMarketOptions": {"MarketType": "spot"}} if number % 5 == 0 else {},
        )
    eventually(lambda: not unknown(provider), timeout=120)
    await_lookups()
    cloud.calls.clear()
    # After a day every cached fact is out of date at once, which is the worst case.
    clock.now += 86_400
    for _ in range(0, 330, 5):
        clock.now += 5
        assert not unknown(provider)
        await_lookups()
    times = [at for at, _, _ in cloud.calls]
    busiest = max(sum(start <= at < start + 60 for at in times) for start in times)
    print(f"{busiest} calls in the busiest minute")
    assert 5 <= busiest <= 20, Counter(action for _, action, _ in cloud.calls)


def test_lifecycle_states(cloud, listed):
    states = {
        "Pending:Wait": InstanceState.CREATING,
        "InService": InstanceState.RUNNING,
        "ReplacingRootVolume": InstanceState.RUNNING,
        "Terminating:Retained": InstanceState.DELETING,
        "Terminated": InstanceState.DELETING,
        "Detached": None,
        "Warmed:Running": None,
    }
    asg = cloud.add_group("web", len(states))
    for instance, state in zip(asg["Instances"], states, strict=True):
        instance["LifecycleState"] = state
    asg["DesiredCapacity"] = 3
    group = listed()
    assert [instance.state for instance in group.instances] == [state for state in states.values() if state]
    assert (group.target, group.instances[0].provider_id) == (3, f"aws:///us-east-1a/{cloud.ids('web')[0]}")


def suspended(process):
    return {"SuspendedProcesses": [{"ProcessName": process}]}


REPORTED = {
    "launch suspended": (suspended("Launch"), {"cannot_grow": "Launch process"}),
    "terminate suspended": (suspended("Terminate"), {"cannot_shrink": "Terminate process"}),
    "being deleted": ({"Status": "Delete in progress"}, {"cannot_grow": "deleted", "cannot_shrink": "deleted"}),
    "sized in vCPUs": ({"DesiredCapacityType": "vcpu"}, {"cannot_grow": "vcpu", "cannot_shrink": "vcpu"}),
    "warm pool": ({"WarmPoolConfiguration": {"MinSize": 1}}, {"assumptions": "warm pool"}),
    "zones rebalance": ({"zones": "ab"}, {"levels_zones": "True"}),
    "zones do not": ({"zones": "ab", **suspended("AZRebalance")}, {}),
    "nothing to rebalance with": ({"zones": "ab", "NewInstancesProtectedFromScaleIn": True}, {}),
}


@pytest.mark.parametrize(("fields", "expected"), REPORTED.values(), ids=REPORTED)
def test_what_limits_a_group_is_reported(cloud, listed, fields, expected):
    cloud.add_group("web", 1, **fields)
    group = listed()
    limits = ("cannot_grow", "cannot_shrink", "levels_zones", "assumptions")
    said = {name: str(text) for name in limits if (text := getattr(group, name))}
    assert said.keys() == expected.keys()
    assert all(expected[name] in said[name] for name in said)


def test_a_failed_launch_is_noticed_in_seconds_and_forgotten_when_capacity_comes(cloud, provider, listed):
    cloud.add_group("web", 1)
    cloud.page_size = 1
    cloud.record_activity("web", "InProgress", ago=3000, description="Terminating EC2 instance: i-1")
    provider.grow(listed(), 2)
    assert listed(after=1).failure is None
    cloud.record_activity("web", "Failed", STOCKOUT)
    failure = listed(after=2).failure
    assert (failure.message, failure.code, failure.no_capacity) == (STOCKOUT, "InsufficientInstanceCapacity", True)
    cloud.settle()
    assert listed(after=2).failure is None


def in_zone(letter):
    return {"Details": json.dumps({"Subnet ID": "subnet-1", "Availability Zone": f"us-east-1{letter}"})}


NO_SPOT = "Could not launch Spot Instances. InsufficientInstanceCapacity - There is no Spot capacity available."
QUOTA = "You have requested more vCPU capacity than your current vCPU limit of 32 allows"
# Oldest first.
LAUNCHES = {
    "one zone, named in the message": ([("Failed", STOCKOUT, {})], False),
    "one zone, named in the details": ([("Failed", NO_SPOT, in_zone("b"))] * 2, False),
    "one zone's subnet": ([("Failed", "The subnet ID 'subnet-1' does not exist", in_zone("b"))], False),
    "every zone": ([("Failed", STOCKOUT, {}), ("Failed", NO_SPOT, in_zone("b"))], True),
    "a zone has recovered": (
        [("Failed", NO_SPOT, in_zone("b")), ("Successful", "", in_zone("b")), ("Failed", STOCKOUT, {})],
        False,
    ),
    "a quota": ([("Failed", QUOTA, in_zone("a"))], True),
    "no zone": ([("Failed", "The security group 'sg-1' does not exist", {})], True),
}


@pytest.mark.parametrize(("launches", "failed"), LAUNCHES.values(), ids=LAUNCHES)
def test_one_zones_failure_is_not_the_groups_until_no_other_zone_answers(
    cloud, provider, listed, clock, launches, failed
):
    cloud.add_group("web", zones="ab")
    provider.grow(listed(), 6)
    for status, message, details in launches:
        clock.now += 1
        cloud.record_activity("web", status, message, **details)
    assert bool(listed(after=2).failure) is failed
    assert listed(after=200).failure


def test_a_group_that_tries_no_other_zone_fails_with_the_first(cloud, provider, listed):
    cloud.add_group("web", zones="ab", AvailabilityZoneDistribution={"CapacityDistributionStrategy": "balanced-only"})
    provider.grow(listed(), 6)
    cloud.record_activity("web", "Failed", STOCKOUT)
    assert listed(after=2).failure.no_capacity


def test_earlier_failures_and_failed_terminations_do_not_count(cloud, provider, listed):
    cloud.add_group("web", 1)["DesiredCapacity"] = 2
    cloud.record_activity("web", "Failed", "from before the restart", ago=600)
    cloud.record_activity("web", "Failed", "not a launch", description="Terminating EC2 instance: i-1")
    assert listed().failure is None
    cloud.record_activity("web", "Failed", "of the first request")
    assert listed(after=20).failure.message == "of the first request"
    provider.grow(listed(after=300), 1)
    assert listed(after=1).failure is None


@pytest.mark.parametrize(
    ("message", "code"),
    [
        ("Could not launch Spot Instances. UnfulfillableCapacity - Unable to fulfill", "UnfulfillableCapacity"),
        ("Max spot instance count exceeded. Launching EC2 instance failed.", "MaxSpotInstanceCountExceeded"),
        ("You have requested more vCPU capacity than your current vCPU limit of 32 allows", "VcpuLimitExceeded"),
        ("UnsupportedOperation - The image is not compatible", "LaunchFailed"),
        ("The security group 'sg-1' does not exist. Launching EC2 instance failed.", "LaunchFailed"),
    ],
)
def test_stockouts_are_told_from_mistakes(message, code):
    failure = classify(message)
    assert (failure.code, failure.no_capacity) == (code, code != "LaunchFailed")


def drifted(group):
    return [bool(instance.drift) for instance in group.instances]


def test_moving_a_group_to_another_version_is_drift(cloud, listed):
    asg = cloud.add_group("web", 1)
    second = cloud.add_version("web", "m5.xlarge")
    assert drifted(listed()) == [False]
    asg |= {"LaunchTemplate": second, "DesiredCapacity": 2}
    cloud.settle()
    group = listed(after=60)
    assert [instance.drift for instance in group.instances] == [
        "it was launched from version 1 of launch template web; its group now uses version 2 of launch template web",
        None,
    ]
    assert [instance.instance_type for instance in group.instances] == ["m5.large", ""]


@pytest.mark.parametrize("others", [0, 30])
@pytest.mark.parametrize("alias", ["$Latest", "$Default"])
def test_an_instance_that_is_newer_than_the_cached_alias_has_not_drifted(cloud, provider, listed, alias, others):
    for number in range(others):
        cloud.add_group(f"other-{number}")
    cloud.add_group("web", 1, version=alias)
    group = listed()
    cloud.add_version("web")
    for version in cloud.templates["lt-web"]:
        version["DefaultVersion"] = version["VersionNumber"] == 2
    provider.grow(group, 1)
    cloud.settle()
    assert drifted(listed(after=2)) == [False, False]
    assert drifted(listed(after=300)) == [True, False]


def test_drift_in_a_mixed_group(cloud, listed):
    asg = cloud.add_group("web", 3, overrides=[{"InstanceType": "m5.large"}])
    own = cloud.add_version("arm")
    overrides = asg["MixedInstancesPolicy"]["LaunchTemplate"]["Overrides"]
    overrides.append({"InstanceType": "m6g.large", "LaunchTemplateSpecification": own})
    asg["Instances"][1] |= {"InstanceType": "m6g.large", "LaunchTemplate": own}
    asg["Instances"][2] |= {"InstanceType": "m4.large"}
    assert drifted(listed()) == [False, False, True]


def test_live_prices_arrive_without_being_waited_for(cloud, provider, listed):
    cloud.allowed |= PRICE_POLICY
    cloud.prices = {"m5.large": 0.111, "m5.xlarge": 0.222}
    cloud.spot_prices = {
        ("m5.large", f"us-east-1{zone}"): price for zone, price in {"a": 0.03, "b": 0.05, "c": 9}.items()
    }
    cloud.add_group("web")
    cloud.add_group("spot", zones="ab", data={"InstanceMarketOptions": {"MarketType": "spot"}})
    release, gave_up = threading.Event(), []
    cloud.before["GetProducts"] = lambda _: gave_up.append(not release.wait(5))
    web = provider.groups()[-1]
    assert (web.hourly_price, web.unknown) == (None, None)
    release.set()
    assert (listed().hourly_price, listed("spot").hourly_price) == (0.111, pytest.approx(0.04))
    assert gave_up == [False]


def test_without_the_price_permissions_there_is_one_warning(cloud, provider, clock):
    cloud.add_group("web")
    cloud.add_group("big", instance_type="m5.xlarge")
    cloud.add_group("spot", data={"InstanceMarketOptions": {"MarketType": "spot"}})
    with capture_logs() as logs:
        for _ in range(5):
            assert [(group.unknown, group.hourly_price) for group in provider.groups()] == [(None, None)] * 3
            await_lookups()
            clock.now += 3600
    assert [(log["log_level"], "live prices" in log["event"]) for log in logs] == [("warning", True)]


@pytest.mark.parametrize(("region", "served_from"), [("eu-west-1", "eu-central-1"), ("sa-east-1", "us-east-1")])
def test_the_price_list_is_read_where_it_is_served(cloud, server, region, served_from):
    cloud.allowed |= PRICE_POLICY
    AwsApi(region).read("pricing:GetProducts", ServiceCode="AmazonEC2", Filters=[])
    assert server.regions == {"pricing": served_from}


def test_a_missing_region_or_profile_is_bad_input(server, monkeypatch):
    monkeypatch.delenv("AWS_REGION")
    with pytest.raises(InputError, match="Set AWS_REGION"):
        AwsApi()
    monkeypatch.setenv("AWS_PROFILE", "absent")
    with pytest.raises(InputError, match="absent"):
        AwsApi()
