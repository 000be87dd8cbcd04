"""Shares pods out among zones and other topology domains before packing, so that any packing keeps their rules."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from trimtab.model.cluster.nodes import HOSTNAME, Node
from trimtab.model.cluster.pods import PodTerm, Spread
from trimtab.planning.placement.equivalence import EquivalentPods
from trimtab.scheduling.layout import Layout
from trimtab.scheduling.topology import counted_by

# A value for each topology key that a kind's rules name; None where a node lacks the label.
Cell = tuple[str | None, ...]


def domain_keys(kind: EquivalentPods) -> list[str]:
    terms: list[PodTerm | Spread] = [*kind.shape.spread, *kind.shape.anti_affinity, *kind.counted_in]
    return sorted({term.topology_key for term in terms} - {HOSTNAME})


def cell_of(node: Node, keys: Sequence[str]) -> Cell:
    return tuple(node.labels.get(key) for key in keys)


class Quotas:
    """Follows the scheduler's rules pod by pod, always choosing the emptiest domain."""

    def __init__(self, layout: Layout) -> None:
        self._layout = layout
        self._counted: dict[PodTerm, Counter[str | None]] = defaultdict(Counter)
        self._repelling: dict[PodTerm, Counter[str | None]] = defaultdict(Counter)
        self._given: Counter[Cell] = Counter()

    def share_out(self, kind: EquivalentPods, cells: Sequence[Cell], homes: Mapping[Cell, int]) -> Counter[Cell]:
        """How many of the kind's pods go to each cell. On a tie, pods stay in the cells that are their `homes`."""
        keys = domain_keys(kind)
        spreads = [spread for spread in kind.shape.spread if spread.topology_key in keys]
        existing = [
            self._existing(kind, spread, {c[keys.index(spread.topology_key)] for c in cells}) for spread in spreads
        ]
        quotas: Counter[Cell] = Counter()
        for _ in kind.pods:
            skews = [self._skews(kind, spread, counts) for spread, counts in zip(spreads, existing, strict=True)]
            ranked = []
            for index, cell in enumerate(cells):
                place = dict(zip(keys, cell, strict=True))
                skew = [by_domain[place[spread.topology_key]] for spread, by_domain in zip(spreads, skews, strict=True)]
                if all(s <= spread.max_skew for s, spread in zip(skew, spreads, strict=True)) and self._apart(
                    kind, place
                ):
                    ranked.append((sum(skew), quotas[cell] >= homes.get(cell, 0), self._given[cell], index))
            if not ranked:
                break
            cell = cells[min(ranked)[-1]]
            quotas[cell] += 1
            self._note(kind, dict(zip(keys, cell, strict=True)))
            self._given[cell] += sum(kind.shape.requests.values())
        return quotas

    def _existing(self, kind: EquivalentPods, spread: Spread, offered: set[str | None]) -> dict[str | None, int]:
        """The count in each domain that the cluster has or is about to have."""
        layout = self._layout
        counted = layout.present & layout.topology.eligible(spread, kind.shape, layout.closed)
        counts, is_domain = layout.topology.spread_counts(spread, kind.shape, counted)
        domains = layout.table.label(spread.topology_key).code_of.items()
        return {domain: int(counts[code]) for domain, code in domains if is_domain[code] or domain in offered}

    def _skews(self, kind: EquivalentPods, spread: Spread, existing: dict[str | None, int]) -> dict[str | None, int]:
        term = counted_by(spread, kind.shape)
        counts = {domain: count + self._counted[term][domain] for domain, count in existing.items()}
        fewest = min(counts.values(), default=0) if len(counts) >= spread.min_domains else 0
        return {domain: count + (term in kind.counted_in) - fewest for domain, count in counts.items()}

    def _apart(self, kind: EquivalentPods, place: dict[str, str | None]) -> bool:
        rivals = [(term, self._counted) for term in kind.shape.anti_affinity]
        rivals += [(term, self._repelling) for term in kind.counted_in]
        return not any((domain := place.get(term.topology_key)) and tally[term][domain] for term, tally in rivals)

    def _note(self, kind: EquivalentPods, place: dict[str, str | None]) -> None:
        for terms, tally in ((kind.counted_in, self._counted), (kind.shape.anti_affinity, self._repelling)):
            for term in terms:
                if term.topology_key in place:
                    tally[term][place[term.topology_key]] += 1
