"""Node groups: as providers report them (`NodeGroup`), and with hooks and catalogs applied (`Group`)."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from trimtab.model.catalog import InstanceType
from trimtab.model.cluster.nodes import Device, Node, Taint
from trimtab.model.cluster.selectors import Labels
from trimtab.model.frozen import EMPTY
from trimtab.model.notices import NodeSignal, Notice
from trimtab.model.quantity import Resources

PRICE_KEY = "trimtab.dev/hourly-price"


class InstanceState(StrEnum):
    """Where an instance is in its life. A deleting one no longer counts toward its group's target."""

    CREATING = "creating"
    RUNNING = "running"
    DELETING = "deleting"


class PriceBasis(StrEnum):
    """What a price rests on, which decides what it may justify."""

    KNOWN = "known"
    # An estimate of a spot price.
    SPOT = "spot"
    # The on-demand price, though any of the nodes may be spot.
    MIXED_MARKETS = "mixedMarkets"
    # An estimate from CPUs, memory and accelerators.
    SIZE = "size"


@dataclass(frozen=True, kw_only=True)
class LaunchFailure:
    """Why capacity that a group asked for has not come."""

    message: str
    code: str = ""
    no_capacity: bool = False


@dataclass(frozen=True, kw_only=True)
class Instance:
    """One machine of a group. It is matched to its node by `provider_id`, or else by `node_name`."""

    # Stable for the instance's life, and what `Provider.remove` is given.
    id: str
    state: InstanceState = InstanceState.RUNNING
    provider_id: str = ""
    node_name: str = ""
    zone: str = ""
    # Set where it differs from the template's, as in a group of mixed types.
    instance_type: str = ""
    failure: LaunchFailure | None = None
    # How it differs from what the group would launch today.
    drift: str | None = None
    # Why it must not be removed.
    protected: str | None = None
    # It came for a place that `give_up` refused to take back. Unless pods wait for it, it is removed before it joins.
    given_up: bool = False
    # What the cloud says of it, for as long as it says so.
    notices: tuple[Notice, ...] = ()
    # What repairs it other than trimtab, which then does not: "MachineHealthCheck default/workers".
    repaired_by: str | None = None
    # Its group launches a replacement as soon as the cloud warns of a reclaim, which a taint cannot say.
    rebalanced: bool = False


@dataclass(frozen=True, kw_only=True)
class NodeTemplate:
    """What a group's next node is expected to be. Once a real node has been seen, its size beats all of this."""

    # A name to look up in the catalogs, or the provider's own, fresher facts.
    instance_type: str | InstanceType | None = None
    # Capacity that the platform reports, used for each resource that the instance type does not give.
    capacity: Resources = EMPTY
    # What the kubelet keeps back, if known better than the instance type knows it.
    reserved: Resources | None = None
    # Allocatable amounts that the user stated. They win, and no overhead comes off them.
    stated: Resources = EMPTY
    # What a node offers only where an add-on runs. It is expected while a pending pod asks for it.
    add_ons: Resources = EMPTY
    labels: Labels = EMPTY
    taints: tuple[Taint, ...] = ()
    # Where it may launch. With several, the cloud chooses, and `labels` describe the first.
    zones: tuple[str, ...] = ()
    # Anything that changes when the boot image does. Sizes learned from real nodes are kept by it.
    image: str = ""
    # Anything that changes when the rest of what it launches does, such as user data. Learned taints lapse with it.
    revision: str = ""
    spot: bool = False
    # It buys both spot and on-demand capacity. `spot` is then false.
    partly_spot: bool = False
    # Other types may come too, and `instance_type` is the least of them, so a larger real node does not raise it.
    mixed: bool = False
    # Attach limits by CSI driver.
    volume_limits: Mapping[str, int] = EMPTY
    # How many GPUs it publishes through each DRA driver. Their model comes from the instance type.
    dra_gpus: Mapping[str, int] = EMPTY


