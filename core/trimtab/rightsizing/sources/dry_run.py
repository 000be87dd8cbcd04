"""Asks the API server for the pod that would replace another. Every admission step runs, and nothing is stored."""

from trimtab.kube.api.client import Client, Json, writable
from trimtab.kube.api.resources import API_RESOURCES
from trimtab.model.errors import KubeError
from trimtab.rightsizing.objects import BUILT_IN_KINDS, Ref, SizedPod
from trimtab.rightsizing.sources.decode.pod import OBSERVED, UPDATES, decode_pod

_PODS = API_RESOURCES["Pod"]
# Longer than a webhook should take, but a drain does not wait on one that has hung.
_TIMEOUT = 10


def next_pod(client: Client, owner: Ref, sibling: str) -> SizedPod | None:
    """None if no webhook that sizes pods has seen it. `sibling` names a pod of the owner. Raises KubeError."""
    pod = _from_template(client, owner) if owner.kind in BUILT_IN_KINDS else _like(client, owner.namespace, sibling)
    given = pod["metadata"]
    pod["metadata"] = {
        "generateName": f"{owner.name}-",
        "labels": given.get("labels", {}),
        "annotations": {
            key: text for key, text in given.get("annotations", {}).items() if key not in (OBSERVED, UPDATES)
        },
        # To block an owner's deletion would take a right of its own.
        "ownerReferences": [each | {"blockOwnerDeletion": False} for each in given.get("ownerReferences", ())],
    }
    with _PODS.needing("create"):
        body = {"apiVersion": "v1", "kind": "Pod", **pod}
        raw = client.send("POST", _PODS.path(owner.namespace), body, params={"dryRun": "All"}, timeout=_TIMEOUT)
    return decode_pod(raw) if OBSERVED in writable(raw)["metadata"].get("annotations", {}) else None


def _from_template(client: Client, owner: Ref) -> Json:
    controller = _read(client, owner)
    template, identity = controller["spec"]["template"], {"name": owner.name, "uid": controller["metadata"]["uid"]}
    reference = {"apiVersion": API_RESOURCES[owner.kind].api_version, "kind": owner.kind, "controller": True}
    # A StatefulSet adds a volume for each of these, and its containers mount them.
    claims = [each["metadata"]["name"] for each in controller["spec"].get("volumeClaimTemplates", ())]
    volumes = [each for each in template["spec"].get("volumes", ()) if each["name"] not in claims]
    volumes += [{"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{owner.name}-0"}} for name in claims]
    return {
        "metadata": template.get("metadata", {}) | {"ownerReferences": [reference | identity]},
        "spec": template["spec"] | {"volumes": volumes},
    }


def _like(client: Client, namespace: str, name: str) -> Json:
    """A custom controller's template is unknown. Its pod stands in, at the size in force rather than one asked for."""
    pod = _read(client, Ref(namespace, "Pod", name))
    spec, status = pod["spec"], pod.get("status", {})
    statuses = (*status.get("containerStatuses", ()), *status.get("initContainerStatuses", ()))
    granted = {each["name"]: each["resources"] for each in statuses if each.get("resources")}
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        container["resources"] = container.get("resources", {}) | granted.get(container["name"], {})
    return {"metadata": pod["metadata"], "spec": spec | {"nodeName": None, "ephemeralContainers": None}}


def _read(client: Client, ref: Ref) -> Json:
    """By a listing, which needs no right beyond those of the cache."""
    for raw in client.items(
        API_RESOURCES[ref.kind].path(ref.namespace), {"fieldSelector": f"metadata.name={ref.name}"}
    ):
        return writable(raw)
    raise KubeError(f"{ref} does not exist", status=404)
