"""Removals that go otherwise than planned."""

import math
from dataclasses import replace

import pytest

from tests.support.builders import pod
from tests.support.virtual.simulated import CONSOLIDATING, HOUR, MINUTE
from trimtab.control.disruption.removing import Phase
from trimtab.control.loop_events import RemovalEnded
from trimtab.model.cluster.marks import REMOVAL, SCALE_DOWN_DISABLED, TO_BE_DELETED, is_drained
from trimtab.model.cluster.nodes import HOSTNAME, Taint
from trimtab.model.cluster.pods import Owner, PodRules, Spread
from trimtab.model.cluster.selectors import Selector
from trimtab.model.plan import Cause
from trimtab.model.policy import Budget, NodeCount, Policy, Reason
from trimtab.simulation.cloud.traits import Traits
from trimtab.simulation.journal import Verb

PAUSED = "trimtab.dev/paused"


def spread_out(sim, nodes=3, replicas=None, **fields):
    """The scheduler puts a small replica on each node."""
    sim.group(target=nodes)
    workload = sim.deploy(replicas=replicas or nodes, cpu="800m", **fields)
    sim.settle()
    return workload


def test_underused_nodes_go_after_their_wait_and_the_rest_is_left_unmarked(sim):
    spread_out(sim)
    sim.protect()
    sim.start()
    assert sim.churn_over(9 * MINUTE) == []
    sim.run(HOUR)
    assert (sim.sizes(), sim.launched(), sim.all_running()) == ({"workers": 2}, {}, True)
    assert sim.marked() == sim.cordoned() == []


@pytest.mark.parametrize("opt_out", [{"safe_to_evict": "false"}, {"do_not_disrupt": math.inf}])
def test_pitfall_9_a_pod_that_binds_unseen_just_before_the_taint_saves_its_node(sim, opt_out):
    sim.group(target=1)
    (node,) = sim.nodes()
    job = pod("job-0", node=node, owner=Owner("Job", "job"), **opt_out)

    def sneak_in(write):
        if write.verb is Verb.EDIT_NODE and REMOVAL in write.detail.annotations and not sim.store.current(job):
            sim.api.freeze_watch(20)
            sim.store.put(job)

    sim.journal.listeners.append(sneak_in)
    sim.start()
    sim.run(HOUR)
    assert sim.store.current(job) == job
    assert sim.churn() == sim.marked() == sim.cordoned() == []
    assert ["job-0" in ended.error for ended in sim.seen(RemovalEnded)] == [True]
    assert sim.seen(RemovalEnded)[0].phase is Phase.VALIDATING


@pytest.mark.parametrize("policies", [(), (CONSOLIDATING,)], ids=["thresholds", "consolidation"])
@pytest.mark.parametrize("honor", [False, True])
def test_pitfall_10_a_hard_hostname_spread_never_makes_it_alternate(sim, honor, policies):
    spread_out(sim, spread=(Spread(HOSTNAME, Selector.of({"app": "web"}), honor_taints=honor),))
    sim.start(policies=policies)
    sim.run(HOUR)
    assert sim.churn_over(2 * HOUR) == []
    assert (sim.launched(), sim.all_running()) == ({}, True)
    assert len(sim.nodes()) <= (2 if honor else 3)


def test_pitfall_11_a_pod_under_two_budgets_keeps_its_node_untouched_while_others_go(sim):
    sim.group(target=3)
    first, second, third = sim.nodes()
    for app in ("db", "web", "big"):
        sim.deploy(app, cpu="100m")
    sim.store.put(pod("db-0", node=first, cpu="100m"))
    sim.store.put(pod("web-0", node=second, cpu="100m"))
    sim.store.put(pod("big-0", node=third, cpu=3))
    sim.protect("db", name="by-team")
    sim.protect("db", name="by-chart")
    sim.start()
    sim.run(HOUR)
    assert sim.nodes() == [first, third]
    assert "by-team" in sim.plan.kept[first].message
    assert "by-chart" in sim.plan.kept[first].message
    assert not [w for w in sim.journal.of(Verb.EDIT_NODE) if w.subject == first and REMOVAL in w.detail.annotations]


def test_a_pod_that_the_model_does_not_understand_keeps_its_node(sim):
    spread_out(sim, unmodelled="has DRA resource claims")
    sim.start(policies=(CONSOLIDATING,))
    assert sim.churn_over(HOUR) == []
    assert {kept.cause for kept in sim.plan.kept.values()} == {Cause.UNMODELLED}


MOMENTS = {
    "after the taint": lambda sim: sim.marked(TO_BE_DELETED),
    "during the drain": lambda sim: sim.journal.of(Verb.EVICT),
    "after the call to remove": lambda sim: sim.journal.of(Verb.REMOVE),
}


