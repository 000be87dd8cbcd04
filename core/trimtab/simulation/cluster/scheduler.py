"""kube-scheduler: its queue, its handling of nominations, preemption, and gangs."""

from collections import defaultdict
from random import Random

import numpy as np

from trimtab.model.cluster.batch import PodGroup
from trimtab.model.cluster.devices import ResourceSlice
from trimtab.model.cluster.nodes import Node, Taint
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.scheduling.layout import Layout
from trimtab.scheduling.table import Integers
from trimtab.simulation.clock import VirtualClock
from trimtab.simulation.cluster.devices import reserve
from trimtab.simulation.cluster.scoring import scores
from trimtab.simulation.cluster.store import ObjectStore

CYCLE_SECONDS = 0.1
# Pods that no event has brought back are tried again this often.
FLUSH_SECONDS = 300


class Scheduler:
    """Tries each new pod once, and tries those that failed again whenever something might have made room."""

    def __init__(self, clock: VirtualClock, store: ObjectStore, random: Random) -> None:
        self._store = store
        self._random = random
        self._retry = False
        self._cycle_soon = clock.batched(CYCLE_SECONDS, self._cycle)
        clock.every(FLUSH_SECONDS, self._retry_soon)
        store.watch(Pod, self._pod_changed)
        store.watch(Node, self._node_changed)
        store.watch(ResourceSlice, lambda *_: self._retry_soon())

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if new and new.node is None and not new.unschedulable:
            self._cycle_soon()
        if old and _may_have_made_room(old, new):
            self._retry_soon()

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if not (old and new) or self._may_help(old, new):
            self._retry_soon()

    def _may_help(self, old: Node, new: Node) -> bool:
        """As the queueing hints: only a filter that turned a pod away brings it back, and the cordon's comes first."""
        if (old.cordoned and not new.cordoned) or (old.labels, old.allocatable) != (new.labels, new.allocatable):
            return True
        if _hard_taints(old) <= _hard_taints(new):
            return False
        nodes = self._store.view().nodes.values()
        return not new.cordoned or any(_hard_taints(node) for node in nodes if not node.cordoned)

    def _retry_soon(self) -> None:
        self._retry = True
        self._cycle_soon()

    def _cycle(self) -> None:
        retry, self._retry = self._retry, False
        waiting = [pod for pod in self._store.view().unbound.values() if not pod.gated]
        joined = {pod.rules.gang for pod in waiting if pod.rules.gang and not pod.unschedulable}
        queue = [pod for pod in waiting if retry or not pod.unschedulable or pod.rules.gang in joined]
        if not queue:
            return
        cycle = _Cycle(self._store, self._random)
        bound = [cycle.attempt(pod) for pod in sorted(queue, key=lambda p: (-p.shape.priority, p.created, p.key))]
        if any(bound) and any(pod.shape.affinity or pod.shape.spread for pod in waiting):
            self._retry_soon()


def _hard_taints(node: Node) -> set[Taint]:
    return {taint for taint in node.taints if taint.effect != "PreferNoSchedule"}


def _may_have_made_room(old: Pod, new: Pod | None) -> bool:
    if old.node is None:
        # A nomination that ends in anything but a binding there frees its room.
        return old.nominated_node not in (None, new and (new.node or new.nominated_node))
    return new is None or (new.deleted, new.shape) != (old.deleted, old.shape)


