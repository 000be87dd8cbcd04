"""The objects that ask for room before pods exist, or for many pods at once."""

from msgspec import Struct

from trimtab.model.cluster.objects import Namespaced, WrittenRequests
from trimtab.model.cluster.pods import Owner, PodShape
from trimtab.model.frozen import EMPTY
from trimtab.model.quantity import Resources

ACTIVE_CAPACITY = "buffer.x-k8s.io/active-capacity"
CHECK_CAPACITY = "check-capacity.autoscaling.x-k8s.io"
ATOMIC_SCALE_UP = "best-effort-atomic-scale-up.autoscaling.x-k8s.io"

REQUEST_KIND = "ProvisioningRequest.autoscaling.x-k8s.io"
BUFFER_KIND = "CapacityBuffer.autoscaling.x-k8s.io"

# The API groups that have a PodGroup.
KUBERNETES, COSCHEDULING, VOLCANO = "scheduling.k8s.io", "scheduling.x-k8s.io", "scheduling.volcano.sh"


class Condition(Struct, frozen=True):
    type: str
    holds: bool
    reason: str
    message: str = ""
    # Its last transition. A condition that is yet to be written has none.
    since: float = 0.0


class Status(Struct, frozen=True, kw_only=True):
    """Of a ProvisioningRequest or a CapacityBuffer. Only a buffer has more than conditions."""

    conditions: tuple[Condition, ...] = ()
    replicas: int | None = None
    template: str = ""
    template_generation: int = 0

    def condition(self, kind: str) -> Condition | None:
        return next((each for each in self.conditions if each.type == kind), None)

    def holding(self, kind: str) -> Condition | None:
        found = self.condition(kind)
        return found if found and found.holds else None


class PodTemplate(Namespaced, frozen=True, kw_only=True):
    shape: PodShape
    written: WrittenRequests = WrittenRequests()
    generation: int = 0


class CapacityBuffer(Namespaced, frozen=True, kw_only=True):
    uid: str = ""
    strategy: str = ACTIVE_CAPACITY
    # Its pods are like a PodTemplate's, or like a workload's.
    template: str = ""
    workload: Owner | None = None
    replicas: int | None = None
    percentage: int | None = None
    limits: Resources = EMPTY
    status: Status = Status()


class PodSet(Struct, frozen=True):
    template: str
    count: int


class ProvisioningRequest(Namespaced, frozen=True, kw_only=True):
    uid: str = ""
    created: float = 0.0
    provisioning_class: str = ATOMIC_SCALE_UP
    pod_sets: tuple[PodSet, ...] = ()
    # These two are among its parameters.
    no_retry: bool = False
    processor: str = ""
    status: Status = Status()


class PodGroup(Namespaced, frozen=True, kw_only=True):
    api_group: str = COSCHEDULING
    minimum: int = 1
    # Members that have finished, which count towards the minimum.
    succeeded: int = 0

    @property
    def key(self) -> str:
        return f"{self.api_group}/{self.namespace}/{self.name}"


class Quota(Namespaced, frozen=True, kw_only=True):
    """What is left of a ResourceQuota, for requests and for the number of pods."""

    left: Resources = EMPTY
