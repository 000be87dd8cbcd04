"""The cache and the cluster's writes against a real API server, with no right to patch."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager

import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from tests.support import objects
from tests.support.batch import GROUP, definition, request_object
from tests.support.real.api import NODES, PODS
from tests.support.real.autoscaler import AUTOSCALER_RIGHTS
from tests.support.real.relay import Relay
from tests.support.waiting import consistently, eventually
from trimtab.kube.api.client import connect
from trimtab.kube.informers.cache import Cache
from trimtab.kube.live import LiveCluster
from trimtab.model.batches import StatusUpdate
from trimtab.model.cluster.batch import BUFFER_KIND, COSCHEDULING, REQUEST_KIND, VOLCANO, Condition, Status
from trimtab.model.cluster.eviction import Eviction
from trimtab.model.cluster.nodes import Marks, Taint
from trimtab.model.errors import KubeError

UNSCHEDULABLE = {"conditions": [{"type": "PodScheduled", "status": "False", "reason": "Unschedulable"}]}
# A bare API server has none of these, except templates and quotas, which nothing then needs.
NOT_SERVED = {REQUEST_KIND, BUFFER_KIND, "PodGroup", f"PodGroup.{COSCHEDULING}", f"PodGroup.{VOLCANO}"}
NOT_SERVED |= {"DeviceTaintRule", "PodTemplate", "ResourceQuota"}


@pytest.fixture
def api(api_server):
    api_server.reset()
    return api_server.api


@pytest.fixture
def live(api_server, api):
    """`live(user, rights)` gives a synced LiveCluster. With `watching`, its watches use that kubeconfig."""
    with ExitStack() as stack:

        def start(user="trimtab", rights=AUTOSCALER_RIGHTS, watching=None):
            client = stack.enter_context(closing(connect(str(api_server.user(user, rights)))))
            cache = Cache(stack.enter_context(closing(connect(str(watching)))) if watching else client, "kube-system")
            cache.wait_until_synced(patience=30)
            return LiveCluster(client, cache)

        yield start


def tainted(key):
    return lambda marks: replace(marks, taints=(*marks.taints, Taint(key)))


def running_pod(api, name, **template):
    pod = api.create(objects.pod(name, nodeName="n1", **template))
    return api.set_status(pod, {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})


def test_the_view_follows_the_cluster_and_changes_only_when_that_matters(api, live):
    node = api.create(objects.node("n1"))
    for name in ("cluster-autoscaler-priority-expander", "unrelated"):
        api.create(objects.resource("v1", "ConfigMap", name, namespace="kube-system"))
    cluster, changes = live(), []
    cluster.subscribe(lambda: changes.append(1))
    before = cluster.view()
    assert list(before.config_maps) == ["kube-system/cluster-autoscaler-priority-expander"]
    assert (before.unseen_kinds, cluster.stale()) == (NOT_SERVED, None)

    api.patch(node, {"metadata": {"annotations": {"example.com/heartbeat": "1"}}})
    consistently(lambda: cluster.view() is before and not changes, seconds=0.3)

    pod = running_pod(api, "web", cpu="250m")
    daemons = api.create(objects.daemon_set("agent"))
    eventually(lambda: cluster.view().load("n1").requested.get("cpu") == 250 and cluster.view().controllers and changes)
    api.set_status(pod, {"phase": "Succeeded"})
    api.delete(daemons)
    eventually(lambda: not cluster.view().loads and not cluster.view().controllers)
    assert not before.loads


def test_an_edit_leaves_alone_what_it_does_not_mention(api, live):
    theirs = {"key": "theirs", "effect": "NoExecute", "timeAdded": "2026-01-01T00:00:00Z"}
    annotations = {"example.com/owner": "them", "trimtab.dev/old": "1"}
    node = api.create(objects.node("n1", taints=[theirs], annotations=annotations))
    cluster = live()

    edited = cluster.edit_node(
        "n1", lambda old: Marks(True, (*old.taints, Taint("ours", "1")), {"trimtab.dev/new": "2"})
    )

    stored = api.get(node)
    assert stored["spec"] == {
        "unschedulable": True,
        "taints": [theirs, {"key": "ours", "value": "1", "effect": "NoSchedule"}],
    }
    assert stored["metadata"]["annotations"] == {"example.com/owner": "them", "trimtab.dev/new": "2"}
    assert (stored["status"], stored["metadata"]["labels"]) == (node["status"], node["metadata"]["labels"])
    assert cluster.view().nodes["n1"] == edited


def test_an_edit_that_changes_nothing_writes_nothing(api, live, api_server):
    api.create(objects.node("n1"))
    assert live("idle").edit_node("n1", lambda marks: Marks(annotations={})).name == "n1"
    verbs = eventually(lambda: {event["verb"] for event in api_server.requests_by("idle")} - {"list", "watch"})
    assert verbs == {"get"}


def test_no_update_is_lost_among_writers(api, live):
    node = api.create(objects.node("n1"))
    cluster, keys = live(), [f"writer-{number}" for number in range(6)]
    with ThreadPoolExecutor(len(keys)) as pool:
        list(pool.map(lambda key: cluster.edit_node("n1", tainted(key)), keys))
    assert sorted(taint["key"] for taint in api.get(node)["spec"]["taints"]) == keys
    assert sorted(taint.key for taint in cluster.view().nodes["n1"].taints) == keys


def test_a_late_watch_event_does_not_roll_back_our_write(api, live, api_server, tmp_path):
    for name in ("n1", "gone"):
        api.create(objects.node(name))
    with Relay(api_server.kubeconfig, tmp_path) as relay:
        cluster, seen = live(watching=relay.kubeconfig), []
        relay.stall()
        api.patch(f"{NODES}/n1", {"metadata": {"labels": {"step": "before"}}})
        api.delete(f"{NODES}/gone")
        cluster.edit_node("n1", tainted("ours"))
        assert cluster.edit_node("gone", tainted("ours")) is None
        assert {name: node.taints for name, node in cluster.view().nodes.items()} == {"n1": (Taint("ours"),)}

        cluster.subscribe(lambda: seen.append(cluster.view().nodes["n1"].taints))
        api.patch(f"{NODES}/n1", {"metadata": {"labels": {"step": "after"}}})
        relay.mend()
        eventually(lambda: seen and cluster.view().nodes["n1"].labels["step"] == "after")
        assert set(seen) == {(Taint("ours"),)}


def test_evictions(api, live):
    cluster = live()
    for name in ("free", "guarded", "reborn", "gone"):
        running_pod(api, name)
    api.create(objects.disruption_budget("guarded", minAvailable=1))
    pods = {pod.name: pod for pod in cluster.pods_on("n1")}
    api.delete(f"{PODS}/gone")
    api.delete(f"{PODS}/reborn")
    running_pod(api, "reborn")

    assert {name: cluster.evict(pod, 7) for name, pod in pods.items()} == {
        "free": Eviction.STARTED,
        "guarded": Eviction.BLOCKED,
        "reborn": Eviction.GONE,
        "gone": Eviction.GONE,
    }
    graces = {pod["metadata"]["name"]: pod["metadata"].get("deletionGracePeriodSeconds") for pod in api.items(PODS)}
    assert graces == {"free": 7, "guarded": None, "reborn": None}
    assert cluster.pods_on("n2") == []


def test_deleting_a_pod_takes_a_right_of_its_own(api, live):
    stored = running_pod(api, "web")
    limited = live()
    [pod] = limited.pods_on("n1")
    with pytest.raises(KubeError, match=r"resources: \[pods\], verbs: \[delete\]"):
        limited.delete_pod(pod, 0)
    trusted = live("trusted", [*AUTOSCALER_RIGHTS, objects.rule("", "pods", "delete")])
    trusted.delete_pod(replace(pod, uid="an-earlier-pod"), 0)
    assert api.find(stored)
    trusted.delete_pod(pod, 0)
    assert api.find(stored) is None


def test_nominating_costs_one_request_and_never_acts_on_an_outdated_pod(api, live, api_server, tmp_path):
    for name in ("waiting", "relabelled", "bound", "reborn", "gone", "preempting"):
        api.set_status(api.create(objects.pod(name)), UNSCHEDULABLE)
    with Relay(api_server.kubeconfig, tmp_path) as relay:
        cluster = live("steerer", watching=relay.kubeconfig)
        relay.stall()
        api.patch(f"{PODS}/relabelled", {"metadata": {"labels": {"app": "other"}}})
        api.call("POST", f"{PODS}/bound/binding", {"metadata": {"name": "bound"}, "target": {"name": "n2"}})
        api.set_status(f"{PODS}/preempting", {"nominatedNodeName": "n3"})
        api.delete(f"{PODS}/gone")
        api.delete(f"{PODS}/reborn")
        api.create(objects.pod("reborn"))
        for pod in cluster.view().unbound.values():
            cluster.nominate(pod, "n1")
        relay.mend()

    nominated = {pod["metadata"]["name"]: pod["status"].get("nominatedNodeName") for pod in api.items(PODS)}
    assert nominated == {"waiting": "n1", "relabelled": "n1", "bound": None, "reborn": None, "preempting": "n3"}
    assert api.get(f"{PODS}/relabelled")["metadata"]["labels"] == {"app": "other"}
    assert api.get(f"{PODS}/waiting")["metadata"]["managedFields"]
    eventually(
        lambda: [e["verb"] for e in api_server.requests_by("steerer") if "waiting" in e["requestURI"]] == ["update"]
    )


@contextmanager
def installed(api, *kinds):
    definitions = [definition(*each) for each in kinds]
    api.install(*definitions)
    try:
        yield
    finally:
        for each in definitions:
            api.delete(each)
        eventually(lambda: not any(map(api.find, definitions)))


def test_templates_are_watched_once_requests_are_installed_and_a_missing_right_is_then_named(api, live):
    def warnings():
        with capture_logs() as logs:
            live("no-requests", without(GROUP))
        return [entry["kind"] for entry in logs if entry["log_level"] == "warning" and "kind" in entry]

    assert warnings() == []
    cluster = live()
    assert "PodTemplate" in cluster.view().unseen_kinds
    with installed(api, ("ProvisioningRequest", GROUP, "v1")):
        eventually(lambda: cluster.view().unseen_kinds == NOT_SERVED - {REQUEST_KIND, "PodTemplate"})
        assert "PodTemplate" not in live().view().unseen_kinds
        assert warnings() == [REQUEST_KIND]


def test_pod_groups_of_one_name_in_two_systems_are_kept_apart_and_a_stale_plan_writes_no_status(api, live):
    versions = {COSCHEDULING: "v1alpha1", VOLCANO: "v1beta1"}
    kinds = [("PodGroup", *each) for each in versions.items()] + [("ProvisioningRequest", GROUP, "v1")]
    with installed(api, *kinds):
        for size, (group, version) in enumerate(versions.items(), 2):
            api.create(
                objects.resource(f"{group}/{version}", "PodGroup", "g", {"minMember": size}, namespace="default")
            )
        stored = api.create(request_object("job", {"worker": 1}))
        cluster = live()
        eventually(lambda: sorted(each.minimum for each in cluster.view().pod_groups.values()) == [2, 3])
        seen = eventually(lambda: cluster.view().provisioning_requests.get("default/job"))
        for holds in (True, False):
            cluster.set_status(StatusUpdate(seen, Status(conditions=(Condition("Provisioned", holds, "Test"),))))
        assert [each["status"] for each in api.get(stored)["status"]["conditions"]] == ["True"]


def test_an_unreadable_pod_stops_no_watch_and_keeps_its_node(api, live):
    running_pod(api, "listed", memory="1e200")
    cluster = live()
    running_pod(api, "watched", memory="1e200")
    running_pod(api, "plain")
    eventually(lambda: len(cluster.view().load("n1").pods) == 3)
    for pods in (cluster.view().load("n1").pods, cluster.pods_on("n1")):
        assert {pod.name for pod in pods if "cannot be read" in (pod.shape.unmodelled or "")} == {"listed", "watched"}
    assert cluster.stale() is None


def test_an_unreadable_node_stops_removals_for_as_long_as_it_lasts(api, live):
    cluster = live()
    node = api.create(objects.node("odd", memory="1e200"))
    assert "Node odd cannot be read" in eventually(cluster.stale)
    api.delete(node)
    eventually(lambda: cluster.stale() is None)


def without(group):
    return [rule for rule in AUTOSCALER_RIGHTS if rule["apiGroups"] != [group]]


def test_an_optional_kind_that_is_forbidden_is_named_once_and_unseen(live):
    with capture_logs() as logs:
        cluster = live("no-jobs", without("batch"))
    assert [entry["reason"] for entry in logs if entry["log_level"] != "debug"] == [
        'reading jobs is forbidden; add the RBAC rule {apiGroups: ["batch"], resources: [jobs], verbs: [list, watch]}'
    ]
    assert (cluster.view().unseen_kinds, cluster.stale()) == ({"Job", *NOT_SERVED}, None)


def test_forbidden_budgets_stop_removals_until_the_right_is_granted(api_server, live):
    cluster = live("no-budgets", without("policy"))
    assert "resources: [poddisruptionbudgets]" in cluster.stale()
    api_server.grant("no-budgets", [objects.rule("policy", "*", "list watch")])
    eventually(lambda: cluster.stale() is None and cluster.view().unseen_kinds == NOT_SERVED)


@pytest.mark.parametrize("forbidden", ["persistentvolumeclaims", "persistentvolumes"])
def test_nothing_is_removed_while_volumes_are_out_of_sight(live, forbidden):
    others = " ".join({"persistentvolumeclaims", "persistentvolumes", "pods", "nodes"} - {forbidden})
    cluster = live(f"no-{forbidden}", [*without(""), objects.rule("", others, "list watch")])
    assert f"resources: [{forbidden}]" in cluster.stale()


def test_nothing_starts_without_pods(live):
    with pytest.raises(KubeError, match=r"resources: \[pods\]"):
        live("no-core", without(""))
