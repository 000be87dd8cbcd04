"""Keeps purchases from giving one spot pool too large a share of all spot CPUs.

A pool may grow while it is under its share, so it passes that by less than a node. The cap only ever sends pods to
another spot pool. It gives way where none will take them.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import numpy as np

from trimtab.clusterstate.spot_pools import Pool
from trimtab.model.quantity import CPU
from trimtab.planning.packing.problem import Bin, Problem
from trimtab.planning.packing.solve import pack
from trimtab.planning.placement.concessions import Packer, pack_as_preferred
from trimtab.planning.placement.packing_model import PackingModel
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.spot_layout import DEAREST_SPREAD

# Each round packs again, with one more pool capped at least.
_MOST_ROUNDS = 8


def pack_over_pools(cluster: PlannedCluster, model: PackingModel, packer: Packer = pack) -> list[Bin]:
    """It leaves limits in the model, so that no later choice of zone undoes the spread."""
    bins = pack_as_preferred(cluster, model, packer)
    shares = _Shares(cluster, model) if cluster.spot.pools.exist and cluster.settings.max_spot_pool_share < 1 else None
    if shares is None or not shares.offers:
        return bins
    left_out, cost, _ = model.problem.rank(bins)
    capped: set[Pool] = set()
    for _ in range(_MOST_ROUNDS):
        if not (caps := shares.tighter(bins, capped)):
            break
        before, model.problem = model.problem, shares.limited(caps)
        spread = pack_as_preferred(cluster, model, packer)
        now_left_out, now_cost, _ = model.problem.rank(spread)
        if now_left_out > left_out or now_cost > DEAREST_SPREAD * cost:
            model.problem = before
            break
        bins, capped = spread, capped | caps.keys()
    bought = shares.bought(bins)
    model.problem = shares.limited({pool: max(n, len(bought[pool])) for pool, n in shares.allowed(bins).items()})
    return bins


class _Shares:
    def __init__(self, cluster: PlannedCluster, model: PackingModel) -> None:
        self._cluster, self._model = cluster, model
        rows = [option.row for option in model.options]
        self._pools = [cluster.spot.pool_at(row) for row in rows]
        self._cpus: list[int] = cluster.layout.allocatable(CPU)[rows].tolist()
        # The nodes that consolidation may keep or not. Other running nodes are there whatever the packing.
        self._optional = [index for index, option in enumerate(model.options) if option.rows and option.price]
        self._held = cluster.spot.cpus(without=[rows[index] for index in self._optional])
        # What can be bought in each pool, for any of these pods.
        self.offers: dict[Pool, list[int]] = defaultdict(list)
        for index in np.flatnonzero(model.problem.admits().any(axis=1)).tolist():
            if model.options[index].offering and (pool := self._pools[index]):
                self.offers[pool].append(index)

    def bought(self, bins: Sequence[Bin]) -> dict[Pool, list[Bin]]:
        return {pool: [each for each in bins if each.offer in offers] for pool, offers in self.offers.items()}

    def allowed(self, bins: Sequence[Bin]) -> dict[Pool, int]:
        """How many nodes each pool may gain, if there are to be as many spot CPUs as with these bins."""
        held, gained = Counter(self._held), 0
        for offer, _ in bins:
            if (pool := self._pools[offer]) and self._model.options[offer].offering:
                gained += self._cpus[offer]
            elif pool and offer in self._optional:
                held[pool] += self._cpus[offer]
        share = max(self._cluster.settings.max_spot_pool_share, 1 / len({*held, *self.offers}))
        cap = share * (held.total() + gained)
        return {pool: max(math.ceil((cap - held[pool]) / self._size(pool) - 1e-9), 0) for pool in self.offers}

    def tighter(self, bins: Sequence[Bin], capped: Collection[Pool]) -> dict[Pool, int]:
        """For the pools that gain too many nodes, as few as can be had by going to pools that are not `capped`."""
        allowed, bought, caps = self.allowed(bins), self.bought(bins), {}
        full = [pool for pool in self.offers if len(bought[pool]) > allowed[pool]]
        for pool in full:
            if movable := self._movable(pool, bought[pool], self._model.problem.after(bins), {*capped, *full}):
                caps[pool] = max(allowed[pool], len(bought[pool]) - movable)
        return caps

    def limited(self, caps: Mapping[Pool, int]) -> Problem:
        problem = self._model.problem
        usage = [np.bincount(self.offers[pool], minlength=len(problem.price)) for pool in caps]
        limits = np.concatenate([problem.limits, list(caps.values())])
        return replace(problem, usage=np.vstack([problem.usage, *usage]), limits=limits)

    def _movable(self, pool: Pool, bins: Sequence[Bin], rest: Problem, closed: Collection[Pool]) -> int:
        """How many of its bins hold only pods that other pools admit, and have room for."""
        rank = max(self._tier(each.offer) for each in bins)
        others = [o for p, offers in self.offers.items() if p not in closed for o in offers if self._tier(o) <= rank]
        others += [o for o in self._optional if self._pools[o] not in (pool, None) and rest.supply(o)]
        ones = rest.admits().astype(np.int64)
        admitted = rest.covers(np.arange(len(ones)), ones)[others].sum(axis=0) > 0
        room = sum(rest.supply(offer) * self._cpus[offer] for offer in others)
        return min(sum(bool(admitted[counts > 0].all()) for _, counts in bins), math.ceil(room / self._size(pool)))

    def _size(self, pool: Pool) -> int:
        return max(1, *(self._cpus[offer] for offer in self.offers[pool]))

    def _tier(self, offer: int) -> int:
        offering = self._model.options[offer].offering
        return self._cluster.tiers[offering.group.name] if offering else 0
