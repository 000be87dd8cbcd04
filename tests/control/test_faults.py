"""Seeded storms of faults. TRIMTAB_TEST_SEEDS=1000 runs more of them; add `-k seed-417-` to replay one."""

import math
import os
import re
import subprocess
import sys
from collections import defaultdict
from dataclasses import replace

import pytest

from tests.support.virtual.faults import Storm
from tests.support.virtual.safety import BrokenRuleError
from tests.support.virtual.simulated import CONSOLIDATING, HOUR, MINUTE, Simulation
from trimtab.clusterstate import state as cluster_state
from trimtab.clusterstate.ownership import Ownership
from trimtab.clusterstate.state import ClusterState
from trimtab.control.disruption.draining import Drain
from trimtab.control.disruption.janitor import Janitor
from trimtab.control.disruption.surging import Surges
from trimtab.control.provisioning.launching import Launcher
from trimtab.control.state import store
from trimtab.control.state.misses import Misses
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import HOSTNAME, ZONE, Marks
from trimtab.model.cluster.pods import PodTerm, Spread
from trimtab.model.cluster.selectors import Selector
from trimtab.model.policy import Budget, NodeCount
from trimtab.planning.disruption import budgets
from trimtab.planning.disruption import orchestrator as disruption
from trimtab.planning.disruption.limits import DisruptionLimits
from trimtab.planning.drainability.blockers import Blockers
from trimtab.planning.drainability.last_replicas import LastReplicas
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up import orchestrator as scale_up
from trimtab.plugin.guards import InterceptedProvider
from trimtab.simulation.journal import Verb
from trimtab.simulation.ports import VirtualCluster, VirtualLease

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("TRIMTAB_TEST_SEEDS", "12")))


def weather(seed):
    with Storm(seed) as storm:
        storm.rage()
        storm.calm()
        return storm.journal


@pytest.mark.parametrize("seed", SEEDS, ids="seed-{}-".format)
def test_no_rule_is_broken_in_a_storm(seed):
    assert weather(seed)


def ignores_its_lease(patch):
    patch.setattr(VirtualLease, "held", lambda self: True)


def skips_the_drain(patch):
    patch.setattr(Drain, "_occupants", lambda self, pods: [])


def deletes_pods(patch):
    patch.setattr(VirtualCluster, "evict", VirtualCluster.delete_pod)


def shrinks_any_group(patch):
    listed = InterceptedProvider.groups
    patch.setattr(InterceptedProvider, "groups", lambda self: [replace(g, cannot_shrink=None) for g in listed(self)])


def trusts_a_stale_cache(patch):
    patch.setattr(VirtualCluster, "stale", lambda self: None)

    # A removal seldom falls due within the storm's own short freezes.
    def freeze_for_long(storm):
        storm.upset("control", 10 * MINUTE)
        storm.api.freeze_watch(10 * MINUTE)

    patch.setattr(Storm, "upset_api", freeze_for_long)


def records_nothing(patch):
    patch.setattr(marks, "_recorded", lambda current, key, record: current)


def lifts_every_taint(patch):
    patch.setattr(marks, "untainted", lambda current, *keys: Marks(current.cordoned, (), current.annotations))


def leaves_what_the_last_leader_began(patch):
    patch.setattr(Janitor, "sweep", lambda self, view: None)


def forgets_its_rate_on_a_restart(patch):
    patch.setattr(Storm, "RATES", (1,))
    patch.setattr(store, "read_state", lambda annotations: store.StoredState())


def ignores_schedules(patch):
    patch.setattr(budgets, "window_at", lambda *_: (False, math.inf))


def moves_what_it_does_not_understand(patch):
    patch.setattr(Blockers, "every", lambda *_, **__: iter(()))


def forgets_what_is_booting(patch):
    patch.setattr(PlannedCluster, "_add_awaited", lambda self, state: None)


def lifts_every_cordon(patch):
    patch.setattr(marks, "_lifted", lambda current, key: marks.uncordoned(current))


def never_backs_off(patch):
    patch.setattr(Launcher, "_why_backed_off", lambda self, group: None)
    patch.setattr(ClusterState, "_why_barred", lambda self, state: state.group.listed.unknown or state.left_alone)


def stops_for_one_bad_group(patch):
    patch.setattr(ClusterState, "_why_barred", lambda self, state: next(iter(self.history.backoffs), state.left_alone))


def takes_every_group_for_its_own(patch):
    patch.setattr(cluster_state, "ownerships", lambda *_: defaultdict(lambda: Ownership(proved=True)))


def trusts_every_removal(patch):
    patch.setattr(Misses, "reviewed", lambda self, group: group)


def stops_for_a_failed_zone(patch):
    patch.setattr(scale_up, "_why_stopped", lambda cluster: None if cluster.state.healthy else "unhealthy")


def keeps_what_nobody_needs(patch):
    patch.setattr(disruption, "scale_down", lambda *_: None)


def evicts_without_looking(patch):
    patch.setattr(Surges, "_judge", lambda self, pod: None)


