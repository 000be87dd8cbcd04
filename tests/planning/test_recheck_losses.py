"""What appears between a plan and its drain stops the drain, by the rules that the plan used."""

import pytest
from msgspec.structs import replace

from tests.support.builders import NOW, group, pod, snapshot
from trimtab.model.cluster.nodes import HOSTNAME
from trimtab.model.cluster.objects import Claim, Controller, Volume
from trimtab.model.cluster.pods import Owner
from trimtab.model.cluster.selectors import NodeTerm, Requirement
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.planning.disruption.validation import recheck

GROUP = group(nodes=["busy", "full", "idle"])
BUSY = [pod("base-0", node="busy", cpu="2100m"), pod("filler-0", node="full", cpu="3900m")]
WORK = pod("work-0", node="idle", cpu="100m", owner=Owner("StatefulSet", "work"))
TWIN = pod("work-1", node="full", cpu="100m", owner=Owner("StatefulSet", "work"))
HERE = (NodeTerm((Requirement(HOSTNAME, "In", ("idle",)),)),)
SHARERS = [pod(f"db-{number}", node="idle", cpu="100m", claims=("data",)) for number in range(2)]

CHANGES = {
    "start its work again": [pod("report-0", node="idle", cpu="100m", owner=Owner("Job", "report"))],
    "last ready replica": [replace(TWIN, ready=False)],
    "nodeName": [Controller(kind="StatefulSet", name="work", node="idle")],
    "local volume": [Volume(name="pv", node_affinity=HERE, holds_data=True)],
    "could part them": [Claim(name="data", access_modes=("ReadWriteOnce",)), *SHARERS],
}


def objections(changes, settings):
    removals = decide(snapshot([GROUP], BUSY, WORK, TWIN), settings, NOW).remove
    assert [removal.name for removal in removals] == ["idle"]
    fresh = snapshot([GROUP], BUSY, WORK, TWIN, changes)
    return recheck(fresh, settings, NOW, removals, {"idle": fresh.cluster.load("idle").pods}, {}).objections


@pytest.mark.parametrize("why", CHANGES)
def test_a_loss_that_has_appeared_stops_the_drain(why):
    assert why in objections(CHANGES[why], Settings())["idle"]


@pytest.mark.parametrize("why", CHANGES)
def test_the_name_cluster_autoscaler_lifts_only_the_rules_on_jobs_and_last_replicas(why):
    lifted = why in ("start its work again", "last ready replica")
    assert bool(objections(CHANGES[why], Settings(protect_workloads=False))) != lifted
