"""The stand-in for AWS, with the ways in which AWS takes instances away and says so: SQS, spot requests, status
checks, termination hooks and Capacity Rebalancing.
"""

import itertools
import json
import threading
from datetime import UTC, datetime

from tests.plugins.aws.cloud import CLUSTER_AUTOSCALER_POLICY, Cloud
from tests.plugins.aws.server import AwsError

POLLING = frozenset({"ec2:DescribeSpotInstanceRequests", "ec2:DescribeInstanceStatus"})
QUEUEING = frozenset({"sqs:GetQueueUrl", "sqs:ReceiveMessage", "sqs:DeleteMessageBatch"})
HOOKS = frozenset({"autoscaling:CompleteLifecycleAction"})
SPOT = {"InstanceMarketOptions": {"MarketType": "spot"}}
QUEUE = "notices"
WARNING = "EC2 Spot Instance Interruption Warning"
RECOMMENDATION = "EC2 Instance Rebalance Recommendation"
RESERVATION = "EC2 Capacity Reservation Instance Interruption Warning"
STATE_CHANGE = "EC2 Instance State-change Notification"
LIFECYCLE = "EC2 Instance-terminate Lifecycle Action"
HEALTH = "AWS Health Event"
_SOURCES = {HEALTH: "aws.health", LIFECYCLE: "aws.autoscaling"}


def event(kind, at, detail):
    stamp = datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%dT%H:%M:%SZ")
    head = {"version": "0", "id": "e", "account": "123456789012", "region": "us-east-1", "resources": []}
    return json.dumps(
        head | {"source": _SOURCES.get(kind, "aws.ec2"), "detail-type": kind, "time": stamp} | {"detail": detail}
    )


def lifecycle_action(instance_id, hook="trimtab"):
    return {
        "EC2InstanceId": instance_id,
        "AutoScalingGroupName": "web",
        "LifecycleHookName": hook,
        "LifecycleActionToken": "token",
        "LifecycleTransition": "autoscaling:EC2_INSTANCE_TERMINATING",
    }


