"""Answers that a real API server gives only on a bad day, from a scripted one."""

import itertools
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

import pytest
from structlog.testing import capture_logs

from tests.support.waiting import eventually
from trimtab.kube.api import watch
from trimtab.kube.api.client import connect
from trimtab.kube.api.pacing import RateLimit, backoff
from trimtab.model.errors import KubeError


class Scripted(BaseHTTPRequestHandler):
    def do_GET(self):
        self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.queries.append(dict(parse_qsl(urlsplit(self.path).query)))
        status, body = self.server.script.pop(0) if self.server.script else (200, "")
        self.send_response(status)
        self.end_headers()
        self.wfile.write(body.encode())

    do_PUT = do_GET  # noqa: N815

    def log_message(self, *_):
        pass


@pytest.fixture
def scripted(tmp_path):
    """`scripted(*answers)` gives a client, and the list of the queries that it sends."""
    server = ThreadingHTTPServer(("127.0.0.1", 0), Scripted)
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    config = {
        "clusters": [{"name": "c", "cluster": {"server": f"http://127.0.0.1:{server.server_port}"}}],
        "contexts": [{"name": "c", "context": {"cluster": "c"}}],
        "current-context": "c",
    }
    (tmp_path / "config").write_text(json.dumps(config))
    client = connect(str(tmp_path / "config"))

    def play(*answers):
        server.script, server.queries = list(answers), []
        return client, server.queries

    yield play
    client.close()
    server.shutdown()
    server.server_close()


def page(version, *names, token=""):
    items = [{"metadata": {"name": name}} for name in names] or None
    return 200, json.dumps({"metadata": {"resourceVersion": version, "continue": token}, "items": items})


def event(kind, version, name=""):
    return json.dumps({"type": kind, "object": {"metadata": {"name": name, "resourceVersion": version}}}) + "\n"


def failure(code):
    return 200, json.dumps({"type": "ERROR", "object": {"kind": "Status", "code": code, "message": "no"}}) + "\n"


# Each script ends with the collection holding just "b", and a watch from version 9.
SCRIPTS = {
    "an empty page is not the last": [page("9", token="more"), page("9", "b")],
    "a listing that expires starts again": [page("1", "a", token="more"), (410, "{}"), page("9", "b")],
    "410 as the status": [page("1", "a"), (410, "{}"), page("9", "b")],
    "410 in the stream": [page("1", "a"), failure(410), page("9", "b")],
    "504 as the status": [page("1", "a"), (504, "{}"), page("9", "b")],
    "504 in the stream": [page("1", "a"), failure(504), page("9", "b")],
    "a starting server refuses at first": [page("1"), (403, "{}"), (200, event("ADDED", "9", "b"))],
    "another error resumes": [page("1"), failure(500), (200, event("ADDED", "9", "b"))],
    "a bookmark only moves the version": [page("1", "b"), (200, event("BOOKMARK", "9"))],
    "half an event is dropped": [page("1"), (200, event("ADDED", "9", "b") + event("ADDED", "10", "c")[:-9])],
    "a proxy's page in place of a list": [(200, "<html>"), page("9", "b")],
    "or in place of a watch": [page("1", "a"), (200, "<html>\n"), page("9", "b")],
}


@pytest.mark.parametrize("script", SCRIPTS.values(), ids=SCRIPTS)
def test_a_watch_recovers(scripted, script):
    client, queries = scripted(*script)
    collection = client.watch("/things")
    eventually(lambda: len(queries) > len(script), every=0.01)
    assert queries[len(script)]["resourceVersion"] == "9"
    assert [item["metadata"]["name"] for item in collection.items()] == ["b"]


BUSY = (429, '{"message": "storage is (re)initializing"}')


@pytest.mark.parametrize("script", [[BUSY] * 3 + [page("9", "b")], [page("9", "b"), BUSY, failure(429), BUSY]])
def test_a_server_that_is_filling_its_cache_is_no_failure(scripted, script):
    client, queries = scripted(*script)
    with capture_logs() as logs:
        assert [item["metadata"]["name"] for item in client.watch("/things").items()] == ["b"]
        eventually(lambda: len(queries) > len(script), every=0.01)
    assert logs == []


def test_a_server_that_stays_overloaded_is_a_failure(scripted, monkeypatch):
    monkeypatch.setattr(watch, "_QUICK_RETRIES", 2)
    client, _ = scripted(*[BUSY] * 100)
    with pytest.raises(KubeError, match="429"):
        client.watch("/things").items()


def test_reads_are_repeated_but_writes_only_when_nothing_can_have_happened(scripted):
    client, queries = scripted((503, ""), (200, "{}"), (429, ""), (500, "<html>"), (200, "{}"))
    assert client.get("/thing") == {}
    with pytest.raises(KubeError, match="PUT /thing: 500"):
        client.write("PUT", "/thing", {})
    assert len(queries) == 4


def test_the_rate_limit_lets_a_burst_through_and_paces_the_rest():
    limit = RateLimit(per_second=2, burst=3)
    assert [limit.reserve(now=100) for _ in range(5)] == [0, 0, 0, 0.5, 1]
    assert [limit.reserve(now=1000) for _ in range(4)] == [0, 0, 0, 0.5]


def test_delays_double_up_to_a_ceiling_and_are_jittered():
    delays = list(itertools.islice(backoff(1, 4), 5))
    assert all(ceiling / 2 <= delay <= ceiling for delay, ceiling in zip(delays, (1, 2, 4, 4, 4), strict=True))
    assert len(set(delays)) == 5
