"""From flags to a live cluster and its provider."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

import structlog

from trimtab.cli.options import Options
from trimtab.control.state.group_cache import NO_GROUPS
from trimtab.inputs.dumps.dump import Dump
from trimtab.inputs.dumps.inferred_groups import inferred_groups
from trimtab.inputs.dumps.markets import with_markets
from trimtab.inputs.files.objects import FileObject, listed_object
from trimtab.kube.api.client import Client, WriteGuard, connect
from trimtab.kube.api.lease import LeaseSettings
from trimtab.kube.informers.cache import Cache
from trimtab.model.cluster.pods import PodShape
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import InputError, KubeError, ProviderError, TrimtabError
from trimtab.model.groups import Group, NodeGroup
from trimtab.model.snapshot import History, Snapshot
from trimtab.model.times import format_duration
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import PluginError
from trimtab.plugin.provider import Provider, ProviderContext

_PROVIDER_SECONDS = 120


class Connections:
    """One client for each kubeconfig, shared by the core and the provider."""

    def __init__(self, options: Options, *, read_only: bool) -> None:
        self._options = options
        self._read_only = read_only
        self._clients: dict[str | None, Client] = {}
        # A process that deletes machines must be told which cluster. Whatever kubectl last pointed at will not do.
        self._kubeconfig = options["kubeconfig"] or (_kubectl_config() if read_only else "")
        self.workload = self._open(self._kubeconfig or None)

    def provider(self, guard: WriteGuard, changed: Callable[[], None] = lambda: None) -> Provider:
        """Connect the provider. None of its writes, to a cloud or to a cluster, gets past `guard`."""
        factory = self._options.provider
        config = replace(self._options.provider_config, kubeconfig=self._kubeconfig)
        context = ProviderContext(
            config=config, kubernetes=lambda path: self._open(path).guarded(guard), changed=changed
        )
        with _blamed_on(factory.name):
            factory.check(config)
            return _GuardedProvider(factory.connect(context), guard)

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _open(self, kubeconfig: str | None) -> Client:
        if kubeconfig not in self._clients:
            self._clients[kubeconfig] = connect(kubeconfig, read_only=self._read_only)
        return self._clients[kubeconfig]


class _GuardedProvider:
    def __init__(self, provider: Provider, guard: WriteGuard) -> None:
        self._provider = provider
        self._guard = guard

    def groups(self) -> Sequence[NodeGroup]:
        return self._provider.groups()

    def grow(self, group: NodeGroup, by: int) -> None:
        self._writable().grow(group, by)

    def remove(self, group: NodeGroup, instance_id: str) -> None:
        self._writable().remove(group, instance_id)

    def give_up(self, group: NodeGroup, count: int) -> None:
        self._writable().give_up(group, count)

    def _writable(self) -> Provider:
        if reason := self._guard():
            raise ProviderError(f"the provider was not called, because {reason}")
        return self._provider


class Reading:
    """A live cluster, for commands that only look."""

    def __init__(self, options: Options, connections: Connections) -> None:
        self._options = options
        self._plugins = options.plugins
        self._connections = connections
        self.client = connections.workload

    def snapshot(self, coming: Sequence[PodShape] = ()) -> Snapshot:
        cache = Cache(self.client, self._options.settings.namespace)
        cache.wait_until_synced()
        groups = self.groups(cache.view(), coming)
        return Snapshot(groups=groups, cluster=cache.view(), history=History(removals_stopped=cache.blind_spot()))

    def groups(self, cluster: Cluster, coming: Sequence[PodShape] = ()) -> tuple[Group, ...]:
        listed = self._from_provider() if self._options["cloud-provider"] else self._from_nodes(cluster, coming)
        return tuple(describe(group, self._plugins, self._options.settings) for group in listed)

    def objects(self, api_version: str, kind: str) -> list[FileObject]:
        """Those of one kind. None, with a warning, if the user may not list them."""
        try:
            items = self.client.items(f"/{'api' if api_version == 'v1' else 'apis'}/{api_version}/{kind.lower()}s")
            return [listed_object("the cluster", api_version, kind, raw) for raw in items]
        except KubeError as error:
            if error.status != 403:
                raise
            structlog.get_logger().warning(f"Going on without {kind}s: {error}")
            return []

    def _from_provider(self) -> Sequence[NodeGroup]:
        name = self._options.provider.name
        answer: Future[Sequence[NodeGroup]] = Future()

        def ask() -> None:
            try:
                with _blamed_on(name):
                    answer.set_result(self._connections.provider(lambda: "this command only reads").groups())
            except TrimtabError as error:
                answer.set_exception(error)

        # Not an executor, whose threads would keep the process from ending if the provider hangs.
        threading.Thread(target=ask, name="provider", daemon=True).start()
        try:
            listed = answer.result(_PROVIDER_SECONDS)
        except TimeoutError:
            raise ProviderError(f"the provider {name} listed no groups within {_PROVIDER_SECONDS} s") from None
        if not listed:
            structlog.get_logger().warning("Going on without groups", why=NO_GROUPS)
        return listed

    def _from_nodes(self, cluster: Cluster, coming: Sequence[PodShape]) -> Sequence[NodeGroup]:
        """With no provider to ask, groups are recognised as they are in files."""
        dump = Dump(listed_object("the cluster", "v1", "Node", raw) for raw in self.client.items("/api/v1/nodes"))
        recognised = self._plugins.groups_from_objects(dump.for_plugins())
        spot_labels = self._plugins.spot_labels()
        groups = [*recognised, *inferred_groups(cluster, recognised, coming, spot_labels)]
        return with_markets(groups, cluster, spot_labels)


@contextmanager
def connected(options: Options) -> Iterator[Reading]:
    connections = Connections(options, read_only=True)
    try:
        yield Reading(options, connections)
    finally:
        connections.close()


def lease_settings(options: Options) -> LeaseSettings:
    """Raises InputError for timings under which two processes could both believe that they lead."""
    lease = LeaseSettings(
        namespace=options.settings.namespace,
        name=options["leader-elect-resource-name"],
        duration=options["leader-elect-lease-duration"],
        renew_deadline=options["leader-elect-renew-deadline"],
        retry_period=options["leader-elect-retry-period"],
    )
    if not lease.duration > lease.renew_deadline > lease.retry_period:
        raise InputError(
            f"--leader-elect-lease-duration ({format_duration(lease.duration)}) must be longer than "
            f"--leader-elect-renew-deadline ({format_duration(lease.renew_deadline)}), and that longer than "
            f"--leader-elect-retry-period ({format_duration(lease.retry_period)})."
        )
    return lease


def _kubectl_config() -> str:
    """The kubeconfig that kubectl would use, if there is one."""
    usual = Path.home() / ".kube" / "config"
    return os.environ.get("KUBECONFIG") or (str(usual) if usual.is_file() else "")


@contextmanager
def _blamed_on(provider: str) -> Iterator[None]:
    try:
        yield
    except TrimtabError:
        raise
    except Exception as error:
        raise PluginError(f"the provider {provider} failed: {error!r}") from error
