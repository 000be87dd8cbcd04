"""Where too many nodes are unready: in the cluster, in a zone, or in a group."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping
from typing import NamedTuple

from trimtab.clusterstate.readiness import NodeState
from trimtab.model.cluster.nodes import ZONE, Node
from trimtab.model.groups import Group
from trimtab.model.settings import Settings


class GroupHealth(NamedTuple):
    # Why it must not grow.
    trouble: str | None
    # By zone, why its new nodes had better go elsewhere.
    shunned: dict[str, str]


def too_many(unready: int, total: int, settings: Settings) -> bool:
    return unready > settings.ok_total_unready_count and unready * 100 > settings.max_total_unready_percentage * total


class ClusterHealth:
    def __init__(self, nodes: Iterable[Node], states: Mapping[str, NodeState], settings: Settings) -> None:
        self._states, self._settings = states, settings
        self._failing = {
            zone: f"is in zone {zone}, where {tally[NodeState.UNREADY]} of {tally.total()} nodes are not ready"
            for zone, tally in self._by_zone(nodes).items()
            if zone and self._is_failing(tally)
        }

    def of(self, group: Group, listed_zones: Collection[str], nodes: Iterable[Node]) -> GroupHealth:
        """A failed zone is not held against a group that has others, nor against one whose nodes there are well."""
        own = self._by_zone(nodes)
        zones = set(listed_zones or own) or {group.estimate.labels.get(ZONE, "")}
        shunned = {
            zone: why
            for zone, why in self._failing.items()
            if zone in zones and own[zone][NodeState.READY] <= own[zone][NodeState.UNREADY]
        }
        excused = shunned if zones - shunned.keys() else {}
        tally = sum((each for zone, each in own.items() if zone not in excused), Counter[NodeState]())
        unready, total = tally[NodeState.UNREADY], tally.total()
        trouble = f"is unhealthy: {unready} of its {total} nodes are not ready"
        return GroupHealth(trouble if too_many(unready, total, self._settings) else None, shunned)

    def in_failing_zone(self, node: Node) -> str | None:
        """Completes "the node ..."."""
        return self._failing.get(node.labels.get(ZONE, ""))

    def _is_failing(self, tally: Counter[NodeState]) -> bool:
        # One node can fail by itself. Several, with none left, point to their zone however small it is.
        all_lost = tally[NodeState.UNREADY] > 1 and not tally[NodeState.READY]
        return all_lost or too_many(tally[NodeState.UNREADY], tally.total(), self._settings)

    def _by_zone(self, nodes: Iterable[Node]) -> dict[str, Counter[NodeState]]:
        tallies: dict[str, Counter[NodeState]] = defaultdict(Counter)
        for node in nodes:
            tallies[node.labels.get(ZONE, "")][self._states[node.name]] += 1
        return tallies
