"""Which node is which instance."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from trimtab.model.groups import Group, Instance
from trimtab.model.nodes import Node


class Member(NamedTuple):
    group: Group
    instance: Instance


def members(groups: Iterable[Group], nodes: Mapping[str, Node]) -> dict[str, Member]:
    """By node name. Where two groups list one node, the first by name has it."""
    by_provider_id = {node.provider_id: name for name, node in sorted(nodes.items()) if node.provider_id}
    found: dict[str, Member] = {}
    for group in sorted(groups, key=lambda group: group.name):
        for instance in group.listed.instances:
            name = by_provider_id.get(instance.provider_id, instance.node_name)
            if name in nodes and name not in found:
                found[name] = Member(group, instance)
    return found
