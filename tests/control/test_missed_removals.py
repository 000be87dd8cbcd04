"""A provider that is told to remove an instance, says that it has, and takes another or none."""

from dataclasses import replace

import pytest

from tests.support.virtual.simulated import HOUR, MINUTE
from tests.support.virtual.unreliable import Unreliable
from trimtab.model.cluster.marks import REMOVAL
from trimtab.model.policy import Budget, NodeCount, Policy
from trimtab.simulation.journal import Verb


@pytest.fixture
def provider(sim):
    """Of seven nodes, three are empty."""
    sim.group(target=7)
    sim.deploy(replicas=4, cpu=3)
    sim.settle()
    sim.provider = Unreliable(sim, sim.random("provider"))
    sim.start()
    return sim.provider


def test_after_it_takes_another_the_group_only_grows_until_that_instance_is_gone(sim, provider):
    provider.ignore_marks("workers", 3 * HOUR, takes_another=True)
    sim.run(HOUR)
    sim.restart()
    sim.workloads.scale(next(iter(sim.workloads)), 1)
    sim.run(2 * HOUR)
    [asked] = sim.journal.of(Verb.REMOVE)
    assert sim.all_running()
    assert sim.marked() == sim.cordoned() == []
    assert any(f"told to remove {asked.detail}, and took another" in line for line in sim.plan.assumptions)
    sim.cloud.remove(sim.cloud["workers"], asked.detail)
    sim.run(HOUR)
    assert sim.sizes() == {"workers": 1}


def test_after_it_takes_none_it_is_asked_again_only_now_and_then(sim, provider):
    provider.ignore_marks("workers", 2 * HOUR, takes_another=False)
    sim.run(2 * HOUR)
    assert 2 <= len(sim.journal.of(Verb.REMOVE)) <= 4
    sim.run_until(lambda: sim.sizes() == {"workers": 4}, within=HOUR, step=MINUTE)


def test_a_node_that_was_not_taken_still_counts_against_the_budget(sim, provider):
    sim.group("others", target=3)
    sim.process.settings = replace(sim.settings, policies=(Policy(budgets=(Budget(nodes=NodeCount(1)),)),))
    for name in ("workers", "others"):
        provider.ignore_marks(name, HOUR, takes_another=False)
    at_once = []
    sim.store.on_change.append(lambda: at_once.append(len(sim.marked(REMOVAL))))
    sim.run(HOUR)
    assert max(at_once) == 1
