"""Live prices for Linux. They need permissions beyond Cluster Autoscaler's, so nothing depends on them."""

import json
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from statistics import fmean
from typing import NamedTuple

from trimtab_aws.api.client import AwsApi
from trimtab_aws.api.lookups import Background, Lookups

# GovCloud has no price list, and China's prices are in yuan, which must not be compared with the catalog's dollars.
_UNPRICED_REGIONS = ("us-gov-", "cn-")
_EVERY_ZONE = "*"


class _Offer(NamedTuple):
    instance_type: str
    spot: bool


class LivePrices:
    def __init__(self, api: AwsApi, background: Background) -> None:
        self._api = api
        self._clock = background.clock
        self._lookups = Lookups(
            background,
            self._fetch,
            good_for=lambda key, _: 3600 if key.spot else 12 * 3600,
            per_minute=2,
            worth_waiting=False,
            if_missing="Some live prices cannot be read, so the catalog's prices and spot estimates stand in",
        )

    def get(self, instance_type: str, zones: Sequence[str], *, spot: bool) -> float | None:
        if self._api.region.startswith(_UNPRICED_REGIONS):
            return None
        by_zone = self._lookups.get_or(_Offer(instance_type, spot), {})
        prices = [by_zone[zone] for zone in (*zones, _EVERY_ZONE) if zone in by_zone]
        return fmean(prices) if prices else None

    def _fetch(self, offer: _Offer) -> Mapping[str, float]:
        name = offer.instance_type
        if offer.spot:
            return self._fetch_spot(name)
        prices = on_demand_prices(self._api, metal=".metal" in name, only=name)
        return {_EVERY_ZONE: prices[name]} if name in prices else {}

    def _fetch_spot(self, instance_type: str) -> Mapping[str, float]:
        history = self._api.items(
            "ec2:DescribeSpotPriceHistory",
            "SpotPriceHistory",
            InstanceTypes=[instance_type],
            ProductDescriptions=["Linux/UNIX", "Linux/UNIX (Amazon VPC)"],
            StartTime=datetime.fromtimestamp(self._clock(), UTC),
        )
        oldest_first = sorted(history, key=lambda entry: entry["Timestamp"])
        return {entry["AvailabilityZone"]: float(entry["SpotPrice"]) for entry in oldest_first}


def on_demand_prices(api: AwsApi, *, metal: bool, only: str = "") -> dict[str, float]:
    """Dollars an hour in the API's region, by type. Bare metal is listed apart from the rest."""
    terms = {
        "regionCode": api.region,
        "operatingSystem": "Linux",
        "preInstalledSw": "NA",
        "capacitystatus": "Used",
        "marketoption": "OnDemand",
        "tenancy": "Dedicated" if metal else "Shared",
        "productFamily": "Compute Instance (bare metal)" if metal else "Compute Instance",
        "instanceType": only,
    }
    filters = [{"Type": "TERM_MATCH", "Field": field, "Value": value} for field, value in terms.items() if value]
    products = api.items("pricing:GetProducts", "PriceList", ServiceCode="AmazonEC2", Filters=filters, MaxResults=100)
    return {
        product["product"]["attributes"]["instanceType"]: price
        for product in map(json.loads, products)
        for term in product["terms"].get("OnDemand", {}).values()
        for dimension in term["priceDimensions"].values()
        if (price := float(dimension["pricePerUnit"].get("USD", 0)))
    }
