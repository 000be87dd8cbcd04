"""The bounds that HorizontalPodAutoscalers put on workloads."""

from collections.abc import Iterable

from msgspec import field

from trimtab.inputs.dumps.dump import blaming
from trimtab.inputs.files.objects import FileObject
from trimtab.kube.decode.wire import Int32, Reader, Wire
from trimtab.model.errors import InputError

AUTOSCALER = "HorizontalPodAutoscaler"


class _ScaleTarget(Wire):
    kind: str = ""
    name: str = ""


class HpaBounds(Wire):
    scale_target_ref: _ScaleTarget = field(default_factory=_ScaleTarget)
    min_replicas: Int32 = 1
    max_replicas: Int32 | None = None

    def bounded(self, replicas: int) -> int:
        return max(self.min_replicas, min(replicas, self.max_replicas or replicas))


class _AutoscalerObject(Wire):
    spec: HpaBounds = field(default_factory=HpaBounds)


_read = Reader(_AutoscalerObject)


def autoscaler_of(obj: FileObject) -> HpaBounds:
    """Raises InputError."""
    with blaming(obj):
        spec = _read(obj.raw).spec
    if spec.min_replicas < 0:
        raise InputError(f"{obj.where}: spec.minReplicas is {spec.min_replicas}. Write 1 or more.")
    if spec.max_replicas is not None and spec.max_replicas < (least := max(spec.min_replicas, 1)):
        raise InputError(f"{obj.where}: spec.maxReplicas is {spec.max_replicas}. Write {least} or more.")
    return spec


def autoscalers_by_target(objects: Iterable[FileObject], namespace: str = "default") -> dict[str, HpaBounds]:
    """Keyed as `Deployment shop/cart`. Raises InputError."""
    found = {}
    for obj in objects:
        autoscaler = autoscaler_of(obj)
        target = autoscaler.scale_target_ref
        found[f"{target.kind} {obj.namespace or namespace}/{target.name}"] = autoscaler
    return found
