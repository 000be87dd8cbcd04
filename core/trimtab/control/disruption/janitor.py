"""Lifts marks that no work in progress accounts for, and keeps Cluster Autoscaler's soft taint on unneeded nodes."""

import asyncio
from collections.abc import Callable
from dataclasses import dataclass

from trimtab.clusterstate.membership import Member, members
from trimtab.control.context import LoopContext
from trimtab.control.disruption.removing import Remover
from trimtab.control.loop_events import MarksLifted
from trimtab.control.provisioning.steering import Steering
from trimtab.control.state.group_cache import GroupCache
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import Marks, Node
from trimtab.model.cluster.view import Cluster
from trimtab.model.groups import InstanceState
from trimtab.model.plan import Plan
from trimtab.model.policy import Reason

_RETRY_SECONDS = 5
_OURS = (marks.TO_BE_DELETED, marks.RESERVED)


@dataclass
class Janitor:
    _context: LoopContext
    _group_cache: GroupCache
    _steering: Steering
    _remover: Remover

    def __post_init__(self) -> None:
        self._nodes: object = None
        self._marked: list[Node] = []
        self._busy: set[str] = set()
        self._set_aside: frozenset[str] = frozenset()
        self._turns = asyncio.Semaphore(8)

    def sweep(self, view: Cluster) -> None:
        self._remover.surges.sweep(view)
        if view.nodes is not self._nodes:
            self._nodes, self._marked = view.nodes, _marked(view)
        stray = {
            node.name: node for node in self._marked if node.name not in self._busy and self._has_stray_marks(node)
        }
        found = members(self._group_cache.groups(), stray) if stray else {}
        for name, node in stray.items():
            removal = marks.record_in(node.marks, marks.REMOVAL)
            member = found.get(name)
            if removal and _is_committed(node.marks, member) and name not in self._remover.departing:
                self._remover.resume(name, member, removal)
            elif self._lifted(name, member)(node.marks) != node.marks:
                self._edit(name, self._lifted(name, member), announce=marks.has_taint(node.marks, marks.TO_BE_DELETED))

    def sync_soft_taints(self, plan: Plan) -> None:
        view = self._context.cluster.view()
        most, now = self._context.settings.max_bulk_soft_taint_count, self._context.now()
        tainted = {name for name in plan.node_prices if (n := view.nodes.get(name)) and n.taints and _is_candidate(n)}
        settled = self._busy | self._remover.departing.keys() | {n.name for n in self._marked}
        # While pods are being moved, a plan only guesses where buffers' room will be. The moves count on where it was.
        steered = self._remover.reserved
        self._set_aside = plan.set_aside | self._set_aside if steered else plan.set_aside
        set_aside = (self._set_aside & plan.node_prices.keys()) - steered
        wanted = plan.unneeded | plan.finishing | set_aside if most else frozenset()
        changes = [*sorted(tainted - wanted - settled), *sorted(wanted - tainted - settled)]
        for name in changes[: most or len(changes)]:
            if name in tainted:
                self._edit(name, lambda current: marks.untainted(current, marks.DELETION_CANDIDATE))
            else:
                self._edit(name, lambda current: marks.softly_tainted(current, marks.DELETION_CANDIDATE, now))

    async def lift_all(self) -> None:
        """On the way out. An interrupted node is left as it is, for the next leader to go on with."""
        interrupted = self._remover.interrupted
        marked = [node for node in _marked(self._context.cluster.view()) if node.name not in interrupted]
        edits = (self._context.try_edit(node.name, marks.undone) for node in marked)
        await asyncio.gather(self._remover.surges.undo_all(but_on=interrupted), *edits)

    def _has_stray_marks(self, node: Node) -> bool:
        if marks.HOLD in node.annotations and node.name not in self._steering.holding:
            return True
        if marks.has_taint(node.marks, marks.RESERVED) and node.name not in self._remover.reserved:
            return True
        leaving = marks.REMOVAL in node.annotations or marks.has_taint(node.marks, marks.TO_BE_DELETED)
        return leaving and node.name not in self._remover.departing

    def _lifted(self, name: str, member: Member | None) -> Callable[[Marks], Marks]:
        def lift(current: Marks) -> Marks:
            if name not in self._steering.holding:
                current = marks.released(current)
            if name not in self._remover.reserved:
                current = marks.untainted(current, marks.RESERVED)
            if name in self._remover.departing or (member and member.instance.state is InstanceState.DELETING):
                return current
            if marks.REMOVAL in current.annotations:
                return current if _is_committed(current, member) else marks.staying(current)
            if member and not member.group.listed.unknown and marks.has_taint(current, marks.TO_BE_DELETED):
                # Cluster Autoscaler's own. It records nothing, and takes the cordon to be its own if it would set one.
                current = marks.staying(current)
                return marks.uncordoned(current) if self._context.settings.cordon_node_before_terminating else current
            return current

        return lift

    def _edit(self, name: str, edit: Callable[[Marks], Marks], *, announce: bool = False) -> None:
        async def work() -> None:
            try:
                async with self._turns:
                    edited = await self._context.try_edit(name, edit)
                if not edited:
                    await asyncio.sleep(_RETRY_SECONDS)
                elif announce:
                    self._context.report(MarksLifted(node=name))
            finally:
                self._busy.discard(name)
                self._context.wake()

        self._busy.add(name)
        self._context.spawn(work())


def _marked(view: Cluster) -> list[Node]:
    found = (
        node
        for node in view.nodes.values()
        if marks.HOLD in node.annotations
        or marks.REMOVAL in node.annotations
        or any(t.key in _OURS for t in node.taints)
    )
    return sorted(found, key=lambda node: node.name)


def _is_committed(current: Marks, member: Member | None) -> bool:
    """Whether the node must not return to service. An interrupted one may only if its instance is seen to run on."""
    record = marks.record_in(current, marks.REMOVAL)
    if record and record.reason == Reason.INTERRUPTED:
        return member is None or member.group.listed.unknown is not None
    return marks.is_drained(current)


def _is_candidate(node: Node) -> bool:
    return marks.has_taint(node.marks, marks.DELETION_CANDIDATE)
