"""Metrics under Cluster Autoscaler's names, and trimtab's own."""

import time
from collections.abc import Iterator
from itertools import product

from prometheus_client import CollectorRegistry, Counter, Histogram, ProcessCollector
from prometheus_client.metrics import disable_created_metrics
from prometheus_client.metrics_core import Metric

from trimtab import __version__
from trimtab.config.options import Options
from trimtab.config.reloading import ConfigReloader
from trimtab.control import loop_events
from trimtab.control.outputs.gauges import CA, cluster_gauges, gauge, group_gauges, hourly_saving, plan_gauges
from trimtab.control.outputs.lower_bound import LowerBound
from trimtab.control.ports import Observer
from trimtab.model.notices import NoticeKind
from trimtab.model.plan import Cause, Plan
from trimtab.model.policy import Reason
from trimtab.model.quantity import is_gpu
from trimtab.model.settings import Settings
from trimtab.model.snapshot import Snapshot

_GPU = ("gpu_resource_name", "gpu_name", "dra_drivers")
_NO_GPU = ("", "", "")
_LIMITS = {"--cores-total": "CpuResourceLimit", "--memory-total": "MemoryResourceLimit"}
_BUCKETS = (0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 60)


class Metrics(Observer):
    def __init__(self, options: Options, config: ConfigReloader, lower_bound: LowerBound) -> None:
        self.leading = False
        self._config = config
        self._lower_bound = lower_bound
        self._per_group = options["emit-per-nodegroup-metrics"]
        self._dry_run = options["dry-run"]
        # With its Unix time. Replaced whole, because scrapes read it from other threads.
        self._latest: tuple[Snapshot, Plan, float] | None = None
        self._unregistered_removed = 0
        self._skipped = dict.fromkeys(product(("up", "down"), _LIMITS.values()), 0)

        disable_created_metrics()  # type: ignore[no-untyped-call]
        self.registry = CollectorRegistry()
        self._errors = self._counter(f"{CA}errors", "Failures that the loop outlived.", "type")
        self._added = self._counter(f"{CA}scaled_up_nodes", "Nodes asked for.", *_GPU)
        self._removed = self._counter(f"{CA}scaled_down_nodes", "Nodes removed.", "reason", *_GPU)
        self._failed_up = self._counter(f"{CA}failed_scale_ups", "Scale-ups that failed.", "reason", *_GPU)
        self._evicted = self._counter(f"{CA}evicted_pods", "Evictions.", "eviction_result")
        self._groups_made = self._counter(f"{CA}created_node_groups", "Groups made.")
        self._groups_deleted = self._counter(f"{CA}deleted_node_groups", "Made groups deleted.")
        self._failed_down = self._counter("trimtab_failed_removals", "Removals that were undone.")
        self._steered = self._counter("trimtab_steered_pods", "Nominated pods, by where they were bound.", "result")
        self._notices = self._counter("trimtab_notices", "Nodes that the cloud gave notice of.", "kind")
        self._ignored = self._counter("trimtab_ignored_messages", "Messages of a queue that changed nothing.", "why")
        self._undrained = self._counter("trimtab_undrained_pods", "Pods of interrupted nodes, never evicted.", "fate")
        self._forgone = self._counter("trimtab_dry_run_saving_dollars", "What a dry run's plans would have saved.")
        self._passes = self._histogram(f"{CA}function_duration_seconds", "The time that a pass took.", "function")
        self._decisions = self._histogram("trimtab_decision_duration_seconds", "The time that a new plan took.")
        self._start_at_zero()
        ProcessCollector(registry=self.registry)
        self.registry.register(self)

    def decided(self, snapshot: Snapshot, plan: Plan, seconds: float) -> None:
        previous, now = self._latest, time.time()
        self._latest = snapshot, plan, now
        self._passes.labels("main").observe(seconds)
        if previous is None or previous[1].now != plan.now:
            self._decisions.observe(seconds)
            for key in _stopped_by_limits(plan, self._config.settings()):
                self._skipped[key] += 1
        if previous and self._dry_run:
            self._forgone.inc(hourly_saving(previous[1]) * max(now - previous[2], 0) / 3600)

    def on_event(self, event: loop_events.LoopEvent) -> None:
        match event:
            case loop_events.ScaledUp(group=group, old_target=old, new_target=new):
                self._added.labels(*self._gpu_of(group)).inc(max(new - old, 0))
            case loop_events.ScaleUpFailed(group=group, code=code):
                self._failed_up.labels(code or "cloudProviderError", *self._gpu_of(group)).inc()
            case loop_events.RemovalEnded(removal=removal, error=None):
                self._removed.labels(removal.reason.lower(), *self._gpu_of(removal.group)).inc()
            case loop_events.RemovalEnded():
                self._failed_down.inc()
            case loop_events.Evicted(error=error):
                self._evicted.labels("failed" if error else "succeeded").inc()
            case loop_events.GroupMade():
                self._groups_made.inc()
            case loop_events.GroupDeleted():
                self._groups_deleted.inc()
            case loop_events.Steered(hits=hits, misses=misses):
                self._steered.labels("hit").inc(hits)
                self._steered.labels("miss").inc(misses)
            case loop_events.UnregisteredRemoved(error=None):
                self._unregistered_removed += 1
            case loop_events.UnregisteredRemoved() | loop_events.GiveUpFailed():
                self._errors.labels("cloudProviderError").inc()
            case loop_events.Trouble(source=source):
                self._errors.labels(source).inc()
            case _:
                self._count_interruption(event)

    def _count_interruption(self, event: loop_events.LoopEvent) -> None:
        match event:
            case loop_events.NoticeSeen(notice=notice):
                self._notices.labels(notice.kind).inc()
            case loop_events.MessageIgnored(why=why):
                self._ignored.labels(why).inc()
            case loop_events.EvictionForced():
                self._undrained.labels("deleted").inc()
            case loop_events.Evacuated(left=left):
                self._undrained.labels("lost").inc(len(left))

    def collect(self) -> Iterator[Metric]:
        about = {(__version__, str(self._dry_run).lower()): 1}
        yield gauge("trimtab_info", "Always 1.", about, "version", "dry_run")
        yield gauge("trimtab_leader", "1 on the replica that acts.", self.leading and not self._dry_run)
        yield gauge("trimtab_config_current", "0 while a config edit is refused.", self._config.is_current())
        if self._latest is None:
            return
        snapshot, plan, at = self._latest
        activities = dict.fromkeys(("main", "autoscaling", "scaleUp", "scaleDown"), at)
        yield gauge(f"{CA}last_activity", "When the loop last decided, in Unix seconds.", activities, "activity")
        yield gauge(
            f"{CA}old_unregistered_nodes_removed_count",
            "Instances removed because they never became nodes.",
            self._unregistered_removed,
        )
        skipped = dict(self._skipped)
        yield gauge(f"{CA}skipped_scale_events_count", "Plans that a limit held back.", skipped, "direction", "reason")
        yield from cluster_gauges(snapshot, plan, self._config.settings())
        yield from plan_gauges(snapshot, plan)
        if self._per_group:
            yield from group_gauges(snapshot, plan)
        if (bound := self._lower_bound.value) is not None:
            yield gauge("trimtab_hourly_cost_lower_bound_dollars", "No choice of nodes could cost less.", bound)

    def _counter(self, name: str, help: str, *labels: str) -> Counter:
        return Counter(name, help, labels, registry=self.registry)

    def _histogram(self, name: str, help: str, *labels: str) -> Histogram:
        return Histogram(name, help, labels, registry=self.registry, buckets=_BUCKETS)

    def _start_at_zero(self) -> None:
        """`increase()` misses the first step of a series that is born at 1, and so would an alert."""
        self._added.labels(*_NO_GPU)
        for source in ("cloudProviderError", "apiCallError", "internalError"):
            self._errors.labels(source)
        for reason in Reason:
            self._removed.labels(reason.lower(), *_NO_GPU)
        for code in ("timeout", "cloudProviderError"):
            self._failed_up.labels(code, *_NO_GPU)
        for result in ("succeeded", "failed"):
            self._evicted.labels(result)
        for counter, values in (
            (self._steered, ("hit", "miss")),
            (self._notices, [kind for kind in NoticeKind if kind is not NoticeKind.UNHEALTHY]),
            (self._ignored, loop_events.IGNORED_AS),
            (self._undrained, ("deleted", "lost")),
        ):
            for value in values:
                counter.labels(value)

    def _gpu_of(self, name: str) -> tuple[str, str, str]:
        if self._latest is None:
            return _NO_GPU
        snapshot, plan, _ = self._latest
        template = plan.groups[name].template if name in plan.groups else None
        resource = next((r for r, amount in template.capacity.items() if amount and is_gpu(r)), "") if template else ""
        drivers = ",".join(sorted({device.driver for device in template.devices})) if template else ""
        if not template or not (resource or drivers):
            return _NO_GPU
        label = next((group.gpu_label for group in snapshot.groups if group.name == name), "")
        return resource, template.labels.get(label, ""), drivers


def _stopped_by_limits(plan: Plan, settings: Settings) -> set[tuple[str, str]]:
    # This runs on the loop's thread, and few clusters have these limits.
    if (settings.cores_total, settings.memory_total) == (Settings.cores_total, Settings.memory_total):
        return set()
    said = {("up", why.message) for why in plan.unschedulable.values()}
    said |= {("down", kept.message) for kept in plan.kept.values() if kept.cause is Cause.CLUSTER_MINIMUM}
    return {(direction, reason) for direction, message in said for flag, reason in _LIMITS.items() if flag in message}
