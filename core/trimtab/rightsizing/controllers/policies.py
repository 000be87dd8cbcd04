"""Keeps an HPA for each ScalingPolicy."""

import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import msgspec
import structlog

from trimtab.kube.api.client import Client, Json
from trimtab.kube.api.collection import Collection
from trimtab.kube.api.resources import API_RESOURCES, ApiResource
from trimtab.model.errors import KubeError
from trimtab.model.times import format_time
from trimtab.rightsizing.advice.triggers import Pinning
from trimtab.rightsizing.hpa import PolicyError, hpa_for, target_of, with_pinned_triggers
from trimtab.rightsizing.objects import Hpa, Ref
from trimtab.rightsizing.sources.access import Complaints, listing, served
from trimtab.rightsizing.sources.decode.hpa import PINNED_REQUESTS, decode_hpa

log = structlog.get_logger()

_POLICIES = API_RESOURCES["ScalingPolicy"]
_STATUS = _POLICIES.subresource("status")
_RETRY_AFTER = 30


@dataclass(frozen=True)
class _PolicyOutcome:
    reason: str
    message: str


@dataclass(frozen=True)
class _HpaWrite:
    """The server adds defaults to a spec, so an HPA is compared with what the server made of the last write."""

    wanted: Json
    stored_spec: Json | None
    outcome: _PolicyOutcome
    at: float


_READY = _PolicyOutcome("Reconciled", "The HPA of the same name follows this policy.")


class PolicyController:
    """Blocks, and is used from one thread. `on_change` is called, from any, when another pass is needed."""

    def __init__(self, client: Client, on_change: Callable[[], None], *, dry_run: bool) -> None:
        self._client, self._on_change, self._dry_run = client, on_change, dry_run
        self._complaints = Complaints()
        self._writes: dict[str, _HpaWrite] = {}
        self._pinning: Pinning | None = None

    def run(self, pinning: Pinning | None = None) -> None:
        """Without `pinning`, as when right-sizing is off or has yet to start, triggers stay pinned as they are."""
        self._pinning = pinning
        with listing(_POLICIES):
            policies = [p for p in self._watches[0].items() if "deletionTimestamp" not in p["metadata"]]
        with listing(self._hpas):
            existing = self._watches[1].items()
        by_name = {_key(hpa): hpa for hpa in existing}
        by_target: dict[Ref, list[Json]] = {}
        for hpa in existing:
            by_target.setdefault(target_of(hpa), []).append(hpa)
        uids = {policy["metadata"]["uid"] for policy in policies}
        self._writes = {uid: write for uid, write in self._writes.items() if uid in uids}
        # Of two policies for one workload, the older gets its HPA.
        for policy in sorted(policies, key=lambda policy: (policy["metadata"]["creationTimestamp"], _key(policy))):
            with self._complaints.outliving("A ScalingPolicy could not be followed", policy=_key(policy)):
                if outcome := self._reconcile(policy, by_name.get(_key(policy)), by_target):
                    self._report(policy, outcome)

    @cached_property
    def _hpas(self) -> ApiResource:
        return served(self._client, "HorizontalPodAutoscaler")

    @cached_property
    def _watches(self) -> Sequence[Collection[Json]]:
        return [self._client.watch(resource.path(), self._on_change) for resource in (_POLICIES, self._hpas)]

    def _reconcile(self, policy: Json, current: Json | None, by_target: dict[Ref, list[Json]]) -> _PolicyOutcome | None:
        """None if the caches are behind, in which case another pass is on its way."""
        try:
            wanted = hpa_for(policy, self._hpas.api_version)
        except PolicyError as error:
            return _PolicyOutcome("InvalidSpec", str(error))
        if conflict := _conflict(wanted, current, by_target):
            return _PolicyOutcome("Conflict", conflict)
        by_target.setdefault(target_of(wanted), []).append(wanted)

        metadata = policy["metadata"]
        last = self._writes.get(metadata["uid"])
        wanted = self._pinned(wanted, current, last)
        if last and last.wanted == wanted:
            in_step = current is not None and current["spec"] == last.stored_spec and _pins(current) == _pins(wanted)
            if in_step or (last.stored_spec is None and time.monotonic() - last.at < _RETRY_AFTER):
                return last.outcome
        try:
            stored, outcome = self._write(wanted, current), _READY
        except KubeError as error:
            if error.status == 409:
                return None
            stored, outcome = None, _PolicyOutcome("WriteFailed", str(error))
        self._writes[metadata["uid"]] = _HpaWrite(wanted, stored, outcome, time.monotonic())
        return outcome

    def _pinned(self, wanted: Json, current: Json | None, last: _HpaWrite | None) -> Json:
        # An HPA that was deleted or replaced has lost its record, while its pods are still resized.
        records = [current, last.wanted if last and self._pinning else None]
        before = {metered: n for hpa in records if hpa for metered, n in _decoded(hpa).pinned.items()}
        requests = self._pinning.requests(_decoded(wanted), before) if self._pinning else before
        return with_pinned_triggers(wanted, requests)

    def _write(self, wanted: Json, current: Json | None) -> Json | None:
        namespace, name = wanted["metadata"]["namespace"], wanted["metadata"]["name"]
        if self._dry_run:
            if self._complaints.is_new(str(wanted)):
                log.info("Would keep an HPA", hpa=_key(wanted), spec=wanted["spec"])
            return None
        with self._hpas.needing("update" if current else "create"):
            if current:
                # It carries the version that was seen to be ours, so it cannot land on someone else's.
                stored = self._client.write("PUT", self._hpas.path(namespace, name), _updated(current, wanted))
            else:
                stored = self._client.write("POST", self._hpas.path(namespace), wanted)
        spec: Json = stored["spec"]
        if not current or spec != current["spec"]:
            log.info("Updated an HPA" if current else "Created an HPA", hpa=_key(wanted))
        return spec

    def _report(self, policy: Json, outcome: _PolicyOutcome) -> None:
        metadata = policy["metadata"]
        if outcome != _READY and self._complaints.is_new((metadata["uid"], outcome)):
            log.warning("A ScalingPolicy is not in force", policy=_key(policy), why=outcome.message)
        ready = {
            "type": "Ready",
            "status": str(outcome == _READY),
            "reason": outcome.reason,
            "message": outcome.message,
            "observedGeneration": metadata["generation"],
        }
        old: Json = next(iter(policy.get("status", {}).get("conditions", ())), {})
        if self._dry_run or ready.items() <= old.items():
            return
        since = old.get("lastTransitionTime") if old.get("status") == ready["status"] else None
        ready["lastTransitionTime"] = since or format_time(time.time())
        status = {"observedGeneration": metadata["generation"], "conditions": [ready]}
        with _STATUS.needing("patch"):
            self._client.write("PATCH", _STATUS.path(metadata["namespace"], metadata["name"]), {"status": status})


