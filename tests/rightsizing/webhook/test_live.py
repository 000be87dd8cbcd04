"""The webhook on a real control plane, installed by the chart, with its rights and with no part of VPA."""

import json
import os
import signal
import threading
import time
from collections import defaultdict
from contextlib import ExitStack, closing, contextmanager, suppress
from functools import partial

import pytest
from cryptography.hazmat.primitives.serialization import Encoding

from tests.support import objects, rightsizing
from tests.support.cluster_api.controllers import ClusterApi
from tests.support.real.api import ALL_PODS, NODES, PODS, Api, ApiError
from tests.support.real.control_plane import ControlPlane
from tests.support.real.processes import free_port
from tests.support.real.webhook import (
    CONFIGURATION,
    NAME,
    VPAS,
    InstalledWebhook,
    advised,
    pod_of,
    review_of,
    webhook_of,
)
from tests.support.sized import DAY, sample
from tests.support.waiting import consistently, eventually
from trimtab.cli.main import main
from trimtab.cli.webhook import webhook_process
from trimtab.kube.api.client import connect
from trimtab.rightsizing.objects import Ref, Vpa
from trimtab.rightsizing.sources.checkpoints import Checkpoints
from trimtab.rightsizing.sources.dry_run import next_pod
from trimtab.rightsizing.usage.history import UsageHistory
from trimtab.rightsizing.webhook.certificates import self_signed
from trimtab.rightsizing.webhook.server import MOST_BYTES
from trimtab.rightsizing.webhook.settings import WebhookSettings

SMALL = {"cpu": "50m", "memory": "100Mi"}
EAGER = """
apiVersion: trimtab.dev/v1alpha1
kind: Config
disruption: [{consolidationPolicy: WhenEmptyOrUnderutilized, consolidateAfter: 1s, budgets: [{nodes: "100%"}]}]
"""


@pytest.fixture(scope="module")
def control_plane(tmp_path_factory):
    flags = {"kube-controller-manager": {"node-monitor-period": "250ms"}}
    with ControlPlane(tmp_path_factory.mktemp("control-plane"), audit=True, flags=flags) as plane:
        yield plane


@pytest.fixture(scope="module")
def webhook(control_plane):
    return InstalledWebhook(control_plane)


class Scene:
    def __init__(self, plane, webhook, kubelets, capi, run_trimtab):
        self.plane, self.api, self.webhook = plane, plane.api, webhook
        self.kubelets, self.capi, self._run = kubelets, capi, run_trimtab

    def start(self, *flags):
        usual = ["--cloud-provider=clusterapi", "--recommender-interval=1s", f"--kubeconfig={self.webhook.kubeconfig}"]
        usual += ["--vpa-admission", f"--vpa-admission-address=127.0.0.1:{self.webhook.port}"]
        return self._run(*usual, *flags)

    def deploy(self, deployment):
        name, replicas = deployment["metadata"]["name"], deployment["spec"]["replicas"]
        self.api.create(deployment)
        return eventually(lambda: len(pods := self.kubelets.running(name)) == replicas and pods, "pods")

    def advise(self, name, mode="Initial", **targets):
        self.api.set_status(self.api.create(rightsizing.vpa(name, mode)), advised(**targets))

    def next_pod(self, name):
        """Through the API server, in a dry run."""
        path = "/apis/apps/v1/namespaces/default/replicasets"
        (owner, *_) = eventually(lambda: self.api.items(path, labelSelector=f"app={name}"), "the ReplicaSet")
        return self.api.call("POST", PODS, pod_of(owner), dryRun="All")

    def sizes(self, name):
        return [requests(pod) for pod in self.kubelets.running(name)]

    def events(self, reason):
        events = self.api.items("/api/v1/namespaces/default/events", fieldSelector=f"reason={reason}")
        return " ".join(event["message"] for event in events)

    @contextmanager
    def never_without(self, *apps):
        """Fails if one of them has no ready replica at any moment in the block."""
        ready, gaps, done = defaultdict(set), [], threading.Event()
        for app in apps:
            ready[app] = {pod["metadata"]["uid"] for pod in self.kubelets.running(app)}

        def watch():
            with suppress(ApiError):
                for pod in self.api.follow(ALL_PODS):
                    own, uid = ready[pod["metadata"]["labels"]["app"]], pod["metadata"]["uid"]
                    (own.add if objects.is_running(pod) else own.discard)(uid)
                    gaps.extend(app for app in apps if not ready[app])
                    if done.is_set():
                        return

        threading.Thread(target=watch, daemon=True).start()
        yield
        final = {app: {pod["metadata"]["uid"] for pod in self.kubelets.running(app)} for app in apps}
        eventually(lambda: all(ready[app] == final[app] for app in apps), "the watch to catch up")
        done.set()
        assert gaps == []


