"""Seeded upheavals, with kill -9 at any step. TRIMTAB_TEST_SEEDS=1000 runs more; add `-k seed-417-` to replay one."""

import math
import os

import pytest

from tests.support.builders import pod
from tests.support.virtual.reclaims import CHANNELS, WARNING, Reclaiming
from tests.support.virtual.simulated import EVERYTHING, HOUR, MINUTE
from trimtab.clusterstate.health import ClusterHealth
from trimtab.clusterstate.state import ClusterState
from trimtab.control.disruption import evacuating
from trimtab.control.loop_events import RemovalStarted
from trimtab.control.state.inbox import Inbox
from trimtab.model.policy import Policy, Reason
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.simulation.cloud.traits import Traits
from trimtab.simulation.journal import Verb

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("TRIMTAB_TEST_SEEDS", "8")))
# Every pod takes one CPU, so that the nodes needed can be counted without packing anything.
SLOTS = 4


class Upheaval(Reclaiming):
    def __init__(self, seed):
        super().__init__(seed=seed)
        self.dice = dice = self.random("upheaval")
        self.boot = dice.choice([15, 40, 150])
        for zone in "abc":
            traits = Traits(boot_seconds=self.boot, termination_seconds=dice.choice([5, 30]))
            price, target = dice.uniform(0.1, 0.2), dice.randint(3, 4)
            self.group(zone, traits, cpu=f"{SLOTS}100m", zone=zone, price=price, target=target, max_size=9)
        self.daemon_sets.add("agent", pod("agent-0", cpu="100m").shape)
        self.replicas = SLOTS * len(self.nodes()) - dice.randrange(6)
        for app, replicas in {"solo": 1, "pair": 2, "guarded": 6, "web": self.replicas - 9}.items():
            timing = {"startup_seconds": dice.choice([1, 5]), "shutdown_seconds": dice.choice([1, 20])}
            self.deploy(app, replicas, workload=timing)
        self.protect("guarded")
        self.settle()
        self.fatal_writes = set()
        self.journal.listeners.append(self.perhaps_kill)
        policies = (Policy(budgets=EVERYTHING),)
        self.start(policies=policies, steer=dice.random() < 0.7, scan_interval=30, scale_down_unneeded_time=HOUR)
        self.run(5)

    def plan_kills(self, among):
        """After any of the next writes, and at any moment of the next seconds, as between a read and its record."""
        self.fatal_writes = {len(self.journal) + self.dice.randint(1, among) for _ in range(2)}
        self.clock.after(self.dice.choice([0.05, 1, 60]) * self.dice.random(), self.kill)

    def perhaps_kill(self, write):
        if len(self.journal) in self.fatal_writes:
            self.clock.after(0, self.kill)

    def kill(self):
        # Three leaders in a row that each take a whole lease to come would leave no time for any drain.
        if self.process.running:
            self.process.kill()
            self.clock.after(self.dice.uniform(1, 15 if self.process.number == 1 else 5), self.start)

    def check_purchases(self, lost):
        """The nodes that are left and those launched hold all the pods, and no fewer would."""
        survivors = sum(machine.inherited for machine in self.machines.ever) - lost
        needed = max(math.ceil(self.replicas / SLOTS) - survivors, 0)
        assert sum(self.launched().values()) == needed, "bought twice"


def reclaim_a_third(seed):
    with Upheaval(seed) as sim:
        doomed = sim.dice.sample(sim.nodes(), math.ceil(0.3 * len(sim.nodes())))
        for node in doomed:
            sim.reclaim(node, sim.dice.choice(CHANNELS))
        sim.plan_kills(among=50)
        sim.run(WARNING + sim.boot + 2 * MINUTE)
        assert not sim.killed, "killed undrained"
        assert sim.all_running()
        sim.check_purchases(len(doomed))
        assert (sim.marked(), sim.cordoned(), sim.surging(), sim.queue.messages) == ([], [], [], {})
        # A leader that dies may cost the time that the replacement had to spare.
        if sim.boot < 20:
            assert not sim.outages


def lose_a_zone(seed):
    with Upheaval(seed) as sim:
        failed, other = sim.dice.sample("abc", 2)
        dark, broken = sim.nodes(failed), sim.dice.choice(sim.nodes(other))
        for node in dark:
            sim.clock.after(sim.dice.uniform(0, 30), sim.kubelets.kill, node)
        # A node that fails by itself meanwhile is still repaired.
        sim.clock.after(10 * MINUTE, sim.kubelets.kill, broken)
        sim.plan_kills(among=30)
        sim.clock.after(20 * MINUTE, sim.plan_kills, 8)
        sim.run(27 * MINUTE)
        assert set(dark) <= set(sim.nodes()), "repaired in spite of the breaker"
        assert {(each.removal.name, each.removal.reason) for each in sim.seen(RemovalStarted)} == {
            (broken, Reason.UNHEALTHY)
        }
        assert broken not in sim.nodes()
        assert sim.all_running()
        sim.check_purchases(len(dark) + 1)
        assert failed not in {write.subject for write in sim.journal.of(Verb.GROW)}


@pytest.mark.parametrize("upheaval", [reclaim_a_third, lose_a_zone])
@pytest.mark.parametrize("seed", SEEDS, ids="seed-{}-".format)
def test_every_pod_runs_again_and_nothing_is_bought_twice(seed, upheaval):
    upheaval(seed)


def never_gives_back(patch):
    patch.setattr(evacuating._Evacuation, "_why_left_to_the_cloud", lambda *_: "never")


def forgets_what_is_booting(patch):
    patch.setattr(PlannedCluster, "_add_awaited", lambda *_: None)


def acknowledges_without_recording(patch):
    async def record(*_):
        return True

    patch.setattr(Inbox, "_record", record)


def has_no_breaker(patch):
    patch.setattr(ClusterState, "_why_repair_is_stopped", lambda *_: None)
    patch.setattr(ClusterHealth, "in_failing_zone", lambda *_: None)


@pytest.mark.parametrize(
    ("fault", "upheaval", "complaint"),
    [
        (never_gives_back, reclaim_a_third, "bought twice"),
        (forgets_what_is_booting, reclaim_a_third, "bought twice"),
        (acknowledges_without_recording, reclaim_a_third, "killed undrained"),
        (has_no_breaker, lose_a_zone, "in spite of the breaker"),
    ],
)
def test_the_checks_catch_a_controller_that(monkeypatch, fault, upheaval, complaint):
    fault(monkeypatch)
    with pytest.raises(AssertionError, match=complaint):
        list(map(upheaval, range(8)))
