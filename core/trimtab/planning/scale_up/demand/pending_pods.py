"""Pods that have no node."""

from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import Unschedulable
from trimtab.model.times import format_duration
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.demand.base import Demand
from trimtab.scheduling.devices.needs import unreadable_selectors


def add(cluster: PlannedCluster, demand: Demand) -> None:
    for key, pod in sorted(cluster.observed.unbound.items()):
        if pod.deleted is not None or pod.rules.daemon:
            continue
        row = cluster.layout.rows.get(pod.nominated_node or "")
        if reason := _why_ignored(cluster, pod):
            demand.ignored[key] = Unschedulable(reason)
        elif row is not None and _nomination_holds(cluster, pod, row):
            cluster.layout.place(pod, row)
            demand.placed[key] = row
        else:
            (demand.pending if pod.unschedulable else demand.untried).append(pod)


def _nomination_holds(cluster: PlannedCluster, pod: Pod, row: int) -> bool:
    """A pod that has preempted others fits once they are gone. Any other must fit as things stand."""
    layout = cluster.layout
    if layout.closed[row]:
        return False
    return layout.has_room(pod, row) or cluster.observed.load(layout.nodes[row].name).has_terminating


def _why_ignored(cluster: PlannedCluster, pod: Pod) -> str | None:
    settings = cluster.settings
    delay = max(settings.new_pod_scale_up_delay, pod.rules.scale_up_delay)
    if pod.gated:
        return "has scheduling gates, so the scheduler has not tried it"
    if pod.shape.priority < settings.expendable_pods_priority_cutoff:
        return (
            f"is expendable: its priority of {pod.shape.priority} is below {settings.expendable_pods_priority_cutoff}"
        )
    if delay and cluster.state.history.timers and cluster.state.clock.before(pod.created + delay):
        return f"is younger than its scale-up delay of {format_duration(delay)}"
    return _why_no_devices(cluster, pod) if pod.shape.device_claims else None


def _why_no_devices(cluster: PlannedCluster, pod: Pod) -> str | None:
    if unreadable := next(unreadable_selectors(cluster.layout.devices.to_solve(pod), cluster.observed), None):
        return f"has a DRA claim that {unreadable}"
    error = cluster.layout.device_error(pod)
    return error and f"cannot be scheduled, whatever nodes are added: {error}"
