"""Which spot pool each row is in, and how the spot CPUs are shared among the pools."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from trimtab.clusterstate.spot_pools import Pool, SpotPools
from trimtab.clusterstate.state import ClusterState, GroupState
from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import PoolStatus
from trimtab.model.quantity import CPU
from trimtab.planning.preferences import POOL
from trimtab.planning.supply import Offering
from trimtab.scheduling.layout import Layout
from trimtab.scheduling.table import Mask

# Beyond this many times the price without it, a pool's cap gives way: the other pools' nodes do not suit these pods.
DEAREST_SPREAD = 2


class SpotLayout:
    """It gives the layout the topology key `POOL`, under which a node that is not spot is a domain of its own."""

    def __init__(self, cluster_state: ClusterState, layout: Layout, arriving: Collection[int]) -> None:
        self.pools = SpotPools(cluster_state)
        self._state, self._layout, self._arriving = cluster_state, layout, arriving
        members = cluster_state.members if self.pools.exist else ()
        self._by_node = {name: pool for name in members if (pool := self.pools.of_node(name))}
        self._known = set(self._by_node.values())
        if self.pools.exist:
            layout.table.define_label(POOL, self._domain)

    def expect(self, name: str, state: GroupState, zone: str) -> None:
        """Before a node of this name is added to the layout."""
        if pool := self.pools.of(state.group, zone):
            self._by_node[name] = pool
            self._known.add(pool)

    def pool_at(self, row: int) -> Pool | None:
        return self._by_node.get(self._layout.nodes[row].name)

    def rows_in(self, pool: Pool) -> Mask:
        return self._layout.table.label(POOL).among([str(pool)])

    def weighed_price(self, offering: Offering) -> float:
        """For choosing among offerings. It is never reported."""
        return offering.group.price * self.pools.markup(offering.group.group)

    def cpus(self, without: Sequence[int] = ()) -> Counter[Pool]:
        """Of the nodes that will be there to run pods."""
        counted = self._layout.present.copy()
        running = len(self._state.cluster.nodes)
        counted[:running] &= ~self._layout.closed[:running]
        counted[list(self._arriving)] = self._layout.present[list(self._arriving)]
        counted[list(without)] = False
        return self._cpus_of(counted)

    def under_their_shares(self, offerings: Collection[Offering], tiers: Mapping[str, int]) -> list[Offering]:
        """Without those of pools that have their share, if another pool among them is ranked no lower."""
        full = self._full() if self.pools.exist else None
        if not full:
            return list(offerings)
        capped = [each for each in offerings if self.pool_at(each.row) in full]
        dearest = DEAREST_SPREAD * min((each.group.price for each in capped), default=0)
        others = (each for each in offerings if self.pool_at(each.row) not in (None, *full))
        best = min((tiers[each.group.name] for each in others if each.group.price <= dearest), default=math.inf)
        return [each for each in offerings if each not in capped or tiers[each.group.name] < best]

    def may_trade(self, old: Offering, new: Offering, pods: Iterable[Pod]) -> bool:
        """Whether a node that was bought for these pods may be had from another offering, as far as pools go."""
        pool = self.pool_at(new.row)
        if pool is None or pool == self.pool_at(old.row):
            return True
        inside, moving = self.rows_in(pool), Counter(map(self._layout.replicas.workload_of, pods))
        gathers = (each and (~inside[each.rows()]).sum() <= count for each, count in moving.items())
        return pool not in self._full() and not any(gathers)

    def statuses(self, bought: Iterable[Offering], going: Iterable[str]) -> tuple[PoolStatus, ...]:
        if not self.pools.exist:
            return ()
        rates: dict[Pool, dict[str, float]] = defaultdict(dict)
        places = [(state, zone) for state in self._state.groups.values() for zone in state.launch_zones]
        for state, zone in (*places, *((each.group, each.zone) for each in bought)):
            if not state.left_alone and (pool := self.pools.of(state.group, zone)):
                rates[pool][state.name] = state.group.interruption_rate
        staying, rows = self._layout.present.copy(), self._layout.rows
        staying[[rows[name] for name in (*going, *self._state.history.departing) if name in rows]] = False
        cpus = self._cpus_of(staying)
        return tuple(
            PoolStatus(
                name=str(pool),
                groups=tuple(sorted(by_group)),
                share=cpus[pool] / max(cpus.total(), 1),
                interruption_rate=max(by_group.values()),
                avoided=self.pools.why_avoided(pool),
            )
            for pool, by_group in sorted(rates.items())
        )

    def _full(self) -> set[Pool]:
        cpus, share = self.cpus(), self._state.settings.max_spot_pool_share
        cap = share * cpus.total()
        return {pool for pool, held in cpus.items() if share < 1 and held > cap}

    def _cpus_of(self, counted: Mask) -> Counter[Pool]:
        column = self._layout.table.label(POOL)
        sums = np.bincount(column.codes, self._layout.allocatable(CPU) * counted)
        codes = {pool: column.code_of[str(pool)] for pool in self._known}
        return +Counter({pool: int(sums[code]) for pool, code in codes.items()})

    def _domain(self, node: Node) -> str:
        return str(self._by_node.get(node.name) or f"node {node.name}")
