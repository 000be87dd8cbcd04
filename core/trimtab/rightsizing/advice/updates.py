"""Which pods to resize or evict, and why the others stay as they are."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import NamedTuple, TypeAlias

from msgspec.structs import replace

from trimtab.model.cluster.view import Cluster
from trimtab.model.quantity import CPU, MEMORY, Resources
from trimtab.model.times import format_time
from trimtab.rightsizing.advice.admission import QuotaRoom
from trimtab.rightsizing.advice.disruption import DisruptionBudgets, Tolerance, is_stuck
from trimtab.rightsizing.advice.floors import holding_limits, is_untried
from trimtab.rightsizing.advice.recommender import Note, is_held
from trimtab.rightsizing.advice.replacements import Replacements, is_as_meant
from trimtab.rightsizing.advice.sizing import qos_class, resized
from trimtab.rightsizing.advice.webhook import would_starve
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import RESOURCES, ContainerPolicy, Ref, SizedContainer, SizedPod, Vpa
from trimtab.rightsizing.usage.histogram import HOUR
from trimtab.rightsizing.usage.history import Peaks, UsageHistory

APPLYING_MODES = ("Recreate", "Auto", "InPlaceOrRecreate", "InPlace")
NO_WEBHOOK = "no webhook answered a dry run, so a replacement would get its template's size"
_SETTLED_AFTER = 12 * HOUR
_WORTHWHILE_CHANGE = 0.1
_ROUNDING = 0.01
_QUICK_KILL = 600
_RETRY_REFUSED_AFTER = HOUR


@dataclass(frozen=True)
class Resize:
    pod: SizedPod
    containers: tuple[SizedContainer, ...]
    # By container, its policy, with only the resources that the VPA sizes. All else is someone else's to set.
    controlled: Mapping[str, ContainerPolicy] = field(default_factory=dict)
    # The LimitRange or quota that keeps it from the advice.
    held_by: str | None = None

    def requests(self) -> Iterator[tuple[str, str, int, int]]:
        return self.pod.request_changes(self.containers)

    def controls(self, container: str, resource: str) -> bool:
        return container in self.controlled and resource in self.controlled[container].resources


@dataclass(frozen=True)
class Evict:
    pod: SizedPod
    # What its replacement should get.
    containers: tuple[SizedContainer, ...]
    why: str


@dataclass(frozen=True)
class Leave:
    """A pod that ought to change, and will not by waiting."""

    pod: SizedPod
    why: str


Update: TypeAlias = Resize | Evict | Leave


class _Refusal(NamedTuple):
    at: float
    why: str
    # By a quota, a LimitRange or an admission policy, any of which would refuse a replacement too.
    forbidden: bool


@dataclass(frozen=True, kw_only=True)
class Situation:
    index: WorkloadIndex
    history: UsageHistory
    # To a pod's replacement.
    offers: Callable[[SizedPod], Sequence[Resources]]
    # The replacement that a dry run gives a pod, or why there is none.
    rehearse: Callable[[SizedPod], SizedPod | str] = lambda _: NO_WEBHOOK
    now: float
    # Where PodDisruptionBudgets come from. No ready pod that it lacks is restarted.
    cluster: Cluster = field(default_factory=Cluster)
    # Kubernetes 1.33 refuses a whole resize that lowers a memory limit with no restart.
    lowering_limits_needs_restart: bool = False
    _rehearsed: dict[Ref | None, SizedPod | str] = field(default_factory=dict)
    _peaks: dict[Ref, Peaks] = field(default_factory=dict)

    @cached_property
    def budgets(self) -> DisruptionBudgets:
        return DisruptionBudgets(self.cluster, self.index)

    @cached_property
    def quota_room(self) -> QuotaRoom:
        return QuotaRoom(self.index)

    def replacement_of(self, pod: SizedPod) -> SizedPod | str:
        """One dry run serves all of a controller's pods."""
        if pod.owner not in self._rehearsed:
            self._rehearsed[pod.owner] = self.rehearse(pod)
        return self._rehearsed[pod.owner]

    def peaks(self, workload: Ref) -> Peaks:
        """As they first were in this pass. Another thread may then ask, while the history is being written."""
        if workload not in self._peaks:
            self._peaks[workload] = self.history.peaks(workload)
        return self._peaks[workload]


