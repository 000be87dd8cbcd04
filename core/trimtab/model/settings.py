"""What flags, the environment and the config file decide. Durations are seconds, CPU millicores, memory bytes."""

from dataclasses import dataclass
from fnmatch import fnmatchcase

from trimtab.model.notices import NodeSignal
from trimtab.model.policy import Policy
from trimtab.model.provisioning import Provisioning
from trimtab.model.quantity import GIB


@dataclass(frozen=True, kw_only=True)
class Discount:
    """A share off the price of groups whose name, and instance type, match any of the globs."""

    share: float
    groups: tuple[str, ...] = ("*",)
    instance_types: tuple[str, ...] = ("*",)


@dataclass(frozen=True, kw_only=True)
class Settings:
    """Fields are named after Cluster Autoscaler's flags, where it has one."""

    # Whether a saving must leave workloads spread, a replica ready and Jobs running. Cluster Autoscaler does not.
    protect_workloads: bool = True
    # The share that pods' preferences may add to the price of the nodes that they are packed on.
    max_preference_cost: float = 0.1
    max_spot_pool_share: float = 0.5
    cluster_name: str = ""
    namespace: str = "kube-system"
    scan_interval: float = 10

    expander: tuple[str, ...] = ("cheapest",)
    steer: bool = True
    balance_similar_node_groups: bool = False
    balancing_ignore_label: tuple[str, ...] = ()
    balancing_label: tuple[str, ...] = ()
    max_nodes_total: int = 0
    cores_total: tuple[int, int] = (0, 320_000 * 1000)
    memory_total: tuple[int, int] = (0, 6_400_000 * GIB)
    enforce_node_group_min_size: bool = False
    new_pod_scale_up_delay: float = 0
    expendable_pods_priority_cutoff: int = -10
    max_node_provision_time: float = 900
    max_node_startup_time: float = 900
    max_total_unready_percentage: float = 45
    ok_total_unready_count: int = 3
    scale_up_from_zero: bool = True
    enable_dynamic_resource_allocation: bool = True
    initial_node_group_backoff_duration: float = 300
    max_node_group_backoff_duration: float = 1800
    node_group_backoff_reset_timeout: float = 3 * 3600
    # Holds --ignore-taint too.
    startup_taint: tuple[str, ...] = ()
    status_taint: tuple[str, ...] = ()

    enable_provisioning_requests: bool = True
    provisioning_request_initial_backoff_time: float = 60
    provisioning_request_max_backoff_time: float = 600
    check_capacity_processor_instance: str = ""
    capacity_buffer_controller_enabled: bool = True
    capacity_buffer_pod_injection_enabled: bool = True
    enable_gangs: bool = True

    scale_down_enabled: bool = True
    scale_down_unready_enabled: bool = True
    scale_down_utilization_threshold: float = 0.5
    scale_down_gpu_utilization_threshold: float = 0.5
    scale_down_unneeded_time: float = 600
    scale_down_unready_time: float = 1200
    scale_down_delay_after_add: float = 600
    # Unless the user set that delay, consolidation waits `consolidateAfter` instead.
    scale_down_delay_after_add_is_set: bool = False
    scale_down_delay_after_delete: float = 0
    scale_down_delay_after_failure: float = 180
    scale_down_delay_type_local: bool = False
    unremovable_node_recheck_timeout: float = 300
    ignore_daemonsets_utilization: bool = False
    ignore_mirror_pods_utilization: bool = False
    skip_nodes_with_system_pods: bool = True
    skip_nodes_with_local_storage: bool = True
    skip_nodes_with_custom_controller_pods: bool = True
    blocking_system_pod_distruption_timeout: float = 3600
    min_replica_count: int = 0
    max_scale_down_parallelism: int = 10
    max_drain_parallelism: int = 1
    # None gives each pod its own grace period.
    max_graceful_termination_sec: int | None = None
    max_pod_eviction_time: float = 120
    cordon_node_before_terminating: bool = True
    daemonset_eviction_for_empty_nodes: bool = False
    daemonset_eviction_for_occupied_nodes: bool = True
    node_delete_delay_after_taint: float = 5
    node_deletion_delay_timeout: float = 120
    max_bulk_soft_taint_count: int = 10

    handle_interruptions: bool = True
    interruption_taint: tuple[NodeSignal, ...] = ()

    # The config's policies, followed by one for every group if `--consolidate` is set.
    policies: tuple[Policy, ...] = ()
    # The share of a node's price that consolidation must save for each unit of the node's disruption cost.
    min_saving: float = 0.02
    # The config's entries, followed by one for every group if `--provision` is set.
    provisioning: tuple[Provisioning, ...] = ()
    vm_memory_overhead: float | None = None
    discounts: tuple[Discount, ...] = ()

    @property
    def reads_buffers(self) -> bool:
        return self.capacity_buffer_controller_enabled or self.capacity_buffer_pod_injection_enabled

    @property
    def reads_pod_templates(self) -> bool:
        return self.reads_buffers or self.enable_provisioning_requests

    def policy_for(self, group: str) -> Policy | None:
        return next((p for p in self.policies if matches_any(group, p.groups)), None)

    def provisioning_for(self, source: str) -> Provisioning | None:
        return next((rule for rule in self.provisioning if matches_any(source, rule.groups)), None)


def matches_any(name: str, globs: tuple[str, ...]) -> bool:
    return any(fnmatchcase(name, glob) for glob in globs)
