"""Lifts the marks, and undoes the surges, of a trimtab that is gone and has no successor."""

import time

import structlog

from trimtab.kube import surge
from trimtab.kube.api.client import Client
from trimtab.kube.api.leaders import Leaders
from trimtab.kube.live import marks_by_node, replace_marks
from trimtab.model.cluster import marks
from trimtab.model.cluster.nodes import Marks

log = structlog.get_logger()

# A leader that has lost its rights lapses in 15 s. One that is being stopped has a minute.
_PATIENCE = 75


def clean_up(client: Client, lease: str) -> None:
    leaders = Leaders(client, lease)
    deadline = time.monotonic() + _PATIENCE
    while any(map(_is_marked, marks_by_node(client).values())):
        if not any(leader.is_trimtab for leader in leaders.now()):
            break
        if time.monotonic() >= deadline:
            log.info("A trimtab is still at work, and sees to its own marks")
            break
        time.sleep(2)
    # Read before the Leases, so that no mark of a leader that starts now is among them.
    surging, found, at_work = surge.surging_pods(client), marks_by_node(client), leaders.now()
    is_gone = not any(leader.is_trimtab for leader in at_work)
    for pod, node in surging:
        # A surge lasts only as long as its node's removal, and the leader may be of a release that knows none.
        if is_gone or node not in found or marks.REMOVAL not in found[node].annotations:
            surge.hand_back(client, pod.namespace, pod.name)
            log.info("Handed a pod back to its ReplicaSet", pod=f"{pod.namespace}/{pod.name}")
    for name, old in found.items() if is_gone else ():
        _lift(client, name, old, soft_taint=not at_work)


def _is_marked(found: Marks) -> bool:
    return marks.shows_work(found) or marks.has_taint(found, marks.DELETION_CANDIDATE)


def _lift(client: Client, name: str, old: Marks, *, soft_taint: bool) -> None:
    """The soft taint is Cluster Autoscaler's too, so it stays if that is at work."""

    def lifted(current: Marks) -> Marks:
        if any(current.annotations.get(key) != old.annotations.get(key) for key in (marks.HOLD, marks.REMOVAL)):
            return current
        return marks.undone(marks.untainted(current, marks.DELETION_CANDIDATE) if soft_taint else current)

    if lifted(old) != old and replace_marks(client, name, lifted):
        log.info("Lifted marks", node=name)
    if marks.is_drained(old):
        log.warning("A drained node keeps its marks, since its instance may be terminating", node=name)
