"""What a node costs to disturb."""

import math
from collections.abc import Sequence

from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.quantity import CPU, MEMORY, is_extended, total

# Karpenter's scale for a pod's weight, but with a floor above zero: no pod makes a node cheaper to disturb.
_LIGHTEST, _HEAVIEST = 0.1, 10


def disruption_cost(node: Node, movers: Sequence[Pod], expire_after: float, now: float) -> float:
    """Lifetime left x fullness x log2(1 + the pods' weights): 1 for a full, ageless node with one ordinary pod.

    Fullness is that of the scarcest resource, since a mean would hide it. The logarithm lets a nearly idle node
    with many small pods go before a full node with few.
    """
    requested = total(pod.shape.requests for pod in movers)
    scarce = (name for name in requested if name in (CPU, MEMORY) or is_extended(name))
    fullness = max((requested[name] / max(node.allocatable.get(name, 0), 1) for name in scarce), default=0)
    weights = sum(
        min(max(1 + pod.rules.deletion_cost / 2**27 + pod.shape.priority / 2**25, _LIGHTEST), _HEAVIEST)
        for pod in movers
    )
    lifetime = 1 - (now - node.created) / expire_after if expire_after > 0 else 0
    # Pods that request nothing still cost something to move.
    return min(max(lifetime, 0), 1) * min(max(fullness, 0.01), 1) * math.log2(1 + weights)
