"""Consolidation on a cluster that never rests."""

from dataclasses import replace

import pytest

from tests.support.builders import shape
from tests.support.virtual.restless import Deployment, run_job
from tests.support.virtual.simulated import CONSOLIDATING, HOUR, MINUTE
from trimtab.control.loop_events import RemovalEnded
from trimtab.model.cluster.marks import DELETION_CANDIDATE, RESERVED
from trimtab.model.cluster.nodes import HOSTNAME
from trimtab.model.cluster.objects import Controller
from trimtab.model.cluster.pods import PodRules
from trimtab.model.plan import Cause
from trimtab.model.policy import Consolidation, Policy, Reason
from trimtab.simulation.cloud.traits import Traits
from trimtab.simulation.journal import Verb

pytestmark = pytest.mark.slow

DEFAULT = Policy(consolidation=Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED)
LARGE = {"cpu": 16, "memory": "64Gi"}
MOVABLE = {"rules": PodRules(safe_to_evict="true")}


def evictions(sim, since=0):
    return len(sim.journal.of(Verb.EVICT, since=since))


def full_of_deployments(sim, count, policy, traits=None):
    for zone in "abc":
        sim.group(f"small-{zone}", traits, zone=zone, price=0.2)
        sim.group(f"large-{zone}", traits, zone=zone, price=0.76, **LARGE)
    deployments = [Deployment(sim, f"app{number}", 12, cpu="500m") for number in range(count)]
    sim.start(policies=(policy,))
    sim.settle()
    return deployments


def test_a_release_every_ten_minutes_keeps_its_room_until_the_releases_stop(sim):
    deployments = full_of_deployments(sim, 20, DEFAULT)
    sim.run(15 * MINUTE)
    began, at_rest = sim.clock.now(), sim.plan.cost_before
    for deployment in deployments[:18]:
        deployment.release()
        sim.run(10 * MINUTE)
    assert evictions(sim, began) <= 20
    assert len(sim.journal.of(Verb.GROW, since=began)) == 1
    sim.run(2 * HOUR)
    assert sim.plan.cost_before <= at_rest + 1e-6


def test_a_mistyped_replica_count_that_was_put_right_does_not_stall_the_search(sim):
    sim.group(target=2)
    sim.deploy("web", 2)
    sim.start(policies=(CONSOLIDATING,))
    for replicas in (0, 2**31 - 1, 0):
        sim.store.put(Controller(kind="ReplicaSet", name="typo", replicas=replicas, template=shape("typo", cpu="1")))
        sim.run(5)
    sim.run(2 * MINUTE)
    assert any("recent surges" in kept.message for kept in sim.plan.kept.values())


@pytest.mark.parametrize("pace", [1, 30], ids=["seconds", "minutes"])
def test_releases_are_judged_alike_at_any_time_scale(sim, pace):
    policy = replace(CONSOLIDATING, consolidate_after=20 * pace)
    deployments = full_of_deployments(sim, 4, policy, Traits().ready_after(5 * pace))
    began = sim.clock.now()
    for deployment in 2 * deployments:
        deployment.release()
        sim.run(40 * pace)
    assert (evictions(sim), len(sim.journal.of(Verb.GROW, since=began))) == (0, 1)


def test_a_cut_is_consolidated_at_once_however_young_the_nodes(sim):
    sim.group()
    deployments = [Deployment(sim, f"app{number}", 8) for number in range(4)]
    sim.run(1)
    sim.start(policies=(CONSOLIDATING,))
    sim.settle()
    for deployment in deployments:
        deployment.scale(5)
    sim.run(3 * MINUTE)
    assert sim.sizes() == {"workers": 5}


@pytest.mark.parametrize("min_saving", [0.02, 0])
def test_while_demand_drifts_down_a_small_saving_waits_but_not_for_ever(sim, min_saving):
    sim.group(cpu=8)
    deployments = [Deployment(sim, f"app{number}", 16, cpu="500m") for number in range(8)]
    sim.run(1)
    sim.start(policies=(CONSOLIDATING,), min_saving=min_saving)
    sim.settle()
    for deployment in deployments + deployments[:2]:
        deployment.scale(deployment.replicas - 2)
        sim.run(MINUTE)
    assert bool(evictions(sim)) == (min_saving == 0)
    sim.run(15 * MINUTE)
    assert sim.sizes() == {"workers": 7}


def one_large_node_that_three_small_ones_would_replace(sim, ready_seconds, *, room_elsewhere=True):
    sim.group("small", Traits().ready_after(ready_seconds), target=1, price=0.2)
    sim.group("large", target=1, price=0.8, **LARGE)
    sim.deploy("pinned", cpu="500m" if room_elsewhere else 4, node_selector={HOSTNAME: sim.nodes("small")[0]})
    sim.settle()
    sim.deploy("web", 3, cpu=4)
    sim.settle()


@pytest.mark.parametrize("ready_seconds", [45, 60])
def test_a_cron_job_does_not_take_the_room_of_replacements(sim, ready_seconds):
    one_large_node_that_three_small_ones_would_replace(sim, ready_seconds)
    sim.start(policies=(DEFAULT,))
    for minute in range(20):
        run_job(sim, f"tick-{minute}", seconds=50, cpu="100m", memory="100Mi")
        sim.run(MINUTE)
    assert (sim.sizes(), sim.launched(), sim.marked(RESERVED)) == ({"small": 4}, {"small": 3}, [])


