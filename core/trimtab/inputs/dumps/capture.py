"""A capture: a List of pruned objects, headed by a record of all else that a plan depends on."""

from collections.abc import Iterable, Iterator
from typing import Any

import msgspec

from trimtab.inputs.dumps import capture_format as stored
from trimtab.inputs.dumps.dump import Dump, field_error
from trimtab.inputs.dumps.pruning import pruned
from trimtab.inputs.files.objects import FileObject
from trimtab.model.cluster.nodes import Node, Taint
from trimtab.model.errors import InputError
from trimtab.model.frozen import FrozenMap
from trimtab.model.groups import Group, GroupOptions, Instance, LaunchFailure, NodeGroup, NodeTemplate, PriceBasis
from trimtab.model.snapshot import Backoff, Disruption, History, LearnedNode, LearnedSize, Request, Snapshot
from trimtab.model.times import format_time

_GROUP, _KIND = "trimtab.dev", "Capture"


def capture_lines(snapshot: Snapshot, objects: Iterable[FileObject], now: float) -> Iterator[bytes]:
    """JSON with one object a line, so that it can be read, searched and compared before it is sent."""
    head = {"apiVersion": f"{_GROUP}/v1alpha1", "kind": _KIND, "metadata": {"name": format_time(now)}}
    yield b'{"apiVersion":"v1","kind":"List","items":[\n'
    yield msgspec.json.encode(head | msgspec.to_builtins(_record(snapshot, now)))
    for obj in objects:
        yield b",\n" + msgspec.json.encode(pruned(obj))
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
    try:
        return msgspec.convert(body, stored.CaptureRecord)
    except ValueError as error:
        raise field_error(found[0], error) from None


def captured_snapshot(record: stored.CaptureRecord, dump: Dump) -> Snapshot:
    return Snapshot(
        cluster=msgspec.structs.replace(dump.cluster(), unseen_kinds=dump.unseen_kinds & set(record.unseen_kinds)),
        groups=tuple(map(_group, record.groups)),
        history=History(
            backoffs=_as(dict[str, Backoff], record.backoffs),
            learned_sizes=_as(dict[str, LearnedSize], record.learned_sizes),
            learned_nodes=_as(dict[str, LearnedNode], record.learned_nodes),
            disruptions=_as(tuple[Disruption, ...], record.disruptions),
            joined_groups=record.joined_groups,
            requests=_as(dict[str, Request], record.requests),
            removals_stopped=record.removals_stopped,
        ),
        assumptions=record.assumptions,
    )


def _as(kind: Any, value: object) -> Any:
    """Between a record and the value whose fields have the same names."""
    return msgspec.convert(value, kind, from_attributes=True)


def _record(snapshot: Snapshot, now: float) -> stored.CaptureRecord:
    history = snapshot.history
    return stored.CaptureRecord(
        version=stored.VERSION,
        captured_at=now,
        unseen_kinds=tuple(sorted(snapshot.cluster.unseen_kinds)),
        assumptions=snapshot.assumptions,
        groups=tuple(map(_group_record, snapshot.groups)),
        backoffs=_as(dict[str, stored.BackoffRecord], history.backoffs),
        learned_sizes=_as(dict[str, stored.SizeRecord], history.learned_sizes),
        learned_nodes=_as(dict[str, stored.LearnedNodeRecord], history.learned_nodes),
        disruptions=_as(tuple[stored.DisruptionRecord, ...], history.disruptions),
        joined_groups=dict(history.joined_groups),
        requests=_as(dict[str, stored.RequestRecord], history.requests),
        removals_stopped=history.removals_stopped,
    )


def _group_record(group: Group) -> stored.GroupRecord:
    """Its tags stay behind, since anything may be in them. What they meant is in its size, price and options."""
    listed, estimate, template = group.listed, group.estimate, group.listed.template
    return stored.GroupRecord(
        name=group.name,
        provider=listed.provider,
        cluster=listed.cluster,
        min_size=listed.min_size,
        max_size=listed.max_size,
        target=listed.target,
        hourly_price=group.hourly_price,
        price_source=group.price_source,
        price_basis=group.price_basis.value,
        prices_by_type=dict(group.prices_by_type),
        next_node=stored.NextNodeRecord(
            instance_type=group.instance_type,
            capacity=dict(estimate.capacity),
            allocatable=dict(estimate.allocatable),
            stated=dict(template.stated),
            add_ons=dict(template.add_ons),
            size_source=group.size_source,
            labels=dict(estimate.labels),
            taints=_as(tuple[stored.TaintRecord, ...], estimate.taints),
            zones=template.zones,
            image=template.image,
            revision=template.revision,
            spot=template.spot,
            mixed=template.mixed,
            volume_limits=dict(estimate.volume_limits),
        ),
        instances=_as(tuple[stored.InstanceRecord, ...], listed.instances),
        options=None if group.options == GroupOptions() else _as(stored.OptionsRecord, group.options),
        balancing_ignored_labels=tuple(sorted(group.balancing_ignored_labels)),
        transient_taints=tuple(sorted(group.transient_taints)),
        gpu_label=group.gpu_label,
        gpu_label_waivers=group.gpu_label_waivers,
        failure=_as(stored.FailureRecord | None, listed.failure),
        unknown=listed.unknown,
        cannot_grow=listed.cannot_grow,
        cannot_shrink=listed.cannot_shrink,
        rollout=listed.rollout,
        levels_zones=listed.levels_zones,
        assumptions=listed.assumptions,
    )


def _price_basis(record: stored.GroupRecord) -> PriceBasis:
    """Where a capture does not say, a spot group's price may well be the on-demand one."""
    return PriceBasis(record.price_basis or (PriceBasis.SPOT if record.next_node.spot else PriceBasis.KNOWN))


def _group(record: stored.GroupRecord) -> Group:
    node = record.next_node
    taints = _as(tuple[Taint, ...], node.taints)
    return Group(
        listed=NodeGroup(
            name=record.name,
            provider=record.provider,
            cluster=record.cluster,
            min_size=record.min_size,
            max_size=record.max_size,
            target=record.target,
            instances=_as(tuple[Instance, ...], record.instances),
            template=NodeTemplate(
                instance_type=node.instance_type or None,
                stated=FrozenMap(node.stated),
                add_ons=FrozenMap(node.add_ons),
                labels=FrozenMap(node.labels),
                taints=taints,
                zones=node.zones,
                image=node.image,
                revision=node.revision,
                spot=node.spot,
                mixed=node.mixed,
                volume_limits=FrozenMap(node.volume_limits),
            ),
            failure=_as(LaunchFailure | None, record.failure),
            unknown=record.unknown,
            cannot_grow=record.cannot_grow,
            cannot_shrink=record.cannot_shrink,
            rollout=record.rollout,
            levels_zones=record.levels_zones,
            assumptions=record.assumptions,
        ),
        estimate=Node(
            name="",
            labels=FrozenMap(node.labels),
            taints=taints,
            capacity=FrozenMap(node.capacity),
            allocatable=FrozenMap(node.allocatable),
            volume_limits=FrozenMap(node.volume_limits),
        ),
        size_source=node.size_source,
        instance_type=node.instance_type,
        hourly_price=record.hourly_price,
        price_source=record.price_source,
        price_basis=_price_basis(record),
        prices_by_type=FrozenMap(record.prices_by_type),
        options=_as(GroupOptions, record.options or {}),
        balancing_ignored_labels=frozenset(record.balancing_ignored_labels),
        transient_taints=frozenset(record.transient_taints),
        gpu_label=record.gpu_label,
        gpu_label_waivers=record.gpu_label_waivers,
    )
