"""Plans round after round, with no budget to set the pace, until nothing more changes."""

import dataclasses
import math
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

from msgspec.structs import replace

from trimtab.model.cluster.nodes import INSTANCE_TYPE
from trimtab.model.expanders import Expander
from trimtab.model.plan import Cause, Plan
from trimtab.model.policy import Budget, NodeCount
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.planning.decide import decide
from trimtab.planning.forecast.aftermath import after, departures

# Work is counted in pods planned for. A round takes as long as so many more, whatever its size.
_ROUND = 100
_MOST_WORK = 4000
_NO_LIMIT = 10**6


@dataclass(frozen=True, kw_only=True)
class Rest:
    snapshot: Snapshot
    # The round that led to it.
    plan: Plan
    # False if the work ran out first.
    reached: bool
    work: int

    @property
    def hourly_cost(self) -> float:
        plan = self.plan
        leaving = departures(plan).difference(removal.name for removal in plan.remove)
        return plan.cost_after - sum(plan.node_prices.get(name, 0) for name in leaving)

    @property
    def nodes(self) -> list[str]:
        """Those in groups."""
        return list(prices_after(self.plan))

    @property
    def types(self) -> Counter[str]:
        nodes = self.snapshot.cluster.nodes
        return Counter(nodes[name].labels.get(INSTANCE_TYPE, "") for name in self.nodes)


def prices_after(plan: Plan) -> dict[str, float]:
    gone = departures(plan)
    staying = {name: price for name, price in plan.node_prices.items() if name not in gone}
    return staying | {new.name: new.hourly_price for new in plan.add}


def size_of(snapshot: Snapshot) -> int:
    return sum(not pod.rules.daemon for pod in snapshot.cluster.pods())


def come_to_rest(snapshot: Snapshot, settings: Settings, now: float, expanders: Sequence[Expander]) -> Rest:
    pods, work, settings = size_of(snapshot), 0, _unpaced(settings)
    supposing = replace(snapshot.supposing, quick=True)
    snapshot = replace(_with_patient_budgets(snapshot, settings), supposing=supposing)
    while True:
        plan = decide(snapshot, settings, now, expanders)
        work += pods + _ROUND
        weighed = snapshot.history.weighed_in_vain
        if not plan.steps and any(kept.cause is Cause.DEFERRED for kept in plan.kept.values()):
            # As the controller does, the next round starts with the nodes that this one did not reach.
            weighed = weighed.union(name for name, kept in plan.kept.items() if kept.cause is Cause.NO_SAVING)
        is_last = _leaves_nothing_to_weigh(plan, snapshot) and weighed == snapshot.history.weighed_in_vain
        snapshot = after(replace(snapshot, history=replace(snapshot.history, weighed_in_vain=weighed)), plan)
        if is_last or work >= _MOST_WORK:
            return Rest(snapshot=snapshot, plan=plan, reached=is_last, work=work)


def _leaves_nothing_to_weigh(plan: Plan, snapshot: Snapshot) -> bool:
    """It changes nothing, or every node that could go is one that it has just packed."""
    cluster = snapshot.cluster
    # Nodes that pods are on their way to are weighed only in the next round.
    if any(key in cluster.unbound and node in cluster.nodes for key, node in plan.pending_placements.items()):
        return False
    if not (plan.add or departures(plan)):
        return True
    is_one_packing = bool(plan.launches) + len(plan.steps) == 1 and len(departures(plan)) == len(plan.remove)
    return is_one_packing and all(kept.disruption_cost is None for kept in plan.kept.values())


def _unpaced(settings: Settings) -> Settings:
    """A limit of zero that never lifts is no pace but a ban, and stays."""
    unlimited = Budget(nodes=NodeCount(_NO_LIMIT))
    policies = (
        dataclasses.replace(policy, budgets=(unlimited, *filter(_is_a_ban, policy.budgets)))
        for policy in settings.policies
    )
    return dataclasses.replace(
        settings,
        policies=tuple(policies),
        max_scale_down_parallelism=settings.max_scale_down_parallelism and _NO_LIMIT,
        max_drain_parallelism=settings.max_drain_parallelism and _NO_LIMIT,
    )


def _is_a_ban(budget: Budget) -> bool:
    outside = budget.otherwise.amount if budget.otherwise else math.inf
    return not budget.nodes.amount and not (budget.schedule and outside)


def _with_patient_budgets(snapshot: Snapshot, settings: Settings) -> Snapshot:
    """A PodDisruptionBudget that allows one eviction allows any number in turn, if the pods come back."""
    cluster = snapshot.cluster
    if any(load.lowest_priority < settings.expendable_pods_priority_cutoff for load in cluster.loads.values()):
        return snapshot
    budgets = {
        key: replace(budget, allowed=_NO_LIMIT) if budget.allowed > 0 else budget
        for key, budget in cluster.disruption_budgets.items()
    }
    return replace(snapshot, cluster=replace(cluster, disruption_budgets=budgets))
