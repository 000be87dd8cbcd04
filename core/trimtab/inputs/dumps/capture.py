"""A capture: a List of pruned objects, headed by a record of all else that a plan depends on."""

from collections.abc import Iterable, Iterator
from types import SimpleNamespace
from typing import TypeVar

import msgspec
from msgspec.structs import asdict, replace

from trimtab.inputs.dumps import capture_format as stored
from trimtab.inputs.dumps.dump import Dump, blaming
from trimtab.inputs.dumps.pruning import pruned
from trimtab.inputs.files.objects import FileObject
from trimtab.model.cluster.nodes import Device, Node, Taint
from trimtab.model.errors import InputError
from trimtab.model.frozen import EMPTY, FrozenMap
from trimtab.model.groups import Group, GroupOptions, Instance, LaunchFailure, Made, NodeGroup, NodeTemplate, PriceBasis
from trimtab.model.notices import NodeSignal
from trimtab.model.snapshot import History, Snapshot
from trimtab.model.times import format_time

T = TypeVar("T")

_GROUP, _KIND = "trimtab.dev", "Capture"


def capture_lines(snapshot: Snapshot, objects: Iterable[FileObject], now: float) -> Iterator[bytes]:
    """JSON with one object a line, so that it can be read, searched and compared before it is sent."""
    head = {"apiVersion": f"{_GROUP}/v1alpha1", "kind": _KIND, "metadata": {"name": format_time(now)}}
    yield b'{"apiVersion":"v1","kind":"List","items":[\n'
    yield msgspec.json.encode(head | msgspec.to_builtins(_record(snapshot, now)))
    phrases = sorted({signal.message for group in snapshot.groups for signal in group.signals} - {""})
    for obj in objects:
        yield b",\n" + msgspec.json.encode(pruned(obj, phrases))
    yield b"\n]}\n"


def capture_in(dump: Dump) -> stored.CaptureRecord | None:
    """Raises InputError."""
    found = [obj for obj in dump.of_kind(_KIND) if obj.api_group == _GROUP]
    if not found:
        return None
    if len(found) > 1:
        raise InputError(f"{found[0].source} and {found[1].source} are different captures. Give -f one at a time.")
    body = found[0].json()
    if body.get("version") != stored.VERSION:
        raise InputError(
            f"{found[0].where}: version is {body.get('version')!r}, and this trimtab reads version {stored.VERSION}. "
            "Upgrade trimtab, or capture again."
        )
    with blaming(found[0]):
        return msgspec.convert(body, stored.CaptureRecord)


def captured_snapshot(record: stored.CaptureRecord, dump: Dump) -> Snapshot:
    return Snapshot(
        cluster=replace(dump.cluster(), unseen_kinds=dump.unseen_kinds & set(record.unseen_kinds)),
        groups=tuple(map(_group, record.groups)),
        history=_as(History, record),
        assumptions=record.assumptions,
    )


def _as(kind: type[T], value: object) -> T:
    """Between a record and the value whose fields have the same names. Fields that `kind` lacks are left behind."""
    return msgspec.convert(value, kind, from_attributes=True)


def _record(snapshot: Snapshot, now: float) -> stored.CaptureRecord:
    whole = SimpleNamespace(
        **asdict(snapshot.history),
        version=stored.VERSION,
        captured_at=now,
        unseen_kinds=sorted(snapshot.cluster.unseen_kinds),
        assumptions=snapshot.assumptions,
        groups=[_flattened(group) for group in snapshot.groups],
    )
    return _as(stored.CaptureRecord, whole)


def _flattened(group: Group) -> SimpleNamespace:
    """Where names clash, what planning sees beats what the provider listed."""
    next_node = vars(group.listed.template) | asdict(group.estimate) | vars(group)
    as_stored = {
        "next_node": SimpleNamespace(**next_node),
        "options": None if group.options == GroupOptions() else group.options,
        "balancing_ignored_labels": sorted(group.balancing_ignored_labels),
        "transient_taints": sorted(group.transient_taints),
    }
    return SimpleNamespace(**vars(group.listed) | vars(group) | as_stored)


def _group(record: stored.GroupRecord) -> Group:
    node = record.next_node
    taints = _as(tuple[Taint, ...], node.taints)
    template = _filled(NodeTemplate, node, taints=taints, instance_type=node.instance_type or None, capacity=EMPTY)
    listed = _filled(
        NodeGroup,
        record,
        template=template,
        instances=_as(tuple[Instance, ...], record.instances),
        failure=record.failure and _as(LaunchFailure, record.failure),
        hourly_price=None,
        made=record.made and _as(Made, record.made),
    )
    return _filled(
        Group,
        record,
        listed=listed,
        estimate=_filled(Node, node, name="", taints=taints, devices=_as(tuple[Device, ...], node.devices)),
        likely_devices=_as(tuple[Device, ...], record.likely_devices),
        size_source=node.size_source,
        instance_type=node.instance_type,
        # Where a capture does not say, a spot group's price may well be the on-demand one.
        price_basis=PriceBasis(record.price_basis or (PriceBasis.SPOT if node.spot else PriceBasis.KNOWN)),
        options=_as(GroupOptions, record.options or {}),
        balancing_ignored_labels=frozenset(record.balancing_ignored_labels),
        transient_taints=frozenset(record.transient_taints),
        signals=_as(tuple[NodeSignal, ...], record.signals),
    )


def _filled(kind: type[T], record: msgspec.Struct, **given: object) -> T:
    """Fields that are not given come from the record's of the same name. Unlike `_as`, it keeps maps hashable."""
    shared = {
        name: FrozenMap(value) if isinstance(value, dict) else value
        for name, value in asdict(record).items()
        if name in kind.__annotations__
    }
    return kind(**shared | given)
