"""What keeps nodes, counted across them and ranked by what a fix would save."""

from collections import defaultdict
from dataclasses import dataclass

from trimtab.inputs.dumps.gaps import PODS_LEFT_OUT
from trimtab.model.plan import Cause, Kept, Plan
from trimtab.model.wording import counted, monthly
from trimtab.planning.forecast.ladder import Forecast
from trimtab.planning.forecast.obstacles import Gain, Obstacle

# These need no fix: the node earns its keep, or is in the middle of something, or is not trimtab's.
_ORDINARY = {
    Cause.BUSY: "in use",
    Cause.NO_PLACE: "running pods that fit nowhere else",
    Cause.NO_SAVING: "not worth replacing",
    Cause.WAITING: "waiting their turn",
    Cause.DEFERRED: "to be weighed later",
    Cause.STARTING: "starting",
    Cause.LEAVING: "already leaving",
    Cause.UNMANAGED: "in no group, so not costed",
}
# For reasons that name no one thing.
_SUBJECTS = {
    Cause.BUDGET: "The limit on removals",
    Cause.GROUP: "The state of a group",
    Cause.MIN_SIZE: "A group's minimum size",
}
_NO_PODS = Kept(
    Cause.STOPPED, PODS_LEFT_OUT, "The lack of pods in the files", "dump them too, as shown under Assumptions"
)


@dataclass(frozen=True, kw_only=True)
class Blocker:
    """One thing that keeps nodes. What they cost is the most that fixing it could save."""

    cause: Cause
    subject: str
    # The reason given for the first of its nodes.
    message: str
    fix: str
    nodes: tuple[str, ...]
    hourly_cost: float
    # What the planner saves without it, if that was worked out.
    gain: Gain | None
    # What else keeps its nodes, if none is kept by it alone.
    along_with: str

    @property
    def worth(self) -> str:
        """Completes "without it, ...". Empty if that is not known."""
        if self.cause is Cause.BUDGET:
            return "the same nodes would only go sooner" if self.gain else ""
        if self.along_with:
            return f"nothing is saved, since {self.along_with} keeps {'them' if len(self.nodes) > 1 else 'it'} too"
        if self.gain is None:
            return ""
        if not round(self.gain.hourly_saving, 6):
            return "nothing is saved, since the room is needed"
        return f"{counted(self.gain.nodes, 'node')} would go, saving {monthly(self.gain.hourly_saving)} a month"


def blockers(plan: Plan, forecast: Forecast | None = None) -> list[Blocker]:
    """First those whose fix saves most, then those that keep most. A node is listed under each of its obstacles."""
    by_obstacle: dict[Obstacle, dict[str, Kept]] = defaultdict(dict)
    by_node: dict[str, list[Obstacle]] = defaultdict(list)
    for name, kept in sorted(plan.kept.items()):
        later = forecast.kept.get(name) if forecast else None
        for each in (kept, *kept.also, *((later, *later.also) if later else ())):
            each = _NO_PODS if each.message == PODS_LEFT_OUT else each
            if each.cause not in _ORDINARY and name not in by_obstacle[each.obstacle]:
                by_obstacle[each.obstacle][name] = each
                by_node[name] += [each.obstacle] if each.cause is not Cause.BUDGET else []
    firsts = {obstacle: next(iter(nodes.values())) for obstacle, nodes in by_obstacle.items()}
    subjects = {key: kept.subject or _SUBJECTS.get(kept.cause, "A stop on removals") for key, kept in firsts.items()}

    def along_with(obstacle: Obstacle) -> str:
        others = [set(by_node[name]) - {obstacle} for name in by_obstacle[obstacle]]
        named = {subjects[other] for some in others for other in some}
        if not all(others):
            return ""
        return named.pop() if len(named) == 1 and subjects[obstacle] not in named else "something else"

    found = [
        Blocker(
            cause=kept.cause,
            subject=subjects[obstacle],
            message=kept.message,
            fix=kept.fix,
            nodes=tuple(by_obstacle[obstacle]),
            hourly_cost=sum(plan.node_prices.get(name, 0.0) for name in by_obstacle[obstacle]),
            gain=forecast.gains.get(obstacle) if forecast else None,
            along_with=along_with(obstacle),
        )
        for obstacle, kept in firsts.items()
    ]
    return sorted(found, key=_rank)


def _rank(blocker: Blocker) -> tuple[object, ...]:
    saving = round(blocker.gain.hourly_saving, 9) if blocker.gain else 0
    cost = round(blocker.hourly_cost, 9)
    return -saving, blocker.gain is not None, -cost, -len(blocker.nodes), blocker.nodes, blocker.subject


def ordinary_stays(plan: Plan) -> dict[str, list[str]]:
    """The other nodes that stay, by words that complete "they are ..."."""
    stays: dict[str, list[str]] = {words: [] for words in _ORDINARY.values()}
    for name, kept in sorted(plan.kept.items()):
        if kept.cause in _ORDINARY:
            stays[_ORDINARY[kept.cause]].append(name)
    return {words: nodes for words, nodes in stays.items() if nodes}
