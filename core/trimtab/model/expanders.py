"""Strategies for choosing among groups."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

from trimtab.model.quantity import Resources


@dataclass(frozen=True, kw_only=True)
class ExpansionOption:
    """What growing one group would do for the pods that still have no place."""

    group: str
    # For a group that trimtab has made, or would make, the user's group that it is like.
    source: str = ""
    nodes: int
    pods: int
    # Each is the total over the new nodes, or over the pods that they would take.
    hourly_cost: float
    capacity: Resources
    requested: Resources


@dataclass(frozen=True, kw_only=True)
class ExpansionContext:
    """What an expander may know besides its options."""

    # The text under `priorities` in Cluster Autoscaler's priority ConfigMap, if there is one.
    priorities: str | None = None
    # For strategies that need chance. The same snapshot gives the same seed.
    seed: int = 0


@dataclass(frozen=True, kw_only=True)
class Expander:
    """`choose` returns the best of the options, several if they tie. It must be pure, and quick."""

    name: str
    choose: Callable[[Sequence[ExpansionOption], ExpansionContext], Sequence[ExpansionOption]]
