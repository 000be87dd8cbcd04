"""The removals that a decision has settled on so far, and trying further ones."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

import numpy as np
from msgspec.structs import replace

from trimtab.model.cluster.nodes import ZONE, Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import Cause, Kept
from trimtab.model.policy import Reason
from trimtab.planning.disruption.candidates import Candidate
from trimtab.planning.disruption.limits import DisruptionLimits
from trimtab.planning.disruption.zone_levels import ZoneLevels
from trimtab.planning.packing.problem import Floats
from trimtab.planning.placement.greedy import Placed, in_order, place_one
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.scheduling.node_filter import why_unsuited

RECEIVING = Kept(Cause.BUSY, "it takes pods from nodes that are going")
HOLDS_ROOM = Kept(Cause.NO_SAVING, "it has room that recent surges needed, and the next is likely before a move pays")


@dataclass
class Change:
    """A step of the plan, in rows of the layout."""

    leaving: Sequence[Candidate]
    moves: Placed = field(default_factory=dict)
    bought: Sequence[int] = ()
    # See Step.payers.
    payers: tuple[str, ...] = ()


class Removals:
    def __init__(self, cluster: PlannedCluster, limits: DisruptionLimits) -> None:
        self.cluster, self.limits = cluster, limits
        self.levels = ZoneLevels(cluster.state)
        self.changes: list[Change] = []
        self.kept: dict[str, Kept] = {}
        self.unneeded: set[str] = set()
        # Rows that pods have been moved to. They stay, so that a pod moves once.
        self.receiving: set[int] = set()

    def keep(self, candidates: Iterable[Candidate], kept: Kept) -> None:
        for candidate in candidates:
            self.kept[candidate.name] = replace(kept, disruption_cost=candidate.disruption_cost)

    def refusal(self, candidate: Candidate) -> Kept | None:
        uneven = self.levels.refusal(candidate.name, candidate.reason)
        return uneven or self.limits.refusal(candidate.group, candidate.reason, drains=bool(candidate.movers))

    def affordable(self, candidates: Iterable[Candidate]) -> list[Candidate]:
        """Those that budgets, minimum sizes and zones would let go together. The others are given their reasons."""
        limits, levels, chosen = self.limits.copy(), self.levels.copy(), []
        for candidate in candidates:
            node, group, drains = candidate.node, candidate.group, bool(candidate.movers)
            too_few = None if candidate.must_go else limits.below_minimum(node, group)
            uneven = levels.refusal(node.name, candidate.reason)
            if kept := too_few or uneven or limits.refusal(group, candidate.reason, drains=drains):
                self.keep([candidate], kept)
            else:
                limits.set_aside(node, group)
                limits.spend(group, candidate.reason, drains=drains)
                levels.start(node.name)
                chosen.append(candidate)
        return chosen

    def commit(self, change: Change) -> None:
        for candidate in change.leaving:
            self.limits.set_aside(candidate.node, candidate.group)
            self.limits.spend(candidate.group, candidate.reason, drains=bool(candidate.movers))
            self.levels.start(candidate.name)
            self.kept.pop(candidate.name, None)
        self.receiving.update(change.moves.values())
        self.changes.append(change)

    def reuse(self, empty: Iterable[Candidate]) -> None:
        """Take an empty node that is waiting for its removal instead of buying its twin."""
        layout, offerings = self.cluster.layout, self.cluster.purchases()
        spare = [candidate for candidate in empty if candidate.name in self.kept and not candidate.node.cordoned]
        for change in self.changes:
            for row in list(change.bought):
                offering = offerings[row]
                twins = (c for c in spare if c.group is offering.group and c.node.labels.get(ZONE, "") == offering.zone)
                twin = next((c for c in twins if self._could_stand_in(c.node, row)), None)
                if twin and twin.name in self.unneeded:
                    spare.remove(twin)
                    self.unneeded.discard(twin.name)
                    self.keep([twin], RECEIVING)
                    layout.set_present(row, False)
                    change.bought = [other for other in change.bought if other != row]
                    change.moves = {key: twin.row if to == row else to for key, to in change.moves.items()}

    def _could_stand_in(self, node: Node, row: int) -> bool:
        layout = self.cluster.layout
        planned = (pod for pod in layout.pods_on(row) if pod.node is None)
        same_size = node.allocatable == layout.nodes[row].allocatable
        return same_size and all(why_unsuited(pod.shape, node) is None for pod in planned)

    def lift(self, candidates: Iterable[Candidate]) -> list[Pod]:
        """Take their pods off their nodes, and return the pods that would replace them."""
        stand_ins = []
        for candidate in candidates:
            for pod in candidate.movers:
                self.cluster.layout.lift(pod, candidate.row)
                stand_ins.append(self.cluster.stand_in(pod))
            for pod in candidate.placeholders:
                self.cluster.layout.lift(pod, candidate.row)
                stand_ins.append(pod)
        return in_order(stand_ins)

    def empty_out(self, candidate: Candidate, rank: Floats) -> Placed | None:
        """Move its pods to the first nodes by `rank` that have room. If one finds none, undo that and record why."""
        layout, moves = self.cluster.layout, Placed()
        if candidate.row in self.receiving:
            self.keep([candidate], RECEIVING)
            return None
        real = layout.present.copy()
        real[len(rank) :] = False
        staying = self.cluster.rows_where(self.receiving)
        staying[: len(rank)] |= rank == 0
        # A node that is not ready goes for more than money's sake.
        with self.cluster.trial() as trial, self.cluster.preferences.relaxed(candidate.reason is Reason.UNREADY):
            # Closed, not gone: while it drains it is still a topology domain, and with no pods it may be the emptiest.
            layout.close(candidate.row)
            # A pod with affinity may fit only once the pod that it follows has a place.
            for pod in sorted(self.lift([candidate]), key=lambda pod: bool(pod.shape.affinity)):
                if (row := place_one(self.cluster, pod, real, rank, first=staying)) is None:
                    no_place = _no_place(pod, fits=bool((layout.would_fit(pod) & real).any()))
                    self.keep([candidate], _holds_room(pod) if pod in candidate.placeholders else no_place)
                    return None
                moves[pod.key], staying[row] = row, True
            if fussy := self.cluster.preferences.worth_the_node(candidate.movers, candidate.row, moves):
                message = f"pod {fussy.key} prefers it to the nodes with room, and --max-preference-cost allows that"
                self.keep([candidate], Kept(Cause.BUSY, message))
                return None
            trial.commit()
        return moves

    def destinations(self, worst_first: Sequence[Candidate]) -> Floats:
        """Ranks the real nodes: first those that are no candidates, then the candidates least likely to go."""
        rank = np.zeros(len(self.cluster.observed.nodes))
        rank[[candidate.row for candidate in worst_first]] = range(len(worst_first), 0, -1)
        return rank


def _holds_room(placeholder: Pod) -> Kept:
    if placeholder.rules.owner is None:
        return HOLDS_ROOM
    buffer = placeholder.workload
    return Kept(Cause.BUFFER, f"it holds room for {buffer} that no other node has", buffer, "make the buffer smaller")


def _no_place(pod: Pod, *, fits: bool) -> Kept:
    if fits:
        return Kept(
            Cause.NO_PLACE, f"pod {pod.key} fits only in the node, zone or spot pool of the rest of {pod.workload}"
        )
    return Kept(Cause.NO_PLACE, f"pod {pod.key} fits on no other node")
