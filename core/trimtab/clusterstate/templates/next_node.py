"""What a group's next node will be: like its real nodes, else like those it once had, else as estimated."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from msgspec.structs import replace

from trimtab.clusterstate.readiness import lasting_taints, promised, startup_deadline
from trimtab.clusterstate.templates.inherited import inherited
from trimtab.clusterstate.templates.likeness import ITS_NAME, common_labels, common_taints, recalled, with_taints_of
from trimtab.clusterstate.templates.peers import Peers, own_keys
from trimtab.clusterstate.templates.sizes import ITS_OWN_NODE, LEARNED_RESOURCES, corrected
from trimtab.model.cluster.nodes import (
    ARCHITECTURE,
    BETA_LABELS,
    HOSTNAME,
    INSTANCE_TYPE,
    OPERATING_SYSTEM,
    ZONE,
    Node,
    Taint,
)
from trimtab.model.frozen import EMPTY, FrozenMap
from trimtab.model.groups import Group
from trimtab.model.quantity import CPU, EPHEMERAL_STORAGE, MEMORY, Resources, describe, is_gpu
from trimtab.model.settings import Settings
from trimtab.model.snapshot import LearnedNode, Snapshot

# For this long after a node is ready, controllers may still be adding its labels and lifting its taints.
SETTLING_SECONDS = 60


class Template(NamedTuple):
    node: Node
    size_source: str
    # The real node that it was modelled on, if any.
    sample: Node | None = None
    # Whether that node speaks for the group, rather than filling gaps in what the provider says.
    is_current: bool = False
    # Taints of `node` that may have been put on the group's nodes by hand. Nothing is bought against them, but a node
    # that is on its way is waited for, since it will soon show.
    doubted: tuple[Taint, ...] = ()
    # By the label, resource or storage class that was guessed. Each completes "a new node is taken to have ...".
    guesses: Mapping[str, str] = EMPTY
    # What to remember of the group from now on.
    learned: LearnedNode | None = None


class Samples(NamedTuple):
    """A group's nodes."""

    current: Sequence[Node]
    # Ready too, but not what the group would launch today.
    drifted: Sequence[Node]
    every: Sequence[Node]


