"""How many pods may be disturbed at once: by VPA's rule, and by PodDisruptionBudgets."""

from collections import Counter, defaultdict
from collections.abc import Collection, Sequence

from trimtab.model.cluster.objects import DisruptionBudget
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Ref, Resizing, SizedPod
from trimtab.rightsizing.usage.histogram import HOUR

# How long a resize may stay in each state before it counts as stuck.
_PATIENCE = {"Infeasible": 0, "Error": 0, "Deferred": 300, "InProgress": HOUR}
# How long a pod may be unready before it is no longer taken to be starting.
_STARTING_FOR = 300


class Tolerance:
    """VPA's rule: up to half of a controller's replicas may be disturbed at once, or one if all are running.

    An unready pod counts as disturbed, since a resize may have broken it. It does not hold up other unready ones,
    which a resize may be the cure for.
    """

    def __init__(self, pods: Sequence[SizedPod], index: WorkloadIndex, now: float) -> None:
        self._workloads, self._now = index.workloads, now
        self.live = Counter(pod.owner for pod in pods)
        at_rest = [pod for pod in pods if self._is_at_rest(pod)]
        self._at_rest = Counter(pod.owner for pod in at_rest)
        self._serving = Counter(pod.owner for pod in at_rest if pod.ready)
        self._ailing = [pod for pod in pods if _is_ailing(pod, now)]

    def ailing(self, owner: Ref | None) -> list[SizedPod]:
        """Its pods that have been unready for a while, with no resize under way."""
        return [pod for pod in self._ailing if pod.owner == owner]

    def allows(self, pod: SizedPod, excused: Collection[SizedPod] = ()) -> bool:
        """`excused` are ailing pods that do not count as disturbed."""
        replicas = self._replicas(pod.owner)
        others = (self._serving if pod.ready else self._at_rest)[pod.owner] - self._is_at_rest(pod)
        others += sum(pod.ready or not self._is_at_rest(each) for each in excused)
        return pod.phase == "Pending" or others >= replicas - max(replicas // 2, 1)

    def is_last_ready(self, pod: SizedPod) -> bool:
        return pod.ready and self._serving[pod.owner] == self._is_at_rest(pod)

    def take(self, pod: SizedPod) -> None:
        if self._is_at_rest(pod):
            self._at_rest[pod.owner] -= 1
            self._serving[pod.owner] -= pod.ready

    def _is_at_rest(self, pod: SizedPod) -> bool:
        return pod.phase != "Pending" and not _in_flight(pod, self._now)

    def _replicas(self, owner: Ref | None) -> int:
        known = self._workloads.get(owner) if owner else None
        return self.live[owner] if known is None or known.replicas is None else known.replicas


class DisruptionBudgets:
    """PodDisruptionBudgets, for one pass. The API server holds evictions to them, but not resizes that restart."""

    def __init__(self, cluster: Cluster, index: WorkloadIndex) -> None:
        self._cluster = cluster
        self._by_namespace: dict[str, list[DisruptionBudget]] = defaultdict(list)
        for budget in cluster.disruption_budgets.values():
            self._by_namespace[budget.namespace].append(budget)
        # By budget, the uids of pods that it still counts as healthy, but that are down or about to be.
        self._taken: dict[str, set[str]] = defaultdict(set)
        for pod in index.all_pods():
            if not pod.ready or pod.deleting or _restart_is_coming(pod):
                self.take(pod)

    def why_not(self, pod: SizedPod) -> str | None:
        """What forbids restarting a ready pod."""
        known = self._find(pod)
        if known is None:
            return "its PodDisruptionBudgets are not known just now"
        for budget in self._covering(known):
            if len(self._taken[budget.key] - {pod.uid}) >= budget.allowed:
                return f"PodDisruptionBudget {budget.key} allows no further disruption"
        return None

    def take(self, pod: SizedPod) -> None:
        if (known := self._find(pod)) and known.ready and known.deleted is None:
            for budget in self._covering(known):
                self._taken[budget.key].add(pod.uid)

    def _find(self, pod: SizedPod) -> Pod | None:
        return next((each for each in self._cluster.load(pod.node or "").pods if each.uid == pod.uid), None)

    def _covering(self, pod: Pod) -> list[DisruptionBudget]:
        budgets = self._by_namespace.get(pod.namespace, ())
        return [each for each in budgets if each.selector is not None and each.selector.matches(pod.shape.labels)]


def is_stuck(resizing: Resizing, now: float) -> bool:
    return now - resizing.since >= _PATIENCE[resizing.state]


def _is_ailing(pod: SizedPod, now: float) -> bool:
    return not pod.ready and 0 < pod.ready_changed <= now - _STARTING_FOR and not _in_flight(pod, now)


def _in_flight(pod: SizedPod, now: float) -> bool:
    if pod.resizing is None:
        return any(container.asked is not None for container in pod.containers)
    # One that its node has no room for runs on as it was. It must not hold up replicas whose nodes have room.
    return pod.resizing.state in ("InProgress", "Error") or not is_stuck(pod.resizing, now) or _restart_is_coming(pod)


def _restart_is_coming(pod: SizedPod) -> bool:
    """A deferred resize counts too: the kubelet carries it out whenever room turns up."""
    if pod.resizing and pod.resizing.state == "Infeasible":
        return False
    return any(container.awaits(resource) for container in pod.containers for resource in container.restarts_on)
