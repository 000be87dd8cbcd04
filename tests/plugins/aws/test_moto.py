"""The provider against moto, which checks its requests with no help from this suite's own stand-in."""

import boto3
import pytest
from moto.server import ThreadedMotoServer

from tests.plugins.aws.cloud import ENABLED, TEMPLATE_TAG
from tests.plugins.aws.lookups import await_lookups
from trimtab.plugin import ProviderConfig, ProviderContext
from trimtab_aws import hooks

pytestmark = pytest.mark.slow


@pytest.fixture
def moto(monkeypatch):
    monkeypatch.setenv("MOTO_EC2_LOAD_DEFAULT_AMIS", "false")
    server = ThreadedMotoServer("127.0.0.1", port=0, verbose=False)
    server.start()
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://{}:{}".format(*server.get_host_and_port()))
    monkeypatch.setenv("AWS_DEFAULT_REGION", "us-east-1")
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "1")
    yield boto3.Session()
    await_lookups()
    server.stop()


def test_discovery_growth_drift_and_removal(moto):
    ec2, autoscaling = moto.client("ec2"), moto.client("autoscaling")
    for_both = {"MinSize": 0, "MaxSize": 5, "AvailabilityZones": ["us-east-1a"]}
    ec2.create_launch_template(
        LaunchTemplateName="gpu", LaunchTemplateData={"InstanceType": "g5.xlarge", "ImageId": "ami-1"}
    )
    autoscaling.create_launch_configuration(LaunchConfigurationName="old", InstanceType="m5.large", ImageId="ami-1")
    autoscaling.create_auto_scaling_group(
        AutoScalingGroupName="gpu",
        LaunchTemplate={"LaunchTemplateName": "gpu", "Version": "1"},
        Tags=[{"Key": ENABLED, "Value": "true"}, {"Key": f"{TEMPLATE_TAG}label/team", "Value": "ml"}],
        **for_both,
    )
    for name in ("named", "unmanaged"):
        autoscaling.create_auto_scaling_group(AutoScalingGroupName=name, LaunchConfigurationName="old", **for_both)
    mixed = {"LaunchTemplateSpecification": {"LaunchTemplateName": "gpu"}, "Overrides": [{"InstanceType": "c5.large"}]}
    autoscaling.create_auto_scaling_group(
        AutoScalingGroupName="mixed", MixedInstancesPolicy={"LaunchTemplate": mixed}, **for_both
    )
    config = ProviderConfig(nodes=("0:3:named", "0:3:mixed"), node_group_auto_discovery=(f"asg:tag={ENABLED}",))
    [factory] = hooks.trimtab_providers()
    provider = factory.connect(ProviderContext(config=config, kubernetes=None))

    gpu, mixed, named = provider.groups()
    assert (mixed.unknown, mixed.template.instance_type.name) == (None, "c5.large")
    assert (gpu.template.instance_type.resources["nvidia.com/gpu"], gpu.template.labels["team"]) == (1, "ml")
    assert (named.template.instance_type.resources["pods"], named.max_size) == (29, 3)

    provider.grow(gpu, 3)
    ec2.create_launch_template_version(
        LaunchTemplateName="gpu", SourceVersion="1", LaunchTemplateData={"InstanceType": "g6.xlarge"}
    )
    autoscaling.update_auto_scaling_group(
        AutoScalingGroupName="gpu", LaunchTemplate={"LaunchTemplateName": "gpu", "Version": "2"}
    )
    [described] = autoscaling.describe_auto_scaling_groups(AutoScalingGroupNames=["gpu"])["AutoScalingGroups"]
    first, doomed, last = sorted(instance["InstanceId"] for instance in described["Instances"])
    provider.remove(provider.groups()[0], doomed)
    provider.remove(provider.groups()[0], doomed)

    [described] = autoscaling.describe_auto_scaling_groups(AutoScalingGroupNames=["gpu"])["AutoScalingGroups"]
    assert described["DesiredCapacity"] == 2
    assert {each.id: bool(each.drift) for each in provider.groups()[0].instances} == {first: True, last: True}
