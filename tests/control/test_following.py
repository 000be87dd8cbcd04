"""Steering stops when nominations are not followed, and only then."""

import pytest

from tests.support.virtual.simulated import HOUR, MINUTE
from trimtab.control.loop_events import Steered, SteeringStopped
from trimtab.simulation.cluster import scheduler
from trimtab.simulation.journal import Verb
from trimtab.simulation.ports import VirtualCluster

pytestmark = pytest.mark.slow


def burst(sim, name):
    """Returns whether it was steered."""
    since = sim.clock.now()
    sim.deploy(name, 32, cpu=1)
    sim.settle()
    sim.run(MINUTE)
    return bool(sim.journal.of(Verb.NOMINATE, since=since))


def test_it_rests_for_an_hour_when_the_scheduler_ignores_nominations(sim, monkeypatch):
    (cycle,) = [kind for kind in vars(scheduler).values() if hasattr(kind, "_fits_beside_nominees")]
    choose = cycle._choose
    monkeypatch.setattr(cycle, "_choose", lambda self, pod, nominated: choose(self, pod, None))
    monkeypatch.setattr(cycle, "_fits_beside_nominees", lambda *_: True)
    sim.group()
    sim.start()
    assert [burst(sim, name) for name in "abcd"] == [True, True, True, False]
    (stopped,) = sim.seen(SteeringStopped)
    assert stopped.followed < stopped.of / 2
    assert sim.marked() == sim.cordoned() == []
    sim.run(HOUR)
    assert burst(sim, "e")


def test_it_rests_when_the_server_drops_the_field(sim, monkeypatch):
    monkeypatch.setattr(VirtualCluster, "nominate", lambda *_: None)
    sim.group()
    sim.start()
    for name in "abcd":
        burst(sim, name)
    assert len(sim.seen(SteeringStopped)) == 1


@pytest.mark.parametrize("upset", ["urgent pods take the room", "most pods are deleted"])
def test_the_misses_of_a_busy_cluster_do_not_stop_it(sim, upset):
    sim.group(max_size=200)
    sim.start()
    for name in "abcde":
        since = sim.clock.now()
        workload = sim.deploy(name, 32, cpu=1)
        sim.run_until(lambda since=since: sim.journal.of(Verb.NOMINATE, since=since), within=3 * MINUTE, step=0.05)
        if upset == "most pods are deleted":
            sim.workloads.scale(workload, 8)
        else:
            sim.deploy(f"urgent-{name}", 24, cpu=1, priority=1000)
        sim.settle()
        sim.run(MINUTE)
    assert sum(steered.misses for steered in sim.seen(Steered)) > 20
    assert sim.seen(SteeringStopped) == []
