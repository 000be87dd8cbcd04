"""A plugin's fault is reported, and holds nothing else up."""

from tests.support.builders import NOW, group, pods, snapshot
from tests.support.virtual.simulated import MINUTE
from trimtab.control.loop_events import Trouble
from trimtab.model.expanders import Expander
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.simulation.link import Stall


def start_with_slow_hooks(sim, name, seconds):
    """Each time that the group has changed, its hooks take so long."""
    describe, due = sim.describe, []

    def slowly(listed):
        if listed.name == name and not due:
            due.append(listed)
            raise Stall(seconds)
        if listed.name == name:
            due.clear()
        return describe(listed)

    sim.describe = slowly
    sim.start()
    del sim.describe


def test_a_hook_that_hangs_makes_only_its_own_group_unknown(sim):
    sim.group("cheap", price=0.1, target=1)
    sim.group("other")
    start_with_slow_hooks(sim, "cheap", 60 * MINUTE)
    sim.deploy(replicas=2, cpu=3)
    sim.settle(within=2 * MINUTE)
    assert sim.launched() == {"other": 1}


def test_hooks_that_hang_for_many_groups_do_not_add_up_to_a_delay_for_the_rest(sim):
    for number in range(60):
        sim.group(f"hanging-{number}")
    sim.group("other")
    describe = sim.describe

    def hanging(listed):
        if listed.name != "other":
            raise Stall(60 * MINUTE)
        return describe(listed)

    sim.describe = hanging
    sim.start()
    del sim.describe
    sim.deploy(cpu=3)
    sim.run(20)
    assert sim.launched() == {"other": 1}


def test_a_group_whose_hook_is_merely_slow_grows_and_shrinks(sim):
    sim.group()
    start_with_slow_hooks(sim, "workers", 20)
    web = sim.deploy(replicas=2, cpu=3)
    sim.settle(within=3 * MINUTE)
    sim.workloads.scale(web, 0)
    sim.run(30 * MINUTE)
    assert (sim.launched(), sim.sizes(), sim.seen(Trouble)) == ({"workers": 2}, {}, [])


def test_finding_no_groups_is_reported_until_there_is_one(sim):
    sim.start()
    sim.run(MINUTE)
    assert "found no node groups" in sim.seen(Trouble)[0].message
    sim.group()
    sim.run(MINUTE)
    sim.events.clear()
    sim.run(MINUTE)
    assert sim.seen(Trouble) == []


def test_an_expander_that_raises_is_named_in_the_plan():
    broken = Expander(name="broken", choose=lambda *_: 1 / 0)
    plan = decide(snapshot([group()], pods(2)), Settings(), NOW, [broken])
    assert plan.add
    assert [each for each in plan.assumptions if "expander broken failed" in each and "division by zero" in each]
