"""The storage.k8s.io group: classes, CSI drivers and their limits, and attachments."""

from msgspec import field

from trimtab.kube.decode.amounts import resources
from trimtab.kube.decode.selectors import Expression, LabelSelector, requirements, selector
from trimtab.kube.decode.wire import Int32, Metadata, Quantity, Wire
from trimtab.model.cluster.objects import (
    DISPOSABLE,
    CsiDriver,
    CsiNode,
    StorageCapacity,
    StorageClass,
    VolumeAttachment,
)
from trimtab.model.cluster.selectors import NodeTerm
from trimtab.model.frozen import FrozenMap

_DEFAULT_CLASS = ("storageclass.kubernetes.io/is-default-class", "storageclass.beta.kubernetes.io/is-default-class")


class _TopologyTerm(Wire):
    match_label_expressions: tuple[Expression, ...] = ()


class ClassObject(Wire):
    metadata: Metadata
    provisioner: str
    volume_binding_mode: str = "Immediate"
    allowed_topologies: tuple[_TopologyTerm, ...] = ()


class _Allocatable(Wire):
    count: Int32 | None = None


class _NodeDriver(Wire):
    name: str
    allocatable: _Allocatable = field(default_factory=_Allocatable)
    topology_keys: tuple[str, ...] | None = None


class _CsiNodeSpec(Wire):
    drivers: tuple[_NodeDriver, ...] = ()


class CsiNodeObject(Wire):
    metadata: Metadata
    spec: _CsiNodeSpec = field(default_factory=_CsiNodeSpec)


class _DriverSpec(Wire):
    storage_capacity: bool = False
    attach_required: bool = True
    prevent_pod_scheduling_if_missing: bool = False


class DriverObject(Wire):
    metadata: Metadata
    spec: _DriverSpec = field(default_factory=_DriverSpec)


class CapacityObject(Wire):
    metadata: Metadata
    storage_class_name: str
    node_topology: LabelSelector | None = None
    capacity: Quantity = 0
    maximum_volume_size: Quantity | None = None


class _AttachmentSource(Wire):
    persistent_volume_name: str = ""


class _AttachmentSpec(Wire):
    attacher: str
    node_name: str
    source: _AttachmentSource = field(default_factory=_AttachmentSource)


class AttachmentObject(Wire):
    metadata: Metadata
    spec: _AttachmentSpec


def storage_class(source: ClassObject) -> StorageClass:
    return StorageClass(
        name=source.metadata.name,
        provisioner=source.provisioner,
        waits_for_consumer=source.volume_binding_mode == "WaitForFirstConsumer",
        allowed_topologies=tuple(NodeTerm(requirements(t.match_label_expressions)) for t in source.allowed_topologies),
        default=any(source.metadata.annotations.get(key) == "true" for key in _DEFAULT_CLASS),
        disposable=source.metadata.annotations.get(DISPOSABLE) == "true",
    )


def csi_node(source: CsiNodeObject) -> CsiNode:
    limits = {each.name: each.allocatable.count for each in source.spec.drivers if each.allocatable.count is not None}
    drivers = frozenset(each.name for each in source.spec.drivers)
    keys = tuple(key for each in source.spec.drivers for key in each.topology_keys or ())
    return CsiNode(name=source.metadata.name, limits=FrozenMap(limits), drivers=drivers, topology_keys=keys)


def csi_driver(source: DriverObject) -> CsiDriver:
    return CsiDriver(
        name=source.metadata.name,
        reports_capacity=source.spec.storage_capacity,
        attaches=source.spec.attach_required,
        must_be_installed=source.spec.prevent_pod_scheduling_if_missing,
    )


def storage_capacity(source: CapacityObject) -> StorageCapacity:
    largest = source.capacity if source.maximum_volume_size is None else source.maximum_volume_size
    return StorageCapacity(
        namespace=source.metadata.namespace or "default",
        name=source.metadata.name,
        storage_class=source.storage_class_name,
        nodes=selector(source.node_topology),
        size=resources({"capacity": largest}, "$")["capacity"],
        free=resources({"capacity": source.capacity}, "$")["capacity"],
    )


def attachment(source: AttachmentObject) -> VolumeAttachment:
    spec = source.spec
    return VolumeAttachment(
        name=source.metadata.name, node=spec.node_name, driver=spec.attacher, volume=spec.source.persistent_volume_name
    )
