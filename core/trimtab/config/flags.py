"""The flags that commands share. The parser, the help, docs/flags.md and completion are all made from this table."""

import re
from dataclasses import fields, replace
from typing import Any

from trimtab.config.flag import (
    COUNT,
    DURATION,
    FRACTION,
    PATH,
    SWITCH,
    FlagSpec,
    FlagType,
    Section,
    duration,
    integer,
    number,
    one_of,
    text,
)
from trimtab.model.catalog import parse_memory_overhead
from trimtab.model.notices import NodeSignal, NoticeKind
from trimtab.model.quantity import GIB
from trimtab.model.settings import Settings


def _setting(name: str, kind: FlagType, help: str, **more: Any) -> FlagSpec:
    """A flag that sets the field of Settings with its name, and takes its default from there."""
    return FlagSpec(name, help, kind, getattr(Settings, name.replace("-", "_")), **more)


def _bounds(unit: int) -> FlagType:
    def parse(typed: str) -> tuple[int, int]:
        if not (match := re.fullmatch(r"([0-9]{1,12}):([0-9]{1,12})", typed)):
            raise ValueError(f"{typed!r} is not a range of whole numbers; write it like 0:1000")
        least, most = map(int, match.groups())
        if least > most:
            raise ValueError(f"the minimum ({least}) is above the maximum ({most}); write {most}:{least}")
        return least * unit, most * unit

    return FlagType("MIN:MAX", parse, lambda bounds: f"{bounds[0] // unit}:{bounds[1] // unit}")


def _parse_expanders(typed: str) -> tuple[str, ...]:
    names = tuple(name.strip() for name in typed.split(","))
    if not all(names):
        raise ValueError(f"{typed!r} has an empty name; write it like priority,cheapest")
    # Cluster Autoscaler's name for choosing by cost.
    return tuple("cheapest" if name == "price" else name for name in names)


def _parse_address(typed: str) -> tuple[str, int]:
    match = re.fullmatch(r"(?:\[([0-9a-fA-F:.]+)\]|([\w.-]*)):([0-9]{1,5})", typed, re.ASCII)
    if not match or int(match[3]) > 65535:
        raise ValueError(f"{typed!r} is not an address; write it like :8085 or 127.0.0.1:8085")
    return match[1] or match[2], int(match[3])


def _parse_name(typed: str) -> str:
    if not re.fullmatch(r"[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?", typed):
        raise ValueError(f"{typed!r} is not a Kubernetes name; use lower-case letters, digits and dashes")
    return typed


def _parse_interruption_taint(typed: str) -> NodeSignal:
    key, has_warning, warning = typed.partition("=")
    advice = "give a taint's key, and perhaps how long a warning it gives, like example.com/doomed=2m"
    if not re.fullmatch(r"([a-z0-9.-]+/)?[A-Za-z0-9][A-Za-z0-9._-]*", key):
        raise ValueError(f"{key!r} is not a key; {advice}")
    try:
        seconds = duration(1).parse(warning) if has_warning else None
    except ValueError:
        raise ValueError(f"{warning!r} is not a duration of a second or more; {advice}") from None
    return NodeSignal(kind=NoticeKind.INTERRUPTION, taint=key, seconds=seconds, reclaim=True)


NAME = FlagType("NAME", _parse_name)
ADDRESS = FlagType("HOST:PORT", _parse_address, lambda address: f"{address[0]}:{address[1]}")
_KEY = text("KEY")
_POSITIVE_DURATION = duration(0.001)

CONFIG = FlagSpec("config", "A Config file: disruption policies, discounts and flag values.", PATH)
VM_MEMORY_OVERHEAD = _setting(
    "vm-memory-overhead",
    replace(FRACTION, parse=parse_memory_overhead),
    "Share of advertised memory that a new node lacks. Leave it unset to have it estimated by type, then learned.",
    aliases=("vm-memory-overhead-percent",),
    variables=("VM_MEMORY_OVERHEAD", "VM_MEMORY_OVERHEAD_PERCENT"),
)

