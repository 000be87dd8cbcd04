"""Nodes that are not ready, or not ready yet."""

import pytest

from tests.support.builders import node
from tests.support.virtual.simulated import HOUR, MINUTE
from tests.support.virtual.zones import Zones
from trimtab.model.cluster.nodes import Taint
from trimtab.simulation.cloud.traits import Traits
from trimtab.simulation.journal import Verb


def grown(sim):
    return {write.subject for write in sim.journal.of(Verb.GROW)}


@pytest.mark.parametrize("lost", [2, 8])
def test_when_a_zone_fails_its_pods_get_nodes_in_the_others(sim, lost):
    sim.group("a", zone="a", price=0.1, target=lost)
    sim.group("a-empty", zone="a", price=0.1)
    sim.group("b", zone="b", target=1)
    sim.deploy(replicas=4 * lost + 4)
    sim.settle()
    sim.start()
    Zones(sim).fail("a", 2 * HOUR)
    sim.run(5 * MINUTE + 1)
    sim.settle(within=2 * MINUTE)
    assert (grown(sim), sim.launched()) == ({"b"}, {"b": lost})


def test_a_group_that_spans_zones_grows_though_most_of_it_is_in_the_failed_one(sim):
    sim.group(zones=("a", "b"), traits=Traits(zones=("a",)))
    sim.cloud.grow(sim.cloud["workers"], 5)
    sim.deploy(replicas=20)
    sim.settle()
    sim.traits["workers"].zones = ("b",)
    sim.start()
    Zones(sim).fail("a", 2 * HOUR)
    sim.run(5 * MINUTE + 1)
    sim.settle(within=2 * MINUTE)
    assert sim.launched() == {"workers": 10}


def test_one_broken_group_does_not_rule_out_the_only_zone(sim):
    sim.group("broken", price=0.1, target=6)
    sim.group("sound")
    sim.run(HOUR)
    for name in sim.nodes():
        sim.machines.set_ready(name, False)
    sim.deploy()
    sim.start()
    sim.settle(within=90)
    sim.run(HOUR)
    assert [(write.verb, write.subject) for write in sim.churn()] == [(Verb.GROW, "sound")]


STARTUP_TAINTS = [
    Taint("node.cluster.x-k8s.io/uninitialized"),
    Taint("node.cilium.io/agent-not-ready", "true", "NoExecute"),
    Taint("ebs.csi.aws.com/agent-not-ready", effect="NoExecute"),
    Taint("cni.istio.io/not-ready"),
    Taint("readiness.k8s.io/network"),
]


@pytest.mark.parametrize("steer", [False, True])
@pytest.mark.parametrize("taint", STARTUP_TAINTS, ids=str)
def test_a_node_with_a_well_known_startup_taint_is_waited_for(sim, taint, steer):
    sim.group(traits=Traits(node=node(taints=(taint,))))
    sim.group("dearer", price=0.5)
    sim.deploy()
    sim.start(steer=steer)
    sim.run(6 * MINUTE)
    sim.store.update_node(sim.nodes()[0], taints=())
    sim.settle(within=MINUTE)
    assert sim.launched() == {"workers": 1}


def test_old_nodes_that_are_given_such_a_taint_are_not_unready(sim):
    sim.group(target=5)
    sim.deploy(replicas=20)
    sim.run(HOUR)
    for name in sim.nodes():
        sim.store.update_node(name, taints=(Taint("node.cilium.io/agent-not-ready"),))
    sim.start()
    assert sim.churn_over(HOUR) == []
    assert sim.plan.counts.ready == 5
