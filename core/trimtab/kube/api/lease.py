"""The Lease that trimtab shares with Cluster Autoscaler. It elects a leader, and its annotations hold durable state."""

import math
import secrets
import socket
import threading
import time
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import msgspec
import structlog

from trimtab.kube.api.client import Client, Json
from trimtab.kube.api.resources import API_RESOURCES
from trimtab.model.errors import KubeError

log = structlog.get_logger()

_WRITE_ATTEMPTS = 5


@dataclass(frozen=True, kw_only=True)
class LeaseSettings:
    """The timings are client-go's, in seconds."""

    namespace: str = "kube-system"
    name: str = "cluster-autoscaler"
    duration: float = 15
    renew_deadline: float = 10
    retry_period: float = 2

    @property
    def collection(self) -> str:
        return f"/apis/coordination.k8s.io/v1/namespaces/{self.namespace}/leases"

    @property
    def path(self) -> str:
        return f"{self.collection}/{self.name}"


class UnelectedLease:
    """Follows and stores annotations, and takes no part in the election. On a read-only client it only follows."""

    def __init__(self, client: Client, settings: LeaseSettings) -> None:
        self._client = client
        self._settings = settings
        # The Lease as last read or written; None if there is none.
        self._object: Json | None = None
        self._annotations: Mapping[str, str] = {}
        self._problem: int | None = None
        self._writing = threading.Lock()
        self._stopped = threading.Event()
        self._keeper = threading.Thread(target=self._keep, name="lease", daemon=True)

    def acquire(self) -> bool:
        """Block until this process may act, and keep it so in the background. False if `release` came first."""
        self._refresh()
        self._keeper.start()
        return not self._stopped.is_set()

    def release(self) -> None:
        self._stopped.set()

    def held(self) -> bool:
        return not self._stopped.is_set()

    def annotations(self) -> Mapping[str, str]:
        return self._annotations

    def annotate(self, key: str, value: str) -> None:
        self._write({key: value})

    def _keep(self) -> None:
        while not self._stopped.wait(self._settings.retry_period) and self.held():
            self._refresh()

    def _refresh(self) -> None:
        try:
            with self._writing:
                self._read()
        except KubeError as error:
            self._warn("The lease cannot be read, so stored state and the pause switch are not seen", error)

    def _write(self, annotations: Mapping[str, str]) -> None:
        """Write on top of the last version seen. If someone else has written since, read and try again."""
        with self._writing:
            for attempts_left in reversed(range(_WRITE_ATTEMPTS)):
                try:
                    return self._store(annotations)
                except KubeError as error:
                    if error.status not in (404, 409) or not attempts_left:
                        raise
                self._read()
        return None

    def _store(self, annotations: Mapping[str, str]) -> None:
        self._send(annotations, {})

    def _read(self) -> None:
        try:
            self._request("GET", self._settings.path, None)
        except KubeError as error:
            if error.status != 404:
                raise
            self._object = None

    def _send(self, annotations: Mapping[str, str], spec: Json) -> None:
        old = self._object or {"metadata": {"name": self._settings.name}}
        new = {
            "apiVersion": "coordination.k8s.io/v1",
            "kind": "Lease",
            # If the Lease has been deleted, this brings its annotations back.
            "metadata": old["metadata"] | {"annotations": {**self._annotations, **annotations}},
            "spec": old.get("spec", {}) | spec,
        }
        if self._object:
            self._request("PUT", self._settings.path, new)
        else:
            self._request("POST", self._settings.collection, new)

    def _request(self, method: str, path: str, body: Json | None) -> None:
        # Short enough that one lost request does not cost the lease.
        raw = self._client.send(method, path, body, timeout=self._settings.renew_deadline / 2)
        try:
            lease = msgspec.json.decode(raw, type=Json)
        except msgspec.DecodeError as error:
            raise KubeError(f"{method} {path}: the answer is not a Lease: {error}") from None
        self._object, self._annotations, self._problem = lease, lease["metadata"].get("annotations", {}), None

    def _warn(self, message: str, error: KubeError) -> None:
        """Once for as long as the same failure lasts."""
        if error.status != self._problem:
            log.warning(message, error=self._explained(error))
        self._problem = error.status

    def _explained(self, error: KubeError) -> str:
        if error.status != 403:
            return str(error)
        rule = API_RESOURCES["Lease"].rule
        return f"{error}. It takes the RBAC rules {rule('create')} and {rule('get, update', self._settings.name)}"


