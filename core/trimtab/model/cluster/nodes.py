"""Nodes, their taints and their devices."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec import Struct

from trimtab.model.cluster.selectors import Labels
from trimtab.model.frozen import EMPTY
from trimtab.model.quantity import Resources

HOSTNAME = "kubernetes.io/hostname"
ZONE = "topology.kubernetes.io/zone"
REGION = "topology.kubernetes.io/region"
INSTANCE_TYPE = "node.kubernetes.io/instance-type"
ARCHITECTURE = "kubernetes.io/arch"
OPERATING_SYSTEM = "kubernetes.io/os"
CORDON_TAINT = "node.kubernetes.io/unschedulable"
# Older names, which kubelets and cloud controllers still set beside the new.
BETA_LABELS = {
    "beta.kubernetes.io/os": OPERATING_SYSTEM,
    "beta.kubernetes.io/arch": ARCHITECTURE,
    "beta.kubernetes.io/instance-type": INSTANCE_TYPE,
    "failure-domain.beta.kubernetes.io/zone": ZONE,
    "failure-domain.beta.kubernetes.io/region": REGION,
}
_ABOUT_TYPE = re.compile(r"(^|/)(instance|machine)-(type|family|size|category|generation|cpu|memory|local|network)")

# Node annotations outside these prefixes are dropped on decoding.
ANNOTATION_PREFIXES = (
    "trimtab.dev/",
    "cluster-autoscaler.kubernetes.io/",
    "delay-deletion.cluster-autoscaler.kubernetes.io/",
    "karpenter.sh/do-not-disrupt",
)


@dataclass(frozen=True, order=True, slots=True)
class Taint:
    """A node taint."""

    key: str
    value: str = ""
    effect: str = "NoSchedule"

    def __str__(self) -> str:
        return f"{self.key}{'=' if self.value else ''}{self.value}:{self.effect}"


class Marks(Struct, frozen=True):
    """All that trimtab ever changes on a node. `annotations` holds only those under ANNOTATION_PREFIXES."""

    cordoned: bool = False
    taints: tuple[Taint, ...] = ()
    annotations: Mapping[str, str] = EMPTY


class Storage(Struct, frozen=True):
    """What a node's own disks offer to one storage class, in all and to one volume."""

    total: int
    largest: int


CAPACITY = "capacity"


class Property(NamedTuple):
    """An attribute or a capacity of a device."""

    # With its domain, as in `gpu.example.com/model`.
    name: str
    # "int", "bool", "string", "version" or CAPACITY.
    type: str
    value: str


class Device(Struct, frozen=True, kw_only=True, cache_hash=True, omit_defaults=True):
    """One that a DRA driver publishes. It is stored as JSON, with what was learned of nodes."""

    driver: str
    name: str
    properties: tuple[Property, ...] = ()
    # Only those that keep claims away.
    taints: tuple[Taint, ...] = ()
    # Completes "the device ...". Nothing is planned onto such a device.
    unmodelled: str = ""


class Condition(Struct, frozen=True):
    type: str
    status: str
    since: float = 0.0
    # Only Ready's is kept.
    message: str = ""


class Node(Struct, frozen=True, kw_only=True):
    """Heartbeats are left out, so a node decodes to an equal value until something that matters changes."""

    name: str
    uid: str = ""
    provider_id: str = ""
    labels: Labels = EMPTY
    annotations: Mapping[str, str] = EMPTY
    taints: tuple[Taint, ...] = ()
    cordoned: bool = False
    capacity: Resources = EMPTY
    allocatable: Resources = EMPTY
    # Ready is True, and neither DiskPressure nor NetworkUnavailable is.
    ready: bool = True
    # The Ready condition's last transition, whichever way.
    ready_changed: float = 0.0
    # Without those of Kubernetes' own that say all is well.
    conditions: tuple[Condition, ...] = ()
    suspended: bool = False
    created: float = 0.0
    deleting: bool = False
    # Attach limits by CSI driver, for nodes that do not exist yet. Real nodes have theirs in a CSINode.
    volume_limits: Mapping[str, int] = EMPTY
    # By storage class, likewise. Real nodes have theirs in CSIStorageCapacity objects.
    storage: Mapping[str, Storage] = EMPTY
    # The DRA devices that it will publish. Real ones are in ResourceSlices.
    devices: tuple[Device, ...] = ()

    @property
    def marks(self) -> Marks:
        return Marks(self.cordoned, self.taints, self.annotations)


def is_about_type(label: str) -> bool:
    """Whether a label's name says that it describes the instance type, so that another type would not share it."""
    return bool(_ABOUT_TYPE.search(label))
