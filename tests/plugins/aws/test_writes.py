"""Growing, removing and giving up, against a cloud that punishes each mistake."""

import threading

import pytest

from tests.plugins.aws.cloud import LOWEST_PRICE, STOCKOUT, refuse
from tests.plugins.aws.server import HangUpError
from tests.support.waiting import eventually
from trimtab.plugin import DeniedError, GoneError, InstanceState, ProviderError, ThrottledError
from trimtab.testing import ProviderContract
from trimtab_aws.groups.writes import SETTLING_SECONDS

TERMINATE = "TerminateInstanceInAutoScalingGroup"


def hang_up(_):
    raise HangUpError


def kept(group):
    return [instance.id for instance in group.instances if instance.state is not InstanceState.DELETING]


class TestContract(ProviderContract):
    @pytest.fixture(autouse=True)
    def _a_group(self, cloud, clock):
        cloud.add_group("web", 1)
        cloud.add_group("worker", 1)
        self.cloud, self.clock = cloud, clock

    def registered_nodes(self, provider):
        instances = (instance for group in self.cloud.groups.values() for instance in group["Instances"])
        return {i["InstanceId"]: f"aws:///{i['AvailabilityZone']}/{i['InstanceId']}" for i in instances}

    def settle(self):
        self.cloud.settle()
        self.clock.now += 2


class TestContractWithStaleReads(TestContract):
    """Reads show no write until time passes."""

    @pytest.fixture(autouse=True)
    def _stale(self, _a_group):
        self.cloud.serve_stale_reads()

    def settle(self):
        super().settle()
        self.cloud.serve_stale_reads()


def test_growth_leaves_a_capacity_that_someone_else_raised(cloud, provider, listed):
    asg = cloud.add_group("web", 2)
    group = listed()
    asg["DesiredCapacity"] = 8
    provider.grow(group, 1)
    assert (asg["DesiredCapacity"], listed().target) == (8, 8)


def test_growth_waits_when_a_stale_read_cannot_be_told_from_someone_elses_write(cloud, provider, listed, clock):
    asg = cloud.add_group("web", 4)
    for doomed in cloud.ids("web")[:2]:
        provider.remove(listed(), doomed)
    asg["DesiredCapacity"] = 4
    with pytest.raises(ThrottledError):
        provider.grow(listed(), 1)
    assert (asg["DesiredCapacity"], listed(after=SETTLING_SECONDS).target) == (4, 4)


def test_a_smaller_growth_does_not_undo_one_whose_answer_was_lost(cloud, provider, listed):
    asg = cloud.add_group("web", 1)
    cloud.serve_stale_reads()
    cloud.after["SetDesiredCapacity"] = hang_up
    with pytest.raises(ProviderError):
        provider.grow(listed(), 5)
    with pytest.raises(ThrottledError):
        provider.grow(listed(), 1)
    assert asg["DesiredCapacity"] == 6


@pytest.mark.parametrize("when", ["before", "after"])
@pytest.mark.parametrize("stale", [False, True])
def test_a_growth_whose_answer_was_lost_is_seen_through_once(cloud, provider, listed, when, stale):
    asg = cloud.add_group("web", 1)
    cloud.serve_stale_reads(stale)
    getattr(cloud, when)["SetDesiredCapacity"] = refuse("InternalFailure", 500, times=1)
    provider.grow(listed(), 2)
    assert listed().target == asg["DesiredCapacity"] == 3


def test_throttling_after_a_lost_answer_does_not_invite_a_second_growth(cloud, provider, listed):
    cloud.add_group("web", 1)
    group = listed()
    cloud.after["SetDesiredCapacity"] = hang_up
    cloud.before["DescribeAutoScalingGroups"] = refuse(
        "Throttling", when=lambda _: cloud.requests("SetDesiredCapacity")
    )
    with pytest.raises(ProviderError) as raised:
        provider.grow(group, 2)
    assert not isinstance(raised.value, ThrottledError)


def test_writes_show_while_reads_are_stale_and_then_give_way(cloud, provider, listed):
    asg = cloud.add_group("web", 3)
    first, *others = cloud.ids("web")
    cloud.serve_stale_reads()
    provider.remove(listed(), first)
    provider.grow(listed(), 4)
    group = listed(after=15)
    assert (group.target, kept(group), asg["DesiredCapacity"]) == (6, others, 6)

    cloud.serve_stale_reads(False)
    asg["DesiredCapacity"] = 5
    assert listed(after=2).target == 5


