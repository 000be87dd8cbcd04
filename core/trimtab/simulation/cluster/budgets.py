"""PodDisruptionBudgets: their controller, and the Eviction API's rules."""

from dataclasses import dataclass

from trimtab.model.cluster.eviction import Eviction
from trimtab.model.cluster.objects import DisruptionBudget
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.cluster.selectors import Selector
from trimtab.model.errors import KubeError
from trimtab.model.policy import NodeCount
from trimtab.simulation.clock import VirtualClock
from trimtab.simulation.cluster.store import ObjectStore
from trimtab.simulation.cluster.workloads import REACTION_SECONDS, Workloads


@dataclass(frozen=True, kw_only=True)
class PodBudget:
    """A budget's spec. `min_available`, if set, is used in place of `max_unavailable`."""

    name: str
    namespace: str = "default"
    selector: Selector | None
    max_unavailable: NodeCount = NodeCount(1)  # noqa: RUF009 (it is frozen)
    min_available: NodeCount | None = None
    always_allow_unready: bool = False

    def covers(self, shape: PodShape) -> bool:
        return shape.namespace == self.namespace and self.selector is not None and self.selector.matches(shape.labels)


class DisruptionController:
    def __init__(self, clock: VirtualClock, store: ObjectStore, workloads: Workloads) -> None:
        self._store = store
        self._workloads = workloads
        self._pods: dict[PodBudget, dict[str, Pod]] = {}
        self._by_shape: dict[PodShape, list[PodBudget]] = {}
        self._outdated: dict[PodBudget, None] = {}
        self._publish_soon = clock.batched(REACTION_SECONDS, self._publish)
        store.watch(Pod, self._pod_changed)

    def add(self, budget: PodBudget) -> None:
        self._pods[budget] = {pod.key: pod for pod in self._store.view().pods() if budget.covers(pod.shape)}
        self._by_shape.clear()
        self._store.put(self.status(budget))

    def covering(self, pod: Pod) -> list[PodBudget]:
        if pod.shape not in self._by_shape:
            self._by_shape[pod.shape] = [budget for budget in self._pods if budget.covers(pod.shape)]
        return self._by_shape[pod.shape]

    def status(self, budget: PodBudget) -> DisruptionBudget:
        pods = [pod for pod in self._pods[budget].values() if pod.deleted is None]
        owners = {owner.key: owner for pod in pods if (owner := self._workloads.owner_of(pod))}
        unowned = sum(self._workloads.owner_of(pod) is None for pod in pods)
        expected = unowned + sum(map(self._workloads.replicas, owners.values()))
        healthy = sum(pod.ready for pod in pods)
        if budget.min_available is None:
            desired = max(expected - budget.max_unavailable.of(expected), 0)
        else:
            desired = budget.min_available.of(expected)
        return DisruptionBudget(
            namespace=budget.namespace,
            name=budget.name,
            selector=budget.selector,
            allowed=max(healthy - desired, 0),
            unready_may_go=budget.always_allow_unready or healthy >= desired > 0,
            keeps_one=budget.min_available == NodeCount(1),
        )

    def evict(self, pod: Pod, grace_seconds: float) -> Eviction:
        if not (current := self._store.current(pod)):
            return Eviction.GONE
        budgets = self.covering(current) if current.running and current.deleted is None else []
        if len(budgets) > 1:
            raise KubeError(f"pod {pod.key} has more than one PodDisruptionBudget", status=500)
        for status in map(self.status, budgets):
            if not status.allowed and (current.ready or not status.unready_may_go):
                return Eviction.BLOCKED
        self._store.delete_pod(current, grace_seconds)
        return Eviction.STARTED

    def _pod_changed(self, old: Pod | None, new: Pod | None) -> None:
        if not (pod := new or old):
            return
        for budget in self.covering(pod):
            if new:
                self._pods[budget][pod.key] = pod
            else:
                del self._pods[budget][pod.key]
            self._outdated[budget] = None
            self._publish_soon()

    def _publish(self) -> None:
        budgets, self._outdated = self._outdated, {}
        for budget in budgets:
            self._store.put(self.status(budget))
