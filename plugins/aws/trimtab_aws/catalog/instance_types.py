"""From the facts that EC2 publishes about a type to what a node of that type can offer to pods."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

from trimtab.plugin import InstanceType
from trimtab_aws.catalog import overhead

MIB = 2**20
_GRAVITON_FIRMWARE_MIB = 64
_EVICTION_THRESHOLD_MIB = 100
_KUBELET_MAX_PODS = 110
# The EKS images reserve a share of each band of CPU: (from millicores, up to millicores, parts in 10,000).
_RESERVED_CPU_BANDS = ((0, 1000, 600), (1000, 2000, 100), (2000, 4000, 50), (4000, 2**31, 25))
# EC2 gives these families' GPUs the names of models that have half their memory.
_LARGER_GPUS = {"p3dn": "v100-32gb", "p4de": "a100-80gb"}


class TypeFacts(NamedTuple):
    """One row of the catalog. Zero ENIs means that the limits are not known."""

    name: str
    architecture: str
    vcpus: int
    memory_mib: int
    enis: int
    ipv4_per_eni: int
    gpus: int = 0
    gpu_maker: str = ""
    gpu_name: str = ""
    hourly_price: float | None = None

    @property
    def firmware_mib(self) -> int:
        return _GRAVITON_FIRMWARE_MIB if self.architecture == "arm64" else 0


def facts_from_api(described: Mapping[str, Any]) -> TypeFacts:
    """Read one item of DescribeInstanceTypes."""
    network = described.get("NetworkInfo", {})
    # Pods get addresses from the default network card alone.
    cards = {card["NetworkCardIndex"]: card["MaximumNetworkInterfaces"] for card in network.get("NetworkCards", ())}
    gpus = described.get("GpuInfo", {}).get("Gpus", ())
    gpu = gpus[0] if gpus else {}
    architectures = described["ProcessorInfo"]["SupportedArchitectures"]
    return TypeFacts(
        name=described["InstanceType"],
        architecture="arm64" if any(name.startswith("arm64") for name in architectures) else "amd64",
        vcpus=described["VCpuInfo"]["DefaultVCpus"],
        memory_mib=described["MemoryInfo"]["SizeInMiB"],
        enis=cards.get(network.get("DefaultNetworkCardIndex", 0), network.get("MaximumNetworkInterfaces", 0)),
        ipv4_per_eni=network.get("Ipv4AddressesPerInterface", 0),
        gpus=sum(device.get("Count", 0) for device in gpus),
        gpu_maker=gpu.get("Manufacturer", "").lower(),
        gpu_name=gpu.get("Name", "").lower().replace(" ", "-"),
    )


def instance_type(facts: TypeFacts) -> InstanceType:
    """Sized as the EKS images size a node that uses the VPC network plugin."""
    # Each ENI keeps one address for itself. The two added are aws-node and kube-proxy, which use the host's.
    pods = facts.enis * (facts.ipv4_per_eni - 1) + 2 if facts.enis else _KUBELET_MAX_PODS
    cpu = facts.vcpus * 1000
    resources = {"cpu": cpu, "memory": facts.memory_mib * MIB, "pods": pods}
    if facts.gpus:
        resources[f"{facts.gpu_maker}.com/gpu"] = facts.gpus
    return InstanceType(
        name=facts.name,
        architecture=facts.architecture,
        resources=resources,
        firmware_memory=facts.firmware_mib * MIB,
        memory_overhead=overhead.estimate(facts.name, facts.memory_mib - facts.firmware_mib),
        reserved={"cpu": _reserved_cpu(cpu), "memory": (11 * pods + 255 + _EVICTION_THRESHOLD_MIB) * MIB},
        gpu_name=_LARGER_GPUS.get(facts.name.partition(".")[0], facts.gpu_name),
        hourly_price=facts.hourly_price,
    )


def least_of(types: Sequence[InstanceType]) -> InstanceType:
    """What any one of these types is sure to offer, under the name of the one with the least memory."""
    smallest = min(types, key=lambda each: (each.allocatable()["memory"], each.resources["cpu"], each.name))
    shared = {name: min(each.resources.get(name, 0) for each in types) for name in smallest.resources}
    # Memory is not taken from `shared`: it belongs with this type's overhead and reservation.
    resources = {name: amount for name, amount in shared.items() if amount} | {"memory": smallest.resources["memory"]}
    return replace(smallest, resources=resources, reserved={**smallest.reserved, "cpu": _reserved_cpu(shared["cpu"])})


def _reserved_cpu(cpu: int) -> int:
    return sum((min(cpu, end) - start) * parts // 10_000 for start, end, parts in _RESERVED_CPU_BANDS if cpu > start)
