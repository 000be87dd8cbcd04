"""Preemption and maintenance, through the real loop and Google's client. One replacement is bought for each."""

import threading
import time
from dataclasses import replace

import pytest

from tests.plugins.gce.cloud import PROJECT, STOCKOUT, A, B
from tests.plugins.gce.reading import seen
from tests.plugins.gce.server import RefusalError
from tests.support.virtual.real_provider import ProviderSimulation
from tests.support.virtual.simulated import EVERYTHING
from tests.support.waiting import eventually
from trimtab.model.cluster.nodes import Condition
from trimtab.model.policy import Policy
from trimtab.plugin.manager import Plugins
from trimtab_gce import hooks

SPOT, TERMINATE = {"provisioningModel": "SPOT"}, {"onHostMaintenance": "TERMINATE"}
VMS = f"/compute/v1/projects/{PROJECT}/zones/{A}/instances"


class CaughtUp:
    """The provider reads in the background and in real time, which the virtual clock would outrun."""

    def __init__(self, provider):
        self._provider = provider
        self.grow, self.remove, self.give_up = provider.grow, provider.remove, provider.give_up

    def groups(self):
        self._provider.groups()
        _await_reads()
        groups = self._provider.groups()
        _await_reads()
        return groups


def _await_reads():
    eventually(lambda: all(thread.name != "gce-read" for thread in threading.enumerate()), every=0.002)


@pytest.fixture
def sim():
    with ProviderSimulation(Plugins([hooks]), start=time.time() - 5) as simulation:
        yield simulation


@pytest.fixture
def begin(sim, compute, connect):
    def begun(scheduling, prepare=lambda vm: None):
        template = compute.template("v1", scheduling=scheduling)
        web, other = compute.mig("web", A, 2, template), compute.mig("other", B, 0, template)
        vm = web.staying[0]
        prepare(vm)
        sim.clock.every(
            1, lambda: [sim.note_death(each.provider_id) for mig in (web, other) for each in mig.settle()[1]]
        )
        sim.settings = replace(sim.settings, policies=(Policy(budgets=EVERYTHING),), scale_down_unneeded_time=3600)
        sim.manage(CaughtUp(connect(web, other)))
        sim.deploy("web", 2, cpu=3)
        sim.settle()
        assert sim.all_running()
        sim.start()
        sim.run(3)
        return web, other, vm

    return begun


def scheduled(compute, vm, number="7"):
    vm.extra["id"] = "7"
    upcoming = {"type": "SCHEDULED", "maintenanceStatus": "PENDING", "windowStartTime": "2099-01-01T00:00:00Z"}
    compute.documents[VMS] = [
        {"items": [{"name": vm.name, "id": number, "resourceStatus": {"upcomingMaintenance": upcoming}}]}
    ]


@pytest.mark.slow
@pytest.mark.parametrize("told", ["the group", "the kubelet"])
def test_a_preempted_vm_gives_up_its_place_to_another_pool(sim, begin, told):
    web, other, vm = begin(SPOT)
    if told == "the group":
        vm.action, vm.status, vm.errors = "RECREATING", "TERMINATED", [STOCKOUT]
    else:
        down = Condition(type="Ready", status="False", message="node is shutting down", since=sim.clock.now())
        sim.store.update_node(vm.provider_id, ready=False, conditions=(down,))
    sim.run(120)
    assert (sim.all_running(), sim.launched()) == (True, {other.url: 1})
    assert (vm.name in web.vms, len(web.vms), len(other.vms), web.victims) == (False, 1, 1, [])


@pytest.mark.slow
def test_maintenance_is_got_ahead_of(sim, compute, begin):
    web, other, vm = begin(TERMINATE, lambda vm: scheduled(compute, vm))
    sim.run_until(lambda: vm.name not in web.vms and sim.all_running(), within=300, step=10)
    assert (sum(sim.launched().values()), len(web.vms) + len(other.vms), sim.undrained) == (1, 2, [])
    assert compute.calls(f"{VMS}$")[0].query["filter"] == 'name eq "web-000.*"'


def test_a_vm_that_takes_a_preempted_ones_name_does_not_take_its_notice(compute, connect):
    mig = compute.mig("web", size=1, template=compute.template("v1", scheduling=SPOT))
    provider, [vm] = connect(mig), mig.staying
    vm.action, vm.status = "RECREATING", "STOPPING"
    first = seen(provider, mig, lambda group: group.instances and group.instances[0].notices).instances[0].notices
    vm.status, vm.errors = "", [STOCKOUT]
    assert seen(provider, mig, lambda group: group.instances[0].failure).instances[0].notices == first
    vm.status, vm.errors = "STAGING", []
    seen(provider, mig, lambda group: not group.instances[0].notices)


NOT_PREEMPTED = {
    "on demand": ({}, "RECREATING", {}),
    "restarted by the group": (SPOT, "RESTARTING", {}),
    "an update": (
        SPOT,
        "RECREATING",
        {"updatePolicy": {"type": "PROACTIVE"}, "status": {"versionTarget": {"isReached": False}}},
    ),
}


@pytest.mark.parametrize(("scheduling", "action", "extra"), NOT_PREEMPTED.values(), ids=NOT_PREEMPTED)
def test_other_stops_are_no_preemption(compute, connect, scheduling, action, extra):
    mig = compute.mig("web", size=1, template=compute.template("v1", scheduling=scheduling), **extra)
    mig.staying[0].action, mig.staying[0].status = action, "STOPPING"
    assert not seen(connect(mig), mig).instances[0].notices
    assert not compute.calls("/instances$")


def test_maintenance_of_an_earlier_vm_of_that_name_is_no_notice(compute, connect):
    mig = compute.mig("web", size=1, template=compute.template("v1", scheduling=TERMINATE))
    scheduled(compute, mig.staying[0], number="6")
    assert not seen(connect(mig), mig).instances[0].notices


def test_without_the_right_to_list_vms_the_group_scales_as_before(compute, connect):
    mig = compute.mig("web", size=1, template=compute.template("v1", scheduling=TERMINATE))
    compute.fail("/instances$", RefusalError(403, "forbidden"))
    provider = connect(mig)
    provider.grow(seen(provider, mig), 1)
    mig.settle()
    seen(provider, mig, lambda group: [each.state for each in group.instances] == ["running"] * 2)
    assert len(compute.calls("/instances$")) == 1
