"""What right-sizing makes of the API's objects."""

import json

import pytest

from tests.support import objects, rightsizing
from tests.support.sized import NOW, WEB, container, pod, size
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Ref, Resizing
from trimtab.rightsizing.sources import metrics_api as usage
from trimtab.rightsizing.sources.kinds import DECODERS
from trimtab.rightsizing.usage.history import Kill

AT = "2026-01-01T00:00:00Z"


def decode(obj):
    return DECODERS[obj["kind"]](json.dumps(obj).encode())


def test_a_pod_in_the_middle_of_a_resize_after_a_kill():
    given = objects.pod("web-0", cpu="2", initContainers=[{"name": "a", "restartPolicy": "Always"}, {"name": "b"}])
    given["metadata"]["ownerReferences"] = [
        {"apiVersion": "apps.example.com/v1", "kind": "StatefulSet", "name": "web", "controller": True}
    ]
    kill = {"terminated": {"reason": "OOMKilled", "startedAt": "2025-12-31T23:59:00Z", "finishedAt": AT}}
    given["status"] = {
        "conditions": [{"type": "PodResizePending", "status": "True", "reason": "Deferred", "lastTransitionTime": AT}],
        "containerStatuses": [{"name": "main", "resources": {"requests": {"cpu": "1"}}, "lastState": kill}],
    }
    found = decode(given)
    assert found.containers == (
        container(cpu=1, memory="128Mi", asked=size(2, "128Mi"), killed_at=NOW, killed_after=60),
        container("a", cpu=0, memory=0, sidecar=True, skipped_by_webhook=True),
    )
    assert [each.name for each in found.init_containers] == ["b"]
    assert found.resizing == Resizing("Deferred", NOW)
    assert found.owner == Ref("default", "StatefulSet.apps.example.com", "web")


def test_which_resizes_restart_a_container():
    given, policies = objects.pod("web-0"), {"cpu": "NotRequired", "memory": "RestartContainer"}
    given["spec"]["containers"][0]["resizePolicy"] = [
        {"resourceName": r, "restartPolicy": policies[r]} for r in policies
    ]
    assert decode(given).containers[0].restarts_on == ("memory",)


def container_policy(**fields):
    return {"resourcePolicy": {"containerPolicies": [{"containerName": "*", **fields}]}}


PROBLEMS = {
    "targetRef": {"targetRef": None},
    "updateMode": {"updatePolicy": {"updateMode": "Sometimes"}},
    "minReplicas": {"updatePolicy": {"minReplicas": 0}},
    "recommenders": {"recommenders": [{"name": "a"}, {"name": "b"}]},
    "containerName": container_policy(containerName=""),
    "minAllowed.cpu is above": container_policy(minAllowed={"cpu": 2}, maxAllowed={"cpu": 1}),
    "maxAllowed.memory": container_policy(maxAllowed={"memory": "1GB"}),
}


@pytest.mark.parametrize(("field", "spec"), PROBLEMS.items(), ids=PROBLEMS)
def test_a_vpa_that_cannot_be_followed_names_its_field(field, spec):
    assert field in decode(rightsizing.vpa("web", **spec)).problem


def metric(kind, **source):
    return {"type": kind, kind[0].lower() + kind[1:]: source}


PERCENT, ABSOLUTE = {"type": "Utilization", "averageUtilization": 50}, {"type": "AverageValue", "averageValue": "1"}
HELD = {
    "no metric": ([], {("", "cpu")}),
    "memory": ([metric("Resource", name="memory", target=PERCENT)], {("", "memory")}),
    "one container": ([metric("ContainerResource", name="cpu", container="a", target=PERCENT)], {("a", "cpu")}),
    "an absolute target": ([metric("Resource", name="cpu", target=ABSOLUTE)], set()),
    "a custom metric": ([metric("Pods", metric={"name": "rps"}, target=ABSOLUTE)], set()),
}


@pytest.mark.parametrize(("metrics", "held"), HELD.values(), ids=HELD)
def test_which_requests_an_hpa_divides_by(metrics, held):
    spec = {"scaleTargetRef": rightsizing.target("web"), "metrics": metrics}
    hpa = decode(objects.resource("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec))
    assert (hpa.target, hpa.utilization_of.keys()) == (WEB, held)


@pytest.mark.parametrize(
    ("used", "expected"),
    [
        ({"cpu": "12000001n", "memory": "2Ki"}, [(13, 2048)]),
        ({"cpu": "7m", "memory": "1Gi"}, [(7, 2**30)]),
        ({"cpu": "0", "memory": "2M"}, [(0, 2e6)]),
        ({"cpu": "1.5", "memory": "1e3"}, [(1500, 1000)]),
        ({"cpu": "-1", "memory": "1"}, []),
        ({"memory": "1"}, []),
    ],
)
def test_readings(used, expected):
    item = {"metadata": {"name": "web-0"}, "timestamp": AT, "containers": [{"name": "main", "usage": used}]}
    elsewhere = item | {"metadata": {"name": "web-0", "namespace": "other"}}
    found = usage.samples(json.dumps({"items": [item, elsewhere]}).encode(), [WEB], WorkloadIndex([pod()]))
    assert [(each.cpu, each.memory) for each in found] == expected


def test_an_eviction_for_memory_counts_as_a_kill_at_what_was_used():
    annotations = {
        "offending_containers": "main,other",
        "offending_containers_usage": "1Gi,5Gi",
        "starved_resource": "memory",
    }
    metadata = {"name": "web-0.1", "annotations": annotations, "creationTimestamp": AT}
    event = {"metadata": metadata, "involvedObject": {"uid": "web-0"}}
    found = usage.kills(
        [WEB], WorkloadIndex([pod(phase="Failed")]), [usage.decode_eviction(json.dumps(event).encode())]
    )
    assert list(found) == [Kill(WEB, "main", "web-0", NOW, 2**30), Kill(WEB, "other", "web-0", NOW, 5 * 2**30)]
    annotations["starved_resource"] = "ephemeral-storage"
    assert usage.decode_eviction(json.dumps(event).encode()) is None


def test_a_startup_boost_lasts_as_long_as_its_containers_policy_or_else_the_vpa_says():
    def boost(seconds):
        return {"startupBoost": {"cpu": {"type": "Factor", "factor": 2, "durationSeconds": seconds}}}

    found = decode(rightsizing.vpa("web", **boost(30), **container_policy(containerName="main", **boost(90))))
    assert (found.boosted_for("main"), found.boosted_for("proxy")) == (90, 30)
