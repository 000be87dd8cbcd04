"""`plan --add`: the pods that manifests stand for, and what they cost."""

import pytest

from tests.support import objects
from tests.support.dumps import FULL, ZONE, autoscaler, group, replicas

TEMPLATE = objects.pod_template("app", cpu="3")
CLAIM = {"metadata": {"name": "data"}, "spec": {"resources": {"requests": {"storage": "1Gi"}}}}


def workload(kind, api_version="apps/v1", template=TEMPLATE, **spec):
    return objects.resource(api_version, kind, "app", {"template": template, **spec})


def cron_job(**spec):
    job = {"spec": {"template": TEMPLATE, "parallelism": 2}}
    return objects.resource("batch/v1beta1", "CronJob", "app", {"jobTemplate": job, **spec})


LIMITS_ONLY = {"spec": {"containers": [{"name": "main", "resources": {"limits": {"cpu": 3}}}]}}
PODS = {
    "a Deployment": ([workload("Deployment", replicas=3)], 3),
    "replicas default to one": ([workload("Deployment")], 1),
    "none": ([workload("Deployment", replicas=0)], 0),
    "an HPA's minimum": ([workload("Deployment"), autoscaler("app", 4)], 4),
    "an old API": ([workload("Deployment", "extensions/v1beta1", replicas=2)], 2),
    "requests default to limits": ([workload("Deployment", template=LIMITS_ONLY, replicas=2)], 2),
    "a StatefulSet with claims": ([workload("StatefulSet", replicas=2, volumeClaimTemplates=[CLAIM])], 2),
    "a Job": ([workload("Job", "batch/v1", parallelism=5, completions=3)], 3),
    "a CronJob": ([cron_job()], 2),
    "a suspended CronJob": ([cron_job(suspend=True)], 0),
    "a bare pod": ([objects.pod("app", cpu="3")], 1),
    "two workloads of one name": ([workload("Deployment"), workload("Job", "batch/v1")], 2),
}


@pytest.mark.parametrize(("manifests", "pods"), PODS.values(), ids=PODS)
def test_each_pod_of_three_cpus_costs_a_node(add, manifests, pods):
    made = add(*manifests)
    added = made["added"]
    assert (added["cpuMillis"], added["nodes"], len(made["placements"])) == (3000 * pods, pods, pods)
    assert added["hourlyCost"] == pytest.approx(0.2 * pods)


def test_filling_a_node_that_would_have_gone_is_a_cost(add):
    made = add(workload("Deployment"), cluster=group("small", ["empty"]))
    assert (made["add"], made["added"]["hourlyCost"]) == ([], 0.2)


def test_pods_that_were_pending_already_are_not_billed_to_the_manifests(add):
    made = add(workload("Deployment"), cluster=[*FULL, *replicas("waiting", [None], cpu="4")])
    assert (len(made["add"]), made["added"]["nodes"]) == (2, 1)


CHANGES = {
    "unchanged": ({"replicas": 4, "cpu": "1"}, 0, 0),
    "more replicas": ({"replicas": 6, "cpu": "1"}, 2, 1),
    "larger pods": ({"replicas": 4, "cpu": "2"}, 4, 1),
    "scaled to nothing": ({"replicas": 0, "cpu": "1"}, 0, -1),
}


@pytest.mark.parametrize(("change", "pods", "nodes"), CHANGES.values(), ids=CHANGES)
def test_a_workload_that_runs_already_costs_only_the_difference(add, change, pods, nodes):
    added = add(objects.deployment("web", namespace="shop", **change))["added"]
    assert (len(added["pods"]["Deployment shop/web"]), added["nodes"]) == (pods, nodes)


def test_a_daemon_set_takes_room_on_old_nodes_and_on_new(add):
    cluster = [*group("small", ["full", "half"]), *replicas("web", ["full", "full", "half"], cpu="2")]
    made = add(objects.daemon_set("agent", cpu="1500m"), objects.deployment("app", 2, cpu="2"), cluster=cluster)
    assert made["added"]["pods"]["DaemonSet default/agent"] == ["default/agent-half"]
    assert len(made["add"]) == 2
    assert any("does not fit on 1 of its 2 nodes" in each for each in made["assumptions"])


def storage_class(**fields):
    default = {"storageclass.kubernetes.io/is-default-class": "true"}
    return objects.resource("storage.k8s.io/v1", "StorageClass", "disk", annotations=default) | fields


def test_with_no_storage_class_in_sight_one_is_assumed(add):
    made = add(workload("StatefulSet", volumeClaimTemplates=[CLAIM]))
    assert made["placements"] == {"default/app-0": "new-1"}
    assert any("no StorageClass in sight" in each for each in made["assumptions"])


@pytest.mark.parametrize("mode", ["WaitForFirstConsumer", "Immediate"])
def test_claims_follow_the_default_class_to_its_zone(add, mode):
    only_b = [{"matchLabelExpressions": [{"key": ZONE, "values": ["b"]}]}]
    disk = storage_class(provisioner="disk", volumeBindingMode=mode, allowedTopologies=only_b)
    cluster = [*FULL, *group("dearer", zone="b", price=0.3), disk]
    made = add(workload("StatefulSet", volumeClaimTemplates=[CLAIM]), cluster=cluster)
    assert [new["zone"] for new in made["add"]] == ["b"]


def test_a_priority_class_can_make_pods_expendable(add):
    template = objects.pod_template("app", cpu="3", priorityClassName="spare")
    spare = objects.resource("scheduling.k8s.io/v1", "PriorityClass", "spare") | {"value": -100}
    assert add(workload("Deployment", template=template), spare)["add"] == []


@pytest.mark.parametrize(("policy", "new_nodes"), [("PreemptLowerPriority", 0), ("Never", 1)])
@pytest.mark.parametrize("named", ["patient", ""])
def test_pods_whose_priority_class_never_preempts_need_room_of_their_own(add, policy, new_nodes, named):
    cluster = [*group("small", ["a"]), *replicas("filler", ["a"], cpu="3", priority=-100)]
    template = objects.pod_template("app", cpu="3", priorityClassName=named)
    patient = objects.resource("scheduling.k8s.io/v1", "PriorityClass", "patient")
    patient |= {"value": 100, "preemptionPolicy": policy, "globalDefault": not named}
    assert len(add(workload("Deployment", template=template), patient, cluster=cluster)["add"]) == new_nodes


def test_custom_resources_are_said_not_to_count(add):
    made = add(workload("Deployment"), objects.resource("db.example/v1", "Database", "orders"))
    assert any(each.endswith("not counted: Database") for each in made["assumptions"])


REFUSED = {
    "no workload": (objects.resource("v1", "Service", "app"), "holds only Service, and so no pods to add"),
    "a variable": (workload("Deployment", replicas="${COUNT}"), "Deployment app: spec.replicas: Expected `int"),
    "no containers": (workload("Deployment", template={}), "spec.template.spec.containers is missing"),
    "a bad quantity": (
        objects.deployment("app", 1, cpu="1 core"),
        "spec.template.spec.containers[0].resources.requests.cpu: '1 core' is not a quantity",
    ),
    "negative replicas": (workload("Deployment", replicas=-1), "Write 0 or more"),
    "too many": (workload("Deployment", replicas=10**9), "limit of 150,000 pods"),
}


@pytest.mark.parametrize(("manifest", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_bad_manifest_is_refused_with_the_cause(refusal, write, manifest, cause):
    assert cause in refusal("plan", "-f", write(FULL), "--add", write([manifest]))


def test_standard_input_serves_only_one_flag(refusal):
    assert "cannot both read standard input" in refusal("plan", "-f", "-", "--add", "-")
