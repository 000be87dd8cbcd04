"""What `plan` and `explain` share: one decision on their inputs, and a page to show it on."""

import os
import shutil
import sys

from msgspec.structs import replace

from trimtab.cli import inputs
from trimtab.cli.progress import progress
from trimtab.config.flag import PATH, FlagSpec
from trimtab.config.flags import NAME
from trimtab.config.options import Options
from trimtab.config.unmatched_globs import unmatched_globs
from trimtab.inputs.files.sources import STDIN
from trimtab.inputs.manifests.reading import read_manifests
from trimtab.inputs.manifests.what_if import KINDS_CONSULTED, apply_manifests
from trimtab.model.errors import InputError
from trimtab.planning.decide import decide
from trimtab.report.page import Page
from trimtab.report.plan.findings import Addition, Findings

FLAGS = (
    *inputs.FLAGS,
    FlagSpec("add", "Manifests to plan for as if they were applied: a file, a folder, or -.", PATH, repeats=True),
    FlagSpec("add-namespace", "The namespace of the objects in --add that name none.", NAME, "default"),
)
_WIDEST_PAGE = 140
# For a file, a pager or the log of a pull-request check.
_PIPED_WIDTH = 120


def findings_for(options: Options) -> Findings:
    if STDIN in options["add"] and STDIN in options["filename"]:
        raise InputError("-f and --add cannot both read standard input. Put one of them in a file.")
    settings = options.settings
    expanders = options.plugins.expanders(settings.expander)
    manifests = read_manifests(options["add"], options["add-namespace"]) if options["add"] else None
    coming = [workload.shape for workload in manifests.workloads] if manifests else []
    seen = inputs.observe(options, keep=KINDS_CONSULTED if manifests else (), coming=coming)
    snapshot, addition = seen.snapshot, None
    snapshot = replace(snapshot, assumptions=(*unmatched_globs(settings, snapshot.groups), *snapshot.assumptions))
    with progress("Planning"):
        if manifests:
            applied = apply_manifests(snapshot.cluster, seen.kept, manifests)
            addition = Addition(pods=applied.pods, baseline=decide(snapshot, settings, seen.now, expanders))
            snapshot = replace(
                snapshot, cluster=applied.cluster, assumptions=applied.assumptions + snapshot.assumptions
            )
        return Findings(decide(snapshot, settings, seen.now, expanders), snapshot, settings, addition)


def terminal_page() -> Page:
    plain = not sys.stdout.isatty() or os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return Page(width=min(shutil.get_terminal_size((_PIPED_WIDTH, 0)).columns, _WIDEST_PAGE), colour=not plain)
