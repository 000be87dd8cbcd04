"""Rewrite the built-in list of EC2 types from AWS's API, and stamp it with today's date.

Needs ec2:DescribeInstanceTypes and pricing:GetProducts.
"""

import argparse
import sys
from datetime import UTC, datetime
from pathlib import Path

from trimtab.plugin import InputError, ProviderError
from trimtab_aws.api.client import AwsApi
from trimtab_aws.catalog import ec2
from trimtab_aws.catalog.instance_types import TypeFacts, facts_from_api
from trimtab_aws.groups.prices import on_demand_prices


def fetch(region: str, others: list[str]) -> list[TypeFacts]:
    types: dict[str, TypeFacts] = {}
    for name in (*others, region):
        described = AwsApi(name).items("ec2:DescribeInstanceTypes", "InstanceTypes", MaxResults=100)
        types |= {facts.name: facts for facts in map(facts_from_api, described)}
    api = AwsApi(region)
    prices = on_demand_prices(api, metal=False) | on_demand_prices(api, metal=True)
    if not types or not prices:
        raise ProviderError(f"AWS listed {len(types)} types and {len(prices)} prices in dollars for {region}")
    return [facts._replace(hourly_price=prices.get(facts.name)) for facts in types.values()]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--region", default="us-east-1", help="the region whose types and prices to list")
    parser.add_argument("--also", nargs="*", default=[], metavar="REGION", help="add these regions' types, unpriced")
    parser.add_argument("--output", type=Path, default=ec2.BUILT_IN)
    arguments = parser.parse_args()
    try:
        types = fetch(arguments.region, arguments.also)
    except (InputError, ProviderError) as error:
        sys.exit(f"{arguments.output} was left as it is: {error}")
    today = datetime.now(UTC).date().isoformat()
    ec2.write(arguments.output, types, date=today, region=arguments.region, credit="the EC2 and AWS Price List APIs")
    print(f"Wrote {len(types)} types to {arguments.output}")


if __name__ == "__main__":
    main()