class Updater:
    """Whoever carries out an update reports back, through `resized`, `refused`, `evicted` or `not_evicted`."""

    def __init__(self) -> None:
        self._replacements = Replacements()
        # By pod uid.
        self._resized_at: dict[str, float] = {}
        self._refusals: dict[str, _Refusal] = {}

    def decide(self, vpa: Vpa, situation: Situation) -> list[Update]:
        """From the advice in the VPA's status, since that is what the webhook would give a replacement."""
        if vpa.mode not in APPLYING_MODES or not vpa.advice:
            return []
        index, now = situation.index, situation.now
        pods = [pod for pod in index.active_pods(vpa.target) if not pod.deleting]
        self._replacements.check(vpa.target, pods, now)
        changes = list(_resizes(vpa, pods, situation))
        wanted = [change for change in changes if self._is_due(change, vpa, now)]
        wanted.sort(key=lambda change: (not _grows(change), -_difference(change), change.pod.name))
        tolerance = Tolerance(pods, index, now)
        updates: list[Update] = []
        for change in wanted:
            update = self._update(change, vpa, tolerance, situation)
            # One at a time, so that a webhook that does not work costs one pod.
            if isinstance(update, Evict) and any(isinstance(earlier, Evict) for earlier in updates):
                continue
            if isinstance(update, Resize | Evict):
                update = _if_affordable(update, tolerance, self._excused(update, tolerance), situation)
            if isinstance(update, Resize | Evict):
                situation.quota_room.take_for_resize(vpa.target, update.pod, update.containers)
            if update:
                updates.append(update)
        held = (c for c in changes if c.held_by and _difference(c) < _ROUNDING and not c.pod.resizing)
        return [*updates, *(Leave(c.pod, f"{c.held_by} keeps it from the advised size") for c in held)]

    def resized(self, pod: SizedPod, now: float) -> None:
        self._resized_at[pod.uid] = now

    def refused(self, pod: SizedPod, why: str, now: float, *, forbidden: bool) -> None:
        self._refusals[pod.uid] = _Refusal(now, why, forbidden)

    def evicted(self, vpa: Vpa, eviction: Evict, index: WorkloadIndex, now: float) -> None:
        self._replacements.expect(vpa.target, eviction.pod, eviction.containers, index.pods(vpa.target), now)

    def not_evicted(self, vpa: Vpa, why: str, now: float) -> None:
        self._replacements.failed(vpa.target, f"the last pod could not be moved: {why}", now)

    def forget_old(self, now: float) -> None:
        self._resized_at = {uid: at for uid, at in self._resized_at.items() if now - at < _SETTLED_AFTER}
        self._refusals = {uid: kept for uid, kept in self._refusals.items() if now - kept.at < _RETRY_REFUSED_AFTER}
        self._replacements.forget_old(now)

    def _excused(self, update: Resize | Evict, tolerance: Tolerance) -> list[SizedPod]:
        """The unready siblings that are no reason to hold it back: it takes nothing away, or they failed unresized."""
        if isinstance(update, Evict) or _restarts(update):
            return []
        only_grows = all(new > old for _, _, old, new in update.requests())
        ailing = tolerance.ailing(update.pod.owner)
        return [pod for pod in ailing if only_grows or pod.ready_changed < self._resized_at.get(pod.uid, 0)]

    def _is_due(self, change: Resize, vpa: Vpa, now: float) -> bool:
        pod, difference = change.pod, _difference(change)
        if pod.resizing and _asks_for_less(change):
            return True
        if difference < _ROUNDING or not _meets_requirements(change, vpa):
            return False
        since = max(pod.started, self._resized_at.get(pod.uid, 0))
        if pod.resizing or _out_of_bounds(change, vpa):
            return True
        if any(c.killed_at > since and c.killed_after < _QUICK_KILL for c in pod.containers):
            return True
        return pod.phase != "Pending" and now - since >= _SETTLED_AFTER and difference >= _WORTHWHILE_CHANGE

    def _update(self, change: Resize, vpa: Vpa, tolerance: Tolerance, situation: Situation) -> Update | None:
        pod = change.pod
        if why := _why_never(change, vpa, tolerance):
            return Leave(pod, why)
        if refusal := self._refusals.get(pod.uid):
            why = f"the API server refused its resize: {refusal.why}"
            if refusal.forbidden:
                return Leave(pod, why)
            if not situation.index.quotas_known:
                return Leave(pod, f"{why}, and a ResourceQuota that could not be read may refuse a replacement")
            return self._evict(change, why, vpa, situation)
        if pod.resizing is None:
            # A node may have been bought for a pending pod at its present size.
            waits = any(c.asked is not None for c in pod.containers) or (pod.phase == "Pending" and _grows(change))
            if waits:
                return None
            if _restarts(change) and tolerance.is_last_ready(pod) and tolerance.allows(pod):
                return self._evict(change, "its resizePolicy would restart the last ready replica", vpa, situation)
            return change
        if not is_stuck(pod.resizing, situation.now):
            return None
        if _asks_for_less(change):
            return change
        if any(c.awaits(r) and not change.controls(c.name, r) for c in pod.containers for r in RESOURCES):
            return Leave(pod, f"a resize of something that the VPA does not control is stuck ({pod.resizing.state})")
        return self._evict(change, f"its resize is stuck ({pod.resizing.state})", vpa, situation)

    def _evict(self, change: Resize, why: str, vpa: Vpa, situation: Situation) -> Evict | Leave | None:
        pod = change.pod
        if vpa.mode == "InPlace":
            return Leave(pod, f"{why}, and the mode InPlace never evicts")
        if change.held_by:
            return Leave(pod, f"{why}, and {change.held_by} would refuse a replacement of the advised size")
        if backoff := self._replacements.backoff(vpa.target, situation.now):
            return Leave(pod, f"{why}, but {backoff.why}. Evictions resume at {format_time(backoff.until)}")
        if self._replacements.awaited(vpa.target):
            return None
        if isinstance(born := situation.replacement_of(pod), str):
            return Leave(pod, f"{why}, and {born}")
        skipped = {container.name for container in born.containers if container.skipped_by_webhook}
        pairs = zip(pod.containers, change.containers, strict=True)
        eviction = Evict(pod, tuple(old if old.name in skipped else new for old, new in pairs), why)
        if _difference(Resize(pod, eviction.containers)) < _ROUNDING:
            return Leave(pod, f"{why}, and the webhook would not size the containers that need it")
        if objection := why_not_reborn(eviction, born, vpa, situation):
            return Leave(pod, f"{why}, and {objection}")
        needs = {resource: born.request(resource, born.containers) for resource in RESOURCES}
        if not any(all(offer[r] >= needs[r] for r in RESOURCES) for offer in situation.offers(pod)):
            return Leave(pod, f"{why}, and no known node has room for a replacement")
        return eviction