def test_a_write_shows_however_late_the_next_listing_is(cloud, provider, listed):
    for number in range(400):
        cloud.add_group(f"other-{number}")
    cloud.add_group("web", 2)
    provider.remove(listed(), cloud.ids("web")[0])
    assert listed(after=SETTLING_SECONDS + 1).target == 1


def test_a_slow_listing_neither_blocks_nor_undoes_a_write(cloud, provider, listed, clock):
    cloud.add_group("web", 2)
    group, answered, release = listed(), threading.Event(), threading.Event()
    cloud.after["DescribeAutoScalingGroups"] = lambda request: "Filters" in request and (answered.set(), release.wait())
    clock.now += 60
    listing = threading.Thread(target=provider.groups)
    listing.start()
    eventually(answered.is_set, every=0.005)
    clock.now += 1
    cloud.groups["web"]["DesiredCapacity"] = 3
    provider.grow(group, 3)
    release.set()
    listing.join()
    assert listed().target == 5


@pytest.mark.parametrize("lost", [hang_up, refuse("InternalFailure", 500)], ids=["hang-up", "error 500"])
def test_a_termination_whose_answer_was_lost_is_not_sent_again(cloud, provider, listed, monkeypatch, lost):
    monkeypatch.setenv("AWS_MAX_ATTEMPTS", "5")
    asg = cloud.add_group("web", 3)
    doomed = cloud.ids("web")[0]
    cloud.serve_stale_reads()
    cloud.after[TERMINATE] = lost
    with pytest.raises(ProviderError):
        provider.remove(listed(), doomed)
    assert doomed in listed(after=2).unknown
    with pytest.raises(ThrottledError):
        provider.remove(listed(), doomed)
    cloud.serve_stale_reads(False)
    assert (listed(after=2).unknown, doomed in kept(listed())) == (None, False)
    provider.remove(listed(), doomed)
    assert (len(cloud.requests(TERMINATE)), asg["DesiredCapacity"]) == (1, 2)


def test_a_termination_that_never_arrived_is_sent_again_once_reads_can_be_trusted(cloud, provider, listed):
    asg = cloud.add_group("web", 3)
    cloud.before[TERMINATE] = refuse("ServiceUnavailable", 503, times=1)
    with pytest.raises(ProviderError):
        provider.remove(listed(), cloud.ids("web")[0])
    assert listed().unknown
    assert not listed(after=SETTLING_SECONDS).unknown
    provider.remove(listed(), cloud.ids("web")[0])
    assert asg["DesiredCapacity"] == 2


def test_a_new_process_does_not_repeat_a_termination(cloud, connect):
    asg = cloud.add_group("web", 3)
    for provider in (connect(), connect()):
        provider.remove(provider.groups()[0], cloud.ids("web")[0])
    assert asg["DesiredCapacity"] == 2


def test_an_instance_that_went_after_the_read_counts_as_removed(cloud, provider, listed):
    asg = cloud.add_group("web", 2)
    doomed, other = cloud.ids("web")
    cloud.before[TERMINATE] = lambda _: asg["Instances"].pop(0)
    provider.remove(listed(), doomed)
    assert (listed().target, kept(listed())) == (2, [other])


def test_an_instance_that_moved_to_another_group_is_left_alone(cloud, provider, listed):
    web, other = cloud.add_group("web", 1), cloud.add_group("other", 1)
    group = listed()
    other["Instances"].append(web["Instances"].pop())
    provider.remove(group, group.instances[0].id)
    assert cloud.requests(TERMINATE) == []


def test_an_instance_held_by_a_lifecycle_hook_is_not_capacity_and_delays_nothing(cloud, provider, listed):
    asg = cloud.add_group("web", 2)
    held, other = cloud.ids("web")
    provider.remove(listed(), held)
    asg["Instances"][0]["LifecycleState"] = "Terminating:Wait"
    group = listed(after=3000)
    assert (group.target, kept(group), len(group.instances)) == (1, [other], 2)

    provider.remove(group, held)
    provider.grow(group, 3)
    cloud.settle()
    assert (asg["DesiredCapacity"], len(kept(listed(after=2)))) == (4, 4)


