"""Chooses the few groups that are worth making for a packing. The packer itself would use any that saves a cent."""

from collections import Counter, defaultdict
from collections.abc import Collection
from statistics import fmean

import numpy as np

from trimtab.planning.packing.problem import Bin, Problem
from trimtab.planning.packing.solve import estimate
from trimtab.planning.placement.packing_model import PackingModel
from trimtab.planning.planned_cluster import PlannedCluster

# A type that no group has must save this share of the packing's cost, and of the cost of the cluster's first nodes.
_LEAST_SAVING = 0.01
_FIRST_NODES = 25
# Each takes a packing. Types that some pod cannot do without are tried on top of these.
_MOST_TYPES_TRIED = 8


def with_few_new_groups(cluster: PlannedCluster, model: PackingModel) -> Problem:
    """The problem without the other groups that could be made. All that remain can be, within maxGroups."""
    problem, choice = model.problem, _Choice(cluster, model)
    if not choice.by_type:
        return problem
    everything = estimate(problem)
    spent = Counter[str]()
    for offer, _ in everything:
        if offer in choice.type_of:
            spent[choice.type_of[offer]] += problem.price[offer]
    ranked = sorted(choice.by_type, key=lambda name: (-spent[name], name))
    # A type that has a group in one zone may have one in any, or replicas could not be spread on it.
    familiar = {state.group.instance_type for state in cluster.state.groups.values() if not state.barred}
    familiar |= {offering.group.group.instance_type for offering in cluster.purchases().values()}
    chosen: set[int] = set()
    for name in (name for name in ranked if name in familiar):
        chosen = choice.with_type(chosen, name, everything)
    wanted = [name for name in ranked if spent[name] and name not in familiar]
    if not wanted:
        return choice.only(chosen)
    fewest_left, least, _ = problem.rank(everything)
    prices = cluster.state.prices.values()
    hurdle = _LEAST_SAVING * max(least, fmean(prices or [0]) * min(len(prices), _FIRST_NODES))
    left, cost, _ = problem.rank(estimate(choice.only(chosen)))
    for tried, name in enumerate(wanted):
        if left <= fewest_left and (cost <= least + hurdle or tried >= _MOST_TYPES_TRIED):
            break
        if (more := choice.with_type(chosen, name, everything)) != chosen:
            new_left, new_cost, _ = problem.rank(estimate(choice.only(more)))
            if (new_left, new_cost + hurdle) < (left, cost):
                chosen, left, cost = more, new_left, new_cost
    return choice.only(chosen)


class _Choice:
    """Sets of the problem's offers that have no group yet."""

    def __init__(self, cluster: PlannedCluster, model: PackingModel) -> None:
        self._problem, self._ceilings = model.problem, cluster.ceilings()
        offered = ((index, each.offering.group.group) for index, each in enumerate(model.options) if each.offering)
        self._groups = {index: group for index, group in offered if not self._ceilings.exists(group)}
        self.type_of = {index: group.instance_type for index, group in self._groups.items()}
        self.by_type: dict[str, set[int]] = defaultdict(set)
        for index, name in self.type_of.items():
            self.by_type[name].add(index)

    def with_type(self, chosen: set[int], name: str, packing: list[Bin]) -> set[int]:
        """With as many of its groups as may still be made: first those that the packing used most."""
        used = Counter(offer for offer, _ in packing)
        for index in sorted(self.by_type[name], key=lambda index: (-used[index], index)):
            rule, more = self._ceilings.rule_of(self._groups[index]), chosen | {index}
            groups = (self._groups[each] for each in more)
            if len(
                {group.name for group in groups if self._ceilings.rule_of(group) is rule}
            ) <= self._ceilings.groups_left(rule):
                chosen = more
        return chosen

    def only(self, chosen: Collection[int]) -> Problem:
        offers = range(len(self._problem.price))
        return self._problem.only(np.array([index in chosen or index not in self._groups for index in offers]))
