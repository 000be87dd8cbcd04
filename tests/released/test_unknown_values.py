"""Stored state that another release wrote, or someone edited."""

import json

import msgspec
import pytest

from trimtab.control.state.store import StoredState, read_state
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import Marks, Taint
from trimtab.model.frozen import FrozenMap
from trimtab.model.snapshot import Disruption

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

CORDON = Taint("node.kubernetes.io/unschedulable", "", "NoSchedule")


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
        whole = msgspec.structs.replace(whole, **{field: getattr(StoredState(), field)})
    else:
        stored[field] = [*stored[field], "strange"] if field == "disruptions" else stored[field] | {"new": "strange"}
    assert read_state({"trimtab.dev/state": json.dumps(stored | {"of_a_later_release": 1})}) == whole


@pytest.mark.parametrize("text", ["", "{", "[]", "null"])
def test_state_that_is_no_object_starts_afresh(text):
    assert read_state({"trimtab.dev/state": text}) == StoredState()


def test_a_cordon_is_lifted_although_part_of_its_record_cannot_be_read():
    held = Marks(True, (CORDON,), FrozenMap({"trimtab.dev/hold": HOLD.replace('""', '{"kind":"new"}')}))
    assert marks.released(held) == Marks(False, (), FrozenMap({}))


def test_a_mark_that_is_nested_past_the_parsers_limit_shows_nothing():
    nested = '{"cordoned": true, "note": ' + "[" * 100_000 + "]" * 100_000 + "}"
    assert marks.record_in(Marks(annotations=FrozenMap({marks.HOLD: nested})), marks.HOLD) == marks.Record()
