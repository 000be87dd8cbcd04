"""From advice to each pod's new size, and whether and how it gets it."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.sized import HOUR, NOW, WEB, advice, container, pod, pods, sample, size, vpa
from trimtab.model.quantity import MIB
from trimtab.workloads.history import UsageHistory
from trimtab.workloads.inventory import Inventory
from trimtab.workloads.limits import resized
from trimtab.workloads.objects import (
    Condition,
    Container,
    ContainerPolicy,
    EvictionRequirement,
    Hpa,
    LimitRange,
    Resizing,
    Workload,
)
from trimtab.workloads.updates import Evict, Leave, Resize, Situation, Updater, controlling

LIMITED = container(cpu="100m", memory="1Gi", limits=size("300m", "2Gi"))
ONLY_REQUESTS = {"policies": {"*": ContainerPolicy(requests_only=True)}}
# The target, what else differs, and the requests and limits that result.
SIZES = {
    "limits keep their ratio": (size("250m", "300Mi"), {}, size("250m", "300Mi"), size("750m", "600Mi")),
    "requests only": (size(1, "300Mi"), ONLY_REQUESTS, size("300m", "300Mi"), size("300m", "2Gi")),
    "a container minimum": (size("10m"), {"container_min": size("50m")}, size("50m", "1Gi"), size("150m", "2Gi")),
    "a container maximum": (size(1), {"container_max": size(1)}, size("333m", "1Gi"), size("999m", "2Gi")),
    "a pod minimum": (size("10m"), {"pod_min": size("40m")}, size("40m", "1Gi"), size("120m", "2Gi")),
    "a pod maximum": (size(1), {"pod_max": size("600m")}, size("200m", "1Gi"), size("600m", "2Gi")),
    "recent use": (size(0, "300Mi"), {"recent": 1000 * MIB}, size("100m", "550Mi"), size("300m", "1100Mi")),
    "use near the limit": (size(0, "300Mi"), {"recent": 2000 * MIB}, LIMITED.requests, LIMITED.limits),
    "unknown use": (size(0, "300Mi"), {"recent": 0}, LIMITED.requests, LIMITED.limits),
}


@pytest.mark.parametrize(("target", "differences", "requests", "limits"), SIZES.values(), ids=SIZES)
def test_sizes(target, differences, requests, limits):
    ranges = dict(differences)
    policies, recent = ranges.pop("policies", {}), {"main": ranges.pop("recent", MIB)}
    (new,) = resized(pod("web-0", LIMITED), {"main": target}, vpa(policies=policies), LimitRange(**ranges), recent)
    assert (new.requests, new.limits) == (requests, limits)


BYTES = st.integers(1, 2**40)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(request=BYTES, slack=st.integers(0, 2**40), target=BYTES, recent=BYTES, spare=BYTES)
def test_a_memory_limit_is_whole_and_within_its_range_and_not_lowered_below_use(request, slack, target, recent, spare):
    old = Container("main", {"memory": request}, {"memory": request + slack})
    ranges = LimitRange(container_max={"memory": request + slack + spare})
    (new,) = resized(pod("web-0", old), {"main": {"memory": target}}, vpa(), ranges, {"main": recent})
    limit = new.limits["memory"]
    assert isinstance(limit, int)
    assert max(new.requests["memory"], min(recent, request + slack)) <= limit <= ranges.container_max["memory"]
    assert slack or limit == new.requests["memory"]


ROOMY = [size(8, "32Gi")]


def decide(running, *others, updater=None, webhook=False, offers=ROOMY, now=NOW, **fields):
    history = UsageHistory()
    history.record([sample(memory="50Mi")])
    inventory = Inventory([*running, *others])
    situation = Situation(inventory=inventory, history=history, offers=lambda _: offers, webhook_live=webhook, now=now)
    return (updater or Updater()).decide(vpa(**{"advice": {"main": advice("500m")}, **fields}), situation)


def kinds(updates):
    return [type(update) for update in updates]


NEAR, SMALLER = {"main": advice("115m")}, {"main": advice("50m", spread=5)}
UNSURE = (Condition("LowConfidence", "True"),)
OLD = {"started": NOW - 12 * HOUR}
DUE = {
    "out of bounds": (pods(2), {}, True),
    "within bounds": (pods(2), {"advice": NEAR}, False),
    "within bounds, but 15% off for 12 hours": (pods(2, **OLD), {"advice": NEAR}, True),
    "5% off for 12 hours": (pods(2, **OLD), {"advice": {"main": advice("105m")}}, False),
    "killed soon after starting": (pods(2, container(killed_at=NOW, killed_after=60)), {"advice": NEAR}, True),
    "killed long after starting": (pods(2, container(killed_at=NOW, killed_after=900)), {"advice": NEAR}, False),
    "no request": (pods(2, container(cpu=0)), {"advice": SMALLER}, True),
    "shrinking": (pods(2, **OLD), {"advice": SMALLER}, True),
    "shrinking on little history": (pods(2, **OLD), {"advice": SMALLER, "conditions": UNSURE}, False),
    "growing on little history": (pods(2, **OLD), {"advice": NEAR, "conditions": UNSURE}, True),
    "a requirement that holds": (pods(2), {"requirements": (EvictionRequirement(("cpu",), True),)}, True),
    "a requirement that fails": (pods(2), {"requirements": (EvictionRequirement(("cpu",), False),)}, False),
    "a pending pod is not grown": (pods(2, phase="Pending"), {}, False),
    "terminating": (pods(2, deleting=True), {}, False),
    **{mode: (pods(2), {"mode": mode}, True) for mode in ("Auto", "Recreate", "InPlace", "InPlaceOrRecreate")},
    **{mode: (pods(2), {"mode": mode}, False) for mode in ("Off", "Initial")},
}


@pytest.mark.parametrize(("running", "fields", "due"), DUE.values(), ids=DUE)
def test_when_a_pod_is_resized(running, fields, due):
    assert kinds(decide(running, **fields)) == [Resize] * due


def test_advice_from_before_an_hpa_is_not_applied_against_it():
    assert decide(pods(2), Hpa("web", WEB, frozenset({("", "cpu")}))) == []


@pytest.mark.parametrize(
    ("replicas", "running", "in_flight", "allowed"),
    [(2, 2, 0, 1), (5, 5, 0, 2), (10, 10, 0, 5), (10, 7, 0, 2), (10, 5, 0, 0), (10, 10, 4, 1), (10, 10, 5, 0)],
)
def test_tolerance(replicas, running, in_flight, allowed):
    busy = {"resizing": Resizing("InProgress", NOW)}
    listed = [replace(each, **busy) if index < in_flight else each for index, each in enumerate(pods(running))]
    assert kinds(decide(listed, Workload(WEB, replicas=replicas))) == [Resize] * allowed


def test_growing_pods_go_first():
    (update,) = decide([pod("large", container(cpu=8)), pod("small", container(cpu="350m"))])
    assert update.pod.name == "small"


GUARANTEED = container(limits=size("100m", "200Mi"))
LEFT = {
    "updatePolicy.minReplicas": (pods(1), {}),
    "from BestEffort to Burstable": (pods(2, container(cpu=0, memory=0)), {}),
    "from Guaranteed to Burstable": (pods(2, GUARANTEED), {"advice": {"main": advice("20m")}, **ONLY_REQUESTS}),
    "from Burstable to Guaranteed": (pods(2, container(limits=size("300m", "200Mi"))), ONLY_REQUESTS),
    "for the whole pod": (pods(2, has_pod_resources=True), {}),
}


@pytest.mark.parametrize(("why", "case"), LEFT.items(), ids=LEFT)
def test_pods_that_are_left_say_why(why, case):
    updates = decide(case[0], webhook=True, **case[1])
    assert kinds(updates) == [Leave] * len(case[0])
    assert why in updates[0].why


def stuck(state="Infeasible", age=0, name="web-0", **fields):
    return pod(name, container(asked=size("500m", "200Mi"), **fields), resizing=Resizing(state, NOW - age))


DONE = pod("done", container(cpu="500m"))
STUCK = {
    "infeasible": (stuck(), {}, Evict),
    "an error": (stuck("Error"), {}, Evict),
    "just deferred": (stuck("Deferred", 299), {}, None),
    "long deferred": (stuck("Deferred", 300), {}, Evict),
    "in progress": (stuck("InProgress", HOUR - 1), {}, None),
    "long in progress": (stuck("InProgress", HOUR), {}, Evict),
    "not seen by the kubelet yet": (replace(stuck(), resizing=None), {}, None),
    "the advice has dropped": (stuck(), {"advice": {"main": advice("300m")}, "mode": "InPlace"}, Resize),
    "the advice is back at what it has": (stuck(), {"advice": {"main": advice("100m")}}, Resize),
    "no webhook": (stuck(), {"webhook": False}, "its template's size"),
    "InPlace": (stuck(), {"mode": "InPlace"}, "never evicts"),
    "it would fit nowhere": (stuck(), {"offers": [size("400m", "32Gi"), size(8, "100Mi")]}, "no known node"),
    "the webhook would skip it": (stuck(skipped_by_webhook=True), {}, "would not size"),
}


@pytest.mark.parametrize(("waiting", "differences", "expected"), STUCK.values(), ids=STUCK)
def test_a_resize_that_does_not_finish(waiting, differences, expected):
    updates = decide([waiting, replace(DONE, containers=(container("other"),))], **{"webhook": True, **differences})
    if isinstance(expected, str):
        assert kinds(updates) == [Leave]
        assert expected in updates[0].why
    else:
        assert kinds(updates) == [expected] * bool(expected)


@pytest.mark.parametrize(("age", "expected"), [(299, []), (300, [Leave, Resize])])
def test_a_pod_with_no_room_to_grow_does_not_hold_up_the_others_for_long(age, expected):
    assert kinds(decide([stuck("Deferred", age), pod("web-1")])) == expected


def test_a_refused_resize_evicts_only_where_the_webhook_is_live():
    updater = Updater()
    updater.refused(pod(), "no such subresource", NOW, forbidden=False)
    assert kinds(decide([pod(), DONE], updater=updater)) == [Leave]
    assert kinds(decide([pod(), DONE], updater=updater, webhook=True)) == [Evict]


def test_a_size_that_a_quota_forbids_is_not_evicted_for():
    updater = Updater()
    updater.refused(pod(), "exceeded quota", NOW, forbidden=True)
    (update,) = decide([pod(), DONE], updater=updater, webhook=True)
    assert update == Leave(pod(), "the API server refused its resize: exceeded quota")


@pytest.mark.parametrize(("memory", "expected"), [("20Mi", Leave), ("30Mi", Evict)])
def test_no_eviction_gets_a_memory_limit_below_recent_use(memory, expected):
    """It has used 50Mi, and the webhook would keep its limit at twice its request."""
    waiting = pod("web-0", container(asked=size("500m", "20Mi"), limits=size(memory="400Mi")))
    waiting = replace(waiting, resizing=Resizing("Infeasible", NOW))
    other = replace(DONE, containers=(container("other"),))
    assert kinds(decide([waiting, other], webhook=True, advice={"main": advice("500m", memory)})) == [expected]


@pytest.mark.parametrize(("ready", "allowed"), [(False, 0), (True, 1)])
def test_the_rest_wait_until_a_resized_pod_is_ready_again(ready, allowed):
    updater = Updater()
    updater.resized(DONE, NOW - 60)
    assert kinds(decide([pod(), replace(DONE, ready=ready)], updater=updater)) == [Resize] * allowed


def test_pods_that_were_failing_already_are_resized():
    assert kinds(decide(pods(4, ready=False))) == [Resize] * 2


def evictions_in_a_day(replacement_cpu):
    """The webhook's Lease is fresh, and every resize turns out infeasible."""
    updater, times, reports = Updater(), [], set()
    running = {each.name: each for each in (stuck(name=f"web-{index}") for index in range(6))}
    for minute in range(0, 24 * 60, 10):
        now = NOW + 60 * minute
        updater.forget_old(now)
        for update in decide(running.values(), updater=updater, webhook=True, now=now):
            if isinstance(update, Evict):
                updater.evicted(vpa(), update, Inventory(running.values()), now)
                del running[update.pod.name]
                running[f"new-{minute}"] = pod(f"new-{minute}", container(cpu=replacement_cpu))
                times.append(minute)
            elif isinstance(update, Resize):
                running[update.pod.name] = stuck(name=update.pod.name)
            else:
                reports.add(update.why)
    return times, reports


def test_a_webhook_that_works_gets_every_pod_replaced_in_turn():
    assert evictions_in_a_day("500m") == ([0, 10, 20, 30, 40, 50], set())


def test_a_webhook_that_only_looks_healthy_is_backed_off_from_and_reported():
    times, reports = evictions_in_a_day("100m")
    assert [minute // 60 for minute in times] == [0, 1, 3, 7, 15]
    assert len(reports) == 5
    assert all("was not replaced at its new size" in report for report in reports)


def test_the_oldest_vpa_that_is_not_off_controls_a_workload():
    vpas = [vpa(name="off", mode="Off", created=1), vpa(name="newer", created=3), vpa(name="older", created=2)]
    assert [each.name for each in controlling(Inventory(vpas))] == ["older"]
