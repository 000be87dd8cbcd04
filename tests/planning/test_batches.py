"""ProvisioningRequests and gangs get room whole or not at all."""

import pytest
from msgspec.structs import replace

from tests.support.batch import conditions, gang, request
from tests.support.builders import NOW, group, pod, pods, snapshot
from tests.support.virtual.simulated import CONSOLIDATING
from trimtab.model.cluster.batch import CHECK_CAPACITY, COSCHEDULING, PodGroup
from trimtab.model.plan import Cause
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Timers
from trimtab.planning.decide import decide

WHOLE_NODE = {"cpu": 3}
MEMBER = {"gang": (COSCHEDULING, "train")}


def planned(groups, *objects, **settings):
    return decide(snapshot(groups, *objects), Settings(**settings), NOW)


def said(plan):
    return conditions(plan.statuses[0].status)


def test_nine_nodes_are_not_bought_for_a_gang_of_twelve():
    plan = planned([group(max_size=9)], gang(12, 12, cpu=3))
    assert (plan.add, len(plan.unschedulable)) == ((), 12)
    assert "only 9 of the 12 pods" in plan.unschedulable["default/train-0"].message
    assert len(planned([group(max_size=9)], gang(12, 12, cpu=3), enable_gangs=False).add) == 9


def test_a_limit_on_the_cluster_counts_too_and_other_pods_are_served():
    plan = planned([group()], gang(12, 12, cpu=3), pod("web"), max_nodes_total=9)
    assert (len(plan.add), list(plan.placements)) == (1, ["default/web"])
    assert "--max-nodes-total" in plan.batches["PodGroup default/train"].message


def test_members_beyond_the_minimum_get_what_there_is():
    plan = planned([group(max_size=9)], gang(12, 8, cpu=3))
    assert (len(plan.add), len(plan.placements), len(plan.unschedulable)) == (9, 9, 3)


def test_of_two_gangs_that_do_not_both_fit_the_more_important_is_whole():
    plan = planned([group(max_size=6)], gang(4, 4, "a", cpu=3), gang(4, 4, "b", cpu=3, priority=5))
    assert sorted(plan.placements) == [f"default/b-{number}" for number in range(4)]


def test_a_gang_waits_for_its_members_and_counts_those_that_run_or_ran():
    assert not planned([group()], gang(3, 4, cpu=3)).add
    running = pod("train-9", node="a", cpu=3, **MEMBER)
    assert len(planned([group(nodes=["a"])], gang(3, 4, cpu=3), running).add) == 3
    assert len(planned([group()], gang(3, 4, cpu=3), PodGroup(name="train", minimum=4, succeeded=1)).add) == 3


def test_members_that_their_scheduler_calls_schedulable_are_bought_for_too():
    members = [*gang(1, 4, cpu=3), *pods(3, "peer", cpu=3, unschedulable=False, **MEMBER)]
    assert len(planned([group()], members).add) == 4


@pytest.mark.parametrize("policies", [(), (CONSOLIDATING,)])
@pytest.mark.parametrize("ties", [MEMBER, {"request": "job"}])
def test_no_member_is_evicted_to_save_money(policies, ties):
    members = [pod(f"{name}-0", node=name, safe_to_evict="true", **ties) for name in "ab"]
    objects = [group(nodes=["a", "b"])], members, PodGroup(name="train", minimum=2)
    assert {kept.cause for kept in planned(*objects, policies=policies).kept.values()} == {Cause.GANG}
    assert planned(*objects, policies=policies, enable_gangs=False).remove


def test_a_request_is_met_from_several_groups_and_not_provisioned_yet():
    plan = planned([group("a", max_size=2), group("b", max_size=2)], request((4, WHOLE_NODE)))
    assert sorted((new.group, new.reason) for new in plan.add) == [(name, "ProvisioningRequest") for name in "aabb"]
    assert said(plan) == {"Accepted": (True, "Accepted"), "Provisioned": (False, "CapacityIsProvisioning")}


def test_a_request_that_cannot_be_whole_buys_nothing():
    plan = planned([group()], request((4, WHOLE_NODE), (1, {"gpus": 1})))
    assert (plan.add, said(plan)["Provisioned"]) == ((), (False, "CapacityIsNotFound"))
    assert "no group offers any" in plan.batches["ProvisioningRequest default/job"].message


def test_a_request_counts_on_what_an_add_on_will_give_a_new_node():
    adapters = request((1, {"requests": {"example.com/adapter": 1}}))
    assert len(planned([group(add_ons={"example.com/adapter": 1})], adapters).add) == 1


def test_a_check_buys_nothing_and_books_what_it_finds():
    def check(name, **fields):
        return request((1, WHOLE_NODE), name=name, provisioning_class=CHECK_CAPACITY, **fields)

    plan = planned([group(nodes=["a"])], check("first"), check("second"), check("third", no_retry=True))
    first, second, third = (conditions(each.status) for each in plan.statuses)
    assert (first["Provisioned"], second["Provisioned"]) == ((True, "CapacityIsFound"), (False, "CapacityIsNotFound"))
    assert third["Failed"] == (True, "CapacityIsNotFound")
    assert (plan.add, plan.remove) == ((), ())


