"""The filters that count pods by topology domain: affinity, anti-affinity and spread."""

from collections.abc import Iterable, Iterator, Sequence

import numpy as np

from trimtab.model.cluster.pods import PodShape, PodTerm, Spread
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.census import Census, selects
from trimtab.scheduling.node_filter import selected, tolerated
from trimtab.scheduling.table import Integers, Mask, NodeTable, Verdict


def counted_by(spread: Spread, shape: PodShape) -> PodTerm:
    """The pods that a spread constraint counts. Unlike in affinity, an empty selector counts none."""
    selector = spread.selector if spread.selector and spread.selector.requirements else None
    return PodTerm(spread.topology_key, selector, (shape.namespace,))


class Topology:
    """A row that is not `present` is judged as if it alone were added."""

    def __init__(self, cluster: Cluster, table: NodeTable, census: Census) -> None:
        self._cluster, self._table, self._census = cluster, table, census

    def affinity(self, shape: PodShape, present: Mask) -> Iterator[Verdict]:
        for term in shape.anti_affinity:
            yield self._apart(term, self._census.shapes(term), present, "the pod's anti-affinity")
        for term, owners in self._census.repelling(shape):
            yield self._apart(term, owners, present, "the anti-affinity of a pod there")
        if shape.affinity:
            yield from self._together(shape, present)

    def has_affinities(self, shape: PodShape, present: Mask) -> bool:
        """Whether the pod has terms of its own, or another pod's keep it out of some domain."""
        repelled = (self._near(term.topology_key, owners, present)[1] for term, owners in self._census.repelling(shape))
        return bool(shape.affinity or shape.anti_affinity) or any(repelled)

    def spread(self, shape: PodShape, present: Mask, closed: Mask, nominees: Sequence[int] = ()) -> Iterator[Verdict]:
        """`nominees` has the row of each nominated pod of the shape's namespace that was placed."""
        for spread in shape.spread:
            yield self._has_key(spread.topology_key, "topology spread")
            yield self._within_skew(spread, shape, present & self.eligible(spread, shape, closed), nominees)

    def eligible(self, spread: Spread, shape: PodShape, closed: Mask) -> Mask:
        rows = self._table.everywhere()
        for other in shape.spread:
            rows &= self._table.has_label(other.topology_key)
        if spread.honor_affinity:
            rows &= selected(self._table, shape)
        if spread.honor_taints:
            rows &= tolerated(self._table, shape, cordons=False) & ~closed
        return rows

    def spread_counts(self, spread: Spread, shape: PodShape, counted: Mask) -> tuple[Integers, Mask]:
        """By code of the topology key: the pods on the counted rows, and whether there is such a row."""
        column = self._table.label(spread.topology_key)
        rows, counts = self._census.by_row(self._census.shapes(counted_by(spread, shape)), terminating=False)
        is_domain = np.zeros(len(column.code_of), np.bool_)
        is_domain[column.codes[counted]] = True
        return self._by_domain(spread.topology_key, rows, counts, counted), is_domain

    def _within_skew(self, spread: Spread, shape: PodShape, counted: Mask, nominees: Sequence[int]) -> Verdict:
        key = spread.topology_key
        counts, is_domain = self.spread_counts(spread, shape, counted)
        if nominees and spread.selector and not spread.selector.requirements:
            # An empty selector counts no bound pod, but the scheduler lets it count nominated ones.
            counts += self._by_domain(key, np.array(nominees), np.ones(len(nominees), np.int64), counted)
        fewest = int(counts[is_domain].min()) if is_domain.sum() >= max(spread.min_domains, 1) else 0
        itself = spread.selector is not None and spread.selector.matches(shape.labels)
        skew = counts[self._table.label(key).codes] + itself - fewest

        def explain(row: int) -> str:
            domain = self._table.nodes[row].labels[key]
            return (
                f"would skew the pod's topology spread by {skew[row]} in {key}={domain}; maxSkew is {spread.max_skew}"
            )

        return Verdict(skew <= spread.max_skew, explain)

    def _apart(self, term: PodTerm, shapes: Iterable[PodShape], present: Mask, whose: str) -> Verdict:
        key = term.topology_key
        return Verdict(
            ~self._near(key, shapes, present)[0],
            lambda row: f"is ruled out by {whose} ({term.selector}) in {key}={self._table.nodes[row].labels[key]}",
        )

    def _together(self, shape: PodShape, present: Mask) -> Iterator[Verdict]:
        first, *others = terms = shape.affinity
        shapes = [s for s in self._census.shapes(first) if all(selects(term, s, self._cluster) for term in others)]
        found = [self._near(term.topology_key, shapes, present) for term in terms]
        is_first = not any(anywhere for _, anywhere in found) and all(selects(t, shape, self._cluster) for t in terms)
        for term, (near, _) in zip(terms, found, strict=True):
            yield self._has_key(term.topology_key, "affinity")
            if not is_first:
                yield _constant(near, f"has no pod with {term.selector} in its {term.topology_key}, as affinity asks")

    def _near(self, key: str, shapes: Iterable[PodShape], present: Mask) -> tuple[Mask, bool]:
        """Rows whose domain holds a pod of these shapes, and whether any domain of the cluster does."""
        rows, counts = self._census.by_row(shapes, terminating=True)
        keyed = self._table.has_label(key)
        in_domain = self._by_domain(key, rows, counts, present & keyed)
        near = in_domain[self._table.label(key).codes] > 0
        near[rows[counts != 0]] = True
        return near & keyed, bool(in_domain.any())

    def _by_domain(self, key: str, rows: Integers, counts: Integers, counted: Mask) -> Integers:
        column = self._table.label(key)
        summed = np.zeros(len(column.code_of), np.int64)
        np.add.at(summed, column.codes[rows], counted[rows] * counts)
        return summed

    def _has_key(self, key: str, rule: str) -> Verdict:
        return _constant(self._table.has_label(key), f"has no label {key}, which the pod's {rule} needs")


def _constant(passes: Mask, reason: str) -> Verdict:
    return Verdict(passes, lambda _: reason)
