"""Which nodes may be considered for removal, and what keeps each of the others."""

from dataclasses import dataclass

from trimtab.clusterstate.readiness import NodeState, gpus
from trimtab.clusterstate.state import GroupState
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import Cause, Kept, Removal
from trimtab.model.policy import Consolidation, Policy, Reason
from trimtab.model.quantity import CPU, MEMORY
from trimtab.model.times import format_duration
from trimtab.planning.disruption.cost import disruption_cost, utilization
from trimtab.planning.disruption.limits import DisruptionLimits
from trimtab.planning.disruption.losses import Losses
from trimtab.planning.drainability.blockers import Blockers, must_move
from trimtab.planning.planned_cluster import PlannedCluster


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate:
    node: Node
    row: int
    group: GroupState
    policy: Policy | None
    reason: Reason
    detail: str
    movers: tuple[Pod, ...]
    price: float
    disruption_cost: float

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def must_go(self) -> bool:
        return self.reason in (Reason.DRIFTED, Reason.EXPIRED)

    @property
    def is_consolidated(self) -> bool:
        """Whether its policy, rather than Cluster Autoscaler's rules, decides."""
        return bool(self.policy and self.policy.consolidation) and self.reason is not Reason.UNREADY

    def removal(self, hourly_saving: float) -> Removal:
        return Removal(
            name=self.name,
            group=self.group.name,
            reason=self.reason,
            detail=self.detail,
            hourly_price=self.price,
            hourly_saving=hourly_saving,
            disruption_cost=self.disruption_cost,
            pods=self.movers,
            force_after=self.policy.termination_grace_period if self.policy and self.must_go else None,
        )


