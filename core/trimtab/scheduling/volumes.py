"""The volume filters: where a pod's claims can be bound or provisioned, and attach limits."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from trimtab.model.cluster.nodes import REGION, ZONE, Node, Storage
from trimtab.model.cluster.objects import Claim, StorageClass, Volume
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.selectors import NodeTerm
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.node_filter import why_unmatched
from trimtab.scheduling.table import Integers, Mask, NodeTable, Verdict

_BETA = "failure-domain.beta.kubernetes.io"
_PLACE_LABELS = {ZONE: ZONE, REGION: REGION, f"{_BETA}/zone": ZONE, f"{_BETA}/region": REGION}
_NO_PROVISIONER = "kubernetes.io/no-provisioner"
_UNLIMITED = 2**31

# A driver, and a name for one of its volumes.
Attachable = tuple[str, str]


class Volumes:
    def __init__(self, cluster: Cluster, table: NodeTable, pods_on: Callable[[int], Sequence[Pod]]) -> None:
        self._cluster, self._table, self._pods_on = cluster, table, pods_on
        self._promised: dict[str, Volume] = {}
        self._usage: _VolumeUsage | None = None

    def placeable(self, pod: Pod) -> Iterator[Verdict]:
        """Where the pod's volumes can be had."""
        # By volume, the rows on which an earlier claim of this pod would take it.
        taken: dict[str, Mask] = {}
        for key, claim in self._claims(pod):
            if claim is None or claim.lost or claim.deleting:
                state = "does not exist" if claim is None else "is lost" if claim.lost else "is being deleted"
                yield self._nowhere(f"cannot run the pod, since its claim {key} {state}")
            elif "ReadWriteOncePod" in claim.access_modes and +self._used().users[key]:
                yield self._nowhere(f"cannot run the pod, since another pod is using its ReadWriteOncePod claim {key}")
            elif claim.bound:
                yield from self._reachable(claim, ephemeral=claim.name in pod.ephemeral_claims)
            else:
                yield from self._obtainable(claim, taken)

    def attachable(self, pod: Pod) -> Iterator[Verdict]:
        wanted = self.attachments(pod)
        for driver in sorted({driver for driver, _ in wanted}):
            yield self._within_limit(driver, [volume for volume in wanted if volume[0] == driver])

    def attachments(self, pod: Pod) -> set[Attachable]:
        return {found for _, claim in self._claims(pod) if claim and (found := self._attachable(claim))}

    def free_attachments(self, driver: str) -> Integers:
        usage = self._used()
        limits = self._table.numbers(("attach limit", driver), lambda row: self._limit(self._table.nodes[row], driver))
        return limits - self._table.numbers(("attached", driver), lambda row: usage.attached[row, driver])

    def count(self, pod: Pod, row: int, change: int) -> None:
        """Called before the layout itself changes."""
        self._record(self._used(), pod, row, change)

    def promise(self, pod: Pod, row: int | None) -> None:
        """Set aside the free volumes that the pod's claims would take on a row, or with None release them."""
        for key, claim in self._claims(pod):
            self._promised.pop(key, None)
            if row is not None and claim and not claim.bound and not claim.selected_node:
                reachable = (volume for volume in self._free_volumes(claim) if self._reaches(volume)[row])
                if volume := next(reachable, None):
                    self._promised[key] = volume

    def _claims(self, pod: Pod) -> list[tuple[str, Claim | None]]:
        """Smallest first, which is the order in which the scheduler finds them volumes."""
        claims = {}
        for name in pod.claims:
            key = f"{pod.namespace}/{name}"
            claim = self._cluster.claims.get(key)
            if claim and pod.node is None and pod.running and name in pod.ephemeral_claims:
                # A running pod's stand-in: the replacement will get a new volume.
                claim = replace(claim, bound=False, volume="", selected_node="")
            if claim or "PersistentVolumeClaim" not in self._cluster.unseen_kinds:
                claims[key] = claim
        return sorted(claims.items(), key=lambda item: item[1].size if item[1] else 0)

    def _reachable(self, claim: Claim, *, ephemeral: bool) -> Iterator[Verdict]:
        volume = self._cluster.volumes.get(claim.volume)
        if volume is None:
            if "PersistentVolume" not in self._cluster.unseen_kinds:
                yield self._nowhere(f"cannot run the pod, since the volume of its claim {claim.key} does not exist")
            return
        whose, terms = f"the volume of claim {claim.key}", _label_terms(volume) or ()
        yield Verdict(self._reaches(volume), lambda row: why_unmatched(terms, self._table.nodes[row], whose) or "")
        # The scheduler's filter for zone labels passes over ephemeral volumes.
        for key in () if ephemeral else sorted(_PLACE_LABELS.keys() & volume.labels.keys()):
            yield self._in_place(key, volume.labels[key], whose)

    def _in_place(self, key: str, places: str, whose: str) -> Verdict:
        table, allowed = self._table, places.split("__")
        labelled = ~table.everywhere()
        for label in _PLACE_LABELS:
            labelled |= table.has_label(label)
        by_new_label = ~table.has_label(key) & table.label(_PLACE_LABELS[key]).among(allowed)
        passes = ~labelled | table.label(key).among(allowed) | by_new_label
        return Verdict(passes, lambda _: f"is not in {' or '.join(allowed)}, where {whose} is")

    def _obtainable(self, claim: Claim, taken: dict[str, Mask]) -> Iterator[Verdict]:
        storage_class = self._cluster.storage_classes.get(claim.storage_class)
        if storage_class is None and "StorageClass" in self._cluster.unseen_kinds:
            return
        if storage_class is None or not storage_class.waits_for_consumer or claim.volume:
            yield self._nowhere(f"cannot run the pod until its claim {claim.key} is bound")
            return
        passes = self._provisionable(claim, storage_class)
        if claim.selected_node:
            passes &= self._table.coded("name", lambda node: node.name).among([claim.selected_node])
        else:
            passes |= self._take_free_volume(claim, taken)
        yield Verdict(passes, lambda _: f"can get no volume of class {storage_class.name} for the claim {claim.key}")

    def _take_free_volume(self, claim: Claim, taken: dict[str, Mask]) -> Mask:
        """The rows where the claim gets a volume that exists already."""
        wanting = self._table.everywhere()
        for volume in self._free_volumes(claim):
            gets = wanting & self._reaches(volume)
            if volume.name in taken:
                gets &= ~taken[volume.name]
                taken[volume.name] |= gets
            else:
                taken[volume.name] = gets
            wanting &= ~gets
        return ~wanting

    def _provisionable(self, claim: Claim, storage_class: StorageClass) -> Mask:
        table = self._table
        if storage_class.provisioner in ("", _NO_PROVISIONER):
            return ~table.everywhere()
        passes = table.matching(storage_class.allowed_topologies) if storage_class.allowed_topologies else None
        driver = self._cluster.csi_drivers.get(storage_class.provisioner)
        covered = table.everywhere()
        if driver and driver.reports_capacity and claim.size:
            covered[:] = False
            for capacity in self._cluster.storage_capacities.values():
                if capacity.storage_class == storage_class.name and capacity.size >= claim.size and capacity.nodes:
                    covered |= table.meeting(capacity.nodes.requirements)
            covered |= self._room_on_new_nodes(claim)
        return covered if passes is None else covered & passes

    def _room_on_new_nodes(self, claim: Claim) -> Mask:
        """No capacity is published for a node that has yet to start, so it says itself what it will have."""
        table, name, none = self._table, claim.storage_class, Storage(0, 0)
        largest = table.numbers(("largest volume", name), lambda row: table.nodes[row].storage.get(name, none).largest)
        room = largest >= claim.size
        if room.any() and not claim.selected_node:
            planned = self._used().planned
            total = table.numbers(("storage", name), lambda row: table.nodes[row].storage.get(name, none).total)
            room &= total - table.numbers(("planned", name), lambda row: planned[row, name]) >= claim.size
        return room

    def _free_volumes(self, claim: Claim) -> list[Volume]:
        """Smallest first, as the scheduler takes them. One that is reserved for the claim is the only choice."""
        taken = {volume.name for key, volume in self._promised.items() if key != claim.key}
        fitting = [
            volume
            for volume in self._unbound_volumes.get(claim.storage_class, ())
            if volume.size >= claim.size and volume.volume_mode == claim.volume_mode and volume.name not in taken
        ]
        return [volume for volume in fitting if volume.claim == claim.key] or [
            volume
            for volume in fitting
            if not volume.claim
            and set(claim.access_modes) <= set(volume.access_modes)
            and (claim.selector is None or claim.selector.matches(volume.labels))
        ]

    @cached_property
    def _unbound_volumes(self) -> dict[str, list[Volume]]:
        by_class = defaultdict(list)
        for volume in self._cluster.volumes.values():
            claim = self._cluster.claims.get(volume.claim)
            if volume.available or (claim and not claim.bound):
                by_class[volume.storage_class].append(volume)
        return {name: sorted(volumes, key=lambda v: (v.size, v.name)) for name, volumes in by_class.items()}

    def _reaches(self, volume: Volume) -> Mask:
        table, terms = self._table, _label_terms(volume)
        return table.everywhere() if terms is None else table.derived(("reaches", terms), lambda: table.matching(terms))

    def _attachable(self, claim: Claim) -> Attachable | None:
        if volume := self._cluster.volumes.get(claim.volume):
            return (volume.driver, volume.handle) if volume.driver else None
        storage_class = self._cluster.storage_classes.get(claim.storage_class)
        return (storage_class.provisioner, f"claim {claim.key}") if storage_class else None

    def _within_limit(self, driver: str, volumes: list[Attachable]) -> Verdict:
        needed = self._table.everywhere() * len(volumes)
        usage = self._used()
        for volume in volumes:
            # Only another pod's use makes a volume free. The scheduler counts one that is merely attached twice.
            left_attached = usage.attachment_rows.get(volume, ())
            needed[[row for row, count in usage.holders[volume].items() if count > (row in left_attached)]] -= 1
        free = self.free_attachments(driver)
        return Verdict(
            (needed == 0) | (needed <= free),
            lambda row: f"can attach {max(free[row], 0)} more {driver} volumes; the pod needs {needed[row]}",
        )

    def _limit(self, node: Node, driver: str) -> int:
        csi_node = self._cluster.csi_nodes.get(node.name)
        return (csi_node.limits if csi_node else node.volume_limits).get(driver, _UNLIMITED)

    def _used(self) -> "_VolumeUsage":
        if self._usage is None:
            usage = self._usage = _VolumeUsage()
            for row, node in enumerate(self._table.nodes):
                if self._cluster.load(node.name).has_claims:
                    for pod in self._pods_on(row):
                        self._record(usage, pod, row, 1)
            for attachment in self._cluster.attachments.values():
                volume, row_of = self._cluster.volumes.get(attachment.volume), self._table.rows
                if volume and volume.driver and attachment.node in row_of:
                    usage.attachment_rows[attachment.driver, volume.handle].add(row_of[attachment.node])
            for attached, rows in usage.attachment_rows.items():
                for row in rows:
                    self._hold(usage, attached, row, 1)
        return self._usage

    def _record(self, usage: "_VolumeUsage", pod: Pod, row: int, change: int) -> None:
        for name in pod.claims:
            usage.users[f"{pod.namespace}/{name}"][pod.key] += change
        for volume in self.attachments(pod):
            self._hold(usage, volume, row, change)
        for _, claim in self._claims(pod) if self._table.nodes[row].storage else ():
            if claim and not claim.bound:
                usage.planned[row, claim.storage_class] += change * claim.size
                self._table.adjust(("planned", claim.storage_class), row, change * claim.size)

    def _hold(self, usage: "_VolumeUsage", volume: Attachable, row: int, change: int) -> None:
        before = usage.holders[volume][row]
        usage.holders[volume][row] += change
        if (before > 0) != (before + change > 0):
            usage.attached[row, volume[0]] += change
            self._table.adjust(("attached", volume[0]), row, change)

    def _nowhere(self, reason: str) -> Verdict:
        return Verdict(~self._table.everywhere(), lambda _: reason)


def _label_terms(volume: Volume) -> tuple[NodeTerm, ...] | None:
    """A volume's node affinity is matched against labels alone, so a term that has only fields matches every node."""
    terms = volume.node_affinity
    if terms is None or not any(term.fields for term in terms):
        return terms
    return None if any(t.fields and not t.labels for t in terms) else tuple(NodeTerm(term.labels) for term in terms)


class _VolumeUsage:
    def __init__(self) -> None:
        self.users: dict[str, Counter[str]] = defaultdict(Counter)
        self.holders: dict[Attachable, Counter[int]] = defaultdict(Counter)
        self.attachment_rows: dict[Attachable, set[int]] = defaultdict(set)
        self.attached: Counter[tuple[int, str]] = Counter()
        # Bytes of volumes still to be made, by new node and class.
        self.planned: Counter[tuple[int, str]] = Counter()
