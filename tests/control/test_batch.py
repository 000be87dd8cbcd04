"""Requests, gangs and buffers through the real loop, on the virtual clock."""

import random

import pytest

from tests.support.batch import buffer, conditions, request
from tests.support.virtual.simulated import CONSOLIDATING, HOUR, MINUTE, Simulation
from trimtab.model.cluster.batch import COSCHEDULING, PodGroup
from trimtab.model.cluster.pods import PodRules
from trimtab.simulation.cloud.traits import Stockout, Traits
from trimtab.simulation.journal import Verb

TWO_KINDS = (2, {"cpu": 3, "node_selector": {"pool": "a"}}), (2, {"cpu": 3, "node_selector": {"pool": "b"}})


def put(sim, objects):
    for each in objects:
        sim.store.put(each)


def said(sim):
    return conditions(sim.store.view().provisioning_requests["default/job"].status)


def is_provisioned(sim):
    return said(sim).get("Provisioned", (False,))[0]


def two_pools(sim, stockout=None):
    sim.group("a", labels={"pool": "a"})
    sim.group("b", Traits(boot_seconds=90, stockout=stockout), labels={"pool": "b"})


def usable(sim):
    return sum(node.ready and not node.cordoned for node in sim.store.view().nodes.values())


def ask_and_kill(sim, stockout, kill_at):
    """The process dies as its write of that number arrives, and another takes over."""
    two_pools(sim, stockout)
    put(sim, request(*TWO_KINDS))

    def watch(write):
        if write.verb is Verb.SET_STATUS and write.detail.holding("Provisioned"):
            sim.safety.require(usable(sim) == 4, "of requests", "provisioned before its nodes were usable")
        if len(sim.journal) == kill_at:
            sim.process.kill()
            sim.clock.after(15, sim.start)

    sim.journal.listeners.append(watch)
    sim.start(max_node_provision_time=4 * MINUTE)


def met(kill_at):
    with Simulation() as sim:
        ask_and_kill(sim, None, kill_at)
        sim.run_until(lambda: is_provisioned(sim), within=3 * MINUTE, step=5)
        sim.run(30)
        assert sim.launched() == sim.sizes() == {"a": 2, "b": 2}
        return len(sim.journal), sim.processes_started


def rolled_back(stockout, kill_at):
    with Simulation() as sim:
        ask_and_kill(sim, stockout, kill_at)
        sim.run(30)
        # Both are well short of the ten minutes that an unneeded node waits.
        within = (8 if stockout is Stockout.SILENT else 3) * MINUTE
        sim.run_until(lambda: sim.cloud["a"].target == sim.cloud["b"].target == 0 and not sim.sizes(), within=within)
        sim.run(20)
        assert (sim.sizes(), said(sim)["Provisioned"]) == ({}, (False, "CapacityIsNotFound"))
        assert sim.launched() in ({"a": 2}, {}) if kill_at else sim.launched() == {"a": 2}
        return len(sim.journal), sim.processes_started


def test_a_request_over_two_groups_is_met_whichever_write_the_process_dies_at():
    writes, _ = met(None)
    assert [met(number)[1] for number in range(1, writes + 1)] == [2] * writes


@pytest.mark.slow
@pytest.mark.parametrize("stockout", list(Stockout))
def test_a_stockout_leaves_no_node_whichever_write_the_process_dies_at(stockout):
    writes, _ = rolled_back(stockout, None)
    assert [rolled_back(stockout, number)[1] for number in range(1, writes + 1)] == [2] * writes


def test_a_rolled_back_request_is_met_once_the_cloud_has_machines(sim):
    two_pools(sim, Stockout.REFUSED)
    put(sim, request(*TWO_KINDS))
    sim.start()
    sim.run(4 * MINUTE)
    sim.traits["b"].stockout = None
    sim.run_until(lambda: is_provisioned(sim), within=5 * MINUTE, step=5)
    assert sim.sizes() == {"a": 2, "b": 2}
    sim.run(25 * MINUTE)
    assert (said(sim)["BookingExpired"][0], sim.sizes(), sim.plan.attempts) == (True, {}, {})


def test_another_group_takes_over_from_one_that_is_sold_out(sim):
    sim.group("cheap", price=0.1, max_size=2)
    sim.group("sold-out", Traits(stockout=Stockout.REPORTED))
    sim.group("dear", price=0.3)
    put(sim, request((4, {"cpu": 3})))
    sim.start()
    sim.run_until(lambda: is_provisioned(sim), within=3 * MINUTE)
    assert sim.launched() == {"cheap": 2, "dear": 2}