@pytest.fixture
def scene(control_plane, webhook, kubelets, run_trimtab):
    for plural in ("limitranges", "resourcequotas"):
        control_plane.api.delete(f"/api/v1/namespaces/default/{plural}")
    for path in (VPAS, f"{VPAS[:-1]}checkpoints"):
        control_plane.api.delete(path)
    webhook.point_at(webhook.port)
    with ClusterApi(control_plane.api, kubelets) as capi:
        yield Scene(control_plane, webhook, kubelets, capi, run_trimtab)


def requests(pod, among="containers"):
    return pod["spec"][among][0]["resources"]["requests"]


def save_history(plane, name, days, **used):
    history, now, workload = UsageHistory(), time.time(), Ref("default", "Deployment", name)
    for at in range(int(now - days * DAY), int(now), 600):
        history.record([sample(at, workload=workload, **used)])
    with closing(connect(str(plane.kubeconfig))) as client:
        Checkpoints(client, history).save(Vpa(name=name, target=workload), "main", now)


def test_pods_are_born_at_the_advised_size_and_nodes_fall_to_what_was_promised(scene, write, capsys):
    """`web` is rolled. `api` and the single `admin` are not: only consolidation replaces their pods."""
    apps = {"web": 6, "api": 2, "admin": 1}
    scene.capi.add("workers", sum(apps.values()))
    for name, replicas in apps.items():
        scene.deploy(objects.deployment(name, replicas, cpu="3", memory="6Gi"))
        scene.api.create(rightsizing.vpa(name, "Initial"))
        save_history(scene.plane, name, 2, cpu="500m", memory="1Gi")
    assert main(["recommend", f"--kubeconfig={scene.plane.kubeconfig}", "-o", "json"]) == 0
    findings = json.loads(capsys.readouterr().out)
    promised = findings["cost"]["patched"]["nodes"]
    assert (findings["cost"]["consolidated"]["nodes"], promised) == (9, 2)
    (size,) = {(each["cpuCores"], each["memoryBytes"]) for each in findings["advice"]}
    size = {"cpu": f"{round(size[0] * 1000)}m", "memory": f"{size[1] // 2**20}Mi"}

    with scene.never_without(*apps):
        trimtab = scene.start("--vpa-recommender", f"--config={write(EAGER)}")
        eventually(lambda: requests(scene.next_pod("web")) == size, "the webhook", timeout=60)
        rolled = {"spec": {"template": {"metadata": {"annotations": {"rolled": "true"}}}}}
        scene.api.patch(objects.deployment("web", 6), rolled)
        eventually(lambda: len(scene.api.items(NODES)) <= promised + 1, "nodes to go", timeout=120)
        eventually(lambda: scene.sizes("web") == [size] * 6, "the rollout", timeout=60)
        eventually(lambda: [len(scene.sizes(name)) for name in apps] == list(apps.values()), "every replica")
        assert trimtab.terminate() == 0
    assert size in scene.sizes("api") + scene.sizes("admin")
    assert scene.kubelets.killed_undrained == []
    assert {r["requestURI"] for r in scene.plane.requests_by("trimtab") if r["responseStatus"]["code"] == 403} == set()
    assert scene.webhook.served() == ""


