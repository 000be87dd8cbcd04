"""What a group's nodes cost, by what its owner, its provider and the catalogs say, and how sure that is."""

import re
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from trimtab.model.catalog import InstanceType
from trimtab.model.cluster.nodes import BETA_LABELS, REGION
from trimtab.model.frozen import EMPTY, FrozenMap
from trimtab.model.groups import NodeGroup, PriceBasis
from trimtab.model.quantity import is_gpu
from trimtab.model.settings import Discount, matches_any
from trimtab.plugin.manager import Plugins

# What follows a region's name in that of a zone: `us-east-1a`, `us-central1-a`.
_ZONE_OF_A_REGION = re.compile(r"(?<=\d)-?[a-z]$")


class Price(NamedTuple):
    hourly: float | None = None
    # Completes "its price comes from ...".
    source: str = ""
    basis: PriceBasis = PriceBasis.KNOWN
    assumptions: tuple[str, ...] = ()
    # For the group's instances of other types.
    by_type: Mapping[str, float] = EMPTY


class Pricing:
    def __init__(self, group: NodeGroup, type_name: str, plugins: Plugins, discounts: Sequence[Discount]) -> None:
        self._group, self._template = group, group.template
        self._type_name = type_name
        self._plugins = plugins
        self._discounts = discounts

    def stated(self, hourly: float, source: str) -> Price:
        return self._discounted(self._type_name, Price(hourly, source))

    def found(self) -> Price:
        price = self._discounted(self._type_name, self._list_price())
        price = price._replace(assumptions=(*price.assumptions, *self._about_region(price)))
        others = sorted({instance.instance_type for instance in self._group.instances} - {"", self._type_name})
        by_type = {name: self._discounted(name, self._comparable_price(name)).hourly for name in others}
        price = price._replace(by_type=FrozenMap({name: each for name, each in by_type.items() if each is not None}))
        if self._template.partly_spot:
            note = "it mixes spot and on-demand nodes: all are priced as on demand, and none is replaced to save money"
            return self._doubted(price, PriceBasis.MIXED_MARKETS, note)
        if price.hourly is not None and (unpriced := [name for name in others if name not in price.by_type]):
            note = f"no price for its {', '.join(unpriced)} nodes: estimated at that of {self._type_name}"
            return self._doubted(price, PriceBasis.SIZE, note)
        if others and self._template.spot and self._group.hourly_price is not None:
            note = f"the spot prices of its other types are estimated from that of {self._type_name}"
            return self._doubted(price, PriceBasis.SPOT, note)
        return price

    def interruption_rate(self) -> float:
        if not self._template.spot:
            return 0
        given, found = self._template.instance_type, self._type_name and self._plugins.instance_type(self._type_name)
        types = (each for each in (given, found and found[0]) if isinstance(each, InstanceType))
        return next((each.spot_interruption_rate for each in types if each.spot_interruption_rate is not None), 0)

    def _about_region(self, price: Price) -> list[str]:
        """The same words for every group of a region, so that a plan says them once."""
        is_listed = price.hourly is not None and self._group.hourly_price is None
        given, found = self._template.instance_type, is_listed and self._plugins.instance_type(self._type_name)
        if not found or not (catalog := found[1]).region:
            return []
        if isinstance(given, InstanceType) and given.hourly_price is not None and self._group.provider != catalog.name:
            return []
        if (region := self._region()) == catalog.region:
            return []
        if region:
            return [f"nodes in {region} cost what they would in {catalog.region}, the {catalog.name} catalog's region"]
        return [f"the {catalog.name} catalog's prices are those of {catalog.region}, and the nodes may be elsewhere"]

    def _region(self) -> str:
        labels = {BETA_LABELS.get(key, key): value for key, value in self._template.labels.items()}
        region, is_zone = _ZONE_OF_A_REGION.subn("", next(iter(self._template.zones), ""))
        return labels.get(REGION) or (region if is_zone else "")

    def markup(self, stated: float | None) -> float | None:
        own = self._group.hourly_price if stated is None else stated
        if own is None:
            return None
        listed = self._catalog_price(self._type_name).hourly
        return round(own / listed, 6) if listed else 1.0

    def _doubted(self, price: Price, basis: PriceBasis, note: str) -> Price:
        return price._replace(basis=basis, assumptions=(*price.assumptions, f"group {self._group.name}: {note}"))

    def _list_price(self) -> Price:
        if self._group.hourly_price is not None:
            return Price(self._group.hourly_price, "its provider's live price")
        given = self._template.instance_type
        if not isinstance(given, InstanceType):
            return self._catalog_price(self._type_name)
        own = self._price_of(given, "its provider")
        return own if own.hourly is not None else self._catalog_price(self._type_name, gpus=_gpus(given))

    def _catalog_price(self, type_name: str, gpus: int = 0) -> Price:
        found = self._plugins.instance_type(type_name) if type_name else None
        # A type's price does not cover GPUs that are attached to it.
        if not found or _gpus(found[0]) < gpus:
            return Price()
        return self._price_of(found[0], f"the {found[1].name} catalog")

    def _price_of(self, machine: InstanceType, source: str) -> Price:
        hourly, spot = machine.hourly_price, machine.spot_hourly_price
        if self._template.spot and spot is not None:
            if not machine.spot_price_is_estimate:
                return Price(spot, f"{source}, for spot")
            # The same words for every group, so that a plan says them once.
            note = (
                "spot prices that are not listed are estimated from usual savings, and so is what they save; "
                "on an estimate, a node is traded only for spot of its own type or for less spot hardware"
            )
            return Price(spot, f"{source}, as an estimate for spot", PriceBasis.SPOT, (note,))
        if self._template.spot and hourly is not None:
            note = f"no spot price for {machine.name}: estimated at its on-demand price"
            return Price(hourly, f"{source}, on demand for want of a spot price", PriceBasis.SPOT, (note,))
        return Price() if hourly is None else Price(hourly, source)

    def _comparable_price(self, type_name: str) -> Price:
        """Beside one type's live spot price, the others' list prices would make their nodes look worth replacing."""
        price, live = self._catalog_price(type_name), self._group.hourly_price
        if price.hourly is None or live is None:
            return price
        reference = self._catalog_price(self._type_name).hourly
        return Price(price.hourly * live / reference if reference else None)

    def _discounted(self, type_name: str, price: Price) -> Price:
        for discount in self._discounts:
            applies = matches_any(self._group.ruled_by, discount.groups)
            if applies and matches_any(type_name, discount.instance_types) and price.hourly is not None:
                source = f"{price.source}, less a discount of {discount.share * 100:g}%"
                return price._replace(hourly=price.hourly * (1 - discount.share), source=source)
        return price


def _gpus(machine: InstanceType) -> int:
    return sum(amount for name, amount in machine.resources.items() if is_gpu(name))