class NextNode:
    """For a made group, `like` is its source, with the source's next node."""

    def __init__(
        self,
        group: Group,
        peers: Peers,
        snapshot: Snapshot,
        settings: Settings,
        now: float,
        like: tuple[Group, Template] | None = None,
    ) -> None:
        self._like_source = like
        self._group, self._peers, self._cluster = group, peers, snapshot.cluster
        self._settings, self._now = settings, now
        self._is_live = snapshot.history.timers is not None
        self._learned = recalled(group, snapshot.history.learned_nodes.get(group.name), now)
        estimate, self._source = corrected(group, snapshot.history.learned_sizes)
        self._estimate = replace(estimate, labels=self._stated(), taints=lasting_taints(estimate, group, settings))
        self._sized = CPU in estimate.allocatable and MEMORY in estimate.allocatable

    def template(self, samples: Samples) -> Template | None:
        # A node that is not ready may have any taint, so it is the last resort.
        nodes = samples.current or samples.drifted or (() if self._sized else samples.every)
        if not (nodes or self._sized):
            return None
        template = self._like(nodes, samples) if nodes else self._with_resources(self._unseen(), None)
        if template.learned is None:
            template = self._with_first_taints(template, samples.every)
        return template._replace(node=_least(template.node, self._group))

    def _with_first_taints(self, template: Template, nodes: Sequence[Node]) -> Template:
        """A group's first nodes show its taints on registering, so no more are bought in vain."""
        group, settings, node = self._group, self._settings, template.node
        if not nodes or any(self._now >= startup_deadline(each, group, settings) for each in nodes):
            return template
        new = tuple(taint for taint in common_taints(nodes, group, settings) if taint not in node.taints)
        return template._replace(node=replace(node, taints=(*node.taints, *new)), doubted=(*template.doubted, *new))

    def _stated(self) -> FrozenMap[str]:
        """The provider's labels, under today's names and with the zone as nodes have it."""
        stated, labels = self._group.listed.template.labels, dict(self._group.estimate.labels)
        labels |= {key: stated[beta] for beta, key in BETA_LABELS.items() if beta in stated and key not in stated}
        zones = self._peers.zones.of(self._group).get(labels.get(ZONE, ""))
        if zones:
            labels[ZONE] = zones[0]
        elif zones is not None:
            del labels[ZONE]
        return FrozenMap(labels)

    def _unseen(self) -> Template:
        """With no node to go by."""
        estimate, learned, peers = self._estimate, self._learned, self._peers
        if learned:
            limits = FrozenMap({**estimate.volume_limits, **learned.volume_limits})
            old = replace(estimate, labels=learned.labels, taints=learned.taints, volume_limits=limits)
            node = _with_more(replace(_updated(old, estimate), storage=learned.storage), learned.extras)
            return Template(node, self._source, doubted=learned.doubted, learned=learned)
        if self._like_source:
            return self._inherited(*self._like_source)
        domain = self._group.estimate.labels.get(ZONE)
        labels = peers.labels_for(estimate, domain)
        node = replace(estimate, labels=FrozenMap({**estimate.labels, **labels}))
        if domain and estimate.labels.get(ZONE, domain) != domain:
            labels[ZONE] = estimate.labels[ZONE]
        guesses = {key: f"the label {key}={value}" for key, value in labels.items()}
        storage = peers.storage_for(node)
        guesses |= {name: f"as much {name} storage as other nodes of its type" for name in storage}
        return Template(replace(node, storage=storage), self._source, guesses=guesses)

    def _inherited(self, source: Group, template: Template) -> Template:
        theirs, zone = template.node, self._estimate.labels.get(ZONE)
        if zone and theirs.labels.get(ZONE) != zone:
            theirs = self._peers.placed_in(in_zone(theirs, zone), zone)
        node = inherited(self._estimate, source, theirs, is_measured=self._source == ITS_OWN_NODE)
        node = replace(node, storage=self._peers.storage_for(node))
        # The source's node shows which daemons will come.
        return Template(node, self._source, template.sample, doubted=template.doubted)

    def _like(self, nodes: Sequence[Node], samples: Samples) -> Template:
        group, estimate = self._group, self._estimate
        ranks = [self._rank(node) for node in nodes]
        best = min(ranks)
        alike = [node for node, rank in zip(nodes, ranks, strict=True) if rank == best]
        # The least memory, to be safe.
        sample = min(alike, key=lambda node: (node.allocatable.get(MEMORY, 0), node.name))
        labels = common_labels(sample, alike, estimate.labels, self._cluster)
        csi_node = self._cluster.csi_nodes.get(sample.name)
        node = replace(
            estimate,
            labels=labels,
            volume_limits=csi_node.limits if csi_node else estimate.volume_limits,
            storage=self._peers.local_storage.when_new(alike, own_keys(labels)) or sample.storage,
        )
        if self._sized and not self._has_settled(sample):
            template = self._as_it_will_settle(node)
        else:
            template = self._with_taints(node, [each for each in nodes if self._has_settled(each)] or nodes, samples)
        node = template.node
        template = template._replace(sample=sample, is_current=bool(samples.current) or not self._sized)
        if self._sized and not samples.current:
            return self._with_resources(template._replace(node=_updated(node, estimate)), sample)
        if self._sized and not is_of_type(sample, group):
            node = replace(node, labels=_in_step({**node.labels, INSTANCE_TYPE: group.instance_type}))
            return self._noted(self._with_resources(template._replace(node=node), sample), EMPTY)
        # A device plugin that has failed on this node says nothing about the next.
        devices = promised(sample, group)
        capacity, allocatable = (
            FrozenMap({**size, **devices}) for size in (sample.capacity or sample.allocatable, sample.allocatable)
        )
        node = replace(node, capacity=capacity, allocatable=allocatable)
        extras = {
            name: least
            for name in sample.allocatable.keys() - {*LEARNED_RESOURCES, *group.estimate.allocatable}
            if (least := min(each.allocatable.get(name, 0) for each in alike))
        }
        return self._noted(template._replace(node=node, size_source=f"the node {sample.name}"), extras)

    def _rank(self, node: Node) -> tuple[bool, ...]:
        """Lowest for those that say most. Some labels, as of GPUs, come minutes after the node is ready."""
        group = self._group
        is_young = self._now < startup_deadline(node, group, self._settings)
        return not is_of_type(node, group), bool(promised(node, group)), not self._has_settled(node), is_young

    def _has_settled(self, node: Node) -> bool:
        return self._now >= settled_at(node, self._settings)

    def _as_it_will_settle(self, node: Node) -> Template:
        unseen = self._unseen()
        expected = in_zone(unseen.node, node.labels[ZONE]) if ZONE in node.labels else unseen.node
        # The old names come with the node's registration, or not at all.
        labels = {key: value for key, value in expected.labels.items() if key not in BETA_LABELS} | dict(node.labels)
        storage = node.storage or expected.storage
        node = replace(node, labels=FrozenMap(labels), taints=expected.taints, storage=storage)
        guesses = {key: guess for key, guess in unseen.guesses.items() if key in storage or key in labels}
        return unseen._replace(node=node, guesses=guesses)

    def _with_taints(self, node: Node, nodes: Sequence[Node], samples: Samples) -> Template:
        group, stated = self._group, self._estimate.taints
        taints, learned = common_taints(nodes, group, self._settings), self._learned
        sure: Sequence[Taint] = ()
        if samples.current and self._has_settled(nodes[0]):
            learned = with_taints_of(nodes, learned, group, self._settings, self._now)
            if len(nodes) == 1:
                taints = tuple(taint for taint in taints if taint in (*stated, *learned.taints))
            sure = [taint for taint in learned.taints if taint not in learned.doubted]
        elif self._is_live and len(samples.drifted) == 1 and not samples.current and self._sized:
            # One node of an older image is too little to rule its group out by, where a launch will show the truth.
            taints = tuple(taint for taint in taints if taint in (*stated, *(learned.taints if learned else ())))
        doubted = tuple(taint for taint in taints if taint not in (*stated, *sure))
        return Template(replace(node, taints=taints), self._source, doubted=doubted, learned=learned)

    def _with_resources(self, template: Template, sample: Node | None) -> Template:
        """A resource that nobody has stated is not therefore absent."""
        found = self._peers.resources_for(template.node)
        if self._learned or sample:
            # Its own nodes have shown which devices it has.
            found = {name: guess for name, guess in found.items() if name == EPHEMERAL_STORAGE}
        if sample and EPHEMERAL_STORAGE in found and EPHEMERAL_STORAGE in sample.allocatable:
            found[EPHEMERAL_STORAGE] = sample.allocatable[EPHEMERAL_STORAGE], f"as on the node {sample.name}"
        guesses = {name: f"{describe(name, amount)} ({basis})" for name, (amount, basis) in found.items()}
        node = _with_more(template.node, {name: amount for name, (amount, _) in found.items()})
        return template._replace(node=node, guesses={**template.guesses, **guesses})

    def _noted(self, template: Template, extras: Resources) -> Template:
        node, sample = template.node, template.sample
        if not (template.learned and sample and self._has_settled(sample)):
            return template
        learned = replace(
            template.learned,
            labels=node.labels,
            zones=self._peers.zones.shown_by(self._group),
            extras=dict(sorted(extras.items())),
            volume_limits=dict(node.volume_limits),
            storage=node.storage,
        )
        return template._replace(learned=learned)


