"""Reads the body of a message: an event from EventBridge, or a lifecycle hook's own, bare or through SNS."""

from collections.abc import Callable, Mapping
from datetime import datetime
from email.utils import parsedate_to_datetime
from typing import Annotated, Any, NamedTuple

import msgspec
from msgspec import Meta, Struct, field

from trimtab.plugin import Notice, NoticeKind

_SPOT_WARNING_SECONDS = 120
_STOPPED_STATES = ("stopping", "stopped")
_DYING_STATES = (*_STOPPED_STATES, "shutting-down", "terminated")
_TERMINATING = "autoscaling:EC2_INSTANCE_TERMINATING"

Time = Annotated[datetime, Meta(tz=True)]
InstanceId = Annotated[str, Meta(min_length=1)]


class Event(NamedTuple):
    """What one message says."""

    # By instance id.
    notices: Mapping[str, Notice] = {}
    # A lifecycle hook holds the instance, so its group has changed.
    held: bool = False
    # The instance has only stopped, and may be started again.
    stopped: bool = False


class _Envelope(Struct, rename="kebab"):
    source: str
    detail_type: str
    time: Time
    detail: dict[str, Any]


class _Ec2Detail(Struct, rename="kebab"):
    instance_id: InstanceId
    instance_action: str = "terminate"


class _StateDetail(Struct, rename="kebab"):
    instance_id: InstanceId
    state: str


class _Entity(Struct, rename="camel"):
    entity_value: str


class _HealthDetail(Struct, rename="camel"):
    service: str
    event_type_category: str
    event_type_code: str = ""
    status_code: str = ""
    start_time: str = ""
    affected_entities: tuple[_Entity, ...] = ()


class _LifecycleAction(Struct, rename="pascal"):
    lifecycle_transition: str
    instance_id: InstanceId = field(name="EC2InstanceId")
    # Only where the hook sends the message itself.
    time: Time | None = None


def read_event(body: str) -> Event:
    """Raises ValueError, which names the field."""
    try:
        return _read(body)
    except (msgspec.DecodeError, RecursionError, OverflowError) as error:
        raise ValueError(str(error)) from error


def _read(body: str) -> Event:
    fields = msgspec.json.decode(body, type=dict[str, Any])
    if fields.get("Type") == "Notification":
        fields = msgspec.json.decode(msgspec.convert(fields.get("Message"), str), type=dict[str, Any])
    if fields.get("Event") == "autoscaling:TEST_NOTIFICATION":
        return Event()
    if "LifecycleTransition" in fields:
        return _lifecycle_action(fields, 0)
    envelope = msgspec.convert(fields, _Envelope)
    read = _READERS.get((envelope.source, envelope.detail_type))
    return read(envelope.detail, envelope.time.timestamp()) if read else Event()


def spot_warning(at: float, *, hibernates: bool = False) -> Notice:
    deadline = at if hibernates else at + _SPOT_WARNING_SECONDS
    detail = "EC2 is reclaiming its spot capacity"
    return Notice(kind=NoticeKind.INTERRUPTION, detail=detail, at=at, deadline=deadline, reclaim=True)


def maintenance(code: str, at: float, starts: float | None) -> Notice:
    return Notice(kind=NoticeKind.MAINTENANCE, detail=f"EC2 has scheduled {code} for it", at=at, deadline=starts)


def termination(at: float) -> Notice:
    return Notice(kind=NoticeKind.INTERRUPTION, detail="its Auto Scaling group is terminating it", at=at)


def _spot_warning(fields: dict[str, Any], at: float) -> Event:
    detail = msgspec.convert(fields, _Ec2Detail)
    return Event({detail.instance_id: spot_warning(at, hibernates=detail.instance_action == "hibernate")})


def _recommendation(fields: dict[str, Any], at: float) -> Event:
    detail = "EC2 says that its spot capacity is at risk"
    notice = Notice(kind=NoticeKind.RECOMMENDATION, detail=detail, at=at, reclaim=True)
    return Event({msgspec.convert(fields, _Ec2Detail).instance_id: notice})


def _reservation_warning(fields: dict[str, Any], at: float) -> Event:
    detail = "EC2 is reclaiming its capacity reservation"
    notice = Notice(kind=NoticeKind.INTERRUPTION, detail=detail, at=at, reclaim=True)
    return Event({msgspec.convert(fields, _Ec2Detail).instance_id: notice})


def _state_change(fields: dict[str, Any], at: float) -> Event:
    detail = msgspec.convert(fields, _StateDetail)
    if detail.state not in _DYING_STATES:
        return Event()
    # Its group will find that it fails its health check, and launch another.
    said = f"EC2 reports it as {detail.state}"
    notice = Notice(kind=NoticeKind.INTERRUPTION, detail=said, at=at, deadline=at, replaced=True)
    return Event({detail.instance_id: notice}, stopped=detail.state in _STOPPED_STATES)


def _health_event(fields: dict[str, Any], at: float) -> Event:
    detail = msgspec.convert(fields, _HealthDetail)
    if (detail.service, detail.event_type_category) != ("EC2", "scheduledChange") or detail.status_code == "closed":
        return Event()
    starts = parsedate_to_datetime(detail.start_time).timestamp() if detail.start_time else None
    notice = maintenance(detail.event_type_code or "maintenance", at, starts)
    return Event({entity.entity_value: notice for entity in detail.affected_entities})


def _lifecycle_action(fields: dict[str, Any], at: float) -> Event:
    action = msgspec.convert(fields, _LifecycleAction)
    if action.lifecycle_transition != _TERMINATING:
        return Event()
    return Event({action.instance_id: termination(action.time.timestamp() if action.time else at)}, held=True)


_READERS: Mapping[tuple[str, str], Callable[[dict[str, Any], float], Event]] = {
    ("aws.ec2", "EC2 Spot Instance Interruption Warning"): _spot_warning,
    ("aws.ec2", "EC2 Instance Rebalance Recommendation"): _recommendation,
    ("aws.ec2", "EC2 Capacity Reservation Instance Interruption Warning"): _reservation_warning,
    ("aws.ec2", "EC2 Instance State-change Notification"): _state_change,
    ("aws.health", "AWS Health Event"): _health_event,
    ("aws.autoscaling", "EC2 Instance-terminate Lifecycle Action"): _lifecycle_action,
}
