"""One decision."""

from collections.abc import Sequence

from trimtab.model import marks
from trimtab.model.expanders import Expander
from trimtab.model.plan import Cause, Kept, Plan
from trimtab.model.policy import Reason
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.planning.allowance import Allowance
from trimtab.planning.board import Board
from trimtab.planning.candidates import Candidate, Screen
from trimtab.planning.consolidation import Consolidator
from trimtab.planning.expanders import CHEAPEST
from trimtab.planning.fleet import Clock, Fleet
from trimtab.planning.late_arrivals import turn_away_late_arrivals
from trimtab.planning.readiness import State
from trimtab.planning.removals import RECEIVING, Removals
from trimtab.planning.renewal import renew
from trimtab.planning.scale_down import scale_down
from trimtab.planning.scale_up import ScaleUp, scale_up
from trimtab.planning.waiting import still_waiting
from trimtab.planning.write_up import write_up

_LONGEST_WAIT_FOR_A_DRAIN = 120


def decide(
    snapshot: Snapshot,
    settings: Settings,
    now: float,
    expanders: Sequence[Expander] = (CHEAPEST,),
    *,
    search: bool = True,
) -> Plan:
    """The same arguments give the same plan.

    Without `search`, nodes that would be consolidated or replaced are left waiting. That search can take seconds,
    so the controller runs it apart from the decisions that pending pods wait for.
    """
    board = Board(Fleet(snapshot, settings, Clock(now)))
    growth = scale_up(board, expanders)
    turn_away_late_arrivals(board, growth.expecting)
    launched = list(board.purchases())
    # Pods are moved only to nodes that are there.
    for row in (*launched, *board.arriving):
        board.layout.close(row)
    return write_up(board, growth, launched, _removals(board, growth, expanders, search=search))


def _removals(board: Board, growth: ScaleUp, expanders: Sequence[Expander], *, search: bool) -> Removals:
    removals = Removals(board, Allowance(board))
    screen = Screen(board, removals.allowance, growth.expecting)
    plain: list[Candidate] = []
    doomed: list[Candidate] = []
    optional: list[Candidate] = []
    for name, node in sorted(board.cluster.nodes.items()):
        verdict = screen.examine(node)
        if isinstance(verdict, Kept):
            removals.kept[name] = verdict
        elif verdict.must_go:
            doomed.append(verdict)
            removals.unneeded.add(name)
            board.layout.close(verdict.row)
        else:
            (optional if verdict.is_consolidated and verdict.movers else plain).append(verdict)
    scale_down(removals, plain, screen.blockers)
    if not doomed and not optional:
        return removals
    if postponed := _why_postponed(board, growth, search=search):
        removals.keep(doomed, postponed)
    else:
        renew(removals, doomed, expanders)
    ripe = []
    for candidate in optional:
        if kept := _why_not_now(removals, candidate) or postponed:
            removals.keep([candidate], kept)
        else:
            ripe.append(candidate)
    if ripe:
        Consolidator(removals).run(ripe)
    removals.reuse([candidate for candidate in plain if candidate.reason is Reason.EMPTY])
    return removals


def _why_postponed(board: Board, growth: ScaleUp, *, search: bool) -> Kept | None:
    fleet = board.fleet
    if stopped := fleet.history.removals_stopped or fleet.history.consolidation_stopped:
        return Kept(Cause.STOPPED, stopped)
    # They may be the replacements that an earlier leader bought.
    if fleet.history.timers and board.arriving.keys() - growth.expecting:
        return Kept(Cause.WAITING, "nodes with nothing planned for them are booting")
    if _pods_are_moving(board):
        return Kept(Cause.WAITING, "other nodes are being drained")
    return None if search else Kept(Cause.DEFERRED, "it will be weighed in the next search for savings")


def _pods_are_moving(board: Board) -> bool:
    """Between an eviction and its replacement, room looks free that is not. But a stuck drain must not stop all."""
    fleet, cluster = board.fleet, board.cluster
    for name in fleet.history.departing:
        if fleet.states.get(name) is State.LEAVING:
            pods = [pod for pod in cluster.load(name).pods if not (pod.rules.daemon or pod.rules.mirror)]
            record = marks.record_in(cluster.nodes[name].marks, marks.REMOVAL)
            if pods and (record is None or fleet.clock.before(record.since + _LONGEST_WAIT_FOR_A_DRAIN)):
                return True
            # A StatefulSet makes the replacement only once the pod is gone.
            if any(
                pod.deleted is not None and pod.rules.owner and pod.rules.owner.kind == "StatefulSet" for pod in pods
            ):
                return True
    steered = (marks.has_taint(node.marks, marks.RESERVED) for node in cluster.nodes.values())
    return bool(fleet.history.departing) and any(steered)


def _why_not_now(removals: Removals, candidate: Candidate) -> Kept | None:
    fleet = removals.board.fleet
    if candidate.row in removals.receiving:
        return RECEIVING
    return still_waiting(candidate, fleet) or removals.refusal(candidate)
