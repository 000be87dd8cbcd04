"""Plans that may use groups which do not exist yet."""

from collections import Counter
from dataclasses import replace

import pytest
from msgspec import structs

from tests.support.batch import buffer, request
from tests.support.builders import NOW, node, nodes_of, pod, resources, singles, snapshot
from tests.support.made_groups import PLUGINS, TYPES, kind, plugins_with, source
from trimtab.model.cluster.nodes import INSTANCE_TYPE, ZONE, Taint
from trimtab.model.cluster.objects import ConfigMap
from trimtab.model.cluster.pods import Toleration
from trimtab.model.groups import GroupOptions, Instance
from trimtab.model.plan import Cause
from trimtab.model.policy import Budget, Consolidation, NodeCount, Policy, Reason
from trimtab.model.provisioning import Provisioning
from trimtab.model.quantity import CPU, GIB, MEMORY, PODS
from trimtab.model.settings import Discount, Settings
from trimtab.model.snapshot import Backoff, History
from trimtab.planning.decide import decide
from trimtab.planning.expanders import BUILT_IN, PRIORITY_CONFIG_MAP
from trimtab.planning.lower_bound import with_lower_bound
from trimtab.plugin import made_like, made_name
from trimtab.plugin.describe import describe
from trimtab.plugin.offers import with_offers

ON = Settings(provisioning=(Provisioning(),))
BY_NAME = {each.name: each for each in TYPES}
CONSOLIDATING = Policy(
    groups=("workers",),
    consolidation=Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED,
    budgets=(Budget(nodes=NodeCount(100, percent=True)),),
)


def seen(groups, *objects, settings=ON, plugins=PLUGINS):
    described = [describe(each, plugins, settings) for each in groups]
    return with_offers(snapshot(described, *objects), plugins, settings)


def plan_for(groups, *objects, settings=ON, plugins=PLUGINS):
    expanders = [next(each for each in BUILT_IN if each.name == name) for name in settings.expander]
    return decide(seen(groups, *objects, settings=settings, plugins=plugins), settings, NOW, expanders)


def bought(plan):
    return dict(Counter(new.node.labels[INSTANCE_TYPE] for new in plan.add))


def made(like, instance_type, nodes=(), **fields):
    instances = tuple(Instance(id=each, provider_id=f"test://{each}", zone="a", **fields) for each in nodes)
    return replace(made_like(like, BY_NAME[instance_type], "a"), instances=instances, target=len(instances))


def with_rule(**fields):
    return Settings(provisioning=(Provisioning(**fields),))


def test_the_cheapest_type_of_the_sources_architecture_and_accelerators_is_bought():
    plan = plan_for([source()], singles(16))
    assert bought(plan) == {"compute-8": 2}
    assert {new.group for new in plan.add} == {made_name(source(), "compute-8", "a")}
    assert plan.cost_after == pytest.approx(0.58)


def test_nothing_is_made_unless_asked_for():
    assert bought(plan_for([source()], singles(16), settings=Settings())) == {"general-4": 4}
    assert bought(plan_for([source()], singles(16), settings=with_rule(groups=("other",)))) == {"general-4": 4}


def test_names_never_change_and_differ_by_cluster():
    assert made_name(source(), "m6i.2xlarge", "us-east-1a") == "trimtab-m6i-2xlarge-us-east-1a-489f64b6"
    assert made_name(source(cluster="other"), "m6i.2xlarge", "a") != made_name(source(), "m6i.2xlarge", "a")
    assert len(made_name(source(), "x" * 80, "y" * 80)) <= 52


def test_only_the_allowed_types_are_used():
    assert bought(plan_for([source()], singles(16), settings=with_rule(instance_types=("*-4",)))) == {"compute-4": 4}
    usual = plugins_with(*TYPES, usual_types=("general-*",))
    assert bought(plan_for([source()], singles(16), plugins=usual)) == {"general-4": 4}


def test_a_pod_too_large_for_the_source_gets_a_larger_type():
    assert bought(plan_for([source()], pod(cpu=12))) == {"general-16": 1}


def test_a_type_that_has_a_group_is_preferred_to_one_that_saves_next_to_nothing():
    for price, expected in ((0.199, "general-4"), (0.18, "other-4")):
        plugins = plugins_with(TYPES[0], kind("other-4", 4, 16, price))
        assert bought(plan_for([source()], singles(16), plugins=plugins)) == {expected: 4}


