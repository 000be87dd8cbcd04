"""Growing, removing and giving up, through the real client library."""

import re
import threading
import time
import uuid
from contextlib import nullcontext

import pytest

from tests.plugins.gce.cloud import REGION, STOCKOUT, A
from tests.plugins.gce.reading import listed, seen
from tests.plugins.gce.server import RefusalError
from tests.support.waiting import consistently, eventually
from trimtab.plugin import DeniedError, GoneError, InstanceState, NoCapacityError, ProviderError, ThrottledError

SETTLED = {"updatePolicy": {"instanceRedistributionType": "NONE"}}
WRITES = "createInstances|deleteInstances|resize"


@pytest.fixture(params=[A, REGION])
def mig(request, compute):
    return compute.mig("web", request.param, size=2, **SETTLED)


@pytest.fixture
def zonal(compute):
    return compute.mig("web", size=2)


def test_growth_shows_at_once_and_a_repeat_adds_nothing(compute, connect, mig):
    provider = connect(mig, refresh="1h")
    before = listed(provider, mig)
    provider.grow(before, 3)
    assert listed(provider, mig).target == 5
    provider.grow(before, 3)
    provider.grow(before, 1)
    assert len(mig.staying) == listed(provider, mig).target == 5
    (write,) = compute.calls(WRITES)
    assert uuid.UUID(write.query["requestId"])
    assert all(re.fullmatch(r"web-[a-z0-9]{4}", instance["name"]) for instance in write.body["instances"])


def test_large_growth_is_split_into_requests_that_the_api_takes(compute, connect):
    mig = compute.mig("web", baseInstanceName="vm-###")
    provider = connect(mig, refresh="1h")
    provider.grow(listed(provider, mig), 1001)
    assert {instance.id for instance in listed(provider, mig).instances} == {vm.provider_id for vm in mig.staying}
    assert len(mig.staying) == 1001
    assert not any("#" in name for name in mig.vms)


def test_removal_takes_exactly_the_named_vm_however_often_it_is_asked(compute, connect, mig):
    provider = connect(mig, refresh="1h")
    before = listed(provider, mig)
    doomed = mig.vms["web-0001"].provider_id
    provider.remove(before, doomed)
    after = listed(provider, mig)
    assert (after.target, [i.id for i in after.instances if i.state is InstanceState.DELETING]) == (1, [doomed])
    provider.remove(before, doomed)
    mig.settle()
    provider.remove(before, doomed)
    assert (list(mig.vms), listed(provider, mig).target, len(compute.calls(WRITES))) == (["web-0000"], 1, 1)


def test_a_reading_from_before_a_write_does_not_hide_it(compute, connect, zonal, monkeypatch):
    provider = connect(zonal)
    before, answer = listed(provider, zonal), compute.answer
    read, written = threading.Event(), threading.Event()

    def answer_one_listing_late(request):
        reply = answer(request)
        if request.path.endswith("Managers") and not read.is_set():
            read.set()
            written.wait()
        return reply

    monkeypatch.setattr(compute, "answer", answer_one_listing_late)
    provider.groups()
    assert read.wait(10)
    provider.grow(before, 1)
    written.set()
    consistently(lambda: listed(provider, zonal).target == 3, seconds=0.3, every=0.002)


def test_pitfall_7_giving_up_deletes_by_name_only_places_that_have_no_vm(compute, connect, mig):
    mig.launch_error = STOCKOUT
    mig.resize(6)
    mig.settle()
    provider = connect(mig, refresh="1h")
    stale = listed(provider, mig)
    # After the listing one of the four launches after all, another starts to, and a running VM is being recreated.
    mig.vms["web-0002"].action, mig.vms["web-0002"].status = "NONE", "RUNNING"
    mig.vms["web-0003"].status = "STAGING"
    mig.vms["web-0000"].action, mig.vms["web-0000"].status = "RECREATING", ""
    provider.give_up(stale, 1)
    assert len(mig.staying) == 5
    provider.give_up(stale, 4)
    assert [vm.name for vm in mig.staying] == ["web-0000", "web-0001", "web-0002", "web-0003"]
    assert (listed(provider, mig).target, compute.calls("resize")) == (4, [])


