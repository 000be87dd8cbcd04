"""GKE's upgrades and repairs of a pool, as they show in its MIGs. GKE's own API would need further permissions."""

import re
from collections.abc import Callable, Iterable, Sequence

from msgspec.structs import replace

from trimtab.plugin import ProviderError
from trimtab_gce import keys
from trimtab_gce.api.refs import last_part
from trimtab_gce.api.resources import InstanceMetadata, InstanceTemplate, ManagedInstance, Manager
from trimtab_gce.templates.kube_env import items_of, parse_kube_env
from trimtab_gce.templates.node import cluster_of

ReadTemplate = Callable[[str], InstanceTemplate]

# GKE names a MIG for its cluster and its pool, both cut short, and a hash.
_GKE_NAME = re.compile(r"(gke-.+)-[0-9a-f]{8}-grp")
# These hold the pool's labels and taints, which GKE changes on running nodes without replacing them.
_SET_IN_PLACE = {"kube-labels", "NODE_LABELS", "NODE_TAINTS", "AUTOSCALER_ENV_VARS", "KUBELET_ARGS"}


def namesakes(manager: Manager, neighbours: Iterable[Manager]) -> tuple[Manager, ...]:
    """The other MIGs of its zone that may be of the same pool."""
    stem = _stem(manager.name)
    return (
        tuple(other for other in neighbours if other.name != manager.name and _stem(other.name) == stem) if stem else ()
    )


def twins(manager: Manager, others: Sequence[Manager], read: ReadTemplate) -> list[Manager]:
    """A pool has one MIG a zone, except from the start of a blue-green upgrade to its end or its rollback."""
    pool = _pool_of(read(manager.templates[0])) if others else None

    def may_be_twin(other: Manager) -> bool:
        try:
            return _pool_of(read(other.templates[0])) == pool
        except (ProviderError, ValueError):
            return True

    return [other for other in others if may_be_twin(other)] if pool else []


def surge(manager: Manager, listing: Iterable[ManagedInstance], read: ReadTemplate) -> str | None:
    """GKE gives the MIG a new template and replaces the VMs itself, whatever the MIG's update policy says."""
    current = read(manager.templates[0])
    in_use = {managed.version.instance_template for managed in listing} - {""}
    old = sorted(url for url in in_use if last_part(url) != current.name)
    if not old or not _pool_of(current):
        return None
    upgrading = f"GKE is upgrading its VMs to the instance template {current.name}"
    try:
        return upgrading if any(_build(read(url)) != _build(current) for url in old) else None
    except (ProviderError, ValueError) as error:
        return f"{upgrading}, for all that can be seen: {error}"


def repaired_by(manager: Manager, read: ReadTemplate) -> str | None:
    """GKE repairs a pool's nodes by default, and only its own API could say that this was turned off."""
    if any(policy.health_check for policy in manager.auto_healing_policies):
        return "its group's autohealing"
    return "GKE's node auto-repair" if _pool_of(read(manager.templates[0])) else None


def _stem(name: str) -> str:
    match = _GKE_NAME.fullmatch(name)
    return match[1] if match else ""


def _pool_of(template: InstanceTemplate) -> tuple[str, str] | None:
    metadata, labels = template.properties.metadata.by_key, template.properties.labels
    env = parse_kube_env(metadata.get("kube-env", ""), template.name)
    pool = env.labels.get(keys.NODE_POOL) or labels.get("goog-k8s-node-pool-name")
    return (cluster_of(metadata, env, labels), pool) if pool else None


def _build(template: InstanceTemplate) -> object:
    """All that only a new VM can change."""
    metadata = template.properties.metadata.by_key
    settings = items_of(metadata.pop("kube-env", "")) | metadata
    machine = replace(template.properties, metadata=InstanceMetadata(), labels={})
    return machine, {name: value for name, value in settings.items() if name not in _SET_IN_PLACE}
