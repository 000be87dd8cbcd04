"""Node groups recognised from the labels that EKS, eksctl, kOps and Karpenter put on nodes."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from trimtab.plugin import Instance, NodeGroup, NodeTemplate, Taint
from trimtab_aws import keys

_GROUP_LABELS = (keys.EKS_NODEGROUP, keys.EKSCTL_NODEGROUP, "kops.k8s.io/instancegroup")
_POOL_LABELS = ("karpenter.sh/nodepool", "karpenter.sh/provisioner-name")
_CONTROL_PLANE_LABELS = ("node-role.kubernetes.io/control-plane", "node-role.kubernetes.io/master")
_ONE_NODE_LABELS = ("kubernetes.io/hostname", keys.EKSCTL_INSTANCE)
_ZONE_LABELS = (keys.ZONE, "failure-domain.beta.kubernetes.io/zone")
_TYPE_LABELS = (keys.INSTANCE_TYPE, "beta.kubernetes.io/instance-type")
# Set on a node for the state that it is in, and so not on the next one.
_STATE_TAINTS = (
    "node.kubernetes.io/",
    "node.cloudprovider.kubernetes.io/",
    "karpenter.sh/",
    "trimtab.dev/",
    "ToBeDeletedByClusterAutoscaler",
    "DeletionCandidateOfClusterAutoscaler",
    *keys.TRANSIENT_TAINTS,
)
_ROOM_TO_GROW = 100


class _DumpedNode:
    def __init__(self, node: Mapping[str, Any]) -> None:
        metadata, spec = node.get("metadata") or {}, node.get("spec") or {}
        self.name: str = metadata.get("name") or ""
        self.labels: Mapping[str, str] = metadata.get("labels") or {}
        self.provider_id: str = spec.get("providerID") or ""
        self.zone = self.label(*_ZONE_LABELS)
        self.instance_type = self.label(*_TYPE_LABELS)
        self.spot = any((key, str(value).lower()) in keys.SPOT_LABELS for key, value in self.labels.items())
        self.taints = {
            Taint(taint["key"], taint.get("value") or "", taint["effect"])
            for taint in spec.get("taints") or ()
            if not taint["key"].startswith(_STATE_TAINTS)
        }

    def label(self, *names: str) -> str:
        return next((self.labels[name] for name in names if self.labels.get(name)), "")

    def group_name(self) -> str:
        if not self._on_aws() or any(label in self.labels for label in _CONTROL_PLANE_LABELS):
            return ""
        if pool := self.label(*_POOL_LABELS):
            # Karpenter picks the type, the zone and the market node by node, so each choice is a group.
            return "/".join(filter(None, (pool, self.instance_type, self.zone, "spot" if self.spot else "")))
        return self.label(*_GROUP_LABELS)

    def _on_aws(self) -> bool:
        # kOps and Karpenter run on other clouds too. Dumps that were made anonymous may lack the provider id.
        if "://" in self.provider_id:
            return self.provider_id.startswith("aws://")
        return any(
            key.startswith(("eks.amazonaws.com/", "alpha.eksctl.io/", "karpenter.k8s.aws/")) for key in self.labels
        )


def groups_from_nodes(nodes: Sequence[Mapping[str, Any]]) -> list[NodeGroup]:
    members = defaultdict(list)
    for node in sorted(map(_DumpedNode, nodes), key=lambda node: node.name):
        if name := node.group_name():
            members[name].append(node)
    return [_group(name, members[name]) for name in sorted(members)]


def _group(name: str, nodes: Sequence[_DumpedNode]) -> NodeGroup:
    types = Counter(node.instance_type for node in nodes)
    [(usual_type, _)] = types.most_common(1)
    zones = tuple(sorted({node.zone for node in nodes} - {""}))
    shared = {
        key: value
        for key, value in nodes[0].labels.items()
        if key not in _ONE_NODE_LABELS and all(node.labels.get(key) == value for node in nodes)
    }
    if zones and all(keys.EBS_ZONE in node.labels for node in nodes):
        shared[keys.EBS_ZONE] = zones[0]
    # The same words for every group, so that a plan says them once.
    assumptions = [
        f"a dump does not show the bounds of AWS groups: each may shrink to 0 or grow by {_ROOM_TO_GROW} nodes, "
        "in the zones where it has nodes now"
    ]
    if len(types) > 1:
        assumptions.append(f"group {name}: it mixes instance types; its next node is taken to be {usual_type}")
    return NodeGroup(
        name=name,
        provider=keys.PROVIDER,
        min_size=0,
        max_size=len(nodes) + _ROOM_TO_GROW,
        target=len(nodes),
        instances=tuple(
            Instance(
                id=node.name,
                provider_id=node.provider_id,
                node_name=node.name,
                zone=node.zone,
                instance_type="" if node.instance_type == usual_type else node.instance_type,
            )
            for node in nodes
        ),
        template=NodeTemplate(
            instance_type=usual_type or None,
            labels=shared,
            taints=tuple(sorted(set.intersection(*(node.taints for node in nodes)))),
            zones=zones,
            spot=all(node.spot for node in nodes),
        ),
        assumptions=tuple(assumptions),
    )
