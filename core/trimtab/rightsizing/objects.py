"""The objects that right-sizing reads. Unlike the planner, it looks inside pods, at each container."""

import sys
import zlib
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from msgspec import Struct, field
from msgspec.structs import replace

from trimtab.model.frozen import EMPTY
from trimtab.model.quantity import CPU, MEMORY, Resources

RESOURCES = (CPU, MEMORY)
FIELDS = ("requests", "limits")
BUILT_IN_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job", "CronJob")
# An operator's object can own several of these, each with its own load. Pods and metrics go by their names, too.
SIZED_APART = ("Deployment", "StatefulSet", "DaemonSet", "CronJob")
OPT_IN = "trimtab.dev/rightsizing"
MANAGED_BY = "app.kubernetes.io/managed-by"


class Ref(Struct, frozen=True, order=True, cache_hash=True, gc=False):
    """A controller. A custom kind has its API group appended, since it may well be called StatefulSet too."""

    namespace: str
    kind: str
    name: str

    @classmethod
    def of(cls, namespace: str, api_version: str, kind: str, name: str) -> "Ref":
        group = api_version.rpartition("/")[0]
        return cls(*map(sys.intern, (namespace, f"{kind}.{group}" if "." in group else kind, name)))

    @property
    def folded(self) -> "Ref":
        """For matching an HPA's target, whose kind Kubernetes also accepts in lower case."""
        return Ref(self.namespace, self.kind.lower(), self.name)

    @property
    def path(self) -> str:
        return f"{self.namespace}/{self.kind}/{self.name}"

    def __str__(self) -> str:
        return f"{self.kind} {self.namespace}/{self.name}"


class Heap(Struct, frozen=True, gc=False):
    """What a container's command or environment lets it take, caches and buffers included."""

    # 0 if none is stated.
    size: int
    # Whether it may also be set in a way that cannot be read.
    unknown: bool = False


class SizedContainer(Struct, frozen=True, gc=False):
    """`requests` and `limits` are those in force, and hold only CPU and memory, without zeros."""

    name: str
    requests: Resources = EMPTY
    limits: Resources = EMPTY
    # An init container that keeps running.
    sidecar: bool = False
    # VPA's own sizes no sidecar, and no container that a later webhook injects.
    skipped_by_webhook: bool = False
    # The requests in its spec, for as long as the kubelet has not granted them.
    asked: Resources | None = None
    # Its latest OOM kill, and how long it had run by then.
    killed_at: float = 0.0
    killed_after: float = 0.0
    # The resources whose resize restarts it.
    restarts_on: tuple[str, ...] = ()
    heap: Heap | None = None

    def amount(self, field: str, resource: str) -> int:
        return (self.limits if field == "limits" else self.requests).get(resource, 0)

    def awaits(self, resource: str) -> bool:
        """Whether it has asked for another amount than it has."""
        return self.asked is not None and self.asked.get(resource) != self.requests.get(resource)


class InitContainer(SizedContainer, frozen=True, gc=False):
    # How many sidecars are running by the time it starts.
    sidecars_before: int = 0


class QuotaTraits(Struct, frozen=True, gc=False):
    """What the scopes of quotas go by."""

    priority_class: str = ""
    has_deadline: bool = False


class Resizing(Struct, frozen=True, gc=False):
    """A resize that has not finished: Deferred, Infeasible, InProgress or Error."""

    state: str
    since: float


class SizedPod(Struct, frozen=True, kw_only=True, gc=False):
    namespace: str = "default"
    name: str
    uid: str
    owner: Ref | None = None
    node: str | None = None
    phase: str = "Running"
    ready: bool = True
    # Since when it has been ready, or unready. 0 if that is not known.
    ready_changed: float = 0.0
    # Those that keep running, sidecars included, and those that run before them.
    containers: tuple[SizedContainer, ...]
    init_containers: tuple[InitContainer, ...] = ()
    overhead: Resources = EMPTY
    has_pod_resources: bool = False
    traits: QuotaTraits = QuotaTraits()
    created: float = 0.0
    started: float = 0.0
    deleting: bool = False
    resizing: Resizing | None = None

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    @property
    def active(self) -> bool:
        return self.phase not in ("Succeeded", "Failed")

    def request(self, resource: str, containers: Sequence[SizedContainer]) -> int:
        """What the pod would need of a node, with these containers in place of its own."""
        return self.charge("requests", resource, containers)

    def charge(self, field: str, resource: str, containers: Sequence[SizedContainer]) -> int:
        """What a quota counts of its requests or limits."""
        return self.total(field, resource, containers) + self.overhead.get(resource, 0)

    def total(self, field: str, resource: str, containers: Sequence[SizedContainer]) -> int:
        """The most that its containers' requests or limits come to at one time."""
        sidecars = [c.amount(field, resource) for c in containers if c.sidecar]
        initial = (c for c in (*self.init_containers, *containers) if isinstance(c, InitContainer))
        starting = (sum(sidecars[: c.sidecars_before]) + c.amount(field, resource) for c in initial)
        return max([sum(c.amount(field, resource) for c in containers if not isinstance(c, InitContainer)), *starting])

    def request_changes(self, containers: Sequence[SizedContainer]) -> Iterator[tuple[str, str, int, int]]:
        """The container, resource, old amount and new amount of each request that differs in these."""
        for old, new in zip(self.containers, containers, strict=True):
            for resource, amount in new.requests.items():
                if amount != old.requests.get(resource, 0):
                    yield old.name, resource, old.requests.get(resource, 0), amount

    def as_template(self) -> "SizedPod":
        """With init containers among `containers`, so that they are sized too. In a running pod they cannot be."""
        return replace(self, containers=(*self.containers, *self.init_containers), init_containers=())


