"""From a pod's owner, annotations and volumes to the rules for evicting it."""

import math
import re

from trimtab.kube.decode.pod_schema import PodAnnotations
from trimtab.model.cluster.pods import Owner, PodRules
from trimtab.model.times import parse_duration

_INT32 = re.compile(r"[+-]?[0-9]{1,10}")


def pod_rules(owner: Owner | None, annotations: PodAnnotations, local_volumes: tuple[str, ...], grace: int) -> PodRules:
    """Anyone can write anything in an annotation, so a malformed one counts as absent, as it does for its inventors."""
    safe_volumes = annotations.safe_volumes.split(",")
    safe_to_evict = annotations.safe_to_evict
    return PodRules(
        owner=owner,
        daemon=annotations.daemon == "true" or (owner is not None and owner.kind == "DaemonSet"),
        mirror=annotations.mirror is not None,
        safe_to_evict=safe_to_evict if safe_to_evict in ("true", "false", "on-completion") else None,
        do_not_disrupt=math.inf if annotations.do_not_disrupt == "true" else _duration(annotations.do_not_disrupt),
        local_volumes=tuple(name for name in local_volumes if name not in safe_volumes),
        evict_daemon=None if annotations.evict_daemon is None else annotations.evict_daemon == "true",
        scale_up_delay=_duration(annotations.scale_up_delay),
        deletion_cost=_integer(annotations.deletion_cost),
        grace_seconds=grace,
        index_failures=_integer(annotations.index_failures),
    )


def _integer(text: str) -> int:
    return int(text) if _INT32.fullmatch(text) else 0


def _duration(text: str) -> float:
    try:
        return max(parse_duration(text), 0.0) if text else 0.0
    except ValueError:
        return 0.0
