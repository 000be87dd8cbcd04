"""`trimtab run` and `trimtab recommend` on a real control plane, with only the rights that the manual lists."""

import json
import time

import pytest
import yaml

from tests.support import objects, rightsizing
from tests.support.cluster_api.controllers import ClusterApi
from tests.support.real.api import DEPLOYMENTS, PODS
from tests.support.real.autoscaler import AUTOSCALER_RIGHTS
from tests.support.real.control_plane import CONTROLLERS, HPA_CONTROLLER, ControlPlane
from tests.support.rightsizing import RIGHTS, VPA_API, MetricsApi, cadvisor, condition, prometheus
from tests.support.sized import DAY, WEB
from tests.support.waiting import consistently, eventually
from trimtab.cli.main import main
from trimtab.model.quantity import GIB, MIB, parse_resources
from trimtab.model.times import format_time
from trimtab.rightsizing.objects import Ref
from trimtab.rightsizing.sources.prometheus import Prometheus
from trimtab.rightsizing.usage.history import UsageHistory

VPAS = f"/apis/{VPA_API}/namespaces/default/verticalpodautoscalers"
CHECKPOINTS = f"/apis/{VPA_API}/namespaces/default/verticalpodautoscalercheckpoints"
POLICIES = "/apis/trimtab.dev/v1alpha1/namespaces/default/scalingpolicies"
HPAS = "/apis/autoscaling/v2/namespaces/default/horizontalpodautoscalers"
WEBHOOK_LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/vpa-admission-controller"
BUSY, QUIET = {"cpu": "500000000n", "memory": "1048576Ki"}, {"cpu": "1m", "memory": "1Mi"}


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    flags = {"kube-controller-manager": {"horizontal-pod-autoscaler-sync-period": "1s"}}
    folder = tmp_path_factory.mktemp("control-plane")
    with ControlPlane(folder, controllers=(*CONTROLLERS, HPA_CONTROLLER), audit=True, flags=flags) as plane:
        plane.api.install(*rightsizing.definitions())
        yield plane


@pytest.fixture(scope="module")
def metrics(control_plane):
    with MetricsApi(control_plane) as running:
        yield running


class Scene:
    """One Cluster API group of 4-CPU nodes, at first with one node."""

    def __init__(self, plane, kubelets, capi, metrics, run_trimtab):
        self.plane, self.api, self.kubelets, self.capi, self._run = plane, plane.api, kubelets, capi, run_trimtab
        self.usage = metrics.usage
        self.usage.update(web=BUSY)
        capi.add("workers")
        kubelets.boot(objects.node("fixed"))

    def start(self, *flags, user="", without=""):
        rules = [rule for flag in flags for rule in RIGHTS.get(flag, ()) if without not in rule["resources"]]
        # Spelled out, since a wildcard would grant what is to be withheld.
        core = [each["name"] for each in self.api.get("/api/v1")["resources"] if each["name"] != without]
        everything = objects.rule("", "*", "get list watch")
        rules += [rule | {"resources": core} if without and rule == everything else rule for rule in AUTOSCALER_RIGHTS]
        rules += self.capi.dialect.rights()
        kubeconfig = self.plane.user(user, rules) if user else self.plane.someone_with(rules)
        usual = ("--cloud-provider=clusterapi", "--leader-elect-retry-period=250ms", "--recommender-interval=1s")
        return self._run(*usual, f"--kubeconfig={kubeconfig}", "--recommender-strategy=vpa", *flags)

    def deploy(self, name="web", replicas=2, *, limits=None, **template):
        deployment = objects.deployment(name, replicas, **template)
        deployment["spec"]["template"]["spec"]["containers"][0]["resources"]["limits"] = limits or {}
        self.api.create(deployment)
        return eventually(lambda: len(pods := self.kubelets.running(name)) == replicas and pods, "pods")

    def targets(self, name="web"):
        advice = self.api.get(f"{VPAS}/{name}").get("status", {}).get("recommendation", {})
        return {each["containerName"]: each["target"] for each in advice.get("containerRecommendations", ())}

    def sizes(self, name="web"):
        return [pod["spec"]["containers"][0]["resources"] for pod in self.kubelets.running(name)]

    def events(self, reason):
        events = self.api.items("/api/v1/namespaces/default/events", fieldSelector=f"reason={reason}")
        return " ".join(event["message"] for event in events)


