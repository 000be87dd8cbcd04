"""`trimtab recommend`, from files."""

import json

import pytest
import yaml

from tests.support import objects, rightsizing
from tests.support.sized import DAY, NOW
from trimtab.cli.main import main
from trimtab.model.quantity import parse_resources
from trimtab.rightsizing.hpa import hpa_for, with_pinned_triggers
from trimtab.rightsizing.objects import Metered
from trimtab.rightsizing.sources import usage_csv

HEADER = "series,unix_seconds,cpu_cores,memory_bytes"
CLEAN = f"{HEADER}\nweb,1767225600,1.234,268435456\nweb,1767225900,0.5,536870912\n"


@pytest.fixture
def recommend(tmp_path, capsys):
    def run(usage, *flags, cluster=None):
        (tmp_path / "usage.csv").write_bytes(usage.encode() if isinstance(usage, str) else usage)
        if cluster:
            (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": cluster}))
            flags += ("-f", str(tmp_path / "cluster.json"))
        return main(["recommend", "--usage", str(tmp_path / "usage.csv"), *flags]), *capsys.readouterr()

    return run


SAME = {
    "clean": CLEAN,
    "Excel's UTF-8": "\ufeff" + CLEAN.replace("\n", "\r\n"),
    "Excel's Unicode text": CLEAN.replace(",", "\t").encode("utf-16"),
    "a European spreadsheet": "sep=;\n" + CLEAN.replace(",", ";").replace(".", ",").replace("268435456", "268.435.456"),
    "thousands commas": CLEAN.replace("268435456", '"268,435,456.00"'),
    "a title, and padding": f"Usage,,,\n,,,\n{CLEAN},,,\n \n",
    "headers in words": CLEAN.replace(HEADER, "Series, Unix seconds ,CPU (cores),Memory bytes"),
    "other columns and orders": "memory_bytes,x,cpu_cores,unix_seconds,series\n"
    "536870912,,5e-1,1767225900.0, web \n268435456,,1.234,1767225600,web",
    "pasted with its fence": f"```csv\n{CLEAN}```\n",
    "two files joined": CLEAN.replace("\nweb,1767225900", f"\n\ufeff{HEADER}\nweb,1767225900"),
    "invisible marks in a name": CLEAN.replace("web", "\u200bweb\xa0", 1),
    "gaps": f"{CLEAN}web,1767226200,,1\nweb,1767226500,1,NaN\n",
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_files_as_people_save_them(tmp_path, content):
    (tmp_path / "usage.csv").write_bytes(content.encode() if isinstance(content, str) else content)
    traces = usage_csv.read_usage(str(tmp_path / "usage.csv")).traces
    assert {name: [column.tolist() for column in trace] for name, trace in traces.items()} == {
        "web": [[1767225600, 1767225900], [1234, 500], [2**28, 2**29]]
    }


REFUSED = {
    "has no header": "",
    "has no memory_bytes column": CLEAN.replace("memory_bytes", "memory_mib"),
    "has no row": HEADER,
    "line 2: unix_seconds cannot be '1767225600000'": CLEAN.replace("1767225600", "1767225600000"),
    "line 2: unix_seconds cannot be '2026-01-01'": CLEAN.replace("1767225600", "2026-01-01"),
    "line 2: unix_seconds is 1.76723E+09, which has lost": CLEAN.replace("1767225600", "1.76723E+09"),
    "line 3: cpu_cores cannot be '500m'": CLEAN.replace("0.5", "500m"),
    "line 3: cpu_cores cannot be '-1'": CLEAN.replace("0.5", "-1"),
    "line 3: cpu_cores cannot be 'inf'": CLEAN.replace("0.5", "inf"),
    "line 3: it has 5 fields": CLEAN.replace("0.5", "0,5"),
    "line 4: it has 2 fields": f"{CLEAN}web,17672",
    "ends in a 'Total' row": f"{CLEAN}Total,3534451500,1.734,805306368\n",
    "line 4: it is a row of totals": f"{CLEAN}Total,190901188800,1.734,805306368\n",
    "series 'a': provisioned_memory_bytes is 512": f"{HEADER},provisioned_memory_bytes\na,0,1,268435456,512",
    "memory_bytes is too small to be in bytes": CLEAN.replace("268435456", "256").replace("536870912", "512"),
    "memory_bytes is too small to be in bytes. Is it in KiB": f"{HEADER}\nweb,0,1,2097152",
    "memory_bytes is too small": f"{HEADER},provisioned_memory_bytes\nweb,0,1,{2**23},{2**34}",
    "is not CSV": CLEAN.replace("web", '"web', 1),
    "is not UTF-8": CLEAN.replace("web", "café").encode("cp1252"),
}


@pytest.mark.parametrize(("message", "content"), REFUSED.items(), ids=REFUSED)
def test_a_file_that_cannot_be_trusted_is_refused_with_its_cause(recommend, message, content):
    status, out, err = recommend(content)
    assert (status, out) == (2, "")
    assert f"usage.csv: {message}" in err


def test_a_file_past_the_limit_is_refused_unread(tmp_path, capsys):
    with (tmp_path / "huge.csv").open("wb") as file:
        file.truncate(usage_csv.MAX_BYTES + 1)
    assert main(["recommend", "--usage", str(tmp_path / "huge.csv")]) == 2
    assert "limit of 512 MiB" in capsys.readouterr().err


def test_little_history_is_said_and_names_stay_text(recommend):
    _, out, _ = recommend(CLEAN.replace("web", "\x1b[2J[bold]web"))
    assert "\\x1b[2J[bold]web" in out
    assert "too little history" in out
    assert "too little history for --backtest" in recommend(CLEAN, "--backtest")[2]


@pytest.mark.slow
def test_backtest_on_real_series(shared, capsys):
    series = shared / "data/usage/bitbrains-rnd.csv.gz"
    assert main(["recommend", f"--usage={series}", "--backtest", "-o", "json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["meanCpuCores"] <= 0.95
    assert result["cpuExceededShare"] <= 0.034
    assert result["meanMemoryGiB"] <= 4.60
    assert result["memoryExceededDayShare"] <= 0.06
    assert len(result["advice"]) == 80 * 7
    assert sum(advice["cpuCores"] for advice in result["advice"]) / 560 == pytest.approx(result["meanCpuCores"])


def steady(series, cores, memory=2**30, days=2):
    return "\n".join(
        [HEADER, *(f"{series},{at},{cores},{memory}" for at in range(int(NOW - days * DAY), int(NOW), 600))]
    )


def shop(*, cpu="3", sidecars=()):
    """Six pods of one Deployment, each alone on an m5.xlarge."""
    deployment = objects.deployment("web", 6, cpu=cpu, memory="2Gi", initContainers=list(sidecars))
    deployment["metadata"]["uid"] = "d"
    deployment["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = {"memory": "3Gi"}
    template, meta = deployment["spec"]["template"], {"namespace": "default", "uid": "r"}
    owners = objects.owned_by(deployment)
    replica_set = objects.resource("apps/v1", "ReplicaSet", "web-1", deployment["spec"], ownerReferences=owners, **meta)
    found = [deployment, replica_set]
    for index in range(6):
        found.append(objects.node(f"n{index}", labels={"node.kubernetes.io/instance-type": "m5.xlarge"}))
        spec, owners = template["spec"] | {"nodeName": f"n{index}"}, objects.owned_by(replica_set)
        pod = objects.resource("v1", "Pod", f"web-{index}", spec, ownerReferences=owners, **template["metadata"])
        found.append(pod | {"status": {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}})
    return found


def nodes_in(out):
    return {name: bill["nodes"] for name, bill in json.loads(out)["cost"].items()}


def test_savings_come_from_the_planner_and_say_that_they_need_the_patches(recommend):
    usage = steady("default/web", 0.5)
    _, out, _ = recommend(usage, "-o", "json", cluster=shop())
    nodes, cost = nodes_in(out), json.loads(out)["cost"]
    # All six replicas would fit one node, but are never gathered.
    assert (nodes["now"], nodes["consolidated"], nodes["patched"]) == (6, 6, 2)
    assert nodes["patched"] < nodes["resized"]
    assert (cost["now"]["hourlyCost"], cost["patched"]["hourlyCost"]) == pytest.approx((6 * 0.192, 2 * 0.192))
    _, text, _ = recommend(usage, cluster=shop())
    assert "The advice saves $561 a month, with 4 nodes fewer." in text
    assert "of that needs the patches" in text
    assert "jobs,deploy,cj,hpa" in text


def test_a_patch_keeps_the_ratio_of_limits_and_puts_a_sidecar_in_its_own_list(recommend):
    proxy = {"name": "proxy", "restartPolicy": "Always", "resources": {"requests": {"cpu": "500m"}}}
    usage = steady("default/web/main", 0.5, days=32)
    usage += steady("default/Deployment/web/proxy", 0.1, 2**20).removeprefix(HEADER)
    _, out, _ = recommend(usage, "-o", "patch", "--strategy=vpa", cluster=shop(sidecars=[proxy]))
    patch = yaml.safe_load(out)
    assert (patch["kind"], patch["metadata"]) == ("Deployment", {"name": "web", "namespace": "default"})
    main_size = {"requests": {"cpu": "587m", "memory": "1182Mi"}, "limits": {"memory": "1773Mi"}}
    assert patch["spec"]["template"]["spec"] == {
        "containers": [{"name": "main", "resources": main_size}],
        "initContainers": [{"name": "proxy", "resources": {"requests": {"cpu": "126m", "memory": "125Mi"}}}],
    }
    assert "Name it in full" in recommend(steady("default/web", 1), cluster=shop(sidecars=[proxy]))[2]


def test_a_dump_with_no_deployments_gives_the_same_patches(recommend):
    whole, partial = (recommend(steady("default/web", 0.5), "-o", "patch", cluster=c) for c in (shop(), shop()[1:]))
    assert yaml.safe_load(partial[1])["kind"] == "Deployment"
    assert partial[:2] == whole[:2]


def test_patches_come_with_their_assumptions(recommend):
    def said(now):
        return recommend(steady("default/web", 0.5), "-o", "patch", f"--now={now}", cluster=shop())[2]

    assert "The files hold no HPA" in said("2026-01-02T00:00:00Z")
    assert "assumed to be current" not in said("2026-01-02T00:00:00Z")
    assert "assumed to be current: default/web" in said("2026-01-10T00:00:00Z")


def test_replicas_that_share_their_times_count_in_any_order(recommend):
    idle, busy = (steady("web", cores).splitlines()[1:] for cores in (0.1, 2))
    orders = (idle + busy, busy + idle, idle + busy + idle)
    first, *others = (recommend("\n".join([HEADER, *rows]), "-o", "json")[1] for rows in orders)
    assert others == [first, first]
    assert json.loads(first)["advice"][0]["cpuCores"] >= 2


def test_replicas_with_equal_cpu_readings_all_count(recommend):
    rows = [
        f"web,{1767225600 + 300 * step},{0.05 if replica else 2},{2**28 + 4096 * replica}"
        for step in range(288)
        for replica in range(200)
    ]
    assert json.loads(recommend("\n".join([HEADER, *rows]), "-o", "json")[1])["advice"][0]["cpuCores"] < 0.1


def test_a_pause_container_is_left_out_and_named(recommend):
    status, out, err = recommend(f"{CLEAN}POD,1767225600,0,45056\n", "-o", "json")
    assert (status, [each["series"] for each in json.loads(out)["advice"]]) == (0, ["web"])
    assert "POD" in err


def test_series_that_differ_only_in_the_kind_of_space_are_one(recommend):
    usage = CLEAN.replace("web", "my\xa0web", 1).replace("\nweb", "\nmy web")
    assert [each["series"] for each in json.loads(recommend(usage, "-o", "json")[1])["advice"]] == ["my web"]


def test_memory_that_could_be_in_kib_is_questioned(recommend):
    assert "peaks at only 16 MiB. If the column is in KiB" in recommend(steady("web", 1, 2**24))[2]
    assert "KiB" not in recommend(steady("web", 1))[2]


def test_a_series_a_thousand_times_under_its_request_patches_nothing(recommend):
    usage = steady("default/web", 0.5, 2**21) + steady("other", 1).removeprefix(HEADER)
    status, out, err = recommend(usage, "-o", "json", cluster=shop())
    assert (status, out) == (2, "")
    assert "may be in KiB, not bytes: default/web" in err


def test_one_stale_row_is_not_enough_history(recommend):
    _, out, err = recommend(f"{CLEAN}web,{1767225600 - 30 * 86400},1,268435456\n", "-o", "json")
    (advice,) = json.loads(out)["advice"]
    assert (advice["historySeconds"], advice["enoughHistory"]) == (300, False)
    assert "gap longer than --history-window" in err


def test_an_operators_deployment_goes_by_its_own_name_and_gets_no_patch(recommend):
    cluster = shop()
    operator = {"apiVersion": "example.com/v1", "kind": "Shop", "name": "main", "controller": True}
    cluster[0]["metadata"]["ownerReferences"] = [operator]
    result = json.loads(recommend(steady("default/web", 0.5), "-o", "json", cluster=cluster)[1])
    assert result["advice"][0]["notes"] == ["There is no patch, since Shop.example.com default/main manages it."]
    assert result["patches"] == []

    cluster.append(rightsizing.vpa("main", targetRef=operator))
    result = json.loads(recommend(steady("default/main", 0.5), "-o", "json", cluster=cluster)[1])
    assert [advice["series"] for advice in result["advice"]] == ["default/Shop.example.com/main/main"]


def test_little_history_saves_nothing_and_patches_nothing(recommend):
    _, out, _ = recommend(steady("default/web", 0.5, days=0.5), "-o", "json", cluster=shop())
    assert set(nodes_in(out).values()) == {6}
    assert json.loads(out)["patches"] == []


def test_a_capture_is_refused_since_it_hides_hpas(recommend, tmp_path, capsys):
    recommend(CLEAN, cluster=shop())
    assert main(["capture", "-f", str(tmp_path / "cluster.json")]) == 0
    status, _, err = recommend(CLEAN, cluster=json.loads(capsys.readouterr().out)["items"])
    assert (status, "deploy,cj,hpa" in err) == (2, True)


def test_an_hpas_request_is_left_alone_and_that_is_said(recommend):
    spec = {"scaleTargetRef": rightsizing.target("web"), "maxReplicas": 9}
    hpa = objects.resource("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec)
    _, out, _ = recommend(steady("default/web", 0.5), "-o", "json", cluster=[*shop(), hpa])
    (advice,) = json.loads(out)["advice"]
    (note,) = advice["notes"]
    assert advice["cpuCores"] is None
    assert note.startswith("HPA web scales on its cpu request, which is left alone.")
    assert "{type: AverageValue, averageValue: 2400m}" in note
    assert nodes_in(out)["patched"] == 6


def test_advice_to_grow_is_capped_and_costs_nodes(recommend):
    cluster = shop(cpu="500m")
    for pod in (each for each in cluster if each["kind"] == "Pod"):
        pod["spec"]["nodeName"] = "n0"
    _, out, _ = recommend(steady("default/web", 6), "-o", "json", cluster=cluster)
    (advice,) = json.loads(out)["advice"]
    assert (advice["cpuCores"], advice["uncapped"]["cpuCores"] > 6) == (4, True)
    assert (nodes_in(out)["consolidated"], nodes_in(out)["patched"]) == (1, 6)
    _, text, _ = recommend(steady("default/web", 6), "--max-nodes-total=4", cluster=cluster[:3] + cluster[3::2])
    assert "no group has room for 2 pods" in text


@pytest.mark.parametrize(("days", "advised"), [(8, "3072Mi"), (32, "1665Mi")])
def test_the_table_shows_limits_and_a_memory_limit_waits_for_a_month(recommend, days, advised):
    _, text, _ = recommend(steady("default/web", 0.5, days=days), cluster=shop())
    assert ["limits", "-", "-", "3072Mi", advised] in [line.split() for line in text.splitlines()]


@pytest.mark.parametrize("strategy", ["cost", "vpa"])
@pytest.mark.parametrize("killed", ["2025-12-31T23:58:00Z", "2025-12-28T00:00:00Z"])
def test_a_workload_that_is_killed_before_any_sample_is_patched_with_more_memory(tmp_path, capsys, strategy, killed):
    cluster = shop()
    ended = {"terminated": {"reason": "OOMKilled", "startedAt": killed, "finishedAt": killed}}
    cluster[-1]["status"]["containerStatuses"] = [{"name": "main", "lastState": ended}]
    (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": cluster}))
    flags = ["-o", "patch", f"--strategy={strategy}", "--now=2026-01-01T00:00:00Z"]
    assert main(["recommend", "-f", str(tmp_path / "cluster.json"), *flags]) == 0
    (patched,) = yaml.safe_load(capsys.readouterr().out)["spec"]["template"]["spec"]["containers"]
    requests, limits = (parse_resources(patched["resources"][field]) for field in ("requests", "limits"))
    assert list(requests) == list(limits) == ["memory"]
    assert 3 * 2**30 < requests["memory"] < limits["memory"]


@pytest.mark.parametrize("days", [0.5, 2])
@pytest.mark.parametrize("since_raised", [False, True])
def test_a_killed_init_container_is_patched_in_its_place_and_only_upwards(recommend, days, since_raised):
    small = {"name": "migrate", "resources": {"requests": {"memory": "64Mi"}, "limits": {"memory": "1Gi"}}}
    cluster = shop(sidecars=[{"name": "wait"}, {"name": "proxy", "restartPolicy": "Always"}, small, {"name": "warm"}])
    ended = {"terminated": {"reason": "OOMKilled", "finishedAt": "2025-12-31T23:58:00Z"}}
    cluster[-1]["status"] = {"phase": "Pending", "initContainerStatuses": [{"name": "migrate", "lastState": ended}]}
    cluster = json.loads(json.dumps(cluster))
    for workload in cluster[:2] if since_raised else ():
        workload["spec"]["template"]["spec"]["initContainers"][2]["resources"] = {"limits": {"memory": "4Gi"}}
    usage = steady("default/web/main", 0.5, days=days)
    result = json.loads(recommend(usage, "-o", "json", "--now=2026-01-01T00:00:00Z", cluster=cluster)[1])
    advice = result["advice"][-1]
    assert (advice["series"], advice["cpuCores"]) == ("default/Deployment/web/migrate", None)
    assert "Container migrate ran out with a limit of 1024 MiB" in advice["notes"][0]
    spec = result["patches"][0]["spec"]["template"]["spec"] if result["patches"] else {}
    raised = {"name": "migrate", "resources": {"requests": {"memory": "1393Mi"}, "limits": {"memory": "2090Mi"}}}
    in_order = [{"name": "wait"}, {"name": "proxy"}, raised, {"name": "warm"}]
    assert spec.get("initContainers") == (None if since_raised else in_order)
    assert ("containers" in spec) == (days > 1)


def manifests(*others):
    deployment = objects.deployment("web", 6, cpu="3", memory="2Gi")
    del deployment["metadata"]["namespace"]
    return [deployment, objects.deployment("unmeasured", 1), objects.resource("v1", "Service", "web"), *others]


def patched_requests(out):
    (patch,) = json.loads(out)["patches"]
    return patch["spec"]["template"]["spec"]["containers"][0]["resources"]["requests"]


def test_manifests_beside_usage_give_the_patch_that_a_dump_would(recommend):
    out, from_dump = (recommend(steady("default/web", 0.5), "-o", "json", cluster=c)[1] for c in (manifests(), shop()))
    assert json.loads(out)["cost"] is None
    assert patched_requests(out) == patched_requests(from_dump)
    assert "there is no usage for Deployment default/unmeasured, so no advice" in json.loads(out)["assumptions"]


def test_a_scaling_policy_in_manifests_counts_as_its_hpa(recommend):
    policy = rightsizing.policy("web", targetCPUUtilization=20)
    _, out, _ = recommend(steady("default/web", 0.5), "-o", "json", cluster=manifests(policy))
    assert list(patched_requests(out)) == ["memory"]
    assert "the ScalingPolicy then keeps the trigger at 600m" in json.loads(out)["advice"][0]["notes"][0]
    status, _, err = recommend(CLEAN, cluster=manifests(rightsizing.policy("web", targetCpuUtilization=20)))
    assert (status, "spec.targetCpuUtilization is not a known field" in err) == (2, True)


def test_a_request_that_a_pinned_trigger_goes_by_is_advised_but_not_patched(recommend):
    hpa = with_pinned_triggers(hpa_for(rightsizing.policy("web", targetCPUUtilization=20)), {Metered("", "cpu"): 3000})
    _, out, _ = recommend(steady("default/web", 0.5), "-o", "json", cluster=[*shop(), hpa])
    assert json.loads(out)["advice"][0]["cpuCores"] == 0.75
    assert list(patched_requests(out)) == ["memory"]


@pytest.mark.parametrize(
    ("created", "conditions", "is_patched"),
    [
        ("2025-12-01T00:00:00Z", [], True),
        ("2025-12-31T20:00:00Z", [], False),
        ("2025-12-01T00:00:00Z", [{"type": "LowConfidence", "status": "True"}], False),
    ],
)
def test_with_no_usage_a_vpas_own_advice_is_priced(tmp_path, capsys, created, conditions, is_patched):
    vpa = rightsizing.vpa("web", "Off")
    vpa["metadata"]["creationTimestamp"] = created
    advice = [{"containerName": "main", "target": {"cpu": "600m", "memory": "1Gi"}}]
    vpa["status"] = {"recommendation": {"containerRecommendations": advice}, "conditions": conditions}
    (tmp_path / "cluster.json").write_text(json.dumps({"kind": "List", "items": [*shop(), vpa]}))
    assert main(["recommend", "-f", str(tmp_path / "cluster.json"), "-o", "json", "--now=2026-01-01T00:00:00Z"]) == 0
    result = json.loads(out := capsys.readouterr().out)
    (advice,) = result["advice"]
    assert (advice["cpuCores"], advice["memoryBytes"], advice["limits"]["memoryBytes"]) == (0.6, 2**30, 3 * 2**30)
    assert (len(result["patches"]), nodes_in(out)["patched"]) == ((1, 2) if is_patched else (0, 6))
    assert any("the advice is that of its VPA" in each for each in result["assumptions"])
