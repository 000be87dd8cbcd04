"""What the provider makes of messages and of polling, and what that costs in calls."""

import json
from collections import Counter
from pathlib import Path

import pytest
import yaml
from structlog.testing import capture_logs

from tests.plugins.aws import restless_cloud as aws
from tests.plugins.aws.cloud import CLUSTER_AUTOSCALER_POLICY, ENABLED
from tests.plugins.aws.restless_cloud import QUEUE, SPOT, RestlessCloud, event, lifecycle_action
from trimtab.plugin import DeniedError, InputError, NoticeKind, ProviderConfig, ProviderError
from trimtab_aws import hooks
from trimtab_aws.notices.events import read_event

TEMPLATE = Path(__file__).resolve().parents[3] / "deploy/aws/interruption-queue.yaml"
AT = 1_800_000_000
ONE = {"instance-id": "i-1"}
CHANGE = {
    "service": "EC2",
    "eventTypeCategory": "scheduledChange",
    "eventTypeCode": "AWS_EC2_INSTANCE_RETIREMENT_SCHEDULED",
    "startTime": "Fri, 15 Jan 2027 09:00:00 GMT",
    "affectedEntities": [{"entityValue": "i-1"}, {"entityValue": "i-2"}],
}
BARE_HOOK = json.dumps(lifecycle_action("i-1") | {"Time": "2027-01-15T08:00:00.000Z", "RequestId": "r"})
GONE, DRAIN = (NoticeKind.INTERRUPTION, AT), (NoticeKind.INTERRUPTION, None)
MEANINGS = {
    "warning": (event(aws.WARNING, AT, ONE | {"instance-action": "terminate"}), (NoticeKind.INTERRUPTION, AT + 120)),
    "stop": (event(aws.WARNING, AT, ONE | {"instance-action": "stop"}), (NoticeKind.INTERRUPTION, AT + 120)),
    "hibernation": (event(aws.WARNING, AT, ONE | {"instance-action": "hibernate"}), GONE),
    "recommendation": (event(aws.RECOMMENDATION, AT, ONE), (NoticeKind.RECOMMENDATION, None)),
    "reservation": (event(aws.RESERVATION, AT, ONE | {"instance-action": "terminate"}), DRAIN),
    **{
        state: (event(aws.STATE_CHANGE, AT, ONE | {"state": state}), GONE)
        for state in ("stopping", "stopped", "shutting-down", "terminated")
    },
    "maintenance": (event(aws.HEALTH, AT, CHANGE), (NoticeKind.MAINTENANCE, AT + 3600)),
    "hook": (event(aws.LIFECYCLE, AT, lifecycle_action("i-1")), DRAIN),
    "bare hook": (BARE_HOOK, DRAIN),
    "hook through SNS": (json.dumps({"Type": "Notification", "Message": BARE_HOOK}), DRAIN),
}
IRRELEVANT = {
    "running": event(aws.STATE_CHANGE, AT, ONE | {"state": "running"}),
    "another service": event(aws.HEALTH, AT, CHANGE | {"service": "RDS"}),
    "an issue": event(aws.HEALTH, AT, CHANGE | {"eventTypeCategory": "issue"}),
    "maintenance that is over": event(aws.HEALTH, AT, CHANGE | {"statusCode": "closed"}),
    "a test": json.dumps({"Event": "autoscaling:TEST_NOTIFICATION"}),
    "a launch hook": BARE_HOOK.replace("TERMINATING", "LAUNCHING"),
    "another event": event("EBS Volume Notification", AT, ONE),
    "another source": event(aws.WARNING, AT, ONE).replace("aws.ec2", "acme.ec2"),
}
MALFORMED = {
    "no JSON": ("hello", "JSON"),
    "a list": ("[]", "object"),
    "no instance": (event(aws.WARNING, AT, {}), "instance-id"),
    "a number for an id": (event(aws.WARNING, AT, {"instance-id": 7}), "instance-id"),
    "no time zone": (event(aws.WARNING, AT, ONE).replace("00Z", "00"), "time"),
    "no date": (event(aws.HEALTH, AT, CHANGE | {"startTime": "soon"}), "soon"),
    "an empty notification": ('{"Type": "Notification"}', "str"),
    "bottomless": ('{"a":' + "[" * 100_000, "recursion|truncated"),
}


