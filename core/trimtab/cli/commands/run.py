"""`trimtab run`: scale until told to stop."""

import signal
import sys
from contextlib import nullcontext, suppress
from functools import partial

import structlog

from trimtab.cli import rightsizing
from trimtab.config.options import Options
from trimtab.control.connections import lease_settings
from trimtab.control.running import run

log = structlog.get_logger()

FLAGS = rightsizing.FLAGS


def main(options: Options) -> int:
    options.provider.check(options.provider_config)
    options.plugins.expanders(options.settings.expander)
    lease_settings(options)
    sizing = rightsizing.configure(options)
    if options["check"]:
        print("The flags and the config are valid.", file=sys.stderr)
        return 0
    # Until the loop runs there is nothing to undo, so a signal may simply interrupt whatever is being waited for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt):
        if sizing:
            from trimtab.cli.webhook import webhook_process
            from trimtab.rightsizing.controllers.service import Rightsizer

            # A standby serves it too.
            with webhook_process(sizing.webhook) if sizing.webhook else nullcontext():
                run(options, sizing.decoders(), partial(Rightsizer, sizing, dry_run=options["dry-run"]))
        else:
            run(options, {}, None)
    log.info("Stopped")
    return 0
