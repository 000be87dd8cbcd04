"""`trimtab capture`: a snapshot that is safe to attach to a bug report."""

import sys

from trimtab.cli import inputs
from trimtab.cli.progress import progress
from trimtab.config.options import Options
from trimtab.inputs.dumps.capture import capture_lines
from trimtab.inputs.dumps.dump import Dump
from trimtab.inputs.observation import Observation, observed

FLAGS = inputs.FLAGS


def main(options: Options) -> int:
    with progress("Capturing"):
        dump, seen = _from_files(options) if options["filename"] else _from_cluster(options)
        # Finished before any of it is written, so that a failure leaves no half of a capture.
        lines = list(capture_lines(seen.snapshot, dump.modelled(), seen.now))
    sys.stdout.buffer.writelines(lines)
    return 0


def _from_files(options: Options) -> tuple[Dump, Observation]:
    dump = Dump.read(options["filename"])
    return dump, inputs.observe_dump(dump, options)


def _from_cluster(options: Options) -> tuple[Dump, Observation]:
    # Imported here because the Kubernetes client is slow to load.
    from trimtab.control.reading import connected

    with connected(options) as live:
        dump, snapshot = live.dump()
        return dump, observed(live.with_history(snapshot), options["now"])