def _decoded(hpa: Json) -> Hpa:
    return decode_hpa(msgspec.json.encode(hpa))


def _pins(hpa: Json) -> str | None:
    pins: str | None = hpa["metadata"].get("annotations", {}).get(PINNED_REQUESTS)
    return pins


def _updated(current: Json, wanted: Json) -> Json:
    theirs = {key: value for key, value in current["metadata"].get("annotations", {}).items() if key != PINNED_REQUESTS}
    annotations = theirs | wanted["metadata"].get("annotations", {})
    return current | {"metadata": current["metadata"] | {"annotations": annotations}, "spec": wanted["spec"]}


def _conflict(wanted: Json, current: Json | None, by_target: Mapping[Ref, Sequence[Json]]) -> str | None:
    name, uid = wanted["metadata"]["name"], wanted["metadata"]["ownerReferences"][0]["uid"]
    owners = current["metadata"].get("ownerReferences", ()) if current else ()
    if current and not any(owner["uid"] == uid and owner.get("controller") for owner in owners):
        return f"HPA {name} exists and is not this policy's. Delete it, or rename the policy."
    target = target_of(wanted)
    # An HPA that came later does not stop ours from being put right.
    if current and target_of(current) == target:
        return None
    if rivals := [hpa["metadata"]["name"] for hpa in by_target.get(target, ())]:
        return f"HPA {rivals[0]} already scales {target}, and two would fight. Delete it, or this policy."
    return None


def _key(obj: Json) -> str:
    return f"{obj['metadata']['namespace']}/{obj['metadata']['name']}"