@pytest.fixture
def cloud(clock):
    return RestlessCloud(clock)


@pytest.mark.parametrize(("body", "meaning"), MEANINGS.values(), ids=MEANINGS)
def test_what_each_event_means(body, meaning):
    notice = read_event(body).notices["i-1"]
    assert (notice.kind, notice.deadline, notice.at) == (*meaning, AT)


def test_maintenance_names_several_instances():
    assert read_event(MEANINGS["maintenance"][0]).notices.keys() == {"i-1", "i-2"}


@pytest.mark.parametrize("body", IRRELEVANT.values(), ids=IRRELEVANT)
def test_what_calls_for_nothing(body):
    assert not read_event(body).notices


@pytest.mark.parametrize(("body", "named"), MALFORMED.values(), ids=MALFORMED)
def test_what_cannot_be_read(body, named):
    with pytest.raises(ValueError, match=named):
        read_event(body)


def calls_over(minutes, cloud, listed):
    listed()
    cloud.calls.clear()
    for _ in range(12 * minutes):
        listed(after=5)
    return Counter(action for _, action, _ in cloud.calls if action in aws.POLLING)


def test_polling_takes_nine_calls_a_minute(cloud, listed):
    cloud.add_group("web", 3, data=SPOT)
    assert calls_over(2, cloud, listed) == {"ec2:DescribeSpotInstanceRequests": 12, "ec2:DescribeInstanceStatus": 6}


def test_spot_is_not_polled_without_spot_instances(cloud, listed):
    cloud.add_group("web", 1)
    cloud.add_group("empty", data=SPOT)
    assert calls_over(1, cloud, listed) == {"ec2:DescribeInstanceStatus": 3}


def test_a_role_that_may_not_poll_is_told_once_and_scales_as_before(cloud, listed):
    cloud.allowed = CLUSTER_AUTOSCALER_POLICY
    cloud.add_group("web", 1, data=SPOT)
    with capture_logs() as logs:
        assert not calls_over(2, cloud, listed)
    assert sorted(action for action in aws.POLLING for log in logs if action in log["error"]) == sorted(aws.POLLING)
    assert listed().unknown is None


def test_nothing_new_is_called_where_interruptions_are_not_handled(cloud, connect):
    cloud.add_group("web", 1, data=SPOT)
    cloud.hooks["web"] = ["trimtab"]
    cloud.terminate(*cloud.ids("web"))
    provider = connect(handle_interruptions=False)
    [group] = provider.groups()
    provider.remove(group, group.instances[0].id)
    assert not group.instances[0].notices
    assert not {action for _, action, _ in cloud.calls} & (aws.POLLING | aws.HOOKS)


def test_a_deadline_stays_put_while_the_request_moves_on(cloud, clock, listed):
    cloud.add_group("web", 1, data=SPOT)
    cloud.warn(*cloud.ids("web"), "marked-for-termination")
    [first] = listed().instances[0].notices
    clock.now += 120
    cloud.warn(*cloud.ids("web"), "instance-terminated-by-price")
    assert listed(after=10).instances[0].notices == (first,)
    assert (first.deadline, first.reclaim) == (AT + 120, True)


@pytest.mark.parametrize("over", ["[Completed] It was moved", "[Canceled] It is well"])
def test_an_event_that_is_over_is_no_notice(cloud, listed, over):
    cloud.add_group("web", 2)
    cloud.schedule(cloud.ids("web")[0], AT + 3600, description=over)
    cloud.schedule(cloud.ids("web")[1], AT + 3600)
    assert [[n.deadline for n in each.notices] for each in listed().instances] == [[], [AT + 3600]]


