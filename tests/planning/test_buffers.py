"""A CapacityBuffer's room is bought, kept and priced."""

import pytest

from tests.support.batch import buffer, conditions
from tests.support.builders import NOW, group, node, pod, pods, resources, singles, snapshot
from tests.support.virtual.simulated import CONSOLIDATING
from trimtab.model.cluster.batch import CapacityBuffer, Condition, Quota, Status
from trimtab.model.cluster.pods import Owner
from trimtab.model.plan import Cause
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide


def planned(groups, *objects, **settings):
    return decide(snapshot(groups, *objects), Settings(**settings), NOW)


def test_free_room_counts_and_the_rest_is_bought():
    plan = planned([group(nodes=["a"])], pod("web", node="a", cpu=2), buffer(3, cpu=2))
    report = plan.buffers["default/spare"]
    assert [new.reason for new in plan.add] == ["CapacityBuffer"]
    assert (report.wanted, report.placed, report.ready, report.nodes) == (3, 3, 1, {"a": 1, "new-1": 2})
    assert report.hourly_cost == pytest.approx(0.1 + 0.2)
    assert conditions(plan.statuses[0].status)["RoomAvailable"] == (False, "NodesAreStarting")
    assert (plan.placements, plan.unschedulable) == ({}, {})


def test_pending_pods_come_first_where_a_group_is_nearly_full():
    plan = planned([group(max_size=1)], pod("web", cpu=3), buffer(1, cpu=3))
    assert plan.placements == {"default/web": "new-1"}
    assert "maximum size" in plan.buffers["default/spare"].message


def test_an_empty_node_stays_only_if_the_room_is_nowhere_else():
    plan = planned([group(nodes=["a", "b", "c"])], pod("web", node="a", cpu=3), buffer(2, cpu=2))
    assert [removal.name for removal in plan.remove] == ["c"]
    assert sorted(kept.cause for kept in plan.kept.values()) == [Cause.BUSY, Cause.BUFFER]


@pytest.mark.parametrize("policies", [(), (CONSOLIDATING,)])
def test_a_saving_leaves_the_room(policies):
    load = [group(nodes=["a", "b"])], pod("one", node="a"), pod("two", node="b")
    assert len(planned(*load, buffer(2), policies=policies).remove) == 1
    assert not planned(*load, buffer(3), policies=policies).remove


def test_consolidation_moves_the_room_to_a_cheaper_node():
    groups = [group("large", cpu=32, price=2, nodes=["a"]), group("small")]
    plan = planned(groups, buffer(2), policies=(CONSOLIDATING,))
    assert ([new.group for new in plan.add], [removal.name for removal in plan.remove]) == (["small"], ["a"])
    assert plan.placements == {}


@pytest.mark.parametrize(
    ("fields", "count"),
    [
        ({"percentage": 25}, 3),
        ({"percentage": 25, "replicas": 5}, 5),
        ({"replicas": 5, "limits": resources(cpu=1)}, 2),
        ({"limits": resources(cpu=3, memory="4Gi")}, 4),
    ],
)
def test_the_count(fields, count):
    like_web = CapacityBuffer(name="spare", workload=Owner("ReplicaSet", "web"), **fields)
    plan = planned([group(cpu=8, nodes=["a"])], pods(9, node="a", cpu="500m"), like_web)
    assert plan.buffers["default/spare"].wanted == plan.statuses[0].status.replicas == count


def test_buffers_share_what_a_quota_leaves():
    plan = planned([group()], buffer(3, "first"), buffer(3, "second"), Quota(name="team", left=resources(cpu=4)))
    assert [report.wanted for report in plan.buffers.values()] == [3, 1]
    assert [conditions(each.status)["LimitedByQuotas"][0] for each in plan.statuses] == [False, True]


@pytest.mark.parametrize(
    ("objects", "problem"),
    [
        (buffer()[1:], "PodTemplate default/spare does not exist"),
        (buffer(None), "set spec.replicas"),
        (buffer(None, limits=resources(gpus=1)), "names no resource"),
        (buffer(2**31 - 1), "the limit is 20,000"),
        ([CapacityBuffer(name="spare", workload=Owner("Deployment", "web"), replicas=1)], "does not exist"),
    ],
)
def test_a_bad_buffer_says_why_and_harms_no_other(objects, problem):
    plan = planned([group()], objects, buffer(1, "whole"))
    assert problem in plan.buffers["default/spare"].message
    assert conditions(plan.statuses[0].status)["ReadyForProvisioning"] == (False, "error")
    assert len(plan.add) == 1


def test_each_flag_does_its_half():
    assert not planned([group()], buffer(strategy="example.com/standby")).statuses
    resolving = planned([group()], buffer(), capacity_buffer_pod_injection_enabled=False)
    assert (resolving.add, resolving.statuses[0].status.replicas) == ((), 2)
    assert not planned([group()], buffer(), capacity_buffer_controller_enabled=False).add
    resolved = Status(conditions=(Condition("ReadyForProvisioning", True, "x"),), template="spare", replicas=8)
    assert len(planned([group()], buffer(status=resolved), capacity_buffer_controller_enabled=False).add) == 2


def test_no_more_is_bought_beside_a_new_node_that_did_not_help():
    workers = group(nodes=["a", "b"], labels={"disk": "fast"})
    sound = node("a", labels={"disk": "fast"}), singles(4, node="a")
    wish = buffer(like={"node_selector": {"disk": "fast"}})
    assert not planned([workers], *sound, node("b", labels={"disk": "slow"}, created=NOW - 600), wish).add


def test_the_limit_is_on_all_buffers_together_and_the_largest_gives_way():
    plan = planned([group()], buffer(19_999, "huge"), buffer(2, "small"))
    assert "buffers ask for 20,001 pods" in plan.buffers["default/huge"].message
    assert (plan.buffers["default/small"].placed, len(plan.add)) == (2, 1)


def test_no_refill_is_bought_on_a_guess_of_where_a_pod_will_land():
    def bought(*objects):
        return len(planned([group(nodes=["a"])], *objects).add)

    assert bought(pod("web", cpu=2, unschedulable=False), buffer(1, cpu=3)) == 0
    assert bought(pod("web", cpu=2, unschedulable=False), buffer(2, cpu=3)) == 1
    assert bought(pod("web", cpu=2, node="a"), buffer(1, cpu=3)) == 1
