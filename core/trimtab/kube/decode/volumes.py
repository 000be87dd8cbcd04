"""PersistentVolumes and their claims."""

from msgspec import field

from trimtab.kube.decode.amounts import resources
from trimtab.kube.decode.interning import shared
from trimtab.kube.decode.pods.schema import OwnerReference, Present, Requirements
from trimtab.kube.decode.selectors import LabelSelector, NodeSelector, node_terms, selector
from trimtab.kube.decode.wire import Metadata, Quantities, Wire
from trimtab.model.cluster.objects import DISPOSABLE, Claim, Volume
from trimtab.model.frozen import FrozenMap

# Older than the field, and still ahead of it.
_CLASS_ANNOTATION = "volume.beta.kubernetes.io/storage-class"


class _PhaseStatus(Wire):
    phase: str = ""


class _ClaimSpec(Wire):
    storage_class_name: str = ""
    volume_name: str = ""
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    resources: Requirements = field(default_factory=Requirements)
    selector: LabelSelector | None = None


class _ClaimMetadata(Metadata):
    owner_references: tuple[OwnerReference, ...] = ()


class ClaimObject(Wire):
    metadata: _ClaimMetadata
    spec: _ClaimSpec = field(default_factory=_ClaimSpec)
    status: _PhaseStatus = field(default_factory=_PhaseStatus)


class _Csi(Wire):
    driver: str = ""
    volume_handle: str = ""


class _ClaimReference(Wire):
    name: str = ""
    namespace: str = "default"


class _VolumeAffinity(Wire):
    required: NodeSelector | None = None


class _VolumeSpec(Wire):
    storage_class_name: str = ""
    access_modes: tuple[str, ...] = ()
    volume_mode: str = "Filesystem"
    capacity: Quantities = {}
    csi: _Csi | None = None
    local: Present | None = None
    host_path: Present | None = None
    nfs: Present | None = None
    persistent_volume_reclaim_policy: str = "Retain"
    claim_ref: _ClaimReference | None = None
    node_affinity: _VolumeAffinity = field(default_factory=_VolumeAffinity)


class VolumeObject(Wire):
    metadata: Metadata
    spec: _VolumeSpec = field(default_factory=_VolumeSpec)
    status: _PhaseStatus = field(default_factory=_PhaseStatus)


def claim(source: ClaimObject) -> Claim:
    metadata, spec = source.metadata, source.spec
    return Claim(
        namespace=metadata.namespace or "default",
        name=metadata.name,
        storage_class=metadata.annotations.get(_CLASS_ANNOTATION, spec.storage_class_name),
        volume=spec.volume_name,
        bound=bool(spec.volume_name) and "pv.kubernetes.io/bind-completed" in metadata.annotations,
        selected_node=metadata.annotations.get("volume.kubernetes.io/selected-node", ""),
        access_modes=shared(spec.access_modes),
        volume_mode=spec.volume_mode,
        size=resources(spec.resources.requests, "$.spec.resources.requests").get("storage", 0),
        selector=selector(spec.selector),
        lost=source.status.phase == "Lost",
        ephemeral=any(owner.controller and owner.kind == "Pod" for owner in metadata.owner_references),
        deleting=metadata.deletion_timestamp is not None,
    )


def volume(source: VolumeObject) -> Volume:
    metadata, spec = source.metadata, source.spec
    csi = spec.csi or _migrated(metadata)
    sources = {"local": spec.local, "hostPath": spec.host_path, "nfs": spec.nfs}
    return Volume(
        name=metadata.name,
        labels=shared(FrozenMap(metadata.labels)),
        storage_class=metadata.annotations.get(_CLASS_ANNOTATION, spec.storage_class_name),
        driver=csi.driver,
        handle=csi.volume_handle,
        node_affinity=shared(node_terms(spec.node_affinity.required)),
        access_modes=shared(spec.access_modes),
        volume_mode=spec.volume_mode,
        size=resources(spec.capacity, "$.spec.capacity").get("storage", 0),
        claim=f"{spec.claim_ref.namespace}/{spec.claim_ref.name}" if spec.claim_ref else "",
        available=source.status.phase == "Available" and metadata.deletion_timestamp is None,
        holds_data=_holds_data(spec, source.status.phase),
        source=next((name for name, present in sources.items() if present), ""),
        disposable=metadata.annotations[DISPOSABLE] == "true" if DISPOSABLE in metadata.annotations else None,
    )


def _holds_data(spec: _VolumeSpec, phase: str) -> bool:
    if phase in ("Released", "Failed"):
        return spec.persistent_volume_reclaim_policy == "Retain"
    return phase == "Bound" or (phase != "Available" and spec.claim_ref is not None)


def _migrated(metadata: Metadata) -> _Csi:
    """Kubernetes notes on an in-tree volume which CSI driver now serves it, so we need no table of clouds."""
    driver = metadata.annotations.get("pv.kubernetes.io/migrated-to")
    return _Csi(driver, metadata.name) if driver else _Csi()
