"""Starts and stops pods, keeps the taint that mirrors a node's cordon, and does what follows when a kubelet dies."""

from trimtab.model.cluster.nodes import CORDON_TAINT, Condition, Node, Taint
from trimtab.model.cluster.pods import Pod
from trimtab.simulation.clock import VirtualClock
from trimtab.simulation.cluster.store import ObjectStore
from trimtab.simulation.cluster.workloads import REACTION_SECONDS, SimulatedWorkload, Workloads

_UNREACHABLE = Taint("node.kubernetes.io/unreachable")
# Kubernetes' default toleration of a node that is unreachable.
_TOLERATED_SECONDS = 300


class Kubelets:
    def __init__(self, clock: VirtualClock, store: ObjectStore, workloads: Workloads) -> None:
        self._clock = clock
        self._store = store
        self._workloads = workloads
        self._dead: set[str] = set()
        store.watch(Pod, self._pod_changed)
        store.watch(Node, self._node_changed)

    def kill(self, name: str) -> None:
        """Its node turns unready. Its pods are deleted in time, but none starts or finishes stopping."""
        if node := self._store.node(name):
            now = self._clock.now()
            self._dead.add(name)
            taints, conditions = (*node.taints, _UNREACHABLE), (Condition("Ready", "Unknown", now),)
            self._store.update_node(name, ready=False, ready_changed=now, taints=taints, conditions=conditions)
            for pod in self._store.view().load(name).pods:
                self._store.update_pod(pod, ready=False)
            self._clock.after(_TOLERATED_SECONDS, self._delete_pods, name)

    def _delete_pods(self, node: str) -> None:
        for pod in self._store.view().load(node).pods:
            if not (pod.rules.daemon or pod.rules.mirror) and pod.deleted is None:
                self._store.delete_pod(pod, pod.rules.grace_seconds)

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if not new or new.node is None:
            return
        timing = self._workloads.owner_of(new) or SimulatedWorkload
        if new.deleted is None:
            if not new.running and not (old and old.node):
                self._clock.after(timing.startup_seconds, self._start, new)
        elif not old or old.deleted != new.deleted:
            self._clock.after(min(timing.shutdown_seconds, new.deleted - self._clock.now()), self._stop, new)

    def _start(self, pod: Pod) -> None:
        now = self._clock.now()
        if pod.node not in self._dead:
            self._store.update_pod(pod, running=True, ready=True, ready_since=now, started=now)

    def _stop(self, pod: Pod) -> None:
        if self._store.current(pod) and pod.node not in self._dead:
            self._store.drop(pod)

    def _node_changed(self, old: Node | None, new: Node | None) -> None:
        if new and new.cordoned != any(taint.key == CORDON_TAINT for taint in new.taints):
            self._clock.after(REACTION_SECONDS, self._mirror_cordon, new.name)
        elif old and not new:
            self._clock.after(0, self._collect_orphans, old.name)

    def _mirror_cordon(self, name: str) -> None:
        if node := self._store.node(name):
            others = tuple(taint for taint in node.taints if taint.key != CORDON_TAINT)
            self._store.update_node(name, taints=(*others, Taint(CORDON_TAINT)) if node.cordoned else others)

    def _collect_orphans(self, node: str) -> None:
        for pod in self._store.view().load(node).pods:
            self._store.drop(pod)
