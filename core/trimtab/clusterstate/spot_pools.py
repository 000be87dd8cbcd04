"""Spot pools: which there are, which have lately run short, and how their risk counts against their price."""

from collections.abc import Iterator
from functools import cached_property
from typing import NamedTuple

from trimtab.clusterstate.state import ClusterState
from trimtab.model.cluster.nodes import ZONE
from trimtab.model.groups import Group
from trimtab.model.notices import NoticeKind
from trimtab.model.times import format_time

# A pool that has run short gets no new node for this long, and no node is traded for one of its own for longer still.
_AVOIDED_SECONDS = 600
_UNPROVED_SECONDS = 3600


class Pool(NamedTuple):
    """What a cloud runs short of all at once: one type in one zone."""

    # An instance type, or the name of a group whose type the cloud chooses.
    kind: str
    zone: str

    def __str__(self) -> str:
        return f"{self.kind} in {self.zone}" if self.zone else self.kind


class _Shortage(NamedTuple):
    at: float
    # Completes "a spot pool that ...".
    what: str
    seconds: float = _AVOIDED_SECONDS


class SpotPools:
    """Under Cluster Autoscaler's rules, there are none."""

    def __init__(self, cluster_state: ClusterState) -> None:
        self._state = cluster_state
        groups = (state.group for state in cluster_state.groups.values())
        self.exist = cluster_state.settings.protect_workloads and any(each.listed.template.spot for each in groups)

    def of(self, group: Group, zone: str) -> Pool | None:
        template = group.listed.template
        if not (self.exist and template.spot):
            return None
        return Pool(group.name if template.mixed else group.instance_type or group.name, zone)

    def of_node(self, name: str) -> Pool | None:
        member = self._state.members.get(name)
        return self.of(member.group, self._state.cluster.nodes[name].labels.get(ZONE, "")) if member else None

    def markup(self, group: Group) -> float:
        """What its price is multiplied by when groups are compared."""
        return 1 + group.interruption_rate if self.exist else 1

    def why_avoided(self, pool: Pool | None, *, to_save: bool = False) -> str | None:
        shortage = self._shortages.get(pool) if pool else None
        if shortage is None:
            return None
        until = shortage.at + (_UNPROVED_SECONDS if to_save else shortage.seconds)
        if not self._state.clock.before(until):
            return None
        return f"{shortage.what} at {format_time(shortage.at)}, and is avoided until {format_time(until)}"

    def any_avoided(self) -> bool:
        return self.exist and any(map(self.why_avoided, self._shortages))

    @cached_property
    def _shortages(self) -> dict[Pool | None, _Shortage]:
        """The latest of each pool."""
        return dict(sorted(self._every_shortage(), key=lambda each: each[1]))

    def _every_shortage(self) -> Iterator[tuple[Pool | None, _Shortage]]:
        state = self._state
        for reclaim in state.history.reclaims:
            group = state.groups.get(reclaim.group)
            pool = self.of(group.group, reclaim.zone) if group else None
            # A group that is gone may be made again, and one of mixed types shares its pools with others.
            if pool or group is None:
                yield pool, _Shortage(reclaim.at, "lost a node")
                yield Pool(reclaim.instance_type, reclaim.zone), _Shortage(reclaim.at, "lost a node")
        for name, standing in state.notices.items():
            for kind, notice in standing.items():
                if notice.reclaim:
                    what = "lost a node" if kind is NoticeKind.INTERRUPTION else "was said to be at risk"
                    yield self.of_node(name), _Shortage(notice.at, what)
        for name, backoff in state.history.backoffs.items():
            # Some providers cannot tell an empty pool from any other failure.
            seconds = min(backoff.until - backoff.failed_at, _AVOIDED_SECONDS)
            for zone in state.groups[name].launch_zones if name in state.groups else ():
                yield self.of(state.groups[name].group, zone), _Shortage(backoff.failed_at, "failed a launch", seconds)