class RestlessCloud(Cloud):
    def __init__(self, *clock):
        super().__init__(*clock)
        self.allowed = CLUSTER_AUTOSCALER_POLICY | POLLING | QUEUEING | HOOKS
        # By id: the body, the newest receipt, and until when it is hidden.
        self.messages = {}
        # On a real clock, a read of an empty queue waits as SQS does.
        self.waits = not clock
        self.spot_requests, self.statuses = {}, {}
        # The hooks of each group, and those that still hold each instance.
        self.hooks, self.holding = {}, {}
        # Instances whose replacements are launched while they still run.
        self.rebalanced = set()
        self._serials, self._sent = itertools.count(), threading.Event()

    def find(self, instance_id):
        pairs = ((group, each) for group in self.groups.values() for each in group["Instances"])
        return next((pair for pair in pairs if pair[1]["InstanceId"] == instance_id), (None, None))

    def send(self, body):
        with self.lock:
            self.messages[f"message-{next(self._serials)}"] = {"body": body, "receipt": None, "hidden": 0}
            self._sent.set()

    def announce(self, kind, instance_id, **detail):
        self.send(event(kind, self.clock(), {"instance-id": instance_id, **detail}))

    def warn(self, instance_id, code="instance-terminated-no-capacity"):
        """The start of a spot reclaim. `take` is its end."""
        with self.lock:
            status = {"Code": code, "UpdateTime": datetime.fromtimestamp(self.clock(), UTC)}
            self.spot_requests[instance_id] = {"InstanceId": instance_id, "State": "closed", "Status": status}
            self.announce(WARNING, instance_id, **{"instance-action": "terminate"})
            self.rebalance(instance_id)
            if instance_id in self.rebalanced and self.hooks.get(self.find(instance_id)[0]["AutoScalingGroupName"]):
                self.terminate(instance_id)

    def rebalance(self, instance_id):
        group, instance = self.find(instance_id)
        if group.get("CapacityRebalance") and not instance["ProtectedFromScaleIn"]:
            self.rebalanced.add(instance_id)

    def terminate(self, instance_id):
        """As the group does by itself, with its desired capacity unchanged."""
        group, instance = self.find(instance_id)
        if instance and instance_id not in self.holding:
            self.holding[instance_id] = set(self.hooks.get(group["AutoScalingGroupName"], ()))
            instance["LifecycleState"] = "Terminating:Wait" if self.holding[instance_id] else "Terminating"
            for hook in self.holding[instance_id]:
                self.send(event(LIFECYCLE, self.clock(), lifecycle_action(instance_id, hook)))

    def take(self, instance_id):
        """No hook delays this."""
        self.holding[instance_id] = set()
        if instance := self.find(instance_id)[1]:
            instance["LifecycleState"] = "Terminating"

    def schedule(self, instance_id, starts, code="instance-retirement", description="The hardware is degraded"):
        scheduled = {"Code": code, "Description": description, "NotBefore": datetime.fromtimestamp(starts, UTC)}
        self.statuses[instance_id] = {"InstanceId": instance_id, "Events": [scheduled]}

    def impair(self, instance_id, check="SystemStatus"):
        details = [{"Name": "reachability", "ImpairedSince": datetime.fromtimestamp(self.clock(), UTC)}]
        self.statuses[instance_id] = {"InstanceId": instance_id, check: {"Status": "impaired", "Details": details}}

    def handle(self, action, request):
        if action == "sqs:ReceiveMessage" and self.waits:
            self._sent.wait(request["WaitTimeSeconds"])
        return super().handle(action, request)

    def _settle(self, group):
        for instance in [each for each in group["Instances"] if each["LifecycleState"] == "Terminating"]:
            self.terminate(instance["InstanceId"])
        serving = {each["InstanceId"] for each in group["Instances"] if each["LifecycleState"] == "InService"}
        group["DesiredCapacity"] += len(serving & self.rebalanced)
        super()._settle(group)
        group["DesiredCapacity"] -= len(serving & self.rebalanced)

    def _complete_lifecycle_action(self, request):
        holding = self.holding.get(request["InstanceId"], set())
        if request["LifecycleHookName"] not in holding:
            raise AwsError("ValidationError", "No active Lifecycle Action found")
        holding.remove(request["LifecycleHookName"])
        if not holding or request["LifecycleActionResult"] == "ABANDON":
            self.take(request["InstanceId"])
        return {}

    def _describe_spot_instance_requests(self, request):
        [codes] = [each["Values"] for each in request["Filters"] if each["Name"] == "status-code"]
        found = [each for each in self.spot_requests.values() if each["Status"]["Code"] in codes]
        return self._page("SpotInstanceRequests", found, request, 1000, 1000)

    def _describe_instance_status(self, request):
        def matches(status, wanted):
            values = {
                "event.code": [each["Code"] for each in status.get("Events", ())],
                "instance-status.status": [status.get("InstanceStatus", {}).get("Status")],
                "system-status.status": [status.get("SystemStatus", {}).get("Status")],
            }
            return not set(values[wanted["Name"]]).isdisjoint(wanted["Values"])

        found = [each for each in self.statuses.values() if all(matches(each, f) for f in request["Filters"])]
        return self._page("InstanceStatuses", found, request, 1000, 1000)

    def _get_queue_url(self, request):
        if request["QueueName"] != QUEUE:
            raise AwsError("QueueDoesNotExist", "The specified queue does not exist")
        return {"QueueUrl": f"https://sqs.us-east-1.amazonaws.com/123456789012/{QUEUE}"}

    def _receive_message(self, request):
        visible = [(name, each) for name, each in self.messages.items() if each["hidden"] <= self.clock()]
        if len(visible) <= request["MaxNumberOfMessages"]:
            self._sent.clear()
        found = []
        for name, message in visible[: request["MaxNumberOfMessages"]]:
            message.update(receipt=f"receipt-{next(self._serials)}", hidden=self.clock() + request["VisibilityTimeout"])
            found.append({"MessageId": name, "ReceiptHandle": message["receipt"], "Body": message["body"]})
        return {"Messages": found} if found else {}

    def _delete_message_batch(self, request):
        if len(request["Entries"]) > 10:
            raise AwsError("TooManyEntriesInBatchRequest")
        receipts = {entry["ReceiptHandle"] for entry in request["Entries"]}
        self.messages = {name: each for name, each in self.messages.items() if each["receipt"] not in receipts}
        return {"Successful": [{"Id": entry["Id"]} for entry in request["Entries"]]}
