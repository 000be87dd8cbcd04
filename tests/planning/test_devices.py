"""Plans for pods with DRA claims."""

from collections import Counter
from dataclasses import replace

import pytest
from msgspec import structs

from tests.support import devices
from tests.support.builders import GPU, NOW, group, listed, node, pod, snapshot
from tests.support.devices import (
    DRIVER,
    NVIDIA,
    allocated,
    at_least,
    attribute,
    claim,
    claim_template,
    decoded,
    gpus,
    resource_slice,
    taint_rule,
    wanted,
)
from trimtab.model.cluster.pods import DeviceClaim
from trimtab.model.policy import Consolidation, Policy
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.plugin import made_like
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins
from trimtab_aws import hooks as aws

ANY = claim_template("any", wanted())
UNREADABLE = "device.driver.find('[a-z]+') == 'gpu'"


def gpu_group(name="gpus", count=4, memory="16Gi", **fields):
    stated = {"trimtab.dev/devices": f"driver={DRIVER},count={count},memory={memory}"}
    return group(name, cpu=32, metadata=stated, **{"price": count} | fields)


def users(number, template="any", *, named=""):
    claims = (DeviceClaim("gpu", named, "" if named else template),)
    return [pod(f"{template}-{n}", app=f"{template}{n}", cpu="100m", device_claims=claims) for n in range(number)]


def running(name, on, *held, template="any", **fields):
    """A pod and its claim."""
    own = {"device_claims": (DeviceClaim("gpu", template=template),), "made_claims": (("gpu", name),)}
    made = allocated(claim(name, wanted(len(held))), on, [f"gpu-{n}" for n in held], name)
    return [pod(name, node=on, cpu="100m", **own, **fields), *decoded(made)]


def plan_for(groups, objects, *pods, settings=None, unseen=(), **history):
    seen = snapshot(groups, decoded(devices.device_class(), *objects), *pods, **history)
    seen = structs.replace(seen, cluster=structs.replace(seen.cluster, unseen_kinds=frozenset(unseen)))
    return decide(seen, settings or Settings(), NOW)


def bought(plan):
    return dict(Counter(new.group for new in plan.add))


def test_nodes_are_packed_by_their_devices():
    groups = [group("plain", price=0.1), gpu_group("one", 1, price=1.5), gpu_group("eight", 8)]
    objects = ANY, claim_template("three", wanted(3)), claim_template("five", wanted(5))
    plan = plan_for(groups, objects, users(2, "three"), users(2, "five"), users(1))
    assert (bought(plan), plan.unschedulable) == ({"eight": 2, "one": 1}, {})


def test_large_devices_are_bought_for_those_who_need_them_and_their_room_is_used():
    groups = [gpu_group("small", 4), gpu_group("large", 4, "80Gi", price=10)]
    objects = ANY, claim_template("big", wanted(1, at_least("40Gi")))
    assert bought(plan_for(groups, objects, users(2, "big"), users(6))) == {"large": 1, "small": 1}


def test_an_alternative_takes_as_many_devices_as_it_would_on_that_node():
    groups = [gpu_group("small", 4), gpu_group("large", 4, "80Gi", price=6)]
    objects = ANY, claim_template("either", [wanted(1, at_least("40Gi")), wanted(2)])
    assert bought(plan_for(groups, objects, users(2, "either"), users(2))) == {"large": 1}


def test_a_claim_for_all_devices_gets_a_node_to_itself():
    plan = plan_for([gpu_group()], [ANY, claim_template("all", wanted(None))], users(2, "all"), users(3))
    assert (bought(plan), plan.unschedulable) == ({"gpus": 3}, {})


def test_one_node_s_incomplete_pool_keeps_no_other_from_being_bought():
    objects = claim_template("all", wanted(None)), resource_slice("a", gpus(1), slices=2)
    assert bought(plan_for([gpu_group(nodes="a")], objects, users(1, "all"))) == {"gpus": 1}


def test_pods_that_share_a_claim_get_one_node():
    plan = plan_for([gpu_group(count=1)], [claim("shared", wanted())], users(3, named="shared"))
    assert (bought(plan), len(plan.placements)) == ({"gpus": 1}, 3)


