"""Packs a set of nodes' pods afresh, with each of those nodes on offer just as it stands."""

from collections.abc import Sequence
from typing import NamedTuple

from trimtab.planning.board import Board, Source
from trimtab.planning.candidates import Candidate
from trimtab.planning.demand import Demand, Offer
from trimtab.planning.fleet import GroupState
from trimtab.planning.kinds import kinds_of
from trimtab.planning.packing.solve import pack
from trimtab.planning.placing import carry_out, group_sizes, spare_room
from trimtab.planning.removals import Change, Removals

_ATTEMPTS = 3


class _Outcome(NamedTuple):
    change: Change
    # Nodes that were to go, but have a pod that found no place.
    stuck: list[Candidate]


def required_saving(candidate: Candidate, board: Board) -> float:
    return board.settings.min_saving * candidate.disruption_cost * candidate.price


def rearrange(removals: Removals, candidates: Sequence[Candidate]) -> Change | None:
    """A change that is worth its disruption, left in place on the board; or None, with the board as it was."""
    board = removals.board
    for _ in range(_ATTEMPTS):
        mark = board.layout.mark()
        change, stuck = _attempt(removals, candidates)
        bought = board.purchases()
        saving = sum(c.price for c in change.leaving) - sum(_dearest(bought[row].group) for row in change.bought)
        if not stuck and saving > max(sum(required_saving(c, board) for c in change.leaving), 1e-6):
            return change
        board.layout.revert(mark)
        candidates = [candidate for candidate in candidates if candidate not in stuck]
        if not stuck or not candidates:
            break
    return None


def _attempt(removals: Removals, candidates: Sequence[Candidate]) -> _Outcome:
    board, layout = removals.board, removals.board.layout
    before = set(board.purchases())
    pods = removals.lift(candidates)
    stand_ins = {pod.key: pod for pod in pods}
    kinds, _ = kinds_of(pods, layout)
    # Keeping a node spares its pods a move, which counts as money off its price.
    offers = [
        Offer(
            c.row,
            max(c.price - required_saving(c, board), 1e-6),
            rows=(c.row,),
            residents=tuple(stand_ins[pod.key] for pod in c.movers),
        )
        for c in candidates
    ]
    offers += spare_room(board, kinds, avoid=[candidate.row for candidate in candidates])
    offers += [Offer(source.row, _dearest(source.group), source) for source in _preferred(board)]
    demand = Demand(board, kinds, offers) if kinds else None
    bins = pack(demand.problem) if demand and len(demand.problem.demand) else []

    taken = {offer for offer, _ in bins}
    leaving = [candidate for index, candidate in enumerate(candidates) if index not in taken]
    for index, candidate in enumerate(candidates):
        if index in taken:
            for pod in candidate.movers:
                layout.place(pod, candidate.row)
                del stand_ins[pod.key]
        else:
            layout.close(candidate.row)
    sizes = group_sizes(board)
    sizes.subtract(c.group.name for c in (*leaving, *(c for change in removals.changes for c in change.leaving)))
    moves = carry_out(board, demand, bins, list(stand_ins.values()), sizes)
    stuck = [candidate for candidate in leaving if any(pod.key not in moves for pod in candidate.movers)]
    return _Outcome(Change(leaving, moves, [row for row in board.purchases() if row not in before]), stuck)


def _dearest(state: GroupState) -> float:
    """A group of mixed types may launch any that it runs now, so a saving must hold for the dearest of them."""
    prices = state.group.prices_by_type
    instances = state.group.listed.instances if prices else ()
    return max([state.price, *(prices.get(each.instance_type, 0) for each in instances if not each.drift)])


def _preferred(board: Board) -> list[Source]:
    """Savings never override a user's priorities: only the groups that they rank highest replace anything."""
    sources = board.open_sources()
    best = min((board.tiers[source.group.name] for source in sources), default=0)
    return [source for source in sources if board.tiers[source.group.name] == best]
