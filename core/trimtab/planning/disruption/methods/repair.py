"""Nodes that have been unhealthy for longer than is tolerated."""

from trimtab.clusterstate.state import ClusterState
from trimtab.model.notices import NoticeKind
from trimtab.model.plan import Cause, Kept
from trimtab.model.policy import Reason
from trimtab.model.times import format_time
from trimtab.planning.disruption.methods.base import Action, ManagedNode, Method


def why_not_repaired(cluster_state: ClusterState, name: str) -> Kept | None:
    group, instance = cluster_state.members[name]
    if other := instance.repaired_by or group.listed.repaired_by:
        return Kept(Cause.WAITING, f"it is unhealthy, and its repair is left to {other}")
    fix = "look for a cause that they share"
    if stopped := cluster_state.groups[group.name].repair_stopped:
        subject = f"The stop on repair in group {group.name}"
        return Kept(Cause.STOPPED, f"it is not repaired, since {stopped}", subject, f"{fix}, or raise maxUnhealthy")
    if failing := cluster_state.health.in_failing_zone(cluster_state.cluster.nodes[name]):
        return Kept(Cause.STOPPED, f"it is not repaired, since it {failing}", "The stop on repair in a zone", fix)
    return None


def _unhealthy(managed: ManagedNode) -> str | Kept | None:
    cluster_state, name = managed.cluster_state, managed.node.name
    notice = cluster_state.notice(name, NoticeKind.UNHEALTHY)
    if not (notice and managed.policy and managed.policy.repair):
        return None
    if kept := why_not_repaired(cluster_state, name):
        return kept
    # A taint has no time, so without timers its wait counts as over, like any other.
    untimed = cluster_state.history.timers is None and notice.at == cluster_state.clock.now
    if untimed or not cluster_state.clock.before(notice.deadline or notice.at):
        return notice.detail if untimed else f"{notice.detail}, since {format_time(notice.at)}"
    return None


REPAIR = Method(Reason.UNHEALTHY, Action.REPLACE, _unhealthy)