def test_no_node_helps_a_pod_whose_claim_is_allocated_on_a_full_one():
    objects = resource_slice("a", gpus(4)), allocated(claim("shared", wanted()), "a", ["gpu-0"], "other")
    plan = plan_for([gpu_group(nodes="a")], objects, pod("other", node="a", cpu=32), users(1, named="shared"))
    assert not plan.add
    assert "cannot reach the devices that the claim default/shared" in plan.unschedulable["default/any-0"].message


def test_a_bad_selector_harms_only_its_pod_even_among_replicas_of_a_mended_template():
    old, new = (pod(name, device_claims=(DeviceClaim("gpu", template="any"),)) for name in ("web-0", "web-1"))
    old = structs.replace(old, made_claims=(("gpu", "bad"),))
    objects = resource_slice("a", gpus(1)), ANY, claim("bad", wanted(1, f"{attribute('typo')} == 1"))
    plan = plan_for([group("gpus", nodes="a")], objects, old, new, users(1))
    assert (bought(plan), sorted(plan.placements)) == ({"gpus": 1}, ["default/any-0", "default/web-1"])
    assert 'the device has no "typo"' in plan.unschedulable["default/web-0"].message


@pytest.mark.parametrize("nodes", ["", "a"])
def test_a_selector_that_only_trimtab_cannot_evaluate_is_not_blamed_on_the_pod(nodes):
    objects = resource_slice("a", gpus(1)), claim_template("any", wanted(1, UNREADABLE))
    plan = plan_for([gpu_group(nodes=nodes)], objects, users(1))
    assert not plan.add
    assert "which trimtab cannot evaluate" in plan.unschedulable["default/any-0"].message


def test_a_next_node_has_the_usual_devices_of_real_ones_but_not_their_identities():
    slices = [
        resource_slice(name, gpus(count, uuid=f"GPU-{name}")) for name, count in zip("abc", (1, 2, 2), strict=True)
    ]
    objects = *slices, claim_template("pair", wanted(2), match="uuid")
    pinned = claim_template("pinned", wanted(2, f"{attribute('uuid')} == 'GPU-b'"))
    full = [pod(f"full-{name}", node=name, cpu=4) for name in "abc"]
    plan = plan_for([group("gpus", nodes="abc")], (*objects, pinned), full, users(2, "pair"), users(1, "pinned"))
    assert (bought(plan), list(plan.unschedulable)) == ({"gpus": 2}, ["default/pinned-0"])


def test_devices_are_remembered_when_a_group_empties_or_its_driver_withdraws_those_in_use():
    learned = plan_for([group("gpus", nodes="a")], [resource_slice("a", gpus(2))]).groups["gpus"].learned
    memory = {"learned_nodes": {"gpus": learned}}
    assert bought(plan_for([group("gpus")], [ANY], users(3), **memory)) == {"gpus": 2}
    assert not plan_for([group("gpus")], [ANY], users(3)).add
    busy = [group("gpus", nodes="a")], [ANY, resource_slice("a", [])], running("busy", "a", 0, 1), users(2)
    assert bought(plan_for(*busy, **memory)) == {"gpus": 1}


@pytest.mark.parametrize(("age", "nodes", "starting"), [(30, 0, 1), (1000, 1, 0)])
def test_a_node_is_arriving_until_its_pools_are_complete_or_its_time_is_up(age, nodes, starting):
    new = node("a", cpu=32, created=NOW - age, ready_changed=NOW - age)
    plan = plan_for([gpu_group(nodes="a")], [ANY, resource_slice("a", gpus(1), slices=2)], new, users(4))
    assert (len(plan.add), plan.counts.not_started, len(plan.placements)) == (nodes, starting, 4)


def ec2(instance_type, **fields):
    made = listed(instance_type, instance_type=instance_type, stated={}, price=None, provider="aws", **fields)
    return describe(made, Plugins([aws]), Settings())


def test_a_made_group_has_the_gpus_of_its_own_type_whatever_its_source_states():
    source = ec2("g5.48xlarge", dra_gpus={NVIDIA: 8}, metadata={"trimtab.dev/devices": f"driver={NVIDIA},count=8"})
    plugins = Plugins([aws])
    made = describe(made_like(source.listed, plugins.instance_type("g5.12xlarge")[0], "a"), plugins, Settings())
    assert (len(source.estimate.devices), len(made.estimate.devices)) == (8, 4)


NVIDIA_CLASS = devices.device_class("nvidia", f"{attribute('type', NVIDIA)} == 'gpu'", driver=NVIDIA)


