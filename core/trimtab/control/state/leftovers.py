"""Tells a taint or label that gives notice now from one that was left on a node at some unknown time."""

from collections.abc import Iterable, Mapping, Set

from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import Node


class Leftovers:
    """Neither has a time, so one is news only if its node is known to have been without it.

    `nodes` are as this leader found them. `clean` are the keys of which the last leader knew no leftover.
    """

    def __init__(self, nodes: Mapping[str, Node], clean: Iterable[str]) -> None:
        self._nodes, self._watched = nodes, set(clean)
        # Keys, by node.
        self.found: dict[str, set[str]] = {}

    def watch(self, keys: Set[str], nodes: Mapping[str, Node], changed: Iterable[str]) -> list[tuple[str, str]]:
        """`keys` are those that stand for an interruption. Returns each new leftover's node and key."""
        self.found = {name: kept for name, old in self.found.items() if (kept := _shown(old, nodes.get(name)))}
        new = [
            (name, key)
            for name in changed
            for key in sorted(_shown(keys, nodes[name]).difference(self.found.get(name, ())))
            if self._is_of_unknown_age(nodes[name], key)
        ]
        for name, key in new:
            self.found.setdefault(name, set()).add(key)
        self._nodes, self._watched = nodes, self._watched | keys
        return new

    def forget(self) -> None:
        """For a time in which no notice is heeded."""
        self._watched = set()

    def _is_of_unknown_age(self, node: Node, key: str) -> bool:
        if key in marks.first_seen_in(node.marks):
            return False
        earlier = self._nodes.get(node.name)
        # One that a node joins with comes from its template, and its replacement would have it too.
        return earlier is None or (key not in self._watched and bool(_shown({key}, earlier)))


def _shown(keys: Set[str], node: Node | None) -> set[str]:
    return {key for key in keys if node and (key in node.labels or marks.has_taint(node.marks, key))}
