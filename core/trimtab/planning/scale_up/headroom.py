"""Finds or buys the room that buffers ask for. It comes last, so it never takes what a real pod needs."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.expanders import Expander
from trimtab.model.quantity import CPU, Resources, total
from trimtab.planning.placement.explain import why_unplaced
from trimtab.planning.placement.greedy import Placed, in_order, place_one
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.demand.base import Headroom
from trimtab.planning.scale_up.vacancies import buy_room, group_at, is_vacant
from trimtab.scheduling.table import Integers

# Of a node.
_MUCH = 1 / 3
_UNDECIDED = "pods that are about to be scheduled may take the room, and a node is bought if they do"


@dataclass
class Room:
    placed: Placed = field(default_factory=dict)
    bought: Sequence[int] = ()
    # By pod key: those that have room on a usable node, what each costs an hour, and why the others have none.
    ready: set[str] = field(default_factory=set)
    costs: dict[str, float] = field(default_factory=dict)
    missing: dict[str, str] = field(default_factory=dict)
    set_aside: frozenset[str] = frozenset()


def keep_room(
    cluster: PlannedCluster,
    wanted: Sequence[Headroom],
    expanders: Sequence[Expander],
    stopped: str | None,
    in_motion: Sequence[tuple[Pod, int]],
) -> Room:
    """`in_motion` are the pods that are about to be scheduled, with the rows that they are guessed to take."""
    pods = in_order(pod for each in wanted for pod in each.pods)
    if not (pods and cluster.settings.capacity_buffer_pod_injection_enabled):
        return Room()
    undecided = _fitting_without(cluster, pods, in_motion)
    earlier, placed = set(cluster.purchases()), _first_fit(cluster, pods)
    if not stopped:
        short = [pod for pod in pods if pod.key not in placed and pod.key not in undecided]
        placed |= buy_room(cluster, short, expanders)
    left = [pod for pod in pods if pod.key not in placed]
    by_row: dict[int, list[Pod]] = defaultdict(list)
    for pod in pods:
        if pod.key in placed:
            by_row[placed[pod.key]].append(pod)
    cluster.buffered = dict(by_row)
    coming = {*cluster.arriving, *cluster.purchases()}
    return Room(
        placed,
        bought=[row for row in cluster.purchases() if row not in earlier],
        ready={key for key, row in placed.items() if row not in coming},
        costs=_costs(cluster),
        set_aside=_set_aside(cluster),
        missing={
            key: _UNDECIDED if key in undecided else stopped or why.message
            for key, why in why_unplaced(cluster, left).items()
        },
    )


def _fitting_without(cluster: PlannedCluster, pods: Sequence[Pod], in_motion: Sequence[tuple[Pod, int]]) -> Placed:
    """No node is bought on a guess. During a drain a pod may even be seen twice, as itself and as its replacement."""
    with cluster.trial():
        for pod, row in in_motion:
            cluster.layout.lift(pod, row)
        return _first_fit(cluster, pods) if in_motion else {}


def _first_fit(cluster: PlannedCluster, pods: Sequence[Pod]) -> Placed:
    """In a fixed order of nodes, so that the next decision finds the same room once the last of them have gone."""
    layout, rank, placed = cluster.layout, _likeliest_to_stay(cluster), Placed()
    hopeless: set[PodShape] = set()
    for pod in pods:
        if pod.shape not in hopeless:
            if (row := place_one(cluster, pod, layout.present, rank)) is None:
                hopeless.add(pod.shape)
            else:
                placed[pod.key] = row
    return placed


def _likeliest_to_stay(cluster: PlannedCluster) -> Integers:
    layout, coming = cluster.layout, {*cluster.arriving, *cluster.purchases()}
    share_free = layout.free(CPU) / np.maximum(layout.allocatable(CPU), 1)

    def order(row: int) -> tuple[bool, float, float]:
        price = cluster.state.prices.get(layout.nodes[row].name, 0) if is_vacant(cluster, row) else 0
        return row in coming, price, float(share_free[row])

    rank = np.zeros(len(layout.nodes), np.int64)
    rows = sorted(np.flatnonzero(layout.present).tolist(), key=order)
    rank[rows] = range(len(rows))
    return rank


def _set_aside(cluster: PlannedCluster) -> frozenset[str]:
    """The scheduler favours the emptiest nodes, so small pods would break up their room while other gaps stay open."""
    nodes = cluster.layout.nodes
    return frozenset(
        nodes[row].name
        for row, pods in cluster.buffered.items()
        if cluster.settings.steer and nodes[row].name in cluster.state.prices
        if _share(total(pod.shape.requests for pod in pods), nodes[row]) > _MUCH
    )


def _costs(cluster: PlannedCluster) -> dict[str, float]:
    """Each pod's share of its node's price. A node that runs nothing else is charged in full."""
    layout, costs = cluster.layout, dict[str, float]()
    prices = {name: state.price for name, state in cluster.state.groups.items()}
    prices |= {offering.group.name: offering.group.price for offering in cluster.purchases().values()}
    for row, group in group_at(cluster, cluster.buffered).items():
        node, pods = layout.nodes[row], cluster.buffered[row]
        shares = [_share(pod.shape.requests, node) for pod in pods]
        taken = _share(total(pod.shape.requests for pod in pods), node)
        alone = sum(not (pod.rules.daemon or pod.rules.mirror) for pod in layout.pods_on(row)) == len(pods)
        price = cluster.state.prices.get(node.name, prices[group]) * (1 if alone else taken)
        costs |= {pod.key: price * share / sum(shares) for pod, share in zip(pods, shares, strict=True)}
    return costs


def _share(requests: Resources, node: Node) -> float:
    return max([1e-9, *(amount / max(node.allocatable.get(name, 0), amount) for name, amount in requests.items())])
