"""Which spot pools are bought from, and which moves between them are made to save money."""

from collections import Counter
from dataclasses import replace

import pytest

from tests.support.builders import NOW, group, pod, pods, singles, snapshot
from tests.support.virtual.simulated import CONSOLIDATING, HOUR, MINUTE, Simulation
from trimtab.model.cluster.nodes import HOSTNAME, ZONE
from trimtab.model.cluster.pods import PodTerm
from trimtab.model.cluster.selectors import Selector
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Backoff, Reclaim
from trimtab.planning.decide import decide
from trimtab.planning.disruption.validation import recheck
from trimtab.planning.expanders import BUILT_IN
from trimtab.simulation.cloud.traits import Stockout

PRICES = {"a": 0.06, "b": 0.07, "c": 0.08}
STEADY = group("steady", price=0.2)
SAVING = {"policies": (CONSOLIDATING,)}


def spot(zone, name=None, *, rate=0.0, **fields):
    fields = {"price": PRICES[zone], "instance_type": "m", **fields}
    return replace(group(name or zone, zone=zone, spot=True, **fields), interruption_rate=rate)


def plan_for(world, now=NOW, **settings):
    settings = Settings(**settings)
    return decide(world, settings, now, [each for each in BUILT_IN if each.name in settings.expander])


def bought(plan):
    assert not plan.unschedulable
    return dict(Counter(new.group for new in plan.add))


def filling(*nodes, **fields):
    """A pod that fills each node, and may be moved."""
    return [pod(f"on{name}-0", node=name, cpu=3, safe_to_evict="true", **fields) for name in nodes]


POOLS = [*map(spot, "abc"), STEADY]
SHARES = {
    "the default": (POOLS, {}, {"a": 6, "b": 6}),
    "a lower cap": (POOLS, {"max_spot_pool_share": 0.34}, {"a": 5, "b": 5, "c": 2}),
    "a cap that three pools cannot meet": (POOLS, {"max_spot_pool_share": 0.1}, {"a": 4, "b": 4, "c": 4}),
    "no cap": (POOLS, {"max_spot_pool_share": 1}, {"a": 12}),
    "Cluster Autoscaler's rules": (POOLS, {"protect_workloads": False}, {"a": 12}),
    "no other pool": ([spot("a"), STEADY], {}, {"a": 12}),
    "two groups in one pool": (
        [spot("a", max_size=4), spot("a", "twin", price=0.061), spot("c")],
        {},
        {"a": 4, "twin": 2, "c": 6},
    ),
    "another pool with little room": ([spot("a"), spot("b", max_size=2), STEADY], {}, {"a": 10, "b": 2}),
    "another pool that is too small": ([spot("a"), spot("b", cpu=2), STEADY], {}, {"a": 12}),
    "another pool that is far dearer": ([spot("a"), spot("b", price=5)], {}, {"a": 12}),
    "what runs already": ([spot("a", nodes=list("uvwxyz")), spot("b")], {}, {"a": 3, "b": 9}),
}


@pytest.mark.parametrize(("groups", "settings", "expected"), SHARES.values(), ids=SHARES)
def test_a_pool_grows_to_its_share(groups, settings, expected):
    running = filling(*(i.id.removeprefix("i-") for each in groups for i in each.listed.instances))
    assert bought(plan_for(snapshot(groups, running, singles(12, cpu=3)), **settings)) == expected


def test_a_pool_of_smaller_nodes_takes_its_share_in_cpus():
    groups = [spot("a", cpu=8, price=0.1), spot("b", instance_type="small")]
    assert bought(plan_for(snapshot(groups, singles(12, cpu=4)))) == {"a": 3, "b": 6}


def test_the_cap_holds_under_another_expander():
    assert max(bought(plan_for(snapshot(POOLS[:3], singles(12, cpu=3)), expander=("least-waste",))).values()) <= 6


def test_pods_that_need_one_pool_pass_its_cap():
    world = snapshot(POOLS, singles(8, cpu=3, node_selector={ZONE: "a"}), singles(4, "free", cpu=3))
    assert bought(plan_for(world)) == {"a": 8, "b": 4}


def test_the_cap_holds_for_pods_that_are_placed_one_by_one():
    def pair(app):
        beside = PodTerm(topology_key=HOSTNAME, selector=Selector.of({"app": app}), namespaces=("default",))
        return [pod(f"{app}-0", cpu=3), pod(f"near{app}-0", cpu=1, affinity=(beside,))]

    assert bought(plan_for(snapshot(POOLS, *map(pair, "uvwxyz")))) == {"a": 3, "b": 3}


WAYS_OUT = {
    "another pool": (POOLS, {"a": 2, "b": 1}),
    "on demand": ([spot("a"), STEADY], {"a": 2, "steady": 1}),
    "none": ([spot("a")], {"a": 3}),
    "only a far dearer node": ([spot("a"), group("huge", cpu=96, price=5)], {"a": 3}),
}


@pytest.mark.parametrize(("groups", "expected"), WAYS_OUT.values(), ids=WAYS_OUT)
def test_replicas_are_not_all_put_in_one_pool(groups, expected):
    assert bought(plan_for(snapshot(groups, pods(3, cpu=3)), max_spot_pool_share=1)) == expected


def test_a_node_for_the_parted_replica_is_bought_in_place_of_the_other_where_it_can_be():
    world = snapshot([spot("a", nodes=["x"]), STEADY], pod("web-0", node="x", cpu=4), pod("web-1"), pod("lone-0"))
    assert bought(plan_for(world)) == {"steady": 1}


