"""Made groups under the real loop, on the virtual clock."""

import math
from dataclasses import replace

import pytest

from tests.support.made_groups import PLUGINS, TYPES, source
from tests.support.virtual.simulated import HOUR, MINUTE, Simulation
from trimtab.control.context import PAUSE
from trimtab.control.loop_events import GroupDeleted, GroupMade, ScaleUpFailed, Trouble
from trimtab.model.errors import DeniedError, ProviderError, RefusedError
from trimtab.model.policy import Budget, NodeCount, Policy
from trimtab.model.provisioning import Provisioning
from trimtab.plugin import made_like, made_name
from trimtab.plugin.guards import InterceptedProvider
from trimtab.simulation.cloud.traits import Stockout, Traits
from trimtab.simulation.journal import Verb

OURS = made_name(source(), "compute-8", "a")
ON = {"provisioning": (Provisioning(),), "scan_interval": 30}


@pytest.fixture
def sim():
    with Simulation(plugins=PLUGINS) as sim:
        sim.add_group(source())
        yield sim


@pytest.fixture
def busy(sim):
    sim.web = sim.deploy(replicas=24)
    sim.start(**ON)
    sim.settle()
    assert sim.sizes() == {OURS: 3}
    return sim


def names(sim):
    return {group.name for group in sim.cloud.groups()}


def raising(error):
    def call(*_):
        raise error

    return call


def test_a_group_is_made_once_on_first_use_and_deleted_an_hour_after_its_last_node(busy):
    assert [write.subject for write in busy.journal.of(Verb.MAKE)] == [OURS]
    assert busy.seen(GroupMade) == [GroupMade(group=OURS, source="workers")]
    busy.workloads.scale(busy.web, 0)
    busy.run_until(lambda: not busy.sizes(), within=30 * MINUTE, step=10)
    busy.run(55 * MINUTE)
    assert OURS in names(busy)
    busy.run(10 * MINUTE)
    assert (names(busy), busy.cloud.templates, len(busy.seen(GroupDeleted))) == ({"workers"}, {}, 1)
    busy.workloads.scale(busy.web, 24)
    busy.settle()
    assert busy.sizes() == {OURS: 3}


def test_an_empty_group_soon_gives_up_the_last_place(sim):
    sim.cloud.make(made_like(source(), TYPES[4], "a"), source())
    sim.deploy(cpu=12)
    sim.start(provisioning=(Provisioning(max_groups=1),))
    sim.settle(within=8 * MINUTE)
    assert names(sim) == {"workers", made_name(source(), "general-16", "a")}


@pytest.mark.parametrize("writes", range(1, 7))
def test_a_crash_after_any_write_makes_and_buys_nothing_twice(sim, writes):
    sim.deploy(replicas=24)
    sim.start(**ON)
    sim.run_until(lambda: len(sim.journal) >= writes, within=5 * MINUTE, step=0.005)
    sim.restart()
    sim.settle()
    assert (sim.launched(), names(sim), set(sim.cloud.templates)) == ({OURS: 3}, {"workers", OURS}, {OURS})


@pytest.mark.parametrize(("source_has_a_node", "left"), [(True, 0), (False, 2)])
def test_machines_that_never_join_go_with_no_stored_request_if_their_source_is_ours(sim, source_has_a_node, left):
    if source_has_a_node:
        sim.cloud.grow(sim.cloud["workers"], 1)
    sim.traits[OURS] = Traits(boot_seconds=math.inf)
    sim.cloud.make(made_like(source(), TYPES[3], "a"), source())
    sim.cloud.grow(sim.cloud[OURS], 2)
    sim.run(5 * MINUTE)
    sim.start(**ON)
    sim.run(30 * MINUTE)
    assert sim.cloud[OURS].target == left


def test_growth_whose_reply_is_lost_is_not_bought_again_from_the_source(sim, monkeypatch):
    grow = sim.cloud.grow

    def unanswered(group, by):
        grow(group, by)
        if group.name == OURS:
            raise ProviderError("connection reset before the reply")

    monkeypatch.setattr(sim.cloud, "grow", unanswered)
    sim.deploy(replicas=24)
    sim.start(**ON)
    sim.settle()
    assert sim.launched() == {OURS: 3}


def test_a_new_image_is_followed_and_old_nodes_are_replaced(busy):
    old = set(busy.nodes())
    busy.cloud.upgrade("workers", "next")
    busy.run(30 * MINUTE)
    assert busy.cloud[OURS].template.image == "next"
    assert old.isdisjoint(busy.nodes())
    assert busy.all_running()


def test_groups_that_the_platform_rolls_follow_one_at_a_time_after_their_source(sim):
    names = [made_name(source(), kind.name, "a") for kind in TYPES[2:5]]
    for kind in TYPES[2:5]:
        sim.cloud.make(made_like(source(), kind, "a"), source())
    rolling, listing, follow, followed = {"workers"}, sim.cloud.groups, sim.cloud.follow, []

    def as_rolled(group):
        made = group.made and replace(group.made, rolls=bool(group.made.behind))
        return replace(group, made=made, rollout="rolling" if group.name in rolling else None)

    def roll(group, like):
        follow(group, like)
        followed.append(group.name)
        rolling.add(group.name)

    sim.cloud.groups, sim.cloud.follow = lambda: [as_rolled(group) for group in listing()], roll
    sim.cloud.upgrade("workers", "next")
    sim.cloud.drift = lambda *_: None
    sim.start(provisioning=(Provisioning(max_groups=4),), scan_interval=30)
    sim.deploy(replicas=8)
    for count in range(4):
        sim.run(4 * MINUTE)
        assert len(followed) == count
        assert sim.all_running()
        assert sim.sizes().keys() <= set(names), "one that waits still grows"
        rolling.clear()
    assert sorted(followed) == sorted(names)


