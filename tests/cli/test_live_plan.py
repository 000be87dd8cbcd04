"""One real cluster, read in every way that there is."""

import hashlib
import json
import shlex
import subprocess
from types import SimpleNamespace

from tests.support import builders, objects
from tests.support.dumps import autoscaler, said
from tests.support.real.programs import conda_program
from trimtab.control.state.stored_nodes import packed
from trimtab.inputs.dumps.gaps import DUMP_COMMAND
from trimtab.model.settings import Settings
from trimtab.planning.decide import decide
from trimtab.planning.expanders import CHEAPEST
from trimtab.plugin import ProviderFactory, hookimpl, manager
from trimtab.plugin.loading import installed
from trimtab.testing import FakeProvider


def test_the_cluster_its_capture_and_kubectls_dumps_give_one_plan(api_server, trimtab, plan, tmp_path):
    running = objects.pod("running", nodeName="a", cpu="3")
    running["spec"]["containers"][0]["env"] = [{"name": "TOKEN", "value": "hunter2"}]
    bounds = {"limits": [{"type": "Container", "max": {"cpu": "64"}}]}
    limit_range = objects.resource("v1", "LimitRange", "bounds", bounds, namespace="kube-public")
    for obj in (objects.node("a"), running, objects.pod("waiting", cpu="3500m"), limit_range):
        api_server.api.create(obj)
    api_server.api.patch("/api/v1/nodes/a", {"spec": {"taints": None}})
    reader = ["--kubeconfig", api_server.user("reader", [objects.rule("*", "*", "get list watch")])]

    live = json.loads(trimtab("plan", "-o", "json", *reader))
    capture = trimtab("capture", *reader)
    assert live["placements"] == {"default/waiting": "new-1"}
    assert plan(capture) == live
    assert "hunter2" not in capture
    assert [item["metadata"]["name"] for item in json.loads(capture)["items"] if item["kind"] == "LimitRange"] == [
        "bounds"
    ]
    assert {request["verb"] for request in api_server.requests_by("reader")} <= {"get", "list", "watch"}

    kubectl = conda_program("kubectl", "kubernetes-client=1.34")
    advised = shlex.split(DUMP_COMMAND.partition(">")[0])[1:]
    for words in (advised, ["cluster-info", "dump", "-A"], ["cluster-info", "dump", "-A", "-o", "yaml"]):
        command = [kubectl, *reader, f"--cache-dir={tmp_path / 'cache'}", *words]
        dumped = plan(subprocess.run(command, capture_output=True, text=True, check=True).stdout)
        assert dumped | {"assumptions": []} == live | {"assumptions": []}


def test_a_live_plan_and_its_capture_honour_the_pause_switch(api_server, trimtab, plan):
    api_server.api.create(objects.node("spare", cpu="1"))
    paused = {"namespace": "kube-system", "annotations": {"trimtab.dev/paused": "true"}}
    api_server.api.create(objects.resource("coordination.k8s.io/v1", "Lease", "cluster-autoscaler", {}, **paused))
    reader = ["--kubeconfig", api_server.user("operator", [objects.rule("*", "*", "get list watch")])]
    assert "paused" in json.loads(trimtab("plan", "-o", "json", *reader))["kept"]["spare"]
    assert "paused" in plan(trimtab("capture", *reader))["kept"]["spare"]

    lister = ["--kubeconfig", api_server.user("lister", [objects.rule("*", "*", "list watch")])]
    assert "the Lease kube-system/cluster-autoscaler is forbidden" in trimtab("plan", *lister)


def test_budgets_that_cannot_be_read_are_not_taken_for_none(api_server, trimtab, plan):
    api_server.api.delete("/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler")
    api_server.api.create(objects.node("idle", cpu="2"))
    rights = [objects.rule(group, "*", "get list watch") for group in ("", "coordination.k8s.io")]
    blind = ["--kubeconfig", api_server.user("blind", rights)]
    assert "poddisruptionbudgets" in json.loads(trimtab("plan", "-o", "json", *blind))["kept"]["idle"]
    assert "PodDisruptionBudgets" in plan(trimtab("capture", *blind))["kept"]["idle"]


