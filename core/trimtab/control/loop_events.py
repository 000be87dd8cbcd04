"""What the loop reports as it acts. Logs, events, metrics and the simulator's tallies are all made from these."""

from msgspec import Struct

from trimtab.model.cluster.pods import Pod
from trimtab.model.notices import Notice
from trimtab.model.plan import Removal
from trimtab.model.times import format_time


class LoopEvent(Struct, frozen=True):
    """Every observer is given each of these."""


class ScaledUp(LoopEvent, frozen=True):
    group: str
    old_target: int
    new_target: int
    max_size: int
    reason: str
    # The pending pods that it is for.
    pods: tuple[Pod, ...] = ()


class ScaleUpFailed(LoopEvent, frozen=True):
    """The group is now backed off."""

    group: str
    message: str
    # "timeout", "OutOfResource", "cloudProviderError", or the provider's own code.
    code: str
    until: float


class UnregisteredRemoved(LoopEvent, frozen=True):
    group: str
    instance: str
    error: str | None = None


class GiveUpFailed(LoopEvent, frozen=True):
    group: str
    error: str


class GroupMade(LoopEvent, frozen=True):
    group: str
    source: str


class GroupFollowed(LoopEvent, frozen=True):
    """A made group is like its source again."""

    group: str
    why: str


class GroupDeleted(LoopEvent, frozen=True):
    group: str
    why: str


class RemovalStarted(LoopEvent, frozen=True):
    removal: Removal


class RemovalEnded(LoopEvent, frozen=True):
    """With an error, the node stays, at least for now."""

    removal: Removal
    # The last that it reached.
    phase: str = ""
    error: str | None = None


class Evicted(LoopEvent, frozen=True):
    pod: Pod
    error: str | None = None
    for_size: bool = False


class Surged(LoopEvent, frozen=True):
    """The pod's replacement is starting, and the pod will be evicted once that is available."""

    pod: Pod


class SurgeUndone(LoopEvent, frozen=True):
    """The pod is its ReplicaSet's again."""

    pod: Pod


class Steered(LoopEvent, frozen=True):
    """Of the pods nominated to a node, how many the scheduler bound there, and how many it did not."""

    node: str
    hits: int
    misses: int


class SteeringStopped(LoopEvent, frozen=True):
    """So few nominated pods went to their nodes that steering rests."""

    followed: int
    of: int
    until: float

    @property
    def message(self) -> str:
        share = f"only {self.followed} of {self.of} pods were bound to their nominated nodes"
        return f"steering is off until {format_time(self.until)}: {share}. Pods still get nodes"


class MarksLifted(LoopEvent, frozen=True):
    """A taint or cordon that an earlier leader left behind has been removed."""

    node: str


class Trouble(LoopEvent, frozen=True):
    """A failure that the loop outlives. `source` is "cloudProviderError", "apiCallError" or "internalError"."""

    source: str
    message: str


class NoticeSeen(LoopEvent, frozen=True):
    """The first of its kind for this node. Ill health is told of only by the repair."""

    node: str
    notice: Notice


class MessageIgnored(LoopEvent, frozen=True):
    """`why` is one of IGNORED_AS."""

    why: str
    detail: str


IGNORED_AS = ("malformed", "repeated", "late", "foreign", "irrelevant", "leftover")


class EvictionForced(LoopEvent, frozen=True):
    """The pod was deleted, since its eviction was still refused when its node had no more time."""

    pod: Pod
    why: str


class Evacuated(LoopEvent, frozen=True):
    """An interrupted node's drain is over. `left` are the pods that had not been told to stop by then."""

    node: str
    left: tuple[Pod, ...] = ()
