"""Serves the groups of `cloud` on loopback, as the Compute Engine API does, with faults on demand."""

import json
import re
import threading
from contextlib import suppress
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qsl, urlsplit

from tests.plugins.gce.cloud import PROJECT, ROOT, ZONES, A, Mig, instance_template

_SCOPE = rf"/compute/v1/projects/{PROJECT}/(?:zones|regions)/([^/]+)"


@dataclass
class Request:
    method: str
    path: str
    query: dict
    body: dict
    authorization: str | None


class RefusalError(Exception):
    def __init__(self, status, reason, message=""):
        self.status = status
        error = {"reason": reason, "message": message or reason}
        self.body = {"error": {"code": status, "message": error["message"], "errors": [error]}}


class Compute:
    """Runs inside a `with`. A write takes effect only when its operation is waited for, and once per request id."""

    def __init__(self):
        self.migs, self.templates, self.requests = {}, {}, []
        self.machine_types = {"e2-standard-4": {"guestCpus": 4, "memoryMb": 16384}}
        # Replies by path, for calls that are not about groups: a list of pages.
        self.documents = {}
        self.page_size = 500
        self.operation_error = None
        self.operations_finish = True
        self.lock = threading.RLock()
        self._faults, self._operations = [], {}
        self._released = threading.Event()
        self._http = ThreadingHTTPServer(("127.0.0.1", 0), _Handler)
        self._http.compute = self
        self.endpoint = f"http://127.0.0.1:{self._http.server_port}"

    def __enter__(self):
        threading.Thread(target=self._http.serve_forever, args=(0.01,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.heal()
        self._http.shutdown()
        self._http.server_close()

    def template(self, name, *args, scope="global", **kwargs):
        self.templates[f"{scope}/instanceTemplates/{name}"] = instance_template(name, *args, **kwargs)
        return f"{ROOT}/{scope}/instanceTemplates/{name}"

    def mig(self, name, location=A, size=0, template=None, **extra):
        mig = Mig(name, location, template or self.template(f"{name}-v1"), **extra)
        mig.resize(size)
        mig.settle()
        with self.lock:
            self.migs[location, name] = mig
        return mig

    def fail(self, pattern, fault, times=10**9):
        """Answer matching paths with a RefusalError, "hang", "lose" the reply after acting, or (None) as usual."""
        self._faults.append([pattern, fault, times])

    def heal(self):
        self._faults.clear()
        self._released.set()
        self._released = threading.Event()

    def calls(self, pattern):
        return [request for request in self.requests if re.search(pattern, request.path)]

    def answer(self, request):
        """A status and a body, or None to drop the connection."""
        with self.lock:
            self.requests.append(request)
            entry = next((f for f in self._faults if f[2] and re.search(f[0], request.path)), [None, None, 1])
            entry[2] -= 1
            fault, released = entry[1], self._released
        if fault == "hang":
            released.wait()
            return None
        if isinstance(fault, RefusalError):
            return fault.status, fault.body
        try:
            with self.lock:
                reply = json.dumps(self._route(request))
        except RefusalError as refusal:
            return refusal.status, refusal.body
        return None if fault == "lose" else (200, json.loads(reply))

    def _route(self, request):
        routes = {
            rf"GET {_SCOPE}": lambda _: {"zones": [f"{ROOT}/zones/{zone}" for zone in ZONES]},
            rf"GET {_SCOPE}/instanceGroupManagers": lambda location: self._list(request, location),
            rf"GET {_SCOPE}/instanceGroupManagers/([^/]+)": lambda *key: _found(self.migs, key).json(),
            rf"POST {_SCOPE}/instanceGroupManagers/([^/]+)/(\w+)": lambda *parts: self._act(request, *parts),
            rf"POST {_SCOPE}/operations/([^/]+)/wait": lambda _, name: self._wait(name),
            rf"GET {_SCOPE}/machineTypes/([^/]+)": lambda _, name: {"name": name, **_found(self.machine_types, name)},
            rf"GET /compute/v1/projects/{PROJECT}/(.*/instanceTemplates/[^/]+)": lambda at: _found(self.templates, at),
        }
        for pattern, handle in routes.items():
            if match := re.fullmatch(pattern, f"{request.method} {request.path}"):
                return handle(*match.groups())
        pages, index = _found(self.documents, request.path), int(request.query.get("pageToken", 0))
        return pages[index] | ({"nextPageToken": str(index + 1)} if index + 1 < len(pages) else {})

    def _list(self, request, location):
        return self._page(request, "items", [mig.json() for mig in self.migs.values() if mig.location == location])

    def _page(self, request, key, items):
        start = int(request.query.get("pageToken", 0))
        end = start + self.page_size
        return {key: items[start:end]} | ({"nextPageToken": str(end)} if end < len(items) else {})

    def _act(self, request, location, name, verb):
        mig = _found(self.migs, (location, name))
        if verb == "listManagedInstances":
            return self._page(request, "managedInstances", [vm.json() for vm in mig.vms.values()])
        if len(request.body.get("instances", ())) > 1000:
            raise RefusalError(400, "invalid", "At most 1000 instances in one request.")
        if verb == "createInstances" and mig.redistributes:
            raise RefusalError(400, "invalid", "Named instances need instance redistribution to be off.")
        effects = {
            "createInstances": lambda: mig.create([instance["name"] for instance in request.body["instances"]]),
            "deleteInstances": lambda: _delete(mig, request.body),
            "resize": lambda: mig.resize(int(request.query["size"])),
        }
        operation = f"operation-{request.query.get('requestId') or len(self._operations)}"
        self._operations.setdefault(operation, {"effect": effects[verb]})
        return {"name": operation, "status": "RUNNING"}

    def _wait(self, name):
        operation = _found(self._operations, name)
        if not self.operations_finish:
            return {"name": name, "status": "RUNNING"}
        if effect := operation.pop("effect", None):
            error = self.operation_error or effect()
            operation |= {"error": {"errors": [error]}} if error else {}
        return {"name": name, "status": "DONE", **operation}


def _delete(mig, body):
    members = {vm.url: vm for vm in mig.staying}
    if not body.get("skipInstancesOnValidationError") and not members.keys() >= set(body["instances"]):
        return {"code": "INVALID_FIELD_VALUE", "message": "The instance is not a member of the group."}
    for url in members.keys() & body["instances"]:
        members[url].action = "DELETING"
    return None


def _found(table, key):
    if key not in table:
        raise RefusalError(404, "notFound", f"The resource {key} was not found")
    return table[key]


class _Handler(BaseHTTPRequestHandler):
    def _serve(self):
        url = urlsplit(self.path)
        body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        request = Request(self.command, url.path, dict(parse_qsl(url.query)), body, self.headers.get("Authorization"))
        if answer := self.server.compute.answer(request):
            with suppress(ConnectionError):
                self.send_response(answer[0])
                self.send_header("Content-Type", "application/json")
                self.end_headers()
                self.wfile.write(json.dumps(answer[1]).encode())

    do_GET = do_POST = do_PATCH = do_DELETE = _serve  # noqa: N815 - the names that http.server looks for

    def log_message(self, *_):
        pass