def test_volumes_that_cannot_be_read_stop_removals_in_a_capture_too(api_server, trimtab, plan):
    api_server.api.create(objects.node("unused", cpu="3"))
    rights = [objects.rule("", "nodes pods persistentvolumeclaims", "list watch"), objects.rule("policy", "*", "list")]
    capture = trimtab("capture", "--kubeconfig", api_server.user("no-volumes", rights))
    assert plan(capture)["kept"]["unused"] == "PersistentVolumes could not be read"


def test_a_live_plan_knows_hpas_pools_and_idle_policies(api_server, trimtab, write):
    for pool in ("jobs", "web"):
        api_server.api.create(objects.node(pool + "-1", cpu="6", labels={"pool": pool}))
        api_server.api.patch(f"/api/v1/nodes/{pool}-1", {"spec": {"taints": None}})
    hpa = autoscaler("job", 3, namespace="default")
    hpa["spec"]["scaleTargetRef"]["apiVersion"] = "apps/v1"
    api_server.api.create(hpa)
    manifest = write([objects.deployment("job", 1, cpu="5", nodeSelector={"pool": "jobs"})])
    config = write("{apiVersion: trimtab.dev/v1alpha1, kind: Config, disruption: [{groups: [nowhere]}]}")

    def planned(user, groups):
        kubeconfig = api_server.user(user, [objects.rule(group, "*", "get list watch") for group in groups])
        return json.loads(trimtab("plan", "--kubeconfig", kubeconfig, "--add", manifest, "--config", config, "-ojson"))

    made = planned("costing", ["*"])
    assert {"default/job-1", "default/job-2", "default/job-3"} <= made["placements"].keys()
    assert said(made, "'nowhere' of disruption[0] matches no group")
    assert planned("no-hpas", ["", "policy"])["added"]["pods"] == {"Deployment default/job": ["default/job-1"]}


def test_a_live_plan_and_its_capture_know_what_was_learned_of_an_empty_groups_nodes(
    api_server, trimtab, plan, monkeypatch
):
    last = builders.node("last", labels={"team": "db"})
    earlier = builders.snapshot([builders.group("db", nodes=["last"])], last)
    learned = decide(earlier, Settings(), builders.NOW, [CHEAPEST]).groups["db"].learned
    racks = ProviderFactory(name="racks", connect=lambda _: FakeProvider([builders.listed("db")]))
    holder = SimpleNamespace(trimtab_providers=hookimpl(lambda: [racks]))
    monkeypatch.setattr(manager, "installed", lambda: [*installed(), holder])
    api_server.api.create(objects.pod("picky", nodeSelector={"team": "db"}))
    kubeconfig = api_server.user("learner", [objects.rule("*", "*", "get list watch")])
    flags = ["--kubeconfig", kubeconfig, "--cloud-provider=racks", "--namespace=default"]
    assert "default/picky" in json.loads(trimtab("plan", "-ojson", *flags))["unschedulable"]

    stored = {"namespace": "default", "annotations": {"trimtab.dev/learned-nodes": packed({"db": learned})}}
    api_server.api.create(objects.resource("coordination.k8s.io/v1", "Lease", "cluster-autoscaler", {}, **stored))
    for made in (json.loads(trimtab("plan", "-ojson", *flags)), plan(trimtab("capture", *flags))):
        assert made["placements"]["default/picky"] in {new["name"] for new in made["add"] if new["group"] == "db"}


def test_a_provider_is_told_which_installation_it_serves(api_server, trimtab, monkeypatch):
    told = []

    def connect(context):
        told.append(context.config.installation)
        return FakeProvider([builders.listed("db")])

    holder = SimpleNamespace(trimtab_providers=hookimpl(lambda: [ProviderFactory(name="racks", connect=connect)]))
    monkeypatch.setattr(manager, "installed", lambda: [*installed(), holder])
    lister = api_server.user("namer", [objects.rule("*", "*", "list watch")])
    blind = api_server.user("nameless", [objects.rule("", "nodes pods", "list watch")])
    for kubeconfig, lease in ((lister, "one"), (lister, "two"), (blind, "one")):
        trimtab("capture", "--kubeconfig", kubeconfig, "--cloud-provider=racks", "--leader-elect-resource-name", lease)
    uid = api_server.api.get("/api/v1/namespaces/kube-system")["metadata"]["uid"]
    stored = [hashlib.sha256(f"{uid}/kube-system/{lease}".encode()).hexdigest()[:16] for lease in ("one", "two")]
    assert told == [*stored, ""]
