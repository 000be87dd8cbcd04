"""A MIG's instances as trimtab sees them, and what GCE may do to them by itself."""

from collections.abc import Callable, Iterable, Sequence

from trimtab.plugin import Instance, InstanceState, LaunchFailure, ProviderError
from trimtab_gce.api.failures import launch_failure
from trimtab_gce.api.refs import Mig, Vm, last_part
from trimtab_gce.api.resources import ManagedInstance, Manager, MigAutoscaler

_STATES = {
    "CREATING": InstanceState.CREATING,
    "CREATING_WITHOUT_RETRIES": InstanceState.CREATING,
    "RECREATING": InstanceState.CREATING,
    "DELETING": InstanceState.DELETING,
    "ABANDONING": InstanceState.DELETING,
}


def state_of(managed: ManagedInstance) -> InstanceState:
    return _STATES.get(managed.current_action, InstanceState.RUNNING)


def never_created(managed: ManagedInstance) -> bool:
    """A place that has had no VM. One that is being recreated has none for a moment, but may have a node."""
    return managed.current_action.startswith("CREATING") and not managed.instance_status


def instances_of(manager: Manager, listing: Iterable[ManagedInstance]) -> tuple[Instance, ...]:
    # By name alone: one template has many URLs, with its project as an id or a number, and false drift costs nodes.
    wanted = {last_part(url) for url in manager.templates}
    instances = []
    for managed in listing:
        vm, state = Vm.parse(managed.instance), state_of(managed)
        if vm is None or _stopped_on_standby(manager, managed):
            continue
        made_from, drift = last_part(managed.version.instance_template), None
        if made_from and made_from not in wanted:
            drift = f"its instance template is {made_from}, not {last_part(manager.templates[0])}"
        suspended = managed.instance_status.startswith("SUSPEND") or managed.target_status == "SUSPENDED"
        instances.append(
            Instance(
                id=vm.provider_id,
                provider_id=vm.provider_id,
                zone=vm.zone,
                state=state,
                instance_type=last_part(managed.properties_from_flexibility_policy.machine_type),
                failure=launch_failure(managed) if state is InstanceState.CREATING else None,
                drift=drift,
                protected="it is suspended, in the group's standby pool" if suspended else None,
            )
        )
    return tuple(sorted(instances, key=lambda instance: instance.id))


def unplaced_failure(listing: Iterable[ManagedInstance]) -> LaunchFailure | None:
    """Why the places for which a regional MIG has found no zone, and which so have no URL, stay empty."""
    return next(filter(None, (launch_failure(managed) for managed in listing if not managed.instance)), None)


def rollout(manager: Manager, instances: Sequence[Instance]) -> str | None:
    applied = manager.status.version_target.is_reached and manager.status.all_instances_config.effective
    if manager.update_policy.type != "PROACTIVE" or (applied and not any(instance.drift for instance in instances)):
        return None
    return f"Compute Engine is updating its VMs to the instance template {last_part(manager.templates[0])}"


def redistribution(mig: Mig, manager: Manager) -> str | None:
    """Why no VM can be deleted safely, if none can."""
    if not mig.location.regional or manager.update_policy.instance_redistribution_type == "NONE":
        return None
    return (
        "Compute Engine would answer a deletion by replacing busy VMs to even out the zones; turn that off with "
        f"`gcloud compute instance-groups managed update {mig.name} --region={mig.location.name} "
        "--instance-redistribution-type=none`"
    )


def rival_autoscaler(mig: Mig, manager: Manager, read: Callable[[str], MigAutoscaler]) -> tuple[str | None, str | None]:
    """That Compute Engine's autoscaler sizes the group, or else that it may. It deletes VMs undrained."""
    if not manager.status.autoscaler:
        return None, None
    try:
        mode = read(last_part(manager.status.autoscaler)).autoscaling_policy.mode
    except ProviderError as error:
        return None, f"Compute Engine's own autoscaler is attached to it, and may be on: {error}"
    where = f"--{'region' if mig.location.regional else 'zone'}={mig.location.name}"
    advice = (
        f"turn it off with `gcloud compute instance-groups managed update-autoscaling {mig.name} {where} --mode=off`"
    )
    return None if mode == "OFF" else f"Compute Engine's own autoscaler sets its size; {advice}", None


def _stopped_on_standby(manager: Manager, managed: ManagedInstance) -> bool:
    """Such a VM is outside the group's size. Listed, it would be taken for one that failed to join, and deleted."""
    idle = managed.instance_status in ("STOPPED", "TERMINATED") and managed.current_action == "NONE"
    stopping = managed.target_status == "STOPPED" or managed.current_action == "STOPPING"
    return manager.target_stopped_size > 0 and (idle or stopping)
