"""A plan together with what it was made from: all that a report shows."""

from dataclasses import dataclass
from functools import cached_property

from trimtab.model.cluster.pods import Pod
from trimtab.model.groups import Group
from trimtab.model.plan import Cause, Cleanup, GroupStatus, Plan
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.model.wording import budget_in_words, counted, monthly, some_of
from trimtab.planning.forecast.ladder import Forecast
from trimtab.report.plan.blockers import Blocker, blockers
from trimtab.report.plan.exposure import Exposure, exposures
from trimtab.report.plan.ladder import Ladder


@dataclass(frozen=True, kw_only=True)
class Addition:
    """The manifests of `plan --add`."""

    # By workload, as `Deployment shop/cart`.
    pods: dict[str, tuple[Pod, ...]]
    # The plan for the same cluster without them.
    baseline: Plan


@dataclass(frozen=True, kw_only=True)
class GroupChange:
    group: Group
    status: GroupStatus
    added: int
    removed: int
    # The plan would make it.
    is_new: bool = False

    @property
    def before(self) -> int:
        return len(self.status.nodes)

    @property
    def after(self) -> int:
        return self.before + self.added - self.removed


@dataclass(frozen=True)
class Findings:
    plan: Plan
    snapshot: Snapshot
    settings: Settings
    addition: Addition | None = None
    forecast: Forecast | None = None

    @property
    def ladder(self) -> Ladder | None:
        return Ladder(self.plan, self.forecast) if self.forecast and self.groups_in_use else None

    @cached_property
    def group_of(self) -> dict[str, str]:
        """By the name of a node, new ones included."""
        existing = {node: name for name, status in self.plan.groups.items() for node in status.nodes}
        return existing | {new.name: new.group for new in self.plan.add}

    @cached_property
    def groups(self) -> dict[str, GroupChange]:
        """Dearest first."""
        added, removed = [new.group for new in self.plan.add], [removal.group for removal in self.plan.remove]
        existing = {group.name for group in self.snapshot.groups}
        new = [offer for offer in self.snapshot.offers if offer.name in self.plan.groups.keys() - existing]
        changes = [
            GroupChange(
                group=group,
                status=self.plan.groups.get(group.name, GroupStatus()),
                added=added.count(group.name),
                removed=removed.count(group.name),
                is_new=group.name not in existing,
            )
            for group in (*self.snapshot.groups, *new)
        ]
        changes.sort(key=lambda change: (-max(change.status.cost_before, change.status.cost_after), change.group.name))
        return {change.group.name: change for change in changes}

    @property
    def groups_in_use(self) -> list[GroupChange]:
        return [change for change in self.groups.values() if change.before or change.after]

    @cached_property
    def blockers(self) -> list[Blocker]:
        return blockers(self.plan, self.forecast)

    @cached_property
    def exposures(self) -> list[Exposure]:
        return exposures(self.snapshot.cluster, self.plan)

    @property
    def addition_headline(self) -> str:
        nodes, cost = self.added_nodes, self.added_cost
        pods = [pod for each in self.addition.pods.values() for pod in each] if self.addition else []
        stuck = sum(pod.key in self.plan.unschedulable for pod in pods)
        words = f"{monthly(cost, signed=True)} a month" if round(cost, 6) else "no extra cost"
        if nodes:
            words += f", {counted(abs(nodes), 'node')} {'more' if nodes > 0 else 'fewer'} than without them"
        return words + (f", not counting {counted(stuck, 'pod')} with no place" if stuck else "")

    @property
    def budget_lines(self) -> list[str]:
        """None without a policy: then there are only the parallelism flags, which show as blockers when they bind."""
        reasons: dict[tuple[str, str], list[str]] = {}
        for budget in self.plan.budgets if self.settings.policies and self.groups else ():
            scope = "" if budget.groups == ("*",) else f" in {some_of(budget.groups)}"
            reasons.setdefault((scope, budget_in_words(budget)), []).append(budget.reason)
        return [f"{', '.join(names)}{scope}: {words}" for (scope, words), names in reasons.items()]

    @property
    def cleanups(self) -> list[Cleanup]:
        """Those that do more than back a group off."""
        return [cleanup for cleanup in self.plan.cleanups if cleanup.instances or cleanup.unfilled]

    @property
    def assumptions(self) -> list[str]:
        return list(dict.fromkeys((*self.snapshot.assumptions, *self.plan.assumptions)))

    @property
    def added_cost(self) -> float:
        """What the manifests of `--add` cost by the hour."""
        return self.plan.cost_after - self.addition.baseline.cost_after if self.addition else 0.0

    @property
    def added_nodes(self) -> int:
        plans = (self.plan, self.addition.baseline if self.addition else self.plan)
        with_them, without = (len(plan.add) - len(plan.remove) for plan in plans)
        return with_them - without

    @property
    def could_consolidate(self) -> bool:
        """Whether `--consolidate` would weigh nodes that this plan did not."""
        if self.forecast:
            return False
        ruled_by = {name: change.group.listed.ruled_by for name, change in self.groups.items()}
        return any(
            kept.cause in (Cause.BUSY, Cause.NO_PLACE) and not self.settings.policy_for(ruled_by[self.group_of[name]])
            for name, kept in self.plan.kept.items()
            if name in self.group_of
        )
