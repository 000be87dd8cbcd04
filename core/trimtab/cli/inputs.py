"""The snapshot that a command works on: from the files of `-f`, or else from the live cluster."""

import time
from dataclasses import dataclass

import structlog
from msgspec.structs import replace

from trimtab.cli.flag import PATH, TIME, Flag
from trimtab.cli.options import Options
from trimtab.cli.progress import progress
from trimtab.kube.capture import capture_in, captured_snapshot
from trimtab.kube.dump import Dump
from trimtab.kube.gaps import DUMP_COMMAND, PODS_LEFT_OUT, gaps, pods_were_left_out
from trimtab.kube.inferred_groups import inferred_groups
from trimtab.kube.manifests import WORKLOAD_KINDS
from trimtab.kube.sources import source_name
from trimtab.model.errors import InputError
from trimtab.model.snapshot import History, Snapshot
from trimtab.plugin.describe import describe

log = structlog.get_logger()

FLAGS = (
    Flag("filename", "A dump or capture: a file, a folder, or - for standard input.", PATH, short="f", repeats=True),
    Flag("now", "Decide as if at this time. The default is the present, or when a capture was made.", TIME),
)


@dataclass(frozen=True)
class Observation:
    snapshot: Snapshot
    now: float


def load_snapshot(options: Options) -> Snapshot:
    return observe(options).snapshot


def observe(options: Options) -> Observation:
    """Raises InputError, or for a live cluster KubeError or ProviderError."""
    if options["filename"]:
        with progress("Reading the files"):
            return observe_dump(Dump.read(options["filename"]), options)
    # Imported here because the Kubernetes client takes longer to load than a small dump takes to plan.
    from trimtab.cli.connect import connected
    from trimtab.cli.live_history import with_live_history

    with progress("Reading the cluster"), connected(options) as live:
        return observed(with_live_history(live.snapshot(), live.client, options), options)


def observe_dump(dump: Dump, options: Options) -> Observation:
    if record := capture_in(dump):
        if options.settings.discounts or options.settings.vm_memory_overhead is not None:
            log.warning("A capture has the sizes and prices that it was made with: discounts and overhead are ignored")
        return observed(captured_snapshot(record, dump), options, record.captured_at)
    cluster = dump.cluster()
    groups = options.plugins.groups_from_objects(dump.for_plugins())
    groups += inferred_groups(cluster.nodes.values(), groups)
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


def _refuse_unless_an_empty_list(dump: Dump, paths: tuple[str, ...]) -> None:
    if dump.listed_kinds and not dump.kinds:
        return
    found = f"only {', '.join(dump.kinds)}" if dump.kinds else "no objects"
    fix = f"Dump the cluster with `{DUMP_COMMAND}`"
    if not set(dump.kinds).isdisjoint(WORKLOAD_KINDS):
        fix = "To see what manifests would cost, give them to --add, and a cluster's dump to -f."
    raise InputError(f"{', '.join(map(source_name, paths))}: holds {found}, and no nodes, pods or node groups. {fix}")
