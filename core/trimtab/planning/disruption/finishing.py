"""Nodes that are there for Jobs. They empty by themselves, as long as no lasting pod is put on them meanwhile."""

from collections import Counter

from trimtab.model.cluster.pods import PodShape
from trimtab.model.demand import size_of
from trimtab.model.frozen import FrozenMap
from trimtab.model.plan import Cause
from trimtab.planning.disruption.removals import Removals
from trimtab.planning.drainability.blockers import must_move

# With any other, the node would stay whatever its Jobs did.
_PASSING = (Cause.RUNNING_JOB, Cause.POD_ANNOTATION, Cause.BUSY, Cause.PDB)


def finishing_nodes(removals: Removals) -> frozenset[str]:
    """Those on which Jobs ask for more than the other pods, or that Jobs alone keep from going as half empty."""
    cluster = removals.cluster
    if not cluster.settings.protect_workloads:
        return frozenset()
    jobs = (pods for pods in cluster.observed.replicas.values() if pods[0].is_of_job)
    limits, found = removals.limits.copy(), []
    for name in sorted({pod.node for pods in jobs for pod in pods if pod.node}):
        kept, group = removals.kept.get(name), cluster.state.group_of(name)
        if not (kept and group and kept.cause in _PASSING):
            continue
        node, pods = cluster.observed.nodes[name], cluster.observed.load(name).pods
        ending = Counter(pod.shape for pod in pods if pod.is_of_job and pod.deleted is None)
        lasting = Counter(pod.shape for pod in pods if not pod.is_of_job and must_move(pod, cluster.settings))
        whole = size_of({PodShape(requests=FrozenMap(node.allocatable)): 1})
        half = whole / 2 if kept.cause is Cause.RUNNING_JOB else 0
        if size_of(lasting) < max(size_of(ending), half) and not limits.below_minimum(node, group):
            limits.set_aside(node, group)
            found.append(name)
    return frozenset(found)
