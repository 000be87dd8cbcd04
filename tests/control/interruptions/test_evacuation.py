"""Interruptions, through the real loop on the virtual clock."""

from dataclasses import replace

import pytest

from tests.support.builders import pod
from tests.support.virtual.reclaims import CHANNELS, DOOMED, WARNING, Reclaiming
from tests.support.virtual.simulated import MINUTE
from trimtab.control.context import PAUSE
from trimtab.control.loop_events import Evacuated, EvictionForced, MessageIgnored, NoticeSeen, RemovalEnded, ScaledUp
from trimtab.control.state.store import read_state
from trimtab.model.cluster.marks import DO_NOT_DISRUPT, NOTICES
from trimtab.model.cluster.pods import PodRules
from trimtab.model.frozen import FrozenMap
from trimtab.model.notices import NoticeKind
from trimtab.model.policy import Budget, NodeCount, Policy, Reason
from trimtab.simulation.cloud.traits import Traits
from trimtab.simulation.journal import Verb

FROZEN = Policy(budgets=(Budget(nodes=NodeCount(0)),))


@pytest.fixture
def sim():
    with Reclaiming() as sim:
        yield sim


def start(sim, *, replicas=8, target=2, boot=40, spot=None, workload=None, **settings):
    """Full nodes in the group `spot`, and a dearer group beside it. Returns one of the nodes."""
    sim.group("spot", Traits(boot_seconds=boot), price=0.1, target=target, **(spot or {}))
    sim.group("other", Traits(boot_seconds=boot), price=0.2)
    sim.deploy("web", replicas, workload=workload)
    sim.settle()
    sim.start(**settings)
    sim.run(30)
    return sim.nodes()[0]


def times(sim, verb, since):
    return [write.at - since for write in sim.journal.of(verb, since=since)]


@pytest.mark.parametrize("channel", CHANNELS)
def test_a_node_is_replaced_once_in_another_pool_whatever_would_delay_a_removal(sim, channel):
    node = start(sim, policies=(FROZEN,), scale_down_enabled=False)
    sim.api.lease_annotations[PAUSE] = "true"
    sim.store.update_node(node, annotations=FrozenMap({DO_NOT_DISRUPT: "true"}))
    began = sim.clock.now()
    sim.reclaim(node, channel)
    sim.run(2)
    assert [(up.group, up.reason) for up in sim.seen(ScaledUp)] == [("other", "Interrupted")]
    assert sim.cordoned() == [node]
    sim.run(5 * MINUTE)
    assert (sim.launched(), sim.sizes(), sim.killed) == ({"other": 1}, {"spot": 1, "other": 1}, [])
    assert sim.all_running()
    # The pods served until the replacement was ready.
    assert min(times(sim, Verb.EVICT, began)) > 50
    assert [(end.removal.reason, end.error) for end in sim.seen(RemovalEnded)] == [(Reason.INTERRUPTED, None)]
    assert [(each.group, each.zone) for each in read_state(sim.api.lease_annotations).reclaims] == [("spot", "a")]
    assert not sim.queue.messages


def test_pods_that_have_room_go_at_once_and_nothing_is_bought(sim):
    sim.reclaim(start(sim, replicas=6, target=3))
    sim.run(15)
    assert sim.cloud["spot"].target == 2
    sim.run(5 * MINUTE)
    assert (sim.launched(), sim.killed, sim.outages) == ({}, [], [])


def test_a_last_replica_serves_until_its_replacement_does(sim):
    sim.reclaim(start(sim, replicas=1, target=1, boot=20))
    sim.run(5 * MINUTE)
    assert (sim.launched(), sim.killed, sim.outages, sim.surging()) == ({"other": 1}, [], [], [])


def test_with_a_slow_replacement_pods_stop_and_the_instance_goes_back_in_time(sim):
    node, began = start(sim, boot=300), sim.clock.now()
    sim.reclaim(node)
    sim.run(10 * MINUTE)
    assert all(69 < at < 73 for at in times(sim, Verb.EVICT, began))
    assert (sim.launched(), sim.killed, sim.all_running()) == ({"other": 1}, [], True)


