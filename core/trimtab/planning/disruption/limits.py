"""How many removals may start: disruption budgets, Cluster Autoscaler's parallelism, and minimum sizes."""

import copy
import math
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from functools import cache

from trimtab.clusterstate.readiness import NodeState
from trimtab.clusterstate.state import GroupState
from trimtab.model.cluster.marks import REMOVAL
from trimtab.model.cluster.nodes import Node
from trimtab.model.groups import InstanceState
from trimtab.model.plan import BudgetStatus, Cause, Kept
from trimtab.model.policy import BUDGETED_REASONS, Policy, Reason
from trimtab.model.quantity import CPU, MEMORY
from trimtab.model.snapshot import Disruption
from trimtab.planning.disruption.budgets import budget_status, freezes_soon, time_held_up
from trimtab.planning.drainability.blockers import must_move
from trimtab.planning.planned_cluster import PlannedCluster

# A replacement takes about this long to boot. One that is ready only after a freeze has begun was bought in vain.
_LEAD_SECONDS = 180


class DisruptionLimits:
    """`set_aside` counts a node against minimum sizes once it is unneeded; `spend` counts it as starting now."""

    def __init__(self, cluster: PlannedCluster) -> None:
        self._cluster_state = cluster_state = cluster.state
        self._settings = cluster.settings
        self.policies = {
            name: cluster.settings.policy_for(state.group.listed.ruled_by)
            for name, state in cluster_state.groups.items()
        }
        self._total, self._disrupting = Counter[Policy](), Counter[Policy]()
        policy_for = cache(cluster.settings.policy_for)
        self._started: dict[Policy, tuple[Disruption, ...]] = {
            policy: tuple(each for each in cluster_state.history.disruptions if policy_for(each.group) == policy)
            for policy in cluster.settings.policies
        }
        self._unready = Counter[Policy]()
        self._removing = self._draining = 0
        self._set_aside = Counter[str]()
        self._spare = Counter({CPU: -cluster.settings.cores_total[0], MEMORY: -cluster.settings.memory_total[0]})
        for node in cluster.observed.nodes.values():
            self._count(node)
        self._statuses: dict[tuple[Policy, Reason], BudgetStatus] = {}
        policies = cluster.settings.policies
        self.in_force = tuple(self._status(policy, reason) for policy in policies for reason in policy.budgeted_reasons)
        for status in self.in_force:
            cluster_state.clock.before(status.next_change or 0)

    def copy(self) -> "DisruptionLimits":
        twin = copy.copy(self)
        for name in ("_disrupting", "_started", "_set_aside", "_spare", "_statuses"):
            setattr(twin, name, getattr(self, name).copy())
        return twin

    def is_frozen(self, group: GroupState, reason: Reason) -> bool:
        policy = self.policies[group.name]
        return policy is not None and self._status(policy, reason).limit == 0

    def at_once(self, group: GroupState, reason: Reason) -> float:
        """How many nodes its budgets let go together, however many are going now."""
        policy = self.policies[group.name]
        limit = self._status(policy, reason).limit if policy else None
        return math.inf if limit is None else limit

    def held_up(self, groups: Iterable[GroupState], reason: Reason) -> float:
        """How long the budgets would keep these groups' nodes waiting, one for each time that a group is given."""
        counts = Counter(policy for group in groups if (policy := self.policies[group.name]))
        # A turn is a boot and a drain.
        now, step = self._cluster_state.clock.now, 2 * _LEAD_SECONDS
        waits = (
            time_held_up(each, reason, count, total=self._total[each], started=self._started[each], now=now, step=step)
            for each, count in counts.items()
        )
        return max(waits, default=0)

    def left_for(self, started: Collection[str], policy: Policy, reason: Reason) -> int | None:
        """How many of these removals may go on. Others that began since, under another reason's budget, stop none."""
        cluster_state = self._cluster_state
        others = sum(
            (cluster_state.states[name] is NodeState.UNREADY and reason is not Reason.UNHEALTHY)
            or cluster_state.history.departing.get(name) is reason
            for name, (group, _) in cluster_state.members.items()
            if name not in started and self.policies[group.name] == policy
        )
        total, now = self._total[policy], cluster_state.clock.now
        return budget_status(policy, reason, total=total, disrupting=others, started=(), now=now).allowed

    def size_of(self, group: GroupState) -> int:
        return group.size - self._set_aside[group.name]

    def below_minimum(self, node: Node, group: GroupState) -> Kept | None:
        waived = self._cluster_state.snapshot.supposing.waived
        return next((kept for kept in self._minimums(node, group) if kept.obstacle not in waived), None)

    def _minimums(self, node: Node, group: GroupState) -> Iterator[Kept]:
        least, fix = group.group.listed.min_size, "if it is not there for surges or for failures, lower it"
        if self.size_of(group) <= least:
            message = f"group {group.name} is at its minimum size of {least}"
            yield Kept(Cause.MIN_SIZE, message, f"The minimum size of group {group.name}", fix)
        for resource, flag in ((CPU, "--cores-total"), (MEMORY, "--memory-total")):
            if _size(node, resource) > self._spare[resource]:
                yield Kept(Cause.CLUSTER_MINIMUM, f"the cluster would fall below {flag}", flag, fix)

    def set_aside(self, node: Node, group: GroupState) -> None:
        self._set_aside[group.name] += 1
        self._spare.subtract({resource: _size(node, resource) for resource in (CPU, MEMORY)})

    def refusal(self, group: GroupState, reason: Reason, *, drains: bool) -> Kept | None:
        if stopped := self._cluster_state.history.removals_stopped:
            return Kept(Cause.STOPPED, stopped)
        policy, settings = self.policies[group.name], self._settings
        if policy and reason in BUDGETED_REASONS:
            status = self._status(policy, reason)
            if status.allowed == 0:
                message = f"no more nodes may go as {reason} just now ({status.source})"
                subject = f"The disruption budget for {reason} nodes"
                return Kept(Cause.BUDGET, message, subject, "wait for their turn, or raise it", status.next_change)
            if drains and status.next_change and self._is_too_late(policy, reason):
                return Kept(Cause.WAITING, f"the budget for {reason} nodes is about to fall to zero")
        elif self._removing >= settings.max_scale_down_parallelism:
            return _waits_under(f"--max-scale-down-parallelism={settings.max_scale_down_parallelism}")
        elif drains and self._draining >= settings.max_drain_parallelism:
            return _waits_under(f"--max-drain-parallelism={settings.max_drain_parallelism}")
        return None

    def spend(self, group: GroupState, reason: Reason, *, drains: bool) -> None:
        policy = self.policies[group.name]
        if policy and reason in BUDGETED_REASONS:
            self._disrupting[policy] += 1
            self._started[policy] += (Disruption(self._cluster_state.clock.now, group.name, reason),)
            self._statuses = {key: status for key, status in self._statuses.items() if key[0] != policy}
        else:
            self._removing += 1
            self._draining += drains

    def _is_too_late(self, policy: Policy, reason: Reason) -> bool:
        """Only the loop looks ahead. A plan applies the budgets in force."""
        state = self._cluster_state
        return state.history.timers is not None and freezes_soon(policy, reason, state.clock.now, _LEAD_SECONDS)

    def _count(self, node: Node) -> None:
        cluster_state = self._cluster_state
        state, member = cluster_state.states[node.name], cluster_state.members.get(node.name)
        if state is not NodeState.LEAVING:
            self._spare[CPU] += _size(node, CPU)
            self._spare[MEMORY] += _size(node, MEMORY)
        unread = (group.group.listed.unknown for group in cluster_state.groups.values())
        if member is None and REMOVAL in node.annotations and any(unread):
            # It may be in the group that cannot be read, and so under any policy.
            self._disrupting.update(set(self._settings.policies))
        if member is None or state is NodeState.STARTING:
            return
        if member.instance.state is InstanceState.DELETING and node.name not in cluster_state.history.departing:
            return
        policy = self.policies[member.group.name]
        if policy:
            self._total[policy] += 1
            self._disrupting[policy] += state in (NodeState.LEAVING, NodeState.UNREADY)
            self._unready[policy] += state is NodeState.UNREADY
        if state is NodeState.LEAVING and (
            policy is None or cluster_state.history.departing.get(node.name) is Reason.UNREADY
        ):
            self._removing += 1
            pods = cluster_state.cluster.load(node.name).pods
            self._draining += any(must_move(pod, self._settings) or pod.deleted is not None for pod in pods)

    def _status(self, policy: Policy, reason: Reason) -> BudgetStatus:
        if (policy, reason) not in self._statuses:
            # Or the nodes that need repair would use up its budget.
            excused = self._unready[policy] if reason is Reason.UNHEALTHY else 0
            self._statuses[policy, reason] = budget_status(
                policy,
                reason,
                total=self._total[policy],
                disrupting=self._disrupting[policy] - excused,
                started=self._started[policy],
                now=self._cluster_state.clock.now,
            )
        return self._statuses[policy, reason]


def _waits_under(flag: str) -> Kept:
    return Kept(Cause.BUDGET, f"it waits its turn under {flag}", flag, "wait for their turn, or raise it")


def _size(node: Node, resource: str) -> int:
    return (node.capacity or node.allocatable).get(resource, 0)
