"""What capacity is wanted for."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from trimtab.model.batches import BatchReport
from trimtab.model.cluster.batch import CapacityBuffer, Condition, ProvisioningRequest
from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import Unschedulable
from trimtab.model.sizes import SizeMove
from trimtab.planning.placement.greedy import Placed


@dataclass(frozen=True, eq=False)
class Batch:
    """Pods for which nodes are bought only if `needed` of them then have room."""

    name: str
    pods: list[Pod]
    needed: int
    created: float
    # Further members, which have their rows already.
    nominated: Sequence[Pod] = ()
    request: ProvisioningRequest | None = None
    buys: bool = True
    # Its room has been promised.
    booked: bool = False
    # Its job has been let in, so it goes before those that have yet to start.
    started: bool = False

    @property
    def priority(self) -> int:
        return max((pod.shape.priority for pod in self.pods), default=0)


class Verdict(NamedTuple):
    """Of a batch that is not tried: what to report, and for a request the condition to give it."""

    request: ProvisioningRequest | None
    report: BatchReport
    condition: Condition | None = None


class Headroom(NamedTuple):
    """A buffer's placeholders, or why it has none. `quota` is the ResourceQuota that cut their number."""

    buffer: CapacityBuffer
    pods: Sequence[Pod] = ()
    problem: str = ""
    quota: str = ""


@dataclass
class Demand:
    # Nodes are bought for these. One that is not in the cluster stands for room that is wanted.
    pending: list[Pod] = field(default_factory=list)
    # And for these: stand-ins for the pods of interrupted nodes.
    displaced: list[Pod] = field(default_factory=list)
    # These two keep their room from being removed, but nothing is bought for them until the scheduler gives up.
    untried: list[Pod] = field(default_factory=list)
    moving: list[Pod] = field(default_factory=list)
    # Pods that their source has put on a row already, and pods that it gives no node.
    placed: Placed = field(default_factory=dict)
    ignored: dict[str, Unschedulable] = field(default_factory=dict)
    size_moves: list[SizeMove] = field(default_factory=list)
    # Rows that were bought because an interrupted node's group is at its minimum.
    refills: list[int] = field(default_factory=list)
    # Pending pods that may have free room but no new node, with the reasons.
    refused: dict[str, str] = field(default_factory=dict)
    batches: list[Batch] = field(default_factory=list)
    verdicts: dict[str, Verdict] = field(default_factory=dict)
    # Names of batches whose pods have found their nodes, and keys of the pods that batches stand for.
    running: set[str] = field(default_factory=set)
    taken: set[str] = field(default_factory=set)
    headroom: list[Headroom] = field(default_factory=list)
    # By group, the size to reach whatever the pods need.
    min_sizes: dict[str, int] = field(default_factory=dict)

    def take(self, pods: Iterable[Pod]) -> list[Pod]:
        """Those of the pods that are pending or untried, if any is pending. They are then no longer demand singly.

        A gang's scheduler may not call members that would fit unschedulable, so one that it does speaks for all.
        """
        settled = (self.placed, self.ignored, self.refused, self.taken)
        unbound = (pod for pod in pods if pod.node is None and not pod.rules.daemon)
        waiting = sorted((pod for pod in unbound if not any(pod.key in keys for keys in settled)), key=lambda p: p.key)
        if not any(pod.unschedulable for pod in waiting):
            return []
        self.taken.update(pod.key for pod in waiting)
        return waiting
