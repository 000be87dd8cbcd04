"""The size that a pod is born at."""

import random

import pytest
from msgspec.structs import replace

from tests.support import builders
from tests.support.sized import DAY, HOUR, NOW, WEB, advice, container, pod, size, vpa
from trimtab.model.cluster.nodes import ZONE, Taint
from trimtab.model.frozen import FrozenMap
from trimtab.model.quantity import GIB, MIB
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.rightsizing.advice.admission import Admission, with_defaults
from trimtab.rightsizing.advice.new_pods import Past, at_birth
from trimtab.rightsizing.advice.offers import Offers
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import (
    RESOURCES,
    ContainerPolicy,
    Hpa,
    InitContainer,
    LimitRange,
    Metered,
    Quota,
    Ref,
    Scope,
    SizedWorkload,
    VpaCondition,
)
from trimtab.rightsizing.sources.room import Room
from trimtab.rightsizing.usage.history import Peak

WRITTEN, ADVISED = size(3, "1Gi"), size("500m", "2Gi")
MAIN = container(cpu=3, memory="1Gi")
NO_PAST = Past({}, {})
UNSURE = (VpaCondition("LowConfidence", "True"),)
WATCHED = Past({("main", "cpu"): Peak(400, True), ("main", "memory"): Peak(400 * MIB, True)}, {})
ON_CPU = Hpa("web", WEB, {Metered("", "cpu"): 70})
KILLED = Past({("main", "memory"): Peak(GIB, ran_out=True)}, {})


def born(given=None, *others, past=NO_PAST, fits=True, quotas_known=True, **fields):
    sizer = vpa(**{"advice": {"main": advice("500m", "2Gi")}, **fields})
    index = WorkloadIndex([SizedWorkload(WEB, replicas=3), *others], quotas_known=quotas_known)
    return at_birth(given or pod("", MAIN), sizer, index, past, lambda _: fits, NOW)


def memory_quota(hard, used):
    amounts = (FrozenMap({"requests.memory": n * GIB}) for n in (hard, used))
    return Quota(name="team", **dict(zip(("hard", "used"), amounts, strict=True)))


CASES = {
    "advised": ([], {}, ADVISED),
    "low confidence": ([], {"conditions": UNSURE}, WRITTEN),
    "a short checkpoint": ([], {"past": Past({}, {"main": HOUR})}, WRITTEN),
    "a day's checkpoint": ([], {"past": Past({}, {"main": DAY})}, ADVISED),
    "killed, with little history": ([], {"conditions": UNSURE, "past": KILLED}, size(3, "2Gi")),
    "not controlled": ([], {"policies": {"*": ContainerPolicy(resources=("cpu",))}}, size("500m", "1Gi")),
    "an HPA on utilisation": ([ON_CPU], {}, size(3, "2Gi")),
    "a pinned HPA": ([Hpa("web", WEB, {}, pinned={Metered("", "cpu"): 3000})], {}, ADVISED),
    "a quota, shared by an HPA's replicas": ([memory_quota(8, 2), Hpa("web", WEB, {}, 9)], {}, size("500m", "1Gi")),
    "no node could hold it": ([], {"fits": False}, size("500m", "1Gi")),
    "a LimitRange": ([LimitRange(container_min=size(1), pod_max=size(0, "1536Mi"))], {}, size(1, "1536Mi")),
    "a quota, shared by three replicas and a surge": ([memory_quota(8, 2)], {}, size("500m", "1536Mi")),
    "a full quota": ([memory_quota(8, 8)], {}, size("500m", "1Gi")),
    "unread quotas": ([], {"quotas_known": False}, size("500m", "1Gi")),
}


@pytest.mark.parametrize(("others", "fields", "expected"), CASES.values(), ids=CASES)
def test_requests(others, fields, expected):
    assert born(None, *others, **fields)[0].requests == expected


def test_a_burstable_pod_starts_with_its_templates_limits():
    given = pod("", replace(MAIN, limits=size(6, "4Gi")))
    (main,) = born(given, past=WATCHED, advice={"main": advice("500m", "500Mi")})
    assert (main.requests, main.limits) == (size("500m", "500Mi"), size(6, "4Gi"))


@pytest.mark.parametrize(
    ("kind", "age", "past", "expected"),
    [
        ("ReplicaSet", DAY, WATCHED, size("500m", "460Mi")),
        ("ReplicaSet", DAY, NO_PAST, WRITTEN),
        ("ReplicaSet", 60, WATCHED, size("500m", "1Gi")),
        ("StatefulSet", DAY, WATCHED, size("500m", "1Gi")),
    ],
)
def test_a_guaranteed_pod_falls_to_its_floors_and_keeps_its_memory_if_its_image_may_be_new(kind, age, past, expected):
    owner = SizedWorkload(Ref("default", kind, "web-1"), WEB, created=NOW - age)
    given = pod("", replace(MAIN, limits=WRITTEN), owner=owner.ref, created=0, started=0)
    (main,) = born(given, owner, past=past, advice={"main": advice("100m", "100Mi")})
    assert main.requests == main.limits == expected


