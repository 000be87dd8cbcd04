"""The status ConfigMap, in Cluster Autoscaler's format."""

import time
from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import yaml

from trimtab.control.outputs.writer import Writer
from trimtab.control.ports import Observer
from trimtab.model.errors import KubeError, ignoring
from trimtab.model.groups import NodeGroup
from trimtab.model.plan import GroupStatus, NodeCounts, Plan
from trimtab.model.snapshot import Snapshot
from trimtab.model.times import format_time
from trimtab.plugin.provider import Json, KubeClient

_LAST_UPDATED = "cluster-autoscaler.kubernetes.io/last-updated"
_SHORTEST_GAP = 5
# Rewritten this often though nothing changed, since monitors take an old time for a dead autoscaler.
_HEARTBEAT = 60
# One for each of hundreds of groups must fit in a ConfigMap.
_LONGEST_MESSAGE = 500


class StatusConfigMap(Observer):
    def __init__(self, client: KubeClient, namespace: str, name: str) -> None:
        self._client = client
        self._name = name
        self._collection = f"/api/v1/namespaces/{namespace}/configmaps"
        self._latest: tuple[Snapshot, Plan, float] | None = None
        self._written: Json | None = None
        self._written_for: float | None = None
        self._written_at = 0.0
        self._transitions: dict[tuple[str, str], tuple[str, float]] = {}
        needs = f"create on configmaps in {namespace}, and get, update and delete on {name}"
        self._writer = Writer("the status ConfigMap", needs, self._step)

    def decided(self, snapshot: Snapshot, plan: Plan, seconds: float) -> None:
        self._latest = snapshot, plan, time.time()
        self._writer.wake()

    def close(self, *, delete: bool) -> None:
        self._writer.stop(self._delete if delete else None, timeout=2)

    def _step(self) -> float | None:
        if self._latest is None:
            if self._written is not None:
                return None
            self._put({"autoscalerStatus": "Initializing"}, time.time())
            self._written = {}
            return 0
        snapshot, plan, at = self._latest
        due = at - self._written_at >= _HEARTBEAT
        if not due and plan.now == self._written_for:
            return None
        status = status_of(snapshot, plan)
        if due or status != self._written:
            self._put(self._stamped(status_of(snapshot, plan), at), at)
            self._written, self._written_at = status, at
        self._written_for = plan.now
        return _SHORTEST_GAP

    def _stamped(self, status: Json, at: float) -> Json:
        earlier, self._transitions = self._transitions, {}
        for key, condition in _conditions(status):
            was, since = earlier.get(key, (None, at))
            since = since if was == condition["status"] else at
            self._transitions[key] = condition["status"], since
            condition.update(lastProbeTime=format_time(at), lastTransitionTime=format_time(since))
        return status

    def _put(self, status: Json, at: float) -> None:
        stamp = datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S.%f +0000 UTC")
        text = yaml.dump({"time": stamp, **status}, Dumper=yaml.CSafeDumper, sort_keys=False)
        path = f"{self._collection}/{self._name}"
        # Cluster Autoscaler's role allows no patch, and an update must keep what others have added.
        found = None
        with ignoring(404):
            found = self._client.get(path)
        body = found or {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": self._name}}
        body["metadata"].setdefault("annotations", {})[_LAST_UPDATED] = stamp
        body.setdefault("data", {})["status"] = text
        if found:
            self._client.write("PUT", path, body)
        else:
            self._client.write("POST", self._collection, body)

    def _delete(self) -> None:
        with suppress(KubeError):
            self._client.write("DELETE", f"{self._collection}/{self._name}")


def status_of(snapshot: Snapshot, plan: Plan) -> Json:
    """All but the times."""
    growing = bool(plan.launches) or any(status.upcoming for status in plan.groups.values())
    groups = sorted((group.listed for group in snapshot.groups), key=lambda group: group.name)
    return {
        "autoscalerStatus": "Running",
        "clusterWide": {
            "health": _health(plan.healthy, plan.counts),
            "scaleUp": {"status": "InProgress" if growing else "NoActivity"},
            "scaleDown": _scale_down(len(plan.unneeded)),
        },
        "nodeGroups": [_group(group, plan.groups.get(group.name, GroupStatus()), plan) for group in groups],
    }


def _group(group: NodeGroup, status: GroupStatus, plan: Plan) -> Json:
    healthy = status.healthy and group.unknown is None
    scale_up: Json = {"status": "Unhealthy" if not healthy else "InProgress" if status.upcoming else "NoActivity"}
    if healthy and status.backoff:
        info = {"errorCode": status.backoff.code, "errorMessage": status.backoff.message[:_LONGEST_MESSAGE]}
        scale_up = {"status": "Backoff", "backoffInfo": info}
    sizes = {"cloudProviderTarget": group.target, "minSize": group.min_size, "maxSize": group.max_size}
    return {
        "name": group.name,
        "health": _health(healthy, status.counts) | sizes,
        "scaleUp": scale_up,
        "scaleDown": _scale_down(len(plan.unneeded.intersection(status.nodes))),
    }


def _health(healthy: bool, counts: NodeCounts) -> Json:
    registered: Json = {
        "total": counts.registered,
        "ready": counts.ready,
        "notStarted": counts.not_started,
        "suspended": counts.suspended,
    }
    if counts.being_deleted:
        registered["beingDeleted"] = counts.being_deleted
    if counts.unready:
        registered["unready"] = {"total": counts.unready, "resourceUnready": counts.resource_unready}
    return {
        "status": "Healthy" if healthy else "Unhealthy",
        "nodeCounts": {
            "registered": registered,
            "longUnregistered": counts.long_unregistered,
            "unregistered": counts.unregistered,
        },
    }


def _scale_down(candidates: int) -> Json:
    return {"status": "CandidatesPresent", "candidates": candidates} if candidates else {"status": "NoCandidates"}


def _conditions(status: Json) -> Iterator[tuple[tuple[str, str], Json]]:
    for scope in (status["clusterWide"], *status["nodeGroups"]):
        for aspect in ("health", "scaleUp", "scaleDown"):
            yield (scope.get("name", ""), aspect), scope[aspect]