@dataclass(frozen=True, kw_only=True)
class Made:
    """What trimtab's mark on a group says. Only a group that has one is ever deleted."""

    # The name of the user's group that it is like.
    source: str
    instance_type: str
    zone: str = ""
    # How it differs from what its source would launch today. It does not grow until it has followed.
    behind: str | None = None
    # Following would have the platform replace its instances. It waits its turn for that, and may grow meanwhile.
    rolls: bool = False
    # Why it never can follow. Its nodes are then replaced, and it is deleted.
    refused: str | None = None


@dataclass(frozen=True, kw_only=True)
class NodeGroup:
    """A group as its provider sees it. Unfilled capacity is `target` less the instances that are not deleting."""

    name: str
    # The name of the provider whose hooks speak for this group.
    provider: str
    min_size: int
    max_size: int
    target: int
    instances: tuple[Instance, ...] = ()
    template: NodeTemplate = NodeTemplate()
    # The cluster that its instances join, where its tags or its spec say so. Another cluster's group is left alone.
    cluster: str = ""
    # The cloud evens out the template's zones by terminating instances, so only the fullest zones are shrunk.
    levels_zones: bool = False
    # Its tags or annotations. The core reads those under `trimtab.dev/`.
    metadata: Mapping[str, str] = EMPTY
    # A live price for one node, which beats the catalog's.
    hourly_price: float | None = None
    # Why the unfilled capacity is not coming.
    failure: LaunchFailure | None = None
    # Each of these four is a reason that users will read. Its state could not be read, so it is left alone:
    unknown: str | None = None
    cannot_grow: str | None = None
    cannot_shrink: str | None = None
    # The platform is replacing its nodes, so trimtab removes none of them:
    rollout: str | None = None
    # As in Instance, for all of them.
    repaired_by: str | None = None
    made: Made | None = None
    # What had to be guessed.
    assumptions: tuple[str, ...] = ()

    @property
    def ruled_by(self) -> str:
        """The name that policies, discounts and priorities are matched against: for a made group, its source's."""
        return self.made.source if self.made else self.name


@dataclass(frozen=True, kw_only=True)
class GroupOptions:
    """Settings of one group, which beat the flags. Durations are seconds; None leaves the flag in force."""

    utilization_threshold: float | None = None
    gpu_utilization_threshold: float | None = None
    unneeded_time: float | None = None
    unready_time: float | None = None
    ignore_daemonsets_utilization: bool | None = None
    max_provision_time: float | None = None
    max_startup_time: float | None = None


@dataclass(frozen=True, kw_only=True)
class Group:
    """A group as planning sees it."""

    listed: NodeGroup
    # The node expected from its template, with no name, in its first zone. Its size is empty if unknown.
    estimate: Node
    # Completes "its size comes from ...".
    size_source: str = ""
    instance_type: str = ""
    # After discounts. None makes planning estimate one from the size.
    hourly_price: float | None = None
    # Completes "its price comes from ...".
    price_source: str = ""
    price_basis: PriceBasis = PriceBasis.KNOWN
    # Where the price is stated or live, how many times the catalog's it is.
    markup: float | None = None
    # For those of its instances that are of another type than the template's.
    prices_by_type: Mapping[str, float] = EMPTY
    # As its type's, if it is spot and that is known.
    interruption_rate: float = 0.0
    options: GroupOptions = GroupOptions()
    balancing_ignored_labels: frozenset[str] = frozenset()
    # Taints that come and go on real nodes, and so say nothing about the next one.
    transient_taints: frozenset[str] = frozenset()
    # A node with this label is not ready until it advertises a GPU.
    gpu_label: str = ""
    # Unless one of these labels is "true".
    gpu_label_waivers: tuple[str, ...] = ()
    # What its instance type's GPUs would be published as, should they come through DRA.
    likely_devices: tuple[Device, ...] = ()
    # Those of every plugin, since one provider's nodes may run on another's cloud.
    signals: tuple[NodeSignal, ...] = ()

    @property
    def name(self) -> str:
        return self.listed.name
