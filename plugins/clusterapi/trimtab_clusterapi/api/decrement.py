"""The record, on a Machine, of the one write of the replicas that may be made for it."""

from dataclasses import dataclass
from typing import Self

from trimtab_clusterapi.api.schema import Machine, Scalable
from trimtab_clusterapi.keys import DECREMENT


@dataclass(frozen=True)
class Decrement:
    """The state of the group that the write is conditional on. Recorded first, so that no crash can lose it."""

    uid: str
    generation: int
    replicas: int

    @classmethod
    def of(cls, head: Scalable) -> Self:
        return cls(head.metadata.uid, head.metadata.generation, head.spec.replicas or 0)

    def __str__(self) -> str:
        return f"{self.uid} {self.generation} {self.replicas}"


def may_have_been_made(machine: Machine, head: Scalable) -> bool:
    """False only if the group's state proves that the replicas were never lowered for this Machine."""
    if DECREMENT not in machine.metadata.annotations:
        return False
    try:
        uid, generation, replicas = machine.metadata.annotations[DECREMENT].split(" ")
        then, now = Decrement(uid, int(generation), int(replicas)), Decrement.of(head)
    except ValueError:
        return True
    # Our write would have made the very next generation, with one replica fewer.
    forestalled = now.generation == then.generation + 1 and now.replicas != then.replicas - 1
    return now.uid != then.uid or (now.generation > then.generation and not forestalled)
