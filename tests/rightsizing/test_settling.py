"""An HPA, right-sizing and consolidation together, on the virtual clock and under constant load."""

import math
from collections import deque

import pytest
from msgspec.structs import replace

from tests.support import sized
from tests.support.virtual.simulated import CONSOLIDATING, HOUR, MINUTE, Simulation
from trimtab.model.frozen import FrozenMap
from trimtab.rightsizing.advice.offers import Offers
from trimtab.rightsizing.advice.recommender import recommend
from trimtab.rightsizing.advice.updates import Evict, Resize, Situation, Updater
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import (
    RESOURCES,
    Hpa,
    Metered,
    Ref,
    Resizing,
    SizedContainer,
    SizedPod,
    SizedWorkload,
    VpaCondition,
)
from trimtab.rightsizing.usage.history import UsageHistory, UsageSample
from trimtab.rightsizing.usage.strategies import cost

pytestmark = pytest.mark.slow

# Replicas, the requests of one, the millicores that all of them share, and the memory that each uses.
APPS = {
    "web": (4, {"cpu": 1, "memory": "4Gi"}, 4000, 600e6),
    "idle": (12, {"cpu": 2, "memory": "6Gi"}, 2400, 900e6),
    "starved": (5, {"cpu": "100m", "memory": "512Mi"}, 4500, 1500e6),
}
WEB_TARGET, WEB_MAX_REPLICAS = 50, 40


class Shop:
    """Stands in for the metrics API, the HPA controller, kubelets' resizes and, if asked, VPA's webhook."""

    def __init__(self, sim, *, webhook, sees_hpa=True):
        self.sim, self.webhook = sim, webhook
        self.states, self.resizes = [], 0
        self.apps = {
            Ref("default", "ReplicaSet", name): sim.deploy(name, replicas, **requests)
            for name, (replicas, requests, _, _) in APPS.items()
        }
        self.web = next(iter(self.apps))
        self.vpas = {ref: sized.vpa(name=ref.name, target=ref) for ref in self.apps}
        self._hpas = [Hpa("web", self.web, {Metered("", "cpu"): 50})] * sees_hpa
        self._history, self._updater, self._random = UsageHistory(), Updater(), sim.random("usage")
        self._wanted_replicas, self.deferred = deque(maxlen=5), {}
        if webhook:
            sim.workloads.admit = self._admit
        sim.clock.every(MINUTE, self._minute)

    def requests(self, name):
        (app,) = (app for ref, app in self.apps.items() if ref.name == name)
        return [pod.shape.requests for pod in self.sim.workloads.pods(app)]

    def _minute(self):
        self._scale_web()
        self._right_size(self.sim.clock.now())
        sizes = sorted((name, r["cpu"], r["memory"]) for name in APPS for r in self.requests(name))
        self.states.append((sizes, self.sim.nodes()))

    def _running(self, ref):
        return [pod for pod in self.sim.workloads.pods(self.apps[ref]) if pod.running]

    def _scale_web(self):
        if pods := self._running(self.web):
            ratio = 100 * APPS["web"][2] // sum(pod.shape.requests["cpu"] for pod in pods) / WEB_TARGET
            current = self.sim.workloads.replicas(self.apps[self.web])
            self._wanted_replicas.append(current if abs(ratio - 1) <= 0.1 else math.ceil(ratio * len(pods)))
            self.sim.workloads.scale(self.apps[self.web], min(max(self._wanted_replicas), WEB_MAX_REPLICAS))

    def _right_size(self, now):
        self._history.record([self._sample(ref, pod, now) for ref in self.apps for pod in self._running(ref)])
        pods = {pod.uid: (ref, pod) for ref, app in self.apps.items() for pod in self.sim.workloads.pods(app)}
        self._history.keep_pods(pods)
        workloads = [SizedWorkload(ref, replicas=self.sim.workloads.replicas(app)) for ref, app in self.apps.items()]
        index = WorkloadIndex([*workloads, *self._hpas, *(self._sized(*each) for each in pods.values())])
        offers = Offers(self.sim.store.view(), self.sim.plan)
        rehearsal = (
            {"rehearse": lambda old: self._sized(old.owner, self._admit(pods[old.uid][1]))} if self.webhook else {}
        )
        situation = Situation(index=index, history=self._history, offers=offers.to_replacement, now=now, **rehearsal)
        for result in recommend(list(self.vpas.values()), self._history, index, offers.to, cost, now):
            conditions = tuple(VpaCondition(note, "True") for note in result.notes)
            vpa = self.vpas[result.vpa.target] = replace(result.vpa, advice=result.advice, conditions=conditions)
            for update in self._updater.decide(vpa, situation):
                pod = pods[update.pod.uid][1]
                if isinstance(update, Resize):
                    self._updater.resized(update.pod, now)
                    self.deferred[pod.uid] = (update.containers[0].requests, now)
                    self.resizes += 1
                elif isinstance(update, Evict):
                    self._updater.evicted(vpa, update, index, now)
                    self.sim.budgets.evict(pod, 30)
        self.deferred = {uid: asked for uid, asked in self.deferred.items() if uid in pods}
        for uid in list(self.deferred):
            self._grant_if_it_fits(pods[uid][1])

    def _sample(self, ref, pod, now):
        _, _, load, memory = APPS[ref.name]
        cpu = load / len(self._running(ref)) * self._random.uniform(0.95, 1.05)
        return UsageSample(ref, "main", pod.uid, now, cpu, memory * self._random.uniform(0.98, 1.02))

    def _sized(self, ref, pod):
        asked, since = self.deferred.get(pod.uid, (None, 0))
        return SizedPod(
            name=pod.name,
            uid=pod.uid,
            owner=ref,
            phase="Running" if pod.running else "Pending",
            containers=(SizedContainer("main", pod.shape.requests, asked=asked),),
            created=pod.created,
            started=pod.started or pod.created,
            resizing=asked and Resizing("Deferred", since),
        )

    def _grant_if_it_fits(self, pod):
        asked, cluster = self.deferred[pod.uid][0], self.sim.store.view()
        if pod.node:
            room, taken = cluster.nodes[pod.node].allocatable, cluster.load(pod.node).requested
            if any(taken[r] - pod.shape.requests[r] + asked[r] > room[r] for r in RESOURCES):
                return
        self.sim.store.update_pod(pod, shape=replace(pod.shape, requests=FrozenMap(asked)))
        del self.deferred[pod.uid]

    def _admit(self, pod):
        advice = self.vpas[Ref("default", "ReplicaSet", pod.rules.owner.name)].advice.get("main")
        requests = FrozenMap({**pod.shape.requests, **(advice.target if advice else {})})
        return replace(pod, shape=replace(pod.shape, requests=requests))


