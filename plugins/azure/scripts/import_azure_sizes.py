"""Rewrites the built-in list of Azure sizes from a CSV file.

Its columns are name, arch, vcpu, memory_mib, gpu_count and usd_per_hour, which is empty for a size with no price.
"""

import argparse
import csv
from pathlib import Path

from trimtab_azure.catalog import Size, write


def size_in(row: dict[str, str]) -> Size:
    price = float(row["usd_per_hour"]) if row["usd_per_hour"] else None
    return Size(row["name"], row["arch"], int(row["vcpu"]), int(row["memory_mib"]), int(row["gpu_count"]), price)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path)
    parser.add_argument("--date", required=True, help="of the prices")
    parser.add_argument("--region", required=True, help="of the prices")
    parser.add_argument("--credit", required=True, help="where the figures come from")
    given = parser.parse_args()
    with given.file.open(encoding="utf-8-sig", newline="") as file:
        sizes = [size_in(row) for row in csv.DictReader(file)]
    write(sizes, date=given.date, region=given.region, credit=given.credit)


if __name__ == "__main__":
    main()
