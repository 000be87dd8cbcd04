import dataclasses
from collections import Counter

import pytest
from msgspec.structs import replace

from tests.support.builders import GPU, NOW, group, node, pod, pods, shape, singles, snapshot
from trimtab.clusterstate.templates.sizes import size_keys
from trimtab.model.cluster.nodes import HOSTNAME, ZONE, Taint
from trimtab.model.cluster.objects import ConfigMap, Controller
from trimtab.model.cluster.pods import PodTerm, Spread, Toleration
from trimtab.model.cluster.selectors import Selector
from trimtab.model.expanders import Expander
from trimtab.model.groups import Instance
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Backoff, LearnedSize, Timers
from trimtab.planning.decide import decide
from trimtab.planning.expanders import BUILT_IN
from trimtab.planning.packing import effort, linear

EXPANDERS = {expander.name: expander for expander in BUILT_IN}
SMALL, LARGE = group("small", cpu=2, memory="8Gi", price=0.1), group("large", cpu=8, memory="32Gi", price=0.3)
ZONAL = [group(zone, zone=zone) for zone in "abc"]
WEB = Selector.of({"app": "web"})


def plan_for(world, *expanders, **settings):
    chain = [EXPANDERS[name] for name in expanders or ["cheapest"]]
    return decide(world, Settings(expander=expanders, **settings), NOW, chain)


def bought(plan):
    return dict(Counter(new.group for new in plan.add))


def priorities(text):
    return ConfigMap(namespace="kube-system", name="cluster-autoscaler-priority-expander", data={"priorities": text})


GROWTH = {
    "several groups at once": (snapshot([SMALL, LARGE], pods(10)), {"large": 1, "small": 1}),
    "fewer nodes at equal cost": (snapshot([SMALL, group("double", price=0.2)], singles(8)), {"double": 2}),
    "free room first": (snapshot([group(nodes=["n1"])], pods(5)), {"workers": 1}),
    "booting nodes count": (snapshot([group(target=2)], pods(9)), {"workers": 1}),
    "a starting node counts": (
        snapshot([group(nodes=["n1"])], node("n1", ready=False, created=NOW), singles(4)),
        {},
    ),
    "a start-up taint is waited out": (
        snapshot(
            [group(nodes=["n1"])],
            node("n1", created=NOW, taints=(Taint("startup-taint.cluster-autoscaler.kubernetes.io/cni"),)),
            singles(4),
        ),
        {},
    ),
    "daemons take their share": (
        snapshot([group()], Controller(kind="DaemonSet", name="agent", template=shape("agent")), pods(4)),
        {"workers": 2},
    ),
    "the maximum holds": (snapshot([group(max_size=2)], pods(20)), {"workers": 2}),
    "backoff falls back": (
        snapshot([SMALL, LARGE], pods(8), backoffs={"large": Backoff(until=NOW + 1, failed_at=NOW, message="no")}),
        {"small": 4},
    ),
    "expendable pods buy nothing": (snapshot([group()], pods(1, priority=-11)), {}),
    "expendable pods make way": (
        snapshot([group(nodes=["n1"])], pods(4, "filler", node="n1", priority=-11), pods(4)),
        {},
    ),
    "untried pods buy nothing": (snapshot([group()], pods(1, unschedulable=False)), {}),
    "one to a node": (
        snapshot([SMALL, LARGE], pods(3, anti_affinity=(PodTerm(HOSTNAME, WEB, ("default",)),))),
        {"small": 3},
    ),
    "spread reaches every zone": (snapshot(ZONAL, pods(6, spread=(Spread(ZONE, WEB),))), {"a": 1, "b": 1, "c": 1}),
    "a follower gets room beside its leader": (
        snapshot([SMALL, LARGE], pods(1, cpu=2), pods(1, "cache", affinity=(PodTerm(HOSTNAME, WEB, ("default",)),))),
        {"large": 1},
    ),
    "a pinned group beats one that spans zones": (
        snapshot([group("any", zones=("a", "b"), price=0.1), ZONAL[1]], pods(1, node_selector={ZONE: "b"})),
        {"b": 1},
    ),
}


