"""The status ConfigMap and events, on a real API server, with only the rights of Cluster Autoscaler's chart."""

from contextlib import closing
from types import SimpleNamespace

import pytest
import yaml
from msgspec.structs import replace
from structlog.testing import capture_logs

from tests.control.outputs.serving import PLAN, REMOVAL, serving
from tests.support.builders import NOW, pod, pods, snapshot
from tests.support.objects import rule
from tests.support.waiting import consistently, eventually
from trimtab.control import loop_events
from trimtab.control.outputs import event_sink, status
from trimtab.control.outputs.events import Events
from trimtab.kube.api.client import connect
from trimtab.model.cluster.objects import ConfigMap
from trimtab.model.plan import Plan, PoolStatus
from trimtab.model.settings import Settings
from trimtab.planning.expanders import PRIORITY_CONFIG_MAP

STATUS = "/api/v1/namespaces/kube-system/configmaps/cluster-autoscaler-status"
RIGHTS = [
    rule("", "configmaps", "create"),
    rule("", "configmaps", "get update delete") | {"resourceNames": ["cluster-autoscaler-status"]},
    rule("", "events", "create patch"),
]


@pytest.fixture
def api(api_server):
    api_server.reset()
    return api_server.api


@pytest.fixture
def client(api_server):
    with closing(connect(str(api_server.user("outputs", RIGHTS)))) as connected:
        yield connected


def status_in(api):
    return yaml.safe_load(found["data"]["status"]) if (found := api.find(STATUS)) else {}


def events_in(api):
    """In the order in which they were written."""
    events = sorted(api.items("/api/v1/events"), key=lambda event: int(event["metadata"]["resourceVersion"]))
    return [event for event in events if event["source"].get("component") == "cluster-autoscaler"]


def scaled_up(pods=()):
    return loop_events.ScaledUp(
        group="web", old_target=1, new_target=3, max_size=9, reason="PendingPods", pods=tuple(pods)
    )


def test_the_status_is_kept_current_and_deleted_at_the_end(api, client, monkeypatch):
    monkeypatch.setattr(status, "_SHORTEST_GAP", 0)
    with serving() as outputs:
        outputs.lead(client)
        eventually(lambda: status_in(api).get("autoscalerStatus") == "Initializing")
        api.patch(STATUS, {"metadata": {"labels": {"team": "platform"}}})
        outputs.decide()
        gpus, web = eventually(lambda: status_in(api).get("nodeGroups"))
        written = api.get(STATUS)["metadata"]
        assert written["labels"] == {"team": "platform"}
        assert written["annotations"] == {"cluster-autoscaler.kubernetes.io/last-updated": status_in(api)["time"]}
        probed = web["health"]["lastProbeTime"]
        times = {"lastProbeTime": probed, "lastTransitionTime": probed}
        unready = {"total": 1, "resourceUnready": 0}
        registered = {"total": 3, "ready": 2, "notStarted": 0, "suspended": 0, "unready": unready}
        counts = {"registered": registered, "longUnregistered": 0, "unregistered": 0}
        sizes = {"cloudProviderTarget": 3, "minSize": 1, "maxSize": 9}
        assert web == {
            "name": "web",
            "health": {"status": "Healthy", "nodeCounts": counts, **sizes, **times},
            "scaleUp": {"status": "NoActivity", **times},
            "scaleDown": {"status": "CandidatesPresent", "candidates": 1, **times},
        }
        info = {"errorCode": "Stockout", "errorMessage": "sold out"}
        assert gpus["scaleUp"] == {"status": "Backoff", "backoffInfo": info, **times}

        outputs.decide(plan=replace(PLAN, now=NOW + 1))
        unchanged = written["resourceVersion"]
        consistently(lambda: api.get(STATUS)["metadata"]["resourceVersion"] == unchanged, seconds=1)
        outputs.decide(plan=replace(PLAN, now=NOW + 2, healthy=False))
        eventually(lambda: status_in(api)["clusterWide"]["health"]["status"] == "Unhealthy")
        cluster = status_in(api)["clusterWide"]
        assert cluster["health"]["lastTransitionTime"] > cluster["scaleUp"]["lastTransitionTime"] == probed
    assert api.find(STATUS) is None


def test_a_process_that_fails_leaves_the_status_to_the_next_leader(api, client):
    def lead_and_fail():
        with serving() as outputs:
            outputs.lead(client)
            eventually(lambda: api.find(STATUS))
            raise RuntimeError("the lease is lost")

    with pytest.raises(RuntimeError):
        lead_and_fail()
    assert api.find(STATUS)


