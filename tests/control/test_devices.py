"""The loop, on a virtual clock, with pods that claim DRA devices."""

import os

import pytest

from tests.support import devices
from tests.support.devices import DRIVER, claim_template, decoded, wanted
from tests.support.virtual.simulated import CONSOLIDATING, HOUR, MINUTE, Simulation
from trimtab.control.loop_events import Steered
from trimtab.model.cluster.pods import DeviceClaim
from trimtab.scheduling.devices.needs import devices_of
from trimtab.simulation.cloud.traits import Traits


@pytest.fixture
def sim(sim):
    add_objects(sim)
    return sim


def add_objects(sim):
    templates = (claim_template(f"gpus-{count}", wanted(count)) for count in (1, 2, 3))
    for each in decoded(devices.device_class(), *templates):
        sim.store.put(each)


def add_group(sim, name, count, delay=20, **fields):
    stated = {"trimtab.dev/devices": f"driver={DRIVER},count={count}"}
    sim.group(name, Traits(device_seconds=delay), cpu=32, metadata=stated, price=count, **fields)


def deploy(sim, app, gpus, replicas=1):
    return sim.deploy(app, replicas, device_claims=(DeviceClaim("gpu", template=f"gpus-{gpus}"),))


def test_steering_waits_for_slices_so_that_a_tight_packing_holds(sim):
    add_group(sim, "gpus", 4, delay=60)
    workloads = [deploy(sim, "one", 1, 4), deploy(sim, "three", 3, 4)]
    sim.start()
    sim.settle()
    sim.run(MINUTE)
    assert sim.launched() == {"gpus": 4}
    assert [(each.hits, each.misses) for each in sim.seen(Steered)] == [(2, 0)] * 4
    for workload in workloads:
        sim.workloads.scale(workload, 0)
    sim.run(HOUR)
    view = sim.store.view()
    assert (sim.sizes(), view.resource_claims, view.resource_slices) == ({}, {}, {})


@pytest.mark.parametrize("restart_at", [None, 70, 200])
def test_no_node_is_bought_twice_however_late_its_devices_come(sim, restart_at):
    add_group(sim, "gpus", 2, delay=5 * MINUTE)
    deploy(sim, "pair", 2, 3)
    sim.start()
    if restart_at:
        sim.run(restart_at)
        sim.restart()
    sim.settle(within=10 * MINUTE)
    assert sim.launched() == {"gpus": 3}


def test_no_pod_is_moved_to_a_replacement_that_has_yet_to_publish_its_devices(sim):
    add_group(sim, "eight", 8, target=1)
    add_group(sim, "two", 2, delay=3 * MINUTE)
    deploy(sim, "pair", 2)
    sim.settle()
    sim.start(policies=(CONSOLIDATING,), protect_workloads=False)
    waited = 0
    for _ in range(20 * MINUTE // 5):
        sim.run(5)
        waited += 5 * sim.pending()
    assert (sim.sizes(), sim.launched(), sim.all_running()) == ({"two": 1}, {"two": 1}, True)
    assert waited <= 5


@pytest.mark.parametrize("seed", range(int(os.environ.get("DEVICE_SEEDS", "3"))))
def test_changing_loads_and_restarts_end_with_every_pod_on_devices_of_its_own(seed):
    with Simulation(seed=seed) as sim:
        dice = sim.random("loads")
        add_objects(sim)
        for count in (2, 4, 8):
            add_group(sim, f"of-{count}", count, delay=dice.choice((0, 20, 150)))
        workloads = [deploy(sim, f"app{count}", count, 0) for count in (1, 2, 3)]
        sim.start(policies=(CONSOLIDATING,))
        for _ in range(5):
            sim.workloads.scale(dice.choice(workloads), dice.randrange(7))
            sim.run(dice.uniform(0, 6 * MINUTE))
            if dice.random() < 0.3:
                sim.restart()
        sim.run(40 * MINUTE)
        assert sim.all_running()
        assert not sim.churn_over(20 * MINUTE)
        view = sim.store.view()
        held = [(pod.node, device) for pod in view.pods() for device in devices_of(pod, view)]
        wanted_in_all = sum(count * sim.workloads.replicas(each) for count, each in enumerate(workloads, 1))
        assert len(set(held)) == wanted_in_all
        assert all(node == pool for node, (_, pool, _) in held)
