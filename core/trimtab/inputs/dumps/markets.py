"""Which groups buy spot capacity, where there is no cloud to ask and only labels tell."""

from collections.abc import Collection, Iterable
from dataclasses import replace

from trimtab.model.cluster.selectors import Labels
from trimtab.model.cluster.view import Cluster
from trimtab.model.groups import NodeGroup


def with_markets(
    groups: Iterable[NodeGroup], cluster: Cluster, spot_labels: Collection[tuple[str, str]]
) -> list[NodeGroup]:
    by_provider_id = {node.provider_id: node for node in cluster.nodes.values() if node.provider_id}

    def marks_spot(labels: Labels) -> bool:
        return any(key in labels and labels[key].lower() == value.lower() for key, value in spot_labels)

    def with_market(group: NodeGroup) -> NodeGroup:
        nodes = (by_provider_id.get(each.provider_id) or cluster.nodes.get(each.node_name) for each in group.instances)
        marked = [marks_spot(node.labels) for node in nodes if node] or [marks_spot(group.template.labels)]
        if group.template.spot or not any(marked):
            return group
        # Nodes of an older template do not speak for the next one.
        wholly = all(marked) and not any(instance.drift for instance in group.instances)
        return replace(group, template=replace(group.template, spot=wholly, partly_spot=not wholly))

    return [with_market(group) for group in groups]