def test_places_with_no_name_are_reported_and_not_given_up(compute, connect, mig):
    mig.launch_error = STOCKOUT
    mig.resize(3)
    mig.settle()
    mig.vms["web-0002"].extra = {"instance": ""}
    provider = connect(mig)
    group = listed(provider, mig)
    assert (group.target, len(group.instances), group.failure.no_capacity) == (3, 2, True)
    with pytest.raises(ProviderError, match="could make Compute Engine delete a running VM"):
        provider.give_up(group, 1)
    assert compute.calls(WRITES) == []


def test_a_regional_group_that_redistributes_only_grows(compute, connect):
    mig = compute.mig("web", REGION, size=3)
    provider = connect(mig)
    group = listed(provider, mig)
    assert "--instance-redistribution-type=none" in group.cannot_shrink
    with pytest.raises(ProviderError, match="replacing busy VMs"):
        provider.remove(group, group.instances[0].id)
    provider.grow(group, 2)
    provider.grow(group, 1)
    assert (len(mig.staying), mig.victims) == (5, [])


@pytest.mark.parametrize(("theirs", "expected"), [(4, 5), (8, 8)])
def test_growing_by_size_keeps_what_another_writer_added_meanwhile(compute, connect, monkeypatch, theirs, expected):
    mig = compute.mig("web", REGION, size=3)
    provider = connect(mig, refresh="1h")
    group, answer = listed(provider, mig), compute.answer

    def resize_during_the_listing(request):
        if request.path.endswith("listManagedInstances"):
            mig.resize(theirs)
        return answer(request)

    monkeypatch.setattr(compute, "answer", resize_during_the_listing)
    provider.grow(group, 2)
    assert (len(mig.staying), mig.victims, listed(provider, mig).target) == (expected, [], expected)


def test_a_write_whose_answer_is_lost_is_sent_again_under_the_same_id(compute, connect, zonal):
    provider = connect(zonal)
    compute.fail("createInstances", "lose", times=1)
    provider.grow(listed(provider, zonal), 1)
    first, second = compute.calls("createInstances")
    assert (first.query["requestId"], len(zonal.staying)) == (second.query["requestId"], 3)


def test_a_write_that_outlasts_its_deadline_is_not_bought_twice(compute, connect, zonal):
    provider = connect(zonal, timeout="500ms")
    before = seen(provider, zonal)
    compute.operations_finish = False
    with pytest.raises(ProviderError, match="may still take effect"):
        provider.grow(before, 1)
    compute.operations_finish = True
    provider.grow(before, 1)
    assert (len(compute.calls(WRITES)), len(zonal.staying)) == (1, 3)


@pytest.mark.parametrize("took_effect", [True, False])
def test_a_deletion_that_cannot_be_followed_is_judged_by_its_effect(compute, connect, zonal, took_effect):
    provider = connect(zonal, refresh="1h")
    before = listed(provider, zonal)
    compute.fail("/wait", "lose" if took_effect else RefusalError(400, "invalid"))
    with nullcontext() if took_effect else pytest.raises(ProviderError, match="may still take effect"):
        provider.remove(before, before.instances[0].id)
    after = listed(provider, zonal)
    assert after.target == len(zonal.staying) == 2 - took_effect
    assert bool(after.unknown) != took_effect


