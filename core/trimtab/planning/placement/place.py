"""Finds nodes for a set of pods. The packer proposes; the scheduler's model has the last word on every pod."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import partial

import numpy as np

from trimtab.model.cluster.nodes import ZONE
from trimtab.model.cluster.pods import Owner, Pod, PodShape
from trimtab.model.expanders import Expander
from trimtab.model.quantity import CPU
from trimtab.planning.expanders import CHEAPEST
from trimtab.planning.packing.problem import Bin
from trimtab.planning.packing.solve import pack
from trimtab.planning.placement.balancing import balanced, families
from trimtab.planning.placement.choice import choose
from trimtab.planning.placement.equivalence import EquivalentPods, equivalents_of
from trimtab.planning.placement.greedy import Placed, Slots, buying_as_needed, into_slots, place_one, shrink
from trimtab.planning.placement.margin import with_margin
from trimtab.planning.placement.packing_model import NodeOption, PackingModel
from trimtab.planning.placement.pool_parting import part_from_pools
from trimtab.planning.placement.pool_shares import pack_over_pools
from trimtab.planning.placement.seating import Seating
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.supply import Offering
from trimtab.scheduling.node_filter import why_unsuited

# Nodes with room to spare that the packer is told of. The roomiest are; the others are still tried pod by pod.
_MOST_SPARE_NODES = 60


def place(
    cluster: PlannedCluster, pods: Sequence[Pod], expanders: Sequence[Expander], idle: Sequence[int] = ()
) -> Placed:
    """Place as many as can be, buying nodes for them. `idle` rows are booting nodes that have no pods yet."""
    offerings = cluster.open_offerings()
    with cluster.trial() as trial:
        placed = _packed(cluster, pods, expanders, idle)
        left = [pod for pod in pods if pod.key not in placed]
        crowded_out = _may_wait_for_spread(cluster, left, offerings, idle)
        if not (crowded_out or (cluster.settings.protect_workloads and placed and any(p.shape.affinity for p in left))):
            trial.commit()
            return placed
    with cluster.trial() as trial, cluster.preferences.relaxed():
        plainly = _packed(cluster, pods, expanders, idle)
        # A pod with affinity finds room beside another more by luck than by plan, so either try may do better.
        if len(plainly) > len(placed) or (crowded_out and len(plainly) == len(placed)):
            trial.commit()
            return plainly
    return _packed(cluster, pods, expanders, idle)


def _packed(cluster: PlannedCluster, pods: Sequence[Pod], expanders: Sequence[Expander], idle: Sequence[int]) -> Placed:
    margin = cluster.state.history.steering and all(pod.key in cluster.observed.unbound for pod in pods)
    offerings = cluster.open_offerings()
    equivalents, _ = equivalents_of(pods, cluster)
    options = spare_room(cluster, equivalents, idle=idle)
    options += [NodeOption(each.row, cluster.spot.weighed_price(each), each) for each in offerings]
    bins: list[Bin] = []
    model = PackingModel(cluster, equivalents, options) if equivalents and options else None
    if model and len(model.problem.demand):
        if margin and expanders[0] is CHEAPEST:
            model = with_margin(model)
        packer = pack if expanders[0] is CHEAPEST else partial(choose, cluster, model, expanders)
        bins = pack_over_pools(cluster, model, packer)
    return carry_out(cluster, model, bins, pods, cluster.group_sizes())


def _may_wait_for_spread(
    cluster: PlannedCluster, left: list[Pod], offerings: list[Offering], idle: Sequence[int]
) -> bool:
    """Whether a pod was left out that might have had a place, had no room or purchase gone to preferences."""
    if not left or not cluster.settings.protect_workloads:
        return False
    layout, obstacles = cluster.layout, cluster.obstacles()
    used_up = [layout.nodes[offering.row] for offering in offerings if obstacles[offering]]
    kinds = {layout.likeness(pod): pod for pod in left}.values()
    return bool(idle) or any(
        layout.fits(pod).any() or any(why_unsuited(pod.shape, node) is None for node in used_up) for pod in kinds
    )


def carry_out(
    cluster: PlannedCluster, model: PackingModel | None, bins: list[Bin], pods: Sequence[Pod], sizes: Mapping[str, int]
) -> Placed:
    """Buy the bins and fill them. Pods for which that fails are placed one by one."""
    placed, planned, earlier = Placed(), Counter[int](), set(cluster.purchases())
    if model and bins:
        slots = _open(cluster, model, _seated(cluster, model, bins, pods, sizes))
        planned.update(row for each in slots for row in each.rows.elements())
        placed = into_slots(cluster, slots)
        _beside_whom_they_prefer(cluster, [pod for each in slots if each.certain for pod in each.pods], placed)
    known, rest = set(cluster.purchases()), [pod for pod in pods if pod.key not in placed]
    part_from_pools(cluster, pods, placed)
    packed = [pod for pod in pods if pod.key in placed]
    if rest:
        placed |= buying_as_needed(cluster, rest, cluster.open_offerings())
    _part_the_gathered(cluster, packed, placed)
    got = Counter(placed.values())
    changed = [
        row for row in cluster.purchases() if row not in earlier and (row not in known or got[row] < planned[row])
    ]
    shrink(cluster, changed, pods, placed)
    return placed


def spare_room(
    cluster: PlannedCluster,
    equivalents: Sequence[EquivalentPods],
    *,
    idle: Iterable[int] = (),
    avoid: Iterable[int] = (),
) -> list[NodeOption]:
    layout = cluster.layout
    alike: dict[tuple[str, str | None, int], list[int]] = defaultdict(list)
    for row in idle:
        alike[cluster.arriving[row].name, layout.nodes[row].labels.get(ZONE), int(layout.free(CPU)[row])].append(row)
    useful = layout.present & ~cluster.rows_where([*avoid, *(row for rows in alike.values() for row in rows)])
    useful &= np.any([equivalent.allowed for equivalent in equivalents], axis=0)
    rows = np.flatnonzero(useful)
    roomiest = rows[np.argsort(-layout.free(CPU)[rows], kind="stable")[:_MOST_SPARE_NODES]]
    return [NodeOption(rows[0], rows=tuple(rows)) for rows in (*alike.values(), *([int(row)] for row in roomiest))]


def _seated(
    cluster: PlannedCluster, model: PackingModel, bins: list[Bin], pods: Sequence[Pod], sizes: Mapping[str, int]
) -> Seating:
    """Rows that cost nothing come first. Running nodes that the packing had no use for may still help to spread."""
    taken, nothing = {each.offer for each in bins}, np.zeros_like(model.problem.demand)
    unused = [
        Bin(index, nothing)
        for index, option in enumerate(model.options)
        if index not in taken and option.rows and not (option.price or option.row in cluster.arriving)
    ]
    bins = sorted([*bins, *unused], key=lambda each: (model.options[each.offer].offering is not None, each.offer))
    seating = Seating(cluster, model, bins, {pod.key for pod in pods})
    seating.choose_zones(sizes)
    if family := families(cluster):
        seating.offers[:] = [each.offer for each in balanced(model, seating.bins(), family, sizes)]
    if not model.problem.quick:
        seating.even_out()
    return seating


def _open(cluster: PlannedCluster, model: PackingModel, seating: Seating) -> list[Slots]:
    """All nodes are added before any pod, since they may boot in any order."""
    unused, rows = [list(option.rows) for option in model.options], []
    for offer in seating.offers:
        offering = model.options[offer].offering
        rows.append(cluster.buy(offering) if offering else unused[offer].pop(0))
    slots: dict[tuple[EquivalentPods, PodShape, Owner | None], Slots] = {}
    for pod, k, seat in zip(seating.pods, seating.classes, seating.seats, strict=True):
        equivalent = model.equivalents[k]
        if (key := (equivalent, pod.shape, pod.rules.owner)) not in slots:
            slots[key] = Slots([], Counter(), equivalent.is_plain)
        slots[key].pods.append(pod)
        slots[key].rows[rows[seat]] += 1
    return list(slots.values())


def _beside_whom_they_prefer(cluster: PlannedCluster, pods: list[Pod], placed: Placed) -> None:
    """A packing knows where the running pods are, but not where it has put the others."""
    layout, used = cluster.layout, cluster.rows_where(placed.values())
    for pod in [pod for pod in pods if pod.shape.soft.pod_affinity or pod.shape.soft.spread]:
        if cluster.preferences.others_minded(pod):
            with cluster.trial() as trial:
                layout.lift(pod, placed[pod.key])
                elsewhere = (~cluster.rows_where([placed[pod.key]])).astype(np.int64)
                if (row := place_one(cluster, pod, used, elsewhere)) is not None:
                    placed[pod.key] = row
                    trial.commit()


def _part_the_gathered(cluster: PlannedCluster, pods: list[Pod], placed: Placed) -> None:
    """A packing's caps are by size, so replicas of different sizes can meet. One of them is then placed anew."""
    preferences = cluster.preferences
    for pod in {each.workload: pod for pod in pods if (each := preferences.spreading(pod))}.values():
        if preferences.is_gathered(pod, row := placed[pod.key]):
            cluster.layout.lift(pod, row)
            del placed[pod.key]
            with preferences.relaxed(False):
                placed |= buying_as_needed(cluster, [pod], cluster.open_offerings())
            if pod.key not in placed and not preferences.strict:
                cluster.layout.place(pod, row)
                placed[pod.key] = row
