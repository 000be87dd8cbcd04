"""Shrinking a group whose cloud evens out its zones, and would answer an uneven removal by terminating a busy node."""

import copy
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator

from trimtab.clusterstate.readiness import NodeState
from trimtab.clusterstate.state import ClusterState
from trimtab.model.groups import InstanceState, NodeGroup
from trimtab.model.plan import Cause, Kept
from trimtab.model.policy import Reason
from trimtab.planning.disruption.candidates import Candidate

# A node that goes for any other reason must go wherever it is, and its provider has it replaced in its zone.
_OPTIONAL = (Reason.EMPTY, Reason.UNDERUTILIZED)

_Place = tuple[str, str]


def zone_sizes(group: NodeGroup) -> Counter[str]:
    """Instances in each of the zones that the cloud keeps level. Empty if it keeps none so."""
    zones = group.template.zones if group.levels_zones else ()
    return Counter(i.zone for i in group.instances if i.zone in zones and i.state is not InstanceState.DELETING)


class ZoneLevels:
    """Drains end in any order, and any may fail. So each of a group's fullest zones gives one node at a time.

    The nodes in `ignoring` are leaving, but do not count as such until they are given to `start`.
    """

    def __init__(self, cluster_state: ClusterState, ignoring: Collection[str] = ()) -> None:
        self._members = cluster_state.members
        self._sizes = {name: zone_sizes(state.group.listed) for name, state in cluster_state.groups.items()}
        self._going = Counter(
            self._place(name)
            for name, (group, instance) in cluster_state.members.items()
            if group.listed.levels_zones and cluster_state.states[name] is NodeState.LEAVING
            if instance.state is not InstanceState.DELETING and name not in ignoring
        )
        # Nodes that are unneeded, and wait for their time or their turn.
        self._set_aside = Counter[_Place]()

    def copy(self) -> "ZoneLevels":
        twin = copy.copy(self)
        twin._going, twin._set_aside = self._going.copy(), self._set_aside.copy()
        return twin

    def refusal(self, node: str, reason: Reason) -> Kept | None:
        """Why its removal cannot start now."""
        group, zone = place = self._place(node)
        sizes = self._sizes[group]
        if reason not in _OPTIONAL or zone not in sizes or sizes[zone] - self._going[place] >= max(sizes.values()):
            return None
        message = f"it waits its turn: group {group} shrinks by one node in each of its fullest zones at a time"
        return self.shortfall(node, reason) or Kept(Cause.WAITING, message)

    def shortfall(self, node: str, reason: Reason) -> Kept | None:
        """Why it could not go even after the nodes that are going or set aside."""
        group, zone = self._place(node)
        sizes = self._sizes[group]
        left = {each: size - self._going[group, each] - self._set_aside[group, each] for each, size in sizes.items()}
        if reason not in _OPTIONAL or zone not in left or left[zone] >= max(left.values()):
            return None
        message = f"without it zone {zone} would be short, and the cloud would replace a node of {group} in another"
        return Kept(Cause.GROUP, message, f"Zone rebalancing in group {group}", "use a group for each zone")

    def start(self, node: str) -> None:
        self._going[self._place(node)] += 1

    def set_aside(self, node: str) -> None:
        self._set_aside[self._place(node)] += 1

    def in_turn(self, candidates: Iterable[Candidate]) -> Iterator[Candidate]:
        """In order, except that one whose zone is short is put off until the caller has taken enough from the rest."""
        put_off: dict[str, dict[str, deque[Candidate]]] = defaultdict(lambda: defaultdict(deque))
        for candidate in candidates:
            group, zone = self._place(candidate.name)
            if self.shortfall(candidate.name, candidate.reason):
                put_off[group][zone].append(candidate)
                continue
            yield candidate
            queues = put_off[group].values()
            while due := next((q for q in queues if q and not self.shortfall(q[0].name, q[0].reason)), None):
                yield due.popleft()
        yield from (candidate for zones in put_off.values() for queue in zones.values() for candidate in queue)

    def _place(self, node: str) -> _Place:
        group, instance = self._members[node]
        return group.name, instance.zone
