"""Flags, and groups in dumps."""

import json

import pytest

from tests.support import objects
from trimtab.plugin import InputError, ProviderConfig, Taint
from trimtab_aws import hooks
from trimtab_aws.discovery import parse_discovery

ZONE, TYPE = "topology.kubernetes.io/zone", "node.kubernetes.io/instance-type"


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        ({"nodes": ("workers",)}, "--nodes: 'workers' is not MIN:MAX:ASG_NAME"),
        ({"nodes": ("-1:5:workers",)}, "like 0:10:workers"),
        ({"nodes": ("1:5:",)}, "like 0:10:workers"),
        ({"nodes": ("5:1:workers",)}, "Write 1:5:workers"),
        ({"node_group_auto_discovery": ("mig:namePrefix=a",)}, "like asg:tag=KEY1,KEY2=VALUE"),
        ({"node_group_auto_discovery": ("asg:tag=",)}, "--node-group-auto-discovery: 'asg:tag='"),
        ({"node_group_auto_discovery": ("asg:tag=a,=b",)}, "not a list of tags"),
        ({"nodes": ("0:5:workers", "0:6:workers")}, "workers is given twice"),
        ({"node_group_auto_discovery": ("asg:tag=env=a", "asg:tag=env=b")}, "both env=a and env=b"),
    ],
)
def test_bad_flags_name_the_fix(flags, words):
    [factory] = hooks.trimtab_providers()
    with pytest.raises(InputError, match=words):
        factory.check(ProviderConfig(**flags))


@pytest.mark.parametrize(
    "texts", [("asg:tag=on, env=a",), ("asg:tag=env=a", "asg:tag=env,on"), ("asg:tag=env,on,env=a",)]
)
def test_every_tag_that_was_asked_for_must_match(texts):
    assert parse_discovery(ProviderConfig(node_group_auto_discovery=texts)).tags == {"on": "", "env": "a"}


def node(name, labels, *, zone="a", instance_type="m5.large", provider_id=None, **more):
    labels = {ZONE: f"eu-west-1{zone}", TYPE: instance_type, **labels}
    provider_id = f"aws:///eu-west-1{zone}/i-{name}" if provider_id is None else provider_id
    return objects.node(name, labels=labels, provider_id=provider_id, **more)


def groups(*nodes):
    return {group.name: group for group in hooks.trimtab_groups_from_objects({"Node": nodes})}


KOPS = {"kops.k8s.io/instancegroup": "nodes"}
RECOGNISED = {
    "EKS": (node("n", {"eks.amazonaws.com/nodegroup": "apps", "alpha.eksctl.io/nodegroup-name": "x"}), ["apps"]),
    "eksctl": (node("n", {"alpha.eksctl.io/nodegroup-name": "ng"}), ["ng"]),
    "kOps": (node("n", KOPS), ["nodes"]),
    "Karpenter": (node("n", {"karpenter.sh/nodepool": "pool"}), ["pool/m5.large/eu-west-1a"]),
    "no provider id": (node("n", {"eks.amazonaws.com/nodegroup": "apps"}, provider_id=""), ["apps"]),
    "kOps' control plane": (node("n", {**KOPS, "node-role.kubernetes.io/control-plane": ""}), []),
    "kOps on GCE": (node("n", KOPS, provider_id="gce://project/zone/n"), []),
    "unlabelled": (node("n", {}), []),
    "bare": ({"metadata": {"name": "n", "labels": None}, "spec": None}, []),
}


@pytest.mark.parametrize(("given", "names"), RECOGNISED.values(), ids=RECOGNISED)
def test_which_nodes_make_a_group(given, names):
    assert list(groups(given)) == names


def test_a_template_holds_only_what_the_nodes_share():
    own, passing = (
        {"key": "dedicated", "effect": "NoSchedule"},
        {"key": "karpenter.sh/disrupted", "effect": "NoSchedule"},
    )
    group = groups(
        node("1", {**KOPS, "odd": "one"}, zone="b", taints=[own, passing, {"key": "odd", "effect": "NoExecute"}]),
        node("2", KOPS, taints=[own, passing]),
        node("3", KOPS, instance_type="m5a.large", taints=[own, passing]),
    )["nodes"]
    template = group.template
    assert (template.instance_type, template.zones) == ("m5.large", ("eu-west-1a", "eu-west-1b"))
    assert template.labels == {**KOPS, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    assert template.taints == (Taint("dedicated"),)
    assert [instance.instance_type for instance in group.instances] == ["", "", "m5a.large"]
    assert all(words in " ".join(group.assumptions) for words in ("bounds", "mixes instance types"))


@pytest.mark.parametrize(
    ("dump", "expected"),
    {
        "eks-karpenter/nodes.json": {
            "default/c5a.xlarge/us-east-1b/spot": 1,
            "default/m3.xlarge/us-east-1d/spot": 1,
            "ng-401a7ef2": 2,
            "private-node-group": 2,
            "unmanaged-nodes": 2,
        },
        "openshift-aws-4.4/nodes.json": {},
    }.items(),
)
def test_real_dumps(shared, dump, expected):
    nodes = json.loads((shared / "data/dumps" / dump).read_text())["items"]
    assert {name: group.target for name, group in groups(*nodes).items()} == expected
