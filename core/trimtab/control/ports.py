"""What the loop needs from the world. A real cluster and the simulator each supply these."""

from collections.abc import Callable, Mapping, Sequence
from enum import Enum, auto
from typing import ParamSpec, Protocol, TypeVar

from trimtab.control.loop_events import LoopEvent
from trimtab.model.batches import StatusUpdate
from trimtab.model.cluster.eviction import Eviction
from trimtab.model.cluster.nodes import Marks, Node
from trimtab.model.cluster.objects import Deployment
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.plan import Plan
from trimtab.model.sizes import Sizes
from trimtab.model.snapshot import Snapshot

P = ParamSpec("P")
T = TypeVar("T")


class Runtime(Protocol):
    """Time, and a place to block. Sleeps and timeouts are asyncio's own, so they follow the loop's clock."""

    def now(self) -> float:
        """Unix seconds."""

    async def call(self, blocking: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """Run blocking work without stalling the loop. If the caller is cancelled, the work may still finish."""


class ClusterPort(Protocol):
    """The workload cluster. The first three methods return at once; the rest block, and raise KubeError."""

    def view(self) -> Cluster:
        """The cached cluster: the same object for as long as nothing changes."""

    def stale(self) -> str | None:
        """Why the cache cannot be trusted for removals just now, if it cannot."""

    def subscribe(self, on_change: Callable[[], None]) -> None:
        """Have a function called, from any thread, whenever the view changes."""

    def edit_node(self, name: str, edit: Callable[[Marks], Marks]) -> Node | None:
        """Apply `edit` to the freshly read node in one update, again on a conflict. None if the node is gone.

        Nothing is written if nothing changes. The view shows the result by the time this returns.
        """

    def pods_on(self, node: str) -> Sequence[Pod]:
        """Read afresh from the API server, not from the cache."""

    def reread(self, pod: Pod) -> Pod | None:
        """Likewise. None if it is gone or has finished."""

    def surge_denied(self) -> str | None:
        """Which right `surge` lacks, if it lacks one."""

    def surge(self, pod: Pod, deployment: Deployment) -> None:
        """Have its ReplicaSet replace a pod that keeps running, and record that on the pod in the same update."""

    def undo_surge(self, pod: Pod) -> None:
        """For a pod that is not surging, do nothing."""

    def evict(self, pod: Pod, grace_seconds: int) -> Eviction: ...

    def delete_pod(self, pod: Pod, grace_seconds: int) -> None:
        """Bypasses disruption budgets. Only for a user's terminationGracePeriod, or an interruption's deadline."""

    def set_status(self, update: StatusUpdate) -> None:
        """If the object has changed or gone since the update was planned, do nothing."""

    def nominate(self, pod: Pod, node: str) -> None:
        """Set the nominated node of a pod that is still unbound; for any other pod, do nothing."""


class LeasePort(Protocol):
    """Leadership, and the annotations of the Lease, which hold durable state and the pause switch."""

    def held(self) -> bool:
        """Whether this process may act at this instant: its last renewal is recent enough. Returns at once."""

    def annotations(self) -> Mapping[str, str]:
        """As of the last renewal or write. Returns at once."""

    def annotate(self, key: str, value: str) -> None:
        """Store durably before returning. Blocks; raises KubeError, also when the lease is no longer held."""


class MoveEnd(Enum):
    EVICTED = auto()
    # Nothing was disturbed, and a later plan may try again.
    HELD = auto()
    FAILED = auto()


class SizingPort:
    """Right-sizing, as the loop sees it. This class itself is for a loop that runs without."""

    def sizes(self) -> Sizes:
        """Returns at once."""
        return Sizes()

    def confirm(self, pods: Sequence[Pod]) -> None:
        """Prove afresh what `sizes` says of their replacements, or have it say no more. Blocks."""

    def begin(self, pod: Pod) -> str | None:
        """Prove afresh that a pod of `to_replace` would come back right, or say why it must stay. Blocks."""
        return "right-sizing is off"

    def ended(self, pod: Pod, end: MoveEnd, why: str) -> None:
        """What became of a pod of `to_replace`. Returns at once."""


class Observer(Protocol):
    """Told of everything, on the loop's thread, so it must not block. A subclass overrides what it needs."""

    def decided(self, snapshot: Snapshot, plan: Plan, seconds: float) -> None:
        """Called at least once a scan interval, with the same plan again if it still stands."""
        return

    def on_event(self, event: LoopEvent) -> None:
        return
