"""A catalog's instance types, chosen by name, at the sizes and prices that planning would use."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase

from trimtab.model.catalog import Catalog, InstanceType
from trimtab.model.errors import InputError
from trimtab.model.groups import NodeGroup, NodeTemplate
from trimtab.model.quantity import CPU, MEMORY, PODS, is_gpu
from trimtab.model.settings import Settings
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins


@dataclass(frozen=True, kw_only=True)
class DescribedType:
    listed: InstanceType
    # Allocatable.
    cpu: int
    memory: int
    pods: int
    gpus: int
    overhead: float
    # After discounts.
    price: float | None


ORDERS: Mapping[str, Callable[[DescribedType], tuple[object, ...]]] = {
    # Sizes spelt out, such as 2xlarge and 12xlarge, do not sort as text.
    "family": lambda row: (_family(row.listed.name), row.cpu, row.memory, row.listed.name),
    "price": lambda row: (math.inf if row.price is None else row.price, row.listed.name),
    "cpu": lambda row: (row.cpu, row.memory, row.listed.name),
    "memory": lambda row: (row.memory, row.cpu, row.listed.name),
}


def describe_type(listed: InstanceType, plugins: Plugins, settings: Settings) -> DescribedType:
    """As a group of it would be described, so that `trimtab catalog` and a plan cannot disagree."""
    template = NodeTemplate(instance_type=listed)
    nameless = NodeGroup(name="", provider="", min_size=0, max_size=0, target=0, template=template)
    group = describe(nameless, plugins, settings)
    allocatable, stated = group.estimate.allocatable, settings.vm_memory_overhead
    return DescribedType(
        listed=listed,
        cpu=allocatable.get(CPU, 0),
        memory=allocatable.get(MEMORY, 0),
        pods=allocatable.get(PODS, 0),
        gpus=sum(amount for name, amount in allocatable.items() if is_gpu(name)),
        overhead=listed.memory_overhead if stated is None else stated,
        price=None if group.hourly_price is None else round(group.hourly_price, 8),
    )


def chosen_types(catalog: Catalog, types: Mapping[str, InstanceType], words: Sequence[str]) -> list[InstanceType]:
    """Each word is a name, a glob or a family. Raises InputError."""
    chosen: dict[str, InstanceType] = {}
    for word in words or ["*"]:
        found = {name: types[name] for name in types if fnmatchcase(name, word) or _family(name) == word}
        if not found and catalog.derive and (derived := catalog.derive(word)):
            found = {word: derived}
        if not found and words:
            near = get_close_matches(word.lower()[:100], types, n=3, cutoff=0.7)
            hint = f"Did you mean {' or '.join(near)}?" if near else f"`trimtab catalog {catalog.name}` lists them all."
            raise InputError(f"the {catalog.name} catalog has no instance type {word!r}. {hint}")
        chosen |= found
    return list(chosen.values())


def _family(name: str) -> str:
    return name.partition(".")[0] if "." in name else name.rpartition("-")[0]
