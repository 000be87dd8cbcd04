"""`trimtab run`: connect, wait for the caches and the lease, and scale until told to stop."""

import asyncio
import signal
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress

import structlog

from trimtab import __version__
from trimtab.cli import rightsizing
from trimtab.cli.connect import Connections, lease_settings
from trimtab.cli.options import Options
from trimtab.cli.outputs import Outputs
from trimtab.cli.reloading import ConfigReloader
from trimtab.control.log import LogObserver
from trimtab.control.loop import Controller
from trimtab.control.runtime import ThreadRuntime
from trimtab.kube.cache import Cache
from trimtab.kube.lease import Lease, UnelectedLease
from trimtab.kube.live import LiveCluster
from trimtab.plugin.describe import describe

log = structlog.get_logger()

FLAGS = rightsizing.FLAGS

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# How long a kind may fail to list at start-up before the process exits, so that the failure shows as a crash.
_SYNC_PATIENCE = 60


def main(options: Options) -> int:
    options.provider.check(options.provider_config)
    options.plugins.expanders(options.settings.expander)
    lease_settings(options)
    rightsizing.configure(options)
    if options["check"]:
        print("The flags and the config are valid.", file=sys.stderr)
        return 0
    # Until the loop runs there is nothing to undo, so a signal may simply interrupt whatever is being waited for.
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    with suppress(KeyboardInterrupt), ExitStack() as stack:
        asyncio.run(_until_signalled(_start(options, stack)))
    log.info("Stopped")
    return 0


def _start(options: Options, stack: ExitStack) -> Controller:
    """Returns once this process may act. Closing `stack` stops all that it started."""
    dry_run = options["dry-run"]
    connections = stack.enter_context(closing(Connections(options, read_only=dry_run)))
    client = connections.workload
    log.info("Starting", version=__version__, server=client.server, provider=options.provider.name, dry_run=dry_run)
    config = stack.enter_context(ConfigReloader(options))
    election = Lease if options["leader-elect"] and not dry_run else UnelectedLease
    # Each user of the client has a rate limit of its own, so that no burst can delay a renewal.
    lease = election(client.guarded(lambda: None), lease_settings(options))
    stack.callback(lease.release)
    outputs = stack.enter_context(Outputs(options, config))

    def guard() -> str | None:
        if dry_run:
            return "this is a dry run"
        return None if lease.held() else "this process does not hold the lease"

    # A standby keeps its caches warm, and nobody takes the lease who could not use it.
    cache = Cache(client, options.settings.namespace)
    listeners: list[Callable[[], None]] = []
    provider = connections.provider(guard, changed=lambda: _tell(listeners))
    cache.wait_until_synced(_SYNC_PATIENCE)
    lease.acquire()

    observers = [LogObserver(), *outputs.lead(client.guarded(guard))]
    if sizing := rightsizing.configure(options):
        rightsizer = rightsizing.start(sizing, client.guarded(guard), lease, dry_run=dry_run)
        stack.callback(rightsizer.stop)
        observers.append(rightsizer)
    controller = Controller(
        cluster=LiveCluster(client.guarded(guard), cache),
        provider=provider,
        describe=lambda group: describe(group, options.plugins, config.settings()),
        lease=lease,
        runtime=ThreadRuntime(),
        settings=config.settings,
        expanders=options.plugins.expanders(options.settings.expander),
        observers=observers,
        dry_run=dry_run,
    )
    listeners.append(controller.provider_changed)
    return controller


async def _until_signalled(controller: Controller) -> None:
    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, controller.stop)
    await controller.run()


def _tell(listeners: list[Callable[[], None]]) -> None:
    for listener in listeners:
        listener()
