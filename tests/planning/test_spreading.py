"""Where replicas end up, and what pods' soft rules change, when nodes are bought and when they go."""

import json
from collections import Counter

import pytest

from tests.support import dumps
from tests.support.builders import NOW, group, node, pod, pods, singles, snapshot
from trimtab.model.cluster.nodes import HOSTNAME, ZONE, Taint
from trimtab.model.cluster.objects import ConfigMap
from trimtab.model.cluster.pods import Owner, PodTerm, SoftRules, Spread, Toleration
from trimtab.model.cluster.selectors import NodeTerm, Requirement, Selector
from trimtab.model.policy import Budget, Consolidation, NodeCount, Policy
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.planning.disruption.validation import recheck
from trimtab.planning.expanders import BUILT_IN

EXPANDERS = {expander.name: expander for expander in BUILT_IN}
ZONAL = [group(zone, zone=zone) for zone in "abc"]
WEB = Selector.of({"app": "web"})
OVER_ZONES = SoftRules(spread=(Spread(ZONE, WEB),))
CONSOLIDATING = (
    Policy(consolidation=Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED, budgets=(Budget(nodes=NodeCount(100)),)),
)
POLICIES = pytest.mark.parametrize("policies", [(), CONSOLIDATING], ids=["scale-down", "consolidation"])


def plan_for(world, *expanders, **settings):
    expanders = expanders or ("cheapest",)
    return decide(world, Settings(expander=expanders, **settings), NOW, [EXPANDERS[name] for name in expanders])


def bought(plan):
    return dict(Counter(new.group for new in plan.add))


def homes(world, plan, app="web"):
    """The node of each of the app's pods, once the plan is carried out."""
    own = (each for each in world.cluster.pods() if each.shape.labels["app"] == app)
    return [plan.placements.get(each.key, each.node) for each in own]


def per_node(world, plan, app="web"):
    return sorted(Counter(homes(world, plan, app)).values())


def per_zone(world, plan, app="web"):
    nodes = {**world.cluster.nodes, **{new.name: new.node for new in plan.add}}
    return sorted(Counter(nodes[name].labels[ZONE] for name in homes(world, plan, app)).values())


def term(key, app):
    return PodTerm(key, Selector.of({"app": app}), ("default",))


def near(key, app, weight=1):
    return SoftRules(pod_affinity=((weight, term(key, app)),))


def on(key, *values):
    """The earlier a value, the more it is preferred."""
    terms = (NodeTerm((Requirement(key, "In", (value,)),)) for value in reversed(values))
    return SoftRules(node_affinity=tuple(enumerate(terms, 1)))


def revision(name, **fields):
    labels = {"app": "web", "pod-template-hash": name}
    return pod(f"web-{name}", labels=labels, owner=Owner("ReplicaSet", f"web-{name}"), **fields)


SHARES = {
    "two replicas": (pods(2), [1, 1]),
    "many small ones get two nodes, not one each": (pods(20, cpu="100m", memory=0), [10, 10]),
    "nor if they prefer to be apart": (pods(6, cpu="100m", soft=near(HOSTNAME, "web", -100)), [3, 3]),
    "a StatefulSet": (pods(2, owner=Owner("StatefulSet", "web")), [1, 1]),
    "two revisions of different sizes": ([revision("old"), revision("new", cpu=2)], [1, 1]),
    "among others of their size": ([*pods(2), *singles(2, "other")], [1, 1]),
    "further where the nodes are needed anyway": ([*pods(4), *pods(12, "other")], [1, 1, 1, 1]),
    "replicas that follow each other in a zone": (pods(2, affinity=(term(ZONE, "web"),)), [1, 1]),
    "a Job": (pods(2, owner=Owner("Job", "web")), [2]),
    "required to be together": (pods(2, affinity=(term(HOSTNAME, "web"),)), [2]),
    "preferring to be together": (pods(2, soft=near(HOSTNAME, "web")), [2]),
    "following one pod": ([pod("db-0"), *pods(2, affinity=(term(HOSTNAME, "db"),))], [2]),
}


