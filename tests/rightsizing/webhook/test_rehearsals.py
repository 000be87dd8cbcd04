"""Which proofs stand, and which evictions the loop is asked for."""

import time

import pytest
from msgspec.structs import replace

from tests.support import builders
from tests.support.sized import advice, container, pod, vpa
from trimtab.control.ports import MoveEnd
from trimtab.model.errors import KubeError
from trimtab.rightsizing.advice.updates import NO_WEBHOOK, Evict, Situation
from trimtab.rightsizing.controllers import rehearsals
from trimtab.rightsizing.controllers.handover import Handover, Request
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Ref
from trimtab.rightsizing.usage.history import UsageHistory

APPS = ("api", "web")
ADVISED = (container(cpu="500m"),)


class Leader:
    """`answers` says, by app, what a dry run gives or raises."""

    def __init__(self, monkeypatch):
        self.answers, self.asked = dict.fromkeys(APPS, pod("new", *ADVISED)), []
        monkeypatch.setattr(rehearsals, "next_pod", self._next_pod)
        self.pods = {app: pod(f"{app}-0", owner=Ref("default", "ReplicaSet", app), node="n1") for app in APPS}
        self.vpas = {app: vpa(name=app, target=self.pods[app].owner, advice={"main": advice("500m")}) for app in APPS}
        self.index = WorkloadIndex(self.pods.values())
        self.handover = Handover(rehearsals.Rehearsals(None, 60), expects_webhook=True)
        self.one_pass()

    def one_pass(self):
        self.asked.clear()
        for owner in self.handover.rehearsals.follow(self.vpas.values(), self.index):
            self.handover.rehearsals.repeat(owner)

    def ask_for_web(self, *, age=0):
        situation = Situation(index=self.index, history=UsageHistory(), offers=lambda _: (), now=time.time() - age)
        self.handover.ask_for([Request(self.vpas["web"], Evict(self.pods["web"], ADVISED, "it is stuck"), situation)])

    def proved(self):
        return sorted(key.rpartition("/")[2] for key in self.handover.sizes().proved)

    def _next_pod(self, _, owner, __):
        self.asked.append(owner.name)
        if isinstance(self.answers[owner.name], KubeError):
            raise self.answers[owner.name]
        return self.answers[owner.name]


@pytest.fixture
def leader(monkeypatch):
    return Leader(monkeypatch)


WEB_POD = replace(builders.pod("web-0", node="n1"), uid="web-0")


def test_a_quiet_pass_repeats_one_proof_and_new_advice_its_own(leader):
    leader.one_pass()
    assert (leader.asked, leader.proved()) == (["api"], ["api", "web"])
    leader.vpas["api"] = replace(leader.vpas["api"], advice={"main": advice("600m")})
    leader.one_pass()
    assert leader.asked == ["web", "api"]


@pytest.mark.parametrize(("answer", "left"), [(None, []), (KubeError("quota", status=403), ["api"])])
def test_a_silent_webhook_takes_every_proof_with_it_and_a_full_quota_only_its_own(leader, answer, left):
    leader.answers["web"] = answer
    leader.handover.confirm([WEB_POD])
    assert leader.proved() == left


def test_a_namespace_that_the_webhook_skips_spoils_no_other_proof(leader):
    leader.answers["web"] = None
    for _ in range(5):
        leader.one_pass()
    assert (leader.proved(), leader.handover.sizes().problem) == (["api"], None)


@pytest.mark.parametrize(
    ("answer", "objection"),
    [
        (pod("new", *ADVISED), None),
        (None, NO_WEBHOOK),
        (pod("new"), "in a dry run its replacement did not get the advised size"),
        (pod("new", container(cpu="510m")), "its replacement has grown since room was found for it"),
    ],
)
def test_a_move_begins_only_on_a_fresh_proof(leader, answer, objection):
    leader.ask_for_web()
    leader.answers["web"] = answer
    assert leader.handover.begin(WEB_POD) == objection


def test_a_request_lapses_and_is_not_made_twice(leader):
    leader.ask_for_web(age=121)
    assert not leader.handover.sizes().to_replace
    leader.ask_for_web()
    assert leader.handover.sizes().to_replace == {"default/web-0": "n1"}
    leader.handover.begin(WEB_POD)
    leader.handover.ended(WEB_POD, MoveEnd.EVICTED, "")
    # By a pass that began before the eviction.
    leader.ask_for_web()
    assert not leader.handover.sizes().to_replace
    assert [each.end for each in leader.handover.collect()] == [MoveEnd.EVICTED]
