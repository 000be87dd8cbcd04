"""The node groups, kept current by watches. Reading them makes no request, and only what changed is rebuilt."""

import threading
import time
from collections.abc import Callable, Container
from contextlib import suppress
from dataclasses import replace

import structlog
from msgspec import structs

from trimtab.plugin import DeniedError, GoneError, KubeClient, NodeGroup, ProviderError, RefusedError
from trimtab_clusterapi.api import writers
from trimtab_clusterapi.api.client import Management, typed_errors
from trimtab_clusterapi.api.family import Family, families
from trimtab_clusterapi.api.origin import Origin, origin_of
from trimtab_clusterapi.api.schema import DEPLOYMENT, MACHINE, POOL, Infrastructure, Machine, Scalable
from trimtab_clusterapi.api.watched import Watched
from trimtab_clusterapi.discovery import AutoDiscovery
from trimtab_clusterapi.environment import Environment
from trimtab_clusterapi.groups.markets import Markets
from trimtab_clusterapi.groups.node_groups import node_group
from trimtab_clusterapi.groups.workload_cluster import WorkloadCluster
from trimtab_clusterapi.templates.blueprint import Blueprint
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
        # Groups that are left out for a bad annotation.
        self._faulty: set[str] = set()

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

    def blueprint(self, source_name: str) -> Blueprint:
        """Raises RefusedError if the group cannot be copied."""
        with self._lock:
            self._refresh()
            self._templates.refresh(self._families.values())
            return self._blueprint(source_name)

    def template_resource(self, head: Scalable) -> tuple[str, str]:
        with typed_errors("discover its machine templates"):
            return self._templates.resource(head)

    def templates_in_use(self, but: Family | None = None) -> set[tuple[str, str]]:
        """By namespace and name, whichever group uses them: a user may have pointed one at a template of ours."""
        own = {each.metadata.uid for each in (but.head, *but.sets)} if but else set()
        heads = (each for watched in self._scalables.values() for each in watched.items)
        return {
            (head.metadata.namespace, head.spec.template.spec.infrastructure_ref.name)
            for head in heads
            if head.metadata.uid not in own
        }

    def unused_templates(self) -> list[tuple[str, Infrastructure]]:
        """Those that this installation made, each with the path of its collection."""
        with self._lock:
            clusters = {group.cluster for group in self._ours() if not group.unknown}
            used = self.templates_in_use()
            return [
                (collection, template)
                for collection, template in self._templates.with_collections()
                if (origin := origin_of(template.metadata, template=True))
                and origin.cluster in clusters
                and self._answers_for(origin, self._families)
                and (template.metadata.namespace, template.metadata.name) not in used
            ]

    def _blueprint(self, source_name: str) -> Blueprint:
        family = self._families.get(source_name)
        if not family:
            raise GoneError(f"{source_name} no longer exists, or no longer matches --node-group-auto-discovery")
        if family.kind != DEPLOYMENT or origin_of(family.head.metadata):
            raise RefusedError("only a MachineDeployment of the user's own can be copied")
        deployment = self._scalables[DEPLOYMENT].whole(family.namespace, family.head.metadata.name)
        if not (deployment and (template := self._templates.whole(family))):
            reference = family.head.spec.template.spec.infrastructure_ref
            raise ProviderError(
                f"its {reference.kind} {reference.name} is missing, or trimtab may not list and watch it"
            )
        if not (source := self._list(family)[2]):
            raise GoneError(f"{source_name} is no longer annotated for autoscaling")
        return Blueprint(source, deployment, template, self._discovery.installation, family.keys)

    def _with_lags(self, groups: list[NodeGroup]) -> list[NodeGroup]:
        """Say which made groups are behind their sources."""
        blueprints = {}
        for source in {group.made.source for group in groups if group.made}:
            with suppress(ProviderError):
                blueprints[source] = self._blueprint(source)

        def with_lag(group: NodeGroup) -> NodeGroup:
            family = self._families[group.name]
            if not (group.made and (origin := origin_of(family.head.metadata))):
                return group
            if origin.source in self._faulty:
                # Or its source would be taken for deleted, and its nodes drained.
                return replace(group, unknown=f"its source, {origin.source}, has an annotation that cannot be read")
            if not self._templates.of(family):
                return replace(group, made=replace(group.made, behind="its machine template is missing"))
            if origin.source in blueprints and not blueprints[origin.source].is_followed_by(origin):
                rolls = bool(family.replicas) and blueprints[origin.source].revision != origin.revision
                return replace(group, made=replace(group.made, behind=f"{origin.source} has changed", rolls=rolls))
            return group

        return [with_lag(group) for group in groups]

    def _discovered(self, found: list[Family]) -> list[Family]:
        origins = {family.name: origin_of(family.head.metadata) for family in found}
        users = {family.name for family in found if not origins[family.name] and self._discovery.includes(family)}
        made = {name for name, origin in origins.items() if origin and self._answers_for(origin, users)}
        return [family for family in found if family.name in users or family.name in made]

    def _answers_for(self, origin: Origin, discovered: Container[str]) -> bool:
        return origin.source in discovered or self._discovery.had(origin)

    def _ours(self) -> list[NodeGroup]:
        self._refresh()
        self._templates.refresh(self._families.values())
        self._listed = {name: self._list(family) for name, family in self._families.items()}
        self._faulty &= self._families.keys()
        groups = [group for *_, group in self._listed.values() if group]
        clusters = frozenset(group.cluster for group in groups) - {""}
        match = self._workload.match(clusters, self._machines.items)
        foreign = (
            f"this cluster's nodes are not those of {name}" for name in sorted(filter(match.is_foreign, clusters))
        )
        self._warn_once("Left another cluster's node groups alone", "*", tuple(foreign))
        ours = self._with_lags(match.applied(groups))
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
            found = self._discovered(families(scalables, self._machines.items, self._environment.keys))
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
        self._faulty.discard(family.name)
        try:
            group = node_group(self._with_managers(family), template, self._environment)
        except ValueError as error:
            self._warn_once("Skipped a node group", family.name, (str(error),))
            self._faulty.add(family.name)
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
