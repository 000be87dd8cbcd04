"""A released node takes any pending pod that it has room for, whichever node that pod was meant for."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.settings import Settings
from trimtab.planning.preferences import Preferences
from trimtab.scheduling.layout import Layout


def would_gather(
    view: Cluster,
    settings: Settings,
    opened: Sequence[Node],
    nominees: Mapping[str, Sequence[Pod]],
    later: Iterable[Pod],
) -> bool:
    """Whether opening these nodes, each with its `nominees`, would leave a whole workload on one node.

    `later` are the pods whose own nodes are still on their way.
    """
    by_workload: dict[str, list[Pod]] = defaultdict(list)
    for pod in later:
        by_workload[pod.workload].append(pod)
    at_risk = [pods for name, pods in by_workload.items() if _is_on_one_node_at_most(view.replicas.get(name, ()))]
    if not at_risk:
        return False
    layout = Layout(view, nodes={**view.nodes, **{node.name: node for node in opened}}.values(), nominated=False)
    preferences = Preferences(layout, settings, booting=~layout.table.everywhere())
    for name, pods in nominees.items():
        for pod in pods:
            layout.place(pod, layout.rows[name])
    rows = [layout.rows[node.name] for node in opened]
    return any(_could_collect(layout, preferences, pods, rows) for pods in at_risk)


def _is_on_one_node_at_most(replicas: Sequence[Pod]) -> bool:
    return len(replicas) > 1 and len({pod.node for pod in replicas if pod.node and pod.deleted is None}) < 2


def _could_collect(layout: Layout, preferences: Preferences, pods: list[Pod], rows: list[int]) -> bool:
    """The scheduler's spreading is easily outweighed by a node's free room, so it is not counted on."""
    for row in np.compress(layout.would_fit(pods[0])[rows], rows).tolist():
        with layout.trial():
            for pod in pods:
                if not layout.would_fit(pod)[row]:
                    break
                layout.place(pod, row)
            else:
                if preferences.is_gathered(pods[-1], row):
                    return True
    return False
