"""Every pending pod gets a node or a reason."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from itertools import groupby

from trimtab.model.batches import Attempt, Progress
from trimtab.model.cluster.pods import Pod
from trimtab.model.expanders import Expander
from trimtab.model.plan import Unschedulable
from trimtab.model.sizes import SizeMove
from trimtab.planning.expanders import CHEAPEST
from trimtab.planning.placement.explain import why_unplaced
from trimtab.planning.placement.greedy import Placed, as_planned, in_order, into_free_room
from trimtab.planning.placement.jobs import place_by_lifetime
from trimtab.planning.placement.margin import spare_for
from trimtab.planning.placement.place import place
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.batches import Batches, Outcome
from trimtab.planning.scale_up.demand import resized_pods
from trimtab.planning.scale_up.demand.base import Demand
from trimtab.planning.scale_up.headroom import Room, keep_room
from trimtab.planning.supply import Offering


@dataclass
class ScaleUp:
    placed: Placed = field(default_factory=dict)
    unschedulable: dict[str, Unschedulable] = field(default_factory=dict)
    # The same two for the pods of interrupted nodes.
    moved: Placed = field(default_factory=dict)
    stranded: dict[str, Unschedulable] = field(default_factory=dict)
    # Rows that pods are on their way to, pending or from a node that is leaving.
    expecting: set[int] = field(default_factory=set)
    # Rows that were bought, and those of them that no pod asked for.
    launched: list[int] = field(default_factory=list)
    for_min_size: set[int] = field(default_factory=set)
    for_interrupted: set[int] = field(default_factory=set)
    # Only a controller that steers buys the spare. Any other plan merely mentions it.
    spare_offering: Offering | None = None
    spare: int | None = None
    size_moves: tuple[SizeMove, ...] = ()
    demand: Demand = field(default_factory=Demand)
    batches: dict[str, Outcome] = field(default_factory=dict)
    attempts: dict[str, Attempt] = field(default_factory=dict)
    room: Room = field(default_factory=Room)


def scale_up(cluster: PlannedCluster, demand: Demand, expanders: Sequence[Expander]) -> ScaleUp:
    result = ScaleUp(dict(demand.placed), dict(demand.ignored), demand=demand)
    pending = in_order([*demand.pending, *demand.displaced])
    reserved = _honour_reservations(cluster, {pod.key: pod for pod in (*pending, *demand.moving)})
    result.placed |= {pod.key: reserved[pod.key] for pod in pending if pod.key in reserved}
    batches = Batches(cluster, demand, expanders, _why_stopped(cluster), _reserved_rows(cluster))
    batches.serve_begun()
    # Booting nodes that nothing is planned for, as after a restart, are left to the packer.
    idle = sorted(cluster.arriving.keys() - cluster.reserved.keys() - set(result.placed.values()) - batches.rows())
    result.placed |= into_free_room(cluster, [pod for pod in pending if pod.key not in reserved], avoid=idle)
    others = in_order(pod for pod in (*demand.untried, *demand.moving) if pod.key not in reserved)
    with cluster.preferences.relaxed():
        expected = into_free_room(cluster, others, avoid=idle)
    unplaced = [pod for pod in pending if pod.key not in result.placed]
    if unplaced:
        batches.serve_new(above=unplaced[0].shape.priority)
    _buy_for(cluster, unplaced, expanders, sorted(set(idle) - batches.rows()), result)
    batches.serve_new()
    _take_in(cluster, batches, result)
    result.expecting = {*result.placed.values(), *reserved.values(), *expected.values(), *cluster.reserved}
    result.size_moves = tuple(resized_pods.settled(cluster, demand.size_moves, result.placed, result.unschedulable))
    for key in (pod.key for pod in demand.displaced):
        if key in result.placed:
            result.moved[key] = result.placed.pop(key)
        elif key in result.unschedulable:
            result.stranded[key] = result.unschedulable.pop(key)
    result.for_interrupted = {*result.moved.values(), *demand.refills} - set(result.placed.values())
    # Only real pods are reported and steered.
    result.placed = {key: row for key, row in result.placed.items() if key in cluster.observed.unbound}

    if cluster.settings.steer and expanders[0] is CHEAPEST:
        result.spare_offering = spare_for(cluster, result.placed)
    if result.spare_offering and cluster.state.history.steering:
        result.spare = cluster.buy(result.spare_offering)
    if demand.min_sizes and not _why_stopped(cluster):
        result.for_min_size = _reach_min_sizes(cluster, demand.min_sizes)
    rows = reserved | expected
    in_motion = [(pod, rows[pod.key]) for pod in (*demand.untried, *demand.moving) if pod.key in rows]
    result.room = keep_room(cluster, demand.headroom, expanders, _why_stopped(cluster), in_motion)
    # On a node that is there, a buffer's room can be moved as pods can.
    result.expecting |= cluster.arriving.keys() & cluster.buffered.keys()
    result.launched = list(cluster.purchases())
    return result


def _take_in(cluster: PlannedCluster, batches: Batches, result: ScaleUp) -> None:
    result.batches, result.attempts = batches.outcomes, batches.attempts()
    for batch in result.demand.batches:
        queued = Outcome(batch, Progress.WAITING, "it waits for its turn", tried=False)
        outcome = batches.outcomes.setdefault(batch.name, queued)
        result.placed |= outcome.placed
        left_out = outcome.left_out
        if outcome.progress is Progress.WAITING:
            for pod in batch.nominated:
                cluster.layout.lift(pod, result.placed.pop(pod.key))
            why = Unschedulable(f"is one of a batch ({batch.name}), and {outcome.message}")
            left_out = {pod.key: why for pod in (*batch.pods, *batch.nominated)}
        result.unschedulable |= {key: why for key, why in left_out.items() if key in cluster.observed.unbound}


def _buy_for(
    cluster: PlannedCluster, pods: list[Pod], expanders: Sequence[Expander], idle: list[int], result: ScaleUp
) -> None:
    stopped, abandoned = _why_stopped(cluster), {**cluster.state.history.abandoned_pods, **result.demand.refused}
    refused = {pod.key: reason for pod in pods if (reason := stopped or abandoned.get(pod.key))}
    if deserving := [pod for pod in pods if pod.key not in refused]:
        result.placed |= _by_priority(cluster, deserving, expanders, idle)
        with cluster.failing_zones_too():
            left = [pod for pod in deserving if pod.key not in result.placed]
            shunned = (state.shunned for state in cluster.state.groups.values())
            if left and (any(shunned) or cluster.spot.pools.any_avoided()):
                result.placed |= _by_priority(cluster, left, expanders, [])
            result.unschedulable |= why_unplaced(cluster, [pod for pod in left if pod.key not in result.placed])
    with cluster.preferences.relaxed():
        result.placed |= into_free_room(cluster, [pod for pod in pods if pod.key in refused])
    result.unschedulable |= {key: Unschedulable(reason) for key, reason in refused.items() if key not in result.placed}


def _reserved_rows(cluster: PlannedCluster) -> Placed:
    planned = Placed()
    for row, name in cluster.reserved.items():
        reservation = cluster.state.history.reservations[name]
        planned |= dict.fromkeys((*reservation.pods, *(mover.key for mover in reservation.movers)), row)
    return planned


def _honour_reservations(cluster: PlannedCluster, pods: dict[str, Pod]) -> Placed:
    """A tight packing cannot be found again pod by pod, so what was planned stands for as long as it fits."""
    planned = _reserved_rows(cluster)
    # Where a place has gone, the replica left out must be one that still runs, or a node would be bought for nothing.
    keys = sorted((key for key in planned if key in pods), key=lambda key: key not in cluster.observed.unbound)
    return as_planned(cluster, ((pods[key], planned[key]) for key in keys))


def _why_stopped(cluster: PlannedCluster) -> str | None:
    counts = cluster.state.counts
    if (problem := cluster.state.history.listing_problem) and not cluster.state.groups:
        return f"gets no node, since the node groups could not be listed: {problem}"
    if not cluster.settings.scale_up_from_zero and not counts.ready:
        return "gets no node while the cluster has no ready node, since --scale-up-from-zero is false"
    return None


def _by_priority(cluster: PlannedCluster, pods: list[Pod], expanders: Sequence[Expander], idle: list[int]) -> Placed:
    """All at once is cheapest. Only if that serves a pod before a more important one do priorities go in turn."""
    with cluster.trial() as trial:
        placed = _onto_idle_or_new(cluster, pods, expanders, idle)
        lowest_served = min((pod.shape.priority for pod in pods if pod.key in placed), default=pods[0].shape.priority)
        passed_over = [pod for pod in pods if pod.key not in placed and pod.shape.priority > lowest_served]
        rows = [offering.row for offering in cluster.offerings if not offering.group.barred]
        if not any(idle or cluster.layout.would_fit(pod, spread=False)[rows].any() for pod in passed_over):
            trial.commit()
            return placed
    placed = Placed()
    for _, tier in groupby(pods, key=lambda pod: pod.shape.priority):
        placed |= place(cluster, list(tier), expanders, [row for row in idle if row not in placed.values()])
    return placed


def _onto_idle_or_new(
    cluster: PlannedCluster, pods: list[Pod], expanders: Sequence[Expander], idle: list[int]
) -> Placed:
    layout = cluster.layout
    with cluster.trial() as trial:
        placed = place(cluster, pods, expanders, idle) if idle else place_by_lifetime(cluster, pods, expanders)
        if not (idle and cluster.purchases()):
            trial.commit()
            return placed
    # The last leader may have bought the idle nodes for these very pods, in a packing that was just missed.
    # The same pods give the same packing, so planning as it did finds it again.
    with cluster.trial():
        for row in idle:
            layout.set_present(row, False)
        as_before, bought = place_by_lifetime(cluster, pods, expanders), cluster.purchases()
    wanted = Counter(offering.group.name for offering in bought.values())
    spare = {name: [row for row in idle if cluster.arriving[row].name == name] for name in wanted}
    certain = all(offering.zone_is_certain for offering in bought.values())
    if len(as_before) < len(placed) or not certain or any(len(spare[name]) < n for name, n in wanted.items()):
        return place(cluster, pods, expanders, idle)
    stands_for = {row: spare[offering.group.name].pop() for row, offering in bought.items()}
    placed = {key: stands_for.get(row, row) for key, row in as_before.items()}
    for pod in pods:
        if pod.key in placed:
            layout.place(pod, placed[pod.key])
    return placed


def _reach_min_sizes(cluster: PlannedCluster, min_sizes: Mapping[str, int]) -> set[int]:
    bought = set()
    planned = Counter(offering.group.name for offering in cluster.purchases().values())
    for offering in cluster.offerings:
        name, target = offering.group.name, offering.group.group.listed.target
        while target + planned[name] < min_sizes.get(name, 0) and cluster.obstacles()[offering] is None:
            bought.add(cluster.buy(offering))
            planned[name] += 1
    return bought
