"""The workload cluster, as the loop sees and changes it.

Cluster Autoscaler's role may update but not patch. So every write sends a whole object with the version that it was
read at, and the server refuses it if anyone else has written since.
"""

from collections.abc import Callable, Sequence

import msgspec

from trimtab.kube import surge
from trimtab.kube.api.client import Client, Json, writable
from trimtab.kube.api.pacing import despite_conflicts
from trimtab.kube.api.resources import API_RESOURCES, UNFINISHED
from trimtab.kube.decode import Decoder, nodes
from trimtab.kube.decode.pods.decoder import unreadable_pod
from trimtab.kube.informers.cache import Cache
from trimtab.kube.statuses import write_status
from trimtab.model.batches import StatusUpdate
from trimtab.model.cluster.eviction import Eviction
from trimtab.model.cluster.nodes import Marks, Node, Taint
from trimtab.model.cluster.objects import Deployment
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import KubeError, ignoring

_PODS = API_RESOURCES["Pod"]


class LiveCluster:
    def __init__(self, client: Client, cache: Cache) -> None:
        self._client = client
        self._cache = cache
        self._decoder = cache.decoder

    def view(self) -> Cluster:
        return self._cache.view()

    def stale(self) -> str | None:
        return self._cache.stale()

    def subscribe(self, on_change: Callable[[], None]) -> None:
        self._cache.subscribe(on_change)

    def edit_node(self, name: str, edit: Callable[[Marks], Marks]) -> Node | None:
        path = f"/api/v1/nodes/{name}"

        def attempt() -> Node:
            # The watch's copy saves a read. Its version makes the write fail unless a read would have given the same.
            watched = self._cache.nodes.originals.pop(name, None)
            raw = watched or self._client.read(path)
            node = self._cache.nodes.learn(raw)
            wanted = edit(node.marks)
            if wanted == node.marks:
                return attempt() if watched else node
            whole = writable(raw)
            _mark(whole, node.marks, wanted)
            return self._cache.nodes.learn(self._client.write_raw("PUT", path, whole))

        known = self._cache.nodes.get(name)
        with ignoring(404):
            return despite_conflicts(attempt)
        if known:
            self._cache.nodes.forget(known)
        return None

    def pods_on(self, node: str) -> Sequence[Pod]:
        listed = self._client.items("/api/v1/pods", {"fieldSelector": f"spec.nodeName={node},{UNFINISHED}"})
        return [pod for raw in listed if (pod := _decode_pod(self._decoder, raw))]

    def reread(self, pod: Pod) -> Pod | None:
        raw = surge.read_pod(self._client, pod.namespace, pod.name)
        found = None if raw is None else _decode_pod(self._decoder, raw)
        return found if found and found.uid == pod.uid else None

    def surge_denied(self) -> str | None:
        if "Deployment" in self.view().unseen_kinds:
            return f"trimtab lacks the RBAC rule {API_RESOURCES['Deployment'].rule('list, watch')}"
        return surge.missing_right(self._client)

    def surge(self, pod: Pod, deployment: Deployment) -> None:
        surge.hand_over(self._client, pod.namespace, pod.name, deployment)

    def undo_surge(self, pod: Pod) -> None:
        surge.hand_back(self._client, pod.namespace, pod.name)

    def evict(self, pod: Pod, grace_seconds: int) -> Eviction:
        try:
            request_eviction(self._client, pod.namespace, pod.name, _delete_options(pod, grace_seconds))
        except KubeError as error:
            # A conflict is either another pod of this name, or a lost race to update the budget.
            if error.status == 404 or (error.status == 409 and self._whole(pod) is None):
                return Eviction.GONE
            if error.status in (409, 429):
                return Eviction.BLOCKED
            raise
        return Eviction.STARTED

    def delete_pod(self, pod: Pod, grace_seconds: int) -> None:
        try:
            self._client.write_raw("DELETE", _path(pod), _delete_options(pod, grace_seconds))
        except KubeError as error:
            if error.status == 403:
                rule = _PODS.rule("delete")
                raise KubeError(f"a forced drain needs the RBAC rule {rule}: {error}", status=403) from None
            if error.status not in (404, 409):
                raise

    def nominate(self, pod: Pod, node: str) -> None:
        def attempt() -> None:
            watched = self._cache.pods.originals.pop(pod.key, None)
            whole = writable(watched) if watched else self._whole(pod)
            if whole is None or whole["metadata"]["uid"] != pod.uid or whole["spec"].get("nodeName"):
                return
            # The scheduler may have nominated it meanwhile, and be preempting pods to make that room.
            if whole["status"].get("nominatedNodeName"):
                return
            whole["status"]["nominatedNodeName"] = node
            self._client.write_raw("PUT", f"{_path(pod)}/status", whole)

        with ignoring(404):
            despite_conflicts(attempt)

    def set_status(self, update: StatusUpdate) -> None:
        write_status(self._client, self._decoder, update)

    def _whole(self, pod: Pod) -> Json | None:
        """None if the pod is gone, or another has taken its name."""
        with ignoring(404):
            whole = self._client.get(_path(pod))
            return whole if whole["metadata"]["uid"] == pod.uid else None
        return None


