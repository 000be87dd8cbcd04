"""`plan --add` on manifests that do not say what their author meant."""

import pytest

from tests.support import objects
from tests.support.dumps import autoscaler, group, said

BASE = objects.deployment("app", 2, cpu="3")
POD_SPEC = BASE["spec"]["template"]["spec"]
CONTAINER = "spec.template.spec.containers[0]"


def with_spec(**more):
    return BASE | {"spec": BASE["spec"] | more}


def with_container(**container):
    return with_spec(template={"spec": {"containers": [{"name": "main", **container}]}})


PAIRS = {
    "a patch of requests": (BASE, with_container(resources={"requests": {"memory": "4Gi"}})),
    "a patch of replicas": (BASE, BASE | {"spec": {"replicas": 9}}),
    "a patch that omits the namespace": (BASE, with_spec(replicas=9) | {"metadata": {"name": "app"}}),
    "a patch of an HPA": (autoscaler("app", 2), autoscaler("app", 8)),
}


@pytest.mark.parametrize("order", [1, -1])
@pytest.mark.parametrize("pair", PAIRS.values(), ids=PAIRS)
def test_two_definitions_that_disagree_are_refused(refusal, write, pair, order):
    first, second = (write([obj, objects.pod("other")]) for obj in pair[::order])
    message = refusal("plan", "-f", write(group("small")), "--add", first, "--add", second)
    assert [part for part in (first, second, "kustomize build") if part not in message] == []


def test_copies_that_cost_the_same_count_once(add):
    next_image = objects.deployment("app", 2, cpu="3")
    next_image["spec"]["template"]["spec"]["containers"][0]["image"] = "example.invalid/app:2"
    assert add(BASE, BASE, next_image) == add(BASE)


def test_of_copies_from_a_cluster_the_newer_counts(add):
    new, old = (with_spec(replicas=n) | {"metadata": {"name": "app", "resourceVersion": str(n)}} for n in (10, 9))
    assert add(new, old)["added"]["nodes"] == 10


def test_a_kustomization_is_said_not_to_be_applied(add):
    recipe = {"apiVersion": "kustomize.config.k8s.io/v1beta1", "kind": "Kustomization", "namePrefix": "prod-"}
    assert said(add(BASE, recipe), "kustomize build")


def test_each_use_of_a_generated_name_is_a_job(add):
    job = {"kind": "Job", "metadata": {"generateName": "train-"}, "spec": {"template": {"spec": POD_SPEC}}}
    assert add(job, job, job)["added"]["nodes"] == 3


STRAYS = {
    "spec.replica": (with_spec(replica=20), "Rename it to replicas"),
    "spec.Replicas": (with_spec(Replicas=20), "Rename it to replicas"),
    "replicas": (BASE | {"replicas": 20}, "Move it to spec.replicas"),
    "spec.nodeSelector": (with_spec(nodeSelector={"a": "b"}), "Move it to spec.template.spec.nodeSelector"),
    f"{CONTAINER}.requests": (
        with_container(resources=None, requests={"cpu": 1}),
        "Move it to spec.template.spec.containers.resources.requests",
    ),
    f"{CONTAINER}.resources.request": (with_container(resources={"request": {"cpu": 1}}), "Rename it to requests"),
    f"{CONTAINER}.resources.cpu": (with_container(resources={"cpu": 1}), "Move it under requests or limits"),
    f"{CONTAINER}.tolerations": (with_container(tolerations=[{}]), "Move it to spec.template.spec.tolerations"),
    "spec.minReplica": (autoscaler("app", 1) | {"spec": {"minReplica": 4}}, "Rename it to minReplicas"),
}


@pytest.mark.parametrize(("place", "case"), STRAYS.items(), ids=STRAYS)
def test_a_stray_key_is_named_with_its_fix(add, place, case):
    manifest, fix = case
    assert said(add(manifest, objects.pod("other")), f"app: {place} is not a field, and is ignored. {fix}")


def test_fields_of_other_releases_and_users_own_keys_pass(add):
    labelled = with_spec(rollbackTo={"revision": 1}) | {"metadata": {"name": "app", "labels": {"replicas": "2"}}}
    assert not said(add(labelled), "is not a field")


def test_a_charts_values_are_sent_to_helm(refusal, write):
    assert "helm template" in refusal("plan", "-f", write(group("small")), "--add", write("replicaCount: 3"))


def test_an_hpa_without_its_workload_is_named(add):
    assert said(add(BASE, autoscaler("ap", 8)), "it lacks Deployment default/ap")
    assert not said(add(BASE, autoscaler("app", 8)), "it lacks")


@pytest.mark.parametrize(
    "twin", [autoscaler("app", 8), BASE | {"kind": "StatefulSet"}, BASE | {"kind": "PriorityClass"}]
)
def test_a_custom_resource_with_a_built_in_name_is_said_not_to_count(add, twin):
    made = add(BASE, twin | {"apiVersion": "example.invalid/v1"})
    assert made["added"]["nodes"] == 2
    assert said(made, f"custom resources are not counted: {twin['kind']}")


def test_only_a_stateful_set_has_claim_templates(add):
    claim = {"metadata": {"name": "data"}, "spec": {}}
    assert not said(add(with_spec(volumeClaimTemplates=[claim])), "StorageClass")


def with_claim(claim):
    return with_spec(volumeClaimTemplates=[claim]) | {"kind": "StatefulSet"}


def with_pod_spec(**more):
    return with_spec(template={"spec": POD_SPEC | more})


BAD_CLAIM = {"metadata": {"name": "data"}, "spec": {"accessModes": "ReadWriteOnce"}}
SCRATCH = {"name": "scratch", "ephemeral": {"volumeClaimTemplate": BAD_CLAIM}}
IMPOSSIBLE = {
    "spec.minReplicas is -1": autoscaler("app", -1),
    "spec.maxReplicas is 2. Write 5 or more": autoscaler("app", 5, 2),
    "Lower its HPA's minReplicas": autoscaler("other", 10**6, 10**6),
    "spec.volumeClaimTemplates[0].spec.accessModes": with_claim(BAD_CLAIM),
    "spec.volumeClaimTemplates[0].metadata": with_claim({"metadata": "data"}),
    "volumes[0].ephemeral.volumeClaimTemplate.spec.accessModes": with_pod_spec(volumes=[SCRATCH]),
    f"{CONTAINER}.resources.requests": with_container(resources={"requests": {"memory": 10**20}}),
    f"{CONTAINER}.ports[0].hostPort": with_container(ports=[{"hostPort": 10**20}]),
    "spec.template.spec.priority": with_pod_spec(priority=-(10**20)),
    "terminationGracePeriodSeconds": with_pod_spec(terminationGracePeriodSeconds=10**20),
}


@pytest.mark.parametrize(("cause", "manifest"), IMPOSSIBLE.items(), ids=IMPOSSIBLE)
def test_an_impossible_value_is_named(refusal, write, cause, manifest):
    assert cause in refusal(
        "plan", "-f", write(group("small")), "--add", write([manifest, objects.deployment("other", 1)])
    )
