"""Launches that go otherwise than planned."""

import math

import pytest

from tests.support.builders import listed, node, pod
from tests.support.virtual.simulated import CONSOLIDATING, HOUR, MINUTE
from trimtab.control.loop_events import ScaleUpFailed, Steered, UnregisteredRemoved
from trimtab.model.cluster.marks import HOLD
from trimtab.model.cluster.nodes import ZONE, Taint
from trimtab.model.cluster.objects import Claim, Volume
from trimtab.model.cluster.pods import Toleration
from trimtab.model.cluster.selectors import NodeTerm, Requirement
from trimtab.model.quantity import GIB, MIB
from trimtab.simulation.cloud.traits import Stockout, Traits
from trimtab.simulation.journal import Verb


def test_pending_pods_get_their_nodes_once_and_land_where_they_were_steered(sim):
    sim.group()
    sim.daemon_sets.add("agent", pod("agent-0", cpu="500m").shape)
    sim.deploy("web", 6, cpu="500m")
    sim.deploy("db", 3, cpu="2500m")
    sim.start()
    sim.settle(within=90)
    sim.run(HOUR)
    assert sim.launched() == sim.sizes() == {"workers": 3}
    assert [(steered.hits, steered.misses) for steered in sim.seen(Steered)] == [(3, 0)] * 3
    assert sim.marked() == sim.cordoned() == []


def overestimated(sim):
    template = {"stated": {}, "capacity": {"cpu": 4000, "memory": 1500 * MIB}, "instance_type": "small"}
    sim.group("small", Traits(allocatable={"memory": 1400 * MIB}), price=0.1, **template)
    sim.deploy(memory="1450Mi")


def test_an_overestimated_group_is_tried_once_and_then_a_larger_one(sim):
    overestimated(sim)
    sim.group("large", price=0.5)
    sim.start()
    sim.settle()
    sim.run(HOUR)
    assert (sim.launched(), sim.sizes()) == ({"small": 1, "large": 1}, {"large": 1})


def test_a_real_size_is_remembered_after_the_group_empties_and_after_a_restart(sim):
    overestimated(sim)
    sim.start()
    sim.run(HOUR)
    assert sim.sizes() == {}
    sim.restart()
    sim.deploy("another", memory="1450Mi")
    sim.run(HOUR)
    assert sim.launched() == {"small": 1}
    assert ["1400 MiB" in str(why) for why in sim.plan.unschedulable.values()] == [True, True]


@pytest.mark.parametrize("restart", [False, True])
@pytest.mark.parametrize("steer", [False, True])
def test_pitfall_2_a_node_whose_gpu_is_late_is_neither_full_nor_idle(sim, steer, restart):
    for name in ("gpu-a", "gpu-b"):
        sim.group(name, Traits(device_seconds=3 * MINUTE), gpus=1)
    sim.deploy(gpus=1)
    sim.start(steer=steer, scale_down_unneeded_time=10, scale_down_delay_after_add=0)
    sim.run(2 * MINUTE)
    if restart:
        sim.restart()
    sim.settle()
    sim.run(HOUR)
    assert [write.verb for write in sim.churn()] == [Verb.GROW]
    assert sum(sim.launched().values()) == 1


@pytest.mark.parametrize(
    ("stockout", "not_before", "by"),
    [(Stockout.REFUSED, 0, 90), (Stockout.REPORTED, 0, 120), (Stockout.SILENT, 15 * MINUTE, 17 * MINUTE)],
)
def test_pitfall_3_a_group_that_launches_nothing_gives_way_to_the_next(sim, stockout, not_before, by):
    sim.group("preferred", Traits(stockout=stockout), price=0.1)
    sim.group("second", price=0.2)
    sim.deploy(replicas=5, cpu=3)
    sim.start()
    sim.run(not_before)
    assert sim.launched() == {}
    sim.settle(within=by - not_before)
    assert sim.launched() == {"second": 5}
    assert sim.cloud["preferred"].target == 0
    assert [failure.group for failure in sim.seen(ScaleUpFailed)] == ["preferred"]


def test_a_node_that_came_while_its_group_could_not_be_listed_is_not_waited_for_again(sim):
    sim.group("a", zone="a", price=0.1)
    sim.group("b", zone="b")
    web = sim.deploy(replicas=1, cpu=3)
    sim.start()
    sim.run_until(lambda: sim.cloud["a"].target, within=MINUTE, step=0.01)
    sim.cloud.links["a"].cut(HOUR)
    sim.run(3 * MINUTE)
    sim.workloads.scale(web, 2)
    sim.run(3 * MINUTE)
    assert sim.all_running()


