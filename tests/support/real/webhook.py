"""The chart's webhook on a real control plane, called on loopback in place of its Service."""

import base64
import json
import ssl
import subprocess
from pathlib import Path

import psutil
import urllib3

from tests.support import objects
from tests.support.real.api import Json
from tests.support.real.processes import free_port
from tests.support.real.programs import conda_program
from tests.support.waiting import eventually

CHART = Path(__file__).resolve().parents[3] / "deploy/helm/trimtab"
NAME = "trimtab-admission"
CONFIGURATION = f"/apis/admissionregistration.k8s.io/v1/mutatingwebhookconfigurations/{NAME}"
VPAS = "/apis/autoscaling.k8s.io/v1/namespaces/default/verticalpodautoscalers"


class InstalledWebhook:
    """Installs the chart, with VPA's CRDs and with no pod of its own. `kubeconfig` has the chart's rights."""

    def __init__(self, plane) -> None:
        self._api, self.port = plane.api, free_port()
        features = dict.fromkeys(("vpaRecommender", "vpaUpdater", "vpaAdmission", "vpaCRDs"), True)
        command = [conda_program("helm", "kubernetes-helm"), "install", "trimtab", CHART, "--values=-"]
        command += ["--namespace=kube-system", f"--kubeconfig={plane.kubeconfig}"]
        values = json.dumps({"replicas": 0, "rightsizing": features})
        done = subprocess.run(command, input=values, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
        assert "unknown field" not in done.stderr
        # Before any pod or VPA is created, so that the API server never calls the Service's address.
        self.point_at(self.port)
        eventually(lambda: self._api.find(VPAS), "VPA's definitions")
        self.kubeconfig = plane.service_account("kube-system", "trimtab")

    def point_at(self, port: int) -> None:
        bundle = self._client().get("caBundle")
        (webhook,) = self._api.get(CONFIGURATION)["webhooks"]
        client = {"url": f"https://127.0.0.1:{port}/", "caBundle": bundle}
        self._api.patch(CONFIGURATION, {"webhooks": [webhook | {"clientConfig": client}]})

    def trusted(self) -> str:
        return base64.b64decode(self._client().get("caBundle", "")).decode()

    def served(self) -> str:
        """The certificate that a new connection gets, or "" if nothing listens."""
        try:
            return ssl.get_server_certificate(("127.0.0.1", self.port), timeout=5)
        except OSError:
            return ""

    def connection(self) -> urllib3.HTTPSConnectionPool:
        context = ssl.create_default_context(cadata=self.trusted())
        return urllib3.HTTPSConnectionPool("127.0.0.1", self.port, ssl_context=context, retries=False, timeout=30)

    def _client(self) -> Json:
        return self._api.get(CONFIGURATION)["webhooks"][0]["clientConfig"]


def webhook_of(pid: int) -> psutil.Process | None:
    """The webhook's process, among the children of this one."""
    return next((each for each in psutil.Process(pid).children() if "trimtab.cli.webhook" in each.cmdline()), None)


def advised(**targets: dict[str, str]) -> Json:
    """A VPA's status, with these targets by container, and no room around them."""
    fields = ("target", "lowerBound", "upperBound")
    each = [{"containerName": name, **dict.fromkeys(fields, target)} for name, target in targets.items()]
    return {"recommendation": {"containerRecommendations": each}}


def pod_of(controller: Json) -> Json:
    """As a stored controller would send it."""
    template, metadata = controller["spec"]["template"], controller["metadata"]
    own = {"generateName": f"{metadata['name']}-", "namespace": metadata["namespace"]}
    own["ownerReferences"] = objects.owned_by(controller)
    return {"apiVersion": "v1", "kind": "Pod", "metadata": template["metadata"] | own, "spec": template["spec"]}


def review_of(pod: Json) -> bytes:
    request = {"uid": "1", "kind": {"kind": "Pod"}, "operation": "CREATE", "namespace": pod["metadata"]["namespace"]}
    review = {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "request": request | {"object": pod}}
    return json.dumps(review).encode()