@pytest.mark.parametrize("expander", ["cheapest", "least-waste"])
@pytest.mark.parametrize(("pending", "expected"), SHARES.values(), ids=SHARES)
def test_how_replicas_share_new_nodes(pending, expected, expander):
    world = snapshot([group()], pending)
    plan = plan_for(world, expander)
    assert (per_node(world, plan), len(plan.add)) == (expected, len(expected))


def test_cluster_autoscalers_rules_know_no_preference():
    world = snapshot([*ZONAL], pods(8, soft=on(ZONE, "c")))
    assert bought(plan_for(world, "least-waste", protect_workloads=False)) == {"a": 2}
    assert len(plan_for(snapshot([group()], pods(2)), protect_workloads=False).add) == 1


@pytest.mark.parametrize(("small_price", "expected"), [(0.102, [2, 2, 2, 2]), (0.12, [4, 4])])
def test_smaller_nodes_are_bought_only_if_they_cost_little_more(small_price, expected):
    world = snapshot([group("large"), group("small", cpu=2, price=small_price)], pods(8))
    assert per_node(world, plan_for(world)) == expected


def test_a_second_replica_does_not_join_the_first_on_a_booting_node():
    assert bought(plan_for(snapshot([group(target=1)], pods(2)))) == {"workers": 1}


def test_nothing_is_bought_for_a_replica_that_the_scheduler_has_room_for():
    assert not plan_for(snapshot([group(nodes=["n1"])], pod("web-0", node="n1"), pod("web-1"))).add


TIGHT = {
    "a group of one": ([group(max_size=1)], pods(2), {}),
    "one that is booting": ([group(max_size=1, target=1)], pods(2), {}),
    "the second node is another pod's": ([group(max_size=2)], [*pods(2), pod("db-0", cpu=4)], {}),
    "or one with affinity's": (
        [group(max_size=2)],
        [*pods(2, cpu=2), *pods(2, "db", cpu=2, affinity=(term(HOSTNAME, "db"),))],
        {},
    ),
    "the cluster's limit": (ZONAL, pods(3), {"max_nodes_total": 1}),
    "the preferred group is full": ([group("a", max_size=1), ZONAL[1]], pods(12, soft=on(ZONE, "a")), {}),
}


@pytest.mark.parametrize(("groups", "pending", "settings"), TIGHT.values(), ids=TIGHT)
def test_no_pod_waits_for_the_sake_of_a_preference(groups, pending, settings):
    assert len(plan_for(snapshot(groups, pending), **settings).placements) == len(pending)


def test_a_group_at_its_maximum_does_not_gather_the_workloads_of_another():
    groups = [group("tight", max_size=1, labels={"pool": "tight"}), group("roomy", labels={"pool": "roomy"})]
    world = snapshot(groups, pods(9, "db", node_selector={"pool": "tight"}), pods(2, node_selector={"pool": "roomy"}))
    assert per_node(world, plan_for(world)) == [1, 1]


@pytest.mark.parametrize("expander", ["cheapest", "least-waste"])
def test_zones_of_equal_price_share_the_nodes(expander):
    assert bought(plan_for(snapshot(ZONAL, singles(18, cpu=4)), expander)) == {"a": 6, "b": 6, "c": 6}


def test_the_smaller_groups_catch_up():
    groups = [group("a", target=3), group("b", zone="b", target=1), ZONAL[2]]
    assert bought(plan_for(snapshot(groups, singles(9, cpu=4)))) == {"b": 2, "c": 3}


def test_every_workload_is_shared_among_the_zones():
    world = snapshot(ZONAL, [each for app in "uvwxyz" for each in pods(3, app)], pods(3, cpu=2))
    plan = plan_for(world)
    assert len(plan.add) == 6
    assert [per_zone(world, plan, app) for app in (*"uvwxyz", "web")] == [[1, 1, 1]] * 7


