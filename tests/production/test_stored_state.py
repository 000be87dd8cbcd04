"""What version 1 left in clusters. Every later release must open these samples whole, so never edit them."""

import json

import msgspec
import pytest

from trimtab.control.ledger import State, read_state
from trimtab.model import marks
from trimtab.model.frozen import FrozenMap
from trimtab.model.nodes import Marks, Taint
from trimtab.model.policy import Reason
from trimtab.model.snapshot import Backoff, Disruption, LearnedSize

LEASE_STATE = """{
  "version": 1,
  "backoffs": {"spot": {"until": 1800000300.5, "failed_at": 1800000000.5, "message": "sold out", "code": "timeout"}},
  "strikes": {"spot": 2},
  "launching_since": {"workers": 1800000010.0},
  "last_scale_up": {"workers": 1800000020.0},
  "learned_sizes": {"m6i.large": {"capacity": {"cpu": 2000}, "allocatable": {"cpu": 1930}, "seen": 1800000030}},
  "disruptions": [{"at": 1800000040.0, "group": "workers", "reason": "Underutilized"}],
  "consolidation_backoff": {"until": 1800000650.0, "failed_at": 1800000050.0, "message": "no saving", "code": ""}
}"""
HOLD = '{"version":1,"since":1800000000,"cordoned":true,"reason":"","drained":false}'
REMOVAL = '{"version":1,"since":1800000000,"cordoned":%s,"reason":"Underutilized","drained":true}'

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")
BEING_DELETED = Taint("ToBeDeletedByClusterAutoscaler", "1800000000", "NoSchedule")


def test_the_state_on_the_lease():
    state = read_state({"trimtab.dev/state": LEASE_STATE})
    assert state == State(
        backoffs={"spot": Backoff(until=1800000300.5, failed_at=1800000000.5, message="sold out", code="timeout")},
        strikes={"spot": 2},
        launching_since={"workers": 1800000010},
        last_scale_up={"workers": 1800000020},
        learned_sizes={"m6i.large": LearnedSize(capacity={"cpu": 2000}, allocatable={"cpu": 1930}, seen=1800000030)},
        disruptions=[Disruption(1800000040, "workers", Reason.UNDERUTILIZED)],
        consolidation_backoff=Backoff(until=1800000650, failed_at=1800000050, message="no saving"),
    )
    assert json.loads(msgspec.json.encode(state)).keys() >= json.loads(LEASE_STATE).keys()


def test_a_hold_on_a_node():
    held = Marks(True, (CORDON,), FrozenMap({"trimtab.dev/hold": HOLD}))
    assert marks.record_in(held, marks.HOLD) == marks.Record(since=1800000000, cordoned=True)
    assert marks.released(held) == Marks(False, (), FrozenMap({}))


@pytest.mark.parametrize("own_cordon", [True, False])
def test_a_removal_on_a_node(own_cordon):
    leaving = Marks(True, (BEING_DELETED, CORDON), FrozenMap({"trimtab.dev/removal": REMOVAL % json.dumps(own_cordon)}))
    record = marks.Record(since=1800000000, cordoned=own_cordon, reason="Underutilized", drained=True)
    assert marks.record_in(leaving, marks.REMOVAL) == record
    assert marks.staying(leaving) == Marks(not own_cordon, () if own_cordon else (CORDON,), FrozenMap({}))


def test_a_reason_that_this_release_does_not_know_is_kept():
    stored = LEASE_STATE.replace("Underutilized", "Rehomed")
    state = read_state({"trimtab.dev/state": stored})
    assert state.disruptions == [Disruption(1800000040, "workers", "Rehomed")]
    assert state.strikes == {"spot": 2}


@pytest.mark.parametrize("field", json.loads(LEASE_STATE))
def test_a_value_that_cannot_be_read_costs_only_itself(field):
    whole, stored = read_state({"trimtab.dev/state": LEASE_STATE}), json.loads(LEASE_STATE)
    if field in ("version", "consolidation_backoff"):
        stored[field] = ["strange"]
        whole = msgspec.structs.replace(whole, **{field: getattr(State(), field)})
    else:
        stored[field] = [*stored[field], "strange"] if field == "disruptions" else stored[field] | {"new": "strange"}
    assert read_state({"trimtab.dev/state": json.dumps(stored | {"of_a_later_release": 1})}) == whole


@pytest.mark.parametrize("text", ["", "{", "[]", "null"])
def test_state_that_is_no_object_starts_afresh(text):
    assert read_state({"trimtab.dev/state": text}) == State()


def test_a_cordon_is_lifted_although_part_of_its_record_cannot_be_read():
    held = Marks(True, (CORDON,), FrozenMap({"trimtab.dev/hold": HOLD.replace('""', '{"kind":"new"}')}))
    assert marks.released(held) == Marks(False, (), FrozenMap({}))
