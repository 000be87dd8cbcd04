"""How full a node is, and what it costs to disturb."""

import math
from collections.abc import Sequence

from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Load
from trimtab.model.quantity import CPU, MEMORY, is_extended, total
from trimtab.model.settings import Settings
from trimtab.planning.drainability.blockers import is_long_terminating

# Karpenter's scale for a pod's weight, but with a floor above zero: no pod makes a node cheaper to disturb.
_LIGHTEST, _HEAVIEST = 0.1, 10


def utilization(
    node: Node, load: Load, resources: Sequence[str], settings: Settings, now: float, *, ignore_daemons: bool
) -> float:
    """Cluster Autoscaler's measure: the highest share requested of any of the resources."""
    allocatable, requested = node.allocatable, load.requested
    cutoff, ignore_mirrors = settings.expendable_pods_priority_cutoff, settings.ignore_mirror_pods_utilization
    if ignore_daemons or ignore_mirrors or load.has_terminating or load.lowest_priority < cutoff:
        ignored, counted = [], []
        for pod in load.pods:
            if (ignore_daemons and pod.rules.daemon) or (ignore_mirrors and pod.rules.mirror):
                ignored.append(pod.shape.requests)
            elif pod.shape.priority >= cutoff and not is_long_terminating(pod, now):
                counted.append(pod.shape.requests)
        requested, set_aside = total(counted), total(ignored)
        allocatable = {name: amount - set_aside.get(name, 0) for name, amount in allocatable.items()}
    return max(requested.get(name, 0) / max(allocatable.get(name, 0), 1) for name in resources)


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
