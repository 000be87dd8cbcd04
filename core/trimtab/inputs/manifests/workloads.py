"""The pods and claims that workloads in manifests would create."""

import dataclasses
from collections.abc import Iterator, Mapping
from typing import Any

import msgspec
from msgspec import field
from msgspec.structs import replace

from trimtab.inputs.dumps.dump import blaming
from trimtab.inputs.files.objects import FileObject
from trimtab.kube.decode import Decoder
from trimtab.kube.decode.wire import Int32, Reader, Wire
from trimtab.model.cluster.objects import Claim, WrittenRequests
from trimtab.model.cluster.pods import Containers, Owner, Pod, PodShape
from trimtab.model.errors import InputError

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
# Stands for the hash by which a Deployment names its ReplicaSet, and labels that one's pods.
NEW_REVISION = "added"
Json = dict[str, Any]


class _Ordinals(Wire):
    start: Int32 = 0


class _ManifestSpec(Wire):
    replicas: Int32 | None = None
    parallelism: Int32 = 1
    completions: Int32 | None = None
    suspend: bool = False
    template: Json = field(default_factory=dict)
    ordinals: _Ordinals = field(default_factory=_Ordinals)
    volume_claim_templates: tuple[Json, ...] = ()
    job_template: "_WorkloadManifest | None" = None


class _WorkloadManifest(Wire):
    spec: _ManifestSpec = field(default_factory=_ManifestSpec)


class PriorityClass(Wire):
    value: Int32
    global_default: bool = False
    preemption_policy: str = ""


class _ClaimTemplate(Wire):
    metadata: Json | None = None


_read_workload = Reader(_WorkloadManifest)


@dataclasses.dataclass(frozen=True, kw_only=True)
class ManifestWorkload:
    """Two are equal if they ask the same of a cluster."""

    source: FileObject = dataclasses.field(compare=False)
    # None where the manifest leaves it to the cluster.
    replicas: int | None
    first_ordinal: int = 1
    shape: PodShape
    containers: Containers = dataclasses.field(compare=False)
    written: WrittenRequests = dataclasses.field(compare=False)
    template: Json = dataclasses.field(compare=False)
    claim_templates: tuple[Json, ...] = ()

    @property
    def title(self) -> str:
        return f"{self.source.kind} {self.shape.namespace}/{self.source.name}"

    @property
    def owner(self) -> Owner | None:
        kind, name = self.source.kind, self.source.name
        if kind == "Deployment":
            return Owner("ReplicaSet", f"{name}-{NEW_REVISION}")
        return None if kind == "Pod" else Owner("Job" if kind == "CronJob" else kind, name)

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
        with blaming(self.source):
            pod = decoder.decode(
                "Pod", msgspec.json.encode({"metadata": metadata, "spec": spec | {"volumes": volumes}})
            )
            claims = [_claim(decoder, namespace, *each) for each in (own | ephemeral).items()]
        assert isinstance(pod, Pod)
        rules = replace(pod.rules, owner=self.owner, daemon=self.source.kind == "DaemonSet")
        return replace(pod, shape=self.shape, rules=rules, unschedulable=not (pod.gated or pod.node)), claims


def makers(owner: Owner, labels: Mapping[str, object]) -> Iterator[tuple[str, str]]:
    """The kind and name of an object's owner, and of the Deployment or CronJob that named that after itself."""
    yield owner.kind, owner.name
    parent, _, suffix = owner.name.rpartition("-")
    if owner.kind == "ReplicaSet" and suffix == labels.get("pod-template-hash"):
        yield "Deployment", parent
    elif owner.kind == "Job" and suffix.isdecimal() and len(suffix) >= 8:
        yield "CronJob", parent


def workload_in(
    obj: FileObject, namespace: str, decoder: Decoder, priorities: Mapping[str, PriorityClass]
) -> ManifestWorkload:
    """`namespace` is for an object that names none. Raises InputError."""
    if not obj.name:
        raise InputError(f"{obj.where}: has no metadata.name. Give it one.")
    with blaming(obj):
        spec, path = _spec_of(obj)
    with blaming(obj, path):
        shape, _ = decoder.template(obj.namespace or namespace, spec.template, daemon=obj.kind == "DaemonSet")
    pod_spec = spec.template.get("spec") or {}
    if not pod_spec.get("containers"):
        raise InputError(f"{obj.where}: {path}spec.containers is missing or empty. Check the indentation above it.")
    if pod_spec.get("priority") is None and (given := priorities.get(pod_spec.get("priorityClassName") or "")):
        shape = replace(shape, priority=given.value, preempts=shape.preempts and given.preemption_policy != "Never")
    if spec.replicas is not None and spec.replicas < 0:
        raise InputError(f"{obj.where}: it asks for {spec.replicas} pods. Write 0 or more.")
    claim_templates = spec.volume_claim_templates if obj.kind == "StatefulSet" else ()
    for place, template in _claim_places(claim_templates, pod_spec, path):
        with blaming(obj, place):
            _claim(decoder, shape.namespace, obj.name, template)
    return ManifestWorkload(
        source=obj,
        replicas=spec.replicas,
        first_ordinal=spec.ordinals.start if obj.kind == "StatefulSet" else 1,
        shape=shape,
        containers=decoder.containers(spec.template),
        written=decoder.written_requests(spec.template),
        template=spec.template,
        claim_templates=claim_templates,
    )


def _spec_of(obj: FileObject) -> tuple[_ManifestSpec, str]:
    """Any workload's spec in the form of a Deployment's, and the path of its pod template."""
    if obj.kind == "Pod":
        return _ManifestSpec(replicas=1, template=obj.json()), ""
    spec = outer = _read_workload(obj.raw).spec
    path = "spec.template."
    if obj.kind == "CronJob":
        spec, path = (outer.job_template or _WorkloadManifest()).spec, f"spec.jobTemplate.{path}"
    if obj.kind in ("Job", "CronJob"):
        at_once = spec.parallelism if spec.completions is None else min(spec.parallelism, spec.completions)
        spec = replace(spec, replicas=0 if spec.suspend or outer.suspend else at_once)
    return spec, path


def _claim_places(own: tuple[Json, ...], pod_spec: Json, pod_path: str) -> Iterator[tuple[str, Json]]:
    """Each claim template with its path, for errors."""
    for index, template in enumerate(own):
        yield f"spec.volumeClaimTemplates[{index}].", template
    for index, volume in enumerate(pod_spec.get("volumes") or ()):
        if volume and volume.get("ephemeral"):
            place = f"{pod_path}spec.volumes[{index}].ephemeral.volumeClaimTemplate."
            yield place, volume["ephemeral"].get("volumeClaimTemplate") or {}


def _name_of(claim_template: Json) -> str:
    metadata = claim_template.get("metadata")
    return str(metadata.get("name")) if isinstance(metadata, dict) else ""


def _claim(decoder: Decoder, namespace: str, name: str, template: Json) -> Claim:
    metadata = (msgspec.convert(template, _ClaimTemplate).metadata or {}) | {"name": name, "namespace": namespace}
    claim = decoder.decode("PersistentVolumeClaim", msgspec.json.encode(template | {"metadata": metadata}))
    assert isinstance(claim, Claim)
    return claim