def test_a_single_replica_that_a_resize_would_restart_gets_a_larger_node_and_then_a_surge(scene):
    scene.capi.add("small", 1, bounds=(1, 1))
    scene.capi.add("large", capacity={"cpu": "16", "memory": "64Gi"})
    deployment = objects.deployment("web", 1)
    restarts = [{"resourceName": "cpu", "restartPolicy": "RestartContainer"}]
    deployment["spec"]["template"]["spec"]["containers"][0]["resizePolicy"] = restarts
    scene.deploy(deployment)
    scene.advise("web", "InPlaceOrRecreate", main={"cpu": "9"})
    with scene.never_without("web"):
        scene.start("--vpa-updater")
        eventually(lambda: scene.sizes("web") == [{"cpu": "9", "memory": "128Mi"}], "the move", timeout=90)
    eventually(lambda: "would restart the last ready replica" in scene.events("EvictedPod"), "the event")
    assert scene.events("TriggeredScaleUp") == ""


def test_with_the_webhook_broken_pods_are_created_and_none_is_evicted(scene, tmp_path):
    def issue(host):
        certificate, key = self_signed([host], DAY)
        pem = certificate.public_bytes(Encoding.PEM)
        for name, content in {"serverKey.pem": key, "serverCert.pem": pem, "caCert.pem": pem}.items():
            (tmp_path / name).write_bytes(content)
        return pem.decode()

    def dry_runs():
        return sum("dryRun" in each["requestURI"] for each in scene.plane.requests_by("trimtab"))

    def is_harmless():
        before = dry_runs()
        made = scene.api.create(pod_of(owner))
        assert requests(made) == requests(victim)
        eventually(lambda: dry_runs() >= before + 2, "two dry runs")
        assert objects.is_running(scene.api.get(victim))

    scene.capi.add("workers", 1, bounds=(1, 1))
    victim = scene.deploy(objects.deployment("web", 2))[0]
    scene.advise("web", "InPlaceOrRecreate", main={"cpu": "500m"})
    # Its pods are sized by a VPA of their own, and a ReplicationController has no controller here to delete them.
    template = objects.pod_template("other", nodeSelector={"no": "node"})
    spec = {"replicas": 0, "template": template}
    owner = scene.api.create(objects.resource("v1", "ReplicationController", "other", spec, namespace="default"))
    target = {"apiVersion": "v1", "kind": "ReplicationController", "name": "other"}
    other = rightsizing.vpa("other", "Initial", targetRef=target)
    scene.api.set_status(scene.api.create(other), advised(main=SMALL))
    issue("wrong.example")
    trimtab = scene.start("--vpa-updater", f"--vpa-admission-cert-dir={tmp_path}", "--vpa-admission-cert-lifetime=10s")
    eventually(lambda: [each["cpu"] for each in scene.sizes("web")] == ["500m"] * 2, "both resizes", timeout=60)
    infeasible = {"type": "PodResizePending", "status": "True", "reason": "Infeasible"}
    granted = {"name": "main", "resources": victim["spec"]["containers"][0]["resources"]}
    conditions = [*scene.api.get(victim)["status"]["conditions"], infeasible]
    scene.api.set_status(victim, {"conditions": conditions, "containerStatuses": [granted]})
    eventually(scene.webhook.served, "the webhook")
    is_harmless()
    assert "no webhook answered a dry run" in scene.events("NotResized")
    eventually(lambda: trimtab.events("new pods are not being sized"), "the warning")

    scene.webhook.point_at(free_port())
    right = issue("127.0.0.1")
    eventually(lambda: scene.webhook.served() == right, "the new certificate")
    is_harmless()

    process = webhook_of(trimtab.pid)
    process.send_signal(signal.SIGSTOP)
    try:
        scene.webhook.point_at(scene.webhook.port)
        is_harmless()
    finally:
        process.kill()

    eventually(lambda: scene.api.find(victim) is None, "a new process, and then the eviction", timeout=60)
    eventually(lambda: [each["cpu"] for each in scene.sizes("web")] == ["500m"] * 2, "its replacement")
    assert requests(scene.api.create(pod_of(owner))) == SMALL
    trimtab.kill()
    eventually(lambda: scene.webhook.served() == "", "the webhook to go with its parent")


def settings_for(webhook, port, **fields):
    fields |= {"name": NAME, "namespace": "kube-system", "kubeconfig": str(webhook.kubeconfig)}
    return WebhookSettings(address=("127.0.0.1", port), **fields)


