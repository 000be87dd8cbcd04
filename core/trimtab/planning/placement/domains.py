"""Shares pods out among zones and other topology domains before packing, so that any packing keeps their rules."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence

from trimtab.model.cluster.nodes import HOSTNAME, Node
from trimtab.model.cluster.pods import PodTerm, Spread
from trimtab.planning.placement.equivalence import EquivalentPods
from trimtab.scheduling.layout import Layout
from trimtab.scheduling.topology import counted_by

# A value for each topology key that a pod's rules name; None where a node lacks the label.
Cell = tuple[str | None, ...]


def domain_keys(equivalent: EquivalentPods) -> list[str]:
    terms: list[PodTerm | Spread] = [*equivalent.shape.spread, *equivalent.shape.anti_affinity, *equivalent.counted_in]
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

    def share_out(self, equivalent: EquivalentPods, cells: Sequence[Cell], homes: Mapping[Cell, int]) -> Counter[Cell]:
        """How many of these pods go to each cell. On a tie, pods stay in the cells that are their `homes`."""
        keys = domain_keys(equivalent)
        spreads = [spread for spread in equivalent.shape.spread if spread.topology_key in keys]
        existing = [
            self._existing(equivalent, spread, {c[keys.index(spread.topology_key)] for c in cells})
            for spread in spreads
        ]
        quotas: Counter[Cell] = Counter()
        for _ in equivalent.pods:
            skews = [self._skews(equivalent, spread, counts) for spread, counts in zip(spreads, existing, strict=True)]
            ranked = []
            for index, cell in enumerate(cells):
                place = dict(zip(keys, cell, strict=True))
                skew = [by_domain[place[spread.topology_key]] for spread, by_domain in zip(spreads, skews, strict=True)]
                if all(s <= spread.max_skew for s, spread in zip(skew, spreads, strict=True)) and self._apart(
                    equivalent, place
                ):
                    ranked.append((sum(skew), quotas[cell] >= homes.get(cell, 0), self._given[cell], index))
            if not ranked:
                break
            cell = cells[min(ranked)[-1]]
            quotas[cell] += 1
            self._note(equivalent, dict(zip(keys, cell, strict=True)))
            self._given[cell] += sum(equivalent.shape.requests.values())
        return quotas

    def _existing(self, equivalent: EquivalentPods, spread: Spread, offered: set[str | None]) -> dict[str | None, int]:
        """The count in each domain that the cluster has or is about to have."""
        layout = self._layout
        counted = layout.present & layout.topology.eligible(spread, equivalent.shape, layout.closed)
        counts, is_domain = layout.topology.spread_counts(spread, equivalent.shape, counted)
        domains = layout.table.label(spread.topology_key).code_of.items()
        return {domain: int(counts[code]) for domain, code in domains if is_domain[code] or domain in offered}

    def _skews(
        self, equivalent: EquivalentPods, spread: Spread, existing: dict[str | None, int]
    ) -> dict[str | None, int]:
        term = counted_by(spread, equivalent.shape)
        counts = {domain: count + self._counted[term][domain] for domain, count in existing.items()}
        fewest = min(counts.values(), default=0) if len(counts) >= spread.min_domains else 0
        return {domain: count + (term in equivalent.counted_in) - fewest for domain, count in counts.items()}

    def _apart(self, equivalent: EquivalentPods, place: dict[str, str | None]) -> bool:
        rivals = [(term, self._counted) for term in equivalent.shape.anti_affinity]
        rivals += [(term, self._repelling) for term in equivalent.counted_in]
        return not any((domain := place.get(term.topology_key)) and tally[term][domain] for term, tally in rivals)

    def _note(self, equivalent: EquivalentPods, place: dict[str, str | None]) -> None:
        for terms, tally in ((equivalent.counted_in, self._counted), (equivalent.shape.anti_affinity, self._repelling)):
            for term in terms:
                if term.topology_key in place:
                    tally[term][place[term.topology_key]] += 1
