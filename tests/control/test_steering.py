"""How long nodes are held, and what is bought so that a miss costs no second round."""

import math

import pytest

from tests.support.simulated import HOUR, MINUTE
from trimtab.model.cluster.marks import HOLD
from trimtab.simulation.cloud.traits import Traits


def one_node_each(sim, ready_seconds):
    """Groups whose nodes register together, with a pod that only that group can take."""
    for index, seconds in enumerate(ready_seconds):
        labels = {"pool": f"pool-{index}"}
        sim.group(f"pool-{index}", Traits(boot_seconds=1, ready_seconds=seconds), labels=labels)
        sim.deploy(f"app-{index}", node_selector=labels)


@pytest.mark.parametrize(
    ("ready_seconds", "held_for"),
    [([10], 0), ([10, 12], 2), ([10, math.inf], 3), (range(10, 40, 2), 8)],
    ids=["alone", "until the last is ready", "beside one that never is", "in an endless stream"],
)
def test_a_ready_node_waits_for_its_wave_only_briefly(sim, ready_seconds, held_for):
    one_node_each(sim, ready_seconds)
    sim.start()
    sim.run_until(lambda: any(sim.store.node(name).ready for name in sim.nodes("pool-0")), within=2 * MINUTE, step=0.1)
    ready_at = sim.clock.now()
    sim.run_until(lambda: sim.nodes("pool-0")[0] not in sim.cordoned(), within=MINUTE, step=0.1)
    assert sim.clock.now() - ready_at == pytest.approx(held_for, abs=0.5)


def test_a_large_purchase_has_a_spare_which_is_held_with_the_rest_and_goes_if_unused(sim):
    sim.group()
    sim.deploy("db", 60, cpu=3)
    sim.deploy("web", 60, cpu=1)
    sim.start()
    sim.run_until(lambda: len(sim.marked(HOLD)) == 61, within=2 * MINUTE)
    sim.settle()
    sim.run(HOUR)
    assert (sim.launched(), sim.sizes(), sim.cordoned()) == ({"workers": 61}, {"workers": 60}, [])


@pytest.mark.parametrize(
    ("nodes", "web_cpu", "steer"),
    [(30, 1, True), (60, 3, True), (60, 1, False)],
    ids=["over 2% of the price", "pods of one size", "unsteered"],
)
def test_no_spare_is_bought(sim, nodes, web_cpu, steer):
    sim.group(cpu=3 + web_cpu)
    sim.deploy("db", nodes, cpu=3)
    sim.deploy("web", nodes, cpu=web_cpu)
    sim.start(steer=steer)
    sim.run(10)
    assert sim.cloud["workers"].target == nodes
