"""Start before stopping, on the virtual clock. The safety rules fail any test in which a saving causes an outage."""

import math
from dataclasses import replace

import pytest
from msgspec import structs

from tests.support.builders import pod
from tests.support.virtual.simulated import CONSOLIDATING, EVERYTHING, HOUR, MINUTE
from trimtab.control.context import PAUSE
from trimtab.control.loop_events import RemovalEnded
from trimtab.model.cluster.nodes import HOSTNAME, ZONE
from trimtab.model.cluster.objects import Deployment
from trimtab.model.cluster.pods import Owner, PodTerm, Spread
from trimtab.model.cluster.selectors import Selector
from trimtab.model.plan import Cause
from trimtab.model.policy import NodeCount, Policy
from trimtab.simulation.cluster.budgets import PodBudget
from trimtab.simulation.journal import Verb

RECREATE = Deployment(name="", no_surge="its strategy is Recreate")
QUICK = {"scale_down_unneeded_time": MINUTE, "max_drain_parallelism": 5}
BOTH_WAYS = pytest.mark.parametrize("policies", [(), (CONSOLIDATING,)], ids=["scale-down", "consolidation"])


def place(sim, app, nodes, *, kind="ReplicaSet", cpu="100m", workload=None, near=None, **fields):
    """A workload with a ready pod on each of the nodes. They must be `near` an app, by a topology key."""
    affinity = (PodTerm(near[1], Selector.of({"app": near[0]}), ("default",)),) if near else ()
    made = sim.deploy(app, len(nodes), cpu=cpu, affinity=affinity, workload={"kind": kind, **(workload or {})})
    for number, node in enumerate(nodes):
        sim.store.put(pod(f"{app}-{number}", node=node, cpu=cpu, owner=Owner(kind, app), affinity=affinity, **fields))
    return made


def spread_thin(sim, replicas=1, *, kind="ReplicaSet", **workload):
    """Each replica of `app` has a node to itself. Beside them is a node that must stay."""
    sim.group(target=replicas + 1)
    busy, *idle = sim.nodes()
    place(sim, "base", [busy], cpu="2100m", safe_to_evict="false")
    return place(sim, "app", idle, kind=kind, workload={"startup_seconds": 40} | workload)


def add_full_node(sim):
    """For a second replica, which no saving may bring together with the first."""
    sim.group("full", target=1)
    place(sim, "filler", sim.nodes("full"), cpu="3900m", safe_to_evict="false")
    return sim.nodes("full")[0]


def start_a_surge(sim, **workload):
    app = spread_thin(sim, **workload)
    sim.start(**QUICK)
    sim.run_until(sim.surging, within=HOUR, step=0.5)
    return app


def names(sim, workload):
    return [each.name for each in sim.workloads.pods(workload)]


def failures(sim):
    return [event.error for event in sim.seen(RemovalEnded) if event.error]


@BOTH_WAYS
@pytest.mark.parametrize("min_ready", [0, 150])
def test_a_single_replica_is_evicted_once_its_replacement_is_available(sim, policies, min_ready):
    app = spread_thin(sim, deployment=Deployment(name="", min_ready_seconds=min_ready))
    sim.start(policies=policies, **QUICK)
    sim.run(HOUR)
    [replacement], [eviction] = sim.workloads.pods(app), sim.journal.of(Verb.EVICT)
    assert min_ready <= eviction.at - replacement.ready_since < min_ready + 5
    assert (len(sim.nodes()), sim.launched(), sim.surging(), failures(sim)) == (1, {}, [], [])


def test_a_surge_meets_a_budget_that_no_eviction_could(sim):
    spread_thin(sim)
    sim.budgets.add(PodBudget(name="app", selector=Selector.of({"app": "app"}), min_available=NodeCount(1)))
    sim.start(policies=(CONSOLIDATING,))
    sim.run(4 * MINUTE)
    assert (len(sim.journal.of(Verb.REMOVE)), sim.all_running(), failures(sim)) == (1, True, [])


@pytest.mark.parametrize("kind", ["ReplicaSet", "StatefulSet"])
def test_of_replicas_on_nodes_that_drain_at_once_the_last_waits_for_another(sim, kind):
    spread_thin(sim, 3, kind=kind)
    sim.group("roomy", target=1)
    place(sim, "more", sim.nodes("roomy"), cpu="2100m", safe_to_evict="false")
    sim.start(**QUICK)
    sim.run_until(lambda: len(sim.marked()) == 3, within=HOUR)
    sim.run(HOUR)
    first, second, last = (write.at for write in sim.journal.of(Verb.EVICT))
    assert second - first < 1 < 40 < last - first
    assert (len(sim.nodes()), sim.all_running(), failures(sim)) == (2, True, [])


