import dataclasses
import math
from collections import Counter

import pytest
from msgspec.structs import replace

from tests.support.builders import NOW, budget, group, node, pod, pods, shape, snapshot
from trimtab.model.cluster.marks import REMOVAL
from trimtab.model.cluster.nodes import HOSTNAME, Taint
from trimtab.model.cluster.objects import Controller
from trimtab.model.cluster.pods import HostPort, Owner, PodTerm
from trimtab.model.cluster.selectors import Selector
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import GroupOptions, Instance, LaunchFailure
from trimtab.model.plan import Cause
from trimtab.model.policy import Budget, Consolidation, NodeCount, Policy, Reason
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Timers
from trimtab.planning.decide import decide
from trimtab.planning.disruption.cost import disruption_cost

PAIR = group(nodes=["busy", "idle"])
BUSY = pod("base-0", node="busy", cpu="2100m")


def consolidating(nodes=100, **settings):
    policy = Policy(consolidation=Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED, budgets=(Budget(nodes=NodeCount(nodes)),))
    return Settings(policies=(policy,), **settings)


def removed(plan):
    return sorted(removal.name for removal in plan.remove)


PODS_ON_THE_IDLE_NODE = {
    "an ordinary pod": ({}, None),
    "too large for the rest": ({"cpu": 2}, Cause.NO_PLACE),
    "above the threshold": ({"memory": "9Gi"}, Cause.BUSY),
    "no controller": ({"owner": None}, Cause.NO_CONTROLLER),
    "no controller, but safe": ({"owner": None, "safe_to_evict": "true"}, None),
    "a custom controller": ({"owner": Owner("Workflow", "w")}, Cause.NO_CONTROLLER),
    "opted out": ({"safe_to_evict": "false"}, Cause.POD_ANNOTATION),
    "until it completes": ({"safe_to_evict": "on-completion"}, Cause.POD_ANNOTATION),
    "opted out, Karpenter's way": ({"do_not_disrupt": math.inf}, Cause.POD_ANNOTATION),
    "an opt-out that has run out": ({"do_not_disrupt": 60}, None),
    "local storage": ({"local_volumes": ("scratch",)}, Cause.LOCAL_STORAGE),
    "a young system pod": ({"namespace": "kube-system", "created": NOW - 60}, Cause.SYSTEM_POD),
    "an old system pod": ({"namespace": "kube-system"}, None),
    "another scheduler": ({"unmodelled": "uses the scheduler volcano"}, Cause.UNMODELLED),
    "expendable": ({"owner": None, "priority": -11, "cpu": 4}, None),
    "a static pod": ({"owner": None, "mirror": True, "cpu": 2}, None),
}


@pytest.mark.parametrize(("fields", "cause"), PODS_ON_THE_IDLE_NODE.values(), ids=PODS_ON_THE_IDLE_NODE)
def test_what_a_pod_does_to_its_node(fields, cause):
    plan = decide(snapshot([PAIR], BUSY, pod(node="idle", **fields)), Settings(), NOW)
    assert (plan.kept["idle"].cause if "idle" in plan.kept else None) == cause
    assert removed(plan) == ([] if cause else ["idle"])


def test_a_spent_disruption_budget_is_named():
    plan = decide(snapshot([PAIR], BUSY, pod(node="idle"), budget()), Settings(), NOW)
    assert plan.kept["idle"].message == "PodDisruptionBudget default/web allows no disruption"


def test_a_moved_pod_is_planned_at_its_templates_size():
    grown = Controller(kind="ReplicaSet", name="web", template=shape(cpu=2))
    assert removed(decide(snapshot([PAIR], BUSY, pod(node="idle"), grown), Settings(), NOW)) == []


@pytest.mark.parametrize(("waited", "own", "expected"), [(599, None, []), (600, None, ["idle"]), (60, 60, ["idle"])])
def test_a_groups_unneeded_time_beats_the_flag(waited, own, expected):
    groups = [group(nodes=["busy", "idle"], options=GroupOptions(unneeded_time=own))]
    plan = decide(snapshot(groups, BUSY, timers=Timers(unneeded_since={"idle": NOW - waited})), Settings(), NOW)
    assert (removed(plan), plan.unneeded) == (expected, {"idle"})


