"""What EKS's networking lets a node hold: how many pods, and the resources that its add-ons advertise."""

from collections.abc import Sequence

from trimtab.plugin import InstanceType
from trimtab_aws.catalog import ec2, overhead

# Branch interfaces, by the least vCPUs that have so many. No API gives them. These are the figures of the general
# families in aws/amazon-vpc-resource-controller-k8s; the largest sizes have more, and some with GPUs have fewer.
_POD_ENIS = {1: 4, 2: 9, 4: 18, 8: 38, 16: 54}
WINDOWS_MAX_PODS = 110


def managed_max_pods(machine: InstanceType) -> int:
    """The cap that EKS puts on a managed group that has no image of its own."""
    return 110 if machine.resources["cpu"] < 30_000 else 250


def add_on_resources(types: Sequence[InstanceType], *, windows: bool, efa_interfaces: int) -> dict[str, int]:
    """What each of these types is sure to offer."""
    count = _windows_addresses if windows else _pod_enis
    offered = {"PrivateIPv4Address" if windows else "pod-eni": min(map(count, types), default=0), "efa": efa_interfaces}
    return {f"vpc.amazonaws.com/{name}": amount for name, amount in offered.items() if amount}


def _pod_enis(machine: InstanceType) -> int:
    """Security groups for pods need a trunk interface, which burstable types and those on Xen cannot have."""
    if machine.name.startswith(("t3", "t4")) or overhead.platform_of(machine.name) == "xen":
        return 0
    return max((count for vcpus, count in _POD_ENIS.items() if machine.resources["cpu"] >= vcpus * 1000), default=0)


def _windows_addresses(machine: InstanceType) -> int:
    """Windows pods get the addresses of one interface, less the node's own."""
    return max(ec2.addresses_per_interface().get(machine.name, 0) - 1, 0)
