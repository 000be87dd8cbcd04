"""Auto Scaling groups that trimtab makes, through the real boto3 and with only the documented rights."""

import base64
import gzip
import itertools
import json
from dataclasses import replace
from pathlib import Path

import pytest

from tests.plugins.aws.cloud import CLUSTER_AUTOSCALER_POLICY, EKS_TAGS, ENABLED, TEMPLATE_TAG
from tests.plugins.aws.lookups import await_lookups
from tests.plugins.aws.making import MAKING_POLICY, SOLD, MakingCloud, tags_of, user_data
from trimtab.plugin import (
    DeniedError,
    GroupMaker,
    Made,
    ProviderConfig,
    ProviderError,
    RefusedError,
    Taint,
    ThrottledError,
)
from trimtab.testing import GroupMakerContract
from trimtab_aws.api.client import AwsApi
from trimtab_aws.catalog.ec2 import built_in_types
from trimtab_aws.discovery import parse_discovery
from trimtab_aws.provider import AwsProvider
from trimtab_aws.templates.booting import fixed_max_pods

TYPES = [built_in_types()[name] for name in SOLD]
LARGER = [built_in_types()["c6i.2xlarge"]]
OURS = {"kubernetes.io/cluster/test": "owned"}


@pytest.fixture
def cloud(clock):
    return MakingCloud(clock)


@pytest.fixture
def connect(server, clock):
    """Providers share their clients, which hold no state and are slow to build."""
    api = AwsApi()

    def connected(*, nodes=(), tags=(f"asg:tag={ENABLED}",), installation="ours"):
        discovery = parse_discovery(
            ProviderConfig(nodes=nodes, node_group_auto_discovery=tags, installation=installation)
        )
        return AwsProvider(api, discovery, clock=clock)

    return connected


class TestContract(GroupMakerContract):
    instance_types = LARGER

    @pytest.fixture(autouse=True)
    def _a_source(self, cloud, clock, provider, look):
        cloud.source(zones="ab", tags=OURS | {f"{TEMPLATE_TAG}taint/team": "a:NoSchedule"})
        self.cloud, self.clock = cloud, clock
        look(provider)

    def settle(self):
        self.cloud.settle()
        self.clock.now += 2


@pytest.fixture
def look(clock):
    def groups(provider, after=0):
        clock.now += after
        provider.groups()
        await_lookups()
        return {group.name: group for group in provider.groups()}

    return groups


@pytest.fixture
def make(look):
    def made(provider, source="web"):
        source = look(provider)[source]
        offer = provider.offers(source, LARGER)[0]
        provider.make(offer, source)
        return look(provider)[offer.name]

    return made


def offered(provider, source):
    return {offer.made.instance_type for offer in provider.offers(source, TYPES)}


