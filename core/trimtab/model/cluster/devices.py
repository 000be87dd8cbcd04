"""Dynamic resource allocation (DRA): slices of devices, their classes, and claims on them."""

from msgspec import Struct

from trimtab.model.cluster.nodes import Device, Taint
from trimtab.model.cluster.objects import Namespaced
from trimtab.model.cluster.pods import Toleration
from trimtab.model.cluster.selectors import NodeTerm

# Without any one of these, nothing can be said of a claim.
DEVICE_KINDS = frozenset({"DeviceClass", "ResourceClaim", "ResourceSlice"})

# Driver, pool and name.
DeviceId = tuple[str, str, str]


class ResourceSlice(Struct, frozen=True, kw_only=True):
    name: str
    driver: str
    pool: str
    generation: int = 0
    slices_in_pool: int = 1
    node: str = ""
    # Where there is no `node`, the nodes that reach its devices. None is all.
    reach: tuple[NodeTerm, ...] | None = None
    devices: tuple[Device, ...] = ()


class DeviceClass(Struct, frozen=True, kw_only=True):
    name: str
    # CEL expressions.
    selectors: tuple[str, ...] = ()


class DeviceTaintRule(Struct, frozen=True, kw_only=True):
    name: str
    # None if it has no effect, or selects nothing.
    taint: Taint | None = None
    # Each narrows down its devices, unless it is empty. Only the API of 1.34 has the last two.
    driver: str = ""
    pool: str = ""
    device: str = ""
    device_class: str = ""
    selectors: tuple[str, ...] = ()


class DeviceRequest(Struct, frozen=True, kw_only=True):
    # An alternative's is `request/alternative`.
    name: str
    device_class: str
    selectors: tuple[str, ...] = ()
    # None asks for all that match.
    count: int | None = 1
    admin_access: bool = False
    tolerations: tuple[Toleration, ...] = ()


class MatchAttribute(Struct, frozen=True):
    attribute: str
    # Empty for all.
    requests: tuple[str, ...] = ()


class ClaimSpec(Struct, frozen=True, kw_only=True, cache_hash=True):
    # For each request, its alternatives in order.
    requests: tuple[tuple[DeviceRequest, ...], ...] = ()
    constraints: tuple[MatchAttribute, ...] = ()
    # Completes "the claim ...". It is left out of the fields above.
    unmodelled: str = ""


class Allocation(Struct, frozen=True):
    # Less those that it has only admin access to.
    devices: tuple[DeviceId, ...] = ()
    # None is every node.
    reach: tuple[NodeTerm, ...] | None = None


class ResourceClaim(Namespaced, frozen=True, kw_only=True):
    spec: ClaimSpec
    allocation: Allocation | None = None
    # Pods by name, and anything else as `resource/name`.
    reserved_for: tuple[str, ...] = ()
    deleting: bool = False


class ResourceClaimTemplate(Namespaced, frozen=True, kw_only=True):
    spec: ClaimSpec


def qualified(name: str, driver: str) -> str:
    return name if "/" in name else f"{driver}/{name}"


def supersedes(driver: str, resource: str) -> bool:
    """Whether a driver hands out what a device plugin would advertise, as `gpu.amd.com` does `amd.com/gpu`."""
    return driver.partition(".")[0] == resource.partition("/")[2]


def is_gpu_driver(driver: str) -> bool:
    return driver.startswith("gpu.")
