"""The pods and claims that workloads in manifests would create."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import msgspec
from msgspec import field
from msgspec.structs import replace

from trimtab.kube.decode import Decoder
from trimtab.kube.decode.wire import Reader, Wire
from trimtab.kube.dump import Dump, field_error
from trimtab.kube.files import FileObject
from trimtab.model.errors import InputError
from trimtab.model.objects import Claim
from trimtab.model.pods import Owner, Pod, PodShape

WORKLOAD_KINDS = (
    "CronJob",
    "DaemonSet",
    "Deployment",
    "Job",
    "Pod",
    "ReplicaSet",
    "ReplicationController",
    "StatefulSet",
)
Json = dict[str, Any]


class _Ordinals(Wire):
    start: int = 0


class _Spec(Wire):
    replicas: int | None = None
    parallelism: int = 1
    completions: int | None = None
    suspend: bool = False
    template: Json = field(default_factory=dict)
    ordinals: _Ordinals = field(default_factory=_Ordinals)
    volume_claim_templates: tuple[Json, ...] = ()
    job_template: "_Workload | None" = None


class _Workload(Wire):
    spec: _Spec = field(default_factory=_Spec)


class _Target(Wire):
    kind: str = ""
    name: str = ""


class _AutoscalerSpec(Wire):
    scale_target_ref: _Target = field(default_factory=_Target)
    min_replicas: int = 1


class _Autoscaler(Wire):
    spec: _AutoscalerSpec = field(default_factory=_AutoscalerSpec)


class _PriorityClass(Wire):
    value: int
    global_default: bool = False


_read_workload = Reader(_Workload)
_read_autoscaler = Reader(_Autoscaler)
_read_priority_class = Reader(_PriorityClass)


@dataclass(frozen=True, kw_only=True)
class Workload:
    source: FileObject
    # None where the manifest leaves it to the cluster.
    replicas: int | None
    # What an HPA in the manifests would raise it to.
    min_replicas: int = 0
    first_ordinal: int = 1
    shape: PodShape
    template: Json
    claim_templates: tuple[Json, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.source.kind} {self.shape.namespace}/{self.source.name}"

    @property
    def owner(self) -> Owner | None:
        kind = self.source.kind
        return (
            None
            if kind == "Pod"
            else Owner({"Deployment": "ReplicaSet", "CronJob": "Job"}.get(kind, kind), self.source.name)
        )

    def replica(self, name: str, decoder: Decoder) -> tuple[Pod, list[Claim]]:
        """One pending pod, and the claims that would be made for it."""
        spec, namespace = self.template["spec"], self.shape.namespace
        own = {f"{_name_of(template)}-{name}": template for template in self.claim_templates}
        volumes = [volume for volume in spec.get("volumes") or () if volume]
        ephemeral = {
            f"{name}-{volume['name']}": volume["ephemeral"].get("volumeClaimTemplate") or {}
            for volume in volumes
            if volume.get("ephemeral")
        }
        replaced = set(map(_name_of, self.claim_templates))
        volumes = [volume for volume in volumes if volume["name"] not in replaced]
        volumes += ({"name": claim, "persistentVolumeClaim": {"claimName": claim}} for claim in own)
        written = self.template.get("metadata") or {}
        metadata = {key: written.get(key) for key in ("labels", "annotations")} | {"name": name, "namespace": namespace}
        with _blaming(self.source):
            pod = decoder.decode(
                "Pod", msgspec.json.encode({"metadata": metadata, "spec": spec | {"volumes": volumes}})
            )
            claims = [_claim(decoder, namespace, *each) for each in (own | ephemeral).items()]
        assert isinstance(pod, Pod)
        rules = replace(pod.rules, owner=self.owner, daemon=self.source.kind == "DaemonSet")
        return replace(pod, shape=self.shape, rules=rules, unschedulable=not (pod.gated or pod.node)), claims


def workloads(manifests: Dump, decoder: Decoder) -> list[Workload]:
    """Raises InputError."""
    priorities, floors = _priorities(manifests), _autoscaler_floors(manifests)
    return [
        _workload(obj, decoder, priorities, floors.get((kind, obj.namespace or "default", obj.name), 0))
        for kind in WORKLOAD_KINDS
        for obj in manifests.of_kind(kind)
        if obj.built_in
    ]


def _workload(obj: FileObject, decoder: Decoder, priorities: Mapping[str, int], floor: int) -> Workload:
    if not obj.name:
        raise InputError(f"{obj.where}: has no metadata.name. Give it one.")
    with _blaming(obj):
        spec, path = _spec_of(obj)
    with _blaming(obj, path):
        shape, _ = decoder.template(obj.namespace or "default", spec.template, daemon=obj.kind == "DaemonSet")
    pod_spec = spec.template.get("spec") or {}
    if not pod_spec.get("containers"):
        raise InputError(f"{obj.where}: {path}spec.containers is missing or empty. Check the indentation above it.")
    if pod_spec.get("priority") is None:
        shape = replace(shape, priority=priorities.get(pod_spec.get("priorityClassName") or "", shape.priority))
    if spec.replicas is not None and spec.replicas < 0:
        raise InputError(f"{obj.where}: it asks for {spec.replicas} pods. Write 0 or more.")
    return Workload(
        source=obj,
        replicas=spec.replicas,
        min_replicas=floor,
        first_ordinal=spec.ordinals.start if obj.kind == "StatefulSet" else 1,
        shape=shape,
        template=spec.template,
        claim_templates=spec.volume_claim_templates,
    )


def _spec_of(obj: FileObject) -> tuple[_Spec, str]:
    """Any workload's spec in the form of a Deployment's, and the path of its pod template."""
    if obj.kind == "Pod":
        return _Spec(replicas=1, template=obj.json()), ""
    spec = outer = _read_workload(obj.raw).spec
    path = "spec.template."
    if obj.kind == "CronJob":
        spec, path = (outer.job_template or _Workload()).spec, f"spec.jobTemplate.{path}"
    if obj.kind in ("Job", "CronJob"):
        at_once = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
        spec = replace(spec, replicas=0 if spec.suspend or outer.suspend else at_once)
    return spec, path


def _priorities(manifests: Dump) -> dict[str, int]:
    """By class, with the default under no name."""
    values: dict[str, int] = {}
    for obj in manifests.of_kind("PriorityClass"):
        with _blaming(obj):
            priority = _read_priority_class(obj.raw)
        values |= dict.fromkeys([obj.name, ""] if priority.global_default else [obj.name], priority.value)
    return values


def _autoscaler_floors(manifests: Dump) -> dict[tuple[str, str, str], int]:
    floors = {}
    for obj in manifests.of_kind("HorizontalPodAutoscaler"):
        with _blaming(obj):
            spec = _read_autoscaler(obj.raw).spec
        floors[spec.scale_target_ref.kind, obj.namespace or "default", spec.scale_target_ref.name] = spec.min_replicas
    return floors


def _name_of(claim_template: Json) -> str:
    metadata = claim_template.get("metadata")
    return str(metadata.get("name")) if isinstance(metadata, dict) else ""


def _claim(decoder: Decoder, namespace: str, name: str, template: Json) -> Claim:
    template = msgspec.convert(template, Json)
    metadata = msgspec.convert(template.get("metadata") or {}, Json) | {"name": name, "namespace": namespace}
    claim = decoder.decode("PersistentVolumeClaim", msgspec.json.encode(template | {"metadata": metadata}))
    assert isinstance(claim, Claim)
    return claim


@contextmanager
def _blaming(obj: FileObject, path: str = "") -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise field_error(obj, error, path) from None
