"""Pods, nodes, groups and snapshots with defaults, so that a test shows only what differs."""

from dataclasses import fields as dataclass_fields
from dataclasses import replace
from itertools import count

from trimtab.model.cluster.index import cluster_of
from trimtab.model.cluster.nodes import HOSTNAME, ZONE, Node
from trimtab.model.cluster.objects import Controller, Deployment, DisruptionBudget
from trimtab.model.cluster.pods import Owner, Pod, PodRules, PodShape
from trimtab.model.cluster.selectors import Selector
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Instance, NodeGroup, NodeTemplate
from trimtab.model.quantity import CPU, MEMORY, PODS, parse_resources
from trimtab.model.settings import Settings
from trimtab.model.snapshot import History, Snapshot
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins
from trimtab.simulation.world import EPOCH

NOW = EPOCH
LONG_AGO = NOW - 86400
GPU = "nvidia.com/gpu"


def resources(cpu=0, memory=0, gpus=0, pods=0):
    amounts = parse_resources({CPU: cpu, MEMORY: memory, GPU: gpus, PODS: pods})
    return FrozenMap({name: amount for name, amount in amounts.items() if amount})


def shape(app="web", *, cpu=1, memory="1Gi", gpus=0, **fields):
    """Labelled `app=<app>`. `fields` are PodShape's."""
    fields = {"labels": {"app": app}, "requests": resources(cpu, memory, gpus), **fields}
    return PodShape(**{name: FrozenMap(v) if isinstance(v, dict) else v for name, v in fields.items()})


def pod(name="web-0", *, app=None, node=None, **fields):
    """Running if it has a node, else unschedulable; owned by the ReplicaSet of its app, which its name gives.

    `fields` are those of `shape`, PodRules or Pod.
    """
    app = app or name.rpartition("-")[0] or name
    rules = {"owner": Owner("ReplicaSet", app)} | _take(fields, PodRules.__struct_fields__)
    state = {"uid": name, "created": LONG_AGO} | (
        {"running": True, "ready": True, "started": LONG_AGO} if node else {"unschedulable": True}
    )
    state |= _take(fields, Pod.__struct_fields__)
    return Pod(**{"name": name, "node": node, "shape": shape(app, **fields), "rules": PodRules(**rules), **state})


def pods(number, app="web", *, node=None, **fields):
    prefix = f"{app}-{node}" if node else app
    return [pod(f"{prefix}-{index}", app=app, node=node, **fields) for index in range(number)]


def singles(number, app="web", **fields):
    """Alike, but each a workload of its own, so that they may share a node."""
    return [pod(f"{app}-{index}", app=f"{app}{index}", **fields) for index in range(number)]


def node(name="n1", *, cpu=4, memory="16Gi", gpus=0, zone="a", labels=None, **fields):
    size = resources(cpu, memory, gpus, pods=110)
    defaults = {"capacity": size, "allocatable": size, "created": LONG_AGO, "ready_changed": LONG_AGO}
    labels = FrozenMap({HOSTNAME: name, ZONE: zone, **(labels or {})})
    return Node(name=name, uid=name, provider_id=f"test://{name}", labels=labels, **(defaults | fields))


def listed(name="workers", *, cpu=4, memory="16Gi", gpus=0, zone="a", price=0.2, nodes=(), **fields):
    """A NodeGroup with an instance for each name in `nodes`. `fields` are its own or its template's."""
    template = {"stated": resources(cpu, memory, gpus), "zones": (zone,)}
    template |= _take(fields, [field.name for field in dataclass_fields(NodeTemplate)])
    instances = tuple(Instance(id=f"i-{each}", provider_id=f"test://{each}", zone=zone) for each in nodes)
    defaults = {"provider": "test", "min_size": 0, "max_size": 100, "target": len(instances), "instances": instances}
    return NodeGroup(name=name, hourly_price=price, **({"template": NodeTemplate(**template)} | defaults | fields))


def group(name="workers", **fields):
    """As `listed`, described. `fields` may also be Group's `options`, `balancing_ignored_labels` and `gpu_label`."""
    own = _take(fields, ["options", "balancing_ignored_labels", "transient_taints", "gpu_label"])
    return replace(describe(listed(name, **fields), Plugins(), Settings()), **own)


def nodes_of(group):
    """A long-Ready node like the template for each of the group's instances."""
    template = group.estimate
    like = {"capacity": template.capacity, "allocatable": template.allocatable, "taints": template.taints}
    names = [
        instance.provider_id.removeprefix("test://") for instance in group.listed.instances if instance.provider_id
    ]
    return [node(name, labels=template.labels, **like) for name in names]


def budget(app="web", *, allowed=0, name=None, **fields):
    return DisruptionBudget(name=name or app, selector=Selector.of({"app": app}), allowed=allowed, **fields)


def snapshot(groups=(), *objects, **history):
    """`objects` may be lists. Instances get nodes, and pods their controllers, unless `objects` has them."""
    given = [each for item in objects for each in (item if isinstance(item, list | tuple) else [item])]
    implied = [each for group in groups for each in nodes_of(group)] + _controllers_of(given)
    return Snapshot(cluster=cluster_of(implied + given), groups=tuple(groups), history=History(**history))


def _controllers_of(objects):
    replicas, controllers = {}, {}
    for each in objects:
        if isinstance(each, Pod) and (owner := each.rules.owner):
            key = each.namespace, owner
            identity = {"name": owner.name, "namespace": each.namespace}
            identity["replicas"] = next(replicas.setdefault(key, count(1)))
            deployment = Deployment(**identity) if owner.kind == "ReplicaSet" else None
            controllers[key] = Controller(kind=owner.kind, template=each.shape, deployment=deployment, **identity)
    return list(controllers.values())


def _take(fields, names):
    return {name: fields.pop(name) for name in names if name in fields}
