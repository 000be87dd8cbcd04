"""Kubernetes quantities. Inside trimtab, CPU is in millicores and all else in whole units (bytes, devices)."""

import math
import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from functools import lru_cache

from trimtab.model.frozen import FrozenMap

Resources = Mapping[str, int]

CPU = "cpu"
MEMORY = "memory"
PODS = "pods"
EPHEMERAL_STORAGE = "ephemeral-storage"
MIB = 2**20
GIB = 2**30

_MULTIPLIERS = {
    **{f"{letter}i": Fraction(1024) ** power for power, letter in enumerate("KMGTPE", 1)},
    **{letter.strip(): Fraction(1000) ** power for power, letter in enumerate("num kMGTPE", -3)},
}
_QUANTITY = re.compile(r"([+-]?(?:\d{1,40}\.?\d{0,40}|\.\d{1,40}))(?:[eE]([+-]?\d{1,2})|([KMGTPE]i|[numkMGTPE]?))")


@lru_cache(maxsize=4096)
def parse_quantity(text: str | float) -> Fraction:
    """The exact value of a quantity, rounded up to a thousandth as the API server does. Raises ValueError."""
    match = _QUANTITY.fullmatch(str(text).strip())
    if not match:
        raise ValueError(f"{text!r} is not a quantity; write it like 250m, 2, 512Mi or 1.5Gi")
    number, exponent, suffix = match.groups()
    value = Fraction(number) * (Fraction(10) ** int(exponent) if exponent else _MULTIPLIERS[suffix])
    return Fraction(math.ceil(value * 1000), 1000)


def to_units(resource: str, value: Fraction) -> int:
    return math.ceil(value * 1000 if resource == CPU else value)


def parse_resources(quantities: Mapping[str, str | float]) -> FrozenMap[int]:
    """Turn `{"cpu": "1.5", "memory": "1Ki"}` into `{"cpu": 1500, "memory": 1024}`. Raises ValueError."""
    return FrozenMap({name: to_units(name, parse_quantity(text)) for name, text in quantities.items()})


def total(amounts: Iterable[Resources]) -> FrozenMap[int]:
    summed: FrozenMap[int] = FrozenMap()
    for resources in amounts:
        for name, amount in resources.items():
            summed[name] = summed.get(name, 0) + amount
    return summed


def largest(amounts: Iterable[Resources]) -> FrozenMap[int]:
    """The most of each resource."""
    most: FrozenMap[int] = FrozenMap()
    for resources in amounts:
        for name, amount in resources.items():
            most[name] = max(amount, most.get(name, 0))
    return most


def is_extended(resource: str) -> bool:
    """Whether a device plugin or an operator, rather than the kubelet, advertises it."""
    return "/" in resource


def is_gpu(resource: str) -> bool:
    return resource.endswith("/gpu")


def describe(resource: str, amount: float) -> str:
    """An amount in words: `1.5 CPUs`, `512 MiB of memory`, `2 nvidia.com/gpu`."""
    if resource == CPU:
        return f"{amount / 1000:g} CPU{'' if amount == 1000 else 's'}"
    if resource in (MEMORY, EPHEMERAL_STORAGE) or resource.startswith("hugepages-"):
        size = f"{round(amount / GIB, 2):g} GiB" if abs(amount) >= 4 * GIB else f"{round(amount / MIB, 1):g} MiB"
        return f"{size} of {resource}"
    return f"{amount:g} {resource}"


def format_quantity(resource: str, amount: int) -> str:
    """Exactly, as the API takes it."""
    if resource == CPU:
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    for suffix, size in (("Gi", GIB), ("Mi", MIB), ("Ki", 2**10)):
        if amount and not amount % size:
            return f"{amount // size}{suffix}"
    return str(amount)
