"""The built-in list of sizes, as AKS sets a node up. Its file holds one JSON value a line: a header, then the sizes."""

import json
import re
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path
from typing import NamedTuple

from trimtab.plugin import InstanceType

BUILT_IN = Path(__file__).with_name("sizes.jsonl")
FORMAT_VERSION = 1

_MIB = 2**20
# The default of most of AKS's network modes.
_PODS = 110
# No Azure node has been measured, so this is Karpenter's cautious figure.
_MEMORY_OVERHEAD = 0.075
_EVICTION_THRESHOLD_MIB = 100
_AMD_GPUS = re.compile(r"_NG|_NV\d+as_v4|_V710_|_MI\d+")


class Size(NamedTuple):
    name: str
    architecture: str
    vcpus: int
    memory_mib: int
    gpus: int
    hourly_price: float | None


def header() -> Mapping[str, str]:
    """Read by itself, so that a command which needs no size does not pay for the list."""
    with BUILT_IN.open(encoding="utf-8") as file:
        first: Mapping[str, str] = json.loads(file.readline())
    return first


def write(sizes: Iterable[Size], *, date: str, region: str, credit: str) -> None:
    first = {"version": FORMAT_VERSION, "date": date, "region": region, "credit": credit, "columns": Size._fields}
    lines = (json.dumps(value, separators=(",", ":")) for value in (first, *sorted(sizes)))
    BUILT_IN.write_text("\n".join(lines) + "\n", encoding="utf-8")


@cache
def built_in_types() -> Mapping[str, InstanceType]:
    _, *rows = BUILT_IN.read_text(encoding="utf-8").splitlines()
    return {size.name: _instance_type(size) for size in (Size(*json.loads(row)) for row in rows)}


def in_any_case(name: str) -> InstanceType | None:
    """Azure ignores the case of a size, and labels nodes with it as it was typed."""
    return _by_lower_case().get(name.lower())


@cache
def _by_lower_case() -> Mapping[str, InstanceType]:
    return {name.lower(): each for name, each in built_in_types().items()}


def _instance_type(size: Size) -> InstanceType:
    resources = {"cpu": size.vcpus * 1000, "memory": size.memory_mib * _MIB, "pods": _PODS}
    # The accelerators of the NP series are FPGAs.
    if size.gpus and not size.name.startswith("Standard_NP"):
        resources["amd.com/gpu" if _AMD_GPUS.search(size.name) else "nvidia.com/gpu"] = size.gpus
    return InstanceType(
        name=size.name,
        architecture=size.architecture,
        resources=resources,
        memory_overhead=_MEMORY_OVERHEAD,
        reserved={"cpu": _reserved_cpu(size.vcpus), "memory": _reserved_mib(size.memory_mib) * _MIB},
        hourly_price=size.hourly_price,
    )


def _reserved_cpu(vcpus: int) -> int:
    """Millicores: 60 for the first core, 40 for the second, 20 for each of the next two, and 10 for each other."""
    return sum((60, 40, 20, 20)[:vcpus]) + 10 * max(vcpus - 4, 0)


def _reserved_mib(memory_mib: int) -> int:
    """From AKS 1.29 on."""
    return min(20 * _PODS + 50, memory_mib // 4) + _EVICTION_THRESHOLD_MIB
