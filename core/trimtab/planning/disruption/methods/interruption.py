"""Nodes that the cloud is taking, or has said that it may.

An interruption comes before every method and is none itself: nothing may keep its node, so there is nothing to weigh.
"""

from collections.abc import Collection, Mapping

from trimtab.clusterstate.readiness import NodeState
from trimtab.clusterstate.state import ClusterState
from trimtab.model.notices import NoticeKind
from trimtab.model.plan import Removal, Unschedulable
from trimtab.model.policy import Reason
from trimtab.model.wording import notice_in_words
from trimtab.planning.disruption.cost import disruption_cost
from trimtab.planning.disruption.methods.base import Action, ManagedNode, Method
from trimtab.planning.drainability.blockers import must_move


def interrupted(state: ClusterState, stranded: Mapping[str, Unschedulable]) -> Collection[Removal]:
    """`stranded` are those of their pods that have nowhere to go."""
    removals = []
    for name, notice in state.interrupted.items():
        pods = tuple(pod for pod in state.cluster.load(name).pods if must_move(pod, state.settings))
        detail = notice_in_words(notice)
        if key := next((pod.key for pod in pods if pod.key in stranded), None):
            detail += f"; pod {key} has nowhere to go: {stranded[key].message}"
        removal = Removal(
            name=name,
            group=state.members[name].group.name,
            reason=Reason.INTERRUPTED,
            detail=detail,
            hourly_price=state.prices[name],
            disruption_cost=disruption_cost(state.cluster.nodes[name], pods, float("inf"), state.clock.now),
            pods=pods,
        )
        removals.append(removal)
    return removals


def _warned_of(managed: ManagedNode) -> str | None:
    if not (managed.policy and managed.policy.replaces_drifted and managed.state is NodeState.READY):
        return None
    kinds = (NoticeKind.MAINTENANCE, NoticeKind.RECOMMENDATION)
    notices = (managed.cluster_state.notice(managed.node.name, kind) for kind in kinds)
    return next((notice_in_words(notice) for notice in notices if notice), None)


EARLY_WARNING = Method(Reason.DRIFTED, Action.REPLACE, _warned_of)
