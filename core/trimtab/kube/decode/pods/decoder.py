"""Pods and pod templates. This is the hot path: a replica is parsed, and the rest is looked up."""

from operator import attrgetter

import msgspec
from msgspec import field
from msgspec.structs import replace

from trimtab.kube.decode.interning import InternTable, shared
from trimtab.kube.decode.pods.requests import Grants, container_requests
from trimtab.kube.decode.pods.schema import Container, PodAnnotations, PodObject, PodSpec, PodStatus, PodTemplate
from trimtab.kube.decode.pods.shapes import daemon_tolerations, gang_of, pod_rules, pod_shape
from trimtab.kube.decode.wire import Metadata, RawJson, Reader, Wire, seconds
from trimtab.model.cluster.pods import Containers, Owner, Pod, PodRules, PodShape
from trimtab.model.cluster.selectors import Labels
from trimtab.model.frozen import FrozenMap

_fingerprint = msgspec.msgpack.Encoder().encode
_NO_GRANTS = Grants()
# Keys are made of every field that is read, less what differs between replicas, so that none can be forgotten.
_KEYED_APART = ("node_name", "volumes", "containers", "init_containers")
_spec_fields = attrgetter(*(name for name in PodSpec.__struct_fields__ if name not in _KEYED_APART))
_container_fields = attrgetter(*Container.__struct_fields__)


class PodDecoder:
    def __init__(self) -> None:
        self._shapes: InternTable[PodShape] = InternTable()
        self._containers: InternTable[Containers] = InternTable()
        self._rules: InternTable[PodRules] = InternTable()

    def pod(self, source: PodObject) -> Pod | None:
        metadata, spec, status = source.metadata, source.spec, source.status
        if status.phase in ("Succeeded", "Failed"):
            return None
        owner = None
        for reference in metadata.owner_references:
            if reference.controller:
                owner = Owner(reference.kind, reference.name)
        if owner and owner.kind == "Deployment":
            # It is surging. Its replacement is the ReplicaSet's to make.
            owner = next((Owner(r.kind, r.name) for r in metadata.owner_references if r.kind == "ReplicaSet"), owner)
        if spec.node_name and owner and owner.kind == "DaemonSet":
            _unpin(spec)
        ready_since, unschedulable, infeasible = _conditions(status)
        grants = _grants(status, infeasible) if spec.node_name else _NO_GRANTS
        claims, ephemeral_claims, local_volumes = _volumes(spec, metadata.name)
        return Pod(
            name=metadata.name,
            shape=self._shape(metadata.namespace or "default", metadata.labels, spec, grants, bool(metadata.uid)),
            containers=self.containers(spec),
            rules=self._rules_of(owner, metadata.annotations, local_volumes, spec, gang_of(metadata, spec)),
            uid=metadata.uid,
            node=shared(spec.node_name) or None,
            nominated_node=status.nominated_node_name or None,
            unschedulable=unschedulable,
            gated=bool(spec.scheduling_gates),
            running=status.phase != "Pending",
            ready=ready_since is not None,
            ready_since=ready_since or 0.0,
            created=seconds(metadata.creation_timestamp),
            started=status.start_time.timestamp() if status.start_time else None,
            deleted=metadata.deletion_timestamp.timestamp() if metadata.deletion_timestamp else None,
            claims=claims,
            ephemeral_claims=ephemeral_claims,
            read_only_claims=_read_only_claims(spec) if claims else (),
            made_claims=_made_claims(status) if spec.resource_claims else (),
        )

    def template(self, namespace: str, template: PodTemplate, *, daemon: bool) -> tuple[PodShape, PodRules]:
        metadata, spec = template.metadata, template.spec
        annotations = metadata.annotations
        if daemon:
            spec = replace(spec, tolerations=daemon_tolerations(spec))
            annotations = replace(annotations, daemon="true")
        _, _, local_volumes = _volumes(spec, "")
        return (
            self._shape(namespace, metadata.labels, spec, _NO_GRANTS, admitted=False),
            self._rules_of(None, annotations, local_volumes, spec, gang_of(metadata, spec)),
        )

    def containers(self, spec: PodSpec) -> Containers:
        key = _fingerprint((_all_containers(spec), spec.resources))
        return self._containers.get(key) or self._containers.add(key, container_requests(spec))

    def _shape(self, namespace: str, labels: Labels, spec: PodSpec, grants: Grants, admitted: bool) -> PodShape:
        key = _fingerprint((namespace, labels, _spec_fields(spec), _all_containers(spec), grants, admitted))
        return self._shapes.get(key) or self._shapes.add(key, pod_shape(namespace, labels, spec, grants, admitted))

    def _rules_of(
        self,
        owner: Owner | None,
        annotations: PodAnnotations,
        local: tuple[str, ...],
        spec: PodSpec,
        gang: tuple[str, str] | None,
    ) -> PodRules:
        key = (owner, annotations, local, spec.termination_grace_period_seconds, gang)
        return self._rules.get(key) or self._rules.add(key, pod_rules(*key))


