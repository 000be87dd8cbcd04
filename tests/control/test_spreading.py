"""Replicas and zones, with the scheduler and the controller both at work."""

import math
from collections import Counter

import pytest

from tests.support.virtual.simulated import CONSOLIDATING, HOUR, MINUTE
from trimtab.simulation.cloud.traits import Traits

pytestmark = pytest.mark.slow


def per_node(sim, workload):
    return sorted(Counter(pod.node for pod in sim.workloads.pods(workload)).values())


def one_quick_and_one_slow(sim, lag):
    sim.group("quick", Traits(boot_seconds=1, ready_seconds=10), max_size=1)
    sim.group("slow", Traits(boot_seconds=1 + lag, ready_seconds=10), max_size=1)


def test_the_first_node_waits_rather_than_collect_both_replicas(sim):
    one_quick_and_one_slow(sim, lag=20)
    web = sim.deploy(replicas=2)
    sim.start()
    sim.settle()
    assert per_node(sim, web) == [1, 1]


@pytest.mark.parametrize(
    ("cpu", "held_for"), [(1, 30), (3, 0)], ids=["it has room for both", "it could not collect the other"]
)
def test_but_not_for_long_nor_for_nothing(sim, cpu, held_for):
    one_quick_and_one_slow(sim, lag=math.inf)
    web = sim.deploy(replicas=2, cpu=cpu)
    sim.start()
    sim.run_until(lambda: any(sim.store.node(name).ready for name in sim.nodes()), within=2 * MINUTE, step=0.1)
    ready_at = sim.clock.now()
    sim.run_until(lambda: any(pod.node for pod in sim.workloads.pods(web)), within=MINUTE, step=0.1)
    assert sim.clock.now() - ready_at == pytest.approx(held_for, abs=0.5)


@pytest.mark.parametrize("policies", [(), (CONSOLIDATING,)], ids=["scale-down", "consolidation"])
@pytest.mark.parametrize("apps", [1, 6])
def test_zones_stay_about_level_over_daily_cycles(sim, apps, policies):
    for zone, nodes in zip("abc", (7, 6, 5), strict=True):
        sim.group(zone, zone=zone, target=nodes)
    workloads = [sim.deploy(f"app-{index}", 72 // apps) for index in range(apps)]
    sim.settle()
    sim.start(policies=policies, scale_down_unneeded_time=MINUTE, scale_down_delay_after_add=MINUTE)
    for replicas in (24, 108, 24, 108):
        for each in workloads:
            sim.workloads.scale(each, replicas // apps)
        sim.run(HOUR / 2)
        sizes = [sim.sizes().get(zone, 0) for zone in "abc"]
        assert sum(sizes) <= replicas / 2
        assert max(sizes) - min(sizes) <= 1, sizes