def test_a_request_that_is_withdrawn_takes_its_nodes_along(sim):
    two_pools(sim)
    put(sim, asked := request(*TWO_KINDS))
    sim.start()
    sim.run(20)
    sim.store.drop(asked[-1])
    sim.run(4 * MINUTE)
    assert (sim.launched(), sim.sizes()) == ({"a": 2, "b": 2}, {})


def test_a_tight_packing_is_found_again_after_a_restart(sim):
    # Largest first, these would take a third more nodes.
    sim.group(cpu=10, memory="64Gi")
    put(sim, request((6, {"cpu": 4}), (12, {"cpu": 3})))
    sim.start()
    sim.run(20)
    sim.restart()
    sim.run(5 * MINUTE)
    assert (is_provisioned(sim), sim.launched()) == (True, {"workers": 6})


@pytest.mark.parametrize("stockout", [None, Stockout.REPORTED])
def test_a_gang_runs_whole_or_is_rolled_back(sim, stockout):
    sim.group("a", max_size=2)
    sim.group("b", Traits(stockout=stockout), max_size=2)
    sim.store.put(PodGroup(name="train", minimum=4))
    sim.deploy("train", 4, cpu=3, workload={"kind": "Job", "rules": PodRules(gang=(COSCHEDULING, "train"))})
    sim.start()
    sim.run(4 * MINUTE)
    assert (sim.sizes(), sim.pending()) == (({}, 4) if stockout else ({"a": 2, "b": 2}, 0))
    assert [bool(attempt.failure) for attempt in sim.plan.attempts.values()] == ([True] if stockout else [])


@pytest.mark.parametrize("policies", [(), (CONSOLIDATING,)])
def test_a_buffer_is_used_at_once_refilled_and_then_at_rest(sim, policies):
    def has_room():
        return all(each.status.holding("RoomAvailable") for each in sim.store.view().buffers.values())

    sim.group()
    sim.group("large", cpu=16, memory="64Gi", price=0.9)
    web = sim.deploy("web", 3, cpu=1)
    put(sim, [*buffer(3, cpu=2), *buffer(5, "small", cpu="700m")])
    sim.start(policies=policies)
    sim.run(20 * MINUTE)
    assert has_room()
    before = len(sim.journal.of(Verb.GROW))
    sim.workloads.scale(web, 9)
    sim.run(4)
    assert (sim.pending(), has_room()) == (0, False)
    assert len(sim.journal.of(Verb.GROW)) > before
    sim.run(2 * MINUTE)
    assert has_room()
    sim.workloads.scale(web, 3)
    sim.run(HOUR)
    assert (has_room(), sim.churn_over(HOUR), sim.journal.of(Verb.SET_STATUS, since=sim.clock.now() - HOUR)) == (
        True,
        [],
        [],
    )


@pytest.mark.parametrize("seed", [1, 3, 11])
def test_consolidation_does_not_use_up_a_buffers_room_and_buy_it_again(sim, seed):
    choice = random.Random(seed).choice
    sim.group(cpu=8, memory="64Gi", max_size=50)
    workloads = [sim.deploy(f"w{number}", 8, cpu=choice(["500m", 1, "1500m", 2])) for number in range(6)]
    put(sim, buffer(3, cpu=4))
    sim.start(policies=(CONSOLIDATING,))
    sim.run(5 * MINUTE)
    since = sim.clock.now()
    for each in workloads:
        sim.workloads.scale(each, choice([3, 4, 5]))
    sim.run(8 * MINUTE)
    assert sim.journal.of(Verb.EVICT, since=since)
    assert sim.journal.of(Verb.GROW, since=since) == []


def test_small_pods_fill_other_gaps_before_they_break_up_a_buffers_room(sim):
    sim.group()
    sim.deploy("base", 2, cpu="2100m")
    put(sim, buffer(1, cpu=4))
    sim.start()
    sim.run(5 * MINUTE)
    sim.deploy("small", 6, cpu="500m")
    assert (sim.churn_over(5 * MINUTE), sim.pending(), sim.sizes()) == ([], 0, {"workers": 3})


def test_a_buffers_node_that_starts_first_does_not_collect_a_workload(sim):
    sim.group("quick", Traits(boot_seconds=38), labels={"pool": "spare"}, price=0.3)
    sim.group()
    web = sim.deploy("web", 4, cpu=1)
    put(sim, buffer(1, cpu=4, like={"node_selector": {"pool": "spare"}}))
    sim.run(1)
    sim.start()
    sim.settle()
    assert len({pod.node for pod in sim.workloads.pods(web)}) > 1