def settled_at(node: Node, settings: Settings) -> float:
    """Drivers start once a node is first ready. One that recovers later has been through all that."""
    is_first = node.ready and node.ready_changed < node.created + settings.max_node_startup_time
    return max(node.created, node.ready_changed if is_first else 0) + SETTLING_SECONDS


def _with_more(node: Node, resources: Resources) -> Node:
    capacity, allocatable = (FrozenMap({**resources, **size}) for size in (node.capacity, node.allocatable))
    return replace(node, capacity=capacity, allocatable=allocatable)


def _updated(old: Node, estimate: Node) -> Node:
    """What the provider says now wins. But labels and taints from kubelet flags show only on real nodes."""
    if ZONE in old.labels and ZONE in estimate.labels:
        old = in_zone(old, estimate.labels[ZONE])
    labels = {**old.labels, **estimate.labels}
    if old.labels.get(INSTANCE_TYPE) == labels.get(INSTANCE_TYPE):
        # The estimate's are only defaults, where the provider does not know them.
        labels |= {key: old.labels[key] for key in (OPERATING_SYSTEM, ARCHITECTURE) if key in old.labels}
    stated = {taint.key for taint in estimate.taints}
    taints = (*estimate.taints, *(taint for taint in old.taints if taint.key not in stated))
    return replace(old, labels=_in_step(labels), taints=taints)


def _in_step(labels: dict[str, str]) -> FrozenMap[str]:
    betas = {beta: labels[key] for beta, key in BETA_LABELS.items() if beta in labels and key in labels}
    return FrozenMap(labels | betas)


def _least(node: Node, group: Group) -> Node:
    """In a group of mixed types, one real node's CPUs and GPUs are no promise of the next one's."""
    if not group.listed.template.mixed or CPU not in group.estimate.capacity:
        return node
    sure = group.estimate

    def least(size: Resources, estimated: Resources) -> Resources:
        kept = {name: amount for name, amount in size.items() if not is_gpu(name) or name in estimated}
        return FrozenMap(kept | ({CPU: estimated[CPU]} if node.capacity.get(CPU, 0) > sure.capacity[CPU] else {}))

    return replace(
        node, capacity=least(node.capacity, sure.capacity), allocatable=least(node.allocatable, sure.allocatable)
    )


def is_of_type(node: Node, group: Group) -> bool:
    """False for a node of a mixed group that is not of the type that planning counts on."""
    return not group.instance_type or node.labels.get(INSTANCE_TYPE, group.instance_type) == group.instance_type


def named(node: Node, name: str) -> Node:
    labels = {key: name if value in (ITS_NAME, node.name or ITS_NAME) else value for key, value in node.labels.items()}
    return replace(node, name=name, labels=FrozenMap({**labels, HOSTNAME: name}))


def in_zone(node: Node, zone: str) -> Node:
    """Storage drivers keep the zone under labels of their own, so every label that holds it is changed."""
    old = node.labels.get(ZONE)
    labels = {key: zone if value == old else value for key, value in node.labels.items()}
    return replace(node, labels=FrozenMap({**labels, ZONE: zone}))
