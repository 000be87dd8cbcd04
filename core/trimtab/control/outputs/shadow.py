"""Logs what a dry run would have done: each action once, when it enters the plan."""

from collections import Counter

import structlog

from trimtab.control.happenings import Happening
from trimtab.model.plan import Plan
from trimtab.model.snapshot import Snapshot

log = structlog.get_logger()


class ShadowLog:
    def __init__(self) -> None:
        self._additions = Counter[tuple[str, str]]()
        self._removals: set[str] = set()

    def decided(self, snapshot: Snapshot, plan: Plan, seconds: float) -> None:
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

    def happened(self, happening: Happening) -> None:
        pass