def test_parallelism_and_minimum_size_limit_a_plan():
    names = [f"n{i}" for i in range(6)]
    world = snapshot([group(nodes=names, min_size=2)], [pod(f"web-{i}", node=names[i], cpu="100m") for i in range(4)])
    assert Counter(r.reason for r in decide(world, Settings(), NOW).remove) == {"Empty": 2, "Underutilized": 1}
    assert len(decide(world, Settings(max_drain_parallelism=10), NOW).remove) == 4


def dear_and_cheap(names=("n1", "n2", "n3"), **fields):
    return [group("dear", nodes=names, price=0.2, **fields), group("cheap", cpu=6, price=0.21)]


def full(*names, cpu=4):
    return [pod(f"web-{name}", node=name, cpu=cpu) for name in names]


def test_three_nodes_become_two_cheaper_ones():
    world = snapshot(dear_and_cheap(), [each for name in ("n1", "n2", "n3") for each in pods(4, node=name)])
    (step,) = decide(world, consolidating(), NOW).steps
    assert (len(step.remove), [new.group for new in step.add], len(step.moves)) == (3, ["cheap", "cheap"], 12)
    assert sum(removal.hourly_saving for removal in step.remove) == pytest.approx(0.18)


@pytest.mark.parametrize(
    ("price", "min_saving", "expected"), [(0.19, 0.02, ["n1"]), (0.199, 0.02, []), (0.19, 0.1, [])]
)
def test_a_move_must_be_worth_its_disruption(price, min_saving, expected):
    world = snapshot([group("dear", nodes=["n1"]), group("cheap", price=price)], full("n1"))
    assert removed(decide(world, consolidating(min_saving=min_saving), NOW)) == expected


def test_nodes_that_belong_to_the_resting_state_keep_their_pods():
    world = snapshot([group(nodes=["n1", "n2", "n3"])], pods(3, node="n1"), pods(3, node="n2"), pods(2, node="n3"))
    plan = decide(world, consolidating(), NOW)
    assert (removed(plan), len(plan.placements)) == (["n3"], 2)


def test_under_a_budget_no_pod_moves_to_a_node_that_will_go():
    groups = [group("dear", nodes=["n1", "n2"], price=1), group("cheap", cpu=2, price=0.1)]
    plan = decide(snapshot(groups, full("n1", "n2", cpu=2)), consolidating(nodes=1), NOW)
    assert (len(plan.remove), list(plan.placements.values())) == (1, ["new-1"])


@pytest.mark.parametrize(("unknown", "expected"), [("the cloud does not answer", []), (None, ["idle"])])
def test_a_marked_node_that_may_be_in_an_unreadable_group_uses_up_the_budget(unknown, expected):
    drained = node("drained", annotations=FrozenMap({REMOVAL: "{}"}))
    world = snapshot([PAIR, group("other", unknown=unknown)], BUSY, drained)
    assert removed(decide(world, consolidating(nodes=1), NOW)) == expected


def test_consolidation_keeps_balanced_groups_balanced():
    groups = [group("a", nodes=["a1", "a2"], price=0.1), group("b", zone="b", nodes=["b1", "b2"], price=0.3)]
    world = snapshot(groups, full("a1", "a2", "b1", "b2", cpu=2))
    assert removed(decide(world, consolidating(), NOW)) == ["b1", "b2"]
    plan = decide(world, consolidating(balance_similar_node_groups=True), NOW)
    assert Counter(removal.group for removal in plan.remove) == {"a": 1, "b": 1}


def test_a_groups_own_threshold_still_applies_under_consolidation():
    groups = dear_and_cheap(["n1"], options=GroupOptions(utilization_threshold=0.3))
    world = snapshot([*groups, group("tiny", cpu=2, price=0.05)], full("n1", cpu=2))
    assert decide(world, consolidating(), NOW).kept["n1"].cause is Cause.BUSY


def cost(movers, expire_after=math.inf, **fields):
    return disruption_cost(node(cpu=100, memory="100Gi", **fields), movers, expire_after, NOW)


