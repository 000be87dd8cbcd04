"""Whatever `run` would take from a group shows beforehand, though it is no node."""

import json

import pytest
from structlog.testing import capture_logs

from tests.support.builders import NOW, group, snapshot
from trimtab.cli.main import main
from trimtab.control.outputs.shadow import ShadowLog
from trimtab.inputs.dumps.capture import capture_lines
from trimtab.model.groups import Instance, LaunchFailure
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Timers
from trimtab.planning.decide import decide

FAILED = Instance(id="i-failed", failure=LaunchFailure(message="the quota is spent"))
GROUPS = [
    group(cluster="staging", instances=(FAILED, Instance(id="i-slow")), target=4),
    group("theirs", cluster="prod", instances=(Instance(id="i-busy"),), target=1),
]
JOINED = {"workers": "staging"}


@pytest.fixture
def run(tmp_path, capsys):
    path = tmp_path / "capture.json"
    path.write_bytes(b"".join(capture_lines(snapshot(GROUPS, joined_groups=JOINED), [], NOW)))

    def run(*words):
        assert main([*words, "-f", str(path)]) == 0
        return " ".join(capsys.readouterr().out.split())

    return run


@pytest.mark.parametrize("words", [("plan",), ("plan", "-o", "html"), ("explain", "group/workers")], ids=" ".join)
def test_in_words(run, words):
    shown = run(*words)
    assert "remove i-failed, because the quota is spent" in shown
    assert "remove i-slow and give up 2 unfilled places, if no node came within 15m" in shown
    assert "i-busy" not in shown


def test_in_json(run):
    plan = json.loads(run("plan", "-o", "json"))
    found = [(each["group"], each["instances"], each["unfilled"], each["due"]) for each in plan["cleanups"]]
    assert found == [("workers", ["i-failed"], 0, True), ("workers", ["i-slow"], 2, False)]
    assert [each["leftAlone"] for each in plan["groups"]] == ["it belongs to cluster prod, and this is staging", None]


def test_a_simulation_gives_another_clusters_instances_no_nodes(run):
    assert "theirs" not in json.dumps(json.loads(run("simulate", "-o", "json"))["runs"])


def test_a_dry_run_logs_each_once():
    timers = Timers(unregistered_since={"i-slow": 0, "i-busy": 0}, launching_since={"workers": 0})
    world, shadow = snapshot(GROUPS, joined_groups=JOINED, timers=timers), ShadowLog()
    with capture_logs() as logs:
        for _ in range(2):
            shadow.decided(world, decide(world, Settings(), NOW), 0)
    assert [line.get("instance") or line["by"] for line in logs] == ["i-failed", "i-slow", 2]
