"""The plugin's entry point."""

from collections.abc import Mapping, Sequence
from dataclasses import asdict

import structlog

from trimtab.plugin import (
    Flag,
    GroupOptions,
    NodeGroup,
    Provider,
    ProviderConfig,
    ProviderContext,
    ProviderFactory,
    hookimpl,
)
from trimtab_clusterapi.api.client import Management
from trimtab_clusterapi.api.schema import Json
from trimtab_clusterapi.discovery import AutoDiscovery
from trimtab_clusterapi.dumps import groups_in
from trimtab_clusterapi.environment import Environment
from trimtab_clusterapi.groups.cache import NodeGroupCache
from trimtab_clusterapi.groups.node_groups import PROVIDER
from trimtab_clusterapi.keys import GPU_LABEL, INTERRUPTIBLE
from trimtab_clusterapi.provider import ClusterApi
from trimtab_clusterapi.templates.annotations import GroupAnnotations

log = structlog.get_logger()

_AUTHORITATIVE = Flag(
    name="clusterapi-cloud-config-authoritative",
    help="Without --cloud-config, find Cluster API in the cluster that trimtab runs in, not in --kubeconfig's",
    default=False,
)
# Cluster API lifts the first once it has synced a node's labels, and sets the second during a rollout.
_TRANSIENT_TAINTS = ("node.cluster.x-k8s.io/uninitialized", "node.cluster.x-k8s.io/outdated-revision")
# Set by Cluster API, by OpenShift, and by AKS, which has no provider of its own.
_SPOT_LABELS = (
    (INTERRUPTIBLE, ""),
    ("machine.openshift.io/interruptible-instance", ""),
    ("kubernetes.azure.com/scalesetpriority", "spot"),
    ("kubernetes.azure.com/priority", "spot"),
)


@hookimpl
def trimtab_providers() -> list[ProviderFactory]:
    factory = ProviderFactory(
        name=PROVIDER,
        connect=_connect,
        check=_check,
        flags=(_AUTHORITATIVE,),
        gpu_label=GPU_LABEL,
        spot_labels=_SPOT_LABELS,
        transient_taints=_TRANSIENT_TAINTS,
    )
    return [factory]


@hookimpl
def trimtab_balancing_ignored_labels() -> list[str]:
    # On AWS the EBS driver repeats the zone under its own key, which would make every zone's group look different.
    return ["topology.ebs.csi.aws.com/zone"]


@hookimpl
def trimtab_group_options(group: NodeGroup) -> GroupOptions:
    return GroupAnnotations(group.metadata, Environment.read().keys).options()


@hookimpl
def trimtab_annotation_keys() -> dict[str, str]:
    return asdict(Environment.read().keys)


@hookimpl
def trimtab_groups_from_objects(objects: Mapping[str, Sequence[Json]]) -> list[NodeGroup]:
    return groups_in(objects, Environment.read())


def _check(config: ProviderConfig) -> None:
    Environment.read()
    AutoDiscovery(config.node_group_auto_discovery)


def _connect(context: ProviderContext) -> Provider:
    config, environment = context.config, Environment.read()
    discovery = AutoDiscovery(config.node_group_auto_discovery, config.installation)
    # Whoever gives it expects it to narrow the search.
    if config.nodes:
        log.warning("--nodes has no effect with Cluster API. Choose groups with --node-group-auto-discovery.")
    fallback = "" if config.flags.get(_AUTHORITATIVE.name) else config.kubeconfig
    management = Management(context.kubernetes(config.cloud_config or fallback or None), environment)
    workload = context.kubernetes(config.kubeconfig or None)
    return ClusterApi(management, NodeGroupCache(management, discovery, workload, environment, context.changed))
