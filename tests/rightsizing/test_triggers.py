"""Sizing a request that an HPA scales on."""

import json
import math
from collections import deque

import pytest
from msgspec.structs import replace

from tests.support import rightsizing, sized
from tests.support.sized import DAY, WEB, container, pod, pods, vpa
from trimtab.rightsizing.advice.recommender import recommend
from trimtab.rightsizing.advice.triggers import Pinning, within_reach_of_triggers
from trimtab.rightsizing.advice.updates import Resize, Situation, Updater
from trimtab.rightsizing.hpa import hpa_for, with_pinned_triggers
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import ContainerPolicy, Hpa, Metered, SizedWorkload, VpaCondition
from trimtab.rightsizing.sources.decode.hpa import PINNED_REQUESTS, decode_hpa
from trimtab.rightsizing.usage.history import UsageHistory
from trimtab.rightsizing.usage.strategies import cost
from trimtab.simulation.clock import VirtualClock

CPU = Metered("", "cpu")
ONE_CPU, RESIZED, PROXY = container(cpu=1), container(cpu="250m"), container("proxy", cpu="100m")
WORKLOAD = SizedWorkload(WEB, template=pod("web", ONE_CPU))
MEMORY_ONLY = vpa(policies={"*": ContainerPolicy(resources=("memory",))})


def decoded(hpa):
    return decode_hpa(json.dumps(hpa).encode())


PINNING = {
    "sized by a VPA": ([WORKLOAD, vpa(), *pods(2, ONE_CPU)], {}, {CPU: 1000}),
    "with an injected container": ([WORKLOAD, vpa(), *pods(2, ONE_CPU, PROXY)], {}, {CPU: 1100}),
    "with no VPA": ([WORKLOAD, *pods(2, ONE_CPU)], {}, {}),
    "with a VPA that is Off": ([WORKLOAD, vpa(mode="Off"), *pods(2, ONE_CPU)], {}, {}),
    "with another recommender's": ([WORKLOAD, vpa(recommender="other"), *pods(2, ONE_CPU)], {}, {}),
    "with a VPA for memory": ([WORKLOAD, MEMORY_ONLY, *pods(2, ONE_CPU)], {}, {}),
    "pods that someone else has changed": ([WORKLOAD, vpa(), *pods(2, RESIZED)], {}, {}),
    "a container with no request": ([WORKLOAD, vpa(), *pods(2, ONE_CPU, container("proxy", cpu=0))], {}, {}),
    "an unknown template": ([vpa(), *pods(2, ONE_CPU)], {}, {}),
    "a new template": ([WORKLOAD, vpa(), *pods(2, RESIZED)], {CPU: 2000}, {CPU: 1000}),
    "resized pods that outlive their VPA": ([WORKLOAD, *pods(2, RESIZED)], {CPU: 1000}, {CPU: 1000}),
    "once they are replaced": ([WORKLOAD, *pods(2, ONE_CPU)], {CPU: 1000}, {}),
}


@pytest.mark.parametrize(("found", "before", "pinned"), PINNING.values(), ids=PINNING)
def test_a_target_changes_its_kind_only_when_that_moves_no_trigger(found, before, pinned):
    assert Pinning(WorkloadIndex(found), "default").requests(Hpa("web", WEB, {CPU: 20}), before) == pinned


def test_only_the_pinned_percentages_become_amounts():
    utilization = {"type": "Utilization", "averageUtilization": 50}
    of_main = {
        "type": "ContainerResource",
        "containerResource": {"name": "memory", "container": "main", "target": utilization},
    }
    queue = {"type": "External", "external": {"metric": {"name": "queue"}, "target": {"type": "Value", "value": 9}}}
    policy = rightsizing.policy("web", targetCPUUtilization=20, targetMemoryUtilization=80, metrics=[of_main, queue])
    requests = {CPU: 1100, Metered("main", "memory"): 2**30}
    hpa = with_pinned_triggers(hpa_for(policy), requests)
    assert hpa["metadata"]["annotations"] == {PINNED_REQUESTS: "cpu=1100m,main/memory=1Gi"}
    assert hpa["spec"]["metrics"][-1] == queue
    read = decoded(hpa)
    assert (read.pinned, read.utilization_of) == (requests, {("", "memory"): 80})
    assert read.triggers == {CPU: 220, ("main", "memory"): 2**29}
    hpa["metadata"]["annotations"][PINNED_REQUESTS] = "cpu=lots,,gpu=1"
    assert decoded(hpa).pinned == {}


def test_an_injected_containers_request_stays_since_the_trigger_is_read_off_it():
    hpa = Hpa("web", WEB, {}, triggers={CPU: 220}, pinned={CPU: 1100})
    assert list(WorkloadIndex([WORKLOAD, hpa, *pods(2, RESIZED, PROXY)]).hpa_held(WEB)) == [("proxy", "cpu")]


