"""The real `trimtab run`, told of an interruption by aws-node-termination-handler's taint on a Cluster API node."""

import urllib3

from tests.support import objects
from tests.support.cluster_api.controllers import ClusterApi
from tests.support.real.api import NODES
from tests.support.real.autoscaler import AUTOSCALER_RIGHTS
from tests.support.waiting import eventually

SLOWLY = {"timeout": 60}
TAINT = {"key": "aws-node-termination-handler/spot-itn", "value": "event-1", "effect": "NoSchedule"}


def test_a_tainted_node_is_replaced_in_another_group_before_its_last_replica_stops(
    control_plane, kubelets, run_trimtab
):
    api = control_plane.api
    with ClusterApi(api, kubelets) as capi:
        spot, other = capi.add("spot", 1), capi.add("other")
        api.create(objects.deployment("solo", 1, cpu="1"))
        eventually(lambda: kubelets.running("solo"), "the pod to run", **SLOWLY)
        kubeconfig = control_plane.user("interrupted", [*AUTOSCALER_RIGHTS, *capi.dialect.rights()])
        trimtab = run_trimtab("--cloud-provider=clusterapi", f"--kubeconfig={kubeconfig}", "--v=5")
        (doomed,) = capi.launched
        eventually(lambda: trimtab.events("Decided"), "trimtab to see the node without the taint", **SLOWLY)

        api.patch(f"{NODES}/{doomed}", {"spec": {"taints": [TAINT]}})
        served = []

        def is_gone():
            served.append(bool(kubelets.running("solo")))
            return doomed in kubelets.terminated

        eventually(is_gone, "the node to be given back", **SLOWLY)
        assert all(served)
        assert (capi.replicas(spot), capi.replicas(other), len(capi.launched)) == (0, 1, 2)
        assert kubelets.killed_undrained == []
        metrics = urllib3.request("GET", f"http://{trimtab.address}/metrics").data.decode()
        assert 'trimtab_notices_total{kind="interruption"} 1.0' in metrics
        eventually(lambda: api.items("/api/v1/events", fieldSelector="reason=InterruptionNotice"), "the event")
