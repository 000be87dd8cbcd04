"""One decision."""

from collections.abc import Sequence

from trimtab.clusterstate.state import ClusterState, DecisionTime
from trimtab.model.expanders import Expander
from trimtab.model.plan import Plan
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot
from trimtab.planning.build_plan import build_plan
from trimtab.planning.disruption.late_arrivals import turn_away_late_arrivals
from trimtab.planning.disruption.limits import DisruptionLimits
from trimtab.planning.disruption.orchestrator import disrupt
from trimtab.planning.disruption.removals import Removals
from trimtab.planning.expanders import CHEAPEST
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.planning.scale_up.demand import gather_demand
from trimtab.planning.scale_up.orchestrator import scale_up


def decide(
    snapshot: Snapshot,
    settings: Settings,
    now: float,
    expanders: Sequence[Expander] = (CHEAPEST,),
    *,
    search: bool = True,
) -> Plan:
    """The same arguments give the same plan.

    Without `search`, nodes that would be consolidated or replaced are left waiting. That search can take seconds,
    so the controller runs it apart from the decisions that pending pods wait for.
    """
    cluster = PlannedCluster(ClusterState(snapshot, settings, DecisionTime(now)))
    demand = gather_demand(cluster)
    growth = scale_up(cluster, demand, expanders)
    turn_away_late_arrivals(cluster, growth.expecting)
    removals = disrupt(cluster, growth.expecting, expanders, search=search)
    return build_plan(cluster, growth, removals)


def decide_growth(snapshot: Snapshot, settings: Settings, now: float, expanders: Sequence[Expander]) -> Plan:
    """Only the purchases and the evacuation. In a large cluster, weighing the other nodes takes ten times as long."""
    cluster = PlannedCluster(ClusterState(snapshot, settings, DecisionTime(now)))
    growth = scale_up(cluster, gather_demand(cluster), expanders)
    return build_plan(cluster, growth, Removals(cluster, DisruptionLimits(cluster)))
