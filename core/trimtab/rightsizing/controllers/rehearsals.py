"""The size of each controller's next pod, as dry runs have shown it."""

import threading
import time
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

from trimtab.kube.api.client import Client
from trimtab.model.errors import KubeError
from trimtab.model.frozen import EMPTY
from trimtab.model.quantity import Resources
from trimtab.rightsizing.advice.updates import NO_WEBHOOK
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import RESOURCES, Ref, SizedPod, Vpa
from trimtab.rightsizing.sources.dry_run import next_pod

# How many passes an answer stands for, and how many a failure.
_PASSES_WHEN_PROVED, _PASSES_WHEN_FAILED = 60, 3
_CONCURRENT = 8
# A DaemonSet's pods are never moved, and a Deployment owns a pod only while that surges.
_NOT_PLANNED_FOR = ("DaemonSet", "Deployment")


class _Subject(NamedTuple):
    pod: str
    # What its next pod's size depends on most. When that changes, a proof lapses.
    basis: object


class _Result(NamedTuple):
    at: float
    basis: object
    # Empty after a failure.
    requests: Resources
    failure: str | None


class Rehearsals:
    """Thread-safe. `interval` is the time between passes."""

    def __init__(self, client: Client, interval: float) -> None:
        self._client, self.interval = client, interval
        self._lock = threading.Lock()
        self._subjects: dict[Ref, _Subject] = {}
        self._results: dict[Ref, _Result] = {}
        self._proved: Mapping[str, Resources] | None = None
        self._failed_passes = 0
        # Why, once every dry run has failed for longer than a webhook takes to start.
        self.lasting_failure: str | None = None

    def proved(self) -> Mapping[str, Resources]:
        """As `Sizes.proved`."""
        with self._lock:
            if self._proved is None:
                self._proved = {_key(owner): each.requests for owner, each in self._results.items() if each.requests}
            return self._proved

    def covers(self, owner: Ref | None) -> bool:
        """Whether a plan would give its next pod the room that it needs."""
        return owner is not None and (owner.kind in _NOT_PLANNED_FOR or _key(owner) in self.proved())

    def follow(self, vpas: Iterable[Vpa], index: WorkloadIndex) -> list[Ref]:
        """Keep to these VPAs' controllers from now on. Returns those that are due a dry run, the most urgent first."""
        subjects = {}
        for vpa in (vpa for vpa in vpas if vpa.advice):
            advised = [advice.target for advice in vpa.advice.values()], vpa.policies, _states(vpa)
            for owner, pod in {pod.owner: pod for pod in index.active_pods(vpa.target) if not pod.deleting}.items():
                if owner and owner.kind not in _NOT_PLANNED_FOR:
                    known = index.workloads.get(owner)
                    subjects[owner] = _Subject(pod.name, (advised, known.template if known else None))
        with self._lock:
            kept = {ref: r for ref, r in self._results.items() if ref in subjects and r.basis == subjects[ref].basis}
            self._subjects, self._results, self._proved = subjects, kept, None
            by_age = sorted(kept.items(), key=lambda item: item[1].at)
            # Jobs come and go, and their pods are seldom moved.
            unknown = sorted(owner for owner in subjects.keys() - kept.keys() if owner.kind != "Job")
        proofs = [owner for owner, result in by_age if not result.failure]
        self._failed_passes = 0 if proofs or not by_age else self._failed_passes + 1
        self.lasting_failure = by_age[-1][1].failure if self._failed_passes >= _PASSES_WHEN_FAILED else None
        # One is repeated in every pass, so that a webhook that has stopped, or started, is soon noticed.
        canary = (proofs or [owner for owner, _ in by_age])[:1]
        return list(dict.fromkeys([*canary, *unknown, *(owner for owner, result in by_age if self._is_old(result))]))

    def repeat(self, owner: Ref) -> None:
        if subject := self._subjects.get(owner):
            self._run(owner, subject.pod)

    def confirm(self, keys: Iterable[str]) -> None:
        """Repeat the proofs for these controllers, named as in `proved`."""
        with self._lock:
            owners = {_key(owner): owner for owner in self._subjects}

        def confirm_one(key: str) -> None:
            # A failure takes all proofs with it, and the rest need not each wait out a webhook's timeout.
            if key in self.proved():
                self.repeat(owners[key])

        with ThreadPoolExecutor(_CONCURRENT) as pool:
            list(pool.map(confirm_one, owners.keys() & set(keys)))

    def of(self, pod: SizedPod) -> SizedPod | str:
        """Its replacement, in a fresh dry run, or why that is not known."""
        return self._run(pod.owner, pod.name) if pod.owner else "it has no controller"

    def _run(self, owner: Ref, sibling: str) -> SizedPod | str:
        subject, is_about_the_pod = self._subjects.get(owner), False
        try:
            born = next_pod(self._client, owner, sibling) or NO_WEBHOOK
        except (KubeError, ValueError) as error:
            born = f"a dry run of a replacement failed: {error}"
            # As when a quota is full, or the controller has just gone.
            is_about_the_pod = not isinstance(error, KubeError) or 400 <= error.status < 500
        failure = born if isinstance(born, str) else None
        with self._lock:
            earlier = self._results.get(owner)
            if failure and not is_about_the_pod and earlier and not earlier.failure:
                self._results = {}
            if subject:
                self._results[owner] = _Result(time.monotonic(), subject.basis, _requests(born), failure)
            self._proved = None
        return born

    def _is_old(self, result: _Result) -> bool:
        passes = _PASSES_WHEN_FAILED if result.failure else _PASSES_WHEN_PROVED
        return time.monotonic() - result.at >= passes * self.interval


def _states(vpa: Vpa) -> list[tuple[str, str]]:
    return [(condition.type, condition.status) for condition in vpa.conditions]


def _key(owner: Ref) -> str:
    return f"{owner.kind.partition('.')[0]}/{owner.namespace}/{owner.name}"


def _requests(born: SizedPod | str) -> Resources:
    if isinstance(born, str) or born.has_pod_resources:
        return EMPTY
    return {resource: amount for resource in RESOURCES if (amount := born.request(resource, born.containers))}
