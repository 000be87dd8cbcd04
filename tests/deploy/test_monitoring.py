import json
import re
import subprocess
from pathlib import Path

import pytest
import yaml

from tests.control.outputs.serving import serving
from tests.support.real.programs import system_program

pytestmark = pytest.mark.slow

ROOT = Path(__file__).parents[2]
ALERTS = ROOT / "deploy/prometheus/alerts.yaml"
MANUAL = (ROOT / "docs/monitoring.md").read_text()
RULES = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
PANELS = json.loads((ROOT / "deploy/grafana/dashboard.json").read_text())["panels"]
QUERIES = [target["expr"] for panel in PANELS for target in panel["targets"]]


def promtool(*arguments):
    done = subprocess.run([system_program("promtool"), *arguments], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.fixture(scope="module")
def served():
    """The name of every series."""
    with serving("--dry-run --emit-per-nodegroup-metrics") as outputs:
        outputs.lead(None)
        next(observer for observer in outputs.observers if hasattr(observer, "value")).value = 0.4
        outputs.decide()
        return {sample.split()[0] for sample in outputs.samples()}


def test_every_metric_that_a_query_names_is_served(served):
    named = set(
        re.findall(r"\b(?:trimtab|cluster_autoscaler|process)_\w+", " ".join(QUERIES + [r["expr"] for r in RULES]))
    )
    assert len(named) > 20
    assert named - served == set()


def test_the_manual_covers_every_metric_and_alert(served):
    families = {re.sub(r"^cluster_autoscaler_|(?<=seconds)_(bucket|sum|count)$", "", name) for name in served}
    names = {name for name in families if not name.startswith("process_")} | {rule["alert"] for rule in RULES}
    assert {name for name in names if f"`{name}`" not in MANUAL} == set()


def test_prometheus_parses_the_dashboards_queries(tmp_path):
    rules = [{"record": f"panel_{number}", "expr": query} for number, query in enumerate(QUERIES)]
    (tmp_path / "panels.yaml").write_text(yaml.dump({"groups": [{"name": "panels", "rules": rules}]}))
    promtool("check", "rules", tmp_path / "panels.yaml")


def test_each_alert_fires_for_its_own_trouble_and_no_other(tmp_path):
    ca = "cluster_autoscaler_"
    well = {
        'trimtab_info{dry_run="false",%s}': "1+0x400",
        "trimtab_leader{%s}": "1+0x400",
        "trimtab_spot_pools{%s}": "3+0x400",
        "trimtab_avoided_spot_pools{%s}": "1+0x400",
        f'{ca}last_activity{{activity="main",%s}}': "0+60x400",
    }
    troubles = {
        "TrimtabDown": dict.fromkeys(well, "_"),
        "TrimtabNoLeader": {"trimtab_leader{%s}": "0+0x400"},
        "TrimtabNotDeciding": {f'{ca}last_activity{{activity="main",%s}}': "0+0x400"},
        "TrimtabClusterUnhealthy": {f"{ca}cluster_safe_to_autoscale{{%s}}": "0+0x400"},
        "TrimtabPodsUnplaceable": {"trimtab_unplaceable_pods{%s}": "2+0x400"},
        "TrimtabScaleUpsFailing": {f'{ca}failed_scale_ups_total{{reason="timeout",%s}}': "0+0.1x400"},
        "TrimtabGroupsUnknown": {'trimtab_troubled_groups{state="unknown",%s}': "1+0x400"},
        "TrimtabRemovalsFailing": {
            "trimtab_failed_removals_total{%s}": "0+0.1x400",
            f'{ca}scaled_down_nodes_total{{reason="empty",%s}}': "0+0.05x400",
        },
        "TrimtabErrors": {f'{ca}errors_total{{type="apiCallError",%s}}': "0+1x400"},
        "TrimtabConfigRefused": {"trimtab_config_current{%s}": "0+0x400"},
        "TrimtabInterruptedUndrained": {'trimtab_undrained_pods_total{fate="lost",%s}': "0+0.1x400"},
        "TrimtabMessagesMalformed": {'trimtab_ignored_messages_total{why="malformed",%s}': "0+0.1x400"},
        "TrimtabSpotScarce": {"trimtab_avoided_spot_pools{%s}": "2+0x400"},
        "TrimtabRepairStopped": {"trimtab_repair_stopped_groups{%s}": "1+0x400"},
        "TrimtabNodesNotReplaced": {'trimtab_nodes_with_notices{kind="unhealthy",%s}': "1+0x400"},
        "TrimtabRemovalsStopped": {"trimtab_removals_stopped{%s}": "1+0x400"},
    }
    dry_run = {'trimtab_info{dry_run="true",%s}': "1+0x400", "trimtab_leader{%s}": "0+0x400"}

    def case(series, alerts):
        firing = [{"labels": f'{{alertname="{alert}"}}', "value": 1} for alert in alerts]
        query = 'count by (alertname) (ALERTS{alertstate="firing"})'
        return {
            "interval": "1m",
            "input_series": [{"series": s % 'job="t",instance="a"', "values": v} for s, v in series.items()],
            "promql_expr_test": [{"expr": query, "eval_time": "390m", "exp_samples": firing}],
        }

    cases = [case(well, []), case(dry_run | troubles["TrimtabPodsUnplaceable"], [])]
    gone = {'trimtab_info{dry_run="false",%s}': "1+0x100"}
    cases += [case(dry_run | gone, ["TrimtabDown"])]
    cases += [case(well | troubles[rule["alert"]], [rule["alert"]]) for rule in RULES]
    (tmp_path / "cases.yaml").write_text(
        yaml.dump({"rule_files": [str(ALERTS)], "evaluation_interval": "30m", "tests": cases})
    )
    promtool("check", "rules", ALERTS)
    promtool("test", "rules", tmp_path / "cases.yaml")
