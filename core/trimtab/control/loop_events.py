"""What the loop reports as it acts. Logs, events, metrics and the simulator's tallies are all made from these."""

from dataclasses import dataclass
from typing import TypeAlias

from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import Removal
from trimtab.model.times import format_time


@dataclass(frozen=True, kw_only=True)
class ScaledUp:
    group: str
    old_target: int
    new_target: int
    max_size: int
    reason: str
    # The pending pods that it is for.
    pods: tuple[Pod, ...] = ()


@dataclass(frozen=True, kw_only=True)
class ScaleUpFailed:
    """The group is now backed off."""

    group: str
    message: str
    # "timeout", "cloudProviderError", or the provider's own code.
    code: str
    until: float


@dataclass(frozen=True, kw_only=True)
class UnregisteredRemoved:
    group: str
    instance: str
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class GiveUpFailed:
    group: str
    error: str


@dataclass(frozen=True, kw_only=True)
class RemovalStarted:
    removal: Removal


@dataclass(frozen=True, kw_only=True)
class RemovalEnded:
    """With an error, the node stays and its marks are lifted."""

    removal: Removal
    # The last that it reached.
    phase: str = ""
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Evicted:
    pod: Pod
    error: str | None = None


@dataclass(frozen=True, kw_only=True)
class Steered:
    """Of the pods nominated to a node, how many the scheduler bound there, and how many it did not."""

    node: str
    hits: int
    misses: int


@dataclass(frozen=True, kw_only=True)
class SteeringStopped:
    """So few nominated pods went to their nodes that steering rests."""

    followed: int
    of: int
    until: float

    @property
    def message(self) -> str:
        share = f"only {self.followed} of {self.of} pods were bound to their nominated nodes"
        return f"steering is off until {format_time(self.until)}: {share}. Pods still get nodes"


@dataclass(frozen=True, kw_only=True)
class MarksLifted:
    """A taint or cordon that an earlier leader left behind has been removed."""

    node: str


@dataclass(frozen=True, kw_only=True)
class Trouble:
    """A failure that the loop outlives. `source` is "cloudProviderError", "apiCallError" or "internalError"."""

    source: str
    message: str


LoopEvent: TypeAlias = (
    ScaledUp
    | ScaleUpFailed
    | UnregisteredRemoved
    | GiveUpFailed
    | RemovalStarted
    | RemovalEnded
    | Evicted
    | Steered
    | SteeringStopped
    | MarksLifted
    | Trouble
)