COST = Section(
    "Cost",
    (
        CONFIG,
        FlagSpec("consolidate", "Replace nodes with fewer or cheaper ones, under a budget of 10%.", SWITCH),
        FlagSpec("provision", "Make groups like the existing ones, of other instance types, where that pays.", SWITCH),
        _setting(
            "min-saving",
            FRACTION,
            "The share of a node's price that consolidation must save, for each unit of its disruption cost.",
        ),
        _setting(
            "protect-workloads",
            SWITCH,
            "To save money, never gather replicas on one node, stop the last ready one, or restart a Job. "
            "If false, Cluster Autoscaler's rules decide.",
        ),
        _setting(
            "max-preference-cost",
            number(0),
            "The share that pods' preferred nodes may add to the price of a packing. "
            "Spreading a workload beyond two nodes may add half as much.",
        ),
        _setting(
            "max-spot-pool-share",
            FRACTION,
            "The share of all spot CPUs beyond which one type in one zone grows only if no other will do. 1 is no cap.",
        ),
        _setting("steer", SWITCH, "Nominate pending pods to the nodes that were bought for them."),
        VM_MEMORY_OVERHEAD,
    ),
)

CLUSTER = Section(
    "Cluster and provider",
    (
        FlagSpec("cloud-provider", "The provider of node groups. `trimtab plugins` lists them.", text("NAME"), ""),
        FlagSpec("kubeconfig", "The kubeconfig of the cluster to scale.", PATH, ""),
        FlagSpec("cloud-config", "The provider's own configuration file.", PATH, ""),
        FlagSpec("cluster-name", "Which cluster this is, until a group's node shows it.", text("NAME"), ""),
        FlagSpec("nodes", "A group to manage, and its bounds.", text("MIN:MAX:NAME"), repeats=True),
        FlagSpec(
            "node-group-auto-discovery", "How to find groups, in the provider's syntax.", text("SPEC"), repeats=True
        ),
        _setting("namespace", NAME, "The namespace of the Lease and of the status and priority ConfigMaps."),
        FlagSpec("leader-elect-resource-name", "The Lease's name.", NAME, "cluster-autoscaler"),
    ),
)

SCALE_UP = Section(
    "Scale-up",
    (
        _setting(
            "expander",
            FlagType("NAME,...", _parse_expanders, ",".join),
            "How to choose among groups. Each breaks the ties of the one before. `price` means `cheapest`.",
        ),
        _setting("balance-similar-node-groups", SWITCH, "Spread new nodes over similar groups, whatever their price."),
        _setting("balancing-ignore-label", _KEY, "A label that does not make groups dissimilar.", repeats=True),
        _setting("balancing-label", _KEY, "Compare groups by these labels and nothing else.", repeats=True),
        _setting("max-nodes-total", COUNT, "The most nodes in the cluster; 0 is no limit."),
        _setting("cores-total", _bounds(1000), "The least and most CPUs in the cluster."),
        _setting("memory-total", _bounds(GIB), "The least and most GiB of memory in the cluster."),
        _setting("enforce-node-group-min-size", SWITCH, "Grow groups that are below their minimum."),
        _setting("new-pod-scale-up-delay", DURATION, "Ignore pending pods younger than this."),
        _setting("expendable-pods-priority-cutoff", integer(), "Pods of lower priority neither add nor keep a node."),
        _setting("scale-up-from-zero", SWITCH, "Scale up even when the cluster has no ready node."),
        _setting("enable-dynamic-resource-allocation", SWITCH, "Read DRA's objects, and allocate pods' device claims."),
        _setting("scan-interval", _POSITIVE_DURATION, "The longest pause between decisions."),
    ),
)