@pytest.mark.parametrize(("startup", "least"), [(5 * MINUTE, 1), (math.inf, 0)], ids=["slow", "never ready"])
def test_drift_too_leaves_a_stateful_set_one_replica_but_does_not_wait_for_ever(sim, startup, least):
    sim.group(target=3)
    old = sim.nodes()
    app = place(sim, "app", old, kind="StatefulSet", workload={"startup_seconds": startup})
    sim.cloud.drift("workers", "a new image")
    sim.start(policies=(Policy(),))
    ready = set()
    for _ in range(120):
        sim.run(10)
        ready.add(sum(each.ready for each in sim.workloads.pods(app)))
    assert (min(ready), set(old) & set(sim.nodes()), failures(sim)) == (least, set(), [])


@BOTH_WAYS
@pytest.mark.parametrize(("key", "replicas"), [(HOSTNAME, 2), (ZONE, 1), (ZONE, 2)])
def test_no_saving_is_tried_that_replicas_could_only_make_all_at_once(sim, policies, key, replicas):
    for name, zone, target in (("busy", "a", 2), ("idle", "b", 1)):
        sim.group(name, target=target, zone=zone)
    place(sim, "base", sim.nodes("busy"), cpu="2100m", safe_to_evict="false")
    place(sim, "app", sim.nodes("idle") * replicas, near=("app", key))
    sim.start(policies=policies, **QUICK)
    assert sim.churn_over(20 * MINUTE) == []


def test_drift_moves_replicas_that_must_share_a_node_together(sim):
    sim.group(target=1)
    place(sim, "app", sim.nodes() * 2, near=("app", HOSTNAME))
    sim.cloud.drift("workers", "a new image")
    sim.start(policies=(Policy(),))
    sim.run(5 * MINUTE)
    assert (len(sim.journal.of(Verb.REMOVE)), sim.all_running(), failures(sim)) == (1, True, [])


def test_a_pod_that_a_replacement_must_be_near_does_not_wait_for_the_surge(sim):
    sim.group(target=2)
    busy, idle = sim.nodes()
    place(sim, "base", [busy], cpu="2100m", safe_to_evict="false")
    place(sim, "cache", [idle, add_full_node(sim)])
    place(sim, "app", [idle], near=("cache", HOSTNAME))
    sim.start(**QUICK)
    sim.run(10 * MINUTE)
    assert (sim.nodes("workers"), sim.all_running(), failures(sim)) == ([busy], True, [])


def test_a_replacement_that_never_gets_ready_is_undone_and_tried_ever_more_rarely(sim):
    app = start_a_surge(sim, startup_seconds=math.inf)
    sim.run(11 * MINUTE)
    assert "no other came within 10m" in failures(sim)[0]
    assert (names(sim, app), sim.surging(), sim.marked(), len(sim.nodes())) == (["app-0"], [], [], 2)
    sim.run(3 * HOUR)
    assert 2 <= len(sim.journal.of(Verb.SURGE)) <= 6
    assert sim.journal.of(Verb.EVICT) == []


def test_no_neighbour_is_evicted_for_a_surge_that_fails(sim):
    spread_thin(sim, startup_seconds=math.inf)
    place(sim, "web", [sim.nodes()[1], add_full_node(sim)])
    sim.start(**QUICK)
    sim.run_until(lambda: failures(sim), within=HOUR)
    assert sim.journal.of(Verb.EVICT) == []


@pytest.mark.parametrize("ready", [False, True], ids=["starting", "ready"])
@pytest.mark.parametrize("end", ["kill", "terminate", "pause"])
def test_a_surge_that_is_cut_short_leaves_one_pod_of_the_replica_set(sim, end, ready):
    app = start_a_surge(sim, deployment=Deployment(name="", min_ready_seconds=MINUTE))
    sim.run(50 if ready else 5)
    if end == "pause":
        sim.api.lease_annotations[PAUSE] = "true"
    elif end == "kill":
        sim.restart()
    else:
        sim.process.terminate()
    sim.run(10)
    assert [each.name for each in sim.store.view().replicas["ReplicaSet default/app"]] == names(sim, app) == ["app-0"]
    assert (sim.surging(), sim.marked()) == ([], [])


def test_a_deployment_that_is_scaled_to_zero_in_mid_surge_loses_the_pod_at_once(sim):
    sim.workloads.scale(start_a_surge(sim), 0)
    sim.run(10)
    assert "ReplicaSet default/app" not in sim.store.view().replicas


def test_a_change_to_recreate_in_mid_surge_undoes_it(sim):
    app = start_a_surge(sim)
    sim.store.put(structs.replace(RECREATE, name="app"))
    sim.run(10)
    assert (names(sim, app), sim.surging(), len(sim.nodes())) == (["app-0"], [], 2)


def test_without_the_right_the_node_is_kept_untouched_until_it_is_granted(sim):
    spread_thin(sim)
    sim.api.surge_denied = "trimtab lacks a rule"
    sim.start(**QUICK)
    sim.run(HOUR)
    kept = sim.plan.kept[sim.nodes()[1]]
    assert (kept.cause, "lacks a rule" in kept.message, sim.journal.of(Verb.EDIT_NODE)) == (
        Cause.LAST_REPLICA,
        True,
        [],
    )
    sim.api.surge_denied = None
    sim.run(15 * MINUTE)
    assert len(sim.nodes()) == 1


