"""What advice would change, for `trimtab recommend`: in each running pod, and in the template of those to come."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from trimtab.model.frozen import EMPTY
from trimtab.model.quantity import MEMORY, Resources
from trimtab.rightsizing.advice.admission import QuotaRoom, with_defaults
from trimtab.rightsizing.advice.limits import rounded_up
from trimtab.rightsizing.advice.recommender import Note, Recommendation, is_held
from trimtab.rightsizing.advice.sizing import Sizing, resized
from trimtab.rightsizing.advice.updates import Resize, why_unresizable
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import SIZED_APART, Advice, InitContainer, Metered, Ref, SizedPod, Vpa
from trimtab.rightsizing.usage.history import UsageHistory


@dataclass(frozen=True, kw_only=True)
class Line:
    """One container."""

    series: str
    pods: int
    current: Resources
    # As near to the advice as is safe and admitted.
    advised: Resources
    current_limits: Resources = EMPTY
    advised_limits: Resources = EMPTY
    advice: Advice
    history_seconds: float
    last_sample: float


@dataclass(frozen=True, kw_only=True)
class Review:
    workload: Ref
    lines: list[Line]
    notes: list[str]
    # With too little history, there are lines to read, but only more memory after a kill is applied.
    enough_history: bool
    resizes: list[Resize] = field(default_factory=list)
    template: Resize | None = None


def vpas_for_all(index: WorkloadIndex) -> list[Vpa]:
    """For each workload, its oldest VPA, for the sake of its policies; or else one that allows any size."""
    newest_first = sorted(index.vpas, key=lambda vpa: (vpa.created, vpa.name), reverse=True)
    existing = {vpa.target: vpa for vpa in newest_first if not index.why_unsupported(vpa)}

    def workload(lineage: list[Ref]) -> Ref:
        targeted = [ref for ref in lineage if ref in existing]
        named = [ref for ref in lineage if ref.kind in SIZED_APART]
        return (targeted or named or lineage)[-1]

    workloads = sorted(set(map(workload, index.lineages())))
    return [existing.get(ref) or Vpa(name=ref.name, target=ref) for ref in workloads]


def reviews(
    results: Iterable[Recommendation],
    history: UsageHistory,
    index: WorkloadIndex,
    templates: Mapping[Ref, SizedPod],
) -> Iterator[Review]:
    room = QuotaRoom(index)
    for result in results:
        has_basis = history.rows(result.vpa.target) or result.vpa.advice
        if has_basis and (review := _review(result, history, index, templates, room)):
            yield review


def _review(
    result: Recommendation,
    history: UsageHistory,
    index: WorkloadIndex,
    templates: Mapping[Ref, SizedPod],
    room: QuotaRoom,
) -> Review | None:
    vpa, workload = result.vpa, result.vpa.target
    pods = sorted(index.active_pods(workload), key=attrgetter("created", "name"))
    operator = next(iter(index.lineage(workload)[1:]), None)
    template = None if operator else templates.get(workload)
    template = template and with_defaults(template, index.limit_range(vpa.namespace)).as_template()
    shown = pods[-1].as_template() if pods else template
    if shown is None:
        return None
    enough, peaks = Note.LITTLE_HISTORY not in result.notes, history.peaks(workload)
    initial = index.init_containers(workload)
    targets = {name: advice.target for name, advice in result.advice.items() if name not in initial}
    admission = room.for_template(workload, template or shown)

    pinned = {metered for hpa in index.hpas(workload) for metered in hpa.pinned}

    def change(pod: SizedPod, kept: Collection[Metered] = ()) -> Resize | None:
        wanted = _after_kills(result, pod, history) | (targets if enough else {})
        wanted = {name: {r: n for r, n in each.items() if not is_held(kept, name, r)} for name, each in wanted.items()}
        containers = resized(pod, wanted, vpa, admission, peaks).containers
        return Resize(pod, containers) if wanted and not why_unresizable(pod, containers) else None

    sizing = resized(shown, _after_kills(result, shown, history) | targets, vpa, admission, peaks)
    patch = change(template, pinned) if template else None
    resizes = list(filter(None, map(change, pods)))
    if applied := patch or next(reversed(resizes), None):
        room.take_for_template(workload, applied.pod, applied.containers)
    lines = list(_lines(result, shown, sizing, len(pods), history))
    notes = [*result.notes.values(), *_why_held(sizing, lines)]
    if why := why_unresizable(shown, sizing.containers):
        notes.append(f"It is left as it is: {why}.")
    if template and pinned:
        resources = " and ".join(sorted({metered.resource for metered in pinned}))
        notes.append(f"Its template's {resources} is not patched, since its HPA's trigger is a percentage of that.")
    if (resizes or initial.intersection(result.advice)) and not template:
        why = f"{operator} manages it" if operator else "its pod template is not known"
        notes.append(f"There is no patch, since {why}.")
    return Review(workload=workload, lines=lines, notes=notes, enough_history=enough, resizes=resizes, template=patch)


def _after_kills(result: Recommendation, pod: SizedPod, history: UsageHistory) -> dict[str, Resources]:
    """More memory for those that ran out of it. One that dies as it starts would never gather enough history."""
    rows, too_little = history.rows(result.vpa.target), history.facts.records["too_little"]
    killed = {name for name, row in rows.items() if too_little[row]}
    advised = ((c, result.advice[c.name].target.get(MEMORY, 0)) for c in pod.containers if c.name in result.advice)
    return {c.name: {MEMORY: n} for c, n in advised if c.name in killed and n > c.requests.get(MEMORY, 0)}


def _lines(result: Recommendation, pod: SizedPod, sizing: Sizing, pods: int, history: UsageHistory) -> Iterator[Line]:
    workload, short = result.vpa.target, _after_kills(result, pod, history)
    for old, new in zip(pod.containers, sizing.containers, strict=True):
        row = history.rows(workload).get(old.name)
        if (row is not None or old.name in result.advice) and (old.name in short or not isinstance(old, InitContainer)):
            advice = result.advice.get(old.name, Advice())
            facts = defaultdict(float) if row is None else history.facts.records[row]
            yield Line(
                series=f"{workload.path}/{old.name}",
                pods=pods,
                current=old.requests,
                advised={resource: new.requests.get(resource, 0) for resource in advice.target},
                current_limits=old.limits,
                advised_limits={resource: n for resource, n in new.limits.items() if resource in advice.target},
                advice=advice,
                history_seconds=float(facts["last"] - facts["first"]),
                last_sample=float(facts["last"] or facts["kills_counted_until"]),
            )


def _why_held(sizing: Sizing, lines: Iterable[Line]) -> Iterator[str]:
    if sizing.held_by:
        yield f"Its size is held to what {sizing.held_by} allows."
    with_heap = {(container.name, MEMORY) for container in sizing.containers if container.heap}
    for line in lines:
        name = line.series.rpartition("/")[2]
        for resource, target in line.advice.target.items():
            kept = not target <= line.advised[resource] <= rounded_up(resource, target)
            if (why := sizing.floors.get((name, resource))) and (kept or (name, resource) in with_heap):
                yield f"Container {name}'s {resource} limit goes no lower, since {why}."
            elif kept and not sizing.held_by:
                yield f"Container {name}'s limit or a LimitRange keeps its {resource} from what usage suggests."
