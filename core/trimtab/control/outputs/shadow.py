"""Logs what a dry run would have done: each action once, when it enters the plan."""

from collections import Counter

import structlog

from trimtab.control.ports import Observer
from trimtab.model.cluster.marks import shows_work
from trimtab.model.plan import Plan
from trimtab.model.snapshot import Snapshot

log = structlog.get_logger()


class ShadowLog(Observer):
    def __init__(self) -> None:
        self._additions = Counter[tuple[str, str]]()
        self._removals: set[str] = set()
        self._reaped: set[str] = set()
        self._given_up: dict[str, int] = {}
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
        self._log_cleanups(plan)

    def _log_cleanups(self, plan: Plan) -> None:
        for cleanup in plan.cleanups:
            details = {"group": cleanup.group, "why": cleanup.backoff_message}
            for instance in cleanup.instances:
                if instance not in self._reaped:
                    log.info("Would remove an instance that has no node", instance=instance, **details)
            if cleanup.unfilled and cleanup.unfilled != self._given_up.get(cleanup.group):
                log.info("Would give up unfilled capacity", by=cleanup.unfilled, **details)
        self._reaped = {instance for cleanup in plan.cleanups for instance in cleanup.instances}
        self._given_up = {cleanup.group: cleanup.unfilled for cleanup in plan.cleanups}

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
