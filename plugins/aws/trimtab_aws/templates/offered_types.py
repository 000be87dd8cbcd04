"""The instance types that a group may launch, with EC2's own facts wherever they can be had."""

import json
from collections.abc import Sequence

from trimtab.plugin import DeniedError, InstanceType, ProviderError
from trimtab_aws.api.asg import Choice
from trimtab_aws.api.client import AwsApi
from trimtab_aws.api.lookups import Background, Lookups
from trimtab_aws.catalog.ec2 import built_in_types
from trimtab_aws.catalog.instance_types import facts_from_api, instance_type
from trimtab_aws.templates.launch_specs import LaunchSpec

# Requirements can match hundreds of types. For so many, EC2 is asked only about those that are not built in.
_FEW_TYPES = 40


class OfferedTypes:
    def __init__(self, api: AwsApi, background: Background, *, static: bool) -> None:
        self._api = api
        self._static = static
        self._facts = Lookups(
            background, self._fetch_facts, if_missing="EC2 did not describe a type, so the built-in list stands in"
        )
        self._matches = Lookups(background, self._fetch_matches, good_for=lambda *_: 3600)
        self._images = Lookups(background, self._fetch_image)

    def names(self, choice: Choice, spec: LaunchSpec, architecture: str) -> Sequence[str]:
        """`architecture` is used if the image does not tell.

        Raises a ProviderError if there are none to give, which is a DeniedError if that is for want of a permission.
        """
        requirements = choice.requirements or spec.requirements
        if name := choice.instance_type or ("" if choice.requirements else spec.instance_type):
            return [name]
        if spec.denied:
            raise DeniedError(spec.denied)
        if not requirements:
            raise ProviderError(f"{spec.source} names neither an instance type nor requirements")
        # An image given as `resolve:ssm:...` could be read only with a permission that is not asked for.
        platform = self._images.get(spec.image) if spec.image.startswith("ami-") else None
        platform = platform or ("arm64" if architecture == "arm64" else "x86_64", "hvm")
        return self._matches.get((json.dumps(requirements, sort_keys=True), *platform))

    def facts(self, names: Sequence[str]) -> list[InstanceType]:
        """Leaves out the types that nothing is known of."""
        found = []
        for name in names:
            known = built_in_types().get(name)
            if not self._static and (not known or len(names) <= _FEW_TYPES):
                known = self._facts.get_or(name, None) or known
            if known:
                found.append(known)
        return found

    def _fetch_facts(self, name: str) -> InstanceType | None:
        for described in self._api.items("ec2:DescribeInstanceTypes", "InstanceTypes", InstanceTypes=[name]):
            if described["InstanceType"] == name:
                return instance_type(facts_from_api(described))
        return None

    def _fetch_image(self, image: str) -> tuple[str, str] | None:
        for found in self._api.items("ec2:DescribeImages", "Images", ImageIds=[image]):
            return found["Architecture"], found["VirtualizationType"]
        return None

    def _fetch_matches(self, key: tuple[str, str, str]) -> Sequence[str]:
        requirements, architecture, virtualization = key
        matches = self._api.items(
            "ec2:GetInstanceTypesFromInstanceRequirements",
            "InstanceTypes",
            ArchitectureTypes=[architecture],
            VirtualizationTypes=[virtualization],
            InstanceRequirements=json.loads(requirements),
            MaxResults=1000,
        )
        if names := sorted(match["InstanceType"] for match in matches):
            return names
        raise ProviderError("no instance type meets its instance requirements")