@pytest.mark.parametrize(
    ("selector", "instance_type"),
    [
        ("true", "g4dn.xlarge"),
        (at_least("20Gi", NVIDIA), "g5.xlarge"),
        (at_least("60Gi", NVIDIA), "p4de.24xlarge"),
        (f"{attribute('productName', NVIDIA)}.lowerAscii().matches('a100')", "p4d.24xlarge"),
    ],
)
def test_from_zero_the_catalog_gives_model_and_memory(selector, instance_type):
    groups = [ec2(name) for name in ("m5.large", "g4dn.xlarge", "g5.xlarge", "p4d.24xlarge", "p4de.24xlarge")]
    plan = plan_for(groups, [NVIDIA_CLASS, claim_template("any", wanted(1, selector, of="nvidia"))], users(1))
    assert bought(plan) == {instance_type: 1}
    assert any(f"of {NVIDIA}, as its instance type suggests" in each for each in plan.assumptions)


@pytest.mark.parametrize("through_dra", [True, False])
def test_a_first_node_shows_whether_gpus_come_through_dra_or_a_device_plugin(through_dra):
    labels = {"node.kubernetes.io/instance-type": "g5.xlarge", "accelerator": "a10g"}
    first = node("a", gpus=int(not through_dra), labels=labels, created=NOW - 100, ready_changed=NOW - 100)
    slices = [resource_slice("a", gpus(1, type="gpu"), driver=NVIDIA)] if through_dra else []
    objects = NVIDIA_CLASS, claim_template("any", wanted(of="nvidia"))
    with_node = plan_for([replace(ec2("g5.xlarge", nodes="a"), gpu_label="accelerator")], [*objects, *slices], first)
    assert with_node.counts.ready == 1
    memory = {"learned_nodes": {"g5.xlarge": with_node.groups["g5.xlarge"].learned}}
    later = plan_for([ec2("g5.xlarge")], objects, users(1), pod("plugin", gpus=1), **memory)
    assert list(later.placements) == ["default/any-0" if through_dra else "default/plugin"]
    assert (GPU in later.add[0].node.allocatable) != through_dra


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        ("count=2", "names no driver"),
        ("driver=d,count=many", "write a whole number"),
        ("driver=d,count=999999999", "1024 devices at most"),
        ("driver=d,memory=80 GB", "memory: '80 GB' is not a quantity"),
        ("driver=d,fast", "is not key=value"),
        (f"driver={NVIDIA},model=z9", "is not one of"),
    ],
)
def test_a_bad_annotation_is_reported_and_ignored(text, problem):
    made = group(metadata={"trimtab.dev/devices": text})
    [said] = made.listed.assumptions
    assert (made.estimate.devices, problem in said, "trimtab.dev/devices" in said) == ((), True, True)


def test_an_annotation_states_attributes_of_every_type():
    text = (
        f" driver = {DRIVER}, numa=0, ecc=true, version=1.2.3, serial='7', capacity.cores=8 ; driver={NVIDIA},model=L4;"
    )
    checks = ("numa == 0", "ecc", "version.minor() == 2", "serial == '7'")
    own = wanted(1, *map(attribute, checks), f"device.capacity['{DRIVER}'].cores == quantity('8')")
    template = claim_template("any", own, wanted(1, at_least("22Gi", NVIDIA), of="nvidia"))
    assert plan_for([group(metadata={"trimtab.dev/devices": text})], [NVIDIA_CLASS, template], users(1)).add


def two_nodes(*pods, objects=(ANY,), **options):
    slices = resource_slice("a", gpus(4)), resource_slice("b", gpus(4))
    return plan_for([gpu_group(nodes="ab")], [*slices, *objects], *pods, **options)


@pytest.mark.parametrize(("taken", "moves"), [((0, 1, 2), {"default/x": "b"}), ((0, 1, 2, 3), {})])
def test_a_pod_moves_only_to_a_free_device_and_a_node_is_as_busy_as_its_gpus(taken, moves):
    plan = two_nodes(running("x", "a", 0), running("y", "b", *taken))
    assert (plan.placements, [each.name for each in plan.remove]) == (moves, ["a"] * len(moves))
    assert f"{len(taken) / 4:.0%} of it is requested" in plan.kept["b"].message


