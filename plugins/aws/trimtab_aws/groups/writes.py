"""This process's recent writes to one group. AWS's reads are eventually consistent, and may not show them yet."""

from dataclasses import dataclass, field, replace
from typing import TypeVar

from trimtab_aws.api.asg import Asg

K = TypeVar("K")

# How long after a write a read may still show what was there before.
SETTLING_SECONDS = 30


@dataclass
class RecentWrites:
    # The desired capacity that the last write left.
    desired: int = 0
    # When each earlier desired capacity was overwritten.
    overwritten: dict[int, float] = field(default_factory=dict)
    # When each instance's termination was accepted.
    terminated: dict[str, float] = field(default_factory=dict)
    # When each write was sent that got no answer, and so may or may not have been carried out.
    maybe_terminated: dict[str, float] = field(default_factory=dict)
    maybe_desired: dict[int, float] = field(default_factory=dict)

    def resized(self, before: int, after: int, now: float) -> None:
        self.overwritten[before] = now
        self.desired = after

    def forget_settled(self, now: float) -> None:
        self.overwritten = _recent(self.overwritten, now)
        self.terminated = _recent(self.terminated, now)
        self.maybe_terminated = _recent(self.maybe_terminated, now)
        self.maybe_desired = _recent(self.maybe_desired, now)

    def doubt(self, read: Asg) -> str | None:
        """To list such an instance as staying would have its node handed back to the scheduler."""
        for member in read.members if self.maybe_terminated else ():
            if member.id in self.maybe_terminated and not member.leaving:
                return f"AWS did not answer the request to terminate {member.id}, and does not yet show the outcome"
        return None

    def applied_to(self, read: Asg) -> Asg:
        """A capacity that this process never overwrote cannot be stale: someone else set it, and it stands."""
        if not self.overwritten and not self.terminated:
            return read
        return replace(
            read,
            desired=self.desired if read.desired in self.overwritten else read.desired,
            members=tuple(
                replace(member, lifecycle="Terminating")
                if member.id in self.terminated and not member.leaving
                else member
                for member in read.members
            ),
        )


def _recent(times: dict[K, float], now: float) -> dict[K, float]:
    return {key: at for key, at in times.items() if now - at < SETTLING_SECONDS}
