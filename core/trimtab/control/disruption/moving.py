"""Gets evicted pods' replacements onto the nodes that the plan chose.

A replacement is bound before it could be nominated. So every destination is given a soft taint, and one at a time has
it lifted while the pods meant for it are evicted. The scheduler keeps the last word; after a miss, the rest of the
moves are planned again.
"""

import asyncio
from collections import Counter, defaultdict
from collections.abc import Awaitable, Callable, Hashable, Mapping, Sequence
from functools import partial

from msgspec.structs import replace

from trimtab.clusterstate.state import DecisionTime
from trimtab.control.context import LoopContext
from trimtab.control.disruption.draining import Evictor, why_it_stays
from trimtab.control.disruption.surging import Hold, Surges
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import Marks
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.sizes import Sizes, with_requests
from trimtab.planning.drainability.blockers import Blockers, opts_out
from trimtab.scheduling.layout import Layout

# How long a destination stays open for replacements that are slow to appear, and how long it may be tainted in all.
_BIND_SECONDS = 10
_LONGEST_TAINT = 900
_RETRY_SECONDS = 1
_MOST_REPLANS = 10


class Mover:
    """`replan` takes the moves that remain and returns them mended, less those of nodes that must now stay."""

    def __init__(
        self,
        context: LoopContext,
        evictor: Evictor,
        tainted: set[str],
        replan: Callable[[Mapping[str, str]], Awaitable[Mapping[str, str]]],
        keep_clear: frozenset[str],
    ) -> None:
        self._context, self._evictor, self._tainted, self._replan = context, evictor, tainted, replan
        self._surges, self._keep_clear = evictor.surges, keep_clear
        self._pods: dict[str, Pod] = {}
        self._moves: dict[str, str] = {}
        self._open: str | None = None
        self._ours: set[str] = set()
        self._done = False

    def is_done_with(self, node: str) -> bool:
        return self._done or not any(self._pods[key].node == node for key in self._moves)

    def load(self, pods: Sequence[Pod], moves: Mapping[str, str]) -> None:
        self._pods = {pod.key: pod for pod in pods}
        self._moves = {key: node for key, node in moves.items() if key in self._pods}

    async def run(self) -> None:
        """Pods that cannot be moved this way are left to their nodes' drains."""
        context = self._context
        try:
            await self._move_all(context.now() + _LONGEST_TAINT)
        finally:
            self._done = True
            self._tainted -= self._ours
            context.wake()

    async def _move_all(self, deadline: float) -> None:
        context, replans, progressed = self._context, 0, self._context.now()
        while (
            context.now() < min(deadline, progressed + context.settings.max_pod_eviction_time)
            and not context.removals_stopped()
        ):
            view = context.cluster.view()
            self._refresh(view)
            if not self._moves:
                return
            destination, batch, held_back = self._next_batch(view)
            if batch and await self._move(destination, batch):
                progressed = context.now()
            elif batch or held_back:
                await asyncio.sleep(_RETRY_SECONDS / 4 if held_back and not batch else _RETRY_SECONDS)
            elif (replans := replans + 1) <= _MOST_REPLANS:
                self._moves = {
                    key: node for key, node in (await self._replan(self._moves)).items() if key in self._moves
                }
            else:
                return
            context.wake()

    def _refresh(self, view: Cluster) -> None:
        """A pod or node that may no longer be evicted is left to the drain, which will not evict it either."""
        context, uids = self._context, {self._pods[key].uid for key in self._moves}
        nodes = {self._pods[key].node or "" for key in self._moves}
        nodes = {node for node in nodes if not why_it_stays(context, node)}
        current = (pod for node in nodes for pod in view.load(node).pods if pod.uid in uids and pod.deleted is None)
        willing = (pod for pod in current if not opts_out(pod, context.settings, context.now()))
        waiting = (pod for pod in willing if not self._surges.is_surging(pod))
        self.load([pod for pod in waiting if self._surges.hold_on(pod) is not Hold.KEEP], self._moves)

    def _next_batch(self, view: Cluster) -> tuple[str, list[Pod], bool]:
        """The destination that can take the most pods just now, those pods, and whether any had to wait."""
        layout, blockers = Layout(view), Blockers(view, self._context.settings, DecisionTime(self._context.now()))
        alike: dict[Hashable, list[Pod]] = defaultdict(list)
        wanted: dict[str, Counter[Hashable]] = defaultdict(Counter)
        left_on = Counter(self._pods[key].node for key in self._moves)
        # Replicas are interchangeable, so a destination takes whichever comes from the node that is nearest to empty.
        for key in sorted(self._moves, key=lambda key: (left_on[self._pods[key].node], key)):
            alike[_likeness(self._pods[key])].append(self._pods[key])
            wanted[self._moves[key]][_likeness(self._pods[key])] += 1
        best: tuple[str, list[Pod]] = "", []
        held_back, sizes = False, self._context.sizing.sizes()
        for destination in sorted(wanted.keys() & layout.rows.keys(), key=lambda name: (-wanted[name].total(), name)):
            if wanted[destination].total() > len(best[1]):
                with layout.trial():
                    row = layout.rows[destination]
                    batch, waits = _batch(layout, blockers, self._surges, row, wanted[destination], alike, sizes)
                best, held_back = max(best, (destination, batch), key=lambda each: len(each[1])), held_back or waits
        return *best, held_back

    async def _move(self, destination: str, batch: list[Pod]) -> bool:
        context = self._context
        await self._open_only(destination)
        before = {pod.uid for pod in _siblings(batch, context.cluster.view())}
        refusals = await asyncio.gather(*map(self._evictor.evict, batch))
        # A surge makes the replacement too. The drain sees the rest of it through.
        evicted = [pod for pod, no in zip(batch, refusals, strict=True) if no is None or no.hold is Hold.SURGE]
        for pod in evicted:
            # The pod took some replica's place there, and that replica takes over its move.
            twin = next(
                k
                for k, node in self._moves.items()
                if node == destination and _likeness(self._pods[k]) == _likeness(pod)
            )
            self._moves[twin] = self._moves[pod.key]
            del self._moves[pod.key]

        def replaced() -> bool:
            new = [pod for pod in _siblings(evicted, context.cluster.view()) if pod.uid not in before]
            return sum(pod.node is not None or pod.unschedulable for pod in new) >= len(evicted)

        await context.until(replaced, _BIND_SECONDS)
        for pod, no in zip(batch, refusals, strict=True):
            if no and no.hold is Hold.FAILED:
                # Its drain will fail too, so its neighbours stay.
                self._moves = {key: node for key, node in self._moves.items() if self._pods[key].node != pod.node}
        return bool(evicted)

    async def _open_only(self, destination: str) -> None:
        context = self._context
        closing = sorted({*self._moves.values(), *self._keep_clear} - self._ours | {self._open or destination})
        self._ours |= {*closing, destination}
        self._tainted |= self._ours
        taint = partial(marks.softly_tainted, key=marks.RESERVED, now=context.now())
        edits = [context.try_edit(name, taint) for name in closing if name != destination]
        node = context.cluster.view().nodes.get(destination)
        if self._open not in (None, destination) or (node and marks.has_taint(node.marks, marks.DELETION_CANDIDATE)):
            edits.append(context.try_edit(destination, _opened))
        await asyncio.gather(*edits)
        self._open = destination


