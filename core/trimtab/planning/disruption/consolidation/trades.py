"""Which nodes may be replaced by which to save money. An estimated price alone never justifies that."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from trimtab.clusterstate.prices import accelerators, basis_of, hardware, price_by_size
from trimtab.clusterstate.state import GroupState
from trimtab.model.groups import Group, PriceBasis
from trimtab.planning.disruption.candidates import Candidate
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.supply import Offering


class Trade(NamedTuple):
    """Nodes that may go, and what may be bought in their place."""

    candidates: list[Candidate]
    offerings: list[Offering]
    # Prices cannot be compared, so the new nodes must be less hardware.
    by_size: bool = False
    # They are of one type, which costs less on spot whatever the estimate is worth, so there must be no more of them.
    onto_spot: bool = False

    def worth_of(self, candidate: Candidate, cluster: PlannedCluster) -> float:
        if self.by_size:
            return price_by_size(candidate.group.group, candidate.node)
        return candidate.price * cluster.spot.pools.markup(candidate.group.group)

    def cost_of(self, offering: Offering, cluster: PlannedCluster) -> float:
        return cluster.spot.pools.markup(offering.group.group) * (
            price_by_size(offering.group.group, cluster.layout.nodes[offering.row])
            if self.by_size
            else dearest(offering.group)
        )

    def allows(self, leaving: Sequence[Candidate], bought: Sequence[Offering], cluster: PlannedCluster) -> bool:
        if self.onto_spot:
            return len(bought) <= len(leaving)
        if not (self.by_size and bought):
            return True
        old = np.sum([hardware(each.group.group, each.node) for each in leaving], axis=0)
        new = np.sum([hardware(each.group.group, cluster.layout.nodes[each.row]) for each in bought], axis=0)
        return bool((new <= old * _SAME_SIZE).all() and (new * _SAME_SIZE < old).any())


# Machines that are sold as one size report slightly different amounts.
_SAME_SIZE = 1.05


def trades(candidates: Sequence[Candidate], cluster: PlannedCluster) -> Iterator[Trade]:
    """Every candidate is in at least one, if only to be deleted."""
    offerings = _preferred(cluster)

    def nodes(basis: PriceBasis) -> list[Candidate]:
        return [each for each in candidates if basis_of(each.group.group) is basis]

    def offered(*bases: PriceBasis) -> list[Offering]:
        return [each for each in offerings if basis_of(each.group.group) in bases]

    # A group of mixed markets costs at most its on-demand price.
    yield Trade(nodes(PriceBasis.KNOWN), offered(PriceBasis.KNOWN, PriceBasis.MIXED_MARKETS))
    # Spot never costs more than on demand, so a node on demand may also give way to a smaller spot one.
    spot = [each for each in offered(PriceBasis.KNOWN, PriceBasis.SPOT) if _is_spot(each.group.group)]
    on_demand = [each for each in nodes(PriceBasis.KNOWN) if not _is_spot(each.group.group)]
    yield Trade(nodes(PriceBasis.SPOT) + (on_demand if offered(PriceBasis.SPOT) else []), spot, by_size=True)
    for name in sorted({_only_type(each.group.group) for each in on_demand} - {""}):
        if same := [each for each in offered(PriceBasis.SPOT) if _only_type(each.group.group) == name]:
            yield Trade([each for each in on_demand if _only_type(each.group.group) == name], same, onto_spot=True)
    yield Trade(nodes(PriceBasis.MIXED_MARKETS), [])
    # Size says next to nothing of what an accelerator costs.
    plain = [
        each for each in offered(PriceBasis.SIZE) if not accelerators(each.group.group, cluster.layout.nodes[each.row])
    ]
    for market in (False, True):
        yield Trade(
            [each for each in nodes(PriceBasis.SIZE) if _is_spot(each.group.group) == market],
            [each for each in plain if _is_spot(each.group.group) == market],
            by_size=True,
        )


def dearest(state: GroupState) -> float:
    """A group of mixed types may launch any that it runs now, so a saving must hold for the dearest of them."""
    prices = state.group.prices_by_type
    instances = state.group.listed.instances if prices else ()
    return max([state.price, *(prices.get(each.instance_type, 0) for each in instances if not each.drift)])


def _is_spot(group: Group) -> bool:
    return group.listed.template.spot


def _only_type(group: Group) -> str:
    return "" if group.listed.template.mixed or group.prices_by_type else group.instance_type


def _preferred(cluster: PlannedCluster) -> list[Offering]:
    """Savings never override a user's priorities: only the groups that they rank highest replace anything."""
    offerings = cluster.open_offerings()
    best = min((cluster.tiers[offering.group.name] for offering in offerings), default=0)
    return [offering for offering in offerings if cluster.tiers[offering.group.name] == best]
