"""Carries out resizes, asks the loop for evictions, and reports what cannot be done."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

import structlog

from trimtab.control.ports import MoveEnd
from trimtab.kube.api.client import Client, Json
from trimtab.kube.api.resources import API_RESOURCES, MissingRuleError
from trimtab.model.errors import KubeError, ignoring
from trimtab.model.quantity import format_quantity
from trimtab.model.times import format_time
from trimtab.rightsizing.advice.updates import APPLYING_MODES, Evict, Leave, Resize, Situation, Updater
from trimtab.rightsizing.controllers.handover import Ended, Request
from trimtab.rightsizing.objects import SizedContainer, SizedPod, Vpa
from trimtab.rightsizing.sources.access import Complaints

log = structlog.get_logger()

_PODS, _LEASES, _EVENTS = API_RESOURCES["Pod"], API_RESOURCES["Lease"], API_RESOURCES["Event"]
_RESIZE, _VPAS = _PODS.subresource("resize"), API_RESOURCES["VerticalPodAutoscaler"]
_WEBHOOK_LEASE = "vpa-admission-controller"
_WEBHOOK_STALE_AFTER = 60
# Invalid, over a quota, or sent to a server that is too old to resize.
_REFUSALS = (400, 403, 404, 405, 422)
# The causes of a 403 that are about the pod's node. A replacement may do better on another.
_NODE_CAUSES = frozenset({"NodeCapacity", "UnsupportedPlatform"})


def webhook_is_live(client: Client, namespace: str, now: float) -> bool:
    with ignoring(404), _LEASES.needing("get"):
        renewed = client.get(_LEASES.path(namespace, _WEBHOOK_LEASE)).get("spec", {}).get("renewTime")
        return bool(renewed) and now - datetime.fromisoformat(renewed).timestamp() <= _WEBHOOK_STALE_AFTER
    return False


def lowering_limits_needs_restart(client: Client) -> bool:
    # Managed clusters write the minor version as "33+".
    return str(client.get("/version").get("minor")).rstrip("+") == "33"


class Applier:
    def __init__(self, client: Client, complaints: Complaints, *, dry_run: bool) -> None:
        self._client, self._complaints, self._dry_run = client, complaints, dry_run
        self.updater = Updater()

    def apply(self, vpa: Vpa, situation: Situation) -> list[Request]:
        """Returns the evictions to ask for."""
        left: dict[str, list[str]] = defaultdict(list)
        requests = []
        for update in self.updater.decide(vpa, situation):
            if isinstance(update, Leave):
                left[update.why].append(update.pod.name)
            elif isinstance(update, Evict):
                requests.append(Request(vpa, update, situation))
            elif self._dry_run:
                if self._complaints.is_new(("resize", update.pod.uid)):
                    log.info("Would resize a pod", pod=update.pod.key, change=_in_words(update.pod, update.containers))
            else:
                with self._complaints.outliving("A pod could not be updated", pod=update.pod.key):
                    self._resize(update, vpa, situation)
        for why, names in left.items():
            self._report_left(vpa, names, why, situation.now)
        return requests

    def note_end(self, ended: Ended, now: float) -> None:
        (vpa, eviction, situation), pod = ended.request, ended.request.eviction.pod
        if ended.end is MoveEnd.EVICTED:
            self.updater.evicted(vpa, eviction, situation.index, now)
            log.info("Evicted a pod to resize it", pod=pod.key, why=eviction.why)
            self._event(vpa, "Normal", "EvictedPod", f"Evicted pod {pod.name}, because {eviction.why}.", now)
        elif ended.end is MoveEnd.FAILED:
            self.updater.not_evicted(vpa, ended.why, now)
        else:
            self._report_left(vpa, [pod.name], f"{eviction.why}, but it cannot be moved: {ended.why}", now)

    def report_overruled(self, vpa: Vpa, by: Vpa, now: float) -> None:
        why = f"its pods follow VPA {by.name}, on {by.target}. Delete one of the two, or set its updateMode to Off"
        if vpa.mode in APPLYING_MODES and self._complaints.is_new((vpa.key, why)):
            log.warning("A VPA is not applied", vpa=vpa.key, why=why)
            self._event(vpa, "Warning", "NotResized", f"This VPA is not applied: {why}.", now)

    def _report_left(self, vpa: Vpa, names: Sequence[str], why: str, now: float) -> None:
        if self._complaints.is_new((vpa.key, why)):
            pods = f"Pod {names[0]}" if len(names) == 1 else f"Pod {names[0]}, like {len(names) - 1} more,"
            log.warning("Pods stay at their size", vpa=vpa.key, pods=len(names), why=why)
            self._event(vpa, "Warning", "NotResized", f"{pods} stays at its size: {why}.", now)

    def _resize(self, resize: Resize, vpa: Vpa, situation: Situation) -> None:
        pod = resize.pod
        with _PODS.needing("get"):
            fresh = self._client.get(_PODS.path(pod.namespace, pod.name))
        if fresh["metadata"]["uid"] != pod.uid:
            return
        try:
            with _RESIZE.needing("patch"):
                self._client.write("PATCH", _RESIZE.path(pod.namespace, pod.name), _resize_patch(fresh, resize))
        except KubeError as error:
            if error.status in _REFUSALS and not isinstance(error, MissingRuleError):
                why = str(error).partition(": ")[2]
                forbidden = error.status == 403 and _NODE_CAUSES.isdisjoint(error.causes)
                self.updater.refused(pod, why, situation.now, forbidden=forbidden)
            raise
        self.updater.resized(pod, situation.now)
        change = _in_words(pod, resize.containers)
        log.info("Resized a pod", pod=pod.key, change=change)
        self._event(vpa, "Normal", "Resized", f"Resized pod {pod.name}: {change}.", situation.now)

    def _event(self, vpa: Vpa, severity: str, reason: str, message: str, now: float) -> None:
        if self._dry_run:
            return
        identity = {"namespace": vpa.namespace, "name": vpa.name, "uid": vpa.uid}
        event = {
            "metadata": {"generateName": f"{vpa.name}-"},
            "involvedObject": {"apiVersion": _VPAS.api_version, "kind": _VPAS.kind, **identity},
            "type": severity,
            "reason": reason,
            "message": message[:1024],
            "source": {"component": "trimtab"},
            "count": 1,
            **dict.fromkeys(("firstTimestamp", "lastTimestamp"), format_time(now)),
        }
        with self._complaints.outliving("An event could not be recorded"), _EVENTS.needing("create"):
            self._client.write("POST", _EVENTS.path(vpa.namespace), event)


def _resize_patch(fresh: Json, resize: Resize) -> Json:
    """A merge patch replaces lists whole, so it repeats every container, and holds only for the version just read."""
    spec = {field: fresh["spec"][field] for field in ("containers", "initContainers") if field in fresh["spec"]}
    by_name = {each["name"]: each for containers in spec.values() for each in containers}
    for old, new in zip(resize.pod.containers, resize.containers, strict=True):
        for resource, request in new.requests.items():
            if resize.controls(old.name, resource) and (request != old.requests.get(resource) or old.awaits(resource)):
                resources = by_name[old.name].setdefault("resources", {})
                resources.setdefault("requests", {})[resource] = format_quantity(resource, request)
                if resource in new.limits and not resize.controlled[old.name].requests_only:
                    resources.setdefault("limits", {})[resource] = format_quantity(resource, new.limits[resource])
    return {"metadata": {"resourceVersion": fresh["metadata"]["resourceVersion"]}, "spec": spec}


def _in_words(pod: SizedPod, containers: Sequence[SizedContainer]) -> str:
    return ", ".join(
        f"{name} {resource} from {format_quantity(resource, old)} to {format_quantity(resource, new)}"
        for name, resource, old, new in pod.request_changes(containers)
    )
