"""The objects by which admission adds to a pod's requests: LimitRanges and RuntimeClasses."""

from msgspec import field

from trimtab.kube.decode.amounts import resources
from trimtab.kube.decode.wire import Metadata, Quantities, Wire
from trimtab.model.cluster.objects import DefaultRequests, RuntimeClass
from trimtab.model.quantity import largest


class LimitRangeItem(Wire):
    type: str = ""
    min: Quantities = {}
    max: Quantities = {}
    default: Quantities = {}
    default_request: Quantities = {}
    max_limit_request_ratio: Quantities = {}

    def filled(self, *, limits: bool) -> dict[str, Quantities]:
        """The fields that give a container its default limit or request. Where two name a resource, the later wins.

        The API server fills the gaps in this order. Manifests have not been through it.
        """
        for_limits = {"max": self.max, "default": self.default}
        return for_limits if limits else {"min": self.min, **for_limits, "defaultRequest": self.default_request}


class _LimitRangeSpec(Wire):
    limits: tuple[LimitRangeItem, ...] = ()


class LimitRangeObject(Wire):
    metadata: Metadata
    spec: _LimitRangeSpec = field(default_factory=_LimitRangeSpec)


class _Overhead(Wire):
    pod_fixed: Quantities = {}


class RuntimeClassObject(Wire):
    metadata: Metadata
    overhead: _Overhead = field(default_factory=_Overhead)


def default_requests(source: LimitRangeObject) -> DefaultRequests:
    each = (_default_request(limit, f"$.spec.limits[{index}]") for index, limit in enumerate(source.spec.limits))
    metadata = source.metadata
    return DefaultRequests(namespace=metadata.namespace or "default", name=metadata.name, amounts=largest(each))


def _default_request(limit: LimitRangeItem, path: str) -> dict[str, int]:
    if limit.type != "Container":
        return {}
    stated = limit.filled(limits=False)
    return {name: n for key, amounts in stated.items() for name, n in resources(amounts, f"{path}.{key}").items()}


def runtime_class(source: RuntimeClassObject) -> RuntimeClass:
    return RuntimeClass(name=source.metadata.name, overhead=resources(source.overhead.pod_fixed, "$.overhead.podFixed"))
