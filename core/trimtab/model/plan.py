"""A decision, with a reason for every action and every inaction. Money is dollars an hour."""

import math
from collections.abc import Mapping
from enum import StrEnum

from msgspec import Struct

from trimtab.model.batches import Attempt, BatchReport, BufferReport, StatusUpdate
from trimtab.model.cluster.nodes import Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.frozen import EMPTY
from trimtab.model.notices import Notice
from trimtab.model.policy import Reason
from trimtab.model.sizes import SizeMove
from trimtab.model.snapshot import Backoff, LearnedNode, Reservation


class NewNode(Struct, frozen=True, kw_only=True):
    # Named `new-1` and so on, with the labels and size that are expected.
    node: Node
    group: str
    hourly_price: float
    # "PendingPods", "MinSize", "Spare", "CapacityBuffer", "ProvisioningRequest",
    # or the Reason of the nodes that it replaces.
    reason: str
    # What its DaemonSets would put there.
    daemons: tuple[Pod, ...] = ()

    @property
    def name(self) -> str:
        return self.node.name


class Removal(Struct, frozen=True, kw_only=True):
    name: str
    group: str
    reason: Reason
    # Why, in words.
    detail: str = ""
    hourly_price: float = 0.0
    # Its price, less its share of the replacements' price.
    hourly_saving: float = 0.0
    # See planning/disruption/cost.py. Cheaper nodes go first.
    disruption_cost: float = 0.0
    # The pods that must go elsewhere.
    pods: tuple[Pod, ...] = ()
    # Seconds after which pods that will not be evicted are deleted. Only a user's terminationGracePeriod sets it.
    force_after: float | None = None


class Step(Struct, frozen=True, kw_only=True):
    """Removals that stand or fall together, and the nodes that must be usable before they start."""

    remove: tuple[Removal, ...]
    add: tuple[NewNode, ...] = ()
    # Pod key to node name.
    moves: Mapping[str, str] = EMPTY
    # Nodes that take over buffers' room, which the moved pods must therefore not use up.
    keep_clear: frozenset[str] = frozenset()
    # If it buys ahead of a saving, the nodes whose removal is to pay that back, its own included.
    payers: tuple[str, ...] = ()


class Cause(StrEnum):
    """The kinds of thing that keep a node. The values are metric labels."""

    UNMANAGED = "Unmanaged"
    BUSY = "Busy"
    NO_PLACE = "NoPlaceForPods"
    NO_SAVING = "NoSaving"
    MIN_SIZE = "MinSize"
    CLUSTER_MINIMUM = "ClusterMinimum"
    GROUP = "GroupCannotShrink"
    ANNOTATION = "NodeAnnotation"
    PDB = "PodDisruptionBudget"
    POD_ANNOTATION = "PodAnnotation"
    NO_CONTROLLER = "NoController"
    SYSTEM_POD = "SystemPod"
    LOCAL_STORAGE = "LocalStorage"
    LAST_REPLICA = "LastReplica"
    RUNNING_JOB = "RunningJob"
    GANG = "Gang"
    BUFFER = "CapacityBuffer"
    UNMODELLED = "Unmodelled"
    WAITING = "Waiting"
    BUDGET = "Budget"
    # Left to the search for savings, which this decision skipped.
    DEFERRED = "Deferred"
    STARTING = "Starting"
    LEAVING = "Leaving"
    STOPPED = "Stopped"


class Kept(Struct, frozen=True):
    cause: Cause
    message: str
    # What is in the way, worded so that it can be counted across nodes: "PodDisruptionBudget shop/db".
    subject: str = ""
    # What an operator could do about it.
    fix: str = ""
    until: float | None = None
    # For a node that was weighed for removal, as in Removal.
    disruption_cost: float | None = None
    # What else would keep the node. The controller, which has no use for these, does not look for them.
    also: tuple["Kept", ...] = ()

    @property
    def obstacle(self) -> tuple[str, str]:
        """Equal for all the nodes that one thing keeps."""
        return self.cause, self.subject or self.message


class Unschedulable(Struct, frozen=True):
    message: str
    # For each group, the first thing that rules it out.
    by_group: Mapping[str, str] = EMPTY


class BudgetStatus(Struct, frozen=True, kw_only=True):
    groups: tuple[str, ...]
    reason: Reason
    # What may start before this plan, and the limit that this is left of. None is unlimited.
    allowed: int | None
    limit: int | None = None
    # Which budget sets the limit, in words.
    source: str = ""
    next_change: float | None = None


class NodeCounts(Struct, frozen=True, kw_only=True):
    ready: int = 0
    unready: int = 0
    # Those of `unready` that lack a promised resource.
    resource_unready: int = 0
    not_started: int = 0
    suspended: int = 0
    being_deleted: int = 0
    unregistered: int = 0
    long_unregistered: int = 0

    @property
    def registered(self) -> int:
        return self.ready + self.unready + self.not_started + self.suspended + self.being_deleted


