"""A cluster that pods and nodes can be tried in, and taken back out of."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial

import numpy as np

from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import HostPort, Pod, PodShape
from trimtab.model.cluster.view import Cluster
from trimtab.model.quantity import PODS, describe
from trimtab.scheduling.census import Census
from trimtab.scheduling.devices.ledger import Devices
from trimtab.scheduling.drivers import Drivers
from trimtab.scheduling.node_filter import selected, tolerated, why_unsuited
from trimtab.scheduling.replicas import Replicas
from trimtab.scheduling.scores import Scores
from trimtab.scheduling.sharing import Sharing
from trimtab.scheduling.table import Integers, Mask, NodeTable, Verdict
from trimtab.scheduling.topology import Topology
from trimtab.scheduling.volumes import Volumes


class Trial:
    committed = False

    def commit(self) -> None:
        self.committed = True


class Layout:
    """Rows are the nodes in order of name, then those added. Masks and arrays have one entry a row.

    `nodes` stands in for the cluster's own. A row can be *closed*: it is being drained, so it takes no pods but is
    still a topology domain. Or it can be absent: no part of the cluster, but there to be asked about.

    With `must_start`, a pod does not fit where the scheduler would bind it but its volume could not be attached.
    """

    def __init__(
        self, cluster: Cluster, *, nodes: Iterable[Node] | None = None, nominated: bool = True, must_start: bool = False
    ) -> None:
        self.cluster = cluster
        self.table = NodeTable(sorted(cluster.nodes.values() if nodes is None else nodes, key=lambda node: node.name))
        self.nodes, self.rows = self.table.nodes, self.table.rows
        self.present = self.table.everywhere()
        self.closed = ~self.present
        self._census = Census(cluster, dict(self.rows))
        self.topology = Topology(cluster, self.table, self._census)
        self.scores = Scores(cluster, self.table, self._census)
        self.replicas = Replicas(cluster, self.table)
        self.volumes = Volumes(cluster, self.table, self.pods_on)
        self.drivers = Drivers(cluster)
        self.sharing = Sharing(cluster, self.table)
        self.devices = Devices(cluster, self.table, incomplete_pools=not must_start)
        self._must_start = must_start
        # The same layout with the displaced pods still there, which is what a pod that never preempts meets.
        self._crowded: Layout | None = None
        self._changed_pods: dict[int, list[Pod]] = {}
        self._ports: dict[HostPort, Counter[int]] | None = None
        self._undo: list[Callable[[], None]] = []
        self._nominees: dict[int, list[Pod]] = defaultdict(list)
        for pod in cluster.unbound.values() if nominated else ():
            if pod.nominated_node in self.rows:
                self._nominees[self.rows[pod.nominated_node]].append(pod)

    def pods_on(self, row: int) -> Sequence[Pod]:
        changed = self._changed_pods.get(row)
        return self.cluster.load(self.nodes[row].name).pods if changed is None else changed

    def allocatable(self, resource: str) -> Integers:
        return self.table.numbers(("allocatable", resource), lambda row: self.nodes[row].allocatable.get(resource, 0))

    def free(self, resource: str) -> Integers:
        """Negative on an overcommitted node. Callers must not change it."""
        return self.table.numbers(("free", resource), partial(self._free_on, resource))

    def has_room(self, pod: Pod, row: int) -> bool:
        met = self._met_by(pod)
        if pod.shape.device_claims and not self.devices.fit(pod, row):
            return False
        return all(met.free(resource)[row] >= amount for resource, amount in pod.shape.requests.items())

    def likeness(self, pod: Pod) -> Hashable:
        """Equal for pods that fit in the same places."""
        return pod.shape, pod.claims, pod.shape.device_claims and self.devices.needs(pod)

    def device_error(self, pod: Pod) -> str | None:
        """What ends the scheduler's every attempt to allocate the pod's claims, if anything does."""
        return self.devices.error(pod, partial(self._reaching_devices, pod)) if pod.shape.device_claims else None

    def fits(self, pod: Pod) -> Mask:
        """The rows where kube-scheduler would put the pod."""
        passes = self.would_fit(pod) & self.present
        for row in self._nominees:
            passes[row] = passes[row] and self._why_not_beside_nominees(pod, row) is None
        return passes

    def would_fit(self, pod: Pod, *, spread: bool = True) -> Mask:
        """As `fits`, nominations aside, and judging each absent row as if it alone were added."""
        passes = ~self.closed
        for verdict in self._met_by(pod)._verdicts(pod, spread=spread):
            passes &= verdict.passes
        return passes

    def why_not(self, pod: Pod, row: int) -> str | None:
        """Completes "the node ..." with the first filter that rejects the pod."""
        return self.objections(pod, [row])[0] or self._why_not_beside_nominees(pod, row)

    def objections(self, pod: Pod, rows: Iterable[int]) -> list[str | None]:
        """As `why_not` for many rows at the price of one, nominations aside."""
        verdicts = list(self._met_by(pod)._verdicts(pod))
        return [
            "is being drained"
            if self.closed[row]
            else next((v.explain(row) for v in verdicts if not v.passes[row]), None)
            for row in rows
        ]

    def add_node(self, node: Node, pods: Iterable[Pod] = (), *, present: bool = True) -> int:
        row = self.table.append(node)
        self._changed_pods[row] = []
        if self._crowded:
            self._crowded.add_node(node)
        self.present = np.append(self.present, False)
        self.closed = np.append(self.closed, False)
        self.set_present(row, present)
        for pod in pods:
            self.place(pod, row)
        return row

    def displace(self, pods: Sequence[Pod]) -> None:
        """Lift bound pods for good, since others would preempt them. It must come before any other change."""
        cluster, crowded = self.cluster, None
        shapes = (*cluster.bound, *(pod.shape for pod in cluster.unbound.values())) if pods else ()
        if not all(shape.preempts for shape in shapes):
            crowded = Layout(cluster, nodes=self.nodes, nominated=False, must_start=self._must_start)
            # The scheduler preempts no pod for its devices, so those stay taken.
            crowded.drivers, crowded.devices = self.drivers, self.devices
        for pod in pods:
            self._move(pod, self.rows[pod.node or ""], -1)
        self._crowded = crowded

    def place(self, pod: Pod, row: int) -> None:
        if pod.shape.device_claims:
            self._undo.append(self.devices.take(pod, row))
        self._move(pod, row, 1)
        self._undo.append(partial(self._move, pod, row, -1))

    def lift(self, pod: Pod, row: int) -> None:
        if pod.shape.device_claims:
            self._undo.append(self.devices.release(pod))
        self._move(pod, row, -1)
        self._undo.append(partial(self._move, pod, row, 1))

    def set_present(self, row: int, present: bool) -> None:
        self._flag("present", row, present)

    def close(self, row: int) -> None:
        self._flag("closed", row, True)

    @contextmanager
    def trial(self) -> Iterator[Trial]:
        """All that changes in the block is undone at its end, unless the trial is committed.

        Trials nest, and undoing one undoes those within it. Rows that were added stay, empty and absent.
        """
        trial, start = Trial(), len(self._undo)
        try:
            yield trial
        finally:
            while not trial.committed and len(self._undo) > start:
                self._undo.pop()()

    @contextmanager
    def outside_trials(self) -> Iterator[None]:
        """What changes in the block stays, even if a trial around it is undone."""
        start = len(self._undo)
        yield
        del self._undo[start:]

    def _met_by(self, pod: Pod) -> "Layout":
        if pod.shape.preempts or self._crowded is None:
            return self
        self._crowded.present, self._crowded.closed = self.present, self.closed
        return self._crowded

    def _flag(self, name: str, row: int, value: bool) -> None:
        old = bool(getattr(self, name)[row])
        getattr(self, name)[row] = value
        # By name, since adding a row replaces the array.
        self._undo.append(lambda: getattr(self, name).put(row, old))

    def _move(self, pod: Pod, row: int, change: int) -> None:
        self._count(pod, row, change)
        self.replicas.move(pod, row if change > 0 else None)
        if pod.claims:
            for layout in filter(None, (self, self._crowded)):
                layout.volumes.promise(pod, row if change > 0 else None)

    def _count(self, pod: Pod, row: int, change: int) -> None:
        if self._crowded:
            self._crowded._count(pod, row, change)
        if pod.claims:
            self.volumes.count(pod, row, change)
            if self._must_start:
                self.sharing.count(pod, row, change)
        self._census.count(pod, row, change)
        for port in pod.shape.host_ports:
            self._ports_in_use()[port][row] += change
        self.table.adjust(("free", PODS), row, -change)
        for resource, amount in pod.shape.requests.items():
            self.table.adjust(("free", resource), row, -change * amount)
        if row not in self._changed_pods:
            self._changed_pods[row] = list(self.pods_on(row))
        pods = self._changed_pods[row]
        if change > 0:
            pods.append(pod)
        else:
            del pods[next(i for i, other in enumerate(pods) if other.name == pod.name and other.key == pod.key)]

    def _free_on(self, resource: str, row: int) -> int:
        node, pods = self.nodes[row], self._changed_pods.get(row)
        if pods is None:
            used = self.cluster.load(node.name).requested.get(resource, 0)
        else:
            used = len(pods) if resource == PODS else sum(pod.shape.requests.get(resource, 0) for pod in pods)
        return node.allocatable.get(resource, 0) - used

    def _why_not_beside_nominees(self, pod: Pod, row: int) -> str | None:
        nominees = self._nominees.get(row, ())
        rivals = [other for other in nominees if other.shape.priority >= pod.shape.priority and other.key != pod.key]
        if not rivals:
            return None
        # The scheduler decides whether to run its affinity filter before it looks at nominations.
        affinity = self._met_by(pod).topology.has_affinities(pod.shape, self.present)
        neighbours = [row for rival in rivals if rival.namespace == pod.namespace]
        # Counted but not placed, since a nomination sets no free volume aside.
        for rival in rivals:
            self._count(rival, row, 1)
        verdicts = self._met_by(pod)._verdicts(pod, affinity=affinity, nominees=neighbours)
        objection = next((verdict.explain(row) for verdict in verdicts if not verdict.passes[row]), None)
        for rival in rivals:
            self._count(rival, row, -1)
        return objection and f"{objection}, counting the pods nominated to it"

    def _verdicts(
        self,
        pod: Pod,
        *,
        spread: bool = True,
        affinity: bool = True,
        devices: bool = True,
        nominees: Sequence[int] = (),
    ) -> Iterator[Verdict]:
        shape = pod.shape
        suits = selected(self.table, shape) & tolerated(self.table, shape)
        yield Verdict(suits, lambda row: why_unsuited(shape, self.nodes[row]) or "")
        for resource, amount in shape.requests.items():
            yield self._room_for(resource, amount)
        yield Verdict(self.free(PODS) > 0, lambda row: f"already has its limit of {self.allocatable(PODS)[row]} pods")
        if shape.host_ports:
            yield from self._ports_free(shape)
        if pod.claims:
            yield from self.volumes.placeable(pod)
            yield from self.volumes.attachable(pod)
            if self.drivers.required:
                yield from self.drivers.installed(self.table, (driver for driver, _ in self.volumes.attachments(pod)))
            if self._must_start:
                yield from self.sharing.together(pod)
        if affinity:
            yield from self.topology.affinity(shape, self.present)
        if spread:
            yield from self.topology.spread(shape, self.present, self.closed, nominees)
        if devices and shape.device_claims:
            yield from self.devices.verdicts(pod, partial(self._reaching_devices, pod))

    def _reaching_devices(self, pod: Pod) -> Mask:
        """The scheduler's filter for devices is its last."""
        passes = self.present & ~self.closed
        for verdict in self._met_by(pod)._verdicts(pod, devices=False):
            passes &= verdict.passes
        return passes

    def _room_for(self, resource: str, amount: int) -> Verdict:
        free = self.free(resource)
        return Verdict(
            free >= amount,
            lambda row: (
                f"has {describe(resource, max(int(free[row]), 0))} free; the pod needs {describe(resource, amount)}"
            ),
        )

    def _ports_free(self, shape: PodShape) -> Iterator[Verdict]:
        for port in shape.host_ports:
            passes = self.table.everywhere()
            for used, rows in self._ports_in_use().items():
                if used.conflicts_with(port):
                    passes[list(+rows)] = False
            yield Verdict(passes, partial(_port_taken, port))

    def _ports_in_use(self) -> dict[HostPort, Counter[int]]:
        if self._ports is None:
            self._ports = defaultdict(Counter)
            for row, node in enumerate(self.nodes):
                for pod in self.pods_on(row) if self.cluster.load(node.name).has_ports else ():
                    for port in pod.shape.host_ports:
                        self._ports[port][row] += 1
        return self._ports


def _port_taken(port: HostPort, _row: int) -> str:
    return f"already has a pod on host port {port.port}/{port.protocol}"
