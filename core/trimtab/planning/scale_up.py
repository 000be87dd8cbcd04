"""Every pending pod gets a node or a reason."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import groupby

from trimtab.model.expanders import Expander
from trimtab.model.plan import Unschedulable
from trimtab.model.pods import Pod
from trimtab.model.times import format_duration
from trimtab.planning.blockers import must_move
from trimtab.planning.board import Board, Source
from trimtab.planning.expanders import CHEAPEST
from trimtab.planning.explain import why_unplaced
from trimtab.planning.margin import spare_for
from trimtab.planning.one_by_one import Placed, as_planned, in_order, into_free_room
from trimtab.planning.placing import place
from trimtab.planning.readiness import State


@dataclass
class ScaleUp:
    placed: Placed = field(default_factory=dict)
    unschedulable: dict[str, Unschedulable] = field(default_factory=dict)
    # Rows that pods are on their way to, pending or from a node that is leaving.
    expecting: set[int] = field(default_factory=set)
    for_min_size: set[int] = field(default_factory=set)
    # Only a controller that steers buys the spare. Any other plan merely mentions it.
    spare_source: Source | None = None
    spare: int | None = None


def scale_up(board: Board, expanders: Sequence[Expander]) -> ScaleUp:
    """Plans on the board, whose purchases are then the nodes to launch."""
    result = ScaleUp()
    waiting, untried = _sort_out(board, result)
    movers = _lift_movers(board)
    reserved = _honour_reservations(board, {pod.key: pod for pod in (*waiting, *movers)})
    result.placed |= {pod.key: reserved[pod.key] for pod in waiting if pod.key in reserved}
    # Booting nodes that nothing is planned for, as after a restart, are left to the packer.
    idle = sorted(board.arriving.keys() - board.reserved.keys() - set(result.placed.values()))
    result.placed |= into_free_room(board, in_order(pod for pod in waiting if pod.key not in reserved), avoid=idle)
    # These keep their room from being removed, but nothing is bought for them until the scheduler gives up.
    others = into_free_room(board, in_order(p for p in (*untried, *movers) if p.key not in reserved), avoid=idle)

    homeless = in_order(pod for pod in waiting if pod.key not in result.placed)
    stopped, abandoned = _why_stopped(board), board.fleet.history.abandoned_pods
    refused = {pod.key: reason for pod in homeless if (reason := stopped or abandoned.get(pod.key))}
    if deserving := [pod for pod in homeless if pod.key not in refused]:
        result.placed |= _by_priority(board, deserving, expanders, idle)
        with board.failing_zones_too():
            left = [pod for pod in deserving if pod.key not in result.placed]
            if left and any(state.shunned for state in board.fleet.groups.values()):
                result.placed |= _by_priority(board, left, expanders, [])
            result.unschedulable |= why_unplaced(board, [pod for pod in left if pod.key not in result.placed])
    result.placed |= into_free_room(board, [pod for pod in homeless if pod.key in refused])
    result.unschedulable |= {key: Unschedulable(reason) for key, reason in refused.items() if key not in result.placed}
    if board.settings.steer and expanders[0] is CHEAPEST:
        result.spare_source = spare_for(board, result.placed)
    if result.spare_source and board.fleet.history.steering:
        result.spare = board.buy(result.spare_source)
    if not stopped:
        result.for_min_size = _reach_min_sizes(board)
    result.expecting = {*result.placed.values(), *reserved.values(), *others.values(), *board.reserved}
    return result


def _sort_out(board: Board, result: ScaleUp) -> tuple[list[Pod], list[Pod]]:
    """The pods to find capacity for, and those that the scheduler has not tried yet."""
    layout, waiting, untried = board.layout, list[Pod](), list[Pod]()
    for key, pod in sorted(board.cluster.unbound.items()):
        if pod.deleted is not None or pod.rules.daemon:
            continue
        row = layout.rows.get(pod.nominated_node or "")
        if reason := _why_ignored(board, pod):
            result.unschedulable[key] = Unschedulable(reason)
        elif row is not None and _nomination_holds(board, pod, row):
            layout.place(pod, row)
            result.placed[key] = row
        else:
            (waiting if pod.unschedulable else untried).append(pod)
    return waiting, untried


def _nomination_holds(board: Board, pod: Pod, row: int) -> bool:
    """A pod that has preempted others fits once they are gone. Any other must fit as things stand."""
    layout = board.layout
    if layout.closed[row]:
        return False
    return layout.has_room(pod, row) or board.cluster.load(layout.nodes[row].name).has_terminating


def _why_ignored(board: Board, pod: Pod) -> str | None:
    settings = board.settings
    delay = max(settings.new_pod_scale_up_delay, pod.rules.scale_up_delay)
    if pod.gated:
        return "has scheduling gates, so the scheduler has not tried it"
    if pod.shape.priority < settings.expendable_pods_priority_cutoff:
        return (
            f"is expendable: its priority of {pod.shape.priority} is below {settings.expendable_pods_priority_cutoff}"
        )
    if delay and board.fleet.history.timers and board.fleet.clock.before(pod.created + delay):
        return f"is younger than its scale-up delay of {format_duration(delay)}"
    return None


def _lift_movers(board: Board) -> list[Pod]:
    movers = []
    for name, state in board.fleet.states.items():
        for pod in board.cluster.load(name).pods if state is State.LEAVING else ():
            if must_move(pod, board.settings):
                board.layout.lift(pod, board.layout.rows[name])
                movers.append(board.stand_in(pod))
    return movers


def _honour_reservations(board: Board, pods: dict[str, Pod]) -> Placed:
    """A tight packing cannot be found again pod by pod, so what was planned stands for as long as it fits."""
    planned = Placed()
    for row, name in board.reserved.items():
        reservation = board.fleet.history.reservations[name]
        planned |= dict.fromkeys((*reservation.pods, *(mover.key for mover in reservation.movers)), row)
    # Where a place has gone, the replica left out must be one that still runs, or a node would be bought for nothing.
    keys = sorted((key for key in planned if key in pods), key=lambda key: key not in board.cluster.unbound)
    return as_planned(board, ((pods[key], planned[key]) for key in keys))


def _why_stopped(board: Board) -> str | None:
    counts = board.fleet.counts
    if (problem := board.fleet.history.listing_problem) and not board.fleet.groups:
        return f"gets no node, since the node groups could not be listed: {problem}"
    if not board.settings.scale_up_from_zero and not counts.ready:
        return "gets no node while the cluster has no ready node, since --scale-up-from-zero is false"
    return None


def _by_priority(board: Board, pods: list[Pod], expanders: Sequence[Expander], idle: list[int]) -> Placed:
    """All at once is cheapest. Only if that serves a pod before a more important one do priorities go in turn."""
    mark = board.layout.mark()
    placed = _onto_idle_or_new(board, pods, expanders, idle)
    lowest_served = min((pod.shape.priority for pod in pods if pod.key in placed), default=pods[0].shape.priority)
    passed_over = [pod for pod in pods if pod.key not in placed and pod.shape.priority > lowest_served]
    if not passed_over:
        return placed
    rows = [source.row for source in board.sources if not source.group.barred] + idle
    if not idle and not any(board.layout.would_fit(pod, spread=False)[rows].any() for pod in passed_over):
        return placed
    board.layout.revert(mark)
    placed = Placed()
    for _, tier in groupby(pods, key=lambda pod: pod.shape.priority):
        placed |= place(board, list(tier), expanders, [row for row in idle if row not in placed.values()])
    return placed


def _onto_idle_or_new(board: Board, pods: list[Pod], expanders: Sequence[Expander], idle: list[int]) -> Placed:
    layout = board.layout
    mark = layout.mark()
    placed = place(board, pods, expanders, idle)
    if not (idle and board.purchases()):
        return placed
    # The last leader may have bought the idle nodes for these very pods, in a packing that was just missed.
    # The same pods give the same packing, so planning as it did finds it again.
    layout.revert(mark)
    for row in idle:
        layout.set_present(row, False)
    as_before, bought = place(board, pods, expanders), board.purchases()
    layout.revert(mark)
    spare = {name: [row for row in idle if board.arriving[row].name == name] for name in board.fleet.groups}
    wanted = Counter(source.group.name for source in bought.values())
    certain = all(source.zone_is_certain for source in bought.values())
    if len(as_before) < len(placed) or not certain or any(len(spare[name]) < n for name, n in wanted.items()):
        return place(board, pods, expanders, idle)
    stands_for = {row: spare[source.group.name].pop() for row, source in bought.items()}
    placed = {key: stands_for.get(row, row) for key, row in as_before.items()}
    for pod in pods:
        if pod.key in placed:
            layout.place(pod, placed[pod.key])
    return placed


def _reach_min_sizes(board: Board) -> set[int]:
    bought = set()
    if board.settings.enforce_node_group_min_size:
        planned = Counter(source.group.name for source in board.purchases().values())
        for source in board.sources:
            listed = source.group.group.listed
            while listed.target + planned[listed.name] < listed.min_size and board.obstacles()[source] is None:
                bought.add(board.buy(source))
                planned[listed.name] += 1
    return bought
