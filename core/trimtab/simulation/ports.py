"""The controller's ports, over the simulated world. Each process has its own."""

import asyncio
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import partial
from random import Random
from typing import ParamSpec, TypeVar

from msgspec.structs import replace

from trimtab.model.batches import StatusUpdate
from trimtab.model.cluster.eviction import Eviction
from trimtab.model.cluster.nodes import Marks, Node
from trimtab.model.cluster.objects import Deployment
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import KubeError
from trimtab.simulation.clock import VirtualClock
from trimtab.simulation.cluster.api import SimulatedApiServer
from trimtab.simulation.cluster.budgets import DisruptionController
from trimtab.simulation.cluster.store import ObjectStore
from trimtab.simulation.journal import Verb
from trimtab.simulation.link import Stall

P = ParamSpec("P")
T = TypeVar("T")
Record = Callable[[Verb, str, object], None]

_ONE_WAY_SECONDS = (0.002, 0.02)


class VirtualRuntime:
    """Blocking work takes a moment to start and a moment to answer, so that other things can happen in between."""

    def __init__(self, clock: VirtualClock, random: Random) -> None:
        self._clock = clock
        self._random = random
        # Once set, no more work runs: not even that of the `finally` blocks which a real kill would skip.
        self.killed = False
        # When the work that is running now was asked for.
        self.asked_at = clock.now()

    def now(self) -> float:
        return self._clock.now()

    async def call(self, blocking: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        if self.killed:
            raise asyncio.CancelledError
        answer: asyncio.Future[T] = asyncio.get_running_loop().create_future()
        self._clock.after(self._delay(), self._work, partial(blocking, *args, **kwargs), answer, self.now())
        return await answer

    def _delay(self) -> float:
        return self._random.uniform(*_ONE_WAY_SECONDS)

    def _work(self, work: Callable[[], T], answer: asyncio.Future[T], asked_at: float) -> None:
        if self.killed:
            answer.cancel()
            return
        self.asked_at = asked_at
        try:
            reply = partial(answer.set_result, work())
        except Stall as stall:
            self._clock.after(stall.seconds + self._delay(), self._work, work, answer, asked_at)
            return
        except Exception as error:
            reply = partial(answer.set_exception, error)
        self._clock.after(self._delay(), lambda: answer.cancel() if self.killed or answer.done() else reply())


@dataclass
class VirtualCluster:
    _api: SimulatedApiServer
    _store: ObjectStore
    _budgets: DisruptionController
    _record: Record
    _subscribers: list[Callable[[], None]] = field(default_factory=list)

    def view(self) -> Cluster:
        return self._api.cached()

    def stale(self) -> str | None:
        return self._api.stale()

    def subscribe(self, on_change: Callable[[], None]) -> None:
        self._subscribers.append(on_change)
        self._api.on_change.append(on_change)

    def disconnect(self) -> None:
        while self._subscribers:
            self._api.on_change.remove(self._subscribers.pop())

    def edit_node(self, name: str, edit: Callable[[Marks], Marks]) -> Node | None:
        with self._api.link.request():
            if (node := self._store.node(name)) and (marks := edit(node.marks)) != node.marks:
                self._record(Verb.EDIT_NODE, name, marks)
                self._store.update_node(
                    name, cordoned=marks.cordoned, taints=marks.taints, annotations=marks.annotations
                )
            if node := self._store.node(name):
                self._api.cache_node(node)
            return node

    def pods_on(self, node: str) -> Sequence[Pod]:
        with self._api.link.request():
            return self._store.view().load(node).pods

    def reread(self, pod: Pod) -> Pod | None:
        with self._api.link.request():
            return self._store.current(pod)

    def surge_denied(self) -> str | None:
        with self._api.link.request():
            return self._api.surge_denied

    def surge(self, pod: Pod, deployment: Deployment) -> None:
        self._set_surging(pod, Verb.SURGE)

    def undo_surge(self, pod: Pod) -> None:
        self._set_surging(pod, Verb.UNDO_SURGE)

    def _set_surging(self, pod: Pod, verb: Verb) -> None:
        with self._api.link.request():
            if self._api.surge_denied:
                raise KubeError(self._api.surge_denied, status=403)
            current, surging = self._store.current(pod), verb is Verb.SURGE
            if current and current.deleted is None and current.rules.surging != surging:
                self._record(verb, pod.key, current)
                self._store.update_pod(pod, rules=replace(current.rules, surging=surging))

    def evict(self, pod: Pod, grace_seconds: int) -> Eviction:
        with self._api.link.request():
            self._record(Verb.EVICT, pod.key, pod)
            return self._budgets.evict(pod, grace_seconds)

    def delete_pod(self, pod: Pod, grace_seconds: int) -> None:
        with self._api.link.request():
            self._record(Verb.DELETE_POD, pod.key, pod)
            self._store.delete_pod(pod, grace_seconds)

    def set_status(self, update: StatusUpdate) -> None:
        with self._api.link.request():
            view, subject = self._store.view(), update.subject
            if subject in (view.provisioning_requests.get(subject.key), view.buffers.get(subject.key)):
                self._record(Verb.SET_STATUS, subject.key, update.status)
                self._store.put(replace(subject, status=update.status))

    def nominate(self, pod: Pod, node: str) -> None:
        with self._api.link.request():
            if (current := self._store.current(pod)) and current.node is None and current.nominated_node is None:
                self._record(Verb.NOMINATE, pod.key, node)
                self._store.update_pod(pod, nominated_node=node)


@dataclass
class VirtualLease:
    _api: SimulatedApiServer
    _record: Record
    lost_at: float | None = None

    def held(self) -> bool:
        return self.lost_at is None

    def annotations(self) -> Mapping[str, str]:
        return dict(self._api.lease_annotations)

    def annotate(self, key: str, value: str) -> None:
        with self._api.link.request():
            if not self.held():
                raise KubeError("another process holds the lease", status=409)
            self._record(Verb.ANNOTATE_LEASE, key, value)
            self._api.lease_annotations[key] = value
