"""How kube-scheduler's default profile ranks the nodes that a pod fits. It spreads where an autoscaler packs."""

import math

import numpy as np
from numpy.typing import NDArray

from trimtab.model.cluster.nodes import ZONE
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.quantity import CPU, MEMORY
from trimtab.scheduling.layout import Layout
from trimtab.scheduling.table import Integers
from trimtab.scheduling.topology import counted_by

Scores = NDArray[np.float64]

_HOSTNAME_SKEW, _ZONE_SKEW = 3, 5


def scores(layout: Layout, pod: Pod, rows: Integers, siblings: Integers) -> Scores:
    """One for each of `rows`. `siblings` counts the pod's fellow replicas on every row of the layout."""
    cpu, memory = (_share_used(layout, pod.shape, resource, rows) for resource in (CPU, MEMORY))
    least_allocated = np.floor(100 * (1 - (cpu + memory) / 2))
    balanced = np.floor(100 * (1 - abs(cpu - memory) / 2))
    shape = pod.shape
    total: Scores = least_allocated + balanced + 3 * (100 - _of_highest(layout.scores.soft_taints(shape)[rows]))
    total += 2 * _of_highest(layout.scores.node_affinity(shape)[rows]) + 2 * _pod_affinity(layout, shape, rows)
    if shape.soft.spread:
        total += 2 * _own_spread(layout, shape, rows)
    # A pod's own constraints replace the built-in ones.
    elif pod.rules.owner and pod.rules.owner.kind != "Job" and not shape.spread:
        total += 2 * _default_spread(layout, rows, siblings)
    return total


def _share_used(layout: Layout, shape: PodShape, resource: str, rows: Integers) -> Scores:
    allocatable = layout.allocatable(resource)[rows]
    used = allocatable - layout.free(resource)[rows] + shape.requests.get(resource, 0)
    return np.minimum(used / np.maximum(allocatable, 1), 1.0)


def _of_highest(raw: Integers) -> Scores:
    return 100 * raw / max(float(raw.max()), 1)


def _pod_affinity(layout: Layout, shape: PodShape, rows: Integers) -> Scores:
    raw = np.zeros(len(rows), np.int64)
    for weight, key, shapes in layout.scores.pod_affinity(shape):
        raw += weight * layout.scores.neighbours(key, shapes, layout.present)[rows]
    return _of_highest(raw - raw.min())


def _own_spread(layout: Layout, shape: PodShape, rows: Integers) -> Scores:
    """A node that lacks one of the keys scores nothing."""
    keyed = np.all([layout.table.has_label(spread.topology_key)[rows] for spread in shape.soft.spread], axis=0)
    result, rows = np.zeros(len(rows)), rows[keyed]
    crowding = np.zeros(len(rows))
    for spread in shape.soft.spread:
        key, counted = spread.topology_key, layout.scores.selected_by(counted_by(spread, shape))
        domains = len(np.unique(layout.table.label(key).codes[rows]))
        counts = layout.scores.neighbours(key, counted, layout.present)[rows]
        crowding += counts * math.log(domains + 2) + spread.max_skew - 1
    if len(rows):
        result[keyed] = _least_crowded(np.round(crowding))
    return result


def _default_spread(layout: Layout, rows: Integers, siblings: Integers) -> Scores:
    zones = layout.table.label(ZONE).codes
    in_zone = np.bincount(zones, weights=siblings)[zones[rows]]
    by_host = siblings[rows] * math.log(len(rows) + 2) + _HOSTNAME_SKEW - 1
    by_zone = in_zone * math.log(len(set(zones[rows].tolist())) + 2) + _ZONE_SKEW - 1
    return _least_crowded(np.round(by_host + by_zone * layout.table.has_label(ZONE)[rows]))


def _least_crowded(crowding: Scores) -> Scores:
    most = float(crowding.max())
    return 100 * (most + float(crowding.min()) - crowding) // most if most else np.full(len(crowding), 100.0)
