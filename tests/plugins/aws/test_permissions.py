"""Credentials that cannot be had, and roles that allow little."""

import pytest

from tests.plugins.aws.cloud import EKS_TAGS, MINIMAL_POLICY, TEMPLATE_TAG, refuse
from trimtab.plugin import DeniedError, ProviderError

ASSUME = "AssumeRoleWithWebIdentity"


@pytest.fixture
def no_keys(monkeypatch):
    monkeypatch.delenv("AWS_ACCESS_KEY_ID")
    monkeypatch.delenv("AWS_SECRET_ACCESS_KEY")


@pytest.fixture
def token(no_keys, cloud, monkeypatch, tmp_path):
    """The environment that EKS gives a pod whose service account has a role."""
    path = tmp_path / "token"
    path.write_text("a-dummy-token")
    monkeypatch.setenv("AWS_WEB_IDENTITY_TOKEN_FILE", str(path))
    monkeypatch.setenv("AWS_ROLE_ARN", "arn:aws:iam::123456789012:role/trimtab")
    cloud.allowed |= {f"sts:{ASSUME}"}
    return path


@pytest.mark.parametrize(("code", "status"), [("AccessDenied", 403), ("InvalidIdentityToken", 400)])
def test_a_role_that_cannot_be_assumed_is_not_taken_for_a_missing_permission(cloud, token, connect, code, status):
    cloud.before[ASSUME] = refuse(code, status)
    with pytest.raises(DeniedError, match=f"{ASSUME} failed: {code}: refused by the test.*trust policy") as raised:
        connect().groups()
    assert "DescribeAutoScalingGroups" not in str(raised.value)


def test_an_outage_of_sts_is_not_blamed_on_the_role(cloud, token, connect):
    cloud.before[ASSUME] = refuse("ServiceUnavailable", 503)
    with pytest.raises(ProviderError, match=f"{ASSUME} failed: ServiceUnavailable: refused by the test$"):
        connect().groups()


def test_a_token_that_is_not_mounted_is_named(token, connect):
    token.unlink()
    with pytest.raises(DeniedError, match=f"{token}.*mounted"):
        connect().groups()


def test_no_credentials_at_all(no_keys, connect):
    with pytest.raises(DeniedError, match=r"no AWS credentials.*role-arn"):
        connect().groups()


@pytest.mark.parametrize(("code", "advice"), [("AccessDenied", "IAM policy"), ("ExpiredToken", "credentials")])
def test_a_refusal_keeps_its_words(cloud, provider, code, advice):
    cloud.before["DescribeAutoScalingGroups"] = refuse(code, 403)
    with pytest.raises(DeniedError, match="refused by the test") as raised:
        provider.groups()
    assert advice in str(raised.value)


ANY_TYPE = {"InstanceRequirements": {"VCpuCount": {"Min": 2}, "MemoryMiB": {"Min": 4096}}}
TOLD_BY = {
    "its instances": (1, {}),
    "its instances, under an alias": (1, {"version": "$Latest"}),
    "its instances, under requirements": (1, {"overrides": [ANY_TYPE]}),
    "its policy": (0, {"overrides": [{"InstanceType": "c5.xlarge"}]}),
    "EKS": (0, {"tags": EKS_TAGS}),
    "a tag": (0, {"tags": {f"{TEMPLATE_TAG}label/node.kubernetes.io/instance-type": "c5.xlarge"}}),
}


@pytest.mark.parametrize(("size", "fields"), TOLD_BY.values(), ids=TOLD_BY)
def test_the_minimal_policy_is_enough_to_know_a_groups_type(cloud, listed, size, fields):
    cloud.allowed = MINIMAL_POLICY
    cloud.nodegroups["apps"] = {"instanceTypes": ["c5.xlarge"]}
    cloud.add_group("web", size, instance_type="c5.xlarge", **fields)
    group = listed()
    assert (group.unknown, group.rollout, group.template.instance_type.name) == (None, None, "c5.xlarge")
    assert not any(instance.drift for instance in group.instances)


def test_under_the_minimal_policy_a_group_shrinks_to_zero_and_grows_again(cloud, provider, listed):
    cloud.allowed = MINIMAL_POLICY
    cloud.add_group("web", 1)
    provider.remove(listed(), cloud.ids("web")[0])
    cloud.settle()
    group = listed(after=60)
    assert (group.instances, group.template.instance_type.name) == ((), "m5.large")
    provider.grow(group, 2)
    assert listed().target == 2


def test_an_empty_group_of_unknown_type_says_what_would_tell(cloud, listed):
    cloud.allowed = MINIMAL_POLICY
    cloud.add_group("web")
    group = listed()
    assert (group.unknown, group.template.instance_type) == (None, None)
    assert "label/node.kubernetes.io/instance-type: AWS denied ec2:DescribeLaunchTemplateV" in group.assumptions[-1]
