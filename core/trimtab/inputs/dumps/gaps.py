"""What a dump leaves out, and what is assumed in its place."""

from collections.abc import Iterator

from trimtab.inputs.dumps.dump import Dump
from trimtab.model.cluster.view import Cluster

DUMP_COMMAND = (
    "kubectl get -A -o json no,ns,po,pdb,ds,deploy,rs,rc,sts,jobs,limits,runtimeclasses,pvc,pv,sc,"
    "csinodes,csidrivers,csistoragecapacities,volumeattachments > cluster.json"
)
_DEVICES_COMMAND = "kubectl get -A -o json deviceclasses,resourceslices,resourceclaims,resourceclaimtemplates"
PODS_LEFT_OUT = "the files hold no pods, so the nodes only look empty"
# All that `kubectl cluster-info dump` covers without -A.
_CLUSTER_INFO_NAMESPACES = {"default", "kube-system"}


def pods_were_left_out(dump: Dump) -> bool:
    """A node that has pulled images has run pods. To remove it for being empty would be a plan for another cluster."""
    return "Pod" in dump.unseen_kinds and any(
        (node.json().get("status") or {}).get("images") for node in dump.of_kind("Node")
    )


def gaps(cluster: Cluster, *, pods_left_out: bool) -> list[str]:
    """Only those that could change this cluster's plan."""
    found = [*_missing_nodes_and_pods(cluster, pods_left_out), *_missing_kinds(cluster)]
    if found:
        found.append(f"to leave nothing out, dump the cluster with `{DUMP_COMMAND}`")
    if not cluster.sees_devices and any(pod.shape.device_claims for pod in cluster.pods()):
        found.append(f"no DeviceClasses in the files: to plan for pods' DRA claims, add `{_DEVICES_COMMAND}`")
    return found


def _missing_nodes_and_pods(cluster: Cluster, pods_left_out: bool) -> Iterator[str]:
    if strays := sum(len(load.pods) for name, load in cluster.loads.items() if name not in cluster.nodes):
        yield f"pods that run on nodes which the files do not hold are left out: {strays:,} of them"
    elif not cluster.nodes:
        yield "no Nodes in the files: assumed that the cluster has none"
    if pods_left_out:
        yield "no Pods in the files, though the nodes have run some: no node is removed, and all their room looks free"
    elif "Pod" in cluster.unseen_kinds and cluster.nodes:
        yield "no Pods in the files: assumed that every node is empty"
    namespaces = {shape.namespace for shape in cluster.bound}
    if cluster.nodes and (len(namespaces) == 1 or namespaces == _CLUSTER_INFO_NAMESPACES):
        where = " or ".join(sorted(namespaces))
        yield f"every running pod is in the namespace {where}: assumed that no other namespace has pods"


def _missing_kinds(cluster: Cluster) -> Iterator[str]:
    unseen = cluster.unseen_kinds
    pods = list(cluster.pods())
    owners = {rules.owner.kind for rules in {pod.rules for pod in pods} if rules.owner} & unseen
    terms = [term for shape in {pod.shape for pod in pods} for term in (*shape.affinity, *shape.anti_affinity)]
    has_claims = any(pod.claims for pod in pods)
    claims = cluster.claims.values()
    if workloads := sorted(owners - {"DaemonSet"}):
        kinds = " or ".join(f"{kind}s" for kind in workloads)
        yield f"no {kinds} in the files: assumed that they exist, and recreate their pods as they are"
    for kind, matters, assumed in (
        ("PodDisruptionBudget", bool(cluster.bound), "none limits evictions"),
        ("DaemonSet", "DaemonSet" in owners, "a new node runs the same DaemonSet pods as the others of its group"),
        ("PersistentVolumeClaim", has_claims, "a pod's volumes can follow it to any node"),
        ("PersistentVolume", any(claim.bound for claim in claims), "bound volumes can be reached from any node"),
        ("StorageClass", not all(claim.bound for claim in claims), "new volumes can be made for any node"),
        ("CSINode", has_claims, "a node can attach any number of volumes"),
        (
            "Namespace",
            any(term.namespace_selector and term.namespace_selector.requirements for term in terms),
            "namespaces have no labels of their own",
        ),
    ):
        if matters and kind in unseen:
            yield f"no {kind}{'es' if kind.endswith('s') else 's'} in the files: assumed that {assumed}"
