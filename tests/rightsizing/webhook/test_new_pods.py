"""The size that a pod is born at."""

import random

import pytest
from msgspec.structs import replace

from tests.support import builders
from tests.support.sized import DAY, HOUR, WEB, advice, container, pod, size, vpa
from trimtab.model.cluster.nodes import Taint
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
    InitContainer,
    LimitRange,
    Quota,
    SizedWorkload,
    VpaCondition,
)
from trimtab.rightsizing.sources.room import Room
from trimtab.rightsizing.usage.history import Peak

WRITTEN, ADVISED = size(3, "1Gi"), size("500m", "2Gi")
MAIN = container(cpu=3, memory="1Gi")
NO_PAST = Past({}, {})
UNSURE = (VpaCondition("LowConfidence", "True"),)
KILLED = Past({("main", "memory"): Peak(GIB, ran_out=True)}, {})


def born(given=None, *others, past=NO_PAST, fits=True, quotas_known=True, **fields):
    sizer = vpa(**{"advice": {"main": advice("500m", "2Gi")}, **fields})
    index = WorkloadIndex([SizedWorkload(WEB, replicas=3), *others], quotas_known=quotas_known)
    return at_birth(given or pod("", MAIN), sizer, index, past, lambda _: fits)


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
    "no node could hold it": ([], {"fits": False}, size("500m", "1Gi")),
    "a LimitRange": ([LimitRange(container_min=size(1), pod_max=size(0, "1536Mi"))], {}, size(1, "1536Mi")),
    "a quota, shared by three replicas and a surge": ([memory_quota(8, 2)], {}, size("500m", "1536Mi")),
    "a full quota": ([memory_quota(8, 8)], {}, size("500m", "1Gi")),
    "unread quotas": ([], {"quotas_known": False}, size("500m", "1Gi")),
}


@pytest.mark.parametrize(("others", "fields", "expected"), CASES.values(), ids=CASES)
def test_requests(others, fields, expected):
    assert born(None, *others, **fields)[0].requests == expected


@pytest.mark.parametrize(("peak", "limit"), [(Peak(), 6000), (Peak(2000, complete=True), 2500)])
def test_a_request_falls_at_once_and_its_limit_only_to_its_floor(peak, limit):
    (main,) = born(pod("", replace(MAIN, limits=size(6))), past=Past({("main", "cpu"): peak}, {}))
    assert (main.requests["cpu"], main.limits) == (500, {"cpu": limit})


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
    assert [room.somewhere(size(cpu), builders.shape) for cpu in (8, 9)] == [True, False]
    assert [room.everywhere(size(cpu)) for cpu in (4, 5)] == [True, False]
    assert not Room().everywhere(size(1))
