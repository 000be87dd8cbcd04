"""Nodes that are no longer what their group would launch."""

from trimtab.clusterstate.readiness import NodeState
from trimtab.model.policy import Reason
from trimtab.planning.disruption.methods.base import Action, ManagedNode, Method


def _drifted(managed: ManagedNode) -> str | None:
    if managed.policy and managed.policy.replaces_drifted and managed.state is NodeState.READY:
        return managed.cluster_state.members[managed.node.name].instance.drift
    return None


DRIFT = Method(Reason.DRIFTED, Action.REPLACE, _drifted)
