"""The metrics that describe the latest decision. They are worked out when scraped, so the loop pays nothing."""

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from prometheus_client.metrics_core import GaugeMetricFamily, Metric, UnknownMetricFamily

from trimtab.model.notices import NoticeKind
from trimtab.model.plan import Cause, Plan
from trimtab.model.policy import Reason
from trimtab.model.quantity import CPU, MEMORY
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot

CA = "cluster_autoscaler_"


def gauge(name: str, help: str, values: float | Mapping[Any, float], *labels: str) -> Metric:
    """`values` is a number, or numbers by the value of one label, or by tuples of the values of several."""
    # Prometheus keeps `_count` for histograms. Cluster Autoscaler's names with it pass its linter only if untyped.
    family = (UnknownMetricFamily if name.endswith("_count") else GaugeMetricFamily)(name, help, labels=labels)
    for key, value in (values if isinstance(values, Mapping) else {(): values}).items():
        family.add_metric([str(part) for part in (key if isinstance(key, tuple) else (key,))], value)
    return family


def cluster_gauges(snapshot: Snapshot, plan: Plan, settings: Settings) -> Iterator[Metric]:
    counts = plan.counts
    states = {
        "ready": counts.ready,
        "unready": counts.unready,
        "notStarted": counts.not_started,
        "suspended": counts.suspended,
        "unregistered": counts.unregistered,
        "longUnregistered": counts.long_unregistered,
    }
    waiting = [pod for pod in snapshot.cluster.unbound.values() if not pod.gated and pod.deleted is None]
    tried = sum(pod.unschedulable for pod in waiting)
    pods = {"unschedulable": tried, "scheduler_unprocessed": len(waiting) - tried}
    nodes = snapshot.cluster.nodes.values()
    cores, memory = (sum(node.capacity.get(resource, 0) for node in nodes) for resource in (CPU, MEMORY))
    unremovable = _tally((kept.cause for name, kept in plan.kept.items() if name not in plan.unneeded), Cause)
    yield gauge(f"{CA}cluster_safe_to_autoscale", "1 unless too many nodes are unready.", plan.healthy)
    yield gauge(f"{CA}nodes_count", "Nodes, by state.", states, "state")
    made = sum(group.listed.made is not None for group in snapshot.groups)
    groups = {"autoscaled": len(snapshot.groups) - made, "autoprovisioned": made}
    yield gauge(f"{CA}node_groups_count", "Managed groups.", groups, "node_group_type")
    yield gauge(f"{CA}unschedulable_pods_count", "Pods that have no node.", pods, "type")
    yield gauge(f"{CA}max_nodes_count", "The most nodes that the cluster may have.", _most_nodes(snapshot, settings))
    yield gauge(f"{CA}cluster_cpu_current_cores", "The CPUs of all nodes.", cores / 1000)
    yield gauge(f"{CA}cluster_memory_current_bytes", "The memory of all nodes.", memory)
    yield gauge(f"{CA}cpu_limits_cores", "As --cores-total.", _limits(settings.cores_total, 1000), "direction")
    yield gauge(f"{CA}memory_limits_bytes", "As --memory-total.", _limits(settings.memory_total, 1), "direction")
    yield gauge(f"{CA}unneeded_nodes_count", "Nodes that will go once waits and budgets allow.", len(plan.unneeded))
    yield gauge(f"{CA}unremovable_nodes_count", "Nodes that are needed, by reason.", unremovable, "reason")
    yield gauge(f"{CA}scale_down_in_cooldown", "1 while a cool-down stops removals.", plan.in_cooldown)


def group_gauges(snapshot: Snapshot, plan: Plan) -> Iterator[Metric]:
    listed = [group.listed for group in snapshot.groups]
    healthy = {name: status.healthy for name, status in plan.groups.items()}
    backoffs = {
        (name, status.backoff.code if status.backoff else ""): status.backoff is not None
        for name, status in plan.groups.items()
    }
    costs = {name: status.cost_before for name, status in plan.groups.items()}
    label = "node_group"
    yield gauge(f"{CA}node_group_min_count", "A group's minimum size.", {g.name: g.min_size for g in listed}, label)
    yield gauge(f"{CA}node_group_max_count", "A group's maximum size.", {g.name: g.max_size for g in listed}, label)
    yield gauge(f"{CA}node_group_target_count", "A group's target size.", {g.name: g.target for g in listed}, label)
    yield gauge(f"{CA}node_group_healthiness", "1 unless too many of a group's nodes are unready.", healthy, label)
    yield gauge(f"{CA}node_group_backoff_status", "1 while a group is backed off.", backoffs, label, "reason")
    yield gauge("trimtab_group_hourly_cost_dollars", "What a group's nodes cost.", costs, label)


