"""Advice for whole workloads: a strategy's estimates, within policies, HPAs and the size of nodes."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from enum import StrEnum
from operator import attrgetter
from typing import TypeAlias

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from trimtab.model.quantity import CPU, MEMORY, Resources, describe
from trimtab.model.times import format_duration, format_time
from trimtab.rightsizing.advice.limits import rounded_down
from trimtab.rightsizing.advice.triggers import why_left_alone, within_reach_of_triggers
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import (
    RESOURCES,
    Advice,
    ContainerPolicy,
    Hpa,
    Metered,
    RequestBounds,
    SizedContainer,
    SizedPod,
    Vpa,
)
from trimtab.rightsizing.usage.histogram import DAY, MEMORY_BUCKETS
from trimtab.rightsizing.usage.history import UsageHistory
from trimtab.rightsizing.usage.strategies import Strategy, estimate_rows

# None stands for a pod that does not exist yet.
OffersTo: TypeAlias = Callable[[SizedPod | None], Iterable[Resources]]

_NO_ADVICE = Advice()


class Note(StrEnum):
    """What a reader of the advice should know. The values are condition types."""

    LITTLE_HISTORY = "LowConfidence"
    LEFT_TO_HPA = "LeftToHPA"
    CAPPED = "CappedToNodeSize"
    KILLED = "OutOfMemory"


class Recommendation(Struct, gc=False):
    vpa: Vpa
    # By container. Empty if there is no sample yet, or nothing that may be changed.
    advice: dict[str, Advice]
    notes: dict[Note, str]
    has_pods: bool


def recommend(
    vpas: Sequence[Vpa],
    history: UsageHistory,
    index: WorkloadIndex,
    offers: OffersTo,
    strategy: Strategy,
    now: float,
    min_history: float = DAY,
) -> Iterator[Recommendation]:
    """One for each VPA, in order."""
    facts = history.facts.records
    spans = (facts["last"] - facts["first"]).tolist()
    killed = ((facts["too_little"] > 0) & (now - facts["too_little_at"] < history.window)).tolist()
    chosen = [_rows_to_advise(vpa, history, index, killed) for vpa in vpas]
    rows = np.array([row for by_name, _ in chosen for row in by_name.values()], np.int64)
    sharing = np.array([len(by_name) - len(initial) or 1 for by_name, initial in chosen for _ in by_name], np.int64)
    estimates = iter(estimate_rows(history, rows, sharing, strategy, now))

    for vpa, (by_name, initial) in zip(vpas, chosen, strict=True):
        active, held = index.active_pods(vpa.target), index.hpa_held(vpa.target)
        result = Recommendation(vpa, {}, {}, bool(active))
        for name, row in by_name.items():
            (cpu, memory), policy = next(estimates).tolist(), vpa.policy(name)
            if name in initial:
                # No HPA counts an init container.
                advice = Advice(memory=_bounds(memory, MEMORY, policy, name, {}))
            else:
                advice = Advice(_bounds(cpu, CPU, policy, name, held), _bounds(memory, MEMORY, policy, name, held))
            if advice.cpu or advice.memory:
                result.advice[name] = advice
            if killed[row]:
                _add_note(result, Note.KILLED, _kill_note(name, history, row, now))
        span = min([spans[row] for name, row in by_name.items() if name not in initial] or [0])
        if by_name and span < min_history:
            # In whole hours, so that a status is not rewritten every minute for this alone.
            known = format_duration(span // 3600 * 3600) if span >= 3600 else "under 1h"
            _add_note(
                result, Note.LITTLE_HISTORY, f"It has {known} of history, and needs {format_duration(min_history)}."
            )
        yield _fitted(result, held, initial, index, offers)


def from_status(vpa: Vpa, index: WorkloadIndex, offers: OffersTo, now: float, min_history: float) -> Recommendation:
    """The advice that a VPA already has, held to the same rules as advice from usage."""
    held = index.hpa_held(vpa.target)
    result = Recommendation(vpa, {}, {}, bool(index.active_pods(vpa.target)))
    for name, stated in vpa.advice.items():
        estimates = {r: [bounds.lower, bounds.target, bounds.upper] for r, bounds in stated.by_resource().items()}
        advice = Advice(**{r: _bounds(each, r, vpa.policy(name), name, held) for r, each in estimates.items()})
        if advice.cpu or advice.memory:
            result.advice[name] = advice
    is_unsure = any(c.type == Note.LITTLE_HISTORY and c.status == "True" for c in vpa.conditions)
    if is_unsure or now - vpa.created < min_history:
        _add_note(result, Note.LITTLE_HISTORY, f"VPA {vpa.name} has too little history behind its advice.")
    return _fitted(result, held, (), index, offers)


def _fitted(
    result: Recommendation,
    held: Mapping[Metered, Hpa],
    initial: Collection[str],
    index: WorkloadIndex,
    offers: OffersTo,
) -> Recommendation:
    for metered, hpa in held.items():
        _add_note(result, Note.LEFT_TO_HPA, why_left_alone(hpa, metered, result.vpa, index))
    if result.advice:
        result.advice = within_reach_of_triggers(result.advice, result.vpa, index)
        _cap_to_nodes(result, initial, index.active_pods(result.vpa.target), offers)
    return result


def is_held(held: Collection[Metered], container: str, resource: str) -> bool:
    return ("", resource) in held or (container, resource) in held


def _rows_to_advise(
    vpa: Vpa, history: UsageHistory, index: WorkloadIndex, killed: Sequence[bool]
) -> tuple[Mapping[str, int], Collection[str]]:
    """The rows by container, and which of them are init containers. Those get advice only after a kill.

    A container that has been taken out of the template gets none. With no pod to go by, every one does.
    """
    running = {container.name for pod in index.active_pods(vpa.target) for container in pod.containers}
    rows = history.rows(vpa.target)
    if not vpa.policies and rows.keys() == running:
        return rows, ()
    initial = index.init_containers(vpa.target) - running
    chosen = {
        name: row
        for name, row in rows.items()
        if (killed[row] if name in initial else name in running or not running) and vpa.policy(name).resources
    }
    return chosen, [name for name in chosen if name in initial]


def _bounds(
    estimate: list[int], resource: str, policy: ContainerPolicy, container: str, held: Collection[Metered]
) -> RequestBounds | None:
    lower, target, upper = estimate
    if not target or resource not in policy.resources or (held and is_held(held, container, resource)):
        return None
    if policy.min_allowed or policy.max_allowed:
        lower, target, upper = (policy.allowed(resource, amount) for amount in estimate)
    return RequestBounds(lower, target, upper, estimate[1])


def _add_note(result: Recommendation, note: Note, text: str) -> None:
    result.notes[note] = f"{result.notes[note]} {text}" if note in result.notes else text


def _kill_note(container: str, history: UsageHistory, row: int, now: float) -> str:
    facts = history.facts.records[row]
    what = f"with a limit of {describe(MEMORY, facts['killed_under'])}" if facts["killed_under"] else "of memory"
    killed = f"Container {container} ran out {what}, last at {format_time(facts['kills_counted_until'])}."
    if not facts["samples"]:
        return f"{killed} It has never lasted long enough to be sampled."
    typical = MEMORY_BUCKETS.percentiles(history.usage(np.array([row]), now).memory, 0.5)[0][0]
    return f"{killed} Half of its replicas' daily peaks are within {describe(MEMORY, typical)}."


def _cap_to_nodes(
    result: Recommendation, initial: Collection[str], pods: Sequence[SizedPod], offers_to: OffersTo
) -> None:
    # With no pod too: VPA's webhook gives this advice to a CronJob's next one.
    newest = max(pods, key=attrgetter("created"), default=None)
    lasting = (SizedContainer(name) for name in result.advice if name not in initial)
    pod = newest or SizedPod(name="", uid="", containers=tuple(lasting))
    _cap_together(result, pod, pods, offers_to)
    for name in initial:
        # It runs beside nothing but sidecars, which stay as they are.
        beside = [replace(container, name="") for container in pod.containers if container.sidecar]
        _cap_together(result, replace(pod, containers=(SizedContainer(name), *beside)), pods, offers_to)


def _cap_together(result: Recommendation, pod: SizedPod, replicas: Sequence[SizedPod], offers_to: OffersTo) -> None:
    """Shrink the advice for the pod's containers alike, until it fits the offer that needs the least shrinking."""
    advised = {CPU: 0, MEMORY: 0}
    fixed = {CPU: pod.overhead.get(CPU, 0), MEMORY: pod.overhead.get(MEMORY, 0)}
    for container in pod.containers:
        advice = result.advice.get(container.name, _NO_ADVICE)
        for resource, bounds in ((CPU, advice.cpu), (MEMORY, advice.memory)):
            if bounds:
                advised[resource] += bounds.target
            else:
                fixed[resource] += container.requests.get(resource, 0)
    cpu, memory = advised[CPU] + fixed[CPU], advised[MEMORY] + fixed[MEMORY]
    offers: dict[tuple[int, int], Resources] = {}
    # Each replica's own node counts, since each is resized where it runs.
    for replica in replicas or (None,):
        for offer in offers_to(replica):
            if offer[CPU] >= cpu and offer[MEMORY] >= memory:
                return
            offers[offer[CPU], offer[MEMORY]] = offer

    def share(offer: Resources, resource: str) -> float:
        left = offer[resource] - fixed[resource]
        return min(left / advised[resource], 1) if advised[resource] else float(left >= 0)

    # Memory comes first: too little of it kills, while too little CPU only slows.
    usable = [offer for offer in offers.values() if all(share(offer, resource) > 0 for resource in RESOURCES)]
    best = max(usable, key=lambda offer: (share(offer, MEMORY), share(offer, CPU)), default=None)
    for resource in RESOURCES:
        if best and share(best, resource) < 1:
            _shrink(result, pod, resource, best[resource] - fixed[resource], advised[resource])
            wanted, offered = (describe(resource, n) for n in (advised[resource] + fixed[resource], best[resource]))
            _add_note(result, Note.CAPPED, f"A pod needs {wanted}, but the best node for it offers {offered}.")


def _shrink(result: Recommendation, pod: SizedPod, resource: str, available: int, advised: int) -> None:
    for name in (container.name for container in pod.containers):
        advice = result.advice.get(name, _NO_ADVICE)
        if bounds := advice.by_resource().get(resource):
            most = max(rounded_down(resource, bounds.target * available // advised), 1)
            result.advice[name] = replace(
                advice, **{resource: RequestBounds(min(bounds.lower, most), most, most, bounds.uncapped)}
            )
