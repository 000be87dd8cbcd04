"""What EC2 could launch from a source's template, and where. Nothing here is asked until a source is named."""

from collections import defaultdict
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache

from trimtab.plugin import InstanceType, NodeGroup, ProviderError, RefusedError
from trimtab_aws.api.asg import Json, TemplateVersion
from trimtab_aws.api.client import AwsApi
from trimtab_aws.groups.blueprint import Blueprint
from trimtab_aws.keys import EKS_NODEGROUP_TAG, OPERATING_SYSTEM
from trimtab_aws.templates.booting import BootRule, fixed_max_pods, refuse_ties
from trimtab_aws.templates.networking import add_on_resources

_TYPES_PER_CALL = 100
_LIFETIME_SECONDS = 6 * 3600
# EKS answers these for its own groups only.
_HOOKS_OF_EKS = ("Launch-LC-Hook", "Terminate-LC-Hook")
_HOOK_FIELDS = (
    *("LifecycleHookName", "LifecycleTransition", "HeartbeatTimeout", "DefaultResult"),
    *("NotificationTargetARN", "NotificationMetadata", "RoleARN"),
)


@dataclass(frozen=True, kw_only=True)
class Survey:
    """What must be known of a source beyond its listing."""

    rule: BootRule
    # By zone.
    subnets: Mapping[str, list[str]]
    hooks: list[Json]


class Offers:
    def __init__(self, api: AwsApi, clock: Callable[[], float]) -> None:
        self._api = api
        self._clock = clock
        self._types: dict[str, Json] = {}
        self._data = lru_cache(maxsize=256)(self._fetch_data)
        # The last argument of these numbers a period of time, so that entries expire.
        self._image = lru_cache(maxsize=256)(self._fetch_image)
        self._sold = lru_cache(maxsize=32)(self._fetch_sold)

    def of(self, blueprint: Blueprint, types: Sequence[InstanceType]) -> list[NodeGroup]:
        survey, offers = self.survey(blueprint), []
        for zone in blueprint.asg.zones:
            booting = self.booting(survey, zone, [each.name for each in types])
            offers += [_sized(blueprint, each, zone, survey.rule.max_pods) for each in types if each.name in booting]
        return offers

    def survey(self, blueprint: Blueprint) -> Survey:
        """Raises RefusedError if the source cannot be copied."""
        blueprint.refuse_if_unsafe()
        data = self._data(blueprint.template)
        refuse_ties(data, str(blueprint.template))
        own = blueprint.group.template.instance_type
        name = own.name if isinstance(own, InstanceType) else own or ""
        if not (own_type := name and self._described([name]).get(name)):
            raise ProviderError(f"EC2 does not describe its type {name}".rstrip())
        rule = BootRule(
            own_type=own_type,
            image=self._image(data.get("ImageId", ""), self._period()),
            spot=blueprint.group.template.spot,
            max_pods=fixed_max_pods(data.get("UserData", "")),
        )
        # This refuses a source with too many tags.
        blueprint.tags(blueprint.origin(name, ""), rule.max_pods)
        return Survey(rule=rule, subnets=self._subnets(blueprint), hooks=self._hooks(blueprint))

    def booting(self, survey: Survey, zone: str, names: Collection[str]) -> set[str]:
        if survey.subnets and zone not in survey.subnets:
            return set()
        described = self._described(self._sold(zone, self._period()).intersection(names))
        return {name for name, each in described.items() if survey.rule.allows(each)}

    def _subnets(self, blueprint: Blueprint) -> dict[str, list[str]]:
        by_zone = defaultdict(list)
        if ids := blueprint.asg.settings.get("VPCZoneIdentifier", "").replace(",", " ").split():
            for subnet in self._api.items("ec2:DescribeSubnets", "Subnets", SubnetIds=ids):
                by_zone[subnet["AvailabilityZone"]].append(subnet["SubnetId"])
        return {zone: sorted(subnets) for zone, subnets in by_zone.items()}

    def _hooks(self, blueprint: Blueprint) -> list[Json]:
        answer = self._api.read("autoscaling:DescribeLifecycleHooks", AutoScalingGroupName=blueprint.asg.name)
        left_out = _HOOKS_OF_EKS if EKS_NODEGROUP_TAG in blueprint.asg.tags else ()
        hooks = [hook for hook in answer.get("LifecycleHooks", ()) if hook["LifecycleHookName"] not in left_out]
        for hook in hooks:
            if hook["LifecycleTransition"].endswith("LAUNCHING"):
                raise RefusedError(
                    f"its launch hook {hook['LifecycleHookName']} may prepare its instances, "
                    "and on a copy might go unanswered and abandon every launch"
                )
        return [{field: hook[field] for field in _HOOK_FIELDS if hook.get(field)} for hook in hooks]

    def _described(self, names: Collection[str]) -> dict[str, Json]:
        missing = sorted(set(names) - self._types.keys())
        for start in range(0, len(missing), _TYPES_PER_CALL):
            batch = missing[start : start + _TYPES_PER_CALL]
            for each in self._api.items("ec2:DescribeInstanceTypes", "InstanceTypes", InstanceTypes=batch):
                self._types[each["InstanceType"]] = each
        return {name: self._types[name] for name in names if name in self._types}

    def _period(self) -> float:
        return self._clock() // _LIFETIME_SECONDS

    def _fetch_data(self, template: TemplateVersion) -> Json:
        request = {"LaunchTemplateId": template.id, "Versions": [template.version]}
        for version in self._api.items("ec2:DescribeLaunchTemplateVersions", "LaunchTemplateVersions", **request):
            data: Json = version.get("LaunchTemplateData", {})
            return data
        raise ProviderError(f"{template} does not exist")

    def _fetch_image(self, image: str, _period: float) -> Json | None:
        found = self._api.items("ec2:DescribeImages", "Images", ImageIds=[image])
        return next(found, None) if image.startswith("ami-") else None

    def _fetch_sold(self, zone: str, _period: float) -> frozenset[str]:
        offerings = self._api.items(
            "ec2:DescribeInstanceTypeOfferings",
            "InstanceTypeOfferings",
            LocationType="availability-zone",
            Filters=[{"Name": "location", "Values": [zone]}],
            MaxResults=1000,
        )
        return frozenset(each["InstanceType"] for each in offerings)


def _sized(blueprint: Blueprint, each: InstanceType, zone: str, max_pods: int) -> NodeGroup:
    like, source, disk = blueprint.like(each, zone), blueprint.group.template, "ephemeral-storage"
    template = replace(
        like.template,
        capacity=source.capacity,
        reserved={**each.reserved, disk: (source.reserved or {}).get(disk, 0)},
        stated={**like.template.stated, **({"pods": max_pods} if max_pods else {})},
        add_ons=add_on_resources([each], windows=source.labels.get(OPERATING_SYSTEM) == "windows", efa_interfaces=0),
    )
    return replace(like, template=template)