def test_two_replicas_rotate_their_certificates_and_no_request_is_dropped(scene):
    scene.api.create(objects.deployment("web", 0))
    scene.advise("web", main=SMALL)
    with ExitStack() as stack:
        for port in (free_port(), scene.webhook.port):
            stack.enter_context(webhook_process(settings_for(scene.webhook, port, certificate_lifetime=8)))
        eventually(lambda: requests(scene.next_pod("web")) == SMALL, "the webhook", timeout=60)
        served = []
        while len(set(served)) < 3:
            served.append(scene.webhook.served())
            assert served[-1] in scene.webhook.trusted()
            assert requests(scene.next_pod("web")) == SMALL
            time.sleep(0.05)
        assert scene.webhook.trusted().count("BEGIN") > 2
        eventually(lambda: served[0] not in scene.webhook.trusted(), "an expired certificate to be dropped")


def test_what_a_serving_webhook_does(scene, monkeypatch):
    """In one test, to start it once."""
    sidecar = {"name": "proxy", "image": "example.invalid/proxy:1", "restartPolicy": "Always"}
    deployment = objects.deployment("web", 0, devices={"example.com/gpu": "1"}, initContainers=[sidecar])
    scene.api.create(deployment)
    scene.advise("web", main=SMALL, proxy={"cpu": "10m"})
    with webhook_process(settings_for(scene.webhook, scene.webhook.port)):
        eventually(lambda: requests(scene.next_pod("web"))["cpu"] == "50m", "the webhook", timeout=60)
        _sizes_only_what_it_should(scene)
        _proves_pods_of_other_controllers(scene)
        _keeps_to_a_limit_range(scene)
        _leaves_a_request_to_its_hpa(scene)
        _refuses_a_wrong_vpa(scene)
        _refuses_what_is_no_review(scene)
        _is_replaced_if_it_hangs(scene, monkeypatch)


def _sizes_only_what_it_should(scene):
    scene.api.set_status(f"{VPAS}/web", advised(main={"cpu": "20m", "memory": "100Mi"}, proxy={"cpu": "10m"}))
    born = eventually(lambda: requests(pod := scene.next_pod("web"))["cpu"] == "20m" and pod, "the new advice")
    assert requests(born) == {"cpu": "20m", "memory": "100Mi", "example.com/gpu": "1"}
    assert requests(born, "initContainers") == {"cpu": "10m"}
    assert born["metadata"]["annotations"]["vpaObservedContainers"] == "main, proxy"
    again = scene.webhook.connection().request("POST", "/", body=review_of(born)).json()
    assert again["response"] == {"uid": "1", "allowed": True}
    own = objects.deployment("own", 0)
    own["spec"]["template"]["metadata"]["labels"]["app.kubernetes.io/name"] = "trimtab"
    scene.api.create(own)
    scene.advise("own", main=SMALL)
    consistently(lambda: requests(scene.next_pod("own"))["cpu"] == "100m", "its own pods are left")


def _proves_pods_of_other_controllers(scene):
    template = objects.pod_template("db")
    template["spec"]["containers"][0]["volumeMounts"] = [{"name": "data", "mountPath": "/data"}]
    claim = {
        "metadata": {"name": "data"},
        "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}},
    }
    spec = {"replicas": 0, "selector": {"matchLabels": {"app": "db"}}, "template": template}
    scene.api.create(
        objects.resource("apps/v1", "StatefulSet", "db", spec | {"volumeClaimTemplates": [claim]}, namespace="default")
    )
    custom = {"apiVersion": "example.com/v1", "kind": "Flock", "name": "birds"}
    bird = objects.pod("bird")
    bird["metadata"]["ownerReferences"] = [custom | {"uid": "1", "controller": True}]
    scene.api.create(bird)
    with closing(connect(str(scene.webhook.kubeconfig))) as client:
        for target in ({"apiVersion": "apps/v1", "kind": "StatefulSet", "name": "db"}, custom):
            prove = partial(next_pod, client, Ref.of("default", *target.values()), "bird")
            assert prove() is None
            vpa = scene.api.create(rightsizing.vpa(target["name"], targetRef=target))
            scene.api.set_status(vpa, advised(main=SMALL))
            eventually(lambda prove=prove: (pod := prove()) and pod.containers[0].requests["cpu"] == 50, "the proof")


