"""What capacity is wanted for."""

from dataclasses import dataclass, field

from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import Unschedulable
from trimtab.model.sizes import SizeMove
from trimtab.planning.placement.greedy import Placed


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
    # By group, the size to reach whatever the pods need.
    min_sizes: dict[str, int] = field(default_factory=dict)
