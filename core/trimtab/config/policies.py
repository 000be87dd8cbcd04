"""The config file's `disruption` list."""

import math
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any
from zoneinfo import ZoneInfo, available_timezones

from trimtab.config.fields import Field
from trimtab.config.flag import DURATION, SWITCH, did_you_mean, duration
from trimtab.model.notices import NodeSignal, NoticeKind
from trimtab.model.policy import (
    BUDGETED_REASONS,
    DEFAULT_BUDGET,
    Budget,
    Consolidation,
    NodeCount,
    Policy,
    Reason,
    Repair,
)
from trimtab.model.times import format_time
from trimtab.planning.disruption.budgets import first_unlimited
from trimtab.planning.disruption.windows import check_schedule

_REASONS = {reason.lower(): reason for reason in BUDGETED_REASONS} | {"emptied": Reason.EMPTY}
_CONSOLIDATIONS = {kind.lower(): kind for kind in Consolidation}

Readers = Mapping[str, tuple[str, Callable[[Field], Any]]]


def read_policy(field: Field) -> Policy:
    readers: Readers = {
        "groups": ("groups", read_globs),
        "consolidationPolicy": ("consolidation", _scalar(_consolidation)),
        "consolidateAfter": ("consolidate_after", _scalar(_or_never(DURATION.parse))),
        "expireAfter": ("expire_after", _scalar(_or_never(duration(1).parse))),
        "terminationGracePeriod": ("termination_grace_period", _scalar(duration(1).parse)),
        "budgets": ("budgets", lambda budgets: tuple(map(_budget, budgets.items()))),
        "repair": ("repair", _repair),
    }
    return Policy(**_read(field, readers))


def policy_warnings(field: Field, policy: Policy, now: float) -> Iterator[str]:
    """About what is valid, but probably not what was meant."""
    if policy.consolidation is None and "consolidateAfter" in field.entries():
        yield f"{field.place}.consolidateAfter has no effect without a consolidationPolicy. Set one."
    for index, budget in enumerate(policy.budgets):
        if budget.reasons == frozenset():
            yield f"{field.place}.budgets[{index}].reasons is empty, so it limits nothing. Omit it to cover all."
    possible = [r for r in policy.budgeted_reasons if r is not Reason.EXPIRED or policy.expire_after < math.inf]
    gaps = {reason: at for reason in possible if (at := first_unlimited(policy, reason, now)) is not None}
    if gaps:
        first = min(gaps.values())
        yield (
            f"{field.place}.budgets leave {', '.join(gaps)} removals unlimited at times, "
            f"{'such as now' if first == now else f'next at {format_time(first)}'}: with no budget in force there is "
            'no limit. To allow removals only within a window, give its budget `otherwise: "0"`; '
            "or add a budget with no schedule and no reasons."
        )


def read_globs(field: Field) -> tuple[str, ...]:
    globs = tuple(item.parsed(str) for item in field.one_or_more())
    if not globs or not all(globs):
        raise field.error('is empty, and so matches nothing. For everything, write ["*"]')
    return globs


def _read(field: Field, readers: Readers) -> dict[str, Any]:
    return {readers[key][0]: readers[key][1](child) for key, child in field.fields(*readers).items()}


def _scalar(parse: Callable[[str], Any]) -> Callable[[Field], Any]:
    return lambda field: field.parsed(parse)


def _budget(field: Field) -> Budget:
    readers: Readers = {
        "nodes": ("nodes", _scalar(parse_node_count)),
        "reasons": ("reasons", lambda reasons: frozenset(item.parsed(_reason) for item in reasons.one_or_more())),
        "schedule": ("schedule", _scalar(_schedule)),
        "duration": ("duration", _scalar(_window_length)),
        "timeZone": ("time_zone", _scalar(_time_zone)),
        "per": ("per", _scalar(duration(1).parse)),
        "otherwise": ("otherwise", _scalar(parse_node_count)),
    }
    values = _read(field, readers)
    given = field.entries()
    if "schedule" in given and "duration" not in given:
        raise given["schedule"].error("needs a duration, such as `duration: 8h`")
    for key in ("duration", "timeZone", "otherwise"):
        if key in given and "schedule" not in given:
            raise given[key].error(f'needs a schedule. Add one, such as `schedule: "0 9 * * *"`, or remove {key}')
    values.setdefault("nodes", DEFAULT_BUDGET.nodes)
    return Budget(**values)