class Lease(UnelectedLease):
    """Leader election by client-go's protocol, so that trimtab and Cluster Autoscaler never act together."""

    def __init__(self, client: Client, settings: LeaseSettings) -> None:
        super().__init__(client, settings)
        # The host name alone would let two processes on one host both believe that they lead.
        self.identity = f"{socket.gethostname()}_{secrets.token_hex(4)}"
        self._held_until: float | None = None
        self._lapsed = False
        # Clocks differ between machines, so a holder's time runs from when we saw its record change.
        self._seen: Json = {}
        self._seen_at = float("-inf")

    def acquire(self) -> bool:
        waiting_for, first_try = "", True
        while not self._stopped.is_set():
            try:
                if self._try_to_acquire():
                    log.info("This process is now the leader", identity=self.identity)
                    self._keeper.start()
                    return True
            except KubeError as error:
                # Later refusals may pass: an API server that has just restarted refuses everyone.
                if first_try and error.status in (401, 403, 404):
                    raise KubeError(f"cannot take the lease: {self._explained(error)}", status=error.status) from None
                if error.status != 409:
                    self._warn("The lease cannot be taken; trying again", error)
            if (holder := self._seen.get("holderIdentity")) and holder != waiting_for:
                waiting_for = holder
                log.info("Standing by while another process leads", leader=holder)
            first_try = False
            self._stopped.wait(self._settings.retry_period)
        return False

    def release(self) -> None:
        """Stop acting, and let the next leader start without waiting for the lease to expire."""
        super().release()
        with self._writing:
            if self._held_until is None or time.monotonic() >= self._held_until:
                return
            self._held_until = None
            try:
                self._read()
                if self._record().get("holderIdentity") == self.identity:
                    self._send({}, {"holderIdentity": "", "leaseDurationSeconds": 1, "renewTime": _now()})
            except KubeError as error:
                log.warning("The lease could not be released, and will expire", error=str(error))

    def held(self) -> bool:
        until = self._held_until
        # A lapse is final, even if a late renewal succeeds: the loop may already have been refused a write.
        if until is not None and time.monotonic() >= until:
            self._lapsed = True
        return until is not None and not self._lapsed and super().held()

    def _try_to_acquire(self) -> bool:
        with self._writing:
            self._read()
            # A deleted Lease frees nothing: its holder does not know yet.
            if self._object and self._record() != self._seen:
                self._seen, self._seen_at = self._record(), time.monotonic()
            expired = time.monotonic() > self._seen_at + self._seen.get("leaseDurationSeconds", 0)
            free = expired or self._seen.get("holderIdentity", "") in ("", self.identity)
            if not free or self._stopped.is_set():
                return False
            transitions = self._record().get("leaseTransitions", 0) + 1 if self._object else 0
            self._renew({}, acquireTime=_now(), leaseTransitions=transitions)
            return True

    def _refresh(self) -> None:
        try:
            self._write({})
        except KubeError as error:
            if not self._stopped.is_set():
                self._warn("The lease could not be renewed", error)

    def _store(self, annotations: Mapping[str, str]) -> None:
        if self._object and self._record().get("holderIdentity") != self.identity:
            self._lapsed = True
        if not self.held():
            raise KubeError("this process no longer holds the lease")
        self._renew(annotations)

    def _renew(self, annotations: Mapping[str, str], **fields: Any) -> None:
        # Counted from before the request: the others may see the write long before we see the answer.
        started = time.monotonic()
        duration = math.ceil(self._settings.duration)
        self._send(
            annotations,
            {"holderIdentity": self.identity, "leaseDurationSeconds": duration, "renewTime": _now(), **fields},
        )
        self._held_until = started + self._settings.renew_deadline

    def _record(self) -> Json:
        record: Json = self._object.get("spec", {}) if self._object else {}
        return record


def _now() -> str:
    return datetime.now(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")