def plan_gauges(snapshot: Snapshot, plan: Plan) -> Iterator[Metric]:
    kept_cost = dict.fromkeys(Cause, 0.0)
    for name, kept in plan.kept.items():
        kept_cost[kept.cause] += plan.node_prices.get(name, 0.0)
    blockers = _tally((kept.cause for kept in plan.kept.values()), Cause)
    budgets = {(",".join(b.groups), b.reason): math.inf if b.allowed is None else b.allowed for b in plan.budgets}
    additions = _tally((node.reason for node in plan.add), ["PendingPods"])
    removals = _tally((removal.reason for removal in plan.remove), Reason)
    troubled = {
        "unknown": sum(group.listed.unknown is not None for group in snapshot.groups),
        "backedOff": sum(status.backoff is not None for status in plan.groups.values()),
        "unhealthy": sum(not status.healthy for status in plan.groups.values()),
    }
    notices = _tally((notice.kind for each in plan.notices.values() for notice in each), NoticeKind)
    unrepaired = sum(status.repair_stopped is not None for status in plan.groups.values())
    stopped = snapshot.history.removals_stopped is not None
    yield gauge("trimtab_hourly_cost_dollars", "What the managed nodes cost.", plan.cost_before)
    yield gauge("trimtab_planned_hourly_cost_dollars", "What they would cost after the plan.", plan.cost_after)
    yield gauge("trimtab_planned_hourly_saving_dollars", "What the plan's removals save.", hourly_saving(plan))
    yield gauge("trimtab_planned_additions", "Nodes that the plan adds.", additions, "reason")
    yield gauge("trimtab_planned_removals", "Nodes that the plan removes.", removals, "reason")
    yield gauge("trimtab_unplaceable_pods", "Pending pods that no new node can help.", len(plan.unschedulable))
    yield gauge("trimtab_kept_nodes", "Nodes that stay, by what keeps them.", blockers, "blocker")
    yield gauge("trimtab_kept_hourly_cost_dollars", "What those nodes cost.", kept_cost, "blocker")
    yield gauge("trimtab_budget_allowed_nodes", "Removals that may start now.", budgets, "groups", "reason")
    yield gauge("trimtab_troubled_groups", "Groups that cannot grow just now.", troubled, "state")
    yield gauge("trimtab_nodes_with_notices", "Nodes under a notice, or in ill health.", notices, "kind")
    yield gauge("trimtab_repair_stopped_groups", "Groups with too many unhealthy nodes to repair any.", unrepaired)
    largest = max((pool.share for pool in plan.spot_pools), default=0)
    yield gauge("trimtab_largest_spot_pool_ratio", "The largest share of spot CPUs that one pool has.", largest)
    yield gauge("trimtab_spot_pools", "The spot pools that groups can buy from.", len(plan.spot_pools))
    avoided = sum(pool.avoided is not None for pool in plan.spot_pools)
    yield gauge("trimtab_avoided_spot_pools", "Spot pools that have lately run short.", avoided)
    yield gauge("trimtab_removals_stopped", "1 while the pause switch or a stale cache stops removals.", stopped)


def hourly_saving(plan: Plan) -> float:
    return max(sum(removal.hourly_saving for removal in plan.remove), 0.0)


def _tally(found: Iterable[str], always: Iterable[str]) -> dict[str, int]:
    """With zeros, so that a series does not vanish from a graph."""
    return {**dict.fromkeys(always, 0), **Counter(found)}


def _most_nodes(snapshot: Snapshot, settings: Settings) -> int:
    in_groups = sum(group.listed.max_size for group in snapshot.groups if not group.listed.made)
    return min(in_groups, settings.max_nodes_total or in_groups)


def _limits(bounds: tuple[int, int], unit: int) -> dict[str, float]:
    return {"minimum": bounds[0] / unit, "maximum": bounds[1] / unit}
