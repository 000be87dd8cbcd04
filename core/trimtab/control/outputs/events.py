"""Which events to record, with Cluster Autoscaler's reasons."""

from collections.abc import Callable, Iterator

from trimtab.control import loop_events
from trimtab.control.outputs.event_sink import Event, EventSink, Subject
from trimtab.control.ports import Observer
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.plan import Plan, Removal
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.model.wording import notice_in_words
from trimtab.planning.expanders import PRIORITY_CONFIG_MAP, parse_priorities


class Events(Observer):
    """Those about the cluster as a whole go on `status`, the status ConfigMap."""

    def __init__(self, sink: EventSink, status: Subject, settings: Callable[[], Settings]) -> None:
        self._sink = sink
        self._status = status
        self._settings = settings
        self._latest = Cluster(), Plan(now=0)
        self._made: set[str] = set()

    def decided(self, snapshot: Snapshot, plan: Plan, seconds: float) -> None:
        known = {pool.name for pool in self._latest[1].spot_pools if pool.avoided}
        for pool in plan.spot_pools:
            if pool.avoided and pool.name not in known:
                self._warn("SpotPoolAvoided", f"The spot pool {pool.name} {pool.avoided}")
        self._latest = snapshot.cluster, plan
        self._made = {group.name for group in (*snapshot.groups, *snapshot.offers) if group.listed.made}
        if plan.unschedulable or not plan.healthy or any(group.repair_stopped for group in plan.groups.values()):
            self._sink.send_when_idle(self._standing_events())

    def on_event(self, event: loop_events.LoopEvent) -> None:
        match event:
            case loop_events.ScaledUp():
                self._scaled_up(event)
            case loop_events.ScaleUpFailed(group=group, code=code, message=message):
                reason = {"timeout": "ScaleUpTimedOut", "cloudProviderError": "FailedToScaleUpGroup"}.get(code)
                self._warn(reason or "ScaleUpFailed", f"Scale-up failed for group {group}: {message}")
            case loop_events.GiveUpFailed(group=group, error=error):
                self._warn("FailedToRevertScaleUp", f"Failed to revert the scale-up of group {group}: {error}")
            case loop_events.UnregisteredRemoved(instance=instance, error=None):
                self._sink.send(Event(self._status, "DeleteUnregistered", f"Removed unregistered node {instance}"))
            case loop_events.UnregisteredRemoved(instance=instance, error=error):
                self._warn("DeleteUnregisteredFailed", f"Failed to remove node {instance}: {error}")
            case loop_events.RemovalStarted(removal=removal):
                self._removal_started(removal)
            case loop_events.RemovalEnded(removal=removal, error=error) if error:
                message = f"failed to remove the node: {error}"
                self._sink.send(Event(self._node(removal.name), "ScaleDownFailed", message, warning=True))
            case loop_events.Evicted():
                self._sink.send_later([_eviction(event)])
            case loop_events.Surged(pod=pod):
                self._sink.send(Event(_pod(pod), "Surge", "starting its replacement before it is evicted"))
            case loop_events.SteeringStopped(message=message):
                self._warn("SteeringStopped", message)
            case loop_events.MarksLifted(node=node):
                message = "lifted the marks that an earlier autoscaler left on the node"
                self._sink.send(Event(self._node(node), "ClusterAutoscalerCleanup", message))
            case _:
                self._about_a_made_group(event)
                self._about_an_interruption(event)

    def _about_a_made_group(self, event: loop_events.LoopEvent) -> None:
        match event:
            case loop_events.GroupMade(group=group, source=source):
                self._sink.send(Event(self._status, "MadeGroup", f"Made group {group}, like {source}"))
            case loop_events.GroupDeleted(group=group, why=why):
                self._sink.send(Event(self._status, "DeletedGroup", f"Deleted the made group {group}: {why}"))

    def _about_an_interruption(self, event: loop_events.LoopEvent) -> None:
        match event:
            case loop_events.NoticeSeen(node=node, notice=notice):
                reason = f"{notice.kind.capitalize()}Notice"
                self._sink.send_later([Event(self._node(node), reason, notice_in_words(notice), warning=True)])
            case loop_events.EvictionForced(pod=pod, why=why):
                message = f"deleted, since its node is about to be taken, although {why}"
                self._sink.send_later([Event(_pod(pod), "EvictionForced", message, warning=True)])
            case loop_events.Evacuated(node=node, left=left) if left:
                message = f"its time ran out with {len(left)} of its pods not told to stop, such as {left[0].key}"
                self._sink.send(Event(self._node(node), "InterruptedUndrained", message, warning=True))

    def _scaled_up(self, up: loop_events.ScaledUp) -> None:
        sizes = f"size set to {up.new_target} instead of {up.old_target} (max: {up.max_size})"
        self._sink.send(Event(self._status, "ScaledUpGroup", f"Scale-up: group {up.group} {sizes}"))
        message = f"pod triggered scale-up: [{{{up.group} {up.old_target}->{up.new_target} (max: {up.max_size})}}]"
        self._sink.send_later(Event(_pod(pod), "TriggeredScaleUp", message) for pod in up.pods)
        if "priority" in self._settings().expander:
            self._sink.send_later(self._priority_events())

    def _priority_events(self) -> Iterator[Event]:
        """The expander passes over a mistake in silence, so that pods never wait for it to be mended."""
        (cluster, plan), namespace = self._latest, self._settings().namespace
        subject = Subject("ConfigMap", PRIORITY_CONFIG_MAP, namespace)
        found = cluster.config_maps.get(f"{namespace}/{PRIORITY_CONFIG_MAP}")
        try:
            tiers = parse_priorities(found.data.get("priorities", "") if found else "")
        except ValueError as error:
            message = f"The key `priorities` is ignored: {error if found else 'the ConfigMap does not exist'}"
            yield Event(subject, "PriorityConfigMapInvalid", message, warning=True)
            return
        own = plan.groups.keys() - self._made
        unmatched = sorted(name for name in own if not any(p.search(name) for tier in tiers for p in tier))
        if unmatched:
            reason = "NoGroupMatched" if len(unmatched) == len(own) else "NotMatchedGroup"
            yield Event(
                subject, f"PriorityConfigMap{reason}", f"No priority matches {', '.join(unmatched)}", warning=True
            )

    def _removal_started(self, removal: Removal) -> None:
        why = f"{removal.reason}: {removal.detail}" if removal.detail else removal.reason
        reason, what = ("ScaleDown", "node") if removal.pods else ("ScaleDownEmpty", "empty node")
        self._sink.send(
            Event(self._node(removal.name), "ScaleDown", f"chose the node for removal ({why})"),
            Event(self._status, reason, f"Scale-down: removing {what} {removal.name} ({why})"),
        )

    def _standing_events(self) -> Iterator[Event]:
        """Runs slowly on the sink's thread, so each pod is looked up again in the latest plan."""
        cluster, plan = self._latest
        if not plan.healthy:
            yield Event(self._status, "ClusterUnhealthy", "Cluster is unhealthy", warning=True)
        for stopped in filter(None, (group.repair_stopped for group in plan.groups.values())):
            yield Event(self._status, "RepairStopped", f"Repair is stopped: {stopped}", warning=True)
        most = self._settings().max_nodes_total
        if plan.unschedulable and 0 < most <= len(cluster.nodes) + plan.counts.unregistered:
            message = f"Max total nodes in cluster reached: {most}"
            yield Event(self._status, "MaxNodesTotalReached", message, warning=True)
        for key in plan.unschedulable:
            cluster, plan = self._latest
            if (pod := cluster.unbound.get(key)) and (why := plan.unschedulable.get(key)):
                yield Event(_pod(pod), "NotTriggerScaleUp", f"pod didn't trigger scale-up: {why.message}")

    def _warn(self, reason: str, message: str) -> None:
        self._sink.send(Event(self._status, reason, message, warning=True))

    def _node(self, name: str) -> Subject:
        node = self._latest[0].nodes.get(name)
        return Subject("Node", name, uid=node.uid if node else "")


def _eviction(evicted: loop_events.Evicted) -> Event:
    if evicted.for_size:
        return Event(_pod(evicted.pod), "EvictedForSize", "replacing it with a pod of the advised size")
    if evicted.error:
        message = f"failed to delete pod for ScaleDown: {evicted.error}"
        return Event(_pod(evicted.pod), "ScaleDownFailed", message, warning=True)
    return Event(_pod(evicted.pod), "ScaleDown", "deleting pod for node scale down")


def _pod(pod: Pod) -> Subject:
    return Subject("Pod", pod.name, pod.namespace, pod.uid)
