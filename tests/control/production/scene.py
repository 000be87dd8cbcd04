"""A cluster with one Cluster API group of 4-CPU nodes, for `trimtab run` to scale while things go wrong."""

import urllib3

from tests.support import objects
from tests.support.real.api import NODES, PODS
from tests.support.real.autoscaler import AUTOSCALER_RIGHTS
from tests.support.waiting import consistently, eventually

LEASE = "/apis/coordination.k8s.io/v1/namespaces/kube-system/leases/cluster-autoscaler"
STATUS = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status"
READS = {"get", "list", "watch"}
# For a process that will be killed or frozen, so that the next need not wait long.
SHORT_LEASE = (
    "--leader-elect-lease-duration=5s",
    "--leader-elect-renew-deadline=4s",
    "--leader-elect-retry-period=250ms",
)


class Scene:
    def __init__(self, plane, kubelets, capi, run_trimtab):
        self.plane, self.api, self.kubelets, self.capi = plane, plane.api, kubelets, capi
        self._run = run_trimtab
        self.workers = capi.add("workers")

    def user(self, name="trimtab"):
        return self.plane.user(name, [*AUTOSCALER_RIGHTS, *self.capi.dialect.rights()])

    def start(self, *flags, kubeconfig=None, env=None):
        usual = ("--cloud-provider=clusterapi", "--leader-elect-retry-period=250ms")
        return self._run(*usual, f"--kubeconfig={kubeconfig or self.user()}", *flags, env=env)

    def demand_two_nodes(self):
        web = self.api.create(objects.deployment("web", 4, cpu="1500m"))
        eventually(lambda: sum("conditions" in pod["status"] for pod in self.api.items(PODS)) == 4, "the scheduler")
        return web

    def strand_a_single_replica(self, **spec):
        """Returns a Deployment and its pod, which has a node to itself and would fit on the other. No more start."""
        self.api.scale(self.workers, 2)
        eventually(lambda: len(self.api.items(NODES)) == 2 and not self.marks())
        self.api.create(objects.deployment("base", 1, cpu="2100m"))
        eventually(lambda: self.kubelets.running("base"))
        app = objects.deployment("app", 1, cpu="500m")
        app = self.api.create(app | {"spec": app["spec"] | spec})
        [pod] = eventually(lambda: self.kubelets.running("app"))
        self.kubelets.start_after = 3600
        return app, pod

    def wait_for_a_surge(self):
        """Returns the replacement, once it has a node."""

        def starting():
            pods = (pod for pod in self.pods("app") if "deletionTimestamp" not in pod["metadata"])
            return [pod for pod in pods if pod["status"]["phase"] == "Pending" and pod["spec"].get("nodeName")]

        return eventually(starting, "a surge", timeout=60)[0]

    def pods(self, app):
        return self.api.items(PODS, labelSelector=f"app={app}")

    def marks(self):
        """The cordons, taints and trimtab's annotations of each node that has any."""
        found = {
            node["metadata"]["name"]: {
                *(["cordon"] if node["spec"].get("unschedulable") else []),
                *(taint["key"] for taint in node["spec"].get("taints", ())),
                *(key for key in node["metadata"].get("annotations", ()) if key.startswith("trimtab.dev/")),
            }
            for node in self.api.items(NODES)
        }
        return {name: marks for name, marks in found.items() if marks}

    def marked(self, mark):
        return [name for name, marks in self.marks().items() if mark in marks]

    def holder(self):
        return (self.api.find(LEASE) or {}).get("spec", {}).get("holderIdentity")

    def writes_by(self, user):
        return [event for event in self.plane.requests_by(user) if event["verb"] not in READS]

    def ends_well(self, *, pods=4, nodes=2, bought=2, other_marks=None):
        """All pods run, nothing was bought twice or killed undrained, and no mark is left. And it stays so."""

        def settled():
            assert len(self.kubelets.running()) == len(self.api.items(PODS)) == pods
            assert len(self.api.items(NODES)) == self.capi.replicas(self.workers) == nodes
            assert self.marks() == (other_marks or {})
            return True

        eventually(settled, timeout=90)
        consistently(settled, seconds=1.5)
        assert len(self.capi.launched) == bought
        assert self.kubelets.killed_undrained == []


def fetch(trimtab, path):
    """The body of a 200 from the process's HTTP server, or None."""
    try:
        response = urllib3.request("GET", f"http://{trimtab.address}{path}", retries=False)
    except urllib3.exceptions.HTTPError:
        return None
    return response.data.decode() if response.status == 200 else None


def metric(trimtab, name):
    """The sum of a metric's samples."""
    lines = (fetch(trimtab, "/metrics") or "").splitlines()
    return sum(float(line.split()[-1]) for line in lines if line.startswith(name))


def wait_for_a_decision(trimtab):
    eventually(lambda: metric(trimtab, "cluster_autoscaler_node_groups_count"), "a decision", timeout=60)
