"""Groups whose cloud evens out their zones, and instances that come after they were given up on."""

import dataclasses
import random
from collections import Counter

import pytest

from tests.support.builders import NOW, group, node, pod, snapshot
from trimtab.model.groups import Instance
from trimtab.model.plan import Cause
from trimtab.model.policy import Budget, Consolidation, NodeCount, Policy, Reason
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Timers
from trimtab.planning.decide import decide
from trimtab.planning.disruption.validation import recheck

CONSOLIDATING = Settings(
    policies=(Policy(consolidation=Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED, budgets=(Budget(nodes=NodeCount(99)),)),)
)


def world(names, *objects, busy=(), late=(), min_size=0, drift=None, **history):
    """A node's zone is the first letter of its name."""
    instances = [Instance(id=name, provider_id=f"test://{name}", zone=name[0], drift=drift) for name in names]
    spanning = group(zones=("a", "b", "c"), instances=tuple(instances), levels_zones=True, min_size=min_size)
    pinned = [pod(f"pinned-{name}", node=name, cpu=3, safe_to_evict="false") for name in busy]
    built = snapshot([spanning], [node(name, zone=name[0]) for name in names], pinned, *objects, **history)
    instances += [Instance(id=name, provider_id=f"test://{name}", zone=name[0], given_up=True) for name in late]
    listed = dataclasses.replace(spanning.listed, instances=tuple(instances), target=len(instances))
    return type(built)(
        cluster=built.cluster, groups=(dataclasses.replace(spanning, listed=listed),), history=built.history
    )


def removed(plan):
    return sorted(removal.name for removal in plan.remove)


def spread(names):
    sizes = Counter(name[0] for name in names)
    return max(sizes[zone] for zone in "abc") - min(sizes[zone] for zone in "abc")


def test_an_idle_node_stays_where_its_zone_would_fall_two_behind():
    plan = decide(world(["a1", "a2", "b1", "b2", "c1"], busy=["a1", "a2", "b1"]), Settings(), NOW)
    assert (removed(plan), plan.kept["c1"].cause) == (["b2"], Cause.GROUP)
    assert "zone c would be short" in plan.kept["c1"].message


def test_nodes_that_wait_their_turn_keep_their_timers_running():
    names = [f"{zone}{number}" for zone in "abc" for number in range(4)]
    plan = decide(world(names), Settings(), NOW)
    assert (removed(plan), plan.unneeded) == (["a0", "b0", "c0"], set(names))


def test_a_node_that_cannot_go_takes_no_place_above_the_minimum_from_one_that_can():
    assert removed(decide(world(["a1", "b1", "c1", "c2"], min_size=3), Settings(), NOW)) == ["c1"]


def test_a_drain_under_way_may_yet_fail_so_nothing_counts_on_it():
    names = ["a1", "a2", "b1", "b2", "b3", "c1", "c2"]
    assert removed(decide(world(names, departing={"b1": Reason.EMPTY}), Settings(), NOW)) == []


@pytest.mark.parametrize("settings", [Settings(), CONSOLIDATING], ids=["default", "consolidating"])
@pytest.mark.parametrize("seed", range(5))
def test_the_zones_stay_level_whichever_removals_succeed_and_the_group_still_shrinks(settings, seed):
    dice = random.Random(seed)
    names = [f"{'abc'[number % 3]}{number}" for number in range(dice.randint(8, 13))]
    busy, lightly_used = dice.sample(names, 2), dice.sample(names, 5)
    while True:
        light = [pod(f"light{name}-0", node=name, cpu="100m") for name in lightly_used if name in names]
        going = removed(decide(world(names, light, busy=busy), settings, NOW))
        if not going:
            break
        for name in dice.sample(going, dice.randint(1, len(going))):
            names.remove(name)
            assert spread(names) <= 1
    assert len(names) <= 4


def test_a_removal_is_called_off_before_its_drain_if_the_zones_have_changed():
    names = ["a1", "a2", "b1", "b2", "c1", "c2"]
    removals = decide(world(names), Settings(), NOW).remove
    departing, empty = ({removal.name: value for removal in removals} for value in (Reason.EMPTY, ()))
    for added, staying in (([], []), (["b3"], ["a1", "c1"])):
        checked = recheck(world(names + added, departing=departing), Settings(), NOW, removals, empty, {})
        assert sorted(checked.objections) == staying


def test_drift_is_replaced_in_any_zone():
    plan = decide(world(["a1", "a2", "b1", "c1"], busy=["a1", "a2"], drift="old"), CONSOLIDATING, NOW)
    assert removed(plan) == ["b1", "c1"]


@pytest.mark.parametrize(("pending", "min_size", "turned_away"), [(0, 0, 3), (1, 0, 2), (3, 0, 0), (0, 5, 1)], ids=str)
def test_late_arrivals_go_unless_pods_or_the_minimum_need_them(pending, min_size, turned_away):
    names, late = ["a1", "b1", "c1"], ["a2", "b2", "c2"]
    waiting = [pod(f"job-{number}", cpu=3) for number in range(pending)]
    plan = decide(world(names, waiting, busy=names, late=late, min_size=min_size, timers=Timers()), Settings(), NOW)
    assert (sum(len(cleanup.instances) for cleanup in plan.cleanups), plan.launches) == (turned_away, ())
    assert not any(cleanup.backoff_message for cleanup in plan.cleanups)


def test_a_late_arrival_that_fills_a_short_zone_stays():
    names = ["a1", "a2", "b1", "b2"]
    assert decide(world(names, busy=names, late=["c1"], timers=Timers()), Settings(), NOW).cleanups == ()
