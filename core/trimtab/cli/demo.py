"""`trimtab demo`: a day of load on a made-up cluster, through the real loop."""

from trimtab.cli import comparing
from trimtab.cli.options import Options
from trimtab.report.simulation import Comparison
from trimtab.simulation.demo import DAY, STORY, shop
from trimtab.simulation.world import EPOCH

FLAGS = comparing.FLAGS
# Cluster Autoscaler's defaults, and then trimtab at its thriftiest.
_CONTRAST = ("--expander=least-waste --steer=false", "--consolidate")


def main(options: Options) -> int:
    # The loop wakes for pending pods by itself, and a day of idle scans at the usual rate is most of the running time.
    if "scan-interval" not in options.given:
        options = options.variant("--scan-interval=1m")
    flags = ("", *options["compare"]) if options["compare"] else _CONTRAST
    runs = comparing.runs(comparing.variants(options, flags), shop(options.settings), DAY, EPOCH)
    comparing.show(Comparison(title="A day on a made-up cluster", introduction=STORY, runs=runs), options)
    return 0