CHEAPER_THEN_DEARER = {
    "idle before full": (cost([pod(cpu=10)]), cost([pod(cpu=99)])),
    "many small pods before a few large": (cost(pods(50, cpu="200m", memory="1Mi")), cost(pods(2, cpu=48))),
    "the scarcest resource counts": (cost([pod(cpu=50, memory="50Gi")]), cost([pod(cpu=1, memory="90Gi")])),
    "priority": (cost([pod()]), cost([pod(priority=10**8)])),
    "deletion cost": (cost([pod()]), cost([pod(deletion_cost=10**8)])),
    "near its end": (cost([pod()], expire_after=90_000), cost([pod()])),
    "no pod makes a node free": (0, cost([pod(deletion_cost=-(2**31))])),
    "nor cheaper": (cost([pod()]), cost([pod(), pod(deletion_cost=-(2**31))])),
}


@pytest.mark.parametrize(("cheaper", "dearer"), CHEAPER_THEN_DEARER.values(), ids=CHEAPER_THEN_DEARER)
def test_disruption_cost(cheaper, dearer):
    assert cheaper < dearer


def test_a_node_that_offers_nothing_has_a_finite_cost():
    assert disruption_cost(replace(node(), allocatable={}), [pod()], math.inf, NOW) == 1


def test_an_expendable_pod_under_a_spent_budget_keeps_its_node():
    plan = decide(snapshot([PAIR], BUSY, pod(node="idle", priority=-11), budget()), Settings(), NOW)
    assert plan.kept["idle"].cause is Cause.PDB


def test_a_failed_instance_and_an_empty_node_do_not_share_the_one_spare_place():
    failed = Instance(id="failed", failure=LaunchFailure(message="sold out"))
    instances = (Instance(id="i-n1", provider_id="test://n1"), failed)
    plan = decide(snapshot([group(instances=instances, target=2, min_size=1)]), Settings(), NOW)
    assert (removed(plan), plan.cleanups[0].instances) == ([], ("failed",))


def test_expiry_keeps_the_clusters_minimum():
    policy = Policy(expire_after=3600, budgets=(Budget(nodes=NodeCount(2)),))
    plan = decide(snapshot([group(nodes=["n1", "n2"])]), Settings(policies=(policy,), cores_total=(4000, 10**6)), NOW)
    assert (len(plan.remove), len(plan.add)) == (2, 1)


def test_replacements_that_an_earlier_leader_bought_are_not_bought_again():
    dear, timers = group("dear", nodes=["n1"], price=1), Timers(last_pod_change={"n1": 0})
    booting = snapshot([dear, group("cheap", target=1)], full("n1"), timers=timers)
    assert decide(booting, consolidating(), NOW).steps == ()
    arrived = snapshot([dear, group("cheap", nodes=["n2"])], full("n1"), timers=timers)
    plan = decide(arrived, consolidating(), NOW)
    assert (plan.add, plan.placements) == ((), {"default/web-n1": "n2"})


@pytest.mark.parametrize(("drift", "expected"), [(None, []), ("an old template", ["n1"])], ids=["mixed", "drifted"])
def test_a_node_is_not_swapped_for_a_cheaper_type_that_its_group_may_not_launch(drift, expected):
    instance = Instance(id="i-n1", provider_id="test://n1", instance_type="dear", drift=drift)
    mixed = dataclasses.replace(group(instances=(instance,), target=1), prices_by_type={"dear": 0.8})
    assert removed(decide(snapshot([mixed], full("n1")), consolidating(), NOW)) == expected


def test_without_steering_each_node_is_replaced_on_its_own():
    groups = [group("dear", nodes=["n1", "n2"], price=1), group("cheap"), group("large", cpu=8, price=0.3)]
    world = snapshot(groups, pod("cart-0", node="n1", cpu=4), pod("search-0", node="n2", cpu=4))
    bought = {
        steer: [new.group for new in decide(world, consolidating(steer=steer), NOW).add] for steer in (True, False)
    }
    assert bought == {True: ["large"], False: ["cheap", "cheap"]}


