"""Which pods a selector picks, and which rows they are on, found through label indexes."""

from array import array
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from functools import cached_property

import numpy as np

from trimtab.model.cluster.pods import Pod, PodShape, PodTerm
from trimtab.model.cluster.selectors import Requirement, Selector
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.table import Integers

Label = tuple[str, str]


def selects(term: PodTerm, shape: PodShape, cluster: Cluster) -> bool:
    if term.selector is None or not term.selector.matches(shape.labels):
        return False
    if shape.namespace in term.namespaces:
        return True
    if term.namespace_selector is None:
        return False
    namespace = cluster.namespaces.get(shape.namespace)
    # The API server gives every namespace this label, so it is known even where the object is not.
    labels = namespace.labels if namespace else {"kubernetes.io/metadata.name": shape.namespace}
    return term.namespace_selector.matches(labels)


def narrowest(selector: Selector) -> Requirement | None:
    """A requirement that an index by label can answer."""
    return min((r for r in selector.requirements if r.operator == "In"), key=lambda r: len(r.values), default=None)


class TermIndex:
    """Finds the terms that select a pod without trying them all."""

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self._by_label: dict[Label | None, dict[PodTerm, None]] = defaultdict(dict)

    def add(self, term: PodTerm) -> None:
        if term.selector is not None:
            requirement = narrowest(term.selector)
            for label in [(requirement.key, value) for value in requirement.values] if requirement else [None]:
                self._by_label[label][term] = None

    def selecting(self, shape: PodShape) -> list[PodTerm]:
        labels: list[Label | None] = [None, *shape.labels.items()]
        candidates = (term for label in labels for term in self._by_label.get(label, ()))
        return [term for term in candidates if selects(term, shape, self._cluster)]


class _CountsByRow:
    """Sparse, since most shapes are on few nodes, but in arrays, since one may be on thousands."""

    def __init__(self) -> None:
        self.rows, self.counts = array("q"), array("q")
        self._places: dict[int, int] = {}

    def add(self, row: int, change: int) -> None:
        if row in self._places:
            self.counts[self._places[row]] += change
        else:
            self._places[row] = len(self.rows)
            self.rows.append(row)
            self.counts.append(change)


class Census:
    """The cluster's bound pods, with a layout's changes laid over them."""

    def __init__(self, cluster: Cluster, rows: Mapping[str, int]) -> None:
        self._cluster = cluster
        self._rows = rows
        # By shape and whether terminating, which topology spread does not count.
        self._counts: dict[PodShape, tuple[_CountsByRow, _CountsByRow]] = {}
        self._new_shapes: dict[PodShape, None] = {}
        self._new_by_label: dict[Label, list[PodShape]] = defaultdict(list)
        self._bound_matches: dict[PodTerm, list[PodShape]] = {}

    def count(self, pod: Pod, row: int, change: int) -> None:
        shape = pod.shape
        if shape not in self._cluster.bound and shape not in self._new_shapes:
            self._new_shapes[shape] = None
            for label in shape.labels.items():
                self._new_by_label[label].append(shape)
            self._note_repeller(shape, *self._repellers)
        self._rows_of(shape)[pod.deleted is not None].add(row, change)

    def shapes(self, term: PodTerm) -> list[PodShape]:
        if term.selector is None:
            return []
        requirement = narrowest(term.selector)
        if term not in self._bound_matches:
            self._bound_matches[term] = self._selected(term, self._bound_candidates(term, requirement))
        new: Iterable[PodShape] = self._new_shapes
        if requirement:
            new = (s for value in set(requirement.values) for s in self._new_by_label.get((requirement.key, value), ()))
        return self._bound_matches[term] + self._selected(term, new)

    def by_row(self, shapes: Iterable[PodShape], *, terminating: bool) -> tuple[Integers, Integers]:
        """Rows, which may repeat, and how many pods of these shapes each has."""
        rows, counts = array("q"), array("q")
        for shape in shapes:
            for counter in self._rows_of(shape)[: 1 + terminating]:
                rows += counter.rows
                counts += counter.counts
        return np.frombuffer(rows, np.int64), np.frombuffer(counts, np.int64)

    def repelling(self, shape: PodShape) -> Iterator[tuple[PodTerm, list[PodShape]]]:
        """Other pods' anti-affinity terms that select this shape, each with the shapes that have it."""
        index, owners = self._repellers
        return ((term, owners[term]) for term in index.selecting(shape))

    @cached_property
    def _repellers(self) -> tuple[TermIndex, dict[PodTerm, list[PodShape]]]:
        index = TermIndex(self._cluster)
        owners: dict[PodTerm, list[PodShape]] = defaultdict(list)
        for shape in self._cluster.repelling:
            self._note_repeller(shape, index, owners)
        return index, owners

    @staticmethod
    def _note_repeller(shape: PodShape, index: TermIndex, owners: dict[PodTerm, list[PodShape]]) -> None:
        for term in shape.anti_affinity:
            index.add(term)
            owners[term].append(shape)

    def _bound_candidates(self, term: PodTerm, requirement: Requirement | None) -> Iterable[PodShape]:
        if requirement is None:
            return self._cluster.bound
        namespaces = set(term.namespaces if term.namespace_selector is None else self._namespaces)
        keys = ((namespace, requirement.key, value) for namespace in namespaces for value in set(requirement.values))
        return (shape for key in keys for shape in self._cluster.shapes_by_label.get(key, ()))

    @cached_property
    def _namespaces(self) -> set[str]:
        return {shape.namespace for shape in self._cluster.bound}

    def _selected(self, term: PodTerm, shapes: Iterable[PodShape]) -> list[PodShape]:
        return [shape for shape in shapes if selects(term, shape, self._cluster)]

    def _rows_of(self, shape: PodShape) -> tuple[_CountsByRow, _CountsByRow]:
        if shape not in self._counts:
            counters = self._counts[shape] = (_CountsByRow(), _CountsByRow())
            for pod in self._cluster.bound.get(shape, ()):
                if pod.node and pod.node in self._rows:
                    counters[pod.deleted is not None].add(self._rows[pod.node], 1)
        return self._counts[shape]
