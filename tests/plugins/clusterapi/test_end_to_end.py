"""The real `trimtab run` on a real control plane, with stand-ins for Cluster API's controllers and the kubelets."""

import signal
from functools import partial

from tests.plugins.clusterapi.sources import CloudyClusterApi, making_rights
from tests.support import objects
from tests.support.cluster_api.controllers import ClusterApi
from tests.support.cluster_api.objects import Dialect
from tests.support.real.api import NODES
from tests.support.real.autoscaler import AUTOSCALER_RIGHTS
from tests.support.real.kubelets import Kubelets
from tests.support.real.provisioning import make_and_wind_down
from tests.support.waiting import consistently, eventually

SLOWLY = {"timeout": 90}


def leftovers(api):
    """The nodes that are cordoned, or that have a taint that keeps pods off."""
    return [
        node["metadata"]["name"]
        for node in api.items(NODES)
        if node["spec"].get("unschedulable") or any(t["effect"] == "NoSchedule" for t in node["spec"].get("taints", ()))
    ]


def test_grows_and_shrinks_under_a_custom_api_group(control_plane, kubelets, run_trimtab):
    api, dialect = control_plane.api, Dialect("machines.example.com", "v1beta1")
    with ClusterApi(api, kubelets, dialect) as capi:
        capi.reports_generations = True
        api.create(dialect.template("workers", status={"capacity": {"cpu": "4", "memory": "16Gi"}}))
        workers = capi.add("workers", capacity={})
        patient = {f"{dialect.group}/autoscaling-options-scaledownunneededtime": "1h"}
        spare = capi.add("spare", 1, kind="MachineSet", capacity={"cpu": "500m", "memory": "1Gi"}, annotations=patient)
        api.create(objects.daemon_set("agent", cpu="50m"))
        web = api.create(objects.deployment("web", 12, cpu="900m"))
        kubeconfig = control_plane.user("custom", [*AUTOSCALER_RIGHTS, *dialect.rights()])

        run_trimtab("--cloud-provider=clusterapi", f"--kubeconfig={kubeconfig}", env={"CAPI_GROUP": dialect.group})
        eventually(lambda: len(kubelets.running("web")) == 12, "every pod to run", **SLOWLY)
        assert capi.replicas(workers) == 3

        # One pod is left on each node, so that shrinking has to drain.
        survivors = {pod["spec"]["nodeName"]: pod for pod in kubelets.running("web")}
        for pod in survivors.values():
            api.patch(pod, {"metadata": {"annotations": {"controller.kubernetes.io/pod-deletion-cost": "1"}}})
        api.scale(web, 3)
        eventually(lambda: len(capi.machines(workers)) == 2 and len(kubelets.running("web")) == 3, "a shrink", **SLOWLY)

        api.scale(web, 0)
        eventually(lambda: not capi.machines(workers), "the last node to go", **SLOWLY)
        assert (capi.replicas(workers), capi.replicas(spare), len(capi.launched)) == (0, 1, 4)
        assert kubelets.killed_undrained == []
        assert leftovers(api) == []
        requests = control_plane.requests_by("custom")
        assert any(request.get("objectRef", {}).get("subresource") == "eviction" for request in requests)
        assert [request["requestURI"] for request in requests if request["responseStatus"]["code"] == 403] == []


