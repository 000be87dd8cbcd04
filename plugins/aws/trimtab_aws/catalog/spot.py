"""What spot usually saves on each EC2 type, for when its live price cannot be read, and how often it is reclaimed."""

import json
from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import NamedTuple

from trimtab.plugin import InstanceType

BUILT_IN = Path(__file__).with_name("ec2-spot-savings.json")
FORMAT_VERSION = 2
# For the Advisor's bands of instances reclaimed in a month: under 5%, 5 to 10%, and so on to over 20%.
RATES = (0.025, 0.075, 0.125, 0.175, 0.25)


class Advice(NamedTuple):
    percent_saved: int
    band: int


def source(path: Path = BUILT_IN) -> str:
    stored = json.loads(path.read_bytes())
    return f"spot estimated from {stored['credit']}, for {stored['region']} as of {stored['date']}"


def write(path: Path, advice: Mapping[str, Advice], *, date: str, region: str, credit: str) -> None:
    families: dict[str, dict[str, Advice]] = defaultdict(dict)
    for name, figures in sorted(advice.items()):
        family, _, size = name.partition(".")
        families[family][size] = figures
    stored = {"version": FORMAT_VERSION, "date": date, "region": region, "credit": credit, "saving_and_band": families}
    # One family a line, so that a refresh makes a diff that can be reviewed.
    path.write_text(json.dumps(stored).replace("}, ", "},\n") + "\n", encoding="utf-8")


def with_estimates(types: Mapping[str, InstanceType], path: Path = BUILT_IN) -> dict[str, InstanceType]:
    """A type that the figures lack gets its family's median saving, or else the median of all types.

    It also gets the worst rate of interruption, so that being unknown never speaks for it.
    """
    families: Mapping[str, Mapping[str, list[int]]] = json.loads(path.read_bytes())["saving_and_band"]
    overall = median(percent for sizes in families.values() for percent, _ in sizes.values())

    def estimated(listed: InstanceType) -> InstanceType:
        family, _, size = listed.name.partition(".")
        sizes = families.get(family, {})
        percent, band = sizes.get(size) or (median(each[0] for each in sizes.values()) if sizes else overall, -1)
        listed = replace(listed, spot_interruption_rate=RATES[int(band)])
        if listed.hourly_price is None:
            return listed
        price = round(listed.hourly_price * (1 - percent / 100), 6)
        return replace(listed, spot_hourly_price=price, spot_price_is_estimate=True)

    return {name: estimated(listed) for name, listed in types.items()}
