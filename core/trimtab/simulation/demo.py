"""A made-up shop, and a day in its life. The sizes and prices are round figures, like those of the large clouds."""

from msgspec.structs import replace

from trimtab.model.catalog import Catalog, InstanceType
from trimtab.model.cluster.index import ClusterObject, cluster_of
from trimtab.model.cluster.nodes import HOSTNAME, Taint
from trimtab.model.cluster.objects import Controller, Deployment, DisruptionBudget
from trimtab.model.cluster.pods import PodShape, PodTerm, Toleration
from trimtab.model.cluster.selectors import Selector
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import NodeGroup, NodeTemplate
from trimtab.model.quantity import CPU, GIB, MEMORY, parse_resources
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.plugin.describe import describe
from trimtab.plugin.hookspecs import hookimpl
from trimtab.plugin.manager import Plugins
from trimtab.simulation.timeline import Scaling, SellOut, Timeline

GPU = "nvidia.com/gpu"
HOUR = 3600

STORY = (
    "A shop's traffic triples by noon and peaks in the evening. Reports run from 02:00 to 04:00, and a model is "
    "trained on GPUs from 13:00 to 16:00. The cheapest group is sold out from 17:00 to 20:00."
)

# By the hour at which it changes, as a multiple of the night's. Each change adds to the time that the demo takes.
_TRAFFIC = {8: 2, 11: 3, 18: 4, 22: 1}

# For each: GiB for a CPU, and prices by CPUs.
_FAMILIES = {
    "general": (4, {2: 0.10, 4: 0.20, 8: 0.39, 16: 0.76}),
    "compute": (2, {4: 0.17, 8: 0.34, 16: 0.64, 32: 1.26}),
    "memory": (8, {2: 0.13, 4: 0.25, 8: 0.50, 16: 0.96}),
    "gpu": (4, {8: 1.20}),
}

DAY = Timeline(
    duration=24 * HOUR,
    changes=(
        Scaling(at=2 * HOUR, workloads=("batch/reports",), replicas=12),
        Scaling(at=4 * HOUR, workloads=("batch/reports",), replicas=0),
        *(Scaling(at=hour * HOUR, workloads=("shop/*",), factor=factor) for hour, factor in _TRAFFIC.items()),
        Scaling(at=13 * HOUR, workloads=("batch/training",), replicas=2),
        Scaling(at=16 * HOUR, workloads=("batch/training",), replicas=0),
        SellOut(at=17 * HOUR, groups=("compute-16",), seconds=3 * HOUR),
    ),
)


def shop(settings: Settings) -> Snapshot:
    """Workloads, and groups with no nodes yet."""
    groups = [_group(name) for name in ("general-4", "compute-8", "compute-16", "memory-8", "gpu-8")]
    database = _shape("data", "database", cpu="1", memory="6Gi")
    one_a_node = PodTerm(HOSTNAME, Selector.of(database.labels), (database.namespace,))
    training = _shape("batch", "training", cpu="6", memory="24Gi", **{GPU: "1"})
    agent = _shape("kube-system", "log-agent", cpu="100m", memory="200Mi")
    anywhere = (Toleration(operator="Exists"),)
    objects: list[ClusterObject] = [
        _controller(_shape("shop", "web", cpu="700m", memory="1Gi"), 10),
        _controller(_shape("shop", "cart", cpu="1200m", memory="1536Mi"), 4),
        _controller(_shape("shop", "search", cpu="1500m", memory="5Gi"), 2),
        _controller(replace(database, anti_affinity=(one_a_node,)), 2, kind="StatefulSet"),
        _controller(_shape("batch", "reports", cpu="1800m", memory="13Gi"), 0),
        _controller(replace(training, tolerations=(Toleration(GPU, "Exists"),)), 0),
        _controller(replace(agent, tolerations=anywhere), None, kind="DaemonSet"),
        DisruptionBudget(namespace="data", name="database", selector=Selector.of(database.labels), allowed=1),
    ]
    described = tuple(describe(group, PLUGINS, settings) for group in groups)
    return Snapshot(cluster=cluster_of(objects), groups=described)


def _group(name: str) -> NodeGroup:
    """Named after its type."""
    template = NodeTemplate(instance_type=name, taints=(Taint(GPU),) if name.startswith("gpu") else ())
    return NodeGroup(name=name, provider="demo", min_size=0, max_size=50, target=0, template=template)


def _instance_types() -> dict[str, InstanceType]:
    types = {}
    for family, (gib_a_cpu, prices) in _FAMILIES.items():
        for cpus, price in prices.items():
            name, size = f"{family}-{cpus}", {CPU: cpus * 1000, MEMORY: cpus * gib_a_cpu * GIB}
            size |= {GPU: 1} if family == "gpu" else {}
            types[name] = InstanceType(name=name, resources=size, reserved={CPU: 100, MEMORY: GIB}, hourly_price=price)
    return types


class _Hooks:
    @hookimpl
    def trimtab_instance_catalog(self) -> Catalog:
        return Catalog(name="demo", source="made up", load=_instance_types)


PLUGINS = Plugins([_Hooks()])


def _shape(namespace: str, app: str, **requests: str) -> PodShape:
    return PodShape(namespace=namespace, labels=FrozenMap(app=app), requests=parse_resources(requests))


def _controller(shape: PodShape, replicas: int | None, kind: str = "ReplicaSet") -> Controller:
    namespace, name = shape.namespace, shape.labels["app"]
    owner = Deployment(namespace=namespace, name=name) if kind == "ReplicaSet" else None
    return Controller(kind=kind, namespace=namespace, name=name, replicas=replicas, template=shape, deployment=owner)
