"""LimitRanges, as both `plan --add` and right-sizing read them."""

from msgspec import field

from trimtab.kube.decode.wire import Quantities, Wire


class LimitRangeItem(Wire):
    type: str = ""
    min: Quantities = {}
    max: Quantities = {}
    default: Quantities = {}
    default_request: Quantities = {}
    max_limit_request_ratio: Quantities = {}


class _Spec(Wire):
    limits: tuple[LimitRangeItem, ...] = ()


class LimitRangeObject(Wire):
    spec: _Spec = field(default_factory=_Spec)
