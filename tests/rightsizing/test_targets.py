"""Which VPAs can be followed, and which one a workload follows."""

import pytest

from tests.support.sized import WEB, pod, vpa
from trimtab.rightsizing.advice.precedence import followed
from trimtab.rightsizing.hpa import target_of
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Ref, SizedWorkload

SUITE = Ref("default", "Suite.example.com", "shop")
CACHE, JOB = Ref("default", "StatefulSet", "cache"), Ref("default", "Job", "migrate")
OLD, NEW = (Ref("default", "ReplicaSet", name) for name in ("old", "new"))
# What the custom resource owns, its pods, and whether one piece of advice can be for them all.
OWNED = {
    "one workload": ([WEB], [pod()], True),
    "two workloads": ([WEB, CACHE], [pod(), pod("cache-0", owner=CACHE)], False),
    "two, with one at zero": ([WEB, CACHE], [pod()], False),
    "two revisions": ([OLD, NEW], [pod(owner=OLD), pod("web-1", owner=NEW)], True),
    "a running Job besides": ([WEB, JOB], [pod(), pod("migrate-0", owner=JOB)], False),
    "a finished Job besides": ([WEB, JOB], [pod(), pod("migrate-0", owner=JOB, phase="Succeeded")], True),
    "pods alone": ([], [pod(owner=SUITE), pod("web-1", owner=SUITE)], True),
    "pods besides": ([WEB], [pod(), pod("tool", owner=SUITE)], False),
}


@pytest.mark.parametrize(("owned", "running", "supported"), OWNED.values(), ids=OWNED)
def test_a_custom_target_must_own_one_workload(owned, running, supported):
    why = WorkloadIndex([*running, *(SizedWorkload(ref, SUITE) for ref in owned)]).why_unsupported(vpa(target=SUITE))
    assert why is None if supported else "owns several workloads" in why


ON_SUITE, ON_CACHE = vpa(name="suite", target=SUITE, created=9), vpa(name="cache", target=CACHE)
# What the custom resource owns, the VPAs, and whose advice each one's pods get.
FOLLOWED = {
    "the oldest that is not Off": (
        [],
        [vpa(name="off", mode="Off", created=1), vpa(name="newer", created=3), vpa(name="older", created=2)],
        {"newer": "older", "older": "older"},
    ),
    "siblings": ([WEB, CACHE], [vpa(), ON_CACHE], {"web": "web", "cache": "cache"}),
    "one on the owner": ([WEB], [vpa(), ON_SUITE], {"web": "suite", "suite": "suite"}),
    "not one that is unsupported": ([WEB, CACHE], [vpa(), ON_SUITE], {"web": "web"}),
}


@pytest.mark.parametrize(("owned", "vpas", "expected"), FOLLOWED.values(), ids=FOLLOWED)
def test_which_vpa_is_followed(owned, vpas, expected):
    index = WorkloadIndex([*vpas, *(SizedWorkload(ref, SUITE) for ref in owned)])
    assert {each.name: leader.name for each, leader in followed(index)} == expected


def test_hpas_that_spell_a_kind_differently_have_the_same_target():
    spelt = [
        {"metadata": {}, "spec": {"scaleTargetRef": {"kind": k, "name": "web"}}}
        for k in ("Deployment", "deployment", "StatefulSet")
    ]
    upper, lower, other = map(target_of, spelt)
    assert upper == lower != other
