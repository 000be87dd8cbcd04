"""From a dump or a capture to what one decision is made on."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from trimtab.inputs.dumps.capture import capture_in, captured_snapshot
from trimtab.inputs.dumps.dump import Dump
from trimtab.inputs.dumps.gaps import DUMP_COMMAND, PODS_LEFT_OUT, gaps, pods_were_left_out
from trimtab.inputs.dumps.inferred_groups import inferred_groups
from trimtab.inputs.dumps.markets import with_markets
from trimtab.inputs.files.objects import FileObject
from trimtab.inputs.files.sources import source_name
from trimtab.inputs.manifests.workloads import WORKLOAD_KINDS
from trimtab.model.cluster.devices import DEVICE_KINDS
from trimtab.model.cluster.pods import PodShape
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import InputError
from trimtab.model.groups import NodeGroup
from trimtab.model.settings import Settings
from trimtab.model.snapshot import History, Snapshot
from trimtab.model.wording import some_of
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins

log = structlog.get_logger()

_UNSPLIT = (
    "the manifests select on labels that differ within a capture's inferred groups, so their pods may find no group: "
    "give -f the dump instead"
)


@dataclass(frozen=True)
class Observation:
    snapshot: Snapshot
    now: float
    # Objects that say more than a snapshot does, of the kinds that were asked for.
    kept: Sequence[FileObject] = ()


def observed(snapshot: Snapshot, now: float | None) -> Observation:
    """One decision cannot wait for the scheduler's verdict, so every pod that it could place counts as pending."""
    unbound = {
        key: pod if pod.gated else replace(pod, unschedulable=True) for key, pod in snapshot.cluster.unbound.items()
    }
    cluster = replace(snapshot.cluster, unbound=unbound)
    return Observation(replace(snapshot, cluster=cluster), int(time.time()) if now is None else now)


def recognised_groups(dump: Dump, cluster: Cluster, plugins: Plugins, coming: Sequence[PodShape]) -> list[NodeGroup]:
    """The groups that objects show, with no provider to ask. `coming` are pods to be added."""
    groups, spot_labels = plugins.groups_from_objects(dump.for_plugins()), plugins.spot_labels()
    return with_markets([*groups, *inferred_groups(cluster, groups, coming, spot_labels)], cluster, spot_labels)


def snapshot_in(
    dump: Dump, paths: Sequence[str], plugins: Plugins, settings: Settings, coming: Sequence[PodShape]
) -> tuple[Snapshot, float | None]:
    """With the time at which it was taken, if it is a capture. `paths` are for messages. Raises InputError."""
    if record := capture_in(dump):
        if settings.discounts or settings.vm_memory_overhead is not None:
            log.warning("A capture has the sizes and prices that it was made with: discounts and overhead are ignored")
        if others := _groups_beside_capture(dump, plugins):
            log.warning(f"A capture has only the groups that it was made with. To use {some_of(others)}, give a dump")
        snapshot = captured_snapshot(record, dump)
        if coming and _would_split_groups(snapshot, coming, plugins):
            snapshot = replace(snapshot, assumptions=(_UNSPLIT, *snapshot.assumptions))
        return snapshot, record.captured_at
    cluster = dump.cluster()
    if cluster.device_classes:
        # kubectl shows no trace of a kind that has no objects, and a group at zero has neither slices nor claims.
        cluster = replace(cluster, unseen_kinds=cluster.unseen_kinds - DEVICE_KINDS)
    groups = recognised_groups(dump, cluster, plugins, coming)
    if not (groups or cluster.nodes or dump.of_kind("Pod")):
        _refuse_unless_an_empty_list(dump, paths)
    pods_left_out = pods_were_left_out(dump)
    snapshot = Snapshot(
        cluster=cluster,
        groups=tuple(describe(group, plugins, settings) for group in groups),
        history=History(removals_stopped=PODS_LEFT_OUT if pods_left_out else None),
        assumptions=tuple(gaps(cluster, pods_left_out=pods_left_out)),
    )
    return snapshot, None


def _would_split_groups(snapshot: Snapshot, coming: Sequence[PodShape], plugins: Plugins) -> bool:
    recognised = [group.listed for group in snapshot.groups if group.listed.provider]
    inferred = len(snapshot.groups) - len(recognised)
    return 0 < inferred < len(inferred_groups(snapshot.cluster, recognised, coming, plugins.spot_labels()))


def _groups_beside_capture(dump: Dump, plugins: Plugins) -> list[str]:
    captures = {obj.source for obj in dump.of_kind("Capture")}
    objects = (obj for kind in dump.for_plugins() for obj in dump.of_kind(kind))
    others = Dump(obj for obj in objects if obj.source not in captures or not obj.built_in)
    return sorted(group.name for group in plugins.groups_from_objects(others.for_plugins()))


def _refuse_unless_an_empty_list(dump: Dump, paths: Sequence[str]) -> None:
    if dump.listed_kinds and not dump.kinds:
        return
    found = f"only {', '.join(dump.kinds)}" if dump.kinds else "no objects"
    fix = f"Dump the cluster with `{DUMP_COMMAND}`"
    if not set(dump.kinds).isdisjoint(WORKLOAD_KINDS):
        fix = "To see what manifests would cost, give them to --add, and a cluster's dump to -f."
    raise InputError(f"{', '.join(map(source_name, paths))}: holds {found}, and no nodes, pods or node groups. {fix}")
