"""The DaemonSet controller."""

from itertools import count

from msgspec.structs import replace

from trimtab.model.cluster.nodes import CORDON_TAINT, Node
from trimtab.model.cluster.objects import Controller
from trimtab.model.cluster.pods import Pod, PodShape, Toleration
from trimtab.scheduling.daemons import daemon_pods
from trimtab.simulation.clock import VirtualClock
from trimtab.simulation.cluster.store import ObjectStore
from trimtab.simulation.cluster.workloads import REACTION_SECONDS

_ADDED_TOLERATIONS = (
    Toleration(CORDON_TAINT, "Exists", effect="NoSchedule"),
    Toleration("node.kubernetes.io/not-ready", "Exists", effect="NoExecute"),
    Toleration("node.kubernetes.io/unreachable", "Exists", effect="NoExecute"),
)


class DaemonSets:
    """Its pods skip the scheduler: each goes straight to its node, if there is room."""

    def __init__(self, clock: VirtualClock, store: ObjectStore) -> None:
        self._clock = clock
        self._store = store
        self._unchecked: dict[str, None] = {}
        self._serials = count(1)
        self._check_soon = clock.batched(REACTION_SECONDS, self._check)
        store.watch(Node, lambda _, node: self._recheck(node.name if node else None))
        store.watch(Pod, lambda old, new: self._recheck(old.node if old and not new else None))

    def add(self, name: str, shape: PodShape) -> None:
        template = replace(shape, tolerations=shape.tolerations + _ADDED_TOLERATIONS)
        self._store.put(Controller(kind="DaemonSet", namespace=shape.namespace, name=name, template=template))
        for node in self._store.view().nodes:
            self._recheck(node)

    def _recheck(self, node: str | None) -> None:
        if node:
            self._unchecked[node] = None
            self._check_soon()

    def _check(self) -> None:
        names, self._unchecked = self._unchecked, {}
        cluster = self._store.view()
        daemon_sets = cluster.daemon_sets()
        for node in filter(None, map(cluster.nodes.get, names)):
            load = cluster.load(node.name)
            running = {(pod.namespace, pod.rules.owner) for pod in load.pods}
            free = {name: amount - load.requested.get(name, 0) for name, amount in node.allocatable.items()}
            for pod in daemon_pods(node, daemon_sets):
                left = {name: free.get(name, 0) - amount for name, amount in pod.shape.requests.items()}
                if (pod.namespace, pod.rules.owner) not in running and min(left.values(), default=0) >= 0:
                    free |= left
                    self._store.put(replace(pod, uid=f"daemon-{next(self._serials)}", created=self._clock.now()))
