"""An Auto Scaling group as a value, and the arithmetic between its capacity units and trimtab's nodes."""

import math
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

Json = Mapping[str, Any]

_SETTINGS = (
    *("VPCZoneIdentifier", "ServiceLinkedRoleARN", "HealthCheckType", "HealthCheckGracePeriod", "MaxInstanceLifetime"),
    *("PlacementGroup", "CapacityReservationSpecification"),
)


class TemplateVersion(NamedTuple):
    """A version of a launch template: a number, `$Latest` or `$Default`."""

    id: str
    name: str
    version: str

    @property
    def pinned(self) -> bool:
        return self.version.isdigit()

    def __str__(self) -> str:
        return f"version {self.version} of launch template {self.name or self.id}"


# What an instance is launched from: a launch template, or the launch configuration of this name.
Source = TemplateVersion | str


@dataclass(frozen=True, kw_only=True)
class AsgInstance:
    id: str
    zone: str
    instance_type: str
    lifecycle: str
    protected: bool
    healthy: bool
    weight: int
    source: Source

    @property
    def leaving(self) -> bool:
        return self.lifecycle.startswith("Terminat")

    @property
    def held(self) -> bool:
        """By a lifecycle hook, on its way out."""
        return self.lifecycle == "Terminating:Wait"

    @property
    def set_aside(self) -> bool:
        """Still running, perhaps with pods, but no longer part of the desired capacity."""
        return self.lifecycle in ("EnteringStandby", "Standby", "Detaching")

    @property
    def booting(self) -> bool:
        return self.lifecycle.startswith("Pending")


@dataclass(frozen=True, kw_only=True)
class Choice:
    """One way in which the group may launch. With no type and no requirements, its source has the say."""

    source: Source
    instance_type: str = ""
    requirements: Json | None = None
    weight: int = 1