@pytest.mark.parametrize(("price", "replicas", "lone"), [(0.206, [2, 2], {"a": 4}), (0.3, [4], {"a": 4})])
def test_a_dearer_zone_is_used_only_to_spread_replicas_and_only_for_little(price, replicas, lone):
    groups = [ZONAL[0], group("b", zone="b", price=price)]
    world = snapshot(groups, pods(4, cpu=4))
    assert per_zone(world, plan_for(world)) == replicas
    assert bought(plan_for(snapshot(groups, singles(4, cpu=4)))) == lone


SOFT_TAINT = (Taint("spare", effect="PreferNoSchedule"),)
DB_IN_B = [group("db", zone="b", nodes=["n1"], max_size=1), pod("db-0", node="n1", cpu=4)]


def priced(**prices):
    return [group(name, price=price, labels={"pool": name}) for name, price in prices.items()]


LIKED = {
    "a zone": (ZONAL, pods(1, soft=on(ZONE, "c")), {}, {"c": 1}),
    "a zone, over spread among zones": (ZONAL, pods(3, cpu=4, soft=on(ZONE, "c")), {}, {"c": 3}),
    "a zone, over balancing": (
        ZONAL,
        pods(3, cpu=4, soft=on(ZONE, "c")),
        {"balance_similar_node_groups": True},
        {"c": 3},
    ),
    "a little dearer": (priced(x=0.2, y=0.21), pods(1, soft=on("pool", "y")), {}, {"y": 1}),
    "too dear": (priced(x=0.2, y=0.3), pods(1, soft=on("pool", "y")), {}, {"x": 1}),
    "dear, but allowed": (priced(x=0.2, y=0.3), pods(1, soft=on("pool", "y")), {"max_preference_cost": 0.5}, {"y": 1}),
    "nothing is allowed": (priced(x=0.2, y=0.21), pods(1, soft=on("pool", "y")), {"max_preference_cost": 0}, {"x": 1}),
    "the second choice": (priced(x=0.2, y=0.21, z=1), pods(1, soft=on("pool", "z", "y")), {}, {"y": 1}),
    "one dear wish spoils no other": (
        priced(x=0.2, y=0.21, z=1),
        [pod("a-0", cpu=4, soft=on("pool", "z")), pod("b-0", cpu=4, soft=on("pool", "y"))],
        {},
        {"x": 1, "y": 1},
    ),
    "a pod that is placed on its own": (
        priced(x=0.2, y=0.21),
        pods(2, affinity=(term(HOSTNAME, "web"),), soft=on("pool", "y")),
        {},
        {"y": 1},
    ),
    "no soft taint": ([group("x", taints=SOFT_TAINT), *priced(y=0.21)], pods(1), {}, {"y": 1}),
    "a tolerated one": (
        [group("x", taints=SOFT_TAINT), *priced(y=0.21)],
        pods(1, tolerations=(Toleration("spare", "Exists"),)),
        {},
        {"x": 1},
    ),
    "near a running pod": ([*ZONAL, DB_IN_B[0]], [DB_IN_B[1], *pods(1, soft=near(ZONE, "db"))], {}, {"b": 1}),
    "away from one": ([*ZONAL[1:], DB_IN_B[0]], [DB_IN_B[1], *pods(2, cpu=4, soft=near(ZONE, "db", -1))], {}, {"c": 2}),
    "where a running pod would have it": (
        [*ZONAL, DB_IN_B[0]],
        [pod("db-0", node="n1", cpu=4, soft=near(ZONE, "web")), *pods(1)],
        {},
        {"b": 1},
    ),
}


@pytest.mark.parametrize(("groups", "objects", "settings", "expected"), LIKED.values(), ids=LIKED)
def test_soft_rules_choose_the_group(groups, objects, settings, expected):
    assert bought(plan_for(snapshot(groups, objects), **settings)) == expected


