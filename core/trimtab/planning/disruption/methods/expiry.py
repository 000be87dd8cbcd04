"""Nodes that are older than their policy's expireAfter."""

from trimtab.clusterstate.readiness import NodeState
from trimtab.model.policy import Reason
from trimtab.model.times import format_duration
from trimtab.planning.disruption.methods.base import Action, ManagedNode, Method


def _expired(managed: ManagedNode) -> str | None:
    if managed.policy is None or managed.state is not NodeState.READY:
        return None
    if managed.cluster_state.clock.before(managed.node.created + managed.policy.expire_after):
        return None
    return f"it is older than {format_duration(managed.policy.expire_after)}"


EXPIRY = Method(Reason.EXPIRED, Action.REPLACE, _expired)