@dataclass(frozen=True, kw_only=True)
class Asg:
    name: str
    # These three are in capacity units, which are instances unless the group has weights or another `unit`.
    minimum: int
    maximum: int
    desired: int
    unit: str
    zones: tuple[str, ...]
    tags: Mapping[str, str]
    members: tuple[AsgInstance, ...]
    choices: tuple[Choice, ...]
    # Which of "on-demand" and "spot" a mixed-instances policy buys. Empty without one.
    markets: frozenset[str]
    # AWS launches the first of `choices` whenever it can.
    prioritized: bool
    # A launch that fails in one zone is tried in another.
    tries_other_zones: bool
    suspended: frozenset[str]
    protects_new_members: bool
    capacity_rebalance: bool
    has_warm_pool: bool
    being_deleted: bool
    # The keys of the tags that its instances get.
    propagated: frozenset[str]
    # The further fields that a made group copies, or that rule one out, under the API's names.
    settings: Json

    @property
    def counts_instances(self) -> bool:
        return self.unit == "units"

    @cached_property
    def in_capacity(self) -> tuple[AsgInstance, ...]:
        return tuple(member for member in self.members if not member.leaving and not member.set_aside)

    @cached_property
    def filled(self) -> int:
        return sum(member.weight for member in self.in_capacity)

    @cached_property
    def nodes(self) -> int:
        return sum(not member.leaving for member in self.members)

    @cached_property
    def step(self) -> int:
        """The capacity that one more node stands for. A heavier instance may come and fill several such places."""
        return self.choices[0].weight if self.prioritized else min(choice.weight for choice in self.choices)

    @property
    def all_protected(self) -> bool:
        return self.protects_new_members and all(member.protected or member.booting for member in self.in_capacity)

    @property
    def levels_zones(self) -> bool:
        """Whether AWS answers uneven zones by launching in the emptiest and terminating in the fullest."""
        return len(self.zones) > 1 and not self.suspended & {"AZRebalance", "Terminate"} and not self.all_protected

    @property
    def heals(self) -> bool:
        """Whether AWS replaces an instance that stops or fails its status checks."""
        return not self.suspended & {"HealthCheck", "ReplaceUnhealthy", "Launch", "Terminate"}

    def is_replacing_unhealthy(self, member: AsgInstance) -> bool:
        return self.heals and not member.healthy and member.lifecycle == "InService"

    def rebalances(self, member: AsgInstance) -> bool:
        """Whether AWS launches a replacement as soon as it hears that this spot instance is at risk."""
        return self.capacity_rebalance and not member.protected and "Launch" not in self.suspended

    def tilts_without(self, member: AsgInstance) -> bool:
        sizes = Counter(each.zone for each in self.in_capacity if each.zone in self.zones)
        return self.levels_zones and member.zone in sizes and sizes[member.zone] < max(sizes.values())

    @property
    def target(self) -> int:
        """Nodes beyond the desired capacity count: if they are protected from scale-in, AWS never takes them away."""
        return self.nodes + self.unfilled

    @property
    def unfilled(self) -> int:
        return max(math.ceil((self.desired - self.filled) / self.step), 0) if self.counts_instances else 0

    @property
    def surplus(self) -> int:
        """Capacity that can go while the desired capacity stays as it is."""
        return max(self.filled - self.desired, 0)

    def desired_for(self, target: int) -> int:
        return self.filled + (target - self.nodes) * self.step

    def bounds(self) -> tuple[int, int]:
        """The least and the most nodes that AWS would allow."""
        if not self.counts_instances:
            return self.target, self.target
        heaviest = max([choice.weight for choice in self.choices] + [member.weight for member in self.in_capacity])
        least = self.target - self.surplus // heaviest - (self.desired - self.minimum) // heaviest
        return max(least, 0), max(self.nodes + (self.maximum - self.filled) // self.step, self.target)


def parse_asg(described: Json) -> Asg:
    """Read one item of DescribeAutoScalingGroups."""
    policy = described.get("MixedInstancesPolicy", {})
    zone_strategy = described.get("AvailabilityZoneDistribution", {}).get("CapacityDistributionStrategy")
    members = (
        _member(instance)
        for instance in described.get("Instances", ())
        if not instance["LifecycleState"].startswith(("Warmed:", "Detached"))
    )
    return Asg(
        name=described["AutoScalingGroupName"],
        minimum=described["MinSize"],
        maximum=described["MaxSize"],
        desired=described["DesiredCapacity"],
        unit=described.get("DesiredCapacityType") or "units",
        zones=tuple(sorted(described.get("AvailabilityZones", ()))),
        tags={tag["Key"]: tag.get("Value", "") for tag in described.get("Tags", ())},
        members=tuple(sorted(members, key=lambda member: member.id)),
        choices=_mixed_choices(policy.get("LaunchTemplate", {})) if policy else (Choice(source=_source(described)),),
        markets=_markets(policy.get("InstancesDistribution", {})) if policy else frozenset(),
        prioritized=_is_prioritized(policy),
        tries_other_zones=zone_strategy != "balanced-only",
        suspended=frozenset(process["ProcessName"] for process in described.get("SuspendedProcesses", ())),
        protects_new_members=described.get("NewInstancesProtectedFromScaleIn", False),
        capacity_rebalance=described.get("CapacityRebalance", False),
        has_warm_pool="WarmPoolConfiguration" in described,
        being_deleted=described.get("Status", "").lower().startswith("delet"),
        propagated=frozenset(tag["Key"] for tag in described.get("Tags", ()) if tag.get("PropagateAtLaunch")),
        settings={field: described[field] for field in _SETTINGS if field in described}
        | {field: sorted(described.get(field, ())) for field in ("TargetGroupARNs", "LoadBalancerNames")}
        | {"SpotMaxPrice": policy.get("InstancesDistribution", {}).get("SpotMaxPrice", "")},
    )


def _member(instance: Json) -> AsgInstance:
    return AsgInstance(
        id=instance["InstanceId"],
        zone=instance["AvailabilityZone"],
        instance_type=instance.get("InstanceType", ""),
        lifecycle=instance["LifecycleState"],
        protected=instance.get("ProtectedFromScaleIn", False),
        healthy=instance.get("HealthStatus", "").lower() != "unhealthy",
        weight=int(instance.get("WeightedCapacity") or 1),
        source=_source(instance),
    )


def _mixed_choices(mixed: Json) -> tuple[Choice, ...]:
    return tuple(
        Choice(
            source=_template({**mixed, **override}.get("LaunchTemplateSpecification", {})),
            instance_type=override.get("InstanceType", ""),
            requirements=override.get("InstanceRequirements"),
            weight=int(override.get("WeightedCapacity") or 1),
        )
        for override in mixed.get("Overrides") or [{}]
    )


def _markets(distribution: Json) -> frozenset[str]:
    percentage = distribution.get("OnDemandPercentageAboveBaseCapacity", 100)
    bought = {"on-demand": percentage > 0 or distribution.get("OnDemandBaseCapacity", 0) > 0, "spot": percentage < 100}
    return frozenset(market for market in bought if bought[market])


def _is_prioritized(policy: Json) -> bool:
    """It is the default for a list of types on demand. For spot, priorities are only a wish."""
    distribution, overrides = policy.get("InstancesDistribution", {}), policy.get("LaunchTemplate", {}).get("Overrides")
    return (
        bool(overrides and overrides[0].get("InstanceType"))
        and _markets(distribution) == {"on-demand"}
        and distribution.get("OnDemandAllocationStrategy", "prioritized") == "prioritized"
    )


def _source(holder: Json) -> Source:
    name: str = holder.get("LaunchConfigurationName", "")
    return _template(holder["LaunchTemplate"]) if holder.get("LaunchTemplate") else name


def _template(specification: Json) -> TemplateVersion:
    return TemplateVersion(
        specification.get("LaunchTemplateId", ""),
        specification.get("LaunchTemplateName", ""),
        specification.get("Version") or "$Default",
    )
