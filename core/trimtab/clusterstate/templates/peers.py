"""What the rest of the cluster shows of a node whose group has none: what kubelets and drivers add to any node."""

from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import cache, cached_property
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.clusterstate.membership import Member
from trimtab.clusterstate.templates.likeness import ITS_NAME, common_labels, common_taints
from trimtab.clusterstate.templates.local_storage import LocalStorage
from trimtab.clusterstate.templates.zones import Zones, domain_of
from trimtab.model.cluster.nodes import (
    ARCHITECTURE,
    BETA_LABELS,
    HOSTNAME,
    INSTANCE_TYPE,
    OPERATING_SYSTEM,
    REGION,
    ZONE,
    Node,
    Storage,
    Taint,
)
from trimtab.model.frozen import EMPTY, FrozenMap
from trimtab.model.groups import Group
from trimtab.model.quantity import EPHEMERAL_STORAGE, GIB, is_extended, is_gpu
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot

# What a kubelet offers of a 20 GiB root disk, the smallest that is common, rounded down.
_SMALL_DISK = 16 * GIB
_WINDOWS_BUILD = "node.kubernetes.io/windows-build"
# Stands among a node's labels for its failure domain, which other labels may repeat.
_DOMAIN = "(its failure domain)"


class _Peer(NamedTuple):
    """What the nodes of one group, in one zone, have in common."""

    labels: Mapping[str, str]
    taints: frozenset[Taint]
    nodes: Sequence[Node]
    group: Group | None


class _Habits(NamedTuple):
    """What a set of peers all do."""

    peers: Sequence[_Peer]
    # By label, the one whose value it repeats.
    repeats: Mapping[str, str]
    # Labels that have one value everywhere, and by zone those that have one value there.
    everywhere: Mapping[str, str]
    by_zone: Mapping[str | None, Mapping[str, str]]
    devices: Mapping[str, int]


