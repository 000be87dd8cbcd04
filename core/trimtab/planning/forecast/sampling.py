"""A part of a cluster that is small enough to plan for many times over, and stands for the whole."""

import dataclasses
import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import TypeVar

from msgspec.structs import replace

from trimtab.clusterstate.membership import members
from trimtab.model.cluster.view import Cluster
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group
from trimtab.model.plan import Plan
from trimtab.model.quantity import CPU
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.planning.forecast.aftermath import after, departures
from trimtab.planning.forecast.resting import prices_after, size_of

T = TypeVar("T")

_MOST_PODS = 600
_MOST_NODES = 120


@dataclass(frozen=True, kw_only=True)
class Part:
    """As the plan leaves it."""

    snapshot: Snapshot
    settings: Settings
    is_whole: bool = True
    # How many times its cost the whole cluster's is.
    scale: float = 1.0


def part_of(snapshot: Snapshot, settings: Settings, plan: Plan, including: Collection[str] = ()) -> Part:
    gone = departures(plan)
    nodes = [*(name for name in snapshot.cluster.nodes if name not in gone), *(new.name for new in plan.add)]
    share = min(_MOST_PODS / max(size_of(snapshot), 1), _MOST_NODES / max(len(nodes), 1))
    if share >= 1:
        return Part(snapshot=after(snapshot, plan), settings=settings)
    prices = prices_after(plan)
    chosen = {*evenly_from(_by_likeness(nodes, snapshot, plan), math.ceil(share * len(nodes))), *including}
    share = len(chosen) / len(nodes)
    sample = after(snapshot, plan, chosen)
    sizes = {name: len(status.nodes) for name, status in plan.groups.items()}
    for name, change in (*((new.group, 1) for new in plan.add), *((removal.group, -1) for removal in plan.remove)):
        sizes[name] = sizes.get(name, 0) + change
    groups = tuple(_scaled(group, sample, sizes[group.name]) for group in sample.groups)
    cost = sum(prices.get(name, 0) for name in sorted(chosen))
    return Part(
        snapshot=replace(sample, groups=groups, cluster=_with_room_scaled(sample.cluster, share)),
        settings=_with_limits_scaled(settings, share),
        is_whole=False,
        scale=sum(prices.values()) / cost if cost else 1.0,
    )


def evenly_from(items: Sequence[T], count: int) -> list[T]:
    count = min(count, len(items))
    return [items[(2 * number + 1) * len(items) // (2 * count)] for number in range(count)]


def _by_likeness(nodes: list[str], snapshot: Snapshot, plan: Plan) -> list[str]:
    """So that taking every so many gives each group, obstacle and degree of fullness its due."""
    groups = {node: name for name, status in plan.groups.items() for node in status.nodes}
    groups |= {new.name: new.group for new in plan.add}

    def likeness(name: str) -> tuple[str, str, int, str]:
        kept = plan.kept.get(name)
        return groups.get(name, ""), kept.cause if kept else "", snapshot.cluster.load(name).requested.get(CPU, 0), name

    return sorted(nodes, key=likeness)


def _scaled(group: Group, sample: Snapshot, size: int) -> Group:
    """It has only its sampled nodes, and its share of the minimum. Room to grow is for replacements, so it has all."""
    listed = group.listed
    instances = tuple(each.instance for each in members([group], sample.cluster.nodes).values())
    least = round(listed.min_size * len(instances) / size) if size else 0
    most = len(instances) + max(listed.max_size - size, 0)
    listed = dataclasses.replace(
        listed, instances=instances, target=len(instances), min_size=min(least, len(instances)), max_size=most
    )
    return dataclasses.replace(group, listed=listed)


def _with_room_scaled(cluster: Cluster, share: float) -> Cluster:
    """The sample keeps only its share of the room that buffers and requests ask for."""

    def scaled(count: int | None) -> int | None:
        return count and round(count * share)

    buffers = {
        key: replace(
            each,
            replicas=scaled(each.replicas),
            percentage=scaled(each.percentage),
            limits=FrozenMap({name: round(limit * share) for name, limit in each.limits.items()}),
            status=replace(each.status, replicas=scaled(each.status.replicas)),
        )
        for key, each in cluster.buffers.items()
    }
    requests = {
        key: replace(each, pod_sets=tuple(replace(pods, count=round(pods.count * share)) for pods in each.pod_sets))
        for key, each in cluster.provisioning_requests.items()
    }
    return replace(cluster, buffers=buffers, provisioning_requests=requests)


def _with_limits_scaled(settings: Settings, share: float) -> Settings:
    def scaled(bounds: tuple[int, int]) -> tuple[int, int]:
        return math.floor(bounds[0] * share), math.ceil(bounds[1] * share)

    return dataclasses.replace(
        settings,
        max_nodes_total=math.ceil(settings.max_nodes_total * share),
        cores_total=scaled(settings.cores_total),
        memory_total=scaled(settings.memory_total),
    )
