"""What the removal of a node would lose, beyond what its pods' own rules protect: data, a Job, or a shared disk."""

from collections import defaultdict
from collections.abc import Sequence

from trimtab.model.nodes import HOSTNAME, Node
from trimtab.model.plan import Cause, Kept
from trimtab.model.pods import Pod
from trimtab.planning.blockers import must_move
from trimtab.planning.board import Board
from trimtab.planning.local_volumes import LocalVolumes
from trimtab.planning.owners import Jobs
from trimtab.planning.readiness import State
from trimtab.scheduling.census import selects


class Losses:
    def __init__(self, board: Board) -> None:
        self._board, fleet = board, board.fleet
        self._volumes = LocalVolumes(board.cluster)
        leaving = (name for name, state in fleet.states.items() if state is State.LEAVING)
        self._jobs = Jobs(board.cluster, fleet.clock, leaving)

    def first(self, node: Node, pods: Sequence[Pod], *, forced: bool) -> Kept | None:
        """A terminationGracePeriod (`forced`) overrides what pods need, but it is no consent to losing data."""
        if (kept := self._volumes.keeping(node, pods)) or forced:
            return kept
        movers = [pod for pod in pods if must_move(pod, self._board.settings)]
        if (kept := self._by_shared_volumes(movers)) or self._board.settings.drop_in:
            return kept
        return self._jobs.harmed_by_evicting(movers)

    def allow_for(self, pods: Sequence[Pod]) -> None:
        self._jobs.set_aside(pods)

    def _by_shared_volumes(self, movers: Sequence[Pod]) -> Kept | None:
        """A plan can put them on one node, but only their own affinity makes the scheduler do so."""
        users: dict[str, list[Pod]] = defaultdict(list)
        for pod in (pod for pod in movers if pod.claims):
            for claim in self._board.layout.sharing.claims_of(pod):
                users[claim].append(pod)
        for claim, pods in users.items():
            if len(free := [pod for pod in pods if not self._follows(pod, pods)]) > 1:
                message = (
                    f"pods {free[0].key} and {free[1].key} share the claim {claim}, which may attach to only one "
                    "node, and the scheduler could part them"
                )
                fix = f"give them a required pod affinity for each other on {HOSTNAME}"
                return Kept(Cause.LOCAL_STORAGE, message, f"PersistentVolumeClaim {claim}", fix)
        return None

    def _follows(self, pod: Pod, pods: Sequence[Pod]) -> bool:
        terms = (term for term in pod.shape.affinity if term.topology_key == HOSTNAME)
        return any(selects(t, other.shape, self._board.cluster) for t in terms for other in pods if other is not pod)