def test_hundreds_of_types_come_down_to_two_of_each_size_and_those_named_in_full():
    plugins = plugins_with(TYPES[0], *(kind(f"alike-{n}", 8, 16, 0.3 + n / 100) for n in range(300)))
    offers = seen([source()], settings=with_rule(instance_types=("alike-*", "alike-250")), plugins=plugins).offers
    assert {offer.instance_type for offer in offers} == {"alike-0", "alike-1", "alike-250"}


@pytest.mark.parametrize("most", [0, 1, 2])
def test_no_more_groups_are_made_than_max_groups(most):
    sources = [source(zone, zone=zone) for zone in "abc"]
    pods = [singles(8, zone, node_selector={ZONE: zone}) for zone in "abc"]
    plan = plan_for(sources, *pods, settings=with_rule(max_groups=most))
    assert len({new.group for new in plan.add} - set("abc")) == most
    assert not plan.unschedulable


def test_groups_that_exist_count_toward_max_groups():
    plan = plan_for([source(), made(source(), "memory-4")], singles(16), settings=with_rule(max_groups=1))
    assert bought(plan) == {"general-4": 4}


def test_made_nodes_count_toward_the_sources_maximum_in_cpus():
    like = source(max_size=5, nodes=["own"])
    full = [singles(4, "a", node="own"), singles(8, "b", node="ours")]
    plan = plan_for([like, made(like, "compute-8", ["ours"])], *full, singles(30))
    assert sum(new.node.capacity[CPU] for new in plan.add) == 8000
    assert len(plan.unschedulable) == 22
    assert "past the CPUs or the price of its 5 nodes" in next(iter(plan.unschedulable.values())).message


def test_dearer_types_cannot_cost_more_than_the_source_at_its_maximum():
    plan = plan_for([source(max_size=5)], singles(10, memory="30Gi"), settings=with_rule(instance_types=("memory-4",)))
    assert bought(plan) == {"memory-4": 3}


def test_cluster_limits_bind():
    plan = plan_for([source()], singles(40), settings=replace(ON, cores_total=(0, 16_000)))
    assert sum(new.node.capacity[CPU] for new in plan.add) == 16_000


def test_a_new_node_has_what_only_the_sources_real_nodes_show():
    taint, like = Taint("team", "shop"), source(nodes=["one", "two"], zones=("a", "b"))
    size = resources("3500m", "15Gi", pods=40)
    labels = {"pool": "shop", "csi/zone": "a", INSTANCE_TYPE: "general-4", "example.com/instance-family": "general"}
    real = [node(name, labels=labels, taints=(taint,), allocatable=size) for name in ("one", "two")]
    wanted = pod(cpu=12, node_selector={"pool": "shop", "csi/zone": "b"}, tolerations=(Toleration("team", "Exists"),))
    (new,) = plan_for([like], real, wanted, pod("intolerant-0", cpu=12)).launches
    assert new.node.taints == (taint,)
    assert "example.com/instance-family" not in new.node.labels
    assert [new.node.allocatable[name] for name in (CPU, MEMORY, PODS)] == [15_500, 63 * GIB, 40]


def test_a_kubelet_is_not_counted_on_for_more_pods_than_its_default():
    assert plan_for([source()], singles(16)).add[0].node.allocatable[PODS] == 110


def test_the_market_is_kept():
    plugins = plugins_with(*(replace(each, spot_hourly_price=(each.hourly_price or 1) / 2) for each in TYPES))
    for spot, share in ((True, 0.5), (False, 1)):
        plan = plan_for([source(spot=spot)], singles(16), plugins=plugins)
        assert "compute-8" in bought(plan)
        assert {new.hourly_price / BY_NAME[new.node.labels[INSTANCE_TYPE]].hourly_price for new in plan.add} == {share}


@pytest.mark.parametrize(
    ("fields", "why"),
    [({"partly_spot": True}, "mixes spot and on-demand"), ({"instance_type": "rare"}, "no catalog has")],
)
def test_a_source_that_cannot_be_copied_says_why(fields, why):
    found = seen([source(**fields)])
    assert not found.offers
    assert any(each.startswith("no groups are made like workers") and why in each for each in found.assumptions)


def test_a_source_that_costs_more_than_its_list_price_does_not_make_other_types_look_cheap():
    plugins = plugins_with(TYPES[0], kind("other-4", 4, 16, 0.22))
    assert bought(plan_for([source(price=0.30)], singles(16), plugins=plugins)) == {"general-4": 4}


