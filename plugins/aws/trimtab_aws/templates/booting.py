"""Which other types can boot from a launch template."""

import base64
import email
import gzip
import re
import zlib
from dataclasses import dataclass

from trimtab.plugin import RefusedError
from trimtab_aws.api.asg import Json
from trimtab_aws.catalog.instance_types import facts_from_api, instance_type

_TIES = ("CpuOptions", "CreditSpecification", "EnclaveOptions", "HibernationOptions", "InstanceRequirements")
_ACCELERATORS = ("NeuronInfo", "InferenceAcceleratorInfo", "FpgaInfo", "MediaAcceleratorInfo")
# As the kubelet's flag, nodeadm and Bottlerocket write it.
_MAX_PODS = re.compile(r"""^[^#\n]*?(?:max-pods|maxPods)["']?[ \t]*[=: ][ \t]*["']?(\d+)""", re.MULTILINE)


@dataclass(frozen=True, kw_only=True)
class BootRule:
    """Types are items of DescribeInstanceTypes."""

    own_type: Json
    # An item of DescribeImages. None where it cannot be read, as behind `resolve:ssm:`.
    image: Json | None
    spot: bool
    # What the user data fixes, or 0.
    max_pods: int

    def allows(self, other: Json) -> bool:
        own = self.own_type
        return (
            self._fits_image(other)
            and ("spot" if self.spot else "on-demand") in other.get("SupportedUsageClasses", ())
            # Nothing shows an image's drivers.
            and other.get("Hypervisor") == own.get("Hypervisor")
            and _accelerators(other) == _accelerators(own)
            # The user data may keep pods on an instance store.
            and other.get("InstanceStorageSupported", False) >= own.get("InstanceStorageSupported", False)
            # Pods beyond a type's addresses would get none, unless the source itself shows that they come otherwise.
            and (_addresses(other) >= self.max_pods or _addresses(own) < self.max_pods)
        )

    def _fits_image(self, other: Json) -> bool:
        own, image = self.own_type, self.image
        architectures, modes = other["ProcessorInfo"]["SupportedArchitectures"], other.get("SupportedBootModes", ())
        if not image:
            same_architecture = own["ProcessorInfo"]["SupportedArchitectures"][-1] in architectures
            return same_architecture and set(modes) >= set(own.get("SupportedBootModes", ()))
        return (
            image["Architecture"] in architectures
            and image.get("BootMode") in (None, "uefi-preferred", *modes)
            and (image.get("EnaSupport", False) or other.get("NetworkInfo", {}).get("EnaSupport") != "required")
            and image["VirtualizationType"] in other.get("SupportedVirtualizationTypes", ())
            and image.get("RootDeviceType", "ebs") in other.get("SupportedRootDeviceTypes", ())
        )


def refuse_ties(data: Json, template: str) -> None:
    """Raises RefusedError unless a launch template's data leaves the type to a mixed-instances policy."""
    if data.get("InstanceMarketOptions"):
        raise RefusedError(
            f"{template} has InstanceMarketOptions, which AWS allows with no other type; "
            "ask for spot in the group's mixed-instances policy instead"
        )
    placement = data.get("Placement", {})
    interfaces = {each.get("InterfaceType") for each in data.get("NetworkInterfaces", ())}
    ties = {
        # Terraform writes these out even when they are off.
        **{field: any(value and value != "disabled" for value in data.get(field, {}).values()) for field in _TIES},
        "a capacity reservation": targets_reservation(data.get("CapacityReservationSpecification", {})),
        "a placement group": placement.get("GroupName") or placement.get("GroupId"),
        "its tenancy": placement.get("Tenancy", "default") != "default",
        "EFA": interfaces & {"efa", "efa-only"},
    }
    if tie := next((name for name, present in ties.items() if present), None):
        raise RefusedError(f"{template} is tied to its type by {tie}")


def targets_reservation(specification: Json) -> bool:
    only = specification.get("CapacityReservationPreference") == "capacity-reservations-only"
    return only or any(specification.get("CapacityReservationTarget", {}).values())


def fixed_max_pods(user_data: str) -> int:
    """The pod limit that user data sets whatever the type, or 0."""
    try:
        message = email.message_from_bytes(_unzipped(base64.b64decode(user_data)))
        parts = [part.get_payload(decode=True) for part in message.walk()] if message.is_multipart() else []
        texts = [_unzipped(part) for part in parts if isinstance(part, bytes)] or [
            _unzipped(base64.b64decode(user_data))
        ]
    except (ValueError, OSError, EOFError, zlib.error) as error:
        raise RefusedError(f"its user data cannot be decoded, so its pod limit is not known: {error}") from error
    limits = _MAX_PODS.findall(b"\n".join(texts).decode(errors="replace"))
    return int(limits[-1]) if limits else 0


def _unzipped(data: bytes) -> bytes:
    return gzip.decompress(data) if data.startswith(b"\x1f\x8b") else data


def _accelerators(described: Json) -> set[str]:
    makers = {gpu.get("Manufacturer", "") for gpu in described.get("GpuInfo", {}).get("Gpus", ())}
    return makers | {kind for kind in _ACCELERATORS if kind in described}


def _addresses(described: Json) -> int:
    return instance_type(facts_from_api(described)).resources["pods"]
