"""The raw values that kube-scheduler's scores for a pod's preferences are made from. Each has one entry a row."""

from collections import defaultdict
from collections.abc import Collection, Iterator
from functools import cached_property

import numpy as np

from trimtab.model.cluster.nodes import Node, Taint
from trimtab.model.cluster.pods import PodShape, PodTerm
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.census import Census, TermIndex
from trimtab.scheduling.table import Integers, Mask, NodeTable


class Scores:
    def __init__(self, cluster: Cluster, table: NodeTable, census: Census) -> None:
        self._cluster, self._table, self._census = cluster, table, census

    def soft_taints(self, shape: PodShape, ignoring: Collection[str] = ()) -> Integers:
        """How many PreferNoSchedule taints the pod does not tolerate."""
        column = self._table.coded("soft taints", _soft_taints)
        by_value = [
            sum(taint.key not in ignoring and not any(t.tolerates(taint) for t in shape.tolerations) for taint in each)
            for each in column.code_of
        ]
        return np.array(by_value, np.int64)[column.codes]

    def node_affinity(self, shape: PodShape) -> Integers:
        """The summed weights of the preferred terms that match."""
        summed = np.zeros(len(self._table), np.int64)
        for weight, term in shape.soft.node_affinity:
            summed += weight * self._table.matching([term])
        return summed

    def pod_affinity(self, shape: PodShape) -> Iterator[tuple[int, str, list[PodShape]]]:
        """The pod's preferred terms, and running pods' that select it: a weight, a topology key and the other pods."""
        for weight, term in shape.soft.pod_affinity:
            yield weight, term.topology_key, self._census.shapes(term)
        index, owners = self._minding
        for term in index.selecting(shape) if owners else ():
            for weight, shapes in owners[term].items():
                yield weight, term.topology_key, shapes

    def neighbours(self, key: str, shapes: Collection[PodShape], present: Mask) -> Integers:
        """How many pods of these shapes are in each row's domain."""
        column, keyed = self._table.label(key), self._table.has_label(key)
        rows, counts = self._census.by_row(shapes, terminating=False)
        summed = np.bincount(column.codes[rows], counts * present[rows], len(column.code_of))
        return np.asarray(summed[column.codes] * keyed, np.int64)

    def selected_by(self, term: PodTerm) -> list[PodShape]:
        return self._census.shapes(term)

    @cached_property
    def _minding(self) -> tuple[TermIndex, dict[PodTerm, dict[int, list[PodShape]]]]:
        index = TermIndex(self._cluster)
        owners: dict[PodTerm, dict[int, list[PodShape]]] = defaultdict(lambda: defaultdict(list))
        for shape in self._cluster.bound:
            for weight, term in shape.soft.pod_affinity:
                index.add(term)
                owners[term][weight].append(shape)
        return index, owners


def _soft_taints(node: Node) -> tuple[Taint, ...]:
    return tuple(taint for taint in node.taints if taint.effect == "PreferNoSchedule")
