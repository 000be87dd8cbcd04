"""How long a saving is likely to last, judged by what demand has done lately.

A user who waits `consolidateAfter` before disturbing a node would pay that much of its rent to spare it a disturbance.
So removing a node pays back after `consolidateAfter` x (1 + its disruption cost): the wait, and then the moves. Every
time here is a multiple of `consolidateAfter`, so the rules are the same whether demand changes in seconds or in hours.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from itertools import islice
from statistics import fmean

from msgspec import structs

from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.demand import Swing, pool_of, size_of
from trimtab.planning.disruption.candidates import Candidate
from trimtab.planning.disruption.waiting import consolidate_after
from trimtab.planning.placement.greedy import in_order, place_one
from trimtab.planning.planned_cluster import PlannedCluster

# `--min-saving` is the price of moving a pod for a saving that lasts so many periods: two days, by default.
_LASTING = 576
# Cluster Autoscaler's default threshold of utilization.
_HALF = 0.5
# Keeps a search quick. A larger surge gets room for this many of its pods.
_MOST_PLACEHOLDERS = 2000


def with_outlook(cluster: PlannedCluster, worst_first: Sequence[Candidate]) -> list[Candidate]:
    """Each with the room that it holds for the next surge, and its moves priced for the time that they will pay."""
    timers, clock = cluster.state.history.timers, cluster.state.clock
    if not (timers and timers.swings and cluster.settings.min_saving):
        return list(worst_first)
    hosts: dict[PodShape, list[Candidate]] = defaultdict(list)
    for candidate in worst_first:
        for pool in dict.fromkeys(pool_of(pod.shape) for pod in candidate.movers):
            hosts[pool].append(candidate)
    turnover: dict[PodShape, float] = defaultdict(float)
    expected: list[Pod] = []
    for pool, swings in timers.swings.items():
        # A pool that has no pods here just now, such as a CronJob's, may still want room here.
        window = 2 * fmean(_payback(cluster, each) for each in hosts.get(pool, worst_first))
        recent = [swing for swing in swings if clock.before(swing.at + window)]
        turnover[pool] = sum(swing.turnover for swing in recent) / window
        if surge := _likely_surge(recent):
            # A buffer is room for a surge too.
            buffered = Counter(p.shape for pods in cluster.buffered.values() for p in pods if pool_of(p.shape) == pool)
            surge = structs.replace(surge, rise=surge.rise - size_of(buffered))
            expected += islice(_placeholders(pool, surge, first=len(expected)), _MOST_PLACEHOLDERS - len(expected))
    room = _hold_room(cluster, expected, worst_first)
    # A pod costs as much to move from a large node as from a small one.
    rent = cluster.settings.min_saving * fmean(each.price for each in worst_first)
    return [
        replace(
            each,
            placeholders=(*each.placeholders, *room[each.row]),
            moving_cost=min(rent * _moves(cluster, each, turnover), _most_moving_cost(each)),
        )
        for each in worst_first
    ]


def required_share(candidate: Candidate, cluster: PlannedCluster) -> float:
    """Of its price, what disturbing it must save."""
    lasting = cluster.settings.min_saving * candidate.disruption_cost
    return max(lasting, candidate.moving_cost / candidate.price if candidate.price else 0)


def is_lasting(candidate: Candidate, cluster: PlannedCluster) -> bool:
    """Whether the loop has watched demand, and seen too little change to ask more of its removal."""
    usual = cluster.settings.min_saving * candidate.disruption_cost * candidate.price
    return cluster.state.history.timers is not None and candidate.moving_cost <= usual


def _payback(cluster: PlannedCluster, candidate: Candidate) -> float:
    return max(consolidate_after(candidate), cluster.settings.scan_interval) * (1 + candidate.disruption_cost)


def _moves(cluster: PlannedCluster, candidate: Candidate, turnover: dict[PodShape, float]) -> float:
    """How many moves it takes to keep up the saving for a lasting time, if each layout's end calls for them again.

    A layout lasts until demand has turned over. One that has outlived that is expected to last as long again, so no
    waste is kept for ever.
    """
    age = max(cluster.state.clock.now - candidate.node.created, 1)
    each_second = sum(min(turnover[pool_of(pod.shape)], 1 / age) for pod in candidate.movers)
    return each_second * _LASTING * consolidate_after(candidate)


def _most_moving_cost(candidate: Candidate) -> float:
    """Gross waste does not wait: a node that plain scale-down would remove, or whose room costs twice what it need."""
    used = candidate.price * candidate.utilization
    return min(used / _HALF, candidate.price * _HALF if candidate.worth < used * _HALF else math.inf)


def _likely_surge(recent: Sequence[Swing]) -> Swing | None:
    """What came twice in two payback times is expected again within one. A rise that passed at once needs no second."""
    surges = sorted((*recent, *(swing for swing in recent if swing.passed)), key=lambda swing: swing.rise)
    return surges[-2] if len(surges) > 1 else None


def _placeholders(pool: PodShape, swing: Swing, *, first: int) -> Iterator[Pod]:
    """Pods like those of the surge, up to its net size. They have no labels, so that no rule counts them."""
    left, number = swing.rise, first
    for shape, count in sorted(swing.surge, key=lambda each: -size_of({each[0]: 1})):
        plain = structs.replace(pool, requests=shape.requests, tolerations=shape.tolerations)
        for _ in range(count):
            if (size := size_of({shape: 1})) > left + 1e-9:
                break
            left, number = left - size, number + 1
            # No real pod's name has a plus sign.
            yield Pod(name=f"+{number}", shape=plain)


def _hold_room(cluster: PlannedCluster, pods: list[Pod], worst_first: Sequence[Candidate]) -> dict[int, list[Pod]]:
    """Only room that is there already, and first on the nodes that are most likely to stay."""
    layout, room = cluster.layout, defaultdict(list)
    rank = layout.present * 0
    rank[[candidate.row for candidate in worst_first]] = range(len(worst_first), 0, -1)
    for pod in in_order(pods):
        if (row := place_one(cluster, pod, layout.present, rank)) is not None:
            room[row].append(pod)
    return room
