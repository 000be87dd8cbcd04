"""A group's size, corrected by what real nodes once reported."""

from collections.abc import Mapping

from msgspec.structs import replace

from trimtab.model.cluster.nodes import Node
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group
from trimtab.model.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, PODS
from trimtab.model.snapshot import LearnedSize

# Devices are not among them: one node whose plugin failed must not rule its group out for good.
LEARNED_RESOURCES = (CPU, MEMORY, PODS, EPHEMERAL_STORAGE)
ITS_OWN_NODE = "a node that the group once had"


def size_keys(group: Group) -> tuple[str, str | None]:
    """Under which keys a real node's size is remembered: for this group as it is set up, and for its type."""
    expected, kind = group.estimate.allocatable, f"{group.instance_type}|{group.listed.template.image}"
    own = "|".join([group.name, kind, *(str(expected.get(name, 0)) for name in LEARNED_RESOURCES)])
    return own, kind if group.instance_type else None


def corrected(group: Group, learned: Mapping[str, LearnedSize]) -> tuple[Node, str]:
    estimate = group.estimate
    own, shared = size_keys(group)
    if size := learned.get(own):
        capacity = FrozenMap({**estimate.capacity, **size.capacity})
        allocatable = FrozenMap({**estimate.allocatable, **size.allocatable})
        return replace(estimate, capacity=capacity, allocatable=allocatable), ITS_OWN_NODE
    size = learned.get(shared or "")
    if size and MEMORY in size.capacity and MEMORY in estimate.capacity and MEMORY not in group.listed.template.stated:
        # Another group's kubelet may reserve other amounts, so only the capacity carries over.
        error = size.capacity[MEMORY] - estimate.capacity[MEMORY]
        capacity = FrozenMap({**estimate.capacity, MEMORY: size.capacity[MEMORY]})
        allocatable = FrozenMap({**estimate.allocatable, MEMORY: estimate.allocatable[MEMORY] + error})
        return replace(estimate, capacity=capacity, allocatable=allocatable), f"a real {group.instance_type} node"
    return estimate, group.size_source
