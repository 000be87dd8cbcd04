"""Notices in `plan`, `explain` and `capture`, from a dump."""

import json

import pytest

from tests.support.dumps import group, replicas, strict_budget

SPOT_TAINT = "aws-node-termination-handler/spot-itn"


def cluster(key=SPOT_TAINT, **condition):
    """Two full nodes whose pods may not be disrupted. The first has a taint, or else a condition."""
    dump = [*group("spot", ["n1", "n2"]), *group("dear", price=0.9), *strict_budget("web")]
    first = next(each for each in dump if (each["kind"], each["metadata"]["name"]) == ("Node", "n1"))
    if condition:
        first["status"]["conditions"] = [{"lastTransitionTime": "2025-01-01T00:00:00Z", **condition}]
    else:
        first["spec"]["taints"] = [{"key": key, "effect": "NoSchedule"}]
    return [*dump, *replicas("web", ["n1"] * 4 + ["n2"] * 4, cpu="1")]


@pytest.mark.parametrize(("key", "flags"), [(SPOT_TAINT, ()), ("a.io/doomed", ("--interruption-taint=a.io/doomed",))])
def test_a_plan_replaces_a_tainted_node_in_another_group(plan, key, flags):
    found = plan(cluster(key), *flags)
    assert [(each["name"], each["reason"]) for each in found["remove"]] == [("n1", "Interrupted")]
    assert [(each["group"], each["reason"]) for each in found["add"]] == [("MachineSet/infra/dear", "Interrupted")]
    assert list(found["placements"].values()) == ["new-1"] * 4
    assert (found["hourlyCost"]["after"], list(found["kept"])) == (1.1, ["n2"])
    assert plan(cluster(key), *flags, "--handle-interruptions=false")["remove"] == []


def test_the_text_the_page_and_explain_say_why(trimtab, write):
    path = write(cluster())
    for words in (["plan"], ["plan", "-o", "html"], ["explain", "node/n1"]):
        assert f"t has the taint {SPOT_TAINT}; it is gone by" in trimtab(*words, "-f", path)


def test_a_notice_that_nothing_acts_on_is_shown(trimtab, write):
    path = write(cluster("aws-node-termination-handler/scheduled-maintenance"))
    assert "Notices for 1 node that the plan keeps" in trimtab("plan", "-f", path)


def test_a_capture_keeps_notices_and_no_message_of_a_node(trimtab, write):
    config = "--config=" + write("apiVersion: trimtab.dev/v1alpha1\nkind: Config\ndisruption: [{groups: '*'}]")
    for dump in (cluster(), cluster(type="Ready", status="False", message="dial 10.1.2.3: hunter2")):
        captured = trimtab("capture", "-f", write(dump))
        plans = [json.loads(trimtab("plan", "-f", write(each), "-o", "json", config)) for each in (dump, captured)]
        assert plans[0]["notices"] == plans[1]["notices"] != []
        assert plans[0]["remove"] == plans[1]["remove"]
        assert "hunter2" not in captured


@pytest.mark.parametrize("typed", ["doomed=true:NoSchedule", "doomed:NoSchedule", "doomed=", "=2m"])
def test_a_taint_written_as_for_kubectl_is_refused_with_the_fix(refusal, write, typed):
    assert "like example.com/doomed=2m" in refusal("plan", "-f", write(cluster()), f"--interruption-taint={typed}")
