"""Nodes of made groups that are no longer wanted, or that lag their source. No policy is needed for these."""

from trimtab.clusterstate.readiness import NodeState
from trimtab.model.policy import Reason
from trimtab.planning.disruption.methods.base import Action, ManagedNode, Method


def _outdated(managed: ManagedNode) -> str | None:
    if managed.state is not NodeState.READY or not managed.group.group.listed.made:
        return None
    # Whatever upgrades the source's nodes does not know of these.
    return managed.group.retired or managed.cluster_state.members[managed.node.name].instance.drift


OUTDATED = Method(Reason.DRIFTED, Action.REPLACE, _outdated)