@pytest.mark.parametrize("ends", ["when the VM is seen to go", "in time"])
def test_a_deletion_in_doubt_keeps_its_group_unknown(compute, connect, zonal, monkeypatch, ends):
    provider = connect(zonal)
    before = listed(provider, zonal)
    compute.fail("/wait", RefusalError(400, "invalid"))
    with pytest.raises(ProviderError):
        provider.remove(before, zonal.vms["web-0000"].provider_id)
    consistently(lambda: "web-0000" in listed(provider, zonal).unknown, seconds=0.3, every=0.02)
    if ends == "in time":
        clock = time.monotonic
        monkeypatch.setattr(time, "monotonic", lambda: clock() + 31)
        assert seen(provider, zonal).target == 2
    else:
        zonal.vms["web-0000"].action = "DELETING"
        eventually(lambda: not listed(provider, zonal).unknown, timeout=15, every=0.02)


@pytest.mark.parametrize("location", [A, REGION])
def test_a_growth_that_cannot_be_followed_is_judged_by_its_effect(compute, connect, location):
    mig = compute.mig("web", location, size=2)
    provider = connect(mig, refresh="1h")
    compute.fail("/wait", "lose")
    provider.grow(listed(provider, mig), 1)
    assert listed(provider, mig).target == len(mig.staying) == 3


def test_throttling_after_a_lost_answer_does_not_invite_a_second_growth(compute, connect, zonal):
    provider = connect(zonal)
    compute.fail("createInstances", "lose", times=1)
    compute.fail("createInstances", RefusalError(429, "rateLimitExceeded"))
    with pytest.raises(ProviderError, match="may still take effect") as raised:
        provider.grow(listed(provider, zonal), 1)
    assert not isinstance(raised.value, ThrottledError)


def test_throttling_halfway_through_a_large_growth_does_not_invite_a_second(compute, connect, zonal):
    provider = connect(zonal, refresh="1h")
    compute.fail("createInstances", None, times=1)
    compute.fail("createInstances", RefusalError(429, "rateLimitExceeded"))
    with pytest.raises(ProviderError, match="after 1000 of 1001") as raised:
        provider.grow(listed(provider, zonal), 1001)
    assert (type(raised.value), listed(provider, zonal).target) == (ProviderError, 1002)


def test_losing_sight_of_an_operation_does_not_claim_that_the_group_is_gone(compute, connect, zonal):
    provider = connect(zonal)
    compute.fail("/wait", RefusalError(404, "notFound"), times=1)
    with pytest.raises(ProviderError, match="may still take effect") as raised:
        provider.grow(listed(provider, zonal), 1)
    assert not isinstance(raised.value, GoneError)


REFUSALS = {
    "rate limit": (RefusalError(403, "rateLimitExceeded"), ThrottledError, "RATE_LIMIT_EXCEEDED"),
    "quota": (RefusalError(403, "quotaExceeded"), NoCapacityError, "QUOTA_EXCEEDED"),
    "permission": (RefusalError(403, "forbidden"), DeniedError, "FORBIDDEN"),
    "deleted group": (RefusalError(404, "notFound"), GoneError, "NOT_FOUND"),
    "bad request": (RefusalError(400, "invalid"), ProviderError, "INVALID"),
    "operation: stockout": (STOCKOUT, NoCapacityError, STOCKOUT["code"]),
    "operation: quota": ({"code": "QUOTA_EXCEEDED"}, NoCapacityError, "QUOTA_EXCEEDED"),
    "operation: busy": ({"code": "RESOURCE_NOT_READY"}, ThrottledError, "RESOURCE_NOT_READY"),
}


@pytest.mark.parametrize(("fault", "kind", "code"), REFUSALS.values(), ids=REFUSALS)
def test_failures_are_typed_and_change_nothing(compute, connect, zonal, fault, kind, code):
    provider = connect(zonal, refresh="1h")
    before = listed(provider, zonal)
    if isinstance(fault, RefusalError):
        compute.fail("createInstances", fault)
    else:
        compute.operation_error = fault
    with pytest.raises(ProviderError, match=f"cannot add VMs to web in {A}") as raised:
        provider.grow(before, 1)
    assert (type(raised.value), raised.value.code) == (kind, code)
    assert ("compute.instanceGroupManagers.update" in str(raised.value)) == (kind is DeniedError)
    assert listed(provider, zonal) == before
