"""Whether removals that were planned still hold on fresh state."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from typing import NamedTuple

from trimtab.model.groups import InstanceState
from trimtab.model.plan import Removal
from trimtab.model.pods import Pod
from trimtab.model.policy import BUDGETED_REASONS, Policy, Reason
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.planning.allowance import Allowance
from trimtab.planning.blockers import Blockers, must_move
from trimtab.planning.board import Board
from trimtab.planning.candidates import by_annotations
from trimtab.planning.fleet import Clock, Fleet
from trimtab.planning.losses import Losses
from trimtab.planning.one_by_one import as_planned, in_order, into_free_room
from trimtab.planning.zone_levels import ZoneLevels


class Rechecked(NamedTuple):
    # Pod key to node name, for the nodes that may still go.
    moves: dict[str, str]
    # Why each of the others must stay.
    objections: dict[str, str]


def recheck(
    snapshot: Snapshot,
    settings: Settings,
    now: float,
    removals: Sequence[Removal],
    pods: Mapping[str, Sequence[Pod]],
    moves: Mapping[str, str],
) -> Rechecked:
    """`pods` are those on each node just now. They keep their planned destinations where they can."""
    board = Board(Fleet(snapshot, settings, Clock(now)))
    blockers, losses = Blockers(board.cluster, settings, board.fleet.clock), Losses(board)
    objections: dict[str, str] = {}
    for removal in removals:
        if why := _by_its_group(board, removal) or _by_its_pods(board, blockers, losses, removal, pods[removal.name]):
            objections[removal.name] = why
        else:
            losses.allow_for(pods[removal.name])
    objections |= _over_budget(board, removals, objections)
    objections |= _uneven(board.fleet, removals, objections)
    for row in board.arriving:
        board.layout.close(row)
    while True:
        going = [removal.name for removal in removals if removal.name not in objections]
        mark = board.layout.mark()
        found = _place(board, going, pods, moves)
        board.layout.revert(mark)
        homeless = (
            (name, p.key) for name in going for p in pods[name] if must_move(p, settings) and p.key not in found
        )
        if stuck := next(homeless, None):
            objections[stuck[0]] = f"pod {stuck[1]} no longer fits on another node"
        else:
            return Rechecked(found, objections)


def _by_its_group(board: Board, removal: Removal) -> str | None:
    fleet, group = board.fleet, board.fleet.group_of(removal.name)
    if group is None:
        return "it is no longer a node of its group"
    listed = group.group.listed
    if trouble := listed.unknown or listed.rollout or listed.cannot_shrink:
        return f"group {group.name} is to be left alone: {trouble}"
    if not fleet.healthy:
        return "the cluster has become unhealthy"
    if group.size < listed.min_size:
        return f"group {group.name} would fall below its minimum size of {listed.min_size}"
    return fleet.members[removal.name].instance.protected


def _over_budget(board: Board, removals: Sequence[Removal], staying: Collection[str]) -> dict[str, str]:
    """A window may have closed, or nodes gone unready, while the replacements were booting."""
    allowance, checked = Allowance(board), {removal.name for removal in removals}
    going: dict[tuple[Policy, Reason], list[str]] = defaultdict(list)
    for removal in removals:
        policy = board.settings.policy_for(removal.group)
        if policy and removal.reason in BUDGETED_REASONS and removal.name not in staying:
            going[policy, removal.reason].append(removal.name)
    objections: dict[str, str] = {}
    for (policy, reason), names in going.items():
        if (left := allowance.left_for(checked, policy, reason)) is not None:
            objections |= dict.fromkeys(names[left:], f"the budget for {reason} nodes now allows {left}")
    return objections


def _uneven(fleet: Fleet, removals: Sequence[Removal], staying: Collection[str]) -> dict[str, str]:
    """Instances may have come or gone since the plan was made."""
    levels, objections = ZoneLevels(fleet, ignoring={removal.name for removal in removals}), {}
    for removal in removals:
        if removal.name in staying or fleet.members[removal.name].instance.state is InstanceState.DELETING:
            continue
        if kept := levels.refusal(removal.name, removal.reason):
            objections[removal.name] = kept.message
        else:
            levels.start(removal.name)
    return objections


def _by_its_pods(board: Board, blockers: Blockers, losses: Losses, removal: Removal, pods: Sequence[Pod]) -> str | None:
    node = board.cluster.nodes[removal.name]
    if not removal.pods and (arrived := next((pod for pod in pods if must_move(pod, board.settings)), None)):
        return f"pod {arrived.key} has arrived on it"
    by_pods = blockers.first(pods, budgets=False) if removal.force_after is None else blockers.first_unmodelled(pods)
    kept = by_annotations(node) or by_pods or losses.first(node, pods, forced=removal.force_after is not None)
    return kept.message if kept else None


def _place(
    board: Board, going: list[str], pods: Mapping[str, Sequence[Pod]], moves: Mapping[str, str]
) -> dict[str, str]:
    layout, settings = board.layout, board.settings
    for row in (layout.rows[name] for name in going):
        layout.close(row)
        for pod in [pod for pod in layout.pods_on(row) if must_move(pod, settings)]:
            layout.lift(pod, row)
    waiting = in_order(board.stand_in(pod) for name in going for pod in pods[name] if must_move(pod, settings))
    placed = as_planned(
        board, ((pod, layout.rows[moves[pod.key]]) for pod in waiting if moves.get(pod.key) in layout.rows)
    )
    placed |= into_free_room(board, [pod for pod in waiting if pod.key not in placed])
    return {key: layout.nodes[row].name for key, row in placed.items()}
