"""Provides the room that a removal's pods will need: on nodes that exist, and on replacements that it buys."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass

from trimtab.clusterstate.membership import members
from trimtab.clusterstate.readiness import NodeState, state_of
from trimtab.control.context import LoopContext
from trimtab.control.disruption.draining import CalledOffError
from trimtab.control.provisioning.arrivals import Arrivals
from trimtab.control.provisioning.launching import Launcher
from trimtab.control.state.group_cache import GroupCache
from trimtab.control.state.timers import TimerTracker
from trimtab.model.cluster.nodes import ZONE
from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import Step
from trimtab.model.snapshot import Reservation


@dataclass
class Replacer:
    context: LoopContext
    group_cache: GroupCache
    timers: TimerTracker
    launcher: Launcher
    arrivals: Arrivals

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
        return keys

    def release(self, keys: Mapping[str, str]) -> None:
        for key in keys.values():
            self.arrivals.by_key.pop(key, None)

    async def wait_for(self, keys: Mapping[str, str]) -> dict[str, str]:
        """Until every replacement can take pods. Returns their real names, by planned name."""
        context, settings = self.context, self.context.settings
        deadline = context.now() + settings.max_node_provision_time + settings.max_node_startup_time
        while len(usable := self._usable(keys)) < len(keys):
            if stopped := context.removals_stopped():
                raise CalledOffError(stopped)
            if context.now() >= deadline:
                raise CalledOffError("its replacements did not come in time")
            await context.change(context.now() + settings.scan_interval)
        return usable

    def _usable(self, keys: Mapping[str, str]) -> dict[str, str]:
        context, found = self.context, {}
        for planned, key in keys.items():
            if key not in self.arrivals.by_key:
                raise CalledOffError("a replacement did not come")
            if node := context.cluster.view().nodes.get(self.arrivals.by_key[key].reservation.node or ""):
                found[planned] = node
        known = members(self.group_cache.groups(), {node.name: node for node in found.values()})
        if drifted := next((name for name, member in known.items() if member.instance.drift), None):
            self.timers.rest_consolidation(f"the replacement {drifted} was drifted from the start")
            raise CalledOffError("its replacement has drifted")
        return {
            planned: node.name
            for planned, node in found.items()
            if state_of(node, known.get(node.name), context.settings, context.now()) is NodeState.READY
            and not node.cordoned
        }