@pytest.fixture
def scene(control_plane, kubelets, metrics, run_trimtab):
    for path in (VPAS, CHECKPOINTS, POLICIES, WEBHOOK_LEASE):
        control_plane.api.delete(path)
    with ClusterApi(control_plane.api, kubelets) as capi:
        yield Scene(control_plane, kubelets, capi, metrics, run_trimtab)


ADVISED = {"cpu": "587m", "memory": "1238659775"}
# What a pod is given, in round units.
RESIZED = ADVISED | {"memory": "1182Mi"}


def test_a_vpa_gets_advice_pods_are_resized_and_history_survives_a_restart(scene):
    sidecar = {"name": "proxy", "image": "example.invalid/proxy:1", "restartPolicy": "Always"}
    before = scene.deploy(memory="100Mi", limits={"memory": "150Mi"}, initContainers=[sidecar])
    scene.api.create(rightsizing.vpa("web"))
    scene.api.create(rightsizing.vpa("missing"))
    theirs = scene.api.create(rightsizing.vpa("theirs", "Off", recommenders=[{"name": "other"}]))
    orphan = {"vpaObjectName": "gone", "containerName": "main"}
    scene.api.create(objects.resource(VPA_API, "VerticalPodAutoscalerCheckpoint", "gone", orphan, namespace="default"))
    trimtab = scene.start("--vpa-recommender", "--vpa-updater")

    eventually(lambda: scene.targets() == {"main": ADVISED, "proxy": ADVISED}, "advice", timeout=60)
    resized = {"requests": RESIZED, "limits": {"memory": "1773Mi"}}
    eventually(lambda: scene.sizes() == [resized] * 2, "both resizes")
    after = scene.kubelets.running("web")
    assert [pod["metadata"]["uid"] for pod in after] == [pod["metadata"]["uid"] for pod in before]
    assert after[0]["spec"]["initContainers"][0]["resources"] == {"requests": RESIZED}
    assert "main cpu from 100m to 587m" in scene.events("Resized")
    assert condition(scene.api.get(f"{VPAS}/web"), "LowConfidence")["status"] == "True"
    assert "does not exist" in condition(scene.api.get(f"{VPAS}/missing"), "ConfigUnsupported")["message"]
    assert "status" not in scene.api.get(theirs)
    assert trimtab.terminate() == 0
    assert [each["metadata"]["name"] for each in scene.api.items(CHECKPOINTS)] == ["web-main", "web-proxy"]
    samples = scene.api.get(f"{CHECKPOINTS}/web-main")["status"]["totalSamplesCount"]

    # Only history can now give the same advice.
    scene.usage["web"] = QUIET
    scene.api.set_status(f"{VPAS}/web", {"recommendation": None})
    scene.start("--vpa-recommender")
    assert eventually(scene.targets, "advice", timeout=60)["main"] == ADVISED
    eventually(lambda: scene.api.get(f"{CHECKPOINTS}/web-main")["status"]["totalSamplesCount"] > samples, "a save")
    scene.api.delete(f"{DEPLOYMENTS}/web")
    scene.api.delete("/apis/apps/v1/namespaces/default/replicasets")
    eventually(lambda: scene.api.delete(PODS) or not scene.api.items(CHECKPOINTS), "history to go with its workload")


def test_a_stuck_resize_is_reported_and_a_fresh_lease_is_no_proof_of_a_webhook(scene):
    victim = scene.deploy()[0]
    scene.api.create(rightsizing.vpa("web"))
    scene.start("--vpa-recommender", "--vpa-updater")
    eventually(lambda: [size["requests"] for size in scene.sizes()] == [RESIZED] * 2, "both resizes", timeout=60)
    infeasible = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
    granted = {"name": "main", "resources": victim["spec"]["containers"][0]["resources"]}
    conditions = [*scene.api.get(victim)["status"]["conditions"], infeasible]
    scene.api.set_status(victim, {"conditions": conditions, "containerStatuses": [granted]})
    eventually(lambda: "no webhook answered a dry run" in scene.events("NotResized"), "the report")
    assert objects.is_running(scene.api.get(victim))

    renewed = {"renewTime": format_time(time.time()).replace("Z", ".000000Z")}
    name = WEBHOOK_LEASE.rpartition("/")[2]
    scene.api.create(objects.resource("coordination.k8s.io/v1", "Lease", name, renewed, namespace="kube-system"))
    consistently(lambda: objects.is_running(scene.api.get(victim)), "the pod stays", seconds=3)


