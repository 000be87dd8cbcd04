"""The safety rules, checked against the simulated world's own state at every write and every change to a node."""

import math

from trimtab.control.loop_events import ScaleUpFailed
from trimtab.model.cluster.marks import DELETION_CANDIDATE, HOLD, REMOVAL, RESERVED, TO_BE_DELETED, has_taint, record_in
from trimtab.model.cluster.nodes import CORDON_TAINT, Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.groups import InstanceState
from trimtab.model.policy import Reason
from trimtab.simulation.cluster.api import STALE_AFTER_SECONDS
from trimtab.simulation.journal import Verb

OWN_TAINTS = {TO_BE_DELETED, DELETION_CANDIDATE, RESERVED, CORDON_TAINT}
# As docs/interruptions.md promises.
GIVE_BACK_SECONDS = 20


class BrokenRuleError(AssertionError):
    pass


class Safety:
    def __init__(self, sim):
        self.sim = sim
        self.removed_nodes = set()
        self.operator_cordons = set()
        self.backoffs = {}
        self.foreign_groups = set()
        # By workload, when its controller or a failure last took a ready pod. And the pods that trimtab asked to go.
        self.lost_replica = {}
        self.evicted = set()
        # By node, when the cloud takes it.
        self.deadlines = {}
        sim.journal.listeners.append(self.check)
        sim.store.watch(Node, self.node_changed)
        sim.store.watch(Pod, self.pod_changed)

    def require(self, holds, rule, message):
        if not holds:
            error = BrokenRuleError(f"rule {rule}, at {self.sim.clock.now() - self.sim.clock.start:.2f} s: {message}")
            # From a timer, since trimtab would take an error raised into its call for the server's, and carry on.
            self.sim.clock.after(0, _raise, error)

    def decided(self, snapshot, plan, seconds):
        pass

    def on_event(self, event):
        if isinstance(event, ScaleUpFailed):
            self.backoffs[event.group] = (self.sim.process.number, self.sim.clock.now(), event.until)

    def check(self, write):
        lost_at = self.sim.processes[write.process].lease.lost_at
        self.require(lost_at is None or write.sent <= lost_at, 2, f"{write.verb} {write.subject} without the lease")
        if write.verb in (Verb.GROW, Verb.REMOVE, Verb.GIVE_UP, Verb.FOLLOW, Verb.DELETE):
            foreign = write.subject in self.foreign_groups
            self.require(not foreign, 1, f"{write.verb} in {write.subject}, which is another cluster's")
        match write.verb:
            case Verb.REMOVE:
                self.check_removal(write.subject, write.detail)
            case Verb.EVICT | Verb.DELETE_POD:
                self.check_eviction(write)
            case Verb.SURGE:
                self.check_surge(write.detail)
            case Verb.EDIT_NODE:
                self.check_edit(self.sim.store.node(write.subject), write)
            case Verb.GROW:
                process, since, until = self.backoffs.get(write.subject, (None, 0, 0))
                early = process == write.process and since < write.sent < until
                self.require(not early, 5, f"grew {write.subject} while it was backed off")

    def check_removal(self, group, instance):
        listed = self.sim.cloud[group]
        self.require(not listed.cannot_shrink, 1, f"removed from {group}, which cannot shrink")
        going = any(i.id == instance and i.state is InstanceState.DELETING for i in listed.instances)
        node = next((self.sim.store.node(m.node) for m in self.sim.machines if m.instance == instance), None)
        if node and not going and not self.is_out_of_time(node.name, GIVE_BACK_SECONDS):
            self.removed_nodes.add(node.name)
            self.check_drained(node.name)

    def check_drained(self, node):
        # Only a terminationGracePeriod cuts a pod's shutdown short.
        now = math.inf if self.may_force(node) else self.sim.clock.now()
        for pod in self.sim.store.view().load(node).pods:
            spared = pod.rules.daemon or pod.rules.mirror or (pod.deleted is not None and pod.deleted <= now)
            self.require(spared, 1, f"{node} was removed under {pod.key}")

    def check_eviction(self, write):
        pod = self.sim.store.current(write.detail)
        if not pod or not (node := self.sim.store.node(pod.node)):
            return
        self.require(not pod.shape.unmodelled, 3, f"evicted {pod.key}, which {pod.shape.unmodelled}")
        on_time = write.at - write.sent < 1
        # An eviction that right-sizing asked for is one write, and no step of a removal that could be cut short.
        for_size = self.sim.sizing and pod.key in self.sim.sizing.sizes().to_replace
        accounted_for = REMOVAL in node.annotations or for_size
        self.require(accounted_for or not on_time, 4, f"evicted {pod.key} with nothing recorded")
        if write.verb is Verb.DELETE_POD:
            out_of_time = self.is_out_of_time(node.name, GIVE_BACK_SECONDS + pod.rules.grace_seconds)
            self.require(self.may_force(node.name) or out_of_time, 1, f"deleted {pod.key}")
        elif pod.deleted is None and self.sim.settings.protect_workloads:
            self.check_availability(pod, record_in(node.marks, REMOVAL), write)
        self.evicted.add(pod.uid)

    def check_availability(self, pod, record, write):
        for_money = record is None or record.reason in (Reason.EMPTY, Reason.UNDERUTILIZED)
        expendable = pod.shape.priority < self.sim.settings.expendable_pods_priority_cutoff
        workload = self.sim.workloads.owner_of(pod)
        if not for_money or expendable or pod.rules.safe_to_evict == "true" or not workload:
            return
        self.require(workload.kind != "Job", 7, f"threw away the work of {pod.key}")
        # A second's allowance, for the time between looking and writing.
        unforeseeable = max(self.lost_replica.get(pod.workload, 0), pod.ready_since) > write.sent - 1
        if pod.ready and self.sim.workloads.replicas(workload) and not unforeseeable:
            others = [other for other in self.sim.store.view().replicas[pod.workload] if other.uid != pod.uid]
            self.require(any(map(_serves, others)), 7, f"took down {pod.key}, the last ready replica")

    def check_surge(self, pod):
        workload = self.sim.workloads.owner_of(pod)
        may = workload.kind == "ReplicaSet" and workload.deployment and not workload.deployment.no_surge
        self.require(may, 7, f"started a second copy of {pod.key}")

    def pod_changed(self, old, new):
        if old and _serves(old) and not (new and _serves(new)) and old.uid not in self.evicted:
            self.lost_replica[old.workload] = self.sim.clock.now()

    def is_out_of_time(self, node, needed):
        return self.sim.clock.now() + needed >= self.deadlines.get(node, math.inf)

    def may_force(self, node):
        policy = self.sim.settings.policy_for(next(m.group for m in self.sim.machines.ever if m.node == node))
        return policy is not None and policy.termination_grace_period is not None

    def check_edit(self, node, write):
        marks = write.detail
        others = [{taint for taint in each.taints if taint.key not in OWN_TAINTS} for each in (node, marks)]
        self.require(others[0] == others[1], 4, f"changed others' taints on {node.name}")
        self.require(marks.cordoned or node.name not in self.operator_cordons, 4, f"uncordoned {node.name}")
        if marks.cordoned and not node.cordoned:
            records = [record_in(marks, key) for key in (HOLD, REMOVAL)]
            self.require(any(r and r.cordoned for r in records), 4, f"cordoned {node.name} with nothing recorded")
        if has_taint(marks, TO_BE_DELETED) and not has_taint(node.marks, TO_BE_DELETED):
            # A second's allowance, for the time between looking and writing.
            silence = self.sim.api.silent_for() - (write.at - write.sent) - 1
            self.require(silence <= STALE_AFTER_SECONDS, 2, f"began to remove {node.name} on a stale cache")

    def node_changed(self, old, new):
        if old and not new and old.name in self.removed_nodes:
            self.check_drained(old.name)

    def cordon_by_hand(self, node):
        self.operator_cordons.add(node)
        self.sim.store.update_node(node, cordoned=True)


def _serves(pod):
    return pod.ready and pod.deleted is None


def _raise(error):
    raise error
