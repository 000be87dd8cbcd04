"""What the removal of a node would lose, beyond what its pods' own rules protect: data, work, or a service."""

from collections import defaultdict
from collections.abc import Iterator, Sequence

from trimtab.clusterstate.readiness import NodeState
from trimtab.model.cluster.nodes import HOSTNAME, Node
from trimtab.model.cluster.pods import Pod
from trimtab.model.plan import Cause, Kept
from trimtab.model.policy import COST_REASONS, Reason
from trimtab.planning.drainability.blockers import must_move
from trimtab.planning.drainability.gang_members import gang_members
from trimtab.planning.drainability.last_replicas import LastReplicas
from trimtab.planning.drainability.local_volumes import LocalVolumes
from trimtab.planning.drainability.owners import Jobs
from trimtab.planning.planned_cluster import PlannedCluster
from trimtab.scheduling.census import selects
from trimtab.scheduling.devices.needs import binding_claims


class Losses:
    def __init__(self, cluster: PlannedCluster) -> None:
        self._cluster, cluster_state = cluster, cluster.state
        self._volumes = LocalVolumes(cluster.observed)
        leaving = (name for name, state in cluster_state.states.items() if state is NodeState.LEAVING)
        self._jobs = Jobs(cluster.observed, cluster_state.clock, leaving)
        self._replicas = LastReplicas(cluster.observed, cluster_state.history.surge_denied)

    def first(self, node: Node, pods: Sequence[Pod], reason: Reason, *, forced: bool) -> Kept | None:
        return next(self.every(node, pods, reason, forced=forced), None)

    def every(self, node: Node, pods: Sequence[Pod], reason: Reason, *, forced: bool) -> Iterator[Kept]:
        """A terminationGracePeriod (`forced`) overrides what pods need, but it is no consent to losing data."""
        yield from self._volumes.keeping(node, pods)
        if forced:
            return
        movers = [pod for pod in pods if must_move(pod, self._cluster.settings)]
        yield from self._by_shared_volumes(movers)
        yield from self._by_shared_devices(movers)
        if reason in COST_REASONS:
            yield from gang_members(movers, self._cluster.observed, self._cluster.settings)
        if self._cluster.settings.protect_workloads:
            yield from self._replicas.keeping(movers) if reason in COST_REASONS else ()
            yield from self._jobs.harmed_by_evicting(movers)

    def will_surge(self, pod: Pod) -> bool:
        settings = self._cluster.settings
        return settings.protect_workloads and must_move(pod, settings) and self._replicas.will_surge(pod)

    def allow_for(self, pods: Sequence[Pod]) -> None:
        self._jobs.set_aside(pods)

    def _by_shared_devices(self, movers: Sequence[Pod]) -> Iterator[Kept]:
        """None can start elsewhere until all have stopped, and the first to start decides where the others must fit."""
        claims = (
            each for pod in movers if pod.shape.device_claims for each in binding_claims(pod, self._cluster.observed)
        )
        for claim in dict.fromkeys(claim for claim in claims if len(claim.reserved_for) > 1):
            subject, users = f"ResourceClaim {claim.key}", " and ".join(claim.reserved_for[:2])
            message = f"{users} share the devices of {subject}, so none could move until all had stopped"
            yield Kept(Cause.UNMODELLED, message, subject, "give each pod a claim of its own, from a template")

    def _by_shared_volumes(self, movers: Sequence[Pod]) -> Iterator[Kept]:
        """A plan can put them on one node, but only their own affinity makes the scheduler do so."""
        users: dict[str, list[Pod]] = defaultdict(list)
        for pod in (pod for pod in movers if pod.claims):
            for claim in self._cluster.layout.sharing.claims_of(pod):
                users[claim].append(pod)
        for claim, pods in users.items():
            if len(free := [pod for pod in pods if not self._follows(pod, pods)]) > 1:
                message = (
                    f"pods {free[0].key} and {free[1].key} share the claim {claim}, which may attach to only one "
                    "node, and the scheduler could part them"
                )
                fix = f"give them a required pod affinity for each other on {HOSTNAME}"
                yield Kept(Cause.LOCAL_STORAGE, message, f"PersistentVolumeClaim {claim}", fix)

    def _follows(self, pod: Pod, pods: Sequence[Pod]) -> bool:
        terms = (term for term in pod.shape.affinity if term.topology_key == HOSTNAME)
        return any(selects(t, other.shape, self._cluster.observed) for t in terms for other in pods if other is not pod)
