"""Keeps usage history in VerticalPodAutoscalerCheckpoint objects, across restarts and changes of recommender."""

from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import structlog
from msgspec import field

from trimtab.kube.api.client import Client, Json
from trimtab.kube.api.resources import API_RESOURCES
from trimtab.kube.decode.wire import Metadata, Reader, Wire
from trimtab.model.errors import KubeError, ignoring
from trimtab.rightsizing.objects import Ref, Vpa
from trimtab.rightsizing.sources.access import listing
from trimtab.rightsizing.usage import checkpoint
from trimtab.rightsizing.usage.histogram import CPU_BUCKETS
from trimtab.rightsizing.usage.history import UsageHistory

log = structlog.get_logger()

CHECKPOINTS = API_RESOURCES["VerticalPodAutoscalerCheckpoint"]
_PERIOD = 600


class _CheckpointSpec(Wire):
    vpa_object_name: str = ""
    container_name: str = ""


class Stored(Wire):
    metadata: Metadata
    spec: _CheckpointSpec = field(default_factory=_CheckpointSpec)
    status: dict[str, Any] = {}

    @property
    def vpa_key(self) -> str:
        return f"{self.metadata.namespace or 'default'}/{self.spec.vpa_object_name}"

    def restore(self, history: UsageHistory, workload: Ref) -> None:
        """Unless the container already has history. Raises ValueError if it cannot be read."""
        saved = checkpoint.Checkpoint(self.status, self.metadata.annotations.get(checkpoint.ANNOTATION, ""))
        checkpoint.restore(history, workload, self.spec.container_name, saved)


decode_checkpoint: Reader[Stored] = Reader(Stored)


def list_checkpoints(client: Client) -> Iterator[Stored]:
    with listing(CHECKPOINTS, "list"):
        yield from map(decode_checkpoint, client.items(CHECKPOINTS.path()))


class Checkpoints:
    def __init__(self, client: Client, history: UsageHistory) -> None:
        self._client, self._history = client, history
        self._listed_at = 0.0
        self._known_uids: set[str] = set()
        # Those that could not be read are left for whoever can.
        self._unreadable: set[tuple[str, str]] = set()
        # By VPA and container: when it was saved, and what it then knew.
        self._saved: dict[tuple[str, str], tuple[float, float, float]] = {}

    def load(self, vpas: Sequence[Vpa], existing: Container[str], now: float) -> list[tuple[str, str]]:
        """Restore those of VPAs seen for the first time. Returns the namespace and name of each that has no VPA."""
        by_key = {vpa.key: vpa for vpa in vpas}
        if all(vpa.uid in self._known_uids for vpa in vpas) and now - self._listed_at < _PERIOD:
            return []
        orphans, unreadable = [], set()
        for stored in list_checkpoints(self._client):
            key, vpa = (stored.vpa_key, stored.spec.container_name), by_key.get(stored.vpa_key)
            doubtful = key in self._unreadable or stored.status.get("version") != checkpoint.VERSION
            if stored.vpa_key not in existing:
                orphans.append((stored.metadata.namespace, stored.metadata.name))
            elif vpa and (vpa.uid not in self._known_uids or doubtful):
                try:
                    stored.restore(self._history, vpa.target)
                except ValueError as error:
                    unreadable.add(key)
                    name = f"{stored.metadata.namespace}/{stored.metadata.name}"
                    log.warning("A checkpoint cannot be read. Delete it to start anew", name=name, error=str(error))
        self._listed_at, self._known_uids, self._unreadable = now, {vpa.uid for vpa in vpas}, unreadable
        self._saved = {key: saved for key, saved in self._saved.items() if key[0] in by_key}
        return orphans

    def is_spared(self, vpa: Vpa, container: str) -> bool:
        return (vpa.key, container) in self._unreadable

    def due(self, vpas: Iterable[Vpa], now: float, period: float = _PERIOD) -> list[tuple[Vpa, str]]:
        """Those with something new that are older than `period` or have a new kill, the oldest first."""
        facts = self._history.facts.records
        last, killed = facts["last"].tolist(), facts["kills_counted_until"].tolist()
        due = []
        for vpa in vpas:
            for container, row in self._history.rows(vpa.target).items():
                key = (vpa.key, container)
                at, known_last, known_killed = self._saved.get(key, (0, 0, 0))
                changed = killed[row] > known_killed or (last[row] > known_last and now - at >= period)
                if changed and key not in self._unreadable:
                    due.append((at, vpa, container))
        return [(vpa, container) for _, vpa, container in sorted(due, key=lambda entry: entry[0])]

    def save(self, vpa: Vpa, container: str, now: float) -> None:
        row, name = self._history.row(vpa.target, container), f"{vpa.name}-{container}"
        saved, facts = checkpoint.save(self._history, row, now), self._history.facts.records[row]
        body: Json = {
            "apiVersion": CHECKPOINTS.api_version,
            "kind": CHECKPOINTS.kind,
            "metadata": {"name": name, "annotations": {checkpoint.ANNOTATION: saved.annotation}},
            "spec": {"vpaObjectName": vpa.name, "containerName": container},
            "status": saved.status,
        }
        try:
            with CHECKPOINTS.needing("patch"):
                patch = body | {"status": _replacing(saved.status)}
                self._client.write("PATCH", CHECKPOINTS.path(vpa.namespace, name), patch)
        except KubeError as error:
            if error.status != 404:
                raise
            with listing(CHECKPOINTS, "create"):
                self._client.write("POST", CHECKPOINTS.path(vpa.namespace), body)
        self._saved[vpa.key, container] = (now, float(facts["last"]), float(facts["kills_counted_until"]))

    def delete(self, namespace: str, name: str) -> None:
        with ignoring(404), CHECKPOINTS.needing("delete"):
            self._client.write("DELETE", CHECKPOINTS.path(namespace, name))


def _replacing(status: Json) -> Json:
    """A merge patch keeps the buckets that it does not name, so those that have emptied are named as null."""
    emptied = dict.fromkeys(map(str, range(CPU_BUCKETS.count)))
    return status | {
        name: status[name] | {"bucketWeights": emptied | status[name]["bucketWeights"]}
        for name in ("cpuHistogram", "memoryHistogram")
    }
