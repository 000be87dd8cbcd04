"""Word that a machine is about to be taken away or is in ill health, from its provider or from its node."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from enum import StrEnum

from trimtab.model.frozen import EMPTY

_YEAR_9000 = 2.2e11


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
    # A condition's type and the status that is bad. For Ready, also any text that its message must contain.
    condition: str = ""
    status: str = "True"
    message: str = ""
    # From its appearing to the notice's deadline: the warning that an interruption gives, or the tolerated time.
    seconds: float | None = None
    # As in Notice.
    reclaim: bool = False
    # It has other causes too, so it counts only on a spot node that nobody is known to be stopping.
    spot_only: bool = False


def merged(notices: Iterable[Notice]) -> dict[NoticeKind, Notice]:
    """One of each kind, the gravest first. The earliest deadline stands, and of equals the one given first."""
    ordered = sorted(notices, key=lambda notice: (notice.deadline is None, notice.deadline))
    return {
        kind: replace(alike[0], replaced=any(n.replaced for n in alike), reclaim=any(n.reclaim for n in alike))
        for kind in NoticeKind
        if (alike := [notice for notice in ordered if notice.kind == kind])
    }


def is_sound(notice: object) -> bool:
    """Whether what a plugin gave can be computed with, stored and shown."""
    if not (isinstance(notice, Notice) and isinstance(notice.kind, NoticeKind) and isinstance(notice.detail, str)):
        return False
    times = [notice.at] if notice.deadline is None else [notice.at, notice.deadline]
    return all(isinstance(time, int | float) and 0 <= time < _YEAR_9000 for time in times)