class Eligibility:
    """`expecting` are the rows that pods are on their way to."""

    def __init__(self, cluster: PlannedCluster, limits: DisruptionLimits, expecting: set[int]) -> None:
        self._cluster, self._cluster_state, self._settings = cluster, cluster.state, cluster.settings
        self._limits, self._expecting = limits, expecting
        self.blockers = Blockers(cluster.observed, cluster.settings, cluster.state.clock)
        self._losses = Losses(cluster)

    def examine(self, node: Node) -> Candidate | Kept:
        group = self._cluster_state.group_of(node.name)
        if group is None:
            return Kept(Cause.UNMANAGED, "it belongs to no node group")
        if kept := self._by_its_state(node, group) or self._by_its_group(group) or by_annotations(node):
            return kept
        policy, pods = self._limits.policies[group.name], self._cluster.observed.load(node.name).pods
        reason, detail = self._why_it_must_go(node, group, policy)
        if reason is None:
            busy, detail = self._too_busy(node, group, policy)
            if busy:
                return busy
        overrides = reason is not None and policy is not None and policy.termination_grace_period is not None
        by_pods = self.blockers.first_unmodelled(pods) if overrides else self.blockers.first(pods)
        if blocked := by_pods or self._losses.first(node, pods, forced=overrides):
            return blocked
        movers = tuple(pod for pod in pods if must_move(pod, self._settings))
        if reason is None:
            unready = self._cluster_state.states[node.name] is NodeState.UNREADY
            reason = Reason.UNREADY if unready else Reason.UNDERUTILIZED if movers else Reason.EMPTY
            detail = "it is not ready" if unready else detail if movers else "it has no pods to move"
        if reason is Reason.UNDERUTILIZED and policy and policy.consolidation is Consolidation.WHEN_EMPTY:
            return Kept(Cause.BUSY, "it has pods, and its policy is WhenEmpty")
        self._losses.allow_for(movers)
        expire_after = policy.expire_after if policy else float("inf")
        return Candidate(
            node=node,
            row=self._cluster.layout.rows[node.name],
            group=group,
            policy=policy,
            reason=reason,
            detail=detail,
            movers=movers,
            price=self._cluster_state.prices[node.name],
            disruption_cost=disruption_cost(node, movers, expire_after, self._cluster_state.clock.now),
        )

    def _by_its_state(self, node: Node, group: GroupState) -> Kept | None:
        state, row, history = (
            self._cluster_state.states[node.name],
            self._cluster.layout.rows[node.name],
            self._cluster_state.history,
        )
        if state is NodeState.LEAVING:
            return Kept(Cause.LEAVING, "it is already being removed")
        if row in self._cluster.arriving:
            return Kept(Cause.STARTING, "it is still starting")
        if state is NodeState.SUSPENDED:
            return Kept(Cause.STOPPED, "it is suspended")
        if state is NodeState.UNREADY and not self._settings.scale_down_unready_enabled:
            return Kept(Cause.STOPPED, "it is not ready, and --scale-down-unready-enabled is false")
        if row in self._expecting:
            return Kept(Cause.BUSY, "pods are on their way to it")
        if protected := self._cluster_state.members[node.name].instance.protected:
            return Kept(Cause.GROUP, protected, f"Protection in group {group.name}", "lift the instances' protection")
        retry_at = history.timers.retry_removal_at.get(node.name, 0) if history.timers else 0
        if self._cluster_state.clock.before(retry_at):
            return Kept(Cause.WAITING, "the last attempt to remove it failed", until=retry_at)
        return None

    def _by_its_group(self, group: GroupState) -> Kept | None:
        listed, cluster_state = group.group.listed, self._cluster_state
        if not self._settings.scale_down_enabled:
            return Kept(Cause.STOPPED, "--scale-down-enabled is false", "--scale-down-enabled=false", "drop the flag")
        if not cluster_state.healthy:
            return Kept(Cause.STOPPED, f"the cluster is unhealthy: {cluster_state.counts.unready} nodes are not ready")
        if listed.unknown:
            return Kept(Cause.GROUP, f"the state of group {group.name} is unknown: {listed.unknown}")
        if listed.rollout:
            return Kept(Cause.GROUP, f"group {group.name} is in a rollout: {listed.rollout}")
        if listed.cannot_shrink:
            return Kept(Cause.GROUP, f"group {group.name} only grows: {listed.cannot_shrink}", f"Group {group.name}")
        return None

    def _why_it_must_go(self, node: Node, group: GroupState, policy: Policy | None) -> tuple[Reason | None, str]:
        """While a budget of zero freezes one reason, the node is judged as if that reason did not exist."""
        if policy is None or self._cluster_state.states[node.name] is not NodeState.READY:
            return None, ""
        expired = not self._cluster_state.clock.before(node.created + policy.expire_after)
        if expired and not self._limits.is_frozen(group, Reason.EXPIRED):
            return Reason.EXPIRED, f"it is older than {format_duration(policy.expire_after)}"
        drift = self._cluster_state.members[node.name].instance.drift
        if drift and policy.replaces_drifted and not self._limits.is_frozen(group, Reason.DRIFTED):
            return Reason.DRIFTED, drift
        return None, ""

    def _too_busy(self, node: Node, group: GroupState, policy: Policy | None) -> tuple[Kept | None, str]:
        settings, options = self._settings, group.group.options
        if devices := gpus(node):
            own, default = options.gpu_utilization_threshold, settings.scale_down_gpu_utilization_threshold
        else:
            own, default = options.utilization_threshold, settings.scale_down_utilization_threshold
        ignore_daemons = options.ignore_daemonsets_utilization
        load = self._cluster.observed.load(node.name)
        used = utilization(
            node,
            load,
            devices or (CPU, MEMORY),
            settings,
            self._cluster_state.clock.now,
            ignore_daemons=settings.ignore_daemonsets_utilization if ignore_daemons is None else ignore_daemons,
        )
        detail = f"{used:.0%} of it is requested"
        by_cost = policy and policy.consolidation and self._cluster_state.states[node.name] is not NodeState.UNREADY
        threshold = own if own is not None else None if by_cost else default
        if threshold is None:
            return None, f"its pods cost less elsewhere; {detail}"
        if used <= threshold:
            return None, detail
        return Kept(Cause.BUSY, f"{detail}, above the threshold of {threshold:.0%}"), detail


def by_annotations(node: Node) -> Kept | None:
    for key in (marks.SCALE_DOWN_DISABLED, marks.DO_NOT_DISRUPT):
        if node.annotations.get(key) == "true":
            return Kept(Cause.ANNOTATION, f"it is annotated {key}", f"The node annotation {key}", "remove it")
    return None
