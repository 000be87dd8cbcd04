"""From the API's JSON to the model's values, for watches and files alike."""

from collections.abc import Callable, Mapping
from typing import Any

from trimtab.kube.decode import nodes, storage, volumes, workloads
from trimtab.kube.decode.pod_schema import PodTemplate
from trimtab.kube.decode.pods import PodDecoder
from trimtab.kube.decode.wire import RawJson, Reader
from trimtab.model.index import ClusterObject
from trimtab.model.pods import PodRules, PodShape

_PLAIN_KINDS: dict[str, Callable[[RawJson], ClusterObject]] = {
    "Node": nodes.node,
    "Namespace": workloads.namespace,
    "PodDisruptionBudget": workloads.disruption_budget,
    "ConfigMap": workloads.config_map,
    "PersistentVolumeClaim": volumes.claim,
    "PersistentVolume": volumes.volume,
    "StorageClass": storage.storage_class,
    "CSINode": storage.csi_node,
    "CSIDriver": storage.csi_driver,
    "CSIStorageCapacity": storage.storage_capacity,
    "VolumeAttachment": storage.attachment,
}
KINDS = frozenset({"Pod", *workloads.CONTROLLER_KINDS, *_PLAIN_KINDS})

_read_template = Reader(PodTemplate)


class Decoder:
    """Pods that one decoder reads share their shapes and rules. Bad input raises ValueError, with the field's path."""

    def __init__(self) -> None:
        self._pods = PodDecoder()

    def decode(self, kind: str, raw: RawJson) -> ClusterObject | None:
        """An object of one of KINDS, or None for a pod that has finished."""
        if kind == "Pod":
            return self._pods.pod(raw)
        if kind in workloads.CONTROLLER_KINDS:
            return workloads.controller(self._pods, kind, raw)
        return _PLAIN_KINDS[kind](raw)

    def template(
        self, namespace: str, template: Mapping[str, Any], *, daemon: bool = False
    ) -> tuple[PodShape, PodRules]:
        """The pod that a template would become once the API server has defaulted it. Its rules name no owner."""
        return self._pods.template(namespace, _read_template.convert(template), daemon=daemon)
