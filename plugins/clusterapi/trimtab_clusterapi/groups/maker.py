"""Makes MachineDeployments like a user's own, of other instance types.

The MachineDeployment is created first and deleted last. So whatever a crash leaves is listed as a made group, and is
finished or deleted as one.
"""

import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace

from trimtab.plugin import (
    GoneError,
    InstanceType,
    Made,
    NodeGroup,
    ProviderError,
    RefusedError,
    ThrottledError,
    made_like,
)
from trimtab_clusterapi.api.client import Management, resource_path, typed_errors, unless_conflict
from trimtab_clusterapi.api.family import Family
from trimtab_clusterapi.api.origin import Origin, origin_of
from trimtab_clusterapi.api.schema import DEPLOYMENT, Infrastructure, Json, Scalable, parse
from trimtab_clusterapi.groups.cache import NodeGroupCache
from trimtab_clusterapi.keys import CAPACITY_PREFIX, MADE
from trimtab_clusterapi.templates.blueprint import Blueprint

_PATIENCE_SECONDS = 5.0
# A controller's status updates cause conflicts that mean nothing.
_ATTEMPTS = 8


class DeploymentMaker:
    def __init__(self, management: Management, cache: NodeGroupCache) -> None:
        self._management = management
        self._cache = cache
        # Listed before its template has come, such a group would pass for one that a crash left half made.
        self._being_made: set[str] = set()

    def offers(self, source: NodeGroup, types: Sequence[InstanceType]) -> list[NodeGroup]:
        can_boot = self._cache.blueprint(source.name).boot_rule()
        own = next((each for each in types if each.name == source.template.instance_type), None)
        offers = []
        for each in types:
            if can_boot(each.name):
                like = made_like(source, each, _zone(source))
                stated = {**like.template.stated, "pods": _pod_limit(source, own, each)}
                offers.append(replace(like, template=replace(like.template, stated=stated)))
        return offers

    def make(self, group: NodeGroup, source: NodeGroup) -> None:
        if not any(each.name == group.name for each in self._cache.groups()):
            self._being_made.add(group.name)
        try:
            self._make(group, source)
        finally:
            self._being_made.discard(group.name)

    def follow(self, group: NodeGroup, source: NodeGroup) -> None:
        blueprint, origin, like = self._plan(group, source)
        family = self._read(group)
        if family.surplus > 0 and not family.rollout:
            # In a rollout, Cluster API might not take the Machine that was drained.
            raise ThrottledError(f"Cluster API has yet to act on the last change to {group.name}")
        self._create_template(blueprint.template(origin), family.head)
        client, path = self._management.client, self._path(family)
        for _ in range(_ATTEMPTS):
            with typed_errors(f"update machinedeployments in {family.namespace}"), unless_conflict():
                client.write("PUT", path, blueprint.deployment(origin, like, client.get(path)))
                break
        self._await_listing(group, lambda now: bool(now and now.made == like.made and now.max_size == like.max_size))

    def delete(self, group: NodeGroup) -> None:
        with suppress(GoneError):
            self._delete(group)
        self._await_listing(group, lambda now: now is None)

    def tidy(self) -> None:
        for collection, template in self._cache.unused_templates():
            with suppress(GoneError):
                self._delete_template(collection, template)

    def _make(self, group: NodeGroup, source: NodeGroup) -> None:
        blueprint, origin, like = self._plan(group, source)
        with typed_errors(f"create machinedeployments in {_namespace(group)}"), unless_conflict():
            path = self._management.path(DEPLOYMENT, _namespace(group))
            self._management.client.write("POST", path, blueprint.deployment(origin, like))
        head = self._management.read_head(group.name).head
        if not (found := origin_of(head.metadata)):
            raise RefusedError(f"{group.name} exists, and trimtab did not make it")
        if head.metadata.deletion_timestamp:
            raise ThrottledError(f"{group.name} is still being deleted")
        if found.revision == origin.revision:
            self._create_template(blueprint.template(origin), head)
        self._await_listing(group, lambda now: bool(now and now.made and (found != origin or not now.made.behind)))

    def _plan(self, group: NodeGroup, source: NodeGroup) -> tuple[Blueprint, Origin, NodeGroup]:
        made, blueprint = _made(group), self._cache.blueprint(source.name)
        # As of the same moment as the objects that are copied.
        source = blueprint.source
        if not blueprint.boot_rule()(made.instance_type):
            raise RefusedError(f"{made.instance_type} cannot boot from the template of {source.name}")
        if made.zone != _zone(source):
            raise RefusedError(f"{source.name} no longer launches in {made.zone or 'any zone'}")
        pods = group.template.stated.get("pods", 0)
        with suppress(GoneError):
            # A limit that was the source's goes on following it.
            if had := origin_of(self._management.read_head(group.name).head.metadata):
                pods = had.pods
        origin = Origin(
            name=group.name.rpartition("/")[2],
            source=source.name,
            cluster=source.cluster,
            instance_type=made.instance_type,
            zone=made.zone,
            installation=blueprint.installation,
            revision=blueprint.revision,
            pods=0 if pods == source.template.stated.get("pods") else pods,
        )
        like = made_like(source, InstanceType(name=made.instance_type, resources={}), made.zone)
        return blueprint, origin, replace(like, max_size=group.max_size)

    def _read(self, group: NodeGroup) -> Family:
        family = self._management.read(group.name)
        if family.kind != DEPLOYMENT or not origin_of(family.head.metadata):
            raise ProviderError(f"{group.name} lacks trimtab's mark, so it is left as it is")
        return family

    def _delete(self, group: NodeGroup) -> None:
        for _ in range(_ATTEMPTS):
            family = self._read(group)
            if family.replicas or family.machines:
                raise ProviderError(f"{group.name} is not empty, and deleting it would delete its Machines")
            self._delete_templates(family)
            # Whoever scales it after that read changes its version.
            options = {"preconditions": {"resourceVersion": family.head.metadata.resource_version}}
            with typed_errors(f"delete machinedeployments in {family.namespace}"), unless_conflict():
                self._management.client.write("DELETE", self._path(family), options)
                return
        raise ThrottledError(f"somebody else keeps changing {group.name}", code="Conflict")

    def _delete_templates(self, family: Family) -> None:
        collection, shared = self._templates(family.head), self._cache.templates_in_use(but=family)
        with typed_errors(f"list {_plural(collection)} in {family.namespace}"):
            listed = self._management.client.get(collection, {"labelSelector": f"{MADE}={family.head.metadata.name}"})
        for template in (parse(each, Infrastructure) for each in listed["items"]):
            own = template.metadata
            if origin_of(own, template=True) and (own.namespace, own.name) not in shared:
                with suppress(GoneError):
                    self._delete_template(collection, template)

    def _delete_template(self, collection: str, template: Infrastructure) -> None:
        own = template.metadata
        with typed_errors(f"delete {_plural(collection)} in {own.namespace}"):
            self._management.client.write("DELETE", f"{collection}/{own.name}", {"preconditions": {"uid": own.uid}})

    def _create_template(self, template: Json, head: Scalable) -> None:
        collection, name = self._templates(head), template["metadata"]["name"]
        with typed_errors(f"create and get {_plural(collection)} in {head.metadata.namespace}"):
            with unless_conflict():
                self._management.client.write("POST", collection, template)
                return
            found = parse(self._management.client.get(f"{collection}/{name}"), Infrastructure)
        if not origin_of(found.metadata, template=True):
            raise RefusedError(f"the {template['kind']} {name} exists, and trimtab did not make it")

    def _templates(self, head: Scalable) -> str:
        return resource_path(*self._cache.template_resource(head), head.metadata.namespace)

    def _path(self, family: Family) -> str:
        return self._management.path(DEPLOYMENT, family.namespace, family.head.metadata.name)

    def _await_listing(self, group: NodeGroup, holds: Callable[[NodeGroup | None], bool]) -> None:
        deadline = time.monotonic() + _PATIENCE_SECONDS
        while not holds(next((each for each in self._cache.groups() if each.name == group.name), None)):
            if time.monotonic() > deadline:
                raise ThrottledError(f"the change to {group.name} has yet to show")
            time.sleep(0.02)


def _pod_limit(source: NodeGroup, own: InstanceType | None, other: InstanceType) -> int:
    """The kubelet's settings are shared. So is the limit, unless it is just what the source's type can address."""
    limit = source.template.stated["pods"]
    addresses = other.resources.get("pods", limit)
    if f"{CAPACITY_PREFIX}maxPods" not in source.metadata or (own and own.resources.get("pods", 0) < limit):
        return limit
    return addresses if own and own.resources.get("pods") == limit else min(limit, addresses)


def _made(group: NodeGroup) -> Made:
    if not group.made:
        raise ProviderError(f"{group.name} is not a made group")
    return group.made


def _zone(source: NodeGroup) -> str:
    return next(iter(source.template.zones), "")


def _namespace(group: NodeGroup) -> str:
    return group.name.split("/")[1]


def _plural(collection: str) -> str:
    return collection.rpartition("/")[2]
