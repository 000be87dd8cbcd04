"""What a plan says of buffers, and of batches: pods that get room together or not at all."""

from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from trimtab.model.cluster.batch import CapacityBuffer, ProvisioningRequest, Status
from trimtab.model.cluster.nodes import Node
from trimtab.model.frozen import EMPTY
from trimtab.model.quantity import Resources

# A node's creation time is the API server's, in whole seconds.
_CLOCK_SKEW = 5


class Share(Struct, frozen=True, kw_only=True):
    """So many nodes of one group, and the pods of a batch that each of them takes, by size."""

    group: str
    zone: str = ""
    nodes: int = 1
    pods: dict[str, int] = {}


class Attempt(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """Nodes that were bought for a batch. It is stored before they are asked for, so its fields never change."""

    since: float
    shares: tuple[Share, ...] = ()
    # All its nodes have been usable at once.
    met: bool = False
    failures: int = 0
    # It is being rolled back: why, until when its nodes may still arrive, and when it may buy again.
    failure: str = ""
    until: float = 0.0
    retry_at: float = 0.0

    def covers(self, node: Node, group: str) -> bool:
        in_time = self.since - _CLOCK_SKEW <= node.created and (not self.failure or node.created <= self.until)
        return in_time and any(share.group == group for share in self.shares)


class Progress(StrEnum):
    # All its pods have room on nodes that are usable.
    READY = "Ready"
    # They will once new nodes have started.
    PROVISIONING = "Provisioning"
    WAITING = "Waiting"
    # Nothing more will be done for it.
    ENDED = "Ended"


class BatchReport(Struct, frozen=True):
    progress: Progress
    message: str
    pods: int = 0
    # How many of its pods each node takes, by the node's name in the plan.
    nodes: Mapping[str, int] = EMPTY


class BufferReport(Struct, frozen=True, kw_only=True):
    # Pods that it asks room for; those that have it, or will on new nodes; and those that have it now.
    wanted: int = 0
    placed: int = 0
    ready: int = 0
    requests: Resources = EMPTY
    hourly_cost: float = 0.0
    message: str = ""
    nodes: Mapping[str, int] = EMPTY


class StatusUpdate(Struct, frozen=True):
    """The whole status that an object should have, given that it is still as the plan saw it."""

    subject: ProvisioningRequest | CapacityBuffer
    status: Status
