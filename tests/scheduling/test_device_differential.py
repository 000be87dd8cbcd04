"""The allocation of DRA claims against the real kube-scheduler's, node by node.

A case is one pod in one seeded cluster. DEVICE_CASES sets how many are run, and DEVICE_SEED the first seed.
"""

import os

import pytest

from tests.scheduling.random_devices import random_trial
from tests.scheduling.real_scheduler import real_scheduler
from tests.scheduling.test_differential import disagreements, judged_by_seed

CASES = int(os.environ.get("DEVICE_CASES", "100"))
FIRST_SEED = int(os.environ.get("DEVICE_SEED", "0"))

pytestmark = [pytest.mark.slow, pytest.mark.timeout(max(300, CASES))]

# Each is a kind, or the end of a field's path. A model that overlooked it must be caught.
INPUTS = [
    "ResourceSlice",
    "DeviceClass.spec.selectors",
    "exactly.selectors",
    "exactly.count",
    "allocationMode",
    "firstAvailable",
    "constraints",
    "pool.generation",
    "allocation.devices",
    "allocation.nodeSelector",
]
# These decide too few cases for a small sample.
RARE_INPUTS = [
    "exactly.adminAccess",
    "results.adminAccess",
    "constraints.requests",
    "resourceSliceCount",
    "ResourceSlice.spec.nodeSelector",
]


@pytest.fixture(scope="module")
def judgements(tmp_path_factory):
    with real_scheduler(tmp_path_factory.mktemp("scheduler")) as scheduler:
        scheduler.allow_admin_access("default")
        return judged_by_seed(scheduler, random_trial, FIRST_SEED, CASES, settle=0.2)


def test_the_model_passes_exactly_the_nodes_that_the_scheduler_does(judgements):
    found = [f"seed {seed}: {each}" for seed, judgement in judgements.items() for each in disagreements(judgement)]
    assert not found, "\n".join(found)


def test_a_third_of_the_pods_fit_and_a_third_do_not(judgements):
    sizes = [(len(nodes), len(each.stored["Node"])) for each in judgements.values() for nodes in each.passing.values()]
    fitting, (passed, verdicts) = sum(passing > 0 for passing, _ in sizes), map(sum, zip(*sizes, strict=True))
    errors = sum("DynamicResources" in said for each in judgements.values() for said in each.messages.values())
    print(f"{fitting} of {len(sizes)} pods fit, and {errors} meet an error; {passed} of {verdicts} verdicts are a pass")
    assert 1 / 3 <= fitting / len(sizes) <= 2 / 3
    assert errors


@pytest.mark.skipif(FIRST_SEED != 0 or CASES < 100, reason="other samples may lack a case that an input decides")
def test_a_model_that_overlooked_any_input_would_be_caught(judgements):
    inputs = INPUTS + RARE_INPUTS if CASES >= 1000 else INPUTS
    assert [name for name in inputs if not any(disagreements(each, name) for each in judgements.values())] == []
