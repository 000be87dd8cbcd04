"""Why no group can take a pod."""

from collections import Counter
from collections.abc import Mapping, Sequence

from trimtab.clusterstate.state import ClusterState, DecisionTime
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.plan import Unschedulable
from trimtab.model.quantity import describe
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.supply import Offering

# Wording takes time, so with very many different pods each is explained against fewer groups.
_MOST_EXPLANATIONS = 20_000
_REASONS_IN_SUMMARY = 3


def misfits_by_group(pod: Pod, snapshot: Snapshot, settings: Settings, now: float) -> dict[str, str | None]:
    """For each group, the first thing that keeps a new node of it from running the pod; None if nothing does."""
    cluster = PlannedCluster(ClusterState(snapshot, settings, DecisionTime(now)))
    if pod.node in cluster.layout.rows and pod in cluster.layout.pods_on(cluster.layout.rows[pod.node]):
        cluster.layout.lift(pod, cluster.layout.rows[pod.node])
    return _by_group(cluster, cluster.stand_in(pod) if pod.node else pod, cluster.obstacles())


def why_unplaced(cluster: PlannedCluster, pods: Sequence[Pod]) -> dict[str, Unschedulable]:
    if not pods:
        return {}
    alike = {cluster.layout.likeness(pod): pod for pod in pods}
    obstacles = dict(list(cluster.obstacles().items())[: max(_MOST_EXPLANATIONS // len(alike), _REASONS_IN_SUMMARY)])
    explained = {}
    for key, pod in alike.items():
        by_group = {
            group: reason or "could take it alone, but not beside the pods and nodes planned before it"
            for group, reason in _by_group(cluster, pod, obstacles).items()
        }
        summary = _summary(by_group) if by_group else _without_groups(cluster, pod)
        explained[key] = Unschedulable(_too_large(cluster, pod.shape) or summary, by_group)
    return {pod.key: explained[cluster.layout.likeness(pod)] for pod in pods}


def _by_group(cluster: PlannedCluster, pod: Pod, obstacles: Mapping[Offering, str | None]) -> dict[str, str | None]:
    reasons = {name: state.barred for name, state in cluster.state.groups.items() if state.template is None}
    objections = cluster.layout.objections(pod, [offering.row for offering in obstacles])
    misfits: dict[str, str] = {}
    for (offering, obstacle), objection in zip(obstacles.items(), objections, strict=True):
        if objection:
            misfits.setdefault(offering.group.name, f"a new node {objection}")
        else:
            reasons[offering.group.name] = obstacle and f"the group {obstacle}"
    return dict(sorted({**misfits, **reasons}.items()))


def _too_large(cluster: PlannedCluster, shape: PodShape) -> str | None:
    rows = [offering.row for offering in cluster.offerings]
    for resource, amount in shape.requests.items() if rows else ():
        largest = int(cluster.layout.free(resource)[rows].max())
        if amount > largest:
            offer = f"the largest group offers {describe(resource, largest)}" if largest > 0 else "no group offers any"
            return f"needs {describe(resource, amount)}; {offer}"
    return None


def _without_groups(cluster: PlannedCluster, pod: Pod) -> str:
    rows = range(min(len(cluster.observed.nodes), _REASONS_IN_SUMMARY))
    examples = [
        f"node {cluster.layout.nodes[row].name} {why}"
        for row, why in enumerate(cluster.layout.objections(pod, rows))
        if why
    ]
    return "; ".join(["fits no node, and there is no node group to grow", *examples])


def _summary(by_group: Mapping[str, str]) -> str:
    # A group that would do but cannot grow is the more useful thing to know.
    ranked = sorted(Counter(by_group.values()).most_common(), key=lambda item: item[0].startswith("a new node"))
    parts = [
        f"{next(g for g in by_group if by_group[g] == reason)}{f' and {count - 1} more' if count > 1 else ''}: {reason}"
        for reason, count in ranked[:_REASONS_IN_SUMMARY]
    ]
    others = sum(count for _, count in ranked[_REASONS_IN_SUMMARY:])
    return "; ".join(parts) + (f"; {others} more for other reasons" if others else "")
