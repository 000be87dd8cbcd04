"""Buys nodes for Jobs apart from other pods. A Job's pods tend to end together, and their nodes then go as empty."""

from collections import defaultdict
from collections.abc import Sequence

from trimtab.model.cluster.pods import Pod
from trimtab.model.expanders import Expander
from trimtab.planning.placement.greedy import Placed
from trimtab.planning.placement.place import place
from trimtab.planning.planned_cluster import PlannedCluster

# Each takes a packing of its own. The smaller Jobs share one.
_MOST_JOBS_APART = 4


def place_by_lifetime(cluster: PlannedCluster, pods: Sequence[Pod], expanders: Sequence[Expander]) -> Placed:
    """As `place`. Being apart is a preference, and may cost what others may."""
    batches = _batches(pods) if cluster.settings.protect_workloads else []
    if len(batches) < 2:
        return place(cluster, pods, expanders)
    before = _bill(cluster)
    with cluster.trial() as trial:
        together = place(cluster, pods, expanders)
        most = (_bill(cluster) - before) * (1 + cluster.settings.max_preference_cost)
        homes = [{together.get(pod.key) for pod in batch} & cluster.purchases().keys() for batch in batches]
        if sum(map(len, homes)) == len(set().union(*homes)):
            trial.commit()
            return together
    with cluster.trial() as trial:
        apart = {key: row for batch in batches for key, row in place(cluster, batch, expanders).items()}
        if apart.keys() >= together.keys() and _bill(cluster) - before <= most + 1e-9:
            trial.commit()
            return apart
    return place(cluster, pods, expanders)


def _batches(pods: Sequence[Pod]) -> list[list[Pod]]:
    """Lasting pods come first. A Job may use the room that is left beside them, but they keep none of a Job's nodes."""
    jobs: dict[str, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.is_of_job:
            jobs[pod.workload].append(pod)
    largest = sorted((job for job in jobs if len(jobs[job]) > 1), key=lambda job: -len(jobs[job]))[:_MOST_JOBS_APART]
    others = [pod for pod in pods if pod.is_of_job and pod.workload not in largest]
    batches = [pod for pod in pods if not pod.is_of_job], *(jobs[job] for job in largest), others
    return [batch for batch in batches if batch]


def _bill(cluster: PlannedCluster) -> float:
    return sum(offering.group.price for offering in cluster.purchases().values())