def test_a_group_is_made_grown_shrunk_follows_and_is_deleted(cloud, provider, look, make):
    tags = {f"{TEMPLATE_TAG}label/team": "a", f"{TEMPLATE_TAG}taint/team": "a:NoSchedule", "cost-center": "7"}
    dropped = {f"{TEMPLATE_TAG}resources/cpu": "2", f"{TEMPLATE_TAG}label/node.kubernetes.io/instance-type": "m5.large"}
    dropped |= {
        "trimtab.dev/hourly-price": "1",
        "aws:cloudformation:stack-name": "s",
        "k8s.io/cluster-autoscaler/test": "",
    }
    copied = {"ServiceLinkedRoleARN": "arn:role", "HealthCheckType": "ELB", "HealthCheckGracePeriod": 90}
    copied |= {"MaxInstanceLifetime": 86400, "TargetGroupARNs": ["arn:one"], "LoadBalancerNames": ["classic"]}
    source = cloud.source(zones="ab", tags=OURS | tags | dropped, version="$Latest", **copied)
    ending = {"LifecycleHookName": "drain", "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING"}
    cloud.hooks["web"] = [ending | {"GlobalTimeout": 100}]
    assert isinstance(provider, GroupMaker)

    made = make(provider)
    offer = provider.offers(look(provider)["web"], LARGER)[0]
    assert made.made == offer.made == Made(source="web", instance_type="c6i.2xlarge", zone="us-east-1a")
    assert (made.target, made.min_size, made.max_size, made.cluster) == (0, 0, 10, "test")
    for field in ("labels", "taints", "zones", "image", "revision", "stated", "capacity", "reserved", "add_ons"):
        assert getattr(made.template, field) == getattr(offer.template, field), field
    assert (made.template.instance_type.name, made.template.labels["team"]) == ("c6i.2xlarge", "a")
    asg = cloud.groups[made.name]
    assert asg.items() >= (copied | {"VPCZoneIdentifier": "subnet-a", "NewInstancesProtectedFromScaleIn": True}).items()
    assert tags_of(asg).items() >= (OURS | tags).items()
    assert not tags_of(asg).keys() & {ENABLED, *dropped}
    assert ([tag["Key"] for tag in asg["Tags"] if tag["PropagateAtLaunch"]], cloud.hooks[made.name]) == (
        [*OURS],
        [ending],
    )

    provider.grow(made, 2)
    cloud.settle()
    assert [each["InstanceType"] for each in asg["Instances"]] == ["c6i.2xlarge"] * 2
    with pytest.raises(ProviderError, match="not empty"):
        provider.delete(made)

    cloud.add_version("web", ImageId="ami-2")
    source["Tags"] = [tag for tag in source["Tags"] if "/taint/" not in tag["Key"]]
    source["TargetGroupARNs"] = ["arn:two"]
    groups = look(provider, after=61)
    assert groups[made.name].made.behind
    provider.follow(replace(groups[made.name], max_size=1), groups["web"])
    for wait in (0, 61):
        made = look(provider, after=wait)[made.name]
        assert (made.made.behind, made.template.image, made.template.taints) == (None, "ami-2", ())
        assert [bool(instance.drift) for instance in made.instances] == [True, True]
    assert (asg["DesiredCapacity"], asg["TargetGroupARNs"]) == (2, ["arn:two"])

    for instance in made.instances:
        provider.remove(made, instance.id)
    cloud.settle()
    provider.follow(replace(made, max_size=1), groups["web"])
    assert asg["MaxSize"] == 1
    provider.delete(made)
    provider.delete(made)
    assert (list(look(provider)), list(cloud.groups), cloud.victims) == (["web"], ["web"], [])
    assert len(cloud.templates["lt-web"]) == 2


def test_writes_show_at_once_although_reads_are_stale(cloud, provider, look, make):
    cloud.source()
    cloud.serve_stale_reads()
    made = make(provider)
    provider.grow(made, 1)
    assert look(provider, after=13)[made.name].target == 1
    cloud.groups[made.name]["DesiredCapacity"] = 0
    cloud.serve_stale_reads()
    provider.delete(look(provider, after=31)[made.name])
    assert list(look(provider, after=13)) == ["web"]


class Killed(BaseException):
    pass


@pytest.mark.slow
@pytest.mark.parametrize("then", ["finishes", "only deletes"])
def test_a_crash_after_any_call_leaks_nothing_and_makes_nothing_twice(cloud, connect, look, monkeypatch, then):
    many = {f"tag-{number}": "" for number in range(30)}
    source, real_call = cloud.source(tags=OURS | many, TargetGroupARNs=["arn:0"]), AwsApi._call

    def life(provider, number):
        web = look(provider)["web"]
        offer = provider.offers(web, LARGER)[0]
        provider.make(offer, web)
        source["LaunchTemplate"], source["TargetGroupARNs"] = cloud.add_version("web"), [f"arn:{number}"]
        source["Tags"][-1] = {"Key": f"new-{number}", "Value": ""}
        groups = look(provider, after=31)
        provider.follow(groups[offer.name], groups["web"])
        provider.delete(offer)

    # A crash after a read leaves what the write before it left.
    for writes in itertools.count(1):
        left = itertools.count(writes - 1, -1)

        def dying(api, action, request, *, once, left=left):
            answer = real_call(api, action, request, once=once)
            if once and not next(left):
                raise Killed
            return answer

        monkeypatch.setattr(AwsApi, "_call", dying)
        try:
            life(connect(), writes)
            break
        except Killed:
            heir = connect()
        web = look(heir)["web"]
        offer = heir.offers(web, LARGER)[0]
        if then == "finishes":
            heir.make(offer, web)
            if (made := look(heir)[offer.name]).made.behind:
                heir.follow(made, web)
            asg = cloud.groups[offer.name]
            assert (cloud.made(), asg["TargetGroupARNs"]) == ([offer.name], source["TargetGroupARNs"])
            assert {key for key in tags_of(asg) if "made-" not in key} == tags_of(source).keys() - {ENABLED}
            assert look(connect())[offer.name].template.revision == web.template.revision
        if made := look(heir).get(offer.name):
            heir.delete(made)
        assert list(cloud.groups) == ["web"], f"after {writes} writes"
    assert writes == 10


