"""What happens to a cluster's load, and when. Times are seconds from the start."""

from dataclasses import dataclass

from trimtab.model.policy import NodeCount


@dataclass(frozen=True, kw_only=True)
class Scaling:
    """Brings the workloads that match to `replicas`, or else to `factor` times their first number."""

    at: float
    # Globs on `namespace/name`.
    workloads: tuple[str, ...]
    replicas: int | None = None
    factor: float = 1
    # It gets there in even steps over this long.
    over: float = 0
    # Where it was written, for messages.
    place: str = ""


@dataclass(frozen=True, kw_only=True)
class SellOut:
    """The groups that match can launch nothing for a while."""

    at: float
    groups: tuple[str, ...]
    seconds: float
    place: str = ""


@dataclass(frozen=True, kw_only=True)
class Loss:
    """Some nodes of the groups that match are reclaimed after a warning. With None for that, they go unready."""

    at: float
    groups: tuple[str, ...]
    nodes: NodeCount
    warning: float | None
    place: str = ""


Change = Scaling | SellOut | Loss


@dataclass(frozen=True, kw_only=True)
class Timeline:
    duration: float
    changes: tuple[Change, ...] = ()
    # From asking for a node until it is Ready.
    node_startup: float = 60
