"""`trimtab simulate` and `trimtab demo`, as users type them."""

import json
import re
import subprocess
import sys
from html.parser import HTMLParser
from pathlib import Path

import pytest

from tests.support.dumps import group, replicas, strict_budget
from trimtab.cli.main import main

pytestmark = pytest.mark.slow

HEADER = "apiVersion: trimtab.dev/v1alpha1\nkind: Timeline\n"
# Two nodes at $0.20 an hour, both full.
FULL = [*group("small", ["n1", "n2"]), *replicas("web", ["n1"] * 4 + ["n2"] * 4, cpu="1")]


@pytest.fixture
def simulate(tmp_path, capsys):
    def run(timeline, *flags, dump=FULL, status=0):
        (tmp_path / "dump.json").write_text(json.dumps({"kind": "List", "items": dump}))
        (tmp_path / "load.yaml").write_text(timeline if "kind:" in timeline else HEADER + timeline)
        files = ["-f", str(tmp_path / "dump.json"), "--timeline", str(tmp_path / "load.yaml")]
        ended = main(["simulate", *files, "--now=2026-03-02T00:00:00Z", *flags])
        output = capsys.readouterr()
        assert ended == status, output.err
        return output.err if status else output.out

    return run


@pytest.fixture
def runs(simulate):
    return lambda timeline, *flags, **more: json.loads(simulate(timeline, "-o", "json", *flags, **more))["runs"]


def test_a_cluster_at_rest_pays_for_its_nodes_and_nothing_happens(runs):
    (run,) = runs("duration: 5h")
    assert run["groups"] == {"MachineSet/infra/small": {"added": 0, "removed": 0, "paid": 2.0}}
    assert (run["paid"], run["evictions"], run["waitSeconds"]) == (2.0, 0, {"mean": 0, "p99": 0})


def test_new_pods_wait_for_a_boot_and_their_nodes_are_paid_from_launch(runs):
    (run,) = runs("duration: 2h\nnodeStartup: 4m\nchanges: [{at: 1h, workloads: shop/web, scale: 2}]")
    assert run["paid"] == pytest.approx(0.4 + 0.8, abs=0.01)
    assert run["waitSeconds"]["mean"] == pytest.approx(240, rel=0.12)
    assert max(sample["waiting"] for sample in run["samples"]) == 8


def test_a_ramp_moves_in_even_steps_until_a_later_change_takes_over(runs):
    changes = "[{at: 0s, workloads: 'shop/*', replicas: 20, over: 1h}, {at: 31m, workloads: shop/web, scale: 0.5}]"
    (run,) = runs(f"duration: 1h\nchanges: {changes}")
    assert list(dict.fromkeys(sample["pods"] for sample in run["samples"])) == [8, 9, 10, 11, 12, 13, 14, 4]


def test_a_sell_out_sends_growth_to_a_dearer_group(runs):
    changes = "[{at: 0s, groups: '*/small', soldOutFor: 2h}, {at: 1m, workloads: shop/web, replicas: 12}]"
    (run,) = runs(f"duration: 1h\nchanges: {changes}", dump=[*FULL, *group("dear", price=0.9)])
    assert [bill["added"] for bill in run["groups"].values()] == [1, 0]


@pytest.mark.parametrize(("loss", "evictions"), [("reclaim: 50%", 4), ("reclaim: 1, warning: 0s", 0), ("fail: 1", 0)])
def test_a_lost_node_is_replaced_once(runs, write, loss, evictions):
    config = write("apiVersion: trimtab.dev/v1alpha1\nkind: Config\ndisruption: [{groups: '*'}]")
    (run,) = runs(f"duration: 20m\nchanges: [{{at: 1m, groups: '*', {loss}}}]", f"--config={config}")
    (bill,) = run["groups"].values()
    assert (bill["added"], bill["removed"], run["evictions"], run["unschedulable"]) == (1, 1, evictions, {})


def test_settings_are_compared_on_the_same_load_and_a_dumps_budget_holds(runs):
    dump = [*FULL, *group("cheap", price=0.1)]
    plain, thrifty = runs("duration: 2h", "--compare=--consolidate", dump=dump)
    assert (plain["settings"], thrifty["settings"]) == ("the flags as given", "--consolidate")
    assert [(run["samples"][-1]["hourlyCost"], run["evictions"]) for run in (plain, thrifty)] == [(0.4, 0), (0.2, 8)]
    (blocked,) = runs("duration: 2h", "--consolidate", dump=[*dump, *strict_budget("web")])
    assert (blocked["paid"], blocked["evictions"]) == (0.8, 0)


def test_a_pod_that_fits_nowhere_is_reported_with_the_reason(simulate):
    output = simulate("duration: 10m", dump=[*FULL, *replicas("huge", [None], cpu="200")])
    assert re.search(r"shop/huge\S* ends with no node: .*200 CPUs", output)


def test_a_capture_of_a_paused_cluster_is_simulated_as_if_it_were_not_and_says_so(simulate, tmp_path, capsys):
    (tmp_path / "idle.json").write_text(json.dumps(group("small", ["idle"])))
    main(["capture", "-f", str(tmp_path / "idle.json")])
    head, *objects = json.loads(capsys.readouterr().out)["items"]
    made = json.loads(simulate("duration: 1h", "-o", "json", dump=[head | {"removalsStopped": "paused"}, *objects]))
    assert made["runs"][0]["samples"][-1]["nodes"] == 0
    assert made["assumptions"][-1].endswith("the real cluster would not: paused")