@pytest.mark.parametrize(("world", "expected"), GROWTH.values(), ids=GROWTH)
def test_what_is_bought(world, expected):
    assert bought(plan_for(world)) == expected


CHOICES = {
    "least-waste": (["least-waste"], None, {"small": 3}),
    "least-nodes": (["least-nodes"], None, {"large": 1}),
    "most-pods, then a tie-break": (["most-pods", "least-nodes"], None, {"large": 1}),
    "priority": (["priority", "cheapest"], "10: ['.*']\n50: ['sm']", {"small": 3}),
    "a priority for no group": (["priority", "least-nodes"], "50: ['spot']", {"large": 1}),
    "priorities that do not parse": (["priority", "least-nodes"], "50: ['(']", {"large": 1}),
}


@pytest.mark.parametrize(("chain", "text", "expected"), CHOICES.values(), ids=CHOICES)
def test_expanders_choose(chain, text, expected):
    world = snapshot([SMALL, LARGE], singles(6), [priorities(text)] if text else [])
    assert bought(plan_for(world, *chain)) == expected


def test_a_lower_priority_group_takes_what_the_higher_cannot():
    world = snapshot([group("spot", max_size=1), group("steady")], pods(6), priorities("1: ['.*']\n2: [spot]"))
    assert bought(plan_for(world, "priority", "cheapest")) == {"spot": 1, "steady": 1}


def test_an_expander_that_raises_leaves_no_pod_waiting():
    broken = Expander(name="broken", choose=lambda *_: 1 / 0)
    assert not decide(snapshot([SMALL], pods(2)), Settings(), NOW, [broken]).unschedulable


BALANCING = {
    "off": ({}, {}, {"a": 4}),
    "outranks price": ({}, {"balance_similar_node_groups": True}, {"a": 2, "b": 2}),
    "a label sets them apart": ({"team": "x"}, {"balance_similar_node_groups": True}, {"a": 4}),
    "unless it is ignored": (
        {"team": "x"},
        {"balance_similar_node_groups": True, "balancing_ignore_label": ("team",)},
        {"a": 2, "b": 2},
    ),
    "or another is all that counts": (
        {"team": "x"},
        {"balance_similar_node_groups": True, "balancing_label": ("kubernetes.io/os",)},
        {"a": 2, "b": 2},
    ),
}


@pytest.mark.parametrize(("labels", "settings", "expected"), BALANCING.values(), ids=BALANCING)
def test_balancing(labels, settings, expected):
    world = snapshot([group("a"), group("b", zone="b", price=0.25, labels=labels)], pods(16))
    assert bought(plan_for(world, **settings)) == expected


def test_when_a_limit_binds_the_higher_priority_is_served():
    world = snapshot([group()], pods(8, "batch"), pods(1, "vip", cpu=4, priority=10))
    plan = plan_for(world, max_nodes_total=2)
    assert (len(plan.add), "default/vip-0" in plan.placements, len(plan.unschedulable)) == (2, True, 4)
    assert "past --max-nodes-total" in plan.unschedulable["default/batch-7"].message


REASONS = {
    "too large": (snapshot([SMALL, LARGE], pod(cpu=200)), "needs 200 CPUs; the largest group offers 8 CPUs"),
    "no such device": (snapshot([SMALL], pod(gpus=1)), "needs 1 nvidia.com/gpu; no group offers any"),
    "a taint": (
        snapshot([group(taints=(Taint("db"),))], pod()),
        "workers: a new node has the taint db:NoSchedule, which the pod does not tolerate",
    ),
    "full": (snapshot([group(max_size=0)], pod()), "workers: the group is at its maximum size of 0"),
    "gated": (snapshot([SMALL], pod(gated=True)), "has scheduling gates, so the scheduler has not tried it"),
    "never listed": (
        snapshot([], pod(), listing_problem="access denied"),
        "gets no node, since the node groups could not be listed: access denied",
    ),
    "unhealthy": (
        snapshot([group(nodes="abcd")], [node(name, ready=False) for name in "abcd"], pod()),
        "workers: the group is unhealthy: 4 of its 4 nodes are not ready",
    ),
}


