"""Annotation and label keys. Those that users write, and the deletion mark, follow the API group; the rest do not."""

from dataclasses import dataclass
from typing import Self

CAPACITY_PREFIX = "capacity.cluster-autoscaler.kubernetes.io/"
PAUSED = "cluster.x-k8s.io/paused"
DEPLOYMENT_NAME = "cluster.x-k8s.io/deployment-name"
REVISION = "machinedeployment.clusters.x-k8s.io/revision"
REPLICAS_MANAGED_BY = "cluster.x-k8s.io/replicas-managed-by"
SKIP_REMEDIATION = "cluster.x-k8s.io/skip-remediation"
DECREMENT = "trimtab.dev/decrement"
HONORS_MARK = "trimtab.dev/honors-delete-machine"
# On what trimtab made: a label with the name of the group, and an annotation with its origin.
MADE = "trimtab.dev/made"
MADE_FROM = "trimtab.dev/made-from"
INTERRUPTIBLE = "cluster.x-k8s.io/interruptible"
GPU_LABEL = "cluster-api/accelerator"


@dataclass(frozen=True, kw_only=True)
class Keys:
    """The keys that follow the API group."""

    min_size: str
    max_size: str
    options_prefix: str
    delete_machine: str
    machine: str
    cluster_namespace: str
    cluster_name: str

    @classmethod
    def of(cls, api_group: str) -> Self:
        return cls(
            min_size=f"{api_group}/cluster-api-autoscaler-node-group-min-size",
            max_size=f"{api_group}/cluster-api-autoscaler-node-group-max-size",
            options_prefix=f"{api_group}/autoscaling-options-",
            delete_machine=f"{api_group}/delete-machine",
            machine=f"{api_group}/machine",
            cluster_namespace=f"{api_group}/cluster-namespace",
            cluster_name=f"{api_group}/cluster-name",
        )
