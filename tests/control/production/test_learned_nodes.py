"""What was learned of groups' nodes outlasts the process."""

import base64
import hashlib
import zlib

import pytest

from tests.support.virtual.simulated import MINUTE
from trimtab.control.state import store
from trimtab.control.state.stored_nodes import NODES, packed, read_nodes
from trimtab.model.cluster.nodes import Device, Property, Storage, Taint
from trimtab.model.snapshot import LearnedNode

# Every later release must open this whole, so never edit it.
VERSION_1 = b"""{"version": 1, "groups": {"db": {
  "stated": 1, "launched": 2, "seen": 1800000000, "newest": 1799999000.0, "labels": {"team": "db"},
  "taints": [{"key": "db", "value": "", "effect": "NoSchedule"}],
  "doubted": [{"key": "db", "value": "", "effect": "NoSchedule"}],
  "zones": {"fsn1": ["fsn1-dc14"]}, "extras": {"hugepages-2Mi": 4}, "volume_limits": {"disks": 25},
  "storage": {"lvm": {"total": 9, "largest": 5}}}}}"""
LEARNED = LearnedNode(
    stated=1,
    launched=2,
    seen=1800000000,
    newest=1799999000,
    labels={"team": "db"},
    taints=(Taint("db"),),
    doubted=(Taint("db"),),
    zones={"fsn1": ("fsn1-dc14",)},
    extras={"hugepages-2Mi": 4},
    volume_limits={"disks": 25},
    storage={"lvm": Storage(9, 5)},
)


def test_version_1_opens_and_is_stored_again():
    learned = read_nodes({"trimtab.dev/learned-nodes": base64.b64encode(zlib.compress(VERSION_1)).decode()})
    assert learned == read_nodes({NODES: packed(learned)}) == {"db": LEARNED}


def test_devices_are_stored():
    gpu = Device(driver="d", name="device-0", properties=(Property("d/memory", "capacity", "16Gi"),))
    learned = {"gpus": LearnedNode(stated=1, launched=2, seen=3, newest=4, devices=(gpu,))}
    assert hash(read_nodes({NODES: packed(learned)})["gpus"].devices) == hash((gpu,))


@pytest.mark.parametrize("text", ["", "{}", "é", "AAAA", base64.b64encode(zlib.compress(b"\xff")).decode()])
def test_a_value_edited_by_hand_is_learned_afresh(text):
    assert read_nodes({NODES: text}) == {}


@pytest.mark.parametrize(("groups", "whole"), [(500, True), (5000, False)])
def test_many_groups_stay_within_the_limit_and_the_first_are_kept(groups, whole):
    def labels(index):
        common = {f"feature.example.com/label-{n}": "true" for n in range(40)}
        return common | {"image": hashlib.sha256(str(index).encode()).hexdigest()[:20]}

    learned = {f"g{i}": LearnedNode(stated=i, launched=i, seen=1, newest=1, labels=labels(i)) for i in range(groups)}
    kept = read_nodes({NODES: (text := packed(learned))})
    assert len(text) <= 50_000
    assert list(kept) == list(learned)[: max(len(kept), 500)]
    assert (kept == learned) == whole


def test_churn_is_not_written_node_by_node_but_a_new_group_is_at_once(sim, monkeypatch):
    written = []
    monkeypatch.setattr(store, "packed", lambda learned: written.append(sorted(learned)) or packed(learned))
    sim.group()
    sim.group("large", cpu=16, price=2)
    sim.start()
    for index in range(12):
        sim.deploy(f"app{index}", cpu=3)
        sim.run(20)
    sim.deploy("big", cpu=12)
    sim.run(5 * MINUTE)
    assert written == [["workers"], ["large", "workers"]]
    sim.run(11 * MINUTE)
    assert len(written) <= 3
