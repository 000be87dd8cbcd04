"""What aws-node-termination-handler and EKS's node monitoring agent put on nodes."""

from trimtab.plugin import NodeSignal, NoticeKind

_HANDLER = "aws-node-termination-handler"
# EC2 gives two minutes, and the handler takes a few seconds to pass that on.
_SPOT_WARNING_SECONDS = 110
# As EKS's own repair tolerates them.
_MINUTES_TOLERATED = {
    "AcceleratedHardwareReady": 10,
    "ContainerRuntimeReady": 30,
    "KernelReady": 30,
    "NetworkingReady": 30,
    "StorageReady": 30,
}

NODE_SIGNALS = (
    NodeSignal(kind=NoticeKind.INTERRUPTION, taint=f"{_HANDLER}/spot-itn", seconds=_SPOT_WARNING_SECONDS, reclaim=True),
    NodeSignal(kind=NoticeKind.INTERRUPTION, taint=f"{_HANDLER}/asg-lifecycle-termination"),
    NodeSignal(kind=NoticeKind.MAINTENANCE, taint=f"{_HANDLER}/scheduled-maintenance"),
    NodeSignal(kind=NoticeKind.RECOMMENDATION, taint=f"{_HANDLER}/rebalance-recommendation", reclaim=True),
    *(
        NodeSignal(kind=NoticeKind.UNHEALTHY, condition=condition, status="False", seconds=60 * minutes)
        for condition, minutes in _MINUTES_TOLERATED.items()
    ),
)
