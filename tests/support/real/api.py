"""A small, blocking Kubernetes client that shares no code with the one under test."""

import json
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import urlencode

import urllib3

from tests.support.waiting import eventually

Json = dict[str, Any]

NODES = "/api/v1/nodes"
ALL_PODS = "/api/v1/pods"
PODS = "/api/v1/namespaces/default/pods"
DEPLOYMENTS = "/apis/apps/v1/namespaces/default/deployments"


class ApiError(Exception):
    """The server refused a request with `status`, or did not answer (`status` is 0)."""

    def __init__(self, message: str, status: int = 0) -> None:
        super().__init__(message)
        self.status = status


def collection_path(obj: Json) -> str:
    """Where an object is created, such as `/apis/apps/v1/namespaces/default/deployments`."""
    root = "/apis" if "/" in obj["apiVersion"] else "/api"
    namespace = obj["metadata"].get("namespace")
    kind = obj["kind"].lower()
    plural = f"{kind}es" if kind.endswith("s") else f"{kind[:-1]}ies" if kind.endswith("y") else f"{kind}s"
    return "/".join([root, obj["apiVersion"], *(["namespaces", namespace] if namespace else []), plural])


def path_of(target: Json | str) -> str:
    """An object's path. A path is returned as it is."""
    return target if isinstance(target, str) else f"{collection_path(target)}/{target['metadata']['name']}"


class Api:
    """One user's connection, safe to share between threads. A `target` is an object or its path."""

    def __init__(self, server: str, authority: Path, token: str) -> None:
        self._headers = {"Authorization": f"Bearer {token}"}
        self._pool = urllib3.connection_from_url(server, ca_certs=str(authority), maxsize=32, retries=False)

    def call(self, method: str, path: str, body: Json | None = None, **params: str) -> Json:
        """Any request. A PATCH is a JSON merge patch. A reply that is not JSON comes under "text"."""
        with self._request(method, path, body, params, timeout=60) as reply:
            is_json = "json" in reply.headers.get("Content-Type", "")
            return json.loads(reply.data) if is_json else {"text": reply.data.decode()}

    def get(self, target: Json | str) -> Json:
        """Read one object afresh."""
        return self.call("GET", path_of(target))

    def find(self, target: Json | str) -> Json | None:
        """As `get`, but None if there is no such object."""
        with ignoring(404):
            return self.get(target)
        return None

    def items(self, path: str, **params: str) -> list[Json]:
        """List a collection, as in `api.items(PODS, labelSelector="app=web")`. Each item has its kind."""
        return _with_kinds(self.call("GET", path, **params))

    def create(self, obj: Json) -> Json:
        """Create an object, and return it as stored. For most kinds the server drops its status."""
        return self.call("POST", collection_path(obj), obj)

    def patch(self, target: Json | str, changes: Json) -> Json:
        """Merge changes into an object. None removes a key; a list is replaced whole."""
        return self.call("PATCH", path_of(target), changes)

    def set_status(self, target: Json | str, status: Json) -> Json:
        """Merge changes into an object's status."""
        return self.call("PATCH", f"{path_of(target)}/status", {"status": status})

    def scale(self, target: Json | str, replicas: int) -> Json:
        """Set an object's replicas."""
        return self.patch(target, {"spec": {"replicas": replicas}})

    def delete(self, target: Json | str, **params: str) -> None:
        """Delete an object, or all of a collection, with no grace period. It need not exist."""
        with ignoring(404):
            self.call("DELETE", path_of(target), gracePeriodSeconds="0", **params)

    def install(self, *definitions: Json) -> None:
        """Create CustomResourceDefinitions, and wait until discovery lists them."""
        for definition in definitions:
            self.create(definition)
        for spec in (definition["spec"] for definition in definitions):
            for version in (version["name"] for version in spec["versions"] if version["served"]):
                self._await_resource(f"/apis/{spec['group']}/{version}", spec["names"]["plural"])

    def follow(self, path: str) -> Iterator[Json]:
        """Each object of a collection, and then each that changes or goes, until the server ends the watch."""
        listing = self.call("GET", path)
        yield from _with_kinds(listing)
        params = {"watch": "1", "resourceVersion": listing["metadata"]["resourceVersion"], "timeoutSeconds": "600"}
        with self._request("GET", path, None, params, timeout=630) as reply:
            for event in map(json.loads, reply):
                if event["type"] == "ERROR":
                    return
                yield event["object"]

    def _await_resource(self, path: str, plural: str) -> None:
        eventually(lambda: any(r["name"] == plural for r in (self.find(path) or {}).get("resources", ())), plural)

    @contextmanager
    def _request(
        self, method: str, path: str, body: Json | None, params: dict[str, str], timeout: float
    ) -> Iterator[urllib3.BaseHTTPResponse]:
        content_type = "application/merge-patch+json" if method == "PATCH" else "application/json"
        try:
            with self._pool.urlopen(
                method,
                f"{path}?{urlencode(params)}" if params else path,
                body=None if body is None else json.dumps(body),
                headers=self._headers | {"Content-Type": content_type},
                timeout=timeout,
                preload_content=False,
            ) as reply:
                if reply.status >= 400:
                    raise ApiError(f"{method} {path}: {reply.status} {reply.data[:1000].decode()}", reply.status)
                yield reply
        except urllib3.exceptions.HTTPError as error:
            raise ApiError(f"{method} {path}: {error}") from error


@contextmanager
def ignoring(*statuses: int) -> Iterator[None]:
    """Leave the block quietly if the server answers with one of these statuses."""
    try:
        yield
    except ApiError as error:
        if error.status not in statuses:
            raise


def _with_kinds(listing: Json) -> list[Json]:
    kind = {"apiVersion": listing["apiVersion"], "kind": listing["kind"].removesuffix("List")}
    return [kind | item for item in listing["items"]]
