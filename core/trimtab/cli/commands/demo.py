"""`trimtab demo`: a day of load on a made-up cluster, through the real loop."""

from trimtab.cli import comparing
from trimtab.config.options import Options
from trimtab.report.simulation.comparison import Comparison
from trimtab.simulation.demo import DAY, PLUGINS, STORY, shop
from trimtab.simulation.world import EPOCH

FLAGS = comparing.FLAGS
_CONTRAST: tuple[str, ...] = ("--expander=least-waste --steer=false", "--consolidate --provision")


def main(options: Options) -> int:
    assumptions = ["sizes and prices are made up, and a node is Ready a minute after it is asked for"]
    # The loop wakes for pending pods by itself, and a day of idle scans at the usual rate is most of the running time.
    if "scan-interval" not in options.given:
        options = options.variant("--scan-interval=1m")
        assumptions.append("--scan-interval is 1m, so a sold-out group is noticed later than at the usual 10s")
    flags, story = _CONTRAST, f"{STORY} A has the defaults of `cluster-autoscaler`, trimtab's drop-in mode."
    if options["compare"]:
        flags, story = ("", *options["compare"]), STORY
    runs = comparing.runs(comparing.variants(options, flags), shop(options.settings), DAY, EPOCH, PLUGINS)
    comparison = Comparison(title="A day on a made-up cluster", introduction=story, runs=runs, assumptions=assumptions)
    comparing.show(comparison, options)
    return 0
