"""Rewrite the built-in spot savings and interruption rates from AWS's Spot Instance Advisor, and stamp the date.

Download it first from https://spot-bid-advisor.s3.amazonaws.com/spot-advisor-data.json. No credentials are needed.
"""

import argparse
import sys
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated

import msgspec

from trimtab_aws.catalog import ec2, spot


class SpotAdvice(msgspec.Struct):
    percent_saved: Annotated[int, msgspec.Meta(ge=0, lt=100)] = msgspec.field(name="s")
    band: Annotated[int, msgspec.Meta(ge=0, lt=len(spot.RATES))] = msgspec.field(name="r")


class AdvisorData(msgspec.Struct):
    # By region, operating system and type.
    spot_advisor: dict[str, dict[str, dict[str, SpotAdvice]]]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("file", type=Path, help="spot-advisor-data.json")
    parser.add_argument("--region", default=ec2.priced_region(), help="default: that of the on-demand prices")
    parser.add_argument("--output", type=Path, default=spot.BUILT_IN)
    arguments = parser.parse_args()
    unchanged = f"{arguments.output} was left as it is: {arguments.file}"
    try:
        regions = msgspec.json.decode(arguments.file.read_bytes(), type=AdvisorData).spot_advisor
    except (OSError, msgspec.DecodeError) as error:
        sys.exit(f"{unchanged} is not the Spot Instance Advisor's data: {error}")
    linux = regions.get(arguments.region, {}).get("Linux", {})
    savings = {name: spot.Advice(each.percent_saved, each.band) for name, each in linux.items()}
    if not savings:
        sys.exit(f"{unchanged} has no Linux types in {arguments.region}; check --region")
    today = datetime.now(UTC).date().isoformat()
    spot.write(arguments.output, savings, date=today, region=arguments.region, credit="AWS's Spot Instance Advisor")
    print(f"Wrote the savings of {len(savings)} types to {arguments.output}")


if __name__ == "__main__":
    main()
