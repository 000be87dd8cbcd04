"""Which rows each workload's replicas are on."""

import numpy as np

from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.table import Integers, NodeTable

# The owners whose pods kube-scheduler spreads by default.
_REPLICATING = ("ReplicaSet", "StatefulSet", "ReplicationController")


class Workload:
    """The replicas of a Deployment, whichever their ReplicaSet, or of another owner. Pending ones count too."""

    def __init__(self, pods: list[Pod], table: NodeTable) -> None:
        self.size = len(pods)
        self.shapes = {pod.shape for pod in pods}
        self.index = {pod.name: index for index, pod in enumerate(pods)}
        self._ready = np.array([pod.ready for pod in pods])
        self._rows = np.array([table.rows.get(pod.node or "", -1) for pod in pods])
        # Where the replicas really are, whatever has been tried since.
        self.homes: Integers = self.rows()

    def rows(self, *, ready: bool = False) -> Integers:
        """One for each replica that has a place."""
        placed = self._rows >= 0
        return self._rows[placed & self._ready if ready else placed]

    def move(self, pod: Pod, row: int | None) -> None:
        self._rows[self.index[pod.name]] = -1 if row is None else row
        self.shapes.add(pod.shape)


class Replicas:
    def __init__(self, cluster: Cluster, table: NodeTable) -> None:
        self._cluster, self._table = cluster, table
        self._workloads: dict[str, Workload | None] = {}

    def workload_of(self, pod: Pod) -> Workload | None:
        """None unless the pod is one of two or more replicas."""
        if pod.rules.owner is None or pod.rules.owner.kind not in _REPLICATING:
            return None
        if (name := pod.workload) not in self._workloads:
            pods = [each for each in self._cluster.replicas.get(name, ()) if _is_replica(each)]
            self._workloads[name] = Workload(pods, self._table) if len(pods) > 1 else None
        workload = self._workloads[name]
        return workload if workload and pod.name in workload.index else None

    def move(self, pod: Pod, row: int | None) -> None:
        if workload := self.workload_of(pod):
            workload.move(pod, row)


def _is_replica(pod: Pod) -> bool:
    return pod.deleted is None and not (pod.rules.daemon or pod.rules.surging)