@pytest.mark.parametrize(
    ("trigger", "policy", "advised"),
    [(400, {}, 400), (2000, {}, 1000), (40, {}, 30), (400, {"*": ContainerPolicy(max_allowed={"cpu": 300})}, 300)],
)
def test_an_idle_pod_keeps_enough_to_reach_its_trigger(trigger, policy, advised):
    index = WorkloadIndex([WORKLOAD, Hpa("web", WEB, {}, triggers={CPU: trigger}), *pods(2, RESIZED, PROXY)])
    advice = within_reach_of_triggers({"main": sized.advice("30m", "1Gi")}, vpa(policies=policy), index)
    assert advice["main"].target == {"cpu": advised, "memory": 2**30}


class Week:
    """A Deployment of 1-CPU pods under a ScalingPolicy. Stands in for the HPA controller, metrics and kubelets."""

    STEP = 300

    def __init__(self, percent, *, sizing, pinning=True, days=7):
        self.replicas, self.requests, self.reserved = [], [], []
        self._clock, self._history, self._updater = VirtualClock(sized.NOW), UsageHistory(), Updater()
        self._stated = self._hpa = hpa_for(
            rightsizing.policy("web", minReplicas=2, maxReplicas=200, targetCPUUtilization=percent)
        )
        self._vpa, self._pinning = vpa(mode="InPlaceOrRecreate" if sizing else "Off"), pinning
        self._pods, self._born, self._wanted = {}, 0, deque(maxlen=2)
        self._scale(10)
        self._clock.every(self.STEP, self._step)
        self._clock.run(days * DAY)
        self._clock.close()

    def _step(self):
        now, hpa = self._clock.now(), decoded(self._hpa)
        load = 2500 + 1500 * math.sin(2 * math.pi * now / DAY)
        use = load / len(self._pods)
        reserved = sum(each.containers[0].requests["cpu"] for each in self._pods.values())
        ratio = use / hpa.triggers[CPU] if hpa.triggers else 100 * load / reserved / hpa.utilization_of[CPU]
        self._wanted.append(len(self._pods) if abs(ratio - 1) <= 0.1 else math.ceil(ratio * len(self._pods)))
        self._history.record([sized.sample(now, cpu=f"{use:.0f}m", uid=uid) for uid in self._pods])
        self._right_size(hpa, now)
        self._scale(min(max(*self._wanted, 2), 200))
        self.replicas.append(len(self._pods))
        self.reserved.append(reserved)
        self.requests.append({each.containers[0].requests["cpu"] for each in self._pods.values()})

    def _right_size(self, hpa, now):
        workload = replace(WORKLOAD, replicas=len(self._pods))
        index = WorkloadIndex([workload, self._vpa, *self._pods.values(), *[hpa] * self._pinning])
        if self._pinning:
            pinned = Pinning(index, "default").requests(decoded(self._stated), hpa.pinned)
            self._hpa = with_pinned_triggers(self._stated, pinned)
        (result,) = recommend([self._vpa], self._history, index, lambda _: (), cost, now)
        conditions = tuple(VpaCondition(note, "True") for note in result.notes)
        self._vpa = replace(self._vpa, advice=result.advice, conditions=conditions)
        situation = Situation(index=index, history=self._history, offers=lambda _: (), now=now)
        for update in self._updater.decide(self._vpa, situation):
            if isinstance(update, Resize):
                self._updater.resized(update.pod, now)
                self._pods[update.pod.uid] = replace(update.pod, containers=update.containers)

    def _scale(self, replicas):
        while len(self._pods) > replicas:
            self._pods.popitem()
        while len(self._pods) < replicas:
            self._born += 1
            name, now = f"web-{self._born}", self._clock.now()
            self._pods[name] = pod(name, ONE_CPU, created=now, started=now)

    def last(self, series, seconds):
        return series[-int(seconds // self.STEP) :]


@pytest.mark.slow
def test_over_a_week_the_request_settles_and_the_replicas_are_as_without_sizing():
    plain, week = Week(20, sizing=False), Week(20, sizing=True)
    assert max(plain.replicas) > 2 * min(plain.replicas)
    assert week.replicas == pytest.approx(plain.replicas, rel=0.1)
    # New pods start at the template's size here, until they are resized.
    settled = set().union(*week.last(week.requests, 5 * DAY)) - {1000}
    assert max(settled) <= 1.05 * min(settled)
    assert sum(week.last(week.reserved, DAY)) < 0.6 * sum(plain.last(plain.reserved, DAY))


@pytest.mark.slow
def test_with_the_trigger_left_to_move_the_two_chase_each_other():
    plain, chasing = Week(20, sizing=False, days=1), Week(20, sizing=True, pinning=False, days=1)
    assert max(chasing.replicas) > 2 * max(plain.replicas)
