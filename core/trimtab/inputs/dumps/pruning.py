"""Objects cut down to what planning reads.

The decoder's schemas are the allow-list. They name no environment, command or image, and a field that
planning starts to read is kept from that day on.
"""

from collections.abc import Collection
from typing import Any

import msgspec

from trimtab.inputs.files.objects import FileObject
from trimtab.kube.decode import READERS
from trimtab.kube.decode.deployments import DESIRED_REPLICAS, MAX_REPLICAS
from trimtab.model.cluster.nodes import ANNOTATION_PREFIXES
from trimtab.model.cluster.objects import DISPOSABLE

# The schemas name each annotation of a pod that counts. Other kinds have theirs read as a whole.
_ANNOTATIONS = {
    "Node": ANNOTATION_PREFIXES,
    "PersistentVolume": ("pv.kubernetes.io/migrated-to", "volume.beta.kubernetes.io/storage-class", DISPOSABLE),
    "PersistentVolumeClaim": (
        "pv.kubernetes.io/bind-completed",
        "volume.beta.kubernetes.io/storage-class",
        "volume.kubernetes.io/selected-node",
    ),
    "ReplicaSet": (DESIRED_REPLICAS, MAX_REPLICAS),
    "StorageClass": (
        "storageclass.kubernetes.io/is-default-class",
        "storageclass.beta.kubernetes.io/is-default-class",
        DISPOSABLE,
    ),
}
_SELECTED_BY_LABEL = ("Namespace", "Node", "PersistentVolume", "Pod")


def pruned(obj: FileObject, phrases: Collection[str] = ()) -> dict[str, Any]:
    """`obj` is of a kind that planning reads, and is known to decode. Of a node's messages, only `phrases` stay."""
    body: dict[str, Any] = msgspec.to_builtins(READERS[obj.full_kind].essentials(obj.raw))
    metadata = body["metadata"]
    if obj.kind != "Pod":
        allowed = _ANNOTATIONS.get(obj.kind, ())
        if kept := {key: value for key, value in metadata.pop("annotations", {}).items() if key.startswith(allowed)}:
            metadata["annotations"] = kept
    if obj.kind not in _SELECTED_BY_LABEL:
        metadata.pop("labels", None)
    for condition in body.get("status", {}).get("conditions", ()):
        message = condition.pop("message", "")
        if found := [phrase for phrase in phrases if phrase in message and obj.kind == "Node"]:
            condition["message"] = "; ".join(found)
    if obj.kind == "ConfigMap":
        body["data"] = {key: value for key, value in body.get("data", {}).items() if key == "priorities"}
    return {"apiVersion": obj.api_version, "kind": obj.kind} | body
