"""The few fields of Cluster API's objects that matter here, in v1beta1 and v1beta2 alike."""

from typing import Any, TypeVar

import msgspec
from msgspec import Struct

Json = dict[str, Any]

DEPLOYMENT, SET, POOL, MACHINE = "MachineDeployment", "MachineSet", "MachinePool", "Machine"
KINDS = (DEPLOYMENT, SET, POOL, MACHINE)


class Part(Struct, frozen=True, rename="camel"):
    pass


class Reference(Part, frozen=True):
    kind: str = ""
    name: str = ""
    api_version: str = ""
    # v1beta2 gives this in place of the version.
    api_group: str = ""

    @property
    def group(self) -> str:
        return self.api_group or self.api_version.partition("/")[0]


class ManagedFields(Part, frozen=True):
    manager: str = ""
    fields_v1: Json = {}


class ObjectMeta(Part, frozen=True):
    name: str = ""
    namespace: str = "default"
    uid: str = ""
    resource_version: str = ""
    generation: int = 0
    creation_timestamp: str = ""
    deletion_timestamp: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    owner_references: tuple[Reference, ...] = ()
    # Watches leave these out.
    managed_fields: tuple[ManagedFields, ...] = ()

    def owner(self, kind: str) -> str:
        return next((owner.name for owner in self.owner_references if owner.kind == kind), "")


class StatusCondition(Part, frozen=True):
    type: str = ""
    status: str = ""
    observed_generation: int | None = None


class Failure(Part, frozen=True):
    failure_message: str = ""
    failure_reason: str = ""


class Deprecated(Part, frozen=True):
    v1beta1: Failure = Failure()


class NewConditions(Part, frozen=True):
    conditions: tuple[StatusCondition, ...] = ()


class Status(Failure, frozen=True):
    replicas: int = 0
    observed_generation: int | None = None
    node_ref: Reference = Reference()
    conditions: tuple[StatusCondition, ...] = ()
    # Each version keeps the other's fields to one side.
    v1beta2: NewConditions = NewConditions()
    deprecated: Deprecated = Deprecated()

    @property
    def failure(self) -> Failure:
        return self if self.failure_message else self.deprecated.v1beta1

    def reports(self, condition: str, status: bool) -> bool:
        return any(c.type == condition and c.status == str(status) for c in self._all_conditions)

    def mentions(self, condition: str) -> bool:
        return any(c.type == condition for c in self._all_conditions)

    @property
    def seen_generation(self) -> int | None:
        """The newest generation that a controller has read. Conditions tell it even when a reconciliation fails."""
        seen = (self.observed_generation, *(condition.observed_generation for condition in self._all_conditions))
        return max(filter(None, seen), default=None)

    @property
    def _all_conditions(self) -> tuple[StatusCondition, ...]:
        return self.conditions + self.v1beta2.conditions


class MachineTaint(Part, frozen=True):
    key: str
    effect: str
    value: str = ""


class ProviderSpec(Part, frozen=True):
    value: Json = {}


class MachineSpec(Part, frozen=True):
    cluster_name: str = ""
    provider_id: str = msgspec.field(default="", name="providerID")
    failure_domain: str = ""
    version: str = ""
    infrastructure_ref: Reference = Reference()
    taints: tuple[MachineTaint, ...] = ()


class Bootstrap(Part, frozen=True):
    config_ref: Reference = Reference()
    data_secret_name: str = ""


class TemplateSpec(MachineSpec, frozen=True):
    bootstrap: Bootstrap = Bootstrap()
    # OpenShift's Machine API holds the node's labels and the cloud's settings in line.
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)
    provider_spec: ProviderSpec = msgspec.field(default_factory=ProviderSpec)


class MachineTemplate(Part, frozen=True):
    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)
    spec: TemplateSpec = msgspec.field(default_factory=TemplateSpec)


class MachineSelector(Part, frozen=True):
    match_labels: dict[str, str] = {}


class ScalableSpec(Part, frozen=True):
    cluster_name: str = ""
    replicas: int | None = None
    selector: MachineSelector = msgspec.field(default_factory=MachineSelector)
    template: MachineTemplate = msgspec.field(default_factory=MachineTemplate)
    provider_ids: tuple[str, ...] = msgspec.field(default=(), name="providerIDList")
    failure_domains: tuple[str, ...] = ()


class Scalable(Part, frozen=True):
    """A MachineDeployment, MachineSet or MachinePool."""

    metadata: ObjectMeta
    spec: ScalableSpec
    status: Status = Status()


class Machine(Part, frozen=True):
    metadata: ObjectMeta
    spec: MachineSpec = MachineSpec()
    status: Status = Status()

    @property
    def name(self) -> str:
        return self.metadata.name


class NodeInfo(Part, frozen=True):
    architecture: str = ""
    operating_system: str = ""


class InfrastructureStatus(Part, frozen=True):
    capacity: dict[str, str | int | float] = {}
    node_info: NodeInfo = NodeInfo()


class Infrastructure(Part, frozen=True):
    """What a group's `infrastructureRef` names. Its spec is the infrastructure provider's own."""

    metadata: ObjectMeta = msgspec.field(default_factory=ObjectMeta)
    spec: Json = {}
    status: InfrastructureStatus = msgspec.field(default_factory=InfrastructureStatus)


P = TypeVar("P", bound=Part)


def parse(obj: Json, shape: type[P]) -> P:
    """Raises ValueError, which gives the path of the field."""
    try:
        return msgspec.convert(obj, shape)
    except msgspec.ValidationError:
        # To Kubernetes a null is an absent field. They are rare, so they are looked for only now.
        return msgspec.convert(_without_nulls(obj), shape)


def _without_nulls(value: object) -> object:
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return [_without_nulls(item) for item in value] if isinstance(value, list) else value
