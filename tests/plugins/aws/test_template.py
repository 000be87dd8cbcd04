"""The node that a group is expected to launch, as planning sees it."""

import pytest
from msgspec.structs import replace

from tests.plugins.aws.cloud import EKS_TAGS, LOWEST_PRICE, TEMPLATE_TAG, described_type, refuse
from tests.support import builders
from trimtab.model.cluster.index import cluster_of
from trimtab.model.settings import Settings
from trimtab.model.snapshot import History, Snapshot
from trimtab.planning.decide import decide
from trimtab.plugin import GroupOptions, Taint
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins
from trimtab_aws import hooks

MIB, GIB = 2**20, 2**30


@pytest.fixture
def planned(listed):
    return lambda **when: describe(listed(**when), Plugins([hooks]), Settings(vm_memory_overhead=0.075))


def size(group):
    allocatable = group.estimate.allocatable
    return allocatable["cpu"], allocatable["memory"] // MIB, allocatable["pods"], allocatable.get("nvidia.com/gpu", 0)


def mixed(*names):
    return [{"InstanceType": name} for name in names]


def test_a_launch_template_gives_the_size_labels_and_price(cloud, planned):
    cloud.add_group("web", instance_type="c6g.large", zones="b")
    group = planned()
    assert (size(group), group.hourly_price, group.listed.template.image) == ((1930, 3055, 29, 0), 0.068, "ami-1")
    assert group.estimate.allocatable["ephemeral-storage"] == 17 * GIB
    assert group.estimate.labels == {
        "kubernetes.io/arch": "arm64",
        "kubernetes.io/os": "linux",
        "node.kubernetes.io/instance-type": "c6g.large",
        "topology.kubernetes.io/region": "us-east-1",
        "topology.kubernetes.io/zone": "us-east-1b",
        "topology.ebs.csi.aws.com/zone": "us-east-1b",
    }


def test_a_launch_configuration(cloud, planned):
    cloud.configurations["old"] = {"InstanceType": "t3.medium", "ImageId": "ami-2", "SpotPrice": "0.02"}
    asg = cloud.add_group("web", 1, LaunchTemplate=None, LaunchConfigurationName="old")
    group = planned()
    assert (size(group), group.listed.template.spot) == ((1930, 3246, 17, 0), True)
    assert group.listed.instances[0].drift is None
    cloud.configurations["new"] = {"InstanceType": "t3.medium"}
    asg["LaunchConfigurationName"] = "new"
    assert "now uses launch configuration new" in planned(after=60).listed.instances[0].drift


@pytest.mark.parametrize(
    ("volumes", "gib"),
    [({"/dev/xvda": 100}, 89), ({"/dev/xvda": 100, "/dev/xvdb": 500}, 89), ({"/dev/xvda": 4, "/dev/xvdb": 50}, 44)],
)
def test_the_disk_that_holds_pods(cloud, planned, volumes, gib):
    mappings = [{"DeviceName": name, "Ebs": {"VolumeSize": size}} for name, size in volumes.items()]
    cloud.add_group("web", data={"BlockDeviceMappings": mappings})
    assert planned().estimate.allocatable["ephemeral-storage"] == gib * GIB


MIXES = {
    "the smallest is not first": (("m5.24xlarge", "m5.large"), (1930, 6903, 29, 0)),
    "least CPU and least memory differ": (("c5.xlarge", "r5.large"), (1930, 6584, 29, 0)),
    "only some have a GPU": (("g5.xlarge", "m5.2xlarge"), (3920, 14162, 58, 0)),
    "all have a GPU": (("g5.12xlarge", "g5.xlarge"), (3920, 14162, 58, 1)),
}


@pytest.mark.parametrize(("types", "expected"), MIXES.values(), ids=MIXES)
def test_a_mixed_group_is_planned_for_the_least_that_could_come(cloud, planned, types, expected):
    cloud.add_group("web", overrides=mixed(*types), distribution=LOWEST_PRICE)
    group = planned()
    assert (size(group), group.listed.template.mixed) == (expected, True)


@pytest.mark.parametrize(
    ("distribution", "expected"),
    [
        ({}, "m5.4xlarge"),
        ({"OnDemandAllocationStrategy": "prioritized"}, "m5.4xlarge"),
        ({"OnDemandAllocationStrategy": "prioritized", "OnDemandPercentageAboveBaseCapacity": 0}, "m5.large"),
    ],
)
def test_a_prioritized_group_on_demand_is_planned_as_its_first_type(cloud, planned, distribution, expected):
    cloud.add_group("web", overrides=mixed("m5.4xlarge", "m5.large"), distribution=distribution)
    assert planned().instance_type == expected