@pytest.mark.parametrize("wanted", [False, True], ids=["still unneeded", "needed again"])
@pytest.mark.parametrize("moment", MOMENTS.values(), ids=MOMENTS)
def test_the_next_leader_finishes_or_undoes_a_removal_and_leaves_an_operators_marks(sim, moment, wanted):
    web = spread_out(sim, workload={"shutdown_seconds": 20})
    by_hand = sim.nodes()[0]
    sim.store.put(pod("debug-0", node=by_hand, owner=None, cpu="10m"))
    sim.store.update_node(by_hand, taints=(Taint("example.com/repair"),))
    sim.safety.cordon_by_hand(by_hand)
    sim.start()
    sim.run_until(lambda: moment(sim), within=20 * MINUTE, step=0.5)
    sim.workloads.scale(web, 9 if wanted else 3)
    sim.restart()
    sim.run(HOUR)
    assert (sim.marked(), sim.cordoned(), sim.all_running()) == ([], [by_hand], True)
    assert len(sim.nodes()) == sim.cloud["workers"].target == (3 if wanted else 2)


def test_a_drained_node_that_cluster_autoscaler_put_back_into_service_is_not_taken_for_drained(sim):
    sim.group(target=1)
    (name,) = sim.nodes()
    sim.store.update_node(name, annotations={REMOVAL: '{"version":1,"cordoned":true,"drained":true}'})
    sim.start()
    sim.run(5 * MINUTE)
    assert (sim.nodes(), sim.marked()) == ([name], [])


def test_sigterm_undoes_a_drain(sim):
    spread_out(sim, workload={"shutdown_seconds": 25})
    sim.start()
    sim.run_until(lambda: sim.journal.of(Verb.EVICT), within=20 * MINUTE)
    sim.process.terminate()
    sim.run_until(lambda: not sim.process.running, within=10)
    assert sim.marked() == sim.cordoned() == sim.journal.of(Verb.REMOVE) == []


def test_a_leader_that_loses_its_lease_in_a_drain_stops_there(sim):
    spread_out(sim)
    sim.start()
    sim.run_until(lambda: sim.marked(TO_BE_DELETED), within=20 * MINUTE)
    sim.process.lose_lease()
    assert sim.churn_over(HOUR) == []
    assert not sim.process.running


def test_nothing_is_removed_on_a_stale_cache(sim):
    spread_out(sim)
    sim.start()
    sim.run(MINUTE)
    sim.api.freeze_watch(HOUR)
    assert sim.churn_over(HOUR - 1) == []
    sim.run_until(lambda: len(sim.nodes()) == 2, within=HOUR)


@pytest.mark.parametrize("fault", ["lose_replies", "hang"])
def test_a_node_takes_no_pods_while_its_removal_may_still_land(sim, fault):
    sim.group(target=1)
    sim.traits["workers"].termination_seconds = 10 * MINUTE
    (doomed,) = sim.nodes()
    link = sim.cloud.links["workers"]
    armed = [getattr(link, fault)]
    sim.journal.listeners.append(lambda write: write.verb is Verb.REMOVE and armed and armed.pop()(5 * MINUTE))
    sim.start()
    sim.run_until(lambda: not armed, within=30 * MINUTE)
    sim.deploy()
    sim.run(30 * MINUTE)
    assert doomed not in sim.nodes()
    assert sim.all_running()


def test_a_slow_drain_does_not_delay_a_scale_up(sim):
    spread_out(sim, workload={"shutdown_seconds": 500, "rules": PodRules(grace_seconds=500)})
    sim.start()
    sim.run_until(lambda: sim.journal.of(Verb.EVICT), within=20 * MINUTE)
    sim.deploy("urgent", cpu=4)
    sim.settle(within=90)
    assert sim.journal.of(Verb.REMOVE) == []


def test_a_slow_drain_does_not_stop_other_savings(sim):
    spread_out(sim, workload={"shutdown_seconds": 590, "rules": PodRules(grace_seconds=600)})
    sim.start(policies=(CONSOLIDATING,))
    sim.run_until(lambda: sim.journal.of(Verb.EVICT), within=10 * MINUTE)
    sim.group("dear", cpu=8, price=1, target=1)
    sim.deploy("large", cpu=6)
    sim.settle()
    sim.group("cheap", cpu=8)
    sim.run(7 * MINUTE)
    assert sim.sizes() == {"workers": 3, "cheap": 1}


