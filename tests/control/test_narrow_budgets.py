"""Consolidation where a large node replaces more small ones than the budget lets go at once."""

from collections import Counter
from dataclasses import replace

import pytest

from tests.support.virtual.simulated import HOUR, MINUTE
from trimtab.control.loop_events import RemovalEnded, RemovalStarted
from trimtab.control.state.store import read_state
from trimtab.model.cluster.marks import SCALE_DOWN_DISABLED
from trimtab.model.cluster.nodes import ZONE
from trimtab.model.cluster.pods import PodRules, SoftRules, Spread
from trimtab.model.cluster.selectors import Selector
from trimtab.model.frozen import FrozenMap
from trimtab.model.policy import Budget, Consolidation, NodeCount, Policy
from trimtab.planning.disruption.consolidation import search
from trimtab.simulation.cloud.traits import Traits
from trimtab.simulation.journal import Verb

pytestmark = pytest.mark.slow

DEFAULT = Policy(consolidation=Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED)


def four_that_fit_on_one(sim, policies=(DEFAULT,), traits=None):
    """$0.80 an hour, which could be $0.50. The default budget is one node."""
    sim.group("small", target=4, price=0.2)
    sim.group("large", traits, cpu=12, price=0.5)
    for number in range(4):
        sim.deploy(f"app{number}", cpu="2500m", workload={"rules": PodRules(safe_to_evict="true")})
    sim.settle()
    sim.start(policies=policies)


def most_at_once(sim):
    going, most = set(), 0
    for event in sim.events:
        if isinstance(event, RemovalStarted):
            going.add(event.removal.name)
        elif isinstance(event, RemovalEnded):
            going.discard(event.removal.name)
        most = max(most, len(going))
    return most


@pytest.mark.parametrize("restart", [False, True])
def test_the_large_node_is_bought_once_and_the_small_ones_go_in_turn(sim, restart):
    four_that_fit_on_one(sim)
    sim.run_until(lambda: sim.sizes() == {"small": 3, "large": 1}, within=HOUR)
    if restart:
        sim.restart()
    sim.run(HOUR)
    assert (sim.sizes(), sim.launched()) == ({"large": 1}, {"large": 1})
    assert len(sim.journal.of(Verb.EVICT)) == 4
    assert restart or most_at_once(sim) == 1


def test_an_outlay_that_is_undone_is_not_made_again_for_the_same_pods(sim, monkeypatch):
    real = search.rearrange

    def fickle(removals, candidates):
        """A packer that sees only the large node while there is one, and so wants a small one in its place."""
        if "large" in sim.sizes():
            candidates = [each for each in candidates if each.group.name == "large"]
        return real(removals, candidates)

    monkeypatch.setattr(search, "rearrange", fickle)
    monkeypatch.setattr(search.Consolidator, "_delete", lambda self, ordered: ordered)
    monkeypatch.setattr("trimtab.planning.disruption.orchestrator.still_waiting", lambda *_: None)
    four_that_fit_on_one(sim)
    sim.run(2 * HOUR)
    assert sim.launched()["large"] == 4
    assert not sim.churn_over(30 * MINUTE)
    assert sim.sizes() == {"small": 4}


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("obstacle", ["annotation", "disruption budget"])
def test_the_large_node_is_traded_back_if_the_others_can_no_longer_follow(sim, obstacle, restart):
    four_that_fit_on_one(sim)
    sim.run_until(sim.launched, within=HOUR)
    first = sim.seen(RemovalStarted)[0].removal.name
    for node in set(sim.nodes("small")) - {first}:
        if obstacle == "annotation":
            sim.store.update_node(node, annotations=FrozenMap({SCALE_DOWN_DISABLED: "true"}))
        else:
            sim.protect(sim.store.view().load(node).pods[0].shape.labels["app"], unavailable=0)
    sim.run_until(lambda: sim.sizes() == {"small": 3, "large": 1}, within=HOUR)
    if restart:
        sim.restart()
    sim.run(15 * MINUTE)
    assert (sim.sizes(), sim.launched()) == ({"small": 4}, {"small": 1, "large": 1})
    assert not sim.churn_over(HOUR)


