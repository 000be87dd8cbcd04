"""Groups that discovery matches, though their machines join another cluster."""

import math
from dataclasses import replace

import pytest

from tests.support.builders import listed
from tests.support.virtual.simulated import HOUR, MINUTE
from tests.support.virtual.unreliable import Unreliable
from trimtab.simulation.cloud.traits import Stockout, Traits
from trimtab.simulation.journal import Verb


def foreign(sim, name, instances=0, **fields):
    """The cheapest group. No instance of it is ever a node here."""
    sim.traits[name] = Traits(boot_seconds=math.inf)
    sim.cloud.add(listed(name, price=0.01, target=instances, **fields))


def touched(sim):
    return {write.subject for write in sim.journal.of(Verb.GROW, Verb.REMOVE, Verb.GIVE_UP)}


@pytest.mark.parametrize(
    ("ours", "theirs", "instances"),
    [("staging", "prod", 0), ("staging", "prod", 5), ("", "prod", 5), ("staging", "", 5), ("", "", 5)],
)
def test_another_clusters_group_is_never_touched_and_holds_no_pod_up_for_long(sim, ours, theirs, instances):
    sim.group(cluster=ours, target=1)
    foreign(sim, "theirs", instances, cluster=theirs)
    sim.deploy(replicas=8)
    sim.start()
    sim.settle(within=90 if ours and theirs else 5 * MINUTE)
    sim.run(HOUR)
    assert touched(sim) == {"workers"}
    assert sim.plan.groups["theirs"].barred.startswith("is left alone")
    assert sum("theirs is left alone" in line for line in sim.plan.assumptions) == 1


def test_an_empty_group_is_judged_by_the_running_instances_of_its_cluster(sim):
    foreign(sim, "busy", 3, cluster="prod")
    foreign(sim, "empty", cluster="prod")
    sim.deploy()
    sim.start()
    sim.run(HOUR)
    assert touched(sim) == set()


def test_another_clusters_unfilled_capacity_is_not_given_up(sim):
    foreign(sim, "theirs")
    sim.traits["theirs"].stockout = Stockout.REPORTED
    sim.cloud.grow(sim.cloud["theirs"], 3)
    sim.start()
    sim.run(HOUR)
    assert sim.cloud["theirs"].target == 3


@pytest.mark.parametrize(
    ("name", "grown"), [("", set()), ("shop", set()), ("blog", set()), ("a/shop", {"workers"})], ids=str
)
def test_among_several_clusters_with_no_node_only_the_flag_decides(sim, name, grown):
    sim.group(cluster="a/shop")
    foreign(sim, "theirs", cluster="b/shop")
    sim.deploy()
    sim.start(cluster_name=name)
    sim.run(5 * MINUTE)
    assert touched(sim) == grown
    assert grown or "--cluster-name" in sim.plan.unschedulable.popitem()[1].message


def test_which_cluster_is_ours_is_remembered_with_no_node_left_and_after_a_restart(sim):
    sim.group(cluster="staging", target=1)
    foreign(sim, "theirs", cluster="prod")
    sim.start()
    sim.run_until(lambda: not sim.nodes(), within=HOUR, step=MINUTE)
    sim.restart()
    sim.deploy()
    sim.settle()
    assert touched(sim) == {"workers"}


def test_a_group_that_is_handed_to_another_cluster_is_no_longer_ours(sim):
    sim.group("kept", cluster="staging", target=1, min_size=1)
    sim.group(cluster="staging", target=1)
    sim.start()
    sim.run_until(lambda: not sim.nodes("workers"), within=HOUR, step=MINUTE)
    sim.traits["workers"].boot_seconds = math.inf
    sim.cloud.add(replace(sim.cloud["workers"], cluster="prod", target=2))
    assert sim.churn_over(HOUR) == []


def test_an_instance_asked_for_here_is_reaped_by_the_next_leader_too(sim):
    sim.group(traits=Traits(boot_seconds=math.inf))
    web = sim.deploy()
    sim.start()
    sim.run_until(lambda: sim.journal.of(Verb.GROW), within=MINUTE, step=0.01)
    sim.workloads.scale(web, 0)
    sim.restart()
    sim.run(HOUR)
    assert (sim.launched(), sim.sizes()) == ({"workers": 1}, {})


def test_instances_asked_for_here_stay_ours_when_a_removal_is_ignored(sim):
    sim.group(traits=Traits(boot_seconds=math.inf))
    web = sim.deploy(replicas=3, cpu=3)
    sim.provider = Unreliable(sim, sim.random("provider"))
    sim.provider.ignore_marks("workers", 20 * MINUTE, takes_another=False)
    sim.start()
    sim.run(MINUTE)
    sim.workloads.scale(web, 0)
    # The listing that would show the miss comes late.
    sim.journal.listeners.append(lambda write: write.verb is Verb.REMOVE and sim.cloud.link.hang(MINUTE))
    sim.run(3 * HOUR)
    assert (sim.launched(), sim.sizes()) == ({"workers": 3}, {})


def test_nothing_is_reaped_where_our_instance_cannot_be_told_from_others(sim):
    foreign(sim, "theirs")
    sim.deploy()
    sim.start()
    sim.run(MINUTE)
    sim.cloud.grow(sim.cloud["theirs"], 3)
    assert sim.churn_over(HOUR) == []