def test_a_disruption_budget_is_honoured_until_the_pods_need_their_grace(sim):
    sim.protect(unavailable=0)
    node, began = start(sim, replicas=6, target=3), sim.clock.now()
    sim.reclaim(node)
    sim.run(5 * MINUTE)
    assert [69 < at < 73 for at in times(sim, Verb.DELETE_POD, began)] == [True, True]
    assert (len(sim.seen(EvictionForced)), sim.launched(), sim.killed) == (2, {}, [])


def test_with_no_deadline_a_disruption_budget_is_never_overridden_and_a_lifted_taint_ends_the_drain(sim):
    sim.protect(unavailable=0)
    node = start(sim, replicas=4, interruption_taint=(replace(DOOMED, seconds=None),))
    sim.taint(node, DOOMED.taint)
    sim.run(8 * MINUTE)
    assert (len(sim.pods_on(node)), sim.cordoned()) == (2, [node])
    sim.store.update_node(node, taints=tuple(t for t in sim.store.node(node).taints if t.key != DOOMED.taint))
    sim.run(MINUTE)
    assert (sim.cordoned(), sim.marked(), sim.journal.of(Verb.REMOVE, Verb.DELETE_POD)) == ([], [], [])


def test_a_pod_that_opts_out_runs_until_its_last_call(sim):
    node, began = start(sim, replicas=4, workload={"rules": PodRules(safe_to_evict="false")}), sim.clock.now()
    sim.reclaim(node)
    sim.run(5 * MINUTE)
    assert [69 < at < 73 for at in times(sim, Verb.EVICT, began)] == [True, True]


def test_a_pod_that_is_slow_to_stop_does_not_keep_the_instance(sim):
    slow = {"rules": PodRules(grace_seconds=600), "shutdown_seconds": 600}
    node, began = start(sim, workload=slow), sim.clock.now()
    sim.reclaim(node)
    sim.run(5 * MINUTE)
    assert max(times(sim, Verb.EVICT, began)) < 3
    assert [99 < at < 103 for at in times(sim, Verb.REMOVE, began)] == [True]
    assert sim.launched() == {"other": 1}


def test_a_group_at_its_minimum_gets_the_replacement_itself(sim):
    sim.reclaim(start(sim, spot={"min_size": 2}))
    sim.run(5 * MINUTE)
    assert (sim.launched(), sim.cloud["spot"].target, sim.killed) == ({"spot": 1}, 2, [])


def test_a_group_that_replaces_the_instance_itself_is_counted_on(sim):
    sim.reclaim(start(sim), replaced=True)
    sim.run(5 * MINUTE)
    assert (sim.launched(), sim.journal.of(Verb.GROW, Verb.REMOVE), sim.killed) == ({"spot": 1}, [], [])


def test_an_interruption_takes_over_a_replacement_that_is_under_way(sim):
    node = start(sim, replicas=1, target=1, policies=(Policy(),))
    sim.cloud.drift("spot", "its image is old")
    sim.run_until(lambda: sim.seen(ScaledUp), within=2 * MINUTE)
    sim.reclaim(node)
    sim.run(5 * MINUTE)
    assert (sum(sim.launched().values()), sim.killed, sim.marked(), sim.all_running()) == (1, [], [], True)
    assert [end.error for end in sim.seen(RemovalEnded)] == [None]


def test_an_instance_that_is_interrupted_while_it_boots_is_given_back(sim):
    start(sim, boot=200)
    sim.deploy("more", 1)
    sim.run(30)
    sim.cloud.interrupt("spot", sim.cloud.running("spot")[-1], WARNING)
    sim.run(6 * MINUTE)
    assert (sim.launched(), sim.sizes()) == ({"spot": 1, "other": 1}, {"spot": 2, "other": 1})


