"""Root disks whose size nobody has stated or seen. Too small a guess would prevent the launch that corrects it."""

from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from trimtab.clusterstate.templates.next_node import Template
from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import PodShape
from trimtab.model.frozen import FrozenMap
from trimtab.model.quantity import EPHEMERAL_STORAGE, GIB, describe
from trimtab.scheduling.node_filter import why_unsuited

# A disk larger than this is not worth a launch to find out.
_LARGEST_GUESS = 1024 * GIB


def is_guessed(template: Template) -> bool:
    return template.sample is None and EPHEMERAL_STORAGE in template.guesses


def enlarged(template: Template, pending: Iterable[PodShape], known: Sequence[Node]) -> Template:
    """With room for the pods that lack only a larger disk. `known` are the nodes that could be had instead."""
    node = template.node
    guess = node.allocatable[EPHEMERAL_STORAGE]
    roomy = _with_disk(node, _LARGEST_GUESS)
    needs = [
        shape.requests[EPHEMERAL_STORAGE]
        for shape in pending
        if shape.requests[EPHEMERAL_STORAGE] > guess
        and _could_run(shape, roomy)
        and not any(_could_run(shape, other) for other in known)
    ]
    if not needs:
        return template
    # The first guess is left over for DaemonSets.
    size = max(needs) + guess
    said = f"{describe(EPHEMERAL_STORAGE, size)} (enough for the pending pods)"
    return template._replace(node=_with_disk(node, size), guesses={**template.guesses, EPHEMERAL_STORAGE: said})


def _with_disk(node: Node, size: int) -> Node:
    capacity, allocatable = (FrozenMap({**old, EPHEMERAL_STORAGE: size}) for old in (node.capacity, node.allocatable))
    return replace(node, capacity=capacity, allocatable=allocatable)


def _could_run(shape: PodShape, node: Node) -> bool:
    fits = all(amount <= node.allocatable.get(name, 0) for name, amount in shape.requests.items())
    return fits and why_unsuited(shape, node) is None
