"""What the loop learns by watching: when things were first seen or last happened."""

import math
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from msgspec import structs

from trimtab.clusterstate.membership import members
from trimtab.clusterstate.ownership import places
from trimtab.control.context import LoopContext
from trimtab.control.state.demand import DemandTracker
from trimtab.control.state.learning import learn_sizes
from trimtab.control.state.store import StateStore, next_backoff
from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Owner, Pod
from trimtab.model.cluster.view import Cluster, Load
from trimtab.model.groups import Group, InstanceState
from trimtab.model.plan import Cause, Plan, Removal
from trimtab.model.policy import Consolidation, Reason
from trimtab.model.snapshot import Outlay, Request, Timers
from trimtab.model.times import format_time

_CALLED_OFF_SECONDS = 30
_MOST_DOUBLINGS = 4
# A pod that needs a new node this soon after its workload was moved shows that the move saved nothing.
_REGRET_SECONDS = 120
# An outlay that is not paid back is written off after so long, and another may be tried.
_OUTLAY_SECONDS = 24 * 3600
# Their names are stored on the Lease.
_MOST_PAYERS = 120


class _Move(NamedTuple):
    until: float
    group: str
    # What the workload's controller asked for then.
    replicas: int


class TimerTracker:
    def __init__(self, context: LoopContext, store: StateStore) -> None:
        self._context, self._store = context, store
        self._view = Cluster()
        # Each with the name that its policy goes by.
        self._groups: dict[str, str] = {}
        self._matched: tuple[object, object] = (None, None)
        self.last_pod_change = context.now()
        self._pod_changes: dict[str, float] = {}
        self._unneeded_since: dict[str, float] = {}
        self._unregistered_since: dict[str, float] = {}
        self._retry_at: dict[str, float] = {}
        self._failures: dict[str, int] = {}
        self._call_offs: dict[str, int] = {}
        self._removed: dict[str, float] = {}
        self._failed: dict[str, float] = {}
        self._moved: dict[tuple[str, Owner | None], _Move] = {}
        self._demand = DemandTracker()

    def timers(self, signals_seen: Mapping[str, Mapping[str, float]]) -> Timers:
        return Timers(
            signals_seen=signals_seen,
            unneeded_since=dict(self._unneeded_since),
            last_pod_change=dict(self._pod_changes),
            retry_removal_at=dict(self._retry_at),
            unregistered_since=dict(self._unregistered_since),
            launching_since=dict(self._store.state.launching_since),
            last_scale_up=dict(self._store.state.last_scale_up),
            last_removal=dict(self._removed),
            last_removal_failure=dict(self._failed),
            swings=self._demand.swings(),
            outlay=self._store.state.outlay,
        )

    def retry_at(self, node: str) -> float:
        return self._retry_at.get(node, 0)

    def is_long_called_off(self, node: str) -> bool:
        """Whether every attempt to remove it has met an objection, for a quarter of an hour or more."""
        return self._call_offs.get(node, 0) >= _MOST_DOUBLINGS

    def consolidation_stopped(self) -> dict[str, str]:
        state = self._store.state
        rests = dict.fromkeys(self._groups, state.consolidation_backoff) | state.consolidation_backoffs
        return {
            group: f"consolidation and replacement rest until {format_time(rest.until)}: {rest.message}"
            for group, rest in rests.items()
            if rest and self._context.now() < rest.until
        }

    def watch(self, view: Cluster) -> None:
        old, now, self._view = self._view, self._context.now(), view
        if (period := self._shortest_wait()) < math.inf:
            self._demand.watch(view, now, period)
        if view.nodes is not old.nodes:
            # A node's wait starts when it is first seen ready.
            self._pod_changes = {
                name: self._pod_changes.get(name, now) if name in old.nodes and old.nodes[name].ready else now
                for name in view.nodes
            }
        if view.loads is not old.loads:
            for name in self._pod_changes:
                before, after = old.load(name), view.load(name)
                if before is not after and _residents(before) != _residents(after):
                    self._pod_changes[name] = self.last_pod_change = now

    def _shortest_wait(self) -> float:
        settings = self._context.settings
        repacking = (p for p in settings.policies if p.consolidation is Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED)
        return max(min((policy.consolidate_after for policy in repacking), default=math.inf), settings.scan_interval)

    def match(self, groups: Sequence[Group], nodes: Mapping[str, Node]) -> None:
        if self._matched[0] is groups and self._matched[1] is nodes:
            return
        self._matched, now, state = (groups, nodes), self._context.now(), self._store.state
        self._groups, found = {group.name: group.listed.ruled_by for group in groups}, members(groups, nodes)
        registered = {member.instance.id for member in found.values()}
        alive = {g.name: [i.id for i in g.listed.instances if i.state is not InstanceState.DELETING] for g in groups}
        unregistered = (instance for ids in alive.values() for instance in ids if instance not in registered)
        self._unregistered_since = {instance: self._unregistered_since.get(instance, now) for instance in unregistered}
        unfilled = (group.name for group in groups if group.listed.target > len(alive[group.name]))
        if groups:
            state.launching_since = {name: state.launching_since.get(name, now) for name in unfilled}
            state.last_scale_up = {name: at for name, at in state.last_scale_up.items() if name in alive}
            self._note_ownership(groups, {member.group.name for member in found.values()})
        learn_sizes(state.learned_sizes, found, nodes, now)

    def _note_ownership(self, groups: Sequence[Group], with_nodes: set[str]) -> None:
        state, joined, requests = self._store.state, {}, {}
        for group in (each.listed for each in groups):
            name, request = group.name, state.requests.get(group.name)
            if group.unknown and name in state.joined_groups:
                joined[name] = state.joined_groups[name]
            elif name in with_nodes or state.joined_groups.get(name) == group.cluster:
                joined[name] = group.cluster
            elif request:
                # A request that an earlier leader made may not show in the target at once.
                settled = self._context.now() >= request.at + self._context.settings.max_node_provision_time
                count = min(request.count, places(group)) if settled and not group.unknown else request.count
                requests[name] = Request(count=count, at=request.at)
        state.joined_groups = joined
        state.requests = {name: request for name, request in requests.items() if request.count}

    def note_plan(self, plan: Plan) -> None:
        now = self._context.now()
        self._unneeded_since = {name: self._unneeded_since.get(name, plan.now) for name in sorted(plan.unneeded)}
        self._retry_at = {name: at for name, at in self._retry_at.items() if at > now}
        self._failures = {name: count for name, count in self._failures.items() if name in plan.node_prices}
        self._call_offs = {name: count for name, count in self._call_offs.items() if name in plan.node_prices}
        self._moved = {owner: move for owner, move in self._moved.items() if move.until > now}
        outlay = self._store.state.outlay
        if outlay and (now >= outlay.since + _OUTLAY_SECONDS or plan.cost_before < outlay.cost_before - 1e-6):
            self._store.state.outlay = None

    def note_outlay(self, plan: Plan) -> None:
        """If its steps, which are about to start, buy a node ahead of the saving."""
        if not (payers := [name for step in plan.steps for name in step.payers]):
            return
        # Or the end of an earlier removal would pass for the saving.
        leaving = sum(plan.node_prices.get(name, 0) for name, kept in plan.kept.items() if kept.cause is Cause.LEAVING)
        first = self._store.state.outlay or Outlay(since=plan.now, cost_before=plan.cost_before - leaving)
        payers += (name for name in first.payers if name in plan.node_prices and name not in payers)
        self._store.state.outlay = structs.replace(first, payers=tuple(payers[:_MOST_PAYERS]))

    def note_removal(self, removal: Removal, *, failed: bool, called_off: bool) -> None:
        now, settings = self._context.now(), self._context.settings
        if not called_off:
            self.note_moves(removal)
            self._call_offs.pop(removal.name, None)
        if failed:
            self._failed[removal.group] = now
            doublings = self._failures[removal.name] = min(self._failures.get(removal.name, -1) + 1, _MOST_DOUBLINGS)
            self._retry_at[removal.name] = now + settings.unremovable_node_recheck_timeout * 2**doublings
        elif called_off:
            doublings = self._call_offs[removal.name] = min(self._call_offs.get(removal.name, -1) + 1, _MOST_DOUBLINGS)
            self._retry_at[removal.name] = now + _CALLED_OFF_SECONDS * 2**doublings
        else:
            self._removed[removal.group] = now

    def note_moves(self, removal: Removal) -> None:
        for pod in removal.pods if removal.reason is Reason.UNDERUTILIZED else ():
            move = _Move(self._context.now() + _REGRET_SECONDS, removal.group, self._replicas(pod))
            self._moved[pod.namespace, pod.rules.owner] = move

    def note_purchase_for(self, pods: Iterable[Pod]) -> None:
        for pod in pods:
            move = self._moved.get((pod.namespace, pod.rules.owner))
            # A workload that has grown since might have needed the node anyway.
            if move and self._replicas(pod) <= move.replicas:
                self.rest_consolidation(move.group, f"after the last moves, pod {pod.key} needed a new node")

    def rest_consolidation(self, group: str, message: str) -> None:
        """At first for no longer than the group's nodes wait anyway, since that is the pace that its user chose."""
        if group in self.consolidation_stopped():
            return
        settings, rests = self._context.settings, self._store.state.consolidation_backoffs
        if (policy := settings.policy_for(self._groups.get(group, group))) and policy.consolidation:
            first = min(
                max(policy.consolidate_after, settings.scan_interval), settings.initial_node_group_backoff_duration
            )
            settings = replace(settings, initial_node_group_backoff_duration=first)
        rests[group] = next_backoff(rests.get(group), self._context.now(), settings, message)

    def _replicas(self, pod: Pod) -> int:
        controller = self._view.controller_of(pod)
        return (controller.replicas or 0) if controller else 0


def _residents(load: Load) -> list[str]:
    """Jobs count only where they are alone, or a CronJob would keep the emptiest node waiting for ever."""
    pods = [pod for pod in load.pods if pod.deleted is None and not (pod.rules.daemon or pod.rules.mirror)]
    return [pod.uid for pod in pods if not pod.is_of_job] or [pod.uid for pod in pods]
