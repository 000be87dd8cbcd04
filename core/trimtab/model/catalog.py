"""Instance types."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

from trimtab.model.frozen import EMPTY
from trimtab.model.quantity import MEMORY, MIB, Resources


@dataclass(frozen=True, kw_only=True)
class InstanceType:
    """A machine as its cloud sells it. CPU is in millicores, memory in bytes, prices in dollars an hour."""

    name: str
    architecture: str = "amd64"
    # As advertised: cpu, memory, pods, and devices such as nvidia.com/gpu.
    resources: Resources
    # Memory that the firmware keeps before any overhead is counted.
    firmware_memory: int = 0
    # The estimated share of the remaining memory that the hypervisor and the kernel keep.
    memory_overhead: float = 0.0
    # What the kubelet keeps back from capacity: reservations and eviction thresholds.
    reserved: Resources = EMPTY
    gpu_name: str = ""
    hourly_price: float | None = None
    spot_hourly_price: float | None = None
    # It comes from usual savings, not from a price list, so it alone never justifies a replacement.
    spot_price_is_estimate: bool = False
    # The share of its spot instances that are reclaimed in a month.
    spot_interruption_rate: float | None = None

    def capacity(self, memory_overhead: float | None = None) -> dict[str, int]:
        """What a node would report as capacity, given an overhead in place of the estimate."""
        share = self.memory_overhead if memory_overhead is None else memory_overhead
        memory = self.resources[MEMORY] - self.firmware_memory
        # Rounding first keeps float noise from costing an exact product a whole MiB.
        return {**self.resources, MEMORY: memory - math.ceil(round(memory * share / MIB, 6)) * MIB}

    def allocatable(self, memory_overhead: float | None = None) -> dict[str, int]:
        capacity = self.capacity(memory_overhead)
        return {name: max(amount - self.reserved.get(name, 0), 0) for name, amount in capacity.items()}


@dataclass(frozen=True, kw_only=True)
class Catalog:
    """One cloud's instance types. Any provider's groups may use any catalog."""

    name: str
    # Where the figures come from, their date and the region of the prices, as users should read it.
    source: str
    # The region of the prices. Plans then say so of groups that are elsewhere.
    region: str = ""
    # Called at most once, and only when a type is needed.
    load: Callable[[], Mapping[str, InstanceType]]
    # Works out a type that no list could hold, such as a custom size, from its name.
    derive: Callable[[str], InstanceType | None] | None = None
    # Globs for the current general, compute and memory families, which made groups use unless the user names others.
    usual_types: tuple[str, ...] = ("*",)


def parse_memory_overhead(text: str) -> float:
    """A fraction, from 0 up to 1. Raises ValueError, which suggests what a percentage should have been."""
    number = _number(text.strip().removesuffix("%"))
    percentage = "%" in text or abs(number) >= 1
    if 0 <= number < 1 and not percentage:
        return number
    meant = abs(number) / 100 if percentage else abs(number)
    raise ValueError(f"{text!r} is not a fraction from 0 up to 1; write it like {meant if meant < 1 else 0.075:g}")


def parse_price(text: str) -> float:
    price = _number(text)
    if not 0 <= price < math.inf:
        raise ValueError(f"{text!r} is not a price; write dollars an hour as a plain number, like 0.192")
    return price


def _number(text: str) -> float:
    try:
        return float(text)
    except ValueError:
        return math.nan
