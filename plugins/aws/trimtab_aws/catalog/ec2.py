"""The built-in list of EC2 types. Its file holds one JSON value a line: a header, then a row for each type."""

import json
from collections.abc import Iterable, Mapping
from functools import cache
from pathlib import Path

from trimtab.plugin import InstanceType
from trimtab_aws.catalog import spot
from trimtab_aws.catalog.instance_types import TypeFacts, instance_type

BUILT_IN = Path(__file__).with_name("ec2-types.jsonl")
FORMAT_VERSION = 1
# The general, compute and memory families on Nitro, without flex, bare metal, or the variants with disks or networks.
USUAL_TYPES = ("[cmr][5-9].*large", "[cmr][5-9][aig].*large")


def source(path: Path = BUILT_IN) -> str:
    header = _header(path)
    return f"{header['credit']}, as of {header['date']}; on-demand Linux prices in {header['region']}"


def priced_region() -> str:
    return _header(BUILT_IN)["region"]


def _header(path: Path) -> Mapping[str, str]:
    """Read by itself, so that a command which needs no type does not pay for the list."""
    with path.open(encoding="utf-8") as file:
        header: Mapping[str, str] = json.loads(file.readline())
    return header


def read(path: Path = BUILT_IN) -> list[TypeFacts]:
    _, *rows = path.read_text(encoding="utf-8").splitlines()
    return [TypeFacts(*json.loads(row)) for row in rows]


def write(path: Path, types: Iterable[TypeFacts], *, date: str, region: str, credit: str) -> None:
    header = {"version": FORMAT_VERSION, "date": date, "region": region, "credit": credit, "columns": TypeFacts._fields}
    lines = (json.dumps(value, separators=(",", ":")) for value in (header, *sorted(types)))
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


@cache
def built_in_types() -> Mapping[str, InstanceType]:
    return spot.with_estimates({facts.name: instance_type(facts) for facts in read()})


@cache
def addresses_per_interface() -> Mapping[str, int]:
    return {facts.name: facts.ipv4_per_eni for facts in read()}
