"""How kube-scheduler's default profile ranks the nodes that a pod fits. It spreads where an autoscaler packs."""

import math

import numpy as np
from numpy.typing import NDArray

from trimtab.model.cluster.nodes import ZONE
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.quantity import CPU, MEMORY
from trimtab.scheduling.layout import Layout
from trimtab.scheduling.table import Integers

Scores = NDArray[np.float64]

_HOSTNAME_SKEW, _ZONE_SKEW = 3, 5


def scores(layout: Layout, pod: Pod, rows: Integers, siblings: Integers) -> Scores:
    """One for each of `rows`. `siblings` counts the pod's fellow replicas on every row of the layout."""
    cpu, memory = (_share_used(layout, pod.shape, resource, rows) for resource in (CPU, MEMORY))
    least_allocated = np.floor(100 * (1 - (cpu + memory) / 2))
    balanced = np.floor(100 * (1 - abs(cpu - memory) / 2))
    total: Scores = least_allocated + balanced + 3 * _fewest_soft_taints(layout, pod.shape, rows)
    # A pod's own constraints replace the built-in ones.
    if pod.rules.owner and pod.rules.owner.kind != "Job" and not pod.shape.spread:
        total += 2 * _soft_spread(layout, rows, siblings)
    return total


def _share_used(layout: Layout, shape: PodShape, resource: str, rows: Integers) -> Scores:
    allocatable = layout.allocatable(resource)[rows]
    used = allocatable - layout.free(resource)[rows] + shape.requests.get(resource, 0)
    return np.minimum(used / np.maximum(allocatable, 1), 1.0)


def _fewest_soft_taints(layout: Layout, shape: PodShape, rows: Integers) -> Scores:
    column = layout.table.coded(
        "soft taints", lambda node: tuple(t for t in node.taints if t.effect == "PreferNoSchedule")
    )
    by_value = [sum(not any(t.tolerates(taint) for t in shape.tolerations) for taint in ts) for ts in column.values]
    untolerated = np.array(by_value, np.float64)[column.codes[rows]]
    return 100 - 100 * untolerated / max(float(untolerated.max()), 1)


def _soft_spread(layout: Layout, rows: Integers, siblings: Integers) -> Scores:
    zones = layout.table.label(ZONE).codes
    in_zone = np.bincount(zones, weights=siblings)[zones[rows]]
    by_host = siblings[rows] * math.log(len(rows) + 2) + _HOSTNAME_SKEW - 1
    by_zone = in_zone * math.log(len(set(zones[rows].tolist())) + 2) + _ZONE_SKEW - 1
    crowding: Scores = np.round(by_host + by_zone * layout.table.has_label(ZONE)[rows])
    return 100 * (float(crowding.max()) + float(crowding.min()) - crowding) // float(crowding.max())
