"""Which node is which instance."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from trimtab.model.cluster.nodes import Node
from trimtab.model.groups import Group, Instance


class Member(NamedTuple):
    group: Group
    instance: Instance


def members(groups: Iterable[Group], nodes: Mapping[str, Node]) -> dict[str, Member]:
    """By node name. Where two groups list one node, the first by name has it."""
    # Some clouds' ids ignore letter case, and their controllers differ in it.
    by_provider_id = {node.provider_id.lower(): name for name, node in sorted(nodes.items()) if node.provider_id}
    found: dict[str, Member] = {}
    by_name: dict[str, Member] = {}
    for group in sorted(groups, key=lambda group: group.name):
        for instance in group.listed.instances:
            if name := by_provider_id.get(instance.provider_id.lower()):
                found.setdefault(name, Member(group, instance))
            elif instance.node_name in nodes and may_be(instance.provider_id, nodes[instance.node_name].provider_id):
                by_name.setdefault(instance.node_name, Member(group, instance))
    return by_name | found


def may_be(one: str, other: str) -> bool:
    """Controllers spell one id in different ways, but another cluster's node of the same name has another id."""
    return not one or not other or one.rpartition("/")[2].lower() == other.rpartition("/")[2].lower()
