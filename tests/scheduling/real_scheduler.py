"""Asks an unmodified kube-scheduler which nodes pass its filters for a pod.

The scheduler shows an extender exactly those nodes. This extender notes them and rejects them all, so that nothing is
ever bound, and every pod is judged as it is, against the same cluster.
"""

import json
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.scheduling.dice import NAMESPACES
from tests.support.objects import owned_by, resource
from tests.support.real.api import ALL_PODS, NODES, collection_path
from tests.support.real.control_plane import ControlPlane
from tests.support.waiting import eventually

# These would refuse or rewrite what the trials state outright: priorities, overheads, taints and finalizers.
_ADMISSION_OFF = "ServiceAccount,TaintNodesByCondition,Priority,RuntimeClass,StorageObjectInUseProtection"
_NAMESPACES = "/api/v1/namespaces"


@dataclass
class Judgement:
    # All objects as the API server stored them, by kind. The newcomers are not among them.
    stored: dict
    newcomers: list
    # By newcomer's name.
    passing: dict
    messages: dict


class RealScheduler:
    def __init__(self, api, passing, workers):
        self._api, self._passing, self._workers = api, passing, workers

    def allow_admin_access(self, namespace):
        labels = {"resource.kubernetes.io/admin-access": "true"}
        self._api.patch(f"{_NAMESPACES}/{namespace}", {"metadata": {"labels": labels}})

    def judge(self, trial, *, settle):
        """`settle` is the time that the scheduler's caches get to catch up, which nothing outside it can observe."""
        gate = {"schedulingGates": [{"name": "example.com/not-yet"}]}
        objects = trial.objects + [pod | {"spec": pod["spec"] | gate} for pod in trial.newcomers]
        pods = self._each(self._create, [obj for obj in objects if obj["kind"] == "Pod"])
        owners = {pod["metadata"]["name"]: pod for pod in pods}
        self._each(self._create, [_with_owner(obj, owners) for obj in objects if obj["kind"] != "Pod"])
        time.sleep(settle)
        self._each(lambda pod: self._api.patch(pod, {"spec": {"schedulingGates": None}}), trial.newcomers)

        names = {pod["metadata"]["name"] for pod in trial.newcomers}
        pods = eventually(lambda: self._pods_once_tried(names), "the scheduler to try every pod", timeout=120)
        newcomers = [pod for pod in pods if pod["metadata"]["name"] in names]
        collections = sorted({collection_path(obj) for obj in objects}, key=lambda path: path == NODES)
        stored = {}
        for listing in self._each(self._api.items, [_NAMESPACES, *collections]):
            for obj in listing:
                obj["metadata"].pop("managedFields", None)
                if not (obj["kind"] == "Pod" and obj["metadata"]["name"] in names):
                    stored.setdefault(obj["kind"], []).append(obj)
        passing = {pod["metadata"]["name"]: self._passing.pop(pod["metadata"]["uid"], set()) for pod in newcomers}

        lingering = [obj for obj in objects if "finalizers" in obj["metadata"]]
        self._each(lambda obj: self._api.patch(obj, {"metadata": {"finalizers": None}}), lingering)
        self._each(self._api.delete, collections)
        return Judgement(stored, newcomers, passing, {pod["metadata"]["name"]: _failure(pod) for pod in newcomers})

    def _each(self, call, items):
        return list(self._workers.map(call, items))

    def _create(self, obj):
        created = self._api.create(obj)
        if "status" in obj and obj["kind"] != "Node":
            self._api.set_status(obj, obj["status"])
        if "finalizers" in obj["metadata"]:
            self._api.delete(obj)
        return created

    def _pods_once_tried(self, names):
        pods = self._api.items(ALL_PODS)
        return all(_failure(pod) for pod in pods if pod["metadata"]["name"] in names) and pods


@contextmanager
def real_scheduler(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), _Extender) as extender, ThreadPoolExecutor(4) as workers:
        extender.passing = {}
        threading.Thread(target=extender.serve_forever, daemon=True).start()
        config = folder / "scheduler.json"
        flags = {"kube-scheduler": {"config": config}, "kube-apiserver": {"disable-admission-plugins": _ADMISSION_OFF}}
        plane = ControlPlane(folder, controllers=(), flags=flags)
        config.write_text(json.dumps(_configuration(plane.kubeconfig, extender.server_port)))
        try:
            with plane:
                for name, labels in NAMESPACES.items():
                    plane.api.create(resource("v1", "Namespace", name, labels=labels))
                yield RealScheduler(plane.api, extender.passing, workers)
        finally:
            extender.shutdown()


def _configuration(kubeconfig, port):
    return {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(kubeconfig), "qps": 500, "burst": 500},
        "leaderElection": {"leaderElect": False},
        # Preemption would change the cluster between one pod and the next.
        "profiles": [{"plugins": {"postFilter": {"disabled": [{"name": "*"}]}}}],
        "extenders": [{"urlPrefix": f"http://127.0.0.1:{port}", "filterVerb": "filter", "nodeCacheCapable": True}],
    }


def _with_owner(obj, pods):
    owners = obj["metadata"].get("ownerReferences")
    return (
        obj | {"metadata": obj["metadata"] | {"ownerReferences": owned_by(pods[owners[0]["name"]])}} if owners else obj
    )


def _failure(pod):
    conditions = pod["status"].get("conditions", ())
    return next((c["message"] for c in conditions if c.get("reason") in ("Unschedulable", "SchedulerError")), None)


class _Extender(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.passing[asked["Pod"]["metadata"]["uid"]] = set(asked["NodeNames"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"NodeNames": []}')

    def log_message(self, *_):
        pass
