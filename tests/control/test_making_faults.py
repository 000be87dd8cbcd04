"""Seeded storms with provisioning on. TRIMTAB_TEST_SEEDS=1000 runs more of them, as in test_faults.py."""

import itertools
import os
import re
from dataclasses import replace

import pytest

from tests.support.virtual.making import MakingStorm
from tests.support.virtual.safety import BrokenRuleError
from trimtab.control.provisioning.making import Maker
from trimtab.planning.made_groups.ceilings import Ceilings
from trimtab.plugin import making
from trimtab.plugin.guards import InterceptedProvider
from trimtab.simulation.cloud.making import MakingCloud
from trimtab.simulation.journal import Verb

pytestmark = pytest.mark.slow

SEEDS = range(int(os.environ.get("TRIMTAB_TEST_SEEDS", "4")))


def weather(seed):
    with MakingStorm(seed) as storm:
        storm.rage()
        storm.calm()
        return storm.journal


@pytest.mark.parametrize("seed", SEEDS, ids="seed-{}-".format)
def test_no_rule_is_broken_in_a_storm_with_made_groups(seed):
    assert weather(seed).of(Verb.GROW)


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


def names_groups_by_chance(patch):
    serials = itertools.count()
    patch.setattr(making, "made_name", lambda *_: f"made-{next(serials)}")


def ignores_the_sources_maximum(patch):
    patch.setattr(Ceilings, "_add", lambda self, state, nodes: None)
    patch.setattr(Ceilings, "obstacle", lambda *_: None)
    patch.setattr(Ceilings, "groups_left", lambda *_: 1)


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
        (names_groups_by_chance, "made twice"),
        (ignores_the_sources_maximum, "past its maximum"),
        (ignores_max_groups, "past maxGroups"),
        (takes_any_group_for_made, "has no mark"),
    ],
)
def test_the_checks_catch_a_controller_that(sabotage, complaint, monkeypatch):
    sabotage(monkeypatch)
    for seed in range(4, 24):
        try:
            weather(seed)
        except BrokenRuleError as error:
            if re.match(f"rule of made groups.*{complaint}", str(error)):
                return
    pytest.fail("no check noticed")
