"""Where the API serves each kind that planning reads."""

from collections.abc import Mapping
from dataclasses import dataclass

from trimtab.model.cluster import objects
from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.frozen import EMPTY

UNFINISHED = "status.phase!=Succeeded,status.phase!=Failed"

REQUIRED_KINDS = ("Pod", "Node")
# With one of these missing, a removal could look safe when it is not: an absent node's instance looks abandoned, and
# a pod seems free to leave the zone or the node that its volume is on.
GUARD_KINDS = ("Node", "PodDisruptionBudget", "PersistentVolumeClaim", "PersistentVolume")


@dataclass(frozen=True)
class ApiResource:
    kind: str
    decodes_to: type
    api_version: str
    plural: str
    params: Mapping[str, str] = EMPTY
    namespace: str = ""

    @property
    def path(self) -> str:
        root = "/api/v1" if self.api_version == "v1" else f"/apis/{self.api_version}"
        return f"{root}/namespaces/{self.namespace}/{self.plural}" if self.namespace else f"{root}/{self.plural}"

    @property
    def rule(self) -> str:
        """The RBAC rule that reading it takes."""
        group = self.api_version.rpartition("/")[0]
        return f'{{apiGroups: ["{group}"], resources: [{self.plural}], verbs: [list, watch]}}'


def api_resources(namespace: str) -> tuple[ApiResource, ...]:
    """`namespace` is where the priority expander's ConfigMap is."""
    priorities = {"fieldSelector": "metadata.name=cluster-autoscaler-priority-expander"}
    return (
        ApiResource("Pod", Pod, "v1", "pods", {"fieldSelector": UNFINISHED}),
        ApiResource("Node", Node, "v1", "nodes"),
        ApiResource("Namespace", objects.Namespace, "v1", "namespaces"),
        ApiResource("ConfigMap", objects.ConfigMap, "v1", "configmaps", priorities, namespace),
        ApiResource("PodDisruptionBudget", objects.DisruptionBudget, "policy/v1", "poddisruptionbudgets"),
        ApiResource("DaemonSet", objects.Controller, "apps/v1", "daemonsets"),
        ApiResource("ReplicaSet", objects.Controller, "apps/v1", "replicasets"),
        ApiResource("StatefulSet", objects.Controller, "apps/v1", "statefulsets"),
        ApiResource("Job", objects.Controller, "batch/v1", "jobs"),
        ApiResource("ReplicationController", objects.Controller, "v1", "replicationcontrollers"),
        ApiResource("PersistentVolumeClaim", objects.Claim, "v1", "persistentvolumeclaims"),
        ApiResource("PersistentVolume", objects.Volume, "v1", "persistentvolumes"),
        ApiResource("StorageClass", objects.StorageClass, "storage.k8s.io/v1", "storageclasses"),
        ApiResource("CSINode", objects.CsiNode, "storage.k8s.io/v1", "csinodes"),
        ApiResource("CSIDriver", objects.CsiDriver, "storage.k8s.io/v1", "csidrivers"),
        ApiResource("CSIStorageCapacity", objects.StorageCapacity, "storage.k8s.io/v1", "csistoragecapacities"),
        ApiResource("VolumeAttachment", objects.VolumeAttachment, "storage.k8s.io/v1", "volumeattachments"),
    )
