"""A live cluster, for the commands that only look at it."""

import dataclasses
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import cached_property
from typing import TypeVar

import structlog
from msgspec.structs import replace

from trimtab.config.options import Options
from trimtab.control.connections import Connections
from trimtab.control.context import why_paused
from trimtab.control.state.group_cache import NO_GROUPS
from trimtab.control.state.misses import minding_misses
from trimtab.control.state.store import read_state
from trimtab.control.state.stored_nodes import read_nodes
from trimtab.inputs.dumps.dump import Dump
from trimtab.inputs.files.objects import FileObject, listed_object
from trimtab.inputs.observation import recognised_groups
from trimtab.kube.api.lease import LeaseSettings
from trimtab.kube.api.resources import GUARD_KINDS, REQUIRED_KINDS, ApiResource, api_resources, switched_off
from trimtab.kube.informers.cache import Cache
from trimtab.model.cluster.pods import PodShape
from trimtab.model.cluster.view import Cluster
from trimtab.model.errors import KubeError, ProviderError
from trimtab.model.groups import Group, NodeGroup
from trimtab.model.snapshot import History, Snapshot
from trimtab.plugin.describe import describe
from trimtab.plugin.guards import blamed_on, in_background
from trimtab.plugin.offers import asking, with_offers
from trimtab.plugin.provider import Provider

log = structlog.get_logger()

T = TypeVar("T")

_PROVIDER_SECONDS = 120


class ClusterReader:
    def __init__(self, options: Options, connections: Connections) -> None:
        self._options = options
        self._connections = connections
        self.client = connections.workload

    def snapshot(self, coming: Sequence[PodShape] = ()) -> Snapshot:
        """`coming` are pods to be added."""
        settings = self._options.settings
        cache = Cache(self.client, settings.namespace, without=switched_off(settings))
        cache.wait_until_synced()
        groups = self._groups(cache.view(), coming)
        return Snapshot(groups=groups, cluster=cache.view(), history=History(removals_stopped=cache.blind_spot()))

    def dump(self) -> tuple[Dump, Snapshot]:
        """As `snapshot`, but the objects are kept as JSON too, which takes many times the memory."""
        objects: list[FileObject] = []
        listed_kinds = set()
        for resource in api_resources(self._options.settings.namespace, switched_off(self._options.settings)):
            try:
                objects += self._listed(resource)
                listed_kinds.add(resource.kind)
            except KubeError as error:
                if not (error.status in (403, 404) or resource.feature) or resource.kind in REQUIRED_KINDS:
                    raise
        dump = Dump(objects, listed_kinds)
        blind = next((f"{kind}s could not be read" for kind in GUARD_KINDS if kind not in listed_kinds), None)
        cluster = dump.cluster()
        return dump, Snapshot(cluster=cluster, groups=self._groups(cluster), history=History(removals_stopped=blind))

    def objects(self, api_version: str, kind: str) -> list[FileObject]:
        """Those of one kind. None, with a warning, if the user may not list them."""
        try:
            return self._listed(ApiResource(kind, api_version, f"{kind.lower()}s"))
        except KubeError as error:
            if error.status != 403:
                raise
            log.warning(f"Going on without {kind}s: {error}")
            return []

    def with_history(self, snapshot: Snapshot) -> Snapshot:
        """Adds what a running controller has left on its Lease, so that a live plan agrees with it."""
        namespace, name = self._options.settings.namespace, self._options["leader-elect-resource-name"]
        try:
            lease = self.client.get(LeaseSettings(namespace=namespace, name=name).path)
        except KubeError as error:
            if error.status == 404:
                return snapshot
            if error.status != 403:
                raise
            assumed = f"reading the Lease {namespace}/{name} is forbidden: assumed no pause, backoff or recent removal"
            return replace(snapshot, assumptions=(*snapshot.assumptions, assumed))
        annotations = lease["metadata"].get("annotations") or {}
        state = read_state(annotations)
        history = History(
            backoffs=state.backoffs,
            learned_sizes=state.learned_sizes,
            learned_nodes=read_nodes(annotations),
            disruptions=tuple(state.disruptions),
            reclaims=tuple(state.reclaims),
            joined_groups=state.joined_groups,
            requests=state.requests,
            attempts=state.attempts,
            surge_denied=state.surge_denied,
            removals_stopped=why_paused(annotations) or snapshot.history.removals_stopped,
        )
        groups = tuple(
            dataclasses.replace(group, listed=minding_misses(group.listed, state.missed_removals, time.time()))
            for group in snapshot.groups
        )
        return replace(snapshot, groups=groups, history=history)

    def with_offers(self, snapshot: Snapshot) -> Snapshot:
        """Adds the groups that could be made: as the provider says, if there is one."""
        options = self._options
        if not options["cloud-provider"]:
            return with_offers(snapshot, options.plugins, options.settings)
        ask = asking(self._provider)
        return self._in_time(lambda: with_offers(snapshot, options.plugins, options.settings, ask))

    def _listed(self, resource: ApiResource) -> list[FileObject]:
        items = self.client.items(resource.path(), resource.params)
        kind = resource.kind.partition(".")[0]
        return [listed_object("the cluster", resource.api_version, kind, raw) for raw in items]

    def _groups(self, cluster: Cluster, coming: Sequence[PodShape] = ()) -> tuple[Group, ...]:
        plugins = self._options.plugins
        if self._options["cloud-provider"]:
            listed = self._from_provider()
        else:
            listed = recognised_groups(Dump(self._listed(ApiResource("Node", "v1", "nodes"))), cluster, plugins, coming)
        return tuple(describe(group, plugins, self._options.settings) for group in listed)

    def _from_provider(self) -> Sequence[NodeGroup]:
        listed = self._in_time(lambda: self._provider.groups())
        if not listed:
            log.warning("Going on without groups", why=NO_GROUPS)
        return listed

    @cached_property
    def _provider(self) -> Provider:
        return self._connections.provider(lambda: "this command only reads")

    def _in_time(self, question: Callable[[], T]) -> T:
        name = self._options.provider.name

        def ask() -> T:
            with blamed_on(name):
                return question()

        try:
            return in_background(ask).result(_PROVIDER_SECONDS)
        except TimeoutError:
            raise ProviderError(f"the provider {name} listed no groups within {_PROVIDER_SECONDS} s") from None


@contextmanager
def connected(options: Options) -> Iterator[ClusterReader]:
    with closing(Connections(options, read_only=True)) as connections:
        yield ClusterReader(options, connections)
