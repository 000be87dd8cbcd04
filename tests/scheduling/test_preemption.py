"""Whether the real scheduler preempts for a pod, against whether the model gives it the room of expendable pods."""

import json

import pytest

from tests.support import objects
from tests.support.real.api import ALL_PODS
from tests.support.real.control_plane import ControlPlane
from tests.support.waiting import eventually
from trimtab.kube.decode import Decoder
from trimtab.model.cluster.index import cluster_of
from trimtab.scheduling.layout import Layout

pytestmark = pytest.mark.slow

CLASSES = {"filler": (-100, "PreemptLowerPriority"), "polite": (1000, "Never"), "pushy": (10, "PreemptLowerPriority")}


@pytest.fixture(scope="module")
def api(tmp_path_factory):
    with ControlPlane(tmp_path_factory.mktemp("preemption"), controllers=()) as plane:
        for name, (value, policy) in CLASSES.items():
            head = objects.resource("scheduling.k8s.io/v1", "PriorityClass", name)
            plane.api.create(head | {"value": value, "preemptionPolicy": policy})
        yield plane.api


@pytest.mark.parametrize(("priority_class", "preempts"), [("polite", False), ("pushy", True)])
def test_the_model_expects_preemption_where_the_scheduler_preempts(api, priority_class, preempts):
    name, own = priority_class, {"nodeSelector": {"kubernetes.io/hostname": priority_class}}
    node = api.create(objects.node(name))
    filler = api.create(objects.pod(f"filler-{name}", cpu="3", nodeName=name, priorityClassName="filler"))
    newcomer = api.create(objects.pod(name, cpu="3", priorityClassName=priority_class, **own))

    def verdict():
        [status] = [pod["status"] for pod in api.items(ALL_PODS) if pod["metadata"]["name"] == name]
        refused = "preemptionPolicy=Never" in str(status) and "Insufficient cpu" in str(status)
        return "preempts" if status.get("nominatedNodeName") else refused and "waits"

    decoded = [Decoder().decode(obj["kind"], json.dumps(obj).encode()) for obj in (node, filler, newcomer)]
    layout = Layout(cluster_of(decoded))
    layout.displace([decoded[1]])
    assert (eventually(verdict, "the scheduler's verdict") == "preempts") == layout.fits(decoded[2])[0] == preempts
