"""A proven lower bound on what the cluster's pods could cost.

Give each pod a value. If no node of any kind can hold pods worth more than its price, then any set of nodes that
holds all the pods costs at least their total value. Every rule but size is dropped, which can only lower the bound.
"""

import contextlib
from collections import Counter

import numpy as np
from msgspec.structs import replace

from trimtab.model.cluster.nodes import is_about_type
from trimtab.model.cluster.pods import Pod, selected_keys
from trimtab.model.plan import Plan
from trimtab.model.quantity import PODS, Resources, total
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.planning.drainability.blockers import must_move
from trimtab.planning.packing.linear import SolverError
from trimtab.planning.packing.lower_bound import lower_bound
from trimtab.planning.packing.problem import UNLIMITED, Problem


def with_lower_bound(plan: Plan, snapshot: Snapshot, settings: Settings) -> Plan:
    """The bound covers the pods on the groups' nodes, and the pending pods that the plan puts on such nodes."""
    cluster = snapshot.cluster
    outside = [name for name in cluster.nodes if name not in plan.node_prices]
    pods = [pod for name in plan.node_prices for pod in cluster.load(name).pods if must_move(pod, settings)]
    pods += [cluster.unbound[key] for key in plan.pending_placements]
    # Nodes in no group cost nothing here, and pods could move into the room that they have left.
    free = [_less(cluster.nodes[name].allocatable, cluster.load(name).pods, settings, movers=False) for name in outside]
    kinds = {
        (price, _key(_less(cluster.nodes[name].allocatable, cluster.load(name).pods, settings)))
        for name, price in plan.node_prices.items()
    }
    for group in plan.groups.values():
        if group.template:
            kinds.add((group.hourly_price, _key(_less(group.template.allocatable, group.daemons, settings))))
    for offer in snapshot.offers:
        if offer.hourly_price and (source := plan.groups.get(offer.listed.ruled_by)):
            daemons = tuple(pod for pod in source.daemons if not any(map(is_about_type, selected_keys(pod.shape))))
            size = {**(source.template.allocatable if source.template else {}), **offer.estimate.allocatable}
            kinds.add((offer.hourly_price, _key(_less(size, daemons, settings))))
    kinds |= {(node.hourly_price, _key(_less(node.node.allocatable, node.daemons, settings))) for node in plan.add}
    if not pods or not kinds:
        return replace(plan, lower_bound=0.0 if kinds else None)
    with contextlib.suppress(SolverError):
        bound = lower_bound(*_problem(pods, sorted(kinds), free))
        # Pods on an overcommitted node fit where the bound says that they cannot.
        return replace(plan, lower_bound=min(bound, plan.cost_after))
    return plan


def _less(allocatable: Resources, pods: tuple[Pod, ...], settings: Settings, *, movers: bool = True) -> dict[str, int]:
    """The room left by a node's own daemons; without `movers`, by its other pods too."""
    fixed = [
        p
        for p in pods
        if p.deleted is None and (p.rules.daemon or p.rules.mirror or (not movers and must_move(p, settings)))
    ]
    used = total([{PODS: len(fixed)}, *(pod.shape.requests for pod in fixed)])
    return {name: max(amount - used.get(name, 0), 0) for name, amount in allocatable.items()}


def _key(room: Resources) -> tuple[tuple[str, int], ...]:
    return tuple(sorted(room.items()))


def _problem(
    pods: list[Pod], kinds: list[tuple[float, tuple[tuple[str, int], ...]]], free: list[dict[str, int]]
) -> tuple[Problem, np.typing.NDArray[np.float64]]:
    by_size = Counter[tuple[tuple[str, int], ...]]()
    for shape, count in Counter(pod.shape for pod in pods).items():
        by_size[_key({**shape.requests, PODS: 1})] += count
    sizes = sorted(by_size)
    resources = sorted({name for size in sizes for name, _ in size})

    def matrix(rows: list[dict[str, int]]) -> np.typing.NDArray[np.float64]:
        return np.array([[row.get(name, 0) for name in resources] for row in rows], np.float64).reshape(
            -1, len(resources)
        )

    problem = Problem(
        sizes=matrix([dict(size) for size in sizes]),
        demand=np.array([by_size[size] for size in sizes]),
        room=matrix([dict(room) for _, room in kinds]),
        price=np.array([price for price, _ in kinds]),
        most=np.broadcast_to(UNLIMITED, (len(kinds), len(sizes))),
        usage=np.zeros((0, len(kinds))),
        limits=np.zeros(0),
    )
    return problem, matrix(free).sum(axis=0)
