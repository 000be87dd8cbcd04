"""What right-sizing asks of a real API server, one request at a time."""

import json
import subprocess
import sys
from types import SimpleNamespace

import pytest
import yaml

from tests.support import objects, rightsizing
from tests.support.sized import DAY, NOW, WEB, pod, sample, vpa
from tests.support.waiting import eventually
from trimtab.kube.api.client import connect
from trimtab.kube.api.resources import API_RESOURCES
from trimtab.kube.informers.cache import Cache
from trimtab.model.errors import KubeError
from trimtab.rightsizing.advice.recommender import recommend
from trimtab.rightsizing.controllers.applying import lowering_limits_needs_restart
from trimtab.rightsizing.controllers.settings import RightsizingSettings
from trimtab.rightsizing.controllers.status import status_patch, with_status
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Ref
from trimtab.rightsizing.sources.access import Complaints, hpa_version
from trimtab.rightsizing.sources.checkpoints import CHECKPOINTS, Checkpoints
from trimtab.rightsizing.sources.decode.pod import decode_pod
from trimtab.rightsizing.sources.decode.vpa import decode_vpa
from trimtab.rightsizing.sources.kinds import DECODERS
from trimtab.rightsizing.sources.owners import Controllers
from trimtab.rightsizing.usage.checkpoint import save
from trimtab.rightsizing.usage.history import UsageHistory
from trimtab.rightsizing.usage.strategies import cost


@pytest.fixture
def client_of():
    clients = []
    yield lambda kubeconfig: clients.append(connect(str(kubeconfig))) or clients[-1]
    for client in clients:
        client.close()


def test_statuses_and_checkpoints_pass_through_vpas_own_definitions_unchanged(shared, api_server, client_of):
    definitions = yaml.safe_load_all((shared / "data/crds/vpa/vpa-v1-crd-gen.yaml").read_text())
    api_server.api.install(*filter(None, definitions))
    api_server.api.create(rightsizing.vpa("web"))
    client, path = client_of(api_server.kubeconfig), f"/apis/{rightsizing.VPA_API}/namespaces/default"
    history = UsageHistory()
    checkpoints = Checkpoints(client, history)
    # By the second save, the first sample's bucket has decayed to nothing, and must not linger.
    for now, cpu in ((NOW, 8), (NOW + 30 * DAY, 1)):
        history.record([sample(now, cpu=cpu)])
        checkpoints.save(vpa(), "main", now)
        assert client.get(CHECKPOINTS.path("default", "web-main"))["status"] == save(history, 0, now).status

    def change():
        stored = decode_vpa(client.read(f"{path}/verticalpodautoscalers/web"))
        return with_status(
            next(recommend([stored], history, WorkloadIndex([pod()]), lambda _: (), cost, NOW)), None, NOW
        )

    client.write("PATCH", f"{path}/verticalpodautoscalers/web/status", status_patch(change()))
    assert change() is None


def stored(status):
    spec = {"vpaObjectName": "web", "containerName": "main"}
    return {"metadata": {"namespace": "default", "name": "web-main"}, "spec": spec, "status": status}


UNREADABLE = {"a later version": {"version": "v4"}, "damaged": {"version": "v3", "totalSamplesCount": -1}}


@pytest.mark.parametrize("status", UNREADABLE.values(), ids=UNREADABLE)
def test_an_unreadable_checkpoint_is_spared_until_it_is_deleted(status):
    history, listed = UsageHistory(), [json.dumps(stored(status)).encode()]
    checkpoints = Checkpoints(SimpleNamespace(items=lambda _: listed), history)

    def due_after_listing(now):
        checkpoints.load([vpa()], {"default/web"}, now)
        history.record([sample(now)])
        return checkpoints.due([vpa()], now)

    assert [due_after_listing(NOW + day * DAY) for day in range(3)] == [[], [], []]
    listed.clear()
    assert due_after_listing(NOW + 3 * DAY) == [(vpa(), "main")]
    listed.append(json.dumps(stored({"version": "v4"})).encode())
    assert due_after_listing(NOW + 4 * DAY) == []


def test_a_custom_controller_is_there_or_gone_or_unknown(api_server, client_of):
    scale = {"specReplicasPath": ".spec.replicas", "statusReplicasPath": ".status.replicas"}
    api_server.api.install(rightsizing.definition("example.com", "Rollout", subresources={"scale": scale}))
    api_server.api.create(objects.resource("example.com/v1", "Rollout", "here", {"replicas": 0}, namespace="default"))
    refs = [Ref("default", "Rollout.example.com", name) for name in ("here", "gone")]
    vpas = [vpa(target=ref, target_api_version="example.com/v1") for ref in refs]

    def exist(*rules):
        client = client_of(api_server.someone_with(rules))
        return list(map(Controllers(client, WorkloadIndex([]), vpas, Complaints()).exists, [*refs, WEB]))

    assert exist(objects.rule("*", "*/scale", "get")) == [True, False, False]
    assert exist() == [None, None, False]


@pytest.mark.parametrize(("minor", "expected"), [("33", True), ("33+", True), ("34", False)])
def test_which_servers_lower_a_memory_limit_only_with_a_restart(minor, expected):
    assert lowering_limits_needs_restart(SimpleNamespace(get=lambda _: {"major": "1", "minor": minor})) == expected


def test_hpas_are_v2_or_else_v2beta2():
    def chosen(*served):
        discovery = {"versions": [{"groupVersion": f"autoscaling/{version}"} for version in served]}
        return hpa_version(SimpleNamespace(get=lambda _: discovery))

    assert chosen("v1", "v2beta2", "v2") == "autoscaling/v2"
    assert chosen("v1", "v2beta1", "v2beta2") == "autoscaling/v2beta2"
    with pytest.raises(KubeError, match="neither"):
        chosen("v1")


def test_right_sizing_shares_the_watches_of_node_scaling_and_cannot_break_them(api_server, client_of, monkeypatch):
    def decode(raw):
        return 1 / 0 if b'"odd"' in bytes(raw) else decode_pod(raw)

    monkeypatch.setitem(DECODERS, "Pod", decode)
    api = api_server.api
    api.set_status(api.create(objects.pod("done")), {"phase": "Failed"})
    client = client_of(api_server.user("sharing", [objects.rule("*", "*", "list watch")]))
    cache = Cache(client, "kube-system", RightsizingSettings(recommender=True).decoders())
    cache.wait_until_synced(patience=30)
    pods = cache.collection(API_RESOURCES["Pod"])
    for name in ("odd", "later"):
        api.create(objects.pod(name))
    eventually(lambda: [each.name for each in pods.items()] == ["done", "later"])
    assert (set(cache.view().unbound), cache.stale()) == ({"default/odd", "default/later"}, None)

    def requests_for_pods():
        asked = (e for e in api_server.requests_by("sharing") if e.get("objectRef", {}).get("resource") == "pods")
        return {e["auditID"]: e["verb"] for e in asked}.values()

    assert list(eventually(requests_for_pods)).count("list") == 1


def test_with_right_sizing_off_none_of_it_is_loaded_and_policies_alone_decode_no_pods():
    script = "import sys; from trimtab.cli.commands import run; print([m for m in sys.modules if '.rightsizing.' in m])"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "[]\n"
    assert RightsizingSettings(scaling_policies=True).decoders() == {}