class GroupStatus(Struct, frozen=True, kw_only=True):
    nodes: tuple[str, ...] = ()
    counts: NodeCounts = NodeCounts()
    healthy: bool = True
    # Nodes asked for, and counted as capacity, that are not usable yet.
    upcoming: int = 0
    backoff: Backoff | None = None
    # Why it cannot grow just now, if it cannot.
    barred: str | None = None
    # Why it is taken for another cluster's, and so is not touched at all.
    left_alone: str | None = None
    # Why its unhealthy nodes are not repaired: there are too many.
    repair_stopped: str | None = None
    # Its next node, and the DaemonSet pods that would run there. None if its size is unknown.
    template: Node | None = None
    daemons: tuple[Pod, ...] = ()
    # What to remember of its nodes.
    learned: LearnedNode | None = None
    size_source: str = ""
    hourly_price: float = 0.0
    price_source: str = ""
    cost_before: float = 0.0
    cost_after: float = 0.0


class PoolStatus(Struct, frozen=True, kw_only=True):
    # "m6i.large in us-east-1a"
    name: str
    groups: tuple[str, ...]
    # Of all spot CPUs, after the plan.
    share: float
    interruption_rate: float
    # Completes "a spot pool that ...".
    avoided: str | None = None


class Cleanup(Struct, frozen=True, kw_only=True):
    """Capacity of one group that failed or never came."""

    group: str
    # Empty where nothing has failed, and the group is not backed off.
    backoff_message: str
    code: str = ""
    # Instances that have no node, to be removed by id.
    instances: tuple[str, ...] = ()
    # Places in the target with no instance at all, to be given up.
    unfilled: int = 0
    # False where a plan has no timers to say whether the time is up. It then shows what the deadline would bring.
    due: bool = True


class Plan(Struct, frozen=True, kw_only=True):
    now: float
    # For pending pods, minimum sizes and the evacuation. Other replacements are in `steps`.
    launches: tuple[NewNode, ...] = ()
    # The nodes that the cloud is taking, for as long as they last. Their drains wait for no step.
    evacuation: Step = Step(remove=())
    # In order of execution.
    steps: tuple[Step, ...] = ()
    cleanups: tuple[Cleanup, ...] = ()
    size_moves: tuple[SizeMove, ...] = ()
    # Pending pods' keys, to the names of existing, booting or new nodes.
    pending_placements: Mapping[str, str] = EMPTY
    # Those placements by node, for nodes that are not usable yet or are being held.
    reservations: Mapping[str, Reservation] = EMPTY
    unschedulable: Mapping[str, Unschedulable] = EMPTY
    # By node, the gravest first.
    notices: Mapping[str, tuple[Notice, ...]] = EMPTY
    # Requests and gangs by names like `PodGroup ml/train`, and buffers by key.
    batches: Mapping[str, BatchReport] = EMPTY
    buffers: Mapping[str, BufferReport] = EMPTY
    # To be stored before the launches, and to be written to the objects.
    attempts: Mapping[str, Attempt] = EMPTY
    statuses: tuple[StatusUpdate, ...] = ()
    # Every node that is not removed.
    kept: Mapping[str, Kept] = EMPTY
    # Nodes that will be removed once their waiting periods and budgets allow.
    unneeded: frozenset[str] = frozenset()
    # Nodes that are waiting for their Jobs to end. New pods are steered away from these too.
    finishing: frozenset[str] = frozenset()
    # Nodes that hold much of a buffer's room. Likewise, so that pods take it only if they fit nowhere else.
    set_aside: frozenset[str] = frozenset()
    budgets: tuple[BudgetStatus, ...] = ()
    groups: Mapping[str, GroupStatus] = EMPTY
    spot_pools: tuple[PoolStatus, ...] = ()
    # For nodes in groups. Costs cover those, and the nodes that are booting.
    node_prices: Mapping[str, float] = EMPTY
    counts: NodeCounts = NodeCounts()
    healthy: bool = True
    in_cooldown: bool = False
    # Filled in by `planning.lower_bound.with_lower_bound`, which a decision does not wait for.
    lower_bound: float | None = None
    assumptions: tuple[str, ...] = ()
    # The earliest time at which the same snapshot could give another plan.
    valid_until: float = math.inf

    @property
    def add(self) -> tuple[NewNode, ...]:
        return self.launches + tuple(node for step in self.steps for node in step.add)

    @property
    def remove(self) -> tuple[Removal, ...]:
        return tuple(removal for step in (self.evacuation, *self.steps) for removal in step.remove)

    @property
    def placements(self) -> dict[str, str]:
        moves = {pod: node for step in (self.evacuation, *self.steps) for pod, node in step.moves.items()}
        return {**self.pending_placements, **moves}

    @property
    def cost_before(self) -> float:
        return sum(group.cost_before for group in self.groups.values())

    @property
    def cost_after(self) -> float:
        return sum(group.cost_after for group in self.groups.values())
