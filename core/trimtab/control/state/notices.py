"""Watches for notices between decisions, so that an interruption waits for no scan."""

import math
from collections.abc import Collection, Mapping
from typing import TypeVar

from msgspec.structs import replace

from trimtab.clusterstate.membership import Member, members
from trimtab.clusterstate.notices import NoticeReader, Standing
from trimtab.control.context import LoopContext
from trimtab.control.loop_events import NoticeSeen
from trimtab.control.state.group_cache import GroupCache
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
        self.reader = NoticeReader(context.settings, context.now(), self._before, self.queued, self.seen)
        found = members(groups, {name: node for name, node in nodes.items() if name not in same})
        earlier, read = self.standing, self.reader.of_nodes(found, nodes)
        self.members = _only(self.members, same) | found
        self.standing = _only(earlier, same) | read
        self.seen = _only(self.seen, same) | self.reader.seen
        self.interrupted.clear()
        self.interrupted |= {n: Reason.INTERRUPTED for n, of in self.standing.items() if NoticeKind.INTERRUPTION in of}
        for name, standing in read.items():
            for kind, notice in standing.items():
                self._note(nodes[name], notice, earlier[name].get(kind) if name in earlier else None)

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
