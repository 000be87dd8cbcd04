"""Every write that trimtab makes, in order. Two runs from one seed give equal journals."""

from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum


class Verb(StrEnum):
    GROW = "grow"
    REMOVE = "remove"
    GIVE_UP = "give up"
    MAKE = "make"
    FOLLOW = "follow"
    DELETE = "delete"
    TIDY = "tidy"
    EDIT_NODE = "edit node"
    EVICT = "evict"
    SURGE = "surge"
    UNDO_SURGE = "undo surge"
    DELETE_POD = "delete pod"
    NOMINATE = "nominate"
    SET_STATUS = "set status"
    ANNOTATE_LEASE = "annotate lease"


@dataclass(frozen=True)
class Write:
    at: float
    # When trimtab made the call, which may then have hung.
    sent: float
    # Counts trimtab's starts, from 1.
    process: int
    verb: Verb
    # A group, a node, a pod's key or an annotation's.
    subject: str
    detail: object = None


class Journal(list[Write]):
    def __init__(self) -> None:
        # Told of each write as it arrives: before it takes effect, and whether or not it will.
        self.listeners: list[Callable[[Write], None]] = []

    def record(self, write: Write) -> None:
        self.append(write)
        for listener in self.listeners:
            listener(write)

    def of(self, *verbs: Verb, since: float = 0) -> list[Write]:
        return [write for write in self if write.verb in verbs and write.at >= since]
