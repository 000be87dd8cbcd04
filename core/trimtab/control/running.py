"""Puts the loop on a live cluster: connect, wait for the caches and the lease, and scale until told to stop."""

import asyncio
import signal
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from typing import Protocol

import structlog

from trimtab import __version__
from trimtab.config.options import Options
from trimtab.config.reloading import ConfigReloader
from trimtab.control.connections import Connections, lease_settings
from trimtab.control.loop import Autoscaler
from trimtab.control.outputs.log import LogObserver
from trimtab.control.outputs.serving import Outputs
from trimtab.control.ports import LeasePort, Observer, SizingPort
from trimtab.control.rivals import Rivals
from trimtab.control.runtime import ThreadRuntime
from trimtab.kube.api.client import Client
from trimtab.kube.api.lease import Lease, UnelectedLease
from trimtab.kube.api.resources import switched_off
from trimtab.kube.informers.cache import Cache, Decoders
from trimtab.kube.live import LiveCluster
from trimtab.model.errors import TrimtabError
from trimtab.plugin.describe import describe
from trimtab.plugin.offers import offers_for

log = structlog.get_logger()

_STOP_SIGNALS = (signal.SIGTERM, signal.SIGINT)
# How long a kind may fail to list at start-up before the process exits, so that the failure shows as a crash.
_SYNC_PATIENCE = 60
_RIVAL_SECONDS = 5


class Service(Observer, Protocol):
    """Works beside the loop while this process leads, on the same cache, as right-sizing does."""

    @property
    def sizing(self) -> SizingPort: ...

    def stop(self) -> None: ...


StartService = Callable[[Client, Cache, LeasePort], Service]


def run(options: Options, decoders: Decoders, start_service: StartService | None) -> None:
    """`decoders` are for the service's view of the cache."""
    with ExitStack() as stack:
        asyncio.run(_until_stopped(*_start(options, decoders, start_service, stack)))


def _start(
    options: Options, decoders: Decoders, start_service: StartService | None, stack: ExitStack
) -> tuple[Autoscaler, Rivals | None]:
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

    controller: Autoscaler | None = None

    def provider_changed() -> None:
        if controller:
            controller.provider_changed()

    # A standby keeps its caches warm, and nobody takes the lease who could not use it.
    cache = Cache(client, options.settings.namespace, decoders, switched_off(options.settings))
    cache.wait_until_synced(_SYNC_PATIENCE)
    provider = connections.provider(guard, changed=provider_changed)
    # Cluster Autoscaler makes way for no other, and neither does a process that takes part in no election.
    wary = election is Lease and not options.drop_in
    rivals = Rivals(client.guarded(guard), lease_settings(options), provider.groups) if wary else None
    if rivals:
        rivals.wait_until_none()
    lease.acquire()
    # One may have come while this process was a standby. To wait now would be to hold a Lease that it waits for.
    if rivals and (rival := rivals.find()):
        raise _making_way(rival)

    observers = [LogObserver(), *outputs.lead(client.guarded(guard))]
    if rivals:
        observers.append(rivals)
    service = start_service(client.guarded(guard), cache, lease) if start_service else None
    if service:
        stack.callback(service.stop)
        observers.append(service)
    controller = Autoscaler(
        cluster=LiveCluster(client.guarded(guard), cache),
        provider=provider,
        describe=lambda group: describe(group, options.plugins, config.settings()),
        find_offers=lambda source, ask, settings: offers_for(source, ask, options.plugins, settings),
        lease=lease,
        runtime=ThreadRuntime(),
        settings=config.settings,
        expanders=options.plugins.expanders(options.settings.expander),
        observers=observers,
        sizing=service.sizing if service else None,
        queue=connections.queue,
        dry_run=dry_run,
    )
    return controller, rivals


async def _until_stopped(controller: Autoscaler, rivals: Rivals | None) -> None:
    for number in _STOP_SIGNALS:
        asyncio.get_running_loop().add_signal_handler(number, controller.stop)
    watch = asyncio.create_task(_make_way(controller, rivals)) if rivals else None
    await controller.run()
    if watch and watch.done():
        raise _making_way(watch.result())


async def _make_way(controller: Autoscaler, rivals: Rivals) -> str:
    while True:
        await asyncio.sleep(_RIVAL_SECONDS)
        with suppress(TrimtabError):
            if rival := await ThreadRuntime().call(rivals.find):
                controller.stop()
                return rival


def _making_way(rival: str) -> TrimtabError:
    return TrimtabError(f"stopping, so as not to act beside another autoscaler: {rival}")
