"""The snapshot that a command works on: from the files of `-f`, or else from the live cluster."""

import time
from collections.abc import Sequence
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from trimtab.cli.options import Options, provider_sections
from trimtab.cli.progress import progress
from trimtab.config.flag import PATH, TIME, FlagSpec
from trimtab.config.flags import CLUSTER
from trimtab.inputs.dumps.capture import capture_in, captured_snapshot
from trimtab.inputs.dumps.dump import Dump
from trimtab.inputs.dumps.gaps import DUMP_COMMAND, PODS_LEFT_OUT, gaps, pods_were_left_out
from trimtab.inputs.dumps.inferred_groups import inferred_groups
from trimtab.inputs.dumps.markets import with_markets
from trimtab.inputs.files.objects import FileObject
from trimtab.inputs.files.sources import source_name
from trimtab.inputs.manifests.workloads import WORKLOAD_KINDS
from trimtab.model.cluster.pods import PodShape
from trimtab.model.errors import InputError
from trimtab.model.snapshot import History, Snapshot
from trimtab.model.wording import some_of
from trimtab.plugin.describe import describe

log = structlog.get_logger()

FLAGS = (
    FlagSpec(
        "filename", "A dump or capture: a file, a folder, or - for standard input.", PATH, short="f", repeats=True
    ),
    FlagSpec("now", "Decide as if at this time. The default is the present, or when a capture was made.", TIME),
)
_UNSPLIT = (
    "the manifests select on labels that differ within a capture's inferred groups, so their pods may find no group: "
    "give -f the dump instead"
)


@dataclass(frozen=True)
class Observation:
    snapshot: Snapshot
    now: float
    # The objects of the kinds that `observe` was asked to keep.
    kept: Sequence[FileObject] = ()


def observe(options: Options, *, keep: Sequence[tuple[str, str]] = (), coming: Sequence[PodShape] = ()) -> Observation:
    """`keep` has the API versions and kinds of objects that say more than a snapshot. `coming` are pods to be added.

    Raises InputError, or for a live cluster KubeError or ProviderError.
    """
    if options["filename"]:
        with progress("Reading the files"):
            dump = Dump.read(options["filename"])
            seen = observe_dump(dump, options, coming)
            # Copied, so that the files can be let go of.
            kept = [replace(obj, raw=obj.raw.copy()) for _, kind in keep for obj in dump.built_in(kind)]
            return Observation(seen.snapshot, seen.now, kept)
    # Imported here because the Kubernetes client takes longer to load than a small dump takes to plan.
    from trimtab.cli.connect import connected
    from trimtab.cli.live_history import with_live_history

    with progress("Reading the cluster"), connected(options) as live:
        seen = observed(with_live_history(live.snapshot(coming), live.client, options), options)
        return Observation(seen.snapshot, seen.now, [obj for each in keep for obj in live.objects(*each)])


def observe_dump(dump: Dump, options: Options, coming: Sequence[PodShape] = ()) -> Observation:
    if idle := _live_flags_set(options):
        log.warning(f"With -f, groups and their bounds come from the files alone. No effect: {', '.join(idle)}")
    if record := capture_in(dump):
        if options.settings.discounts or options.settings.vm_memory_overhead is not None:
            log.warning("A capture has the sizes and prices that it was made with: discounts and overhead are ignored")
        if others := _groups_beside_capture(dump, options):
            log.warning(f"A capture has only the groups that it was made with. To use {some_of(others)}, give a dump")
        snapshot = captured_snapshot(record, dump)
        if coming and _would_split_groups(snapshot, coming, options):
            snapshot = replace(snapshot, assumptions=(_UNSPLIT, *snapshot.assumptions))
        return observed(snapshot, options, record.captured_at)
    cluster = dump.cluster()
    groups = options.plugins.groups_from_objects(dump.for_plugins())
    spot_labels = options.plugins.spot_labels()
    groups = with_markets([*groups, *inferred_groups(cluster, groups, coming, spot_labels)], cluster, spot_labels)
    if not (groups or cluster.nodes or dump.of_kind("Pod")):
        _refuse_unless_an_empty_list(dump, options["filename"])
    pods_left_out = pods_were_left_out(dump)
    snapshot = Snapshot(
        cluster=cluster,
        groups=tuple(describe(group, options.plugins, options.settings) for group in groups),
        history=History(removals_stopped=PODS_LEFT_OUT if pods_left_out else None),
        assumptions=tuple(gaps(cluster, pods_left_out=pods_left_out)),
    )
    return observed(snapshot, options)


def observed(snapshot: Snapshot, options: Options, taken_at: float | None = None) -> Observation:
    """One decision cannot wait for the scheduler's verdict, so every pod that it could place counts as pending."""
    unbound = {
        key: pod if pod.gated else replace(pod, unschedulable=True) for key, pod in snapshot.cluster.unbound.items()
    }
    now = next(moment for moment in (options["now"], taken_at, int(time.time())) if moment is not None)
    return Observation(replace(snapshot, cluster=replace(snapshot.cluster, unbound=unbound)), now)


def _live_flags_set(options: Options) -> list[str]:
    flags = (flag for section in (CLUSTER, *provider_sections(options.plugins)) for flag in section.flags)
    # These pick the priority expander's ConfigMap, and this cluster's groups, in files too.
    used = ("namespace", "cluster-name")
    return [f"--{flag.name}" for flag in flags if flag.name not in used and options[flag.name] != flag.unset]


def _would_split_groups(snapshot: Snapshot, coming: Sequence[PodShape], options: Options) -> bool:
    recognised = [group.listed for group in snapshot.groups if group.listed.provider]
    inferred = len(snapshot.groups) - len(recognised)
    return 0 < inferred < len(inferred_groups(snapshot.cluster, recognised, coming, options.plugins.spot_labels()))


def _groups_beside_capture(dump: Dump, options: Options) -> list[str]:
    captures = {obj.source for obj in dump.of_kind("Capture")}
    objects = (obj for kind in dump.for_plugins() for obj in dump.of_kind(kind))
    others = Dump(obj for obj in objects if obj.source not in captures or not obj.built_in)
    return sorted(group.name for group in options.plugins.groups_from_objects(others.for_plugins()))


def _refuse_unless_an_empty_list(dump: Dump, paths: tuple[str, ...]) -> None:
    if dump.listed_kinds and not dump.kinds:
        return
    found = f"only {', '.join(dump.kinds)}" if dump.kinds else "no objects"
    fix = f"Dump the cluster with `{DUMP_COMMAND}`"
    if not set(dump.kinds).isdisjoint(WORKLOAD_KINDS):
        fix = "To see what manifests would cost, give them to --add, and a cluster's dump to -f."
    raise InputError(f"{', '.join(map(source_name, paths))}: holds {found}, and no nodes, pods or node groups. {fix}")
