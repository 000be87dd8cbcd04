"""Says which pod takes which place in a packing, and in which zone each bin is bought, so that workloads are spread.

A packing counts pods by size, and takes any one of several zones that cost the same. Both leave a choice that is free.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np

from trimtab.model.cluster.nodes import HOSTNAME
from trimtab.model.cluster.pods import Pod
from trimtab.planning.packing.problem import Bin, Counts, Flags, Floats, stack
from trimtab.planning.placement.balancing import Twins
from trimtab.planning.placement.equivalence import EquivalentPods
from trimtab.planning.placement.packing_model import PackingModel
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.preferences import GATHERED, Spreading
from trimtab.scheduling.replicas import Workload

_ROUNDS = 6
# Looking for a better place for one pod takes a unit for each pod and bin, and this many besides.
_WORK = 3e6
_WORK_PER_TRY = 2000
_NEGLIGIBLE = 1e-9


class _Crowds:
    """How many replicas of each workload are in each domain of one topology key. Workload 0 stands for none.

    Crowding is the sum of the squares of the shares, so it is least when they are even.
    """

    def __init__(self, key: str, spreadings: Sequence[Spreading], taken: Sequence[Counts], domains: Counts) -> None:
        self.size = np.array([1, *(each.workload.size for each in spreadings)])
        self.weight = np.array([0, *(each.weights.get(key, 0) for each in spreadings)]) / self.size**2
        # A workload that asks for spread, and gets none at all, is worse off than its shares say.
        self._if_all = np.array(
            [0, *(GATHERED if key in each.guarded else max(each.weights.get(key, 0) - 1, 0) for each in spreadings)]
        )
        self.known, self.of = np.unique(domains, return_inverse=True)
        self.counts = np.zeros((len(self.size), len(self.known)), np.int64)
        for workload, others in enumerate(taken, 1):
            index = np.minimum(np.searchsorted(self.known, others), len(self.known) - 1)
            np.add.at(self.counts[workload], index[self.known[index] == others], 1)

    def joining(self, workloads: Counts | int, others: Counts) -> Floats:
        """What it adds for a replica to join so many others."""
        is_last = others + 1 == self.size[workloads]
        return np.asarray(self.weight[workloads] * (2 * others + 1) + self._if_all[workloads] * is_last)

    def moving(self, workloads: Counts | int, origins: Counts | int, targets: Counts | int) -> Floats:
        old, new = self.of[origins], self.of[targets]
        change = self.joining(workloads, self.counts[workloads, new])
        return np.asarray((change - self.joining(workloads, self.counts[workloads, old] - 1)) * (old != new))


class Seating:
    """`pods[i]` sits in bin `seats[i]`, which is of offer `offers[seats[i]]`."""

    def __init__(self, cluster: PlannedCluster, model: PackingModel, bins: list[Bin], wanted: Collection[str]) -> None:
        self._cluster, self._model, self._problem = cluster, model, model.problem
        self.offers, self._counts = stack(bins)
        dealt = list(self._dealt(wanted))
        self.pods = [pod for pod, _, _ in dealt]
        self.classes, self.seats = (np.array([each[column] for each in dealt], np.int64) for column in (1, 2))
        spreadings = [cluster.preferences.spreading(pod) for pod in self.pods]
        by_workload = {each.workload: each for each in spreadings if each}
        numbers = {workload: number for number, workload in enumerate(by_workload, 1)}
        self.workloads = np.array([numbers[each.workload] if each else 0 for each in spreadings], np.int64)
        self._spreadings = list(by_workload.values())
        self._keys = sorted({key for each in self._spreadings for key in each.weights})
        self._rows = np.array([option.row for option in model.options])
        self._dislikes = model.dislikes()

    def bins(self) -> list[Bin]:
        return [Bin(int(offer), counts) for offer, counts in zip(self.offers, self._counts, strict=True)]

    def choose_zones(self, sizes: Mapping[str, int]) -> None:
        """Each bin is bought where its pods are least crowded, and otherwise in the group that is smallest."""
        twins = Twins(self._cluster, self._model, self.bins(), sizes)
        if not twins.exist:
            return
        crowds = [self._crowds(key, self._rows) for key in self._keys if key != HOSTNAME]
        guests: dict[int, list[int]] = defaultdict(list)
        for seat, workload in zip(self.seats.tolist(), self.workloads.tolist(), strict=True):
            guests[seat].append(workload)
        for seat in twins.least_free_first():
            workloads, offers = np.array(sorted(guests[seat]), np.int64), twins.of(seat)
            if len(offers) > 1:
                penalty = self._dislikes[offers] @ self._counts[seat]
                before = np.arange(len(workloads)) - np.searchsorted(workloads, workloads)
                for each in crowds:
                    penalty += each.joining(workloads, each.counts[workloads, each.of[offers, None]] + before).sum(1)
                offers = offers[penalty <= penalty.min() + _NEGLIGIBLE]
            self.offers[seat] = offer = twins.take(seat, offers)
            for each in crowds:
                np.add.at(each.counts[:, each.of[offer]], workloads, 1)

    def even_out(self) -> None:
        """Moves pods into spare room, or trades their places, wherever they mind that less."""
        if len(self.offers) < 2 or not (self._spreadings or self._dislikes.any()):
            return
        # Bins of one offer are different nodes.
        alone = np.array([self._model.options[offer].rows == (self._rows[offer],) for offer in self.offers])
        nodes = np.where(alone, self._rows[self.offers], -1 - np.arange(len(self.offers)))
        crowds = [self._crowds(key, nodes if key == HOSTNAME else self._rows[self.offers]) for key in self._keys]
        for each in crowds:
            np.add.at(each.counts, (self.workloads, each.of[self.seats]), 1)
        self._room = self._problem.room[self.offers] - self._counts @ self._problem.sizes
        tries = int(_WORK // (len(self.pods) + len(self.offers) + _WORK_PER_TRY))
        for _ in range(_ROUNDS):
            improved, stuck = False, set()
            for pod in self._worst_seated(crowds):
                if tries and (alike := (self.workloads[pod], self.classes[pod], self.seats[pod])) not in stuck:
                    tries -= 1
                    if self._reseat(pod, crowds):
                        improved = True
                    else:
                        stuck.add(alike)
            if not improved:
                return

    def _dealt(self, wanted: Collection[str]) -> Iterator[tuple[Pod, int, int]]:
        """Each pod with its class and bin. Every workload is dealt out evenly over all the places of its size."""
        places: dict[EquivalentPods, list[tuple[int, int]]] = defaultdict(list)
        for k, seat in zip(*np.nonzero(self._counts.T), strict=True):
            places[self._model.equivalents[k]] += [(int(k), int(seat))] * self._counts[seat, k]
        for equivalent, own in places.items():
            pods = [pod for pod in equivalent.pods if pod.key in wanted][: len(own)]
            spreadings = map(self._cluster.preferences.spreading, pods)
            workloads = [each.workload if each and each.guarded else None for each in spreadings]
            sizes, seen, positions = Counter(workloads), Counter[Workload | None](), []
            for workload in workloads:
                positions.append((seen[workload] + 0.5) / sizes[workload])
                seen[workload] += 1
            for pod, place in zip(pods, np.argsort(np.argsort(positions, kind="stable")), strict=True):
                yield pod, *own[int(place)]

    def _crowds(self, key: str, rows: Counts) -> _Crowds:
        domains = self._cluster.preferences.domains
        taken = [domains(key, each.workload.rows()) for each in self._spreadings]
        return _Crowds(key, self._spreadings, taken, domains(key, rows))

    def _worst_seated(self, crowds: list[_Crowds]) -> list[int]:
        dislikes = self._dislikes[self.offers]
        regret = dislikes[self.seats, self.classes] - dislikes.min(axis=0)[self.classes]
        for each in crowds:
            best = np.where(each.weight > 0, each.counts.min(axis=1), each.counts.max(axis=1))[self.workloads]
            others = each.counts[self.workloads, each.of[self.seats]] - 1
            regret += np.maximum(each.joining(self.workloads, others) - each.joining(self.workloads, best), 0)
        return [int(pod) for pod in np.argsort(-regret, kind="stable") if regret[pod] > _NEGLIGIBLE]

    def _reseat(self, pod: int, crowds: list[_Crowds]) -> bool:
        sizes, k, seat = self._problem.sizes, int(self.classes[pod]), int(self.seats[pod])
        change = self._change(crowds, int(self.workloads[pod]), k, seat, np.arange(len(self.offers)))
        better = change < -_NEGLIGIBLE
        if not better.any():
            return False
        admits = self._admitting(k)
        if len(free := np.flatnonzero(better & admits & np.all(self._room >= sizes[k], axis=1))):
            self._move(pod, int(free[change[free].argmin()]), crowds)
            return True
        others = np.flatnonzero(better[self.seats] & (self.workloads != (self.workloads[pod] or -1)))
        classes, seats = self.classes[others], self.seats[others]
        growth = sizes[k] - sizes[classes]
        fit = np.all((growth <= self._room[seats]) & (-growth <= self._room[seat]), axis=1)
        fit &= (classes == k) | (admits[seats] & self._admitted_to(seat)[classes])
        others, classes, seats = others[fit], classes[fit], seats[fit]
        both = change[seats] + self._change(crowds, self.workloads[others], classes, seats, seat)
        if both.min(initial=0) >= -_NEGLIGIBLE:
            return False
        self._move(pod, int(seats[both.argmin()]), crowds)
        self._move(int(others[both.argmin()]), seat, crowds)
        return True

    def _change(
        self, crowds: list[_Crowds], workloads: Counts | int, k: Counts | int, old: Counts | int, new: Counts | int
    ) -> Floats:
        change: Floats = self._dislikes[self.offers[new], k] - self._dislikes[self.offers[old], k]
        for each in crowds:
            change += each.moving(workloads, old, new)
        return change

    def _admitting(self, k: int) -> Flags:
        """The bins that would take one more of the class, room aside."""
        admits: Flags = self._counts[:, k] < self._problem.most[self.offers, k]
        if (conflicts := self._problem.conflicts) is not None:
            admits &= ~self._counts[:, conflicts[k]].any(axis=1)
        return admits

    def _admitted_to(self, seat: int) -> Flags:
        admitted: Flags = self._counts[seat] < self._problem.most[self.offers[seat]]
        if (conflicts := self._problem.conflicts) is not None:
            admitted &= ~conflicts[self._counts[seat] > 0].any(axis=0)
        return admitted

    def _move(self, pod: int, new: int, crowds: list[_Crowds]) -> None:
        for seat, change in ((self.seats[pod], -1), (new, 1)):
            self._counts[seat, self.classes[pod]] += change
            self._room[seat] -= change * self._problem.sizes[self.classes[pod]]
            for each in crowds:
                each.counts[self.workloads[pod], each.of[seat]] += change
        self.seats[pod] = new
