"""Which unhealthy nodes a plan repairs."""

from dataclasses import replace

import pytest

from tests.support.builders import NOW, group, node, pods, snapshot
from trimtab.model.cluster.nodes import Condition
from trimtab.model.groups import Made
from trimtab.model.notices import NodeSignal, NoticeKind
from trimtab.model.policy import Budget, NodeCount, Policy, Reason, Repair
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide

NAMES = [f"n{number}" for number in range(10)]
DEADLOCK = NodeSignal(kind=NoticeKind.UNHEALTHY, condition="KernelDeadlock", seconds=300)
EVERY = (Budget(nodes=NodeCount(100, percent=True)),)


def unready(name, seconds=700, **fields):
    since = NOW - seconds
    return node(name, ready=False, ready_changed=since, conditions=(Condition("Ready", "Unknown", since),), **fields)


def deadlocked(name, seconds=400):
    return node(name, conditions=(Condition("KernelDeadlock", "True", NOW - seconds),))


def plan_for(*nodes, policy=Policy(budgets=EVERY), **fields):  # noqa: B008 (it is frozen)
    """Ten full nodes."""
    workers = replace(group(nodes=NAMES, **fields), signals=(DEADLOCK,))
    world = snapshot([workers], list(nodes), *(pods(4, node=name) for name in NAMES))
    return decide(world, Settings(policies=(policy,) if policy else ()), NOW)


def repaired(plan):
    return [removal.name for removal in plan.remove if removal.reason is Reason.UNHEALTHY]


@pytest.mark.parametrize("broken", [unready, deadlocked])
def test_a_node_is_replaced_first_once_its_ill_health_has_lasted(broken):
    (step,) = plan_for(broken("n0")).steps
    assert ([(each.name, each.reason) for each in step.remove], len(step.add)) == ([("n0", "Unhealthy")], 1)
    early = plan_for(broken("n0", 200))
    assert not early.remove
    assert early.valid_until == early.notices["n0"][0].deadline


@pytest.mark.parametrize(
    "policy",
    [
        None,
        Policy(repair=None),
        Policy(budgets=(Budget(nodes=NodeCount(0)),)),
        Policy(repair=Repair(unready_after=float("inf"), conditions=(replace(DEADLOCK, seconds=float("inf")),))),
    ],
)
def test_repair_needs_a_policy_that_allows_it(policy):
    assert not plan_for(unready("n0"), deadlocked("n1"), policy=policy).remove


def test_unready_nodes_do_not_use_up_the_budget_for_their_own_repair():
    assert repaired(plan_for(unready("n0"), unready("n1"), policy=Policy())) == ["n0"]


def test_the_breaker_counts_ill_health_however_recent():
    assert repaired(plan_for(unready("n0"), deadlocked("n1"))) == ["n0", "n1"]
    plan = plan_for(unready("n0"), deadlocked("n1"), unready("n2", 5))
    assert not plan.remove
    assert "3 of the 10 nodes of group workers are unhealthy" in plan.kept["n0"].message


def test_the_breaker_counts_made_groups_with_their_source():
    made = [group(f"made-{name}", nodes=[name], made=Made(source="workers", instance_type=name)) for name in NAMES[:3]]
    groups = [replace(each, signals=(DEADLOCK,)) for each in (group(nodes=NAMES[3:]), *made)]
    world = snapshot(groups, [deadlocked(name) for name in NAMES[:3]], *(pods(4, node=name) for name in NAMES))
    plan = decide(world, Settings(policies=(Policy(budgets=EVERY),)), NOW)
    assert not plan.remove
    assert "3 of the 10 nodes of group workers and the groups made like it" in plan.kept["n0"].message


def test_a_node_that_is_starting_is_not_unhealthy():
    plan = plan_for(unready("n0"), *(unready(name, 5, created=NOW - 5) for name in ("n1", "n2")))
    assert (list(plan.notices), plan.groups["workers"].repair_stopped) == (["n0"], None)


def test_a_small_zone_that_has_failed_is_not_repaired():
    plan = plan_for(unready("n0", zone="b"), unready("n1", zone="b"))
    assert not plan.remove
    assert "is in zone b, where 2 of 2 nodes are not ready" in plan.kept["n0"].message


def test_disk_pressure_is_not_the_ready_condition():
    assert not plan_for(node("n0", ready=False, conditions=(Condition("DiskPressure", "True", NOW - 5),))).remove


def test_what_another_repairs_is_left_alone():
    plan = plan_for(unready("n0"), repaired_by="MachineHealthCheck default/workers")
    assert not plan.remove
    assert "left to MachineHealthCheck default/workers" in plan.kept["n0"].message