class SizedWorkload(Struct, frozen=True, gc=False):
    """A controller of one of the built-in kinds."""

    ref: Ref
    owner: Ref | None = None
    # None for kinds that state no number.
    replicas: int | None = None
    # The pod that it would create. None for a revision that is scaled to zero.
    template: SizedPod | None = None
    # Of a Job, or a CronJob.
    parallelism: int = 1
    # Its value of the label that opts in or out of right-sizing.
    opt_in: str | None = None
    created: float = 0.0


class Metered(NamedTuple):
    """What an HPA measures."""

    # "" stands for the whole pod.
    container: str
    resource: str


class Hpa(Struct, frozen=True, gc=False):
    name: str
    target: Ref
    # Its targets that are percentages of a request.
    utilization_of: Mapping[Metered, int]
    max_replicas: int = 0
    # Its targets that are amounts.
    triggers: Mapping[Metered, int] = field(default_factory=dict)
    owned_by_policy: bool = False
    # The requests by which its ScalingPolicy's percentages were turned into triggers.
    pinned: Mapping[Metered, int] = field(default_factory=dict)


class LimitRange(Struct, frozen=True, kw_only=True, gc=False):
    namespace: str = "default"
    container_min: Resources = EMPTY
    container_max: Resources = EMPTY
    default_limit: Resources = EMPTY
    default_request: Resources = EMPTY
    pod_min: Resources = EMPTY
    pod_max: Resources = EMPTY
    # The most that a limit may be, in thousandths of its request.
    container_ratio: Resources = EMPTY
    pod_ratio: Resources = EMPTY


NO_RANGE = LimitRange()


class Scope(Struct, frozen=True, gc=False):
    name: str
    operator: str = "Exists"
    values: tuple[str, ...] = ()


class Quota(Struct, frozen=True, kw_only=True, cache_hash=True, gc=False):
    """A ResourceQuota. Its amounts go by names such as `limits.memory`."""

    namespace: str = "default"
    name: str
    hard: Resources
    used: Resources = EMPTY
    scopes: tuple[Scope, ...] = ()


class ContainerPolicy(Struct, frozen=True, kw_only=True, gc=False):
    # Empty for the mode Off.
    resources: tuple[str, ...] = RESOURCES
    min_allowed: Resources = EMPTY
    max_allowed: Resources = EMPTY
    requests_only: bool = False
    # How long its own startupBoost outlasts the pod's becoming ready.
    boost_seconds: int | None = None

    def allowed(self, resource: str, amount: int) -> int:
        amount = max(amount, self.min_allowed.get(resource, 0))
        return min(amount, self.max_allowed.get(resource, amount))


class RequestBounds(Struct, frozen=True, gc=False):
    """A request between `lower` and `upper` is not worth changing at once."""

    lower: int
    target: int
    upper: int
    # The target before policies and the size of nodes.
    uncapped: int


class Advice(Struct, frozen=True, gc=False):
    """For one container. None for a resource that is to be left alone."""

    cpu: RequestBounds | None = None
    memory: RequestBounds | None = None

    def by_resource(self) -> dict[str, RequestBounds]:
        return {resource: bounds for resource, bounds in ((CPU, self.cpu), (MEMORY, self.memory)) if bounds}

    @property
    def target(self) -> Resources:
        return {resource: bounds.target for resource, bounds in self.by_resource().items()}

    @property
    def uncapped(self) -> Resources:
        return {resource: bounds.uncapped for resource, bounds in self.by_resource().items()}


class EvictionRequirement(Struct, frozen=True, gc=False):
    resources: tuple[str, ...]
    higher: bool


class VpaCondition(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


def made_vpa_name(kind: str, workload: str) -> str:
    """Short enough for its checkpoints, whose names add a container's to it."""
    name = f"trimtab-{kind.lower()}-{workload}"
    return name if len(name) <= 180 else f"{name[:170].rstrip('.-')}-{zlib.crc32(name.encode()):08x}"


_ANY_SIZE = ContainerPolicy()


class Vpa(Struct, frozen=True, kw_only=True, gc=False):
    """A VerticalPodAutoscaler, with its status as last published."""

    name: str
    uid: str = ""
    created: float = 0.0
    target: Ref
    target_api_version: str = ""
    recommender: str = "default"
    mode: str = "Recreate"
    min_replicas: int = 1
    requirements: tuple[EvictionRequirement, ...] = ()
    policies: Mapping[str, ContainerPolicy] = EMPTY
    boost_seconds: int = 0
    # Whether trimtab made it, for a workload that a label opts in.
    made: bool = False
    # Why its spec cannot be followed.
    problem: str | None = None
    advice: Mapping[str, Advice] = EMPTY
    conditions: tuple[VpaCondition, ...] = ()

    @property
    def namespace(self) -> str:
        return self.target.namespace

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def policy(self, container: str) -> ContainerPolicy:
        return self.policies.get(container) or self.policies.get("*") or _ANY_SIZE

    def boosted_for(self, container: str) -> int:
        own = self.policy(container).boost_seconds
        return self.boost_seconds if own is None else own
