"""The patches that give workloads' pod templates their advised size."""

from collections.abc import Sequence

from trimtab.kube.api.client import Json
from trimtab.kube.api.resources import API_RESOURCES
from trimtab.rightsizing.advice.updates import Resize
from trimtab.rightsizing.objects import InitContainer, Ref, SizedContainer
from trimtab.rightsizing.sources.decode.amounts import quantities


def patch_for(workload: Ref, template: Resize) -> Json | None:
    """A strategic merge patch, as kustomize and `kubectl patch` take. None if nothing changes."""
    pairs = zip(template.pod.containers, template.containers, strict=True)
    changed = {new.name: {"resources": resources} for old, new in pairs if (resources := _changes(old, new))}
    initial = _in_starting_order(template.containers)
    spec: Json = {}
    if names := [name for name in changed if name not in initial]:
        spec["containers"] = [{"name": name} | changed[name] for name in names]
    if changed.keys() & initial:
        # All are named, since a merge may put the list in the patch's order.
        spec["initContainers"] = [{"name": name} | changed.get(name, {}) for name in initial]
    if not spec:
        return None
    pods = {"template": {"spec": spec}}
    return {
        "apiVersion": API_RESOURCES[workload.kind].api_version,
        "kind": workload.kind,
        "metadata": {"name": workload.name, "namespace": workload.namespace},
        "spec": {"jobTemplate": {"spec": pods}} if workload.kind == "CronJob" else pods,
    }


def _changes(old: SizedContainer, new: SizedContainer) -> Json:
    limits = {r: amount for r, amount in new.limits.items() if amount != old.limits.get(r)}
    # A limit that is stated alone would become the request too.
    requests = {r: amount for r, amount in new.requests.items() if amount != old.requests.get(r) or r in limits}
    return {field: quantities(given) for field, given in (("requests", requests), ("limits", limits)) if given}


def _in_starting_order(containers: Sequence[SizedContainer]) -> list[str]:
    names = [container.name for container in containers if container.sidecar]
    for earlier, container in enumerate(each for each in containers if isinstance(each, InitContainer)):
        names.insert(container.sidecars_before + earlier, container.name)
    return names