@pytest.mark.parametrize(
    ("fields", "image", "expected"),
    [
        ({}, {}, "m5.large c6i.2xlarge r6i.large t3.small m5d.large u-3tb1.56xlarge hpc6a.48xlarge"),
        ({}, {"BootMode": "uefi"}, "m5.large c6i.2xlarge r6i.large t3.small m5d.large hpc6a.48xlarge"),
        (
            {"data": {"ImageId": "resolve:ssm:/image"}},
            {},
            "m5.large c6i.2xlarge r6i.large t3.small m5d.large hpc6a.48xlarge",
        ),
        ({}, {"EnaSupport": False}, ""),
        ({}, {"RootDeviceType": "instance-store"}, ""),
        ({"instance_type": "m4.large"}, {"EnaSupport": False}, "m4.large"),
        ({"instance_type": "m6g.large"}, {"Architecture": "arm64"}, "m6g.large"),
        ({"instance_type": "g4dn.xlarge"}, {}, "g4dn.xlarge"),
        ({"instance_type": "m5d.large"}, {}, "m5d.large"),
        (
            {"overrides": [{"InstanceType": "m5.large"}], "distribution": {"OnDemandPercentageAboveBaseCapacity": 0}},
            {},
            "m5.large c6i.2xlarge r6i.large t3.small m5d.large",
        ),
        (
            {"data": {"UserData": user_data("--max-pods=29")}},
            {"BootMode": "uefi"},
            "m5.large c6i.2xlarge r6i.large m5d.large hpc6a.48xlarge",
        ),
        (
            {"data": {"UserData": user_data("maxPods: 110")}},
            {"BootMode": "uefi"},
            "m5.large c6i.2xlarge r6i.large t3.small m5d.large hpc6a.48xlarge",
        ),
    ],
)
def test_which_types_can_boot(cloud, provider, look, fields, image, expected):
    cloud.source(**fields)
    cloud.images["ami-1"] |= image
    assert offered(provider, look(provider)["web"]) == set(expected.split())


def test_a_type_is_offered_only_in_the_zones_that_sell_it(cloud, provider, look):
    cloud.source(zones="ab")
    cloud.unsold.add(("c6i.2xlarge", "us-east-1a"))
    (offer,) = provider.offers(look(provider)["web"], LARGER)
    assert offer.template.zones == (offer.template.labels["topology.ebs.csi.aws.com/zone"],) == ("us-east-1b",)


MIME = 'Content-Type: multipart/mixed; boundary="B"\n\n--B\nContent-Transfer-Encoding: base64\n\n{}\n--B--\n'


@pytest.mark.parametrize(
    ("text", "limit"),
    [
        ("#!/bin/bash\n/etc/eks/bootstrap.sh prod --kubelet-extra-args '--node-labels=a=b --max-pods=17'", 17),
        ("#!/bin/bash\n# --max-pods=17\n/etc/eks/bootstrap.sh prod --use-max-pods true", 0),
        ('[settings.kubernetes]\n"max-pods" = 35\n', 35),
        (MIME.format(base64.b64encode(b"kubelet:\n  config:\n    maxPods: 58\n").decode()), 58),
        (gzip.compress(b'{"maxPods": 110}', mtime=0), 110),
        ("", 0),
    ],
)
def test_a_pod_limit_is_found_in_user_data(text, limit):
    assert fixed_max_pods(user_data(text)) == limit


def test_a_copy_of_a_managed_spot_group_has_its_labels_taints_and_pod_limit(cloud, provider, make):
    spot = {"overrides": [{"InstanceType": "m5.large"}], "distribution": {"OnDemandPercentageAboveBaseCapacity": 0}}
    cloud.source(tags=EKS_TAGS, data={"UserData": user_data("--max-pods=29")}, **spot)
    taints = [{"key": "batch", "effect": "NO_SCHEDULE"}]
    cloud.nodegroups["apps"] = {"labels": {"team": "a"}, "taints": taints, "capacityType": "SPOT"}
    cloud.hooks["web"] = [{"LifecycleHookName": "Launch-LC-Hook", "LifecycleTransition": "EC2_INSTANCE_LAUNCHING"}]
    made = make(provider)
    template = made.template
    assert (made.cluster, template.spot, template.stated) == ("prod", True, {"pods": 29})
    assert (template.labels["team"], template.labels["eks.amazonaws.com/nodegroup"]) == ("a", "apps")
    assert (template.taints, cloud.hooks[made.name]) == ((Taint("batch", "", "NoSchedule"),), [])
    assert not tags_of(cloud.groups[made.name]).keys() & EKS_TAGS