BATCH = Section(
    "Batch jobs and buffers",
    (
        _setting("enable-provisioning-requests", SWITCH, "Answer ProvisioningRequests."),
        _setting("enable-gangs", SWITCH, "Buy for a PodGroup's minimum or not at all, and move no member to save."),
        _setting(
            "provisioning-request-initial-backoff-time", DURATION, "How long a request or gang rests after a rollback."
        ),
        _setting("provisioning-request-max-backoff-time", DURATION, "The rest doubles with each rollback, up to this."),
        _setting(
            "check-capacity-processor-instance",
            text("NAME"),
            "Answer only the capacity checks that have this `processorInstance`, and no other request.",
        ),
        _setting("capacity-buffer-controller-enabled", SWITCH, "Work out each CapacityBuffer's pods, for its status."),
        _setting("capacity-buffer-pod-injection-enabled", SWITCH, "Keep room for CapacityBuffers' pods."),
    ),
)

HEALTH = Section(
    "Failures",
    (
        _setting("max-node-provision-time", _POSITIVE_DURATION, "How long an instance has to register as a node."),
        _setting("max-node-startup-time", _POSITIVE_DURATION, "How long a registered node has to become ready."),
        _setting(
            "startup-taint", _KEY, "A node with this taint is still starting.", repeats=True, aliases=("ignore-taint",)
        ),
        _setting("status-taint", _KEY, "A passing taint, which a group's next node will not have.", repeats=True),
        _setting("max-total-unready-percentage", number(0, 100), "A cluster, zone or group with more is unhealthy."),
        _setting("ok-total-unready-count", COUNT, "So many unready nodes never stop scaling, whatever their share."),
        _setting("initial-node-group-backoff-duration", DURATION, "How long a group rests after a failed launch."),
        _setting("max-node-group-backoff-duration", DURATION, "The rest doubles with each failure, up to this."),
        _setting("node-group-backoff-reset-timeout", DURATION, "Forget a group's failures this long after the last."),
    ),
)

SCALE_DOWN = Section(
    "Scale-down",
    (
        _setting("scale-down-enabled", SWITCH, "Remove nodes."),
        _setting("scale-down-unready-enabled", SWITCH, "Remove unready nodes too."),
        _setting(
            "scale-down-utilization-threshold", FRACTION, "Keep nodes with more of their CPU or memory requested."
        ),
        _setting("scale-down-gpu-utilization-threshold", FRACTION, "Keep GPU nodes with more of their GPUs requested."),
        _setting("ignore-daemonsets-utilization", SWITCH, "Leave DaemonSet pods out of utilisation."),
        _setting("ignore-mirror-pods-utilization", SWITCH, "Leave mirror pods out of utilisation."),
        _setting("scale-down-unneeded-time", DURATION, "How long a ready node must be unneeded before it goes."),
        _setting("scale-down-unready-time", DURATION, "How long an unready node must be unneeded before it goes."),
        _setting("scale-down-delay-after-add", DURATION, "Remove nothing for this long after a scale-up."),
        _setting("scale-down-delay-after-delete", DURATION, "Remove nothing for this long after a removal."),
        _setting("scale-down-delay-after-failure", DURATION, "Remove nothing for this long after a failed removal."),
        _setting("scale-down-delay-type-local", SWITCH, "Apply those three delays to each group by itself."),
        _setting("unremovable-node-recheck-timeout", DURATION, "Wait this long to try a node again that had to stay."),
        _setting("skip-nodes-with-system-pods", SWITCH, "Keep nodes with kube-system pods that have no PDB."),
        _setting("blocking-system-pod-distruption-timeout", DURATION, "The age at which such a pod stops blocking."),
        _setting("skip-nodes-with-local-storage", SWITCH, "Keep nodes whose pods use hostPath or emptyDir on disk."),
        _setting("skip-nodes-with-custom-controller-pods", SWITCH, "Keep nodes with pods of unknown controllers."),
        _setting("min-replica-count", COUNT, "Keep nodes with pods of a ReplicaSet that has fewer replicas."),
    ),
)

