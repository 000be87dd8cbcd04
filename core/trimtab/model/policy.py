"""Disruption policies and their budgets."""

from dataclasses import dataclass
from enum import StrEnum

from trimtab.model.notices import NodeSignal


class Reason(StrEnum):
    """Why a node is removed. Budgets cover all but UNREADY and INTERRUPTED."""

    EMPTY = "Empty"
    UNDERUTILIZED = "Underutilized"
    DRIFTED = "Drifted"
    EXPIRED = "Expired"
    UNREADY = "Unready"
    INTERRUPTED = "Interrupted"
    UNHEALTHY = "Unhealthy"


BUDGETED_REASONS = tuple(reason for reason in Reason if reason not in (Reason.UNREADY, Reason.INTERRUPTED))
# A node goes for these only to save money.
COST_REASONS = (Reason.EMPTY, Reason.UNDERUTILIZED)


class Consolidation(StrEnum):
    WHEN_EMPTY = "WhenEmpty"
    WHEN_EMPTY_OR_UNDERUTILIZED = "WhenEmptyOrUnderutilized"


@dataclass(frozen=True)
class NodeCount:
    amount: int
    percent: bool = False

    def of(self, total: int) -> int:
        return -(-self.amount * total // 100) if self.percent else self.amount

    def __str__(self) -> str:
        return f"{self.amount}{'%' if self.percent else ''}"


@dataclass(frozen=True, kw_only=True)
class Budget:
    nodes: NodeCount
    # None covers every reason.
    reasons: frozenset[Reason] | None = None
    schedule: str | None = None
    duration: float | None = None
    time_zone: str = "UTC"
    # Makes `nodes` a rate: so many removals may start in any period of this length.
    per: float | None = None
    # The limit outside the schedule's windows.
    otherwise: NodeCount | None = None


DEFAULT_BUDGET = Budget(nodes=NodeCount(10, percent=True))


@dataclass(frozen=True, kw_only=True)
class Repair:
    # Infinite for Never.
    unready_after: float = 600.0
    # They add to the plugins' conditions, and outrank those of the same type and status.
    conditions: tuple[NodeSignal, ...] = ()
    # With more of a group unhealthy, none of it is repaired.
    max_unhealthy: NodeCount = NodeCount(20, percent=True)


@dataclass(frozen=True, kw_only=True)
class Policy:
    # Globs on group names.
    groups: tuple[str, ...] = ("*",)
    # None leaves the choice of nodes to Cluster Autoscaler's rules.
    consolidation: Consolidation | None = None
    # Infinite for Never, as is expire_after.
    consolidate_after: float = 300.0
    expire_after: float = float("inf")
    termination_grace_period: float | None = None
    budgets: tuple[Budget, ...] = (DEFAULT_BUDGET,)
    # False for the policy that `--consolidate` stands for, which asks only for savings.
    replaces_drifted: bool = True
    repair: Repair | None = Repair()

    @property
    def budgeted_reasons(self) -> tuple[Reason, ...]:
        return tuple(reason for reason in BUDGETED_REASONS if self.repair or reason is not Reason.UNHEALTHY)
