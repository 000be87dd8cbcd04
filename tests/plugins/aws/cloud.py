"""A stand-in for AWS that does what moto does not: it enforces bounds and IAM, fails launches, picks victims when
the desired capacity falls or zones are uneven, serves stale reads and pages its answers. Groups are held as boto3
would show them.
"""

import copy
import itertools
import json
import threading
import time
from datetime import UTC, datetime

from botocore import xform_name

from tests.plugins.aws.server import AwsError

CLUSTER_AUTOSCALER_POLICY = frozenset(
    {
        "autoscaling:DescribeAutoScalingGroups",
        "autoscaling:DescribeAutoScalingInstances",
        "autoscaling:DescribeLaunchConfigurations",
        "autoscaling:DescribeScalingActivities",
        "autoscaling:SetDesiredCapacity",
        "autoscaling:TerminateInstanceInAutoScalingGroup",
        "ec2:DescribeImages",
        "ec2:DescribeInstanceTypes",
        "ec2:DescribeLaunchTemplateVersions",
        "ec2:GetInstanceTypesFromInstanceRequirements",
        "eks:DescribeNodegroup",
    }
)
PRICE_POLICY = frozenset({"pricing:GetProducts", "ec2:DescribeSpotPriceHistory"})
ENABLED = "k8s.io/cluster-autoscaler/enabled"
TEMPLATE_TAG = "k8s.io/cluster-autoscaler/node-template/"
MINIMAL_POLICY = frozenset(action for action in CLUSTER_AUTOSCALER_POLICY if not action.startswith("ec2:"))
LOWEST_PRICE = {"OnDemandAllocationStrategy": "lowest-price"}
EKS_TAGS = {"eks:cluster-name": "prod", "eks:nodegroup-name": "apps"}
STOCKOUT = (
    "We currently do not have sufficient m5.large capacity in the Availability Zone you requested (us-east-1a). "
    "Launching EC2 instance failed."
)


def described_type(name, vcpus, memory_mib, *, enis=3, addresses=10, architecture="x86_64", **more):
    """An item of DescribeInstanceTypes."""
    return {
        "InstanceType": name,
        "ProcessorInfo": {"SupportedArchitectures": [architecture]},
        "VCpuInfo": {"DefaultVCpus": vcpus},
        "MemoryInfo": {"SizeInMiB": memory_mib},
        "NetworkInfo": {"MaximumNetworkInterfaces": enis, "Ipv4AddressesPerInterface": addresses},
        **more,
    }


