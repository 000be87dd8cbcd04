"""What was guessed of new nodes, said only where it decided something."""

from collections import defaultdict
from collections.abc import Iterable, Iterator

from trimtab.clusterstate.templates.devices import DEVICES
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.planning.planned_cluster import PlannedCluster


def guesses(cluster: PlannedCluster, unschedulable: Iterable[str]) -> Iterator[str]:
    layout, observed = cluster.layout, cluster.observed
    planned: dict[str, list[Pod]] = defaultdict(list)
    for row, offering in cluster.purchases().items():
        name, template = offering.group.name, offering.group.template
        if template and name not in planned:
            for surprise in cluster.daemons.surprises(layout.nodes[row], template.sample):
                yield f"on a new node of {name}, {surprise}"
        planned[name] += (pod for pod in layout.pods_on(row) if pod.node is None)
    # A size that was guessed too low may be why a pod has nowhere to go.
    wanted = {name for key in unschedulable if key in observed.unbound for name in observed.unbound[key].shape.requests}
    for name, state in cluster.state.groups.items():
        if state.template and (guessed := state.template.guesses):
            alike = {(pod.shape, pod.claims): pod for pod in planned.get(name, ())}.values()
            for key in sorted(guessed.keys() & wanted.union(*(_needs(pod, observed) for pod in alike))):
                yield f"no node of {name} shows it yet, but a new one is taken to have {guessed[key]}"


def _needs(pod: Pod, observed: Cluster) -> Iterator[str]:
    """The resources, labels and storage classes that its place depends on."""
    shape, terms = pod.shape, list(pod.shape.node_affinity or ())
    yield from (*shape.requests, *shape.node_selector, *([DEVICES] if shape.device_claims else []))
    yield from (each.topology_key for each in (*shape.affinity, *shape.anti_affinity))
    yield from (spread.topology_key for spread in shape.spread)
    for claim in filter(None, (observed.claims.get(f"{pod.namespace}/{name}") for name in pod.claims)):
        if volume := observed.volumes.get(claim.volume):
            terms += volume.node_affinity or ()
        elif storage_class := observed.storage_classes.get(claim.storage_class):
            terms += storage_class.allowed_topologies
            yield storage_class.name
    yield from (requirement.key for term in terms for requirement in term.labels)
