"""Gets pending pods onto the nodes that were bought for them, since kube-scheduler would spread them otherwise.

A new node is held under a cordon. Once it could take its pods, they are nominated to it and it is released. Nodes
are released in waves: a release makes the scheduler retry every pending pod, and a pod whose own node is still held
then loses its nomination and takes any room that it finds.
"""

import asyncio
import math
from collections import Counter
from collections.abc import Sequence

from msgspec.structs import replace

from trimtab.clusterstate.readiness import is_booted
from trimtab.control.context import LoopContext
from trimtab.control.loop_events import Steered
from trimtab.control.provisioning.arrivals import Arrival, Arrivals
from trimtab.control.provisioning.collecting import would_gather
from trimtab.control.provisioning.following import Following
from trimtab.control.provisioning.nominating import Nominator
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import Marks, Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.daemons import daemon_pods
from trimtab.scheduling.devices.publications import Publications
from trimtab.scheduling.node_filter import why_unsuited

LONGEST_HOLD = 120
# A node that is ready waits at most this long for its DaemonSet pods.
_DAEMON_SECONDS = 1.5
# A wave closes when no node has joined it for a moment, or when it is old.
_WAVE_QUIET = 3
_WAVE_LONGEST = 8
# It stays open for so long if it would otherwise collect every replica of a workload on one node.
_WAVE_FOR_SPREAD = 30
# More at once would have to open connections first, while the scheduler is already retrying.
_CONCURRENT_RELEASES = 12
# After a release, the scheduler is done once nothing has been bound for a moment, or at the latest after this long.
_QUIET_SECONDS = 2
_SETTLE_SECONDS = 15
# A busy scheduler can be silent for longer, so pods that would still fit keep their places for this long.
_RESERVED_SECONDS = 30
# A scheduler that is retrying pods clears their nominations, so a release renews them a few times if it must.
_RENEWALS = 4
_RENEWAL_SECONDS = 3