def why_not_reborn(eviction: Evict, born: SizedPod, vpa: Vpa, situation: Situation) -> str | None:
    """What is wrong with the replacement that a dry run has shown."""
    if not is_as_meant(born, eviction.pod, eviction.containers):
        return "in a dry run its replacement did not get the advised size"
    if would_starve(eviction.pod, born, vpa, situation.index, situation.peaks(vpa.target)):
        return "the webhook would give its replacement too low a limit"
    return None


def _if_affordable(
    update: Resize | Evict, tolerance: Tolerance, excused: Sequence[SizedPod], situation: Situation
) -> Update | None:
    """Counts it against the tolerance and budgets, unless it has to wait."""
    pod = update.pod
    if not tolerance.allows(pod, excused):
        ailing = tolerance.ailing(pod.owner)
        blocking = {each.name for each in ailing} - {each.name for each in (pod, *excused)}
        if blocking and tolerance.allows(pod, ailing):
            return Leave(pod, f"its sibling {min(blocking)} is not ready, and no more replicas may be disturbed")
        return None
    if isinstance(update, Evict):
        situation.budgets.take(pod)
    elif pod.ready and _restarts(update):
        if why := "it is the last ready replica" if tolerance.is_last_ready(pod) else situation.budgets.why_not(pod):
            return Leave(pod, f"its resizePolicy would restart a container, and {why}")
        situation.budgets.take(pod)
    tolerance.take(pod)
    return update


