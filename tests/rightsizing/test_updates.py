"""From advice to each pod's new size, and whether and how it gets it."""

import json
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from tests.support import builders
from tests.support.sized import DAY, HOUR, NOW, WEB, advice, container, pod, pods, sample, size, vpa
from trimtab.kube.api.transport import _refusal
from trimtab.model.frozen import FrozenMap
from trimtab.model.quantity import MIB
from trimtab.rightsizing.advice.updates import Evict, Leave, Resize, Situation, Updater
from trimtab.rightsizing.controllers.applying import Applier, _resize_patch
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import (
    ContainerPolicy,
    EvictionRequirement,
    Hpa,
    Metered,
    Quota,
    Ref,
    Resizing,
    SizedWorkload,
    VpaCondition,
)
from trimtab.rightsizing.sources.access import Complaints
from trimtab.rightsizing.usage.history import UsageHistory

LIMITED = container(cpu="100m", memory="1Gi", limits=size("300m", "2Gi"))
ONLY_REQUESTS = {"policies": {"*": ContainerPolicy(requests_only=True)}}
# What a dry run gives, where a test says only that there is a webhook.
REBORN = container(cpu="500m")
ROOMY = [size(8, "32Gi")]


def situation_of(running, *others, webhook=False, offers=ROOMY, now=NOW, facts=None, quotas_known=True, days=0):
    history = UsageHistory()
    for time in (NOW - days * DAY, NOW):
        history.record([sample(time, memory="50Mi")])
    index = WorkloadIndex([*running, *others], quotas_known=quotas_known)
    rehearsal = {"rehearse": lambda old: replace(old, containers=(REBORN if webhook is True else webhook,))}
    facts = (facts or {}) | (rehearsal if webhook else {})
    return Situation(index=index, history=history, offers=lambda _: offers, now=now, **facts)


def decide(running, *others, updater=None, webhook=False, offers=ROOMY, now=NOW, facts=None, days=0, **fields):
    situation = situation_of(running, *others, webhook=webhook, offers=offers, now=now, facts=facts, days=days)
    return (updater or Updater()).decide(vpa(**{"advice": {"main": advice("500m")}, **fields}), situation)


def kinds(updates):
    return [type(update) for update in updates]


NEAR, SMALLER = {"main": advice("115m")}, {"main": advice("50m", spread=5)}
UNSURE = (VpaCondition("LowConfidence", "True"),)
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
    assert decide(pods(2), Hpa("web", WEB, {Metered("", "cpu"): 50})) == []


@pytest.mark.parametrize(
    ("replicas", "running", "in_flight", "allowed"),
    [(2, 2, 0, 1), (5, 5, 0, 2), (10, 10, 0, 5), (10, 7, 0, 2), (10, 5, 0, 0), (10, 10, 4, 1), (10, 10, 5, 0)],
)
def test_tolerance(replicas, running, in_flight, allowed):
    busy = {"resizing": Resizing("InProgress", NOW)}
    listed = [replace(each, **busy) if index < in_flight else each for index, each in enumerate(pods(running))]
    assert kinds(decide(listed, SizedWorkload(WEB, replicas=replicas))) == [Resize] * allowed


def test_growing_pods_go_first():
    (update,) = decide([pod("large", container(cpu=8)), pod("small", container(cpu="350m"))])
    assert update.pod.name == "small"


