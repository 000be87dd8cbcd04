"""Room to spare for pods that cannot be steered.

Replicas under a zone spread must be bound zone by zone in turn. The scheduler tries them in an order of its own and
clears the nomination of each that comes too early, so they end up wherever it likes. In a tight packing the last of
them would find their room in fragments, and wait for another round of nodes.
"""

import copy
from dataclasses import replace

import numpy as np

from trimtab.model.nodes import HOSTNAME
from trimtab.model.pods import PodShape
from trimtab.model.quantity import CPU, MEMORY
from trimtab.planning.demand import Demand

# Of the largest such pod's requests, what each node that takes any of them keeps free.
_MARGINS = {CPU: 0.55, MEMORY: 1.0}
# Such a node also counts as dearer by this share of the cheapest node's price, so that there are few of them.
_SURCHARGE = 0.3


def is_loose(shape: PodShape, replicas_in_domain: int) -> bool:
    return any(spread.topology_key != HOSTNAME and replicas_in_domain > spread.max_skew for spread in shape.spread)


def with_margin(demand: Demand) -> Demand:
    """Each source is offered twice: as it is, for other pods, and less the margin, for any."""
    problem = demand.problem
    loose = np.array(
        [is_loose(kind.shape, int(count)) for kind, count in zip(demand.kinds, problem.demand, strict=True)]
    )
    bought = np.array([offer.source is not None for offer in demand.offers])
    sizes = problem.sizes[loose]
    # Pods of one size cannot fragment each other's room, and a few need no more than a node to a zone.
    if len(np.unique(sizes, axis=0)) < 2 or not bought.any():
        return demand
    if np.all(problem.demand[loose] @ sizes <= problem.room[bought].max(axis=0)):
        return demand
    shares = np.array([_MARGINS.get(resource, 0) for resource in demand.resources])
    room = np.maximum(problem.room[bought] - np.ceil(sizes.max(axis=0) * shares), 0)
    loose &= np.all(problem.sizes <= room[:, None], axis=2).any(axis=0)
    padded = copy.copy(demand)
    padded.offers = [*demand.offers, *(offer for offer in demand.offers if offer.source)]
    padded.problem = replace(
        problem,
        room=np.vstack([problem.room, room]),
        price=np.concatenate([problem.price, problem.price[bought] + _SURCHARGE * problem.price[bought].min()]),
        most=np.vstack([problem.most * ~np.outer(bought, loose), problem.most[bought]]),
        usage=np.hstack([problem.usage, problem.usage[:, bought]]),
    )
    return padded
