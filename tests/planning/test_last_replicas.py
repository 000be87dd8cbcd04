"""Which last replicas and Jobs keep their node against a saving."""

import copy
import json

import pytest

from tests.planning.test_losses import (
    CSI,
    EITHER,
    GENTLE_EXPIRY,
    MOUNT,
    PAIR,
    REQUIRED,
    SAFE,
    assert_outcome,
    job,
    readers,
    volume,
)
from tests.support import objects
from tests.support.dumps import DESIRED, FULL, MOST, ZONE, replicas, strict_budget


def single(annotations=None, **template):
    """A Deployment's one pod, on the idle node. `annotations` replace its ReplicaSet's."""
    head, pod = replicas("app", ["idle"], **template)
    head["metadata"] |= {} if annotations is None else {"annotations": annotations}
    return [head, pod]


def deployment(**spec):
    made = objects.deployment("app", 1, namespace="shop")
    return made | {"spec": made["spec"] | spec}


def rolling(max_surge):
    return deployment(strategy={"type": "RollingUpdate", "rollingUpdate": {"maxSurge": max_surge}})


def stateful(*nodes, unready=(), **template):
    head, *pods = copy.deepcopy(replicas("app", nodes, kind="StatefulSet", **template))
    for pod in (pod for pod in pods if pod["spec"]["nodeName"] in unready):
        pod["status"]["conditions"][0]["status"] = "False"
    return [head, *pods]


def apart(key):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": "app"}}}
    return {"podAntiAffinity": {REQUIRED: [term]}}


RECREATE = deployment(strategy={"type": "Recreate"})
CASES = {
    "the default strategy": ([*single({}), deployment()], None),
    "a share that rounds up": ([*single(), rolling("1%")], None),
    "Recreate": ([*single(), RECREATE], "its strategy is Recreate"),
    "no surge": ([*single(), rolling(0)], "its maxSurge is 0"),
    "a share of none": ([*single(), rolling("0%")], "its maxSurge is 0"),
    "a ReplicaSet that shows a surge": (single({DESIRED: "1", MOST: "2"}), None),
    "a ReplicaSet that shows none": (single({DESIRED: "1", MOST: "1"}), "Recreate, or its maxSurge is 0"),
    "a ReplicaSet that shows nothing": (single({}), "unknown"),
    "a Deployment at zero": ([*single(), RECREATE | {"spec": RECREATE["spec"] | {"replicas": 0}}], None),
    "a single writer": ([*single(**MOUNT), *volume(**CSI)], "claim data"),
    "a single pod's": ([*single(**MOUNT), *volume(modes=["ReadWriteOncePod"], **CSI)], "claim data"),
    "an unseen claim": (single(**MOUNT), "claim data"),
    "many writers": ([*single(**MOUNT), *volume(modes=["ReadWriteMany"], **CSI)], None),
    "the writer of what many could read": ([*single(**MOUNT), *volume(modes=EITHER, **CSI)], "claim data"),
    "a reader of it": ([*readers("idle"), *volume(modes=EITHER, **CSI)], None),
    "what can only be read": ([*single(**MOUNT), *volume(modes=["ReadOnlyMany"], **CSI)], None),
    "one to a node": (single(affinity=apart("kubernetes.io/hostname")), None),
    "one to a zone": (single(affinity=apart(ZONE)), "affinity"),
    "a StatefulSet": (stateful("idle"), "only a Deployment can surge"),
    "one that opts in": (stateful("idle", annotations=SAFE), None),
    "one that is down already": (stateful("idle", unready=["idle"]), None),
    "one that is expendable": (stateful("idle", priority=-100), None),
    "one of two": ([*FULL, *stateful("idle", "a")], None),
    "the last ready one of two": ([*FULL, *stateful("idle", "a", unready=["a"])], "last ready replica"),
    "a Job": (job(), "start its work again"),
    "a Job that opts in": (job(annotations=SAFE), None),
}


@pytest.mark.parametrize(("given", "kept_for"), CASES.values(), ids=CASES)
def test_a_saving_interrupts_no_work(plan, trimtab, write, given, kept_for):
    cluster = [*PAIR, *given]
    assert_outcome(plan(cluster), kept_for)
    captured = write(trimtab("capture", "-f", write(cluster)))
    assert_outcome(json.loads(trimtab("plan", "-f", captured, "-o", "json")), kept_for)


@pytest.mark.parametrize("given", [[*single(), RECREATE], stateful("idle"), job()], ids=["Recreate", "stateful", "Job"])
def test_expiry_and_cluster_autoscalers_rules_evict_what_a_saving_may_not(plan, write, given):
    assert_outcome(plan([*PAIR, *given], "--config", write(GENTLE_EXPIRY)), None)
    assert_outcome(plan([*PAIR, *given], "--protect-workloads=false"), None)


def test_the_plan_says_what_it_costs_and_how_to_opt_in(trimtab, write):
    text = " ".join(trimtab("plan", "-f", write([*PAIR, *stateful("idle")])).split())
    assert "StatefulSet shop/app" in text
    assert "$146" in text
    assert 'safe-to-evict: "true"' in text


@pytest.mark.parametrize("dropped", ["annotations", "ownerReferences"])
def test_a_dump_that_does_not_show_the_strategy_is_told_to_include_deployments(trimtab, write, dropped):
    head, pod = single()
    head["metadata"] = {key: value for key, value in head["metadata"].items() if key != dropped}
    text = " ".join(trimtab("plan", "-f", write([*PAIR, head, pod])).split())
    assert "the Deployment was not read Fix: let trimtab read Deployments" in text


def test_under_a_policy_a_surge_meets_a_budget_of_one_available_but_not_one_of_no_disruption(plan):
    one = objects.disruption_budget("app", namespace="shop", minAvailable=1) | {"status": {"disruptionsAllowed": 0}}
    assert_outcome(plan([*PAIR, *single(), one], "--consolidate"), None)
    assert_outcome(plan([*PAIR, *single(), one]), "allows no disruption")
    assert_outcome(plan([*PAIR, *single(), RECREATE, one], "--consolidate"), "allows no disruption")
    assert_outcome(plan([*PAIR, *single(), *strict_budget("app")], "--consolidate"), "allows no disruption")


def test_a_max_surge_that_is_no_number_is_refused(refusal, write):
    assert "spec.strategy.rollingUpdate.maxSurge" in refusal("plan", "-f", write([*PAIR, rolling("many")]))