@pytest.mark.parametrize(
    ("group_protected", "members_protected"), [(False, False), (False, True), (True, False), (True, True)]
)
def test_pitfall_7_giving_up_never_lets_aws_pick_a_victim(cloud, provider, listed, group_protected, members_protected):
    asg = cloud.add_group("web", 6, NewInstancesProtectedFromScaleIn=members_protected)
    asg["NewInstancesProtectedFromScaleIn"] = group_protected
    provider.grow(listed(), 1)
    # The seventh launches after the last read, and before the write.
    cloud.before["SetDesiredCapacity"] = lambda _: cloud.settle()
    if group_protected and members_protected:
        provider.give_up(listed(), 1)
        assert listed().target == asg["DesiredCapacity"] == 6
    else:
        with pytest.raises(ProviderError, match="terminating a busy instance"):
            provider.give_up(listed(), 1)
        assert listed().target == asg["DesiredCapacity"] == 7
    cloud.settle()
    assert cloud.victims == []


@pytest.mark.parametrize("protected", [False, True])
def test_an_instance_beyond_the_desired_capacity_goes_without_lowering_it(cloud, provider, listed, protected):
    asg = cloud.add_group("web", 3, MinSize=2, NewInstancesProtectedFromScaleIn=protected)
    asg["DesiredCapacity"] = 2
    *busy, idle = cloud.ids("web")
    assert (listed().target, listed().min_size) == (3, 2)
    provider.remove(listed(), idle)
    cloud.settle()
    assert (asg["DesiredCapacity"], listed(after=2).target, cloud.ids("web"), cloud.victims) == (2, 2, busy, [])


def test_growth_adds_a_node_to_those_beyond_the_desired_capacity(cloud, provider, listed):
    cloud.add_group("web", 3, NewInstancesProtectedFromScaleIn=True)["DesiredCapacity"] = 1
    provider.grow(listed(), 1)
    cloud.settle()
    assert len(cloud.ids("web")) == 4


def test_an_empty_group_gives_its_unfilled_capacity_back_with_no_protection(cloud, provider, listed):
    asg = cloud.add_group("web")
    cloud.failing["web"] = STOCKOUT
    provider.grow(listed(), 8)
    provider.give_up(listed(after=2), 8)
    cloud.failing.clear()
    cloud.settle()
    assert (asg["DesiredCapacity"], cloud.ids("web"), listed(after=2).target) == (0, [], 0)


def test_a_group_that_is_no_longer_empty_is_not_lowered(cloud, provider, listed):
    asg = cloud.add_group("web", 1)
    asg["DesiredCapacity"], instance = 3, asg["Instances"].pop()
    seemed_empty = listed()
    asg["Instances"].append(instance)
    with pytest.raises(ProviderError, match="busy instance"):
        provider.give_up(seemed_empty, 3)
    assert asg["DesiredCapacity"] == 3


@pytest.mark.parametrize(("asked_again", "late"), [(False, 2), (True, 0)])
def test_instances_that_come_for_places_given_up_are_marked(cloud, provider, listed, asked_again, late):
    cloud.add_group("web", 1)
    provider.grow(listed(), 3)
    with pytest.raises(ProviderError):
        provider.give_up(listed(), 2)
    if asked_again:
        provider.grow(listed(), 1)
    cloud.settle()
    first, *new = listed(after=2).instances
    assert (first.given_up, sum(instance.given_up for instance in new)) == (False, late)


@pytest.mark.parametrize(("rebalancing", "left"), [(True, 5), (False, 4)])
def test_a_drained_node_always_goes_and_aws_is_left_no_zone_to_even_out(cloud, provider, listed, rebalancing, left):
    suspended = [] if rebalancing else [{"ProcessName": "AZRebalance"}]
    asg = cloud.add_group("web", 6, zones="abc", SuspendedProcesses=suspended)
    doomed = [each["InstanceId"] for each in asg["Instances"] if each["AvailabilityZone"] == "us-east-1a"]
    cloud.serve_stale_reads()
    for instance in doomed:
        provider.remove(listed(), instance)
    cloud.settle()
    assert (cloud.victims, set(doomed) & set(cloud.ids("web")), len(cloud.ids("web"))) == ([], set(), left)


def test_the_stand_in_does_even_out_its_zones(cloud):
    asg = cloud.add_group("web", 4, zones="ab")
    asg |= {"DesiredCapacity": 2, "Instances": asg["Instances"][::2]}
    cloud.settle()
    assert cloud.victims == cloud.ids("web")[:1]


