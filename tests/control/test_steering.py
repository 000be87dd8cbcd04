"""How long nodes are held, and what is bought so that a miss costs no second round."""

import math

import pytest

from tests.support.virtual.simulated import HOUR, MINUTE
from trimtab.model.cluster.marks import HOLD
from trimtab.model.cluster.nodes import ZONE
from trimtab.model.cluster.pods import Spread
from trimtab.model.cluster.selectors import Selector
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


def zone_spread_among_others(sim, replicas, others):
    for zone in "abc":
        for cpu in (2, 4, 8, 16):
            sim.group(f"{cpu}-{zone}", zone=zone, cpu=cpu, memory=f"{4 * cpu}Gi", price=0.05 * cpu + 0.01)
    for cpu in ("300m", "700m", "1300m"):
        sim.deploy(f"app-{cpu}", replicas, cpu=cpu, spread=(Spread(ZONE, Selector.of({"app": f"app-{cpu}"})),))
        sim.run(1)
    sim.deploy("plain", others, cpu="1100m")
    sim.run(1)
    sim.start()
    sim.run(10)


def test_replicas_that_cannot_be_nominated_get_room_to_fit_in_one_round(sim):
    zone_spread_among_others(sim, 15, 240)
    first_round = sim.launched()
    sim.settle()
    assert sim.launched() == first_round


def test_that_room_is_not_bought_where_it_would_take_a_further_node_in_each_zone(sim):
    for zone in "abc":
        sim.group(zone, zone=zone, cpu=16, memory="64Gi")
    for cpu in ("500m", "800m", "1200m", "1400m"):
        sim.deploy(f"app-{cpu}", 36, cpu=cpu, spread=(Spread(ZONE, Selector.of({"app": f"app-{cpu}"})),))
    sim.run(1)
    sim.start()
    sim.run(10)
    assert sim.launched() == {"a": 3, "b": 3, "c": 3}