ANY_TYPE = {"VCpuCount": {"Min": 2}, "MemoryMiB": {"Min": 4096}}
OTHER_TEMPLATE = {"LaunchTemplateSpecification": {"LaunchTemplateId": "lt-other", "Version": "1"}}
RESERVED = {"CapacityReservationSpecification": {"CapacityReservationTarget": {"CapacityReservationId": "cr-1"}}}
REFUSALS = {
    "has InstanceMarketOptions": {"data": {"InstanceMarketOptions": {"MarketType": "spot"}}},
    "by CpuOptions": {"data": {"CpuOptions": {"CoreCount": 1}}},
    "by CreditSpecification": {"data": {"CreditSpecification": {"CpuCredits": "unlimited"}}},
    "by EnclaveOptions": {"data": {"EnclaveOptions": {"Enabled": True}}},
    "by HibernationOptions": {"data": {"HibernationOptions": {"Configured": True}}},
    "by InstanceRequirements": {"data": {"InstanceRequirements": ANY_TYPE}},
    "web is tied to its type by a capacity reservation": {"data": RESERVED},
    "it is tied to its type by a capacity reservation": {
        "CapacityReservationSpecification": {"CapacityReservationTarget": {"CapacityReservationIds": ["cr-1"]}}
    },
    "web is tied to its type by a placement group": {"data": {"Placement": {"GroupName": "hpc"}}},
    "it is tied to its type by a placement group": {"PlacementGroup": "hpc"},
    "by its tenancy": {"data": {"Placement": {"Tenancy": "host"}}},
    "by EFA": {"data": {"NetworkInterfaces": [{"InterfaceType": "efa"}]}},
    "user data cannot be decoded": {"data": {"UserData": user_data(b"\x1f\x8bnot gzip")}},
    "a launch configuration": {"LaunchTemplate": None, "LaunchConfigurationName": "old"},
    "several templates": {"overrides": [{"InstanceType": "m5.large"}, {"InstanceType": "m6g.large", **OTHER_TEMPLATE}]},
    "both spot and on-demand": {
        "overrides": [{"InstanceType": "m5.large"}],
        "distribution": {"OnDemandPercentageAboveBaseCapacity": 50},
    },
    "set --cluster-name": {"tags": {}},
    "AWS allows 50": {"tags": OURS | {f"tag-{number}": "" for number in range(47)}},
    "its launch hook Launch-LC-Hook": {"name": "hooked"},
}


def test_sources_that_cannot_be_copied_are_refused_with_the_reason(cloud, connect, look):
    cloud.add_version("other")
    cloud.configurations["old"] = {"LaunchConfigurationName": "old", "InstanceType": "m5.large"}
    cloud.hooks["hooked"] = [{"LifecycleHookName": "Launch-LC-Hook", "LifecycleTransition": "EC2_INSTANCE_LAUNCHING"}]
    sources = {
        reason: cloud.source(**{"name": f"{number}-web", **fields})["AutoScalingGroupName"]
        for number, (reason, fields) in enumerate(REFUSALS.items())
    }
    cloud.source("plain", data={"EnclaveOptions": {"Enabled": False}, "HibernationOptions": {"Configured": False}})
    provider = connect()
    groups = look(provider)
    for reason, name in sources.items():
        with pytest.raises(RefusedError, match=reason):
            provider.offers(groups[name], TYPES)
    assert provider.offers(groups["plain"], LARGER)


@pytest.mark.parametrize("change", ["cannot boot", "changed its market", "no longer launches in"])
def test_a_group_does_not_follow_where_that_is_unsafe(cloud, provider, look, make, change):
    source = cloud.source(zones="ab", overrides=[{"InstanceType": "m5.large"}])
    made, policy = make(provider), source["MixedInstancesPolicy"]
    if change == "cannot boot":
        cloud.images["ami-2"]["Architecture"] = "arm64"
        policy["LaunchTemplate"]["LaunchTemplateSpecification"] = cloud.add_version("web", ImageId="ami-2")
    elif change == "changed its market":
        policy["InstancesDistribution"] = {"OnDemandPercentageAboveBaseCapacity": 0}
    else:
        source |= {"AvailabilityZones": ["us-east-1b"], "VPCZoneIdentifier": "subnet-b"}
    groups = look(provider, after=31)
    assert groups[made.name].made.behind
    with pytest.raises(RefusedError, match=change):
        provider.follow(groups[made.name], groups["web"])
    assert not cloud.requests("UpdateAutoScalingGroup")


