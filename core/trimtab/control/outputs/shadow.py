"""Logs what a dry run would have done: each action once, when it enters the plan."""

from collections import Counter

import structlog

from trimtab.control.happenings import Happening
from trimtab.model.marks import shows_work
from trimtab.model.plan import Plan
from trimtab.model.snapshot import Snapshot

log = structlog.get_logger()


class ShadowLog:
    def __init__(self) -> None:
        self._additions = Counter[tuple[str, str]]()
        self._removals: set[str] = set()
        self._marked: set[str] = set()

    def decided(self, snapshot: Snapshot, plan: Plan, seconds: float) -> None:
        self._report_marks(snapshot)
        additions = Counter((node.group, node.reason) for node in plan.add)
        for (group, reason), count in additions.items():
            if count != self._additions[group, reason]:
                log.info("Would grow a group", group=group, by=count, reason=reason)
        for removal in plan.remove:
            if removal.name not in self._removals:
                log.info(
                    "Would remove a node",
                    node=removal.name,
                    reason=removal.reason,
                    why=removal.detail,
                    pods=len(removal.pods),
                    hourly_saving=round(removal.hourly_saving, 4),
                )
        self._additions, self._removals = additions, {removal.name for removal in plan.remove}

    def _report_marks(self, snapshot: Snapshot) -> None:
        marked = {name: node for name, node in snapshot.cluster.nodes.items() if shows_work(node.marks)}
        for name in sorted(marked.keys() - self._marked):
            log.warning(
                "A node has trimtab's marks, which a dry run does not lift",
                node=name,
                cordoned=marked[name].cordoned,
                fix="unless another trimtab is acting here, run `trimtab cleanup`",
            )
        self._marked = set(marked)

    def happened(self, happening: Happening) -> None:
        pass