def test_no_replacements_are_bought_that_would_leave_a_cron_job_no_room(sim):
    one_large_node_that_three_small_ones_would_replace(sim, 45, room_elsewhere=False)
    sim.start(policies=(DEFAULT,))
    for minute in range(60):
        run_job(sim, f"tick-{minute}", seconds=20, cpu="100m", memory="100Mi")
        sim.run(MINUTE)
    assert sim.churn() == []


def test_a_job_that_lands_while_replacements_boot_is_waited_for(sim):
    one_large_node_that_three_small_ones_would_replace(sim, 60)
    large = sim.nodes("large")
    sim.start(policies=(DEFAULT,))
    sim.run_until(sim.launched, within=10 * MINUTE)
    assert sim.marked(DELETION_CANDIDATE) == large
    run_job(sim, "report", seconds=3 * MINUTE, cpu=4)
    sim.run(10 * MINUTE)
    assert (sim.sizes(), sim.launched(), evictions(sim)) == ({"small": 4}, {"small": 3}, 3)


def test_a_cron_job_that_always_runs_does_not_keep_the_emptiest_node(sim):
    sim.group(cpu=8, target=3)
    sim.deploy(replicas=9)
    sim.settle()
    sim.start(policies=(DEFAULT,))
    for minute in range(20):
        run_job(sim, f"tick-{minute}", seconds=3 * MINUTE, cpu="100m", memory="100Mi")
        sim.run(MINUTE)
    assert sim.sizes() == {"workers": 2}


def test_a_pool_that_keeps_growing_does_not_stop_consolidation_in_another(sim):
    sim.group("web", target=4, labels={"pool": "web"})
    sim.group("batch", labels={"pool": "batch"})
    sim.deploy("web", 8, node_selector={"pool": "web"})
    sim.settle()
    growing = sim.deploy("batch", 0, cpu=4, node_selector={"pool": "batch"})
    sim.start(policies=(DEFAULT,))
    for replicas in range(1, 6):
        sim.workloads.scale(growing, replicas)
        sim.run(4 * MINUTE)
    assert sim.sizes() == {"web": 2, "batch": 5}


def test_a_step_that_did_no_good_rests_only_its_own_group(sim):
    one_large_node_that_three_small_ones_would_replace(sim, 60)
    sim.start(policies=(DEFAULT,))
    sim.run_until(sim.launched, within=10 * MINUTE)
    sim.deploy("late", cpu=4, node_selector={HOSTNAME: sim.nodes("large")[0]})
    sim.run_until(lambda: any(each.error for each in sim.seen(RemovalEnded)), within=5 * MINUTE)
    sim.restart(after=MINUTE)
    sim.run(10)
    stopped = {name for name, kept in sim.plan.kept.items() if kept.cause is Cause.STOPPED}
    assert stopped == set(sim.nodes("large"))


@pytest.mark.parametrize("steer", [True, False])
def test_a_search_reaches_the_one_node_that_can_be_improved(sim, steer):
    stuck = 400 if steer else 30
    sim.group("stuck", target=stuck, max_size=stuck, labels={"pool": "stuck"})
    sim.group("large", target=1, price=0.21, labels={"pool": "web"})
    sim.group("cheap", price=0.18, labels={"pool": "web"})
    sim.deploy("agent", stuck, cpu="2100m", node_selector={"pool": "stuck"})
    sim.deploy("web", cpu=4, node_selector={"pool": "web"}, workload=MOVABLE)
    sim.settle()
    sim.start(policies=(DEFAULT,), steer=steer)
    sim.run(10 * MINUTE)
    assert sim.sizes() == {"stuck": stuck, "cheap": 1}


def test_new_pods_are_steered_away_from_a_node_that_waits_for_its_job(sim):
    sim.group(cpu=8, target=1)
    web = sim.deploy(replicas=6)
    sim.settle()
    sim.start(policies=(CONSOLIDATING,))
    run_job(sim, "report", seconds=10 * MINUTE, cpu=3)
    sim.run(3 * MINUTE)
    sim.workloads.scale(web, 8)
    sim.run(12 * MINUTE)
    assert [each.removal.reason for each in sim.seen(RemovalEnded)] == [Reason.EMPTY]
    assert (evictions(sim), sim.marked(DELETION_CANDIDATE)) == (0, [])


def test_jobs_that_come_with_a_service_get_nodes_that_empty_together(sim):
    sim.group(cpu=4, memory="8Gi")
    sim.deploy(replicas=4, cpu=2, memory="1Gi")
    run_job(sim, "report", 4, seconds=5 * MINUTE, cpu=2, memory="3Gi")
    sim.run(1)
    sim.start(policies=(replace(CONSOLIDATING, consolidation=Consolidation.WHEN_EMPTY),))
    sim.run(10 * MINUTE)
    assert (sim.launched(), len(sim.nodes())) == ({"workers": 4}, 2)