@pytest.mark.parametrize("check", ["InstanceStatus", "SystemStatus"])
@pytest.mark.parametrize("suspended", [[], [{"ProcessName": "ReplaceUnhealthy"}]], ids=["healing", "not healing"])
def test_an_impaired_instance_is_left_to_a_group_that_replaces_it(cloud, listed, check, suspended):
    cloud.add_group("web", 1, SuspendedProcesses=suspended)
    cloud.impair(*cloud.ids("web"), check)
    [instance] = listed().instances
    assert [(each.kind, each.deadline) for each in instance.notices] == [(NoticeKind.UNHEALTHY, AT + 120)]
    assert (instance.repaired_by is None) == bool(suspended)


@pytest.mark.parametrize(("failing", "drained"), [(2, 2), (3, 0)])
def test_no_more_unhealthy_instances_are_drained_than_their_group_replaces_at_once(cloud, listed, failing, drained):
    cloud.add_group("web", 20)
    for each in cloud.ids("web")[:failing]:
        cloud.find(each)[1]["HealthStatus"] = "Unhealthy"
    assert sum(bool(each.notices) for each in listed().instances) == drained


@pytest.mark.parametrize(("state", "heeded"), [("stopping", False), ("stopped", False), ("terminated", True)])
@pytest.mark.parametrize("kept", ["suspended", "Standby"])
def test_an_instance_that_is_stopped_to_be_started_again_is_no_interruption(cloud, connect, kept, state, heeded):
    cloud.add_group("web", 1, SuspendedProcesses=[{"ProcessName": "ReplaceUnhealthy"}] if kept == "suspended" else [])
    [instance] = cloud.ids("web")
    if kept == "Standby":
        cloud.find(instance)[1]["LifecycleState"] = kept
    provider = connect(queue=QUEUE)
    provider.groups()
    cloud.announce(aws.STATE_CHANGE, instance, state=state)
    assert [bool(message.notices) for message in provider.receive()] == [heeded]


def test_a_missing_queue_and_a_missing_right_are_named(cloud, connect):
    with pytest.raises(ProviderError, match=r"--aws-interruption-queue: cannot look up typo in us-east-1.*not exist"):
        connect(queue="typo").receive()
    cloud.allowed -= {"sqs:DeleteMessageBatch"}
    cloud.send("hello")
    provider = connect(queue=QUEUE)
    with pytest.raises(DeniedError, match="denied sqs:DeleteMessage;"):
        provider.acknowledge(provider.receive())


def test_an_arn_is_refused_with_the_name_to_use():
    [factory] = hooks.trimtab_providers()
    factory.check(ProviderConfig(flags={"aws-interruption-queue": "https://sqs.us-east-1.amazonaws.com/123/prod"}))
    with pytest.raises(InputError, match=r"write it like prod$"):
        factory.check(ProviderConfig(flags={"aws-interruption-queue": "arn:aws:sqs:us-east-1:123456789012:prod"}))


@pytest.mark.slow
def test_the_template_passes_cfn_lint():
    from cfnlint.api import lint

    assert lint(TEMPLATE.read_text()) == []


def test_the_template_sends_every_event_and_grants_every_call():
    resources = yaml.load(TEMPLATE.read_text(), yaml.BaseLoader)["Resources"]
    patterns = [each["Properties"]["EventPattern"] for each in resources.values() if each["Type"].endswith("Rule")]
    sent = {(*pattern["source"], kind) for pattern in patterns for kind in pattern["detail-type"]}
    events = [json.loads(body) for body, _ in MEANINGS.values() if "detail-type" in body]
    assert sent == {(each["source"], each["detail-type"]) for each in events}
    rights = json.dumps(resources["Rights"])
    assert all(f'"{action.removesuffix("Batch")}"' in rights for action in aws.POLLING | aws.QUEUEING | aws.HOOKS)
    assert ENABLED in rights
