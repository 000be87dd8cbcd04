"""Packs a set of nodes' pods afresh, with each of those nodes on offer just as it stands."""

from collections.abc import Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.model.cluster.pods import Pod
from trimtab.model.sizes import with_requests
from trimtab.planning.disruption.candidates import Candidate
from trimtab.planning.disruption.consolidation.outlook import required_share
from trimtab.planning.disruption.consolidation.trades import Trade, dearest, trades
from trimtab.planning.disruption.even_zones import EvenZones
from trimtab.planning.disruption.removals import Change, Removals
from trimtab.planning.placement.equivalence import equivalents_of
from trimtab.planning.placement.packing_model import NodeOption, PackingModel
from trimtab.planning.placement.place import carry_out, spare_room
from trimtab.planning.placement.pool_shares import pack_over_pools

_ATTEMPTS = 3


class _Outcome(NamedTuple):
    change: Change
    # Nodes that were to go, but have a pod that found no place.
    stuck: list[Candidate]


def rearrange(removals: Removals, candidates: Sequence[Candidate]) -> Change | None:
    """A change that is worth its disruption, left in place; or None, with the cluster as it was."""
    whole = Change([])
    for trade in trades(candidates, removals.cluster):
        # A node that has gone or taken pods in an earlier trade is settled.
        settled = {*(c.row for c in whole.leaving), *whole.moves.values()}
        rest = [c for c in trade.candidates if c.row not in settled]
        with removals.cluster.offering_only(trade.offerings):
            change = _evenly_traded(removals, trade._replace(candidates=rest)) if rest else None
        if change:
            whole = Change(
                [*whole.leaving, *change.leaving], {**whole.moves, **change.moves}, [*whole.bought, *change.bought]
            )
    return whole if whole.leaving else None


def _evenly_traded(removals: Removals, trade: Trade) -> Change | None:
    """The packer keeps the fullest nodes, wherever they are. Others of their price go instead if that saves as much."""
    cluster = removals.cluster
    with cluster.trial() as trial:
        change = _traded(removals, trade)
        other = EvenZones(removals).instead_of(change.leaving, trade.candidates) if change else None
        if not change or not other or change.bought:
            trial.commit()
            return change
    with cluster.trial() as trial:
        even = _traded(removals, trade._replace(candidates=other))
        if even and len(even.leaving) == len(other) and not even.bought:
            trial.commit()
            return even
    return _traded(removals, trade)


def _traded(removals: Removals, trade: Trade) -> Change | None:
    cluster = removals.cluster
    for _ in range(_ATTEMPTS):
        with cluster.trial() as trial:
            change, stuck = _attempt(removals, trade)
            purchases = cluster.purchases()
            bought = [purchases[row] for row in change.bought]
            saving = sum(c.price for c in change.leaving) - sum(dearest(offering.group) for offering in bought)
            pays = saving > max(sum(required_share(c, cluster) * c.price for c in change.leaving), 1e-6)
            if not stuck and pays and trade.allows(change.leaving, bought, cluster):
                trial.commit()
                return change
        trade = trade._replace(candidates=[c for c in trade.candidates if c not in stuck])
        if not stuck or not trade.candidates:
            break
    return None


def _as_resident(pod: Pod, stand_in: Pod) -> Pod:
    """A pod that would come back smaller keeps its size while it stays."""
    kept = {name: n for name, n in pod.shape.requests.items() if n > stand_in.shape.requests.get(name, 0)}
    return replace(stand_in, shape=with_requests(stand_in.shape, kept)) if kept else stand_in


def _attempt(removals: Removals, trade: Trade) -> _Outcome:
    cluster, layout, candidates = removals.cluster, removals.cluster.layout, trade.candidates
    before = set(cluster.purchases())
    pods = removals.lift(candidates)
    stand_ins = {pod.key: pod for pod in pods}
    equivalents, _ = equivalents_of(pods, cluster)
    # Keeping a node spares its pods a move, which counts as money off its price.
    options = [
        NodeOption(
            c.row,
            max(trade.worth_of(c, cluster) * (1 - required_share(c, cluster)), 1e-6),
            rows=(c.row,),
            residents=tuple(_as_resident(pod, stand_ins[pod.key]) for pod in c.load),
        )
        for c in candidates
    ]
    options += spare_room(cluster, equivalents, avoid=[candidate.row for candidate in candidates])
    options += [
        NodeOption(offering.row, trade.cost_of(offering, cluster), offering) for offering in cluster.open_offerings()
    ]
    model = PackingModel(cluster, equivalents, options) if equivalents else None
    bins = pack_over_pools(cluster, model) if model and len(model.problem.demand) else []

    taken = {offer for offer, _ in bins}
    leaving = [candidate for index, candidate in enumerate(candidates) if index not in taken]
    for index, candidate in enumerate(candidates):
        if index in taken:
            for pod in candidate.load:
                layout.place(pod, candidate.row)
                del stand_ins[pod.key]
        else:
            layout.close(candidate.row)
    sizes = cluster.group_sizes()
    sizes.subtract(c.group.name for c in (*leaving, *(c for change in removals.changes for c in change.leaving)))
    moves = carry_out(cluster, model, bins, list(stand_ins.values()), sizes)
    stuck = [candidate for candidate in leaving if any(pod.key not in moves for pod in candidate.load)]
    # Room for a surge is kept, but a node that was bought for nothing else would only be removed again as empty.
    used = {moves.get(pod.key) for each in leaving for pod in (*each.movers, *cluster.buffered.get(each.row, ()))}
    for row in cluster.purchases().keys() - before - used:
        layout.set_present(row, False)
        stuck += [c for c in leaving if c not in stuck and any(moves[pod.key] == row for pod in c.placeholders)]
    return _Outcome(Change(leaving, moves, [row for row in cluster.purchases() if row not in before]), stuck)