def request_eviction(client: Client, namespace: str, name: str, delete_options: Json) -> None:
    """One attempt: here a 429 is a PodDisruptionBudget's answer, and each caller has its own pace for asking again."""
    eviction = {
        "apiVersion": "policy/v1",
        "kind": "Eviction",
        "metadata": {"namespace": namespace, "name": name},
        "deleteOptions": delete_options,
    }
    evictions = _PODS.subresource("eviction")
    with evictions.needing("create"):
        client.send("POST", evictions.path(namespace, name), eviction)


def marks_by_node(client: Client) -> dict[str, Marks]:
    """For a command that keeps no cache."""
    return {node.name: node.marks for node in map(_decode_node, client.items("/api/v1/nodes"))}


def replace_marks(client: Client, name: str, edit: Callable[[Marks], Marks]) -> bool:
    """As `edit_node`, with no cache. Returns whether anything was written."""
    path = f"/api/v1/nodes/{name}"

    def attempt() -> bool:
        raw = client.read(path)
        old, whole = _decode_node(raw).marks, writable(raw)
        if (new := edit(old)) != old:
            _mark(whole, old, new)
            client.write_raw("PUT", path, whole)
        return new != old

    with ignoring(404):
        return despite_conflicts(attempt)
    return False


def _decode_node(raw: bytes | msgspec.Raw) -> Node:
    return nodes.node(msgspec.json.decode(raw, type=nodes.NodeObject))


def _mark(node: Json, old: Marks, new: Marks) -> None:
    """Change a node's JSON from the old marks to the new, leaving alone all that they do not describe."""
    metadata, spec = node["metadata"], node.setdefault("spec", {})
    as_written = {msgspec.convert(taint, Taint): taint for taint in spec.get("taints", ())}
    spec["taints"] = [as_written.get(taint, taint) for taint in new.taints]
    spec["unschedulable"] = new.cordoned
    foreign = {key: value for key, value in metadata.get("annotations", {}).items() if key not in old.annotations}
    metadata["annotations"] = foreign | dict(new.annotations)


def _decode_pod(decoder: Decoder, raw: msgspec.Raw) -> Pod | None:
    try:
        pod = decoder.decode("Pod", raw)
    except ValueError as error:
        return unreadable_pod(raw, error)
    return pod if isinstance(pod, Pod) else None


def _path(pod: Pod) -> str:
    return _PODS.path(pod.namespace, pod.name)


def _delete_options(pod: Pod, grace_seconds: int) -> Json:
    # The uid keeps us from hitting a StatefulSet's next pod of the same name.
    return {"gracePeriodSeconds": grace_seconds, "preconditions": {"uid": pod.uid}}
