"""A recommendation as the status of its VerticalPodAutoscaler, where VPA's webhook and updater read it too."""

import math
from collections.abc import Iterator, Mapping
from functools import lru_cache

import msgspec
from msgspec.structs import replace

from trimtab.model.times import format_time
from trimtab.plugin.provider import Json
from trimtab.rightsizing.advice.recommender import Recommendation
from trimtab.rightsizing.objects import Advice, RequestBounds, Vpa, VpaCondition
from trimtab.rightsizing.sources.decode.amounts import quantities

# Bounds narrow a little with every sample. Writing each step would be a write for every VPA, every minute.
_BOUND_TOLERANCE = 0.02
# Most VPAs of a pass get the same conditions, at the same time.
_condition, _time = lru_cache(256)(VpaCondition), lru_cache(1)(format_time)


def with_status(result: Recommendation, problem: str | None, now: float) -> Vpa | None:
    """The VPA with its new status, or None if the one that it has is as good."""
    vpa, conditions = result.vpa, list(_conditions(result, problem))
    unchanged = conditions == [(c.type, c.status, c.reason, c.message) for c in vpa.conditions]
    if unchanged and _alike(result.advice, vpa.advice):
        return None
    since = {(c.type, c.status): c.last_transition_time for c in vpa.conditions}
    stamped = tuple(_condition(*each, since.get(each[:2]) or _time(now)) for each in conditions)
    return replace(vpa, advice=result.advice, conditions=stamped)


def status_patch(vpa: Vpa) -> Json:
    containers = [
        {
            "containerName": name,
            "target": quantities(advice.target),
            "lowerBound": quantities({r: bounds.lower for r, bounds in advice.by_resource().items()}),
            "upperBound": quantities({r: bounds.upper for r, bounds in advice.by_resource().items()}),
            "uncappedTarget": quantities(advice.uncapped),
        }
        for name, advice in vpa.advice.items()
    ]
    recommendation = {"containerRecommendations": containers} if containers else None
    return {"status": {"recommendation": recommendation, "conditions": msgspec.to_builtins(vpa.conditions)}}


def _conditions(result: Recommendation, problem: str | None) -> Iterator[tuple[str, str, str, str]]:
    # `kubectl get vpa` shows RecommendationProvided.
    if result.advice:
        yield "RecommendationProvided", "True", "", ""
    elif problem or not result.has_pods:
        yield "RecommendationProvided", "False", "ConfigUnsupported" if problem else "NoPodsMatched", ""
    else:
        message = "There is no usage sample yet of any resource that may be changed."
        yield "RecommendationProvided", "False", "NothingToAdvise", message
    if problem:
        yield "ConfigUnsupported", "True", "", problem
    if not result.has_pods:
        yield "NoPodsMatched", "True", "NoPodsMatched", "No pods match this VPA object"
    for note, message in result.notes.items():
        yield note.value, "True", "", message


def _alike(new: Mapping[str, Advice], old: Mapping[str, Advice]) -> bool:
    return new.keys() == old.keys() and all(
        _near(advice.cpu, old[name].cpu) and _near(advice.memory, old[name].memory) for name, advice in new.items()
    )


def _near(new: RequestBounds | None, old: RequestBounds | None) -> bool:
    if new is None or old is None:
        return new is old
    return (
        (new.target, new.uncapped) == (old.target, old.uncapped)
        and math.isclose(new.lower, old.lower, rel_tol=_BOUND_TOLERANCE)
        and math.isclose(new.upper, old.upper, rel_tol=_BOUND_TOLERANCE)
    )