def _resizes(vpa: Vpa, pods: Sequence[SizedPod], situation: Situation) -> Iterator[Resize]:
    held = situation.index.hpa_held(vpa.target)
    is_young = situation.now - (situation.history.first_sample(vpa.target) or situation.now) < _SETTLED_AFTER
    unsure = is_young and any(c.type == Note.LITTLE_HISTORY and c.status == "True" for c in vpa.conditions)
    peaks = situation.history.peaks(vpa.target)

    # The advice may be older than the policy or the HPA, or another recommender's.
    controlled = {}
    for name, advice in vpa.advice.items():
        policy = vpa.policy(name)
        resources = tuple(r for r in advice.target if r in policy.resources and not is_held(held, name, r))
        controlled[name] = replace(policy, resources=resources)

    def target(pod: SizedPod, container: SizedContainer) -> Resources:
        return {
            resource: bounds.target
            for resource, bounds in vpa.advice[container.name].by_resource().items()
            if resource in controlled[container.name].resources
            # A quiet hour says little about the rest of the day.
            and not (unsure and bounds.target < container.requests.get(resource, 0) <= bounds.upper)
            # What it was given to start on, by a startupBoost or otherwise, is not taken back until it has started.
            and not (resource == CPU and bounds.target < container.requests.get(CPU, 0) and is_starting(pod, container))
        }

    def is_starting(pod: SizedPod, container: SizedContainer) -> bool:
        return not pod.ready or situation.now - pod.ready_changed < vpa.boosted_for(container.name)

    def peaks_for(pod: SizedPod) -> Peaks:
        if is_untried(pod, situation.index, situation.now):
            return holding_limits(peaks, {(c.name, MEMORY) for c in pod.containers})
        if situation.lowering_limits_needs_restart:
            return holding_limits(peaks, {(c.name, MEMORY) for c in pod.containers if MEMORY not in c.restarts_on})
        return peaks

    for pod, admission in zip(pods, situation.quota_room.for_resizes(vpa.target, pods), strict=True):
        targets = {each.name: target(pod, each) for each in pod.containers if each.name in vpa.advice}
        sizing = resized(pod, targets, vpa, admission, peaks_for(pod))
        yield Resize(pod, sizing.containers, controlled, sizing.held_by)


def _restarts(change: Resize) -> bool:
    restarting = {(c.name, resource) for c in change.pod.containers for resource in c.restarts_on}
    return any((name, resource) in restarting for name, resource, _, _ in change.requests())


def _grows(change: Resize) -> bool:
    return any(new > old for _, _, old, new in change.requests())


def _difference(change: Resize) -> float:
    """The sum, over CPU and memory, of the share of the pod's request that changes."""
    totals = {r: sum(c.requests.get(r, 0) for c in change.pod.containers) or 1 for r in RESOURCES}
    return sum(abs(new - old) / totals[resource] for _, resource, old, new in change.requests())


def _out_of_bounds(change: Resize, vpa: Vpa) -> bool:
    requests = ((old, vpa.advice[name].by_resource()[resource]) for name, resource, old, _ in change.requests())
    return any(not old or not bounds.lower <= old <= bounds.upper for old, bounds in requests)


def _meets_requirements(change: Resize, vpa: Vpa) -> bool:
    return all(
        any(resource in rule.resources and (new > old) == rule.higher for _, resource, old, new in change.requests())
        for rule in vpa.requirements
    )


def _asks_for_less(change: Resize) -> bool:
    """Whether the advice has dropped below a size that the node could not grant."""
    return any(
        new.requests.get(resource, 0) < amount * (1 - _ROUNDING)
        for old, new in zip(change.pod.containers, change.containers, strict=True)
        for resource, amount in (old.asked or {}).items()
        if change.controls(old.name, resource)
    )


def why_unresizable(pod: SizedPod, containers: Sequence[SizedContainer]) -> str | None:
    if pod.has_pod_resources:
        return "it sets resources for the whole pod, which cannot be resized"
    before, after = (qos_class([*pod.init_containers, *chosen]) for chosen in (pod.containers, containers))
    return None if before == after else f"that would change its QoS class from {before} to {after}"


def _why_never(change: Resize, vpa: Vpa, tolerance: Tolerance) -> str | None:
    if (live := tolerance.live[change.pod.owner]) < vpa.min_replicas:
        return f"its controller has {live} of the {vpa.min_replicas} pods that updatePolicy.minReplicas asks for"
    return why_unresizable(change.pod, change.containers)
