"""Which nodes may be considered for removal, and what keeps each of the others."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from msgspec.structs import replace

from trimtab.clusterstate.readiness import NodeState, startup_deadline, unexpected_taints
from trimtab.clusterstate.state import GroupState
from trimtab.clusterstate.templates.next_node import settled_at
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import Node, Taint
from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import Cause, Kept, Removal
from trimtab.model.policy import Consolidation, Policy, Reason
from trimtab.planning.disruption.cost import disruption_cost
from trimtab.planning.disruption.limits import DisruptionLimits
from trimtab.planning.disruption.losses import Losses
from trimtab.planning.disruption.methods import METHODS
from trimtab.planning.disruption.methods.base import Action, ManagedNode, Method
from trimtab.planning.disruption.methods.unneeded import utilization
from trimtab.planning.drainability.blockers import Blockers
from trimtab.planning.planned_cluster import PlannedCluster


@dataclass(frozen=True, eq=False, kw_only=True)
class Candidate:
    node: Node
    row: int
    group: GroupState
    policy: Policy | None
    reason: Reason
    action: Action
    detail: str
    movers: tuple[Pod, ...]
    price: float
    disruption_cost: float
    utilization: float
    # Pods that stand for the room it holds, for buffers or for the next surge.
    placeholders: tuple[Pod, ...] = ()
    # See consolidation/outlook.py: the dollars an hour that moving its pods must save while demand keeps changing.
    moving_cost: float = 0.0
    # What the cheapest room for its pods would cost.
    worth: float = 0.0

    @property
    def name(self) -> str:
        return self.node.name

    @property
    def load(self) -> tuple[Pod, ...]:
        """All that needs room elsewhere if it goes."""
        return self.movers + self.placeholders

    @property
    def must_go(self) -> bool:
        return self.action is Action.REPLACE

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
        self._cluster, self._state, self._settings = cluster, cluster.state, cluster.settings
        self._limits, self._expecting = limits, expecting
        self.blockers = Blockers(cluster.observed, cluster.settings, cluster.state.clock)
        self._losses, self._waived = Losses(cluster), cluster.state.snapshot.supposing.waived

    def examine(self, node: Node) -> Candidate | Kept:
        group = self._state.group_of(node.name)
        if group is None:
            return Kept(Cause.UNMANAGED, "it belongs to no node group")
        policy = self._limits.policies[group.name]
        managed = ManagedNode(node, self._state.states[node.name], group, policy, self._state)
        if kept := self._first(self._by_itself(managed)):
            return self._with_the_others(kept, managed)
        method, detail = self._first_proposal(managed)
        if isinstance(detail, Kept):
            return detail
        if kept := self._first(self._by_its_pods(managed, method)):
            return self._with_the_others(kept, managed)
        if method.action is Action.REPACK and policy and policy.consolidation is Consolidation.WHEN_EMPTY:
            return Kept(Cause.BUSY, "it has pods, and its policy is WhenEmpty")
        self._losses.allow_for(managed.movers)
        expire_after = policy.expire_after if policy else float("inf")
        return Candidate(
            node=node,
            row=self._cluster.layout.rows[node.name],
            group=group,
            policy=policy,
            reason=method.reason,
            action=method.action,
            detail=detail,
            movers=managed.movers,
            placeholders=tuple(self._cluster.buffered.get(self._cluster.layout.rows[node.name], ())),
            price=self._state.prices[node.name],
            disruption_cost=disruption_cost(node, managed.movers, expire_after, self._state.clock.now),
            utilization=utilization(managed),
        )

    def _first(self, obstacles: Iterable[Kept | None]) -> Kept | None:
        return next((kept for kept in obstacles if kept and kept.obstacle not in self._waived), None)

    def _with_the_others(self, first: Kept, managed: ManagedNode) -> Kept:
        if self._state.history.timers or not first.subject:
            return first
        method, _ = self._first_proposal(managed)
        too_few = (
            self._limits.below_minimum(managed.node, managed.group) if method.action is not Action.REPLACE else None
        )
        found = {first.obstacle: first}
        for kept in (*self._by_itself(managed), *self._by_its_pods(managed, method), too_few):
            if kept and kept.obstacle not in self._waived:
                found.setdefault(kept.obstacle, kept)
        return replace(first, also=tuple(found.values())[1:])

    def _by_itself(self, managed: ManagedNode) -> Iterator[Kept | None]:
        yield self._by_its_state(managed.node, managed.group)
        yield self._by_its_group(managed.group)
        yield from _by_each_annotation(managed.node)

    def _by_its_pods(self, managed: ManagedNode, method: Method) -> Iterator[Kept | None]:
        node, policy, pods = managed.node, managed.policy, self._cluster.observed.load(managed.node.name).pods
        forced = method.action is Action.REPLACE and policy is not None and policy.termination_grace_period is not None
        if forced:
            yield self.blockers.first_unmodelled(pods)
        else:
            # With no policy, no node goes that Cluster Autoscaler would keep.
            yield from self.blockers.every(pods, surges=self._losses.will_surge if policy else None)
        yield from self._losses.every(node, pods, method.reason, forced=forced)

    def _by_its_state(self, node: Node, group: GroupState) -> Kept | None:
        state, timers = self._state.states[node.name], self._state.history.timers
        row = self._cluster.layout.rows[node.name]
        if state is NodeState.LEAVING:
            return Kept(Cause.LEAVING, "it is already being removed")
        if row in self._cluster.arriving:
            return Kept(Cause.STARTING, "it is still starting")
        if taint := self._start_up_taint(node, group):
            return Kept(Cause.STARTING, f"it is new, and its taint {taint} may be lifted")
        if state is NodeState.SUSPENDED:
            return Kept(Cause.STOPPED, "it is suspended")
        if state is NodeState.UNREADY and not self._settings.scale_down_unready_enabled:
            return Kept(Cause.STOPPED, "it is not ready, and --scale-down-unready-enabled is false")
        if row in self._expecting:
            return Kept(Cause.BUSY, "pods are on their way to it")
        if protected := self._state.members[node.name].instance.protected:
            fix = "if whoever protected the instances agrees, lift the protection"
            return Kept(Cause.GROUP, protected, f"Protection in group {group.name}", fix)
        retry_at = timers.retry_removal_at.get(node.name, 0) if timers else 0
        if self._state.clock.before(retry_at):
            return Kept(Cause.WAITING, "the last attempt to remove it failed", until=retry_at)
        return None

    def _start_up_taint(self, node: Node, state: GroupState) -> Taint | None:
        group, settings, clock = state.group, self._settings, self._state.clock
        # A group that was inferred from its nodes states whatever taints they have.
        stated = group.estimate.taints if clock.now >= settled_at(node, settings) else ()
        taints = unexpected_taints(node, stated, group, settings)
        if not taints or not all(p.rules.daemon or p.rules.mirror for p in self._cluster.observed.load(node.name).pods):
            return None
        return taints[0] if clock.before(startup_deadline(node, group, settings)) else None

    def _by_its_group(self, group: GroupState) -> Kept | None:
        listed, cluster_state = group.group.listed, self._state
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

    def _first_proposal(self, managed: ManagedNode) -> tuple[Method, str | Kept]:
        for method in METHODS:
            if proposal := method.propose(managed):
                # While a budget of zero freezes a replacement, the node is judged as if that method did not exist.
                replaces = method.action is Action.REPLACE and not isinstance(proposal, Kept)
                if replaces and self._limits.is_frozen(managed.group, method.reason):
                    continue
                return method, proposal
        raise AssertionError("the last method speaks of every node")


def by_annotations(node: Node) -> Kept | None:
    return next(_by_each_annotation(node), None)


def _by_each_annotation(node: Node) -> Iterator[Kept]:
    for key in (marks.SCALE_DOWN_DISABLED, marks.DO_NOT_DISRUPT):
        if node.annotations.get(key) == "true":
            fix = "if the reason for it has passed, remove it"
            yield Kept(Cause.ANNOTATION, f"it is annotated {key}", f"The node annotation {key}", fix)
