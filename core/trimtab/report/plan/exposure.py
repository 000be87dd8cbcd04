"""The workloads that the loss of one node, or of one zone, would leave with no replica."""

from collections.abc import Mapping
from dataclasses import dataclass

from trimtab.model.cluster.nodes import ZONE
from trimtab.model.cluster.view import Cluster
from trimtab.model.plan import Plan


@dataclass(frozen=True)
class Footprint:
    """`node` and `zone` are None unless one holds all of the replicas."""

    replicas: int
    node: str | None
    zone: str | None

    @property
    def severity(self) -> int:
        return 2 if self.node else 1 if self.zone else 0

    def __str__(self) -> str:
        if self.node:
            return f"on {self.node}"
        return f"in {self.zone}" if self.zone else "spread" if self.replicas else "not running"


@dataclass(frozen=True)
class Exposure:
    workload: str
    before: Footprint
    after: Footprint

    @property
    def is_replicated(self) -> bool:
        return max(self.before.replicas, self.after.replicas) > 1

    @property
    def worsens(self) -> bool:
        return bool(self.before.replicas) and self.after.severity > self.before.severity


def exposures(cluster: Cluster, plan: Plan) -> list[Exposure]:
    """First those that the plan makes worse, then those with several replicas. Jobs and daemons are left out."""
    nodes, targets, found = (*cluster.nodes.values(), *(new.node for new in plan.add)), plan.placements, []
    zones = {node.name: node.labels.get(ZONE) for node in nodes}
    for workload, pods in cluster.replicas.items():
        if pods[0].is_of_job or pods[0].rules.daemon or pods[0].rules.mirror:
            continue
        live = [pod for pod in pods if pod.deleted is None]
        before = _footprint([pod.node for pod in live], zones)
        after = _footprint([targets.get(pod.key, pod.node) for pod in live], zones)
        if before.severity or after.severity:
            found.append(Exposure(workload, before, after))
    return sorted(
        found, key=lambda each: (not each.worsens, not each.is_replicated, -each.after.severity, each.workload)
    )


def exposure_counts(found: list[Exposure]) -> dict[str, tuple[int, int]]:
    """How many workloads go down now and after, by what is lost."""
    return {
        "One node": (sum(bool(each.before.node) for each in found), sum(bool(each.after.node) for each in found)),
        "One zone": (sum(bool(each.before.zone) for each in found), sum(bool(each.after.zone) for each in found)),
    }


def _footprint(homes: list[str | None], zones: Mapping[str, str | None]) -> Footprint:
    nodes = [name for name in homes if name]
    in_zones = [zones.get(name) for name in nodes]
    return Footprint(
        replicas=len(nodes),
        node=nodes[0] if len(set(nodes)) == 1 else None,
        zone=in_zones[0] if len(set(in_zones)) == 1 else None,
    )