def test_many_workloads_are_each_in_two_pools_at_no_further_cost():
    plan = plan_for(snapshot(POOLS, *(pods(2, f"app{number}", cpu=1) for number in range(16))))
    groups = {new.name: new.group for new in plan.add}
    homes = {(key.rpartition("-")[0], groups[node]) for key, node in plan.placements.items()}
    assert (bought(plan), len(homes)) == ({"a": 4, "b": 4}, 32)


def test_a_rate_counts_against_a_pool_but_is_not_in_the_bill():
    world = snapshot([spot("a", rate=0.25), spot("b", rate=0.025)], pod(cpu=3))
    plan = plan_for(world)
    assert (bought(plan), plan.cost_after) == ({"b": 1}, PRICES["b"])
    assert bought(plan_for(world, protect_workloads=False)) == {"a": 1}


def test_a_node_is_not_traded_for_a_cheaper_one_that_is_riskier():
    def traded(rate):
        world = snapshot([spot("a", rate=rate), spot("b", nodes=["x"])], filling("x"))
        return bought(plan_for(world, **SAVING))

    assert (traded(0), traded(0.25)) == ({"a": 1}, {})


SHORTAGES = {
    "reclaimed": {"reclaims": (Reclaim(at=NOW, group="a", zone="a", instance_type="m"),)},
    "reclaimed from a group that is gone": {"reclaims": (Reclaim(at=NOW, group="gone", zone="a", instance_type="m"),)},
    "empty": {"backoffs": {"a": Backoff(until=NOW + 300, failed_at=NOW, message="no capacity")}},
}


@pytest.mark.parametrize("history", SHORTAGES.values(), ids=SHORTAGES)
def test_a_pool_that_ran_short_is_avoided_for_a_while_by_all_its_groups(history):
    world = snapshot([spot("a"), spot("a", "twin", price=0.061), spot("c")], pod(cpu=3), **history)
    soon = plan_for(world, NOW + MINUTE)
    assert (bought(soon), [bool(pool.avoided) for pool in soon.spot_pools]) == ({"c": 1}, [True, False])
    assert bought(plan_for(world, soon.valid_until)) == {"a": 1}
    assert soon.valid_until <= NOW + 10 * MINUTE


@pytest.mark.parametrize(("others", "expected"), [([STEADY], "steady"), ([], "a")])
def test_on_demand_comes_before_an_avoided_pool_and_that_before_nothing(others, expected):
    assert bought(plan_for(snapshot([spot("a"), *others], pod(cpu=3), **SHORTAGES["reclaimed"]))) == {expected: 1}


def test_a_reclaim_says_nothing_of_a_group_on_demand():
    assert bought(plan_for(snapshot([group("a", price=0.05), spot("b")], pod(cpu=3), **SHORTAGES["reclaimed"]))) == {
        "a": 1
    }


@pytest.mark.parametrize(("minutes", "expected"), [(59, {}), (60, {"a": 1})])
def test_nodes_return_to_a_pool_after_a_quiet_hour(minutes, expected):
    world = snapshot([spot("a"), group("steady", nodes=["x"])], filling("x"), **SHORTAGES["reclaimed"])
    assert bought(plan_for(world, NOW + minutes * MINUTE, **SAVING)) == expected


def test_consolidation_fills_the_cheapest_pool_to_its_cap_and_disturbs_no_other_node():
    names = list("stuvwxyz")
    plan = plan_for(snapshot([spot("a"), spot("c", nodes=names)], filling(*names)), **SAVING)
    assert (bought(plan), len(plan.remove)) == ({"a": 4}, 4)


@pytest.mark.parametrize("home", [spot("c", nodes=["z"]), group("steady", nodes=["z"])], ids=["spot", "on demand"])
@pytest.mark.parametrize("settings", [{}, SAVING], ids=["scale-down", "consolidation"])
def test_no_saving_gathers_replicas_in_one_pool(home, settings):
    world = snapshot(
        [spot("a", nodes=["x", "y"]), home], filling("x", "y"), pod("web-0", node="x"), pod("web-1", node="z")
    )
    plan = plan_for(world, max_spot_pool_share=1, **settings)
    assert "z" not in [removal.name for removal in plan.remove]
    assert "z" in [removal.name for removal in plan_for(world, protect_workloads=False, **settings).remove]


def test_a_removal_is_called_off_if_the_replica_in_the_other_pool_has_gone():
    groups = [spot("a", nodes=["x", "y"]), spot("b", nodes=["w"]), spot("c", nodes=["z"])]
    others = [
        *filling("x", "y"),
        pod("big-0", node="w", cpu=3),
        pod("web-0", node="x"),
        mover := pod("web-1", node="z"),
    ]
    plan = plan_for(snapshot(groups, others, pod("web-2", node="w")))
    assert [removal.name for removal in plan.remove] == ["z"]
    later = snapshot(groups, others, pod("more-0", node="w"))
    assert recheck(later, Settings(), NOW, plan.remove, {"z": [mover]}, plan.placements).objections.keys() == {"z"}


def test_a_cluster_falls_back_to_on_demand_and_returns_once():
    with Simulation() as sim:
        sim.group("a", spot=True, price=0.06)
        sim.group("steady", price=0.2)
        sim.traits["a"].stockout = Stockout.REPORTED
        for app in "xyz":
            sim.deploy(app, cpu=3)
        sim.start(**SAVING)
        sim.settle()
        assert sim.sizes() == {"steady": 3}
        sim.traits["a"].stockout = None
        assert not sim.churn_over(50 * MINUTE)
        sim.run(HOUR)
        assert (sim.sizes(), sim.launched()) == ({"a": 3}, {"steady": 3, "a": 3})