def _keeps_to_a_limit_range(scene):
    limits = {"limits": [{"type": "Container", "min": {"cpu": "30m"}}]}
    scene.api.create(objects.resource("v1", "LimitRange", "least", limits, namespace="default"))

    def size():
        # The API server and the webhook learn of it at different moments.
        with suppress(ApiError):
            return requests(scene.next_pod("web"))["cpu"]

    eventually(lambda: size() == "30m", "the least that is allowed")


def _leaves_a_request_to_its_hpa(scene):
    spec = {"scaleTargetRef": rightsizing.target("web"), "maxReplicas": 3}
    hpa = scene.api.create(
        objects.resource("autoscaling/v2", "HorizontalPodAutoscaler", "web", spec, namespace="default")
    )
    eventually(lambda: requests(scene.next_pod("web"))["cpu"] == "100m", "the template's CPU")
    assert requests(scene.next_pod("web"))["memory"] == "100Mi"
    scene.api.delete(hpa)


def _is_replaced_if_it_hangs(scene, monkeypatch):
    hung = webhook_of(os.getpid())
    monkeypatch.setattr("trimtab.cli.webhook._SILENT_SECONDS", 2.5)
    consistently(hung.is_running, "one that answers is kept", seconds=3)
    hung.send_signal(signal.SIGSTOP)
    eventually(lambda: not hung.is_running(), "its end")
    monkeypatch.undo()
    eventually(lambda: requests(scene.next_pod("web"))["cpu"] == "30m", "another", timeout=60)


def _refuses_a_wrong_vpa(scene):
    policies = [{"containerName": "main", "minAllowed": {"cpu": 2}, "maxAllowed": {"cpu": 1}}]
    wrong = rightsizing.vpa("wrong", resourcePolicy={"containerPolicies": policies})
    with pytest.raises(ApiError, match=r"containerPolicies\[0\].minAllowed.cpu is above maxAllowed. Lower it"):
        scene.api.create(wrong)
    with pytest.raises(ApiError, match="minReplicas is below 1"):
        scene.api.patch(f"{VPAS}/web", {"spec": {"updatePolicy": {"minReplicas": 0}}})


def _refuses_what_is_no_review(scene):
    deep = b'{"request": {"uid": "1", "object": {"a": ' + b"[" * 100_000
    for body in (b"", b"\xff", b"[]", b'{"request": {}}', deep):
        assert scene.webhook.connection().request("POST", "/", body=body).status == 400
    # The answer comes with none of the body sent.
    declared = {"Content-Length": str(MOST_BYTES + 1)}
    assert scene.webhook.connection().request("POST", "/", headers=declared).status == 413
    assert scene.webhook.connection().request("POST", "/", body=iter([b" " * (MOST_BYTES + 1)])).status == 413
    odd = review_of({"metadata": {"namespace": "default"}, "spec": 3})
    assert scene.webhook.connection().request("POST", "/", body=odd).json()["response"] == {"uid": "1", "allowed": True}


def test_the_charts_account_creates_pods_only_in_dry_runs(control_plane, webhook):
    api = Api(control_plane.server, control_plane.authority, control_plane.token("kube-system", "trimtab"))
    assert api.call("POST", PODS, objects.pod("trial"), dryRun="All")
    with pytest.raises(ApiError, match="only in dry runs"):
        api.create(objects.pod("real"))


def test_the_charts_account_changes_only_the_ca_bundle(control_plane, webhook):
    api = Api(control_plane.server, control_plane.authority, control_plane.token("kube-system", "trimtab"))
    stored = api.get(CONFIGURATION)
    (ours,) = stored["webhooks"]

    def update(*webhooks):
        return api.call("PUT", CONFIGURATION, stored | {"webhooks": list(webhooks)}, dryRun="All")

    def is_refused(*webhooks):
        with pytest.raises(ApiError, match="only a webhook's caBundle"):
            update(*webhooks)

    assert update(ours | {"clientConfig": ours["clientConfig"] | {"caBundle": "AAAA"}})
    is_refused(ours | {"clientConfig": {"url": "https://127.0.0.1:1/"}})
    is_refused(ours | {"rules": [ours["rules"][0] | {"resources": ["secrets"]}]})
    is_refused(ours | {"failurePolicy": "Fail"})
    is_refused(ours, ours | {"name": "second.trimtab.dev"})