def _all_containers(spec: PodSpec) -> object:
    return list(map(_container_fields, spec.init_containers)), list(map(_container_fields, spec.containers))


def _unpin(spec: PodSpec) -> None:
    """Drop the affinity that sent a DaemonSet's pod to its node, so that all its bound pods share a shape."""
    node_affinity = spec.affinity.node_affinity if spec.affinity else None
    if node_affinity and node_affinity.required:
        terms = node_affinity.required.node_selector_terms
        if any(term.match_fields and not term.match_expressions for term in terms):
            node_affinity.required = None
        for term in terms:
            term.match_fields = ()


def _conditions(status: PodStatus) -> tuple[float | None, bool, bool]:
    """Since when the pod is ready, whether it is unschedulable, and whether it has had a resize turned down."""
    ready_since = None
    unschedulable = infeasible = False
    for condition in status.conditions:
        if condition.type == "Ready":
            ready_since = seconds(condition.last_transition_time) if condition.status == "True" else None
        elif condition.reason == "Unschedulable":
            unschedulable |= condition.type == "PodScheduled" and condition.status == "False"
        elif condition.reason == "Infeasible":
            infeasible |= condition.type == "PodResizePending"
    return ready_since, unschedulable, infeasible


def _grants(status: PodStatus, infeasible: bool) -> Grants:
    containers = status.container_statuses + status.init_container_statuses
    return Grants(containers, status.resources, status.allocated_resources, infeasible)


def _volumes(spec: PodSpec, pod_name: str) -> tuple[tuple[str, ...], tuple[str, ...], tuple[str, ...]]:
    """The names of all claims, of the ephemeral ones among them, and of the volumes on the node's own disk."""
    claims: tuple[str, ...] = ()
    ephemeral: tuple[str, ...] = ()
    local: tuple[str, ...] = ()
    for volume in spec.volumes:
        if volume.persistent_volume_claim:
            claims += (volume.persistent_volume_claim.claim_name,)
        elif volume.ephemeral:
            ephemeral += (f"{pod_name}-{volume.name}",)
        elif volume.host_path or (volume.empty_dir and volume.empty_dir.medium != "Memory"):
            local += (volume.name,)
    return claims + ephemeral, ephemeral, local


def _read_only_claims(spec: PodSpec) -> tuple[str, ...]:
    sources = (volume.persistent_volume_claim for volume in spec.volumes)
    return tuple(source.claim_name for source in sources if source and source.read_only)


def _made_claims(status: PodStatus) -> tuple[tuple[str, str], ...]:
    return tuple((each.name, each.resource_claim_name) for each in status.resource_claim_statuses)


class _Placement(Wire):
    node_name: str = ""


class _Outline(Wire):
    metadata: Metadata
    spec: _Placement = field(default_factory=_Placement)


_read_outline = Reader(_Outline)


def unreadable_pod(raw: RawJson, error: ValueError) -> Pod:
    """Stands in for a pod that cannot be decoded. Being unmodelled, it keeps a node that might otherwise look empty."""
    # Only fields that the API server has validated.
    source = _read_outline(raw)
    metadata, node = source.metadata, source.spec.node_name
    shape = PodShape(
        namespace=metadata.namespace, labels=FrozenMap(metadata.labels), unmodelled=f"cannot be read: {error}"
    )
    return Pod(name=metadata.name, shape=shape, uid=metadata.uid, node=node or None, running=bool(node))
