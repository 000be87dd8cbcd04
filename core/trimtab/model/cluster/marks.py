"""The taints and annotations that trimtab reads from nodes and writes to them.

Each of trimtab's own marks is recorded in an annotation, in the same update, so that the next leader can lift
exactly what was done and leave other people's cordons alone.
"""

from collections.abc import Iterable, Mapping

import msgspec

from trimtab.model.cluster.nodes import CORDON_TAINT, Marks, Taint
from trimtab.model.frozen import FrozenMap
from trimtab.model.notices import Notice, merged
from trimtab.model.stored import salvage

TO_BE_DELETED = "ToBeDeletedByClusterAutoscaler"
DELETION_CANDIDATE = "DeletionCandidateOfClusterAutoscaler"
RESERVED = "trimtab.dev/reserved"

HOLD = "trimtab.dev/hold"
REMOVAL = "trimtab.dev/removal"
NOTICES = "trimtab.dev/notices"
SCALE_DOWN_DISABLED = "cluster-autoscaler.kubernetes.io/scale-down-disabled"
DO_NOT_DISRUPT = "karpenter.sh/do-not-disrupt"
DELAY_DELETION_PREFIX = "delay-deletion.cluster-autoscaler.kubernetes.io/"


class Record(msgspec.Struct, frozen=True, kw_only=True):
    """The value of the HOLD and REMOVAL annotations."""

    version: int = 1
    since: int = 0
    # Whether the cordon is trimtab's.
    cordoned: bool = False
    reason: str = ""
    # The node is drained, and its instance may already have been told to terminate.
    drained: bool = False
    # When each taint or label that stands for an interruption was first seen, since neither has a time of its own.
    first_seen: dict[str, float] | msgspec.UnsetType = msgspec.UNSET


class _NoticesRecord(msgspec.Struct, frozen=True, kw_only=True):
    """The value of the NOTICES annotation: what a queue has said of the node, and will not say again."""

    version: int = 1
    notices: tuple[Notice, ...] = ()


def record_in(marks: Marks, key: str) -> Record | None:
    if key not in marks.annotations:
        return None
    # If it cannot be read at all, the annotation can go, but nothing shows that the cordon is ours.
    return salvage(marks.annotations[key], Record)[0]


def has_taint(marks: Marks, key: str) -> bool:
    return any(taint.key == key for taint in marks.taints)


def held(marks: Marks, now: float) -> Marks:
    """Cordoned for steering, unless someone else has a say in the node already."""
    if marks.cordoned or REMOVAL in marks.annotations:
        return marks
    return _recorded(Marks(True, marks.taints, marks.annotations), HOLD, Record(since=int(now), cordoned=True))


def released(marks: Marks) -> Marks:
    return _lifted(marks, HOLD)


def departing(marks: Marks, now: float, reason: str, *, cordon: bool) -> Marks:
    if REMOVAL in marks.annotations and has_taint(marks, TO_BE_DELETED):
        return marks
    marks = untainted(staying(released(marks)), RESERVED)
    taints = (*marks.taints, Taint(TO_BE_DELETED, str(int(now))))
    record = Record(since=int(now), cordoned=cordon and not marks.cordoned, reason=reason)
    return _recorded(Marks(marks.cordoned or cordon, taints, marks.annotations), REMOVAL, record)


def interrupted(marks: Marks, now: float, reason: str, first_seen: Mapping[str, float]) -> Marks:
    """Takes over any other removal of the node, and always cordons it."""
    earlier = record_in(marks, REMOVAL)
    if earlier and earlier.reason != reason:
        marks = staying(marks)
    marks = departing(marks, now, reason, cordon=True)
    record = record_in(marks, REMOVAL) or Record()
    return _recorded(marks, REMOVAL, msgspec.structs.replace(record, first_seen=dict(first_seen)))


def first_seen_in(marks: Marks) -> Mapping[str, float]:
    record = record_in(marks, REMOVAL)
    return (record.first_seen if record else None) or {}


def notices_in(marks: Marks) -> tuple[Notice, ...]:
    return salvage(marks.annotations[NOTICES], _NoticesRecord)[0].notices if NOTICES in marks.annotations else ()


def with_notices(marks: Marks, notices: Iterable[Notice]) -> Marks:
    return _recorded(marks, NOTICES, _NoticesRecord(notices=tuple(merged(notices).values())))


def drained(marks: Marks) -> Marks:
    record = record_in(marks, REMOVAL)
    return _recorded(marks, REMOVAL, msgspec.structs.replace(record, drained=True)) if record else marks


def is_drained(marks: Marks) -> bool:
    """Without the taint, someone has since put the node back into service: Cluster Autoscaler does, at its start."""
    record = record_in(marks, REMOVAL)
    return bool(record and record.drained) and has_taint(marks, TO_BE_DELETED)


def staying(marks: Marks) -> Marks:
    return untainted(_lifted(marks, REMOVAL), TO_BE_DELETED)


def shows_work(marks: Marks) -> bool:
    """Whether a hold, a move or a removal of trimtab's is recorded on the node."""
    return HOLD in marks.annotations or REMOVAL in marks.annotations or has_taint(marks, RESERVED)


def undone(marks: Marks) -> Marks:
    """A drained node keeps its marks, since its instance may be terminating."""
    marks = untainted(released(marks), RESERVED)
    return staying(marks) if REMOVAL in marks.annotations and not is_drained(marks) else marks


def uncordoned(marks: Marks) -> Marks:
    # The taint that mirrors the cordon goes in the same update, or the scheduler would retry pods against it.
    return Marks(False, untainted(marks, CORDON_TAINT).taints, marks.annotations)


def softly_tainted(marks: Marks, key: str, now: float) -> Marks:
    if has_taint(marks, key):
        return marks
    return Marks(marks.cordoned, (*marks.taints, Taint(key, str(int(now)), "PreferNoSchedule")), marks.annotations)


def untainted(marks: Marks, *keys: str) -> Marks:
    return Marks(marks.cordoned, tuple(taint for taint in marks.taints if taint.key not in keys), marks.annotations)


def _recorded(marks: Marks, key: str, record: msgspec.Struct) -> Marks:
    annotations = FrozenMap({**marks.annotations, key: msgspec.json.encode(record).decode()})
    return Marks(marks.cordoned, marks.taints, annotations)


def _lifted(marks: Marks, key: str) -> Marks:
    record = record_in(marks, key)
    if record is None:
        return marks
    others = FrozenMap({name: value for name, value in marks.annotations.items() if name != key})
    marks = Marks(marks.cordoned, marks.taints, others)
    return uncordoned(marks) if record.cordoned else marks
