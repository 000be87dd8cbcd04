"""Pods that share a volume which attaches to one node at a time.

kube-scheduler has no filter for this. It binds the second pod anywhere, and that pod then never starts.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator
from functools import cached_property, partial

from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.table import NodeTable, Verdict


class Sharing:
    def __init__(self, cluster: Cluster, table: NodeTable) -> None:
        self._cluster, self._table = cluster, table

    def claims_of(self, pod: Pod) -> list[str]:
        """The keys of its claims that tie it to other pods."""
        keys = (f"{pod.namespace}/{name}" for name in pod.claims)
        return [key for key in keys if key in self._users] if pod.deleted is None else []

    def partners(self, pod: Pod) -> list[Pod]:
        found = {other.key: other for key in self.claims_of(pod) for other in self._users[key]}
        return [other for key, other in found.items() if key != pod.key]

    def count(self, pod: Pod, row: int, change: int) -> None:
        for key in self.claims_of(pod):
            self._rows[key][row] += change

    def together(self, pod: Pod) -> Iterator[Verdict]:
        for key in self.claims_of(pod):
            if rows := list(+self._rows[key]):
                passes = ~self._table.everywhere()
                passes[rows] = True
                yield Verdict(passes, partial(_attached_elsewhere, key))

    @cached_property
    def _users(self) -> dict[str, list[Pod]]:
        cluster, users = self._cluster, defaultdict(list)
        bound = (pod for load in cluster.loads.values() if load.has_claims for pod in load.pods)
        for pod in (*bound, *cluster.unbound.values()):
            for name in set(pod.claims) if pod.deleted is None else ():
                users[f"{pod.namespace}/{name}"].append(pod)
        return {key: pods for key, pods in users.items() if len(pods) > 1 and self._is_exclusive(key, pods)}

    @cached_property
    def _rows(self) -> dict[str, Counter[int]]:
        rows = self._table.rows
        return {key: Counter(rows[pod.node] for pod in pods if pod.node in rows) for key, pods in self._users.items()}

    def _is_exclusive(self, key: str, pods: list[Pod]) -> bool:
        """The mode is enforced on attaching, by the volume's own modes. A claim that is not in sight may have any."""
        cluster = self._cluster
        if len({pod.node for pod in pods if pod.ready}) > 1:
            return False
        if (claim := cluster.claims.get(key)) is None:
            return all(pod.node for pod in pods)
        volume, storage_class = cluster.volumes.get(claim.volume), cluster.storage_classes.get(claim.storage_class)
        driver = cluster.csi_drivers.get(
            volume.driver if volume else storage_class.provisioner if storage_class else ""
        )
        if (driver and not driver.attaches) or (volume and volume.source == "nfs"):
            return False
        modes = volume.access_modes if volume and volume.access_modes else claim.access_modes
        if "ReadOnlyMany" in modes and all(claim.name in pod.read_only_claims for pod in pods):
            return False
        return "ReadWriteOnce" in modes and "ReadWriteMany" not in modes


def _attached_elsewhere(claim: str, _row: int) -> str:
    return f"cannot attach the ReadWriteOnce claim {claim}, which a pod on another node uses"
