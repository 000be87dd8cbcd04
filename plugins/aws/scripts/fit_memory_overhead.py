"""Fit the curves in trimtab_aws/catalog/overhead.py to measured nodes, and cross-validate them by instance family."""

import argparse
import csv
import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trimtab_aws.catalog import ec2
from trimtab_aws.catalog.overhead import Curve, estimate, platform_of, smallness

# Promising too much memory launches a node in vain; promising too little only wastes some. So fit a high quantile.
QUANTILE = 0.99
FLAT_OVERHEAD = 0.075


class MeasuredType(NamedTuple):
    instance_type: str
    # What the firmware leaves of the advertised memory.
    memory_mib: int
    observed_mib: float

    @property
    def family(self) -> str:
        return self.instance_type.partition(".")[0]


class FitScore(NamedTuple):
    overstated_types: int
    # As a share of the observed memory. An overstated type counts as zero.
    mean_understatement: float


def read_samples(path: Path) -> list[MeasuredType]:
    """The smallest node seen of each EC2 type."""
    types = {facts.name: facts for facts in ec2.read()}
    smallest: dict[str, float] = {}
    with path.open(encoding="utf-8-sig", newline="") as file:
        rows = csv.DictReader(file)
        for row in rows:
            name, kib = row.get("type"), (row.get("observed_ki") or "").strip().removesuffix("Ki")
            if not name or not kib.isdecimal() or not int(kib):
                raise ValueError(f"line {rows.line_num}: give the columns type and observed_ki, like m5.large,7910360")
            smallest[name] = min(smallest.get(name, math.inf), int(kib) / 1024)
    return [
        MeasuredType(name, types[name].memory_mib - types[name].firmware_mib, observed)
        for name, observed in smallest.items()
        if name in types
    ]


def fit(samples: Sequence[MeasuredType]) -> dict[str, Curve]:
    platforms = sorted({platform_of(sample.instance_type) for sample in samples})
    return {name: _fit_curve([s for s in samples if platform_of(s.instance_type) == name]) for name in platforms}


def _fit_curve(samples: Sequence[MeasuredType]) -> Curve:
    """Quantile regression. For each `extra` on a grid, the best `floor` is a quantile of what it leaves over."""
    lost = np.array([1 - sample.observed_mib / sample.memory_mib for sample in samples])
    extras = np.arange(0, 0.4, 0.004)
    left_over = lost - np.outer(extras, [smallness(sample.memory_mib) for sample in samples])
    floors = np.quantile(left_over, QUANTILE, axis=1, method="higher")
    errors = left_over - floors[:, np.newaxis]
    best = np.maximum(QUANTILE * errors, (QUANTILE - 1) * errors).sum(axis=1).argmin()
    return Curve(floor=math.ceil(floors[best] * 10_000) / 10_000, extra=round(float(extras[best]), 3))


def cross_validate(samples: Sequence[MeasuredType]) -> dict[MeasuredType, float]:
    """Each type's overhead, estimated by curves that were fitted without its family, where there are any."""
    families = {sample.family for sample in samples}
    without = {family: fit([sample for sample in samples if sample.family != family]) for family in families}
    return {
        sample: estimate(sample.instance_type, sample.memory_mib, without[sample.family])
        for sample in samples
        if platform_of(sample.instance_type) in without[sample.family]
    }


def score(overheads: Mapping[MeasuredType, float]) -> FitScore:
    ratios = [(s.memory_mib - math.ceil(s.memory_mib * share)) / s.observed_mib for s, share in overheads.items()]
    return FitScore(sum(ratio > 1 for ratio in ratios), sum(max(1 - ratio, 0) for ratio in ratios) / len(ratios))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("csv", type=Path, help="columns: type, observed_ki (a node's status.capacity.memory in KiB)")
    path = parser.parse_args().csv
    try:
        samples = read_samples(path)
    except (OSError, ValueError) as error:
        parser.error(f"{path}: {error}")
    if not (held_out := cross_validate(samples)):
        parser.error(f"{path}: give nodes of at least two EC2 families on one platform, such as m5 and c6i")
    curves = fit(samples)
    for platform, curve in curves.items():
        print(f'    "{platform}": {curve},')
    print(f"{len(samples)} types in {len({sample.family for sample in samples})} families")
    for name, overheads in {
        f"flat {FLAT_OVERHEAD}": dict.fromkeys(samples, FLAT_OVERHEAD),
        "model, each family held out": held_out,
        "model, fitted to all": {s: estimate(s.instance_type, s.memory_mib, curves) for s in samples},
    }.items():
        overstated, understatement = score(overheads)
        print(f"{name}: overstates {overstated} types, understates by {understatement:.2%} on average")


if __name__ == "__main__":
    main()