DRAINING = Section(
    "Draining",
    (
        _setting(
            "max-scale-down-parallelism",
            integer(1),
            "The most removals at once, where no budget applies.",
            aliases=("max-empty-bulk-delete",),
        ),
        _setting("max-drain-parallelism", integer(1), "The most drains at once, where no budget applies."),
        _setting("max-graceful-termination-sec", COUNT, "Cut an evicted pod's own grace period to so many seconds."),
        _setting("max-pod-eviction-time", DURATION, "How long to retry a refused eviction."),
        _setting("cordon-node-before-terminating", SWITCH, "Cordon a node as well as tainting it."),
        _setting("daemonset-eviction-for-empty-nodes", SWITCH, "Evict DaemonSet pods from empty nodes."),
        _setting("daemonset-eviction-for-occupied-nodes", SWITCH, "Evict DaemonSet pods from drained nodes."),
        _setting("node-delete-delay-after-taint", DURATION, "The pause between tainting and reading a node's pods."),
        _setting("node-deletion-delay-timeout", DURATION, "How long a delay-deletion annotation may hold a node."),
        _setting("max-bulk-soft-taint-count", COUNT, "The most soft taints changed in one pass; 0 turns them off."),
        _setting("handle-interruptions", SWITCH, "Replace and drain a node that the cloud is about to take."),
        _setting(
            "interruption-taint",
            FlagType("KEY[=DURATION]", _parse_interruption_taint),
            "A node with this taint is about to be taken, after so long if that is known.",
            repeats=True,
        ),
    ),
)

CONTROLLER = Section(
    "Running",
    (
        FlagSpec("check", "Validate the flags and the config with no network access, and exit.", SWITCH),
        FlagSpec("dry-run", "Write nothing and take no lease. Logs and metrics show what would be done.", SWITCH),
        FlagSpec("address", "Where to serve /metrics and /health-check.", ADDRESS, ("", 8085)),
        FlagSpec("leader-elect", "Act only while holding the Lease.", SWITCH, True),
        FlagSpec("leader-elect-lease-duration", "How long a standby waits for a silent leader.", duration(1), 15),
        FlagSpec("leader-elect-renew-deadline", "How long a leader acts without a renewal.", _POSITIVE_DURATION, 10),
        FlagSpec("leader-elect-retry-period", "The pause between tries to take or renew it.", _POSITIVE_DURATION, 2),
        FlagSpec("write-status-configmap", "Keep the status ConfigMap.", SWITCH, True),
        FlagSpec("status-config-map-name", "Its name.", NAME, "cluster-autoscaler-status"),
        FlagSpec("emit-per-nodegroup-metrics", "Add metrics for each group.", SWITCH),
        FlagSpec("max-inactivity", "Fail the health check after so long with no pass.", _POSITIVE_DURATION, 600),
        FlagSpec("max-failing-time", "Fail it after so long with only failed passes.", _POSITIVE_DURATION, 900),
        FlagSpec(
            "max-startup-time", "Fail it if a new leader's first decision takes longer.", _POSITIVE_DURATION, 1200
        ),
    ),
)

LOGGING = Section(
    "Logging",
    (
        FlagSpec("v", "Verbosity. From 1, every command logs what it does; from 5, in detail.", COUNT, 0, short="v"),
        FlagSpec(
            "logging-format", "`auto` is text on a terminal and JSON elsewhere.", one_of("auto", "text", "json"), "auto"
        ),
    ),
)

DECISION = (COST, SCALE_UP, BATCH, HEALTH, SCALE_DOWN, DRAINING)
SHARED = (CLUSTER, *DECISION, CONTROLLER, LOGGING)

# Where `cluster-autoscaler` differs from `trimtab run`.
DROP_IN_DEFAULTS = {
    "cloud-provider": "gce",
    "expander": ("least-waste",),
    "steer": False,
    "handle-interruptions": False,
    "enable-provisioning-requests": False,
    "enable-gangs": False,
    "capacity-buffer-controller-enabled": False,
    "capacity-buffer-pod-injection-enabled": False,
    "protect-workloads": False,
    "max-graceful-termination-sec": 600,
}

_FIELDS = {field.name.replace("_", "-") for field in fields(Settings)}
SETTING_FLAGS = tuple(flag for section in SHARED for flag in section.flags if flag.name in _FIELDS)
