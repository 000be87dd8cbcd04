"""The node groups, kept current by watches. Reading them makes no request, and only what changed is rebuilt."""

import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace

import structlog
from msgspec import structs

from trimtab.plugin import DeniedError, GoneError, KubeClient, NodeGroup, ProviderError
from trimtab_clusterapi.api import writers
from trimtab_clusterapi.api.client import Management, typed_errors
from trimtab_clusterapi.api.family import Family, families
from trimtab_clusterapi.api.schema import MACHINE, POOL, Infrastructure, Machine, Scalable
from trimtab_clusterapi.api.watched import Watched
from trimtab_clusterapi.discovery import AutoDiscovery
from trimtab_clusterapi.environment import Environment
from trimtab_clusterapi.groups.markets import Markets
from trimtab_clusterapi.groups.node_groups import node_group
from trimtab_clusterapi.groups.workload_cluster import WorkloadCluster
from trimtab_clusterapi.templates.infrastructure import Templates

log = structlog.get_logger()

_POLL_SECONDS = 0.02


class NodeGroupCache:
    """Safe to use from several threads. It never writes, so it also serves `plan` and dry runs."""

    def __init__(
        self,
        management: Management,
        discovery: AutoDiscovery,
        workload: KubeClient,
        environment: Environment,
        on_change: Callable[[], None],
    ) -> None:
        watches = {
            kind: [management.client.watch(management.path(kind, name), on_change) for name in discovery.namespaces]
            for kind in management.kinds
        }
        self._machines = Watched(watches.pop(MACHINE), Machine)
        self._scalables = {kind: Watched(each, Scalable) for kind, each in watches.items()}
        self._templates = Templates(management.client, discovery.namespaces, on_change)
        self._management = management
        self._discovery = discovery
        self._workload = WorkloadCluster(workload, environment.keys)
        self._markets = Markets(workload)
        self._environment = environment
        self._lock = threading.Lock()
        self._outdated = True
        self._families: dict[str, Family] = {}
        self._ahead_of_watch: dict[str, Scalable] = {}
        self._listed: dict[str, tuple[Family, Infrastructure | None, NodeGroup | None]] = {}
        self._shown: list[NodeGroup] | None = None
        self._warned: dict[str, tuple[str, ...]] = {}

    def groups(self) -> list[NodeGroup]:
        """Raises ProviderError only if there has never been a listing. After that, trouble makes groups unknown."""
        with self._lock:
            try:
                self._shown = self._ours()
            except ProviderError as error:
                if self._shown is None:
                    raise
                return [replace(group, unknown=str(error)) for group in self._shown]
            return self._shown

    def remember(self, group_name: str, head: Scalable) -> None:
        """Show a head that was just written or read, until the watch has caught up with it."""
        with self._lock:
            known = self._ahead_of_watch.get(group_name)
            # A slow read can be overtaken by a write.
            if not (known and _is_newer(known, head)):
                self._ahead_of_watch[group_name] = head
                self._outdated = True

    def wait_until(self, group_name: str, holds: Callable[[Family], bool], seconds: float) -> Family:
        """The group as the watches show it, once something holds of it or time is up."""
        deadline = time.monotonic() + seconds
        while True:
            with self._lock:
                self._refresh()
                family = self._families.get(group_name)
            if family is None:
                raise GoneError(f"{group_name} no longer exists, or no longer matches --node-group-auto-discovery")
            if holds(family) or time.monotonic() > deadline:
                return family
            time.sleep(_POLL_SECONDS)

    def _ours(self) -> list[NodeGroup]:
        self._refresh()
        self._templates.refresh(self._families.values())
        self._listed = {name: self._list(family) for name, family in self._families.items()}
        groups = [group for *_, group in self._listed.values() if group]
        clusters = frozenset(group.cluster for group in groups) - {""}
        match = self._workload.match(clusters, self._machines.items)
        foreign = (
            f"this cluster's nodes are not those of {name}" for name in sorted(filter(match.is_foreign, clusters))
        )
        self._warn_once("Left another cluster's node groups alone", "*", tuple(foreign))
        ours = match.applied(groups)
        self._markets.learn(group for group in ours if not self._templates.of(self._families[group.name]))
        return [self._markets.applied(group) for group in ours]

    def _refresh(self) -> None:
        for kind, watched in self._scalables.items():
            try:
                with typed_errors(f"list and watch {kind.lower()}s"):
                    self._outdated |= watched.refresh()
            except DeniedError as error:
                # Cluster Autoscaler's role had no MachinePools before it could scale them.
                if kind != POOL or watched.items:
                    raise
                self._warn_once("Cannot read MachinePools, so none is scaled", POOL, (str(error),))
        with typed_errors("list and watch machines"):
            self._outdated |= self._machines.refresh()
        if self._outdated:
            scalables = {kind: watched.items for kind, watched in self._scalables.items()}
            found = filter(self._discovery.includes, families(scalables, self._machines.items, self._environment.keys))
            self._families = {family.name: self._caught_up(family) for family in found}
            self._outdated = False

    def _caught_up(self, family: Family) -> Family:
        newer = self._ahead_of_watch.pop(family.name, None)
        if newer and _is_newer(newer, family.head):
            self._ahead_of_watch[family.name] = newer
            family = replace(family, head=newer)
        # An unchanged family keeps its identity, and with it all that was worked out from it.
        known = self._families.get(family.name)
        return known if known and known == family else family

    def _list(self, family: Family) -> tuple[Family, Infrastructure | None, NodeGroup | None]:
        template, listed = self._templates.of(family), self._listed.get(family.name)
        if listed and listed[0] is family and listed[1] is template:
            return listed
        try:
            group = node_group(self._with_managers(family), template, self._environment)
        except ValueError as error:
            self._warn_once("Skipped a node group", family.name, (str(error),))
            return family, template, None
        self._warn_once("Ignored an annotation of a node group", family.name, group.assumptions if group else ())
        return family, template, group

    def _with_managers(self, family: Family) -> Family:
        """If this read fails, the one before each write still finds a rival."""
        if writers.may_have_rival(family.head) and family.keys.max_size in family.head.metadata.annotations:
            with suppress(ProviderError):
                managed = self._management.read_head(family.name).head.metadata.managed_fields
                own = structs.replace(family.head.metadata, managed_fields=managed)
                return replace(family, head=structs.replace(family.head, metadata=own))
        return family

    def _warn_once(self, event: str, group_name: str, errors: tuple[str, ...]) -> None:
        for error in errors:
            if error not in self._warned.get(group_name, ()):
                log.warning(event, group=group_name, error=error)
        self._warned[group_name] = errors


def _is_newer(head: Scalable, other: Scalable) -> bool:
    return head.metadata.uid == other.metadata.uid and head.metadata.generation > other.metadata.generation
