"""Other controllers that keep a group's replicas, and would undo each change at the cost of a node."""

from trimtab_clusterapi.api.schema import Scalable
from trimtab_clusterapi.keys import REPLICAS_MANAGED_BY

_TOPOLOGY_LABEL = "topology.cluster.x-k8s.io/owned"
_FLUX = "kustomize.toolkit.fluxcd.io/"


def may_have_rival(head: Scalable) -> bool:
    """Whether it is worth a request to learn who manages its fields."""
    return _TOPOLOGY_LABEL in head.metadata.labels or _is_kept_by_flux(head)


def rival(head: Scalable) -> str | None:
    own = head.metadata
    if own.annotations.get(REPLICAS_MANAGED_BY, "false") != "false":
        return f"its annotation {REPLICAS_MANAGED_BY} gives its replicas to another autoscaler"
    managers = {each.manager for each in own.managed_fields if "f:replicas" in each.fields_v1.get("f:spec", ())}
    if "capi-topology" in managers and _TOPOLOGY_LABEL in own.labels:
        return "Cluster API would undo any change; remove replicas from its entry in the Cluster's spec.topology"
    if "kustomize-controller" in managers and _is_kept_by_flux(head):
        return "Flux would undo any change; remove spec.replicas from its manifest"
    return None


def _is_kept_by_flux(head: Scalable) -> bool:
    settings = head.metadata.labels | head.metadata.annotations
    once = settings.get(f"{_FLUX}ssa", "").lower() in ("ifnotpresent", "ignore")
    return f"{_FLUX}name" in settings and not once and settings.get(f"{_FLUX}reconcile") != "disabled"
