"""The windows that a cron schedule and a duration describe. The dialect is Karpenter's; cronsim walks the calendar."""

import math
import re
from bisect import bisect_right
from collections.abc import Iterator
from datetime import datetime
from functools import lru_cache
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

DAY = 86400
# Windows that keep overlapping are followed this far at a time.
_LOOK_AHEAD = 8 * DAY
_MACROS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
_FIELDS = (("minute", 0, 59), ("hour", 0, 23), ("day of month", 1, 31), ("month", 1, 12), ("weekday", 0, 6))
_NAMES = {
    "month": ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"),
    "weekday": ("sun", "mon", "tue", "wed", "thu", "fri", "sat"),
}
_TERM = re.compile(r"(?:[*?]|(\w{1,3})(?:-(\w{1,3}))?)(?:/(0*[1-9][0-9]{0,3}))?", re.ASCII)


def check_schedule(schedule: str) -> None:
    """Raises a ValueError that says what to change."""
    try:
        next(_firings(schedule, "UTC", 0))
    except (CronSimError, StopIteration):
        raise ValueError(f"{schedule!r} never fires: none of its months has that day. Change the day") from None


def window_at(schedule: str, duration: float, zone: str, now: float) -> tuple[bool, float]:
    """Whether a window is open, and a later time up to which that stays so."""
    edges = _edges(schedule, duration, zone, int(now // DAY))
    passed = bisect_right(edges, now)
    return passed % 2 == 1, edges[passed] if passed < len(edges) else math.inf


@lru_cache(maxsize=4096)
def _edges(schedule: str, duration: float, zone: str, day: int) -> tuple[float, ...]:
    """Openings and closings in turn, overlaps merged, from before a day's start until after its end."""
    edges: list[float] = []
    for fired in _firings(schedule, zone, max(day * DAY - duration, 0)):
        if edges and fired <= edges[-1]:
            edges[-1] = fired + duration
            if edges[-1] > day * DAY + _LOOK_AHEAD:
                break
        else:
            edges += (fired, fired + duration)
            if fired >= (day + 1) * DAY:
                break
    return tuple(edges)


def _firings(schedule: str, zone: str, after: float) -> Iterator[float]:
    # In an hour that the clock repeats, cronsim may offer a time from its first pass.
    times = CronSim(_for_cronsim(schedule), datetime.fromtimestamp(after, ZoneInfo(zone)))
    return (fired for fired in map(datetime.timestamp, times) if fired > after)


@lru_cache(maxsize=256)
def _for_cronsim(schedule: str) -> str:
    """Spells each field out, since cronsim reads `*/2` in a day field, and `1/2` as a weekday, differently."""
    text = schedule.strip().lower()
    if text.startswith(("tz=", "cron_tz=")):
        raise ValueError("a schedule cannot name a time zone. Move it to the field timeZone")
    if text.startswith("@") and text not in _MACROS:
        raise ValueError(f"{schedule!r} is not a macro. Use one of {', '.join(_MACROS)}")
    fields = _MACROS.get(text, text).split()
    if len(fields) != len(_FIELDS):
        raise ValueError(
            f"{schedule!r} must have five fields: minute, hour, day of month, month and weekday, "
            'as in "0 9 * * mon-fri"'
        )
    return " ".join(_spelt_out(field, *limits) for field, limits in zip(fields, _FIELDS, strict=True))


def _spelt_out(field: str, name: str, least: int, most: int) -> str:
    terms = field.split(",")
    values = sorted({value for term in terms for value in _values(term, name, least, most)})
    if any(term in ("*", "?", "*/1", "?/1") for term in terms):
        return "*"
    # cronsim follows the clock through a repeated hour only if the minute or the hour starts with a star.
    if name in ("minute", "hour") and field.startswith("*"):
        return field.replace("?", "*")
    return ",".join(map(str, values))


def _values(term: str, name: str, least: int, most: int) -> range:
    if not (match := _TERM.fullmatch(term)):
        raise ValueError(f"the {name} {term!r} is not valid. Write it like 5, 1-5, 1,3,5, */2 or *")
    first, last, step = match.groups()
    start = _value(first, name, least, most) if first else least
    end = _value(last, name, least, most) if last else start if first and not step else most
    if end < start:
        raise ValueError(f"the {name} range {term!r} runs backwards. Split it: {start}-{most},{least}-{end}")
    return range(start, end + 1, int(step or 1))


def _value(word: str, name: str, least: int, most: int) -> int:
    names = _NAMES.get(name, ())
    if word in names:
        return least + names.index(word)
    if word.isdigit() and least <= int(word) <= most:
        return int(word)
    by_name = f", or {names[0]} to {names[-1]}" if names else ""
    raise ValueError(f"{word!r} is no {name}. Use {least} to {most}{by_name}")
