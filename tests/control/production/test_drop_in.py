"""`trimtab run` in Cluster Autoscaler's place, and beside it."""

import json

from tests.control.production.scene import LEASE, STATUS, fetch, metric, wait_for_a_decision
from tests.support import objects
from tests.support.objects import rule
from tests.support.real.api import NODES
from tests.support.waiting import consistently, eventually
from trimtab.cli.main import main

READ = "get list watch"
# What Cluster Autoscaler's chart grants, less the kinds that trimtab never reads.
CHART_CLUSTER_ROLE = [
    rule("", "nodes pods namespaces replicationcontrollers persistentvolumes persistentvolumeclaims configmaps", READ),
    rule("batch", "jobs", READ),
    rule("apps", "daemonsets deployments replicasets statefulsets", READ),
    rule("storage.k8s.io", "storageclasses csinodes csidrivers csistoragecapacities volumeattachments", READ),
    rule("policy", "poddisruptionbudgets", "list watch"),
    rule("", "nodes pods/status", "update"),
    rule("", "pods/eviction", "create"),
    rule("", "events", "create patch"),
    rule("coordination.k8s.io", "leases", "create"),
    rule("coordination.k8s.io", "leases", "get update") | {"resourceNames": ["cluster-autoscaler"]},
]
CHART_ROLE = [
    rule("", "configmaps", "create"),
    rule("", "configmaps", "get update delete") | {"resourceNames": ["cluster-autoscaler-status"]},
]


def chart_user(scene, name):
    scene.plane.grant(name, CHART_ROLE, "kube-system")
    return scene.plane.user(name, [*CHART_CLUSTER_ROLE, *scene.capi.dialect.rights()])


def test_it_grows_steers_and_drains_within_the_role_of_cluster_autoscaler_s_chart(scene):
    web = scene.demand_two_nodes()
    scene.kubelets.ready_after = 1
    kubeconfig = chart_user(scene, "chart")
    trimtab = scene.start("--v=9", kubeconfig=kubeconfig)
    scene.ends_well()
    assert scene.api.find(STATUS)

    # One small pod fits on each node, so shrinking takes an eviction.
    for small in objects.movable_pair(cpu="700m"):
        scene.api.create(small)
    eventually(lambda: scene.kubelets.running("left") and scene.kubelets.running("right"))
    scene.api.scale(web, 0)
    scene.ends_well(pods=2, nodes=1)

    assert trimtab.terminate() == 0
    assert (scene.holder(), scene.api.find(STATUS)) == ("", None)
    requests = scene.plane.requests_by("chart")
    # That role may not look for autoscalers in other namespaces, which is tried once and then done without.
    refused = [(e["verb"], e["objectRef"]["resource"]) for e in requests if e["responseStatus"]["code"] == 403]
    # Nor may it read what admission adds to DaemonSets, which is asked for again in case the role changes.
    admission = {("list", "limitranges"), ("list", "runtimeclasses")}
    # The same goes for DRA's objects.
    dra = ("deviceclasses", "devicetaintrules", "resourceslices", "resourceclaims", "resourceclaimtemplates")
    admission |= {("list", each) for each in dra}
    # And for requests, buffers and gangs.
    batch = ("provisioningrequests", "capacitybuffers", "podgroups")
    admission |= {("list", each) for each in batch}
    assert [each for each in refused if each not in admission] == [("list", "leases")]
    assert len(trimtab.events("go unseen")) == 1
    assert {"status", "eviction", "scale"} <= {
        event["objectRef"].get("subresource") for event in scene.writes_by("chart")
    }
    assert "eyJ" in kubeconfig.read_text()
    assert "eyJ" not in trimtab.log()


def test_a_dry_run_beside_a_leader_reports_and_writes_nothing(scene):
    scene.api.create(
        objects.resource(
            "coordination.k8s.io/v1",
            "Lease",
            "cluster-autoscaler",
            {"holderIdentity": "the-incumbent", "leaseDurationSeconds": 600},
            namespace="kube-system",
        )
    )
    small = scene.capi.add("small", 2, bounds=(0, 2), capacity={"cpu": "1", "memory": "4Gi"})
    leftover = {"spec": {"taints": [{"key": "ToBeDeletedByClusterAutoscaler", "value": "1", "effect": "NoSchedule"}]}}
    eventually(lambda: not scene.marks())
    scene.api.patch(f"{NODES}/{scene.capi.wait_for(small, 2)[0]}", leftover)
    web = scene.demand_two_nodes()

    # It has every right, so only its own restraint keeps it from writing.
    trimtab = scene.start("--dry-run", kubeconfig=scene.user("shadow"))
    eventually(lambda: metric(trimtab, "trimtab_planned_additions") == 2)
    scene.api.scale(web, 0)
    eventually(lambda: metric(trimtab, "trimtab_planned_removals"))
    assert trimtab.terminate() == 0
    assert scene.plane.requests_by("shadow")
    assert scene.writes_by("shadow") == []
    assert "not sent" not in trimtab.log(), "the loop tried a write, which only the client stopped"


