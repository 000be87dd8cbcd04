"""The outputs of `trimtab run`, on a free port, and a decision to feed them."""

from contextlib import contextmanager

import urllib3
from prometheus_client.parser import text_string_to_metric_families

from tests.support.builders import NOW, group, pod, snapshot
from tests.support.parsing import parse
from trimtab.config.reloading import ConfigReloader
from trimtab.control.outputs.serving import Outputs
from trimtab.model.plan import BudgetStatus, Cause, GroupStatus, Kept, NodeCounts, Plan, Removal, Step, Unschedulable
from trimtab.model.policy import Reason
from trimtab.model.snapshot import Backoff

GPUS = group("gpus", gpus=1, labels={"accelerator": "t4"}, gpu_label="accelerator", max_size=4)
SNAPSHOT = snapshot(
    [group("web", nodes=["n1", "n2", "n3"], min_size=1, max_size=9), GPUS],
    pod("big", cpu=200),
    pod("fresh", unschedulable=False),
)
REMOVAL = Removal(name="n3", group="web", reason=Reason.EMPTY, hourly_price=0.2, hourly_saving=0.2)
PLAN = Plan(
    now=NOW,
    steps=(Step(remove=(REMOVAL,)),),
    unschedulable={"default/big": Unschedulable("needs 200 CPUs")},
    kept={"n1": Kept(Cause.PDB, "shop/db"), "n2": Kept(Cause.WAITING, "soon")},
    unneeded=frozenset(["n2"]),
    budgets=(
        BudgetStatus(groups=("*",), reason=Reason.EMPTY, allowed=4),
        BudgetStatus(groups=("*",), reason=Reason.DRIFTED, allowed=None),
    ),
    groups={
        "web": GroupStatus(
            nodes=("n1", "n2", "n3"), counts=NodeCounts(ready=2, unready=1), cost_before=0.6, cost_after=0.4
        ),
        "gpus": GroupStatus(
            template=GPUS.estimate, backoff=Backoff(until=NOW + 300, failed_at=NOW, message="sold out", code="Stockout")
        ),
    },
    node_prices=dict.fromkeys(["n1", "n2", "n3"], 0.2),
    counts=NodeCounts(ready=2, unready=1),
)


class Serving:
    def __init__(self, outputs):
        self.outputs, self.observers = outputs, []

    def lead(self, client):
        self.observers = self.outputs.lead(client)

    def decide(self, snapshot=SNAPSHOT, plan=PLAN):
        for observer in self.observers:
            observer.decided(snapshot, plan, 0.02)

    def tell(self, *events):
        for event in events:
            for observer in self.observers:
                observer.on_event(event)

    def get(self, path):
        return urllib3.request("GET", f"http://127.0.0.1:{self.outputs.port}{path}", retries=False)

    def samples(self):
        return samples_in(self.get("/metrics").data.decode())


def samples_in(text):
    """Values by name, followed by those label values that are not empty."""
    return {
        " ".join([sample.name, *filter(None, sample.labels.values())]): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }


@contextmanager
def serving(flags=""):
    options = parse(f"--address=127.0.0.1:0 {flags}")
    with Outputs(options, ConfigReloader(options)) as outputs:
        yield Serving(outputs)
