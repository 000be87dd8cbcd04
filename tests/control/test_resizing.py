"""The loop, when a webhook sizes new pods: consolidation at the next size, and moves for size."""

import pytest
from msgspec.structs import replace

from tests.support.virtual.simulated import CONSOLIDATING, HOUR, MINUTE
from trimtab.control.ports import MoveEnd, SizingPort
from trimtab.model.cluster.pods import PodRules
from trimtab.model.sizes import Sizes, with_requests
from trimtab.simulation.journal import Verb


class Webhook(SizingPort):
    """Gives each new pod of `web` this much CPU while it is up. Only a fresh proof shows that it is not."""

    def __init__(self, sim, cpu):
        self.up, self.ends, self._requests = True, [], {"cpu": cpu}
        self._sizes = Sizes(proved={f"{kind}/default/web": self._requests for kind in ("ReplicaSet", "StatefulSet")})
        sim.sizing, sim.workloads.admit = self, self._admit

    def ask_for(self, pod):
        self._sizes = replace(self._sizes, to_replace={pod.key: pod.node})

    def sizes(self):
        return self._sizes

    def confirm(self, pods):
        self._sizes = self._sizes if self.up else Sizes()

    def begin(self, pod):
        return None if self.up else "the webhook is down"

    def ended(self, pod, end, why):
        self.ends.append((end, why))
        if end is not MoveEnd.HELD:
            self._sizes = replace(self._sizes, to_replace={})

    def _admit(self, pod):
        return replace(pod, shape=with_requests(pod.shape, self._requests)) if self.up else pod


def running(sim, replicas, cpu, *, next_cpu, workload=None, **settings):
    sim.group("small", cpu=4, price=0.2)
    sim.group("large", cpu=16, memory="64Gi", price=0.9)
    webhook = Webhook(sim, next_cpu)
    webhook.up = False
    web = sim.deploy(replicas=replicas, cpu=cpu, workload=workload)
    sim.start(**settings)
    sim.settle()
    webhook.up = True
    return web, webhook


def cpus(sim, web):
    return sorted(pod.shape.requests["cpu"] for pod in sim.workloads.pods(web))


def verbs(sim, since):
    return [entry.verb for entry in sim.churn(since)]


def test_consolidation_takes_the_saving_though_no_pod_was_resized(sim):
    web, _ = running(sim, 6, 3, next_cpu=500, policies=(CONSOLIDATING,))
    assert "large" in sim.sizes()
    sim.run(30 * MINUTE)
    assert sim.sizes() == {"small": 2}
    assert sim.all_running()
    assert cpus(sim, web).count(500) >= 4
    assert sim.churn_over(HOUR) == []


def test_nothing_is_evicted_on_a_proof_that_no_longer_holds(sim):
    _, webhook = running(sim, 3, 3, next_cpu=500, policies=(CONSOLIDATING,))
    webhook.up = False
    assert sim.churn_over(30 * MINUTE) == []
    assert not webhook.sizes().proved
    assert sim.marked() == []


def test_a_pod_that_outgrows_its_node_gets_a_larger_one_first(sim):
    web, webhook = running(sim, 2, 3, next_cpu=9000)
    since = sim.clock.now()
    webhook.ask_for(sim.workloads.pods(web)[0])
    sim.run_until(lambda: Verb.EVICT in verbs(sim, since), within=10 * MINUTE)
    assert sim.store.node(sim.nodes("large")[0]).ready
    sim.settle(within=15)
    assert verbs(sim, since) == [Verb.GROW, Verb.EVICT]
    assert (cpus(sim, web), webhook.ends) == ([3000, 9000], [(MoveEnd.EVICTED, "")])


def test_a_single_replica_is_replaced_before_it_stops(sim):
    web, webhook = running(sim, 1, 3, next_cpu=9000, workload={"startup_seconds": 45})
    since = sim.clock.now()
    webhook.ask_for(sim.workloads.pods(web)[0])

    def done():
        assert any(pod.ready and pod.deleted is None for pod in sim.store.view().pods())
        return webhook.ends

    sim.run_until(done, within=10 * MINUTE)
    assert verbs(sim, since) == [Verb.GROW, Verb.SURGE, Verb.EVICT]
    assert cpus(sim, web) == [9000]


def test_a_replacement_that_never_starts_leaves_the_old_pod(sim):
    web, webhook = running(sim, 1, 1, next_cpu=2000)
    (old,) = sim.workloads.pods(web)
    sim.workloads.admit = lambda pod: replace(pod, gated=True)
    webhook.ask_for(old)
    sim.run(20 * MINUTE)
    assert [end for end, _ in webhook.ends] == [MoveEnd.FAILED]
    assert [pod.uid for pod in sim.workloads.pods(web)] == [old.uid]


def test_the_next_leader_undoes_a_surge_for_size(sim):
    web, webhook = running(sim, 1, 1, next_cpu=2000, workload={"startup_seconds": 120})
    (old,) = sim.workloads.pods(web)
    webhook.ask_for(old)
    sim.run_until(sim.surging, within=MINUTE)
    sim.sizing = None
    sim.restart()
    sim.run(MINUTE)
    assert [pod.uid for pod in sim.workloads.pods(web)] == [old.uid]


HELD = {
    "only a Deployment can surge": (1, 9000, {"workload": {"kind": "StatefulSet"}}),
    "--protect-workloads=false": (1, 9000, {"protect_workloads": False}),
    "opted out": (2, 9000, {"workload": {"rules": PodRules(safe_to_evict="false")}}),
    "PodDisruptionBudget": (2, 9000, {}),
    "its replacement needs": (2, 99000, {}),
    "the webhook is down": (2, 1500, {}),
}


@pytest.mark.parametrize(("why", "case"), HELD.items(), ids=HELD)
def test_a_pod_that_may_not_move_costs_no_node_and_says_why(sim, why, case):
    web, webhook = running(sim, case[0], 1, next_cpu=case[1], **case[2])
    if why == "PodDisruptionBudget":
        sim.protect(unavailable=0)
        sim.run(5)
    webhook.up = why != "the webhook is down"
    webhook.ask_for(sim.workloads.pods(web)[0])
    assert sim.churn_over(5 * MINUTE) == []
    assert webhook.ends[-1][0] is MoveEnd.HELD
    assert why in webhook.ends[-1][1]
    assert not sim.plan.unschedulable