def test_requests_of_other_processors_and_classes_are_left_alone():
    check = request((1, {}), provisioning_class=CHECK_CAPACITY, processor="mine")
    assert not planned([group()], check, request((1, {}), name="other", provisioning_class="example.com")).statuses
    plan = planned([group()], check, request((1, {}), name="atomic"), check_capacity_processor_instance="mine")
    assert ([each.subject.name for each in plan.statuses], plan.add) == (["job"], ())


def test_bound_consumers_come_off_their_own_pod_set():
    booked = request((1, {"cpu": 1}), (2, WHOLE_NODE), provisioned=NOW - 60)
    workers = [pod(f"job-{name}", node=name, cpu=3, request="job") for name in "ab"]
    plan = planned([group(nodes=["a", "b"])], booked, workers)
    assert (plan.add, plan.batches["ProvisioningRequest default/job"].pods) == ((), 1)
    done = planned([group(nodes=["a", "b"])], booked, workers, pod("job-c", node="a", request="job"))
    assert said(done)["BookingExpired"] == (True, "CapacityBookingConsumed")


def test_a_booking_keeps_empty_nodes_for_ten_minutes():
    assert not planned([group(nodes=["a"])], request((1, {}), provisioned=NOW - 599)).remove
    plan = planned([group(nodes=["a"])], request((1, {}), provisioned=NOW - 600))
    assert (len(plan.remove), said(plan)["BookingExpired"]) == (1, (True, "CapacityReservationTimeExpired"))
    assert said(plan)["Provisioned"][0]


@pytest.mark.parametrize("age", [60, 6000])
def test_a_consumer_whose_node_is_lost_gets_one_other(age):
    consumers = pod("job-0", node="a", cpu=3, request="job"), pod("job-1", cpu=3, request="job")
    plan = planned([group(nodes=["a"])], request((2, WHOLE_NODE), provisioned=NOW - age), consumers)
    assert (len(plan.add), plan.placements) == (1, {"default/job-1": "new-1"})


def test_a_job_that_runs_gets_back_as_many_nodes_as_there_are():
    consumers = pod("job-9", node="a", cpu=3, request="job"), pods(2, "job", cpu=3, request="job")
    plan = planned([group(nodes=["a"], max_size=2)], request((3, WHOLE_NODE), provisioned=NOW - 6000), *consumers)
    assert (len(plan.add), len(plan.placements), len(plan.unschedulable)) == (1, 1, 1)


@pytest.mark.parametrize(("most", "bought"), [(1, 0), (2, 2), (3, 3)])
def test_a_job_with_more_pods_than_it_asked_for_starts_once_those_have_room(most, bought):
    asked = request((2, WHOLE_NODE), provisioned=NOW - 6000)
    assert len(planned([group(max_size=most)], asked, pods(4, "job", cpu=3, request="job")).add) == bought


@pytest.mark.parametrize("ties", [MEMBER, {"request": "job"}])
def test_a_job_that_lost_a_node_goes_before_the_queue(ties):
    members = pod("job-0", node="a", cpu=3, created=NOW, **ties), pod("job-1", cpu=3, created=NOW, **ties)
    running = request((2, WHOLE_NODE), provisioned=NOW - 6000), PodGroup(name="train", minimum=2)
    queued = request((1, WHOLE_NODE), name="queued", created=NOW - 60)
    plan = planned([group(nodes=["a"], max_size=2)], members, *running, queued)
    assert plan.placements == {"default/job-1": "new-1"}


def test_a_processor_of_checks_buys_for_no_consumer_of_another_autoscalers_request():
    objects = request((1, WHOLE_NODE), provisioned=NOW - 60), pod("job-0", cpu=3, request="job")
    assert not planned([group()], *objects, check_capacity_processor_instance="mine").add


def test_consumers_are_not_bought_for_beside_their_request_or_under_another_class():
    assert len(planned([group()], request((2, WHOLE_NODE)), pods(2, "job", cpu=3, request="job")).add) == 2
    assert not planned([group()], pod("job-0", request="gone", request_class=CHECK_CAPACITY)).add


@pytest.mark.parametrize(
    ("age", "kind", "reason"),
    [(5, "Provisioned", "FailedToCheckCapacity"), (600, "Failed", "FailedToCreatePods"), (10**6, "Failed", "Expired")],
)
def test_a_template_may_come_late_but_not_never(age, kind, reason):
    assert said(planned([group()], request((1, {}), created=NOW - age)[1:]))[kind] == (kind == "Failed", reason)


def test_a_status_that_is_right_is_not_written_again():
    template, asked = request((1, {"gpus": 1}))
    answered = replace(asked, status=planned([group()], template, asked).statuses[0].status)
    assert not decide(snapshot([group()], template, answered), Settings(), NOW + 30).statuses


def test_a_long_queue_of_hopeless_requests_does_not_starve_the_last():
    queue = [each for number in range(120) for each in request((1, {"gpus": 1}), name=f"a-{number}")]
    world = snapshot([group()], queue, request((1, {}), name="z"), timers=Timers())
    assert sum(len(decide(world, Settings(), NOW + 10 * scan).add) for scan in range(3)) == 1