@pytest.mark.parametrize(("scope", "expected"), [("BestEffort", ADVISED), ("NotBestEffort", {})])
def test_a_best_effort_pod_is_not_brought_under_a_quota_that_would_refuse_it(scope, expected):
    quota = Quota(name="team", hard=FrozenMap({"limits.cpu": 64000}), scopes=(Scope(scope),))
    assert born(pod("", container(cpu=0, memory=0)), quota)[0].requests == expected


def test_a_pod_does_not_grow_into_the_room_of_a_container_that_is_yet_to_be_injected():
    ranges, agent = LimitRange(pod_max=size(0, "1536Mi")), container("agent", memory="256Mi")
    past = Past({}, {"main": DAY, "agent": DAY})
    (main,) = born(None, ranges, past=past)
    assert main.requests == size("500m", "1Gi")
    assert born(pod("", main, agent), ranges, past=past) == (replace(main, requests=size("500m", "1280Mi")), agent)


def test_a_pod_with_resources_of_its_own_is_left():
    assert born(pod("", MAIN, has_pod_resources=True)) == (MAIN,)


@pytest.mark.parametrize(("past", "memory"), [(NO_PAST, "1Gi"), (KILLED, "2Gi")])
def test_an_init_container_only_gets_more_memory_after_a_kill(past, memory):
    given = pod("", container("other"), init_containers=(InitContainer("main", WRITTEN),))
    assert born(given, past=past)[1].requests == size(3, memory)


def test_an_admitted_pod_stays_admitted_and_a_second_look_changes_nothing():
    for seed in range(300):
        check_a_random_pod(random.Random(seed))


def check_a_random_pod(rng):
    def amounts(low, high):
        return {"cpu": rng.randint(low, high), "memory": rng.randint(low, high) * MIB}

    def some(name):
        requests, ratio = amounts(200, 900), rng.choice([1, 1.5, 2])
        limits = {resource: int(amount * ratio) for resource, amount in requests.items()}
        return replace(container(name, sidecar=name == "b"), requests=requests, limits=limits)

    ranges = LimitRange(
        container_min=amounts(10, 200),
        container_max=amounts(1800, 4000),
        container_ratio=dict.fromkeys(RESOURCES, rng.choice([2000, 5000])),
        pod_max=amounts(3600, 5000),
    )
    others = [ranges, memory_quota(rng.randint(4, 20), 3)]
    peaks = {(name, r): Peak(n, rng.random() < 0.5) for name in "ab" for r, n in amounts(10, 200).items()}
    targets = {name: advice(f"{rng.randint(10, 5000)}m", f"{rng.randint(10, 5000)}Mi") for name in "ab"}
    given = with_defaults(pod("", some("a"), some("b")), ranges)
    first = born(given, *others, past=Past(peaks, {}), advice=targets)
    assert first != given.containers
    assert not any(Admission(ranges).refuser(given, first, resource) for resource in RESOURCES)
    assert born(replace(given, containers=tuple(first)), *others, past=Past(peaks, {}), advice=targets) == first


def test_room_counts_a_group_with_no_node_and_only_for_pods_that_suit_it():
    large = builders.group("large", cpu=16, taints=(Taint("reserved", "", "NoSchedule"),))
    world = builders.snapshot([builders.group("small", cpu=4, nodes=["n1", "n2"]), builders.group("mid", cpu=8), large])
    room = Room.of(Offers(world.cluster, decide(world, Settings(), builders.NOW)).as_nodes())
    assert [room.somewhere(size(cpu), builders.shape()) for cpu in (8, 9)] == [True, False]
    assert [room.everywhere(size(cpu)) for cpu in (4, 5)] == [True, False]
    assert not Room().everywhere(size(1))


def test_a_pod_with_a_volume_grows_only_as_far_as_each_of_its_zones_allows():
    room = Room.of([builders.node(zone, cpu=cpu, zone=zone) for cpu, zone in ((4, "a"), (16, "b"))])
    anywhere, in_b = builders.shape(), builders.shape(node_selector={ZONE: "b"})
    assert [room.somewhere(size(cpu), anywhere, in_each_zone=True) for cpu in (4, 8)] == [True, False]
    assert [room.somewhere(size(cpu), in_b, in_each_zone=True) for cpu in (8, 17)] == [True, False]
    assert room.somewhere(size(8), anywhere)