@pytest.fixture
def sim():
    with Simulation(seed=1) as simulation:
        simulation.group(cpu=8, memory="32Gi", price=0.4)
        simulation.start(policies=(CONSOLIDATING,), scan_interval=MINUTE)
        simulation.run_until(lambda: simulation.plan, within=2 * MINUTE)
        yield simulation


@pytest.mark.parametrize("webhook", [False, True], ids=["in place only", "beside VPA's webhook"])
def test_replicas_requests_and_nodes_settle_within_a_day(sim, webhook):
    shop = Shop(sim, webhook=webhook)
    sim.run(8 * HOUR)
    settled, resizes = len(shop.states), shop.resizes
    # Past the first day too, when advice gains confidence and the first memory windows close.
    assert sim.churn_over(18 * HOUR) == []
    assert all(state == shop.states[settled] for state in shop.states[settled:])
    assert shop.resizes == resizes
    assert sim.all_running()
    assert [requests["cpu"] for requests in shop.requests("web")] == [1000] * 8
    assert all(200 < requests["cpu"] < 260 for requests in shop.requests("idle"))
    # With no webhook, a pod whose node has no room for it to grow stays as it is.
    grown = sum(requests["cpu"] > 900 for requests in shop.requests("starved"))
    assert grown == 5 - (0 if webhook else len(shop.deferred))
    assert len(sim.nodes()) <= 3 < max(len(nodes) for _, nodes in shop.states)


def test_they_do_fight_if_right_sizing_cannot_see_the_hpa(sim):
    shop = Shop(sim, webhook=True, sees_hpa=False)
    sim.run_until(lambda: len(shop.requests("web")) > 8, within=24 * HOUR, step=10 * MINUTE)
    assert min(requests["cpu"] for requests in shop.requests("web")) < 600
