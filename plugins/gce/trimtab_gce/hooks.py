"""The hooks through which trimtab finds this plugin. Nothing here imports the client library."""

from collections.abc import Mapping, Sequence
from typing import Any

from trimtab.plugin import Catalog, GroupOptions, NodeGroup, NodeSignal, ProviderFactory, hookimpl
from trimtab_gce import keys
from trimtab_gce.catalog.machines import catalog
from trimtab_gce.config import FLAGS
from trimtab_gce.connect import check, connect
from trimtab_gce.dumps import node_pools
from trimtab_gce.node_signals import NODE_SIGNALS
from trimtab_gce.templates import options


@hookimpl
def trimtab_providers() -> Sequence[ProviderFactory]:
    return [
        ProviderFactory(
            name=keys.PROVIDER,
            connect=connect,
            check=check,
            flags=FLAGS,
            gpu_label=keys.ACCELERATOR,
            gpu_label_waivers=(*keys.DRA_GPUS, keys.NO_DEVICE_PLUGIN),
            spot_labels=keys.SPOT_LABELS,
        )
    ]


@hookimpl
def trimtab_instance_catalog() -> Catalog:
    return catalog()


@hookimpl
def trimtab_balancing_ignored_labels() -> Sequence[str]:
    return [keys.DISK_ZONE]


@hookimpl
def trimtab_node_signals() -> Sequence[NodeSignal]:
    return NODE_SIGNALS


@hookimpl
def trimtab_group_options(group: NodeGroup) -> GroupOptions:
    return options.parse_options(group.name, group.metadata.get(options.METADATA_KEY, ""))


@hookimpl
def trimtab_groups_from_objects(objects: Mapping[str, Sequence[dict[str, Any]]]) -> Sequence[NodeGroup]:
    return node_pools(objects.get("Node", ()))
