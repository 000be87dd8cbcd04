"""Word that a machine is about to be taken away or is in ill health, from its provider or from its node."""

from collections.abc import Mapping
from dataclasses import dataclass
from enum import StrEnum

from trimtab.model.frozen import EMPTY


class NoticeKind(StrEnum):
    """What is to become of a machine, the gravest first."""

    # The cloud is taking it, whatever anyone does. It is drained at once.
    INTERRUPTION = "interruption"
    # It is repaired, once that has lasted for the tolerated time.
    UNHEALTHY = "unhealthy"
    # For these two it is replaced within the budgets.
    MAINTENANCE = "maintenance"
    RECOMMENDATION = "recommendation"


@dataclass(frozen=True, kw_only=True)
class Notice:
    """What the cloud has said of one instance. Times are Unix seconds."""

    kind: NoticeKind
    # Users read it as the reason for the removal: "EC2 is reclaiming its spot capacity".
    detail: str
    # When the cloud said so, or when the ill health began. It must not change from one listing to the next.
    at: float
    # When the instance will be gone, or its maintenance starts, or its ill health has been tolerated for long enough.
    # An interruption without one never overrides a PodDisruptionBudget.
    deadline: float | None = None
    # Its group already launches a replacement for this interruption, so trimtab counts on that and lowers no target.
    replaced: bool = False
    # The cloud is short of capacity in its pool, as opposed to, say, a person having stopped it.
    reclaim: bool = False


@dataclass(frozen=True, kw_only=True)
class NoticeMessage:
    """One message of a queue."""

    # The same each time that it is delivered.
    id: str
    # Whatever `acknowledge` needs.
    receipt: str = ""
    # By `Instance.id`. Empty if the message is well formed but calls for nothing.
    notices: Mapping[str, Notice] = EMPTY
    # Why it could not be read.
    malformed: str | None = None


@dataclass(frozen=True, kw_only=True)
class NodeSignal:
    """Something on a node that stands for a notice. Give one of `taint`, `label` and `condition`."""

    kind: NoticeKind
    taint: str = ""
    label: str = ""
    # A condition's type, the status that is bad, and any text that its message must contain.
    condition: str = ""
    status: str = "True"
    message: str = ""
    # From its appearing to the notice's deadline: the warning that an interruption gives, or the tolerated time.
    seconds: float | None = None
    # As in Notice.
    reclaim: bool = False