def _opened(current: Marks) -> Marks:
    """It may also hold a buffer's room. Among tainted nodes the scheduler would choose the emptiest."""
    return marks.untainted(marks.untainted(current, marks.RESERVED), marks.DELETION_CANDIDATE)


def _batch(
    layout: Layout,
    blockers: Blockers,
    surges: Surges,
    row: int,
    wanted: Counter[Hashable],
    alike: Mapping[Hashable, list[Pod]],
    sizes: Sizes,
) -> tuple[list[Pod], bool]:
    batch, drawn, held_back = list[Pod](), Counter[str](), False
    for likeness, count in wanted.items():
        taken: list[Pod] = []
        for pod in alike[likeness]:
            if len(taken) == count or pod.node not in layout.rows:
                break
            hold = surges.hold_on(pod)
            budgets = [] if hold is Hold.SURGE else blockers.budgets_of(pod)
            if hold is Hold.WAIT or any(drawn[budget.key] >= budget.allowed for budget in budgets):
                held_back = True
                break
            # Evicted together, pods from several domains would each change where the others may go.
            if taken and _domains(pod, layout) != _domains(taken[0], layout):
                continue
            with layout.trial() as trial:
                layout.lift(pod, layout.rows[pod.node or ""])
                reborn = replace(pod, shape=with_requests(pod.shape, sizes.of_next(pod)))
                if layout.fits(reborn)[row]:
                    layout.place(reborn, row)
                    taken.append(pod)
                    drawn.update(budget.key for budget in budgets)
                    trial.commit()
        batch += taken
    return batch, held_back


def _likeness(pod: Pod) -> Hashable:
    return pod.shape, pod.claims


def _domains(pod: Pod, layout: Layout) -> list[str | None]:
    labels = layout.nodes[layout.rows[pod.node or ""]].labels
    return [labels.get(spread.topology_key) for spread in pod.shape.spread]


def _siblings(pods: Sequence[Pod], view: Cluster) -> list[Pod]:
    return [pod for workload in {pod.workload for pod in pods} for pod in view.replicas.get(workload, ())]
