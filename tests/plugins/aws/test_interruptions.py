"""Each way in which AWS takes an instance, through the real loop and boto3. One replacement is bought for each."""

import json
from collections import Counter
from dataclasses import replace

import pytest

from tests.plugins.aws import restless_cloud as aws
from tests.plugins.aws.restless_cloud import QUEUE, SPOT, RestlessCloud, event, lifecycle_action
from tests.support.virtual.real_provider import ProviderSimulation
from tests.support.virtual.simulated import EVERYTHING
from trimtab.control.loop_events import MessageIgnored, NoticeSeen
from trimtab.model.cluster.nodes import Taint
from trimtab.model.policy import Policy
from trimtab.plugin.manager import Plugins
from trimtab_aws import hooks

pytestmark = pytest.mark.slow


@pytest.fixture
def sim():
    with ProviderSimulation(Plugins([hooks])) as simulation:
        yield simulation


@pytest.fixture
def clock(sim):
    return sim.clock.now


@pytest.fixture
def cloud(sim, clock):
    cloud = RestlessCloud(clock)
    cloud.on_terminate = lambda instance: sim.note_death(instance["InstanceId"])
    sim.clock.every(1, cloud.settle)
    return cloud


@pytest.fixture
def begin(sim, cloud, connect):
    """Two full spot nodes in `web`, and an empty group in another zone. Returns the first instance."""

    def begun(*, queue=QUEUE, hooked=(), policy=False, **group):
        cloud.add_group("web", 2, data=SPOT, **group)
        cloud.add_group("other", zones="b", data=SPOT)
        cloud.hooks["web"] = hooked
        if queue:
            cloud.allowed -= {"ec2:DescribeSpotInstanceRequests"}
        # A policy without consolidation, and no scale-down for an hour: a second replacement would stay to be seen.
        policies = (Policy(budgets=EVERYTHING),) if policy else ()
        sim.settings = replace(sim.settings, policies=policies, scale_down_unneeded_time=3600)
        sim.manage(connect(queue=queue, changed=sim.changed.set))
        sim.deploy("web", 2, cpu="1500m")
        sim.settle()
        sim.start()
        sim.run(5)
        return cloud.ids("web")[0]

    return begun


def replaced(sim, cloud, lost, *, seconds=200):
    """The groups of all the instances that were launched, once the cloud has done its worst."""
    sim.changed.set()
    sim.run(seconds)
    assert sim.all_running()
    assert cloud.find(lost) == (None, None)
    assert (sum(group["DesiredCapacity"] for group in cloud.groups.values()), cloud.victims) == (2, [])
    assert len(cloud.requests("TerminateInstanceInAutoScalingGroup")) <= 1
    return sim.launched()


@pytest.mark.parametrize("queue", [QUEUE, ""], ids=["queue", "polling"])
def test_a_reclaimed_instance_is_replaced_in_another_pool_and_given_back(sim, cloud, begin, queue):
    lost = begin(queue=queue)
    cloud.warn(lost)
    sim.clock.after(120, cloud.take, lost)
    assert replaced(sim, cloud, lost) == {"other": 1}
    assert (sim.undrained, bool(cloud.messages)) == ([], not queue)


def test_a_leader_that_is_killed_after_the_message_is_deleted_loses_nothing(sim, cloud, begin, connect):
    lost = begin()
    cloud.warn(lost)
    sim.clock.after(120, cloud.take, lost)
    sim.run_until(lambda: not cloud.messages, within=15, step=0.1)
    sim.provider = sim.queue = connect(queue=QUEUE, changed=sim.changed.set)
    sim.restart()
    assert (replaced(sim, cloud, lost), sim.undrained) == ({"other": 1}, [])


def test_a_reclaimed_reservation(sim, cloud, begin):
    lost = begin(CapacityRebalance=True)
    cloud.announce(aws.RESERVATION, lost, **{"instance-action": "terminate"})
    sim.clock.after(120, cloud.take, lost)
    assert (replaced(sim, cloud, lost), sim.undrained) == ({"other": 1}, [])


@pytest.mark.parametrize("hooked", [(), ("trimtab",)], ids=["no hook", "hook"])
def test_capacity_rebalancing_buys_the_replacement_after_a_warning(sim, cloud, begin, hooked):
    lost = begin(CapacityRebalance=True, hooked=hooked)
    cloud.warn(lost)
    sim.clock.after(120, cloud.take, lost)
    assert (replaced(sim, cloud, lost), sim.undrained) == ({"web": 1}, [])


@pytest.mark.parametrize(("rebalancing", "buyer"), [(True, "web"), (False, "other")])
def test_a_termination_handlers_taint_is_the_only_notice(sim, cloud, begin, rebalancing, buyer):
    lost = begin(CapacityRebalance=rebalancing)
    cloud.rebalance(lost)
    sim.store.update_node(lost, taints=(Taint("aws-node-termination-handler/spot-itn", "event-1"),))
    sim.clock.after(120, cloud.take, lost)
    assert (replaced(sim, cloud, lost), sim.undrained) == ({buyer: 1}, [])


