"""What real nodes show of their groups, kept for when a group has none."""

from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group
from trimtab.model.nodes import Node
from trimtab.model.plan import Plan
from trimtab.model.quantity import MEMORY, Resources
from trimtab.model.snapshot import LearnedSize
from trimtab.planning.membership import Member
from trimtab.planning.templates import LEARNED_RESOURCES, is_of_type, size_keys

_DAY = 86400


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


class FormerNodes:
    """Labels and taints are too bulky for the Lease, so these last only as long as the process."""

    def __init__(self) -> None:
        # By group: the provider's estimate at the time, and the node.
        self._known: dict[str, tuple[Node, Node]] = {}

    def of(self, groups: Sequence[Group]) -> dict[str, Node]:
        """A user who states other labels or taints on a group has changed it, so its past no longer counts."""
        self._known = {
            group.name: known
            for group in groups
            if (known := self._known.get(group.name))
            and (known[0].labels, known[0].taints) == (group.estimate.labels, group.estimate.taints)
        }
        return {name: node for name, (_, node) in self._known.items()}

    def note(self, groups: Sequence[Group], plan: Plan) -> None:
        for group in groups:
            status = plan.groups[group.name]
            if status.counts.ready and (node := status.template):
                if known := self._known.get(group.name):
                    # A taint that was put on the last node by hand would otherwise rule the group out for good.
                    node = replace(node, taints=tuple(taint for taint in node.taints if taint in known[1].taints))
                self._known[group.name] = group.estimate, node
