"""When usage history is dropped."""

from collections.abc import Callable

import numpy as np

from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Ref
from trimtab.rightsizing.usage.history import UsageHistory


def collect_garbage(
    history: UsageHistory, index: WorkloadIndex, exists: Callable[[Ref], bool | None], now: float
) -> list[tuple[Ref, str]]:
    """Drop, and return, the containers whose last sample has left the window or whose workload is over.

    A workload is over once its controller is gone and no active pod remains. `exists` gives None for a look-up that
    failed, which proves nothing.
    """
    facts = history.facts.records
    # A container that is killed as it starts has kills but never a sample.
    expired = (now - np.maximum(facts["last"], facts["kills_counted_until"]) > history.window).tolist()
    garbage: list[tuple[Ref, str]] = []
    active: set[str] = set()
    for workload in history.workloads():
        pods = index.active_pods(workload)
        active.update([pod.uid for pod in pods])
        over = not pods and exists(workload) is False
        garbage += [(workload, name) for name, row in history.rows(workload).items() if over or expired[row]]
    history.keep_pods(active)
    history.forget(garbage)
    return garbage
