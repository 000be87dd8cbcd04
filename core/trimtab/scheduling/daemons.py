"""The DaemonSet pods that a node would run."""

from collections.abc import Iterable

from trimtab.model.nodes import Node
from trimtab.model.objects import Controller
from trimtab.model.pods import Owner, Pod, PodRules
from trimtab.scheduling.node_filter import why_unsuited


def daemon_pods(node: Node, daemon_sets: Iterable[Controller]) -> tuple[Pod, ...]:
    return tuple(
        Pod(
            name=f"{daemon_set.name}-{node.name}",
            shape=daemon_set.template,
            rules=PodRules(owner=Owner("DaemonSet", daemon_set.name), daemon=True),
            node=node.name,
        )
        for daemon_set in daemon_sets
        if daemon_set.template is not None and why_unsuited(daemon_set.template, node) is None
    )