class Steering:
    """With steering off, nodes are not held, and reservations simply last until the scheduler has had its turn."""

    def __init__(self, context: LoopContext, arrivals: Arrivals) -> None:
        self._context, self._arrivals = context, arrivals
        self._nominator = Nominator(context, arrivals)
        self._following = Following(context)
        self._publications = Publications()
        # Nodes whose holds are ours to lift. The janitor lifts any other.
        self.holding: set[str] = set()
        self._releasing = False
        self._pending, self._last_bound, self._settled_at = 0, 0.0, 0.0

    @property
    def is_on(self) -> bool:
        return self._nominator.permitted and self._following.is_trusted and self._context.settings.steer

    @property
    def settling(self) -> bool:
        """Whether the scheduler is still working through a release, so that a decision would see half of it."""
        return self._releasing or self._context.now() < self._settled_at

    def step(self, view: Cluster) -> float:
        """Returns when to be called again, should nothing change."""
        now, wake_at = self._context.now(), [math.inf]
        if len(view.unbound) < self._pending:
            self._last_bound = now
        self._pending = len(view.unbound)
        booting, usable = list[Arrival](), list[Arrival]()
        for key, arrival in list(self._arrivals.by_key.items()):
            node = view.nodes.get(arrival.reservation.node or "")
            if arrival.released_at is not None:
                wake_at.append(self._settle(key, arrival, arrival.released_at, view))
            elif node and (arrival.reservation.pods or not arrival.replaces):
                wake_at.append(self._prepare(arrival, node, view))
                (booting if arrival.usable_at is None else usable).append(arrival)
        self.holding &= {arrival.reservation.node for arrival in self._arrivals.by_key.values()}
        if usable and not self._releasing:
            waiting = any(arrival.reservation.node in self.holding for arrival in booting)
            times = [arrival.usable_at or now for arrival in usable]
            due = min(max(times) + _WAVE_QUIET, min(times) + _WAVE_LONGEST) if waiting else now
            if due <= now < min(times) + _WAVE_FOR_SPREAD and self._would_gather(usable, view):
                due = min(times) + _WAVE_FOR_SPREAD
            if now >= due:
                self._releasing = True
                self._context.spawn(self._release(usable))
            else:
                wake_at.append(due)
        return min(*wake_at, self._settled_at if now < self._settled_at else math.inf)

    def _would_gather(self, wave: Sequence[Arrival], view: Cluster) -> bool:
        held = {
            name: [pod for pod in each.pending(view) if pod.key not in each.loose]
            for each in wave
            if (name := each.reservation.node or "") in self.holding
        }
        if not held or not self._context.settings.protect_workloads:
            return False
        later = (pod for each in self._arrivals.by_key.values() if each.usable_at is None for pod in each.pending(view))
        opened = [_without_hold(view.nodes[name]) for name in held]
        return would_gather(view, self._context.settings, opened, held, later)

    def _prepare(self, arrival: Arrival, node: Node, view: Cluster) -> float:
        now, deadline = self._context.now(), arrival.claimed_at + LONGEST_HOLD
        pods = arrival.pending(view)
        wanted = bool(pods or arrival.reservation.spare) and self.is_on and now < deadline
        if wanted and node.name not in self.holding and arrival.usable_at is None:
            self.holding.add(node.name)
            self._context.spawn(self._edit(node.name, hold=True))
        elif not wanted and node.name in self.holding:
            self.holding.discard(node.name)
            self._context.spawn(self._edit(node.name, hold=False))
        if arrival.usable_at is None and is_booted(node, self._context.settings):
            open_node = _without_hold(node)
            # A label or a device may still be on its way; the scheduler would then just clear the nomination.
            suits = all(_suits(pod, open_node) for pod in pods) and self._publications.suffice(pods, node, view)
            if suits or now >= deadline:
                since = arrival.booted_at = arrival.booted_at or now
                daemons = sum(pod.rules.daemon for pod in view.load(node.name).pods)
                # DaemonSet pods have no nomination to keep their room, so they go first.
                if now < since + _DAEMON_SECONDS and daemons < len(daemon_pods(open_node, view.daemon_sets())):
                    return since + _DAEMON_SECONDS
                arrival.usable_at = since
        if arrival.usable_at is not None and node.name in self.holding:
            # Once while it waits, so that the release usually has little left to do.
            self._nominator.nominate(arrival, view, most_tries=1)
        return deadline if now < deadline else math.inf

    async def _edit(self, node: str, *, hold: bool) -> None:
        def edit(current: Marks) -> Marks:
            # Judged at the moment of writing, so that a slow hold cannot land after its release.
            return (
                marks.held(current, self._context.now()) if hold and node in self.holding else marks.released(current)
            )

        await self._context.try_edit(node, edit)

    async def _release(self, wave: Sequence[Arrival]) -> None:
        try:
            await self._renew_nominations([arrival for arrival in wave if arrival.reservation.node in self.holding])
            # The fullest first, since a pod that is retried before its node is open loses its nomination.
            held = [a.reservation.node or "" for a in sorted(wave, key=lambda a: -len(a.nominees))]
            held = [name for name in held if name in self.holding]
            self.holding.difference_update(held)
            self._following.note_release(wave)
            for arrival in wave:
                arrival.released_at = self._context.now()
            turns = asyncio.Semaphore(_CONCURRENT_RELEASES)
            await asyncio.gather(*(self._lift(name, turns) for name in held))
        finally:
            self._releasing, self._settled_at = False, self._context.now() + _QUIET_SECONDS
            self._context.wake(urgent=True)

    async def _lift(self, node: str, turns: asyncio.Semaphore) -> None:
        async with turns:
            await self._edit(node, hold=False)

    async def _renew_nominations(self, wave: Sequence[Arrival]) -> None:
        context, nominator = self._context, self._nominator
        deadline = context.now() + _RENEWAL_SECONDS
        while await context.until(lambda: nominator.is_idle(wave), deadline - context.now()):
            renewed = [
                nominator.nominate(arrival, context.cluster.view(), most_tries=1 + _RENEWALS) for arrival in wave
            ]
            if not any(renewed):
                return

    def _settle(self, key: str, arrival: Arrival, released_at: float, view: Cluster) -> float:
        name = arrival.reservation.node or ""
        if arrival.pending(view) and self._context.now() < released_at + _RESERVED_SECONDS:
            if arrival.nominees:
                self._nominator.nominate(arrival, view, most_tries=3 + _RENEWALS)
            quiet = min(max(released_at, self._last_bound) + _QUIET_SECONDS, released_at + _SETTLE_SECONDS)
            self._settled_at = max(self._settled_at, quiet)
            return quiet if self._context.now() < quiet else released_at + _RESERVED_SECONDS
        if arrival.nominees:
            # Replicas that trade places have missed nothing.
            hits = (Counter(arrival.nominees.values()) & Counter(pod.shape for pod in view.load(name).pods)).total()
            self._context.report(Steered(node=name, hits=hits, misses=len(arrival.nominees) - hits))
        self._arrivals.end(key)
        self._context.urgent |= bool(arrival.pending(view))
        return math.inf


def _without_hold(node: Node) -> Node:
    lifted = marks.released(node.marks)
    return replace(node, cordoned=lifted.cordoned, taints=lifted.taints)


def _suits(pod: Pod, node: Node) -> bool:
    advertised = all(node.allocatable.get(resource) for resource in pod.shape.requests)
    return advertised and why_unsuited(pod.shape, node) is None
