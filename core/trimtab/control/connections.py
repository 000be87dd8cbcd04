"""From flags to a live cluster and its provider."""

import hashlib
import os
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import structlog

from trimtab.config.options import Options
from trimtab.kube.api.client import Client, WriteGuard, connect
from trimtab.kube.api.lease import LeaseSettings
from trimtab.model.errors import InputError, KubeError, ProviderError
from trimtab.model.times import format_duration
from trimtab.plugin.guards import blamed_on, intercepted
from trimtab.plugin.provider import NoticeQueue, Provider, ProviderContext

log = structlog.get_logger()


class Connections:
    """One client for each kubeconfig, shared by the core and the provider."""

    def __init__(self, options: Options, *, read_only: bool) -> None:
        self._options = options
        self._read_only = read_only
        # The provider, once it has connected, if it has a queue.
        self.queue: NoticeQueue | None = None
        self._clients: dict[str | None, Client] = {}
        # A process that deletes machines must be told which cluster. Whatever kubectl last pointed at will not do.
        self._kubeconfig = options["kubeconfig"] or (_kubectl_config() if read_only else "")
        self.workload = self._open(self._kubeconfig or None)

    def provider(self, guard: WriteGuard, changed: Callable[[], None] = lambda: None) -> Provider:
        """Connect the provider. None of its writes, to a cloud or to a cluster, gets past `guard`."""
        factory = self._options.provider
        config = replace(self._options.provider_config, kubeconfig=self._kubeconfig, installation=self._installation())
        context = ProviderContext(
            config=config, kubernetes=lambda path: self._open(path).guarded(guard), changed=changed
        )

        def refuse_if_guarded(*_: object) -> None:
            if reason := guard():
                raise ProviderError(f"the provider was not called, because {reason}")

        with blamed_on(factory.name):
            factory.check(config)
            provider = factory.connect(context)
        self.queue = provider if isinstance(provider, NoticeQueue) else None
        return intercepted(provider, refuse_if_guarded)

    def close(self) -> None:
        for client in self._clients.values():
            client.close()

    def _installation(self) -> str:
        """A digest of the cluster's identity and the Lease's name. Made groups store it, so it must not change."""
        options = self._options
        try:
            found = self.workload.get("/api/v1/namespaces", {"fieldSelector": "metadata.name=kube-system"})["items"]
        except KubeError as error:
            if error.status not in (403, 404):
                raise
            found = []
        if not found:
            if options.settings.provisioning:
                log.warning("Namespaces cannot be listed, so made groups are recognised only while their sources are")
            return ""
        parts = found[0]["metadata"]["uid"], options.settings.namespace, options["leader-elect-resource-name"]
        return hashlib.sha256("/".join(parts).encode()).hexdigest()[:16]

    def _open(self, kubeconfig: str | None) -> Client:
        if kubeconfig not in self._clients:
            self._clients[kubeconfig] = connect(kubeconfig, read_only=self._read_only)
        return self._clients[kubeconfig]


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
