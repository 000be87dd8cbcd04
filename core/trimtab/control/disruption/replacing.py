"""Provides the room that a removal's pods will need: on nodes that exist, and on replacements that it buys."""

import asyncio
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass
from functools import partial

from trimtab.clusterstate.membership import Member, members
from trimtab.clusterstate.readiness import NodeState, state_of
from trimtab.clusterstate.templates.devices import served_by
from trimtab.control.context import LoopContext
from trimtab.control.disruption.draining import CalledOffError
from trimtab.control.provisioning.arrivals import Arrivals
from trimtab.control.provisioning.launching import Launcher
from trimtab.control.state.group_cache import GroupCache
from trimtab.control.state.timers import TimerTracker
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import ZONE, Marks, Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import Removal, Step
from trimtab.model.snapshot import Reservation
from trimtab.scheduling.devices.publications import Publications


@dataclass
class Replacer:
    context: LoopContext
    group_cache: GroupCache
    timers: TimerTracker
    launcher: Launcher
    arrivals: Arrivals

    def __post_init__(self) -> None:
        # Nodes whose `reserved` taints are a removal's to lift. The janitor lifts any other.
        self.reserved: set[str] = set()
        # The replacements among them, by reservation.
        self._guarded: dict[str, str] = {}
        self._publications = Publications()

    def reserve(self, step: Step) -> dict[str, str]:
        """Keeps the room and asks for the replacements. Returns the reservations' keys, by planned node name."""
        movers: dict[str, list[Pod]] = defaultdict(list)
        for pod in (pod for removal in step.remove for pod in removal.pods if pod.key in step.moves):
            movers[step.moves[pod.key]].append(pod)
        wanted = {}
        for new in step.add:
            zone = new.node.labels.get(ZONE, "")
            wanted[new.name] = Reservation(group=new.group, zone=zone, movers=tuple(movers.pop(new.name, ())))
        for name, pods in movers.items():
            wanted[name] = Reservation(group="", node=name, movers=tuple(pods))
        keys = {name: self.arrivals.add(reservation, replaces=True) for name, reservation in wanted.items()}
        self.launcher.launch(step.add)
        if step.add and self.context.settings.max_bulk_soft_taint_count:
            self.context.spawn(self._steer_away_from(step.remove))
        return keys

    async def _steer_away_from(self, removals: Iterable[Removal]) -> None:
        """A pod that lands on them while the replacements boot could keep them. The janitor lifts this if they stay."""
        taint = partial(marks.softly_tainted, key=marks.DELETION_CANDIDATE, now=self.context.now())
        for removal in removals:
            await self.context.try_edit(removal.name, taint)

    def release(self, keys: Mapping[str, str]) -> None:
        for key in keys.values():
            self.arrivals.by_key.pop(key, None)
            self.reserved.discard(self._guarded.pop(key, ""))

    async def wait_for(self, keys: Mapping[str, str], removals: Collection[Removal]) -> dict[str, str]:
        """Until every replacement can take pods. Returns their real names, by planned name."""
        context, settings = self.context, self.context.settings
        deadline = context.now() + settings.max_node_provision_time + settings.max_node_startup_time
        while len(usable := self._usable(keys)) < len(keys):
            if stopped := context.removals_stopped():
                raise CalledOffError(stopped)
            if context.now() >= deadline:
                raise CalledOffError("its replacements did not come in time")
            await context.change(context.now() + settings.scan_interval)
        # A Job that has landed in the way may soon end. Unused, the replacements would be paid for this long anyway.
        policies = (self.group_cache.policy_of(removal.group) for removal in removals)
        patience = min(each.consolidate_after if each and each.consolidation else 0 for each in policies)
        known = {pod.uid for removal in removals for pod in removal.pods}
        nodes = [*usable.values(), *(removal.name for removal in removals)]
        await context.until(lambda: not self._has_new_jobs(nodes, known), min(patience, deadline - context.now()))
        return usable

    async def open_up(self, keys: Mapping[str, str]) -> None:
        """Lets pods onto the replacements. One that is only to hold a buffer's room would draw them all."""
        arrivals = self.arrivals.by_key
        awaiting = (key for key in keys.values() if key not in arrivals or arrivals[key].reservation.movers)
        names = [self._guarded.pop(key) for key in awaiting if key in self._guarded]
        self.reserved.difference_update(names)
        await asyncio.gather(*map(self._sync_taint, names))

    def _guard(self, key: str, name: str) -> None:
        """The scheduler favours an empty node, so any new pod would take the room that it was bought for."""
        if key not in self._guarded:
            self._guarded[key] = name
            self.reserved.add(name)
            self.context.spawn(self._sync_taint(name))

    async def _sync_taint(self, name: str) -> None:
        def edit(current: Marks) -> Marks:
            # Judged at the moment of writing, so that a slow taint cannot land after it was lifted.
            if name in self.reserved:
                return marks.softly_tainted(current, marks.RESERVED, self.context.now())
            return marks.untainted(current, marks.RESERVED)

        await self.context.try_edit(name, edit)

    def _has_new_jobs(self, nodes: Iterable[str], known: Collection[str]) -> bool:
        view = self.context.cluster.view()
        return any(pod.is_of_job and pod.uid not in known for node in nodes for pod in view.load(node).pods)

    def _usable(self, keys: Mapping[str, str]) -> dict[str, str]:
        context, found = self.context, {}
        for planned, key in keys.items():
            if key not in self.arrivals.by_key:
                raise CalledOffError("a replacement did not come")
            if node := context.cluster.view().nodes.get(self.arrivals.by_key[key].reservation.node or ""):
                found[planned] = node
                self._guard(key, node.name)
        known = members(self.group_cache.groups(), {node.name: node for node in found.values()})
        if drifted := next((name for name, member in known.items() if member.instance.drift), None):
            self.timers.rest_consolidation(
                known[drifted].group.name, f"the replacement {drifted} was drifted from the start"
            )
            raise CalledOffError("its replacement has drifted")
        return {
            planned: node.name
            for planned, node in found.items()
            if self._is_ready(node, known.get(node.name), self.arrivals.by_key[keys[planned]].reservation.movers)
        }

    def _is_ready(self, node: Node, member: Member | None, movers: Iterable[Pod]) -> bool:
        context, view = self.context, self.context.cluster.view()
        if member and (drivers := self._publications.drivers(node, view)):
            member = member._replace(group=served_by(member.group, drivers))
        is_ready = state_of(node, member, context.settings, context.now()) is NodeState.READY and not node.cordoned
        return is_ready and self._publications.suffice(movers, node, view)
