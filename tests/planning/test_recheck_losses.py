"""What appears between a plan and its drain stops the drain, by the rules that the plan used."""

import pytest

from tests.support.builders import NOW, group, pod, snapshot
from trimtab.model.cluster.nodes import HOSTNAME
from trimtab.model.cluster.objects import Claim, Controller, JobLimits, Volume
from trimtab.model.cluster.pods import Owner
from trimtab.model.cluster.selectors import NodeTerm, Requirement
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.planning.disruption.validation import recheck

PAIR = group(nodes=["busy", "idle"])
BUSY = pod("base-0", node="busy", cpu="2100m")
WORK = pod("work-0", node="idle", cpu="100m", owner=Owner("Job", "work"))
LAST_TRY = Controller(kind="Job", name="work", job=JobLimits(retries=0))
HERE = (NodeTerm((Requirement(HOSTNAME, "In", ("idle",)),)),)
SHARERS = [pod(f"db-{number}", node="idle", cpu="100m", claims=("data",)) for number in range(2)]

CHANGES = {
    "backoffLimit": [LAST_TRY],
    "nodeName": [Controller(kind="Job", name="work", node="idle")],
    "local volume": [Volume(name="pv", node_affinity=HERE, holds_data=True)],
    "could part them": [Claim(name="data", access_modes=("ReadWriteOnce",)), *SHARERS],
}


def objections(changes, settings):
    removals = decide(snapshot([PAIR], BUSY, WORK), settings, NOW).remove
    assert [removal.name for removal in removals] == ["idle"]
    fresh = snapshot([PAIR], BUSY, WORK, changes)
    return recheck(fresh, settings, NOW, removals, {"idle": fresh.cluster.load("idle").pods}, {}).objections


@pytest.mark.parametrize("why", CHANGES)
def test_a_loss_that_has_appeared_stops_the_drain(why):
    assert why in objections(CHANGES[why], Settings())["idle"]


@pytest.mark.parametrize("why", CHANGES)
def test_the_name_cluster_autoscaler_lifts_only_the_rule_on_jobs(why):
    assert bool(objections(CHANGES[why], Settings(protect_workloads=False))) == (why != "backoffLimit")
