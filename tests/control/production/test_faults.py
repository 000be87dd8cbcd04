"""The real process under real faults. Each ends with all pods running, nothing bought twice and no mark left."""

import math
import os
import signal
from pathlib import Path

import pytest

from tests.control.production.scene import LEASE, SHORT_LEASE, STATUS, fetch, wait_for_a_decision
from tests.support import objects
from tests.support.real.api import NODES, PODS
from tests.support.real.relay import Relay
from tests.support.waiting import consistently, eventually

HOLD = "trimtab.dev/hold"
BEING_DELETED = "ToBeDeletedByClusterAutoscaler"
OPERATORS_CORDON = {"cordon", "node.kubernetes.io/unschedulable"}


def hold_two_nodes(scene, *flags, kubeconfig=None):
    """Returns once two launched nodes are held. They stay unready until `finish_booting`."""
    scene.kubelets.ready_after = math.inf
    scene.demand_two_nodes()
    trimtab = scene.start(*flags, kubeconfig=kubeconfig)
    eventually(lambda: len(scene.marked(HOLD)) == len(scene.marked("cordon")) == 2, "two holds")
    return trimtab


def finish_booting(scene):
    for name in scene.capi.launched:
        scene.kubelets.set_ready(name)


def test_killed_during_a_launch(scene):
    scene.demand_two_nodes()
    with scene.capi.frozen():
        first = scene.start(*SHORT_LEASE)
        eventually(lambda: scene.capi.replicas(scene.workers) == 2)
        first.kill()
        wait_for_a_decision(scene.start())
        consistently(lambda: scene.capi.replicas(scene.workers) == 2, seconds=1.5)
    scene.ends_well()


def test_killed_during_a_hold(scene):
    hold_two_nodes(scene, *SHORT_LEASE).kill()
    wait_for_a_decision(scene.start())
    finish_booting(scene)
    scene.ends_well()


def test_stopped_during_a_hold(scene):
    assert hold_two_nodes(scene).terminate() == 0
    assert (scene.marked(HOLD), scene.marked("cordon"), scene.holder()) == ([], [], "")
    finish_booting(scene)
    scene.ends_well()


def start_a_drain(scene, *flags):
    """Two nodes with a small pod each, and a third that an operator has cordoned. One eviction has begun."""
    scene.api.scale(scene.workers, 3)
    *_, cordoned = scene.capi.wait_for(scene.workers, 3)
    eventually(lambda: len(scene.api.items(NODES)) == 3 and not scene.marks())
    keep = {"cluster-autoscaler.kubernetes.io/scale-down-disabled": "true"}
    scene.api.patch(f"{NODES}/{cordoned}", {"metadata": {"annotations": keep}, "spec": {"unschedulable": True}})
    filler = scene.api.create(objects.deployment("filler", 2, cpu="3"))
    eventually(lambda: len(scene.kubelets.running()) == 2)
    for small in objects.movable_pair(cpu="700m"):
        scene.api.create(small)
    eventually(lambda: len(scene.kubelets.running()) == 4)
    scene.api.scale(filler, 0)
    eventually(lambda: len(scene.api.items(PODS)) == 2)

    scene.kubelets.stop_after = 3600
    trimtab = scene.start(*flags)
    [leaving] = eventually(lambda: [pod for pod in scene.api.items(PODS) if "deletionTimestamp" in pod["metadata"]])
    assert scene.marked(BEING_DELETED) == [leaving["spec"]["nodeName"]]
    scene.kubelets.stop_after = 0.2
    return trimtab, leaving, {cordoned: OPERATORS_CORDON}


def test_pitfall_12_killed_during_a_drain(scene):
    first, leaving, operators = start_a_drain(scene, *SHORT_LEASE)
    first.kill()
    wait_for_a_decision(scene.start())
    scene.api.delete(leaving)
    scene.ends_well(pods=2, nodes=2, bought=3, other_marks=operators)


def test_stopped_during_a_drain(scene):
    trimtab, leaving, operators = start_a_drain(scene)
    assert trimtab.terminate() == 0
    # The soft taint hinders no pod, and is the next leader's to keep or lift, as it is with Cluster Autoscaler.
    assert scene.marked(BEING_DELETED) == scene.marked("trimtab.dev/removal") == []
    assert scene.marked("cordon") == list(operators)
    scene.api.delete(leaving)
    scene.start("--scale-down-enabled=false")
    scene.ends_well(pods=2, nodes=3, bought=3, other_marks=operators)


