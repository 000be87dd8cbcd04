"""What `simulate` and `demo` share: one run for each set of flags, and a report on them all."""

from collections.abc import Sequence

from trimtab.cli.deciding import terminal_page
from trimtab.cli.progress import progress
from trimtab.config.flag import COUNT, FLAG_WORDS, FlagSpec, one_of
from trimtab.config.options import Options
from trimtab.model.errors import InputError
from trimtab.model.snapshot import Snapshot
from trimtab.plugin.manager import Plugins
from trimtab.report.simulation.comparison import Comparison, Run, letter
from trimtab.report.simulation.html import simulation_html
from trimtab.report.simulation.json import simulation_json
from trimtab.report.simulation.text import simulation_text
from trimtab.simulation.replay import replay
from trimtab.simulation.timeline import Timeline

FLAGS = (
    FlagSpec(
        "compare", "Run again with these flags on top, as in --compare='--consolidate'.", FLAG_WORDS, repeats=True
    ),
    FlagSpec("seed", "Decides boot times and the scheduler's ties. The same seed gives the same result.", COUNT, 0),
    FlagSpec("output", "The format.", one_of("text", "json", "html"), "text", short="o"),
)
# As many as the plots have colours for.
_MOST_RUNS = 6


def variants(options: Options, flags: Sequence[str]) -> list[tuple[str, Options]]:
    """Checks them all, so that a mistake in the last does not wait for the others to run."""
    if len(flags) > _MOST_RUNS:
        raise InputError(f"--compare: that makes {len(flags)} runs, and a report holds {_MOST_RUNS}. Leave some out.")
    labelled = [(typed or "the flags as given", options.variant(typed)) for typed in flags]
    for _, variant in labelled:
        variant.plugins.expanders(variant.settings.expander)
    return labelled


def runs(
    labelled: Sequence[tuple[str, Options]], snapshot: Snapshot, timeline: Timeline, start: float, plugins: Plugins
) -> list[Run]:
    """`plugins` have the catalogs whose types groups can be made of."""
    finished = []
    for position, (label, options) in enumerate(labelled):
        settings, seed = options.settings, options["seed"]
        expanders = options.plugins.expanders(settings.expander)
        with progress(f"Simulating {letter(position)}, run {position + 1} of {len(labelled)}"):
            outcome = replay(snapshot, timeline, settings, expanders, start=start, seed=seed, plugins=plugins)
        finished.append(Run(label, outcome))
    return finished


def show(comparison: Comparison, options: Options) -> None:
    match options["output"]:
        case "json":
            print(simulation_json(comparison))
        case "html":
            print(simulation_html(comparison))
        case _:
            print(simulation_text(comparison, terminal_page()))
