"""What users stored with a release opens whole in this one. Never edit a sample: add a folder for each release.

Release 0.1.0 wrote the JSON files, with its commands, its loop on the simulator and its checkpoint writer. The YAML
files are of the kinds that people write, and that release accepted them.
"""

import json
from dataclasses import replace
from pathlib import Path

import msgspec
import numpy as np
import pytest

from tests.support.parsing import parse
from tests.support.sized import HOUR, NOW, WEB
from trimtab.cli.main import main
from trimtab.control.state.store import read_state
from trimtab.kube.decode import Decoder
from trimtab.model.cluster import marks
from trimtab.model.policy import Budget, Consolidation, NodeCount, Policy, Reason
from trimtab.model.settings import Discount, Settings
from trimtab.rightsizing.usage.checkpoint import Checkpoint, restore, save
from trimtab.rightsizing.usage.history import UsageHistory
from trimtab.rightsizing.usage.strategies import estimate_rows, vpa
from trimtab.simulation.timeline import Scaling, SellOut
from trimtab.simulation.timeline_file import read_timeline

SAMPLES = Path(__file__).parent / "0.1.0"


def sample(name):
    return json.loads((SAMPLES / name).read_text())


def cut_to(old, new):
    """`new` without the fields that `old` lacks, since a later release may add some."""
    if isinstance(old, dict) and isinstance(new, dict):
        return {key: cut_to(old[key], value) for key, value in new.items() if key in old}
    if isinstance(old, list) and isinstance(new, list) and len(old) == len(new):
        return list(map(cut_to, old, new))
    return new


def test_the_config():
    options = parse(f"--config={SAMPLES / 'config.yaml'}")
    drifted, expired = frozenset([Reason.DRIFTED]), frozenset([Reason.EXPIRED])
    none = NodeCount(0)
    assert options.settings == Settings(
        policies=(
            Policy(groups=("gpu-*", "db"), consolidation=Consolidation.WHEN_EMPTY, consolidate_after=1800),
            Policy(
                consolidation=Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED,
                expire_after=720 * HOUR,
                termination_grace_period=48 * HOUR,
                budgets=(
                    Budget(nodes=NodeCount(20, percent=True)),
                    Budget(
                        nodes=none,
                        reasons=drifted,
                        schedule="0 9 * * mon-fri",
                        duration=8 * HOUR,
                        time_zone="Europe/Berlin",
                    ),
                    Budget(nodes=NodeCount(30, percent=True), per=600),
                    Budget(
                        nodes=NodeCount(5), reasons=expired, schedule="0 2 * * *", duration=4 * HOUR, otherwise=none
                    ),
                ),
            ),
        ),
        discounts=(Discount(share=0.28, instance_types=("m6i.*",)), Discount(share=0.1, groups=("db",))),
        scale_down_unneeded_time=300,
        max_nodes_total=200,
        steer=False,
        startup_taint=("example.com/network", "example.com/disk"),
    )
    assert not list(options.warnings())


def test_the_timeline():
    timeline = read_timeline(str(SAMPLES / "timeline.yaml"))
    assert (timeline.duration, timeline.node_startup) == (1800, 90)
    assert [replace(change, place="") for change in timeline.changes] == [
        Scaling(at=60, workloads=("shop/*",), factor=1.5, over=600),
        SellOut(at=300, groups=("*/small",), seconds=240),
        Scaling(at=1200, workloads=("shop/*", "*/web"), replicas=2),
    ]


def test_scaling_policies_stand_for_the_same_hpas(capsys):
    assert main(["hpa", "-f", str(SAMPLES / "scaling-policies.yaml"), "-o", "json"]) == 0
    assert json.loads(capsys.readouterr().out) == sample("hpas.json")


@pytest.mark.parametrize("name", ["capture.json", "capture-with-history.json"])
def test_a_capture_loses_nothing_when_it_is_captured_again(capsys, name):
    assert main(["capture", "-f", str(SAMPLES / name)]) == 0
    assert cut_to(sample(name), json.loads(capsys.readouterr().out)) == sample(name)


def test_the_state_on_the_lease():
    annotations = sample("lease-annotations.json")
    stored = json.loads(annotations["trimtab.dev/state"])
    assert all(stored.values())
    assert cut_to(stored, json.loads(msgspec.json.encode(read_state(annotations)))) == stored


@pytest.mark.parametrize(("name", "taints_left"), [("hold", 1), ("draining", 0), ("drained", 0)])
def test_the_marks_on_a_node(name, taints_left):
    node = sample("node-marks.json")[name]
    found = Decoder().decode("Node", json.dumps(node).encode()).marks
    ((key, text),) = node["metadata"]["annotations"].items()
    assert cut_to(json.loads(text), msgspec.to_builtins(marks.record_in(found, key))) == json.loads(text)
    assert marks.is_drained(found) == (name == "drained")
    lifted = marks.staying(marks.released(found))
    assert (lifted.cordoned, len(lifted.taints), dict(lifted.annotations)) == (False, taints_left, {})


def test_a_checkpoint_of_usage_history():
    stored, history = sample("checkpoint.json"), UsageHistory()
    status, annotation = stored["status"], stored["metadata"]["annotations"]["trimtab.dev/history"]
    restore(history, WEB, "main", Checkpoint(status, annotation))
    again = save(history, 0, NOW)
    old, new = status | json.loads(annotation), again.status | json.loads(again.annotation)
    for field in ("firstSampleStart", "lastSampleStart", "totalSamplesCount", "facts"):
        assert cut_to(old[field], new[field]) == old[field]
    for field in ("cpuHistogram", "recentCpu"):
        assert new[field]["bucketWeights"] == old[field]["bucketWeights"]
        assert new[field]["totalWeight"] == pytest.approx(old[field]["totalWeight"])
    # The open window's peaks join the rest.
    memory = old["memoryHistogram"]["totalWeight"] + old["openMemoryPeaks"]["totalWeight"]
    assert new["memoryHistogram"]["totalWeight"] == pytest.approx(memory)
    advice = estimate_rows(history, np.array([0]), np.array([1]), vpa, NOW)[0]
    assert advice.tolist() == [[436, 763, 7266], [1296488231, 1312092764, 9184649348]]