def test_a_dump_whose_pods_were_left_out_is_refused(simulate):
    dump = group("small", ["n1"])
    dump[-1]["status"]["images"] = [{"names": ["pause"]}]
    assert "only look empty. Dump the cluster with `kubectl get" in simulate("duration: 1h", dump=dump, status=2)


def test_the_manuals_timeline_runs(simulate):
    (timeline,) = re.findall(r"```yaml\n(.*?)```", (Path(__file__).parents[2] / "docs/simulate.md").read_text(), re.S)
    assert "Pods wanted, up to 40" in simulate(timeline, "--scan-interval=1m")


def test_names_stay_text_in_the_terminal_and_the_page(simulate):
    dump = [*group("<img src=x>\x1b[2J", ["n1"]), *replicas("web", ["n1"], cpu="3")]
    assert "<img src=x>\\x1b[2J" in simulate("duration: 1m", dump=dump)
    page = simulate("duration: 1m", "-o", "html", "--compare=--steer=false", dump=dump)
    parser, tags, texts = HTMLParser(), [], []
    parser.handle_starttag, parser.handle_data = lambda tag, attributes: tags.append((tag, attributes)), texts.append
    parser.feed(page)
    assert "MachineSet/infra/<img src=x>\\x1b[2J" in texts
    assert [tag for tag, attributes in tags if tag == "script" or {"src", "href"} & dict(attributes).keys()] == []
    assert sum(tag == "path" for tag, _ in tags) == 1 + 4 * 2


def changed(change):
    return f"duration: 1h\nchanges: [{{{change}}}]"


BAD_TIMELINES = {
    "another kind": ("kind: Config", "holds 0 Timeline documents"),
    "another version": ("apiVersion: trimtab.dev/v9\nkind: Timeline", "apiVersion: 'trimtab.dev/v9' is not one"),
    "no duration": ("changes: []", "needs a length"),
    "days": ("duration: 1d", "duration: '1d' is not a duration"),
    "too long": ("duration: 9999h", "duration: is too long; the most is 744h"),
    "a misspelt field": (changed("at: 1m, workloads: shop/web, replica: 1"), "changes[0].replica: unknown field. Did"),
    "no time": (changed("workloads: shop/web, replicas: 1"), "changes[0]: needs its time"),
    "after the end": (changed("at: 2h, workloads: shop/web, replicas: 1"), "changes[0].at: is not before the end"),
    "two sizes": (changed("at: 1m, workloads: shop/web, replicas: 1, scale: 2"), "one of `replicas` and `scale`"),
    "negative": (changed("at: 1m, workloads: shop/web, replicas: -1"), "changes[0].replicas: -1 is out of range"),
    "a misspelt workload": (
        changed("at: 1m, workloads: shop/wbe, replicas: 1"),
        "changes[0].workloads: the snapshot has no workload that matches 'shop/wbe'. Did you mean shop/web?",
    ),
    "a warning of a failure": (changed("at: 1m, groups: '*', fail: 1, warning: 1m"), "`reclaim` or `fail`"),
    "an unknown group": (changed("at: 1m, groups: spot, soldOutFor: 1h"), "Choose from: MachineSet/infra/small"),
}


@pytest.mark.parametrize(("timeline", "message"), BAD_TIMELINES.values(), ids=BAD_TIMELINES)
def test_a_bad_timeline_is_refused_with_its_place(simulate, timeline, message):
    error = simulate(timeline, status=2)
    assert "load.yaml: " in error
    assert message in error


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--compare=--consolidat"], "Did you mean --consolidate"),
        (["--compare=--expander=cheap"], "Did you mean cheapest"),
        (["--compare=--steer"] * 6, "that makes 7 runs"),
    ],
)
def test_a_bad_comparison_is_refused(simulate, flags, message):
    assert message in simulate("duration: 1h", *flags, status=2)


def test_the_demo_saves_money_places_every_pod_and_imports_no_sdk():
    program = (
        "import sys; from trimtab.cli.main import main; main(['demo', '-o', 'json']); "
        "sys.exit(', '.join({'boto3', 'botocore', 'google.cloud.compute_v1', 'kubernetes'} & set(sys.modules)) or 0)"
    )
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (done.returncode, done.stderr) == (0, "")
    before, after = json.loads(done.stdout)["runs"]
    assert after["paid"] < before["paid"]
    assert before["unschedulable"] == after["unschedulable"] == {}
    assert [any(name.startswith("trimtab-") for name in run["groups"]) for run in (before, after)] == [False, True]
    assert after["groups"]["gpu-8"]["added"] == after["groups"]["gpu-8"]["removed"] == 2


def revision(suffix, cpu, year, number=None):
    (made,) = replicas("worker", [], cpu=cpu)
    made["spec"]["template"]["metadata"]["labels"]["pod-template-hash"] = suffix
    made["metadata"] |= {"name": f"worker-{suffix}", "creationTimestamp": f"{year}-01-01T00:00:00Z"}
    made["metadata"]["annotations"] = {"deployment.kubernetes.io/revision": number} if number else {}
    return made


REVISIONS = {
    "after a rollback": [revision("a", "3", 2020, "10"), revision("b", "100m", 2025, "9")],
    "by age, as in a capture": [revision("a", "100m", 2020), revision("b", "3", 2025), revision("c", "100m", 2021)],
}


@pytest.mark.parametrize("revisions", REVISIONS.values(), ids=REVISIONS)
def test_a_deployment_at_zero_scales_up_its_current_revision(runs, revisions):
    (run,) = runs("duration: 9m\nchanges: [{at: 1m, workloads: shop/worker, replicas: 3}]", dump=[*FULL, *revisions])
    assert run["groups"]["MachineSet/infra/small"]["added"] == 3
