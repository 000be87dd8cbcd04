"""Failed launches, which AWS reports only in a group's scaling activities."""

import math
import re

from trimtab.plugin import LaunchFailure
from trimtab_aws.api import Api
from trimtab_aws.inventory import Seen, poll_interval
from trimtab_aws.lookups import Background, Lookups

# Activities are stamped by AWS's clock, and requests by ours.
_CLOCK_SKEW_SECONDS = 2
# A message names EC2's error code for some launches, and only quotes its wording for others.
_NO_CAPACITY = {
    "InsufficientInstanceCapacity": "do not have sufficient|no spot capacity",
    "MaxSpotInstanceCountExceeded": "max spot instance count exceeded",
    "VcpuLimitExceeded": "current vcpu limit",
    "InstanceLimitExceeded": "current instance limit",
    "UnfulfillableCapacity": "unable to fulfill capacity",
    "InsufficientFreeAddressesInSubnet": "not enough free addresses",
    "MaxFleetCountExceeded": "max fleet count",
    "ReservationCapacityExceeded": "reservation does not have sufficient",
    "SpotMaxPriceTooLow": "lower than the minimum required spot",
    "Unsupported": "not supported in your requested availability zone",
}


class LaunchFailures:
    def __init__(self, api: Api, background: Background) -> None:
        self._api = api
        self._clock = background.clock
        self._lookups = Lookups(
            background,
            self._fetch,
            good_for=self._good_for,
            per_minute=120,
            if_missing="Scaling activities could not be read, so a failed launch is noticed only at its deadline",
        )

    def get(self, seen: Seen) -> LaunchFailure | None:
        if not seen.asg.unfilled:
            return None
        if "Launch" in seen.asg.suspended:
            return LaunchFailure(message="the group's Launch process is suspended", code="LaunchSuspended")
        return self._lookups.get_or((seen.asg.name, seen.asked_after), None)

    def _good_for(self, key: tuple[str, float], failure: LaunchFailure | None) -> float:
        # A failure stands until the capacity comes or more is asked for, and either of those ends the key's use.
        return math.inf if failure else poll_interval(self._clock() - key[1])

    def _fetch(self, key: tuple[str, float]) -> LaunchFailure | None:
        name, asked_after = key
        action = "autoscaling:DescribeScalingActivities"
        for activity in self._api.items(action, "Activities", AutoScalingGroupName=name):
            status = activity["StatusCode"]
            # Activities under way come first, however old they are. The rest come newest first.
            if status not in ("Successful", "Failed", "Cancelled"):
                continue
            if activity["StartTime"].timestamp() < asked_after - _CLOCK_SKEW_SECONDS:
                break
            if status != "Successful" and not activity.get("Description", "").startswith("Terminating"):
                return classify(activity.get("StatusMessage") or activity.get("Description") or "a launch failed")
        return None


def classify(message: str) -> LaunchFailure:
    for code, wording in _NO_CAPACITY.items():
        if re.search(rf"\b{code}\b|(?i:{wording})", message):
            return LaunchFailure(message=message, code=code, no_capacity=True)
    return LaunchFailure(message=message, code="LaunchFailed")
