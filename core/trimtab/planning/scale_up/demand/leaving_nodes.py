"""Pods on nodes that are being removed by choice, unless their replacements exist already."""

from trimtab.clusterstate.readiness import NodeState
from trimtab.planning.drainability.blockers import must_move
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.demand.base import Demand


def add(cluster: PlannedCluster, demand: Demand) -> None:
    for name, state in cluster.state.states.items():
        by_choice = state is NodeState.LEAVING and name not in cluster.state.interrupted
        for pod in cluster.observed.load(name).pods if by_choice else ():
            if must_move(pod, cluster.settings) and not pod.rules.surging:
                cluster.layout.lift(pod, cluster.layout.rows[name])
                demand.moving.append(cluster.stand_in(pod))
