"""The node that an instance template would give."""

import dataclasses
import zlib
from collections.abc import Mapping, Sequence

from msgspec.structs import replace

from trimtab.plugin import NodeTemplate
from trimtab_gce import keys
from trimtab_gce.api.refs import last_part, region_of
from trimtab_gce.api.resources import Disk, InstanceProperties, InstanceTemplate
from trimtab_gce.catalog.facts import MachineFacts, gpu_model_of
from trimtab_gce.catalog.machines import instance_type, name_or_type, with_gpus
from trimtab_gce.catalog.overhead import GIB, boot_disk_capacity, local_ssd_capacity
from trimtab_gce.templates import options
from trimtab_gce.templates.kube_env import KubeEnv, parse_kube_env

# kube-proxy is a static pod on these nodes, so no DaemonSet accounts for it.
_KUBE_PROXY = {"cpu": 100, "pods": 1}
# Metadata keys cannot hold a dot or a slash, so `trimtab-x` stands for `trimtab.dev/x`.
_OWN_PREFIX = "trimtab-"


@dataclasses.dataclass(frozen=True)
class MigTemplate:
    """What a MIG's template says: the next node, and the group's own settings."""

    node: NodeTemplate
    metadata: Mapping[str, str]
    cluster: str
    assumptions: tuple[str, ...] = ()


def mig_template(
    template: InstanceTemplate,
    overrides: Mapping[str, str],
    machines: Mapping[str, MachineFacts],
    zones: tuple[str, ...],
    fallbacks: Sequence[str] = (),
) -> MigTemplate:
    """`machines` are the types that are tried before `fallbacks`, and `overrides` the MIG's own metadata.

    Raises ValueError.
    """
    properties = template.properties
    items = properties.metadata.by_key | dict(overrides)
    env = parse_kube_env(items.get("kube-env", ""), template.name)
    metadata = {f"trimtab.dev/{k.removeprefix(_OWN_PREFIX)}": v for k, v in items.items() if k.startswith(_OWN_PREFIX)}
    if env.autoscaling_options:
        metadata[options.METADATA_KEY] = env.autoscaling_options

    name, machine = _smallest(machines)
    gpus = [gpu for gpu in properties.guest_accelerators if last_part(gpu.accelerator_type).startswith("nvidia-")]
    if gpus:
        machine = with_gpus(machine, sum(g.accelerator_count for g in gpus), gpu_model_of(gpus[0].accelerator_type))
    machine = replace(machine, architecture=env.architecture or machine.architecture)
    assumptions = [f"it may launch {', '.join(machines)}: planned as the smallest"] if len(machines) > 1 else []
    if fallbacks:
        assumptions.append(f"it launches {', '.join(fallbacks)} only when it cannot have {', '.join(machines)}")
    if "kube-env" not in items:
        assumptions.append(f"the instance template {template.name} has no kube-env: no labels, taints or reservations")
    node = dataclasses.replace(
        _node(properties, env, name, machine, zones), mixed=len(machines) + len(fallbacks) > 1, revision=template.name
    )
    return MigTemplate(node, metadata, cluster_of(items, env, properties.labels), tuple(assumptions))


def cluster_of(metadata: Mapping[str, str], env: KubeEnv, labels: Mapping[str, str]) -> str:
    """The cluster that VMs join, as GKE, kOps, kube-up and Cluster API's GCP provider say it."""
    prefix = "capg-cluster-"
    owners = (key.removeprefix(prefix) for key, value in labels.items() if key.startswith(prefix) and value == "owned")
    stated = metadata.get("cluster-name", "").strip() or env.cluster or labels.get("goog-k8s-cluster-name")
    return stated or next(owners, "")


def _smallest(machines: Mapping[str, MachineFacts]) -> tuple[str, MachineFacts]:
    name = min(machines, key=lambda name: (machines[name].cpus, machines[name].memory_mib))
    return name, replace(machines[name], memory_mib=min(machine.memory_mib for machine in machines.values()))


def _node(
    properties: InstanceProperties, env: KubeEnv, name: str, machine: MachineFacts, zones: tuple[str, ...]
) -> NodeTemplate:
    boot = next((disk for disk in properties.disks if disk.boot), Disk())
    storage = _ephemeral_storage(properties, boot, env, machine.architecture)
    capacity = {keys.EPHEMERAL_STORAGE: storage} if storage else {}
    reserved = _reserved(env, instance_type(name, machine, env.image).capacity() | capacity)
    # Real nodes of one type and image still differ in size if any of these do.
    sizing = repr((machine.gpus, capacity, env.kube_reserved, env.eviction, env.extended_resources))
    scheduling = properties.scheduling
    through_dra = any(env.labels.get(key) == "true" for key in keys.DRA_GPUS)
    spot = scheduling.preemptible or scheduling.provisioning_model == "SPOT" or keys.marks_spot(env.labels)
    return NodeTemplate(
        instance_type=name_or_type(name, machine, env.image, max_pods=env.max_pods, spot_in=zones[0] if spot else ""),
        capacity=capacity,
        reserved=reserved,
        stated={**({keys.GPU_RESOURCE: 0} if through_dra else {}), **env.extended_resources},
        dra_gpus={keys.DRA_DRIVER: machine.gpus} if through_dra and machine.gpus else {},
        labels={
            **env.labels,
            keys.ARCHITECTURE: machine.architecture,
            keys.OPERATING_SYSTEM: env.operating_system,
            keys.INSTANCE_TYPE: name,
            keys.REGION: region_of(zones[0]),
            keys.ZONE: zones[0],
            keys.DISK_ZONE: zones[0],
        },
        taints=env.taints,
        zones=zones,
        image=f"{last_part(boot.initialize_params.source_image)}+{zlib.crc32(sizing.encode()):08x}",
        spot=spot,
    )


def _ephemeral_storage(properties: InstanceProperties, boot: Disk, env: KubeEnv, architecture: str) -> int:
    if env.local_ssds:
        attached = sum(
            disk.type == "SCRATCH" and last_part(disk.initialize_params.disk_type) == "local-ssd"
            for disk in properties.disks
        )
        if attached < env.local_ssds:
            raise ValueError(
                f"kube-env: ephemeral_storage_local_ssd_count is {env.local_ssds}, but the template has {attached} "
                "SCRATCH disks of type local-ssd; add disks or lower the count"
            )
        return local_ssd_capacity(env.local_ssds, env.image)
    size = (boot.initialize_params.disk_size_gb or boot.disk_size_gb) * GIB
    return 0 if env.boot_disk_blocked else boot_disk_capacity(size, env.image, architecture)


def _reserved(env: KubeEnv, capacity: Mapping[str, int]) -> dict[str, int]:
    parts = [_KUBE_PROXY]
    if env.kube_reserved is not None:
        eviction = {name: limit.of(capacity[name]) for name, limit in env.eviction.items() if name in capacity}
        parts += [dict(env.kube_reserved), eviction]
    return {name: amount for name in capacity if (amount := sum(part.get(name, 0) for part in parts))}