class Cloud:
    """Nothing launches or ends until `settle`. Hold `lock` to change its fields while a client is running."""

    def __init__(self, clock=time.time):
        self.clock = clock
        self.lock = threading.RLock()
        self.allowed = CLUSTER_AUTOSCALER_POLICY
        self.page_size = 1000
        self.groups, self.templates, self.configurations, self.nodegroups, self.activities = {}, {}, {}, {}, {}
        self.types, self.images, self.prices, self.spot_prices = {}, {}, {}, {}
        # The message with which each group's launches fail.
        self.failing = {}
        # By action, functions of the request to call before or after it is carried out. They may block or raise.
        self.before, self.after = {}, {}
        self.on_launch = self.on_terminate = lambda *_: None
        # (time, action, request)
        self.calls = []
        # Instances that AWS chose to terminate.
        self.victims = []
        self._stale = None
        self._numbers = itertools.count(1)

    def add_version(self, template, instance_type="m5.large", **data):
        """Adds a version to a launch template, which is made if need be. The first stays the default."""
        versions = self.templates.setdefault(f"lt-{template}", [])
        reference = {"LaunchTemplateId": f"lt-{template}", "LaunchTemplateName": template}
        data = {"InstanceType": instance_type, "ImageId": "ami-1", **data}
        number = len(versions) + 1
        versions.append(
            {**reference, "VersionNumber": number, "DefaultVersion": number == 1, "LaunchTemplateData": data}
        )
        return {**reference, "Version": str(number)}

    def add_group(self, name, size=0, *, instance_type="m5.large", zones="a", tags=None, version="1", **fields):
        """A settled group, with a launch template of its own name. `overrides` makes it a mixed one."""
        template = self.add_version(name, instance_type, **fields.pop("data", {})) | {"Version": version}
        launch = {"LaunchTemplate": template}
        if overrides := fields.pop("overrides", None):
            mixed = {"LaunchTemplate": {"LaunchTemplateSpecification": template, "Overrides": overrides}}
            launch = {"MixedInstancesPolicy": {**mixed, "InstancesDistribution": fields.pop("distribution", {})}}
        self.groups[name] = group = {
            "AutoScalingGroupName": name,
            "MinSize": 0,
            "MaxSize": 10,
            "DesiredCapacity": size,
            "AvailabilityZones": [f"us-east-1{zone}" for zone in zones],
            "Tags": [{"Key": key, "Value": value} for key, value in {ENABLED: "true", **(tags or {})}.items()],
            "Instances": [],
            **launch,
            **fields,
        }
        self._settle(group)
        return group

    def ids(self, name):
        return [instance["InstanceId"] for instance in self.groups[name]["Instances"]]

    def requests(self, action):
        return [request for _, called, request in self.calls if called.endswith(f":{action}")]

    def serve_stale_reads(self, stale=True):
        """From now on, describe the groups as they are at this moment."""
        self._stale = copy.deepcopy(self.groups) if stale else None

    def settle(self):
        with self.lock:
            for group in self.groups.values():
                self._settle(group)

    def record_activity(self, name, status, message="", *, ago=0, description="Launching a new EC2 instance", **more):
        started = datetime.fromtimestamp(self.clock() - ago, UTC)
        activity = {"StatusCode": status, "StatusMessage": message, "Description": description, "StartTime": started}
        self.activities.setdefault(name, []).append(activity | more)

    def handle(self, action, request):
        self.calls.append((self.clock(), action, request))
        service, operation = action.split(":")
        if action not in self.allowed:
            code = {"autoscaling": "AccessDenied", "ec2": "UnauthorizedOperation"}.get(service, "AccessDeniedException")
            raise AwsError(code, f"not authorized to perform {action}", 403)
        self.before.get(operation, id)(request)
        with self.lock:
            answer = copy.deepcopy(getattr(self, f"_{xform_name(operation)}")(request))
        self.after.get(operation, id)(request)
        return answer

    def _settle(self, group):
        name, instances = group["AutoScalingGroupName"], group["Instances"]
        for instance in [each for each in instances if each["LifecycleState"] == "Terminating"]:
            instances.remove(instance)
            self.on_terminate(instance)
        while _filled(group) < group["DesiredCapacity"] and name not in self.failing:
            self._launch(group)
        if _filled(group) < group["DesiredCapacity"]:
            self.record_activity(name, "Failed", self.failing[name])
        if _would_rebalance(group) and name not in self.failing:
            self._launch(group)
        sizes = _zone_sizes(group)
        for instance in sorted(_counted(group), key=lambda each: -sizes[each["AvailabilityZone"]]):
            spare = _filled(group) - _weight(instance) >= group["DesiredCapacity"]
            if spare and not instance["ProtectedFromScaleIn"]:
                instance["LifecycleState"] = "Terminating"
                self.victims.append(instance["InstanceId"])

    def _launch(self, group):
        mixed = group.get("MixedInstancesPolicy", {}).get("LaunchTemplate", {})
        override = mixed.get("Overrides", [{}])[0]
        if configuration := group.get("LaunchConfigurationName"):
            source, data = {"LaunchConfigurationName": configuration}, self.configurations[configuration]
        else:
            reference = group.get("LaunchTemplate") or mixed["LaunchTemplateSpecification"]
            version = self._version(reference["LaunchTemplateId"], reference["Version"])
            source = {"LaunchTemplate": reference | {"Version": str(version["VersionNumber"])}}
            data = version["LaunchTemplateData"]
        instance = {
            "InstanceId": f"i-{next(self._numbers):017x}",
            "InstanceType": override.get("InstanceType") or data["InstanceType"],
            "AvailabilityZone": min(group["AvailabilityZones"], key=_zone_sizes(group).get),
            "LifecycleState": "InService",
            "ProtectedFromScaleIn": group.get("NewInstancesProtectedFromScaleIn", False),
            "WeightedCapacity": override.get("WeightedCapacity"),
            **source,
        }
        group["Instances"].append(instance)
        self.record_activity(group["AutoScalingGroupName"], "Successful")
        self.on_launch(group, instance)

    def _page(self, field, items, request, default, most):
        size = request.get("MaxRecords") or request.get("MaxResults") or default
        if size > most:
            raise AwsError("ValidationError", f"a page holds at most {most}")
        start = int(request.get("NextToken", 0))
        end = start + min(size, self.page_size)
        return {field: items[start:end], **({"NextToken": str(end)} if end < len(items) else {})}

    def _describe_auto_scaling_groups(self, request):
        names = request.get("AutoScalingGroupNames", ())
        if len(names) > request.get("MaxRecords", 50):
            raise AwsError("ValidationError", "The number of group names that may be passed in is limited")
        found = [
            group
            for name, group in (self._stale or self.groups).items()
            if (not names or name in names) and all(_has_tag(group, each) for each in request.get("Filters", ()))
        ]
        return self._page("AutoScalingGroups", found, request, 50, 100)

    def _set_desired_capacity(self, request):
        if not (group := self.groups.get(request["AutoScalingGroupName"])):
            raise AwsError("ValidationError", "AutoScalingGroup name not found - null")
        if not group["MinSize"] <= request["DesiredCapacity"] <= group["MaxSize"]:
            raise AwsError("ValidationError", "New SetDesiredCapacity value is outside the group's bounds")
        group["DesiredCapacity"] = request["DesiredCapacity"]

    def _terminate_instance_in_auto_scaling_group(self, request):
        """Takes the worst reading of the API: an instance that is already terminating lowers the capacity again."""
        for group in self.groups.values():
            for instance in group["Instances"]:
                if instance["InstanceId"] == request["InstanceId"]:
                    lower = _weight(instance) * request["ShouldDecrementDesiredCapacity"]
                    if group["DesiredCapacity"] - lower < group["MinSize"]:
                        raise AwsError("ValidationError", "Terminating instance will violate group's min size")
                    group["DesiredCapacity"] -= lower
                    instance["LifecycleState"] = "Terminating"
                    return {}
        raise AwsError("ValidationError", "Instance Id not found - No managed instance found for instance ID")

    def _describe_scaling_activities(self, request):
        def order(activity):
            return activity["StatusCode"] == "InProgress", activity["StartTime"]

        activities = sorted(self.activities.get(request["AutoScalingGroupName"], ()), key=order, reverse=True)
        return self._page("Activities", activities, request, 100, 100)

    def _describe_launch_configurations(self, request):
        names = request["LaunchConfigurationNames"]
        return {"LaunchConfigurations": [self.configurations[name] for name in names if name in self.configurations]}

    def _version(self, template, version):
        if template not in self.templates:
            raise AwsError("InvalidLaunchTemplateId.NotFound", f"The launch template {template} does not exist")
        versions = self.templates[template]
        if version == "$Default":
            return next(each for each in versions if each["DefaultVersion"])
        return versions[-1 if version == "$Latest" else int(version) - 1]

    def _describe_launch_template_versions(self, request):
        templates = [request["LaunchTemplateId"]] if "LaunchTemplateId" in request else self.templates
        found = [self._version(template, version) for template in templates for version in request["Versions"]]
        return self._page("LaunchTemplateVersions", found, request, 200, 200)

    def _describe_instance_types(self, request):
        names = request.get("InstanceTypes", self.types)
        return self._page(
            "InstanceTypes", [self.types[name] for name in names if name in self.types], request, 100, 100
        )

    def _describe_images(self, request):
        return {"Images": [self.images[image] for image in request["ImageIds"] if image in self.images]}

    def _get_instance_types_from_instance_requirements(self, request):
        needs = request["InstanceRequirements"]
        found = [
            {"InstanceType": name}
            for name, each in self.types.items()
            if each["ProcessorInfo"]["SupportedArchitectures"] == request["ArchitectureTypes"]
            and each["VCpuInfo"]["DefaultVCpus"] >= needs["VCpuCount"]["Min"]
            and each["MemoryInfo"]["SizeInMiB"] >= needs["MemoryMiB"]["Min"]
        ]
        return self._page("InstanceTypes", found, request, 1000, 1000)

    def _describe_nodegroup(self, request):
        if request["nodegroupName"] not in self.nodegroups:
            raise AwsError("ResourceNotFoundException", "No node group found", 404)
        return {"nodegroup": self.nodegroups[request["nodegroupName"]]}

    def _get_products(self, request):
        terms = {each["Field"]: each["Value"] for each in request["Filters"]}
        products = [
            {
                "product": {"attributes": {"instanceType": name}},
                "terms": {"OnDemand": {"a": {"priceDimensions": {"b": {"pricePerUnit": {"USD": f"{price:.10f}"}}}}}},
            }
            for name, price in self.prices.items()
            if terms.get("instanceType", name) == name and ("metal" in name) == ("metal" in terms["productFamily"])
        ]
        return self._page("PriceList", list(map(json.dumps, products)), request, 100, 100)

    def _describe_spot_price_history(self, request):
        now = datetime.fromtimestamp(self.clock(), UTC)
        history = [
            {"InstanceType": name, "AvailabilityZone": zone, "SpotPrice": str(price), "Timestamp": now}
            for (name, zone), price in self.spot_prices.items()
            if name in request["InstanceTypes"]
        ]
        return self._page("SpotPriceHistory", history, request, 1000, 1000)