class _Cycle:
    def __init__(self, store: ObjectStore, random: Random) -> None:
        self._store = store
        self._random = random
        self._cluster = store.view()
        # Nominations come and go within a cycle, so they are kept here rather than in the layout.
        self._layout = Layout(self._cluster, nominated=False)
        self._nominees: dict[int, dict[str, Pod]] = defaultdict(dict)
        for pod in self._cluster.unbound.values():
            if pod.nominated_node in self._layout.rows:
                self._nominees[self._layout.rows[pod.nominated_node]][pod.key] = pod
        self._siblings: dict[PodShape, Integers] = {}
        self._hopeless: set[PodShape] = set()
        self._admitted: dict[str, bool] = {}

    def attempt(self, pod: Pod) -> bool:
        nominated = self._layout.rows.get(pod.nominated_node or "")
        if nominated is not None:
            del self._nominees[nominated][pod.key]
            self._hopeless.clear()
        if (group := self._cluster.pod_group_of(pod)) and not self._admits(group):
            self._store.update_pod(pod, unschedulable=True, nominated_node=None)
            return False
        row = None if pod.shape in self._hopeless and not pod.claims else self._choose(pod, nominated)
        if row is None:
            self._fail(pod, nominated)
            return False
        self._layout.place(pod, row)
        if pod.shape.device_claims:
            reserve(self._store, self._layout.devices, pod)
        self._siblings_of(pod.shape)[row] += 1
        self._hopeless.clear()
        self._store.update_pod(pod, node=self._layout.nodes[row].name, nominated_node=None, unschedulable=False)
        return True

    def _admits(self, group: PodGroup) -> bool:
        """Whether its minimum would be running if all its members were tried now."""
        if group.key not in self._admitted:
            layout = self._layout
            members = [p for p in self._cluster.pods() if self._cluster.pod_group_of(p) is group and not p.gated]
            count = group.succeeded + sum(pod.node is not None for pod in members)
            with layout.trial():
                for pod in sorted((p for p in members if p.node is None), key=lambda p: p.nominated_node is None):
                    if (fits := layout.fits(pod)).any():
                        row = layout.rows.get(pod.nominated_node or "")
                        layout.place(pod, row if row is not None and fits[row] else int(fits.argmax()))
                        count += 1
            self._admitted[group.key] = count >= group.minimum
        return self._admitted[group.key]

    def _choose(self, pod: Pod, nominated: int | None) -> int | None:
        fits = self._layout.fits(pod)
        if nominated is not None and fits[nominated] and self._fits_beside_nominees(pod, nominated):
            return nominated
        for row, nominees in self._nominees.items():
            if nominees and fits[row]:
                fits[row] = self._fits_beside_nominees(pod, row)
        rows = self._sample(np.flatnonzero(fits))
        if not len(rows):
            return None
        ranks = scores(self._layout, pod, rows, self._siblings_of(pod.shape))
        return int(self._random.choice(rows[ranks == ranks.max()].tolist()))

    def _sample(self, rows: Integers) -> Integers:
        """In a large cluster, the search stops once enough nodes fit."""
        total = len(self._layout.nodes)
        enough = max(100, total * max(5, 50 - total // 125) // 100)
        return rows if len(rows) <= enough else np.roll(rows, self._random.randrange(len(rows)))[:enough]

    def _fits_beside_nominees(self, pod: Pod, row: int) -> bool:
        with self._layout.trial():
            for rival in self._nominees.get(row, {}).values():
                if rival.shape.priority >= pod.shape.priority:
                    self._layout.place(rival, row)
                    if rival.shape.device_claims:
                        # A nomination sets no device aside.
                        self._layout.devices.release(rival)
            return bool(self._layout.fits(pod)[row])

    def _siblings_of(self, shape: PodShape) -> Integers:
        if shape not in self._siblings:
            rows = self._layout.rows
            found = [rows[p.node] for p in self._cluster.bound.get(shape, ()) if p.node in rows and p.deleted is None]
            self._siblings[shape] = np.bincount(np.array(found, np.int64), minlength=len(rows))
        return self._siblings[shape]

    def _fail(self, pod: Pod, nominated: int | None) -> None:
        """A failure clears the pod's nomination, unless the pod is waiting there for those that it preempted."""
        if nominated is not None and any(p.deleted is not None for p in self._below(pod, nominated)):
            row: int | None = nominated
        else:
            row = None if pod.shape in self._hopeless else self._preempt(pod)
        if row is not None:
            self._nominees[row][pod.key] = pod
        elif not pod.claims:
            self._hopeless.add(pod.shape)
        node = None if row is None else self._layout.nodes[row].name
        self._store.update_pod(pod, unschedulable=True, nominated_node=node)

    def _below(self, pod: Pod, row: int) -> list[Pod]:
        return [other for other in self._layout.pods_on(row) if other.shape.priority < pod.shape.priority]

    def _preempt(self, pod: Pod) -> int | None:
        options = [
            (max(victim.shape.priority for victim in victims), len(victims), row, victims)
            for row, node in enumerate(self._layout.nodes)
            if self._cluster.load(node.name).lowest_priority < pod.shape.priority
            and (victims := self._victims(pod, row))
        ]
        if not options:
            return None
        *_, row, victims = min(options)
        for victim in victims:
            self._store.delete_pod(victim, victim.rules.grace_seconds)
        return row

    def _victims(self, pod: Pod, row: int) -> list[Pod]:
        """Takes off every pod of lower priority, and puts back, highest first, those that leave room."""
        with self._layout.trial():
            # No pod is preempted for its devices.
            if pod.shape.device_claims and not self._layout.devices.fit(pod, row):
                return []
            lower = sorted(self._below(pod, row), key=lambda other: -other.shape.priority)
            for other in lower:
                self._layout.lift(other, row)
            victims = []
            for other in lower if self._fits_beside_nominees(pod, row) else ():
                self._layout.place(other, row)
                if not self._fits_beside_nominees(pod, row):
                    self._layout.lift(other, row)
                    victims.append(other)
        return victims