def test_what_lacks_the_mark_is_never_changed_or_deleted(cloud, provider, look, make):
    cloud.source()
    offer = provider.offers(look(provider)["web"], LARGER)[0]
    cloud.source(offer.name)
    web = look(provider, after=13)["web"]
    with pytest.raises(RefusedError, match="trimtab did not make it"):
        provider.make(offer, web)
    with pytest.raises(ProviderError, match="lacks trimtab's mark"):
        provider.follow(offer, web)
    del cloud.groups[offer.name]
    made = make(provider)
    cloud.source("copy", tags=tags_of(cloud.groups[made.name]))
    copy = look(provider, after=31)["copy"]
    for group in (web, copy):
        with pytest.raises(ProviderError, match="lacks trimtab's mark"):
            provider.delete(group)
    assert (copy.made, cloud.requests("DeleteAutoScalingGroup")) == (None, [])


def test_a_name_is_not_used_again_until_its_deletion_has_ended(cloud, provider, look, make):
    cloud.source()
    made = make(provider)
    cloud.groups[made.name]["Status"] = "Delete in progress"
    assert list(look(provider, after=31)) == ["web"]
    with pytest.raises(ThrottledError, match="yet to finish"):
        make(provider)


@pytest.mark.parametrize("flags", [{"tags": ("asg:tag=pool=a",)}, {"tags": (), "nodes": ("0:5:web",)}])
def test_a_made_group_stays_with_its_installation_until_another_takes_its_source(cloud, connect, look, make, flags):
    cloud.source(tags=OURS | {"pool": "a"})
    cloud.source("spare")
    name, spare = make(connect(**flags)).name, {"tags": (), "nodes": ("0:5:spare",)}

    def lists(installation, flags):
        return name in look(connect(installation=installation, **flags))

    assert [lists(each, spare) for each in ("ours", "theirs", "")] == [True, False, False]
    assert look(connect(installation="", **flags))[name].made.behind is None
    heir = connect(installation="theirs", **flags)
    groups = look(heir)
    assert groups[name].made.behind
    heir.follow(groups[name], groups["web"])
    assert look(heir, after=31)[name].made.behind is None
    assert [lists(each, spare) for each in ("ours", "theirs")] == [False, True]
    del cloud.groups["web"]
    assert [lists(each, flags) for each in ("ours", "theirs")] == [False, True]


def test_a_group_can_be_emptied_and_deleted_after_its_source_has_taken_the_template_with_it(
    cloud, provider, connect, look, make
):
    cloud.source()
    made = make(provider)
    provider.grow(made, 1)
    cloud.settle()
    del cloud.groups["web"], cloud.templates["lt-web"]
    heir = connect()
    made = look(heir)[made.name]
    assert (made.unknown, made.cannot_shrink, made.template.instance_type.name) == (None, None, "c6i.2xlarge")
    heir.remove(made, made.instances[0].id)
    cloud.settle()
    heir.delete(made)
    assert cloud.groups == {}


def test_unused_it_costs_one_call_at_the_start_and_no_rights(cloud, provider, look):
    cloud.allowed = CLUSTER_AUTOSCALER_POLICY
    cloud.source()
    for _ in range(5):
        look(provider, after=60)
    assert len([request for request in cloud.requests("DescribeAutoScalingGroups") if "made" in str(request)]) == 1
    assert not {action for _, action, _ in cloud.calls} & MAKING_POLICY


@pytest.mark.parametrize("action", ["ec2:DescribeSubnets", "autoscaling:CreateAutoScalingGroup"])
def test_a_missing_right_is_named_and_the_source_still_grows(cloud, provider, look, make, action):
    cloud.allowed -= {action}
    cloud.source()
    with pytest.raises(DeniedError, match=f"AWS denied {action}"):
        make(provider)
    provider.grow(look(provider, after=13)["web"], 1)
    assert (cloud.groups["web"]["DesiredCapacity"], cloud.made()) == (1, [])


def test_the_documented_policy_has_the_rights_that_these_tests_run_with():
    page = (Path(__file__).parents[3] / "docs/aws.md").read_text()
    policy = json.loads(page.partition("## Made groups")[2].partition("```json")[2].partition("```")[0])
    assert {action for statement in policy["Statement"] for action in statement["Action"]} >= MAKING_POLICY