def test_a_leader_that_was_frozen_past_its_lease_does_not_act(scene):
    def writes():
        # It may have been frozen half-way through a renewal, which the server then refuses.
        return [
            (event["verb"], event["requestURI"])
            for event in scene.writes_by("frozen")
            if (event["requestURI"], event["responseStatus"]["code"]) != (LEASE, 409)
        ]

    frozen = scene.start(*SHORT_LEASE, kubeconfig=scene.user("frozen"))
    eventually(lambda: "Running" in str(scene.api.find(STATUS)), "its last write for a while")
    frozen.signal(signal.SIGSTOP)
    scene.demand_two_nodes()
    # This leader leaves the pods waiting, so that the frozen one wakes to work that it could do.
    idle = scene.start("--new-pod-scale-up-delay=1h")
    wait_for_a_decision(idle)
    before, successor = writes(), scene.holder()

    frozen.signal(signal.SIGCONT)
    assert frozen.wait() == 1
    assert "lease" in frozen.log(last=1)
    assert (writes(), scene.holder()) == (before, successor)
    assert scene.capi.replicas(scene.workers) == 0

    idle.terminate()
    scene.start()
    scene.ends_well()


def test_the_api_server_restarts_during_a_hold_and_the_watches_expire(scene, tmp_path):
    def pod_listings():
        requests = scene.plane.requests_by("survivor")
        return sum(
            e["verb"] == "list" and e["objectRef"]["resource"] == "pods" and e["responseStatus"]["code"] == 200
            for e in requests
        )

    patient = ("--leader-elect-lease-duration=3m", "--leader-elect-renew-deadline=2m")
    with Relay(scene.user("survivor"), tmp_path) as relay:
        trimtab = hold_two_nodes(scene, *patient, kubeconfig=relay.kubeconfig)
        assert pod_listings() == 1
        # These events are lost to it for good: a restarted server remembers none from before its start.
        relay.cut()
        scene.kubelets.ready_after = 0.3
        finish_booting(scene)
        scene.api.create(objects.deployment("late", 1, cpu="3"))
        eventually(lambda: len(scene.api.items(PODS)) == 5)
        scene.plane.stop_api_server()
        scene.plane.start_api_server()
        relay.mend()
        scene.ends_well(pods=5, nodes=3, bought=3)
        assert pod_listings() >= 2
        assert trimtab.terminate() == 0


@pytest.fixture
def unreliable(scene, tmp_path):
    """Starts trimtab with the plugin in unreliable.py. Returns it once the fault has struck, and the fault's switch."""
    package = tmp_path / "unreliable-1.dist-info"
    package.mkdir()
    (package / "METADATA").write_text("Name: unreliable\nVersion: 1\n")
    (package / "entry_points.txt").write_text("[trimtab]\nunreliable = unreliable\n")
    switch = tmp_path / "fault"
    path = os.pathsep.join([str(tmp_path), str(Path(__file__).parent), os.environ["PYTHONPATH"]])

    def start(fault):
        switch.write_text(fault)
        flags = ("--cloud-provider=unreliable", "--initial-node-group-backoff-duration=1s")
        trimtab = scene.start(*flags, env={"FAULT": str(switch), "PYTHONPATH": path})
        eventually(switch.with_name(fault).exists, fault)
        return trimtab, switch

    return start


@pytest.mark.parametrize(
    "faults",
    [
        [
            "groups raises",
            "groups returns nothing",
            "groups returns words",
            "groups returns impossible groups",
            "groups hangs",
        ],
        ["grow raises", "grow hangs"],
        ["grow works but raises"],
    ],
    ids=lambda faults: faults[-1],
)
def test_a_provider_that_misbehaves(scene, unreliable, faults):
    scene.demand_two_nodes()
    trimtab, switch = unreliable(faults[0])
    for fault in faults[1:]:
        replacement = switch.with_suffix(".next")
        replacement.write_text(fault)
        replacement.replace(switch)
        eventually(switch.with_name(fault).exists, fault)
    consistently(lambda: fetch(trimtab, "/health-check"), "the process serves", seconds=1.5)
    switch.write_text("")
    scene.ends_well()
    assert trimtab.terminate() == 0


def test_a_provider_that_hangs_does_not_hold_up_the_exit(scene, unreliable):
    scene.demand_two_nodes()
    trimtab, _ = unreliable("grow hangs")
    assert trimtab.terminate(timeout=25) == 0
    assert scene.holder() == ""
