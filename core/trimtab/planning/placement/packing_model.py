"""Turns sets of equivalent pods, and the nodes that could take them, into a packing problem."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from trimtab.model.cluster.nodes import HOSTNAME
from trimtab.model.cluster.pods import Pod, PodTerm
from trimtab.model.quantity import PODS
from trimtab.planning.packing.problem import UNLIMITED, Counts, Flags, Floats, Problem
from trimtab.planning.placement.device_sizes import DeviceSizes
from trimtab.planning.placement.domains import Cell, Quotas, cell_of, domain_keys
from trimtab.planning.placement.equivalence import EquivalentPods
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.supply import Offering
from trimtab.scheduling.topology import counted_by

# A zone with no node yet is opened for spread's sake only if its nodes cost at most this many times the cheapest.
_DEAREST_NEW_DOMAIN = 2


@dataclass(frozen=True)
class NodeOption:
    """Nodes that are alike: any number of an offering, or else `rows`, which exist or are paid for."""

    row: int
    price: float = 0.0
    offering: Offering | None = None
    rows: tuple[int, ...] = ()
    # Pods that were lifted from the row, and that stay there if the option is taken.
    residents: tuple[Pod, ...] = ()


class PackingModel:
    """`problem` has a class for each set and topology cell, and an offer for each of `options`.

    `equivalents` says which set each class is of.
    """

    def __init__(
        self, cluster: PlannedCluster, equivalents: Sequence[EquivalentPods], options: Sequence[NodeOption]
    ) -> None:
        self._cluster, self._layout, self._equivalents, self.options = cluster, cluster.layout, equivalents, options
        self._rows = np.array([option.row for option in options])
        self._price = np.array([option.price for option in options])
        self._living = self._count_residents()
        self._devices = DeviceSizes(cluster.layout, equivalents, self._rows.tolist())
        conflicts = self._conflicts()
        most = self._most(conflicts)
        classes = self._classes(most)
        of = np.array([index for index, _, _ in classes], np.int64)
        inside = np.array([cell for _, cell, _ in classes]).reshape(len(classes), len(options)).T
        sizes, room = self._sizes()
        usage, limits = self._limits()
        self.equivalents = [equivalents[index] for index in of]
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
            quick=cluster.state.snapshot.supposing.quick,
        )

    def dislikes(self) -> Floats:
        """O x K: what each class's soft rules hold against each offer."""
        rows, found = [option.row for option in self.options], np.zeros(self.problem.most.shape)
        for k, equivalent in enumerate(self.equivalents):
            if equivalent.dislike is not None:
                found[:, k] = equivalent.dislike[rows]
        return found

    def _count_residents(self) -> Counts:
        living = np.zeros((len(self.options), len(self._equivalents)), np.int64)
        if any(option.residents for option in self.options):
            index_of = {pod.key: index for index, equivalent in enumerate(self._equivalents) for pod in equivalent.pods}
            for index, option in enumerate(self.options):
                np.add.at(living[index], [index_of[pod.key] for pod in option.residents if pod.key in index_of], 1)
        return living

    def _sizes(self) -> tuple[Floats, Floats]:
        """Volume attachments and DRA devices are resources like any other."""
        resources = sorted({name for equivalent in self._equivalents for name in equivalent.shape.requests})
        drivers = sorted({driver for equivalent in self._equivalents for driver, _ in equivalent.attachments})
        self.resources = [PODS, *resources, *drivers, *self._devices.names]
        sizes = np.array(
            [
                [
                    1,
                    *(equivalent.shape.requests.get(r, 0) for r in resources),
                    *(dict(equivalent.attachments).get(d, 0) for d in drivers),
                ]
                for equivalent in self._equivalents
            ],
            np.float64,
        )
        free = [self._layout.free(resource) for resource in (PODS, *resources)]
        free += [self._layout.volumes.free_attachments(driver) for driver in drivers]
        room = np.array([column[self._rows] for column in free], np.float64).T
        if self._devices.names:
            sizes, room = np.hstack([sizes, self._devices.sizes()]), np.hstack([room, self._devices.room()])
        room[:, 1 + len(resources) :] -= self._living @ sizes[:, 1 + len(resources) :]
        for index, option in enumerate(self.options):
            for pod in option.residents:
                room[index, : 1 + len(resources)] -= [1, *(pod.shape.requests.get(r, 0) for r in resources)]
        return sizes, np.maximum(room, 0)

    def _conflicts(self) -> Flags:
        """Sets that may not share a node. Two sets under one hostname spread are kept apart, to be safe."""
        conflicts = np.zeros((len(self._equivalents),) * 2, np.bool_)
        counted: dict[PodTerm, list[int]] = defaultdict(list)
        for index, equivalent in enumerate(self._equivalents):
            for term in equivalent.counted_in:
                counted[term].append(index)
        with_ports = [
            (index, equivalent) for index, equivalent in enumerate(self._equivalents) if equivalent.shape.host_ports
        ]
        for index, equivalent in enumerate(self._equivalents):
            shape = equivalent.shape
            for term in (*shape.anti_affinity, *(counted_by(spread, shape) for spread in shape.spread)):
                if term.topology_key == HOSTNAME:
                    conflicts[index, counted[term]] = conflicts[counted[term], index] = True
            for other, rival in with_ports if shape.host_ports else ():
                if any(port.conflicts_with(used) for port in shape.host_ports for used in rival.shape.host_ports):
                    conflicts[index, other] = True
        self._devices.mark_conflicts(conflicts)
        np.fill_diagonal(conflicts, False)
        return conflicts

    def _most(self, conflicts: Flags) -> Counts:
        most = np.array(
            [equivalent.allowed[self._rows] * self._per_node(equivalent) for equivalent in self._equivalents]
        ).T
        if self._living.any():
            most = np.where((self._living > 0) @ conflicts, 0, most - self._living)
        return np.asarray(np.maximum(most, 0))

    def _per_node(self, equivalent: EquivalentPods) -> Counts:
        shape, layout = equivalent.shape, self._layout
        alone = shape.host_ports or any(
            t.topology_key == HOSTNAME and t in equivalent.counted_in for t in shape.anti_affinity
        )
        most = np.full(len(self._rows), 1 if alone else UNLIMITED)
        if equivalent.device_claims:
            most = np.minimum(most, self._devices.most(equivalent))
        for spread in shape.spread:
            if spread.topology_key == HOSTNAME:
                # A node that is new or being drained has none of these pods, so the least count is taken as 0.
                counts, _ = layout.topology.spread_counts(spread, shape, layout.present)
                left = spread.max_skew - counts[layout.table.label(HOSTNAME).codes[self._rows]]
                most = np.minimum(
                    most, left if counted_by(spread, shape) in equivalent.counted_in else (left >= 0) * most
                )
        return most

    def _classes(self, most: Counts) -> list[tuple[int, Flags, int]]:
        """Each is a set's index, the options in its cell and its number of pods."""
        classes = []
        quotas, everywhere = Quotas(self._layout), np.ones(len(self.options), np.bool_)
        cells_by_keys: dict[tuple[str, ...], list[Cell]] = {}
        for index, equivalent in enumerate(self._equivalents):
            keys = tuple(domain_keys(equivalent))
            if not keys:
                classes.append((index, everywhere, len(equivalent.pods)))
                continue
            if keys not in cells_by_keys:
                cells_by_keys[keys] = [cell_of(self._layout.nodes[row], keys) for row in self._rows]
            cells, homes = cells_by_keys[keys], Counter[Cell]()
            for home in np.flatnonzero(self._living[:, index]):
                homes[cells[home]] += int(self._living[home, index])
            for cell, count in quotas.share_out(
                equivalent, self._usable(cells, most[:, index], homes, keys), homes
            ).items():
                classes.append((index, np.array([other == cell for other in cells]), count))
        return classes

    def _usable(self, cells: list[Cell], most: Counts, homes: Counter[Cell], keys: tuple[str, ...]) -> list[Cell]:
        admitting: list[int] = np.flatnonzero(most).tolist()
        cheapest = min((self._price[index] for index in admitting if self.options[index].offering), default=0)
        usable = dict.fromkeys(homes)
        for index in admitting:
            cell = cells[index]
            if cell not in usable and (
                self._price[index] <= _DEAREST_NEW_DOMAIN * cheapest or self._exists(cell, keys)
            ):
                usable[cell] = None
        return list(usable)

    def _exists(self, cell: Cell, keys: tuple[str, ...]) -> bool:
        layout = self._layout
        return all((layout.table.label(k).among([v]) & layout.present).any() for k, v in zip(keys, cell, strict=True))

    def _without_needless_gambles(self, most: Counts) -> Counts:
        """A pod that needs one zone is offered a group that spans several only if no other group will do."""
        spanning: dict[str, list[int]] = defaultdict(list)
        for index, option in enumerate(self.options):
            if option.offering and not option.offering.zone_is_certain:
                spanning[option.offering.group.name].append(index)
        certain = [
            index for index, option in enumerate(self.options) if option.offering and option.offering.zone_is_certain
        ]
        for zones in spanning.values():
            most[zones] *= most[zones].all(axis=0) | ~most[certain].any(axis=0)
        return most

    def _limits(self) -> tuple[Floats, Floats]:
        options, nodes = self.options, self._layout.nodes
        usage: list[Sequence[float]] = [
            [limit.taken_by(nodes[option.row]) if option.offering else 0 for option in options]
            for limit in self._cluster.limits
        ]
        limits = [max(left, 0) for left in self._cluster.cluster_headroom().values()]
        headroom, pods = self._cluster.group_headroom(), sum(len(equivalent.pods) for equivalent in self._equivalents)
        sharing: dict[str | int, list[int]] = defaultdict(list)
        for index, option in enumerate(options):
            sharing[option.offering.group.name if option.offering else index].append(index)
        for key, indexes in sharing.items():
            supply = headroom[key] if isinstance(key, str) else len(options[key].rows)
            if supply < pods or options[indexes[0]].residents:
                usage.append(np.bincount(indexes, minlength=len(options)).tolist())
                limits.append(supply)
        groups = [option.offering.group if option.offering else None for option in options]
        for left, taken in self._cluster.ceilings().shared_by(groups):
            usage.append(taken)
            limits.append(left)
        return np.array(usage, np.float64), np.array(limits, np.float64)
