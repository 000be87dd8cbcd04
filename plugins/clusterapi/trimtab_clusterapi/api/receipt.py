"""Gets Cluster API to confirm that it has seen a mark.

Its controllers learn of Machines and of replicas through separate watches, and acknowledge no annotation. But the
Machine controller reports each generation of a spec that it has seen, and it reads the same cache as the MachineSet
controller. So the write that marks a Machine also changes its spec, in a way that means next to nothing: the time for
which Cluster API keeps trying to delete the Node object grows by a second.
"""

from trimtab.plugin import parse_duration
from trimtab_clusterapi.api.schema import Json

_DEFAULT_SECONDS = 10
# Stands in for 0, which is "for ever".
_DAY_SECONDS = 86400


def nudged_spec(machine: Json) -> Json:
    spec: Json = machine["spec"]
    if machine["apiVersion"].endswith("/v1beta1"):
        given = spec.get("nodeDeletionTimeout")
        return spec | {"nodeDeletionTimeout": f"{_longer(given and int(parse_duration(given)))}s"}
    deletion = spec.get("deletion", {})
    longer = _longer(deletion.get("nodeDeletionTimeoutSeconds"))
    return spec | {"deletion": deletion | {"nodeDeletionTimeoutSeconds": longer}}


def _longer(seconds: int | None) -> int:
    return (_DEFAULT_SECONDS if seconds is None else seconds or _DAY_SECONDS) + 1
