"""A DaemonSet that has no pod yet is as large as admission will make its pods."""

import json

import pytest

from tests.support import objects
from tests.support.dumps import group, replicas
from trimtab.kube.decode import Decoder
from trimtab.model.cluster.index import cluster_of
from trimtab.scheduling.admission import admitted_requests

BOUNDS = {"limits": [{"type": "Container", "defaultRequest": {"cpu": "1", "ephemeral-storage": "1Gi"}}]}
DEFAULTS = objects.resource("v1", "LimitRange", "defaults", BOUNDS, namespace="default")
SANDBOX = objects.resource("node.k8s.io/v1", "RuntimeClass", "sandbox")
SANDBOX |= {"handler": "kata", "overhead": {"podFixed": {"cpu": "2"}}}


def container(name, **resources):
    return {"name": name, "image": "app", "resources": {key: {"cpu": cpu} for key, cpu in resources.items()}}


SIDECAR = container("sidecar") | {"restartPolicy": "Always"}
# Each with the whole CPUs that its pod will request.
SPECS = {
    "no request": ({"containers": [container("a"), container("b")]}, 2),
    "a request of zero": ({"containers": [container("a", requests="0")]}, 0),
    "a limit": ({"containers": [container("a", limits="3")]}, 3),
    "an init container": ({"containers": [container("a", requests="0")], "initContainers": [container("i")]}, 1),
    "after a sidecar": ({"containers": [container("a", requests="0")], "initContainers": [SIDECAR, container("i")]}, 2),
    "overhead": ({"containers": [container("a")], "runtimeClassName": "sandbox"}, 3),
}


@pytest.mark.parametrize("captured", [False, True])
@pytest.mark.parametrize(("spec", "cpus"), SPECS.values(), ids=SPECS)
def test_a_new_node_has_only_the_room_that_is_left(plan, trimtab, write, spec, cpus, captured):
    daemon_set = objects.daemon_set("agent", **spec)
    cluster = [*group("g", most=1), DEFAULTS, SANDBOX, daemon_set, *replicas("web", [None] * 4, cpu="1")]
    assert len(plan(trimtab("capture", "-f", write(cluster)) if captured else cluster)["placements"]) == 4 - cpus


def test_the_api_server_admits_pods_at_the_same_sizes(api_server):
    def decoded(obj):
        return Decoder().decode(obj["kind"], json.dumps(obj).encode())

    cluster = cluster_of(decoded(api_server.api.create(each)) for each in (DEFAULTS, SANDBOX))
    for index, (spec, _) in enumerate(SPECS.values()):
        daemon_set = decoded(objects.daemon_set("agent", **spec))
        pod = decoded(api_server.api.create(objects.pod(f"agent-{index}", **spec)))
        assert admitted_requests(daemon_set.template, daemon_set.written, cluster) == pod.shape.requests
