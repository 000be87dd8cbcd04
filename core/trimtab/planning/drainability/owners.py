"""Whether a pod's controller would replace it, were it evicted."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

from msgspec.structs import replace

from trimtab.clusterstate.state import DecisionTime
from trimtab.model.cluster.objects import JobLimits
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.plan import Cause, Kept

SAFE_TO_EVICT = "cluster-autoscaler.kubernetes.io/safe-to-evict"
ANNOTATE = f'annotate its pods {SAFE_TO_EVICT}: "true"'
KNOWN_CONTROLLERS = ("ReplicaSet", "ReplicationController", "Job", "StatefulSet", "DaemonSet")
# Safe whatever the pods do.
SET_APART = "give such pods a small node group of their own"
_JOB_FIX = "let it finish, or, if its work may start again, give it a podFailurePolicy that ignores DisruptionTarget"


class Jobs:
    """An evicted pod counts as a failure of its Job. `leaving` are the nodes that are being drained already."""

    def __init__(self, cluster: Cluster, clock: DecisionTime, leaving: Iterable[str]) -> None:
        self._cluster, self._clock, self._leaving = cluster, clock, set(leaving)

    def harmed_by_evicting(self, pods: Sequence[Pod]) -> Iterator[Kept]:
        for job, limits, members in self._by_job(pods):
            for pod in members:
                if pod.rules.safe_to_evict != "true" and (why := self._why(job, limits, pod, members)):
                    yield Kept(Cause.NO_CONTROLLER, f"pod {pod.key} belongs to {job}, which {why}", job, _JOB_FIX)

    def set_aside(self, pods: Sequence[Pod]) -> None:
        """These may be evicted, so their retries are not there for other nodes."""
        for job, _, members in self._by_job(pods):
            self._failing[job].update(pod.key for pod in members)

    def _why(self, job: str, limits: JobLimits, pod: Pod, members: list[Pod]) -> str | None:
        if limits.refusal:
            return f"{limits.refusal}, so no pod would replace it"
        if limits.retries_per_index is not None and pod.rules.index_failures >= limits.retries_per_index:
            return "has no retry left for that index under its backoffLimitPerIndex"
        if limits.retries is not None and len(members) > limits.retries:
            return f"would fail: its backoffLimit allows {limits.retries} more failures, and an eviction is one"
        if limits.retries is not None and len(self._failing[job].union(p.key for p in members)) > limits.retries:
            return "needs what is left of its backoffLimit for pods that may be evicted from other nodes"
        # A replacement starts afresh, and needs at least as long as this pod has run.
        if limits.deadline is not None and not self._clock.before((limits.deadline + (pod.started or pod.created)) / 2):
            return "would pass its activeDeadlineSeconds before a new pod had caught up"
        return None

    def _by_job(self, pods: Iterable[Pod]) -> Iterator[tuple[str, JobLimits, list[Pod]]]:
        members: dict[str, list[Pod]] = defaultdict(list)
        for pod in pods:
            if pod.rules.owner and pod.rules.owner.kind == "Job":
                members[pod.workload].append(pod)
        for job, own in members.items():
            if (controller := self._cluster.controller_of(own[0])) and controller.job:
                yield job, controller.job, own

    @cached_property
    def _failing(self) -> dict[str, set[str]]:
        """By Job, the pods whose failure its status may not count yet."""
        going = (
            pod
            for name, load in self._cluster.loads.items()
            if load.has_terminating or name in self._leaving
            for pod in load.pods
            if pod.deleted is not None or name in self._leaving
        )
        return defaultdict(set, {job: {pod.key for pod in members} for job, _, members in self._by_job(going)})


def minding_its_operator(pod: Pod, kept: Kept) -> Kept:
    """An operator's pod may serve other pods' volumes, or lead a database. Only the operator knows when it may go."""
    owner = pod.rules.owner
    if owner is None or owner.kind in KNOWN_CONTROLLERS:
        return kept
    return replace(kept, fix=f"retire the node as the operator of {owner.kind} documents it, or {SET_APART}")


def not_replaced(pod: Pod, cluster: Cluster) -> Kept | None:
    controller = cluster.controller_of(pod)
    if controller is None:
        return None
    if controller.node and controller.node == pod.node:
        message = f"pod {pod.key} could be replaced on no other node, since its template sets nodeName to this one"
        return Kept(
            Cause.NO_CONTROLLER,
            message,
            pod.workload,
            "if it needs nothing of that node, take nodeName out of the template",
        )
    if controller.deleting and pod.rules.safe_to_evict != "true":
        message = f"pod {pod.key} belongs to {pod.workload}, which is being deleted, so no pod would replace it"
        return Kept(Cause.NO_CONTROLLER, message, pod.workload, "let the deletion finish")
    return None
