"""What spot usually saves on each EC2 type, for when its live price cannot be read."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median

from trimtab.plugin import InstanceType

BUILT_IN = Path(__file__).with_name("ec2-spot-savings.json")
FORMAT_VERSION = 1


def source(path: Path = BUILT_IN) -> str:
    stored = json.loads(path.read_bytes())
    return f"spot estimated from {stored['credit']}, for {stored['region']} as of {stored['date']}"


def write(path: Path, percent_saved: Mapping[str, int], *, date: str, region: str, credit: str) -> None:
    families: dict[str, dict[str, int]] = defaultdict(dict)
    for name, percent in sorted(percent_saved.items()):
        family, _, size = name.partition(".")
        families[family][size] = percent
    stored = {"version": FORMAT_VERSION, "date": date, "region": region, "credit": credit, "percent_saved": families}
    # One family a line, so that a refresh makes a diff that can be reviewed.
    path.write_text(json.dumps(stored).replace("}, ", "},\n") + "\n", encoding="utf-8")


def with_estimates(types: Mapping[str, InstanceType], path: Path = BUILT_IN) -> dict[str, InstanceType]:
    """A type that the figures lack gets its family's median saving, or else the median of all types."""
    families: Mapping[str, Mapping[str, int]] = json.loads(path.read_bytes())["percent_saved"]
    overall = median(percent for sizes in families.values() for percent in sizes.values())

    def estimated(listed: InstanceType) -> InstanceType:
        if listed.hourly_price is None:
            return listed
        family, _, size = listed.name.partition(".")
        sizes = families.get(family, {})
        percent = sizes.get(size, median(sizes.values()) if sizes else overall)
        price = round(listed.hourly_price * (1 - percent / 100), 6)
        return replace(listed, spot_hourly_price=price, spot_price_is_estimate=True)

    return {name: estimated(listed) for name, listed in types.items()}
