"""Kubernetes objects as JSON, for a real API server. Each builder shows only what a test chooses."""

from collections.abc import Mapping, Sequence

from tests.support.real.api import Json

RBAC = "rbac.authorization.k8s.io"
Strings = Mapping[str, str]


def resource(api_version: str, kind: str, name: str, spec: Json | None = None, **metadata: object) -> Json:
    """Any object. Keywords go in its metadata: `namespace`, `labels`, `annotations`, `ownerReferences`."""
    head = {"apiVersion": api_version, "kind": kind, "metadata": {"name": name, **metadata}}
    return head if spec is None else head | {"spec": spec}


def owned_by(owner: Json) -> list[Json]:
    """The `ownerReferences` of something that a stored object controls."""
    identity = {key: owner["metadata"][key] for key in ("name", "uid")}
    return [{"apiVersion": owner["apiVersion"], "kind": owner["kind"], "controller": True, **identity}]


def node(
    name: str,
    *,
    cpu: str = "4",
    memory: str = "16Gi",
    resources: Strings | None = None,
    labels: Strings | None = None,
    annotations: Strings | None = None,
    taints: Sequence[Json] = (),
    provider_id: str = "",
    ready: bool = True,
) -> Json:
    """A linux/amd64 node for 110 pods, all of whose capacity is allocatable. `resources` adds to it or overrides it."""
    usual = {"kubernetes.io/hostname": name, "kubernetes.io/os": "linux", "kubernetes.io/arch": "amd64"}
    size = {"cpu": cpu, "memory": memory, "pods": "110", **(resources or {})}
    spec = {"providerID": provider_id, "taints": list(taints)}
    made = resource("v1", "Node", name, spec, labels={**usual, **(labels or {})}, annotations=dict(annotations or {}))
    conditions = [{"type": "Ready", "status": str(ready)}]
    return made | {"status": {"capacity": size, "allocatable": dict(size), "conditions": conditions}}


def pod_template(
    app: str,
    *,
    cpu: str = "100m",
    memory: str = "128Mi",
    devices: Strings | None = None,
    annotations: Strings | None = None,
    **spec: object,
) -> Json:
    """One container, labelled `app`. Other keywords go in the pod's spec: `nodeSelector`, `nodeName`, `affinity`."""
    amounts = {"requests": {"cpu": cpu, "memory": memory, **(devices or {})}, "limits": dict(devices or {})}
    container = {"name": "main", "image": "example.invalid/app:1", "resources": amounts}
    return {
        "metadata": {"labels": {"app": app}, "annotations": dict(annotations or {})},
        "spec": {"containers": [container], "terminationGracePeriodSeconds": 5, **spec},
    }


def pod(name: str, *, namespace: str = "default", **template: object) -> Json:
    """A pod with no owner. Keywords are `pod_template`'s."""
    made = pod_template(name, **template)
    return resource("v1", "Pod", name, made["spec"], namespace=namespace, **made["metadata"])


def deployment(name: str, replicas: int, *, namespace: str = "default", **template: object) -> Json:
    """A Deployment whose pods are labelled `app=NAME`. Keywords are `pod_template`'s."""
    spec = {"replicas": replicas, "selector": _app(name), "template": pod_template(name, **template)}
    return resource("apps/v1", "Deployment", name, spec, namespace=namespace)


def movable_pair(**template: object) -> list[Json]:
    """Two pods that may be evicted onto one node, as two replicas of one Deployment may not."""
    safe = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "true"}
    return [deployment(name, 1, annotations=safe, **template) for name in ("left", "right")]


def daemon_set(name: str, *, namespace: str = "default", **template: object) -> Json:
    """A DaemonSet whose pods are labelled `app=NAME`. Keywords are `pod_template`'s."""
    spec = {"selector": _app(name), "template": pod_template(name, **template)}
    return resource("apps/v1", "DaemonSet", name, spec, namespace=namespace)


def disruption_budget(app: str, *, name: str = "", namespace: str = "default", **spec: object) -> Json:
    """A budget for the pods labelled `app`, as in `disruption_budget("web", maxUnavailable=1)`."""
    return resource(
        "policy/v1", "PodDisruptionBudget", name or app, {"selector": _app(app), **spec}, namespace=namespace
    )


def rule(group: str, resources: str, verbs: str) -> Json:
    """An RBAC rule from space-separated words, as in `rule("", "nodes pods", "get list watch")`."""
    return {"apiGroups": [group], "resources": resources.split(), "verbs": verbs.split()}


def role_with_binding(name: str, rules: Sequence[Json], *, user: str, namespace: str = "") -> list[Json]:
    """What gives these rights to a service account of kube-system, in one namespace or else everywhere."""
    kind, scope = ("Role", {"namespace": namespace}) if namespace else ("ClusterRole", {})
    binding = {
        "roleRef": {"apiGroup": RBAC, "kind": kind, "name": name},
        "subjects": [{"kind": "ServiceAccount", "namespace": "kube-system", "name": user}],
    }
    return [
        resource(f"{RBAC}/v1", kind, name, **scope) | {"rules": list(rules)},
        resource(f"{RBAC}/v1", f"{kind}Binding", name, **scope) | binding,
    ]


def is_running(pod: Json) -> bool:
    """Whether a pod has started and is not being deleted."""
    return pod["status"]["phase"] == "Running" and "deletionTimestamp" not in pod["metadata"]


def belongs_to_its_node(pod: Json) -> bool:
    """Whether it is a DaemonSet's pod or a mirror pod, which no drain moves."""
    return any(owner["kind"] in ("DaemonSet", "Node") for owner in pod["metadata"].get("ownerReferences", ()))


def _app(name: str) -> Json:
    return {"matchLabels": {"app": name}}
