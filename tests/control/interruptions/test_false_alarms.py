"""Signals that look like an interruption and are none. They must drain nothing and end no machine."""

from dataclasses import replace

import pytest

from tests.support.builders import NOW, group, node, pods, snapshot
from tests.support.virtual.reclaims import DOOMED, Reclaiming
from tests.support.virtual.simulated import MINUTE
from trimtab.control.loop_events import MessageIgnored
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import Condition, Marks, Node, Taint
from trimtab.model.groups import InstanceState
from trimtab.model.notices import NodeSignal, Notice, NoticeKind
from trimtab.model.policy import Reason
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.simulation.journal import Verb

SHUTDOWN = NodeSignal(
    kind=NoticeKind.INTERRUPTION, condition="Ready", status="False", seconds=30, reclaim=True, spot_only=True
)
UNTIMED = replace(DOOMED, seconds=None)


@pytest.fixture
def sim():
    """Two full nodes."""
    with Reclaiming() as sim:
        sim.group("spot", target=2)
        sim.deploy("web", 8)
        sim.settle()
        yield sim


@pytest.mark.parametrize("signal", [DOOMED, UNTIMED], ids=["with a time", "without"])
def test_a_taint_that_was_there_before_trimtab_is_a_leftover_under_every_leader(sim, signal):
    old, other = sim.nodes()
    sim.taint(old, signal.taint)
    sim.start(interruption_taint=(signal,))
    assert not sim.churn_over(2 * MINUTE)
    assert [each.why for each in sim.seen(MessageIgnored)] == ["leftover"]
    sim.restart()
    assert not sim.churn_over(2 * MINUTE)
    sim.taint(other, signal.taint)
    sim.run(2)
    assert sim.cordoned() == [other]


def test_a_leftover_that_is_lifted_and_set_again_is_news(sim):
    name = sim.nodes()[0]
    sim.taint(name, DOOMED.taint)
    sim.start()
    sim.run(5)
    sim.store.update_node(name, taints=())
    sim.run(5)
    sim.taint(name, DOOMED.taint)
    sim.run(2)
    assert sim.cordoned() == [name]


def test_a_taint_that_comes_between_two_leaders_is_news(sim):
    sim.start()
    sim.run(5)
    sim.process.kill()
    sim.taint(name := sim.nodes()[0], DOOMED.taint)
    sim.start()
    sim.run(5)
    assert sim.cordoned() == [name]


def test_a_taint_that_new_nodes_join_with_starts_no_chain_of_replacements(sim):
    sim.start()
    sim.run(5)

    def taint_at_birth(old, new):
        if old is None:
            sim.store.update_node(new.name, taints=(*new.taints, Taint(DOOMED.taint, effect="PreferNoSchedule")))

    sim.store.watch(Node, taint_at_birth)
    sim.deploy("more", 1)
    sim.run(6 * MINUTE)
    assert (sim.launched(), sim.journal.of(Verb.REMOVE), sim.all_running()) == ({"spot": 1}, [], True)


def plan_for(machine, *, rollout=None, **instance):
    spot = group(nodes=["x"], spot=True, rollout=rollout)
    instances = tuple(replace(each, **instance) for each in spot.listed.instances)
    spot = replace(spot, listed=replace(spot.listed, instances=instances), signals=(SHUTDOWN,))
    return decide(snapshot([spot], machine, pods(4, node="x")), Settings(), NOW)


def shutting_down(its=Marks()):  # noqa: B008 (it is frozen)
    marked = {"cordoned": its.cordoned, "taints": its.taints, "annotations": its.annotations}
    return node("x", ready=False, ready_changed=NOW - 2, conditions=(Condition("Ready", "False", NOW - 2),), **marked)


SHUTDOWNS = {
    "out of the blue": (Marks(), {}, True),
    "while it is evacuated": (marks.drained(marks.interrupted(Marks(), NOW, Reason.INTERRUPTED, {})), {}, True),
    "while it is drained to save money": (marks.departing(Marks(), NOW, Reason.UNDERUTILIZED, cordon=True), {}, True),
    "after someone's cordon": (Marks(cordoned=True), {}, False),
    "at trimtab's word": (marks.drained(marks.departing(Marks(), NOW, Reason.EMPTY, cordon=True)), {}, False),
    "at its group's word": (Marks(), {"state": InstanceState.DELETING}, False),
    "in a rollout": (Marks(), {"rollout": "an update"}, False),
}


@pytest.mark.parametrize(("its", "fields", "is_reclaim"), SHUTDOWNS.values(), ids=SHUTDOWNS)
def test_a_spot_nodes_shutdown_is_a_reclaim_only_if_nobody_meant_it(its, fields, is_reclaim):
    plan = plan_for(shutting_down(its), **fields)
    assert (bool(plan.evacuation.remove), bool(plan.spot_pools[0].avoided)) == (is_reclaim, is_reclaim)


@pytest.mark.parametrize(
    ("deadline", "ready_since", "stands"),
    [(NOW - 60, NOW - 900, True), (NOW - 60, NOW - 30, False), (NOW - 400, NOW - 900, False), (None, NOW - 30, True)],
    ids=["a little overdue", "a new machine of that name", "long overdue", "no time was named"],
)
def test_a_listed_notice_lapses_once_the_node_has_outlived_it(deadline, ready_since, stands):
    notice = Notice(kind=NoticeKind.INTERRUPTION, detail="it is going", at=NOW - 500, deadline=deadline)
    assert bool(plan_for(node("x", ready_changed=ready_since), notices=(notice,)).evacuation.remove) == stands
