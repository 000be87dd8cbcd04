"""Sharing new nodes evenly: among zones that cost the same, and on request among similar groups at any price."""

import math
from collections import Counter
from collections.abc import Mapping

import numpy as np

from trimtab.model.cluster.nodes import HOSTNAME, REGION, ZONE
from trimtab.model.quantity import CPU, MEMORY, PODS, Resources
from trimtab.planning.expanders import BUILT_IN
from trimtab.planning.packing.problem import Bin, Counts
from trimtab.planning.placement.packing_model import PackingModel
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.supply import Offering

_ALWAYS_IGNORED = {
    HOSTNAME,
    ZONE,
    REGION,
    "failure-domain.beta.kubernetes.io/zone",
    "failure-domain.beta.kubernetes.io/region",
    "beta.kubernetes.io/fluentd-ds-ready",
    "kops.k8s.io/instancegroup",
}
_MEMORY_TOLERANCE = 0.015
_SAME_PRICE = 0.01
_ALLOCATABLE_TOLERANCE = 0.05
# Twins' nodes differ in size by no more than this. One's size may be known, and the other's only estimated.
_TWIN_TOLERANCE = 0.15


class Twins:
    """The offers that could stand in for each bought bin's: of its size and rank, and of about its price."""

    def __init__(self, cluster: PlannedCluster, model: PackingModel, bins: list[Bin], sizes: Mapping[str, int]) -> None:
        self._cluster, self._problem, self._bins = cluster, model.problem, bins
        self._offerings = {index: option.offering for index, option in enumerate(model.options) if option.offering}
        self._limits, self._sizes = model.problem.after(bins).limits.copy(), Counter(sizes)
        layout = cluster.layout
        zones = layout.table.label(ZONE)
        self._in_zone = Counter(dict(zip(zones.values, np.bincount(zones.codes, layout.present), strict=False)))
        self._choices: dict[int, Counts] = {}
        # Nothing is known of why a plugin's expander chose a group.
        if cluster.settings.protect_workloads and {each.name for each in BUILT_IN} >= set(cluster.settings.expander):
            alike = {offer: self._like(offer) for offer in {each.offer for each in bins} if offer in self._offerings}
            for index, (offer, counts) in enumerate(bins):
                twins = alike.get(offer, np.array([offer]))
                self._choices[index] = twins[self._problem.holders(counts, twins)] if len(twins) > 1 else twins
        self.exist = any(len(choices) > 1 for choices in self._choices.values())

    def least_free_first(self) -> list[int]:
        """Bins that are tied to a zone go first, so that the others can even out around them."""
        return sorted(self._choices, key=lambda index: len(self._choices[index]))

    def of(self, index: int) -> Counts:
        usage, offers = self._problem.usage, self._choices[index]
        limits = self._limits + usage[:, self._bins[index].offer]
        return offers[np.all(usage[:, offers] <= limits[:, None], axis=0)]

    def take(self, index: int, offers: Counts) -> int:
        """Of the cheapest of these, the one whose group is smallest, and then whose zone is."""
        old = self._bins[index].offer
        if old not in self._offerings:
            return old
        prices = self._problem.price[offers]
        cheapest: list[int] = offers[prices <= prices.min(initial=np.inf) * (1 + _SAME_PRICE)].tolist()
        new = min(cheapest, key=self._fullness, default=old)
        self._limits += self._problem.usage[:, old] - self._problem.usage[:, new]
        self._sizes[self._offerings[new].group.name] += 1
        self._in_zone[self._offerings[new].zone] += 1
        return new

    def _fullness(self, offer: int) -> tuple[int, float]:
        offering = self._offerings[offer]
        return self._sizes[offering.group.name], self._in_zone[offering.zone]

    def _like(self, offer: int) -> Counts:
        """A second group in the bin's own zone spreads nothing."""
        price, own = self._problem.price, self._offerings[offer]
        affordable = np.flatnonzero(price <= price[offer] * (1 + self._cluster.preferences.spread_allowance) + 1e-9)
        others = ((other, self._offerings[other]) for other in affordable.tolist() if other in self._offerings)
        return np.array([offer, *(other for other, each in others if each.zone != own.zone and self._alike(each, own))])

    def _alike(self, first: Offering, second: Offering) -> bool:
        cluster = self._cluster
        one, other = (cluster.layout.nodes[offering.row].allocatable for offering in (first, second))
        return (
            cluster.tiers[first.group.name] == cluster.tiers[second.group.name]
            and first.zone_is_certain == second.zone_is_certain
            and all(math.isclose(one.get(r, 0), other.get(r, 0), rel_tol=_TWIN_TOLERANCE) for r in (CPU, MEMORY))
        )