def test_a_taint_put_on_a_groups_only_node_of_an_older_image_does_not_stop_its_growth(sim):
    sim.group(target=1)
    sim.cloud.drift("workers", "a new image")
    sim.start(scale_down_enabled=False)
    sim.run(HOUR)
    sim.store.update_node(*sim.nodes(), taints=(Taint("suspect"),))
    sim.deploy()
    sim.settle()
    assert sim.launched() == {"workers": 1}


def test_a_request_that_waited_while_another_failed_is_not_sent(sim):
    sim.group(traits=Traits(stockout=Stockout.REFUSED))
    sim.start()
    sim.run(MINUTE)
    # A first request waits a few seconds to be recorded on the Lease.
    sim.api.link.hang(10)
    sim.deploy("first", cpu=3)
    sim.run(3)
    sim.deploy("second", cpu=3)
    sim.run(MINUTE)
    assert len(sim.journal.of(Verb.GROW)) == 1


def test_a_zone_that_hangs_delays_nobody_and_loses_nothing(sim):
    sim.group("a", zone="a", price=0.1, target=2)
    sim.group("b", zone="b")
    sim.cloud.links["a"].hang(2 * HOUR)
    sim.deploy(replicas=4, cpu=3)
    sim.start()
    sim.settle(within=90)
    sim.workloads.scale(next(iter(sim.workloads)), 0)
    sim.run(HOUR)
    assert (sim.launched(), sim.sizes()) == ({"b": 2}, {"a": 2})


def volume_in_zone_b(sim, **traits):
    sim.group("wide", Traits(**traits), zones=("a", "b", "c"), price=0.1)
    # Its first two nodes come up in the other zones.
    sim.traits["wide"].zones = ("a", "c")
    sim.cloud.grow(sim.cloud["wide"], 2)
    sim.deploy("web", 2, cpu=3)
    sim.settle()
    sim.traits["wide"].zones = traits.get("zones", ())
    in_b = (NodeTerm((Requirement(ZONE, "In", ("b",)),)),)
    sim.store.put(Volume(name="disk", node_affinity=in_b, claim="default/data", size=GIB))
    sim.store.put(Claim(name="data", volume="disk", bound=True))
    sim.deploy("db", workload={"claims": ("data",)})


def test_a_volumes_zone_is_served_by_a_group_pinned_to_it(sim):
    volume_in_zone_b(sim)
    sim.group("pinned", zone="b", price=0.5)
    sim.start()
    sim.settle(within=90)
    assert [write.subject for write in sim.churn()] == ["pinned"]


def test_a_group_that_picks_its_own_zone_is_not_grown_for_ever(sim):
    volume_in_zone_b(sim, zones=("a", "c"))
    sim.start()
    sim.run(5 * MINUTE)
    assert len(sim.journal.of(Verb.GROW)) <= 3
    assert len(sim.plan.unschedulable) == 1
    sim.run(3 * HOUR)
    # One more after each backoff, which grows to half an hour.
    assert len(sim.journal.of(Verb.GROW)) <= 3 + 8
    assert sim.sizes()["wide"] <= 3


def test_pitfall_5_an_instance_that_lingers_while_terminating_is_not_capacity(sim):
    sim.group(traits=Traits(termination_seconds=HOUR), target=1, cpu=32, memory="64Gi")
    sim.start()
    sim.run_until(lambda: sim.journal.of(Verb.REMOVE), within=30 * MINUTE)
    (lingering,) = sim.nodes()
    web = sim.deploy(replicas=20)
    sim.run(sim.settings.scan_interval + 1)
    assert sim.cloud["workers"].target == 2
    sim.settle(within=90)
    assert lingering in sim.nodes()
    assert lingering not in {pod.node for pod in sim.workloads.pods(web)}
    sim.run(2 * HOUR)
    assert [write.verb for write in sim.churn()] == [Verb.REMOVE, Verb.GROW]


@pytest.mark.parametrize("delay", ["launch_seconds", "boot_seconds"])
def test_pitfall_13_an_instance_that_comes_after_its_deadline_is_not_left_running(sim, delay):
    sim.group("late", Traits(**{delay: 7 * MINUTE}), gpus=1, price=1)
    sim.group("prompt", gpus=1, price=2)
    sim.deploy(gpus=1)
    sim.start(max_node_provision_time=5 * MINUTE)
    sim.settle(within=8 * MINUTE)
    sim.run(HOUR)
    assert sum(sim.sizes().values()) == len(sim.nodes()) == 1
    assert sim.cloud["late"].target == sim.sizes().get("late", 0)


