"""Checks that an eviction did some good. A webhook can pass a dry run, and still fail on the real pod."""

from collections.abc import Sequence
from dataclasses import dataclass

from trimtab.rightsizing.objects import Ref, SizedContainer, SizedPod
from trimtab.rightsizing.usage.histogram import DAY, HOUR

_WAIT = HOUR
_FIRST_BACKOFF = HOUR
_MAX_BACKOFF = DAY


@dataclass(frozen=True)
class _Expected:
    evicted: SizedPod
    containers: Sequence[SizedContainer]
    known_uids: frozenset[str]
    since: float


def is_as_meant(born: SizedPod, evicted: SizedPod, containers: Sequence[SizedContainer]) -> bool:
    """Whether a replacement is near the size that was meant. The advice may have moved a little in the meantime."""
    got = {container.name: container.requests for container in born.containers}
    return all(
        abs(got[name].get(resource, 0) - new) <= max(abs(new - old) / 2, new / 20)
        for name, resource, old, new in evicted.request_changes(containers)
        if name in got
    )


@dataclass(frozen=True)
class ReplacementBackoff:
    length: float
    until: float
    why: str


class Replacements:
    def __init__(self) -> None:
        self._expected: dict[Ref, _Expected] = {}
        self._backoffs: dict[Ref, ReplacementBackoff] = {}

    def expect(
        self,
        workload: Ref,
        evicted: SizedPod,
        containers: Sequence[SizedContainer],
        pods: Sequence[SizedPod],
        now: float,
    ) -> None:
        self._expected[workload] = _Expected(evicted, containers, frozenset(pod.uid for pod in pods), now)

    def awaited(self, workload: Ref) -> bool:
        return workload in self._expected

    def backoff(self, workload: Ref, now: float) -> ReplacementBackoff | None:
        backoff = self._backoffs.get(workload)
        return backoff if backoff and now < backoff.until else None

    def failed(self, workload: Ref, why: str, now: float) -> None:
        earlier = self._backoffs.get(workload)
        length = min(2 * earlier.length, _MAX_BACKOFF) if earlier else _FIRST_BACKOFF
        self._backoffs[workload] = ReplacementBackoff(length, now + length, why)

    def check(self, workload: Ref, pods: Sequence[SizedPod], now: float) -> None:
        """Call it before resizing any of `pods`, which would hide the size that they were created at."""
        expected = self._expected.get(workload)
        if expected is None:
            return
        new = [pod for pod in pods if pod.uid not in expected.known_uids]
        if not new and now - expected.since < _WAIT:
            return
        del self._expected[workload]
        if new and all(is_as_meant(pod, expected.evicted, expected.containers) for pod in new):
            self._backoffs.pop(workload, None)
        else:
            self.failed(workload, "the last pod evicted was not replaced at its new size, so check the webhook", now)

    def forget_old(self, now: float) -> None:
        self._expected = {ref: kept for ref, kept in self._expected.items() if now - kept.since < DAY}
        self._backoffs = {ref: kept for ref, kept in self._backoffs.items() if now - kept.until < DAY}