@pytest.mark.parametrize(("workload", "surges"), [({}, 1), ({"deployment": RECREATE}, 0), ({"kind": "Job"}, 0)])
def test_drift_surges_where_it_can_and_evicts_otherwise(sim, workload, surges):
    sim.group(target=1)
    old = sim.nodes()
    sim.deploy("app", workload=workload)
    sim.cloud.drift("workers", "a new image")
    sim.start(policies=(Policy(budgets=EVERYTHING),))
    sim.run(HOUR)
    assert (len(sim.journal.of(Verb.SURGE)), len(sim.journal.of(Verb.EVICT))) == (surges, 1)
    assert sim.all_running()
    assert sim.nodes() != old


def test_a_surge_that_makes_no_pod_keeps_the_node_from_a_saving_but_not_from_expiry(sim, monkeypatch):
    app = spread_thin(sim)
    create = sim.workloads._create
    # A quota of one pod.
    monkeypatch.setattr(sim.workloads, "_create", lambda *args: sim.surging() or create(*args))
    sim.start(**QUICK)
    sim.run_until(lambda: failures(sim), within=6 * MINUTE)
    sim.run(5)
    assert "ResourceQuota" in failures(sim)[0]
    assert names(sim, app) == ["app-0"]
    sim.process.settings = replace(sim.settings, policies=(Policy(expire_after=1, budgets=EVERYTHING),))
    sim.run_until(lambda: sim.journal.of(Verb.EVICT), within=HOUR)
    assert [write.verb for write in sim.journal.of(Verb.UNDO_SURGE, Verb.EVICT)[-2:]] == [Verb.UNDO_SURGE, Verb.EVICT]


def test_drift_evicts_a_pod_whose_spread_constraint_leaves_no_place_for_a_second(sim):
    sim.group(target=1, zone="a")
    sim.group("full", target=1, zone="b", max_size=1)
    place(sim, "filler", sim.nodes("full"), cpu="4", safe_to_evict="false")
    old = sim.nodes("workers")
    sim.deploy("app", spread=(Spread(ZONE, Selector.of({"app": "app"})),))
    sim.cloud.drift("workers", "a new image")
    sim.start(policies=(Policy(budgets=EVERYTHING),))
    sim.run(HOUR)
    assert [write.verb for write in sim.journal.of(Verb.SURGE, Verb.EVICT)] == [Verb.SURGE, Verb.EVICT]
    assert sim.all_running()
    assert sim.nodes("workers") != old


def test_a_replica_that_the_cache_still_shows_is_not_relied_on(sim):
    app = spread_thin(sim, deployment=RECREATE)
    sim.workloads.scale(app, 2)
    twin = pod("app-1", node=add_full_node(sim), cpu="100m")
    sim.store.put(twin)
    sim.start(**QUICK)
    sim.run_until(sim.marked, within=HOUR, step=0.5)
    sim.api.freeze_watch(25)
    sim.store.update_pod(twin, ready=False)
    sim.run(HOUR)
    assert sim.journal.of(Verb.EVICT) == []
    assert "no other came" in failures(sim)[0]


@BOTH_WAYS
def test_a_node_goes_when_its_job_has_finished(sim, policies):
    job = spread_thin(sim, kind="Job")
    sim.start(policies=policies, **QUICK)
    sim.run(HOUR)
    assert (sim.plan.kept[sim.nodes()[1]].cause, sim.churn()) == (Cause.RUNNING_JOB, [])
    sim.workloads.scale(job, 0)
    sim.run(15 * MINUTE)
    assert len(sim.nodes()) == 1


def test_a_job_that_takes_back_its_consent_in_mid_drain_is_not_evicted(sim):
    sim.group(target=2)
    busy, idle = sim.nodes()
    place(sim, "base", [busy], cpu="2100m")
    job = place(sim, "report", [idle], kind="Job", safe_to_evict="true")
    place(sim, "app", [idle], workload={"startup_seconds": 40, "deployment": Deployment(name="")})
    sim.start(**QUICK)
    sim.run_until(sim.surging, within=HOUR)
    [running] = sim.workloads.pods(job)
    sim.store.update_pod(running, rules=structs.replace(running.rules, safe_to_evict=None))
    sim.run(HOUR)
    assert (names(sim, job), len(sim.nodes()), sim.surging()) == (["report-0"], 2, [])
    assert "start its work again" in failures(sim)[0]


def test_by_cluster_autoscalers_rules_a_single_replica_is_just_evicted(sim):
    spread_thin(sim)
    sim.start(protect_workloads=False, **QUICK)
    sim.run(HOUR)
    assert [write.verb for write in sim.churn()] == [Verb.EVICT, Verb.REMOVE]