def test_the_sources_discount_applies():
    settings = replace(ON, discounts=(Discount(share=0.5, groups=("workers",)),))
    assert plan_for([source()], singles(16), settings=settings).cost_after == pytest.approx(0.29)


def test_the_sources_priority_applies():
    ranks = ConfigMap(namespace="kube-system", name=PRIORITY_CONFIG_MAP, data={"priorities": "9: ['^b$']\n1: ['.*']"})
    sources, settings = [source(zone, zone=zone) for zone in "ab"], replace(ON, expander=("priority", "cheapest"))
    plan = plan_for(sources, ranks, singles(16), settings=settings)
    assert {new.group for new in plan.add} == {made_name(sources[1], "compute-8", "b")}


def test_consolidation_moves_to_a_type_that_has_no_group():
    running = [singles(4, name, node=name) for name in ("one", "two")]
    plan = plan_for([source(nodes=["one", "two"])], *running, settings=replace(ON, policies=(CONSOLIDATING,)))
    assert (bought(plan), len(plan.remove)) == ({"compute-8": 1}, 2)


def test_a_made_group_is_under_its_sources_policy_and_options():
    frozen = replace(ON, policies=(replace(CONSOLIDATING, budgets=(Budget(nodes=NodeCount(0)),)),))
    groups = [source(), made(source(), "compute-4", ["ours"])]
    assert plan_for(groups, settings=frozen).kept["ours"].cause is Cause.BUDGET

    like, ours = (describe(each, PLUGINS, ON) for each in (source(nodes=["own"]), groups[1]))
    running = [pod("a-0", node="ours"), singles(3, "b", node="own")]
    assert [each.name for each in decide(snapshot([like, ours], *running), ON, NOW).remove] == ["ours"]
    like = replace(like, options=GroupOptions(utilization_threshold=0.1))
    assert decide(snapshot([like, ours], *running), ON, NOW).kept["ours"].cause is Cause.BUSY


@pytest.mark.parametrize(
    ("others", "settings", "why"),
    [
        ([source()], Settings(), "provisioning is off"),
        ([source()], with_rule(instance_types=("general-4",)), "no longer among the instanceTypes"),
        ([source("next")], with_rule(groups=("workers",)), "is gone"),
    ],
)
def test_a_group_that_is_no_longer_wanted_is_drained_back(others, settings, why):
    plan = plan_for([*others, made(source(), "compute-4", ["ours"])], singles(4, node="ours"), settings=settings)
    (removal,) = plan.remove
    assert (removal.reason, bought(plan)) == (Reason.DRIFTED, {"general-4": 1})
    assert why in removal.detail


def test_a_made_node_of_an_older_image_is_replaced_with_no_policy():
    ours = made(source(), "compute-4", ["ours"], drift="a new image")
    assert [each.detail for each in plan_for([source(), ours], singles(4, node="ours")).remove] == ["a new image"]


def test_a_made_group_does_not_grow_while_it_lags_or_its_source_is_paused():
    ours, settings = made(source(), "compute-4"), with_rule(instance_types=("compute-4",))
    lagging = replace(ours, made=replace(ours.made, behind="a new image"))
    assert bought(plan_for([source(), lagging], singles(4), settings=settings)) == {"general-4": 1}
    assert not plan_for([source(cannot_grow="it is paused"), ours], singles(4)).add


def test_no_group_is_made_of_a_type_that_is_sold_out_in_that_zone():
    found = seen([source(), source("compute", "compute-8")], singles(16))
    sold_out = History(backoffs={"compute": Backoff(until=NOW + 300, failed_at=NOW, message="sold out")})
    assert bought(decide(structs.replace(found, history=sold_out), ON, NOW)) == {"compute-4": 4}


def test_the_lower_bound_covers_types_that_the_plan_does_not_use():
    like = describe(source(nodes=["one", "two"]), PLUGINS, ON)
    found = seen([like.listed], nodes_of(like), *(singles(4, name, node=name) for name in ("one", "two")))
    assert with_lower_bound(decide(found, ON, NOW), found, ON).lower_bound == pytest.approx(0.29, rel=0.02)


def test_a_request_and_a_buffer_get_a_type_that_no_group_has():
    for wanting in (request((1, {"cpu": 12})), buffer(1, cpu=12)):
        assert not plan_for([source()], wanting, settings=Settings()).add
        assert len(plan_for([source()], wanting).add) == 1
