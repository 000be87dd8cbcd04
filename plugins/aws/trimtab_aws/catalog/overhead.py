"""An estimate of the memory that the hypervisor and the kernel keep, before any node has shown the real figure."""

from collections.abc import Mapping
from typing import NamedTuple

# A closed list: every family since 2018 runs on Nitro.
_XEN_FAMILIES = frozenset(
    {"c1", "c3", "c4", "d2", "f1", "g3", "g3s", "h1", "i2", "i3", "m1", "m2", "m3", "m4"}
    | {"p2", "p3", "r3", "r4", "t1", "t2", "x1", "x1e"}
)


class Curve(NamedTuple):
    """Large machines lose the share `floor`. Small ones lose more: `extra` more at 1 GiB."""

    floor: float
    extra: float


# Printed by scripts/fit_memory_overhead.py.
CURVES: Mapping[str, Curve] = {
    "metal": Curve(floor=0.0224, extra=0.0),
    "nitro": Curve(floor=0.0406, extra=0.184),
    "xen": Curve(floor=0.0167, extra=0.088),
}


def platform_of(instance_type: str) -> str:
    family, _, size = instance_type.partition(".")
    if size.startswith("metal"):
        return "metal"
    return "xen" if family in _XEN_FAMILIES else "nitro"


def smallness(memory_mib: int) -> float:
    return float((memory_mib / 1024) ** -0.75)


def estimate(instance_type: str, memory_mib: int, curves: Mapping[str, Curve] = CURVES) -> float:
    """A fraction of `memory_mib`, which is what the firmware leaves."""
    curve = curves[platform_of(instance_type)]
    return round(curve.floor + curve.extra * smallness(memory_mib), 4)
