"""Tells the scheduler which node each pending pod is meant for."""

import asyncio
from collections import Counter
from collections.abc import Iterable

from trimtab.control.context import LoopContext
from trimtab.control.loop_events import Trouble
from trimtab.control.provisioning.arrivals import Arrival, Arrivals
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import KubeError
from trimtab.planning.placement.margin import is_loose

_CONCURRENT_WRITES = 16


class Nominator:
    def __init__(self, context: LoopContext, arrivals: Arrivals) -> None:
        self._context, self._arrivals = context, arrivals
        self.permitted = True
        self._turns = asyncio.Semaphore(_CONCURRENT_WRITES)
        # Written, or about to be, and not yet in the cache.
        self._unseen: set[str] = set()

    def is_idle(self, arrivals: Iterable[Arrival]) -> bool:
        return not any(key in self._unseen for arrival in arrivals for key in arrival.nominees)

    def nominate(self, arrival: Arrival, view: Cluster, *, most_tries: int) -> bool:
        """Those of its pods that have no nomination, and still have room. Returns whether there were any."""
        name, pending = arrival.reservation.node or "", arrival.pending(view)
        lacking = [pod for pod in pending if pod.nominated_node is None and pod.key not in self._unseen]
        wanted = [pod for pod in lacking if arrival.tries[pod.key] < most_tries and pod.key not in arrival.loose]
        arrival.loose |= self._loose(wanted, arrival, view)
        wanted = [pod for pod in wanted if pod.key not in arrival.loose]
        if not wanted or not self.permitted or name not in view.nodes:
            return False
        # A nomination that cannot be met is never retried, and keeps other pods out of the room that is left.
        free = Counter(view.nodes[name].allocatable)
        free.subtract(view.load(name).requested)
        for pod in pending:
            if pod.nominated_node == name or pod.key in self._unseen:
                free.subtract(pod.shape.requests)
        count = len(self._unseen)
        for pod in wanted:
            if all(amount <= free[resource] for resource, amount in pod.shape.requests.items()):
                free.subtract(pod.shape.requests)
                self._unseen.add(pod.key)
                arrival.tries[pod.key] += 1
                arrival.nominees[pod.key] = pod.shape
                self._context.spawn(self._write(pod, name))
        return len(self._unseen) > count

    def _loose(self, pods: list[Pod], arrival: Arrival, view: Cluster) -> set[str]:
        if not any(pod.shape.spread for pod in pods):
            return set()
        in_zone = (a for a in self._arrivals.by_key.values() if a.reservation.zone == arrival.reservation.zone)
        peers = Counter(peer.shape.spread for other in in_zone for peer in other.pending(view))
        return {pod.key for pod in pods if is_loose(pod.shape, peers[pod.shape.spread])}

    async def _write(self, pod: Pod, node: str) -> None:
        context = self._context
        try:
            async with self._turns:
                if self.permitted:
                    await context.write(context.cluster.nominate, pod, node)
            await context.until(lambda: context.cluster.view().unbound.get(pod.key) != pod or not self.permitted, 0.5)
        except KubeError as error:
            if error.status == 403 and self.permitted:
                self.permitted = False
                message = "steering is off: it needs the RBAC rule `update` on `pods/status`. Pods still get nodes"
                context.report(Trouble(source="apiCallError", message=message))
        finally:
            self._unseen.discard(pod.key)
            if not self._unseen:
                context.wake()