GUARANTEED = container(limits=size("100m", "200Mi"))
LEFT = {
    "updatePolicy.minReplicas": (pods(1), {"min_replicas": 2}),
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
    "the webhook would skip it": (stuck(), {"webhook": container(skipped_by_webhook=True)}, "would not size"),
    "the webhook gives another size": (stuck(), {"webhook": container(cpu="200m")}, "did not get the advised size"),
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


@pytest.mark.parametrize(("memory", "expected"), [(20, Leave), (30, Evict)])
def test_no_eviction_gets_a_memory_limit_below_recent_use(memory, expected):
    """It has used 50Mi, and the webhook would keep its limit at twice its request."""
    waiting = pod("web-0", container(asked=size("500m", "20Mi"), limits=size(memory="400Mi")))
    waiting = replace(waiting, resizing=Resizing("Infeasible", NOW))
    other = replace(DONE, containers=(container("other"),))
    born = container(cpu="500m", memory=f"{memory}Mi", limits=size(memory=f"{2 * memory}Mi"))
    updates = decide([waiting, other], webhook=born, days=31, advice={"main": advice("500m", f"{memory}Mi")})
    assert kinds(updates) == [expected]


@pytest.mark.parametrize(("ready", "allowed"), [(False, 0), (True, 1)])
def test_the_rest_wait_until_a_resized_pod_is_ready_again_whichever_process_resized_it(ready, allowed):
    assert kinds(decide([pod(), replace(DONE, ready=ready)])) == [Resize] * allowed


def test_an_unready_pod_is_resized_while_the_ready_one_waits():
    assert [update.pod.name for update in decide([pod(), pod("web-1", ready=False)])] == ["web-1"]


def test_pods_that_were_failing_already_are_resized():
    assert kinds(decide(pods(4, ready=False))) == [Resize] * 2


def unready_for(seconds, main):
    return pod("web-1", main, ready=False, ready_changed=NOW - seconds)


SIBLINGS = {
    "growth goes ahead": (container(), unready_for(HOUR, container(cpu="500m")), [Resize]),
    "past a pending one too": (container(), replace(unready_for(HOUR, container()), phase="Pending"), [Resize]),
    "one that is starting is waited for": (container(), unready_for(60, container(cpu="500m")), []),
    "a cut is held, and that is said": (container(cpu=2), unready_for(HOUR, container(cpu="500m")), [Leave]),
    "so is a restart": (container(restarts_on=("cpu",)), unready_for(HOUR, container(cpu="500m")), [Leave]),
}


@pytest.mark.parametrize(("main", "sibling", "expected"), SIBLINGS.values(), ids=SIBLINGS)
def test_an_unready_replica_does_not_silently_hold_up_its_sibling(main, sibling, expected):
    updates = decide([pod("web-0", main), sibling])
    assert kinds(updates) == expected
    assert all("web-1 is not ready" in update.why for update in updates if isinstance(update, Leave))


@pytest.mark.parametrize(("resized_ago", "expected"), [(600, Resize), (2 * HOUR, Leave)])
def test_a_replica_that_failed_before_it_was_resized_says_nothing_against_the_advice(resized_ago, expected):
    updater, sibling = Updater(), unready_for(HOUR, container(cpu="500m"))
    updater.resized(sibling, NOW - resized_ago)
    assert kinds(decide([pod("web-0", container(cpu=2)), sibling], updater=updater)) == [expected]


BOOSTS = {
    "not ready": ({"ready": False}, {}, False),
    "ready": ({}, {}, True),
    "within the boost": ({}, {"boost_seconds": 61}, False),
    "past the boost": ({}, {"boost_seconds": 60}, True),
    "within the container's own": ({}, {"policies": {"main": ContainerPolicy(boost_seconds=61)}}, False),
}


@pytest.mark.parametrize(("state", "fields", "taken_back"), BOOSTS.values(), ids=BOOSTS)
def test_cpu_to_start_on_is_not_taken_back_early(state, fields, taken_back):
    boosted = pod("web-0", container(cpu=2), ready_changed=NOW - 60, **state)
    assert kinds(decide([boosted, DONE], **fields)) == [Resize] * taken_back


@pytest.mark.parametrize(
    ("cause", "quotas_known", "expected"),
    [
        ("NodeCapacity", True, Evict),
        ("UnsupportedPlatform", True, Evict),
        ("", True, Leave),
        ("NodeCapacity", False, Leave),
    ],
)
def test_a_403_for_the_node_is_not_taken_for_a_quota(cause, quotas_known, expected):
    status = {"message": "pods is forbidden", "details": {"causes": [{"reason": cause}] if cause else None}}

    def refuse(method, path, _):
        raise _refusal(f"{method} {path}", SimpleNamespace(status=403, read=lambda: json.dumps(status)))

    fresh = {"metadata": {"uid": "web-0", "resourceVersion": "1"}, "spec": {"containers": [{"name": "main"}]}}
    applier = Applier(SimpleNamespace(get=lambda _: fresh, write=refuse), Complaints(), dry_run=False)
    advised = vpa(advice={"main": advice("500m")})
    situation = situation_of([pod(), DONE], webhook=True, quotas_known=quotas_known)
    applier.apply(advised, situation)
    assert kinds(applier.updater.decide(advised, situation)) == [expected]


def test_replicas_share_what_is_left_of_a_quota_and_say_when_it_is_spent():
    def quota(used):
        return Quota(name="team", hard=FrozenMap({"requests.cpu": 1000}), used=FrozenMap({"requests.cpu": used}))

    (update,) = decide(pods(2), quota(700))
    assert update.containers[0].requests == {"cpu": 250, "memory": 200 * MIB}
    assert {update.why for update in decide(pods(2), quota(1000))} == {
        "ResourceQuota team keeps it from the advised size"
    }


RESTARTING = container(restarts_on=("cpu",))


def placed(count, main=RESTARTING):
    return pods(count, main, node="n1")


def cluster_with(running, *budgets):
    """In which every pod is still ready."""
    known = [builders.pod(each.name, app="web", node="n1") for each in running]
    return {"cluster": builders.snapshot((), builders.node(), known, *budgets).cluster}


def with_first(running, **fields):
    return [replace(running[0], **fields), *running[1:]]


ASKING = (replace(RESTARTING, asked=size("500m", "200Mi")),)
DEFERRED = {"containers": ASKING, "resizing": Resizing("Deferred", NOW - HOUR)}
OTHERS = {"owner": Ref("default", "Deployment", "canary"), "containers": ASKING}
# The pods, what their budget allows, and how many are resized.
RESTARTS = {
    "no budget": (placed(6), None, 3),
    "a budget of two": (placed(6), 2, 2),
    "a spent budget": (placed(6), 0, 0),
    "no restart": (placed(6, container()), 0, 3),
    "a restart for another resource": (placed(6, container(restarts_on=("memory",))), 0, 3),
    "one is about to restart": (with_first(placed(6), containers=ASKING), 2, 1),
    "one of another workload is": (with_first(placed(7), **OTHERS), 2, 1),
    "one is down, unknown to the budget": (with_first(placed(6), ready=False, containers=DONE.containers), 1, 0),
    "the other may restart at any time": (with_first(placed(2), **DEFERRED), None, 0),
    "the only replica": (placed(1), None, 0),
    "the only replica, with no restart": (placed(1, container()), None, 1),
    "the only replica, unready": (with_first(placed(1), ready=False), 0, 1),
}


@pytest.mark.parametrize(("running", "allowed", "expected"), RESTARTS.values(), ids=RESTARTS)
def test_resizes_that_restart_a_container(running, allowed, expected):
    budgets = [builders.budget("other"), *([] if allowed is None else [builders.budget(allowed=allowed)])]
    assert kinds(decide(running, facts=cluster_with(running, *budgets))).count(Resize) == expected


@pytest.mark.parametrize(("mode", "expected"), [("Recreate", Evict), ("InPlace", Leave)])
def test_a_single_replica_that_a_resize_would_restart_is_replaced(mode, expected):
    assert kinds(decide(placed(1), facts=cluster_with(placed(1)), webhook=True, mode=mode)) == [expected]


def test_a_move_that_failed_is_not_soon_repeated():
    updater = Updater()
    updater.not_evicted(vpa(), "no node with room came", NOW)
    assert "no node with room came" in decide([stuck(), DONE], updater=updater, webhook=True)[0].why
    assert kinds(decide([stuck(), DONE], updater=updater, webhook=True, now=NOW + HOUR)) == [Evict]


NO_RESTART = {
    "the last ready replica": (placed(1), cluster_with(placed(1))),
    "PodDisruptionBudget default/web allows no": (placed(2), cluster_with(placed(2), builders.budget())),
    "are not known": (placed(2), None),
}


@pytest.mark.parametrize(("why", "case"), NO_RESTART.items(), ids=NO_RESTART)
def test_a_restart_that_is_held_back_says_why(why, case):
    assert why in decide(case[0], facts=case[1])[0].why


@pytest.mark.parametrize(
    ("needs_restart", "restarts_on", "limit"), [(False, (), "600Mi"), (True, (), "2Gi"), (True, ("memory",), "600Mi")]
)
def test_a_memory_limit_that_the_server_would_not_lower_does_not_cost_the_rest(needs_restart, restarts_on, limit):
    running = placed(2, replace(LIMITED, restarts_on=restarts_on))
    facts = cluster_with(running) | {"lowering_limits_needs_restart": needs_restart}
    (update,) = decide(running, facts=facts, days=31, advice={"main": advice("500m", "300Mi")})
    assert update.containers[0].limits == size("1500m", limit)


@pytest.mark.parametrize(
    ("kind", "age", "limit"), [("ReplicaSet", 60, "2Gi"), ("ReplicaSet", DAY, "600Mi"), ("StatefulSet", DAY, "2Gi")]
)
def test_a_pod_that_may_run_a_new_image_keeps_its_memory_limit_at_first(kind, age, limit):
    owner = SizedWorkload(Ref("default", kind, "web-1"), WEB, created=NOW - age)
    running = pods(2, LIMITED, owner=owner.ref, started=NOW - 60)
    (update,) = decide(running, owner, days=31, advice={"main": advice(memory="300Mi")})
    assert update.containers[0] == replace(LIMITED, requests=size("100m", "300Mi"), limits=size("300m", limit))


NOT_CONTROLLED = {
    "Off": ([], {"policies": {"main": ContainerPolicy(resources=())}}),
    "another resource": ([], {"policies": {"main": ContainerPolicy(resources=("memory",))}}),
    "an HPA's": ([Hpa("web", WEB, {Metered("", "cpu"): 50})], {}),
    "no advice": ([], {"advice": {"other": advice("500m")}}),
}


@pytest.mark.parametrize(("others", "fields"), NOT_CONTROLLED.values(), ids=NOT_CONTROLLED)
def test_someone_elses_resize_is_not_taken_back(others, fields):
    assert decide([stuck("Deferred", HOUR), DONE], *others, webhook=True, **fields) == []


def test_a_pod_is_not_evicted_over_someone_elses_resize():
    theirs = container("jvm", asked=size("100m", "4Gi"))
    (update,) = decide([pod("web-0", container(), theirs, resizing=Resizing("Infeasible", NOW)), DONE], webhook=True)
    assert "does not control is stuck" in update.why


@pytest.mark.parametrize(("requests_only", "cpu_limit"), [(False, "3"), (True, "7")])
def test_a_patch_sets_only_what_the_vpa_controls(requests_only, cpu_limit):
    def spec(name, cpu, limit):
        resources = {"requests": {"cpu": cpu, "memory": "4Gi"}, "limits": {"cpu": limit, "memory": "8Gi"}}
        return {"name": name, "resources": resources}

    both = [container(name, limits=size(1, "1Gi"), asked=size("700m", "4Gi")) for name in ("main", "jvm")]
    running = [pod("web-0", *both, resizing=Resizing("Infeasible", NOW)), pod("web-1", container("other"))]
    policies = {"main": ContainerPolicy(resources=("cpu",), requests_only=requests_only)}
    (update,) = decide(running, advice={"main": advice("300m", "1Gi")}, policies=policies)
    fresh = {"metadata": {"resourceVersion": "1"}, "spec": {"containers": [spec(c.name, "700m", "7") for c in both]}}
    patched = _resize_patch(fresh, update)["spec"]["containers"]
    assert patched == [spec("main", "300m", cpu_limit), spec("jvm", "700m", "7")]


def evictions_in_a_day(replacement_cpu):
    """Every dry run succeeds, and every resize turns out infeasible."""
    updater, times, reports = Updater(), [], set()
    running = {each.name: each for each in (stuck(name=f"web-{index}") for index in range(6))}
    for minute in range(0, 24 * 60, 10):
        now = NOW + 60 * minute
        updater.forget_old(now)
        for update in decide(running.values(), updater=updater, webhook=True, now=now):
            if isinstance(update, Evict):
                updater.evicted(vpa(), update, WorkloadIndex(running.values()), now)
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
