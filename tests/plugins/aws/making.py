"""The stand-in for AWS, with the calls that make, change and delete groups. Its types are EC2's, as moto holds them."""

import base64
import gzip
import json
from functools import cache
from importlib.util import find_spec
from pathlib import Path

from tests.plugins.aws.cloud import CLUSTER_AUTOSCALER_POLICY, Cloud
from tests.plugins.aws.server import AwsError

MAKING_POLICY = frozenset(
    {
        "autoscaling:AttachLoadBalancerTargetGroups",
        "autoscaling:AttachLoadBalancers",
        "autoscaling:CreateAutoScalingGroup",
        "autoscaling:CreateOrUpdateTags",
        "autoscaling:DeleteAutoScalingGroup",
        "autoscaling:DeleteTags",
        "autoscaling:DescribeLifecycleHooks",
        "autoscaling:DetachLoadBalancerTargetGroups",
        "autoscaling:DetachLoadBalancers",
        "autoscaling:UpdateAutoScalingGroup",
        "ec2:DescribeInstanceTypeOfferings",
        "ec2:DescribeSubnets",
    }
)
SOLD = (
    *("m5.large", "c6i.2xlarge", "r6i.large", "t3.small", "m5d.large", "m4.large", "m5.metal", "m6g.large"),
    *("g4dn.xlarge", "inf1.xlarge", "u-3tb1.56xlarge", "hpc6a.48xlarge"),
)
IMAGE = {"Architecture": "x86_64", "VirtualizationType": "hvm", "RootDeviceType": "ebs", "EnaSupport": True}
_READ_FIELDS = ("Info", "Supported", "Hypervisor", "InstanceType")


@cache
def _ec2_types():
    path = Path(find_spec("moto").origin).parent / "ec2/resources/instance_types.json.gz"
    types = json.loads(gzip.decompress(path.read_bytes()))
    return {name: types[name] for name in SOLD}


def user_data(text):
    return base64.b64encode(text if isinstance(text, bytes) else text.encode()).decode()


def tags_of(group):
    return {tag["Key"]: tag["Value"] for tag in group["Tags"]}


class MakingCloud(Cloud):
    def __init__(self, *args):
        super().__init__(*args)
        self.allowed = CLUSTER_AUTOSCALER_POLICY | MAKING_POLICY
        self.types = dict(_ec2_types())
        self.images = {name: IMAGE | {"ImageId": name} for name in ("ami-1", "ami-2")}
        self.hooks = {}
        # Types and zones.
        self.unsold = set()

    def source(self, name="web", size=0, *, zones="a", tags=None, **fields):
        subnets = ",".join(f"subnet-{zone}" for zone in zones)
        tags = {"kubernetes.io/cluster/test": "owned"} if tags is None else tags
        group = self.add_group(name, size, zones=zones, tags=tags, VPCZoneIdentifier=subnets, **fields)
        for tag in group["Tags"]:
            tag["PropagateAtLaunch"] = tag["Key"].startswith("kubernetes.io/")
        return group

    def made(self):
        return [name for name, group in self.groups.items() if "trimtab.dev/made-from" in tags_of(group)]

    def _group(self, name):
        if name not in self.groups:
            raise AwsError("ValidationError", "AutoScalingGroup name not found - null")
        return self.groups[name]

    def _create_auto_scaling_group(self, request):
        name, fields = request["AutoScalingGroupName"], dict(request)
        if name in self.groups:
            raise AwsError("AlreadyExists", "AutoScalingGroup by this name already exists")
        self._check(request)
        self.hooks[name] = fields.pop("LifecycleHookSpecificationList", [])
        self.groups[name] = fields | {"Instances": [], "AvailabilityZones": _zones(request)}

    def _update_auto_scaling_group(self, request):
        self._check(request)
        group = self._group(request["AutoScalingGroupName"])
        group |= request | {"AvailabilityZones": _zones(request)}
        group["DesiredCapacity"] = min(group["DesiredCapacity"], group["MaxSize"])

    def _check(self, request):
        reference = request["MixedInstancesPolicy"]["LaunchTemplate"]["LaunchTemplateSpecification"]
        data = self._version(reference["LaunchTemplateId"], reference["Version"])["LaunchTemplateData"]
        if "InstanceMarketOptions" in data:
            raise AwsError("InvalidQueryParameter", "Incompatible launch template")
        _at_most_25(request.get("Tags", ()))

    def _delete_auto_scaling_group(self, request):
        if self._group(request["AutoScalingGroupName"])["Instances"] and not request.get("ForceDelete"):
            raise AwsError("ResourceInUse", "You cannot delete an AutoScalingGroup while there are instances")
        del self.groups[request["AutoScalingGroupName"]]

    def _create_or_update_tags(self, request):
        self._delete_tags(request)
        for tag in request["Tags"]:
            self._group(tag["ResourceId"])["Tags"].append(tag)

    def _delete_tags(self, request):
        _at_most_25(request["Tags"])
        for tag in request["Tags"]:
            group = self._group(tag["ResourceId"])
            group["Tags"] = [each for each in group["Tags"] if each["Key"] != tag["Key"]]

    def _attach_load_balancer_target_groups(self, request):
        self._group(request["AutoScalingGroupName"]).setdefault("TargetGroupARNs", []).extend(
            request["TargetGroupARNs"]
        )
        return {}

    def _detach_load_balancer_target_groups(self, request):
        for arn in request["TargetGroupARNs"]:
            self._group(request["AutoScalingGroupName"])["TargetGroupARNs"].remove(arn)
        return {}

    def _describe_lifecycle_hooks(self, request):
        return {"LifecycleHooks": self.hooks.get(request["AutoScalingGroupName"], [])}

    def _describe_subnets(self, request):
        return {"Subnets": [{"SubnetId": each, "AvailabilityZone": _zone_of(each)} for each in request["SubnetIds"]]}

    def _describe_instance_type_offerings(self, request):
        ((zone,),) = (each["Values"] for each in request["Filters"])
        sold = [{"InstanceType": name, "Location": zone} for name in self.types if (name, zone) not in self.unsold]
        return self._page("InstanceTypeOfferings", sold, request, 1000, 1000)


def _at_most_25(tags):
    if len(tags) > 25 or any(tag["Key"].startswith("aws:") for tag in tags):
        raise AwsError("ValidationError", "Too many tags, or a reserved one")


def _zone_of(subnet):
    return f"us-east-1{subnet[-1]}"


def _zones(request):
    return request.get("AvailabilityZones") or sorted(set(map(_zone_of, request["VPCZoneIdentifier"].split(","))))