def test_the_stand_in_does_pick_a_victim(cloud):
    cloud.add_group("web", 7)["DesiredCapacity"] = 6
    cloud.settle()
    assert cloud.victims == cloud.ids("web")[:1]


@pytest.mark.parametrize(("minimum", "count", "left"), [(0, 2, 4), (0, 9, 1), (3, 9, 3)])
def test_giving_up_takes_only_empty_places_once(cloud, provider, listed, minimum, count, left):
    asg = cloud.add_group("web", 1, NewInstancesProtectedFromScaleIn=True)
    asg |= {"DesiredCapacity": 6, "MinSize": minimum}
    cloud.failing["web"] = STOCKOUT
    group = listed()
    provider.give_up(group, count)
    provider.give_up(group, count)
    assert asg["DesiredCapacity"] == left


def test_blanket_protection_allows_removal_but_a_chosen_instance_stays(cloud, provider, listed):
    blanket = cloud.add_group("blanket", 1, NewInstancesProtectedFromScaleIn=True)
    chosen = cloud.add_group("chosen", 1)
    stale = listed("chosen")
    chosen["Instances"][0]["ProtectedFromScaleIn"] = True
    provider.remove(listed("blanket"), cloud.ids("blanket")[0])
    with pytest.raises(ProviderError, match="protected from scale-in"):
        provider.remove(stale, cloud.ids("chosen")[0])
    assert (blanket["DesiredCapacity"], chosen["DesiredCapacity"]) == (0, 1)
    assert listed("chosen").instances[0].protected


def test_weights_are_turned_into_nodes_and_back(cloud, provider, listed):
    overrides = [
        {"InstanceType": "m5.xlarge", "WeightedCapacity": "4"},
        {"InstanceType": "m5.large", "WeightedCapacity": "2"},
    ]
    asg = cloud.add_group("web", 7, overrides=overrides, distribution=LOWEST_PRICE, MinSize=2, MaxSize=20)
    group = listed()
    assert (group.min_size, group.target, group.max_size) == (1, 2, 8)

    provider.grow(group, 2)
    assert (asg["DesiredCapacity"], listed().target) == (12, 4)
    cloud.settle()
    provider.remove(listed(after=2), cloud.ids("web")[0])
    cloud.settle()
    assert (asg["DesiredCapacity"], listed(after=2).target, cloud.victims) == (8, 2, [])


def test_an_instance_in_standby_is_neither_removed_nor_bought_again(cloud, provider, listed):
    asg = cloud.add_group("web", 3)
    asg["Instances"][0]["LifecycleState"] = "Standby"
    asg["DesiredCapacity"] = 2
    group = listed()
    assert (group.target, len(kept(group))) == (3, 3)
    with pytest.raises(ProviderError, match="Standby"):
        provider.remove(group, cloud.ids("web")[0])
    provider.grow(group, 1)
    assert asg["DesiredCapacity"] == 3


@pytest.mark.parametrize(
    ("code", "kind", "words"),
    [
        ("Throttling", ThrottledError, "Throttling"),
        ("ScalingActivityInProgress", ThrottledError, "ScalingActivityInProgress"),
        ("ResourceContention", ThrottledError, "ResourceContention"),
        ("AccessDenied", DeniedError, "autoscaling:SetDesiredCapacity"),
        ("ValidationError", ProviderError, "refused by the test"),
    ],
)
def test_a_refused_write_is_typed_and_changes_nothing(cloud, provider, listed, code, kind, words):
    cloud.add_group("web", 1)
    cloud.before["SetDesiredCapacity"] = refuse(code, times=1)
    with pytest.raises(kind, match=words) as raised:
        provider.grow(listed(), 2)
    assert (raised.type, raised.value.code, listed().target) == (kind, code, 1)
    provider.grow(listed(), 1)
    assert listed().target == 2


def test_a_deleted_group_is_gone(cloud, provider, listed):
    cloud.add_group("web", 1)
    group = listed()
    del cloud.groups["web"]
    with pytest.raises(GoneError):
        provider.grow(group, 1)
    provider.remove(group, group.instances[0].id)
    assert provider.groups() == []


def test_a_group_that_lost_its_tag_is_not_written_to(cloud, provider, listed, clock):
    asg = cloud.add_group("web", 1)
    group = listed()
    asg["Tags"] = []
    clock.now += 60
    provider.groups()
    with pytest.raises(ProviderError, match="no longer managed"):
        provider.remove(group, group.instances[0].id)
    assert asg["DesiredCapacity"] == 1
