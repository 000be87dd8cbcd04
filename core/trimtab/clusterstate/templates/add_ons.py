"""Resources that a node has only where an add-on advertises them, which no provider can know."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

from msgspec import structs

from trimtab.clusterstate.membership import members
from trimtab.clusterstate.readiness import startup_deadline
from trimtab.model.cluster.nodes import Node
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot


def with_add_ons(snapshot: Snapshot, settings: Settings, now: float) -> Sequence[Group]:
    """They are expected of a group while a pending pod asks for them, unless its nodes have shown that it has none.

    To expect them always would have every new node waited for in vain, in a cluster without the add-on.
    """
    cluster = snapshot.cluster
    offered = {name for group in snapshot.groups for name in group.listed.template.add_ons}
    shapes = cluster.waiting_shapes() if offered else ()
    wanted = sorted(name for name in offered if any(name in shape.requests for shape in shapes))
    if not wanted:
        return snapshot.groups
    nodes: dict[str, list[Node]] = defaultdict(list)
    for name, member in members(snapshot.groups, cluster.nodes).items():
        if not member.instance.drift:
            nodes[member.group.name].append(cluster.nodes[name])

    def extended(group: Group) -> Group:
        own, estimate, add_ons = nodes[group.name], group.estimate, group.listed.template.add_ons
        settled = any(now >= startup_deadline(node, group, settings) for node in own)
        expected = {
            name: add_ons[name]
            for name in wanted
            if name in add_ons and (not settled or any(node.allocatable.get(name) for node in own))
        }
        capacity, allocatable = (FrozenMap({**expected, **size}) for size in (estimate.capacity, estimate.allocatable))
        return replace(group, estimate=structs.replace(estimate, capacity=capacity, allocatable=allocatable))

    return [extended(group) for group in snapshot.groups]
