"""The fields of Compute Engine's resources that trimtab reads, under the API's own names."""

from collections.abc import Mapping
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct, field


class _ComputeResource(Struct, frozen=True, rename="camel"):
    pass


class Error(_ComputeResource, frozen=True):
    code: str = ""
    message: str = ""


class Errors(_ComputeResource, frozen=True):
    errors: tuple[Error, ...] = ()


class Operation(_ComputeResource, frozen=True):
    name: str = ""
    status: str = ""
    error: Errors = Errors()


class Region(_ComputeResource, frozen=True):
    zones: tuple[str, ...] = ()


class CanarySize(_ComputeResource, frozen=True):
    fixed: int | None = None
    percent: int | None = None


class Version(_ComputeResource, frozen=True):
    instance_template: str = ""
    target_size: CanarySize = CanarySize()


class UpdatePolicy(_ComputeResource, frozen=True):
    type: str = "OPPORTUNISTIC"
    instance_redistribution_type: str = "PROACTIVE"


class VersionTarget(_ComputeResource, frozen=True):
    is_reached: bool = True


class OverridesStatus(_ComputeResource, frozen=True):
    effective: bool = True


class ManagerStatus(_ComputeResource, frozen=True):
    is_stable: bool = False
    autoscaler: str = ""
    version_target: VersionTarget = VersionTarget()
    all_instances_config: OverridesStatus = OverridesStatus()


class DistributionZone(_ComputeResource, frozen=True):
    zone: str = ""


class DistributionPolicy(_ComputeResource, frozen=True):
    zones: tuple[DistributionZone, ...] = ()


class OverriddenProperties(_ComputeResource, frozen=True):
    metadata: Mapping[str, str] = {}
    labels: Mapping[str, str] = {}


class Overrides(_ComputeResource, frozen=True):
    properties: OverriddenProperties = field(default_factory=OverriddenProperties)


class InstanceSelection(_ComputeResource, frozen=True):
    machine_types: tuple[str, ...] = ()
    # The lowest is tried first.
    rank: int = 0


class FlexibilityPolicy(_ComputeResource, frozen=True):
    instance_selections: Mapping[str, InstanceSelection] = {}


class AutoHealingPolicy(_ComputeResource, frozen=True):
    health_check: str = ""
    initial_delay_sec: int = 0


class Manager(_ComputeResource, frozen=True):
    """An instance group manager: a MIG, less its instances."""

    name: str = ""
    creation_timestamp: datetime = datetime.min.replace(tzinfo=UTC)
    description: str = ""
    fingerprint: str = ""
    base_instance_name: str = ""
    target_size: int = 0
    target_suspended_size: int = 0
    target_stopped_size: int = 0
    instance_template: str = ""
    versions: tuple[Version, ...] = ()
    update_policy: UpdatePolicy = UpdatePolicy()
    auto_healing_policies: tuple[AutoHealingPolicy, ...] = ()
    target_pools: tuple[str, ...] = ()
    stateful_policy: Mapping[str, Any] = {}
    distribution_policy: DistributionPolicy = DistributionPolicy()
    all_instances_config: Overrides = field(default_factory=Overrides)
    instance_flexibility_policy: FlexibilityPolicy = field(default_factory=FlexibilityPolicy)
    status: ManagerStatus = ManagerStatus()

    @property
    def size(self) -> int:
        """A suspended VM keeps its node, so it counts."""
        return self.target_size + self.target_suspended_size

    @property
    def templates(self) -> list[str]:
        """The templates in use, the main one before any canary."""
        versions = sorted(self.versions, key=lambda version: version.target_size != CanarySize())
        return [version.instance_template for version in versions] or [self.instance_template]


class AutoscalingPolicy(_ComputeResource, frozen=True):
    mode: str = "ON"


class MigAutoscaler(_ComputeResource, frozen=True):
    autoscaling_policy: AutoscalingPolicy = AutoscalingPolicy()


class LastAttempt(_ComputeResource, frozen=True):
    errors: Errors = Errors()


class ChosenProperties(_ComputeResource, frozen=True):
    machine_type: str = ""


class ManagedInstance(_ComputeResource, frozen=True):
    """A place in a MIG. It has a name before it has a VM, and until then `instance_status` is empty."""

    instance: str = ""
    id: str = ""
    instance_status: str = ""
    target_status: str = ""
    current_action: str = "NONE"
    version: Version = Version()
    last_attempt: LastAttempt = LastAttempt()
    properties_from_flexibility_policy: ChosenProperties = ChosenProperties()


class MetadataItem(_ComputeResource, frozen=True):
    key: str = ""
    value: str = ""


class InstanceMetadata(_ComputeResource, frozen=True):
    items: tuple[MetadataItem, ...] = ()

    @property
    def by_key(self) -> dict[str, str]:
        return {item.key: item.value for item in self.items}


class DiskParameters(_ComputeResource, frozen=True):
    disk_size_gb: int = 0
    disk_type: str = ""
    source_image: str = ""


class Disk(_ComputeResource, frozen=True):
    boot: bool = False
    type: str = "PERSISTENT"
    disk_size_gb: int = 0
    initialize_params: DiskParameters = DiskParameters()


class GuestAccelerator(_ComputeResource, frozen=True):
    accelerator_type: str = ""
    accelerator_count: int = 0


class Scheduling(_ComputeResource, frozen=True):
    preemptible: bool = False
    provisioning_model: str = ""
    on_host_maintenance: str = "MIGRATE"


class InstanceProperties(_ComputeResource, frozen=True):
    machine_type: str = ""
    metadata: InstanceMetadata = InstanceMetadata()
    labels: Mapping[str, str] = {}
    disks: tuple[Disk, ...] = ()
    guest_accelerators: tuple[GuestAccelerator, ...] = ()
    scheduling: Scheduling = Scheduling()


class InstanceTemplate(_ComputeResource, frozen=True):
    name: str = ""
    description: str = ""
    properties: InstanceProperties = field(default_factory=InstanceProperties)


class UpcomingMaintenance(_ComputeResource, frozen=True):
    window_start_time: datetime | None = None


class ResourceStatus(_ComputeResource, frozen=True):
    upcoming_maintenance: UpcomingMaintenance | None = None


class VmDetails(_ComputeResource, frozen=True):
    name: str = ""
    # A recreated VM keeps its name, but not this.
    id: str = ""
    resource_status: ResourceStatus = ResourceStatus()


class BuiltInAccelerator(_ComputeResource, frozen=True):
    guest_accelerator_type: str = ""
    guest_accelerator_count: int = 0


class LocalSsds(_ComputeResource, frozen=True):
    partition_count: int = 0


class MachineType(_ComputeResource, frozen=True):
    name: str
    guest_cpus: int
    memory_mb: int
    architecture: str = ""
    is_shared_cpu: bool = False
    accelerators: tuple[BuiltInAccelerator, ...] = ()
    bundled_local_ssds: LocalSsds = LocalSsds()
