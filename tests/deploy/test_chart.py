import json
import subprocess
from dataclasses import replace
from pathlib import Path

import pytest
import urllib3
import yaml

from tests.control.outputs.serving import samples_in
from tests.plugins.clusterapi.sources import CloudyClusterApi
from tests.support import objects
from tests.support.cluster_api.controllers import ClusterApi
from tests.support.real.api import NODES, PODS, path_of
from tests.support.real.programs import conda_program
from tests.support.rightsizing import RIGHTS
from tests.support.waiting import eventually
from trimtab import __version__
from trimtab.cli.main import main
from trimtab.kube.api import client
from trimtab.plugin import KubeError, ProviderConfig, ProviderContext
from trimtab_aws.catalog.ec2 import built_in_types
from trimtab_clusterapi.hooks import trimtab_providers

pytestmark = pytest.mark.slow

CHART = Path(__file__).parents[2] / "deploy/helm/trimtab"
READS = {"get", "list", "watch"}
EVERYTHING = {
    "rightsizing": {"vpaRecommender": True, "vpaUpdater": True, "scalingPolicies": True},
    "flags": {"max-nodes-total": 1_000_000, "startup-taint": ["a", "b"], "scale-down-utilization-threshold": 0.6},
    "config": {
        "disruption": [{"terminationGracePeriod": "24h", "budgets": [{"nodes": 3}, {"nodes": "5%", "per": "1h"}]}],
        "flags": {"scale-down-enabled": False},
    },
    "env": [{"name": "A", "value": "b"}],
    "podLabels": {"team": "platform"},
    "tolerations": [{"operator": "Exists"}],
    "volumes": [{"name": "management", "secret": {"secretName": "management"}}],
    "volumeMounts": [{"name": "management", "mountPath": "/management"}],
}


def helm(*arguments, values=None):
    command = [conda_program("helm", "kubernetes-helm"), *arguments, *([] if values is None else ["--values=-"])]
    return subprocess.run(command, input=json.dumps(values), capture_output=True, text=True)


def render(**values):
    """Objects by kind."""
    done = helm("template", "trimtab", CHART, "--no-hooks", values=values)
    assert done.returncode == 0, done.stderr
    return {each["kind"]: each for each in yaml.safe_load_all(done.stdout) if each}


def rights(**values):
    rendered = render(**values)
    rules = rendered["ClusterRole"]["rules"] + rendered["Role"]["rules"]
    return {(verb, resource) for rule in rules for verb in rule["verbs"] for resource in rule["resources"]}


def flags_of(deployment, config_map, folder):
    """The container's flags, with its config file put where a test can read it."""
    (folder / "config.yaml").write_text(config_map["data"]["config.yaml"])
    command, *flags = deployment["spec"]["template"]["spec"]["containers"][0]["args"]
    assert command == "run"
    return [flag.replace("/etc/trimtab", str(folder)) for flag in flags if not flag.startswith("--address")]


def test_the_chart_is_well_formed_and_of_this_version():
    linted = helm("lint", "--strict", CHART, values=EVERYTHING | {"serviceMonitor": {"enabled": True}})
    assert linted.returncode == 0, linted.stdout
    assert yaml.safe_load((CHART / "Chart.yaml").read_text())["appVersion"] == __version__


def test_what_it_renders_passes_the_check(tmp_path):
    rendered = render(**EVERYTHING)
    flags = flags_of(rendered["Deployment"], rendered["ConfigMap"], tmp_path)
    assert {"--max-nodes-total=1000000", "--startup-taint=a", "--startup-taint=b", "--vpa-updater=true"} <= set(flags)
    assert main(["run", "--check", *flags]) == 0


MISTAKES = [
    ({"replicaCount": 2}, "replicaCount"),
    ({"flags": {"--consolidate": True}}, "--consolidate"),
    ({"flags": {"dry-run": True}}, "sets the flag dry-run itself"),
    ({"config": {"flags": {"steer": False}}}, "sets the flag steer itself"),
    ({"config": {"disruption": [{"budget": []}]}}, "budget"),
]


@pytest.mark.parametrize(("values", "message"), MISTAKES)
def test_mistaken_values_are_refused(values, message):
    done = helm("template", CHART, values=values)
    assert done.returncode != 0
    assert message in done.stderr


