"""Notices that can be had with no set-up, by asking EC2. The calls cover the region, whatever the cluster's size."""

import threading
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any

from trimtab.plugin import Notice, NoticeKind
from trimtab_aws.api.client import AwsApi, Json
from trimtab_aws.api.lookups import Background, Lookups
from trimtab_aws.notices.events import maintenance, spot_warning

# Six calls a minute for spot, and three for status.
_SPOT_SECONDS, _STATUS_SECONDS = 10, 60
# A reclaim for want of capacity reads `instance-terminated-…` at once, though the instance runs two minutes more.
_RECLAIM_CODES = (
    "marked-for-termination",
    "marked-for-stop",
    "instance-terminated-no-capacity",
    "instance-terminated-by-price",
)
_EVENT_CODES = ("instance-reboot", "instance-retirement", "instance-stop", "system-maintenance", "system-reboot")
# Events that are over stay listed for up to a week.
_OVER = ("[Completed]", "[Canceled]")
_CHECKS = {"instance-status.status": "InstanceStatus", "system-status.status": "SystemStatus"}
_IMPAIRED_SECONDS = 120

Notices = Mapping[str, tuple[Notice, ...]]


class Polling:
    """Nothing is polled unless it was asked for in the last listing."""

    def __init__(self, api: AwsApi, background: Background) -> None:
        self._api = api
        self._background = background
        # When each thing was first read, since EC2 gives no time, or one that moves.
        self._warned_at: dict[str, float] = {}
        self._scheduled_at: dict[tuple[str, str], float] = {}
        self._spot: Lookups[None, Notices] = Lookups(
            background,
            self._fetch_spot,
            good_for=lambda *_: _SPOT_SECONDS,
            per_minute=60 // _SPOT_SECONDS,
            if_missing="Spot requests cannot be read, so reclaims are known only from a queue or a handler's taints",
        )
        self._status: Lookups[None, Notices] = Lookups(
            background,
            self._fetch_status,
            good_for=lambda *_: _STATUS_SECONDS,
            if_missing="Instance status cannot be read, so maintenance is known only from a queue or a handler",
        )

    def spot_warnings(self) -> Notices:
        return self._spot.get_or(None, {})

    def statuses(self) -> Notices:
        return self._status.get_or(None, {})

    def _fetch_spot(self, _: None) -> Notices:
        # A listing starts each poll, and the loop's own come too seldom, or out of step.
        alarm = threading.Timer(_SPOT_SECONDS, self._background.changed)
        alarm.daemon = True
        alarm.start()
        requests = self._list("DescribeSpotInstanceRequests", "SpotInstanceRequests", "status-code", *_RECLAIM_CODES)
        self._warned_at = {
            instance: self._warned_at.get(instance, request["Status"]["UpdateTime"].timestamp())
            for request in requests
            if (instance := request.get("InstanceId")) and request["Status"]["Code"] in _RECLAIM_CODES
        }
        return {instance: (spot_warning(at),) for instance, at in self._warned_at.items()}

    def _fetch_status(self, _: None) -> Notices:
        """Filters are joined by AND, so each takes a call."""
        now, found = self._background.clock(), defaultdict(list)
        events = {
            (status["InstanceId"], event["Code"]): event.get("NotBefore")
            for status in self._statuses("event.code", *_EVENT_CODES)
            for event in status.get("Events", ())
            if event["Code"] in _EVENT_CODES and not event.get("Description", "").startswith(_OVER)
        }
        self._scheduled_at = {key: self._scheduled_at.get(key, now) for key in events}
        for (instance, code), starts in events.items():
            found[instance].append(maintenance(code, self._scheduled_at[instance, code], starts and starts.timestamp()))
        for name, check in _CHECKS.items():
            for status in self._statuses(name, "impaired"):
                found[status["InstanceId"]] += _impairments(status.get(check, {}), name.partition("-")[0])
        return {instance: tuple(notices) for instance, notices in found.items()}

    def _statuses(self, name: str, *values: str) -> Iterator[Any]:
        return self._list("DescribeInstanceStatus", "InstanceStatuses", name, *values)

    def _list(self, action: str, field: str, name: str, *values: str) -> Iterator[Any]:
        return self._api.items(f"ec2:{action}", field, Filters=[{"Name": name, "Values": values}], MaxResults=1000)


def _impairments(summary: Json, check: str) -> Iterator[Notice]:
    times = [detail["ImpairedSince"].timestamp() for detail in summary.get("Details", ()) if "ImpairedSince" in detail]
    if summary.get("Status") == "impaired" and times:
        detail = f"it fails EC2's {check} status check"
        yield Notice(kind=NoticeKind.UNHEALTHY, detail=detail, at=min(times), deadline=min(times) + _IMPAIRED_SECONDS)