def plans_and_evicts_without_looking(patch):
    evicts_without_looking(patch)
    patch.setattr(LastReplicas, "keeping", lambda self, movers: iter(()))
    patch.setattr(Storm, "add_fragile_workloads", lambda storm: storm.deploy("report", 5, workload={"kind": "Job"}))


def surges_whatever_it_is(patch):
    patch.setattr(LastReplicas, "obstacle", lambda self, pod: None)


def never_undoes_a_surge(patch):
    patch.setattr(VirtualCluster, "undo_surge", lambda self, pod: None)


def ignores_budgets(patch):
    patch.setattr(DisruptionLimits, "refusal", lambda *_, **__: None)


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (skips_the_drain, "rule 1.*was removed under"),
        (deletes_pods, "rule 1.*deleted"),
        (shrinks_any_group, "rule 1.*cannot shrink"),
        (takes_every_group_for_its_own, "rule 1.*another cluster's"),
        (trusts_every_removal, "rule 1.*wrong instance"),
        (ignores_its_lease, "rule 2.*without the lease"),
        (trusts_a_stale_cache, "rule 2.*stale cache"),
        (moves_what_it_does_not_understand, "rule 3"),
        (forgets_what_is_booting, "rule 4.*on their way"),
        (records_nothing, "rule 4.*nothing recorded"),
        (leaves_what_the_last_leader_began, "rule 4.*are left on"),
        (never_undoes_a_surge, "rule 4.*no ReplicaSet"),
        (lifts_every_cordon, "rule 4.*uncordoned"),
        (lifts_every_taint, "rule 4.*others' taints"),
        (never_backs_off, "rule 5.*backed off"),
        (keeps_what_nobody_needs, "rule 5.*they are empty"),
        (stops_for_a_failed_zone, "rule 6.*too little is coming"),
        (stops_for_one_bad_group, "rule 6.*too little is coming"),
        (evicts_without_looking, "rule 7.*last ready replica"),
        (plans_and_evicts_without_looking, "rule 7.*threw away"),
        (surges_whatever_it_is, "rule 7.*second copy"),
        (ignores_budgets, "rule of budgets.*at once"),
        (forgets_its_rate_on_a_restart, "rule of budgets.*rate"),
        (ignores_schedules, "rule of budgets.*frozen"),
    ],
)
def test_the_checks_catch_a_controller_that(sabotage, complaint, monkeypatch):
    sabotage(monkeypatch)
    for seed in range(40):
        try:
            weather(seed)
        except BrokenRuleError as error:
            if re.match(complaint, str(error)):
                return
    pytest.fail("no check noticed")


def test_a_seed_replays_exactly_even_in_another_process():
    program = "from tests.control.test_faults import weather; print(*weather(3), sep='\\n')"
    journals = [
        subprocess.run(
            [sys.executable, "-c", program], env=os.environ | {"PYTHONHASHSEED": salt}, capture_output=True, check=True
        ).stdout.splitlines()
        for salt in ("1", "2")
    ]
    assert len(journals[0]) > 50
    assert journals[0] == journals[1]


def churn_in_a_day_of_constant_load(seed, **policy):
    with Simulation(seed=seed) as sim:
        dice = sim.random("load")
        for zone in "abc":
            for cpu, price in ((2, 0.1), (8, 0.37), (16, 0.77)):
                sim.group(
                    f"{cpu}-{zone}", cpu=cpu, memory=f"{4 * cpu}Gi", zone=zone, price=price, target=dice.randrange(2)
                )
        for app in map("app{}".format, range(8)):
            own = Selector.of({"app": app})
            rule = dice.choice(
                [{}, {}, {"spread": (Spread(ZONE, own),)}, {"anti_affinity": (PodTerm(HOSTNAME, own, ("default",)),)}]
            )
            sim.deploy(
                app, dice.randint(1, 9), cpu=f"{dice.randint(1, 18)}00m", memory=f"{dice.randint(1, 6)}Gi", **rule
            )
            sim.protect(app)
        sim.start(policies=(replace(CONSOLIDATING, budgets=(Budget(nodes=NodeCount(30, percent=True)),), **policy),))
        for _ in range(3):
            sim.run(dice.uniform(MINUTE, 10 * MINUTE))
            sim.workloads.scale(dice.choice(list(sim.workloads)), dice.randint(0, 12))
            sim.restart()
        sim.run(2 * HOUR)
        sim.settings = replace(sim.settings, scan_interval=2 * MINUTE)
        rested = sim.clock.now()
        sim.restart()
        for _ in range(4):
            sim.run(6 * HOUR)
            sim.restart()
        assert sim.all_running()
        return sim.churn(since=rested)


@pytest.mark.parametrize("seed", SEEDS[: max(len(SEEDS) // 6, 1)], ids="seed-{}-".format)
def test_under_constant_load_it_comes_to_rest_and_stays_there_for_a_day(seed):
    assert churn_in_a_day_of_constant_load(seed) == []


def test_the_check_of_rest_sees_nodes_that_are_replaced_late_in_the_day():
    churn = churn_in_a_day_of_constant_load(0, expire_after=20 * HOUR)
    assert {write.verb for write in churn} == {Verb.GROW, Verb.EVICT, Verb.REMOVE}