def test_a_standby_answers_its_probe_and_takes_over_when_the_leader_stops(scene):
    leader = scene.start("--leader-elect-lease-duration=10m")
    first = eventually(scene.holder)
    standby, spare = scene.start(kubeconfig=scene.user("standby")), scene.start()
    eventually(lambda: standby.events("Standing by") and spare.events("Standing by"))
    assert fetch(standby, "/health-check") == "OK"
    assert spare.terminate() == 0
    assert (scene.holder(), scene.writes_by("standby")) == (first, [])

    assert leader.terminate() == 0
    scene.demand_two_nodes()
    scene.ends_well()


def test_without_the_right_to_read_budgets_it_grows_but_removes_nothing(scene):
    rights = [each for each in CHART_CLUSTER_ROLE if each["apiGroups"] != ["policy"]]
    kubeconfig = scene.plane.user("no-budgets", [*rights, *scene.capi.dialect.rights()])
    web = scene.demand_two_nodes()
    trimtab = scene.start("--leader-elect=false", "--write-status-configmap=false", kubeconfig=kubeconfig)
    scene.ends_well()
    scene.api.scale(web, 0)
    eventually(lambda: not scene.kubelets.running())
    eventually(lambda: metric(trimtab, 'trimtab_kept_nodes{blocker="Stopped"}') == 2, "both nodes to be kept")
    consistently(lambda: scene.capi.replicas(scene.workers) == 2, seconds=1.5)
    assert trimtab.events("resources: [poddisruptionbudgets]")
    assert not scene.holder()


def test_what_cluster_autoscaler_left_on_its_nodes_is_lifted(scene):
    def taint(key, effect):
        return {"key": key, "value": "1", "effect": effect}

    scene.api.scale(scene.workers, 2)
    draining, candidate = scene.capi.wait_for(scene.workers, 2)
    scene.api.create(objects.deployment("web", 2, cpu="3"))
    eventually(lambda: len(scene.kubelets.running()) == 2 and not scene.marks())
    hard = taint("ToBeDeletedByClusterAutoscaler", "NoSchedule")
    soft = taint("DeletionCandidateOfClusterAutoscaler", "PreferNoSchedule")
    others = taint("example.com/repair", "NoSchedule")
    scene.api.patch(f"{NODES}/{draining}", {"spec": {"unschedulable": True, "taints": [hard, soft, others]}})
    scene.api.patch(f"{NODES}/{candidate}", {"spec": {"taints": [soft]}})
    scene.start()
    scene.ends_well(pods=2, other_marks={draining: {others["key"]}})
    [event] = eventually(lambda: scene.api.items("/api/v1/events", fieldSelector="reason=ClusterAutoscalerCleanup"))
    assert event["involvedObject"]["name"] == draining


def test_the_pause_switch_stops_removals(scene):
    trimtab = scene.start()
    wait_for_a_decision(trimtab)
    scene.api.patch(LEASE, {"metadata": {"annotations": {"trimtab.dev/paused": "true"}}})
    eventually(lambda: metric(trimtab, "trimtab_removals_stopped"))
    scene.api.scale(scene.workers, 2)
    eventually(lambda: metric(trimtab, 'trimtab_kept_nodes{blocker="Stopped"}') == 2, "the switch to keep both nodes")
    consistently(lambda: scene.capi.replicas(scene.workers) == 2, seconds=1.5)
    scene.api.patch(LEASE, {"metadata": {"annotations": {"trimtab.dev/paused": None}}})
    scene.ends_well(pods=0, nodes=0)


def test_a_missing_right_that_it_cannot_do_without_ends_it_with_one_message(scene):
    trimtab = scene.start(kubeconfig=scene.plane.user("blind", scene.capi.dialect.rights()))
    assert trimtab.wait() == 1
    assert "resources: [pods], verbs: [list, watch]" in trimtab.log(last=1)
    assert "Traceback" not in trimtab.log()
    assert scene.holder() is None


def test_plan_asks_the_provider_and_writes_nothing(scene, capsys):
    scene.demand_two_nodes()
    assert main(["plan", "-o", "json", "--cloud-provider=clusterapi", f"--kubeconfig={scene.user('planner')}"]) == 0
    assert [node["group"] for node in json.loads(capsys.readouterr().out)["add"]] == [
        "MachineDeployment/default/workers"
    ] * 2
    assert scene.writes_by("planner") == []


def test_plan_warns_when_discovery_matches_nothing(scene, capsys):
    flags = "--cloud-provider=clusterapi", "--node-group-auto-discovery=clusterapi:namespace=elsewhere"
    assert main(["plan", *flags, f"--kubeconfig={scene.user('planner')}"]) == 0
    assert "found no node groups" in capsys.readouterr().err