@pytest.mark.parametrize(("world", "expected"), REASONS.values(), ids=REASONS)
def test_why_a_pod_gets_no_node(world, expected):
    assert plan_for(world).unschedulable["default/web-0"].message == expected


def test_a_missing_price_is_estimated_and_said():
    plan = plan_for(snapshot([group(price=None)], pod()))
    assert (plan.cost_after, plan.assumptions) == (0.192, ("no price for workers: estimated from its size",))


def test_a_late_instance_is_removed_unless_it_has_joined_another_cluster():
    instances = (Instance(id="late"), Instance(id="foreign", provider_id="test://other", node_name="n1"))
    timers = Timers(unregistered_since={"late": 0, "foreign": 0})
    plan = plan_for(snapshot([group(instances=instances, target=2)], node("n1"), timers=timers))
    assert [cleanup.instances for cleanup in plan.cleanups] == [("late",)]
    assert plan.kept["n1"].message == "it belongs to no node group"


MIXED = [each for i in range(12) for each in pods(3 + i, f"app{i}", cpu=f"{300 + 170 * i}m", memory=f"{9 - i // 2}Gi")]


def test_after_a_restart_nothing_is_bought_twice():
    first = bought(plan_for(snapshot([SMALL, LARGE], MIXED)))
    booting = [
        group("small", cpu=2, memory="8Gi", price=0.1, target=first.get("small", 0)),
        group("large", cpu=8, memory="32Gi", price=0.3, target=first["large"]),
    ]
    plan = plan_for(snapshot(booting, MIXED))
    assert (plan.add, len(plan.placements)) == ((), len(MIXED))


def failing(error):
    def fail(*_):
        raise error

    return fail


@pytest.mark.parametrize(
    ("owner", "method", "error"),
    [(linear.Cover, "solve", linear.SolverError), (effort.Effort, "spend", effort.OutOfTimeError)],
)
def test_the_greedy_plan_stands_if_the_solver_does_not(monkeypatch, owner, method, error):
    monkeypatch.setattr(owner, method, failing(error))
    assert len(plan_for(snapshot([SMALL, LARGE], MIXED)).placements) == len(MIXED)


def test_daemons_still_take_their_share_after_a_trial_is_undone():
    agent = Controller(kind="DaemonSet", name="agent", template=shape("agent"))
    assert bought(plan_for(snapshot([group(target=1)], agent, pods(6, cpu=2)))) == {"workers": 5}


def test_pods_with_affinity_follow_the_priorities_too():
    together = pods(2, affinity=(PodTerm(ZONE, WEB, ("default",)),))
    assert bought(plan_for(snapshot([SMALL, LARGE], together, priorities("5: [large]")), "priority")) == {"large": 2}


def test_one_dead_device_plugin_does_not_rule_out_its_group():
    assert bought(plan_for(snapshot([group(gpus=1, nodes=["n1"])], node("n1"), pod(gpus=1)))) == {"workers": 1}


LATE = Instance(id="late", provider_id="test://late")
OVERDUE = {"timers": Timers(unregistered_since={"late": 0}), "joined_groups": {"workers": ""}}


def test_a_late_instance_stays_while_a_node_without_an_id_runs_pods():
    stray = replace(node("n1"), provider_id="")
    world = snapshot([group(instances=(LATE,), target=1)], **OVERDUE)
    plan = plan_for(replace(world, cluster=snapshot([], stray, pod(node="n1")).cluster))
    assert [cleanup.instances for cleanup in plan.cleanups] == [()]


def test_a_late_instance_that_cannot_be_removed_bars_its_group_only_once():
    groups = [group(instances=(LATE,), target=1, min_size=1)]
    served = {"workers": Backoff(failed_at=NOW - 400, until=NOW - 100, message="late")}
    late = snapshot(groups, **OVERDUE, backoffs=served)
    assert bought(plan_for(replace(late, cluster=snapshot([], pod()).cluster))) == {"workers": 1}


