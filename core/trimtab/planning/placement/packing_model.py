"""Turns kinds of pods, and the nodes that could take them, into a packing problem."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trimtab.model.cluster.nodes import HOSTNAME
from trimtab.model.cluster.pods import Pod, PodTerm
from trimtab.model.quantity import PODS
from trimtab.planning.packing.problem import UNLIMITED, Counts, Flags, Floats, Problem
from trimtab.planning.placement.domains import Cell, Quotas, cell_of, domain_keys
from trimtab.planning.placement.equivalence import EquivalentPods
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.supply import Offering
from trimtab.scheduling.topology import counted_by

# A zone with no node yet is opened for spread's sake only if its nodes cost at most this many times the cheapest.
_DEAREST_NEW_DOMAIN = 2


@dataclass(frozen=True)
class NodeOption:
    """Nodes that are alike: any number from a source, or else `rows`, which exist or are paid for."""

    row: int
    price: float = 0.0
    source: Offering | None = None
    rows: tuple[int, ...] = ()
    # Pods that were lifted from the row, and that stay there if the offer is taken.
    residents: tuple[Pod, ...] = ()


class PackingModel:
    """`problem` has a class for each kind and topology cell; `kinds` says which kind each class is."""

    def __init__(self, cluster: PlannedCluster, kinds: Sequence[EquivalentPods], offers: Sequence[NodeOption]) -> None:
        self._cluster, self._layout, self._kinds, self.offers = cluster, cluster.layout, kinds, offers
        self._rows = np.array([offer.row for offer in offers])
        self._price = np.array([offer.price for offer in offers])
        self._living = self._residents_by_kind()
        conflicts = self._conflicts()
        most = self._most(conflicts)
        classes = self._classes(most)
        of = np.array([index for index, _, _ in classes], np.int64)
        inside = np.array([cell for _, cell, _ in classes]).reshape(len(classes), len(offers)).T
        sizes, room = self._sizes()
        usage, limits = self._limits()
        self.kinds = [kinds[index] for index in of]
        self.problem = Problem(
            sizes=sizes[of],
            demand=np.array([count for _, _, count in classes], np.int64),
            room=room,
            price=self._price,
            most=self._without_needless_gambles(most[:, of] * inside),
            conflicts=conflicts[np.ix_(of, of)] if conflicts.any() else None,
            residents=self._living[:, of] * inside if self._living.any() else None,
            usage=usage,
            limits=limits,
        )

    def _residents_by_kind(self) -> Counts:
        living = np.zeros((len(self.offers), len(self._kinds)), np.int64)
        if any(offer.residents for offer in self.offers):
            kind_of = {pod.key: index for index, kind in enumerate(self._kinds) for pod in kind.pods}
            for index, offer in enumerate(self.offers):
                np.add.at(living[index], [kind_of[pod.key] for pod in offer.residents if pod.key in kind_of], 1)
        return living

    def _sizes(self) -> tuple[Floats, Floats]:
        """Volume attachments are resources like any other."""
        resources = sorted({name for kind in self._kinds for name in kind.shape.requests})
        drivers = sorted({driver for kind in self._kinds for driver, _ in kind.attachments})
        self.resources = [PODS, *resources, *drivers]
        sizes = np.array(
            [
                [
                    1,
                    *(kind.shape.requests.get(r, 0) for r in resources),
                    *(dict(kind.attachments).get(d, 0) for d in drivers),
                ]
                for kind in self._kinds
            ],
            np.float64,
        )
        free = [self._layout.free(resource) for resource in (PODS, *resources)]
        free += [self._layout.volumes.free_attachments(driver) for driver in drivers]
        room = np.array([column[self._rows] for column in free], np.float64).T
        room[:, 1 + len(resources) :] -= self._living @ sizes[:, 1 + len(resources) :]
        for index, offer in enumerate(self.offers):
            for pod in offer.residents:
                room[index, : 1 + len(resources)] -= [1, *(pod.shape.requests.get(r, 0) for r in resources)]
        return sizes, np.maximum(room, 0)

    def _conflicts(self) -> Flags:
        """Kinds that may not share a node. Two kinds under one hostname spread are kept apart, to be safe."""
        conflicts = np.zeros((len(self._kinds),) * 2, np.bool_)
        counted: dict[PodTerm, list[int]] = defaultdict(list)
        for index, kind in enumerate(self._kinds):
            for term in kind.counted_in:
                counted[term].append(index)
        with_ports = [(index, kind) for index, kind in enumerate(self._kinds) if kind.shape.host_ports]
        for index, kind in enumerate(self._kinds):
            shape = kind.shape
            for term in (*shape.anti_affinity, *(counted_by(spread, shape) for spread in shape.spread)):
                if term.topology_key == HOSTNAME:
                    conflicts[index, counted[term]] = conflicts[counted[term], index] = True
            for other, rival in with_ports if shape.host_ports else ():
                if any(port.conflicts_with(used) for port in shape.host_ports for used in rival.shape.host_ports):
                    conflicts[index, other] = True
        np.fill_diagonal(conflicts, False)
        return conflicts

    def _most(self, conflicts: Flags) -> Counts:
        most = np.array([kind.allowed[self._rows] * self._per_node(kind) for kind in self._kinds]).T
        if self._living.any():
            most = np.where((self._living > 0) @ conflicts, 0, most - self._living)
        return np.asarray(np.maximum(most, 0))

    def _per_node(self, kind: EquivalentPods) -> Counts:
        shape, layout = kind.shape, self._layout
        alone = shape.host_ports or any(
            t.topology_key == HOSTNAME and t in kind.counted_in for t in shape.anti_affinity
        )
        most = np.full(len(self._rows), 1 if alone else UNLIMITED)
        for spread in shape.spread:
            if spread.topology_key == HOSTNAME:
                # A node that is new or being drained has none of these pods, so the least count is taken as 0.
                counts, _ = layout.topology.spread_counts(spread, shape, layout.present)
                left = spread.max_skew - counts[layout.table.label(HOSTNAME).codes[self._rows]]
                most = np.minimum(most, left if counted_by(spread, shape) in kind.counted_in else (left >= 0) * most)
        return most

    def _classes(self, most: Counts) -> list[tuple[int, Flags, int]]:
        """Each is a kind's index, the offers in its cell and its number of pods."""
        classes = []
        quotas, everywhere = Quotas(self._layout), np.ones(len(self.offers), np.bool_)
        cells_by_keys: dict[tuple[str, ...], list[Cell]] = {}
        for index, kind in enumerate(self._kinds):
            keys = tuple(domain_keys(kind))
            if not keys:
                classes.append((index, everywhere, len(kind.pods)))
                continue
            if keys not in cells_by_keys:
                cells_by_keys[keys] = [cell_of(self._layout.nodes[row], keys) for row in self._rows]
            cells, homes = cells_by_keys[keys], Counter[Cell]()
            for offer in np.flatnonzero(self._living[:, index]):
                homes[cells[offer]] += int(self._living[offer, index])
            for cell, count in quotas.share_out(kind, self._usable(cells, most[:, index], homes, keys), homes).items():
                classes.append((index, np.array([other == cell for other in cells]), count))
        return classes

    def _usable(self, cells: list[Cell], most: Counts, homes: Counter[Cell], keys: tuple[str, ...]) -> list[Cell]:
        admitting: list[int] = np.flatnonzero(most).tolist()
        cheapest = min((self._price[offer] for offer in admitting if self.offers[offer].source), default=0)
        usable = dict.fromkeys(homes)
        for offer in admitting:
            cell = cells[offer]
            if cell not in usable and (
                self._price[offer] <= _DEAREST_NEW_DOMAIN * cheapest or self._exists(cell, keys)
            ):
                usable[cell] = None
        return list(usable)

    def _exists(self, cell: Cell, keys: tuple[str, ...]) -> bool:
        layout = self._layout
        return all((layout.table.label(k).among([v]) & layout.present).any() for k, v in zip(keys, cell, strict=True))

    def _without_needless_gambles(self, most: Counts) -> Counts:
        """A pod that needs one zone is offered a group that spans several only if no other group will do."""
        spanning: dict[str, list[int]] = defaultdict(list)
        for index, offer in enumerate(self.offers):
            if offer.source and not offer.source.zone_is_certain:
                spanning[offer.source.group.name].append(index)
        certain = [index for index, offer in enumerate(self.offers) if offer.source and offer.source.zone_is_certain]
        for zones in spanning.values():
            most[zones] *= most[zones].all(axis=0) | ~most[certain].any(axis=0)
        return most

    def _limits(self) -> tuple[Floats, Floats]:
        offers, nodes = self.offers, self._layout.nodes
        usage: list[Sequence[float]] = [
            [limit.taken_by(nodes[offer.row]) if offer.source else 0 for offer in offers]
            for limit in self._cluster.limits
        ]
        limits = [max(left, 0) for left in self._cluster.cluster_headroom().values()]
        headroom, pods = self._cluster.group_headroom(), sum(len(kind.pods) for kind in self._kinds)
        sharing: dict[str | int, list[int]] = defaultdict(list)
        for index, offer in enumerate(offers):
            sharing[offer.source.group.name if offer.source else index].append(index)
        for key, indexes in sharing.items():
            supply = headroom[key] if isinstance(key, str) else len(offers[key].rows)
            if supply < pods or offers[indexes[0]].residents:
                usage.append(np.bincount(indexes, minlength=len(offers)).tolist())
                limits.append(supply)
        return np.array(usage, np.float64), np.array(limits, np.float64)
