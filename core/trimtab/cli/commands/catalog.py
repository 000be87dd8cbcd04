"""`trimtab catalog`: instance types, at the sizes and prices that planning would use."""

import json
import math
import sys
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from fnmatch import fnmatchcase

from trimtab.cli.options import Options
from trimtab.config.flag import COUNT, FlagSpec, FlagType, did_you_mean, number, one_of, text
from trimtab.model.catalog import Catalog, InstanceType
from trimtab.model.errors import InputError
from trimtab.model.groups import NodeGroup, NodeTemplate
from trimtab.model.quantity import CPU, MEMORY, MIB, PODS, is_gpu, parse_resources
from trimtab.plugin.describe import describe
from trimtab.report.text_safety import printable


@dataclass(frozen=True, kw_only=True)
class _Row:
    listed: InstanceType
    # Allocatable.
    cpu: int
    memory: int
    pods: int
    gpus: int
    overhead: float
    # After discounts.
    price: float | None


def _parse_memory(typed: str) -> int:
    memory = parse_resources({MEMORY: typed})[MEMORY]
    if memory < MIB:
        raise ValueError(f"{typed} is less than 1Mi; write it with a unit, like 16Gi")
    return memory


_ORDERS: Mapping[str, Callable[[_Row], tuple[object, ...]]] = {
    # Sizes spelt out, such as 2xlarge and 12xlarge, do not sort as text.
    "family": lambda row: (_family(row.listed.name), row.cpu, row.memory, row.listed.name),
    "price": lambda row: (math.inf if row.price is None else row.price, row.listed.name),
    "cpu": lambda row: (row.cpu, row.memory, row.listed.name),
    "memory": lambda row: (row.memory, row.cpu, row.listed.name),
}

FLAGS = (
    FlagSpec("output", "How to print the list.", one_of("text", "json"), "text", short="o"),
    FlagSpec("sort", "The order of the list.", one_of(*_ORDERS), "family"),
    FlagSpec("arch", "Only types of this architecture, such as arm64.", text("NAME")),
    FlagSpec("min-cpus", "Only types with at least so many allocatable CPUs.", number(0), 0),
    FlagSpec(
        "min-memory", "Only types with at least this much allocatable memory.", FlagType("QUANTITY", _parse_memory)
    ),
    FlagSpec("min-gpus", "Only types with at least so many GPUs.", COUNT, 0),
    FlagSpec("max-price", "Only types that cost at most so many dollars an hour.", number(0)),
)


def main(options: Options) -> int:
    catalog = _chosen_catalog(options)
    types = _chosen_types(catalog, options.plugins.types_in(catalog), options.arguments[1:])
    architectures = {each.architecture for each in options.plugins.types_in(catalog).values()}
    if options["arch"] and options["arch"] not in architectures:
        raise InputError(f"--arch: no type is {options['arch']!r}. Use one of {', '.join(sorted(architectures))}.")
    rows = [row for each in types if _passes(row := _row(each, options), options)]
    rows.sort(key=_ORDERS[options["sort"]])
    estimated = options.settings.vm_memory_overhead is None
    if options["output"] == "json":
        print(json.dumps([_as_json(row, estimated) for row in rows], indent=2))
    elif rows:
        print(printable("\n".join([*_table(rows), "", *_notes(catalog, rows, estimated)]), lines=True))
    else:
        print("No type passes these filters.", file=sys.stderr)
    return 0


def _chosen_catalog(options: Options) -> Catalog:
    catalogs = {catalog.name: catalog for catalog in options.plugins.catalogs()}
    installed = f"Installed: {', '.join(catalogs) or 'none'}."
    if not options.arguments:
        raise InputError(f"name a catalog, as in `trimtab catalog PROVIDER [TYPE...]`. {installed}")
    name = options.arguments[0]
    if name not in catalogs:
        raise InputError(f"no installed plugin has a catalog named {name!r}.{did_you_mean(name, catalogs)} {installed}")
    return catalogs[name]


def _chosen_types(catalog: Catalog, types: Mapping[str, InstanceType], words: Sequence[str]) -> list[InstanceType]:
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


def _row(listed: InstanceType, options: Options) -> _Row:
    # Described as a group would be, so that this command and a plan cannot disagree.
    nameless = NodeGroup(
        name="", provider="", min_size=0, max_size=0, target=0, template=NodeTemplate(instance_type=listed)
    )
    group = describe(nameless, options.plugins, options.settings)
    allocatable, stated = group.estimate.allocatable, options.settings.vm_memory_overhead
    return _Row(
        listed=listed,
        cpu=allocatable.get(CPU, 0),
        memory=allocatable.get(MEMORY, 0),
        pods=allocatable.get(PODS, 0),
        gpus=sum(amount for name, amount in allocatable.items() if is_gpu(name)),
        overhead=listed.memory_overhead if stated is None else stated,
        price=None if group.hourly_price is None else round(group.hourly_price, 8),
    )


def _passes(row: _Row, options: Options) -> bool:
    return (
        options["arch"] in (None, "", row.listed.architecture)
        and row.cpu / 1000 >= options["min-cpus"]
        and row.memory >= (options["min-memory"] or 0)
        and row.gpus >= options["min-gpus"]
        and (options["max-price"] is None or (row.price is not None and row.price <= options["max-price"]))
    )


def _as_json(row: _Row, estimated: bool) -> dict[str, object]:
    return {
        "name": row.listed.name,
        "cpuMillis": row.cpu,
        "memoryMiB": row.memory // MIB,
        "pods": row.pods,
        "gpus": row.gpus,
        "hourlyPrice": row.price,
        "memoryOverhead": row.overhead,
        "memoryOverheadSource": "estimate" if estimated else "setting",
    }


def _table(rows: Sequence[_Row]) -> list[str]:
    """Laid out by hand: rich takes a second or two over a whole catalog."""
    columns = {
        "TYPE": [row.listed.name for row in rows],
        "ARCH": [row.listed.architecture for row in rows],
        "CPUS": [f"{row.cpu / 1000:.2f}" for row in rows],
        "MEMORY MiB": [f"{row.memory // MIB:,}" for row in rows],
        "OVERHEAD": [f"{row.overhead:.1%}" for row in rows],
        "PODS": [str(row.pods) for row in rows],
        "$/HOUR": [_dollars(row.price) or "-" for row in rows],
        "SPOT": [_dollars(row.listed.spot_hourly_price) for row in rows],
        "GPUS": [f"{row.gpus} {row.listed.gpu_name}" if row.gpus else "" for row in rows],
    }
    padded = []
    for title, cells in columns.items():
        if any(cells):
            pad = str.ljust if title in ("TYPE", "ARCH", "GPUS") else str.rjust
            width = max(map(len, [title, *cells]))
            padded.append([pad(cell, width) for cell in (title, *cells)])
    return ["  ".join(line).rstrip() for line in zip(*padded, strict=True)]


def _dollars(price: float | None) -> str:
    return "" if price is None else f"{price:.4f}"


def _notes(catalog: Catalog, rows: Sequence[_Row], estimated: bool) -> list[str]:
    whence = "is estimated for each type" if estimated else "comes from --vm-memory-overhead"
    notes = [f"Sizes are allocatable. The memory overhead {whence}; a real node's size replaces it."]
    if any(row.price and not math.isclose(row.price, row.listed.hourly_price or 0, abs_tol=1e-8) for row in rows):
        notes.append("$/HOUR is after the config's discounts.")
    return [*notes, f"Source: {catalog.source}."]
