"""`trimtab catalog`: instance types, at the sizes and prices that planning would use."""

import sys

from trimtab.config.flag import COUNT, FlagSpec, FlagType, did_you_mean, number, one_of, text
from trimtab.config.options import Options
from trimtab.model.catalog import Catalog
from trimtab.model.errors import InputError
from trimtab.model.quantity import MEMORY, MIB, parse_resources
from trimtab.plugin.catalogs import ORDERS, DescribedType, chosen_types, describe_type
from trimtab.report.catalog import catalog_json, catalog_text


def _parse_memory(typed: str) -> int:
    memory = parse_resources({MEMORY: typed})[MEMORY]
    if memory < MIB:
        raise ValueError(f"{typed} is less than 1Mi; write it with a unit, like 16Gi")
    return memory


FLAGS = (
    FlagSpec("output", "How to print the list.", one_of("text", "json"), "text", short="o"),
    FlagSpec("sort", "The order of the list.", one_of(*ORDERS), "family"),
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
    listed = options.plugins.types_in(catalog)
    types = chosen_types(catalog, listed, options.arguments[1:])
    architectures = {each.architecture for each in listed.values()}
    if options["arch"] and options["arch"] not in architectures:
        raise InputError(f"--arch: no type is {options['arch']!r}. Use one of {', '.join(sorted(architectures))}.")
    rows = [row for each in types if _passes(row := describe_type(each, options.plugins, options.settings), options)]
    rows.sort(key=ORDERS[options["sort"]])
    estimated = options.settings.vm_memory_overhead is None
    if options["output"] == "json":
        print(catalog_json(rows, estimated=estimated))
    elif rows:
        print(catalog_text(catalog, rows, estimated=estimated))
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


def _passes(row: DescribedType, options: Options) -> bool:
    return (
        options["arch"] in (None, "", row.listed.architecture)
        and row.cpu / 1000 >= options["min-cpus"]
        and row.memory >= (options["min-memory"] or 0)
        and row.gpus >= options["min-gpus"]
        and (options["max-price"] is None or (row.price is not None and row.price <= options["max-price"]))
    )
