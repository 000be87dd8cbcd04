"""The client and its watches, against a real API server."""

import json
import sys
import threading
from contextlib import closing
from urllib.parse import urlsplit

import psutil
import pytest
from kubernetes.config import incluster_config

from tests.support import objects
from tests.support.real.relay import Relay
from tests.support.waiting import consistently, eventually
from trimtab.kube.api import listing, transport, watch
from trimtab.kube.api.client import connect
from trimtab.model.errors import InputError, KubeError

READER = [objects.rule("", "configmaps", "get list watch")]


class Folder:
    """A namespace of config maps."""

    def __init__(self, api, name):
        self.api, self.name, self.path = api, name, f"/api/v1/namespaces/{name}/configmaps"
        api.create(objects.resource("v1", "Namespace", name))

    def add(self, *names):
        for name in names:
            self.api.create(objects.resource("v1", "ConfigMap", name, namespace=self.name))


@pytest.fixture
def folder(api_server, request):
    return Folder(api_server.api, request.node.name.replace("_", "-")[-40:].strip("-"))


def names(collection):
    try:
        return sorted(item["metadata"]["name"] for item in collection.items())
    except KubeError:
        return None


def with_user(kubeconfig, path, user):
    config = json.loads(kubeconfig.read_text())
    config["users"][0]["user"] = user
    path.write_text(json.dumps(config))
    return str(path)


