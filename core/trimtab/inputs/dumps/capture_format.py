"""Version 1 of the record that heads a capture. Released fields never change: add optional ones, or a new version.

CPU is in millicores, memory in bytes, prices in dollars an hour, durations in seconds and times in Unix seconds.
"""

from typing import Annotated, Literal

from msgspec import Meta, Struct

VERSION = 1

Count = Annotated[int, Meta(ge=0, le=10**6)]
Price = Annotated[float, Meta(ge=0, le=1e12)]
Time = Annotated[float, Meta(ge=0, le=2.5e11)]
Amount = Annotated[int, Meta(ge=0, le=2**62)]
Amounts = dict[str, Amount]


class _CapturePart(Struct, rename="camel", omit_defaults=True, kw_only=True):
    pass


class TaintRecord(_CapturePart, kw_only=True):
    key: str
    value: str = ""
    effect: str


class FailureRecord(_CapturePart, kw_only=True):
    message: str
    code: str = ""
    no_capacity: bool = False


NoticeKindName = Literal["interruption", "unhealthy", "maintenance", "recommendation"]


class NoticeRecord(_CapturePart, kw_only=True):
    kind: NoticeKindName
    detail: str
    at: Time
    deadline: Time | None = None
    replaced: bool = False
    reclaim: bool = False


class SignalRecord(_CapturePart, kw_only=True):
    kind: NoticeKindName
    taint: str = ""
    label: str = ""
    condition: str = ""
    status: str = "True"
    message: str = ""
    seconds: float | None = None
    reclaim: bool = False
    spot_only: bool = False


class InstanceRecord(_CapturePart, kw_only=True):
    id: str
    state: Literal["creating", "running", "deleting"] = "running"
    provider_id: str = ""
    node_name: str = ""
    zone: str = ""
    instance_type: str = ""
    failure: FailureRecord | None = None
    drift: str | None = None
    protected: str | None = None
    given_up: bool = False
    notices: tuple[NoticeRecord, ...] = ()
    repaired_by: str | None = None
    rebalanced: bool = False


class DeviceRecord(_CapturePart, kw_only=True):
    driver: str
    name: str
    # Each has its name, its type and its value.
    properties: tuple[tuple[str, Literal["int", "bool", "string", "version", "capacity"], str], ...] = ()
    unmodelled: str = ""


class NextNodeRecord(_CapturePart, kw_only=True):
    instance_type: str = ""
    capacity: Amounts = {}
    allocatable: Amounts = {}
    stated: Amounts = {}
    add_ons: Amounts = {}
    size_source: str = ""
    labels: dict[str, str] = {}
    taints: tuple[TaintRecord, ...] = ()
    zones: tuple[str, ...] = ()
    image: str = ""
    revision: str = ""
    spot: bool = False
    mixed: bool = False
    devices: tuple[DeviceRecord, ...] = ()
    volume_limits: Amounts = {}


class OptionsRecord(_CapturePart, kw_only=True):
    utilization_threshold: float | None = None
    gpu_utilization_threshold: float | None = None
    unneeded_time: float | None = None
    unready_time: float | None = None
    ignore_daemonsets_utilization: bool | None = None
    max_provision_time: float | None = None
    max_startup_time: float | None = None


class MadeRecord(_CapturePart, kw_only=True):
    source: str
    instance_type: str
    zone: str = ""
    behind: str | None = None
    rolls: bool = False
    refused: str | None = None


class GroupRecord(_CapturePart, kw_only=True):
    """Tags stay behind, since anything may be in them. What they meant is in the size, price and options."""

    name: str
    provider: str = ""
    cluster: str = ""
    min_size: Annotated[int, Meta(ge=0, le=2**62)]
    max_size: Annotated[int, Meta(ge=0, le=2**62)]
    target: Count
    hourly_price: Price | None = None
    price_source: str = ""
    price_basis: Literal["known", "spot", "mixedMarkets", "size"] | None = None
    markup: Price | None = None
    prices_by_type: dict[str, Price] = {}
    interruption_rate: Annotated[float, Meta(ge=0, le=1)] = 0.0
    next_node: NextNodeRecord
    instances: tuple[InstanceRecord, ...] = ()
    options: OptionsRecord | None = None
    balancing_ignored_labels: tuple[str, ...] = ()
    transient_taints: tuple[str, ...] = ()
    gpu_label: str = ""
    gpu_label_waivers: tuple[str, ...] = ()
    likely_devices: tuple[DeviceRecord, ...] = ()
    failure: FailureRecord | None = None
    unknown: str | None = None
    cannot_grow: str | None = None
    cannot_shrink: str | None = None
    rollout: str | None = None
    repaired_by: str | None = None
    signals: tuple[SignalRecord, ...] = ()
    levels_zones: bool = False
    made: MadeRecord | None = None
    assumptions: tuple[str, ...] = ()


class BackoffRecord(_CapturePart, kw_only=True):
    until: Time
    failed_at: Time
    message: str
    code: str = ""


class SizeRecord(_CapturePart, kw_only=True):
    capacity: Amounts
    allocatable: Amounts
    seen: Time


class StorageRecord(_CapturePart, kw_only=True):
    total: Amount
    largest: Amount


class LearnedNodeRecord(_CapturePart, kw_only=True):
    stated: int
    launched: int
    seen: Time
    newest: float
    labels: dict[str, str] = {}
    taints: tuple[TaintRecord, ...] = ()
    doubted: tuple[TaintRecord, ...] = ()
    zones: dict[str, tuple[str, ...]] = {}
    extras: Amounts = {}
    volume_limits: Amounts = {}
    storage: dict[str, StorageRecord] = {}
    devices: tuple[DeviceRecord, ...] = ()
    device_plugin: bool = False


class DisruptionRecord(_CapturePart, kw_only=True):
    at: Time
    group: str
    reason: str


class ReclaimRecord(_CapturePart, kw_only=True):
    at: Time
    group: str
    zone: str = ""
    instance_type: str = ""


class RequestRecord(_CapturePart, kw_only=True):
    count: Count
    at: Time


class ShareRecord(_CapturePart, kw_only=True):
    group: str
    zone: str = ""
    nodes: Count = 1
    pods: dict[str, Count] = {}


class AttemptRecord(_CapturePart, kw_only=True):
    since: Time
    shares: tuple[ShareRecord, ...] = ()
    met: bool = False
    failures: Count = 0
    failure: str = ""
    until: Time = 0
    retry_at: Time = 0


class CaptureRecord(_CapturePart, kw_only=True):
    version: int
    captured_at: Time
    # The kinds that its source lacked altogether.
    unseen_kinds: tuple[str, ...] = ()
    assumptions: tuple[str, ...] = ()
    groups: tuple[GroupRecord, ...] = ()
    backoffs: dict[str, BackoffRecord] = {}
    learned_sizes: dict[str, SizeRecord] = {}
    learned_nodes: dict[str, LearnedNodeRecord] = {}
    disruptions: tuple[DisruptionRecord, ...] = ()
    reclaims: tuple[ReclaimRecord, ...] = ()
    joined_groups: dict[str, str] = {}
    requests: dict[str, RequestRecord] = {}
    attempts: dict[str, AttemptRecord] = {}
    removals_stopped: str | None = None
    surge_denied: str | None = None
