"""The sources of demand. To add one, write a file like leaving_nodes.py and list its `add` here."""

from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.demand import (
    buffers,
    gangs,
    interrupted_nodes,
    leaving_nodes,
    minimum_sizes,
    pending_pods,
    requests,
    resized_pods,
)
from trimtab.planning.scale_up.demand.base import Demand

SOURCES = (
    pending_pods.add,
    interrupted_nodes.add,
    requests.add,
    gangs.add,
    buffers.add,
    leaving_nodes.add,
    resized_pods.add,
    minimum_sizes.add,
)


def gather_demand(cluster: PlannedCluster) -> Demand:
    demand = Demand()
    for add in SOURCES:
        add(cluster, demand)
    demand.pending = [pod for pod in demand.pending if pod.key not in demand.taken]
    demand.untried = [pod for pod in demand.untried if pod.key not in demand.taken]
    return demand
