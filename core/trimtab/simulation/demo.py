"""A made-up shop, and a day in its life. The sizes and prices are round figures, like those of the large clouds."""

from msgspec.structs import replace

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
    groups = [
        _group("general-4", cpus=4, gib=16, price=0.20),
        _group("compute-8", cpus=8, gib=16, price=0.34),
        _group("compute-16", cpus=16, gib=32, price=0.64),
        _group("memory-8", cpus=8, gib=64, price=0.50),
        _group("gpu-8", cpus=8, gib=32, price=1.20, gpus=1),
    ]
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
    described = tuple(describe(group, Plugins(), settings) for group in groups)
    return Snapshot(cluster=cluster_of(objects), groups=described)


def _group(name: str, *, cpus: int, gib: int, price: float, gpus: int = 0) -> NodeGroup:
    template = NodeTemplate(
        capacity={CPU: cpus * 1000, MEMORY: gib * GIB} | ({GPU: gpus} if gpus else {}),
        reserved={CPU: 100, MEMORY: GIB},
        taints=(Taint(GPU),) if gpus else (),
    )
    return NodeGroup(
        name=name, provider="demo", min_size=0, max_size=50, target=0, template=template, hourly_price=price
    )


def _shape(namespace: str, app: str, **requests: str) -> PodShape:
    return PodShape(namespace=namespace, labels=FrozenMap(app=app), requests=parse_resources(requests))


def _controller(shape: PodShape, replicas: int | None, kind: str = "ReplicaSet") -> Controller:
    namespace, name = shape.namespace, shape.labels["app"]
    owner = Deployment(namespace=namespace, name=name) if kind == "ReplicaSet" else None
    return Controller(kind=kind, namespace=namespace, name=name, replicas=replicas, template=shape, deployment=owner)
