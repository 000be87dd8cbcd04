"""Failed launches, which AWS reports only in a group's scaling activities."""

import math
import re
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import NamedTuple

from trimtab.plugin import LaunchFailure
from trimtab_aws.api.client import AwsApi, Json
from trimtab_aws.api.lookups import Background, Lookups
from trimtab_aws.groups.cache import ObservedAsg, poll_interval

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
# These hold for the whole region.
_QUOTAS = ("MaxSpotInstanceCountExceeded", "VcpuLimitExceeded", "InstanceLimitExceeded", "MaxFleetCountExceeded")
# As an activity's details name its zone, and as EC2's messages do.
_ZONE = re.compile(r'Availability Zone(?:"\s*:\s*"|(?: you requested)? \()([a-z0-9-]+)')
# If no launch has begun elsewhere this long after one zone failed, the others are not waited for.
_OTHER_ZONES_SECONDS = 180


class _CapacityRequest(NamedTuple):
    group: str
    asked_after: float
    # Those that AWS may try in turn.
    zones: tuple[str, ...]


class LaunchFailures:
    def __init__(self, api: AwsApi, background: Background) -> None:
        self._api = api
        self._clock = background.clock
        self._lookups = Lookups(
            background,
            self._fetch,
            good_for=self._good_for,
            per_minute=120,
            if_missing="Scaling activities could not be read, so a failed launch is noticed only at its deadline",
        )

    def get(self, seen: ObservedAsg) -> LaunchFailure | None:
        if not seen.asg.unfilled:
            return None
        if "Launch" in seen.asg.suspended:
            return LaunchFailure(message="the group's Launch process is suspended", code="LaunchSuspended")
        zones = seen.asg.zones if seen.asg.tries_other_zones else ()
        return self._lookups.get_or(_CapacityRequest(seen.asg.name, seen.asked_after, zones), None)

    def _good_for(self, request: _CapacityRequest, failure: LaunchFailure | None) -> float:
        # A failure stands until the capacity comes or more is asked for, and either of those ends the key's use.
        return math.inf if failure else poll_interval(self._clock() - request.asked_after)

    def _fetch(self, request: _CapacityRequest) -> LaunchFailure | None:
        since = request.asked_after - _CLOCK_SKEW_SECONDS
        launches = (
            activity
            for activity in recent_activities(self._api, request.group, since)
            if _started(activity) >= since and not activity.get("Description", "").startswith("Terminating")
        )
        if len(request.zones) > 1:
            return _failure_everywhere(sorted(launches, key=_started), request.zones, self._clock())
        return next(filter(None, map(_failure, launches)), None)


def recent_activities(api: AwsApi, group: str, since: float) -> Iterator[Json]:
    """Those under way come first, however old they are. The rest come newest first."""
    activities = api.items("autoscaling:DescribeScalingActivities", "Activities", AutoScalingGroupName=group)
    return takewhile(lambda activity: is_under_way(activity) or _started(activity) >= since, activities)


def is_under_way(activity: Json) -> bool:
    return activity["StatusCode"] not in ("Successful", "Failed", "Cancelled")


def _failure_everywhere(oldest_first: Sequence[Json], zones: Sequence[str], now: float) -> LaunchFailure | None:
    """AWS answers one zone's failure by trying another, so the capacity is still coming until all have failed."""
    by_zone = {_zone(launch): _failure(launch) for launch in oldest_first}
    failed = [launch for launch in oldest_first if _failure(launch)]
    if not failed or not (failure := _failure(failed[-1])):
        return None
    regional = failure.code in _QUOTAS or not _zone(failed[-1])
    if (regional and failed[-1] is oldest_first[-1]) or all(by_zone.get(zone) for zone in zones):
        return failure
    progress = [_started(launch) for launch in oldest_first if not _failure(launch)]
    return failure if now >= max([_started(failed[0]), *progress]) + _OTHER_ZONES_SECONDS else None


def _started(activity: Json) -> float:
    return float(activity["StartTime"].timestamp())


def _zone(launch: Json) -> str:
    match = _ZONE.search(f"{launch.get('Details', '')} {launch.get('StatusMessage', '')}")
    return match[1] if match else ""


def _failure(launch: Json) -> LaunchFailure | None:
    if launch["StatusCode"] not in ("Failed", "Cancelled"):
        return None
    return classify(launch.get("StatusMessage") or launch.get("Description") or "a launch failed")


def classify(message: str) -> LaunchFailure:
    for code, wording in _NO_CAPACITY.items():
        if re.search(rf"\b{code}\b|(?i:{wording})", message):
            return LaunchFailure(message=message, code=code, no_capacity=True)
    return LaunchFailure(message=message, code="LaunchFailed")
