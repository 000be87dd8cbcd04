"""Watches for notices between decisions, so that an interruption waits for no scan."""

import math
from collections.abc import Collection, Mapping
from typing import TypeVar

from msgspec.structs import replace

from trimtab.clusterstate.membership import Member, members
from trimtab.clusterstate.notices import NoticeReader, Standing
from trimtab.control.context import LoopContext
from trimtab.control.loop_events import MessageIgnored, NoticeSeen
from trimtab.control.state.group_cache import GroupCache
from trimtab.control.state.leftovers import Leftovers
from trimtab.control.state.store import StateStore
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import INSTANCE_TYPE, ZONE, Node
from trimtab.model.groups import InstanceState
from trimtab.model.notices import Notice, NoticeKind
from trimtab.model.policy import Reason
from trimtab.model.snapshot import Reclaim

T = TypeVar("T")


class NoticeTracker:
    def __init__(self, context: LoopContext, group_cache: GroupCache, store: StateStore) -> None:
        self._context, self._group_cache, self._store = context, group_cache, store
        # By instance id, what a queue has said and no node records yet. Replaced whole, never changed in place.
        self.queued: dict[str, tuple[Notice, ...]] = {}
        self.members: dict[str, Member] = {}
        self.standing: dict[str, Standing] = {}
        # See Timers.signals_seen.
        self.seen: dict[str, dict[str, float]] = {}
        # Changed in place, since the removals share it.
        self.interrupted: dict[str, Reason] = {}
        self.reader = NoticeReader(context.settings, context.now(), self._before, {}, {})
        self._leftovers = Leftovers(context.cluster.view().nodes, store.state.clean_signals)
        self._nodes: Mapping[str, Node] = {}
        self._read: tuple[object, ...] = (None,) * 3
        self._outdated_at = 0.0

    def interruption(self, node: str) -> Notice | None:
        return self.standing[node][NoticeKind.INTERRUPTION] if node in self.interrupted else None

    def was_removed(self, name: str) -> bool:
        """Whether it is going because trimtab drained it and said so."""
        node, member = self._nodes[name], self.members[name]
        return member.instance.state is InstanceState.DELETING and marks.is_drained(node.marks)

    def watch(self) -> None:
        context, nodes, groups = self._context, self._context.cluster.view().nodes, self._group_cache.groups()
        sources = groups, self.queued, context.settings
        current = context.now() < self._outdated_at and all(a is b for a, b in zip(sources, self._read, strict=True))
        if current and nodes is self._nodes:
            return
        # Nodes change all the time in a large cluster, so only those that have are read again.
        same = {name for name, node in nodes.items() if self._nodes.get(name) is node} if current else set()
        self._nodes, self._read, self._outdated_at = nodes, sources, self._outdated_at if current else math.inf
        changed = {name: node for name, node in nodes.items() if name not in same}
        seen = self._with_leftovers(keys := self._interruption_keys(), changed)
        self.reader = NoticeReader(context.settings, context.now(), self._before, self.queued, seen)
        found = members(groups, changed)
        earlier, read = self.standing, self.reader.of_nodes(found, nodes)
        self.members = _only(self.members, same) | found
        self.standing = _only(earlier, same) | read
        self.seen = _only(self.seen, same) | self.reader.seen
        self.interrupted.clear()
        self.interrupted |= {n: Reason.INTERRUPTED for n, of in self.standing.items() if NoticeKind.INTERRUPTION in of}
        outlived = (of for name, of in self.seen.items() if name not in self.interrupted)
        self._store.state.clean_signals = sorted(keys.difference(*self._leftovers.found.values(), *outlived))
        for name, standing in read.items():
            for kind, notice in standing.items():
                self._note(nodes[name], notice, earlier[name].get(kind) if name in earlier else None)

    def _interruption_keys(self) -> set[str]:
        settings = self._context.settings
        if not settings.handle_interruptions:
            self._leftovers.forget()
            return set()
        # Every group has those of all the plugins.
        named = next((group.signals for group in self._group_cache.groups() if group.signals), ())
        signals = (each for each in (*named, *settings.interruption_taint) if each.kind is NoticeKind.INTERRUPTION)
        return {signal.taint or signal.label for signal in signals if not signal.condition}

    def _with_leftovers(self, keys: set[str], changed: Collection[str]) -> dict[str, dict[str, float]]:
        """`seen`, in which a leftover is so old that its node has outlived it."""
        for name, key in self._leftovers.watch(keys, self._nodes, changed):
            self._context.report(MessageIgnored(why="leftover", detail=f"node {name} had {key} when it was first seen"))
        found = self._leftovers.found
        return self.seen | {name: self.seen.get(name, {}) | dict.fromkeys(found[name], 0.0) for name in found}

    def _note(self, node: Node, notice: Notice, earlier: Notice | None) -> None:
        if earlier is None and notice.kind is not NoticeKind.UNHEALTHY and not self.was_removed(node.name):
            self._context.report(NoticeSeen(node=node.name, notice=notice))
        if notice.kind is not NoticeKind.INTERRUPTION or notice == earlier:
            return
        self._context.emergency = True
        if notice.reclaim and not (earlier and earlier.reclaim):
            group, instance = self.members[node.name]
            kind = instance.instance_type or node.labels.get(INSTANCE_TYPE, group.instance_type)
            new = Reclaim(at=notice.at, group=group.name, zone=node.labels.get(ZONE, instance.zone), instance_type=kind)
            state = self._store.state
            if not any(replace(old, at=new.at) == new and old.at >= new.at for old in state.reclaims):
                others = (old for old in state.reclaims if replace(old, at=new.at) != new)
                state.reclaims = sorted([*others, new], key=lambda each: each.at)

    def _before(self, moment: float) -> bool:
        if self._context.now() < moment:
            self._outdated_at = min(self._outdated_at, moment)
        return self._context.now() < moment


def _only(by_node: Mapping[str, T], names: Collection[str]) -> dict[str, T]:
    return {name: value for name, value in by_node.items() if name in names}
