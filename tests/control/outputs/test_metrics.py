import math
import subprocess

import pytest
from msgspec.structs import replace

from tests.control.outputs.serving import REMOVAL, serving
from tests.support.builders import NOW, group, pod, snapshot
from tests.support.parsing import parse
from tests.support.real.programs import system_program
from tests.support.waiting import consistently, eventually
from trimtab.control import loop_events
from trimtab.control.outputs.lower_bound import LowerBound
from trimtab.model.errors import TrimtabError
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide

CA = "cluster_autoscaler_"
EXPECTED = {
    f"{CA}cluster_safe_to_autoscale": 1,
    f"{CA}nodes_count ready": 2,
    f"{CA}nodes_count unready": 1,
    f"{CA}node_groups_count autoscaled": 2,
    f"{CA}unschedulable_pods_count unschedulable": 1,
    f"{CA}unschedulable_pods_count scheduler_unprocessed": 1,
    f"{CA}max_nodes_count": 13,
    f"{CA}cluster_cpu_current_cores": 12,
    f"{CA}cluster_memory_current_bytes": 48 * 2**30,
    f"{CA}cpu_limits_cores maximum": 320_000,
    f"{CA}unneeded_nodes_count": 1,
    f"{CA}unremovable_nodes_count PodDisruptionBudget": 1,
    f"{CA}unremovable_nodes_count Waiting": 0,
    f"{CA}node_group_target_count web": 3,
    f"{CA}node_group_backoff_status gpus Stockout": 1,
    f"{CA}node_group_backoff_status web": 0,
    f"{CA}scaled_up_nodes_total": 2,
    f"{CA}scaled_up_nodes_total t4 nvidia.com/gpu": 1,
    f"{CA}scaled_down_nodes_total empty": 1,
    f"{CA}scaled_down_nodes_total underutilized": 0,
    f"{CA}failed_scale_ups_total timeout": 1,
    f"{CA}evicted_pods_total failed": 1,
    f"{CA}errors_total apiCallError": 1,
    f"{CA}old_unregistered_nodes_removed_count": 1,
    f"{CA}function_duration_seconds_count main": 2,
    "trimtab_decision_duration_seconds_count": 1,
    "trimtab_hourly_cost_dollars": 0.6,
    "trimtab_planned_hourly_cost_dollars": 0.4,
    "trimtab_planned_hourly_saving_dollars": 0.2,
    "trimtab_planned_removals Empty": 1,
    "trimtab_kept_nodes Waiting": 1,
    "trimtab_kept_hourly_cost_dollars PodDisruptionBudget": 0.2,
    "trimtab_budget_allowed_nodes * Empty": 4,
    "trimtab_budget_allowed_nodes * Drifted": math.inf,
    "trimtab_troubled_groups backedOff": 1,
    "trimtab_unplaceable_pods": 1,
    "trimtab_failed_removals_total": 1,
    "trimtab_steered_pods_total hit": 7,
    "trimtab_steered_pods_total miss": 2,
}


@pytest.fixture(scope="module")
def busy():
    """In a dry run, so that it needs no cluster: with no client, any write would fail."""
    with serving("--dry-run --emit-per-nodegroup-metrics") as outputs:
        outputs.lead(None)
        outputs.decide()
        outputs.tell(
            loop_events.ScaledUp(group="web", old_target=1, new_target=3, max_size=9, reason="PendingPods"),
            loop_events.ScaledUp(group="gpus", old_target=0, new_target=1, max_size=4, reason="PendingPods"),
            loop_events.ScaleUpFailed(group="web", message="late", code="timeout", until=NOW),
            loop_events.RemovalEnded(removal=REMOVAL),
            loop_events.RemovalEnded(removal=REMOVAL, error="blocked"),
            loop_events.Evicted(pod=pod(), error="blocked"),
            loop_events.Steered(node="n1", hits=7, misses=2),
            loop_events.UnregisteredRemoved(group="web", instance="i-9"),
            loop_events.Trouble(source="apiCallError", message="no answer"),
        )
        outputs.decide()
        yield outputs


def test_metrics_follow_the_decision_and_what_happened(busy):
    samples = busy.samples()
    assert {name: samples.get(name) for name in EXPECTED} == EXPECTED


def test_a_dry_run_is_no_leader_and_adds_up_what_it_would_have_saved(busy):
    before = busy.samples()
    busy.decide()
    assert 0 < before["trimtab_dry_run_saving_dollars_total"] < busy.samples()["trimtab_dry_run_saving_dollars_total"]
    assert before["trimtab_leader"] == 0


@pytest.mark.slow
def test_promtool_finds_no_fault(busy):
    command = [system_program("promtool"), "check", "metrics"]
    checked = subprocess.run(command, input=busy.get("/metrics").data, capture_output=True)
    assert (checked.returncode, checked.stderr) == (0, b"")


def test_a_standby_is_healthy_and_a_leader_that_never_decides_is_not():
    with serving("--dry-run --max-startup-time=1ms") as outputs:
        assert (outputs.get("/health-check").status, outputs.get("/health-check?x=1").data) == (200, b"OK")
        assert "trimtab_hourly_cost_dollars" not in outputs.samples()
        assert outputs.get("/other").status == 404
        outputs.lead(None)
        eventually(lambda: outputs.get("/health-check").status == 500)
        outputs.decide()
        assert outputs.get("/health-check").status == 200
        assert not any("node_group_min" in name for name in outputs.samples())


def test_an_address_in_use_is_explained(busy):
    with (
        pytest.raises(TrimtabError, match="Choose another --address"),
        serving(f"--address=127.0.0.1:{busy.outputs.port}"),
    ):
        pass


def test_the_lower_bound_waits_a_minute_and_for_scale_ups():
    full = snapshot([group(nodes=["n1", "n2"])], pod(node="n1", cpu=4))
    quiet = decide(full, Settings(), NOW)
    launching = replace(quiet, launches=decide(snapshot([group()], pod()), Settings(), NOW).launches)
    times = iter([0, 59, 61, 62])
    bound = LowerBound(Settings, clock=lambda: next(times))
    for plan in (quiet, quiet, launching):
        bound.decided(full, plan, 0)
    consistently(lambda: bound.value is None, seconds=0.5)
    bound.decided(full, quiet, 0)
    assert eventually(lambda: bound.value) == pytest.approx(0.2)


@pytest.mark.parametrize(
    ("flag", "cluster", "sample"),
    [
        ("--cores-total=0:2", snapshot([group()], pod()), "up CpuResourceLimit"),
        ("--memory-total=16:99", snapshot([group(nodes=["n1"])]), "down MemoryResourceLimit"),
    ],
)
def test_a_plan_that_a_cluster_limit_holds_back_is_counted(flag, cluster, sample):
    with serving(f"--dry-run {flag}") as outputs:
        outputs.lead(None)
        outputs.decide(cluster, decide(cluster, parse(flag).settings, NOW))
        counted = {name: value for name, value in outputs.samples().items() if "skipped" in name and value}
    assert counted == {f"{CA}skipped_scale_events_count {sample}": 1}