def test_a_restart_waits_for_its_budget_and_a_vpa_that_yields_says_so(scene):
    deployment = objects.deployment("web", 2)
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    container["resizePolicy"] = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
    container["resources"] = {"requests": {"cpu": "100m"}}
    scene.api.create(deployment)
    eventually(lambda: len(scene.kubelets.running("web")) == 2, "pods")
    budget = scene.api.create(objects.disruption_budget("web", minAvailable=2))
    scene.api.create(rightsizing.vpa("web"))
    scene.api.create(rightsizing.vpa("web-too", targetRef=rightsizing.target("web")))
    scene.start("--vpa-recommender", "--vpa-updater", "--scan-interval=1s")

    for words in ("PodDisruptionBudget default/web allows no", "its pods follow VPA web,"):
        eventually(lambda words=words: words in scene.events("NotResized"), words, timeout=60)
    assert scene.sizes() == [container["resources"]] * 2
    scene.api.patch(budget, {"spec": {"minAvailable": 1}})
    eventually(lambda: [size["requests"] for size in scene.sizes()] == [RESIZED] * 2, "both resizes", timeout=60)


def test_a_memory_only_policy_gives_an_hpa_that_the_real_controller_follows(scene):
    scene.deploy(replicas=1, memory="1Gi")
    scene.api.create(rightsizing.vpa("web", "Off"))
    behavior = {"scaleDown": {"stabilizationWindowSeconds": 60}}
    policy = scene.api.create(rightsizing.policy("web", maxReplicas=2, targetMemoryUtilization=50, behavior=behavior))
    spec = {"scaleTargetRef": rightsizing.target("taken"), "maxReplicas": 9}
    theirs = objects.resource("autoscaling/v2", "HorizontalPodAutoscaler", "taken", spec, namespace="default")
    theirs = scene.api.create(theirs)
    refused = {
        "is not this policy's": rightsizing.policy("taken"),
        "HPA taken already scales": rightsizing.policy("rival", targetRef=rightsizing.target("taken")),
        "spec.targetMemoryUtilisation is not a known field": rightsizing.policy("typo", targetMemoryUtilisation=50),
    }
    for each in refused.values():
        scene.api.create(each)
    scene.start("--scaling-policies", "--vpa-recommender", user="policies")

    eventually(lambda: len(scene.kubelets.running("web")) == 2, "the HPA controller to scale up", timeout=60)
    hpa = scene.api.get(f"{HPAS}/web")
    assert [metric["resource"]["name"] for metric in hpa["spec"]["metrics"]] == ["memory"]
    assert hpa["metadata"]["ownerReferences"] == objects.owned_by(policy)
    eventually(lambda: condition(scene.api.get(hpa), "ScalingActive").get("status") == "True", "ScalingActive")
    assert condition(scene.api.get(policy), "Ready")["status"] == "True"
    eventually(lambda: scene.targets() == {"main": {"cpu": "587m"}}, "advice that leaves memory alone")
    assert "HPA web scales on its memory" in condition(scene.api.get(f"{VPAS}/web"), "LeftToHPA")["message"]
    for message, each in refused.items():
        assert message in condition(scene.api.get(each), "Ready")["message"]
    assert [each["spec"] for each in scene.api.items(HPAS)] == [theirs["spec"], hpa["spec"]]

    scene.api.patch(hpa, {"spec": {"behavior": {"scaleUp": {"selectPolicy": "Disabled"}}}})
    eventually(lambda: scene.api.get(hpa)["spec"] == hpa["spec"], "the edit to be undone")
    scene.api.delete(hpa)
    eventually(lambda: scene.api.find(hpa), "the HPA to come back")
    scene.api.patch(policy, {"spec": {"maxReplicas": 3}})
    eventually(lambda: scene.api.get(hpa)["spec"]["maxReplicas"] == 3, "the new maximum")

    def hpa_writes():
        about_hpas = (e for e in scene.plane.requests_by("policies") if "horizontalpodautoscalers" in e["requestURI"])
        return sum(e["verb"] in ("create", "update") and e["responseStatus"]["code"] < 300 for e in about_hpas)

    eventually(lambda: hpa_writes() == 4, "the audit log")
    consistently(lambda: hpa_writes() == 4, "an HPA that is right is not rewritten")


