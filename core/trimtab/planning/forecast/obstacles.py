"""What the removal of each obstacle would save: the planner's answer, from the cluster at rest."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.model.expanders import Expander
from trimtab.model.plan import Cause, Kept, Plan
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot, Supposition
from trimtab.planning.forecast.resting import Rest, come_to_rest, size_of
from trimtab.planning.forecast.sampling import Part, evenly_from, part_of

Obstacle = tuple[str, str]

# In a sample, an obstacle is judged by so many of its nodes.
_MOST_OBSTACLES, _NODES_OF_EACH = 10, 3
# As `come_to_rest` counts it, for all obstacles together.
_MOST_WORK = 6000
# With more pods than this, only the nodes that are set free are weighed again.
_FEW_PODS = 100
# Without a budget nodes only go sooner, and no plan can be made for pods that are not understood.
_NOT_TRIED = (Cause.BUDGET, Cause.UNMODELLED)


class Gain(NamedTuple):
    hourly_saving: float
    # How many of its nodes would go.
    nodes: int


def obstacles_of(kept: Kept) -> Iterator[Kept]:
    return (each for each in (kept, *kept.also) if each.subject)


def gains(
    snapshot: Snapshot, settings: Settings, plan: Plan, part: Part, rest: Rest, expanders: Sequence[Expander]
) -> dict[Obstacle, Gain]:
    """`rest` is that of `part`. The dearest are tried first. Those that the work does not reach are left out."""
    seen = rest.plan if part.is_whole else plan
    alone = _kept_by_one(seen)
    every = {
        each.obstacle for kept in seen.kept.values() for each in obstacles_of(kept) if each.cause not in _NOT_TRIED
    }
    found = dict.fromkeys(sorted(every - alone.keys()), Gain(0, 0))
    paces = {kept.obstacle for kept in plan.kept.values() if kept.cause is Cause.BUDGET}
    found |= dict.fromkeys(sorted(paces - {kept.obstacle for kept in rest.plan.kept.values()}), Gain(0, 0))
    costs = {obstacle: sum(seen.node_prices[name] for name in nodes) for obstacle, nodes in alone.items()}
    tried = sorted(alone, key=lambda obstacle: (-round(costs[obstacle], 9), obstacle))
    if tried and not part.is_whole:
        tried = tried[:_MOST_OBSTACLES]
        nodes = {name for obstacle in tried for name in evenly_from(alone[obstacle], _NODES_OF_EACH)}
        part = part_of(snapshot, settings, plan, including=nodes)
        rest = come_to_rest(part.snapshot, part.settings, plan.now, expanders)
    work = 0
    for obstacle in tried if rest.reached else ():
        if work >= _MOST_WORK:
            break
        held = [name for name in alone[obstacle] if name in rest.snapshot.cluster.nodes]
        freed = come_to_rest(_without([obstacle], held, rest), part.settings, plan.now, expanders)
        work += freed.work
        if held and freed.reached:
            scale = costs[obstacle] / (sum(seen.node_prices[name] for name in held) or 1)
            # A name that has fallen free may be given to a new node.
            gone = sum(freed.snapshot.cluster.nodes.get(name) != rest.snapshot.cluster.nodes[name] for name in held)
            saving = max(rest.hourly_cost - freed.hourly_cost, 0) * scale
            found[obstacle] = Gain(saving, round(gone * len(alone[obstacle]) / len(held)))
    return found


def without_any(rest: Rest, settings: Settings, expanders: Sequence[Expander]) -> Rest | None:
    """Where most nodes have several obstacles, no one fix shows what is to be had. None if there is no obstacle."""
    held = {
        name: obstacles
        for name, kept in rest.plan.kept.items()
        if (obstacles := [each.obstacle for each in obstacles_of(kept) if each.cause not in _NOT_TRIED])
    }
    if not (held and rest.reached):
        return None
    freed = _without((each for some in held.values() for each in some), list(held), rest)
    return come_to_rest(freed, settings, rest.plan.now, expanders)


def _kept_by_one(plan: Plan) -> dict[Obstacle, list[str]]:
    nodes = defaultdict(list)
    for name, kept in plan.kept.items():
        if kept.subject and not kept.also and kept.cause not in _NOT_TRIED and name in plan.node_prices:
            nodes[kept.obstacle].append(name)
    return nodes


def _without(obstacles: Iterable[Obstacle], held: Sequence[str], rest: Rest) -> Snapshot:
    snapshot = rest.snapshot
    settled = frozenset(snapshot.cluster.nodes).difference(held) if size_of(snapshot) > _FEW_PODS else frozenset()
    history = replace(snapshot.history, weighed_in_vain=settled)
    return replace(snapshot, history=history, supposing=Supposition(waived=frozenset(obstacles)))
