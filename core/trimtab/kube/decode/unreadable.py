"""What stands in for a pod that cannot be decoded. Without one, its node might look empty."""

from msgspec import field

from trimtab.kube.decode.wire import Metadata, RawJson, Reader, Wire
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.frozen import FrozenMap


class _Placement(Wire):
    node_name: str = ""


class _Outline(Wire):
    metadata: Metadata
    spec: _Placement = field(default_factory=_Placement)


_read = Reader(_Outline)


def unreadable_pod(raw: RawJson, error: ValueError) -> Pod:
    """Reads only fields that the API server has validated. Being unmodelled, the pod keeps its node."""
    source = _read(raw)
    metadata, node = source.metadata, source.spec.node_name
    shape = PodShape(
        namespace=metadata.namespace, labels=FrozenMap(metadata.labels), unmodelled=f"cannot be read: {error}"
    )
    return Pod(name=metadata.name, shape=shape, uid=metadata.uid, node=node or None, running=bool(node))
