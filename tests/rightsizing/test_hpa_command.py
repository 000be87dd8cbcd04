"""`trimtab hpa`."""

import json

import pytest
import yaml

from tests.support.rightsizing import policy, target
from trimtab.cli.main import main

AVERAGE = {"type": "AverageValue", "averageValue": "500m"}
METRICS = [
    {"type": "Resource", "resource": {"name": "cpu", "target": AVERAGE}},
    {"type": "ContainerResource", "containerResource": {"name": "cpu", "container": "main", "target": AVERAGE}},
    {"type": "Pods", "pods": {"metric": {"name": "rps"}, "target": AVERAGE}},
    {"type": "Object", "object": {"describedObject": target("a"), "metric": {"name": "rps"}, "target": AVERAGE}},
    {
        "type": "External",
        "external": {
            "metric": {"name": "queue", "selector": {"matchLabels": {"a": "b"}}},
            "target": {"type": "Value", "value": 30},
        },
    },
]


@pytest.fixture
def hpa(tmp_path, capsys):
    def run(*objects, flags=()):
        (tmp_path / "policies.yaml").write_text(yaml.safe_dump_all(objects))
        return main(["hpa", "-f", str(tmp_path / "policies.yaml"), *flags]), *capsys.readouterr()

    return run


def test_a_memory_only_policy_has_no_cpu_metric_and_needs_no_target_object(hpa):
    status, out, _ = hpa(policy("cart", targetMemoryUtilization=75), {"apiVersion": "v1", "kind": "Service"})
    memory = {"name": "memory", "target": {"type": "Utilization", "averageUtilization": 75}}
    assert status == 0
    assert yaml.safe_load(out)["items"] == [
        {
            "apiVersion": "autoscaling/v2",
            "kind": "HorizontalPodAutoscaler",
            "metadata": {"name": "cart", "namespace": "default", "labels": {"app.kubernetes.io/managed-by": "trimtab"}},
            "spec": {
                "scaleTargetRef": target("cart"),
                "minReplicas": 1,
                "maxReplicas": 5,
                "metrics": [{"type": "Resource", "resource": memory}],
            },
        }
    ]


def test_metrics_and_behavior_pass_through_and_turn_the_cpu_default_off(hpa):
    behavior = {"scaleUp": {"tolerance": "0.05", "policies": [{"type": "Pods", "value": 2, "periodSeconds": 60}]}}
    flags = ["-o", "json", "--api-version=autoscaling/v2beta2"]
    _, out, _ = hpa(policy("a", metrics=METRICS, behavior=behavior), policy("b", metrics=[]), flags=flags)
    custom, plain = json.loads(out)["items"]
    assert (custom["spec"]["metrics"], custom["spec"]["behavior"]) == (METRICS, behavior)
    assert custom["apiVersion"] == "autoscaling/v2beta2"
    assert [metric["resource"]["target"]["averageUtilization"] for metric in plain["spec"]["metrics"]] == [90]


MISTAKES = {
    "spec.targetMemoryUtilisation is not a known field": {"targetMemoryUtilisation": 75},
    "spec.targetCPUUtilization is not a whole number": {"targetCPUUtilization": "75%"},
    "spec.minReplicas (6) is above spec.maxReplicas (5)": {"minReplicas": 6},
    "spec.targetRef.name is missing": {"targetRef": {"kind": "Deployment"}},
    "spec.metrics[0].type cannot be 'Queue'": {"metrics": [{"type": "Queue"}]},
    "spec.metrics[0].pods does not go with the type Resource": {"metrics": [METRICS[2] | METRICS[0]]},
    "spec.behavior.scaleUp.tolerance: '5%' is not a quantity": {"behavior": {"scaleUp": {"tolerance": "5%"}}},
}


@pytest.mark.parametrize(("message", "spec"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_names_the_file_the_policy_and_the_field_and_prints_no_hpa(hpa, message, spec):
    status, out, err = hpa(policy("good"), policy("cart", **spec))
    assert (status, out) == (2, "")
    assert f"policies.yaml: ScalingPolicy default/cart: {message}" in err


SECOND_OBJECTS = {
    "the same metadata.name": policy("cart", minReplicas=2),
    "metadata.name is not a name that Kubernetes allows": policy("My_cart"),
    "policy cart has the same spec.targetRef": policy("other", targetRef=target("cart")),
    "there is no kind 'Scalingpolicy'": policy("other") | {"kind": "Scalingpolicy"},
    "apiVersion is trimtab.io/v1": policy("other") | {"apiVersion": "trimtab.io/v1"},
    "targetMemoryUtilization is not a top-level field": policy("other") | {"targetMemoryUtilization": 75},
}


@pytest.mark.parametrize(("message", "second"), SECOND_OBJECTS.items(), ids=SECOND_OBJECTS)
def test_a_policy_that_would_vanish_or_fight_is_refused(hpa, message, second):
    status, _, err = hpa(policy("cart"), second)
    assert (status, message in err) == (2, True)


@pytest.mark.parametrize("name", ["y", "n", "12e4567", "0o17", "089", "on"])
def test_text_that_kubectl_would_take_for_a_number_or_a_boolean_is_quoted(tmp_path, capsys, name):
    (tmp_path / "policy.json").write_text(json.dumps(policy(name)))
    assert main(["hpa", "-f", str(tmp_path / "policy.json")]) == 0
    assert f"name: '{name}'" in capsys.readouterr().out


def test_a_policy_from_one_cluster_gives_an_hpa_that_another_will_not_collect(hpa):
    written = policy("cart")
    stored = written | {"metadata": written["metadata"] | {"uid": "0b1c"}}
    assert hpa(stored) == hpa(written)
