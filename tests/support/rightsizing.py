"""What right-sizing needs on a real control plane: VPA's resources, a metrics API and a Prometheus."""

import json
import ssl
import struct
import threading
import time
from contextlib import contextmanager
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qs, urlsplit
from urllib.request import Request, urlopen

import yaml

from tests.support import objects
from tests.support.objects import rule
from tests.support.real.processes import Process, free_port
from tests.support.real.programs import conda_program
from tests.support.waiting import eventually
from trimtab.model.times import format_time

VPA_API = "autoscaling.k8s.io/v1"
METRICS_API = "metrics.k8s.io/v1beta1"
POLICY_CRD = Path(__file__).resolve().parents[2] / "deploy/helm/trimtab/crds/scalingpolicies.yaml"

_SEEING = (
    rule("autoscaling.k8s.io", "verticalpodautoscalers", "list watch"),
    rule("", "pods limitranges replicationcontrollers events", "list watch"),
    rule("apps", "deployments replicasets statefulsets daemonsets", "list watch"),
    rule("batch", "jobs cronjobs", "list watch"),
    rule("autoscaling", "horizontalpodautoscalers", "list watch"),
    rule("", "resourcequotas", "list watch"),
    rule("coordination.k8s.io", "leases", "get") | {"resourceNames": ["vpa-admission-controller"]},
    rule("*", "*/scale", "get"),
    rule("metrics.k8s.io", "pods", "list"),
)
RIGHTS = {
    "--vpa-recommender": (
        *_SEEING,
        rule("autoscaling.k8s.io", "verticalpodautoscalers", "create patch delete"),
        rule("autoscaling.k8s.io", "verticalpodautoscalers/status", "patch"),
        rule("autoscaling.k8s.io", "verticalpodautoscalercheckpoints", "list create patch delete"),
    ),
    "--vpa-updater": (
        *_SEEING,
        rule("", "pods", "get"),
        rule("", "events pods pods/eviction", "create"),
        rule("", "pods/resize", "patch"),
    ),
    "--scaling-policies": (
        rule("trimtab.dev", "scalingpolicies", "list watch"),
        rule("trimtab.dev", "scalingpolicies/status", "patch"),
        rule("autoscaling", "horizontalpodautoscalers", "list watch create update"),
    ),
}


def definition(group, kind, **version):
    """A namespaced custom resource at v1 that takes any content."""
    plural = f"{kind.lower()}s"
    schema = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
    spec = {
        "group": group,
        "scope": "Namespaced",
        "names": {"kind": kind, "plural": plural},
        "versions": [{"name": "v1", "served": True, "storage": True, "schema": schema, **version}],
    }
    approved = {"api-approved.kubernetes.io": "unapproved, for tests"}
    return objects.resource(
        "apiextensions.k8s.io/v1", "CustomResourceDefinition", f"{plural}.{group}", spec, annotations=approved
    )


def definitions():
    return [
        definition("autoscaling.k8s.io", "VerticalPodAutoscaler", subresources={"status": {}}),
        definition("autoscaling.k8s.io", "VerticalPodAutoscalerCheckpoint"),
        yaml.safe_load(POLICY_CRD.read_text()),
    ]


def target(name):
    return {"apiVersion": "apps/v1", "kind": "Deployment", "name": name}


def vpa(name, mode="InPlaceOrRecreate", **spec):
    spec = {"targetRef": target(name), "updatePolicy": {"updateMode": mode}, **spec}
    return objects.resource(VPA_API, "VerticalPodAutoscaler", name, spec, namespace="default")


def policy(name, **spec):
    spec = {"targetRef": target(name), "maxReplicas": 5, **spec}
    return objects.resource("trimtab.dev/v1alpha1", "ScalingPolicy", name, spec, namespace="default")


