"""A proven lower bound on what the cluster's pods could cost.

Give each pod a value. If no node of any kind can hold pods worth more than its price, then any set of nodes that
holds all the pods costs at least their total value. Every rule but size is dropped, which can only lower the bound.
"""

import contextlib
from collections import Counter

import numpy as np
from msgspec.structs import replace

from trimtab.model.cluster.nodes import Node, is_about_type
from trimtab.model.cluster.pods import Pod, selected_keys
from trimtab.model.plan import Plan
from trimtab.model.quantity import PODS, Resources, total
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.planning.drainability.blockers import must_move
from trimtab.planning.packing.linear import SolverError
from trimtab.planning.packing.lower_bound import lower_bound
from trimtab.planning.packing.problem import UNLIMITED, Problem
from trimtab.scheduling.devices.counts import DeviceCounts, by_driver

_Size = tuple[tuple[str, int], ...]


def with_lower_bound(plan: Plan, snapshot: Snapshot, settings: Settings) -> Plan:
    """The bound covers the pods on the groups' nodes, and the pending pods that the plan puts on such nodes."""
    cluster, devices = snapshot.cluster, DeviceCounts(snapshot.cluster)

    def size_of(node: Node) -> Resources:
        return {**node.allocatable, **devices.on(node)}

    outside = [name for name in cluster.nodes if name not in plan.node_prices]
    pods = [pod for name in plan.node_prices for pod in cluster.load(name).pods if must_move(pod, settings)]
    pods += [cluster.unbound[key] for key in plan.pending_placements]
    # Nodes in no group cost nothing here, and pods could move into the room that they have left.
    free = [_less(size_of(cluster.nodes[name]), cluster.load(name).pods, settings, movers=False) for name in outside]
    kinds = {
        (price, _key(_less(size_of(cluster.nodes[name]), cluster.load(name).pods, settings)))
        for name, price in plan.node_prices.items()
    }
    for group in plan.groups.values():
        if group.template:
            kinds.add((group.hourly_price, _key(_less(size_of(group.template), group.daemons, settings))))
    for offer in snapshot.offers:
        if offer.hourly_price and (source := plan.groups.get(offer.listed.ruled_by)):
            daemons = tuple(pod for pod in source.daemons if not any(map(is_about_type, selected_keys(pod.shape))))
            size = {**(source.template.allocatable if source.template else {}), **offer.estimate.allocatable}
            size |= by_driver(offer.estimate.devices) | by_driver(offer.likely_devices)
            kinds.add((offer.hourly_price, _key(_less(size, daemons, settings))))
    kinds |= {(node.hourly_price, _key(_less(size_of(node.node), node.daemons, settings))) for node in plan.add}
    if not pods or not kinds:
        return replace(plan, lower_bound=0.0 if kinds else None)
    offered = {name for _, room in kinds for name, _ in room}
    with contextlib.suppress(SolverError):
        bound = lower_bound(*_problem(_by_size(pods, devices, offered), sorted(kinds), free))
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


def _key(room: Resources) -> _Size:
    return tuple(sorted(room.items()))


def _by_size(pods: list[Pod], devices: DeviceCounts, offered: set[str]) -> Counter[_Size]:
    """Devices that no kind of node shows are left out: a dump may lack their slices."""
    by_size = Counter[_Size]()
    alike = Counter((pod.shape, _key(devices.needed_by(pod)) if pod.shape.device_claims else ()) for pod in pods)
    for (shape, needed), count in alike.items():
        known = {name: number for name, number in needed if name in offered}
        by_size[_key({**shape.requests, **known, PODS: 1})] += count
    return by_size


def _problem(
    by_size: Counter[_Size], kinds: list[tuple[float, _Size]], free: list[dict[str, int]]
) -> tuple[Problem, np.typing.NDArray[np.float64]]:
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
