"""Pods that exist only in a plan, where they stand for room."""

from msgspec.structs import replace

from trimtab.model.cluster.pods import Owner, Pod, PodRules, PodShape, SoftRules
from trimtab.model.cluster.view import Cluster
from trimtab.scheduling.admission import admitted_requests

# For one request, and for all buffers together. Each costs a decision some time.
MOST_PLACEHOLDERS = 20_000


class UnusableError(Exception):
    """An object does not say what room it wants. The message says why, and what to do."""


def placeholders(owner: Owner, shape: PodShape, count: int, *, first: int = 0) -> list[Pod]:
    # Nothing steers the pods that will take the room, so what they would prefer is not worth paying for.
    shape, rules = replace(shape, soft=SoftRules()), PodRules(owner=owner)
    # No real pod's name has a plus sign.
    names = (f"{owner.name}+{owner.kind}{number:05}" for number in range(first, first + count))
    return [Pod(name=name, shape=shape, rules=rules) for name in names]


def template_shape(cluster: Cluster, namespace: str, name: str) -> PodShape:
    """Raises UnusableError."""
    if template := cluster.pod_templates.get(f"{namespace}/{name}"):
        return replace(template.shape, requests=admitted_requests(template.shape, template.written, cluster))
    if "PodTemplate" in cluster.unseen_kinds:
        raise UnusableError(
            "PodTemplates have not been read; allow `list` and `watch` on them, or add them to the dump"
        )
    raise UnusableError(f"PodTemplate {namespace}/{name} does not exist; create it")


def check_count(count: int) -> None:
    if count > MOST_PLACEHOLDERS:
        raise UnusableError(f"it asks for {count:,} pods, and the limit is {MOST_PLACEHOLDERS:,}; ask for fewer")
