"""Which of a Deployment's ReplicaSets it would scale up."""

from collections import defaultdict
from collections.abc import Iterable

from msgspec.structs import replace

from trimtab.inputs.dumps.dump import blaming
from trimtab.inputs.files.objects import FileObject
from trimtab.kube.decode.wire import Metadata, Reader, Wire, seconds
from trimtab.model.cluster.view import Cluster


class _ReplicaSet(Wire):
    metadata: Metadata


_read = Reader(_ReplicaSet)


def without_old_revisions(cluster: Cluster, replica_sets: Iterable[FileObject]) -> Cluster:
    """Leaves out the empty ReplicaSets that a later one has replaced. Raises InputError."""
    by_deployment = defaultdict(list)
    for obj in replica_sets:
        key = f"ReplicaSet/{obj.namespace or 'default'}/{obj.name}"
        controller = cluster.controllers.get(key)
        if controller and controller.template and (suffix := controller.template.labels.get("pod-template-hash")):
            by_deployment[key.removesuffix(f"-{suffix}")].append((_recency(obj), key))
    old = {key for revisions in by_deployment.values() for _, key in sorted(revisions)[:-1]}
    return replace(cluster, controllers={k: c for k, c in cluster.controllers.items() if c.replicas or k not in old})


def _recency(obj: FileObject) -> tuple[int, str, float]:
    """A rollback gives an old ReplicaSet the highest revision. Captures keep only the time."""
    with blaming(obj):
        metadata = _read(obj.raw).metadata
    revision = metadata.annotations.get("deployment.kubernetes.io/revision", "")
    return len(revision), revision, seconds(metadata.creation_timestamp)
