"""Seeded storms with provisioning on. TRIMTAB_TEST_SEEDS=1000 runs more of them, as in test_faults.py."""

import os
import re
from collections import Counter
from dataclasses import replace

import pytest

from tests.support.virtual.faults import FICKLE
from tests.support.virtual.making import MakingStorm
from tests.support.virtual.safety import BrokenRuleError
from tests.support.virtual.simulated import MINUTE
from trimtab.control.provisioning.making import Maker
from trimtab.planning.made_groups import ceilings
from trimtab.planning.made_groups.ceilings import Ceilings
from trimtab.plugin import making
from trimtab.plugin.guards import InterceptedProvider
from trimtab.simulation.cloud.making import MakingCloud
from trimtab.simulation.journal import Verb

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("TRIMTAB_TEST_SEEDS", "3")))


def weather(seed):
    with MakingStorm(seed) as storm:
        storm.rage()
        storm.calm()
        return storm.journal


@pytest.mark.parametrize("seed", SEEDS, ids="seed-{}-".format)
def test_no_rule_is_broken_in_a_storm_with_made_groups(seed):
    assert weather(seed)


def fair_weather(seed):
    """A made group's whole life with no faults, which is quick, and enough for each sabotage to show."""
    with MakingStorm(seed) as storm:
        busy = list(storm.workloads)[:2]
        for workload in busy:
            storm.workloads.scale(workload, 30)
        storm.run(3 * MINUTE)
        for name in FICKLE:
            storm.cloud.upgrade(name, "next")
        storm.run(2 * MINUTE)
        storm.check_following()
        for workload in storm.workloads:
            storm.workloads.scale(workload, 0)
        storm.settings = replace(storm.settings, policies=(), scan_interval=MINUTE)
        storm.switch()
        storm.run(20 * MINUTE)
        storm.check_leaks()
        return storm.journal


def test_the_checks_pass_a_whole_life_in_fair_weather():
    assert fair_weather(4).of(Verb.DELETE)


def never_deletes(patch):
    patch.setattr(MakingCloud, "delete", lambda self, group: None)


def never_tidies(patch):
    """With a cloud whose every deletion is cut short."""
    delete = MakingCloud.delete

    def half(self, group):
        templates = dict(self.templates)
        delete(self, group)
        self.templates = templates

    patch.setattr(MakingCloud, "delete", half)
    patch.setattr(MakingCloud, "tidy", lambda self: None)


def never_follows(patch):
    patch.setattr(Maker, "_follow_if_behind", lambda *_: None)


def makes_each_group_twice(patch):
    make = MakingCloud.make

    def twice(self, group, source):
        make(self, group, source)
        make(self, replace(group, name=f"{group.name}-again"), source)

    patch.setattr(MakingCloud, "make", twice)


def ignores_the_sources_maximum(patch):
    patch.setattr(ceilings, "taken_by", lambda *_: Counter(cpu=0))


def ignores_max_groups(patch):
    patch.setattr(Ceilings, "groups_left", lambda *_: 99)


def takes_any_group_for_made(patch):
    listed, mark = InterceptedProvider.groups, making.Made(source="gone", instance_type="small")
    patch.setattr(InterceptedProvider, "groups", lambda self: [replace(g, made=g.made or mark) for g in listed(self)])


@pytest.mark.parametrize(
    ("sabotage", "complaint"),
    [
        (never_deletes, "are left empty"),
        (never_tidies, "have leaked"),
        (never_follows, "lag their sources"),
        (makes_each_group_twice, "made twice"),
        (ignores_the_sources_maximum, "past its maximum"),
        (ignores_max_groups, "past maxGroups"),
        (takes_any_group_for_made, "has no mark"),
    ],
)
def test_the_checks_catch_a_controller_that(sabotage, complaint, monkeypatch):
    sabotage(monkeypatch)
    for seed in range(4, 24):
        try:
            fair_weather(seed)
        except BrokenRuleError as error:
            if re.match(f"rule of made groups.*{complaint}", str(error)):
                return
    pytest.fail("no check noticed")
