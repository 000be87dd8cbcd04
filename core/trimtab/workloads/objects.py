"""The objects that right-sizing reads. Unlike the planner, it looks inside pods, at each container."""

import sys
from collections.abc import Mapping, Sequence

from msgspec import Struct

from trimtab.model.frozen import EMPTY
from trimtab.model.quantity import CPU, MEMORY, Resources

RESOURCES = (CPU, MEMORY)
BUILT_IN_KINDS = ("Deployment", "StatefulSet", "DaemonSet", "ReplicaSet", "ReplicationController", "Job", "CronJob")
# An operator's object can own several of these, each with its own load. Pods and metrics go by their names, too.
SIZED_APART = ("Deployment", "StatefulSet", "DaemonSet", "CronJob")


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


class Container(Struct, frozen=True, gc=False):
    """`requests` and `limits` are those in force, and hold only CPU and memory, without zeros."""

    name: str
    requests: Resources = EMPTY
    limits: Resources = EMPTY
    # An init container that keeps running.
    sidecar: bool = False
    # VPA's webhook sizes no sidecar, and no container that a later webhook injects.
    skipped_by_webhook: bool = False
    # The requests in its spec, for as long as the kubelet has not granted them.
    asked: Resources | None = None
    # Its latest OOM kill, and how long it had run by then.
    killed_at: float = 0.0
    killed_after: float = 0.0
    # The resources whose resize restarts it.
    restarts_on: tuple[str, ...] = ()

    def awaits(self, resource: str) -> bool:
        """Whether it has asked for another amount than it has."""
        return self.asked is not None and self.asked.get(resource) != self.requests.get(resource)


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
    # Those that keep running, sidecars included, and those that run before them.
    containers: tuple[Container, ...]
    init_containers: tuple[Container, ...] = ()
    overhead: Resources = EMPTY
    has_pod_resources: bool = False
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

    def request(self, resource: str, containers: Sequence[Container]) -> int:
        """What the pod would need of a node, with these containers in place of its own."""
        sidecars = sum(c.requests.get(resource, 0) for c in containers if c.sidecar)
        starting = max((sidecars + c.requests.get(resource, 0) for c in self.init_containers), default=0)
        return max(starting, sum(c.requests.get(resource, 0) for c in containers)) + self.overhead.get(resource, 0)


class Workload(Struct, frozen=True, gc=False):
    """A controller of one of the built-in kinds."""

    ref: Ref
    owner: Ref | None = None
    # None for kinds that state no number.
    replicas: int | None = None


class Hpa(Struct, frozen=True, gc=False):
    name: str
    target: Ref
    # The (container, resource) pairs whose utilisation it scales on. The container "" stands for the whole pod.
    utilization_of: frozenset[tuple[str, str]]


class LimitRange(Struct, frozen=True, kw_only=True, gc=False):
    namespace: str = "default"
    container_min: Resources = EMPTY
    container_max: Resources = EMPTY
    default_limit: Resources = EMPTY
    pod_min: Resources = EMPTY
    pod_max: Resources = EMPTY


class ContainerPolicy(Struct, frozen=True, kw_only=True, gc=False):
    # Empty for the mode Off.
    resources: tuple[str, ...] = RESOURCES
    min_allowed: Resources = EMPTY
    max_allowed: Resources = EMPTY
    requests_only: bool = False

    def allowed(self, resource: str, amount: int) -> int:
        amount = max(amount, self.min_allowed.get(resource, 0))
        return min(amount, self.max_allowed.get(resource, amount))


class Bounds(Struct, frozen=True, gc=False):
    """A request between `lower` and `upper` is not worth changing at once."""

    lower: int
    target: int
    upper: int
    # The target before policies and the size of nodes.
    uncapped: int


class Advice(Struct, frozen=True, gc=False):
    """For one container. None for a resource that is to be left alone."""

    cpu: Bounds | None = None
    memory: Bounds | None = None

    def by_resource(self) -> dict[str, Bounds]:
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


class Condition(Struct, frozen=True, rename="camel", omit_defaults=True, gc=False):
    type: str
    status: str
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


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
    min_replicas: int = 2
    requirements: tuple[EvictionRequirement, ...] = ()
    policies: Mapping[str, ContainerPolicy] = EMPTY
    # Why its spec cannot be followed.
    problem: str | None = None
    advice: Mapping[str, Advice] = EMPTY
    conditions: tuple[Condition, ...] = ()

    @property
    def namespace(self) -> str:
        return self.target.namespace

    @property
    def key(self) -> str:
        return f"{self.namespace}/{self.name}"

    def policy(self, container: str) -> ContainerPolicy:
        return self.policies.get(container) or self.policies.get("*") or _ANY_SIZE