def test_rights_come_only_with_their_features():
    usual = rights()
    assert usual - rights(steer=False) == {("get", "pods"), ("update", "pods/status")}
    assert usual - rights(deleteInterruptedPods=False) == {("delete", "pods")}
    assert rights(config=EVERYTHING["config"], deleteInterruptedPods=False) == usual
    assert not any("machine" in resource or resource == "*" for _, resource in rights(cloudProvider="aws"))
    assert {verb for verb, _ in rights(**EVERYTHING, dryRun=True)} == READS


@pytest.mark.parametrize(("flag", "value"), list(zip(RIGHTS, EVERYTHING["rightsizing"], strict=True)))
def test_each_right_sizing_feature_has_the_rights_that_its_own_tests_run_with(flag, value):
    assert flag.replace("-", "") == value.lower()
    needed = {(verb, resource) for rule in RIGHTS[flag] for verb in rule["verbs"] for resource in rule["resources"]}
    assert rights(rightsizing={value: True}) == rights() | needed


def test_the_webhook_fails_open_and_can_take_vpas_certificate(tmp_path):
    admission = {"secretName": "vpa-tls-certs", "serviceName": "vpa-webhook"}
    rendered = render(rightsizing={"vpaAdmission": True}, admission=admission)
    configuration, pod = rendered["MutatingWebhookConfiguration"], rendered["Deployment"]["spec"]["template"]["spec"]
    (webhook,) = configuration["webhooks"]
    # It may be asked twice.
    assert (webhook["failurePolicy"], 2 * webhook["timeoutSeconds"]) == ("Ignore", 2)
    assert webhook["clientConfig"]["service"]["name"] == rendered["Service"]["metadata"]["name"] == "vpa-webhook"
    (port,) = (each for each in pod["containers"][0]["ports"] if each["name"] == "webhook")
    (mount,) = (each["mountPath"] for each in pod["containers"][0]["volumeMounts"] if each["name"] == "tls")
    assert {
        f"--vpa-admission-address=:{port['containerPort']}",
        f"--vpa-admission-name={configuration['metadata']['name']}",
        f"--vpa-admission-cert-dir={mount}",
    } <= set(pod["containers"][0]["args"])
    assert main(["run", "--check", *flags_of(rendered["Deployment"], rendered["ConfigMap"], tmp_path)]) == 0


def test_a_dry_run_has_no_webhook_and_an_old_cluster_no_right_to_create_pods():
    values = {"rightsizing": {"vpaAdmission": True, "vpaUpdater": True}}
    assert "MutatingWebhookConfiguration" not in render(**values, dryRun=True)
    assert {verb for verb, _ in rights(**values, dryRun=True)} == READS
    for version, granted in (("1.29.9", False), ("1.30.1-eks-1234", True)):
        text = helm("template", CHART, f"--kube-version={version}", values=values).stdout
        assert ("resources: [pods], verbs: [create]" in text) == ("ValidatingAdmissionPolicy" in text) == granted


@pytest.fixture
def install(control_plane, run_trimtab, tmp_path):
    """Installs a release with Helm, and runs trimtab as its pod would: same flags, config and service account."""
    api = control_plane.api

    def installed(name, **values):
        labels = {"pod-security.kubernetes.io/warn": "restricted"}
        api.create(objects.resource("v1", "Namespace", name, labels=labels))
        where = f"--namespace={name}", f"--kubeconfig={control_plane.kubeconfig}"
        done = helm("install", name, CHART, *where, values=values | {"replicas": 0})
        assert done.returncode == 0, done.stderr
        assert "PodSecurity" not in done.stderr
        deployment = api.get(f"/apis/apps/v1/namespaces/{name}/deployments/{name}")
        flags = flags_of(deployment, api.get(f"/api/v1/namespaces/{name}/configmaps/{name}"), tmp_path)
        return run_trimtab(*flags, f"--kubeconfig={control_plane.service_account(name, name)}")

    return installed


def scrape(trimtab):
    try:
        return samples_in(urllib3.request("GET", f"http://{trimtab.address}/metrics", retries=False).data.decode())
    except urllib3.exceptions.HTTPError:
        return {}


def refused(requests):
    return {(r["verb"], r["requestURI"]) for r in requests if r.get("responseStatus", {}).get("code") == 403}


