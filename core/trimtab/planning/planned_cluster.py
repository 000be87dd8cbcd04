"""The cluster as a decision works on it: booting nodes in place, and new ones to be had within the limits."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass
from functools import cached_property

from msgspec.structs import replace

from trimtab.clusterstate.readiness import NodeState, once_started, unexpected_taints
from trimtab.clusterstate.state import ClusterState, GroupState
from trimtab.clusterstate.templates.next_node import SETTLING_SECONDS, in_zone, named, settled_at
from trimtab.clusterstate.templates.peers import own_keys
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import ZONE, Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.quantity import CPU, MEMORY
from trimtab.planning.expanders import PRIORITY_CONFIG_MAP, tier_of
from trimtab.planning.made_groups.ceilings import Ceilings
from trimtab.planning.preferences import Preferences
from trimtab.planning.spot_layout import SpotLayout
from trimtab.planning.stand_ins import StandIns
from trimtab.planning.supply import SUPPLY, Offering
from trimtab.scheduling.daemons import Daemons
from trimtab.scheduling.layout import Layout, Trial
from trimtab.scheduling.table import Mask


@dataclass(frozen=True)
class Limit:
    """A cap on the whole cluster. With no resource, it is on the number of nodes."""

    flag: str
    resource: str | None
    most: int

    def taken_by(self, node: Node) -> int:
        if self.resource is None:
            return 1
        is_virtual = node.labels.get("type") == "virtual-kubelet"
        return 0 if is_virtual else (node.capacity or node.allocatable).get(self.resource, 0)


class PlannedCluster:
    def __init__(self, cluster_state: ClusterState) -> None:
        self.state, self.observed, self.settings = cluster_state, cluster_state.cluster, cluster_state.settings
        self.daemons = Daemons(self.observed)
        self._withheld: frozenset[Offering] = frozenset()
        self._bought: dict[int, Offering] = {}
        self._rows_bought: dict[Offering, list[int]] = defaultdict(list)
        # Rows that are on their way, with their groups, and the names of reservations by row.
        self.arriving: dict[int, GroupState] = {}
        self.reserved: dict[int, str] = {}
        # By row, the placeholders that stand for buffers' room.
        self.buffered: dict[int, list[Pod]] = {}
        self.assumptions: list[str] = []
        self._desperate = False
        self.stand_ins = StandIns(
            self.observed, cluster_state.history.sizes, protect_workloads=self.settings.protect_workloads
        )
        starting = {name: node for name in self.observed.nodes if (node := self._once_started(name))}
        self.layout = Layout(
            self.observed, nodes={**self.observed.nodes, **starting}.values(), nominated=False, must_start=True
        )
        self.spot = SpotLayout(cluster_state, self.layout, self.arriving)
        self._prepare_rows(starting)
        for state in cluster_state.groups.values():
            self._add_awaited(state)
        self._paid_for = len(self.layout.nodes)
        self.preferences = Preferences(
            self.layout, self.settings, booting=self.rows_where(self.arriving), pools=self.spot.pools.exist
        )

    @cached_property
    def offerings(self) -> list[Offering]:
        """For every group whose nodes' size is known, whether or not it may grow."""
        # They are built on first use, which may be inside a trial, and must keep their daemons when it is undone.
        with self.layout.outside_trials():
            return [
                Offering(state, self._add(state, zone, _unborn(state, zone), present=False), zone, len(zones) == 1)
                for supply in SUPPLY
                for state in supply(self.state)
                if (zones := state.launch_zones)
                for zone in zones
            ]

    @cached_property
    def priorities(self) -> str | None:
        config_map = self.observed.config_maps.get(f"{self.settings.namespace}/{PRIORITY_CONFIG_MAP}")
        return config_map.data.get("priorities") if config_map else None

    @cached_property
    def tiers(self) -> dict[str, int]:
        """Each group's rank under the priority expander, 0 being the first choice. All are 0 without it."""
        text = self.priorities if "priority" in self.settings.expander else None
        return {each.group.name: tier_of(each.group.group.listed.ruled_by, text) for each in self.offerings}

    @cached_property
    def limits(self) -> list[Limit]:
        settings = self.settings
        limits = [
            Limit("--cores-total", CPU, settings.cores_total[1]),
            Limit("--memory-total", MEMORY, settings.memory_total[1]),
        ]
        if settings.max_nodes_total:
            limits.append(Limit("--max-nodes-total", None, settings.max_nodes_total))
        return limits

    def trial(self) -> AbstractContextManager[Trial]:
        """Placements, removals and purchases in the block are undone at its end, unless the trial is committed."""
        return self.layout.trial()

    def buy(self, offering: Offering) -> int:
        # No real node's name has a plus sign. The plan gives new nodes their final names.
        row = self._add(offering.group, offering.zone, f"+{len(self.layout.nodes)}")
        self._bought[row] = offering
        self._rows_bought[offering].append(row)
        return row

    def purchases(self) -> dict[int, Offering]:
        return {row: offering for row, offering in self._bought.items() if self.layout.present[row]}

    def _numbers_bought(self) -> dict[Offering, int]:
        """Limits are looked at before every purchase, so this must not loop over the nodes."""
        numbers = {offering: int(self.layout.present[rows].sum()) for offering, rows in self._rows_bought.items()}
        return {offering: number for offering, number in numbers.items() if number}

    def _bought_by_group(self) -> Counter[GroupState]:
        numbers = Counter[GroupState]()
        for offering, number in self._numbers_bought().items():
            numbers[offering.group] += number
        return numbers

    def group_sizes(self) -> Counter[str]:
        sizes = Counter({state.name: number for state, number in self._bought_by_group().items()})
        sizes.update({name: state.size for name, state in self.state.groups.items()})
        sizes.subtract(state.name for row, state in self.arriving.items() if not self.layout.present[row])
        return sizes

    def group_headroom(self) -> dict[str, int]:
        bought = Counter({state.name: number for state, number in self._bought_by_group().items()})
        listed = (offering.group.group.listed for offering in self.offerings)
        return {group.name: group.max_size - group.target - bought[group.name] for group in listed}

    def cluster_headroom(self) -> dict[Limit, int]:
        bought = [(self.layout.nodes[offering.row], number) for offering, number in self._numbers_bought().items()]
        return {
            limit: limit.most - self.taken[limit] - sum(number * limit.taken_by(node) for node, number in bought)
            for limit in self.limits
        }

    def ceilings(self) -> Ceilings:
        return Ceilings(self.state, self._bought_by_group())

    def obstacles(self) -> dict[Offering, str | None]:
        """Why one more node cannot be had from each offering, if it cannot."""
        by_group, by_limit, ceilings = self.group_headroom(), self.cluster_headroom(), self.ceilings()

        def obstacle(offering: Offering) -> str | None:
            if offering.group.barred:
                return offering.group.barred
            if (shunned := offering.group.shunned.get(offering.zone)) and not self._is_last_resort(offering):
                return shunned
            pool = None if self._desperate else self.spot.pool_at(offering.row)
            if avoided := self.spot.pools.why_avoided(pool, to_save=self.preferences.to_save):
                return f"is in a spot pool that {avoided}"
            if offering in self._withheld:
                return "may not replace these nodes"
            if by_group[offering.group.name] < 1:
                return f"would pass its maximum size of {offering.group.group.listed.max_size}"
            if reached := ceilings.obstacle(offering.group.group, offering.group.price):
                return reached
            node = self.layout.nodes[offering.row]
            passed = next((limit for limit, left in by_limit.items() if limit.taken_by(node) > left), None)
            return f"would take the cluster past {passed.flag}" if passed else None

        return {offering: obstacle(offering) for offering in self.offerings}

    @contextmanager
    def failing_zones_too(self) -> Iterator[None]:
        """For pods that have nowhere else to go. A zone may only look failed, because one large group in it is."""
        self._desperate = True
        try:
            yield
        finally:
            self._desperate = False

    def _is_last_resort(self, offering: Offering) -> bool:
        # The cloud would launch in a sound zone, if the group has one, and that node would not help.
        return self._desperate and offering.group.shunned.keys() >= set(offering.group.launch_zones)

    @contextmanager
    def offering_only(self, offerings: Iterable[Offering]) -> Iterator[None]:
        self._withheld = frozenset(self.offerings).difference(offerings)
        try:
            yield
        finally:
            self._withheld = frozenset()

    def open_offerings(self) -> list[Offering]:
        return [offering for offering, obstacle in self.obstacles().items() if obstacle is None]

    @cached_property
    def taken(self) -> dict[Limit, int]:
        return {limit: sum(map(limit.taken_by, self.layout.nodes[: self._paid_for])) for limit in self.limits}

    def rows_where(self, rows: Iterable[int]) -> Mask:
        mask = ~self.layout.table.everywhere()
        mask[list(rows)] = True
        return mask

    def stand_in(self, pod: Pod) -> Pod:
        return self.stand_ins.of(pod)

    def _once_started(self, name: str) -> Node | None:
        node = self.observed.nodes[name]
        is_starting = self.state.states[name] is NodeState.STARTING or self._awaits_a_driver(node)
        if not (is_starting or marks.HOLD in node.annotations):
            return None
        state = self.state.group_of(name)
        if state is None or self.state.states[name] not in (NodeState.STARTING, NodeState.READY):
            return None
        if state.template is None:
            return once_started(node, None, state.group, self.settings)
        expected = self._expected(state.template.node, name, node.labels.get(ZONE, ""))
        started = once_started(node, expected, state.group, self.settings)
        lifted = unexpected_taints(node, expected.taints, state.group, self.settings) if is_starting else ()
        taints, devices = (
            tuple(t for t in started.taints if t not in lifted),
            self.state.devices.awaited(node, state.group),
        )
        return replace(started, storage=expected.storage, taints=taints, devices=devices)

    def _awaits_a_driver(self, node: Node) -> bool:
        """A driver labels a node, lifts its taint and publishes its capacity some time after the node is ready."""
        cluster_state = self.state
        state = cluster_state.group_of(node.name) if cluster_state.clock.now < settled_at(node, self.settings) else None
        if state is None or state.template is None:
            return False
        expected = state.template.node
        if unexpected_taints(node, expected.taints, state.group, self.settings):
            return True
        if any(map(cluster_state.peers.is_topology, expected.labels.keys() - node.labels.keys())):
            return True
        published = cluster_state.peers.local_storage.when_new([node], own_keys(expected.labels))
        return not expected.storage.keys() <= published.keys()

    def _expected(self, template: Node, name: str, zone: str) -> Node:
        if zone and template.labels.get(ZONE) != zone:
            template = self.state.peers.placed_in(in_zone(template, zone), zone)
        return named(template, name)

    def _prepare_rows(self, starting: dict[str, Node]) -> None:
        layout, cutoff = self.layout, self.settings.expendable_pods_priority_cutoff
        loads = (load for load in map(self.observed.load, layout.rows) if load.lowest_priority < cutoff)
        low = (pod for load in loads for pod in load.pods if pod.shape.priority < cutoff)
        layout.displace([pod for pod in low if not (pod.rules.daemon or pod.rules.mirror)])
        for name, row in layout.rows.items():
            if layout.drivers.required and (name in starting or self._is_settling(layout.nodes[row])):
                layout.drivers.expect(name, like=self._settled_sample(self.state.group_of(name)))
            if name in starting:
                state = self.arriving[row] = self.state.groups[self.state.members[name].group.name]
                sample = state.template.sample if state.template else None
                for pod in self.daemons.still_to_come(starting[name], sample):
                    layout.place(pod, row)
            elif self.state.states[name] is not NodeState.READY:
                layout.close(row)
        for key, reservation in sorted(self.state.history.reservations.items()):
            if reservation.node in layout.rows:
                self.reserved[layout.rows[reservation.node]] = key

    def _is_settling(self, node: Node) -> bool:
        """A node's CSI drivers register only once it is ready."""
        return self.state.clock.before(max(node.created, node.ready_changed) + SETTLING_SECONDS)

    def _settled_sample(self, state: GroupState | None) -> str | None:
        sample = state.template.sample if state and state.template else None
        return sample.name if sample and sample.ready and not self._is_settling(sample) else None

    def _add_awaited(self, state: GroupState) -> None:
        zones, reservations = state.launch_zones, self.state.history.reservations
        waiting = sorted(key for key, r in reservations.items() if r.group == state.name and r.node is None)
        # A node may have registered since the controller last handed out reservations.
        for row in [row for row, owner in self.arriving.items() if owner is state and row not in self.reserved]:
            if waiting:
                self.reserved[row] = waiting.pop(0)
        for index, known_zone in enumerate(sorted(state.awaited, reverse=True) if zones else ()):
            key = next((k for k in waiting if reservations[k].zone == known_zone), waiting[0] if waiting else None)
            guess = reservations[key].zone if key else zones[index % len(zones)]
            zone = zones[0] if len(zones) == 1 else known_zone or guess
            row = self._add(state, zone, f"{state.name} (booting, {index + 1})", booting=True)
            self.arriving[row] = state
            if key:
                waiting.remove(key)
                self.reserved[row] = key

    def _add(self, state: GroupState, zone: str, name: str, *, present: bool = True, booting: bool = False) -> int:
        assert state.template is not None
        node = self._expected(state.template.node, name, zone)
        if booting:
            node = replace(node, taints=tuple(taint for taint in node.taints if taint not in state.template.doubted))
        pods = self.daemons.on_new(node, state.template.sample)
        if self.layout.drivers.required:
            self.layout.drivers.expect(name, like=self._settled_sample(state))
        self.spot.expect(name, state, zone)
        return self.layout.add_node(node, pods, present=present)


def _unborn(state: GroupState, zone: str) -> str:
    """Users read it where a pod asks for a node by name."""
    return f"(a new name in {state.name} {zone}".rstrip() + ")"
