"""Which claims a pod has, or will get."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.model.cluster.devices import ClaimSpec, DeviceId, ResourceClaim
from trimtab.model.cluster.pods import DeviceClaim, Pod
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.devices.selectors import why_unreadable


class Need(NamedTuple):
    """Equal for the claims that replicas have from one template, until these are allocated."""

    # As the pod calls it.
    name: str
    spec: ClaimSpec
    # The claim's key, if the pod names it or it is allocated.
    key: str = ""
    # Completes "the pod's claim ...", if there is no such claim to be had.
    problem: str = ""


def needs_of(pod: Pod, cluster: Cluster) -> tuple[Need, ...]:
    if not cluster.sees_devices:
        return ()
    made, needs = dict(pod.made_claims), dict[str, Need]()
    for each in pod.shape.device_claims:
        # The controller says that no claim is needed by giving it no name.
        if made.get(each.name) != "":
            need = _named(each, pod, cluster) if each.claim else _own(each, made.get(each.name, ""), pod, cluster)
            needs.setdefault(need.key or need.name, need)
    return tuple(needs.values())


def why_unmodelled(pod: Pod, cluster: Cluster) -> str | None:
    """Completes "the pod ...", if where it may run cannot be told."""
    if pod.shape.unmodelled or not pod.shape.device_claims:
        return pod.shape.unmodelled
    if not cluster.sees_devices:
        return "has DRA resource claims, and DeviceClasses, ResourceClaims or ResourceSlices were not read"
    reasons = [need.spec.unmodelled for need in needs_of(pod, cluster)]
    if pod.node:
        replacement = needs_of(replace(pod, node=None, running=True), cluster)
        reasons += [need.problem or need.spec.unmodelled for need in replacement]
        reasons += unreadable_selectors((need.spec for need in replacement), cluster)
    return next((f"has a DRA claim that {reason}" for reason in reasons if reason), None)


def unreadable_selectors(claims: Iterable[ClaimSpec], cluster: Cluster) -> Iterator[str]:
    """Each completes "the claim ...", for a selector of its own or of its class."""
    for request in (each for claim in claims for alternatives in claim.requests for each in alternatives):
        of_class = cluster.device_classes.get(request.device_class)
        yield from filter(None, map(why_unreadable, (*(of_class.selectors if of_class else ()), *request.selectors)))


def devices_of(pod: Pod, cluster: Cluster) -> Iterator[DeviceId]:
    """Those that its claims have been allocated."""
    for need in needs_of(pod, cluster) if pod.shape.device_claims else ():
        if (claim := cluster.resource_claims.get(need.key)) and claim.allocation:
            yield from claim.allocation.devices


def unmodelled_devices(cluster: Cluster) -> dict[DeviceId, str]:
    return {
        (each.driver, each.pool, device.name): device.unmodelled
        for each in cluster.resource_slices.values()
        for device in each.devices
        if device.unmodelled
    }


def binding_claims(pod: Pod, cluster: Cluster) -> Iterator[ResourceClaim]:
    """Those that its replacement would share with it, and that tie both to one node."""
    for each in pod.shape.device_claims:
        claim = cluster.resource_claims.get(f"{pod.namespace}/{each.claim}")
        if claim and claim.allocation and any(term.fields for term in claim.allocation.reach or ()):
            yield claim


def _named(wanted: DeviceClaim, pod: Pod, cluster: Cluster) -> Need:
    key = f"{pod.namespace}/{wanted.claim}"
    claim = cluster.resource_claims.get(key)
    if claim is None or claim.deleting:
        return Need(wanted.name, ClaimSpec(), key, "is being deleted" if claim else "does not exist")
    return Need(wanted.name, claim.spec, key)


def _own(wanted: DeviceClaim, made: str, pod: Pod, cluster: Cluster) -> Need:
    claim = cluster.resource_claims.get(f"{pod.namespace}/{made}")
    is_stand_in = pod.node is None and pod.running
    if claim and not is_stand_in:
        problem = "is being deleted" if claim.deleting and pod.node is None else ""
        return Need(wanted.name, claim.spec, claim.key if claim.allocation else "", problem)
    key = f"{pod.namespace}/{wanted.template}"
    if template := cluster.claim_templates.get(key):
        return Need(wanted.name, template.spec)
    is_unseen = "ResourceClaimTemplate" in cluster.unseen_kinds
    if claim and is_unseen:
        return Need(wanted.name, claim.spec)
    fate = "was not read" if is_unseen else "does not exist"
    return Need(wanted.name, ClaimSpec(), problem=f"comes from the ResourceClaimTemplate {key}, which {fate}")
