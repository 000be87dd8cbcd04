"""Packs as pods prefer, and gives up one preference after another for as long as that costs too much."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property

import numpy as np

from trimtab.model.cluster.nodes import HOSTNAME
from trimtab.planning.packing.linear import SolverError, resource_prices
from trimtab.planning.packing.problem import UNLIMITED, Bin, Counts, Flags, Problem
from trimtab.planning.packing.solve import estimate, pack
from trimtab.planning.placement.equivalence import EquivalentPods
from trimtab.planning.placement.new_groups import with_few_new_groups
from trimtab.planning.placement.packing_model import PackingModel
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.preferences import ENOUGH_NODES
from trimtab.scheduling.replicas import Workload

Packer = Callable[[Problem], list[Bin]]


def pack_as_preferred(cluster: PlannedCluster, model: PackingModel, packer: Packer = pack) -> list[Bin]:
    """Whatever it costs, no bin takes a whole workload."""
    model.problem = with_few_new_groups(cluster, model)
    if not cluster.preferences.strict:
        return packer(model.problem)
    caps, preferences = _Caps(cluster, model), cluster.preferences
    base = _capped(model.problem, caps.leaving_one())
    yardstick = estimate if packer is pack else packer
    if (liked := _liked(cluster, model, base)) is not None:
        wanted = _capped(base, liked * UNLIMITED)
        if _Budget(base, yardstick, preferences.allowance).covers(yardstick(wanted)):
            base = wanted
    budget = _Budget(base, yardstick, preferences.spread_allowance)
    for wanted in _stricter(base, map(caps.sharing_among, (ENOUGH_NODES, 2))):
        if budget.allows(_least_cost(wanted)) and budget.covers(found := packer(wanted)):
            return found
    return packer(base)


class _Budget:
    """What a plain packing costs, and a share more. Room that is free still counts toward what the share is of."""

    def __init__(self, problem: Problem, yardstick: Packer, share: float) -> None:
        self._problem, self._yardstick, self._share = problem, yardstick, share

    def allows(self, cost: float) -> bool:
        worth, least = self._poured
        # The bound spares most large packings the search for a plain one.
        if cost <= least + self._share * worth + 1e-9:
            return True
        plain = self._problem.cost(self._plain)
        return cost <= plain + self._share * max(plain, worth) + 1e-9

    def covers(self, bins: list[Bin]) -> bool:
        left_out = self._problem.after(bins).demand.sum()
        if left_out and left_out > self._problem.after(self._plain).demand.sum():
            return False
        return self.allows(self._problem.cost(bins))

    @cached_property
    def _plain(self) -> list[Bin]:
        return self._yardstick(self._problem)

    @cached_property
    def _poured(self) -> tuple[float, float]:
        """What the items would cost if they could be poured into paid bins: all, and those that free bins leave."""
        problem, paid = self._problem, self._problem.price > 0
        offers = np.arange(len(paid))
        placeable = problem.covers(offers, problem.admits().astype(np.int64)).any(axis=0)
        needed = (problem.demand * placeable) @ problem.sizes
        room = problem.room + problem.covers(offers, np.zeros_like(problem.most)) @ problem.sizes
        free = np.array([problem.supply(offer) for offer in offers[~paid]]) @ room[~paid]
        try:
            prices = resource_prices(room[paid], problem.price[paid], needed)
        except SolverError:
            return 0, 0
        return float(needed @ prices), max(float((needed - free) @ prices), 0)


class _Caps:
    """How many of each class a bin may take. A class holds all workloads of one size, so their caps are added up."""

    def __init__(self, cluster: PlannedCluster, model: PackingModel) -> None:
        self._model, preferences = model, cluster.preferences
        self._members: dict[EquivalentPods, Counter[Workload | None]] = {}
        for equivalent in dict.fromkeys(model.equivalents):
            spreadings = map(preferences.spreading, equivalent.pods)
            self._members[equivalent] = Counter(
                each.workload if each and HOSTNAME in each.guarded else None for each in spreadings
            )
        self._rows = np.array([option.row for option in model.options])
        self._homes: dict[Workload, list[int]] = defaultdict(list)
        for option in model.options:
            for pod in option.residents:
                if spreading := preferences.spreading(pod):
                    self._homes[spreading.workload].append(option.row)
        self._there: dict[Workload, Counts] = {}

    def leaving_one(self) -> Counts:
        return self._most(lambda size: size - 1)

    def sharing_among(self, nodes: int) -> Counts:
        return self._most(lambda size: math.ceil(size / nodes))

    def _most(self, per_node: Callable[[int], int]) -> Counts:
        most = {}
        for equivalent, members in self._members.items():
            most[equivalent] = np.zeros(len(self._rows), np.int64)
            for workload, count in members.items():
                left = per_node(workload.size) - self._already_there(workload) if workload else count
                most[equivalent] += np.minimum(np.maximum(left, 0), count)
        return np.array([most[equivalent] for equivalent in self._model.equivalents]).T

    def _already_there(self, workload: Workload) -> Counts:
        if workload not in self._there:
            rows = np.concatenate([workload.rows(), np.array(self._homes[workload], np.int64)])
            self._there[workload] = np.bincount(rows, minlength=self._rows.max() + 1)[self._rows]
        return self._there[workload]


def _capped(problem: Problem, most: Counts) -> Problem:
    return replace(problem, most=np.minimum(problem.most, most))


def _stricter(problem: Problem, caps: Iterator[Counts]) -> Iterator[Problem]:
    """The problem under each of the caps that makes a difference."""
    fitting = _copies(problem)
    seen = [fitting]
    for most in caps:
        if not any(np.array_equal(np.minimum(fitting, most), earlier) for earlier in seen):
            seen.append(np.minimum(fitting, most))
            yield _capped(problem, most)


def _copies(problem: Problem) -> Counts:
    """O x K: how many of a class alone a bin would take."""
    copies = np.minimum(problem.most, problem.demand) * problem.available()[:, None]
    for room, sizes in zip(problem.room.T, problem.sizes.T, strict=True):
        copies = np.minimum(copies, np.where(sizes > 0, room[:, None] // np.maximum(sizes, 1), UNLIMITED))
    return np.asarray(copies, np.int64)


def _least_cost(problem: Problem) -> float:
    """What the dearest class would cost if it were alone, and bins could be bought in parts."""
    if problem.residents is not None:
        return 0
    copies = _copies(problem)
    each = np.where(copies > 0, problem.price[:, None] / np.maximum(copies, 1), np.inf).min(axis=0)
    return float(np.max(np.where(np.isfinite(each), each, 0) * problem.demand))


def _liked(cluster: PlannedCluster, model: PackingModel, problem: Problem) -> Flags | None:
    """O x K: the offers that a class likes best, of those it can afford. One dear wish then spoils no other."""
    if all(equivalent.dislike is None for equivalent in model.equivalents):
        return None
    dislikes, copies = model.dislikes(), _copies(problem)
    tiers = np.array([cluster.tiers[each.offering.group.name] if each.offering else -1 for each in model.options])
    shares = (problem.sizes / np.maximum(problem.room, 1)[:, None]).max(axis=2)
    liked = np.ones(copies.shape, np.bool_)
    for k in np.flatnonzero(dislikes.any(axis=0)):
        offers = np.flatnonzero((copies[:, k] > 0) & (tiers >= 0))
        if not len(offers):
            continue
        # A pod's preference never overrides the priority expander.
        offers = offers[tiers[offers] == tiers[offers].min()]
        price, most = problem.price[offers], 1 + cluster.preferences.allowance + 1e-9
        alone, sharing = price * np.ceil(problem.demand[k] / copies[offers, k]), price * shares[offers, k]
        affordable = offers[(alone <= most * alone.min()) | (sharing <= most * sharing.min())]
        liked[:, k] = (dislikes[:, k] <= dislikes[affordable, k].min() + 1e-9) | (tiers > tiers[offers[0]])
    return None if liked[copies > 0].all() else liked
