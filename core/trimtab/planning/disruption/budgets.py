"""How many removals a policy's budgets allow. The arithmetic is Karpenter's, with rates and `otherwise` added."""

import math
from bisect import bisect_right
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trimtab.model.plan import BudgetStatus
from trimtab.model.policy import BUDGETED_REASONS, DEFAULT_BUDGET, Budget, NodeCount, Policy, Reason
from trimtab.model.snapshot import Disruption
from trimtab.model.times import format_duration
from trimtab.planning.disruption.windows import DAY, window_at

# Budgets can hand a limit back and forth for ever, so a search for its end must stop somewhere.
_MOST_HANDOVERS = 100
_CHANGE_HORIZON = 7 * DAY
_GAP_HORIZON = 32 * DAY


def budget_status(
    policy: Policy, reason: Reason, *, total: int, disrupting: int, started: Sequence[Disruption], now: float
) -> BudgetStatus:
    """`disrupting` of the `total` nodes are unready or going, and `started` are the policy's past removals."""
    meters = [
        _Meter(name, budget, total, disrupting, _lapses(budget, started))
        for name, budget in _covering(policy, reason).items()
    ]
    tightest = min(meters, key=lambda meter: meter.left(now), default=None)
    left = tightest.left(now) if tightest else math.inf
    change = _next_change(meters, left, now)
    if tightest is None or (limit := _limit(tightest.budget, now)) is None:
        source = "no budget is in force" if meters else "no budget covers this reason"
        return BudgetStatus(groups=policy.groups, reason=reason, allowed=None, source=source, next_change=change)
    return BudgetStatus(
        groups=policy.groups,
        reason=reason,
        allowed=max(int(left), 0),
        limit=limit.of(total),
        source=f"{tightest.name}: {_in_words(tightest.budget, limit, now)}",
        next_change=change,
    )


def freezes_soon(policy: Policy, reason: Reason, now: float, within: float) -> bool:
    """A window that has only just opened does not count, so that even a short one can be used."""

    def is_frozen(at: float) -> bool:
        limits = (_limit(budget, at) for budget in _covering(policy, reason).values())
        return any(limit is not None and limit.amount == 0 for limit in limits)

    return is_frozen(now + within) and not is_frozen(now - within)


def time_held_up(
    policy: Policy, reason: Reason, count: int, *, total: int, started: Sequence[Disruption], now: float, step: float
) -> float:
    """How long rates and freezes would keep so many removals waiting, if each turn of them took `step`."""
    waited = 0.0
    while count > 0:
        status = budget_status(policy, reason, total=total, disrupting=0, started=started, now=now)
        if status.allowed is None:
            break
        if status.allowed:
            started = (*started, *[Disruption(now, "", reason)] * status.allowed)
            count, now = count - status.allowed, now + step
        elif status.next_change is None or waited > _CHANGE_HORIZON:
            return math.inf
        else:
            waited, now = waited + status.next_change - now, status.next_change
    return waited


def first_unlimited(policy: Policy, reason: Reason, now: float) -> float | None:
    """The first time within a month at which no budget limits a reason."""
    budgets = _covering(policy, reason).values()
    if any(budget.schedule is None or budget.otherwise is not None for budget in budgets):
        return None

    def closings(at: float) -> list[float]:
        return [until for is_open, until in (_window(budget, at) for budget in budgets) if is_open]

    return _first_gap(closings, now, _GAP_HORIZON, most_steps=_GAP_HORIZON // 60)


@dataclass(frozen=True)
class _Meter:
    """One budget and what has been spent of it, supposing that nothing else starts or ends."""

    name: str
    budget: Budget
    total: int
    disrupting: int
    # For a rate, when each removal stops counting, in order.
    lapses: Sequence[float]

    def left(self, at: float) -> float:
        if (limit := _limit(self.budget, at)) is None:
            return math.inf
        spent = len(self.lapses) - bisect_right(self.lapses, at) if self.budget.per else self.disrupting
        return limit.of(self.total) - spent

    def steady_until(self, at: float) -> float:
        lapsed = bisect_right(self.lapses, at)
        return min(_window(self.budget, at)[1], self.lapses[lapsed] if lapsed < len(self.lapses) else math.inf)


def _covering(policy: Policy, reason: Reason) -> dict[str, Budget]:
    """By name. Unlike in Karpenter, a budget for one reason does not lift the default from the others."""
    listed = {f"budget {number}": budget for number, budget in enumerate(policy.budgets, 1) if _covers(budget, reason)}
    return listed or ({"the default budget": DEFAULT_BUDGET} if reason in BUDGETED_REASONS else {})


def _covers(budget: Budget, reason: str) -> bool:
    if budget.reasons is not None:
        return reason in budget.reasons
    # A removal that another release made, for a reason unknown here, counts against a rate.
    return reason in BUDGETED_REASONS or reason not in tuple(Reason)


def _lapses(budget: Budget, started: Sequence[Disruption]) -> list[float]:
    return sorted(past.at + budget.per for past in started if _covers(budget, past.reason)) if budget.per else []


def _window(budget: Budget, at: float) -> tuple[bool, float]:
    if budget.schedule is None or budget.duration is None:
        return True, math.inf
    return window_at(budget.schedule, budget.duration, budget.time_zone, at)


def _limit(budget: Budget, at: float) -> NodeCount | None:
    return budget.nodes if _window(budget, at)[0] else budget.otherwise


def _next_change(meters: Sequence[_Meter], left: float, now: float) -> float | None:
    """What is left falls as soon as one budget has less, but rises only when every budget has more."""
    edges = ((meter, _window(meter.budget, now)[1]) for meter in meters)
    changes = [edge for meter, edge in edges if edge < math.inf and meter.left(edge) < left]

    def holds(at: float) -> list[float]:
        return [meter.steady_until(at) for meter in meters if meter.left(at) <= left]

    if left < math.inf and (rise := _first_gap(holds, now, _CHANGE_HORIZON, most_steps=_MOST_HANDOVERS)):
        changes.append(rise)
    return min(changes, default=None)


def _first_gap(ends: Callable[[float], list[float]], now: float, horizon: float, *, most_steps: int) -> float | None:
    """The first time that no span covers, where `ends` gives the ends of the spans that cover a time."""
    at = now
    for _ in range(most_steps):
        if not (covering := ends(at)):
            return at
        if at > now + horizon or (at := max(covering)) == math.inf:
            break
    return None


def _in_words(budget: Budget, limit: NodeCount, now: float) -> str:
    words = f"{limit} per {format_duration(budget.per)}" if budget.per else f"{limit} at once"
    if budget.schedule is None or budget.duration is None:
        return words
    window = f'{format_duration(budget.duration)} from "{budget.schedule}" ({budget.time_zone})'
    return f"{words}, {'for' if _window(budget, now)[0] else 'outside the'} {window}"
