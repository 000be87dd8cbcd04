"""The bounds that HorizontalPodAutoscalers put on workloads."""

from collections.abc import Iterable

from msgspec import field

from trimtab.kube.decode.wire import Reader, Wire
from trimtab.kube.dump import blaming
from trimtab.kube.files import FileObject

AUTOSCALER = "HorizontalPodAutoscaler"


class _Target(Wire):
    kind: str = ""
    name: str = ""


class Autoscaler(Wire):
    scale_target_ref: _Target = field(default_factory=_Target)
    min_replicas: int = 1
    max_replicas: int | None = None

    def bounded(self, replicas: int) -> int:
        return max(self.min_replicas, min(replicas, self.max_replicas or replicas))


class _AutoscalerObject(Wire):
    spec: Autoscaler = field(default_factory=Autoscaler)


_read = Reader(_AutoscalerObject)


def autoscaler_of(obj: FileObject) -> Autoscaler:
    """Raises InputError."""
    with blaming(obj):
        return _read(obj.raw).spec


def autoscalers_by_target(objects: Iterable[FileObject], namespace: str = "default") -> dict[str, Autoscaler]:
    """Keyed as `Deployment shop/cart`. Raises InputError."""
    found = {}
    for obj in objects:
        autoscaler = autoscaler_of(obj)
        target = autoscaler.scale_target_ref
        found[f"{target.kind} {obj.namespace or namespace}/{target.name}"] = autoscaler
    return found
