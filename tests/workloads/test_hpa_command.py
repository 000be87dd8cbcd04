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


def test_two_policies_of_one_name_are_refused(hpa):
    status, _, err = hpa(policy("cart"), policy("cart", minReplicas=2))
    assert (status, "the same metadata.name" in err) == (2, True)
