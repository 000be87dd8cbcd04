"""GKE node pools, recognised by their nodes' labels with no access to the cloud."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

from trimtab.plugin import Instance, InstanceType, NodeGroup, NodeTemplate, Taint
from trimtab_gce import keys
from trimtab_gce.catalog import machines
from trimtab_gce.catalog.facts import gpu_model_of

Json = dict[str, Any]

# GKE's own limit for one zone of a pool.
_ASSUMED_MAX_SIZE = 1000
# Taints that say what is happening to one node, and nothing about the next.
_PASSING_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "cloud.google.com/impending-node-termination",
    "trimtab.dev/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
)


def node_pools(nodes: Iterable[Json]) -> list[NodeGroup]:
    """A group for each zone of each pool, as GKE has a MIG for each."""
    members: dict[tuple[str, str], list[Json]] = defaultdict(list)
    for node in nodes:
        labels = _labels(node)
        if pool := labels.get(keys.NODE_POOL):
            zone = labels.get(keys.ZONE) or labels.get("failure-domain.beta.kubernetes.io/zone", "")
            members[pool, zone].append(node)
    return [_group(pool, zone, found) for (pool, zone), found in sorted(members.items())]


def _group(pool: str, zone: str, nodes: list[Json]) -> NodeGroup:
    name = f"{pool}/{zone}" if zone else pool
    # The same words for every group, so that a plan says them once.
    assumptions = [
        f"a dump does not show the bounds of GKE node pools: each may have from 0 to {_ASSUMED_MAX_SIZE} nodes a zone"
    ]
    newest = max(nodes, key=lambda node: (str(node["metadata"].get("creationTimestamp")), node["metadata"]["name"]))
    return NodeGroup(
        name=name,
        provider=keys.PROVIDER,
        min_size=0,
        max_size=max(_ASSUMED_MAX_SIZE, len(nodes)),
        target=len(nodes),
        instances=tuple(sorted((_instance(node, zone) for node in nodes), key=lambda instance: instance.id)),
        # The newest node may still have start-up taints.
        template=_template(newest, zone, set.intersection(*map(_taints, nodes))),
        assumptions=tuple(assumptions),
    )


def _instance(node: Json, zone: str) -> Instance:
    name, provider_id = node["metadata"]["name"], (node.get("spec") or {}).get("providerID") or ""
    return Instance(id=provider_id or name, provider_id=provider_id, node_name=name, zone=zone)


def _template(node: Json, zone: str, taints: set[Taint]) -> NodeTemplate:
    labels = _labels(node)
    return NodeTemplate(
        instance_type=_instance_type(labels, (node.get("status") or {}).get("capacity") or {}, zone),
        labels={key: value for key, value in labels.items() if key != "kubernetes.io/hostname"},
        taints=tuple(sorted(taints)),
        zones=(zone,) if zone else (),
        spot=keys.marks_spot(labels),
    )


def _taints(node: Json) -> set[Taint]:
    return {
        Taint(taint["key"], taint.get("value") or "", taint["effect"])
        for taint in (node.get("spec") or {}).get("taints") or ()
        if not taint["key"].startswith(_PASSING_TAINTS)
    }


def _instance_type(labels: Mapping[str, str], capacity: Json, zone: str) -> str | InstanceType | None:
    name = labels.get(keys.INSTANCE_TYPE) or labels.get("beta.kubernetes.io/instance-type")
    if not name or not (machine := machines.known(name)):
        return name
    gpus = str(capacity.get(keys.GPU_RESOURCE, ""))
    # A type's own GPUs are in its price, however many slices of them the node advertises.
    if not machine.gpu_model and gpus.isdecimal():
        model = gpu_model_of(labels.get(keys.ACCELERATOR, ""))
        machine = machines.with_gpus(machine, int(gpus), model)
    return machines.name_or_type(name, machine, spot_in=zone if keys.marks_spot(labels) else "")


def _labels(node: Json) -> Mapping[str, str]:
    return (node.get("metadata") or {}).get("labels") or {}
