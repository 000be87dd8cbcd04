"""VPA's admission webhook gives each new pod the advice in a status, and scales its limits in proportion."""

from operator import attrgetter

from msgspec.structs import replace

from trimtab.model.quantity import CPU, MEMORY
from trimtab.rightsizing.advice.admission import QuotaRoom, admitted_template
from trimtab.rightsizing.advice.floors import limit_floor
from trimtab.rightsizing.advice.recommender import Note, Recommendation
from trimtab.rightsizing.advice.sizing import resized
from trimtab.rightsizing.index import WorkloadIndex
from trimtab.rightsizing.objects import Advice, RequestBounds, SizedPod, Vpa
from trimtab.rightsizing.usage.history import NO_PEAK, Peaks


def made_safe_for_webhook(
    result: Recommendation, index: WorkloadIndex, peaks: Peaks, room: QuotaRoom
) -> Recommendation:
    """With targets that give a new pod safe limits and an admitted size, and that shrink nothing on little history."""
    vpa = result.vpa
    template = _next_pod(vpa, index)
    if vpa.mode == "Off" or template is None:
        return result
    sized = [c for c in template.containers if c.name in result.advice and not c.sidecar]
    targets = {container.name: result.advice[container.name].target for container in sized}
    if Note.LITTLE_HISTORY in result.notes:
        targets = {c.name: {r: max(n, c.requests.get(r, 0)) for r, n in targets[c.name].items()} for c in sized}
    sizing = resized(template, targets, vpa, room.for_template(vpa.target, template), peaks, by_webhook=True)
    room.take_for_template(vpa.target, template, sizing.containers)
    advice = dict(result.advice)
    for container in sizing.containers:
        if container.name in targets:
            old, sizes = advice[container.name], container.requests
            advice[container.name] = Advice(_around(old.cpu, sizes.get(CPU)), _around(old.memory, sizes.get(MEMORY)))
    return replace(result, advice={name: each for name, each in advice.items() if each.cpu or each.memory})


def would_starve(pod: SizedPod, born: SizedPod, vpa: Vpa, index: WorkloadIndex, peaks: Peaks) -> bool:
    """Whether its replacement was given a limit below its floor. The advice may be another recommender's."""
    limits = {container.name: container.limits for container in born.containers}
    for container in (admitted_template(vpa.target, index) or pod).containers:
        for resource, written in container.limits.items():
            given = limits.get(container.name, container.limits).get(resource, written)
            floor = limit_floor(container, resource, peaks.get((container.name, resource), NO_PEAK))
            if given != written and given < floor.amount:
                return True
    return False


def _next_pod(vpa: Vpa, index: WorkloadIndex) -> SizedPod | None:
    """A custom resource's template is unknown, and its newest pod is the likeliest to resemble the next."""
    return admitted_template(vpa.target, index) or max(index.pods(vpa.target), key=attrgetter("created"), default=None)


def _around(bounds: RequestBounds | None, target: int | None) -> RequestBounds | None:
    if bounds is None or target is None:
        return None
    return RequestBounds(min(bounds.lower, target), target, max(bounds.upper, target), bounds.uncapped)
