"""Where a node is in its life."""

import re
from collections.abc import Iterable
from enum import Enum, auto

from msgspec.structs import replace

from trimtab.clusterstate.membership import Member
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import CORDON_TAINT, Node, Taint
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group, InstanceState
from trimtab.model.quantity import is_extended, is_gpu
from trimtab.model.settings import Settings

_STARTUP_PREFIXES = (
    "startup-taint.cluster-autoscaler.kubernetes.io/",
    "ignore-taint.cluster-autoscaler.kubernetes.io/",
)
# Agents that lift a taint once they run mostly say so in its name: Cilium, CSI and GPU drivers, Cluster API, Istio,
# Karpenter, the Node Readiness Controller. Nobody declared these, so one that stays does not make its node unready.
_AN_AGENTS = re.compile(r"(not|un)[-_]?(ready|initialized|registered)|start-?up|^readiness\.k8s\.io/", re.IGNORECASE)
_UNREACHABLE = "node.kubernetes.io/unreachable"
# A new node may reboot, as to load a driver. One whose kubelet is silent for longer has failed, however young it is.
_REBOOT_SECONDS = 240
_STATUS_PREFIX = "status-taint.cluster-autoscaler.kubernetes.io/"
_UNREADY_TAINTS = {
    *(f"node.kubernetes.io/{name}" for name in ("not-ready", "disk-pressure", "network-unavailable")),
    "node.cloudprovider.kubernetes.io/uninitialized",
}
_PASSING_TAINTS = {
    *(f"node.kubernetes.io/{name}" for name in ("unreachable", "memory-pressure", "pid-pressure")),
    "node.cloudprovider.kubernetes.io/shutdown",
    CORDON_TAINT,
    marks.TO_BE_DELETED,
    marks.DELETION_CANDIDATE,
    marks.RESERVED,
}


class NodeState(Enum):
    READY = auto()
    STARTING = auto()
    UNREADY = auto()
    SUSPENDED = auto()
    LEAVING = auto()


def state_of(node: Node, member: Member | None, settings: Settings, now: float) -> NodeState:
    if node.deleting or (member and member.instance.state is InstanceState.DELETING):
        return NodeState.LEAVING
    if node.taints and marks.has_taint(node.marks, marks.TO_BE_DELETED):
        return NodeState.LEAVING
    if node.suspended:
        return NodeState.SUSPENDED
    group = member.group if member else None
    young = now < startup_deadline(node, group, settings)
    if not _is_ready(node, settings) or lacks_labelled_gpu(node, group):
        return NodeState.STARTING if young else NodeState.UNREADY
    # Without the GPU label a missing device may be meant, so the wait for it ends in READY.
    return NodeState.STARTING if young and (promised(node, group) or _awaits_an_agent(node)) else NodeState.READY


def startup_deadline(node: Node, group: Group | None, settings: Settings) -> float:
    own = group.options.max_startup_time if group else None
    deadline = node.created + (settings.max_node_startup_time if own is None else own)
    silent = not node.ready and marks.has_taint(node.marks, _UNREACHABLE)
    return min(deadline, node.ready_changed + _REBOOT_SECONDS) if silent else deadline


def is_booted(node: Node, settings: Settings) -> bool:
    return _is_ready(node, settings) and not _awaits_an_agent(node)


def _awaits_an_agent(node: Node) -> bool:
    return any(_is_an_agents(taint) and taint.effect != "PreferNoSchedule" for taint in node.taints)


def _is_an_agents(taint: Taint) -> bool:
    return bool(_AN_AGENTS.search(taint.key))


def _is_ready(node: Node, settings: Settings) -> bool:
    return node.ready and not any(_holds_back(taint, settings) for taint in node.taints)


def lacks_labelled_gpu(node: Node, group: Group | None) -> bool:
    if group is None or group.gpu_label not in node.labels:
        return False
    if any(node.labels.get(key) == "true" for key in group.gpu_label_waivers):
        return False
    return not any(amount and is_extended(name) and "gpu" in name for name, amount in node.allocatable.items())


def promised(node: Node, group: Group | None) -> dict[str, int]:
    """Devices that the group's template has and the node does not advertise."""
    expected = group.estimate.allocatable if group else {}
    return {name: n for name, n in expected.items() if n and is_extended(name) and not node.allocatable.get(name)}


def gpus(node: Node) -> list[str]:
    return [name for name, amount in node.allocatable.items() if amount and is_gpu(name)]


def lasting_taints(node: Node, group: Group, settings: Settings) -> tuple[Taint, ...]:
    """Those that the group's next node would have too, once it has started."""

    def passes(taint: Taint) -> bool:
        if taint.key in _PASSING_TAINTS or taint.key in group.transient_taints or taint.key in settings.status_taint:
            return True
        return taint.key.startswith(_STATUS_PREFIX) or _holds_back(taint, settings) or _is_an_agents(taint)

    return tuple(taint for taint in node.taints if not passes(taint))


def unexpected_taints(node: Node, expected: Iterable[Taint], group: Group, settings: Settings) -> list[Taint]:
    """On a new node these may be start-up taints, whatever they are called."""
    keys = {taint.key for taint in expected}
    hard = (taint for taint in lasting_taints(node, group, settings) if taint.effect != "PreferNoSchedule")
    return [taint for taint in hard if taint.key not in keys]


def once_started(node: Node, template: Node | None, group: Group, settings: Settings) -> Node:
    """A node that is starting or held, as it will be. Somebody else's cordon stays."""
    missing = (
        {name: n for name, n in template.allocatable.items() if not node.allocatable.get(name)} if template else {}
    )
    return replace(
        node,
        cordoned=marks.released(node.marks).cordoned,
        taints=lasting_taints(node, group, settings),
        # Some labels, the zone among them, come from controllers that have yet to see the node.
        labels=FrozenMap({**(template.labels if template else {}), **node.labels}),
        allocatable=FrozenMap({**node.allocatable, **missing}),
    )


def _holds_back(taint: Taint, settings: Settings) -> bool:
    key = taint.key
    return key in _UNREADY_TAINTS or key in settings.startup_taint or key.startswith(_STARTUP_PREFIXES)
