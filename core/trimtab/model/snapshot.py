"""Everything that a decision may depend on, apart from settings and the time."""

from collections.abc import Mapping

from msgspec import Struct

from trimtab.model.batches import Attempt
from trimtab.model.cluster.nodes import Device, Storage, Taint
from trimtab.model.cluster.pods import Pod, PodShape
from trimtab.model.cluster.view import Cluster
from trimtab.model.demand import Swing
from trimtab.model.frozen import EMPTY, FrozenMap
from trimtab.model.groups import Group
from trimtab.model.notices import Notice
from trimtab.model.policy import Reason
from trimtab.model.quantity import Resources
from trimtab.model.sizes import Sizes


class Backoff(Struct, frozen=True, kw_only=True):
    until: float
    failed_at: float
    message: str
    code: str = ""


class LearnedSize(Struct, frozen=True, kw_only=True):
    """What a real node of some instance type and image reported."""

    capacity: Resources
    allocatable: Resources
    seen: float


class LearnedNode(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """What a group's real nodes had in common, beyond their size."""

    # Digests of the labels and taints that the provider stated, and of the image and template that it launched.
    stated: int
    launched: int
    seen: float
    # When the newest of the nodes was created.
    newest: float
    labels: Mapping[str, str] = EMPTY
    taints: tuple[Taint, ...] = ()
    # Those of the taints that only one node has had.
    doubted: tuple[Taint, ...] = ()
    # By failure domain.
    zones: Mapping[str, tuple[str, ...]] = EMPTY
    # Devices and huge pages.
    extras: Resources = EMPTY
    volume_limits: Mapping[str, int] = EMPTY
    storage: Mapping[str, Storage] = EMPTY
    # What they published through DRA, and whether their GPUs came from a device plugin instead.
    devices: tuple[Device, ...] = ()
    device_plugin: bool = False


class Disruption(Struct, frozen=True):
    """A removal that was started, remembered for budgets that are rates."""

    at: float
    group: str
    # A Reason, though perhaps one that only another release knows.
    reason: str


class Reclaim(Struct, frozen=True, kw_only=True):
    """The last time that the cloud took capacity back from a pool of one group."""

    at: float
    group: str
    zone: str = ""
    instance_type: str = ""


class Request(Struct, frozen=True, kw_only=True):
    """How much of a group's target was asked for here, and when last."""

    count: int
    at: float


class Reservation(Struct, frozen=True, kw_only=True):
    """The pods that an earlier plan meant for a node which they have not reached yet."""

    # Empty for a node that was there already.
    group: str
    zone: str = ""
    # None until a node of the group has registered and taken the reservation.
    node: str | None = None
    # Keys of pending pods.
    pods: tuple[str, ...] = ()
    # Running pods that will be moved to it.
    movers: tuple[Pod, ...] = ()
    # It is held with the other new nodes, though no pod may be planned for it.
    spare: bool = False


class Outlay(Struct, frozen=True, kw_only=True):
    """Consolidation bought a node ahead of its saving, and the cluster does not yet cost less than before."""

    since: float
    cost_before: float
    # The nodes whose removal is to pay it back.
    payers: tuple[str, ...] = ()


class Timers(Struct, frozen=True, kw_only=True):
    """When things were first seen, or last happened."""

    # By node.
    unneeded_since: Mapping[str, float] = EMPTY
    last_pod_change: Mapping[str, float] = EMPTY
    retry_removal_at: Mapping[str, float] = EMPTY
    # By node, and by the key of a taint or label that stands for a notice.
    signals_seen: Mapping[str, Mapping[str, float]] = EMPTY
    # By instance id.
    unregistered_since: Mapping[str, float] = EMPTY
    # By group. `launching_since` runs from the latest increase, or from when capacity was first seen missing.
    launching_since: Mapping[str, float] = EMPTY
    last_scale_up: Mapping[str, float] = EMPTY
    last_removal: Mapping[str, float] = EMPTY
    last_removal_failure: Mapping[str, float] = EMPTY
    # By pool, oldest first.
    swings: Mapping[PodShape, tuple[Swing, ...]] = FrozenMap()  # type: ignore[assignment]
    outlay: Outlay | None = None


class History(Struct, frozen=True, kw_only=True):
    """What a running controller knows that the cluster's objects do not show."""

    # None, as for `trimtab plan`, treats every waiting period as over.
    timers: Timers | None = None
    backoffs: Mapping[str, Backoff] = EMPTY
    learned_sizes: Mapping[str, LearnedSize] = EMPTY
    # By group.
    learned_nodes: Mapping[str, LearnedNode] = EMPTY
    disruptions: tuple[Disruption, ...] = ()
    # Those of the last day, oldest first.
    reclaims: tuple[Reclaim, ...] = ()
    # The groups that have had a node here, each with the cluster that it named, and what was asked of the others.
    joined_groups: Mapping[str, str] = EMPTY
    requests: Mapping[str, Request] = EMPTY
    # By the name of the node that it stands for, which need not exist yet.
    reservations: Mapping[str, Reservation] = EMPTY
    # By the name of the batch that they were made for.
    attempts: Mapping[str, Attempt] = EMPTY
    # Nodes whose removal is under way, even while their replacements boot.
    departing: Mapping[str, Reason] = EMPTY
    # By instance id, what a queue has said and no node records yet.
    notices: Mapping[str, tuple[Notice, ...]] = EMPTY
    # Pods that nodes were bought for in vain, by key, with the reason to give.
    abandoned_pods: Mapping[str, str] = EMPTY
    # Why nothing may be removed just now: the pause switch, or a stale cache.
    removals_stopped: str | None = None
    # Which right the controller lacks to start a replacement before it stops a pod.
    surge_denied: str | None = None
    # Why the provider's last listing failed.
    listing_problem: str | None = None
    # Whether new nodes will be held and their pods nominated, which calls for some room to spare.
    steering: bool = False
    sizes: Sizes = Sizes()
    # By group, why consolidation and replacement are resting there: the last attempt did no good.
    consolidation_stopped: Mapping[str, str] = EMPTY
    # Nodes for which a round of searches, too large for one decision, has found nothing cheaper so far.
    weighed_in_vain: frozenset[str] = frozenset()


class Supposition(Struct, frozen=True, kw_only=True):
    """For a plan that only asks what if. The controller supposes nothing."""

    # Obstacles to plan without, as `Kept.obstacle` names them.
    waived: frozenset[tuple[str, str]] = frozenset()
    # Whether the packer saves time by stopping short of its best.
    quick: bool = False


class Snapshot(Struct, frozen=True, kw_only=True, eq=False):
    supposing: Supposition = Supposition()
    cluster: Cluster
    groups: tuple[Group, ...] = ()
    # Groups that could be made. Some may exist already.
    offers: tuple[Group, ...] = ()
    history: History = History()
    # What whoever built the snapshot had to guess.
    assumptions: tuple[str, ...] = ()
