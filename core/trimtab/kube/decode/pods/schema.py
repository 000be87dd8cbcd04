"""The fields of a pod that trimtab reads."""

from datetime import datetime

from msgspec import Struct, field

from trimtab.kube.decode.selectors import LabelSelector, NodeSelector, NodeSelectorTerm
from trimtab.kube.decode.wire import Int32, Int64, Quantities, Wire
from trimtab.model.cluster.pods import SURGE, Toleration

_AUTOSCALER = "cluster-autoscaler.kubernetes.io"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
_PREFERRED = "preferredDuringSchedulingIgnoredDuringExecution"
# Not Kubernetes' own. It carries the paths of fields that are neither read nor harmless, into captures too.
UNREAD = "trimtab.dev/unread-fields"


class PodAnnotations(Struct, frozen=True, gc=False):
    safe_to_evict: str | None = field(default=None, name=f"{_AUTOSCALER}/safe-to-evict")
    safe_volumes: str = field(default="", name=f"{_AUTOSCALER}/safe-to-evict-local-volumes")
    evict_daemon: str | None = field(default=None, name=f"{_AUTOSCALER}/enable-ds-eviction")
    daemon: str = field(default="", name=f"{_AUTOSCALER}/daemonset-pod")
    scale_up_delay: str = field(default="", name=f"{_AUTOSCALER}/pod-scale-up-delay")
    mirror: str | None = field(default=None, name="kubernetes.io/config.mirror")
    do_not_disrupt: str = field(default="", name="karpenter.sh/do-not-disrupt")
    deletion_cost: str = field(default="", name="controller.kubernetes.io/pod-deletion-cost")
    index_failures: str = field(default="", name="batch.kubernetes.io/job-index-failure-count")
    surge: str | None = field(default=None, name=SURGE)
    volcano_group: str = field(default="", name="scheduling.k8s.io/group-name")
    request: str = field(default="", name="autoscaling.x-k8s.io/consume-provisioning-request")
    request_class: str = field(default="", name="autoscaling.x-k8s.io/provisioning-class-name")
    old_request: str = field(default="", name=f"{_AUTOSCALER}/consume-provisioning-request")
    old_request_class: str = field(default="", name=f"{_AUTOSCALER}/provisioning-class-name")


class OwnerReference(Wire):
    kind: str
    name: str
    controller: bool = False


class TemplateMetadata(Wire, kw_only=True):
    labels: dict[str, str] = {}
    annotations: PodAnnotations = PodAnnotations()


class PodMetadata(TemplateMetadata, kw_only=True):
    name: str
    namespace: str = ""
    uid: str = ""
    owner_references: tuple[OwnerReference, ...] = ()
    creation_timestamp: datetime | None = None
    deletion_timestamp: datetime | None = None


class Requirements(Wire):
    requests: Quantities = {}
    limits: Quantities = {}


class Port(Wire):
    container_port: Int32 = 0
    host_port: Int32 = 0
    protocol: str = ""
    host_ip: str = field(default="", name="hostIP")


class Container(Wire):
    name: str = ""
    resources: Requirements | None = None
    ports: tuple[Port, ...] = ()
    restart_policy: str = ""


class AffinityTerm(Wire):
    topology_key: str
    label_selector: LabelSelector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    mismatch_label_keys: tuple[str, ...] = ()


class PreferredNodeTerm(Wire):
    weight: Int32 = 0
    preference: NodeSelectorTerm = field(default_factory=NodeSelectorTerm)


class PreferredPodTerm(Wire):
    weight: Int32 = 0
    pod_affinity_term: AffinityTerm | None = None


class NodeAffinity(Wire):
    required: NodeSelector | None = field(default=None, name=_REQUIRED)
    preferred: tuple[PreferredNodeTerm, ...] = field(default=(), name=_PREFERRED)


class PodAffinity(Wire):
    required: tuple[AffinityTerm, ...] = field(default=(), name=_REQUIRED)
    preferred: tuple[PreferredPodTerm, ...] = field(default=(), name=_PREFERRED)


class Affinity(Wire):
    node_affinity: NodeAffinity | None = None
    pod_affinity: PodAffinity | None = None
    pod_anti_affinity: PodAffinity | None = None


class SpreadConstraint(Wire):
    topology_key: str
    max_skew: Int32 = 1
    when_unsatisfiable: str = "DoNotSchedule"
    label_selector: LabelSelector | None = None
    match_label_keys: tuple[str, ...] = ()
    min_domains: Int32 = 1
    node_affinity_policy: str = "Honor"
    node_taints_policy: str = "Ignore"


class Present(Wire):
    """An object of which only the presence matters."""


class EmptyDir(Wire):
    medium: str = ""


class ClaimSource(Wire):
    claim_name: str
    read_only: bool = False


class PodVolume(Wire):
    name: str
    host_path: Present | None = None
    empty_dir: EmptyDir | None = None
    persistent_volume_claim: ClaimSource | None = None
    ephemeral: Present | None = None


class PodResourceClaim(Wire):
    name: str = ""
    resource_claim_name: str = ""
    resource_claim_template_name: str = ""


class SchedulingGroup(Wire):
    pod_group_name: str = ""


class PodSpec(Wire):
    node_name: str = ""
    containers: tuple[Container, ...] = ()
    init_containers: tuple[Container, ...] = ()
    resources: Requirements | None = None
    overhead: Quantities | None = None
    runtime_class_name: str = ""
    priority: Int32 | None = None
    priority_class_name: str = ""
    preemption_policy: str = ""
    node_selector: dict[str, str] | None = None
    affinity: Affinity | None = None
    tolerations: tuple[Toleration, ...] = ()
    topology_spread_constraints: tuple[SpreadConstraint, ...] = ()
    host_network: bool = False
    scheduler_name: str = ""
    resource_claims: tuple[PodResourceClaim, ...] = ()
    scheduling_group: SchedulingGroup | None = None
    scheduling_gates: tuple[Present, ...] = ()
    volumes: tuple[PodVolume, ...] = ()
    termination_grace_period_seconds: Int64 = 30
    unread: tuple[str, ...] = field(default=(), name=UNREAD)


class Condition(Wire):
    type: str
    status: str = ""
    reason: str = ""
    last_transition_time: datetime | None = None


class Granted(Wire):
    requests: Quantities = {}


class ContainerStatus(Wire):
    name: str = ""
    resources: Granted | None = None
    allocated_resources: Quantities | None = None


class MadeClaim(Wire):
    name: str
    resource_claim_name: str = ""


class PodStatus(Wire):
    phase: str = "Pending"
    conditions: tuple[Condition, ...] = ()
    nominated_node_name: str = ""
    start_time: datetime | None = None
    container_statuses: tuple[ContainerStatus, ...] = ()
    init_container_statuses: tuple[ContainerStatus, ...] = ()
    resource_claim_statuses: tuple[MadeClaim, ...] = ()
    resources: Granted | None = None
    allocated_resources: Quantities | None = None


class PodTemplate(Wire):
    metadata: TemplateMetadata = field(default_factory=TemplateMetadata)
    spec: PodSpec = field(default_factory=PodSpec)


class PodObject(Wire):
    metadata: PodMetadata
    spec: PodSpec = field(default_factory=PodSpec)
    status: PodStatus = field(default_factory=PodStatus)
