"""Decisions and their outcomes, as log lines."""

import time
from collections import Counter

import structlog

from trimtab.control import loop_events
from trimtab.control.ports import Observer
from trimtab.model.plan import Plan
from trimtab.model.snapshot import Snapshot
from trimtab.model.times import format_time
from trimtab.model.wording import notice_in_words

log = structlog.get_logger()

_MOST_PODS_NAMED = 20
# Alerts send people to the log, so a failure that goes on or comes back is warned of again.
_REMINDER_SECONDS = 600


class LogObserver(Observer):
    """Says each thing once, when it becomes true."""

    def __init__(self) -> None:
        self._assumptions: set[str] = set()
        self._unschedulable: set[str] = set()
        self._repair_stopped: set[str] = set()
        self._rolled_back: set[str] = set()
        self._troubles: set[str] = set()
        self._remind_at = 0.0
        self._decided_at: float | None = None

    def decided(self, snapshot: Snapshot, plan: Plan, seconds: float) -> None:
        if plan.now == self._decided_at:
            return
        self._decided_at = plan.now
        for assumption in plan.assumptions:
            if assumption not in self._assumptions:
                log.warning("Planning rests on an assumption", assumption=assumption)
        self._assumptions = set(plan.assumptions)
        for key in [key for key in plan.unschedulable if key not in self._unschedulable][:_MOST_PODS_NAMED]:
            log.info("A pending pod gets no node", pod=key, why=plan.unschedulable[key].message)
        self._unschedulable = set(plan.unschedulable)
        stopped = {name: group.repair_stopped for name, group in plan.groups.items() if group.repair_stopped}
        for name in sorted(stopped.keys() - self._repair_stopped):
            log.warning("Stopped repair", group=name, why=stopped[name])
        self._repair_stopped = set(stopped)
        failures = {name: attempt.failure for name, attempt in plan.attempts.items() if attempt.failure}
        for name in sorted(failures.keys() - self._rolled_back):
            log.warning("Rolling back a purchase", batch=name, why=failures[name])
        self._rolled_back = set(failures)
        (log.info if plan.add or plan.steps else log.debug)(
            "Decided",
            add=dict(Counter(node.group for node in plan.add)),
            remove=len(plan.remove),
            pending=len(plan.pending_placements) + len(plan.unschedulable),
            hourly_cost_before=round(plan.cost_before, 4),
            hourly_cost_after=round(plan.cost_after, 4),
            seconds=round(seconds, 3),
        )

    def on_event(self, event: loop_events.LoopEvent) -> None:
        match event:
            case loop_events.ScaledUp(group=group, old_target=old, new_target=new, reason=reason, pods=pods):
                log.info("Grew a group", group=group, old_target=old, new_target=new, reason=reason, pods=len(pods))
            case loop_events.ScaleUpFailed(group=group, message=message, code=code, until=until):
                log.warning("Backed off a group", group=group, why=message, code=code, until=format_time(until))
            case loop_events.UnregisteredRemoved(group=group, instance=instance, error=None):
                log.warning("Removed an instance that has no node", group=group, instance=instance)
            case loop_events.UnregisteredRemoved(group=group, instance=instance, error=error):
                about = {"group": group, "instance": instance}
                log.warning("Could not remove an instance that has no node", **about, error=error)
            case loop_events.GiveUpFailed(group=group, error=error):
                log.warning("Left a group's unfilled target as it is", group=group, error=error)
            case loop_events.GroupMade(group=group, source=source):
                log.info("Made a group", group=group, like=source)
            case loop_events.GroupFollowed(group=group, why=why):
                log.info("Brought a made group in line with its source", group=group, why=why)
            case loop_events.GroupDeleted(group=group, why=why):
                log.info("Deleted a made group", group=group, why=why)
            case loop_events.SteeringStopped(message=message):
                log.warning("Nominations are not being followed", effect=message)
            case loop_events.Trouble(source=source, message=message):
                self._trouble(source, message)
            case _:
                _about_a_node(event)

    def _trouble(self, source: str, message: str) -> None:
        if time.monotonic() >= self._remind_at:
            self._troubles.clear()
            self._remind_at = time.monotonic() + _REMINDER_SECONDS
        say = log.debug if message in self._troubles else log.warning
        say("Carrying on after a failure", source=source, error=message)
        self._troubles.add(message)


def _about_a_node(event: loop_events.LoopEvent) -> None:
    match event:
        case loop_events.RemovalStarted(removal=removal):
            details = {"reason": str(removal.reason), "why": removal.detail, "pods": len(removal.pods)}
            log.info("Removing a node", node=removal.name, hourly_saving=round(removal.hourly_saving, 4), **details)
        case loop_events.RemovalEnded(removal=removal, error=None):
            log.info("Removed a node", node=removal.name)
        case loop_events.RemovalEnded(removal=removal, phase=phase, error=error):
            log.warning("A node stays", node=removal.name, phase=str(phase), error=error)
        case loop_events.Evicted(pod=pod, error=None):
            log.info("Evicted a pod", pod=pod.key, node=pod.node)
        case loop_events.Evicted(pod=pod, error=error):
            log.warning("Could not evict a pod", pod=pod.key, node=pod.node, error=error)
        case loop_events.Surged(pod=pod):
            log.info("Starting a replacement before evicting a last replica", pod=pod.key, node=pod.node)
        case loop_events.SurgeUndone(pod=pod):
            log.info("Handed a pod back to its ReplicaSet", pod=pod.key, node=pod.node)
        case loop_events.Steered(node=node, hits=hits, misses=misses):
            (log.info if misses else log.debug)("Steered pods to a node", node=node, hits=hits, misses=misses)
        case loop_events.MarksLifted(node=node):
            log.info("Lifted the taint of a removal that was left unfinished", node=node)
        case _:
            _about_a_notice(event)


def _about_a_notice(event: loop_events.LoopEvent) -> None:
    match event:
        case loop_events.NoticeSeen(node=node, notice=notice):
            log.info("A node has a notice", node=node, kind=str(notice.kind), notice=notice_in_words(notice))
        case loop_events.MessageIgnored(why=why, detail=detail):
            say = log.warning if why in ("malformed", "leftover") else log.debug
            say("Ignored a message", why=why, message=detail)
        case loop_events.EvictionForced(pod=pod, why=why):
            log.warning("Deleted a pod at its node's deadline", pod=pod.key, node=pod.node, refused=why)
        case loop_events.Evacuated(node=node, left=left) if left:
            log.warning("An interrupted node was not drained in time", node=node, pods=len(left))
