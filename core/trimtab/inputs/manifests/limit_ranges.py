"""The requests that LimitRanges give to containers that state none."""

from collections import defaultdict
from collections.abc import Iterable

from trimtab.inputs.dumps.dump import blaming
from trimtab.inputs.files.objects import FileObject
from trimtab.kube.decode.amounts import thousandths
from trimtab.kube.decode.wire import Reader
from trimtab.kube.decode.workloads import LimitRangeItem, LimitRangeObject

LIMIT_RANGE = "LimitRange"
_read_limit_range = Reader(LimitRangeObject)


def default_requests(limit_ranges: Iterable[FileObject]) -> dict[str, dict[str, int]]:
    """By namespace and resource, in thousandths. A later object replaces an earlier one of its name.

    Where a namespace has several, Kubernetes does not say which wins, so the largest is taken.
    """
    defaults: dict[str, dict[str, int]] = defaultdict(dict)
    for (namespace, _), obj in {(obj.namespace or "default", obj.name): obj for obj in limit_ranges}.items():
        with blaming(obj):
            for index, limit in enumerate(_read_limit_range(obj.raw).spec.limits):
                for resource, amount in _default_request(limit, f"$.spec.limits[{index}]").items():
                    defaults[namespace][resource] = max(amount, defaults[namespace].get(resource, 0))
    return defaults


def _default_request(limit: LimitRangeItem, path: str) -> dict[str, int]:
    """The API server fills a gap from the default limit, else the maximum, else the minimum."""
    if limit.type != "Container":
        return {}
    stated = {"min": limit.min, "max": limit.max, "default": limit.default, "defaultRequest": limit.default_request}
    return {name: n for key, amounts in stated.items() for name, n in thousandths(amounts, f"{path}.{key}").items()}