@pytest.mark.parametrize(("expander", "mentioned"), [("cheapest", True), ("least-waste", False)])
def test_a_plan_leaves_out_the_spare_that_a_run_would_buy_and_says_so(expander, mentioned):
    plan = plan_for(snapshot([group()], pods(60, "db", cpu=3), pods(60, "web", cpu=1)), expander)
    assert len(plan.add) == 60
    assert any("one spare node of workers" in line for line in plan.assumptions) == mentioned


def test_a_late_instance_of_a_group_that_only_grows_is_not_asked_to_go():
    world = snapshot([group(instances=(LATE,), target=1, cannot_shrink="no Machines")], **OVERDUE)
    plan = plan_for(replace(world, cluster=snapshot().cluster))
    assert [cleanup.instances for cleanup in plan.cleanups] == [()]


def test_a_node_is_found_whatever_the_letter_case_of_its_id():
    world = snapshot([group(nodes=["n1"])], replace(node("n1"), provider_id="test://N1"))
    assert plan_for(world).groups["workers"].nodes == ("n1",)


def drifted(name="workers", **fields):
    instance = Instance(id=name, provider_id=f"test://{name}-1", drift="a new image")
    return group(name, instances=(instance,), target=1, **fields)


def test_a_drifted_node_still_shows_the_labels_and_taints_that_its_provider_does_not_know():
    labels = {"team": "db", "disk": "old", "kubernetes.io/arch": "arm64"}
    old = node("workers-1", cpu=1, labels=labels, taints=(Taint("db"),))
    member = pod("db-0", cpu=4, node_selector=labels | {"disk": "new"}, tolerations=(Toleration("db", "Exists"),))
    plan = plan_for(snapshot([drifted(labels={"disk": "new"})], old, member, pod("web-0")))
    assert (list(plan.placements), list(plan.unschedulable)) == (["default/db-0"], ["default/web-0"])


def test_a_group_of_drifted_nodes_is_balanced_with_an_empty_one():
    world = snapshot([drifted("a"), group("b", zone="b", price=0.3)], node("a-1", labels={"x": "y"}), pods(4, cpu=4))
    assert bought(plan_for(world, balance_similar_node_groups=True)) == {"a": 1, "b": 2}


def test_the_taints_of_a_node_that_is_not_ready_say_nothing_of_the_next():
    broken = node("n1", ready=False, taints=(Taint("example.com/agent-not-ready"),))
    assert bought(plan_for(snapshot([group(nodes=["n1"])], broken, pod()))) == {"workers": 1}


def test_a_label_that_repeats_a_nodes_name_is_not_copied_to_the_next():
    own = {"storage.example.com/node": "n1"}
    pending = pod("pinned-0", cpu=4, node_selector=own), pod("free-0", cpu=4)
    plan = plan_for(snapshot([group(nodes=["n1"])], node("n1", labels=own), pod(node="n1"), pending))
    assert (list(plan.placements), list(plan.unschedulable)) == (["default/free-0"], ["default/pinned-0"])


@pytest.mark.parametrize("mixed", [False, True])
@pytest.mark.parametrize("needs", [{"cpu": 6}, {"gpus": 1}], ids=["cpu", GPU])
def test_a_larger_node_of_a_mixed_group_promises_nothing(mixed, needs):
    larger = node("n1", cpu=8, gpus=1)
    world = snapshot([group(nodes=["n1"], mixed=mixed)], larger, pod(node="n1", **needs), pod("web-1", **needs))
    assert bought(plan_for(world)) == ({} if mixed else {"workers": 1})


@pytest.mark.parametrize("resource", ["cpu", "memory", "pods", "ephemeral-storage"])
def test_a_learned_size_lapses_when_the_template_offers_another(resource):
    before = group(capacity={"ephemeral-storage": 20 * 2**30})
    size = before.estimate.allocatable
    learned = {size_keys(before)[0]: LearnedSize(capacity={}, allocatable={resource: size[resource] - 1}, seen=NOW)}
    after = dataclasses.replace(before, estimate=replace(before.estimate, allocatable={**size, resource: 2**40}))

    def planned(each):
        return plan_for(snapshot([each], learned_sizes=learned)).groups["workers"].template.allocatable[resource]

    assert (planned(before), planned(after)) == (size[resource] - 1, 2**40)
