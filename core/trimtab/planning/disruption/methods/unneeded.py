"""Nodes that the cluster may do without. None goes while it is fuller than a threshold that applies to it."""

from trimtab.clusterstate.readiness import NodeState, gpus
from trimtab.model.cluster.devices import DeviceId, is_gpu_driver
from trimtab.model.plan import Cause, Kept
from trimtab.model.policy import Reason
from trimtab.model.quantity import CPU, MEMORY, total
from trimtab.planning.disruption.methods.base import Action, ManagedNode, Method
from trimtab.planning.drainability.blockers import is_long_terminating
from trimtab.scheduling.devices.needs import devices_of


def _unready(managed: ManagedNode) -> str | Kept | None:
    return (_too_busy(managed) or "it is not ready") if managed.state is NodeState.UNREADY else None


def _empty(managed: ManagedNode) -> str | Kept | None:
    return _too_busy(managed) or (None if managed.movers else "it has no pods to move")


def _dearer_than_needed(managed: ManagedNode) -> str | None:
    if not _is_judged_by_cost(managed):
        return None
    detail = _underutilized(managed)
    return f"its pods cost less elsewhere; {detail}" if _threshold(managed) is None else detail


def _underutilized(managed: ManagedNode) -> str:
    return f"{utilization(managed):.0%} of it is requested"


UNREADINESS = Method(Reason.UNREADY, Action.DELETE, _unready)
EMPTINESS = Method(Reason.EMPTY, Action.DELETE, _empty)
CONSOLIDATION = Method(Reason.UNDERUTILIZED, Action.REPACK, _dearer_than_needed)
SCALE_DOWN = Method(Reason.UNDERUTILIZED, Action.DELETE, _underutilized)


def _is_judged_by_cost(managed: ManagedNode) -> bool:
    return bool(managed.policy and managed.policy.consolidation) and managed.state is not NodeState.UNREADY


def _too_busy(managed: ManagedNode) -> Kept | None:
    threshold = _threshold(managed)
    if threshold is None or (used := utilization(managed)) <= threshold:
        return None
    return Kept(Cause.BUSY, f"{used:.0%} of it is requested, above the threshold of {threshold:.0%}")


def _threshold(managed: ManagedNode) -> float | None:
    """A group's own always applies. The flags' does not under consolidation."""
    settings, options = managed.cluster_state.settings, managed.group.group.options
    if gpus(managed.node) or any(map(is_gpu_driver, managed.cluster_state.devices.own(managed.node))):
        own, default = options.gpu_utilization_threshold, settings.scale_down_gpu_utilization_threshold
    else:
        own, default = options.utilization_threshold, settings.scale_down_utilization_threshold
    return default if own is None and not _is_judged_by_cost(managed) else own


def utilization(managed: ManagedNode) -> float:
    """Cluster Autoscaler's measure: the highest share requested of its GPUs, or else of CPU and memory.

    DRA devices count too. Unless they are GPUs, they do not hide how busy the node is otherwise.
    """
    node, settings, now = managed.node, managed.cluster_state.settings, managed.cluster_state.clock.now
    load = managed.cluster_state.cluster.load(node.name)
    own = managed.group.group.options.ignore_daemonsets_utilization
    ignore_daemons = settings.ignore_daemonsets_utilization if own is None else own
    allocatable, requested = node.allocatable, load.requested
    cutoff, ignore_mirrors = settings.expendable_pods_priority_cutoff, settings.ignore_mirror_pods_utilization
    if ignore_daemons or ignore_mirrors or load.has_terminating or load.lowest_priority < cutoff:
        ignored, counted = [], []
        for pod in load.pods:
            if (ignore_daemons and pod.rules.daemon) or (ignore_mirrors and pod.rules.mirror):
                ignored.append(pod.shape.requests)
            elif pod.shape.priority >= cutoff and not is_long_terminating(pod, now):
                counted.append(pod.shape.requests)
        requested, set_aside = total(counted), total(ignored)
        allocatable = {name: amount - set_aside.get(name, 0) for name, amount in allocatable.items()}
    devices = _device_shares(managed, ignore_daemons)
    names = gpus(node) or (() if any(map(is_gpu_driver, devices)) else (CPU, MEMORY))
    return max([*devices.values(), *(requested.get(name, 0) / max(allocatable.get(name, 0), 1) for name in names)])


def _device_shares(managed: ManagedNode, ignore_daemons: bool) -> dict[str, float]:
    """By driver, the share of the node's own devices that its pods have."""
    state, taken = managed.cluster_state, set[DeviceId]()
    own, cutoff = state.devices.own(managed.node), state.settings.expendable_pods_priority_cutoff
    for pod in state.cluster.load(managed.node.name).pods if own else ():
        if pod.shape.priority >= cutoff and not (ignore_daemons and pod.rules.daemon):
            taken.update(devices_of(pod, state.cluster))
    return {driver: len(taken.intersection(devices)) / len(devices) for driver, devices in own.items() if devices}