def test_a_prioritized_group_that_has_fallen_back_is_planned_so_for_a_while(cloud, provider, listed, planned):
    asg = cloud.add_group("web", overrides=mixed("m5.4xlarge", "m5.xlarge", "m5.large"))
    provider.grow(listed(), 1)
    cloud.settle()
    asg["Instances"][0]["InstanceType"] = "m5.xlarge"
    assert (planned(after=2).instance_type, planned(after=1800).instance_type) == ("m5.xlarge", "m5.4xlarge")


def test_a_prioritized_group_asks_for_the_weight_of_its_first_type(cloud, provider, listed):
    weights = {"m5.4xlarge": "8", "m5.large": "1"}
    overrides = [{"InstanceType": name, "WeightedCapacity": weight} for name, weight in weights.items()]
    cloud.add_group("web", overrides=overrides, MaxSize=99)
    provider.grow(listed(), 3)
    cloud.settle()
    assert len(cloud.ids("web")) == 3


@pytest.mark.parametrize(
    ("instance_type", "image", "pods"),
    [
        ("m5.large", "AL2023_x86_64_STANDARD", 29),
        ("m5.4xlarge", "AL2023_x86_64_STANDARD", 110),
        ("m5.24xlarge", "BOTTLEROCKET_x86_64", 250),
        ("m5.24xlarge", "CUSTOM", 737),
    ],
)
def test_eks_caps_the_pods_of_a_managed_group(cloud, planned, instance_type, image, pods):
    cloud.nodegroups["apps"] = {"amiType": image}
    cloud.add_group("web", instance_type=instance_type, tags=EKS_TAGS)
    assert planned().estimate.allocatable["pods"] == pods


EFA = {"data": {"NetworkInterfaces": [{"InterfaceType": kind} for kind in ("efa", "efa-only", "interface")]}}
WINDOWS = {"kubernetes.io/os": "windows", "node.kubernetes.io/windows-build": "10.0.20348"}
# The group, what each of ten pods asks for, where, and the nodes that they take.
NETWORKED = {
    "EFA": ({"instance_type": "c6in.32xlarge", **EFA}, "efa", {}, 5),
    "no EFA interface": ({"instance_type": "c6in.32xlarge"}, "efa", {}, 0),
    "pod ENIs": ({}, "pod-eni", {}, 2),
    "no trunk": ({"instance_type": "t3.large"}, "pod-eni", {}, 0),
    "Windows": ({"tags": EKS_TAGS}, "PrivateIPv4Address", WINDOWS, 2),
    "Windows, self-managed": (
        {"tags": {f"{TEMPLATE_TAG}label/kubernetes.io/os": "windows"}},
        "PrivateIPv4Address",
        {},
        2,
    ),
}


def asking_for(resource, number, **fields):
    return builders.pods(number, requests={"cpu": 10, f"vpc.amazonaws.com/{resource}": 1}, **fields)


@pytest.mark.parametrize(("fields", "resource", "selector", "nodes"), NETWORKED.values(), ids=NETWORKED)
def test_a_group_grows_from_zero_for_what_eks_networking_offers(cloud, planned, fields, resource, selector, nodes):
    cloud.nodegroups["apps"] = {"amiType": "WINDOWS_CORE_2022_x86_64"}
    cloud.add_group("web", **fields)
    world = builders.snapshot([planned()], asking_for(resource, 10, node_selector=selector))
    assert len(decide(world, Settings(), builders.NOW).launches) == nodes


@pytest.mark.parametrize(("age", "asking", "starting"), [(90, 0, 0), (90, 1, 1), (3600, 1, 0)])
def test_an_add_on_is_waited_for_only_while_it_is_wanted_and_may_come(cloud, planned, age, asking, starting):
    cloud.add_group("web", 1)
    group = planned()
    node = replace(builders.node(created=builders.NOW - age), provider_id=group.listed.instances[0].provider_id)
    world = Snapshot(cluster=cluster_of([node, *asking_for("pod-eni", asking)]), groups=(group,), history=History())
    plan = decide(world, Settings(), builders.NOW)
    assert (plan.counts.not_started, plan.launches) == (starting, ())