def families(cluster: PlannedCluster) -> dict[str, int]:
    """A number for each group, which similar groups share. Empty unless balancing is on."""
    founders: list[Offering] = []
    family: dict[str, int] = {}
    for offering in cluster.offerings if cluster.settings.balance_similar_node_groups else ():
        if offering.group.name not in family:
            found = next(
                (i for i, founder in enumerate(founders) if _similar(cluster, founder, offering)), len(founders)
            )
            founders[found:] = founders[found:] or [offering]
            family[offering.group.name] = found
    return family


def imbalance(family: Mapping[str, int], sizes: Mapping[str, int]) -> Counter[int]:
    """For each family, by how much its groups' sizes differ beyond the one node that cannot be helped."""
    by_family: dict[int, list[int]] = {}
    for group, number in family.items():
        by_family.setdefault(number, []).append(sizes[group])
    return Counter({number: max(max(each) - min(each) - 1, 0) for number, each in by_family.items()})


def balanced(model: PackingModel, bins: list[Bin], family: Mapping[str, int], sizes: Mapping[str, int]) -> list[Bin]:
    """Give each bought bin to the smallest similar group that can hold it and that its pods like, at any price."""
    problem, dislikes = model.problem, model.dislikes()
    groups = [option.offering.group.name if option.offering else "" for option in model.options]
    families_of = np.array([family.get(group, -1) for group in groups])
    choices = [np.flatnonzero(problem.holders(counts) & (families_of == families_of[offer])) for offer, counts in bins]
    if dislikes.any():
        choices = [
            others[(dislikes[others] - dislikes[offer]) @ counts <= 1e-9]
            for others, (offer, counts) in zip(choices, bins, strict=True)
        ]
    limits, sizes, result = problem.after(bins).limits.copy(), Counter(sizes), list(bins)
    # Bins that are tied to a zone go first, so that the others can even out around them.
    for index in sorted(range(len(bins)), key=lambda index: len(choices[index])):
        offer, counts = bins[index]
        if families_of[offer] >= 0:
            limits += problem.usage[:, offer]
            possible = [int(other) for other in choices[index] if np.all(problem.usage[:, other] <= limits)]
            possible.sort(key=lambda other: other != offer)
            offer = min(possible, key=lambda other: (sizes[groups[other]], problem.price[other]), default=offer)
            limits -= problem.usage[:, offer]
            sizes[groups[offer]] += 1
            result[index] = Bin(offer, counts)
    return result


def _similar(cluster: PlannedCluster, first: Offering, second: Offering) -> bool:
    settings, layout = cluster.settings, cluster.layout
    one, other = layout.nodes[first.row], layout.nodes[second.row]
    if settings.balancing_label:
        return all(key in one.labels and one.labels[key] == other.labels.get(key) for key in settings.balancing_label)
    ignored = _ALWAYS_IGNORED.union(
        settings.balancing_ignore_label,
        *(offering.group.group.balancing_ignored_labels for offering in (first, second)),
    )
    # A template knows only some of the labels and resources that a real node has, so only those can be compared.
    like_for_like = _is_sampled(first) == _is_sampled(second)
    keys = one.labels.keys() | other.labels.keys()
    if not (_is_sampled(first) and _is_sampled(second)):
        keys = {*first.group.group.estimate.labels, *second.group.group.estimate.labels}
    if any(one.labels.get(key) != other.labels.get(key) for key in keys - ignored):
        return False
    free = [
        {name: int(layout.free(name)[offering.row]) for name in (CPU, MEMORY, PODS)} for offering in (first, second)
    ]
    guessed = {
        name for offering in (first, second) if offering.group.template for name in offering.group.template.guesses
    }
    capacity, allocatable = (
        [{name: amount for name, amount in size.items() if name not in guessed} for size in sizes]
        for sizes in ((one.capacity, other.capacity), (one.allocatable, other.allocatable))
    )
    return (
        _close(capacity[0], capacity[1], 0, _MEMORY_TOLERANCE, like_for_like)
        and _close(allocatable[0], allocatable[1], _ALLOCATABLE_TOLERANCE, _ALLOCATABLE_TOLERANCE, like_for_like)
        and _close(free[0], free[1], _ALLOCATABLE_TOLERANCE, _ALLOCATABLE_TOLERANCE, like_for_like)
    )


def _is_sampled(offering: Offering) -> bool:
    return bool(offering.group.template and offering.group.template.is_current)


def _close(one: Resources, other: Resources, tolerance: float, for_memory: float, like_for_like: bool) -> bool:
    for name in one.keys() | other.keys() if like_for_like else one.keys() & other.keys():
        amounts = one.get(name, 0), other.get(name, 0)
        if max(amounts) - min(amounts) > (for_memory if name == MEMORY else tolerance) * max(*amounts, 0):
            return False
    return True
