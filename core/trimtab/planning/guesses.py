"""What was guessed of new nodes, said only where it decided something."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from trimtab.model.cluster import Cluster
from trimtab.model.pods import Pod
from trimtab.planning.board import Board


def guesses(board: Board, unschedulable: Iterable[str]) -> Iterator[str]:
    layout, cluster = board.layout, board.cluster
    planned: dict[str, list[Pod]] = defaultdict(list)
    for row, source in board.purchases().items():
        name, template = source.group.name, source.group.template
        if template and name not in planned:
            for surprise in board.daemons.surprises(layout.nodes[row], template.sample):
                yield f"on a new node of {name}, {surprise}"
        planned[name] += (pod for pod in layout.pods_on(row) if pod.node is None)
    # A size that was guessed too low may be why a pod has nowhere to go.
    wanted = {name for key in unschedulable if key in cluster.unbound for name in cluster.unbound[key].shape.requests}
    for name, state in board.fleet.groups.items():
        if state.template and (guessed := state.template.guesses):
            alike = {(pod.shape, pod.claims): pod for pod in planned.get(name, ())}.values()
            for key in sorted(guessed.keys() & wanted.union(*(_needs(pod, cluster) for pod in alike))):
                yield f"no node of {name} shows it yet, but a new one is taken to have {guessed[key]}"


def _needs(pod: Pod, cluster: Cluster) -> Iterator[str]:
    """The resources, labels and storage classes that its place depends on."""
    shape, terms = pod.shape, list(pod.shape.node_affinity or ())
    yield from (*shape.requests, *shape.node_selector)
    yield from (each.topology_key for each in (*shape.affinity, *shape.anti_affinity))
    yield from (spread.topology_key for spread in shape.spread)
    for claim in filter(None, (cluster.claims.get(f"{pod.namespace}/{name}") for name in pod.claims)):
        if volume := cluster.volumes.get(claim.volume):
            terms += volume.node_affinity or ()
        elif storage_class := cluster.storage_classes.get(claim.storage_class):
            terms += storage_class.allowed_topologies
            yield storage_class.name
    yield from (requirement.key for term in terms for requirement in term.labels)