@pytest.fixture
def a_days_history(tmp_path):
    with prometheus(tmp_path, cadvisor({"web-7d9fc5b6d4-x2x4z": (0.48, GIB)}, hours=26)) as address:
        yield f"--prometheus-address={address}"


def test_a_label_on_a_namespace_sizes_its_workloads_and_an_hpas_trigger_stays_put(scene, a_days_history):
    def label(path, value):
        scene.api.patch(path, {"metadata": {"labels": {"trimtab.dev/rightsizing": value}}})

    def modes():
        return {each["metadata"]["name"]: each["spec"]["updatePolicy"]["updateMode"] for each in scene.api.items(VPAS)}

    def cpu_target():
        hpa = scene.api.find(f"{HPAS}/web")
        return hpa and hpa["spec"]["metrics"][0]["resource"]["target"]

    percent = {"type": "Utilization", "averageUtilization": 40}
    amount = {"type": "AverageValue", "averageValue": "600m"}
    namespace = "/api/v1/namespaces/default"
    scene.usage["web"] = BUSY | {"cpu": "480m"}
    scene.deploy(cpu="1500m", memory="100Mi")
    for name in ("out", "own"):
        scene.deploy(name, 1)
    label(f"{DEPLOYMENTS}/out", "disabled")
    scene.api.create(rightsizing.vpa("own", "Off"))
    scene.api.create(rightsizing.policy("web", minReplicas=2, targetCPUUtilization=40))
    scene.start("--scaling-policies", "--vpa-recommender", "--vpa-updater", a_days_history)
    eventually(lambda: cpu_target() == percent, "the HPA", timeout=60)
    try:
        label(namespace, "enabled")
        eventually(lambda: modes() == {"own": "Off", "trimtab-deployment-web": "InPlaceOrRecreate"}, "a VPA")
        eventually(lambda: cpu_target() == amount, "the trigger to be pinned")
        eventually(lambda: scene.targets("trimtab-deployment-web").get("main", {}).get("cpu") == "750m", "advice")
        eventually(lambda: [size["requests"]["cpu"] for size in scene.sizes()] == ["750m"] * 2, "both resizes")

        # 40% of the new request would add replicas.
        scene.api.delete(f"{HPAS}/web")
        assert eventually(cpu_target, "the HPA to come back") == amount
        label(namespace, "off")
        eventually(lambda: modes()["trimtab-deployment-web"] == "Off", "the new mode")
    finally:
        label(namespace, None)
    eventually(lambda: modes() == {"own": "Off"}, "the VPA to go")
    consistently(lambda: cpu_target() == amount and len(scene.sizes()) == 2, "resized pods keep their trigger")
    scene.api.delete(PODS)
    eventually(lambda: cpu_target() == percent, "the percentage, once pods have their template's size")
    assert "annotations" not in scene.api.get(f"{HPAS}/web")["metadata"]


