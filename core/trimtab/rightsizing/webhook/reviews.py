"""The answer to one AdmissionReview. A pod is never refused."""

import asyncio
import base64
import time
from collections.abc import Iterator, Sequence

import msgspec
import structlog
from msgspec import field

from trimtab.kube.api.client import Json
from trimtab.kube.decode import Decoder
from trimtab.kube.decode.wire import Wire
from trimtab.model.quantity import Resources, format_quantity
from trimtab.rightsizing.advice.new_pods import at_birth
from trimtab.rightsizing.advice.precedence import followed
from trimtab.rightsizing.objects import FIELDS, RESOURCES, SizedContainer, SizedPod, Vpa
from trimtab.rightsizing.sources.access import Complaints
from trimtab.rightsizing.sources.decode.pod import OBSERVED, UPDATES, decode_pod
from trimtab.rightsizing.sources.decode.vpa import decode_vpa
from trimtab.rightsizing.webhook.caches import Caches

log = structlog.get_logger()

# A new controller's pods can arrive before its own watch event does. They wait up to a quarter of a second for it.
_LOOKS, _BETWEEN_LOOKS = 50, 0.005


class _Kind(Wire):
    kind: str = ""


class _Request(Wire):
    uid: str
    kind: _Kind = field(default_factory=_Kind)
    operation: str = ""
    sub_resource: str = ""
    namespace: str = ""
    object: Json | None = None
    old_object: Json | None = None


class _Review(Wire):
    request: _Request


_decode_review = msgspec.json.Decoder(_Review).decode


class Reviewer:
    def __init__(self, caches: Caches) -> None:
        self._caches, self._decoder, self._complaints = caches, Decoder(), Complaints()

    async def answer(self, body: bytes) -> bytes:
        """Raises ValueError, or RecursionError, for what is no AdmissionReview."""
        request, verdict = _decode_review(body).request, Json()
        try:
            verdict = await self._verdict(request)
        except Exception as error:
            if self._complaints.is_new(type(error)):
                log.exception("An object is admitted unchanged", kind=request.kind.kind, namespace=request.namespace)
        response = {"uid": request.uid, "allowed": True, **verdict}
        return msgspec.json.encode(
            {"apiVersion": "admission.k8s.io/v1", "kind": "AdmissionReview", "response": response}
        )

    async def _verdict(self, request: _Request) -> Json:
        if request.object is None or request.sub_resource:
            return {}
        if request.kind.kind == "VerticalPodAutoscaler":
            problem = _problem(request.object, request)
            # One that was wrong already can still be labelled, or lose its finalizers.
            if problem and not (request.old_object and request.old_object.get("spec") == request.object.get("spec")):
                return {"allowed": False, "status": {"code": 400, "message": problem}}
        elif (request.kind.kind, request.operation) == ("Pod", "CREATE") and (patch := await self._patch(request)):
            return {"patchType": "JSONPatch", "patch": base64.b64encode(msgspec.json.encode(patch)).decode()}
        return {}

    async def _patch(self, request: _Request) -> list[Json]:
        given = request.object or {}
        pod = decode_pod(_named(given, request))
        if pod.owner is None:
            return []
        for _ in range(_LOOKS):
            if not self._caches.awaits(pod.owner):
                break
            await asyncio.sleep(_BETWEEN_LOOKS)
        index = self._caches.around(pod.owner)
        if index is None or not (vpas := [leader for _, leader in followed(index)]):
            return []

        def has_node(needs: Resources) -> bool:
            room = self._caches.room()
            # Which node it is tied to is known, but not how large that one is.
            if pod.node or (pod.owner and pod.owner.kind == "DaemonSet"):
                return room.everywhere(needs)
            # Nor is the zone of its volume.
            has_claim = any("persistentVolumeClaim" in volume for volume in given["spec"].get("volumes") or ())
            return room.somewhere(needs, self._decoder.template(pod.namespace, given)[0], in_each_zone=has_claim)

        containers = at_birth(pod, vpas[0], index, self._caches.past(vpas[0]), has_node, time.time())
        return list(_operations(given, pod, containers, vpas[0]))


def _named(given: Json, request: _Request) -> bytes:
    """A new object may have no name yet, and need not state its namespace."""
    metadata = {"name": "", **(given.get("metadata") or {}), "namespace": request.namespace}
    return msgspec.json.encode(given | {"metadata": metadata})


def _problem(vpa: Json, request: _Request) -> str | None:
    try:
        # A status is the recommender's, and no fault of whoever writes the spec.
        return decode_vpa(_named(vpa | {"status": None}, request)).problem
    except ValueError as error:
        return str(error)


def _operations(given: Json, pod: SizedPod, containers: Sequence[SizedContainer], vpa: Vpa) -> Iterator[Json]:
    places = {
        each["name"]: (f"/spec/{key}/{number}/resources", each.get("resources") or {})
        for key in ("containers", "initContainers")
        for number, each in enumerate(given["spec"].get(key) or ())
    }
    changed = []
    for old, new in zip(pod.as_template().containers, containers, strict=True):
        if new != old:
            path, resources = places[old.name]
            for name in FIELDS:
                amounts = {
                    r: format_quantity(r, n) for r in RESOURCES if (n := new.amount(name, r)) != old.amount(name, r)
                }
                resources = resources | ({name: (resources.get(name) or {}) | amounts} if amounts else {})
            changed.append(old.name)
            yield {"op": "add", "path": path, "value": resources}
    # VPA's annotations, which its updater and people's queries go by.
    before = given["metadata"].get("annotations") or {}
    after = before | {OBSERVED: ", ".join(container.name for container in pod.containers)}
    if changed:
        after[UPDATES] = f"Pod resources updated by {vpa.name}: {', '.join(changed)}"
    if after != before:
        yield {"op": "add", "path": "/metadata/annotations", "value": after}