def test_hibernation_gives_no_time_and_is_replaced_once(sim, cloud, begin):
    lost = begin()
    cloud.announce(aws.WARNING, lost, **{"instance-action": "hibernate"})
    assert replaced(sim, cloud, lost, seconds=120) == {"other": 1}


def test_capacity_rebalancing_is_waited_for_after_a_recommendation(sim, cloud, begin):
    lost = begin(CapacityRebalance=True, policy=True)
    cloud.announce(aws.RECOMMENDATION, lost)
    assert not sim.churn_over(30), "AWS has not launched yet, and may never"
    cloud.rebalance(lost)
    sim.clock.after(60, cloud.terminate, lost)
    assert (replaced(sim, cloud, lost), sim.undrained) == ({"web": 1}, [])


@pytest.mark.parametrize(
    "group", [{}, {"CapacityRebalance": True, "NewInstancesProtectedFromScaleIn": True}], ids=["off", "protected"]
)
def test_any_other_recommendation_is_an_ordinary_replacement(sim, cloud, begin, group):
    lost = begin(policy=True, **group)
    cloud.announce(aws.RECOMMENDATION, lost)
    assert (replaced(sim, cloud, lost), sim.undrained) == ({"other": 1}, [])


@pytest.mark.parametrize("told", ["queue", "polling"])
def test_maintenance_is_got_ahead_of(sim, cloud, clock, begin, told):
    lost = begin(policy=True)
    if told == "polling":
        cloud.schedule(lost, clock() + 86400)
    else:
        change = {
            "service": "EC2",
            "eventTypeCategory": "scheduledChange",
            "startTime": "Tue, 06 Jan 2026 00:00:00 GMT",
        }
        cloud.send(event(aws.HEALTH, clock(), change | {"affectedEntities": [{"entityValue": lost}]}))
    assert (sum(replaced(sim, cloud, lost, seconds=260).values()), sim.undrained) == (1, [])


@pytest.mark.parametrize("state", ["stopping", "stopped", "shutting-down", "terminated"])
def test_a_stopped_instance_is_replaced_by_its_group(sim, cloud, begin, state):
    lost = begin()
    cloud.announce(aws.STATE_CHANGE, lost, state=state)
    sim.clock.after(60, cloud.terminate, lost)
    assert (replaced(sim, cloud, lost), sim.undrained) == ({"web": 1}, [])


def test_an_impaired_instance_is_drained_once_its_group_gives_up_on_it(sim, cloud, begin):
    lost = begin(policy=True)
    cloud.impair(lost)
    assert not sim.churn_over(200)
    cloud.find(lost)[1]["HealthStatus"] = "Unhealthy"
    sim.clock.after(60, cloud.terminate, lost)
    assert (replaced(sim, cloud, lost), sim.undrained) == ({"web": 1}, [])


@pytest.mark.parametrize("told", ["EventBridge", "SNS", "the hook itself", "polling"])
def test_a_hook_holds_an_instance_until_it_is_drained(sim, cloud, begin, told):
    lost = begin(hooked=["trimtab"], queue="" if told == "polling" else QUEUE)
    cloud.terminate(lost)
    bare = json.dumps(lifecycle_action(lost))
    if body := {"SNS": json.dumps({"Type": "Notification", "Message": bare}), "the hook itself": bare}.get(told):
        cloud.messages.clear()
        cloud.send(body)
    assert (replaced(sim, cloud, lost, seconds=120), sim.undrained) == ({"web": 1}, [])


def test_another_owners_hook_is_left_to_them(sim, cloud, begin):
    lost = begin(hooked=["trimtab", "Terminate-LC-Hook"])
    cloud.terminate(lost)
    sim.run(120)
    assert (cloud.holding[lost], sim.all_running(), sim.launched()) == ({"Terminate-LC-Hook"}, True, {"web": 1})
    assert len(cloud.requests("CompleteLifecycleAction")) == 1


def test_a_removal_of_trimtabs_own_is_no_interruption_and_waits_for_no_hook(sim, cloud, begin):
    lost = begin(hooked=["trimtab"], policy=True)
    cloud.announce(aws.RECOMMENDATION, lost)
    assert replaced(sim, cloud, lost) == {"other": 1}
    assert [seen.notice.kind for seen in sim.seen(NoticeSeen)] == ["recommendation"]


def test_bad_messages_change_nothing_and_are_counted(sim, cloud, clock, begin):
    kept = begin()
    for _ in range(12):
        cloud.send("hello")
    cloud.send(json.dumps({"Event": "autoscaling:TEST_NOTIFICATION"}))
    cloud.announce(aws.WARNING, "i-of-another-cluster")
    cloud.send(event(aws.STATE_CHANGE, clock() - 86400, {"instance-id": kept, "state": "stopped"}))
    for _ in range(2):
        cloud.announce(aws.RECOMMENDATION, kept)
    assert not sim.churn_over(60)
    counts = Counter(each.why for each in sim.seen(MessageIgnored))
    assert counts == {"malformed": 12, "irrelevant": 1, "foreign": 1, "late": 1, "repeated": 1}
    assert (cloud.messages, sim.cordoned()) == ({}, [])
