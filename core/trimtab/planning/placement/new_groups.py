"""Chooses the few groups that are worth making for a packing. The packer itself would use any that saves a cent."""

from collections import Counter, defaultdict
from collections.abc import Collection
from dataclasses import replace
from statistics import fmean

import numpy as np

from trimtab.planning.packing.problem import Bin, Problem
from trimtab.planning.packing.solve import estimate
from trimtab.planning.placement.packing_model import PackingModel
from trimtab.planning.planned_cluster import PlannedCluster

# A type that no group has must save this share of the packing's cost, and of the cost of the cluster's first nodes.
_LEAST_SAVING = 0.01
_FIRST_NODES = 25


def with_few_new_groups(cluster: PlannedCluster, model: PackingModel) -> Problem:
    """The problem without the other groups that could be made. All that remain can be, within maxGroups."""
    problem, choice = model.problem, _Choice(cluster, model)
    if not choice.by_type:
        return problem
    everything = estimate(problem)
    used = choice.most_useful_first(everything)
    # A type that has a group in one zone may have one in any, or replicas could not be spread on it.
    familiar = {state.group.instance_type for state in cluster.state.groups.values() if not state.barred}
    familiar |= {offering.group.group.instance_type for offering in cluster.purchases().values()}
    wanted = [name for name in used if name not in familiar]

    def with_first(count: int) -> set[int]:
        taken = [name for name in used if name in familiar or name in wanted[:count]]
        return choice.within_max_groups([*taken, *sorted(familiar.difference(used))], everything)

    if problem.quick:
        # A quick packing has no time to try them one by one.
        return choice.only(with_first(len(wanted)))
    fewest_left, least, _ = problem.rank(everything)
    prices = cluster.state.prices.values()
    hurdle = _LEAST_SAVING * max(least, fmean(prices or [0]) * min(len(prices), _FIRST_NODES))
    # Each try is a packing, so the number of types doubles.
    tries: list[tuple[int, float, int]] = []
    count = 0
    while count < len(wanted):
        left, cost, _ = problem.rank(estimate(choice.only(with_first(count))))
        tries.append((left, cost + count * hurdle, count))
        count = min(max(2 * count, 1), len(wanted))
        if min(tries)[:2] <= (fewest_left, least + count * hurdle):
            break
    else:
        tries.append((fewest_left, least + count * hurdle, count))
    return choice.only(with_first(min(tries)[2]))


class _Choice:
    """Sets of the problem's offers that have no group yet."""

    def __init__(self, cluster: PlannedCluster, model: PackingModel) -> None:
        self._problem, self._ceilings = model.problem, cluster.ceilings()
        offered = ((index, each.offering.group.group) for index, each in enumerate(model.options) if each.offering)
        self._groups = {index: group for index, group in offered if not self._ceilings.exists(group)}
        self._type_of = {index: group.instance_type for index, group in self._groups.items()}
        self.by_type: dict[str, set[int]] = defaultdict(set)
        for index, name in self._type_of.items():
            self.by_type[name].add(index)

    def most_useful_first(self, packing: list[Bin]) -> list[str]:
        """The types that it uses: first for pods that no existing group can take, and then by what is spent on them."""
        homeless = ~self.only(()).admits().any(axis=0)
        needed, spent = set[str](), dict[str, float]()
        for offer, counts in packing:
            if name := self._type_of.get(offer):
                spent[name] = spent.get(name, 0) + self._problem.price[offer]
                needed.update([name] if counts[homeless].any() else ())
        return sorted(spent, key=lambda name: (name not in needed, -spent[name], name))

    def within_max_groups(self, types: list[str], packing: list[Bin]) -> set[int]:
        """As many of these types' groups as may still be made: first those that the packing uses."""
        used, chosen = Counter(offer for offer, _ in packing), set[int]()
        offers = [index for name in types for index in sorted(self.by_type.get(name, ()), key=lambda i: (-used[i], i))]
        names: dict[object, set[str]] = defaultdict(set)
        for index in sorted(offers, key=lambda index: not used[index]):
            group = self._groups[index]
            rule = self._ceilings.rule_of(group)
            if len(names[rule] | {group.name}) <= self._ceilings.groups_left(rule):
                names[rule].add(group.name)
                chosen.add(index)
        return chosen

    def only(self, chosen: Collection[int]) -> Problem:
        """The others are also put under a limit of zero, so that the packer spends no trials on them."""
        problem = self._problem
        barred = np.array([index in self._groups and index not in chosen for index in range(len(problem.price))])
        return replace(
            problem.only(~barred), usage=np.vstack([problem.usage, barred]), limits=np.append(problem.limits, 0)
        )
