"""The patches that give workloads' pod templates their advised size."""

from functools import reduce
from typing import Any

from trimtab.kube.api.resources import API_RESOURCES
from trimtab.rightsizing.advice.updates import Resize
from trimtab.rightsizing.objects import Ref
from trimtab.rightsizing.sources.amounts import quantities


def _pod_spec_path(kind: str) -> tuple[str, ...]:
    return (*(("spec", "jobTemplate") if kind == "CronJob" else ()), "spec", "template", "spec")


def patch_for(workload: Ref, template: Resize) -> dict[str, Any] | None:
    """A strategic merge patch, as kustomize and `kubectl patch` take. None if nothing changes."""
    spec: dict[str, Any] = {}
    for old, new in zip(template.pod.containers, template.containers, strict=True):
        limits = {r: amount for r, amount in new.limits.items() if amount != old.limits.get(r)}
        # A limit that is stated alone would become the request too.
        requests = {r: amount for r, amount in new.requests.items() if amount != old.requests.get(r) or r in limits}
        changed = {field: quantities(given) for field, given in (("requests", requests), ("limits", limits)) if given}
        if changed:
            containers = spec.setdefault("initContainers" if new.sidecar else "containers", [])
            containers.append({"name": new.name, "resources": changed})
    if not spec:
        return None
    return {
        "apiVersion": API_RESOURCES[workload.kind].api_version,
        "kind": workload.kind,
        "metadata": {"name": workload.name, "namespace": workload.namespace},
        **reduce(lambda inner, field: {field: inner}, reversed(_pod_spec_path(workload.kind)), spec),
    }
