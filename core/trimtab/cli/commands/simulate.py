"""`trimtab simulate`: a snapshot and a timeline of load, through the real loop on a virtual clock."""

from trimtab.cli import comparing, inputs
from trimtab.config.flag import PATH, FlagSpec
from trimtab.config.options import Options
from trimtab.config.unmatched_globs import unmatched_globs
from trimtab.inputs.files.sources import STDIN
from trimtab.model.errors import InputError
from trimtab.model.wording import counted
from trimtab.report.simulation.comparison import Comparison, elapsed
from trimtab.simulation.populate import starting_point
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
    snapshot, assumed = starting_point(seen, options.settings.cluster_name)
    unmatched = (each for _, variant in variants for each in unmatched_globs(variant.settings, seen.snapshot.groups))
    nodes, groups = counted(len(snapshot.cluster.nodes), "node"), counted(len(snapshot.groups), "group")
    comparison = Comparison(
        title=f"{elapsed(timeline.duration)} on a virtual clock, from {nodes} and {groups}",
        runs=comparing.runs(variants, snapshot, timeline, seen.now, options.plugins),
        assumptions=(*dict.fromkeys(unmatched), *assumed),
    )
    comparing.show(comparison, options)
    return 0
