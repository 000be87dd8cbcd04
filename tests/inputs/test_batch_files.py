"""Buffers, requests and gangs in the files that commands read."""

import json

import pytest

from tests.support import devices, objects
from tests.support.batch import buffer_object, request_object, template_object
from tests.support.dumps import group, replicas

SHOP = [*group("general", ["a"], most=6), *replicas("cart", ["a"] * 4, cpu="900m")]
CART = {"apiGroup": "apps", "kind": "Deployment", "name": "cart"}
SPARE = buffer_object("cart", "shop", scalableRef=CART, percentage=100)
JOB = [template_object("worker", cpu="3"), request_object("job", {"worker": 2})]


def gang(system, size):
    pods = [objects.pod(f"train-{number}", cpu="3") for number in range(size)]
    for pod in pods:
        if system == "scheduling.x-k8s.io/v1alpha1":
            pod["metadata"]["labels"]["scheduling.x-k8s.io/pod-group"] = "train"
        elif system == "scheduling.volcano.sh/v1beta1":
            pod["metadata"]["annotations"]["scheduling.k8s.io/group-name"] = "train"
        else:
            pod["spec"]["schedulingGroup"] = {"podGroupName": "train"}
    own = system.startswith("scheduling.k8s.io")
    spec = {"schedulingPolicy": {"gang": {"minCount": size}}} if own else {"minMember": size}
    return [objects.resource(system, "PodGroup", "train", spec, namespace="default"), *pods]


@pytest.mark.parametrize(
    "system", ["scheduling.x-k8s.io/v1alpha1", "scheduling.volcano.sh/v1beta1", "scheduling.k8s.io/v1alpha2"]
)
def test_each_kind_of_gang_is_whole_in_a_dump_and_in_its_capture(plan, trimtab, write, system):
    assert len(plan([*SHOP, *gang(system, 5)])["add"]) == 5
    captured = write(trimtab("capture", "-f", write([*SHOP, *gang(system, 6)])))
    planned = json.loads(trimtab("plan", "-f", captured, "-o", "json"))
    assert (planned["add"], planned["batches"][0]["state"]) == ([], "Waiting")


def test_a_plan_says_so_where_a_pod_group_is_missing(plan):
    planned = plan([*SHOP, *gang("scheduling.x-k8s.io/v1alpha1", 6)[1:]])
    assert len(planned["add"]) == 5
    assert any("PodGroup default/train" in each for each in planned["assumptions"])


def test_a_plan_and_explanations_show_a_buffers_cost_and_a_requests_nodes(trimtab, write):
    path = write([*SHOP, SPARE])
    assert "shop/cart" in trimtab("plan", "-f", path).partition("Buffers")[2]
    assert "CapacityBuffer shop/cart costs $146 a month" in trimtab("plan", "-f", path, "-o", "html")
    assert "$146 a month" in trimtab("explain", "buffer/cart", "-f", path)
    assert "Waiting for 2 nodes to start" in trimtab("explain", "request/default/job", "-f", write([*SHOP, *JOB]))


def test_a_capture_gives_the_same_plan_and_no_parameters(trimtab, write):
    quota = objects.resource("v1", "ResourceQuota", "team", {"hard": {"requests.cpu": "6"}}, namespace="shop")
    asked = request_object("job", {"worker": 2}, parameters={"token": "hush"})
    dump = write([*SHOP, SPARE, JOB[0], asked, quota | {"status": {"used": {"requests.cpu": "3600m"}}}])
    captured = trimtab("capture", "-f", dump)
    direct, again = (json.loads(trimtab("plan", "-f", path, "-o", "json")) for path in (dump, write(captured)))
    assert direct["buffers"][0]["pods"]["wanted"] == 2
    assert [again[key] for key in ("add", "buffers", "batches")] == [
        direct[key] for key in ("add", "buffers", "batches")
    ]
    assert "hush" not in captured


@pytest.mark.parametrize(
    ("bad", "named"),
    [
        (buffer_object("x", replicas=-1), "CapacityBuffer default/x: spec.replicas"),
        (buffer_object("x", limits={"cpu": "lots"}), "spec.limits.cpu"),
        (request_object("x", {"worker": "2"}), "ProvisioningRequest default/x: spec.podSets[0].count"),
        (template_object("x", cpu="lots"), "PodTemplate default/x: template.spec.containers[0]"),
    ],
)
def test_a_mistake_is_named(refusal, write, bad, named):
    assert named in refusal("plan", "-f", write([*SHOP, bad]))


def test_a_request_counts_its_templates_devices(plan):
    gpus = [devices.device_class(), devices.resource_slice("a", devices.gpus(2))]
    worker = template_object("worker", resourceClaims=[{"name": "gpu", "resourceClaimTemplateName": "one"}])
    asked = [devices.claim_template("one", devices.wanted()), worker, request_object("job", {"worker": 6})]
    assert len(plan([*group("gpu", ["a"]), *gpus, *asked])["add"]) == 2
    assert not plan([*group("gpu", ["a"], most=2), *gpus, *asked])["add"]


def test_a_simulation_keeps_a_buffer_answers_a_request_and_buys_for_no_part_of_a_gang(trimtab, write):
    def added(*extra):
        timeline = write("apiVersion: trimtab.dev/v1alpha1\nkind: Timeline\nduration: 5m")
        printed = trimtab("simulate", "-f", write([*SHOP, *extra]), "--timeline", timeline, "-o", "json")
        return sum(each["added"] for each in json.loads(printed)["runs"][0]["groups"].values())

    assert [added(), added(SPARE), added(*JOB), added(*gang("scheduling.x-k8s.io/v1alpha1", 6))] == [0, 1, 2, 0]
