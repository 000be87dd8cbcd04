"""Turns a family into the node group that the core sees."""

from trimtab.plugin import Instance, InstanceState, LaunchFailure, Made, NodeGroup
from trimtab_clusterapi.api import marks
from trimtab_clusterapi.api.family import Family
from trimtab_clusterapi.api.origin import origin_of
from trimtab_clusterapi.api.schema import Infrastructure, Machine
from trimtab_clusterapi.environment import Environment
from trimtab_clusterapi.keys import CAPACITY_PREFIX, SKIP_REMEDIATION
from trimtab_clusterapi.templates.annotations import GroupAnnotations
from trimtab_clusterapi.templates.node import node_template

PROVIDER = "clusterapi"


def node_group(family: Family, infrastructure: Infrastructure | None, environment: Environment) -> NodeGroup | None:
    """None if the family is not to be scaled. Raises ValueError for a bad annotation."""
    head = family.head
    annotations = GroupAnnotations(head.metadata.annotations, family.keys)
    min_size, max_size = annotations.bounds()
    if max_size == 0 or head.metadata.deletion_timestamp:
        return None
    template = node_template(head, annotations, infrastructure, environment.default_architecture)
    annotations.options()  # The hook reads them again; here their faults can be reported.
    return NodeGroup(
        name=family.name,
        provider=PROVIDER,
        min_size=min_size,
        max_size=max_size,
        target=family.replicas,
        instances=_instances(family),
        template=template,
        cluster=family.cluster,
        metadata=_metadata(family, environment),
        cannot_grow=family.paused,
        cannot_shrink=family.paused or family.cannot_choose,
        rollout=family.rollout,
        made=_made(family),
        assumptions=tuple(f"group {family.name}: ignored {what}" for what in annotations.ignored),
    )


def unknown_group(family: Family, environment: Environment, reason: str) -> NodeGroup:
    """A group that claims its nodes, and is left alone."""
    return NodeGroup(
        name=family.name,
        provider=PROVIDER,
        min_size=family.replicas,
        max_size=family.replicas,
        target=family.replicas,
        instances=_instances(family),
        cluster=family.cluster,
        metadata=_metadata(family, environment),
        unknown=reason,
    )


def _made(family: Family) -> Made | None:
    origin = origin_of(family.head.metadata)
    return Made(source=origin.source, instance_type=origin.instance_type, zone=origin.zone) if origin else None


def _metadata(family: Family, environment: Environment) -> dict[str, str]:
    # Other annotations, such as kubectl's copy of the whole object, have no place in a capture.
    relevant = ("trimtab.dev/", CAPACITY_PREFIX, f"{environment.api_group}/")
    return {key: value for key, value in family.head.metadata.annotations.items() if key.startswith(relevant)}


def _instances(family: Family) -> tuple[Instance, ...]:
    return (
        *(_instance(machine, family) for machine in family.machines),
        *(Instance(id=listed, provider_id=listed) for listed in family.without_machines),
    )


def _instance(machine: Machine, family: Family) -> Instance:
    node_name = machine.status.node_ref.name
    if machine.name not in family.staying:
        state = InstanceState.DELETING
    else:
        state = InstanceState.RUNNING if node_name else InstanceState.CREATING
    return Instance(
        id=f"{family.namespace}/{machine.name}",
        state=state,
        provider_id=machine.spec.provider_id,
        node_name=node_name,
        failure=_launch_failure(machine) if state is InstanceState.CREATING else None,
        drift="it is of an older revision" if machine.name in family.outdated else None,
        repaired_by="a MachineHealthCheck" if _is_checked(machine) else None,
        protected=family.kept(machine.name)
        if machine.name in family.passed_over
        else marks.rival(family, machine.name),
    )


def _is_checked(machine: Machine) -> bool:
    """A check leaves its verdict on every Machine that it matches, so trimtab needs no right to read the checks."""
    return machine.status.mentions("HealthCheckSucceeded") and SKIP_REMEDIATION not in machine.metadata.annotations


def _launch_failure(machine: Machine) -> LaunchFailure | None:
    failure = machine.status.failure
    if not failure.failure_message:
        return None
    code = failure.failure_reason or "ProvisioningFailed"
    return LaunchFailure(message=failure.failure_message, code=code, no_capacity=code == "InsufficientResources")