def refuse(code, status=400, *, times=None, when=lambda request: True):
    """For `Cloud.before` and `Cloud.after`."""
    refusals = itertools.count(1)

    def hook(request):
        if when(request) and (times is None or next(refusals) <= times):
            raise AwsError(code, "refused by the test", status)

    return hook


def _counted(group):
    return [each for each in group["Instances"] if each["LifecycleState"].startswith(("InService", "Pending"))]


def _zone_sizes(group):
    zones = [each["AvailabilityZone"] for each in _counted(group)]
    return {zone: zones.count(zone) for zone in group["AvailabilityZones"]}


def _would_rebalance(group):
    sizes = _zone_sizes(group).values()
    held = {"ProcessName": "AZRebalance"} in group.get("SuspendedProcesses", ())
    exposed = not all(each["ProtectedFromScaleIn"] for each in _counted(group))
    return max(sizes) - min(sizes) > 1 and exposed and not held


def _weight(instance):
    return int(instance["WeightedCapacity"] or 1)


def _filled(group):
    return sum(map(_weight, _counted(group)))


def _has_tag(group, wanted):
    tags = {tag["Key"]: tag["Value"] for tag in group["Tags"]}
    if wanted["Name"] == "tag-key":
        return not tags.keys().isdisjoint(wanted["Values"])
    return tags.get(wanted["Name"].removeprefix("tag:")) in wanted["Values"]
