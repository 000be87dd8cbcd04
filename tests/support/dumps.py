"""Small dumps with Cluster API groups, whose sizes and prices are stated, so that no catalog has a say."""

from tests.support import objects

CAPI = "cluster.x-k8s.io"
ZONE = "topology.kubernetes.io/zone"
NOT_SAFE = {"cluster-autoscaler.kubernetes.io/safe-to-evict": "false"}
DESIRED, MOST = "deployment.kubernetes.io/desired-replicas", "deployment.kubernetes.io/max-replicas"
NOW = "2026-03-02T10:00:00Z"


def group(name, nodes=(), *, cpu=4, memory="16Gi", price=0.2, least=0, most=20, zone="a", annotations=None):
    """A MachineSet, with a Machine and a Node for each name in `nodes`."""
    stated = {
        f"{CAPI}/cluster-api-autoscaler-node-group-min-size": str(least),
        f"{CAPI}/cluster-api-autoscaler-node-group-max-size": str(most),
        "capacity.cluster-autoscaler.kubernetes.io/cpu": str(cpu),
        "capacity.cluster-autoscaler.kubernetes.io/memory": memory,
        "capacity.cluster-autoscaler.kubernetes.io/labels": f"{ZONE}={zone}",
        "trimtab.dev/hourly-price": str(price),
    }
    spec = {"clusterName": "shop", "replicas": len(nodes)}
    head = objects.resource(
        f"{CAPI}/v1beta2",
        "MachineSet",
        name,
        spec,
        namespace="infra",
        uid=name,
        annotations=stated | (annotations or {}),
    )
    made = [head]
    for node in nodes:
        spec, owners = {"providerID": f"test://{node}"}, objects.owned_by(head)
        machine = objects.resource(f"{CAPI}/v1beta2", "Machine", node, spec, namespace="infra", ownerReferences=owners)
        made.append(machine | {"status": {"phase": "Running", "nodeRef": {"name": node}}})
        made.append(objects.node(node, cpu=str(cpu), memory=memory, labels={ZONE: zone}, provider_id=f"test://{node}"))
    return made


def replicas(app, nodes, *, namespace="shop", kind="ReplicaSet", **template):
    """A controller with a pod on each of `nodes`, where None is a pending one. A ReplicaSet is a Deployment's."""
    suffix = "-7d9f" if kind == "ReplicaSet" else ""
    pod = objects.pod_template(app, **template)
    pod["metadata"]["labels"] |= {"pod-template-hash": suffix[1:]} if suffix else {}
    spec = {"replicas": len(nodes), "template": pod}
    head = objects.resource("apps/v1", kind, app + suffix, spec, namespace=namespace, uid=app)
    if suffix:
        head["metadata"] |= {
            "ownerReferences": objects.owned_by(objects.resource("apps/v1", "Deployment", app, uid=f"{app}-owner")),
            "annotations": {DESIRED: str(len(nodes)), MOST: str(len(nodes) + 1)},
        }
    made = [head]
    for number, node in enumerate(nodes):
        metadata = pod["metadata"] | {"namespace": namespace, "ownerReferences": objects.owned_by(head)}
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]} if node else {}
        spec = pod["spec"] | {"nodeName": node or ""}
        made.append(objects.resource("v1", "Pod", f"{app}-{number}", spec, **metadata) | {"status": status})
    return made


# A full node, so that every CPU that is added must be bought, at 4 for $0.20 an hour.
FULL = [*group("small", ["a"]), *replicas("web", ["a", "a", "a", "a"], cpu="1")]


def strict_budget(app):
    budget = objects.disruption_budget(app, namespace="shop", maxUnavailable=0)
    return [budget | {"status": {"disruptionsAllowed": 0}}]


def shop():
    """One of everything: a node to add, two to remove, three that are blocked, and a pod that fits nowhere."""
    return [
        *group("small", ["busy", "idle", "light", "db-a", "db-b"]),
        *group("large", ["pinned"], cpu=16, memory="64Gi", price=0.75),
        *replicas("web", ["busy", "busy", "busy"], cpu="1"),
        *replicas("cart", ["light"], cpu="500m"),
        *replicas("db", ["db-a", "db-b"], kind="StatefulSet", cpu="1"),
        *strict_budget("db"),
        *replicas("report", ["pinned"], cpu="5", annotations=NOT_SAFE),
        *replicas("search", [None], cpu="12", memory="8Gi"),
        *replicas("giant", [None], cpu="200"),
    ]


def autoscaler(deployment, least, most=100, **metadata):
    spec = {"scaleTargetRef": {"kind": "Deployment", "name": deployment}, "minReplicas": least, "maxReplicas": most}
    return objects.resource("autoscaling/v2", "HorizontalPodAutoscaler", deployment, spec, **metadata)


def said(plan, words):
    return any(words in assumption for assumption in plan["assumptions"])
