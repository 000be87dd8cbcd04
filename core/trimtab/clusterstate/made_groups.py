"""What a made group takes from its source, and when it may not grow or stay."""

import math
from collections.abc import Collection, Mapping
from dataclasses import replace

from trimtab.model.groups import Group, Made
from trimtab.model.provisioning import EVERY_UNTRIED, untried_of_type
from trimtab.model.quantity import CPU, GIB, MEMORY, Resources, is_gpu
from trimtab.model.settings import Settings, matches_any
from trimtab.model.snapshot import Backoff

# In the large clouds, a core costs about as much as so many GiB.
_GIB_A_CORE = 8


def as_its_source(group: Group, source: Group | None) -> Group:
    """With the source's options. Where the source costs more than its catalog says, so is this taken to."""
    if source is None:
        return group
    if group.hourly_price is None or group.markup is not None or source.markup is None or source.markup <= 1:
        return replace(group, options=source.options)
    return replace(
        group,
        options=source.options,
        hourly_price=round(group.hourly_price * source.markup, 6),
        markup=source.markup,
        price_source=f"{group.price_source}, raised as its source's is",
    )


def most_nodes(source: Group, cpu: int) -> int:
    """How many nodes of so many millicores have the CPUs of the source at its maximum size."""
    return source.listed.max_size * source.estimate.capacity.get(CPU, 0) // cpu


def why_retired(made: Made, sources: Collection[str], settings: Settings) -> str | None:
    """Why its nodes are to be replaced, and the group deleted."""
    rule = settings.provisioning_for(made.source)
    if made.source not in sources:
        return f"its source, group {made.source}, is gone"
    if rule is None:
        return f"provisioning is off for its source, group {made.source}"
    if rule.instance_types and not matches_any(made.instance_type, rule.instance_types):
        return f"{made.instance_type} is no longer among the instanceTypes"
    return made.refused and f"it cannot follow its source: {made.refused}"


def why_held_back(made: Made, source: Group) -> str | None:
    """Completes "the group ..."."""
    if trouble := source.listed.unknown or source.listed.cannot_grow:
        return f"cannot grow while its source cannot: {trouble}"
    return f"has yet to follow its source: {made.behind}" if made.behind and not made.rolls else None


def rests_of_untried(made: Made, backoffs: Mapping[str, Backoff]) -> list[Backoff]:
    """Those that apply to it if it has never had a node."""
    return [backoffs[key] for key in (untried_of_type(made.instance_type), EVERY_UNTRIED) if key in backoffs]


def size_class(size: Resources) -> tuple[int, int, int]:
    """Types of one class hold about the same pods: CPUs in steps of about a half, and memory for each in doublings."""
    cores, gib = max(size.get(CPU, 0), 1) / 1000, max(size.get(MEMORY, 0), 1) / GIB
    return round(2 * math.log2(cores)), round(math.log2(gib / cores)), sum(n for r, n in size.items() if is_gpu(r))


def dearness(price: float, size: Resources) -> float:
    """Compares types of one class."""
    return price / max(size.get(CPU, 0) / 1000 + size.get(MEMORY, 0) / GIB / _GIB_A_CORE, 1e-9)