def test_history_loads_from_a_real_prometheus(scene, tmp_path, capsys):
    scene.deploy(cpu="2", memory="4Gi", limits={"cpu": "3"})
    scene.usage["web"] = QUIET
    past = {"web-7d9fc5b6d4-x2x4z": (0.5, GIB), "web-api-7d9fc5b6d4-x2x4z": (3, 8 * GIB)}
    with prometheus(tmp_path, cadvisor(past | {"cpu-only-7d9fc5b6d4-x2x4z": (1, None)}, hours=26)) as address:
        history, now = UsageHistory(), time.time()
        for workload in (WEB, Ref("default", "Deployment", "cpu-only")):
            Prometheus(address).load(history, workload, [], now - 2 * DAY, now)
        assert history.workloads() == [WEB]
        assert history.facts.records["samples"][0] == pytest.approx(26 * 60, abs=10)

        earlier = UsageHistory()
        Prometheus(address).load(earlier, WEB, [], now - 3600, now)
        assert now - 2 * DAY < earlier.facts.records["peaks_since"][0] < now - DAY
        assert earlier.facts.records["first"][0] > now - 3601

        flags = ["recommend", f"--kubeconfig={scene.plane.kubeconfig}"]
        assert main([*flags, "-o", "json"]) == 0
        assert [advice["enoughHistory"] for advice in json.loads(capsys.readouterr().out)["advice"]] == [False]
        assert main([*flags, f"--prometheus-address={address}/nothing"]) == 1
        assert "it answered 404" in capsys.readouterr().err
        assert main([*flags, f"--prometheus-address={address}", "-o", "patch"]) == 0
        (patched,) = yaml.safe_load(capsys.readouterr().out)["spec"]["template"]["spec"]["containers"]
        requests = parse_resources(patched["resources"]["requests"])
        assert 500 < requests["cpu"] < 587
        assert 1024 * MIB < requests["memory"] < 1200 * MIB

        scene.api.create(rightsizing.vpa("web", "Off"))
        scene.start("--vpa-recommender", f"--prometheus-address={address}")
        assert eventually(scene.targets, "advice", timeout=60) == {"main": ADVISED}
        assert condition(scene.api.get(f"{VPAS}/web"), "LowConfidence") == {}


def test_a_dry_run_says_what_it_would_do_and_writes_nothing(scene):
    scene.deploy()
    scene.api.create(rightsizing.vpa("web"))
    scene.api.create(rightsizing.policy("other"))
    trimtab = scene.start(*RIGHTS, "--dry-run", user="dry")
    for words in ("Would recommend", "Would resize a pod", "Would keep an HPA"):
        eventually(lambda words=words: trimtab.events(words), words, timeout=60)
    assert trimtab.terminate() == 0
    assert {event["verb"] for event in scene.plane.requests_by("dry")} == {"get", "list", "watch"}


def test_a_missing_right_is_named_and_nodes_are_scaled_all_the_same(scene):
    scene.api.create(rightsizing.vpa("web"))
    scene.api.create(rightsizing.policy("web"))
    trimtab = scene.start(*RIGHTS, user="limited", without="horizontalpodautoscalers")
    scene.deploy(replicas=3, cpu="1500m")
    rule = '{apiGroups: ["autoscaling"], resources: [horizontalpodautoscalers], verbs: [list, watch]}'
    for held_up in ("Right-sizing is held up", "ScalingPolicy objects are not being followed"):
        (warning,) = eventually(lambda held_up=held_up: trimtab.events(held_up), "the warning")
        assert rule in warning["error"]
    assert scene.targets() == {}
    assert len(scene.capi.launched) == 1


def test_without_the_right_to_read_quotas_no_template_is_advised_to_grow(scene):
    scene.deploy()
    scene.api.create(rightsizing.vpa("web"))
    trimtab = scene.start("--vpa-recommender", "--vpa-updater", user="no-quotas", without="resourcequotas")
    # The API server holds a resize to the quotas itself.
    eventually(lambda: [size["requests"] for size in scene.sizes()] == [RESIZED] * 2, "both resizes", timeout=60)
    (warning,) = trimtab.events("ResourceQuotas cannot be read, so no new pod is given a larger size")
    assert "resources: [resourcequotas]" in warning["error"]
    renewed = {"renewTime": format_time(time.time()).replace("Z", ".000000Z")}
    name = WEBHOOK_LEASE.rpartition("/")[2]
    scene.api.create(objects.resource("coordination.k8s.io/v1", "Lease", name, renewed, namespace="kube-system"))
    eventually(lambda: scene.targets() == {"main": {"cpu": "100m", "memory": "128Mi"}}, "the template's size")
