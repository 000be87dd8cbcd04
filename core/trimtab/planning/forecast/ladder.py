"""The cost at rest, and the ladder of opportunities below it. Nothing here is ever acted on."""

import dataclasses
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from trimtab.clusterstate.membership import members
from trimtab.model.expanders import Expander
from trimtab.model.plan import Cause, Kept, Plan
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.planning.decide import decide
from trimtab.planning.forecast.aftermath import after
from trimtab.planning.forecast.obstacles import Gain, Obstacle, gains, obstacles_of, without_any
from trimtab.planning.forecast.opportunities import Kind, Offers, Trial, consolidation, other_machines
from trimtab.planning.forecast.resting import Rest, come_to_rest, size_of
from trimtab.planning.forecast.sampling import Part, part_of

# A rung must save this share of the one above it. Less is within the packer's own variation.
_LEAST_STEP = 0.01
# With so few, one node more or less is much of the saving, and there is time to begin just as `--consolidate` would.
_FEW_PODS = 100
_NO_CATALOG = "other types, Arm and spot were not tried, since no catalog offers machines like these"


@dataclass(frozen=True, kw_only=True)
class Figure:
    """The whole cluster at rest."""

    hourly_cost: float
    nodes: int
    # How many nodes of each instance type, most first.
    types: Mapping[str, int]
    # Pods with no place, which cost nothing.
    unschedulable: int
    # The work ran out before the cluster had come to rest.
    cut_short: bool


@dataclass(frozen=True, kw_only=True)
class Opportunity:
    kind: Kind
    figure: Figure
    how: str
    assumes: str
    # The types that it would pick, of those that only it brings.
    picks: Mapping[str, int]


@dataclass(frozen=True, kw_only=True)
class Forecast:
    at_rest: Figure
    # Each after those that it builds on.
    opportunities: tuple[Opportunity, ...]
    # With consolidation: how many nodes obstacles keep, and the cost were there none, if that is less.
    blocked: int
    unblocked: Figure | None
    # What was not tried, and why.
    untried: str
    # How many nodes the figures were scaled up from, if not all were planned for.
    sampled_nodes: int | None
    gains: Mapping[Obstacle, Gain]
    # What keeps the present nodes once they are at rest, such as a minimum size that is not reached yet.
    kept: Mapping[str, Kept]


def forecast(
    snapshot: Snapshot, settings: Settings, plan: Plan, expanders: Sequence[Expander], offers: Offers
) -> Forecast:
    """`plan` is the decision for the snapshot. The same arguments give the same forecast."""
    part = part_of(snapshot, settings, plan)
    rest = come_to_rest(part.snapshot, part.settings, plan.now, expanders)
    at_rest, stopped = _figure(rest, part, plan), snapshot.history.removals_stopped
    # With a change, the first round would have been another, and where a cluster comes to rest depends on that.
    start = snapshot if part.is_whole else part.snapshot
    by_cost = None if stopped else consolidation(start, part.settings)
    if by_cost and size_of(start) <= _FEW_PODS and part.is_whole:
        by_cost = dataclasses.replace(
            by_cost, snapshot=after(start, decide(start, by_cost.settings, plan.now, expanders))
        )
    machines = [] if stopped else list(other_machines(start, part.settings, offers))
    tried = [
        (trial, come_to_rest(trial.snapshot, trial.settings, plan.now, expanders))
        for trial in filter(None, (by_cost, *machines))
    ]
    consolidated = tried[0][1] if by_cost else rest
    freed = None if stopped else without_any(consolidated, by_cost.settings if by_cost else part.settings, expanders)
    is_cheaper = freed and freed.hourly_cost < consolidated.hourly_cost * (1 - _LEAST_STEP)
    obstacles = (obstacles_of(kept) for kept in consolidated.plan.kept.values())
    return Forecast(
        at_rest=at_rest,
        opportunities=tuple(_rungs(tried, at_rest, part, plan)),
        blocked=round(sum(any(each.cause is not Cause.BUDGET for each in some) for some in obstacles) * part.scale),
        unblocked=_figure(freed, part, plan) if freed and is_cheaper else None,
        untried=f"no change was tried, since {stopped}" if stopped else "" if machines else _NO_CATALOG,
        sampled_nodes=None if part.is_whole else len(part.snapshot.cluster.nodes),
        gains=gains(snapshot, settings, plan, part, rest, expanders),
        kept=_kept_at_rest(snapshot, rest) if part.is_whole else {},
    )


def _rungs(tried: Sequence[tuple[Trial, Rest]], at_rest: Figure, part: Part, plan: Plan) -> Iterator[Opportunity]:
    above = at_rest.hourly_cost
    for trial, rest in tried:
        figure, picks = _figure(rest, part, plan), _picks(trial, rest, part)
        # Leaving pods without a node is no saving.
        saves = figure.hourly_cost < above * (1 - _LEAST_STEP) and figure.unschedulable <= at_rest.unschedulable
        if saves and (picks or not trial.brings):
            yield Opportunity(kind=trial.kind, figure=figure, how=trial.how, assumes=trial.assumes, picks=picks)
            if trial.kind in (Kind.CONSOLIDATION, Kind.INSTANCE_TYPES):
                above = figure.hourly_cost


def _kept_at_rest(snapshot: Snapshot, rest: Rest) -> dict[str, Kept]:
    present, later = snapshot.cluster.nodes, rest.snapshot.cluster.nodes
    return {name: kept for name, kept in rest.plan.kept.items() if name in present and later.get(name) is present[name]}


def _figure(rest: Rest, part: Part, plan: Plan) -> Figure:
    return Figure(
        hourly_cost=rest.hourly_cost * part.scale,
        nodes=round(len(rest.nodes) * part.scale),
        types=_scaled(rest.types, part),
        unschedulable=len(rest.plan.unschedulable) + (0 if part.is_whole else len(plan.unschedulable)),
        cut_short=not rest.reached,
    )


def _picks(trial: Trial, rest: Rest, part: Part) -> dict[str, int]:
    groups = [group for group in rest.snapshot.groups if group.name in trial.brings]
    return _scaled(
        Counter(each.group.instance_type for each in members(groups, rest.snapshot.cluster.nodes).values()), part
    )


def _scaled(types: Counter[str], part: Part) -> dict[str, int]:
    ranked = sorted(types.items(), key=lambda each: (-each[1], each[0]))
    return {name: round(count * part.scale) for name, count in ranked if name}
