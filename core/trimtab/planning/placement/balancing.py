"""Which groups are similar, and sharing new nodes evenly among them."""

from collections import Counter
from collections.abc import Mapping, Sequence

import numpy as np

from trimtab.model.cluster.nodes import HOSTNAME, REGION, ZONE
from trimtab.model.quantity import CPU, MEMORY, PODS, Resources
from trimtab.planning.packing.problem import Bin, Problem
from trimtab.planning.placement.packing_model import NodeOption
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
_ALLOCATABLE_TOLERANCE = 0.05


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


def balanced(
    problem: Problem,
    options: Sequence[NodeOption],
    bins: list[Bin],
    family: Mapping[str, int],
    sizes: Mapping[str, int],
) -> list[Bin]:
    """Give each bought bin to the smallest similar group that can hold it, whatever the price."""
    groups = [option.offering.group.name if option.offering else "" for option in options]
    families_of = np.array([family.get(group, -1) for group in groups])
    choices = [np.flatnonzero(problem.holders(counts) & (families_of == families_of[offer])) for offer, counts in bins]
    limits, sizes, result = problem.after(bins).limits.copy(), dict(sizes), list(bins)
    # Bins that are tied to a zone go first, so that the others can even out around them.
    for index in sorted(range(len(bins)), key=lambda index: len(choices[index])):
        offer, counts = bins[index]
        if families_of[offer] >= 0:
            limits += problem.usage[:, offer]
            possible = [int(other) for other in choices[index] if np.all(problem.usage[:, other] <= limits)]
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
