"""Hourly rates, from the SKUs of the Cloud Billing Catalog API. Only a SKU's description says what it is for."""

import re
from collections.abc import Iterable

from msgspec import Struct

from trimtab_gce.catalog.facts import CustomRate, GpuRate, MachineFacts

_MACHINE = re.compile(
    r"(?:Spot Preemptible )?(?P<series>.*?) ?(?P<custom>Custom )?(?:Instance )?(?P<part>Core|Ram) running in .+"
)
_FAMILY = re.compile(r"([A-Z][0-9][A-Z]?)(?: AMD| Arm| Predefined| Memory-optimized)?")
# The oldest families were named before families had codes.
_OLD_SERIES = {"": "n1", "Compute optimized": "c2", "Memory-optimized": "m1"}
_GPU = re.compile(r"Nvidia (?:Tesla )?(.+?) GPU (?:attached to Spot Preemptible VMs )?running in .+")


class _Money(Struct):
    units: str = "0"
    nanos: int = 0


class _Tier(Struct, rename="camel"):
    unit_price: _Money


class _PricingExpression(Struct, rename="camel"):
    tiered_rates: tuple[_Tier, ...] = ()


class _PricingInfo(Struct, rename="camel"):
    pricing_expression: _PricingExpression


class _Category(Struct, rename="camel"):
    usage_type: str = ""


class Sku(Struct, rename="camel"):
    description: str
    category: _Category
    service_regions: tuple[str, ...] = ()
    pricing_info: tuple[_PricingInfo, ...] = ()


class Rates:
    """One region's rates."""

    def __init__(self, skus: Iterable[Sku], region: str) -> None:
        # By family or GPU model, part, and whether spot.
        self._rates: dict[tuple[str, str, bool], float] = {}
        for sku in skus:
            tiers = sku.pricing_info[0].pricing_expression.tiered_rates if sku.pricing_info else ()
            usage, item = sku.category.usage_type, _item(sku.description)
            if tiers and item and region in sku.service_regions and usage in ("OnDemand", "Preemptible"):
                money = tiers[-1].unit_price
                self._rates[*item, usage == "Preemptible"] = int(money.units) + money.nanos / 1e9

    def price(self, family: str, machine: MachineFacts, *, spot: bool) -> float | None:
        """None if a part's rate is not known."""
        parts = {(family, "Core"): machine.cpus, (family, "Ram"): machine.memory_mib / 1024}
        if machine.gpu_model:
            parts[machine.gpu_model, "GPU"] = machine.gpus
        if any((*part, spot) not in self._rates for part in parts):
            return None
        return round(sum(amount * self._rates[*part, spot] for part, amount in parts.items()), 6)

    def custom(self) -> dict[str, CustomRate]:
        return {
            family: CustomRate(rate, self._rates[family, "Custom Ram", False])
            for (family, part, spot), rate in self._rates.items()
            if part == "Custom Core" and not spot and (family, "Custom Ram", False) in self._rates
        }

    def gpus(self) -> dict[str, GpuRate]:
        return {
            model: GpuRate(rate, self._rates.get((model, part, True), rate))
            for (model, part, spot), rate in self._rates.items()
            if part == "GPU" and not spot
        }


def _item(description: str) -> tuple[str, str] | None:
    if gpu := _GPU.fullmatch(description):
        return gpu[1].lower().replace(" ", "-"), "GPU"
    if machine := _MACHINE.fullmatch(description):
        coded = _FAMILY.fullmatch(machine["series"])
        if family := coded[1].lower() if coded else _OLD_SERIES.get(machine["series"]):
            return family, (machine["custom"] or "") + machine["part"]
    return None
