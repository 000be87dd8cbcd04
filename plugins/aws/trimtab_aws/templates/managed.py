"""EKS managed node groups, which keep their labels and taints in EKS and not in the group's tags."""

from collections.abc import Mapping
from dataclasses import dataclass, replace

from trimtab.plugin import Taint
from trimtab_aws import keys
from trimtab_aws.api.asg import Asg, Source
from trimtab_aws.api.client import AwsApi
from trimtab_aws.api.lookups import Background, Lookups

_UPDATE_BELIEVED_SECONDS = 30 * 60
_WINDOWS_BUILDS = {"2019": "10.0.17763", "2022": "10.0.20348", "2025": "10.0.26100"}
_EFFECTS = {"NO_SCHEDULE": "NoSchedule", "NO_EXECUTE": "NoExecute", "PREFER_NO_SCHEDULE": "PreferNoSchedule"}


@dataclass(frozen=True, kw_only=True)
class ManagedGroup:
    labels: Mapping[str, str]
    taints: tuple[Taint, ...]
    tags: Mapping[str, str]
    disk_gib: int
    instance_types: tuple[str, ...]
    custom_image: bool
    repairs_nodes: bool
    # None if EKS said so too long ago to be believed.
    updating: bool | None


class ManagedGroups:
    def __init__(self, api: AwsApi, background: Background) -> None:
        self._api = api
        self._clock = background.clock
        self._lookups = Lookups(
            background,
            self._fetch,
            good_for=lambda _, group: 60 if group.updating else 360,
            per_minute=2,
            if_missing="EKS did not describe a managed node group, so its labels and taints come from tags and nodes",
        )

    def get(self, asg: Asg) -> ManagedGroup | None:
        """None for a group that EKS does not manage. Raises a ProviderError if there is none to give."""
        cluster, name = asg.tags.get(keys.EKS_CLUSTER_TAG), asg.tags.get(keys.EKS_NODEGROUP_TAG)
        if not (cluster and name):
            return None
        # EKS begins an update by changing the launch template. With that in the key, the update is noticed at once.
        group, read_at = self._lookups.get_with_time((cluster, name, asg.choices[0].source))
        stale = group.updating and self._clock() > read_at + _UPDATE_BELIEVED_SECONDS
        return replace(group, updating=None) if stale else group

    def _fetch(self, key: tuple[str, str, Source]) -> ManagedGroup:
        cluster, name, _ = key
        found = self._api.read("eks:DescribeNodegroup", clusterName=cluster, nodegroupName=name)["nodegroup"]
        labels = {keys.EKS_CAPACITY_TYPE: found.get("capacityType", "ON_DEMAND"), **found.get("labels", {})}
        image = found.get("amiType", "")
        if image.startswith("WINDOWS"):
            labels[keys.OPERATING_SYSTEM] = "windows"
            if build := next((build for year, build in _WINDOWS_BUILDS.items() if year in image), None):
                labels["node.kubernetes.io/windows-build"] = build
        return ManagedGroup(
            labels=labels,
            taints=tuple(
                Taint(taint["key"], taint.get("value", ""), _EFFECTS[taint["effect"]])
                for taint in found.get("taints", ())
            ),
            tags=found.get("tags", {}),
            disk_gib=found.get("diskSize", 0),
            instance_types=tuple(found.get("instanceTypes") or ()),
            custom_image=image == "CUSTOM",
            repairs_nodes=found.get("nodeRepairConfig", {}).get("enabled", False),
            updating=found.get("status") == "UPDATING",
        )