def test_pitfall_13_an_instance_that_nobody_waits_for_is_managed_if_it_joins(sim):
    sim.group()
    sim.start()
    sim.run(MINUTE)
    sim.cloud.grow(sim.cloud["workers"], 1)
    sim.run_until(sim.nodes, within=2 * MINUTE)
    sim.run_until(lambda: not sim.sizes(), within=30 * MINUTE)
    assert sim.seen(UnregisteredRemoved) == []


def test_instances_that_never_join_are_removed_by_id_and_tried_ever_less_often(sim):
    sim.group("broken", Traits(boot_seconds=math.inf))
    sim.deploy()
    sim.start(max_node_provision_time=5 * MINUTE)
    sim.run(3 * HOUR)
    ended = [machine for machine in sim.machines.ever if machine.stopped]
    assert [removed.instance for removed in sim.seen(UnregisteredRemoved)][: len(ended)] == [m.instance for m in ended]
    assert all(machine.stopped - machine.started < 7 * MINUTE for machine in ended)
    assert 2 <= len(sim.machines.ever) <= 8


@pytest.mark.parametrize("moment", [1, 20, 50])
def test_a_kill_during_a_launch_or_a_hold_buys_nothing_twice(sim, moment):
    sim.group()
    sim.deploy(replicas=12)
    sim.start()
    sim.run(moment)
    assert bool(sim.marked(HOLD)) == (moment == 50)
    sim.restart(after=5)
    sim.settle()
    sim.run(5 * MINUTE)
    assert sim.launched() == {"workers": 3}
    assert sim.marked() == sim.cordoned() == []


def test_sigterm_lifts_a_hold(sim):
    sim.group(traits=Traits(ready_seconds=60))
    sim.deploy()
    sim.start()
    sim.run_until(sim.cordoned, within=MINUTE)
    sim.process.terminate()
    sim.run_until(lambda: not sim.process.running, within=10)
    assert sim.marked() == sim.cordoned() == []


def test_pods_return_to_the_cheaper_group_once_it_has_machines_again(sim):
    sim.add_group(listed("spot", price=0.06), Traits(stockout=Stockout.REPORTED))
    sim.group("on-demand", price=0.2)
    sim.deploy(replicas=8)
    sim.start(policies=(CONSOLIDATING,))
    sim.settle()
    attempts = sim.churn_over(2 * HOUR)
    assert sim.sizes() == {"on-demand": 2}
    assert {write.verb for write in attempts} == {Verb.GROW}
    assert len(attempts) <= 7
    sim.traits["spot"].stockout = None
    sim.run_until(lambda: sim.sizes() == {"spot": 2}, within=45 * MINUTE)
    assert sim.churn_over(2 * HOUR) == []
    assert len(sim.journal.of(Verb.EVICT)) == 8


def with_one_unneeded_node(sim, **really):
    """The provider does not know what its nodes are really like."""
    sim.group(target=1, traits=Traits(node=node(**really)))
    sim.run(5 * MINUTE)
    sim.start()
    sim.run(MINUTE)


@pytest.mark.parametrize("restart", [False, True])
def test_an_empty_group_is_remembered_with_its_labels_and_taints(sim, restart):
    with_one_unneeded_node(sim, labels={"team": "db"}, taints=(Taint("db"),))
    sim.run_until(lambda: not sim.nodes(), within=HOUR)
    if restart:
        sim.restart()
    sim.deploy("stranger")
    assert sim.churn_over(HOUR) == []
    sim.deploy("member", node_selector={"team": "db"}, tolerations=(Toleration("db", "Exists"),))
    sim.run_until(lambda: sim.nodes() and sim.pending() == 1, within=5 * MINUTE)


def test_a_taint_that_comes_with_every_node_costs_one_launch(sim):
    sim.group(traits=Traits(node=node(taints=(Taint("db"),))))
    sim.deploy("stranger")
    sim.start()
    sim.run(2 * HOUR)
    assert (sim.launched(), sim.sizes()) == ({"workers": 1}, {})


def test_a_taint_put_by_hand_on_its_last_node_does_not_outlive_that_node(sim):
    with_one_unneeded_node(sim)
    sim.store.update_node(*sim.nodes(), taints=(Taint("quarantine"),))
    sim.run_until(lambda: not sim.nodes(), within=HOUR)
    sim.deploy()
    sim.settle()
    assert sim.launched() == {"workers": 1}