def test_a_new_leader_keeps_the_deadline_of_a_taint_and_the_notice_of_a_queue(sim):
    sim.protect(unavailable=0)
    start(sim)
    tainted, told = sim.nodes()
    sim.reclaim(tainted, "taint")
    sim.reclaim(told, "queue")
    sim.run(45)
    assert (sim.queue.messages, sim.marked(NOTICES)) == ({}, [told])
    sim.restart()
    sim.run(5 * MINUTE)
    assert (sim.launched(), sim.killed) == ({"other": 2}, [])


def test_a_node_that_vanishes_early_has_its_pods_reported(sim):
    node = start(sim)
    sim.reclaim(node)
    sim.run(10)
    sim.cloud.reclaim("spot", sim.machine(node).instance)
    sim.run(10)
    assert [len(each.left) for each in sim.seen(Evacuated)] == [4]


def test_messages_that_call_for_nothing_are_counted_and_acknowledged(sim):
    sim.daemon_sets.add("agent", pod("agent-0", cpu=0).shape)
    node = start(sim)
    instance, now = sim.machine(node).instance, sim.clock.now()
    advice = sim.notice(NoticeKind.RECOMMENDATION, deadline=None)
    sim.queue.send(malformed="it is not JSON")
    sim.queue.send({instance: replace(advice, at=float("nan"))})
    sim.queue.send()
    sim.queue.send({"i-elsewhere": sim.notice()})
    sim.queue.send({instance: sim.notice(at=now - 3600, deadline=now - 3480)})
    sim.queue.send({instance: advice})
    sim.queue.send({instance: advice})
    assert not sim.churn_over(5 * MINUTE)
    ignored = ["malformed", "malformed", "irrelevant", "foreign", "late", "repeated"]
    assert ([each.why for each in sim.seen(MessageIgnored)], sim.queue.messages) == (ignored, {})


def test_a_recommendation_is_followed_within_the_budget_and_into_another_pool(sim):
    node = start(sim, policies=(FROZEN,))
    sim.queue.send({sim.machine(node).instance: sim.notice(NoticeKind.RECOMMENDATION, deadline=None)})
    assert not sim.churn_over(3 * MINUTE)
    sim.process.settings = replace(sim.settings, policies=(Policy(),))
    sim.run(5 * MINUTE)
    assert (sim.sizes(), sim.launched(), sim.outages) == ({"spot": 1, "other": 1}, {"other": 1}, [])


@pytest.mark.parametrize("channel", CHANNELS)
def test_switched_off_it_heeds_no_notice(sim, channel):
    sim.reclaim(start(sim, handle_interruptions=False), channel)
    assert not sim.churn_over(WARNING - 1)
    assert sim.cordoned() == []


def test_the_clouds_word_of_a_removal_by_choice_is_no_interruption(sim):
    sim.group("idle", Traits(termination_seconds=60), target=1)
    (node,) = sim.nodes()
    sim.start(scale_down_unneeded_time=10)
    sim.run_until(lambda: sim.journal.of(Verb.REMOVE), within=2 * MINUTE, step=0.01)
    sim.queue.send({sim.machine(node).instance: sim.notice()})
    sim.run(3 * MINUTE)
    assert [(end.removal.reason, end.error) for end in sim.seen(RemovalEnded)] == [(Reason.EMPTY, None)]
    assert (sim.seen(NoticeSeen), sim.cloud["idle"].target) == ([], 0)


def test_pods_whose_room_was_taken_wait_for_no_second_purchase(sim):
    node, began = start(sim, boot=20), sim.clock.now()
    sim.reclaim(node)
    sim.run_until(lambda: any(sim.store.node(name).ready for name in sim.nodes("other")), within=MINUTE, step=0.1)
    sim.deploy("newcomer", 1, cpu=3)
    sim.run(5 * MINUTE)
    assert [at < 50 for at in times(sim, Verb.EVICT, began)] == [True] * 4
    assert (sim.killed, sim.all_running()) == ([], True)


def test_a_node_that_outlasts_its_instance_stays_cordoned(sim):
    node = start(sim)
    sim.reclaim(node)
    sim.run(10)
    marked = sim.store.node(node)
    sim.cloud.reclaim("spot", sim.machine(node).instance)
    sim.store.put(marked)
    sim.run(30)
    assert node in sim.cordoned()
