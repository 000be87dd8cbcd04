"""A simulated cloud that takes machines back, and says so by a listing, a taint or a queue."""

from dataclasses import replace
from itertools import count

from tests.support.virtual.simulated import Simulation
from trimtab.model.cluster.nodes import Node, Taint
from trimtab.model.cluster.pods import Pod
from trimtab.model.notices import NodeSignal, Notice, NoticeKind, NoticeMessage

CHANNELS = ("listing", "taint", "queue")
WARNING = 120
DOOMED = NodeSignal(kind=NoticeKind.INTERRUPTION, taint="example.com/doomed", seconds=WARNING, reclaim=True)


class Queue:
    """As SQS: a message that was received is hidden for a while, and comes again unless it is acknowledged."""

    HIDDEN_SECONDS = 20

    def __init__(self, sim):
        self.sim, self.serial = sim, count()
        self.messages = {}

    def send(self, notices=(), **fields):
        message = NoticeMessage(id=str(next(self.serial)), notices=dict(notices), **fields)
        self.messages[message.id] = message, 0
        self.sim.process.provider_changed()

    def receive(self):
        now = self.sim.clock.now()
        visible = [message for message, until in self.messages.values() if until <= now][:10]
        self.messages |= {message.id: (message, now + self.HIDDEN_SECONDS) for message in visible}
        return visible

    def acknowledge(self, messages):
        for message in messages:
            self.messages.pop(message.id, None)


class Reclaiming(Simulation):
    def __init__(self, **world):
        super().__init__(**world)
        self.queue = Queue(self)
        self.settings = replace(self.settings, interruption_taint=(DOOMED,))
        # Pods that died with their nodes, never told to stop. And workloads, each time that their last replica went.
        self.killed, self.outages = [], []
        self.store.watch(Node, self.note_deaths)
        self.store.watch(Pod, self.note_outage)

    def machine(self, node):
        return next(machine for machine in self.machines.ever if machine.node == node)

    def notice(self, kind=NoticeKind.INTERRUPTION, **fields):
        now = self.clock.now()
        return Notice(**{"kind": kind, "detail": "the cloud says so", "at": now, "deadline": now + WARNING, **fields})

    def reclaim(self, node, channel="listing", **fields):
        machine, notice = self.machine(node), self.notice(reclaim=True, **fields)
        self.safety.deadlines[node] = self.clock.now() + WARNING
        self.clock.after(WARNING, self.cloud.reclaim, machine.group, machine.instance)
        if channel == "listing":
            self.cloud.give_notice(machine.group, machine.instance, notice)
            self.process.provider_changed()
        elif channel == "queue":
            self.queue.send({machine.instance: notice})
        else:
            self.taint(node, DOOMED.taint)

    def taint(self, node, key):
        self.store.update_node(node, taints=(*self.store.node(node).taints, Taint(key)))

    def pods_on(self, node):
        return [pod for pod in self.store.view().load(node).pods if not pod.rules.daemon]

    def note_deaths(self, old, new):
        if old and not new:
            self.killed += [pod.key for pod in self.pods_on(old.name) if pod.deleted is None]

    def note_outage(self, old, new):
        if old and old.ready and old.deleted is None and not old.rules.daemon:
            replicas = self.store.view().replicas.get(old.workload, ())
            if not any(pod.ready and pod.deleted is None for pod in replicas):
                self.outages.append(old.workload)
