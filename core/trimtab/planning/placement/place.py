"""Finds nodes for a set of pods. The packer proposes; the scheduler's model has the last word on every pod."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping, Sequence

import numpy as np

from trimtab.model.cluster.nodes import ZONE
from trimtab.model.cluster.pods import Pod
from trimtab.model.expanders import Expander
from trimtab.model.quantity import CPU
from trimtab.planning.expanders import CHEAPEST
from trimtab.planning.packing.problem import Bin
from trimtab.planning.packing.solve import pack
from trimtab.planning.placement.balancing import balanced, families
from trimtab.planning.placement.choice import choose
from trimtab.planning.placement.equivalence import EquivalentPods, equivalents_of
from trimtab.planning.placement.greedy import Placed, Slots, buying_as_needed, into_slots, shrink
from trimtab.planning.placement.margin import with_margin
from trimtab.planning.placement.packing_model import NodeOption, PackingModel
from trimtab.planning.planned_cluster import PlannedCluster

# Nodes with room to spare that the packer is told of. The roomiest are; the others are still tried pod by pod.
_MOST_SPARE_NODES = 60


def place(
    cluster: PlannedCluster, pods: Sequence[Pod], expanders: Sequence[Expander], idle: Iterable[int] = ()
) -> Placed:
    """Place as many as can be, buying nodes for them. `idle` rows are booting nodes that have no pods yet."""
    margin = cluster.state.history.steering and all(pod.key in cluster.observed.unbound for pod in pods)
    offerings = cluster.open_offerings()
    equivalents, _ = equivalents_of(pods, cluster.layout)
    options = [*spare_room(cluster, equivalents, idle=idle), *(NodeOption(s.row, s.group.price, s) for s in offerings)]
    bins: list[Bin] = []
    model = PackingModel(cluster, equivalents, options) if equivalents and options else None
    if model and len(model.problem.demand):
        if margin and expanders[0] is CHEAPEST:
            model = with_margin(model)
        bins = pack(model.problem) if expanders[0] is CHEAPEST else choose(cluster, model, expanders)
    return carry_out(cluster, model, bins, pods, group_sizes(cluster))


def carry_out(
    cluster: PlannedCluster, model: PackingModel | None, bins: list[Bin], pods: Sequence[Pod], sizes: Mapping[str, int]
) -> Placed:
    """Buy the bins and fill them. Pods for which that fails are placed one by one."""
    placed, planned, earlier = Placed(), Counter[int](), set(cluster.purchases())
    if model and bins:
        if family := families(cluster):
            bins = balanced(model.problem, model.options, bins, family, sizes)
        rows, wanted = _open(cluster, model, bins), {pod.key for pod in pods}
        planned.update(row for each in rows.values() for row in each.elements())
        slots = [
            Slots([p for p in equivalent.pods if p.key in wanted], rows[equivalent], equivalent.is_plain)
            for equivalent in rows
        ]
        placed = into_slots(cluster, slots)
    known = set(cluster.purchases())
    if rest := [pod for pod in pods if pod.key not in placed]:
        placed |= buying_as_needed(cluster, rest, cluster.open_offerings())
    got = Counter(placed.values())
    changed = [
        row for row in cluster.purchases() if row not in earlier and (row not in known or got[row] < planned[row])
    ]
    shrink(cluster, changed, pods, placed)
    return placed


def group_sizes(cluster: PlannedCluster) -> Counter[str]:
    sizes = Counter(offering.group.name for offering in cluster.purchases().values())
    sizes.update({name: state.size for name, state in cluster.state.groups.items()})
    return sizes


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


def _open(cluster: PlannedCluster, model: PackingModel, bins: list[Bin]) -> dict[EquivalentPods, Counter[int]]:
    """All nodes are added before any pod, since they may boot in any order. Rows that cost nothing come first."""
    rows: dict[EquivalentPods, Counter[int]] = defaultdict(Counter)
    unused = [list(option.rows) for option in model.options]
    for index, counts in sorted(bins, key=lambda each: (model.options[each.offer].offering is not None, each.offer)):
        offering = model.options[index].offering
        row = cluster.buy(offering) if offering else unused[index].pop(0)
        for k in np.flatnonzero(counts):
            rows[model.equivalents[k]][row] += int(counts[k])
    return rows