def _repair(field: Field) -> Repair | None:
    if not isinstance(field.value, dict | list):
        return Repair() if field.parsed(SWITCH.parse) else None
    readers: Readers = {
        "unreadyAfter": ("unready_after", _scalar(_or_never(DURATION.parse))),
        "conditions": ("conditions", lambda conditions: tuple(map(_condition, conditions.items()))),
        "maxUnhealthy": ("max_unhealthy", _scalar(parse_node_count)),
    }
    return Repair(**_read(field, readers))


def _condition(field: Field) -> NodeSignal:
    readers: Readers = {
        "type": ("condition", _scalar(_condition_type)),
        "status": ("status", _scalar(_condition_status)),
        "after": ("seconds", _scalar(_or_never(DURATION.parse))),
    }
    values = _read(field, readers)
    if missing := [key for key in readers if key not in field.entries()]:
        raise field.error(f'needs {missing[0]}. Write it like {{type: KernelDeadlock, status: "True", after: 5m}}')
    return NodeSignal(kind=NoticeKind.UNHEALTHY, **values)


def _condition_type(text: str) -> str:
    if text.lower() == "ready":
        raise ValueError("Ready has a field of its own. Set unreadyAfter")
    if not re.fullmatch(r"[\w./-]+", text):
        raise ValueError(f"{text!r} is not a condition's type. Write it like KernelDeadlock")
    return text


def _condition_status(text: str) -> str:
    if text.capitalize() not in ("True", "False", "Unknown"):
        raise ValueError(f"{text!r} is not a status. Use True, False or Unknown")
    return text.capitalize()


def parse_node_count(text: str) -> NodeCount:
    match = re.fullmatch(r"([0-9]{1,9})(%?)", text)
    if not match or (match[2] and int(match[1]) > 100):
        raise ValueError(f'{text!r} is neither a number of nodes nor a whole percentage to 100. Write "5" or "10%"')
    return NodeCount(int(match[1]), percent=bool(match[2]))


def _reason(text: str) -> Reason:
    if text.lower() == Reason.INTERRUPTED.lower():
        raise ValueError("no budget can delay an interruption. Remove this reason")
    if text.lower() not in _REASONS:
        hint = did_you_mean(text, BUDGETED_REASONS) or f" Use {', '.join(BUDGETED_REASONS)}"
        raise ValueError(f"{text!r} is not a reason.{hint}")
    return _REASONS[text.lower()]


def _consolidation(text: str) -> Consolidation:
    if text.lower() not in _CONSOLIDATIONS:
        raise ValueError(f"{text!r} is not a policy. Use {' or '.join(Consolidation)}")
    return _CONSOLIDATIONS[text.lower()]


def _or_never(parse: Callable[[str], float]) -> Callable[[str], float]:
    def parse_or_never(text: str) -> float:
        try:
            return math.inf if text.lower() == "never" else parse(text)
        except ValueError as error:
            raise ValueError(f"{error}. To turn it off, write Never") from None

    return parse_or_never


def _schedule(text: str) -> str:
    check_schedule(text)
    return " ".join(text.split())


def _window_length(text: str) -> float:
    seconds: float = duration(60).parse(text)
    if round(seconds, 6) % 60:
        raise ValueError(f"{text} is not a whole number of minutes. Write it like 20m or 2h30m")
    return round(seconds)


def _time_zone(text: str) -> str:
    try:
        return ZoneInfo(text).key
    except (LookupError, ValueError, OSError):
        hint = did_you_mean(text, available_timezones()) or " Use an IANA name, such as Europe/Berlin"
        raise ValueError(f"{text!r} is not a time zone.{hint}") from None
