"""A disruption method, a source of demand or a kind of supply needs nothing but its place in a list."""

import dataclasses

from tests.support.builders import NOW, group, pod, snapshot
from trimtab.clusterstate.state import ClusterState
from trimtab.model.plan import Cause
from trimtab.model.policy import Reason
from trimtab.model.settings import Settings
from trimtab.planning import planned_cluster
from trimtab.planning.decide import decide
from trimtab.planning.disruption import candidates
from trimtab.planning.disruption.methods.base import Action, Method
from trimtab.planning.scale_up import demand


def test_a_new_method_shares_the_blockers_the_trial_and_the_limits(monkeypatch):
    names = ["a", "b", "pinned"]
    busy = [pod("web-0", node="a", cpu=3), pod("web-1", node="b", cpu=3), pod("bare", node="pinned", cpu=3, owner=None)]
    world = snapshot([group(nodes=names)], busy)
    assert not decide(world, Settings(), NOW).remove

    retire = Method(Reason.DRIFTED, Action.REPLACE, lambda managed: "it is retired")
    monkeypatch.setattr(candidates, "METHODS", (retire, *candidates.METHODS))
    plan = decide(world, Settings(max_drain_parallelism=1), NOW)
    assert [(removal.name, removal.detail) for removal in plan.remove] == [("a", "it is retired")]
    assert len(plan.add) == 1
    assert {name: kept.cause for name, kept in plan.kept.items()} == {"b": Cause.BUDGET, "pinned": Cause.NO_CONTROLLER}


def test_a_new_source_of_demand_buys_and_keeps_room(monkeypatch):
    def headroom(cluster, wanted):
        wanted.pending += [pod("room-0", cpu=3), pod("room-1", cpu=3)]

    monkeypatch.setattr(demand, "SOURCES", (*demand.SOURCES, headroom))
    plan = decide(snapshot([group(nodes=["empty"])]), Settings(), NOW)
    assert (len(plan.add), list(plan.remove), plan.pending_placements) == (1, [], {})


def test_a_new_kind_of_supply_may_offer_a_group_that_does_not_exist(monkeypatch):
    def bargains(cluster_state):
        bargain = dataclasses.replace(group("bargain"), hourly_price=0.001)
        return ClusterState(snapshot([bargain]), cluster_state.settings, cluster_state.clock).groups.values()

    monkeypatch.setattr(planned_cluster, "SUPPLY", (*planned_cluster.SUPPLY, bargains))
    plan = decide(snapshot([group()], [pod("web")]), Settings(), NOW)
    assert [new.group for new in plan.add] == ["bargain"]