def test_grows_and_shrinks_from_a_management_cluster_and_survives_a_kill_after_the_mark(
    api_server, control_plane, kubelets, run_trimtab
):
    api = control_plane.api
    with ClusterApi(api_server.api, kubelets) as capi:
        workers = capi.add("workers", 1, cluster="shop")
        bystander = capi.add("bystander", cluster="other")
        api.create(objects.deployment("db", 1, cpu="3"))
        eventually(lambda: kubelets.running("db"), "the first pod to run", **SLOWLY)
        flags = (
            "--cloud-provider=clusterapi",
            f"--kubeconfig={control_plane.user('workload', AUTOSCALER_RIGHTS)}",
            f"--cloud-config={api_server.user('management', capi.dialect.rights())}",
            "--node-group-auto-discovery=clusterapi:namespace=default,clusterName=shop",
            "--leader-elect=false",
        )

        first = run_trimtab(*flags)
        web = api.create(objects.deployment("web", 2, cpu="3"))
        eventually(lambda: len(kubelets.running()) == 3, "every pod to run", **SLOWLY)
        busy, *_ = capi.wait_for(workers, 3)

        api.scale(web, 0)
        eventually(lambda: capi.marked(workers), "a mark", every=0.01, **SLOWLY)
        first.signal(signal.SIGKILL)
        run_trimtab(*flags)

        eventually(lambda: len(capi.machines(workers)) == 1, "the empty nodes to go", **SLOWLY)
        consistently(lambda: capi.replicas(workers) == 1, "one replica is left")
        assert (capi.wait_for(workers, 1), capi.marked(workers)) == ([busy], [])
        assert (len(capi.launched), capi.replicas(bystander)) == (3, 0)
        assert kubelets.killed_undrained == []
        assert leftovers(api) == []


def test_machines_that_have_joined_another_cluster_are_not_taken_for_failed_launches(
    api_server, control_plane, kubelets, run_trimtab
):
    with Kubelets(api_server.api) as elsewhere, ClusterApi(api_server.api, elsewhere) as capi:
        joined = capi.add("joined", 2, cluster="other")
        # A Machine of this cluster that never comes shows when the deadline has passed.
        capi.launch_after = 3600
        stuck = capi.add("stuck", cluster="other")
        api_server.api.scale(stuck, 1)
        ours = capi.add("ours", cluster="shop")
        control_plane.api.create(objects.deployment("web", 1, cpu="3"))

        run_trimtab(
            "--cloud-provider=clusterapi",
            f"--kubeconfig={control_plane.user('workload', AUTOSCALER_RIGHTS)}",
            f"--cloud-config={api_server.user('management', capi.dialect.rights())}",
            "--cluster-name=shop",
            "--max-node-provision-time=2s",
        )

        eventually(lambda: capi.replicas(ours) == 1, "a launch", every=0.05, **SLOWLY)
        eventually(lambda: capi.replicas(ours) == 0, "our stuck Machine to be given up", **SLOWLY)
        consistently(lambda: (capi.replicas(joined), capi.replicas(stuck)) == (2, 1), "the other keeps its Machines")


def test_with_no_flags_only_this_clusters_group_grows_though_every_group_is_empty(
    api_server, control_plane, kubelets, run_trimtab
):
    with ClusterApi(api_server.api, kubelets) as capi:
        theirs = capi.add("cheap", cluster="other", annotations={"trimtab.dev/hourly-price": "0.01"})
        ours = capi.add("dear", cluster="shop", annotations={"trimtab.dev/hourly-price": "1"})
        annotations = {"cluster.x-k8s.io/cluster-name": "shop", "cluster.x-k8s.io/cluster-namespace": "default"}
        kubelets.boot(objects.node("control-plane", cpu="1", annotations=annotations))
        eventually(lambda: control_plane.api.items(NODES), "the control plane's node")
        control_plane.api.create(objects.deployment("web", 1, cpu="3"))

        run_trimtab(
            "--cloud-provider=clusterapi",
            f"--kubeconfig={control_plane.user('workload', AUTOSCALER_RIGHTS)}",
            f"--cloud-config={api_server.user('management', capi.dialect.rights())}",
        )

        eventually(lambda: kubelets.running("web"), "the pod to run", **SLOWLY)
        assert (capi.replicas(ours), capi.replicas(theirs)) == (1, 0)


def test_a_group_is_made_and_wound_down(control_plane, kubelets, run_trimtab, tmp_path):
    with CloudyClusterApi(control_plane.api, kubelets) as capi:
        web = capi.source()
        kubeconfig = control_plane.user("maker", [*AUTOSCALER_RIGHTS, *making_rights(capi.dialect)])
        start = partial(run_trimtab, "--cloud-provider=clusterapi", f"--kubeconfig={kubeconfig}")
        make_and_wind_down(control_plane.api, kubelets, start, tmp_path, "c6i.2xlarge", lambda: any(capi.made()))
        assert capi.machine_of(capi.api.get(web)) == {"instanceType": "m6i.large"}
