"""Choosing which nodes go so that zones of equal price still share the rest. It sets an order, and keeps no node."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Sequence

from trimtab.clusterstate.readiness import NodeState
from trimtab.model.cluster.nodes import ZONE, Node
from trimtab.planning.disruption.candidates import Candidate
from trimtab.planning.disruption.removals import Removals


class EvenZones:
    """A pool is the nodes of one price. Those that are going, or that the plan removes, no longer count."""

    def __init__(self, removals: Removals) -> None:
        state = removals.cluster.state
        going = {each.name for change in removals.changes for each in change.leaving}
        self._sizes: dict[float, Counter[str]] = defaultdict(Counter)
        for name, price in state.prices.items() if state.settings.protect_workloads else ():
            if name not in going and state.states[name] is not NodeState.LEAVING:
                self._sizes[price][_zone(state.cluster.nodes[name])] += 1

    def fullest_first(self, ordered: Sequence[Candidate], settled: Collection[Candidate] = ()) -> list[Candidate]:
        """Each turn in the order stays with its pool, but goes to the first candidate of that pool's fullest zone.

        `settled` ones keep their own turns.
        """
        sizes = {price: counts.copy() for price, counts in self._sizes.items()}
        queues: dict[float, dict[str, deque[int]]] = defaultdict(lambda: defaultdict(deque))
        for turn, each in enumerate(ordered):
            if each not in settled:
                queues[each.price][_zone(each.node)].append(turn)
        result = []
        for each in ordered:
            left = sizes.get(each.price, Counter())
            if each not in settled:
                zones = queues[each.price]
                zone = min((z for z in zones if zones[z]), key=lambda z: (-left[z], zones[z][0]))
                each = ordered[zones[zone].popleft()]
            left[_zone(each.node)] -= 1
            result.append(each)
        return result

    def instead_of(self, leaving: Sequence[Candidate], ordered: Sequence[Candidate]) -> list[Candidate] | None:
        """As many of each pool's candidates, if they would leave its zones more even."""
        staying = [each for each in ordered if each not in leaving]
        other = self.fullest_first([*leaving, *staying])[: len(leaving)]
        return other if self._unevenness(other) < self._unevenness(leaving) else None

    def _unevenness(self, leaving: Sequence[Candidate]) -> int:
        gone = Counter((each.price, _zone(each.node)) for each in leaving)
        left = ([size - gone[price, zone] for zone, size in zones.items()] for price, zones in self._sizes.items())
        return sum(max(max(each) - min(each) - 1, 0) for each in left)


def _zone(node: Node) -> str:
    return node.labels.get(ZONE, "")
