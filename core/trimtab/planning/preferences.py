"""Where pods would rather be: apart from their fellow replicas, and wherever their soft rules say.

A nomination skips the scheduler's scoring, and a purchase or removal decides what it has to score. So the plan answers
for both. Only one thing here is a rule: a workload is not gathered on one node, nor, to save money, in one spot
pool. The rest ranks.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import numpy as np

from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import HOSTNAME, ZONE
from trimtab.model.cluster.pods import Pod, PodShape, PodTerm
from trimtab.model.quantity import CPU, MEMORY, total
from trimtab.model.settings import Settings
from trimtab.planning.packing.problem import Floats
from trimtab.scheduling.census import selects
from trimtab.scheduling.layout import Layout
from trimtab.scheduling.replicas import Workload
from trimtab.scheduling.table import Integers, Mask
from trimtab.scheduling.topology import counted_by

# The topology key of spot pools. No label can have this name.
POOL = "spot pool"
# A workload counts as well spread once it is shared evenly among so many nodes, and so many zones or other domains.
ENOUGH_NODES = 4
_ENOUGH_DOMAINS = 3
# How much crowding matters: by default, where a soft rule asks for spread, and where one asks for the opposite.
_UNSTATED, _APART, _TOGETHER = 1.0, 2.0, -1.0
# Outweighs everything else that a pod may mind.
GATHERED = 100.0
# The weights of kube-scheduler's score plugins, and the weight that a ScheduleAnyway constraint is given as a term.
_TAINTS, _AFFINITY = 3, 2
_SPREAD_TERM = -100
# They come and go with the autoscaler's own plans.
_OWN_TAINTS = (marks.RESERVED, marks.DELETION_CANDIDATE)


class Spreading(NamedTuple):
    """How a replica minds its fellows."""

    workload: Workload
    # By topology key, what sharing a domain with them weighs.
    weights: dict[str, float]
    # The keys for which they may not all be in one domain.
    guarded: tuple[str, ...]
    # It would be moved, and is not pending.
    moved: bool


class Preferences:
    """Under Cluster Autoscaler's rules, no pod has any. `booting` are the rows that are on their way."""

    def __init__(self, layout: Layout, settings: Settings, booting: Mask, *, pools: bool = False) -> None:
        self._layout, self._booting, self._pools = layout, booting, pools
        self._is_on, self.allowance = settings.protect_workloads, settings.max_preference_cost
        # Spread beyond a second node is not worth as much as a choice of node that a pod states.
        self.spread_allowance = self.allowance / 2
        self.strict, self.to_save = True, False
        self._spreading: dict[tuple[Workload, PodShape, bool, bool], Spreading] = {}

    @contextmanager
    def relaxed(self, relax: bool = True) -> Iterator[None]:
        """For pods that need a place whatever it does to their workload. Gathering is then only the last resort."""
        before, self.strict = self.strict, not relax
        try:
            yield
        finally:
            self.strict = before

    @contextmanager
    def saving(self) -> Iterator[None]:
        """For moves that only save money, and so take no chances with spot pools."""
        before, self.to_save = self.to_save, self._pools
        try:
            yield
        finally:
            self.to_save = before

    def spreading(self, pod: Pod) -> Spreading | None:
        layout = self._layout
        workload = layout.replicas.workload_of(pod) if self._is_on else None
        if workload is None or (pod.claims and layout.sharing.claims_of(pod)):
            return None
        moved = pod.key not in layout.cluster.unbound
        if (key := (workload, pod.shape, moved, self.to_save)) not in self._spreading:
            weights = self._weights(pod.shape)
            self._spreading[key] = Spreading(workload, weights, self._guarded(workload, weights, moved), moved)
        return self._spreading[key]

    def domains(self, key: str, rows: Integers) -> Integers:
        codes: Integers = rows if key == HOSTNAME else self._layout.table.label(key).codes[rows]
        return codes

    def best(self, pod: Pod, rows: Integers) -> Integers:
        """Those of the rows that the pod minds least. There are none if all would gather its workload."""
        dislike, spreading = self.dislike(pod), self.spreading(pod)
        if dislike is None and spreading is None:
            return rows
        penalty = np.zeros(len(rows)) if dislike is None else dislike[rows]
        if spreading:
            penalty += self._crowding(spreading, rows)
            if (gathers := self._gathers(pod, spreading, rows)).any():
                penalty += GATHERED * gathers
                allowed = ~(gathers & self._is_ours_to_choose(spreading, rows))
                rows, penalty = rows[allowed], penalty[allowed]
        return np.compress(penalty <= penalty.min(initial=math.inf) + 1e-9, rows)

    def is_gathered(self, pod: Pod, row: int) -> bool:
        """Whether a pod that is on the row has gathered its workload there."""
        if (spreading := self.spreading(pod)) is None:
            return False
        spreading.workload.move(pod, None)
        gathers = self._gathers(pod, spreading, np.array([row]))
        spreading.workload.move(pod, row)
        return bool(gathers[0])

    def dislike(self, pod: Pod) -> Floats | None:
        """What soft rules hold against each row, the pod's fellow replicas aside. None if they hold nothing."""
        if not self._is_on:
            return None
        layout, shape = self._layout, pod.shape
        by_node = layout.table.derived(
            ("dislike", shape.tolerations, shape.soft.node_affinity), partial(self._by_node, shape)
        )
        if not (others := self.others_minded(pod)):
            return by_node
        near = [weight * layout.scores.neighbours(key, shapes, layout.present) for weight, key, shapes in others]
        return _AFFINITY * _scaled(-np.sum(near, axis=0)) + (0 if by_node is None else by_node)

    def worth_the_node(self, pods: Sequence[Pod], row: int, moves: Mapping[str, int]) -> Pod | None:
        """One of a row's pods that would be worse off, if preferences may cost as much as removing the row saves."""
        requested, size = total(pod.shape.requests for pod in pods), self._layout.nodes[row].allocatable
        fullness = max(requested.get(name, 0) / max(size.get(name, 0), 1) for name in (CPU, MEMORY))
        for pod in pods if self.strict and self.allowance * fullness >= 1 else ():
            if (dislike := self.dislike(pod)) is not None and dislike[moves[pod.key]] > dislike[row] + 1e-9:
                return pod
        return None

    def others_minded(self, pod: Pod) -> list[tuple[int, str, list[PodShape]]]:
        """Pods outside its workload that it would rather be near or away from, by weight and topology key."""
        if not self._is_on:
            return []
        shape, scores = pod.shape, self._layout.scores
        found = list(scores.pod_affinity(shape))
        found += [(_SPREAD_TERM, term.topology_key, scores.selected_by(term)) for term in _spread_terms(shape)]
        workload = self._layout.replicas.workload_of(pod) if found else None
        own = {shape, *workload.shapes} if workload else set()
        return [(weight, key, rest) for weight, key, shapes in found if (rest := [s for s in shapes if s not in own])]

    def _by_node(self, shape: PodShape) -> Floats | None:
        taints, liked = self._layout.scores.soft_taints(shape, _OWN_TAINTS), self._layout.scores.node_affinity(shape)
        return _TAINTS * _scaled(taints) + _AFFINITY * _scaled(-liked) if taints.any() or liked.any() else None

    def _weights(self, shape: PodShape) -> dict[str, float]:
        cluster, weights = self._layout.cluster, {HOSTNAME: _UNSTATED, ZONE: _UNSTATED}
        for weight, term in (*shape.soft.pod_affinity, *((_SPREAD_TERM, term) for term in _spread_terms(shape))):
            if selects(term, shape, cluster):
                weights[term.topology_key] = _APART if weight < 0 else _TOGETHER
        for term in shape.affinity:
            if selects(term, shape, cluster):
                weights[term.topology_key] = _TOGETHER
        if weights[HOSTNAME] == _TOGETHER:
            del weights[ZONE]
        elif self._pools and weights[ZONE] != _TOGETHER:
            weights[POOL] = _UNSTATED
        return weights

    def _guarded(self, workload: Workload, weights: dict[str, float], moved: bool) -> tuple[str, ...]:
        """Nor does a move take the second zone from a workload that has one, and asks to be spread over zones."""
        if weights[HOSTNAME] == _TOGETHER:
            return ()
        if not moved:
            return (HOSTNAME,)
        asked = [key for key, weight in weights.items() if weight == _APART and key != HOSTNAME and self.allowance]
        asked += [POOL] if self.to_save and POOL in weights else []
        return HOSTNAME, *(key for key in asked if len(set(self.domains(key, workload.homes).tolist())) > 1)

    def _crowding(self, spreading: Spreading, rows: Integers) -> Floats:
        """By how much of the workload each row's domains would pass their fair shares."""
        workload, crowding = spreading.workload, np.zeros(len(rows))
        taken = workload.rows()
        for key, weight in spreading.weights.items():
            enough = ENOUGH_NODES if key == HOSTNAME else _ENOUGH_DOMAINS
            fair = math.ceil(workload.size / enough) if weight == _UNSTATED else 1
            domains = self.domains(key, rows)
            counts = np.bincount(self.domains(key, taken), minlength=domains.max(initial=0) + 1)
            if counts.max() >= fair:
                crowding += (np.maximum(counts + 1 - fair, 0) * (weight / workload.size))[domains]
        return crowding

    def _gathers(self, pod: Pod, spreading: Spreading, rows: Integers) -> Mask:
        """A replica that is not ready keeps no service up, so it does not excuse gathering those that are."""
        gathers = np.zeros(len(rows), np.bool_)
        taken = spreading.workload.rows(ready=spreading.moved)
        taken = taken if len(taken) else spreading.workload.rows()
        for key in spreading.guarded if len(taken) else ():
            domains = self.domains(key, taken)
            if (domains == domains[0]).all() and not self._must_follow(pod.shape, key):
                gathers |= self.domains(key, rows) == domains[0]
        return gathers

    def _must_follow(self, shape: PodShape, key: str) -> bool:
        """Whether required affinity leaves the pod only one domain."""
        layout = self._layout
        for term in shape.affinity:
            if term.topology_key in (key, HOSTNAME):
                near = layout.scores.neighbours(key, layout.scores.selected_by(term), layout.present)
                if len(np.unique(self.domains(key, np.flatnonzero(near)))) < 2:
                    return True
        return False

    def _is_ours_to_choose(self, spreading: Spreading, rows: Integers) -> Mask:
        """The scheduler will bind a pending pod to a running node that has room, so no purchase could prevent it."""
        running = np.zeros(len(self._layout.nodes), np.bool_)
        if not spreading.moved:
            running[: len(self._booting)] = ~self._booting
        return ~running[rows] & self.strict


def _spread_terms(shape: PodShape) -> list[PodTerm]:
    return [counted_by(spread, shape) for spread in shape.soft.spread]


def _scaled(raw: Integers) -> Floats:
    """From 0 to 1, as the scheduler does: a lone term of weight 1 acts like one of 100."""
    return np.asarray((raw - raw.min()) / max(int(raw.max() - raw.min()), 1))
