"""From a container's targets to its requests and limits."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from tests.support.sized import WEB, advice, container, pod, pods, size, vpa
from trimtab.model.frozen import FrozenMap
from trimtab.model.quantity import GIB, MIB
from trimtab.rightsizing.advice.admission import Admission, QuotaRoom
from trimtab.rightsizing.advice.recommender import Note, Recommendation
from trimtab.rightsizing.advice.sizing import resized
from trimtab.rightsizing.advice.webhook import made_safe_for_webhook
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import (
    ContainerPolicy,
    Heap,
    Hpa,
    LimitRange,
    Quota,
    Ref,
    Scope,
    SizedContainer,
    SizedWorkload,
)
from trimtab.rightsizing.usage.history import Peak

LIMITED = container(cpu=1, memory="1Gi", limits=size(3, "2Gi"))
GUARANTEED = container(cpu=2, memory="4Gi", limits=size(2, "4Gi"))
ONLY_REQUESTS = {"policies": {"*": ContainerPolicy(requests_only=True)}}
SMALL = size("100m", "300Mi")


def peaks(cpu=1, memory=MIB, *, complete=True):
    return {("main", "cpu"): Peak(cpu, complete), ("main", "memory"): Peak(memory, complete)}


# The target, what else differs, and the requests and limits that result.
SIZES = {
    "limits keep their ratio": (SMALL, {}, SMALL, size("300m", "600Mi")),
    "round units": (size(0, 1038090241), {}, size(1, "991Mi"), size(3, "1982Mi")),
    "requests only": (size(4, "300Mi"), ONLY_REQUESTS, size(3, "300Mi"), LIMITED.limits),
    "a container minimum": (size("10m"), {"container_min": size("500m")}, size("500m", "1Gi"), size("1500m", "2Gi")),
    "a container maximum": (size(2), {"container_max": size(4)}, size(2, "1Gi"), size(4, "2Gi")),
    "a pod minimum": (size("100m"), {"pod_min": size("400m")}, size("400m", "1Gi"), size("1200m", "2Gi")),
    "a pod maximum": (size(2), {"pod_max": size(4)}, size(2, "1Gi"), size(4, "2Gi")),
    "a ratio to a limit that stays": (
        size("100m"),
        {"container_ratio": {"cpu": 4000}, **ONLY_REQUESTS},
        size("750m", "1Gi"),
        LIMITED.limits,
    ),
    "peaks": (SMALL, {"peaks": peaks(1800, 1000 * MIB)}, SMALL, size("2250m", "1150Mi")),
    "peaks near the limit": (SMALL, {"peaks": peaks(2900, 2000 * MIB)}, SMALL, LIMITED.limits),
    "too short a watch": (SMALL, {"peaks": peaks(complete=False)}, SMALL, LIMITED.limits),
    "unknown use": (SMALL, {"peaks": {}}, SMALL, LIMITED.limits),
    "room to start": (size("25m"), {}, size("25m", "1Gi"), size("250m", "2Gi")),
    "a heap": (SMALL, {"main": replace(LIMITED, heap=Heap(GIB))}, SMALL, size("300m", "1280Mi")),
    "an unknown heap": (SMALL, {"main": replace(LIMITED, heap=Heap(0, True))}, SMALL, size("300m", "2Gi")),
    "Guaranteed": (SMALL, {"main": GUARANTEED, "peaks": peaks(800, 1000 * MIB)}, *[size(1, "1150Mi")] * 2),
    "Guaranteed, with a heap": (
        SMALL,
        {"main": replace(GUARANTEED, heap=Heap(2 * GIB))},
        *[size("250m", "2560Mi")] * 2,
    ),
    "a wide ratio is not multiplied": (
        size("500m"),
        {"main": container(cpu="25m", limits=size(2))},
        size("500m", "200Mi"),
        size(5),
    ),
    "nor is one of memory": (
        size(0, "1Gi"),
        {"main": container(memory="64Mi", limits=size(0, "1Gi"))},
        size("100m", "1Gi"),
        size(0, "4Gi"),
    ),
}


@pytest.mark.parametrize(("target", "differences", "requests", "limits"), SIZES.values(), ids=SIZES)
def test_sizes(target, differences, requests, limits):
    ranges = dict(differences)
    policies, seen, main = ranges.pop("policies", {}), ranges.pop("peaks", peaks()), ranges.pop("main", LIMITED)
    admission = Admission(LimitRange(**ranges))
    (new,) = resized(pod("web-0", main), {"main": target}, vpa(policies=policies), admission, seen).containers
    assert (new.requests, new.limits) == (requests, limits)


BYTES, SPARE = st.integers(1, 2**40), st.integers(0, 2**40)


@settings(derandomize=True, max_examples=300, deadline=None)
@given(
    request=BYTES, slack=SPARE, target=BYTES, used=BYTES, heap=SPARE, spare=SPARE, allowed=BYTES, rigid=st.booleans()
)
def test_a_memory_limit_is_within_its_range_and_never_lowered_below_use_or_heap(
    request, slack, target, used, heap, spare, allowed, rigid
):
    old = SizedContainer("main", {"memory": request}, {"memory": request + slack}, heap=Heap(heap) if heap else None)
    most, capped = request + slack + spare, vpa(policies={"*": ContainerPolicy(max_allowed={"memory": allowed})})
    admission, targets = Admission(LimitRange(container_max={"memory": most})), {"main": {"memory": target}}
    (new,) = resized(pod("web-0", old), targets, capped, admission, peaks(memory=used), by_webhook=rigid).containers
    assert max(new.requests["memory"], min(max(used, heap), request + slack)) <= new.limits["memory"] <= most


def quota(**fields):
    return Quota(name="team", hard=FrozenMap({"requests.cpu": 1200}), **fields)


SET = Ref("default", "StatefulSet", "db")
SHARES = {
    "every replica": (SET, [quota()], 600),
    "what others use": (SET, [quota(used=FrozenMap({"requests.cpu": 1000}))], 200),
    "others' pods, with no status": (SET, [quota(), pod("other", container(cpu="400m"))], 400),
    "replicas to come": (SET, [quota(), SizedWorkload(SET, replicas=4)], 300),
    "an HPA's most": (SET, [quota(), Hpa("db", SET, {}, 6)], 200),
    "a rollout's extra pod": (WEB, [quota()], 400),
    "a quota that is overdrawn": (SET, [quota(used=FrozenMap({"requests.cpu": 5000}))], 100),
    "its scope": (SET, [quota(scopes=(Scope("NotTerminating"), Scope("PriorityClass", "NotIn", ("high",))))], 600),
    "another scope": (SET, [quota(scopes=(Scope("PriorityClass", "In", ("high",)),))], 2000),
}


def grown(room, workload):
    sizing = resized(pod(), {"main": size(2)}, vpa(), room.for_template(workload, pod()), {})
    room.take_for_template(workload, pod(), sizing.containers)
    return sizing.containers[0].requests["cpu"]


@pytest.mark.parametrize(("workload", "others", "expected"), SHARES.values(), ids=SHARES)
def test_a_templates_share_of_a_quota(workload, others, expected):
    assert grown(QuotaRoom(WorkloadIndex([*pods(2, owner=workload), *others])), workload) == expected


def test_two_workloads_are_not_given_the_same_room():
    other = Ref("default", "StatefulSet", "cache")
    room = QuotaRoom(WorkloadIndex([pod(owner=SET), pod("cache-0", owner=other), quota()]))
    assert [grown(room, SET), grown(room, other)] == [1100, 100]


def test_nothing_grows_while_quotas_are_unknown():
    assert grown(QuotaRoom(WorkloadIndex([], quotas_known=False)), WEB) == 100


FOR_WEBHOOK = {
    "its limits would fall below its peaks": ({}, peaks(1200, 1000 * MIB), "Recreate", size("500m", "575Mi")),
    "too short a watch": ({}, peaks(complete=False), "Initial", LIMITED.requests),
    "little history": ({Note.LITTLE_HISTORY: ""}, peaks(), "Recreate", LIMITED.requests),
    "the webhook passes it by": ({}, peaks(complete=False), "Off", SMALL),
}


@pytest.mark.parametrize(("notes", "seen", "mode", "expected"), FOR_WEBHOOK.values(), ids=FOR_WEBHOOK)
def test_a_status_is_safe_for_the_webhook_to_scale_a_template_by(notes, seen, mode, expected):
    index = WorkloadIndex([SizedWorkload(WEB, template=pod("web", LIMITED))])
    result = Recommendation(vpa(mode=mode), {"main": advice("100m", "300Mi")}, notes, has_pods=False)
    assert made_safe_for_webhook(result, index, seen, QuotaRoom(index)).advice["main"].target == expected
