"""Which pods to resize or evict, and why the others stay as they are."""

from collections import Counter
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

from trimtab.model.quantity import MEMORY, Resources
from trimtab.model.times import format_time
from trimtab.workloads.histogram import HOUR
from trimtab.workloads.history import UsageHistory
from trimtab.workloads.inventory import Inventory
from trimtab.workloads.limits import proportional_limit, qos_class, resized
from trimtab.workloads.objects import RESOURCES, Container, Ref, Resizing, SizedPod, Vpa
from trimtab.workloads.recommender import Note, is_held
from trimtab.workloads.replacements import Replacements

APPLYING_MODES = ("Recreate", "Auto", "InPlaceOrRecreate", "InPlace")
_SETTLED_AFTER = 12 * HOUR
_WORTHWHILE_CHANGE = 0.1
_ROUNDING = 0.01
_QUICK_KILL = 600
_RETRY_REFUSED_AFTER = HOUR
# How long a resize may stay in each state before it counts as stuck.
_PATIENCE = {"Infeasible": 0, "Error": 0, "Deferred": 300, "InProgress": HOUR}


@dataclass(frozen=True)
class Resize:
    pod: SizedPod
    containers: tuple[Container, ...]


@dataclass(frozen=True)
class Evict:
    pod: SizedPod
    # What its replacement should get.
    containers: tuple[Container, ...]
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
    inventory: Inventory
    history: UsageHistory
    # To a pod's replacement.
    offers: Callable[[SizedPod], Sequence[Resources]]
    # Whether VPA's admission webhook is there to size a replacement.
    webhook_live: bool
    now: float


class Updater:
    """Whoever carries out an update reports back, through `resized`, `refused` or `evicted`."""

    def __init__(self) -> None:
        self._replacements = Replacements()
        # By pod uid.
        self._resized_at: dict[str, float] = {}
        self._refusals: dict[str, _Refusal] = {}

    def decide(self, vpa: Vpa, situation: Situation) -> list[Update]:
        """From the advice in the VPA's status, since that is what the webhook would give a replacement."""
        if vpa.mode not in APPLYING_MODES or not vpa.advice:
            return []
        inventory, now = situation.inventory, situation.now
        pods = [pod for pod in inventory.active_pods(vpa.target) if not pod.deleting]
        self._replacements.check(vpa.target, pods, now)
        wanted = [change for change in _resizes(vpa, pods, situation) if self._is_due(change, vpa, now)]
        wanted.sort(key=lambda change: (not _grows(change), -_difference(change), change.pod.name))
        tolerance = _Tolerance(pods, inventory, self._resized_at, now)
        updates: list[Update] = []
        for change in wanted:
            update = self._update(change, vpa, tolerance, situation)
            # One at a time, so that a webhook that does not work costs one pod.
            if isinstance(update, Evict) and any(isinstance(earlier, Evict) for earlier in updates):
                continue
            if isinstance(update, Leave) or (update and tolerance.take(change.pod)):
                updates.append(update)
        return updates

    def resized(self, pod: SizedPod, now: float) -> None:
        self._resized_at[pod.uid] = now

    def refused(self, pod: SizedPod, why: str, now: float, *, forbidden: bool) -> None:
        self._refusals[pod.uid] = _Refusal(now, why, forbidden)

    def evicted(self, vpa: Vpa, eviction: Evict, inventory: Inventory, now: float) -> None:
        self._replacements.expect(vpa.target, eviction.pod, eviction.containers, inventory.pods(vpa.target), now)

    def forget_old(self, now: float) -> None:
        self._resized_at = {uid: at for uid, at in self._resized_at.items() if now - at < _SETTLED_AFTER}
        self._refusals = {uid: kept for uid, kept in self._refusals.items() if now - kept.at < _RETRY_REFUSED_AFTER}
        self._replacements.forget_old(now)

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

    def _update(self, change: Resize, vpa: Vpa, tolerance: "_Tolerance", situation: Situation) -> Update | None:
        pod = change.pod
        if why := _why_never(change, vpa, tolerance):
            return Leave(pod, why)
        if refusal := self._refusals.get(pod.uid):
            why = f"the API server refused its resize: {refusal.why}"
            return Leave(pod, why) if refusal.forbidden else self._evict(change, why, vpa, situation)
        if pod.resizing is None:
            # A node may have been bought for a pending pod at its present size.
            waits = any(c.asked is not None for c in pod.containers) or (pod.phase == "Pending" and _grows(change))
            return None if waits else change
        if not _is_stuck(pod.resizing, situation.now):
            return None
        if _asks_for_less(change):
            return change
        return self._evict(change, f"its resize is stuck ({pod.resizing.state})", vpa, situation)

    def _evict(self, change: Resize, why: str, vpa: Vpa, situation: Situation) -> Evict | Leave | None:
        pod = change.pod
        if vpa.mode == "InPlace":
            return Leave(pod, f"{why}, and the mode InPlace never evicts")
        if not situation.webhook_live:
            return Leave(pod, f"{why}, and with no VPA webhook a replacement would get its template's size")
        pairs = zip(pod.containers, change.containers, strict=True)
        change = Resize(pod, tuple(old if old.skipped_by_webhook else new for old, new in pairs))
        if _difference(change) < _ROUNDING:
            return Leave(pod, f"{why}, and VPA's webhook would not size the containers that need it")
        if _webhook_would_starve(pod, vpa, situation.history):
            return Leave(pod, f"{why}, and VPA's webhook would lower a replacement's memory limit below recent use")
        needs = {resource: pod.request(resource, change.containers) for resource in RESOURCES}
        if not any(all(offer[r] >= needs[r] for r in RESOURCES) for offer in situation.offers(pod)):
            return Leave(pod, f"{why}, and no known node has room for a replacement")
        if until := self._replacements.backed_off_until(vpa.target, situation.now):
            failed = "the last pod evicted was not replaced at its new size, so check VPA's webhook"
            return Leave(pod, f"{why}, but {failed}. Evictions resume at {format_time(until)}")
        return None if self._replacements.awaited(vpa.target) else Evict(pod, change.containers, why)


