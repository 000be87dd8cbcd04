"""What advice is worth in nodes and money: the planner's answer, on the cluster as it would then be."""

import dataclasses
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from trimtab.model.cluster.index import ClusterIndex
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.cluster.view import Cluster
from trimtab.model.expanders import Expander
from trimtab.model.frozen import FrozenMap
from trimtab.model.plan import Plan
from trimtab.model.policy import Budget, Consolidation, NodeCount, Policy
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.planning.decide import decide
from trimtab.rightsizing.advice.updates import Resize
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import RESOURCES, Ref
from trimtab.rightsizing.recommend.review import Review


@dataclasses.dataclass(frozen=True)
class Bill:
    nodes: int
    hourly: float
    unschedulable: int = 0

    @classmethod
    def before(cls, plan: Plan) -> "Bill":
        return cls(sum(len(group.nodes) for group in plan.groups.values()), plan.cost_before)

    @classmethod
    def after(cls, plan: Plan) -> "Bill":
        return cls(cls.before(plan).nodes + len(plan.add) - len(plan.remove), plan.cost_after, len(plan.unschedulable))


@dataclasses.dataclass(frozen=True, kw_only=True)
class Savings:
    now: Bill
    # With today's requests. What the planner saves by itself is not the advice's doing.
    consolidated: Bill
    # With running pods resized. One that is moved comes back at its template's size.
    resized: Bill
    # With templates changed too.
    patched: Bill


def without_pacing(settings: Settings) -> Settings:
    """Budgets say how fast nodes go, and the question here is how many could."""
    consolidate = Policy(consolidation=Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED, replaces_drifted=False)
    unlimited = (Budget(nodes=NodeCount(100, percent=True)),)
    policies = (dataclasses.replace(policy, budgets=unlimited) for policy in (*settings.policies, consolidate))
    return dataclasses.replace(settings, policies=tuple(policies))


def savings(
    reviews: Sequence[Review],
    index: WorkloadIndex,
    snapshot: Snapshot,
    baseline: Plan,
    settings: Settings,
    expanders: Sequence[Expander],
) -> Savings:
    """`baseline` is the plan for the snapshot as it is, under the same settings."""
    resizes = {resize.pod.key: resize for review in reviews for resize in review.resizes}
    templates = {review.workload: review.template for review in reviews if review.template}

    def bill(cluster: Cluster) -> Bill:
        return Bill.after(decide(replace(snapshot, cluster=cluster), settings, baseline.now, expanders))

    resized = _with_pods_resized(snapshot.cluster, resizes)
    in_place = bill(resized) if resizes else Bill.after(baseline)
    patched = bill(_with_templates(resized, templates, index)) if templates else in_place
    return Savings(now=Bill.before(baseline), consolidated=Bill.after(baseline), resized=in_place, patched=patched)


def _reshaped(shape: PodShape, resize: Resize) -> PodShape:
    requests = {**shape.requests, **{r: resize.pod.request(r, resize.containers) for r in RESOURCES}}
    return replace(shape, requests=FrozenMap({resource: amount for resource, amount in requests.items() if amount}))


def _with_pods_resized(cluster: Cluster, resizes: Mapping[str, Resize]) -> Cluster:
    def resized(pod: Pod) -> Pod:
        return replace(pod, shape=_reshaped(pod.shape, resizes[pod.key])) if pod.key in resizes else pod

    index = ClusterIndex()
    for pod in cluster.unbound.values():
        index.put(resized(pod))
    for name, load in cluster.loads.items():
        pods = [resized(pod) for pod in load.pods]
        room = cluster.nodes[name].allocatable if name in cluster.nodes else {}
        excess = {r: sum(pod.shape.requests.get(r, 0) for pod in pods) - room[r] for r in RESOURCES if r in room}
        for old, new in zip(load.pods, pods, strict=True):
            grown = [r for r in excess if new.shape.requests.get(r, 0) > old.shape.requests.get(r, 0)]
            if any(excess[r] > 0 for r in grown) and not new.rules.daemon:
                # It has outgrown its node, so the planner must find, or buy, another.
                excess = {r: amount - new.shape.requests.get(r, 0) for r, amount in excess.items()}
                index.put(replace(new, node=None, running=False, ready=False, unschedulable=True))
            else:
                index.put(new)
    view = index.view()
    indexes = ("loads", "unbound", "bound", "shapes_by_label", "repelling")
    return replace(cluster, **{name: getattr(view, name) for name in indexes})


def _with_templates(cluster: Cluster, templates: Mapping[Ref, Resize], index: WorkloadIndex) -> Cluster:
    controllers = dict(cluster.controllers)
    for key, controller in cluster.controllers.items():
        lineage = index.lineage(Ref(controller.namespace, controller.kind, controller.name))
        resize = next((templates[ref] for ref in lineage if ref in templates), None)
        if resize and controller.template:
            controllers[key] = replace(controller, template=_reshaped(controller.template, resize))
    return replace(cluster, controllers=controllers)
