"""Sorts pods into sets of equivalents, which the packer need not tell apart."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, field

from trimtab.model.cluster.nodes import HOSTNAME
from trimtab.model.cluster.pods import Pod, PodShape, PodTerm
from trimtab.planning.packing.problem import Floats
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.scheduling.census import TermIndex
from trimtab.scheduling.devices.inventory import Claims
from trimtab.scheduling.table import Mask
from trimtab.scheduling.topology import counted_by


@dataclass(eq=False)
class EquivalentPods:
    shape: PodShape
    # The rows that would take one such pod, topology spread aside.
    allowed: Mask
    # The anti-affinity and spread terms, among these pods' own, that count it.
    counted_in: frozenset[PodTerm]
    # New volumes, by driver.
    attachments: tuple[tuple[str, int], ...]
    # What soft rules hold against each row, if anything.
    dislike: Floats | None
    # The DRA claims that each is to get devices for.
    device_claims: Claims = ()
    pods: list[Pod] = field(default_factory=list)

    @property
    def is_plain(self) -> bool:
        """Whether room is all that other pods can take from it."""
        shape = self.shape
        rules = self.counted_in or shape.spread or shape.anti_affinity or shape.host_ports or self.pods[0].claims
        # The packer is offered the room of expendable pods.
        return shape.preempts and not (rules or shape.device_claims)


def equivalents_of(pods: Sequence[Pod], cluster: PlannedCluster) -> tuple[list[EquivalentPods], list[Pod]]:
    """The sets, and the pods whose mutual affinity, shared disk or shared device no packing problem expresses."""
    layout, shapes = cluster.layout, dict.fromkeys(pod.shape for pod in pods)
    counting, attracting = TermIndex(layout.cluster), TermIndex(layout.cluster)
    for shape in shapes:
        for term in (*shape.anti_affinity, *(counted_by(spread, shape) for spread in shape.spread)):
            counting.add(term)
        for term in shape.affinity:
            attracting.add(term)
    attracts = {shape: attracting.selecting(shape) for shape in shapes}
    unsettled = {term for terms in attracts.values() for term in terms}

    equivalents: dict[Hashable, EquivalentPods] = {}
    known: dict[Hashable, EquivalentPods] = {}
    sharing = _sharing_devices(pods, cluster)
    entangled: list[Pod] = []
    for pod in pods:
        shape = pod.shape
        attracted = unsettled and (unsettled.intersection(shape.affinity) or _shares_node(attracts[shape]))
        if attracted or (pod.claims and layout.sharing.claims_of(pod)) or (sharing and pod.key in sharing):
            entangled.append(pod)
            continue
        if (likeness := layout.likeness(pod)) not in known:
            equivalent = _equivalent(pod, cluster, counting)
            known[likeness] = equivalents.setdefault(_identity(equivalent, pod), equivalent)
        known[likeness].pods.append(pod)
    return list(equivalents.values()), entangled


def _sharing_devices(pods: Sequence[Pod], cluster: PlannedCluster) -> set[str]:
    """Pods with a claim in common, whose devices the first of them to be placed will decide."""
    users: dict[str, list[str]] = defaultdict(list)
    for pod in pods:
        for need in cluster.layout.devices.unallocated(pod) if pod.shape.device_claims else ():
            users[need.key].append(pod.key)
    return {key for claim, keys in users.items() if claim and len(keys) > 1 for key in keys}


def _shares_node(terms: list[PodTerm]) -> bool:
    return any(term.topology_key == HOSTNAME for term in terms)


def _equivalent(pod: Pod, cluster: PlannedCluster, counting: TermIndex) -> EquivalentPods:
    layout = cluster.layout
    allowed = layout.would_fit(pod, spread=False)
    for spread in pod.shape.spread:
        allowed &= layout.table.has_label(spread.topology_key)
    drivers = Counter(driver for driver, _ in layout.volumes.attachments(pod))
    counted_in, attachments = frozenset(counting.selecting(pod.shape)), tuple(sorted(drivers.items()))
    claims = layout.devices.to_solve(pod) if pod.shape.device_claims else ()
    return EquivalentPods(pod.shape, allowed, counted_in, attachments, cluster.preferences.dislike(pod), claims)


def _identity(equivalent: EquivalentPods, pod: Pod) -> Hashable:
    shape = equivalent.shape
    # Which nodes count toward a spread depends on all of these.
    spread = shape.spread and (
        shape.spread,
        shape.namespace,
        shape.node_selector,
        shape.node_affinity,
        shape.tolerations,
    )
    dislike = None if equivalent.dislike is None else hash(equivalent.dislike.tobytes())
    rules = shape.host_ports, shape.anti_affinity, spread, equivalent.counted_in, dislike, equivalent.device_claims
    return shape.requests, equivalent.allowed.tobytes(), equivalent.attachments, bool(pod.claims), shape.preempts, rules
