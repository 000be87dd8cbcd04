"""Node groups in a dump of a management cluster."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import TypeVar

import structlog
from msgspec import structs

from trimtab.plugin import NodeGroup
from trimtab_clusterapi.api.family import Family, families
from trimtab_clusterapi.api.schema import (
    DEPLOYMENT,
    MACHINE,
    POOL,
    SET,
    Infrastructure,
    Json,
    Machine,
    Part,
    Reference,
    Scalable,
    parse,
)
from trimtab_clusterapi.environment import DEFAULT_GROUP, Environment
from trimtab_clusterapi.groups.node_groups import node_group, unknown_group
from trimtab_clusterapi.groups.workload_cluster import judge
from trimtab_clusterapi.keys import Keys

log = structlog.get_logger()
P = TypeVar("P", bound=Part)

# OpenShift's Machine API is Cluster API's ancestor, and its MachineSets read alike.
_KNOWN_GROUPS = (DEFAULT_GROUP, "machine.openshift.io")
_ASSUMED_MAX_SIZE = 100


def groups_in(objects: Mapping[str, Sequence[Json]], environment: Environment) -> list[NodeGroup]:
    api_groups = dict.fromkeys((environment.api_group, *_KNOWN_GROUPS))
    return [
        group
        for name in api_groups
        for group in _ApiGroupObjects(objects, replace(environment, api_group=name)).groups()
    ]


class _ApiGroupObjects:
    """The objects of one API group, whose keys follow it."""

    def __init__(self, objects: Mapping[str, Sequence[Json]], environment: Environment) -> None:
        self._objects = objects
        self._environment = environment
        self._keys = environment.keys
        self._templates: dict[tuple[str, str], dict[tuple[str, str], Infrastructure]] = {}

    def groups(self) -> list[NodeGroup]:
        api_group = self._environment.api_group
        scalables = {kind: list(self._read(api_group, kind, Scalable)) for kind in (DEPLOYMENT, SET, POOL)}
        if not any(scalables.values()):
            return []
        nodes = self._objects.get("Node", ())
        machines = _with_their_nodes(self._read(api_group, MACHINE, Machine), nodes, self._keys)
        groups = list(self._groups(families(scalables, machines, self._keys), machines))
        match = judge(nodes, machines, self._keys)
        for cluster in sorted(filter(match.is_foreign, {group.cluster for group in groups})):
            log.warning(
                "Left another cluster's node groups alone", error=f"the input's nodes are not those of {cluster}"
            )
        return match.applied(groups)

    def _groups(self, found: list[Family], machines: list[Machine]) -> Iterator[NodeGroup]:
        # In a cluster that nothing scales yet, the question is what an autoscaler would do.
        bounded = any({self._keys.min_size, self._keys.max_size} & f.head.metadata.annotations.keys() for f in found)
        for family in found:
            try:
                group = self._group(family) if bounded else self._group_with_assumed_bounds(family)
            except ValueError as error:
                log.warning("Skipped a node group", group=family.name, error=str(error))
                # Left out, its nodes could be taken for a group that is inferred from their labels.
                yield unknown_group(family, self._environment, str(error))
                continue
            if group and family.replicas and not machines and not group.instances:
                yield replace(group, unknown="the input holds no Machines; add `kubectl get machines -A -o json` to it")
            elif group:
                yield group

    def _group(self, family: Family) -> NodeGroup | None:
        reference = family.head.spec.template.spec.infrastructure_ref
        kind = reference.group, reference.kind
        if kind not in self._templates:
            templates = self._read(*kind, Infrastructure)
            self._templates[kind] = {(each.metadata.namespace, each.metadata.name): each for each in templates}
        return node_group(family, self._templates[kind].get((family.namespace, reference.name)), self._environment)

    def _group_with_assumed_bounds(self, family: Family) -> NodeGroup | None:
        size, own = max(family.replicas, _ASSUMED_MAX_SIZE), family.head.metadata
        own = structs.replace(own, annotations=own.annotations | {self._keys.max_size: str(size)})
        group = self._group(replace(family, head=structs.replace(family.head, metadata=own)))
        assumed = f"group {family.name}: it has no annotation {self._keys.max_size}, so 0 to {size} nodes is assumed"
        return group and replace(group, assumptions=(*group.assumptions, assumed))

    def _read(self, api_group: str, kind: str, shape: type[P]) -> Iterator[P]:
        for obj in self._objects.get(kind, ()):
            if str(obj.get("apiVersion")).startswith(f"{api_group}/"):
                try:
                    yield parse(obj, shape)
                except ValueError as error:
                    name = (obj.get("metadata") or {}).get("name")
                    log.warning("Skipped an object that cannot be read", kind=kind, name=name, error=str(error))


def _with_their_nodes(machines: Iterator[Machine], nodes: Sequence[Json], keys: Keys) -> list[Machine]:
    """A Machine saved without its status is still named by its node's annotations."""
    node_names = {}
    for own in (node.get("metadata") or {} for node in nodes):
        annotations = own.get("annotations") or {}
        node_names[annotations.get(keys.cluster_namespace), annotations.get(keys.machine)] = own.get("name")

    def linked(machine: Machine) -> Machine:
        name = node_names.get((machine.metadata.namespace, machine.name))
        if machine.status.node_ref.name or not name:
            return machine
        return structs.replace(machine, status=structs.replace(machine.status, node_ref=Reference(name=name)))

    return [linked(machine) for machine in machines]