def test_the_api_server_accepts_every_option(control_plane):
    where = "--namespace=kube-system", f"--kubeconfig={control_plane.kubeconfig}"
    done = helm("install", "options", CHART, *where, values=EVERYTHING | {"replicas": 0})
    assert done.returncode == 0, done.stderr
    assert "unknown field" not in done.stderr
    assert control_plane.api.find("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/scalingpolicies.trimtab.dev")


def test_it_grows_and_shrinks_a_cluster_under_the_charts_role(control_plane, kubelets, install):
    api = control_plane.api
    with ClusterApi(api, kubelets) as capi:
        workers = capi.add("workers")
        trimtab = install("trimtab")
        web = api.create(objects.deployment("web", 4, cpu="1500m"))
        eventually(lambda: sum(map(objects.is_running, api.items(PODS))) == 4, "the pods to run", timeout=90)
        assert capi.replicas(workers) == 2
        status = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status"
        eventually(lambda: "cloudProviderTarget: 2" in api.get(status)["data"]["status"])
        eventually(lambda: api.items("/api/v1/events", fieldSelector="reason=TriggeredScaleUp"))

        # One small pod on each node, so that shrinking takes an eviction.
        for small in objects.movable_pair(cpu="700m"):
            api.create(small)
        eventually(lambda: sum(map(objects.is_running, api.items(PODS))) == 6)
        api.scale(web, 0)
        eventually(lambda: len(api.items(NODES)) == 1, "a node to go", timeout=90)
        eventually(lambda: scrape(trimtab)["cluster_autoscaler_scaled_down_nodes_total underutilized"] == 1)
        samples = scrape(trimtab)
        assert samples["cluster_autoscaler_scaled_up_nodes_total"] == 2
        assert samples["cluster_autoscaler_evicted_pods_total succeeded"] == 1
        assert samples["trimtab_steered_pods_total hit"] > 0
        assert trimtab.terminate() == 0
    assert api.find(status) is None
    assert refused(control_plane.requests_by("trimtab")) == set()


def test_the_rights_to_make_groups_reach_only_what_bears_the_mark(control_plane, kubelets):
    assert "ValidatingAdmissionPolicy" not in render() | render(dryRun=True, flags={"provision": True})
    assert "ValidatingAdmissionPolicy" in render(clusterAPI={"madeGroups": True})
    where = "--namespace=kube-system", f"--kubeconfig={control_plane.kubeconfig}"
    with CloudyClusterApi(control_plane.api, kubelets) as capi:
        web = capi.source()
        done = helm("install", "maker-trimtab", CHART, *where, values={"replicas": 0, "flags": {"provision": True}})
        assert done.returncode == 0, done.stderr
        chart = client.connect(str(control_plane.service_account("kube-system", "maker-trimtab")))

        def refusal(path):
            try:
                chart.write("DELETE", path, {"dryRun": ["All"]})
            except KubeError as error:
                return str(error)
            return ""

        for path in (path_of(web), f"{capi.templates_path()}/web"):
            eventually(lambda path=path: "only what has the label" in refusal(path), "the policy to be in force")
        provider = trimtab_providers()[0].connect(ProviderContext(config=ProviderConfig(), kubernetes=lambda _: chart))
        (source,) = provider.groups()
        (offer,) = provider.offers(source, [built_in_types()["c6i.large"]])
        provider.make(offer, source)
        provider.follow(replace(offer, max_size=2), source)
        provider.delete(offer)
        provider.grow(source, 1)
        chart.close()
        assert (capi.made(), capi.replicas(web)) == (([], []), 1)


def test_a_dry_run_reports_and_only_reads(control_plane, kubelets, install):
    with ClusterApi(control_plane.api, kubelets) as capi:
        capi.add("idle", 2, bounds=(0, 2), annotations={"trimtab.dev/hourly-price": "0.25"})
        trimtab = install("trimtab-shadow", dryRun=True)
        eventually(lambda: scrape(trimtab).get("trimtab_planned_removals Empty") == 2, timeout=60)
        assert scrape(trimtab)["trimtab_planned_hourly_saving_dollars"] == 0.5
        eventually(lambda: scrape(trimtab)["trimtab_dry_run_saving_dollars_total"] > 0)
        assert trimtab.terminate() == 0
    assert sorted(record["node"] for record in trimtab.events("Would remove a node")) == sorted(capi.launched)
    requests = control_plane.requests_by("trimtab-shadow")
    assert {request["verb"] for request in requests} == READS
    assert refused(requests) == set()