def test_the_pause_switch_stops_removals_but_not_scale_up(sim):
    spread_out(sim)
    sim.api.lease_annotations[PAUSED] = "true"
    sim.start(policies=(replace(CONSOLIDATING, expire_after=10 * MINUTE),))
    sim.cloud.drift("workers", "a new image")
    urgent = sim.deploy("urgent", cpu=4)
    assert [write.verb for write in sim.churn_over(HOUR)] == [Verb.GROW]
    assert sim.all_running()
    sim.workloads.scale(urgent, 0)
    del sim.api.lease_annotations[PAUSED]
    sim.run_until(lambda: sim.journal.of(Verb.REMOVE), within=5 * MINUTE)


def test_pausing_stops_a_drain_that_has_begun(sim):
    spread_out(sim, nodes=3, replicas=6, workload={"startup_seconds": 40})
    sim.protect()
    sim.start()
    sim.run_until(lambda: sim.journal.of(Verb.EVICT), within=20 * MINUTE)
    sim.api.lease_annotations[PAUSED] = "true"
    sim.run(15)
    assert sim.churn_over(HOUR) == sim.marked() == sim.cordoned() == []
    assert len(sim.nodes()) == 3


def disable_scale_down(sim, name):
    sim.store.update_node(name, annotations={**sim.store.node(name).annotations, SCALE_DOWN_DISABLED: "true"})


@pytest.mark.parametrize("policies", [(), (CONSOLIDATING,)], ids=["unsteered", "steered"])
def test_annotating_a_node_stops_its_drain(sim, policies):
    spread_out(sim, nodes=3, replicas=6, workload={"startup_seconds": 40})
    sim.protect()
    sim.start(policies=policies)
    sim.run_until(lambda: sim.journal.of(Verb.EVICT), within=20 * MINUTE)
    (name,) = sim.marked(TO_BE_DELETED)
    disable_scale_down(sim, name)
    sim.run(5)
    assert sim.churn_over(20) == []
    sim.run(HOUR)
    assert (name in sim.nodes(), sim.marked(), sim.cordoned()) == (True, [], [])


def test_a_drained_node_that_may_no_longer_go_is_put_back_once_no_call_can_still_land(sim):
    sim.group(target=1)
    (name,) = sim.nodes()

    def kill_before_the_call(write):
        if write.verb is Verb.EDIT_NODE and is_drained(write.detail) and write.process == 1:
            sim.clock.after(0, sim.process.kill)

    sim.journal.listeners.append(kill_before_the_call)
    sim.start()
    sim.run_until(lambda: not sim.process.running, within=HOUR)
    disable_scale_down(sim, name)
    sim.start()
    sim.run(10 * MINUTE)
    assert sim.cordoned() == [name]
    sim.run(10 * MINUTE)
    assert (sim.nodes(), sim.marked(), sim.cordoned(), sim.churn()) == ([name], [], [], [])


def full(sim, nodes=4, **fields):
    sim.group(target=nodes)
    sim.deploy(replicas=nodes * 4, **fields)
    sim.settle()
    return set(sim.nodes())


def removal_reasons(sim):
    return [ended.removal.reason for ended in sim.seen(RemovalEnded) if not ended.error]


def watch_waits(sim):
    """The longest that a pod has waited for a node, kept up to date."""
    waits = [0]
    sim.clock.every(5, lambda: waits.extend(sim.clock.now() - p.created for p in sim.store.view().unbound.values()))
    return lambda: max(waits)


def test_drifted_nodes_are_replaced_one_at_a_time_with_the_replacement_first(sim):
    old = full(sim)
    longest_wait = watch_waits(sim)
    sim.cloud.drift("workers", "a new image")
    sim.start(policies=(Policy(budgets=(Budget(nodes=NodeCount(1)),)),))
    sim.run(HOUR)
    assert (len(sim.nodes()), old & set(sim.nodes()), sim.launched()) == (4, set(), {"workers": 4})
    assert [write.verb for write in sim.churn()] == [Verb.GROW, *[Verb.EVICT] * 4, Verb.REMOVE] * 4
    assert removal_reasons(sim) == [Reason.DRIFTED] * 4
    assert longest_wait() < 20


@pytest.mark.parametrize(
    ("policies", "group"),
    [((), {}), ((Policy(),), {"rollout": "its MachineDeployment is rolling"}), ((Policy(),), {"cannot_shrink": "no"})],
    ids=["no policy", "the platform's own rollout", "a group that cannot shrink"],
)
def test_drift_is_left_alone(sim, policies, group):
    sim.group(target=2, **group)
    sim.deploy(replicas=8)
    sim.cloud.drift("workers", "a new image")
    sim.start(policies=policies)
    assert sim.churn_over(HOUR) == []


def test_old_nodes_roll_while_drift_is_frozen(sim):
    old = full(sim, nodes=2)
    sim.cloud.drift("workers", "a new image")
    frozen = Budget(nodes=NodeCount(0), reasons=frozenset({Reason.DRIFTED}))
    sim.start(policies=(Policy(expire_after=2 * HOUR, budgets=(Budget(nodes=NodeCount(1)), frozen)),))
    assert sim.churn_over(2 * HOUR - MINUTE) == []
    sim.run(30 * MINUTE)
    assert (len(sim.nodes()), old & set(sim.nodes())) == (2, set())
    assert removal_reasons(sim) == [Reason.EXPIRED] * 2