def test_the_clouds_maximum_follows_the_sources(busy):
    assert busy.cloud[OURS].max_size == 50
    busy.cloud._put(replace(busy.cloud["workers"], max_size=2))
    busy.run(2 * MINUTE)
    assert busy.cloud[OURS].max_size == 3


def test_a_group_that_cannot_follow_is_drained_back(busy):
    busy.cloud.follow = raising(RefusedError("the new image does not boot on it"))
    busy.cloud.offers = lambda *_: []
    busy.cloud.upgrade("workers", "next")
    busy.run(30 * MINUTE)
    assert (names(busy), busy.all_running()) == ({"workers"}, True)


def test_turned_off_it_drains_back_and_deletes_but_not_while_paused(busy):
    busy.api.lease_annotations[PAUSE] = "true"
    busy.settings = replace(busy.settings, provisioning=())
    busy.restart()
    busy.run(20 * MINUTE)
    assert busy.sizes() == {OURS: 3}
    del busy.api.lease_annotations[PAUSE]
    busy.run(40 * MINUTE)
    assert (busy.sizes(), names(busy), busy.cloud.templates) == ({"workers": 6}, {"workers"}, {})
    assert busy.all_running()


def test_removals_count_against_the_sources_rate_even_once_their_group_is_deleted(sim):
    for each in TYPES[2:4]:
        sim.add_group(replace(made_like(source(), each, "a"), target=1))
    sim.start(policies=(Policy(groups=("workers",), budgets=(Budget(nodes=NodeCount(1), per=HOUR),)),))
    sim.run(30 * MINUTE)
    assert (len(sim.seen(GroupDeleted)), len(sim.nodes())) == (1, 1)


def test_what_a_crash_left_is_tidied_even_with_provisioning_off_and_then_never_looked_for_again(busy):
    busy.process.kill()
    busy.workloads.scale(busy.web, 0)
    del busy.cloud._groups[OURS]
    busy.start(provisioning=())
    busy.run(MINUTE)
    assert busy.cloud.templates == {}
    since = busy.clock.now()
    busy.restart()
    busy.run(HOUR)
    assert not busy.journal.of(Verb.TIDY, since=since)


def test_another_clusters_made_group_is_never_deleted(sim):
    sim.add_group(source("ours", cluster="ours", target=1, min_size=1))
    sim.cloud.add(made_like(source("theirs", cluster="theirs"), TYPES[2], "a"))
    sim.start(**ON)
    sim.run(70 * MINUTE)
    assert not sim.journal.of(Verb.DELETE, Verb.FOLLOW)


def test_a_type_that_does_not_boot_costs_one_attempt_in_any_zone(sim):
    sim.add_group(source("others", zone="b"))
    for like, zone in ((source(), "a"), (source("others"), "b")):
        sim.traits[made_name(like, "compute-8", zone)] = Traits(boot_seconds=math.inf)
    web = sim.deploy(replicas=16)
    sim.start(**ON | {"provisioning": (Provisioning(instance_types=("compute-8",), max_groups=2),)})
    sim.settle(within=20 * MINUTE)
    assert set(sim.sizes()) <= {"workers", "others"}
    first = len(sim.journal.of(Verb.MAKE))
    sim.restart(after=4 * HOUR)
    sim.workloads.scale(web, 48)
    sim.settle()
    assert len(sim.journal.of(Verb.MAKE)) == first > 0


@pytest.mark.parametrize("stockout", [Stockout.REFUSED, Stockout.REPORTED])
def test_after_a_first_launch_fails_pods_go_to_the_source_and_not_to_another_new_type(sim, stockout):
    sim.traits[OURS] = Traits(stockout=stockout)
    sim.deploy(replicas=24)
    sim.start(**ON)
    sim.settle()
    assert sim.sizes() == {"workers": 6}
    (failure,) = sim.seen(ScaleUpFailed)
    assert failure.until > sim.clock.now() + 20 * HOUR


def test_missing_rights_give_one_error_and_the_source_still_scales(sim):
    sim.cloud.make = sim.cloud.tidy = raising(DeniedError("needs groups:Create"))
    web = sim.deploy(replicas=24)
    sim.start(**ON)
    sim.settle(within=2 * MINUTE)
    sim.run(10 * MINUTE)
    sim.workloads.scale(web, 48)
    sim.settle(within=2 * MINUTE)
    (trouble,) = sim.seen(Trouble)
    assert "groups cannot be made" in trouble.message
    assert "groups:Create" in trouble.message
    assert (sim.sizes(), sim.seen(ScaleUpFailed)) == ({"workers": 12}, [])


def test_a_provider_that_cannot_make_groups_says_so_and_scales(sim):
    sim.provider = InterceptedProvider(sim.cloud, lambda *_: None)
    sim.deploy(replicas=24)
    sim.start(**ON)
    sim.settle()
    assert sim.sizes() == {"workers": 6}
    assert "no groups are made like workers: the provider test cannot make groups" in sim.plan.assumptions


def test_offers_that_hang_hold_pods_up_for_seconds_only(sim):
    def hang(*_):
        sim.cloud.links["offers"].hang(HOUR)
        with sim.cloud.links["offers"].request():
            return []

    sim.cloud.offers = hang
    sim.deploy(replicas=24)
    sim.start(**ON)
    sim.settle(within=90)
    assert sim.sizes() == {"workers": 6}