def test_an_image_that_cannot_be_read_has_the_architecture_of_the_groups_instances(cloud, planned):
    cloud.types = {"a9.large": described_type("a9.large", 2, 8192, architecture="arm64")}
    cloud.types["i9.large"] = described_type("i9.large", 2, 8192)
    needs = {"InstanceRequirements": {"VCpuCount": {"Min": 2}, "MemoryMiB": {"Min": 4096}}}
    cloud.add_group("web", 1, instance_type="m6g.large", data={"ImageId": "resolve:ssm:/image"}, overrides=[needs])
    assert planned().instance_type == "a9.large"


@pytest.mark.parametrize(("base", "percentage", "spot"), [(0, 0, True), (2, 0, False), (0, 50, False), (0, 100, False)])
def test_a_mixed_group_is_spot_only_if_all_of_it_is(cloud, listed, base, percentage, spot):
    distribution = {"OnDemandBaseCapacity": base, "OnDemandPercentageAboveBaseCapacity": percentage}
    cloud.add_group("web", overrides=mixed("m5.large"), distribution=distribution)
    assert listed().template.spot is spot


@pytest.mark.parametrize("where", ["override", "template"])
def test_requirements_are_matched_for_the_images_architecture(cloud, planned, where):
    for name, vcpus, gib, architecture in [
        ("a9.huge", 64, 256, "arm64"),
        ("a9.tiny", 1, 2, "arm64"),
        ("b9.fits", 4, 16, "arm64"),
        ("i9.fits", 4, 8, "x86_64"),
    ]:
        cloud.types[name] = described_type(name, vcpus, gib * 1024, architecture=architecture)
    cloud.images["ami-1"] = {"Architecture": "arm64", "VirtualizationType": "hvm"}
    cloud.page_size = 1
    needs = {"InstanceRequirements": {"VCpuCount": {"Min": 3}, "MemoryMiB": {"Min": 4096}}}
    cloud.add_group("web", instance_type=None, **({"overrides": [needs]} if where == "override" else {"data": needs}))
    group = planned()
    assert (group.instance_type, size(group)[0], group.listed.unknown) == ("b9.fits", 3920, None)


@pytest.mark.parametrize(("static", "cpu"), [(False, 8000), (True, 2000)])
def test_live_facts_beat_the_built_in_list_unless_told_not_to(cloud, connect, static, cpu):
    cloud.types["m5.large"] = described_type("m5.large", 8, 8192)
    cloud.add_group("web")
    assert connect(static_types=static).groups()[0].template.instance_type.resources["cpu"] == cpu


def test_the_built_in_list_stands_in_when_ec2_does_not_answer(cloud, planned):
    cloud.before["DescribeInstanceTypes"] = refuse("RequestLimitExceeded", 503)
    cloud.add_group("web")
    assert size(planned()) == (1930, 6903, 29, 0)


def test_an_unknown_type_is_a_message(cloud, planned):
    cloud.add_group("web", instance_type="z99.large")
    group = planned()
    assert (group.listed.unknown, group.estimate.allocatable) == (None, {})
    assert "no catalog has the instance type 'z99.large'" in group.listed.assumptions[0]


def test_tags_state_labels_taints_resources_and_options(cloud, planned):
    tags = {
        "label/team": "data",
        "label/kubernetes.io/os": "windows",
        "taint/dedicated": "a:b:NoExecute",
        "taint/bare": ":NoSchedule",
        "resources/memory": "7Gi",
        "resources/example.com/dongle": "2",
        "autoscaling-options/scaledownutilizationthreshold": "0.3",
        "autoscaling-options/scaledowngpuutilizationthreshold": "0",
        "autoscaling-options/scaledownunneededtime": "10m0s",
        "autoscaling-options/scaledownunreadytime": "1h",
        "autoscaling-options/ignoredaemonsetsutilization": "False",
    }
    cloud.add_group("web", tags={TEMPLATE_TAG + key: value for key, value in tags.items()})
    group = planned()
    node = group.estimate
    assert (node.labels["team"], node.labels["kubernetes.io/os"]) == ("data", "windows")
    assert node.taints == (Taint("bare", "", "NoSchedule"), Taint("dedicated", "a:b", "NoExecute"))
    assert (node.allocatable["memory"], node.allocatable["example.com/dongle"]) == (7 * GIB, 2)
    assert group.options == GroupOptions(
        utilization_threshold=0.3,
        gpu_utilization_threshold=0,
        unneeded_time=600,
        unready_time=3600,
        ignore_daemonsets_utilization=False,
    )
    assert group.listed.assumptions == ()