@pytest.mark.parametrize(
    ("rule", "moves"),
    [
        (taint_rule({"driver": DRIVER, "pool": "b", "device": "gpu-3"}), False),
        (taint_rule({"pool": "b"}, "NoExecute"), False),
        (taint_rule({}), False),
        (taint_rule({"deviceClassName": "gpu", "selectors": devices.selectors(at_least("1Gi"))}), False),
        (taint_rule({"selectors": devices.selectors(at_least("80Gi"))}), True),
        (taint_rule({"deviceClassName": "absent"}), True),
        (taint_rule({"pool": "b", "device": "gpu-0"}), True),
        (taint_rule({"pool": "a"}), True),
        (taint_rule({"driver": NVIDIA}), True),
        (taint_rule({}, "None"), True),
        (taint_rule(None), True),
    ],
)
def test_no_pod_is_evicted_for_a_device_that_a_rule_taints(rule, moves):
    plan = two_nodes(running("x", "a", 0), running("y", "b", 0, 1, 2), objects=[ANY, rule])
    assert bool(plan.remove) == moves


def test_a_node_is_bought_in_place_of_tainted_devices_unless_its_own_would_be_tainted_too():
    tolerant = claim_template("tolerant", wanted(tolerations=[{"key": "unhealthy", "value": "xid"}]))
    objects = ANY, tolerant, resource_slice("a", gpus(1))
    groups = [gpu_group(count=1, nodes="a")]
    assert bought(plan_for(groups, [*objects, taint_rule({"pool": "a"})], users(1))) == {"gpus": 1}
    plan = plan_for(groups, [*objects, taint_rule({"driver": DRIVER})], users(1), users(2, "tolerant"))
    assert (bought(plan), sorted(plan.placements)) == ({"gpus": 1}, ["default/tolerant-0", "default/tolerant-1"])
    assert "has the taint unhealthy=xid:NoSchedule" in plan.unschedulable["default/any-0"].message


def test_a_moved_pod_gets_what_its_template_asks_for_today():
    plan = two_nodes(running("x", "a", 0), running("y", "b", 0, 1, 2), objects=[claim_template("any", wanted(2))])
    assert not plan.remove


@pytest.mark.parametrize(
    ("objects", "unseen", "reason"),
    [
        ([claim_template("any", wanted(capacity={"requests": {"memory": "1Gi"}}))], (), "a share of a device's"),
        ([], (), "ResourceClaimTemplate default/any, which does not exist"),
        ([ANY, resource_slice("a", [gpus(4)[0] | {"consumesCounters": [{}]}, *gpus(4)[1:]])], (), "is a partition"),
        ([ANY], ["ResourceSlice"], "were not read"),
        (
            [claim_template("any", wanted(1, UNREADABLE))],
            (),
            "trimtab cannot evaluate (undeclared reference to 'find')",
        ),
        ([ANY, devices.device_class("gpu", UNREADABLE)], (), "trimtab cannot evaluate"),
    ],
)
def test_what_is_not_known_keeps_the_node_and_says_so(objects, unseen, reason):
    anchor = pod("anchor", node="b", safe_to_evict="false")
    plan = two_nodes(running("x", "a", 0), anchor, objects=objects, unseen=unseen)
    assert not plan.remove
    assert reason in plan.kept["a"].message


@pytest.mark.parametrize(
    ("names", "safe", "reason"),
    [("x", None, "ties it to this node"), ("xy", "true", "share the devices"), ("x", "true", None)],
)
def test_a_named_claim_moves_only_with_a_lone_pod_that_may_stop_first(names, safe, reason):
    named = (DeviceClaim("gpu", "shared"),)
    pods = [pod(name, node="a", device_claims=named, safe_to_evict=safe) for name in names]
    objects = [allocated(claim("shared", wanted()), "a", ["gpu-0"], *names)]
    plan = two_nodes(pods, pod("anchor", node="b", safe_to_evict="false"), objects=objects)
    assert reason in plan.kept["a"].message if reason else plan.placements == {"default/x": "b"}


def test_consolidation_trades_a_node_for_one_with_just_enough_devices():
    groups = [group("plain", price=0.1), gpu_group("one", 1), gpu_group("two", 2), gpu_group("eight", 8, nodes="a")]
    policy = Policy(consolidation=Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED)
    objects = resource_slice("a", gpus(8)), claim_template("pair", wanted(2))
    plan = plan_for(groups, objects, running("x", "a", 3, 4, template="pair"), settings=Settings(policies=(policy,)))
    assert (bought(plan), [each.name for each in plan.remove]) == ({"two": 1}, ["a"])