def test_the_priority_expander_outranks_them():
    ranks = ConfigMap(
        namespace="kube-system", name="cluster-autoscaler-priority-expander", data={"priorities": "5: [b]"}
    )
    world = snapshot(ZONAL, pods(3, cpu=4, soft=on(ZONE, "c")), ranks)
    assert bought(plan_for(world, "priority", "cheapest")) == {"b": 3}


@pytest.mark.parametrize(("weight", "together"), [(1, True), (-1, False)])
def test_soft_rules_between_pending_pods_choose_the_node(weight, together):
    world = snapshot([group()], pod("db-0", cpu=3), pod("other-0", cpu=3), pods(1, soft=near(HOSTNAME, "db", weight)))
    plan = plan_for(world)
    assert (homes(world, plan) == homes(world, plan, "db")) == together


def busy(*names):
    """They keep their nodes, and leave room for one CPU on each."""
    return [pod(f"base{name}-0", node=name, cpu=3, safe_to_evict="false") for name in names]


def replicas(*nodes, **fields):
    return [pod(f"web-{index}", node=name, cpu="100m", **fields) for index, name in enumerate(nodes)]


STAYS = {
    "two replicas": (replicas("n1", "n2"), True),
    "two revisions": ([revision("old", node="n1", cpu="100m"), revision("new", node="n2", cpu="100m")], True),
    "both on the node that would go": (replicas("n2", "n2"), True),
    "a Job's pods": (replicas("n1", "n2", owner=Owner("Job", "web"), safe_to_evict="true"), False),
    "replicas that prefer to be together": (replicas("n1", "n2", soft=near(HOSTNAME, "web")), False),
}


@POLICIES
@pytest.mark.parametrize(("running", "stays"), STAYS.values(), ids=STAYS)
def test_a_removal_gathers_no_workload(running, stays, policies):
    world = snapshot([group(nodes=["n1", "n2"])], busy("n1"), running)
    assert ("n2" in plan_for(world, policies=policies).kept) == stays
    assert "n2" not in plan_for(world, policies=policies, protect_workloads=False).kept


def test_the_reason_names_the_workload():
    plan = plan_for(snapshot([group(nodes=["n1", "n2"])], busy("n1"), replicas("n1", "n2")))
    assert "the rest of ReplicaSet default/web" in plan.kept["n2"].message


@POLICIES
def test_a_replica_that_is_not_ready_is_no_excuse(policies):
    broken = pod("web-9", node="n3", cpu=4, ready=False, safe_to_evict="false")
    world = snapshot([group(nodes=["n1", "n2", "n3"])], busy("n1"), replicas("n1", "n2"), broken)
    assert not plan_for(world, policies=policies).remove


@POLICIES
def test_a_cluster_shrinks_to_two_nodes_and_no_further(policies):
    names = [f"n{index}" for index in range(6)]
    world = snapshot([group(nodes=names)], replicas(*names))
    assert len(per_node(world, plan_for(world, policies=policies, max_drain_parallelism=10))) == 2


@POLICIES
def test_moved_replicas_are_spread_over_the_nodes_that_stay(policies):
    groups = [group("a", nodes=["n1", "n2", "n4"]), group("b", zone="b", nodes=["n3"])]
    world = snapshot(groups, busy("n1", "n2", "n3"), replicas("n1", "n2", "n4"))
    assert sorted(homes(world, plan_for(world, policies=policies))) == ["n1", "n2", "n3"]


@POLICIES
def test_a_moved_pod_goes_to_the_node_that_it_prefers(policies):
    groups = [group("a", nodes=["n1", "n4"]), group("b", zone="b", nodes=["n2"]), group("c", zone="c", nodes=["n3"])]
    world = snapshot(groups, busy("n1", "n2", "n3"), replicas("n1", "n2", "n4", soft=on(ZONE, "b")))
    assert plan_for(world, policies=policies).placements == {"default/web-2": "n2"}


