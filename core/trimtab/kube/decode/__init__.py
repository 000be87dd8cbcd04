"""From the API's JSON to the model's values, for watches and files alike."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

from trimtab.kube.decode import admission, batch, deployments, devices, nodes, storage, volumes, workloads
from trimtab.kube.decode.pods.decoder import PodDecoder
from trimtab.kube.decode.pods.known_fields import PodSpecReader
from trimtab.kube.decode.pods.requests import written_requests
from trimtab.kube.decode.pods.schema import PodObject, PodTemplate
from trimtab.kube.decode.wire import RawJson, Reader
from trimtab.model.cluster.batch import BUFFER_KIND, COSCHEDULING, KUBERNETES, REQUEST_KIND, VOLCANO
from trimtab.model.cluster.index import ClusterObject
from trimtab.model.cluster.objects import WrittenRequests
from trimtab.model.cluster.pods import Containers, PodRules, PodShape

_PLAIN_KINDS: dict[str, tuple[Reader[Any], Callable[[Any], ClusterObject]]] = {
    "Node": (Reader(nodes.NodeObject), nodes.node),
    "Namespace": (Reader(workloads.NamespaceObject), workloads.namespace),
    "Deployment": (Reader(deployments.DeploymentObject), deployments.deployment),
    "PodDisruptionBudget": (Reader(workloads.BudgetObject), workloads.disruption_budget),
    "ConfigMap": (Reader(workloads.ConfigMapObject), workloads.config_map),
    "LimitRange": (Reader(admission.LimitRangeObject), admission.default_requests),
    "RuntimeClass": (Reader(admission.RuntimeClassObject), admission.runtime_class),
    REQUEST_KIND: (Reader(batch.RequestObject), batch.provisioning_request),
    BUFFER_KIND: (Reader(batch.BufferObject), batch.capacity_buffer),
    "ResourceQuota": (Reader(batch.QuotaObject), batch.quota),
    "PodGroup": (Reader(batch.PodGroupObject), partial(batch.pod_group, KUBERNETES)),
    f"PodGroup.{COSCHEDULING}": (Reader(batch.PodGroupObject), partial(batch.pod_group, COSCHEDULING)),
    f"PodGroup.{VOLCANO}": (Reader(batch.PodGroupObject), partial(batch.pod_group, VOLCANO)),
    "PersistentVolumeClaim": (Reader(volumes.ClaimObject), volumes.claim),
    "PersistentVolume": (Reader(volumes.VolumeObject), volumes.volume),
    "StorageClass": (Reader(storage.ClassObject), storage.storage_class),
    "CSINode": (Reader(storage.CsiNodeObject), storage.csi_node),
    "CSIDriver": (Reader(storage.DriverObject), storage.csi_driver),
    "CSIStorageCapacity": (Reader(storage.CapacityObject), storage.storage_capacity),
    "VolumeAttachment": (Reader(storage.AttachmentObject), storage.attachment),
    "DeviceClass": (Reader(devices.ClassObject), devices.device_class),
    "DeviceTaintRule": (Reader(devices.TaintRuleObject), devices.taint_rule),
    "ResourceSlice": (Reader(devices.SliceObject), devices.resource_slice),
    "ResourceClaim": (Reader(devices.ClaimObject), devices.resource_claim),
    "ResourceClaimTemplate": (Reader(devices.TemplateObject), devices.claim_template),
}
# Each reader's schema is all that trimtab ever reads of that kind.
READERS: Mapping[str, Reader[Any]] = {
    "Pod": PodSpecReader(PodObject, "spec"),
    "PodTemplate": PodSpecReader(batch.TemplateObject, "template", "spec"),
    **dict.fromkeys(workloads.CONTROLLER_KINDS, PodSpecReader(workloads.ControllerObject, "spec", "template", "spec")),
    **{kind: reader for kind, (reader, _) in _PLAIN_KINDS.items()},
}
KINDS = frozenset(READERS)

_read_template = PodSpecReader(PodTemplate, "spec")


class Decoder:
    """Pods that one decoder reads share their shapes and rules. Bad input raises ValueError, with the field's path."""

    def __init__(self) -> None:
        self._pods = PodDecoder()

    def decode(self, kind: str, raw: RawJson) -> ClusterObject | None:
        """An object of one of KINDS, or None for a pod that has finished."""
        source = READERS[kind](raw)
        if kind == "Pod":
            return self._pods.pod(source)
        if kind == "PodTemplate":
            return batch.pod_template(self._pods, source)
        if kind in workloads.CONTROLLER_KINDS:
            return workloads.controller(self._pods, kind, source)
        _, build = _PLAIN_KINDS[kind]
        return build(source)

    def template(
        self, namespace: str, template: Mapping[str, Any], *, daemon: bool = False
    ) -> tuple[PodShape, PodRules]:
        """The pod that a template would become once the API server has defaulted it. Its rules name no owner."""
        return self._pods.template(namespace, _read_template.convert(template), daemon=daemon)

    def written_requests(self, template: Mapping[str, Any]) -> WrittenRequests:
        return written_requests(_read_template.convert(template).spec)

    def containers(self, template: Mapping[str, Any]) -> Containers:
        return self._pods.containers(_read_template.convert(template).spec)
