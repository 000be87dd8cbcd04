"""What advice would change, for `trimtab recommend`: in each running pod, and in the template of those to come."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from trimtab.model.quantity import Resources
from trimtab.workloads.backtest import Trace
from trimtab.workloads.history import UsageHistory
from trimtab.workloads.inventory import Inventory
from trimtab.workloads.limits import resized
from trimtab.workloads.objects import SIZED_APART, Advice, Ref, SizedPod, Vpa
from trimtab.workloads.recommender import Note, Recommendation, recommend
from trimtab.workloads.strategies import Strategy
from trimtab.workloads.updates import Resize, why_unresizable


@dataclass(frozen=True, kw_only=True)
class Line:
    """One container."""

    series: str
    pods: int
    current: Resources
    # As near to the advice as its limits allow.
    advised: Resources
    advice: Advice
    history_seconds: float
    last_sample: float


@dataclass(frozen=True, kw_only=True)
class Review:
    workload: Ref
    lines: list[Line]
    notes: list[str]
    # With too little history, there are lines to read but nothing to apply.
    enough_history: bool
    resizes: list[Resize] = field(default_factory=list)
    template: Resize | None = None


def vpas_for_all(inventory: Inventory) -> list[Vpa]:
    """For each workload, its oldest VPA, for the sake of its policies; or else one that allows any size."""
    newest_first = sorted(inventory.vpas, key=lambda vpa: (vpa.created, vpa.name), reverse=True)
    existing = {vpa.target: vpa for vpa in newest_first if not inventory.why_unsupported(vpa)}

    def workload(lineage: list[Ref]) -> Ref:
        targeted = [ref for ref in lineage if ref in existing]
        named = [ref for ref in lineage if ref.kind in SIZED_APART]
        return (targeted or named or lineage)[-1]

    workloads = sorted(set(map(workload, inventory.lineages())))
    return [existing.get(ref) or Vpa(name=ref.name, target=ref) for ref in workloads]


def reviews(
    results: Iterable[Recommendation], history: UsageHistory, inventory: Inventory, templates: Mapping[Ref, SizedPod]
) -> Iterator[Review]:
    for result in results:
        vpa = result.vpa
        pods = sorted(inventory.active_pods(vpa.target), key=attrgetter("created", "name"))
        targets = {name: advice.target for name, advice in result.advice.items()}
        bounds, recent = inventory.limit_range(vpa.namespace), history.recent_memory(vpa.target)
        operator = next(iter(inventory.lineage(vpa.target)[1:]), None)
        template = None if operator else templates.get(vpa.target)
        why_no_patch = f"{operator} manages it" if operator else None if template else "its pod template is not known"
        changes = [Resize(pod, resized(pod, targets, vpa, bounds, recent)) for pod in filter(None, [template, *pods])]
        if changes and history.rows(vpa.target):
            yield _review(result, changes, len(pods), history, why_no_patch)


def _review(
    result: Recommendation, changes: list[Resize], pods: int, history: UsageHistory, why_no_patch: str | None
) -> Review:
    """`changes` start with the template's, if it can be patched, and end with the newest pod's."""
    workload, newest, has_template = result.vpa.target, changes[-1], why_no_patch is None
    notes, lines = list(result.notes.values()), []
    for old, new in zip(newest.pod.containers, newest.containers, strict=True):
        if (row := history.rows(workload).get(old.name)) is None:
            continue
        advice, facts = result.advice.get(old.name, Advice()), history.facts.records[row]
        advised = {resource: new.requests.get(resource, 0) for resource in advice.target}
        if kept := [resource for resource in advised if advised[resource] != advice.target[resource]]:
            notes.append(
                f"Container {old.name}'s limits keep its {' and '.join(kept)} from the size that usage suggests."
            )
        lines.append(
            Line(
                series=f"{workload.path}/{old.name}",
                pods=pods,
                current=old.requests,
                advised=advised,
                advice=advice,
                history_seconds=float(facts["last"] - facts["first"]),
                last_sample=float(facts["last"]),
            )
        )
    if why := why_unresizable(newest.pod, newest.containers):
        notes.append(f"It is left as it is: {why}.")
    enough = Note.LITTLE_HISTORY not in result.notes
    allowed = [change if enough and not why_unresizable(change.pod, change.containers) else None for change in changes]
    if not has_template and any(allowed):
        notes.append(f"There is no patch, since {why_no_patch}.")
    return Review(
        workload=workload,
        lines=lines,
        notes=notes,
        enough_history=enough,
        resizes=list(filter(None, allowed[has_template:])),
        template=allowed[0] if has_template else None,
    )


def series_reviews(
    traces: Mapping[str, Trace], requests: Mapping[str, Resources], strategy: Strategy, min_history: float
) -> list[Review]:
    """For usage that belongs to no known workload. Each series is a pod of one container."""
    history = UsageHistory()
    vpas = [Vpa(name=name, target=Ref("", "", name)) for name in traces]
    for vpa in vpas:
        traces[vpa.name].replay(history, history.row(vpa.target, ""))
    now = max(float(trace.times[-1]) for trace in traces.values())
    found = []
    for result in recommend(vpas, history, Inventory(()), lambda _: (), strategy, now, min_history):
        name, advice = result.vpa.name, result.advice[""]
        first, last = traces[name].times[[0, -1]].tolist()
        line = Line(
            series=name,
            pods=1,
            current=requests[name],
            advised=advice.target,
            advice=advice,
            history_seconds=last - first,
            last_sample=last,
        )
        notes = list(result.notes.values())
        found.append(Review(workload=result.vpa.target, lines=[line], notes=notes, enough_history=not notes))
    return found
