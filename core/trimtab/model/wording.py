"""Money, counts and sizes, as every report words them."""

import math
from collections.abc import Sequence

from trimtab.model.notices import Notice, NoticeKind
from trimtab.model.plan import BudgetStatus, Cleanup, Plan, Removal
from trimtab.model.quantity import CPU, MEMORY, Resources, describe, is_gpu
from trimtab.model.times import format_time

HOURS_A_MONTH = 730


def hourly(dollars: float) -> str:
    """To the cent from $1 up, and to a hundredth of a cent below, since that is how small machines are priced."""
    if dollars >= 1:
        return f"${dollars:,.2f}"
    text = f"{max(dollars, 0.0):.4f}"
    return f"${text[:-2]}{text[-2:].rstrip('0')}"


def monthly(dollars_an_hour: float, *, signed: bool = False) -> str:
    amount = round(dollars_an_hour * HOURS_A_MONTH, 2)
    sign = "-" if amount < 0 else "+" if signed and amount else ""
    return f"{sign}${abs(amount):,.{2 if 0 < abs(amount) < 10 else 0}f}"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'' if count == 1 else 's'}"


def some_of(names: Sequence[str], most: int = 3) -> str:
    """`a`, `a and b`, or `a, b, c and 4 more`."""
    shown = list(names) if len(names) <= most else [*names[:most], f"{len(names) - most:,} more"]
    return " and ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def size(resources: Resources) -> str:
    names = [CPU, MEMORY, *sorted(filter(is_gpu, resources))]
    return ", ".join(describe(name, resources[name]) for name in names if resources.get(name)) or "no CPU or memory"


def sentence(text: str, *, stop: str = ".") -> str:
    """Only a plain first word gets a capital, since a name such as `node-1` must stay as it is."""
    first = text.partition(" ")[0]
    opening = first.capitalize() if first.isalpha() and first.islower() else first
    return f"{opening}{text[len(first) :].removesuffix('.')}{stop}"


def budget_in_words(budget: BudgetStatus) -> str:
    words = "no limit" if budget.allowed is None else f"{budget.allowed:,} may start"
    if budget.allowed is not None and budget.limit not in (None, budget.allowed):
        words += f", of a limit of {budget.limit:,}"
    if budget.allowed is not None and budget.source:
        words += f", set by {budget.source}"
    if budget.next_change is not None and math.isfinite(budget.next_change):
        words += f"; changes at {format_time(budget.next_change)}"
    return words


def headline(plan: Plan) -> str:
    changes = {"add": plan.add, "remove": plan.remove}
    parts = [f"{counted(len(nodes), 'node')} to {verb}" for verb, nodes in changes.items() if nodes]
    due = [cleanup for cleanup in plan.cleanups if cleanup.due]
    if instances := sum(len(cleanup.instances) for cleanup in due):
        parts.append(f"{counted(instances, 'instance')} with no node to remove")
    if unfilled := sum(cleanup.unfilled for cleanup in due):
        parts.append(f"{counted(unfilled, 'unfilled place')} to give up")
    parts = parts or ["no changes"]
    if moved := sum(len(removal.pods) for removal in plan.remove):
        parts.append(f"{counted(moved, 'pod')} to move")
    if plan.unschedulable:
        parts.append(f"{counted(len(plan.unschedulable), 'pod')} with no place")
    return ", ".join(parts)


def cleanup_in_words(cleanup: Cleanup) -> str:
    actions = [f"remove {', '.join(cleanup.instances)}"] if cleanup.instances else []
    actions += [f"give up {counted(cleanup.unfilled, 'unfilled place')}"] if cleanup.unfilled else []
    return f"{' and '.join(actions)}, {'because' if cleanup.due else 'if'} {cleanup.backoff_message}"


def purpose(reason: str) -> str:
    """Completes "the node is added ..."."""
    launches = {
        "PendingPods": "for pending pods",
        "MinSize": "to reach its group's minimum size",
        "CapacityBuffer": "to keep a buffer's room",
        "ProvisioningRequest": "for a ProvisioningRequest",
        "Spare": "for pods that steering misses",
    }
    return launches.get(reason, f"in place of {reason.lower()} nodes")


def removal_in_words(removal: Removal) -> str:
    words = ": ".join(filter(None, [removal.reason, removal.detail]))
    if removal.pods:
        words += f"; moves {counted(len(removal.pods), 'pod')} (disruption cost {removal.disruption_cost:.3g})"
    return words


def notice_in_words(notice: Notice) -> str:
    if notice.deadline is None or not math.isfinite(notice.deadline):
        return notice.detail
    then = {NoticeKind.INTERRUPTION: "it is gone by", NoticeKind.UNHEALTHY: "that is tolerated until"}
    return f"{notice.detail}; {then.get(notice.kind, 'that is due at')} {format_time(notice.deadline)}"
