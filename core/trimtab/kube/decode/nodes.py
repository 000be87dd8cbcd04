"""Nodes."""

from datetime import datetime

from msgspec import field

from trimtab.kube.decode.amounts import resources
from trimtab.kube.decode.interning import shared
from trimtab.kube.decode.wire import Metadata, Quantities, Wire, seconds
from trimtab.model.cluster.nodes import ANNOTATION_PREFIXES, Condition, Node, Taint
from trimtab.model.frozen import FrozenMap

_WELL = {
    ("Ready", "True"),
    *((name, "False") for name in ("MemoryPressure", "DiskPressure", "PIDPressure", "NetworkUnavailable")),
}


class _NodeSpec(Wire):
    provider_id: str = field(default="", name="providerID")
    taints: tuple[Taint, ...] = ()
    unschedulable: bool = False


class _NodeCondition(Wire):
    type: str
    status: str = ""
    message: str = ""
    last_transition_time: datetime | None = None


class _NodeStatus(Wire):
    capacity: Quantities = {}
    allocatable: Quantities = {}
    conditions: tuple[_NodeCondition, ...] = ()


class NodeObject(Wire):
    metadata: Metadata
    spec: _NodeSpec = field(default_factory=_NodeSpec)
    status: _NodeStatus = field(default_factory=_NodeStatus)


def node(source: NodeObject) -> Node:
    metadata, spec, status = source.metadata, source.spec, source.status
    holding = {condition.type for condition in status.conditions if condition.status == "True"}
    ready_changed = next((each.last_transition_time for each in status.conditions if each.type == "Ready"), None)
    return Node(
        name=shared(metadata.name),
        uid=metadata.uid,
        provider_id=spec.provider_id,
        labels=FrozenMap({shared(key): shared(value) for key, value in metadata.labels.items()}),
        annotations=FrozenMap({k: v for k, v in metadata.annotations.items() if k.startswith(ANNOTATION_PREFIXES)}),
        taints=spec.taints,
        cordoned=spec.unschedulable,
        capacity=shared(resources(status.capacity, "$.status.capacity")),
        allocatable=shared(resources(status.allocatable or status.capacity, "$.status.allocatable")),
        ready="Ready" in holding and holding.isdisjoint(("DiskPressure", "NetworkUnavailable")),
        ready_changed=seconds(ready_changed),
        conditions=tuple(_condition(each) for each in status.conditions if (each.type, each.status) not in _WELL),
        suspended="Suspended" in holding,
        created=seconds(metadata.creation_timestamp),
        deleting=metadata.deletion_timestamp is not None,
    )


def _condition(source: _NodeCondition) -> Condition:
    message = source.message if source.type == "Ready" else ""
    return Condition(shared(source.type), shared(source.status), seconds(source.last_transition_time), message)
