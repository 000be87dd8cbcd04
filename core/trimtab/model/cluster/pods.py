"""Pods, split so that replicas share everything but their identity and status."""

import re

from msgspec import Struct

from trimtab.model.cluster.nodes import Taint
from trimtab.model.cluster.selectors import NodeTerm, Requirement, Selector
from trimtab.model.frozen import EMPTY, FrozenMap

# A toleration compares only numbers written this way: no plus sign, no leading zero.
_DECIMAL = re.compile(r"0|-?[1-9][0-9]*")

# On a pod that is surging. The value is the owner reference to give back.
SURGE = "trimtab.dev/surge"


class Toleration(Struct, frozen=True):
    key: str = ""
    operator: str = "Equal"
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            numeric = all(_DECIMAL.fullmatch(value) for value in (self.value, taint.value))
            return numeric and Requirement(self.key, self.operator, (self.value,)).accepts(taint.value)
        return self.operator == "Exists" or (self.operator == "Equal" and self.value == taint.value)


class HostPort(Struct, frozen=True):
    port: int
    protocol: str = "TCP"
    ip: str = "0.0.0.0"

    def conflicts_with(self, other: "HostPort") -> bool:
        same_address = self.ip == other.ip or "0.0.0.0" in (self.ip, other.ip)
        return same_address and (self.port, self.protocol) == (other.port, other.protocol)


class PodTerm(Struct, frozen=True, cache_hash=True):
    """An affinity or anti-affinity term, with its label keys merged in and its own namespace filled in."""

    topology_key: str
    selector: Selector | None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None


class Spread(Struct, frozen=True, cache_hash=True):
    """A topology spread constraint, with its label keys merged in."""

    topology_key: str
    selector: Selector | None
    max_skew: int = 1
    min_domains: int = 1
    honor_affinity: bool = True
    honor_taints: bool = False


class SoftRules(Struct, frozen=True, cache_hash=True):
    """What the scheduler scores nodes by, and never keeps a pod waiting for. Terms come with their weights."""

    node_affinity: tuple[tuple[int, NodeTerm], ...] = ()
    # Anti-affinity has negative weights.
    pod_affinity: tuple[tuple[int, PodTerm], ...] = ()
    # The ScheduleAnyway constraints.
    spread: tuple[Spread, ...] = ()


class DeviceClaim(Struct, frozen=True):
    """An entry of `resourceClaims`. It names either a ResourceClaim, or a template from which each pod gets one."""

    name: str
    claim: str = ""
    template: str = ""


class PodShape(Struct, frozen=True, kw_only=True, cache_hash=True, weakref=True):
    """All that the scheduler reads, volumes aside. Pods of one shape are interchangeable."""

    namespace: str = "default"
    labels: FrozenMap[str] = EMPTY
    # The pod's effective total, without zeros and without the one `pods` slot that every pod takes.
    requests: FrozenMap[int] = EMPTY
    priority: int = 0
    # False under `preemptionPolicy: Never`.
    preempts: bool = True
    node_selector: FrozenMap[str] = EMPTY
    # None matches every node; no terms match none.
    node_affinity: tuple[NodeTerm, ...] | None = None
    tolerations: tuple[Toleration, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    soft: SoftRules = SoftRules()
    device_claims: tuple[DeviceClaim, ...] = ()
    # Completes "the pod ...", as in "uses the scheduler volcano".
    unmodelled: str | None = None


def selected_keys(shape: PodShape) -> list[str]:
    """The node labels that it selects on, or is spread by."""
    required = (requirement.key for term in shape.node_affinity or () for requirement in term.labels)
    return [*shape.node_selector, *required, *(spread.topology_key for spread in shape.spread)]


class Containers(Struct, frozen=True, cache_hash=True, weakref=True):
    """What each lasting container asks for, by name. It tells an injected sidecar from a default or a resize."""

    requests: FrozenMap[FrozenMap[int]] = EMPTY
    # For CPU and memory, the limit of each container that requests none of it, or 0 if it has no limit either.
    unrequested: FrozenMap[tuple[int, ...]] = EMPTY


class Owner(Struct, frozen=True):
    """The controlling owner reference."""

    kind: str
    name: str


class PodRules(Struct, frozen=True, kw_only=True, cache_hash=True, weakref=True):
    """What decides whether, and at what cost, a pod may be evicted."""

    owner: Owner | None = None
    # Owned by a DaemonSet, or annotated as if it were.
    daemon: bool = False
    mirror: bool = False
    # Cluster Autoscaler's annotation: "true", "false", "on-completion", or None for anything else.
    safe_to_evict: str | None = None
    # Karpenter's annotation, as seconds from the pod's start: infinite for "true".
    do_not_disrupt: float = 0.0
    # hostPath and disk-backed emptyDir volumes that no annotation declares safe.
    local_volumes: tuple[str, ...] = ()
    evict_daemon: bool | None = None
    scale_up_delay: float = 0.0
    deletion_cost: int = 0
    grace_seconds: int = 30
    # How often its index has failed before, in a Job with a limit for each index.
    index_failures: int = 0
    # It has been taken from its ReplicaSet, so that a replacement starts while it still runs.
    surging: bool = False
    # The API group and the name of its PodGroup.
    gang: tuple[str, str] | None = None
    # The ProvisioningRequest that it consumes, and that request's class.
    request: str = ""
    request_class: str = ""


class Pod(Struct, frozen=True, kw_only=True, gc=False):
    """A pod in no terminal phase. Finished pods use nothing, so the model leaves them out."""

    name: str
    shape: PodShape
    rules: PodRules = PodRules()
    containers: Containers = Containers()
    uid: str = ""
    node: str | None = None
    nominated_node: str | None = None
    # The scheduler tried and failed: PodScheduled is False, for the reason Unschedulable.
    unschedulable: bool = False
    gated: bool = False
    # Past the Pending phase.
    running: bool = False
    ready: bool = False
    ready_since: float = 0.0
    created: float = 0.0
    started: float | None = None
    deleted: float | None = None
    # Names of its PersistentVolumeClaims, those of generic ephemeral volumes included.
    claims: tuple[str, ...] = ()
    # The claims that go with the pod, so that a replacement gets new ones.
    ephemeral_claims: tuple[str, ...] = ()
    read_only_claims: tuple[str, ...] = ()
    # Entries of `resourceClaims`, each with the ResourceClaim that was made from its template.
    made_claims: tuple[tuple[str, str], ...] = ()

    @property
    def namespace(self) -> str:
        return self.shape.namespace

    @property
    def key(self) -> str:
        return f"{self.shape.namespace}/{self.name}"

    @property
    def is_of_job(self) -> bool:
        return self.rules.owner is not None and self.rules.owner.kind == "Job"

    @property
    def workload(self) -> str:
        """As in `Deployment shop/cart`, which covers the pods of all its ReplicaSets."""
        owner, revision = self.rules.owner, self.shape.labels.get("pod-template-hash")
        if owner and owner.kind == "ReplicaSet" and owner.name.endswith(f"-{revision}"):
            return f"Deployment {self.namespace}/{owner.name.removesuffix(f'-{revision}')}"
        return f"{owner.kind} {self.namespace}/{owner.name}" if owner else f"Pod {self.key}"
