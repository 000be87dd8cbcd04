"""The other Kubernetes objects that planning reads."""

from collections.abc import Mapping

from msgspec import Struct

from trimtab.model.cluster.pods import Containers, PodShape
from trimtab.model.cluster.selectors import Labels, NodeTerm, Selector
from trimtab.model.frozen import EMPTY
from trimtab.model.quantity import Resources

# On a PersistentVolume or a StorageClass, "true" lets a node go with the data that is on its own disks.
DISPOSABLE = "trimtab.dev/disposable"

STRATEGY_UNKNOWN = "its strategy is unknown, since the Deployment was not read"


class Namespace(Struct, frozen=True, kw_only=True):
    name: str
    labels: Labels = EMPTY


class Namespaced(Struct, frozen=True, kw_only=True):
    namespace: str = "default"
    name: str

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"


class JobLimits(Struct, frozen=True, kw_only=True):
    """When a Job stops replacing evicted pods. None is no limit."""

    # Completes "the Job ...", if it would replace none.
    refusal: str | None = None
    # How many more it would replace.
    retries: int | None = None
    retries_per_index: int | None = None
    deadline: float | None = None


class Deployment(Namespaced, frozen=True, kw_only=True):
    uid: str = ""
    replicas: int = 1
    # Why it runs no pod beyond its replicas, if it does not.
    no_surge: str | None = None
    min_ready_seconds: int = 0
    progress_deadline_seconds: int = 600


class DefaultRequests(Namespaced, frozen=True, kw_only=True):
    """What a LimitRange gives a container that has neither a request nor a limit."""

    amounts: Resources = EMPTY


class RuntimeClass(Struct, frozen=True, kw_only=True):
    name: str
    overhead: Resources = EMPTY


class WrittenRequests(Struct, frozen=True):
    """What admission goes by when it adds to a template's requests."""

    # In the order of starting: what each container requests, and whether it goes on running.
    containers: tuple[tuple[Resources, bool], ...] = ()
    runtime_class: str = ""


class Controller(Namespaced, frozen=True, kw_only=True):
    """A ReplicaSet, ReplicationController, StatefulSet, Job or DaemonSet."""

    kind: str
    replicas: int | None = None
    # The pod it would create: defaulted, and for a DaemonSet with the tolerations that its controller adds.
    template: PodShape | None = None
    containers: Containers = Containers()
    # A DaemonSet's only, since no other's pods are planned for before they exist.
    written: WrittenRequests = WrittenRequests()
    # The template's `nodeName`.
    node: str = ""
    # A StatefulSet's `updateRevision`, with which the pods of its present template are labelled.
    revision: str = ""
    deleting: bool = False
    job: JobLimits | None = None
    # Some of a DaemonSet's pods are of an older template.
    rolling: bool = False
    # A ReplicaSet's owner, as far as the ReplicaSet shows it. See `Cluster.deployment_of`.
    deployment: Deployment | None = None


class DisruptionBudget(Namespaced, frozen=True, kw_only=True):
    """A PodDisruptionBudget."""

    selector: Selector | None
    allowed: int = 0
    # An unready pod may go without using the budget, by policy or because enough pods are healthy.
    unready_may_go: bool = False
    # It is `minAvailable: 1`, which asks for no more than a surge gives.
    keeps_one: bool = False


class ConfigMap(Namespaced, frozen=True, kw_only=True):
    data: Mapping[str, str] = EMPTY


class Claim(Namespaced, frozen=True, kw_only=True):
    """A PersistentVolumeClaim."""

    storage_class: str = ""
    volume: str = ""
    # It has a volume, and the annotation that says that binding is complete.
    bound: bool = False
    selected_node: str = ""
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    size: int = 0
    selector: Selector | None = None
    lost: bool = False
    # A pod owns it, so it is deleted with that pod.
    ephemeral: bool = False
    deleting: bool = False


class Volume(Struct, frozen=True, kw_only=True):
    """A PersistentVolume."""

    name: str
    labels: Labels = EMPTY
    storage_class: str = ""
    driver: str = ""
    handle: str = ""
    node_affinity: tuple[NodeTerm, ...] | None = None
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    size: int = 0
    # The key of the claim that it is bound to or reserved for.
    claim: str = ""
    available: bool = False
    # It is bound, or has been released and is retained.
    holds_data: bool = False
    # "local", "hostPath" or "nfs", or empty for any other.
    source: str = ""
    # The annotation DISPOSABLE, where it is set.
    disposable: bool | None = None


class StorageClass(Struct, frozen=True, kw_only=True):
    name: str
    provisioner: str
    waits_for_consumer: bool = False
    allowed_topologies: tuple[NodeTerm, ...] = ()
    default: bool = False
    disposable: bool = False


class CsiNode(Struct, frozen=True, kw_only=True):
    name: str
    limits: Mapping[str, int] = EMPTY
    drivers: frozenset[str] = frozenset()
    # The node labels that its drivers set.
    topology_keys: tuple[str, ...] = ()


class CsiDriver(Struct, frozen=True, kw_only=True):
    name: str
    reports_capacity: bool = False
    attaches: bool = True
    # `preventPodSchedulingIfMissing`.
    must_be_installed: bool = False


class StorageCapacity(Namespaced, frozen=True, kw_only=True):
    """A CSIStorageCapacity. `size` is the largest volume that it can provide."""

    storage_class: str
    nodes: Selector | None
    size: int = 0
    # For all volumes together, if it says.
    free: int = 0


class VolumeAttachment(Struct, frozen=True, kw_only=True):
    name: str
    node: str
    driver: str
    volume: str
