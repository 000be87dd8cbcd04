"""Has a ReplicaSet start a pod's replacement while the pod still runs, and undoes that.

The pod is handed to the ReplicaSet's own Deployment, so the ReplicaSet counts one too few. Taking `pod-template-hash`
off would do that too. But this way every Service and budget still selects the pod, and it is deleted with the
Deployment whatever becomes of trimtab.
"""

from collections.abc import Callable

import msgspec

from trimtab.kube.api.client import Client, Json, writable
from trimtab.kube.api.pacing import despite_conflicts
from trimtab.kube.api.resources import API_RESOURCES, UNFINISHED
from trimtab.kube.decode.wire import Metadata, Reader, Wire
from trimtab.model.cluster.objects import Deployment
from trimtab.model.cluster.pods import SURGE
from trimtab.model.errors import ignoring
from trimtab.model.stored import fields_in

_PODS = API_RESOURCES["Pod"]
_REVIEWS = "/apis/authorization.k8s.io/v1/selfsubjectaccessreviews"


class _Spec(Wire):
    node_name: str = ""


class _Pod(Wire):
    metadata: Metadata
    spec: _Spec


def missing_right(client: Client) -> str | None:
    review = {"spec": {"resourceAttributes": {"resource": "pods", "verb": "update"}}}
    allowed = client.write("POST", _REVIEWS, review)["status"].get("allowed")
    return None if allowed else f"trimtab lacks the RBAC rule {_PODS.rule('update')}"


def read_pod(client: Client, namespace: str, name: str) -> msgspec.Raw | None:
    """By a listing, which needs no right beyond those of the cache."""
    return next(client.items(_PODS.path(namespace), {"fieldSelector": f"metadata.name={name},{UNFINISHED}"}), None)


def surging_pods(client: Client) -> list[tuple[Metadata, str]]:
    """Each with its node. For a command that keeps no cache."""
    pods = map(Reader(_Pod), client.items(_PODS.path(), _PODS.params))
    return [(pod.metadata, pod.spec.node_name) for pod in pods if SURGE in pod.metadata.annotations]


def hand_over(client: Client, namespace: str, name: str, deployment: Deployment) -> None:
    def edit(metadata: Json) -> None:
        references = metadata.get("ownerReferences", [])
        if owner := next((each for each in references if _controls(each, "ReplicaSet")), None):
            metadata.setdefault("annotations", {})[SURGE] = msgspec.json.encode(owner).decode()
            owner["controller"] = False
            identity = {"apiVersion": "apps/v1", "kind": "Deployment", "name": deployment.name, "uid": deployment.uid}
            references.append(identity | {"controller": True})

    _edit_metadata(client, namespace, name, edit)


def hand_back(client: Client, namespace: str, name: str) -> None:
    """The ReplicaSet then has a pod too many, and deletes the less ready. If it is gone, the pod is collected."""

    def edit(metadata: Json) -> None:
        record, references = metadata.get("annotations", {}).pop(SURGE, None), metadata.get("ownerReferences", [])
        if record is None or not any(_controls(each, "Deployment") for each in references):
            return
        # With a record that cannot be read, the pod is left with no controller, and the ReplicaSet adopts it.
        owner = fields_in(record)
        kept = [each for each in references if not _controls(each, "Deployment") and each["uid"] != owner.get("uid")]
        metadata["ownerReferences"] = [owner, *kept] if _controls(owner, "ReplicaSet") else kept

    _edit_metadata(client, namespace, name, edit)


def _controls(reference: Json, kind: str) -> bool:
    return reference.get("kind") == kind and reference.get("controller") is True


def _edit_metadata(client: Client, namespace: str, name: str, edit: Callable[[Json], None]) -> None:
    def attempt() -> None:
        if (raw := read_pod(client, namespace, name)) is None:
            return
        whole = writable(raw)
        edit(whole["metadata"])
        if whole != writable(raw) and "deletionTimestamp" not in whole["metadata"]:
            client.write_raw("PUT", _PODS.path(namespace, name), whole)

    with ignoring(404), _PODS.needing("update"):
        despite_conflicts(attempt)
