"""What the comparison with the real scheduler cannot show: the account of devices, limits, and newer features."""

import subprocess
import sys

import pytest

from tests.support import devices
from tests.support.builders import node, pod
from tests.support.devices import allocated, attribute, claim, claim_template, decoded, gpus, resource_slice, wanted
from trimtab.model.cluster.index import cluster_of
from trimtab.model.cluster.pods import DeviceClaim
from trimtab.scheduling.layout import Layout


def user(name, template="", *, named="", **fields):
    return pod(name, device_claims=(DeviceClaim("gpu", named, template),), **fields)


def layout_of(*objects, pods=(), **options):
    return Layout(cluster_of([node("a"), node("b"), *decoded(devices.device_class(), *objects), *pods]), **options)


def test_a_trial_gives_back_the_very_devices_that_a_pod_had():
    runner = user("runner", "any", node="a", made_claims=(("gpu", "its"),))
    small = user("small", "small")
    layout = layout_of(
        resource_slice("a", [*gpus(1), *gpus(1, "80Gi", first=1)]),
        allocated(claim("its", wanted()), "a", ["gpu-1"], "runner"),
        claim_template("any", wanted()),
        claim_template("small", wanted(1, f"!({devices.at_least('80Gi')})")),
        pods=[runner],
    )
    with layout.trial():
        layout.lift(runner, 0)
        layout.place(user("other", "any"), 0)
        assert not layout.fits(small)[0]
        layout.place(user("third", "any"), 0)
    assert layout.fits(small)[0]


def test_a_shared_claim_draws_its_pods_to_one_node_until_the_last_has_left():
    first, second, third = (user(name, named="shared") for name in "xyz")
    layout = layout_of(resource_slice("a", gpus(1)), resource_slice("b", gpus(1)), claim("shared", wanted()))
    layout.place(first, 1)
    layout.place(second, 1)
    layout.lift(first, 1)
    assert list(layout.fits(third)) == [False, True]
    layout.lift(second, 1)
    assert list(layout.fits(third)) == [True, True]


def test_a_device_on_the_network_is_taken_from_every_node():
    layout = layout_of(resource_slice("fabric", gpus(1), allNodes=True), claim_template("any", wanted()))
    assert layout.fits(user("x", "any")).all()
    layout.place(user("x", "any"), 0)
    assert not layout.fits(user("y", "any")).any()


def test_a_bound_pod_has_its_device_before_its_claim_says_so():
    objects = resource_slice("a", gpus(1)), claim_template("any", wanted())
    assert not layout_of(*objects, pods=[user("early", "any", node="a")]).fits(user("x", "any"))[0]


def test_an_expendable_pod_s_devices_are_not_room():
    low = user("low", "any", node="a", priority=-100)
    layout = layout_of(resource_slice("a", gpus(1)), claim_template("any", wanted()), pods=[low])
    layout.displace([low])
    assert not layout.fits(user("x", "any"))[0]


def test_planning_does_not_count_on_an_incomplete_pool():
    objects = resource_slice("a", gpus(1), slices=2), claim_template("any", wanted())
    assert [layout_of(*objects, must_start=each).fits(user("x", "any"))[0] for each in (False, True)] == [True, False]


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"consumesCounters": [{"counterSet": "gpu"}]}, "is a partition (consumesCounters), which is not modelled"),
        ({"allowMultipleAllocations": True}, "(allowMultipleAllocations), which is not modelled"),
        ({"taints": [{"key": "broken", "effect": "NoSchedule"}]}, "has 0 free devices"),
    ],
)
def test_nothing_is_planned_onto_a_device_that_may_not_be_free(fields, reason):
    layout = layout_of(resource_slice("a", [gpus(1)[0] | fields]), claim_template("any", wanted()))
    assert reason in layout.why_not(user("x", "any"), 0)


def test_a_tolerant_request_leaves_the_sound_device_to_one_that_needs_it():
    sound, tainted = gpus(2)
    own = [sound, tainted | {"taints": [{"key": "slow", "effect": "NoSchedule"}]}]
    both = claim_template("both", wanted(tolerations=[{"operator": "Exists"}]), wanted())
    assert layout_of(resource_slice("a", own), both).fits(user("x", "both"))[0]


@pytest.mark.parametrize(
    ("expression", "reason"),
    [
        ("1 +", "Syntax error"),
        (f"{attribute('absent')} == 1", 'the device has no "absent"'),
        ("device.driver", "neither true nor false"),
        ("quantity('lots') == quantity('1')", "'lots' is not a quantity"),
        ("lists.range(999).all(a, lists.range(999).all(b, lists.range(999).all(c, true)))", "budget"),
    ],
)
def test_a_selector_that_fails_says_why(expression, reason):
    layout = layout_of(resource_slice("a", gpus(1)), claim_template("bad", wanted(1, expression)))
    assert reason in layout.device_error(user("x", "bad"))


@pytest.mark.parametrize(
    ("expression", "fits"),
    [
        ("sets.contains(['T4', 'L4'], [MODEL])", True),
        ("sets.contains([MODEL], ['T4', 'L4'])", False),
        ("sets.intersects([MODEL], ['T4', 'L4'])", True),
        ("sets.intersects([MODEL], [])", False),
        ("sets.equivalent([MODEL], ['L4', 'L4'])", True),
        ("sets.equivalent(['T4', 'L4'], [MODEL])", False),
    ],
)
def test_selectors_may_use_sets(expression, fits):
    template = claim_template("any", wanted(1, expression.replace("MODEL", attribute("model"))))
    layout = layout_of(resource_slice("a", gpus(1, model="L4")), template)
    assert (layout.fits(user("x", "any"))[0], layout.device_error(user("x", "any"))) == (fits, None)


@pytest.mark.parametrize(("first", "fits"), [(wanted(2), False), (wanted(1, "false"), True)])
def test_all_in_a_later_alternative_goes_on_as_the_first_did_like_the_scheduler(first, fits):
    layout = layout_of(resource_slice("a", gpus(1)), claim_template("odd", [first, wanted(None)]))
    assert layout.fits(user("x", "odd"))[0] == fits


def test_a_hopeless_search_among_many_devices_ends():
    own = [devices.device(f"gpu-{number}", index=number) for number in range(60)]
    spec = claim_template("hard", wanted(15), wanted(2, f"{attribute('index')} >= 0"))
    spec["spec"]["spec"]["devices"]["constraints"] = [{"matchAttribute": f"{devices.DRIVER}/index", "requests": ["r1"]}]
    assert "too many ways" in layout_of(resource_slice("a", own), spec).why_not(user("x", "hard"), 0)


@pytest.mark.slow
def test_cel_is_not_loaded_for_a_cluster_without_claims():
    program = """
import sys
from trimtab.cli.main import main
assert main(["plan", "-f", "docs/samples/cluster.json"]) == 0
assert "trimtab.scheduling.devices.selectors" in sys.modules and "cel_expr_python" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True, capture_output=True)