def test_a_listing_is_paged_and_then_watched(api_server, folder, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    folder.add(*"abcde")
    changes = []
    with closing(connect(str(api_server.user("pager", READER)))) as client:
        collection = client.watch(folder.path, lambda: changes.append(1))
        assert names(collection) == list("abcde")
        folder.add("f")
        api_server.api.delete(f"{folder.path}/a")
        eventually(lambda: names(collection) == list("bcdef") and len(changes) == 3)
    eventually(lambda: [event["verb"] for event in api_server.requests_by("pager")].count("list") == 3)


def test_a_broken_watch_resumes_and_an_expired_one_lists_again(api_server, folder, tmp_path):
    def listings():
        events = api_server.requests_by("resumer")
        return sum(event["verb"] == "list" and event["responseStatus"]["code"] == 200 for event in events)

    folder.add("a", "b")
    with (
        Relay(api_server.user("resumer", READER), tmp_path) as relay,
        closing(connect(str(relay.kubeconfig))) as client,
    ):
        collection = client.watch(folder.path)
        assert names(collection) == ["a", "b"]
        relay.cut()
        folder.add("c")
        relay.mend()
        eventually(lambda: names(collection) == ["a", "b", "c"])
        assert listings() == 1

        # A restarted server remembers no events from before its start.
        relay.cut()
        api_server.api.delete(f"{folder.path}/a")
        folder.add("d")
        api_server.stop_api_server()
        api_server.start_api_server()
        eventually(lambda: names(collection) is None, "the collection to admit that it is stale")
        relay.mend()
        eventually(lambda: names(collection) == ["b", "c", "d"])
        assert listings() == 2


def test_silence_is_noticed_but_a_quiet_collection_is_not_stale(api_server, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(watch, "WATCH_SECONDS", 1.5)
    monkeypatch.setattr(watch, "_STALE_AFTER", 2)
    with Relay(api_server.kubeconfig, tmp_path) as relay, closing(connect(str(relay.kubeconfig))) as client:
        collection = client.watch(folder.path)
        consistently(lambda: names(collection) == [], seconds=3)
        relay.stall()
        folder.add("a")
        eventually(lambda: names(collection) is None)
        relay.mend()
        eventually(lambda: names(collection) == ["a"])


def test_a_forbidden_collection_raises_rather_than_looking_empty(api_server, folder):
    with closing(connect(str(api_server.user("nobody", [])))) as client, pytest.raises(KubeError) as refusal:
        client.watch(folder.path).items()
    assert refusal.value.status == 403
    assert 'cannot list resource "configmaps"' in str(refusal.value)


def test_writes_pass_every_guard(api_server, folder):
    body = objects.resource("v1", "ConfigMap", "a")
    reasons = ["the lease is lost"]
    with closing(connect(str(api_server.kubeconfig), read_only=True)) as reader:
        for method in ("POST", "PUT", "PATCH", "DELETE"):
            with pytest.raises(KubeError, match="read-only"):
                reader.guarded(lambda: None).write(method, folder.path, body)
    with closing(connect(str(api_server.kubeconfig))) as client:
        guarded = client.guarded(lambda: reasons.pop() if reasons else None)
        with pytest.raises(KubeError, match="the lease is lost"):
            guarded.write("POST", folder.path, body)
        assert guarded.get(folder.path)["items"] == []
        guarded.write("POST", folder.path, body)
        assert guarded.write("PATCH", f"{folder.path}/a", {"data": {"k": "v"}})["data"] == {"k": "v"}


def test_a_rotated_token_file_is_read_again(api_server, folder, tmp_path):
    api_server.user("second", READER)
    token = tmp_path / "token"
    token.write_text("no-longer-valid\n")
    with closing(connect(with_user(api_server.kubeconfig, tmp_path / "config", {"tokenFile": str(token)}))) as client:
        with pytest.raises(KubeError) as refusal:
            client.get(folder.path)
        assert refusal.value.status == 401
        assert "no-longer-valid" not in str(refusal.value)
        token.write_text(api_server.token("kube-system", "second") + "\n")
        assert client.get(folder.path)["items"] == []


def test_in_a_pod_it_uses_the_service_account_and_follows_its_token(api_server, folder, tmp_path, monkeypatch):
    api_server.user("mounted", READER)
    token, address = tmp_path / "token", urlsplit(api_server.server)
    token.write_text("expired")
    monkeypatch.setenv("KUBERNETES_SERVICE_HOST", address.hostname)
    monkeypatch.setenv("KUBERNETES_SERVICE_PORT", str(address.port))
    monkeypatch.setattr(incluster_config, "SERVICE_TOKEN_FILENAME", str(token))
    monkeypatch.setattr(incluster_config, "SERVICE_CERT_FILENAME", str(api_server.authority))
    with closing(connect(None)) as client:
        with pytest.raises(KubeError, match="401"):
            client.get(folder.path)
        token.write_text(api_server.token("kube-system", "mounted"))
        assert client.get(folder.path)["items"] == []


def test_a_credential_plugin_is_run_again_when_its_token_expires(api_server, folder, tmp_path, monkeypatch):
    monkeypatch.setattr(transport, "_TOKEN_REUSE_SECONDS", 0)
    version, answer = "client.authentication.k8s.io/v1", tmp_path / "credential.json"
    plugin = {"apiVersion": version, "command": sys.executable, "args": ["-c", f"print(open({str(answer)!r}).read())"]}

    def issue(account):
        api_server.user(account, READER)
        status = {"token": api_server.token("kube-system", account), "expirationTimestamp": "2001-01-01T00:00:00Z"}
        answer.write_text(json.dumps({"apiVersion": version, "kind": "ExecCredential", "status": status}))

    issue("morning")
    with closing(connect(with_user(api_server.kubeconfig, tmp_path / "config", {"exec": plugin}))) as client:
        client.get(folder.path)
        issue("evening")
        client.get(folder.path)
    eventually(lambda: [len(api_server.requests_by(account)) for account in ("morning", "evening")] == [1, 1])


def test_closing_leaves_no_thread_and_no_socket(api_server, folder, tmp_path):
    with Relay(api_server.kubeconfig, tmp_path) as relay:

        def sockets():
            return [each for each in psutil.Process().net_connections() if each.raddr == relay.server_address]

        client = connect(str(relay.kubeconfig))
        for _ in range(20):
            client.get(folder.path)
            with pytest.raises(KubeError):
                client.get(f"{folder.path}/absent")
        assert len(sockets()) == 1
        collections = [client.watch(folder.path) for _ in range(3)]
        folder.add("a")
        eventually(lambda: all(names(collection) == ["a"] for collection in collections))
        client.close()
        assert [thread.name for thread in threading.enumerate() if folder.path in thread.name] == []
        assert sockets() == []


def test_idle_connections_are_closed_and_watches_are_not(api_server, folder, tmp_path, monkeypatch):
    with Relay(api_server.kubeconfig, tmp_path) as relay, closing(connect(str(relay.kubeconfig))) as client:

        def ports():
            return {
                each.laddr.port for each in psutil.Process().net_connections() if each.raddr == relay.server_address
            }

        collection = client.watch(folder.path)
        collection.items()
        folder.add("a")
        eventually(lambda: names(collection) == ["a"])
        watching = ports()
        client.get(folder.path)
        idle = ports() - watching
        monkeypatch.setattr(transport, "_IDLE_SECONDS", 0)
        client.get(folder.path)
        assert len(idle) == 1
        assert watching < ports()
        assert idle.isdisjoint(ports())


BAD_KUBECONFIGS = {
    "broken YAML": ("users: [{user: {token: s3cret", "not a valid kubeconfig"),
    "not a mapping": ("s3cret", "kube-?config"),
    "empty": ("", "kube-?config"),
    "no context": ("{users: [{name: a, user: {token: s3cret}}]}", "current-context"),
}


@pytest.mark.parametrize(("content", "message"), BAD_KUBECONFIGS.values(), ids=BAD_KUBECONFIGS)
def test_a_bad_kubeconfig_is_named_and_not_quoted(tmp_path, content, message):
    path = tmp_path / "config"
    path.write_text(content)
    with pytest.raises(InputError, match=message) as error:
        connect(str(path))
    assert str(path) in str(error.value)
    assert "s3cret" not in str(error.value)


def test_with_no_kubeconfig_and_no_cluster_the_error_says_what_to_pass(tmp_path):
    with pytest.raises(InputError, match="--kubeconfig"):
        connect(None)
    with pytest.raises(InputError, match="no such kubeconfig"):
        connect(str(tmp_path / "absent"))
