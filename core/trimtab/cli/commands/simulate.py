"""`trimtab simulate`: a snapshot and a timeline of load, through the real loop on a virtual clock."""

from msgspec.structs import replace

from trimtab.cli import comparing, inputs
from trimtab.config.flag import PATH, FlagSpec
from trimtab.config.options import Options
from trimtab.config.unmatched_globs import unmatched_globs
from trimtab.inputs.dumps.gaps import DUMP_COMMAND, PODS_LEFT_OUT
from trimtab.inputs.dumps.revisions import without_old_revisions
from trimtab.inputs.files.sources import STDIN
from trimtab.model.errors import InputError
from trimtab.model.wording import counted
from trimtab.report.simulation.comparison import Comparison, elapsed
from trimtab.simulation.populate import first_plan
from trimtab.simulation.timeline import Timeline
from trimtab.simulation.timeline_file import read_timeline

FLAGS = (
    *inputs.FLAGS,
    FlagSpec("timeline", "How the load changes. Without one it stays as it is for two hours.", PATH),
    *comparing.FLAGS,
)
_STEADY = Timeline(duration=2 * 3600)


def main(options: Options) -> int:
    if options["timeline"] == STDIN and STDIN in options["filename"]:
        raise InputError("-f and --timeline cannot both read standard input. Put one of them in a file.")
    timeline = read_timeline(options["timeline"]) if options["timeline"] else _STEADY
    variants = comparing.variants(options, ["", *options["compare"]])
    seen = inputs.observe(options, keep=[("apps/v1", "ReplicaSet")])
    snapshot = replace(seen.snapshot, cluster=without_old_revisions(seen.snapshot.cluster, seen.kept))
    unmatched = (each for _, variant in variants for each in unmatched_globs(variant.settings, snapshot.groups))
    plan = first_plan(snapshot, seen.now, options.settings.cluster_name)
    assumptions = (*dict.fromkeys(unmatched), *plan.assumptions)
    # Another cluster's instances would be given nodes in this one.
    snapshot = replace(snapshot, groups=tuple(g for g in snapshot.groups if not plan.groups[g.name].left_alone))
    if (stopped := snapshot.history.removals_stopped) == PODS_LEFT_OUT:
        raise InputError(f"cannot simulate: {stopped}. Dump the cluster with `{DUMP_COMMAND}`")
    if stopped:
        assumptions += (f"the runs remove nodes, though the real cluster would not: {stopped}",)
    nodes, groups = counted(len(snapshot.cluster.nodes), "node"), counted(len(snapshot.groups), "group")
    comparison = Comparison(
        title=f"{elapsed(timeline.duration)} on a virtual clock, from {nodes} and {groups}",
        runs=comparing.runs(variants, snapshot, timeline, seen.now),
        assumptions=assumptions,
    )
    comparing.show(comparison, options)
    return 0
