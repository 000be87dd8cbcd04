"""What a made group copies from its source."""

import hashlib
import json
from dataclasses import dataclass, replace
from functools import cached_property

from trimtab.plugin import DeniedError, InstanceType, NodeGroup, RefusedError, made_like
from trimtab_aws import keys
from trimtab_aws.api.asg import Asg, Json, TemplateVersion
from trimtab_aws.api.origin import Origin
from trimtab_aws.discovery import Discovery
from trimtab_aws.templates.booting import targets_reservation
from trimtab_aws.templates.launch_specs import LaunchSpec

_MOST_TAGS = 50
# AWS's and EKS's own, those that would have Cluster Autoscaler adopt the group, and what describes the source's type.
_NOT_INHERITED = ("aws:", "eks:", "k8s.io/cluster-autoscaler/", "trimtab.dev/hourly-price", "trimtab.dev/made-")
_OF_ANY_TYPE = (keys.OPTION_TAGS, f"{keys.RESOURCE_TAGS}ephemeral-storage")
_IMPLIED_LABELS = (keys.REGION, keys.ZONE, keys.EBS_ZONE)


@dataclass(frozen=True, kw_only=True)
class Blueprint:
    asg: Asg
    group: NodeGroup
    spec: LaunchSpec
    discovery: Discovery

    @property
    def template(self) -> TemplateVersion:
        """The version that the source launches, by number: a copy moves on only once it is known to boot from it."""
        if self.spec.denied:
            raise DeniedError(self.spec.denied)
        if isinstance(self.spec.source, str):
            raise RefusedError("it has a launch configuration; give it a launch template")
        return self.spec.source

    @property
    def cluster(self) -> str:
        return self.group.cluster or self.discovery.cluster_name

    @cached_property
    def revision(self) -> str:
        like = self.like(InstanceType(name="", resources={}), "")
        launched = (self.spec.source, self.group.template.spot, self.asg.zones, self.asg.settings)
        return _digest([launched, self._inherited(like), sorted(self.asg.propagated)])

    def is_followed_by(self, made: Asg) -> bool:
        is_ours = self.discovery.installation in ("", made.tags.get(keys.MADE_BY))
        return is_ours and made.tags.get(keys.MADE_REVISION) == self.revision

    def refuse_if_unsafe(self) -> None:
        settings = self.asg.settings
        reasons = {
            "trimtab made it": self.group.made,
            "its overrides launch from several templates": len({each.source for each in self.asg.choices}) > 1,
            "it buys both spot and on-demand capacity, and a made group keeps to one": len(self.asg.markets) > 1,
            "it is tied to its type by a placement group": settings.get("PlacementGroup"),
            "it is tied to its type by a capacity reservation": targets_reservation(
                settings.get("CapacityReservationSpecification", {})
            ),
            "its tags do not say which cluster it is of; set --cluster-name": not self.cluster,
        }
        if reason := next((reason for reason, holds in reasons.items() if holds), None):
            raise RefusedError(reason)

    def origin(self, instance_type: str, zone: str) -> Origin:
        return Origin(
            source=self.asg.name,
            cluster=self.cluster,
            instance_type=instance_type,
            zone=zone,
            installation=self.discovery.installation,
        )

    def like(self, instance_type: InstanceType, zone: str) -> NodeGroup:
        like = made_like(replace(self.group, cluster=self.cluster), instance_type, zone)
        # Of what its tags state, only the disk is the same on every type.
        stated = {name: amount for name, amount in like.template.stated.items() if name == "ephemeral-storage"}
        name = self.origin(instance_type.name, zone).group_name
        return replace(like, name=name, template=replace(like.template, stated=stated))

    def launching(self, origin: Origin, subnets: list[str]) -> dict[str, object]:
        """The fields that CreateAutoScalingGroup and UpdateAutoScalingGroup share."""
        settings, spot = self.asg.settings, self.group.template.spot
        market: dict[str, object] = {"OnDemandPercentageAboveBaseCapacity": 0 if spot else 100}
        if spot:
            market |= {"SpotAllocationStrategy": "price-capacity-optimized", "SpotMaxPrice": settings["SpotMaxPrice"]}
        specification = {"LaunchTemplateId": self.template.id, "Version": self.template.version}
        launched = {"LaunchTemplateSpecification": specification, "Overrides": [{"InstanceType": origin.instance_type}]}
        copied = ("ServiceLinkedRoleARN", "HealthCheckType", "HealthCheckGracePeriod")
        return {
            "AutoScalingGroupName": origin.group_name,
            "MixedInstancesPolicy": {"LaunchTemplate": launched, "InstancesDistribution": market},
            # So that AWS never picks an instance to terminate.
            "NewInstancesProtectedFromScaleIn": True,
            "MaxInstanceLifetime": settings.get("MaxInstanceLifetime", 0),
            **({"VPCZoneIdentifier": ",".join(subnets)} if subnets else {"AvailabilityZones": [origin.zone]}),
            **{field: settings[field] for field in copied if field in settings},
        }

    def tags(self, origin: Origin, max_pods: int) -> list[Json]:
        """The mark comes first, so that the first call writes it, and the revision last, once all else is written."""
        like = self.like(InstanceType(name=origin.instance_type, resources={}), origin.zone)
        pods = {f"{keys.RESOURCE_TAGS}pods": str(max_pods)} if max_pods else {}
        tags = origin.tags() | self._inherited(like) | pods | {keys.MADE_REVISION: self.revision}
        if len(tags) > _MOST_TAGS:
            raise RefusedError(f"a copy would have {len(tags)} tags, and AWS allows {_MOST_TAGS}; remove some")
        return [{"Key": k, "Value": value, "PropagateAtLaunch": k in self.asg.propagated} for k, value in tags.items()]

    def _inherited(self, like: NodeGroup) -> dict[str, str]:
        """Labels and taints come from the template, since those of a managed group are in EKS and not in its tags."""
        own = {key: value for key, value in self.asg.tags.items() if not key.startswith(_NOT_INHERITED)}
        settings = {
            key: value
            for key, value in like.metadata.items()
            if key.startswith(_OF_ANY_TYPE) or (key.startswith("trimtab.dev/") and not key.startswith(_NOT_INHERITED))
        }
        labels = {keys.LABEL_TAGS + k: value for k, value in like.template.labels.items() if k not in _IMPLIED_LABELS}
        taints = {keys.TAINT_TAGS + taint.key: f"{taint.value}:{taint.effect}" for taint in like.template.taints}
        return own | settings | labels | taints


def _digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]
