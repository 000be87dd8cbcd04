"""How the workloads' demand has changed lately."""

from collections.abc import Mapping
from functools import lru_cache

from msgspec import Struct

from trimtab.model.cluster.pods import PodShape
from trimtab.model.frozen import FrozenMap
from trimtab.model.quantity import CPU, GIB, MEMORY, is_extended


class Swing(Struct, frozen=True, kw_only=True):
    """What happened to one pool's demand in one period of `consolidateAfter`."""

    at: float
    # The size of its largest net rise, and the pods that came in that rise, with their numbers.
    rise: float = 0.0
    surge: tuple[tuple[PodShape, int], ...] = ()
    # Whether most of that rise was gone again by the end of the period, as after a rollout.
    passed: bool = False
    # The share of the pool's pods, by size, that were replaced, added or taken away by the end of the period.
    turnover: float = 0.0


@lru_cache(maxsize=16_384)
def pool_of(shape: PodShape) -> PodShape:
    """Pods that ask for the same kind of node are a pool. It is named by a shape that asks for that and no more."""
    return PodShape(
        requests=FrozenMap(dict.fromkeys(filter(is_extended, shape.requests), 1)),
        node_selector=shape.node_selector,
        node_affinity=shape.node_affinity,
        # Admission adds these to a pod, so its template would seem to be of another pool.
        tolerations=tuple(
            each
            for each in shape.tolerations
            if not each.key.startswith("node.kubernetes.io/") and each.key not in shape.requests
        ),
    )


def size_of(pods: Mapping[PodShape, int]) -> float:
    """In CPUs, with memory at the ratio of a general-purpose machine."""
    return sum(
        count * (shape.requests.get(CPU, 0) / 1000 + shape.requests.get(MEMORY, 0) / (4 * GIB))
        for shape, count in pods.items()
    )
