"""Work that no saving may interrupt: a workload's last ready replica, and a Job's pod.

A Deployment's last replica can still move, by a surge: its replacement starts first.
"""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trimtab.model.cluster.nodes import HOSTNAME
from trimtab.model.cluster.objects import STRATEGY_UNKNOWN
from trimtab.model.cluster.pods import Pod
from trimtab.model.cluster.view import Cluster
from trimtab.model.plan import Cause, Kept
from trimtab.planning.drainability.owners import ANNOTATE, minding_its_operator
from trimtab.scheduling.census import selects
from trimtab.scheduling.devices.needs import binding_claims


class Obstacle(NamedTuple):
    """Why a pod cannot surge."""

    why: str
    fix: str = "if two may run at once, add a replica"


class LastReplicas:
    """`denied` says which right to surge is missing, if one is."""

    def __init__(self, cluster: Cluster, denied: str | None) -> None:
        self._cluster, self._denied = cluster, denied

    def keeping(self, movers: Sequence[Pod]) -> Iterator[Kept]:
        """Of several ready replicas any may go, even from several nodes at once: a drain holds back the last."""
        for pod in (pod for pod in movers if pod.rules.safe_to_evict != "true"):
            if kept := by_its_job(pod) or (self.as_the_last(pod) if self.is_last(pod) else None):
                yield kept

    def as_the_last(self, pod: Pod) -> Kept | None:
        if not (obstacle := self.obstacle(pod)):
            return None
        message = f"pod {pod.key} is the last ready replica of {pod.workload}, and no second may start: {obstacle.why}"
        fix = f"{obstacle.fix}; or, if it may be down for a moment, {ANNOTATE}"
        return minding_its_operator(pod, Kept(Cause.LAST_REPLICA, message, pod.workload, fix))

    def will_surge(self, pod: Pod) -> bool:
        return self.is_last(pod) and not self.obstacle(pod)

    def is_last(self, pod: Pod) -> bool:
        return self.is_serving(pod) and not any(other.ready for other in self.others(pod))

    def is_serving(self, pod: Pod) -> bool:
        return pod.ready and pod.rules.owner is not None and not pod.is_of_job and self.wanted(pod) != 0

    def others(self, pod: Pod) -> Iterator[Pod]:
        """Its workload's other pods that are not terminating, and that could serve while it moves."""
        replicas, tied = self._cluster.replicas.get(pod.workload, ()), self.is_tied(pod)
        others = (other for other in replicas if other.deleted is None and other.name != pod.name)
        return (other for other in others if not (tied and other.node == pod.node))

    def is_tied(self, pod: Pod) -> bool:
        """Its replacement must join its replicas on their node, so those on one node can only go together."""
        terms = (term for term in pod.shape.affinity if term.topology_key == HOSTNAME)
        return any(selects(term, pod.shape, self._cluster) for term in terms)

    def wanted(self, pod: Pod) -> int | None:
        owner = self._cluster.deployment_of(pod) or self._cluster.controller_of(pod)
        return owner.replicas if owner else None

    def obstacle(self, pod: Pod) -> Obstacle | None:
        deployment = self._cluster.deployment_of(pod)
        if deployment is None and not pod.workload.startswith("Deployment "):
            return Obstacle("only a Deployment can surge")
        if deployment is None or deployment.no_surge == STRATEGY_UNKNOWN:
            return Obstacle(STRATEGY_UNKNOWN, "let trimtab read Deployments and ReplicaSets")
        if deployment.no_surge:
            return Obstacle(deployment.no_surge, "if two may run at once, give it a RollingUpdate with a maxSurge")
        if claim := next(self._single_writer_claims(pod), None):
            return Obstacle(f"its claim {claim} is not known to be ReadWriteMany, or ReadOnlyMany and only read")
        if shared := next(binding_claims(pod, self._cluster), None):
            problem = f"its ResourceClaim {shared.name} ties it to this node for as long as the old pod runs"
            return Obstacle(problem, "claim the devices through a ResourceClaimTemplate")
        if self._clashes_with_itself(pod):
            return Obstacle(
                "its own pod affinity rules would count the old pod", "if they may bend, make them preferences"
            )
        return Obstacle(self._denied, "grant that right") if self._denied else None

    def _single_writer_claims(self, pod: Pod) -> Iterator[str]:
        for name in pod.claims:
            claim = self._cluster.claims.get(f"{pod.namespace}/{name}")
            modes = set(claim.access_modes if claim else ())
            # A volume that offers both ways is attached to one node alone for a pod that writes to it.
            only_read = "ReadOnlyMany" in modes and (len(modes) == 1 or name in pod.read_only_claims)
            if not (name in pod.ephemeral_claims or "ReadWriteMany" in modes or only_read):
                yield name

    def _clashes_with_itself(self, pod: Pod) -> bool:
        """The replacement would have to leave the old pod's zone, or to join it on the node that is going."""
        apart = (term for term in pod.shape.anti_affinity if term.topology_key != HOSTNAME)
        return self.is_tied(pod) or any(selects(term, pod.shape, self._cluster) for term in apart)


def by_its_job(pod: Pod) -> Kept | None:
    """Even a pod that is still Pending may be at work, in an init container."""
    if not pod.is_of_job:
        return None
    message = f"pod {pod.key} belongs to {pod.workload}, and would have to start its work again"
    return Kept(Cause.RUNNING_JOB, message, pod.workload, f"let it finish, or, if its work may start again, {ANNOTATE}")
