"""Workloads' pod templates, and the patches that give them their advised size."""

from functools import reduce
from typing import Any

import msgspec

from trimtab.control.rightsizing.amounts import quantities
from trimtab.control.rightsizing.decode_pod import decode_pod
from trimtab.control.rightsizing.kinds import CONTROLLER_APIS
from trimtab.kube.decode.wire import RawJson
from trimtab.workloads.objects import Ref, SizedPod
from trimtab.workloads.updates import Resize


def _pod_spec_path(kind: str) -> tuple[str, ...]:
    return (*(("spec", "jobTemplate") if kind == "CronJob" else ()), "spec", "template", "spec")


def decode_template(workload: Ref, raw: RawJson) -> SizedPod | None:
    """The pod that it would create. Raises ValueError."""
    spec = msgspec.json.decode(raw)
    for field in _pod_spec_path(workload.kind):
        if not isinstance(spec := spec.get(field), dict):
            return None
    metadata = {"namespace": workload.namespace, "name": workload.name}
    return decode_pod(msgspec.json.encode({"metadata": metadata, "spec": spec}))


def patch_for(workload: Ref, template: Resize) -> dict[str, Any] | None:
    """A strategic merge patch, as kustomize and `kubectl patch` take. None if nothing changes."""
    spec: dict[str, Any] = {}
    for old, new in zip(template.pod.containers, template.containers, strict=True):
        changed = {
            field: quantities({r: amount for r, amount in after.items() if amount != before.get(r)})
            for field, before, after in (("requests", old.requests, new.requests), ("limits", old.limits, new.limits))
            if before != after
        }
        if changed:
            containers = spec.setdefault("initContainers" if new.sidecar else "containers", [])
            containers.append({"name": new.name, "resources": changed})
    if not spec:
        return None
    return {
        "apiVersion": CONTROLLER_APIS[workload.kind],
        "kind": workload.kind,
        "metadata": {"name": workload.name, "namespace": workload.namespace},
        **reduce(lambda inner, field: {field: inner}, reversed(_pod_spec_path(workload.kind)), spec),
    }
