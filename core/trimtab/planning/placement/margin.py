"""Room to spare for what steering cannot control.

Replicas under a zone spread must be bound zone by zone in turn. The scheduler tries them in an order of its own and
clears the nomination of each that comes too early, so they end up wherever it likes. In a tight packing the last of
them would find their room in fragments, and wait for another round of nodes.

Other pods miss only in a large release, which takes long enough for the scheduler to retry a few of them against nodes
that are still held. They take each other's room, and the few left over go to a spare node.
"""

import copy
from collections import Counter
from dataclasses import replace

import numpy as np

from trimtab.model.cluster.nodes import HOSTNAME
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.quantity import CPU, MEMORY
from trimtab.planning.packing.problem import Counts, Flags, Floats
from trimtab.planning.placement.greedy import Placed
from trimtab.planning.placement.packing_model import PackingModel
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.supply import Offering
from trimtab.scheduling.layout import Layout

# Of the largest such pod's requests, what each node that takes any of them keeps free.
_MARGINS = {CPU: 0.7, MEMORY: 0.3}
# Such a node also counts as dearer by this share of the cheapest node's price, so that there are few of them.
_SURCHARGE = 0.2
# A few such pods need no more than a node to a zone. Beyond this many nodes' worth, a second round is the lesser cost.
_MOST_NODES = 12
# A purchase of so many nodes gets a spare, if one costs at most this share of it. A sample of the pods chooses which.
_LARGE_RELEASE = 20
_SPARE_SHARE = 0.02
_SAMPLE = 200
_LEFT_OVER = 3


def is_loose(shape: PodShape, replicas_in_domain: int) -> bool:
    return any(spread.topology_key != HOSTNAME and replicas_in_domain > spread.max_skew for spread in shape.spread)


def with_margin(model: PackingModel) -> PackingModel:
    """Each offering is listed twice: as it is, for other pods, and less the margin, for any."""
    problem = model.problem
    loose = np.array(
        [
            is_loose(equivalent.shape, int(count))
            for equivalent, count in zip(model.equivalents, problem.demand, strict=True)
        ]
    )
    bought = np.array([option.offering is not None for option in model.options])
    # Pods of one size cannot fragment each other's room.
    if len(np.unique(problem.sizes[loose], axis=0)) < 2 or not bought.any():
        return model
    nodes = np.max(problem.demand[loose] @ problem.sizes[loose] / np.maximum(problem.room[bought].max(axis=0), 1))
    if not 1 < nodes <= _MOST_NODES:
        return model
    sizes = _at_average_ratio(model, loose)
    shares = np.array([_MARGINS.get(resource, 0) for resource in model.resources])
    room = np.maximum(problem.room[bought] - np.ceil(problem.sizes[loose].max(axis=0) * shares), 0)
    loose &= np.all(sizes <= room[:, None], axis=2).any(axis=0)
    padded = copy.copy(model)
    padded.options = [*model.options, *(option for option in model.options if option.offering)]
    padded.problem = replace(
        problem,
        sizes=np.where(loose[:, None], sizes, problem.sizes),
        room=np.vstack([problem.room, room]),
        price=np.concatenate([problem.price, problem.price[bought] + _SURCHARGE * problem.price[bought].min()]),
        most=np.vstack([problem.most * ~np.outer(bought, loose), problem.most[bought]]),
        usage=np.hstack([problem.usage, problem.usage[:, bought]]),
    )
    return padded


def _at_average_ratio(model: PackingModel, loose: Flags) -> Floats:
    """Room that was meant for a pod with little memory may go to any other, so each counts as at least average."""
    sizes = model.problem.sizes.copy()
    if CPU in model.resources and MEMORY in model.resources:
        cpu, memory = model.resources.index(CPU), model.resources.index(MEMORY)
        in_all = model.problem.demand[loose] @ sizes[loose]
        sizes[:, memory] = np.maximum(sizes[:, memory], np.ceil(sizes[:, cpu] * in_all[memory] / max(in_all[cpu], 1)))
    return sizes


def spare_for(cluster: PlannedCluster, placed: Placed) -> Offering | None:
    """The node to buy beside the other purchases: the cheapest of those that would take the most of their pods."""
    bought = cluster.purchases()
    if len(bought) < _LARGE_RELEASE:
        return None
    pods = [cluster.observed.unbound[key] for key, row in sorted(placed.items()) if row in bought]
    if len({pod.shape.requests for pod in pods}) < 2:
        return None
    if any(is_loose(shape, count) for shape, count in Counter(pod.shape for pod in pods).items()):
        return None
    dearest = _SPARE_SHARE * sum(offering.group.price for offering in bought.values())
    offerings = [offering for offering in cluster.open_offerings() if offering.group.price <= dearest]
    rows = [offering.row for offering in offerings]
    takes = np.sum([_copies(cluster.layout, pod, rows) for pod in pods[:: 1 + len(pods) // _SAMPLE]], axis=0)
    useful = [(offering, count) for offering, count in zip(offerings, takes, strict=True) if count]
    return min(useful, key=lambda each: (-each[1], each[0].group.price))[0] if useful else None


def _copies(layout: Layout, pod: Pod, rows: list[int]) -> Counts:
    """How many pods like this one each row would take, up to the most that are likely to be left over."""
    copies = layout.would_fit(pod, spread=False)[rows] * _LEFT_OVER
    for resource, amount in pod.shape.requests.items():
        copies = np.minimum(copies, layout.free(resource)[rows] // max(amount, 1))
    return np.asarray(np.maximum(copies, 0))
