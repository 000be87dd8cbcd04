"""What keeps nodes, counted across them and ranked by what they cost."""

from collections import defaultdict
from dataclasses import dataclass

from trimtab.inputs.dumps.gaps import PODS_LEFT_OUT
from trimtab.model.plan import Cause, Kept, Plan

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


def blockers(plan: Plan) -> list[Blocker]:
    """Dearest first."""
    nodes_by_obstacle: dict[tuple[Cause, str], list[str]] = defaultdict(list)
    reasons = {name: _NO_PODS if kept.message == PODS_LEFT_OUT else kept for name, kept in plan.kept.items()}
    for name, kept in sorted(reasons.items()):
        if kept.cause not in _ORDINARY:
            nodes_by_obstacle[kept.cause, kept.subject or kept.message].append(name)
    found = [
        Blocker(
            cause=cause,
            subject=reasons[nodes[0]].subject or _SUBJECTS.get(cause, "A stop on removals"),
            message=reasons[nodes[0]].message,
            fix=reasons[nodes[0]].fix,
            nodes=tuple(nodes),
            hourly_cost=sum(plan.node_prices.get(name, 0.0) for name in nodes),
        )
        for (cause, _), nodes in nodes_by_obstacle.items()
    ]
    return sorted(found, key=lambda blocker: (-round(blocker.hourly_cost, 9), -len(blocker.nodes), blocker.nodes))


def ordinary_stays(plan: Plan) -> dict[str, list[str]]:
    """The other nodes that stay, by words that complete "they are ..."."""
    stays: dict[str, list[str]] = {words: [] for words in _ORDINARY.values()}
    for name, kept in sorted(plan.kept.items()):
        if kept.cause in _ORDINARY:
            stays[_ORDINARY[kept.cause]].append(name)
    return {words: nodes for words, nodes in stays.items() if nodes}