def test_events_have_cluster_autoscalers_reasons(api, client, monkeypatch):
    monkeypatch.setattr(event_sink, "_GAP", 0)
    expected = {
        ("Pod", "big", "NotTriggerScaleUp", "Normal"),
        ("ConfigMap", "cluster-autoscaler-status", "MaxNodesTotalReached", "Warning"),
        ("Pod", "web-0", "TriggeredScaleUp", "Normal"),
        ("ConfigMap", "cluster-autoscaler-status", "ScaledUpGroup", "Normal"),
        ("ConfigMap", "cluster-autoscaler-status", "ScaleUpTimedOut", "Warning"),
        ("ConfigMap", "cluster-autoscaler-status", "ScaleDownEmpty", "Normal"),
        ("Node", "n3", "ScaleDown", "Normal"),
        ("Node", "n3", "ScaleDownFailed", "Warning"),
        ("Pod", "db-0", "ScaleDown", "Normal"),
        ("Node", "n1", "ClusterAutoscalerCleanup", "Normal"),
    }
    with serving("--write-status-configmap=false --max-nodes-total=3") as outputs:
        outputs.lead(client)
        outputs.decide()
        outputs.tell(
            scaled_up([pod("lost-0", namespace="deleted"), pod("web-0")]),
            loop_events.ScaleUpFailed(group="web", message="late", code="timeout", until=NOW),
            loop_events.RemovalStarted(removal=REMOVAL),
            loop_events.Evicted(pod=pod("db-0")),
            loop_events.RemovalEnded(removal=REMOVAL, error="blocked"),
            loop_events.MarksLifted(node="n1"),
        )
        eventually(lambda: len(events_in(api)) >= len(expected))
        assert api.find(STATUS) is None
    events = events_in(api)
    assert {
        (e["involvedObject"]["kind"], e["involvedObject"]["name"], e["reason"], e["type"]) for e in events
    } == expected
    messages = {event["reason"]: event["message"] for event in events}
    assert messages["TriggeredScaleUp"] == "pod triggered scale-up: [{web 1->3 (max: 9)}]"
    assert messages["NotTriggerScaleUp"] == "pod didn't trigger scale-up: needs 200 CPUs"


@pytest.mark.parametrize(
    ("priorities", "reason", "message"),
    [
        ("10: ['(']", "PriorityConfigMapInvalid", "lists of regular expressions"),
        ("10: [web]", "PriorityConfigMapNotMatchedGroup", "No priority matches gpus"),
        ("10: [spot]", "PriorityConfigMapNoGroupMatched", "No priority matches gpus, web"),
    ],
)
def test_a_scale_up_reports_mistaken_priorities(api, client, priorities, reason, message):
    table = ConfigMap(name=PRIORITY_CONFIG_MAP, namespace="kube-system", data={"priorities": priorities})
    with serving("--write-status-configmap=false --expander=priority") as outputs:
        outputs.lead(client)
        outputs.decide(snapshot([], table))
        outputs.tell(scaled_up())
        (event,) = eventually(lambda: [event for event in events_in(api) if event["reason"].startswith("Priority")])
    assert (event["reason"], event["involvedObject"]["name"]) == (reason, PRIORITY_CONFIG_MAP)
    assert event["message"].endswith(message)


def test_a_repeat_waits_and_is_then_counted(api, client, monkeypatch):
    monkeypatch.setattr(event_sink, "_GAP", 0)

    def counts_after_a_decision():
        outputs.decide()
        return [event["count"] for event in events_in(api)]

    with serving("--write-status-configmap=false") as outputs:
        outputs.lead(client)
        eventually(counts_after_a_decision)
        consistently(lambda: counts_after_a_decision() == [1], seconds=0.5)
        monkeypatch.setattr(event_sink, "_REPEAT_AFTER", 0)
        eventually(lambda: counts_after_a_decision() != [1])
    (event,) = events_in(api)
    assert event["count"] > 1


def test_a_spot_pool_is_reported_when_it_comes_to_be_avoided():
    sent = []
    observer = Events(SimpleNamespace(send=sent.append), event_sink.Subject("ConfigMap", "status"), Settings)
    for avoided in (None, "lost a node", "lost a node", None, "failed a launch"):
        pool = PoolStatus(name="m in a", groups=("web",), share=1, interruption_rate=0, avoided=avoided)
        observer.decided(snapshot(), Plan(now=NOW, spot_pools=(pool,)), 0)
    assert [(each.reason, each.message) for each in sent] == [
        ("SpotPoolAvoided", "The spot pool m in a lost a node"),
        ("SpotPoolAvoided", "The spot pool m in a failed a launch"),
    ]


def test_a_burst_of_pod_events_holds_up_no_other(api, client):
    with serving("--write-status-configmap=false") as outputs:
        outputs.lead(client)
        outputs.tell(scaled_up(pods(2000)))
        eventually(lambda: len(events_in(api)) > 1)
        outputs.tell(loop_events.MarksLifted(node="n1"))
        eventually(lambda: any(event["reason"] == "ClusterAutoscalerCleanup" for event in events_in(api)))
    assert len(events_in(api)) < 200


def test_missing_rights_are_named_once(api, api_server):
    with (
        closing(connect(str(api_server.user("powerless", [])))) as client,
        capture_logs() as logs,
        serving() as outputs,
    ):
        outputs.lead(client)
        outputs.decide()
        eventually(lambda: sum("missing_rule" in record for record in logs) == 2)
        outputs.tell(scaled_up())
        assert outputs.get("/health-check").status == 200
    assert sorted(record["missing_rule"] for record in logs if "missing_rule" in record) == [
        "create and patch on events",
        "create on configmaps in kube-system, and get, update and delete on cluster-autoscaler-status",
    ]
