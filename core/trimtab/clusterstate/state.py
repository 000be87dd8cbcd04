"""The state of every node and group: what is there, what is coming, and what has failed to come."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property

from msgspec.structs import replace

from trimtab.clusterstate.health import ClusterHealth, too_many
from trimtab.clusterstate.made_groups import as_its_source, rests_of_untried, why_held_back, why_retired
from trimtab.clusterstate.membership import may_be, members
from trimtab.clusterstate.notices import NoticeReader
from trimtab.clusterstate.ownership import Ownership, ownerships
from trimtab.clusterstate.prices import Estimator
from trimtab.clusterstate.readiness import NodeState, lacks_labelled_gpu, startup_deadline, state_of
from trimtab.clusterstate.templates import disks
from trimtab.clusterstate.templates.add_ons import with_add_ons
from trimtab.clusterstate.templates.devices import GroupDevices
from trimtab.clusterstate.templates.next_node import NextNode, Samples, Template, settled_at
from trimtab.clusterstate.templates.peers import Peers
from trimtab.model.cluster.nodes import INSTANCE_TYPE, ZONE, Node
from trimtab.model.groups import Group, Instance, InstanceState, LaunchFailure, Made
from trimtab.model.notices import Notice, NoticeKind
from trimtab.model.plan import Cleanup, NodeCounts
from trimtab.model.quantity import EPHEMERAL_STORAGE
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Backoff, Snapshot, Timers
from trimtab.model.times import format_duration, format_time

# Instances that may be another cluster's hold pods up for no longer than a machine usually takes to join.
_BENEFIT_OF_THE_DOUBT = 120


class DecisionTime:
    """The time of a decision. It notes the earliest moment that the decision is waiting for."""

    def __init__(self, now: float) -> None:
        self.now = now
        self.next_change = math.inf

    def before(self, moment: float) -> bool:
        if self.now < moment:
            self.next_change = min(self.next_change, moment)
        return self.now < moment


@dataclass(eq=False)
class GroupState:
    group: Group
    nodes: list[Node]
    template: Template | None = None
    # Where its provider says that it launches, as nodes are labelled.
    zones: list[str] = field(default_factory=list)
    price: float = 0.0
    counts: NodeCounts = field(default_factory=NodeCounts)
    # The zone, where known, of each node that was asked for, has not registered and can still be counted on.
    awaited: list[str] = field(default_factory=list)
    # The target, less the nodes that are being removed and still count in it.
    size: int = 0
    unhealthy: str | None = None
    # By zone, why new nodes had better go elsewhere.
    shunned: dict[str, str] = field(default_factory=dict)
    backoff: Backoff | None = None
    cleanup: Cleanup | None = None
    # For a plan that has no timers: what would be cleaned up if it never came.
    at_deadline: Cleanup | None = None
    # Booting instances that had been given up on, and may go unless pods wait for them.
    late_arrivals: list[Instance] = field(default_factory=list)
    # Why it is taken for another cluster's.
    left_alone: str | None = None
    # Why it cannot grow.
    barred: str | None = None
    # Why its unhealthy nodes are not repaired.
    repair_stopped: str | None = None
    # Why a made group is no longer wanted.
    retired: str | None = None

    @property
    def name(self) -> str:
        return self.group.name

    @property
    def launch_zones(self) -> list[str]:
        """One node's zone says little about its group, so every zone that is listed or seen counts."""
        if self.template is None:
            return []
        zones = self.zones or {node.labels[ZONE] for node in self.nodes if ZONE in node.labels}
        return sorted(zones) or [self.template.node.labels.get(ZONE, "")]