class Peers:
    """`nodes` are those that are ready and have settled. Nothing is worked out until a group needs it."""

    def __init__(
        self, snapshot: Snapshot, members: Mapping[str, Member], nodes: Iterable[Node], settings: Settings
    ) -> None:
        self._cluster, self._members, self._nodes, self._settings = snapshot.cluster, members, nodes, settings
        self.zones = Zones(snapshot, members)
        self.local_storage = LocalStorage(snapshot.cluster)
        self._habits = cache(self._habits_of)

    def is_topology(self, key: str) -> bool:
        """Whether a storage driver or the like sets this label, some time after the node is ready."""
        is_standard = key in (ZONE, REGION, HOSTNAME)
        return not is_standard and (key.startswith("topology.") or key in self._topology_keys)

    def labels_for(self, node: Node, domain: str | None) -> dict[str, str]:
        """The labels that it lacks and would get."""
        habits, zone = self._habits_for(node), node.labels.get(ZONE)
        labels = {**self._region_of(zone), **habits.everywhere, **habits.by_zone.get(zone, EMPTY), **node.labels}
        sources = {**labels, HOSTNAME: ITS_NAME, _DOMAIN: domain}
        # The region goes first, since others may repeat it.
        for key, source in sorted(habits.repeats.items(), key=lambda item: item[0] != REGION):
            if key not in node.labels and (value := sources.get(source)):
                labels[key] = sources[key] = value
        return {key: value for key, value in labels.items() if key not in node.labels}

    def placed_in(self, node: Node, zone: str) -> Node:
        """With those labels put right that follow the zone without repeating it, such as a zone's id."""
        there = self._habits_for(node).by_zone.get(zone, EMPTY)
        return replace(node, labels=FrozenMap({key: there.get(key, value) for key, value in node.labels.items()}))

    def resources_for(self, node: Node) -> dict[str, tuple[int, str]]:
        """The resources that it lacks and would have, each with where the amount comes from."""
        found = {name: (n, "as on all other nodes") for name, n in self._habits_for(node).devices.items()}
        found[EPHEMERAL_STORAGE] = self._least_disk
        return {name: guess for name, guess in found.items() if name not in node.allocatable}

    def storage_for(self, node: Node) -> Mapping[str, Storage]:
        """Only a machine of the same type says anything of a machine's own disks."""
        kind, own = node.labels.get(INSTANCE_TYPE), own_keys(node.labels)
        peers = self._habits_for(node).peers if kind and self._cluster.storage_capacities else ()
        each = [self.local_storage.when_new(p.nodes, own) for p in peers if p.labels.get(INSTANCE_TYPE) == kind]
        return min(each, key=lambda found: sum(storage.total for storage in found.values()), default=EMPTY)

    def _habits_for(self, node: Node) -> _Habits:
        return self._habits(node.labels.get(OPERATING_SYSTEM, "linux"), frozenset(node.taints))

    def _habits_of(self, system: str, taints: frozenset[Taint]) -> _Habits:
        peers = [peer for peer in self._peers if peer.labels.get(OPERATING_SYSTEM, "linux") == system]
        # A driver may keep off control planes, and off nodes with taints that this one will not have.
        peers = [peer for peer in peers if peer.group] or peers
        peers = [peer for peer in peers if peer.taints <= taints] or peers
        kubelets = {beta: key for beta, key in BETA_LABELS.items() if key in (OPERATING_SYSTEM, ARCHITECTURE)}
        if not peers:
            return _Habits((), dict.fromkeys(self._volumes_zone_keys, ZONE) | BETA_LABELS, {}, {}, {})
        keys = sorted(set(peers[0].labels).intersection(*(peer.labels for peer in peers)))
        repeats = {key: source for key in keys if (source := self._repeated_by(key, peers))}
        placed = [key for key in keys if key not in repeats and (key == REGION or self.is_topology(key))]
        by_zone = defaultdict(list)
        for peer in peers:
            by_zone[peer.labels.get(ZONE)].append(peer)
        # What holds in the one zone that has nodes may be that zone's own.
        general = [key for key in placed if len(by_zone) > 1 or not any(word in key for word in ("zone", "rack"))]
        return _Habits(
            peers,
            repeats | kubelets,
            _agreed([_WINDOWS_BUILD, *general], peers),
            {zone: _agreed(placed, there) for zone, there in by_zone.items()},
            _devices_on_all(peers),
        )

    def _repeated_by(self, key: str, peers: Sequence[_Peer]) -> str | None:
        values = [peer.labels[key] for peer in peers]
        if set(values) == {ITS_NAME}:
            return HOSTNAME
        if key in BETA_LABELS:
            return BETA_LABELS[key]
        # One value may match by chance, unless the label is known to be about where a node is.
        is_varied = len(set(values)) > 1
        if key in (ZONE, _DOMAIN) or not (is_varied or key == REGION or self.is_topology(key)):
            return None
        if key == REGION:
            return _DOMAIN if all(p.labels[key] == p.labels.get(_DOMAIN) != p.labels.get(ZONE) for p in peers) else None
        sources = (ZONE, REGION, _DOMAIN, *((INSTANCE_TYPE, ARCHITECTURE) if is_varied else ()))
        return next((s for s in sources if s != key and values == [peer.labels.get(s) for peer in peers]), None)

    def _region_of(self, zone: str | None) -> dict[str, str]:
        regions = [region for region in self._regions if zone and zone.startswith(region)] or self._regions
        return {REGION: regions[0]} if len(regions) == 1 else {}

    @cached_property
    def _regions(self) -> list[str]:
        return sorted({peer.labels[REGION] for peer in self._peers if REGION in peer.labels})

    @cached_property
    def _least_disk(self) -> tuple[int, str]:
        disks = [size for p in self._peers if p.group and (size := p.nodes[0].allocatable.get(EPHEMERAL_STORAGE))]
        return (min(disks), "the least that other groups' nodes have") if disks else (_SMALL_DISK, "a small root disk")

    @cached_property
    def _peers(self) -> list[_Peer]:
        alike: dict[tuple[str, ...], list[Node]] = defaultdict(list)
        for node in self._nodes:
            member = self._members.get(node.name)
            place = (node.labels.get(key, "") for key in (ZONE, OPERATING_SYSTEM))
            alike[member.group.name if member else "", *place].append(node)
        return [self._peer(sorted(nodes, key=lambda node: node.name)) for _, nodes in sorted(alike.items())]

    def _peer(self, nodes: Sequence[Node]) -> _Peer:
        member = self._members.get(nodes[0].name)
        labels = dict(common_labels(nodes[0], nodes, member.group.estimate.labels if member else EMPTY, self._cluster))
        if member is None:
            return _Peer(labels, frozenset(nodes[0].taints), nodes, None)
        if domain := domain_of(nodes[0], member):
            labels[_DOMAIN] = domain
        return _Peer(labels, frozenset(common_taints(nodes, member.group, self._settings)), nodes, member.group)

    @cached_property
    def _topology_keys(self) -> set[str]:
        return {key for csi_node in self._cluster.csi_nodes.values() for key in csi_node.topology_keys}

    @cached_property
    def _volumes_zone_keys(self) -> list[str]:
        """With no node to look at, volumes and their classes still show under which labels drivers keep the zone."""
        terms = {term for volume in self._cluster.volumes.values() for term in volume.node_affinity or ()}
        terms.update(term for each in self._cluster.storage_classes.values() for term in each.allowed_topologies)
        return sorted({each.key for term in terms for each in term.labels if each.key.endswith("/zone")} - {ZONE})


def own_keys(labels: Mapping[str, str]) -> list[str]:
    """The labels that name one node."""
    return [HOSTNAME, *(key for key, value in labels.items() if value == ITS_NAME)]


def _agreed(keys: Iterable[str], peers: Sequence[_Peer]) -> dict[str, str]:
    values = {key: {peer.labels.get(key) for peer in peers} for key in keys}
    return {key: value for key, found in values.items() if len(found) == 1 and (value := found.pop())}


def _devices_on_all(peers: Sequence[_Peer]) -> dict[str, int]:
    """What machines of different types all have, and no group states, comes from a daemon and not from hardware."""
    if len({peer.labels.get(INSTANCE_TYPE) for peer in peers}) < 2:
        return {}
    stated = {name for peer in peers if peer.group for name in peer.group.estimate.allocatable}
    names = [name for name in peers[0].nodes[0].allocatable if is_extended(name) and not is_gpu(name)]
    least = {name: min(node.allocatable.get(name, 0) for peer in peers for node in peer.nodes) for name in names}
    return {name: amount for name, amount in least.items() if amount and name not in stated}