def test_the_packing_that_was_paid_for_is_not_given_up_for_a_worse_one(sim):
    """Slow starts make nodes candidates by turns, and the packer finds less for some sets than for their parts."""
    sim.group("sa", target=4, price=0.2)
    sim.group("la", cpu=16, memory="64Gi", price=0.673)
    sim.group("sb", target=3, price=0.2, zone="b")
    apps = [(2, 2500, 2), (2, 500, 400), (2, 1000, 2), (3, 2500, 2), (1, 2500, 30), (2, 500, 2), (3, 500, 2)]
    for number, (replicas, cpu, startup) in enumerate(apps):
        sim.deploy(f"app{number}", replicas, cpu=f"{cpu}m", workload={"startup_seconds": startup})
    sim.protect("app1")
    sim.run(500)
    sim.start(policies=(DEFAULT,))
    sim.run(HOUR)
    assert (sim.launched(), len(sim.nodes())) == ({"la": 1}, 3)


@pytest.mark.parametrize("restart", [False, True])
def test_the_way_back_is_found_where_a_search_of_all_nodes_finds_nothing(sim, monkeypatch, restart):
    four_that_fit_on_one(sim)
    sim.run_until(sim.launched, within=HOUR)
    real = search.rearrange
    monkeypatch.setattr(search, "rearrange", lambda removals, some: real(removals, some) if len(some) == 1 else None)
    monkeypatch.setattr(search.Consolidator, "_delete", lambda self, ordered: ordered)
    sim.run_until(lambda: sim.sizes() == {"small": 3, "large": 1}, within=HOUR)
    if restart:
        sim.restart()
    sim.run(HOUR)
    assert sim.sizes() == {"small": 4}


def test_no_node_is_bought_for_a_step_that_would_put_a_workload_in_one_zone(sim, monkeypatch):
    real = search.rearrange

    def crossing(removals, candidates):
        """As good a packing, in which each replica goes to the new node in the other zone."""
        whole, nodes = real(removals, candidates), removals.cluster.layout.nodes
        if whole and len(whole.bought) == 2:
            for each in whole.leaving:
                [row] = (row for row in whole.bought if nodes[row].labels[ZONE] != each.node.labels[ZONE])
                whole.moves |= {pod.key: row for pod in each.movers}
        return whole

    monkeypatch.setattr(search, "rearrange", crossing)
    for zone in "ab":
        sim.group(f"small-{zone}", target=4, price=0.2, zone=zone)
        sim.group(f"large-{zone}", cpu=12, price=0.5, zone=zone)
    for number in range(4):
        apart = SoftRules(spread=(Spread(ZONE, Selector.of({"app": f"app{number}"})),))
        sim.deploy(f"app{number}", 2, cpu="2500m", soft=apart)
        sim.settle()
    sim.start(policies=(DEFAULT,))
    sim.run(HOUR)
    assert [event.error for event in sim.seen(RemovalEnded) if event.error] == []
    assert Counter(sim.launched()) <= Counter(sim.sizes())


ONE = NodeCount(1)


@pytest.mark.parametrize(
    ("budgets", "sizes"),
    [
        ((Budget(nodes=ONE, per=10 * MINUTE),), {"large": 1}),
        ((Budget(nodes=ONE, per=24 * HOUR),), {"small": 4}),
        ((Budget(nodes=ONE), Budget(nodes=NodeCount(0), schedule="9 0 * * *", duration=8 * HOUR)), {"small": 4}),
        ((Budget(nodes=ONE), Budget(nodes=NodeCount(0), schedule="0 1 * * *", duration=8 * HOUR)), {"large": 1}),
    ],
    ids=["a quick rate", "a slow rate", "a freeze is near", "a freeze is far"],
)
def test_no_outlay_is_made_that_the_budgets_would_leave_unpaid_for_long(sim, budgets, sizes):
    four_that_fit_on_one(sim, (replace(DEFAULT, budgets=budgets),), Traits(boot_seconds=3 * MINUTE))
    sim.run(2 * HOUR)
    assert sim.sizes() == sizes


def test_a_node_that_was_leaving_anyway_does_not_pay_an_outlay_back(sim):
    sim.group("idle", Traits(termination_seconds=270), target=1, cpu=1, price=1)
    four_that_fit_on_one(sim, (replace(DEFAULT, groups=("idle",), consolidate_after=MINUTE), DEFAULT))
    sim.run_until(lambda: sim.seen(RemovalStarted)[1:], within=HOUR)
    assert "idle" in sim.sizes()
    sim.run_until(lambda: sim.sizes() == {"small": 3, "large": 1}, within=HOUR)
    assert read_state(sim.api.lease_annotations).outlay.cost_before == pytest.approx(0.8)
    sim.run(10 * MINUTE)
    assert read_state(sim.api.lease_annotations).outlay is None