@pytest.mark.parametrize("grace", [None, 20 * MINUTE])
def test_only_a_termination_grace_period_overrides_a_pod_budget(sim, grace):
    old = full(sim, nodes=1)
    sim.protect(unavailable=0)
    sim.cloud.drift("workers", "a new image")
    sim.start(policies=(Policy(termination_grace_period=grace),))
    sim.run(19 * MINUTE)
    assert sim.journal.of(Verb.DELETE_POD) == []
    sim.run(10 * MINUTE)
    assert len(sim.journal.of(Verb.DELETE_POD)) == (4 if grace else 0)
    assert (set(sim.nodes()) == old) == (grace is None)
    assert sim.all_running()


def test_annotating_a_node_saves_its_pods_from_the_termination_grace_period(sim):
    (old,) = full(sim, nodes=1)
    sim.protect(unavailable=0)
    sim.cloud.drift("workers", "a new image")
    sim.start(policies=(Policy(termination_grace_period=20 * MINUTE),))
    sim.run(10 * MINUTE)
    assert sim.marked(TO_BE_DELETED) == [old]
    disable_scale_down(sim, old)
    sim.run(HOUR)
    assert (sim.journal.of(Verb.DELETE_POD), sim.nodes(), sim.marked()) == ([], [old], [])


def go_unready(sim):
    for name in sim.nodes()[-2:]:
        sim.machines.set_ready(name, False)


MEANWHILE = {
    "nothing": ((), lambda sim: None, 3),
    "a window opens": ((Budget(nodes=NodeCount(1), schedule="22 * * * *", duration=1800),), lambda sim: None, 1),
    "other nodes go unready": ((), go_unready, 1),
    "the group is paused": ((), lambda sim: sim.cloud._put(replace(sim.cloud["workers"], cannot_shrink="paused")), 0),
}


@pytest.mark.parametrize(("budgets", "change", "expected"), MEANWHILE.values(), ids=MEANWHILE)
def test_what_happens_while_replacements_boot_limits_the_drains(sim, budgets, change, expected):
    full(sim, nodes=6)
    sim.run(20 * MINUTE - (sim.clock.now() - sim.clock.start))
    sim.traits["workers"].boot_seconds = 4 * MINUTE
    sim.cloud.drift("workers", "a new image")
    sim.start(policies=(Policy(budgets=(Budget(nodes=NodeCount(3)), *budgets)),))
    sim.run(MINUTE)
    assert sim.cloud["workers"].target == 9
    change(sim)
    sim.run_until(lambda: sim.seen(RemovalEnded), within=10 * MINUTE)
    sim.run(10)
    assert len({write.detail.node for write in sim.journal.of(Verb.EVICT)}) == expected


def test_a_rate_survives_restarts(sim):
    sim.group(target=10)
    sim.start(policies=(replace(CONSOLIDATING, budgets=(Budget(nodes=NodeCount(2), per=HOUR),)),))
    for _ in range(5):
        sim.run(10 * MINUTE)
        sim.restart()
    assert len(sim.nodes()) == 8
    sim.run(20 * MINUTE)
    assert len(sim.nodes()) == 6


def test_consolidation_swaps_many_for_few_and_moves_each_pod_once(sim):
    sim.group("small", target=8, price=0.2)
    sim.group("large", cpu=16, memory="64Gi", price=0.5)
    sim.deploy(replicas=32)
    sim.settle()
    sim.start(policies=(CONSOLIDATING,))
    sim.run(20 * MINUTE)
    assert (sim.sizes(), sim.launched(), sim.all_running()) == ({"large": 2}, {"large": 2}, True)
    assert len(sim.journal.of(Verb.EVICT)) == 32
    assert sim.churn_over(HOUR) == sim.marked() == []


def test_no_replacement_is_bought_just_before_a_freeze(sim):
    sim.group("large", cpu=16, price=0.8, target=1)
    sim.deploy()
    sim.settle()
    sim.group("small", Traits(boot_seconds=2 * MINUTE), price=0.2)
    sim.run(9 * MINUTE - (sim.clock.now() - sim.clock.start))
    freeze = Budget(nodes=NodeCount(0), schedule="11 * * * *", duration=20 * MINUTE)
    sim.start(policies=(replace(CONSOLIDATING, budgets=(freeze,)),))
    sim.run(HOUR)
    assert (sim.launched(), sim.sizes()) == ({"small": 1}, {"small": 1})