class MetricsApi:
    """Serves metrics.k8s.io through the real aggregator. `usage` maps an `app` label to what each container uses."""

    def __init__(self, plane):
        self.usage = {}
        self._plane = plane

    def __enter__(self):
        answer = self._answer

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self):
                body = answer(urlsplit(self.path))
                self.send_response(200 if body else 404)
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(body).encode())

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        tls.load_cert_chain(self._plane.authority, self._plane.authority.with_suffix(".key"))
        self._server.socket = tls.wrap_socket(self._server.socket, server_side=True)
        threading.Thread(target=self._server.serve_forever, daemon=True).start()
        self._register(self._server.server_port)
        return self

    def __exit__(self, *_):
        self._server.shutdown()
        self._server.server_close()

    def _register(self, port):
        api, (group, version) = self._plane.api, METRICS_API.split("/")
        # Endpoints may not be on loopback, but an external name may.
        external = {"type": "ExternalName", "externalName": "localhost"}
        api.create(objects.resource("v1", "Service", "metrics", external, namespace="kube-system"))
        spec = {"group": group, "version": version, "groupPriorityMinimum": 100, "versionPriority": 100}
        spec |= {
            "insecureSkipTLSVerify": True,
            "service": {"namespace": "kube-system", "name": "metrics", "port": port},
        }
        service = api.create(objects.resource("apiregistration.k8s.io/v1", "APIService", f"{version}.{group}", spec))
        eventually(lambda: condition(api.get(service), "Available").get("status") == "True", "the metrics API")

    def _answer(self, url):
        if url.path == f"/apis/{METRICS_API}":
            pods = {"name": "pods", "singularName": "", "kind": "PodMetrics", "namespaced": True, "verbs": ["list"]}
            return {"apiVersion": "v1", "kind": "APIResourceList", "groupVersion": METRICS_API, "resources": [pods]}
        if not url.path.endswith("/pods"):
            return None
        selector = parse_qs(url.query).get("labelSelector", [""])[0]
        pods = self._plane.api.items(url.path.replace(f"/apis/{METRICS_API}", "/api/v1"), labelSelector=selector)
        items = [
            {
                "metadata": {key: pod["metadata"][key] for key in ("name", "namespace")},
                "timestamp": format_time(time.time()),
                "window": "15s",
                "containers": [
                    {"name": each["name"], "usage": used}
                    for each in pod["spec"]["containers"] + pod["spec"].get("initContainers", [])
                ],
            }
            for pod in pods
            if objects.is_running(pod) and (used := self.usage.get(pod["metadata"].get("labels", {}).get("app")))
        ]
        return {"apiVersion": METRICS_API, "kind": "PodMetricsList", "metadata": {}, "items": items}


def condition(obj, kind):
    return next((each for each in obj.get("status", {}).get("conditions", ()) if each["type"] == kind), {})


@contextmanager
def prometheus(folder, series, *flags, headers=None):
    """A real one, holding these series. `headers` are those that its flags make it ask for."""
    (folder / "prometheus.yml").write_text("{}")
    headers = {"Content-Type": "application/x-protobuf", "Content-Encoding": "snappy", **(headers or {})}
    listen = f"127.0.0.1:{free_port()}"
    flags = [*flags, f"--config.file={folder}/prometheus.yml", f"--storage.tsdb.path={folder}/data"]
    flags += [f"--web.listen-address={listen}", "--web.enable-remote-write-receiver"]
    with Process([conda_program("prometheus"), *flags], folder / "prometheus.log"):
        eventually(lambda: _answers(Request(f"http://{listen}/-/ready", headers=headers)), "Prometheus")
        urlopen(Request(f"http://{listen}/api/v1/write", _remote_write(series), headers)).close()
        yield f"http://{listen}"


def cadvisor(pods, *, hours, **origin):
    """That much history. `pods` maps a name to its cores, and bytes or None. `origin` are further labels."""
    times = range(int(time.time()) - hours * 3600, int(time.time()), 60)
    for name, (cores, memory) in pods.items():
        # It also reports each pod as a whole, with no container.
        for container, factor in (({"container": "main"}, 1), ({}, 2)):
            labels = dict(sorted({**container, "namespace": "default", "pod": name, **origin}.items()))
            seconds = [(at, factor * cores * (at - times[0])) for at in times]
            yield {"__name__": "container_cpu_usage_seconds_total", **labels}, seconds
            if memory:
                working_set = [(at, factor * memory) for at in times]
                yield {"__name__": "container_memory_working_set_bytes", **labels}, working_set


def _remote_write(series):
    """A protobuf WriteRequest, as a snappy block of one literal. conda-forge's Prometheus comes with no promtool."""

    def varint(number):
        return bytes([number & 127 | 128]) + varint(number >> 7) if number > 127 else bytes([number])

    def field(number, data):
        return bytes([number << 3 | 2]) + varint(len(data)) + data

    def encoded(labels, points):
        names = (field(1, field(1, name.encode()) + field(2, value.encode())) for name, value in labels.items())
        samples = (field(2, struct.pack("<BdB", 9, value, 16) + varint(at * 1000)) for at, value in points)
        return field(1, b"".join([*names, *samples]))

    request = b"".join(encoded(*each) for each in series)
    return varint(len(request)) + struct.pack("<BI", 63 << 2, len(request) - 1) + request


def _answers(url):
    try:
        with urlopen(url, timeout=5):
            return True
    except OSError:
        return False
