"""What a disruption method is. It only proposes: blockers, budgets and the trial of the pods are the same for all."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import Enum, auto
from functools import cached_property

from trimtab.clusterstate.readiness import NodeState
from trimtab.clusterstate.state import ClusterState, GroupState
from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import Kept
from trimtab.model.policy import Policy, Reason
from trimtab.planning.drainability.blockers import must_move


@dataclass
class ManagedNode:
    """A node of a group, as methods are asked about it."""

    node: Node
    state: NodeState
    group: GroupState
    policy: Policy | None
    cluster_state: ClusterState

    @cached_property
    def movers(self) -> tuple[Pod, ...]:
        """Its pods that would need another node."""
        pods = self.cluster_state.cluster.load(self.node.name).pods
        return tuple(pod for pod in pods if must_move(pod, self.cluster_state.settings))


class Action(Enum):
    # It goes once it has been unneeded for long enough, if its pods fit on the other nodes.
    DELETE = auto()
    # It must go. Nodes are bought for those of its pods that do not fit on the others.
    REPLACE = auto()
    # It goes if packing its pods afresh saves money.
    REPACK = auto()


@dataclass(frozen=True)
class Method:
    # What plans call the removal, and which budgets cover it.
    reason: Reason
    action: Action
    # Why the node should go, in words; or what keeps it from this method and all after it; or None, to pass it on.
    propose: Callable[[ManagedNode], str | Kept | None]
