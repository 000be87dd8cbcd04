"""Nodes as rows, and their properties as arrays that are built on first use."""

from collections.abc import Callable, Hashable, Iterable
from typing import Any, Generic, NamedTuple, TypeVar

import numpy as np
from numpy.typing import NDArray

from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.selectors import NodeTerm, Requirement

Mask = NDArray[np.bool_]
Integers = NDArray[np.int64]
T = TypeVar("T")
V = TypeVar("V", bound=Hashable)


class Verdict(NamedTuple):
    """One filter's answer for every row, and its reason for a row that it rejects."""

    passes: Mask
    explain: Callable[[int], str]


class Coded(Generic[V]):
    """A column with few distinct values: `values[codes[row]]` is a row's."""

    def __init__(self, read: Callable[[Node], V]) -> None:
        self.codes: Integers = np.zeros(0, np.int64)
        self.code_of: dict[V, int] = {}
        self._read = read

    @property
    def values(self) -> list[V]:
        return list(self.code_of)

    def catch_up(self, nodes: list[Node]) -> "Coded[V]":
        if len(self.codes) < len(nodes):
            new = [self.code_of.setdefault(self._read(node), len(self.code_of)) for node in nodes[len(self.codes) :]]
            self.codes = np.concatenate([self.codes, new])
        return self

    def where(self, accepts: Callable[[V], bool]) -> Mask:
        return np.fromiter(map(accepts, self.code_of), np.bool_, len(self.code_of))[self.codes]

    def among(self, values: Iterable[V]) -> Mask:
        wanted = np.zeros(len(self.code_of), np.bool_)
        wanted[[self.code_of[value] for value in values if value in self.code_of]] = True
        return wanted[self.codes]


class NodeTable:
    """Rows are only ever appended."""

    def __init__(self, nodes: Iterable[Node]) -> None:
        self.nodes = list(nodes)
        self.rows = {node.name: row for row, node in enumerate(self.nodes)}
        self._coded: dict[Hashable, Coded[Any]] = {}
        self._numbers: dict[Hashable, Integers] = {}
        self._derived: dict[Hashable, Any] = {}

    def __len__(self) -> int:
        return len(self.nodes)

    def append(self, node: Node) -> int:
        self.rows[node.name] = len(self.nodes)
        self.nodes.append(node)
        self._derived.clear()
        return len(self.nodes) - 1

    def everywhere(self) -> Mask:
        return np.ones(len(self), np.bool_)

    def coded(self, name: Hashable, read: Callable[[Node], V]) -> Coded[V]:
        if name not in self._coded:
            self._coded[name] = Coded(read)
        return self._coded[name].catch_up(self.nodes)

    def label(self, key: str) -> Coded[str | None]:
        return self.coded(("label", key), lambda node: node.labels.get(key))

    def define_label(self, key: str, read: Callable[[Node], str]) -> None:
        """Before it is first asked for: a topology key that no node carries."""
        self._coded["label", key] = Coded(read)

    def has_label(self, key: str) -> Mask:
        return self.derived(("has", key), lambda: ~self.label(key).among([None]))

    def numbers(self, name: Hashable, read: Callable[[int], int]) -> Integers:
        column = self._numbers.get(name)
        known = 0 if column is None else len(column)
        if column is None or known < len(self):
            new = np.fromiter(map(read, range(known, len(self))), np.int64)
            column = self._numbers[name] = new if column is None else np.concatenate([column, new])
        return column

    def adjust(self, name: Hashable, row: int, change: int) -> None:
        """Keep a numeric column true. One that has not read this row yet will find the new value by itself."""
        column = self._numbers.get(name)
        if column is not None and row < len(column):
            column[row] += change

    def derived(self, name: Hashable, compute: Callable[[], T]) -> T:
        """A column that depends only on the nodes. Callers must not change it."""
        if name not in self._derived:
            self._derived[name] = compute()
        column: T = self._derived[name]
        return column

    def meeting(self, requirements: Iterable[Requirement]) -> Mask:
        passes = self.everywhere()
        for requirement in requirements:
            passes &= _accepted(self.label(requirement.key), requirement)
        return passes

    def matching(self, terms: Iterable[NodeTerm]) -> Mask:
        """Rows that match any of the terms."""
        passes = ~self.everywhere()
        for term in terms:
            if is_well_formed(term):
                matches = self.meeting(term.labels)
                for field in term.fields:
                    matches &= _accepted(self.coded("name", lambda node: node.name), field)
                passes |= matches
        return passes


def is_well_formed(term: NodeTerm) -> bool:
    fields_valid = all(
        field.key == "metadata.name" and field.operator in ("In", "NotIn") and len(field.values) == 1
        for field in term.fields
    )
    return fields_valid and bool(term.labels or term.fields)


def _accepted(column: Coded[Any], requirement: Requirement) -> Mask:
    return column.among(requirement.values) if requirement.operator == "In" else column.where(requirement.accepts)
