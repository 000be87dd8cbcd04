"""A plan for scripts. Fields may be added from release to release, but none is changed or taken away."""

import json
import math
from collections.abc import Mapping
from dataclasses import asdict
from typing import Any

from trimtab.model.cluster.nodes import INSTANCE_TYPE, ZONE
from trimtab.model.notices import Notice
from trimtab.model.plan import BudgetStatus, Cleanup, NewNode, Removal
from trimtab.model.quantity import CPU, MEMORY, MIB, total
from trimtab.model.times import format_time
from trimtab.report.plan.batches import json_rows
from trimtab.report.plan.blockers import Blocker
from trimtab.report.plan.findings import Addition, Findings, GroupChange
from trimtab.report.plan.ladder import ladder_json
from trimtab.report.plan.spot import pool_json

VERSION = 1
Json = dict[str, Any]


def plan_json(findings: Findings) -> str:
    plan = findings.plan
    steps = list(enumerate(plan.steps, 1))
    document = {
        "version": VERSION,
        "now": format_time(plan.now),
        "add": [_new_node(new, None) for new in plan.launches]
        + [_new_node(new, number) for number, step in steps for new in step.add],
        "remove": [_removal(removal, None) for removal in plan.evacuation.remove]
        + [_removal(removal, number) for number, step in steps for removal in step.remove],
        "cleanups": [_cleanup(cleanup) for cleanup in findings.cleanups],
        "placements": _in_order(plan.placements),
        "unschedulable": _in_order({key: why.message for key, why in plan.unschedulable.items()}),
        "kept": _in_order({name: kept.message for name, kept in plan.kept.items()}),
        "notices": [_notice(name, notice) for name, each in plan.notices.items() for notice in each],
        **json_rows(plan),
        "candidates": [
            {"name": name, "hourlyPrice": _rounded(plan.node_prices.get(name, 0)), "disruptionCost": _rounded(cost)}
            for name, kept in sorted(plan.kept.items())
            if (cost := kept.disruption_cost) is not None
        ],
        "blockers": [_blocker(blocker) for blocker in findings.blockers],
        "exposure": [
            {"workload": each.workload, "before": asdict(each.before), "after": asdict(each.after)}
            for each in findings.exposures
        ],
        "budgets": [_budget(budget) for budget in plan.budgets],
        "groups": [_group(change) for _, change in sorted(findings.groups.items())],
        **({"spotPools": list(map(pool_json, plan.spot_pools))} if plan.spot_pools else {}),
        "hourlyCost": {
            "before": _rounded(plan.cost_before),
            "after": _rounded(plan.cost_after),
            "lowerBound": None if plan.lower_bound is None else _rounded(plan.lower_bound),
        },
        **(ladder_json(findings.forecast) if findings.forecast else {}),
        **({"added": _addition(findings, findings.addition)} if findings.addition else {}),
        "assumptions": findings.assumptions,
    }
    return json.dumps(document, indent=2)


def _rounded(amount: float) -> float:
    # Enough to hide float noise, and too fine for thousands of rows to drift from their total. Adding 0 clears -0.0.
    return round(amount, 9) + 0.0


def _in_order(by_name: Mapping[str, str]) -> dict[str, str]:
    return dict(sorted(by_name.items()))


def _notice(node: str, notice: Notice) -> Json:
    deadline = None if notice.deadline is None else format_time(notice.deadline)
    return {"node": node, "kind": str(notice.kind), "detail": notice.detail, "deadline": deadline}


def _new_node(new: NewNode, step: int | None) -> Json:
    return {
        "name": new.name,
        "group": new.group,
        "instanceType": new.node.labels.get(INSTANCE_TYPE),
        "zone": new.node.labels.get(ZONE),
        "reason": str(new.reason),
        "step": step,
        "hourlyPrice": _rounded(new.hourly_price),
    }


def _removal(removal: Removal, step: int | None) -> Json:
    return {
        "name": removal.name,
        "reason": str(removal.reason),
        "group": removal.group,
        "detail": removal.detail,
        "step": step,
        "hourlyPrice": _rounded(removal.hourly_price),
        "hourlySaving": _rounded(removal.hourly_saving),
        "disruptionCost": _rounded(removal.disruption_cost),
        "podsMoved": len(removal.pods),
    }


def _cleanup(cleanup: Cleanup) -> Json:
    return {
        "group": cleanup.group,
        "instances": cleanup.instances,
        "unfilled": cleanup.unfilled,
        "reason": cleanup.backoff_message,
        "due": cleanup.due,
    }


def _blocker(blocker: Blocker) -> Json:
    return {
        "cause": str(blocker.cause),
        "subject": blocker.subject,
        "message": blocker.message,
        "fix": blocker.fix,
        "nodes": blocker.nodes,
        "hourlyCost": _rounded(blocker.hourly_cost),
        "hourlySaving": _rounded(blocker.gain.hourly_saving) if blocker.gain else None,
        "nodesFreed": blocker.gain.nodes if blocker.gain else None,
    }


def _budget(budget: BudgetStatus) -> Json:
    change = budget.next_change
    return {
        "groups": budget.groups,
        "reason": str(budget.reason),
        "allowed": budget.allowed,
        "limit": budget.limit,
        "source": budget.source,
        "nextChange": format_time(change) if change is not None and math.isfinite(change) else None,
    }


def _group(change: GroupChange) -> Json:
    group, status = change.group, change.status
    return {
        "name": group.name,
        "instanceType": group.instance_type or None,
        "minSize": group.listed.min_size,
        "maxSize": group.listed.max_size,
        "nodes": {"before": change.before, "after": change.after},
        "hourlyCost": {"before": _rounded(status.cost_before), "after": _rounded(status.cost_after)},
        "hourlyPrice": _rounded(status.hourly_price),
        "priceSource": status.price_source,
        "sizeSource": status.size_source,
        "leftAlone": status.left_alone,
        "madeFrom": group.listed.made and group.listed.made.source,
        "toBeMade": change.is_new,
    }


def _addition(findings: Findings, addition: Addition) -> Json:
    requested = total(pod.shape.requests for pods in addition.pods.values() for pod in pods)
    return {
        "pods": {workload: [pod.key for pod in pods] for workload, pods in addition.pods.items()},
        "cpuMillis": requested.get(CPU, 0),
        "memoryMiB": _rounded(requested.get(MEMORY, 0) / MIB),
        "nodes": findings.added_nodes,
        "hourlyCost": _rounded(findings.added_cost),
    }
