"""Pods that keep their node, by Cluster Autoscaler's rules and Karpenter's annotation."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import cached_property

from trimtab.clusterstate.state import DecisionTime
from trimtab.model.cluster.devices import DeviceId
from trimtab.model.cluster.objects import DisruptionBudget
from trimtab.model.cluster.pods import Pod, PodShape, PodTerm
from trimtab.model.cluster.view import Cluster
from trimtab.model.plan import Cause, Kept
from trimtab.model.settings import Settings
from trimtab.model.times import format_time
from trimtab.planning.drainability.owners import (
    KNOWN_CONTROLLERS,
    SAFE_TO_EVICT,
    SET_APART,
    minding_its_operator,
    not_replaced,
)
from trimtab.scheduling.census import TermIndex
from trimtab.scheduling.devices.needs import devices_of, unmodelled_devices, why_unmodelled

_GRACE_MARGIN = 30


def must_move(pod: Pod, settings: Settings) -> bool:
    """Whether the pod needs a place elsewhere if its node goes."""
    if pod.rules.daemon or pod.rules.mirror or pod.deleted is not None:
        return False
    return pod.shape.priority >= settings.expendable_pods_priority_cutoff


def is_long_terminating(pod: Pod, now: float) -> bool:
    return pod.deleted is not None and now > pod.deleted + pod.rules.grace_seconds + _GRACE_MARGIN


def opts_out(pod: Pod, settings: Settings, now: float) -> str | None:
    """Whether an annotation forbids evicting the pod at this moment."""
    rules = pod.rules
    by_karpenter = rules.do_not_disrupt and (pod.started is None or now < pod.started + rules.do_not_disrupt)
    by_autoscaler = rules.safe_to_evict in ("false", "on-completion") and must_move(pod, settings)
    return "it has opted out of eviction" if by_karpenter or by_autoscaler else None


class Blockers:
    def __init__(self, cluster: Cluster, settings: Settings, clock: DecisionTime) -> None:
        self._cluster, self._settings, self._clock = cluster, settings, clock
        self._index = TermIndex(cluster)
        self._by_term: dict[PodTerm, list[DisruptionBudget]] = defaultdict(list)
        self._by_shape: dict[PodShape, list[DisruptionBudget]] = {}
        self._is_whole: dict[str, bool] = {}
        for budget in cluster.disruption_budgets.values():
            term = PodTerm("", budget.selector, (budget.namespace,))
            self._index.add(term)
            self._by_term[term].append(budget)

    def first(self, pods: Sequence[Pod], *, budgets: bool = True) -> Kept | None:
        return next(self.every(pods, budgets=budgets), None)

    def every(
        self, pods: Sequence[Pod], *, budgets: bool = True, surges: Callable[[Pod], bool] | None = None
    ) -> Iterator[Kept]:
        """What keeps a node with these pods. Without `budgets`, a budget that is merely spent for now does not.

        Nor does `minAvailable: 1`, for a pod that `surges`.
        """
        for pod in (pod for pod in pods if pod.deleted is None):
            met = surges and any(budget.keeps_one for budget in self.budgets_of(pod)) and surges(pod)
            for kept in filter(None, self._of_pod(pod, budgets and not met)):
                yield minding_its_operator(pod, kept)
        if budgets:
            yield from self._by_expendable_pods(pods)

    def first_unmodelled(self, pods: Iterable[Pod]) -> Kept | None:
        """The one of these rules that a terminationGracePeriod does not override."""
        return next(filter(None, (self._unmodelled(pod) for pod in pods if must_move(pod, self._settings))), None)

    def budgets_of(self, pod: Pod) -> list[DisruptionBudget]:
        """Those that evicting the pod would draw on."""
        if pod.shape not in self._by_shape:
            found = (budget for term in self._index.selecting(pod.shape) for budget in self._by_term[term])
            self._by_shape[pod.shape] = sorted(found, key=lambda budget: budget.name)
        return self._by_shape[pod.shape] if pod.running else []

    def _by_expendable_pods(self, pods: Iterable[Pod]) -> Iterator[Kept]:
        """No room is planned for them, so a budget that they use up may never recover, and the drain would stick."""
        drawn = Counter[str]()
        for pod in pods:
            if pod.shape.priority >= self._settings.expendable_pods_priority_cutoff or pod.rules.daemon:
                continue
            for budget in self.budgets_of(pod) if pod.ready and pod.deleted is None else ():
                drawn[budget.key] += 1
                if drawn[budget.key] > budget.allowed:
                    subject = f"PodDisruptionBudget {budget.key}"
                    message = f"{subject} allows fewer disruptions than the node has expendable pods under it"
                    yield Kept(Cause.PDB, message, subject, "raise the pods' priority, so that room is kept for them")

    def _opted_out(self, pod: Pod) -> Kept | None:
        if not pod.rules.do_not_disrupt:
            return None
        until = None if pod.started is None else pod.started + pod.rules.do_not_disrupt
        if until is not None and not self._clock.before(until):
            return None
        until = None if until == float("inf") else until
        message = f"pod {pod.key} is annotated karpenter.sh/do-not-disrupt" + (
            f" until {format_time(until)}" if until else ""
        )
        return Kept(Cause.POD_ANNOTATION, message, pod.workload, _unannotate("karpenter.sh/do-not-disrupt"), until)

    def _of_pod(self, pod: Pod, budgets: bool) -> Iterator[Kept | None]:
        yield self._opted_out(pod)
        if pod.rules.daemon or pod.rules.mirror:
            return
        if must_move(pod, self._settings):
            yield self._unmodelled(pod)
            yield self._orphaned(pod)
            yield not_replaced(pod, self._cluster)
            yield from self._by_its_rules(pod)
        # Even an expendable pod is evicted, and the API server would refuse that.
        yield from self._by_its_budgets(pod, budgets)

    def _unmodelled(self, pod: Pod) -> Kept | None:
        controller = self._cluster.controller_of(pod)
        if unmodelled := why_unmodelled(pod, self._cluster) or (pod.shape.device_claims and self._by_its_devices(pod)):
            what = f"pod {pod.key} {unmodelled}"
        elif controller and controller.template and controller.template.unmodelled:
            what = f"the replacement for pod {pod.key} {controller.template.unmodelled}"
        else:
            return None
        message = f"{what}, so trimtab cannot tell where else it would run"
        return Kept(Cause.UNMODELLED, message, pod.workload, SET_APART)

    def _by_its_devices(self, pod: Pod) -> str | None:
        reasons = (self._unmodelled_devices.get(device) for device in devices_of(pod, self._cluster))
        return next((f"has a device that {reason}" for reason in reasons if reason), None)

    @cached_property
    def _unmodelled_devices(self) -> dict[DeviceId, str]:
        return unmodelled_devices(self._cluster)

    def _orphaned(self, pod: Pod) -> Kept | None:
        owner, settings = pod.rules.owner, self._settings
        if not (owner and settings.skip_nodes_with_custom_controller_pods and owner.kind in KNOWN_CONTROLLERS):
            return None
        controller = self._cluster.controller_of(pod)
        if controller is None and owner.kind not in self._cluster.unseen_kinds:
            message = f"pod {pod.key} belongs to {owner.kind} {owner.name}, which does not exist"
            return Kept(
                Cause.NO_CONTROLLER, message, pod.workload, "if nothing needs them, delete the pods that it left behind"
            )
        replicas = controller.replicas if controller and owner.kind in KNOWN_CONTROLLERS[:2] else None
        if replicas is not None and replicas < settings.min_replica_count:
            message = f"{pod.workload} has {replicas} replicas, fewer than --min-replica-count"
            return Kept(Cause.NO_CONTROLLER, message, pod.workload, "add replicas, or lower --min-replica-count")
        return None

    def _by_its_rules(self, pod: Pod) -> Iterator[Kept]:
        rules, settings = pod.rules, self._settings
        if rules.safe_to_evict == "true":
            return
        if rules.safe_to_evict in ("false", "on-completion"):
            message = f"pod {pod.key} is annotated safe-to-evict: {rules.safe_to_evict}"
            yield Kept(Cause.POD_ANNOTATION, message, pod.workload, _unannotate(SAFE_TO_EVICT))
        if rules.owner is None:
            message = f"pod {pod.key} has no controller to replace it"
            yield Kept(Cause.NO_CONTROLLER, message, pod.workload, "run it from a controller")
        elif rules.owner.kind not in KNOWN_CONTROLLERS and settings.skip_nodes_with_custom_controller_pods:
            message = f"pod {pod.key} belongs to a custom controller ({rules.owner.kind})"
            yield Kept(Cause.NO_CONTROLLER, message, pod.workload)
        if pod.namespace == "kube-system" and settings.skip_nodes_with_system_pods and not self.budgets_of(pod):
            until = pod.created + settings.blocking_system_pod_distruption_timeout
            if not self._clock.before(until):
                return
            message = f"pod {pod.key} is a system pod with no PodDisruptionBudget"
            fix = "give it a PodDisruptionBudget that keeps enough of it running"
            yield Kept(Cause.SYSTEM_POD, message, pod.workload, fix, until)
        if rules.local_volumes and settings.skip_nodes_with_local_storage:
            volumes = ",".join(rules.local_volumes)
            fix = (
                "if that is scratch data, which no other pod depends on, annotate its pods "
                f'{SAFE_TO_EVICT}-local-volumes: "{volumes}"'
            )
            yield Kept(Cause.LOCAL_STORAGE, f"pod {pod.key} has local storage ({volumes})", pod.workload, fix)

    def _by_its_budgets(self, pod: Pod, spent_blocks: bool) -> Iterator[Kept]:
        """The API server enforces budgets whatever a pod's annotations say, so a drain against one is never begun."""
        budgets = self.budgets_of(pod)
        if len(budgets) > 1:
            subject = f"PodDisruptionBudgets {' and '.join(budget.key for budget in budgets)}"
            message = f"{subject} all cover pod {pod.key}, and the Eviction API refuses such a pod"
            yield Kept(Cause.PDB, message, subject, "change their selectors so that only the strictest covers each pod")
        for budget in budgets if spent_blocks else ():
            if budget.allowed < 1 and (pod.ready or not budget.unready_may_go):
                subject = f"PodDisruptionBudget {budget.key}"
                yield Kept(Cause.PDB, f"{subject} allows no disruption", subject, self._fix_for_budget(pod))

    def _fix_for_budget(self, pod: Pod) -> str:
        """A budget that unready pods have spent is doing its job."""
        if pod.workload not in self._is_whole:
            self._is_whole[pod.workload] = all(each.ready for each in self._cluster.replicas.get(pod.workload, [pod]))
        if self._is_whole[pod.workload]:
            return "if it can spare a replica, or can be given one more, let the budget allow one disruption"
        return f"get the pods of {pod.workload} ready again"


def _unannotate(key: str) -> str:
    return f"if it can bear a restart, remove the annotation {key}; otherwise {SET_APART}"