class _Tolerance:
    """VPA's rule: up to half of a controller's replicas may be disturbed at once, or one if all are running."""

    def __init__(
        self, pods: Sequence[SizedPod], inventory: Inventory, lately_resized: Collection[str], now: float
    ) -> None:
        self._workloads, self._lately_resized, self._now = inventory.workloads, lately_resized, now
        self.live = Counter(pod.owner for pod in pods)
        self._undisturbed = Counter(pod.owner for pod in pods if pod.phase != "Pending" and not self._disturbed(pod))

    def take(self, pod: SizedPod) -> bool:
        if pod.phase == "Pending":
            return True
        replicas = self._replicas(pod.owner)
        # One that is already disturbed has been counted.
        left = self._undisturbed[pod.owner] - (not self._disturbed(pod))
        if left < replicas - max(replicas // 2, 1):
            return False
        self._undisturbed[pod.owner] = left
        return True

    def _disturbed(self, pod: SizedPod) -> bool:
        # A resize can restart a container, or break it. Either way the other replicas wait until it is ready again.
        return _in_flight(pod, self._now) or (not pod.ready and pod.uid in self._lately_resized)

    def _replicas(self, owner: Ref | None) -> int:
        known = self._workloads.get(owner) if owner else None
        return self.live[owner] if known is None or known.replicas is None else known.replicas


def _is_stuck(resizing: Resizing, now: float) -> bool:
    return now - resizing.since >= _PATIENCE[resizing.state]


def _in_flight(pod: SizedPod, now: float) -> bool:
    if pod.resizing:
        # One that its node has no room for runs on as it was. It must not hold up replicas whose nodes have room.
        return pod.resizing.state in ("InProgress", "Error") or not _is_stuck(pod.resizing, now)
    return any(container.asked is not None for container in pod.containers)


def _webhook_would_starve(pod: SizedPod, vpa: Vpa, history: UsageHistory) -> bool:
    """The webhook scales a limit with its request, whatever the container has been using."""
    recent = history.recent_memory(vpa.target)
    for container in pod.containers:
        advice, limit = vpa.advice.get(container.name), container.limits.get(MEMORY, 0)
        if advice and advice.memory and not (container.skipped_by_webhook or vpa.policy(container.name).requests_only):
            request = container.requests.get(MEMORY, 0)
            scaled = proportional_limit(limit=limit, request=request, recommended=advice.memory.target)
            if scaled and scaled < min(limit, recent.get(container.name) or limit):
                return True
    return False


def controlling(inventory: Inventory) -> list[Vpa]:
    """For each workload, the VPA that the webhook would follow: the oldest that is not Off."""
    chosen: dict[Ref, Vpa] = {}
    for vpa in sorted(inventory.vpas, key=lambda vpa: (vpa.created, vpa.name)):
        if vpa.mode != "Off" and not inventory.why_unsupported(vpa):
            chosen.setdefault(inventory.lineage(vpa.target)[-1], vpa)
    return list(chosen.values())


def _resizes(vpa: Vpa, pods: Sequence[SizedPod], situation: Situation) -> Iterator[Resize]:
    held = situation.inventory.hpa_held(vpa.target)
    is_young = situation.now - (situation.history.first_sample(vpa.target) or situation.now) < _SETTLED_AFTER
    unsure = is_young and any(c.type == Note.LITTLE_HISTORY and c.status == "True" for c in vpa.conditions)
    ranges, recent = situation.inventory.limit_range(vpa.namespace), situation.history.recent_memory(vpa.target)

    def target(container: Container) -> Resources:
        return {
            resource: bounds.target
            for resource, bounds in vpa.advice[container.name].by_resource().items()
            # The advice may be older than the HPA, or another recommender's.
            if not is_held(held, container.name, resource)
            # A quiet hour says little about the rest of the day.
            and not (unsure and bounds.target < container.requests.get(resource, 0) <= bounds.upper)
        }

    for pod in pods:
        targets = {container.name: target(container) for container in pod.containers if container.name in vpa.advice}
        yield Resize(pod, resized(pod, targets, vpa, ranges, recent))


def _requests(change: Resize) -> Iterator[tuple[str, str, int, int]]:
    """The container, resource, old amount and new amount of each request that changes."""
    for old, new in zip(change.pod.containers, change.containers, strict=True):
        for resource, amount in new.requests.items():
            if amount != old.requests.get(resource, 0):
                yield old.name, resource, old.requests.get(resource, 0), amount


def _grows(change: Resize) -> bool:
    return any(new > old for _, _, old, new in _requests(change))


def _difference(change: Resize) -> float:
    """The sum, over CPU and memory, of the share of the pod's request that changes."""
    totals = {r: sum(c.requests.get(r, 0) for c in change.pod.containers) or 1 for r in RESOURCES}
    return sum(abs(new - old) / totals[resource] for _, resource, old, new in _requests(change))


def _out_of_bounds(change: Resize, vpa: Vpa) -> bool:
    requests = ((old, vpa.advice[name].by_resource()[resource]) for name, resource, old, _ in _requests(change))
    return any(not old or not bounds.lower <= old <= bounds.upper for old, bounds in requests)


def _meets_requirements(change: Resize, vpa: Vpa) -> bool:
    return all(
        any(resource in rule.resources and (new > old) == rule.higher for _, resource, old, new in _requests(change))
        for rule in vpa.requirements
    )


def _asks_for_less(change: Resize) -> bool:
    """Whether the advice has dropped below a size that the node could not grant."""
    return any(
        new.requests.get(resource, 0) < amount * (1 - _ROUNDING)
        for old, new in zip(change.pod.containers, change.containers, strict=True)
        for resource, amount in (old.asked or {}).items()
    )


def why_unresizable(pod: SizedPod, containers: Sequence[Container]) -> str | None:
    if pod.has_pod_resources:
        return "it sets resources for the whole pod, which cannot be resized"
    before, after = (qos_class([*pod.init_containers, *chosen]) for chosen in (pod.containers, containers))
    return None if before == after else f"that would change its QoS class from {before} to {after}"


def _why_never(change: Resize, vpa: Vpa, tolerance: _Tolerance) -> str | None:
    if (live := tolerance.live[change.pod.owner]) < vpa.min_replicas:
        return f"its controller has {live} of the {vpa.min_replicas} pods that updatePolicy.minReplicas asks for"
    return why_unresizable(change.pod, change.containers)