@pytest.mark.parametrize(("unmodelled", "expected"), [(None, ["n1"]), ("has DRA resource claims", [])])
def test_a_termination_grace_period_overrides_every_pod_but_one_that_is_not_understood(unmodelled, expected):
    policy = Policy(expire_after=3600, termination_grace_period=60, budgets=(Budget(nodes=NodeCount(1)),))
    residents = pod("a-0", node="n1", safe_to_evict="false"), pod("b-0", node="n1", unmodelled=unmodelled)
    assert removed(decide(snapshot([group(nodes=["n1"])], *residents), Settings(policies=(policy,)), NOW)) == expected


@pytest.mark.parametrize(("steer", "expected"), [(True, ["n3"]), (False, [])])
def test_without_steering_a_node_stays_if_a_small_pod_could_take_a_large_ones_room(steer, expected):
    fixed = [pod(f"fixed-{n}", node=f"n{n}", cpu=cpu, owner=None) for n, cpu in ((1, 2), (2, 3))]
    movers = pod("large-0", node="n3", cpu=2), pod("small-0", node="n3", cpu=1)
    world = snapshot([group(nodes=["n1", "n2", "n3"])], fixed, *movers)
    assert removed(decide(world, consolidating(steer=steer), NOW)) == expected


@pytest.mark.parametrize(("allowed", "expected"), [(1, []), (2, ["idle"])])
def test_expendable_pods_keep_their_node_unless_their_budget_lets_all_of_them_go(allowed, expected):
    world = snapshot([PAIR], BUSY, pods(2, node="idle", priority=-11), budget(allowed=allowed))
    assert removed(decide(world, Settings(), NOW)) == expected


def test_a_port_is_taken_even_by_a_pod_that_the_packer_does_not_see():
    port, beside = (HostPort(80),), (PodTerm(HOSTNAME, Selector.of({"app": "proxy"}), ("default",)),)
    first = pod("proxy-0", node="n1", cpu="1700m", host_ports=port), pod("web-0", node="n1", cpu="900m")
    second = (
        pod("agent-0", node="n1", cpu="300m", affinity=beside),
        pod("edge-0", node="n2", cpu="300m", host_ports=port),
    )
    assert removed(decide(snapshot([group(nodes=["n1", "n2"])], first, second), consolidating(), NOW)) == []


def test_a_policy_does_not_lift_the_threshold_from_a_node_that_is_not_ready():
    world = snapshot([PAIR], node("busy", ready=False), BUSY)
    assert decide(world, consolidating(), NOW).kept["busy"].cause is Cause.BUSY


def expiring(*budgets, **fields):
    return Settings(policies=(Policy(expire_after=3600, budgets=(Budget(nodes=NodeCount(1)), *budgets), **fields),))


@pytest.mark.parametrize(("count", "app"), [(10, None), (200, "db")], ids=["several workloads", "many replicas"])
def test_older_nodes_that_cannot_be_replaced_do_not_starve_the_rest(count, app):
    names = [f"db{i}" for i in range(count)]
    pinned = [pod(f"{name}-0", app=app, node=name, cpu=4, node_selector={HOSTNAME: name}) for name in names]
    world = snapshot([group(nodes=[*names, "web"], max_size=1000)], pinned, full("web"))
    assert removed(decide(world, expiring(), NOW)) == ["web"]


@pytest.mark.parametrize(("taints", "expected"), [((), "spare"), ((Taint("quarantine"),), "new-1")])
def test_an_empty_node_stands_in_for_a_replacement_only_if_it_suits_the_pods(taints, expected):
    world = snapshot([group(nodes=["old", "spare"])], node("spare", created=NOW - 1800, taints=taints), full("old"))
    plan = decide(world, expiring(Budget(nodes=NodeCount(0), reasons=frozenset({Reason.EMPTY}))), NOW)
    assert plan.placements == {"default/web-old": expected}


@pytest.mark.parametrize(("age", "expected"), [(1800, None), (3600, 60)], ids=["underused", "expired"])
def test_only_a_node_that_must_go_is_drained_by_force(age, expected):
    nodes = node("busy", created=NOW - 1800), node("idle", created=NOW - age)
    plan = decide(snapshot([PAIR], nodes, BUSY, pod(node="idle")), expiring(termination_grace_period=60), NOW)
    assert [removal.force_after for removal in plan.remove] == [expected]
