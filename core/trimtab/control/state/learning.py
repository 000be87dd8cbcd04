"""What real nodes show of their groups, kept for when a group has none."""

from collections.abc import Mapping

from trimtab.clusterstate.membership import Member
from trimtab.clusterstate.templates.next_node import is_of_type
from trimtab.clusterstate.templates.sizes import LEARNED_RESOURCES, size_keys
from trimtab.model.cluster.nodes import Node
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group
from trimtab.model.plan import Plan
from trimtab.model.quantity import MEMORY, Resources
from trimtab.model.snapshot import LearnedNode, LearnedSize, Snapshot

_DAY = 86400
# How long a group that is no longer listed is remembered.
_MONTH = 30 * _DAY


def learn_sizes(
    learned: dict[str, LearnedSize], found: Mapping[str, Member], nodes: Mapping[str, Node], now: float
) -> None:
    smallest: dict[str, tuple[Group, Node]] = {}
    for name, (group, instance) in found.items():
        node = nodes[name]
        if not instance.drift and node.allocatable.get(MEMORY) and is_of_type(node, group):
            known = smallest.get(group.name)
            if known is None or node.allocatable[MEMORY] < known[1].allocatable[MEMORY]:
                smallest[group.name] = group, node
    sizes: dict[str, tuple[Resources, Resources]] = {}
    for group, node in sorted(smallest.values(), key=lambda each: (each[1].capacity.get(MEMORY, 0), each[0].name)):
        for key in filter(None, size_keys(group)):
            sizes.setdefault(key, (_learnable(node.capacity), _learnable(node.allocatable)))
    for key, (capacity, allocatable) in sizes.items():
        old = learned.get(key)
        if old is None or (old.capacity, old.allocatable) != (capacity, allocatable) or now > old.seen + _DAY:
            learned[key] = LearnedSize(capacity=capacity, allocatable=allocatable, seen=int(now))


def _learnable(resources: Resources) -> Resources:
    return FrozenMap({name: resources[name] for name in LEARNED_RESOURCES if name in resources})


def learn_nodes(known: Mapping[str, LearnedNode], snapshot: Snapshot, plan: Plan) -> dict[str, LearnedNode]:
    """Most needed first: groups that have no node to learn from again."""
    learned = {name: node for name, node in known.items() if name not in plan.groups and plan.now < node.seen + _MONTH}
    for group in snapshot.groups:
        status = plan.groups[group.name]
        # A group that cannot be read has not therefore changed.
        is_unread = group.listed.unknown or status.template is None
        if node := known.get(group.name) if is_unread else status.learned:
            learned[group.name] = node

    def need(name: str) -> tuple[bool, bool, str]:
        return name not in plan.groups, name in plan.groups and bool(plan.groups[name].nodes), name

    return {name: learned[name] for name in sorted(learned, key=need)}
