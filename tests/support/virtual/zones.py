"""Zones that fail, in a simulated world."""

from trimtab.model.cluster.nodes import ZONE, Node, Taint

# Kubernetes' default toleration of a node that is not ready.
TOLERATED_SECONDS = 300
UNREACHABLE = Taint("node.kubernetes.io/unreachable")


class Zones:
    """In a failed zone every node is unready, whenever it registers, and in time loses its pods."""

    def __init__(self, sim):
        self.sim = sim
        self.failed = set()
        self.dark = set()
        sim.store.watch(Node, self.node_changed)

    def fail(self, zone, seconds):
        self.failed.add(zone)
        self.darken()
        self.sim.clock.after(TOLERATED_SECONDS, self.evict, zone)
        self.sim.clock.after(seconds, self.mend, zone)

    def nodes(self, zone):
        return [node for _, node in sorted(self.sim.store.view().nodes.items()) if node.labels.get(ZONE) == zone]

    def node_changed(self, old, new):
        if new and new.ready and new.labels.get(ZONE) in self.failed:
            self.sim.clock.after(0, self.darken)

    def darken(self):
        for node in [node for zone in sorted(self.failed) for node in self.nodes(zone) if node.ready]:
            self.dark.add(node.name)
            self.sim.machines.set_ready(node.name, False)
            self.sim.store.update_node(node.name, taints=tuple(dict.fromkeys([*node.taints, UNREACHABLE])))

    def evict(self, zone):
        for node in self.nodes(zone) if zone in self.failed else ():
            for pod in self.sim.store.view().load(node.name).pods:
                if not pod.rules.daemon:
                    self.sim.store.drop(pod)

    def mend(self, zone):
        self.failed.discard(zone)
        for node in self.nodes(zone):
            if node.name in self.dark:
                self.sim.store.update_node(node.name, taints=tuple(t for t in node.taints if t != UNREACHABLE))
                self.sim.machines.set_ready(node.name, True)
