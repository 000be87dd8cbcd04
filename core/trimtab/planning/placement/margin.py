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
from trimtab.planning.packing.problem import Counts, Floats
from trimtab.planning.packing.solve import estimate
from trimtab.planning.placement.greedy import Placed
from trimtab.planning.placement.packing_model import PackingModel
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.supply import Offering
from trimtab.scheduling.layout import Layout

# The margin covers the worst order, which is far from likely on many nodes. There, and where it would add more than
# this share to a purchase, a second round of nodes is the lesser cost.
_MOST_NODES = 12
_MOST_MARGIN = 0.05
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
    if not (loose.any() and bought.any()):
        return model
    margin = _margin(problem.sizes[loose])
    room = np.maximum(problem.room[bought] - margin, 0)
    loose &= np.all(problem.sizes <= room[:, None], axis=2).any(axis=0)
    if not (margin.any() and loose.any()):
        return model
    filled = np.max(problem.demand[loose] @ problem.sizes[loose] / np.maximum(room.max(axis=0), 1))
    if filled > _MOST_NODES:
        return model
    padded = copy.copy(model)
    padded.options = [*model.options, *(option for option in model.options if option.offering)]
    padded.problem = replace(
        problem,
        room=np.vstack([problem.room, room]),
        price=np.concatenate([problem.price, problem.price[bought]]),
        most=np.vstack([problem.most * ~np.outer(bought, loose), problem.most[bought]]),
        usage=np.hstack([problem.usage, problem.usage[:, bought]]),
    )
    left_out, cost, _ = padded.problem.rank(estimate(padded.problem))
    plainly_left_out, plain_cost, _ = problem.rank(estimate(problem))
    return padded if left_out <= plainly_left_out and cost <= (1 + _MOST_MARGIN) * plain_cost else model


def _margin(sizes: Floats) -> Floats:
    """For each resource, the most room that can be left on a node which turns one of these pods away.

    That is the largest pod, less the step in which they all come. With this much to spare on each node, a node that
    turns a pod away has taken all that was planned for it, and not all can have while a pod is left. So in any order,
    none lacks that resource. Pods of one size need no margin.
    """
    return np.asarray(sizes.max(axis=0) - np.gcd.reduce(sizes.astype(np.int64), axis=0))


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
    exists = cluster.ceilings().exists
    offerings = [each for each in cluster.open_offerings() if each.group.price <= dearest and exists(each.group.group)]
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
