"""What GKE, the kubelet and node-problem-detector put on nodes."""

from trimtab.plugin import NodeSignal, NoticeKind

# As Karpenter's provider for GCP tolerates them.
_MINUTES_TOLERATED = {
    "KernelDeadlock": 5,
    "ReadonlyFilesystem": 5,
    "FrequentKubeletRestart": 30,
    "FrequentContainerdRestart": 30,
}

NODE_SIGNALS = (
    # A preempted VM's graceful shutdown. On any other node it is more likely a reboot.
    NodeSignal(
        kind=NoticeKind.INTERRUPTION,
        condition="Ready",
        status="False",
        message="node is shutting down",
        seconds=30,
        reclaim=True,
        spot_only=True,
    ),
    NodeSignal(kind=NoticeKind.INTERRUPTION, taint="cloud.google.com/impending-node-termination"),
    NodeSignal(kind=NoticeKind.MAINTENANCE, label="cloud.google.com/scheduled-maintenance-time"),
    *(
        NodeSignal(kind=NoticeKind.UNHEALTHY, condition=condition, seconds=60 * minutes)
        for condition, minutes in _MINUTES_TOLERATED.items()
    ),
)