@POLICIES
@pytest.mark.parametrize(("soft", "zones"), [(OVER_ZONES, [1, 1]), (SoftRules(), [2])], ids=["asked", "not asked"])
def test_a_workload_that_asks_for_zones_keeps_a_second(soft, zones, policies):
    groups = [group("a", nodes=["n1", "n2"]), group("b", zone="b", nodes=["n3"])]
    world = snapshot(groups, busy("n1", "n2"), replicas("n1", "n3", soft=soft))
    assert per_zone(world, plan_for(world, policies=policies)) == zones


def test_consolidation_buys_two_small_nodes_rather_than_one_that_is_cheaper_still():
    groups = [group("dear", nodes=["n1", "n2"], price=1), group("small", cpu=1, price=0.1), group("one", price=0.15)]
    world = snapshot(groups, pod("web-0", node="n1"), pod("web-1", node="n2"))
    assert bought(plan_for(world, policies=CONSOLIDATING)) == {"small": 2}


def test_consolidation_does_not_undo_a_preference_that_was_paid_for():
    groups = [*priced(x=0.2), group("y", price=0.218, labels={"pool": "y"}, nodes=["n1", "n2"])]
    for soft, expected in ((on("pool", "y"), {}), (SoftRules(), {"x": 2})):
        world = snapshot(groups, [pod(f"web-{name}", node=name, cpu=4, soft=soft) for name in ("n1", "n2")])
        assert bought(plan_for(world, policies=CONSOLIDATING, min_saving=0)) == expected


def test_a_dead_node_goes_even_if_that_gathers_a_workload():
    world = snapshot(
        [group(nodes=["n1", "n2"])], node("n2", ready=False, ready_changed=NOW - 7200), busy("n1"), replicas("n1", "n2")
    )
    assert [each.name for each in plan_for(world).remove] == ["n2"]


def test_a_removal_is_called_off_if_the_other_replicas_have_gone_since():
    groups, running = [group(nodes=["n1", "n2", "n3"])], replicas("n1", "n2", "n3")
    others = [*busy("n1"), pod("db-0", node="n3", cpu="3900m")]
    plan = plan_for(snapshot(groups, others, running))
    assert plan.placements == {"default/web-1": "n1"}
    later = snapshot(groups, busy("n1"), pod("db-0", node="n3", cpu=4), running[:2])
    assert list(recheck(later, Settings(), NOW, plan.remove, {"n2": [running[1]]}, plan.placements).objections) == [
        "n2"
    ]


@POLICIES
@pytest.mark.parametrize(("allowance", "stays"), [(0.1, False), (3, False), (5, True)])
def test_a_preference_keeps_a_node_only_if_it_may_cost_that_much(allowance, stays, policies):
    """The pod takes a quarter of the node, so the node costs four times its share."""
    groups = [group("a", nodes=["n1"]), group("b", zone="b", nodes=["n2"])]
    world = snapshot(groups, busy("n1"), pod(node="n2", soft=on(ZONE, "b"), safe_to_evict="true"))
    assert ("n2" in plan_for(world, policies=policies, max_preference_cost=allowance).kept) == stays


def test_pods_that_are_placed_one_by_one_share_the_zones_too():
    entangled = [pod(app, cpu=4, affinity=(term(HOSTNAME, app),)) for app in "uvw"]
    assert bought(plan_for(snapshot(ZONAL, entangled))) == {"a": 1, "b": 1, "c": 1}


def test_a_capture_keeps_preferences(plan, trimtab, write):
    wish = {"weight": 1, "preference": {"matchExpressions": [{"key": ZONE, "operator": "In", "values": ["b"]}]}}
    affinity = {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": [wish]}}
    objects = [*dumps.group("a"), *dumps.group("b", zone="b"), *dumps.replicas("web", [None], affinity=affinity)]
    for source in (write(objects), write(trimtab("capture", "-f", write(objects)))):
        (new,) = json.loads(trimtab("plan", "-f", source, "-o", "json"))["add"]
        assert new["group"].endswith("/b")
