"""What right-sizing tells the planner, and what the planner answers."""

from collections.abc import Mapping

from msgspec import Struct
from msgspec.structs import replace

from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.frozen import EMPTY, FrozenMap
from trimtab.model.quantity import Resources


class Sizes(Struct, frozen=True, kw_only=True):
    # By `Kind/namespace/name`, the CPU and memory that admission gave a controller's next pod in a dry run.
    proved: Mapping[str, Resources] = EMPTY
    # The pods that only a replacement can bring to their size: by key, the node that each is on.
    to_replace: Mapping[str, str | None] = EMPTY
    # Why new pods are not being sized, if they ought to be.
    problem: str | None = None

    def of_next(self, pod: Pod) -> Resources:
        """Empty if nothing is proved."""
        return self.proved.get(controller_key(pod), EMPTY) if self.proved else EMPTY


def controller_key(pod: Pod) -> str:
    owner = pod.rules.owner
    return f"{owner.kind}/{pod.namespace}/{owner.name}" if owner else ""


def with_requests(shape: PodShape, requests: Resources) -> PodShape:
    return replace(shape, requests=FrozenMap({**shape.requests, **requests})) if requests else shape


class SizeMove(Struct, frozen=True, kw_only=True):
    """A pod that is to be replaced for its size. With no obstacle and no room yet, a node is on its way."""

    pod: Pod
    has_room: bool = False
    obstacle: str | None = None
