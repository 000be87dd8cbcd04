"""Which VPAs can be followed, and which one a workload follows."""

import pytest

from tests.support.sized import WEB, pod, vpa
from trimtab.workloads.inventory import Inventory
from trimtab.workloads.objects import Ref, Workload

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
    why = Inventory([*running, *(Workload(ref, SUITE) for ref in owned)]).why_unsupported(vpa(target=SUITE))
    assert why is None if supported else "owns several workloads" in why