@pytest.mark.parametrize(
    ("key", "value", "fix"),
    [
        ("taint/gpu", "NoSchedule", ":NoSchedule for no value"),
        ("taint/gpu", "true:Never", "true:NoSchedule"),
        ("resources/memory", "8 GB", "512Mi"),
        ("resources/cpu", "-1", "negative"),
        ("autoscaling-options/scaledownutilizationthreshold", "50", "0.5"),
        ("autoscaling-options/scaledownutilizationthreshold", "nan", "0.5"),
        ("autoscaling-options/scaledownunneededtime", "10", "10m"),
        ("autoscaling-options/scaledownunneededtime", "-1m", "10m"),
        ("autoscaling-options/ignoredaemonsetsutilization", "yes", "true nor false"),
        ("autoscaling-options/scaleDownUnneededTime", "1m", "scaledownunneededtime"),
    ],
)
def test_a_bad_tag_is_ignored_and_named_with_its_fix(cloud, planned, key, value, fix):
    cloud.add_group("web", tags={TEMPLATE_TAG + key: value})
    group = planned()
    assert (size(group), group.estimate.taints, group.options) == ((1930, 6903, 29, 0), (), GroupOptions())
    [note] = group.listed.assumptions
    assert note.startswith(f"group web: ignored the tag {TEMPLATE_TAG}{key}: ")
    assert fix in note


def test_an_eks_managed_group(cloud, planned):
    cloud.nodegroups["apps"] = {
        "labels": {"team": "from-eks"},
        "taints": [{"key": "valueless", "effect": "NO_SCHEDULE"}],
        "tags": {
            f"{TEMPLATE_TAG}resources/pods": "110",
            f"{TEMPLATE_TAG}autoscaling-options/scaledownunneededtime": "1m",
        },
        "capacityType": "SPOT",
        "diskSize": 80,
    }
    asg = cloud.add_group("web", tags={**EKS_TAGS, f"{TEMPLATE_TAG}label/team": "from-tag"})
    group = planned()
    node = group.estimate
    assert [node.labels[key] for key in ("team", "eks.amazonaws.com/nodegroup", "eks.amazonaws.com/capacityType")] == [
        "from-eks",
        "apps",
        "SPOT",
    ]
    assert node.taints == (Taint("valueless"),)
    assert (node.allocatable["pods"], node.capacity["ephemeral-storage"]) == (110, 80 * GIB)
    assert (group.options.unneeded_time, group.listed.rollout) == (60, None)

    cloud.nodegroups["apps"]["status"] = "UPDATING"
    asg["LaunchTemplate"] = cloud.add_version("web")
    assert "EKS is updating" in planned(after=15).listed.rollout


def test_a_managed_group_waits_for_its_taints_while_eks_throttles(cloud, listed):
    cloud.nodegroups["apps"] = {"taints": [{"key": "gpu", "effect": "NO_SCHEDULE"}]}
    cloud.before["DescribeNodegroup"] = refuse("TooManyRequestsException", 429, times=1)
    cloud.add_group("web", tags=EKS_TAGS)
    assert "eks:DescribeNodegroup" in listed().unknown
    assert listed(after=5).template.taints == (Taint("gpu"),)


def test_a_managed_group_still_scales_where_eks_cannot_be_asked(cloud, planned):
    cloud.allowed -= {"eks:DescribeNodegroup"}
    cloud.add_group("web", tags=EKS_TAGS)
    group = planned()
    assert (group.listed.unknown, group.estimate.labels["eks.amazonaws.com/nodegroup"]) == (None, "apps")
    assert "eks:DescribeNodegroup" in group.listed.assumptions[0]


def test_the_revision_follows_the_version_that_an_alias_stands_for(cloud, listed):
    asg = cloud.add_group("web")
    asg["LaunchTemplate"] = {**asg["LaunchTemplate"], "Version": "$Latest"}
    first = listed().template
    assert listed(after=120).template.revision == first.revision == "version 1 of launch template web"
    cloud.add_version("web", UserData="b3RoZXIgdGFpbnRz")
    second = listed(after=120).template
    assert (second.revision, second.image) == ("version 2 of launch template web", first.image)
