"""Gangs: pods that their scheduler starts only once a minimum of them fit."""

from collections import defaultdict

from trimtab.model.batches import BatchReport, Progress
from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import Unschedulable
from trimtab.model.wording import some_of
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.demand.base import Batch, Demand, Verdict


def add(cluster: PlannedCluster, demand: Demand) -> None:
    observed = cluster.observed
    if not cluster.settings.enable_gangs:
        return
    strays = (pod for pod in demand.pending if observed.pod_group_of(pod) is None)
    if unread := sorted({f"PodGroup {pod.namespace}/{pod.rules.gang[1]}" for pod in strays if pod.rules.gang}):
        cluster.assumptions.append(f"pods are bought for one by one, since this was not found: {some_of(unread)}")
    gangs: dict[str, list[Pod]] = defaultdict(list)
    for pod in observed.pods() if observed.pod_groups else ():
        if pod.rules.gang and pod.deleted is None and (group := observed.pod_group_of(pod)) and group.minimum > 1:
            gangs[group.key].append(pod)
    for key, members in sorted(gangs.items()):
        group = observed.pod_groups[key]
        name, bound = f"PodGroup {group.key.partition('/')[2]}", sum(pod.node is not None for pod in members)
        missing = group.minimum - group.succeeded - bound
        nominated = [pod for pod in members if pod.key in demand.placed]
        if len(nominated) >= missing:
            demand.running.add(name)
            report = BatchReport(Progress.READY, f"its minimum of {group.minimum:,} has nodes", len(members))
            demand.verdicts[name] = Verdict(None, report)
        if name in demand.running or not (waiting := demand.take(members)):
            continue
        exist = len(waiting) + len(nominated)
        if exist < missing and not bound:
            why = f"needs {group.minimum:,} pods, and only {exist + group.succeeded:,} are there to be scheduled"
            demand.ignored |= {pod.key: Unschedulable(f"is in {name}, which {why}") for pod in waiting}
            demand.verdicts[name] = Verdict(None, BatchReport(Progress.WAITING, f"it {why}", exist))
        else:
            needed, created = min(missing, exist) - len(nominated), min(pod.created for pod in members)
            demand.batches.append(Batch(name, waiting, needed, created, nominated=nominated, started=bool(bound)))
