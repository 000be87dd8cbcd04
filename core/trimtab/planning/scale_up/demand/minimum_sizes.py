"""Groups that are below their minimum size."""

from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.demand.base import Demand


def add(cluster: PlannedCluster, demand: Demand) -> None:
    if cluster.settings.enforce_node_group_min_size:
        demand.min_sizes |= {name: state.group.listed.min_size for name, state in cluster.state.groups.items()}
