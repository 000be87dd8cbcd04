"""What a launch template or a launch configuration says about the instances that it launches."""

import math
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

from trimtab.plugin import DeniedError, ProviderError
from trimtab_aws.api.asg import Source, TemplateVersion
from trimtab_aws.api.client import AwsApi, Json
from trimtab_aws.api.lookups import Background, Lookups, NotYetError

_DESCRIBE_VERSIONS = "ec2:DescribeLaunchTemplateVersions"
# Beyond this many, one listing of the account's templates is cheaper than a call for each.
_FEW_TEMPLATES = 20


@dataclass(frozen=True, kw_only=True)
class LaunchSpec:
    # With `$Latest` or `$Default` resolved to a number.
    source: Source
    instance_type: str = ""
    requirements: Json | None = None
    image: str
    spot: bool = False
    # Of the root volume. Zero leaves it to the image.
    disk_gib: int = 0
    efa_interfaces: int = 0
    # Why nothing is known of it but its name.
    denied: str = ""


class LaunchSpecs:
    def __init__(self, api: AwsApi, background: Background) -> None:
        self._api = api
        self._each = Lookups(background, self._fetch, good_for=_good_for, per_minute=2)
        self._account = Lookups(background, self._fetch_account, good_for=lambda *_: 300)
        self._many = False

    def expect(self, in_use: Collection[Source]) -> None:
        self._many = sum(isinstance(source, TemplateVersion) for source in in_use) > _FEW_TEMPLATES

    def get(self, source: Source) -> tuple[LaunchSpec, float]:
        """With the time as of which it is known to be right. Raises a ProviderError if there is none to give."""
        fixed = isinstance(source, str) or source.pinned
        try:
            listed = None if isinstance(source, str) else self._from_account(source)
            spec, read_at = listed or self._each.get_with_time(source)
        except DeniedError as error:
            # Cluster Autoscaler's minimal policy allows no call to EC2. The source stands for the image that it names.
            spec, read_at = LaunchSpec(source=source, image=str(source), denied=str(error)), -math.inf
        return spec, math.inf if fixed else read_at

    def _from_account(self, source: TemplateVersion) -> tuple[LaunchSpec, float] | None:
        if not self._many:
            return None
        try:
            specs, read_at = self._account.get_with_time(None)
        except NotYetError:
            raise
        except ProviderError:
            return None
        spec = specs.get((source.id, source.version))
        return (spec, read_at) if spec else None

    def _fetch(self, source: Source) -> LaunchSpec:
        if isinstance(source, str):
            return self._fetch_configuration(source)
        named = {"LaunchTemplateId": source.id} if source.id else {"LaunchTemplateName": source.name}
        for version in self._api.items(
            _DESCRIBE_VERSIONS, "LaunchTemplateVersions", Versions=[source.version], **named
        ):
            return _from_template(version)
        raise ProviderError(f"{source} does not exist")

    def _fetch_account(self, _: None) -> Mapping[tuple[str, str], LaunchSpec]:
        """The latest and the default version of every template, by alias and by number."""
        versions = self._api.items(
            _DESCRIBE_VERSIONS, "LaunchTemplateVersions", Versions=["$Latest", "$Default"], MaxResults=200
        )
        specs = {}
        for version in sorted(versions, key=lambda version: version["VersionNumber"]):
            template, spec = version["LaunchTemplateId"], _from_template(version)
            specs[template, str(version["VersionNumber"])] = specs[template, "$Latest"] = spec
            if version.get("DefaultVersion"):
                specs[template, "$Default"] = spec
        return specs

    def _fetch_configuration(self, name: str) -> LaunchSpec:
        if not name:
            raise ProviderError("it has neither a launch template nor a launch configuration")
        action = "autoscaling:DescribeLaunchConfigurations"
        for found in self._api.items(action, "LaunchConfigurations", LaunchConfigurationNames=[name]):
            return LaunchSpec(
                source=name,
                instance_type=found["InstanceType"],
                image=found.get("ImageId", ""),
                spot=bool(found.get("SpotPrice")),
                disk_gib=_disk_gib(found.get("BlockDeviceMappings", ())),
            )
        raise ProviderError(f"launch configuration {name} does not exist")


def _good_for(source: Source, _: LaunchSpec) -> float:
    """Only an alias can come to mean something else."""
    return 60 if isinstance(source, TemplateVersion) and not source.pinned else math.inf


def _from_template(version: Json) -> LaunchSpec:
    data = version.get("LaunchTemplateData", {})
    return LaunchSpec(
        source=TemplateVersion(
            version["LaunchTemplateId"], version.get("LaunchTemplateName", ""), str(version["VersionNumber"])
        ),
        instance_type=data.get("InstanceType", ""),
        requirements=data.get("InstanceRequirements"),
        image=data.get("ImageId", ""),
        spot=data.get("InstanceMarketOptions", {}).get("MarketType") == "spot",
        disk_gib=_disk_gib(data.get("BlockDeviceMappings", ())),
        efa_interfaces=sum(
            each.get("InterfaceType") in ("efa", "efa-only") for each in data.get("NetworkInterfaces", ())
        ),
    )


def _disk_gib(mappings: Sequence[Json]) -> int:
    sizes: dict[str, int] = {each.get("DeviceName", ""): each.get("Ebs", {}).get("VolumeSize", 0) for each in mappings}
    root = sizes.get("/dev/xvda") or sizes.get("/dev/sda1") or 0
    # No kubelet lives on so small a root: this is Bottlerocket, which keeps pods on its second volume.
    return root if root >= 8 else sizes.get("/dev/xvdb", 0)