class ClusterState:
    def __init__(self, snapshot: Snapshot, settings: Settings, clock: DecisionTime) -> None:
        self.snapshot, self.cluster, self.history = snapshot, snapshot.cluster, snapshot.history
        self.settings, self.clock = settings, clock
        self.devices = GroupDevices(with_add_ons(snapshot, settings, clock.now), snapshot, settings, clock.now)
        groups = self.devices.groups
        self._sources = {group.name: group for group in groups if not group.listed.made}
        groups = [self._under_its_source(group) for group in groups]
        self.members = members(groups, self.cluster.nodes)
        self._ownerships = ownerships(snapshot, self.members, settings.cluster_name)
        seen = (self.history.timers or Timers()).signals_seen
        self._reader = NoticeReader(settings, clock.now, clock.before, self.history.notices, seen)
        self.notices = self._reader.of_nodes(self.members, self.cluster.nodes)
        # The nodes that the cloud is taking.
        self.interrupted = {
            name: notice for name in sorted(self.notices) if (notice := self.notice(name, NoticeKind.INTERRUPTION))
        }
        self.states = {name: self._state(node) for name, node in self.cluster.nodes.items()}
        for name in [name for name in self.notices if self.states[name] is NodeState.STARTING]:
            # Every node is unready at first.
            del self.notices[name]
        self.health = ClusterHealth(self.cluster.nodes.values(), self.states, settings)
        settled = [
            node
            for name, node in self.cluster.nodes.items()
            if self.states[name] is NodeState.READY and clock.now >= settled_at(node, settings)
        ]
        self.peers = Peers(snapshot, self.members, settled, settings)
        by_group: dict[str, list[Node]] = defaultdict(list)
        for name in sorted(self.members):
            by_group[self.members[name].group.name].append(self.cluster.nodes[name])
        # Sources first, since made groups are modelled on them.
        self.groups: dict[str, GroupState] = {}
        for group in sorted(groups, key=lambda group: (bool(group.listed.made), group.name)):
            self.groups[group.name] = self._assess(group, by_group[group.name])
        self._just_failed: str | None = None
        self._hold_back_the_untried()
        self._enlarge_guessed_disks()
        self.counts = self._count(
            list(self.cluster.nodes.values()),
            unregistered=sum(state.counts.unregistered for state in self.groups.values()),
            long_unregistered=sum(state.counts.long_unregistered for state in self.groups.values()),
        )
        # This stops removals only. Growth is judged by group and zone.
        self.healthy = not too_many(self.counts.unready, self.counts.registered, settings)
        next_nodes = {state: state.template.node for state in self.groups.values() if state.template}
        self._estimator = Estimator((state.group, node) for state, node in next_nodes.items())
        for state, node in next_nodes.items():
            known = state.group.hourly_price
            state.price = self._estimator.price(state.group, node) if known is None else known
        self.prices = {name: self._price(name) for name in self.members}

    def group_of(self, node: str) -> GroupState | None:
        member = self.members.get(node)
        return self.groups[member.group.name] if member else None

    def notice(self, node: str, kind: NoticeKind) -> Notice | None:
        return self.notices[node].get(kind) if node in self.notices else None

    def as_if_made(self, offer: Group) -> GroupState:
        """For one of the snapshot's offers, which must have a price."""
        state = self._assess(self._under_its_source(self.devices.offered(offer)), [])
        assert state.group.hourly_price is not None
        state.price = state.group.hourly_price
        return state

    def why_untried_rests(self, made: Made) -> str | None:
        if self._just_failed:
            return f"is not tried just now, since group {self._just_failed} has failed"
        rests = (rest for rest in rests_of_untried(made, self.history.backoffs) if self.clock.before(rest.until))
        return next((f"is not tried until {format_time(rest.until)}: {rest.message}" for rest in rests), None)

    def _under_its_source(self, group: Group) -> Group:
        return as_its_source(group, self._sources.get(group.listed.made.source)) if group.listed.made else group

    def _state(self, node: Node) -> NodeState:
        if node.name in self.history.departing or node.name in self.interrupted:
            return NodeState.LEAVING
        member = self.members.get(node.name)
        state = state_of(node, member, self.settings, self.clock.now)
        if state is NodeState.READY and member and self.devices.awaited(node, member.group):
            state = NodeState.STARTING
        if state is NodeState.STARTING:
            self.clock.before(startup_deadline(node, member.group if member else None, self.settings))
        self.clock.before(settled_at(node, self.settings))
        return state

    def _assess(self, group: Group, nodes: list[Node]) -> GroupState:
        listed, state = group.listed, GroupState(group, nodes)
        ready = [node for node in nodes if self.states[node.name] is NodeState.READY]
        current = [node for node in ready if not self.members[node.name].instance.drift]
        drifted = [node for node in ready if self.members[node.name].instance.drift]
        samples = Samples(current, drifted, nodes)
        source = self.groups.get(listed.made.source) if listed.made else None
        like = (source.group, source.template) if source and source.template else None
        next_node = NextNode(group, self.peers, self.snapshot, self.settings, self.clock.now, like)
        state.template = next_node.template(samples)
        state.template = state.template and self.devices.noted(state.template, group)
        domains = self.peers.zones.of(group)
        state.zones = sorted({zone for zones in domains.values() for zone in zones})
        if source and not domains:
            state.zones = source.launch_zones
        backoff = self.history.backoffs.get(group.name)
        state.backoff = backoff if backoff and self.clock.before(backoff.until) else None
        leaving = (node.name for node in nodes if self.states[node.name] is NodeState.LEAVING)
        state.size = listed.target - sum(map(self.holds_a_place, leaving))
        self._assess_launches(state, self._ownerships.get(group.name, Ownership()))
        state.awaited = [next(iter(domains.get(place, [place])), "") for place in state.awaited]
        state.unhealthy, state.shunned = self.health.of(group, state.zones, nodes)
        for node in nodes:
            if node.name in self.interrupted and self.interrupted[node.name].reclaim:
                zone = node.labels.get(ZONE, "")
                state.shunned.setdefault(zone, f"is losing node {node.name} to a shortage of capacity")
        state.repair_stopped = self._why_repair_is_stopped(state)
        if listed.made and not state.left_alone:
            state.retired = why_retired(listed.made, self._sources, self.settings)
        state.barred = self._why_barred(state)
        return state

    def holds_a_place(self, node: str) -> bool:
        """Whether it counts toward its group's target. If not, the group fills that place with another."""
        replaced = node in self.interrupted and self.interrupted[node].replaced
        return self.members[node].instance.state is not InstanceState.DELETING and not replaced

    def _why_repair_is_stopped(self, state: GroupState) -> str | None:
        """Ill health counts however recent it is, since a common cause reaches nodes one after another."""
        policy = self.settings.policy_for(state.group.listed.ruled_by)
        if not (policy and policy.repair and self.notices):
            return None
        source, most = state.group.listed.ruled_by, policy.repair.max_unhealthy
        # Made groups are many and small, and each alone would allow one repair.
        for whose, health in (
            (f"group {state.name}", self._ill_health(node.name for node in state.nodes)),
            (f"group {source} and the groups made like it", self._ill_health_by_source[source]),
        ):
            if (unhealthy := health[True]) > most.of(health.total()):
                return f"{unhealthy} of the {health.total()} nodes of {whose} are unhealthy, which is more than {most}"
        return None

    @cached_property
    def _ill_health_by_source(self) -> dict[str, Counter[bool]]:
        by_source: dict[str, list[str]] = defaultdict(list)
        for name, member in self.members.items():
            by_source[member.group.listed.ruled_by].append(name)
        return defaultdict(Counter, {source: self._ill_health(names) for source, names in by_source.items()})

    def _ill_health(self, nodes: Iterable[str]) -> Counter[bool]:
        """How many are unhealthy and how many are not, of those that have started and are to stay."""
        names = (name for name in nodes if self.states[name] is not NodeState.STARTING)
        names = (name for name in names if self.holds_a_place(name) and name not in self.interrupted)
        return Counter(bool(self.notice(name, NoticeKind.UNHEALTHY)) for name in names)

    def _enlarge_guessed_disks(self) -> None:
        templates = {state: state.template for state in self.groups.values() if state.template}
        guessed = {state: template for state, template in templates.items() if disks.is_guessed(template)}
        pending = {shape for shape in self.cluster.waiting_shapes() if EPHEMERAL_STORAGE in shape.requests}
        known = [template.node for state, template in templates.items() if state not in guessed and not state.barred]
        for state, template in guessed.items():
            # A node that is on its way may have been bought for these pods, and will soon show its disk.
            state.template = disks.enlarged(template, pending, () if state.awaited else known)

    def _assess_launches(self, state: GroupState, ownership: Ownership) -> None:
        group, listed = state.group, state.group.listed
        timers = self.history.timers or Timers()
        own = group.options.max_provision_time
        allowed = self.settings.max_node_provision_time if own is None else own

        def overdue(since: float | None, after: float = allowed) -> bool:
            return since is not None and not self.clock.before(since + after)

        registered = {self.members[node.name].instance.id for node in state.nodes}
        vacated = {self.members[node.name].instance.id for node in state.nodes if not self.holds_a_place(node.name)}
        alive = [i for i in listed.instances if i.state != InstanceState.DELETING and i.id not in vacated]
        unregistered = [self._failed_if_interrupted(i) for i in alive if i.id not in registered]
        late = [i for i in unregistered if overdue(timers.unregistered_since.get(i.id))]
        unfilled = max(listed.target - len(alive) - self._come_unlisted(state), 0)
        state.left_alone = ownership.foreign
        if ownership.has_strangers and (late or not ownership.named):
            state.left_alone = "it has running instances that were not asked for here, and has never had a node here"
            since = min(timers.unregistered_since.get(i.id, -math.inf) for i in unregistered)
            if not overdue(since, min(allowed, _BENEFIT_OF_THE_DOUBT)):
                state.awaited = [i.zone for i in unregistered if not i.failure] + [""] * unfilled
        if state.left_alone:
            return
        lost: list[Instance] = [i for i in unregistered if i.failure or i in late]
        state.awaited = [instance.zone for instance in unregistered if instance not in lost]
        state.counts = self._count(state.nodes, len(unregistered) - len(late), len(late))
        missing = unfilled if listed.failure or overdue(timers.launching_since.get(group.name)) else 0
        state.awaited += [""] * (unfilled - missing)
        spare = max(state.size - listed.min_size, 0)
        state.size -= len(lost) + missing

        def cleanup(instances: list[Instance], places: int, spare: int, failure: LaunchFailure | None) -> Cleanup:
            may_remove = ownership.proved and not listed.cannot_shrink
            removable = tuple(i.id for i in instances if may_remove and self._is_surely_empty(i))[:spare]
            return Cleanup(
                group=group.name,
                backoff_message=failure.message if failure else f"no node came within {format_duration(allowed)}",
                code=(failure.code or "cloudProviderError") if failure else "timeout",
                instances=removable,
                unfilled=min(places, spare - len(removable)) if ownership.proved or ownership.named else 0,
            )

        due = cleanup(
            lost, missing, spare, next((i.failure for i in lost if i.failure), listed.failure if missing else None)
        )
        # An instance that cannot be removed backs its group off once, and is then just not counted on.
        last = self.history.backoffs.get(group.name)
        is_news = any(last is None or last.failed_at < timers.unregistered_since.get(i.id, 0) for i in lost)
        if due.instances or missing or is_news:
            state.cleanup = due
        if ownership.proved and not (listed.cannot_shrink or listed.rollout):
            unwanted = [i for i in unregistered if i.given_up and i not in lost and self._is_surely_empty(i)]
            state.late_arrivals = unwanted[: spare - len(due.instances) - due.unfilled]
        if not self.history.timers:
            booting = [instance for instance in unregistered if instance not in lost]
            later = cleanup(booting, unfilled - missing, spare - len(due.instances) - due.unfilled, None)
            state.at_deadline = replace(later, due=False) if later.instances or later.unfilled else None

    def _failed_if_interrupted(self, instance: Instance) -> Instance:
        notice = self._reader.of_instance(instance).get(NoticeKind.INTERRUPTION)
        if notice is None or notice.replaced:
            return instance
        message = f"instance {instance.id} was interrupted before it joined: {notice.detail}"
        return dataclasses.replace(instance, failure=LaunchFailure(message=message, code="Interrupted"))

    def _come_unlisted(self, state: GroupState) -> int:
        """While a group cannot be listed, its new nodes match no instance. They must not be waited for as well."""
        since = self.history.timers.launching_since.get(state.name) if self.history.timers else None
        if not state.group.listed.unknown or since is None:
            return 0
        strays = (node for name, node in self.cluster.nodes.items() if name not in self.members)
        return sum(node.created >= since and node.labels.get(ZONE, "") in state.launch_zones for node in strays)

    def _is_surely_empty(self, instance: Instance) -> bool:
        """One that names a node has joined some cluster. And a node that matches nothing may be this very machine."""
        if instance.protected or instance.node_name or self.history.removals_stopped:
            return False
        if instance.failure or not instance.provider_id:
            return True
        strays = (node for name, node in self.cluster.nodes.items() if name not in self.members)
        suspects = (node for node in strays if may_be(instance.provider_id, node.provider_id))
        return all(
            pod.rules.daemon or pod.rules.mirror for node in suspects for pod in self.cluster.load(node.name).pods
        )

    def _why_barred(self, state: GroupState) -> str | None:
        listed = state.group.listed
        if listed.unknown:
            return f"is in an unknown state: {listed.unknown}"
        if state.left_alone:
            return f"is left alone: {state.left_alone}"
        if listed.cannot_grow:
            return f"cannot grow: {listed.cannot_grow}"
        if state.backoff:
            return f"is backed off until {format_time(state.backoff.until)}: {state.backoff.message}"
        if listed.made and (why := self._why_made_is_barred(state, listed.made)):
            return why
        if state.cleanup:
            return f"has not filled its last request: {state.cleanup.backoff_message}"
        if state.unhealthy:
            return state.unhealthy
        if state.template is None:
            return "has no node to learn from, and its template gives no CPU and memory"
        if listed.target >= listed.max_size:
            return f"is at its maximum size of {listed.max_size}"
        return None

    def _why_made_is_barred(self, state: GroupState, made: Made) -> str | None:
        if state.retired:
            return f"is to be deleted: {state.retired}"
        return why_held_back(made, self._sources[made.source])

    def _hold_back_the_untried(self) -> None:
        """After a new type has failed, its pods are not made to wait for another that may fail too."""
        made = [(state, mark) for state in self.groups.values() if (mark := state.group.listed.made)]
        idle = [(state, mark) for state, mark in made if not any(node.ready for node in state.nodes)]
        self._just_failed = next((state.name for state, _ in idle if state.cleanup), None)
        for state, mark in idle:
            if state.name not in self.history.joined_groups:
                state.barred = state.barred or self.why_untried_rests(mark)

    def _count(self, nodes: list[Node], unregistered: int, long_unregistered: int) -> NodeCounts:
        states = Counter(self.states[node.name] for node in nodes)
        unready = (node for node in nodes if self.states[node.name] is NodeState.UNREADY and node.name in self.members)
        return NodeCounts(
            ready=states[NodeState.READY],
            unready=states[NodeState.UNREADY],
            resource_unready=sum(lacks_labelled_gpu(node, self.members[node.name].group) for node in unready),
            not_started=states[NodeState.STARTING],
            suspended=states[NodeState.SUSPENDED],
            being_deleted=states[NodeState.LEAVING],
            unregistered=unregistered,
            long_unregistered=long_unregistered,
        )

    def _price(self, name: str) -> float:
        (group, instance), node = self.members[name], self.cluster.nodes[name]
        price = group.prices_by_type.get(
            instance.instance_type or node.labels.get(INSTANCE_TYPE, ""), group.hourly_price
        )
        return self._estimator.price(group, node) if price is None else price
