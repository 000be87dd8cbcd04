"""A flag, and the kinds of value that one can take."""

import math
import re
from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import UTC, datetime
from difflib import get_close_matches
from typing import Any

from trimtab.model.errors import InputError
from trimtab.model.times import format_duration, parse_duration

VARIABLE_PREFIX = "TRIMTAB_"


@dataclass(frozen=True)
class FlagType:
    """`parse` raises a ValueError that says how to write the value, and `show` is its inverse."""

    placeholder: str
    parse: Callable[[str], Any]
    show: Callable[[Any], str] = str
    choices: tuple[str, ...] = ()


def did_you_mean(word: str, known: Iterable[str], *, prefix: str = "") -> str:
    """A sentence, with a space in front, that names the nearest of `known`. Empty if none is near."""
    by_lower_case = {name.lower(): name for name in known}
    near = get_close_matches(word.lower()[:100], by_lower_case, n=1, cutoff=0.7)
    return f" Did you mean {prefix}{by_lower_case[near[0]]}?" if near else ""


def _parse_switch(text: str) -> bool:
    if text in ("1", "t", "T", "true", "True", "TRUE"):
        return True
    if text in ("0", "f", "F", "false", "False", "FALSE"):
        return False
    raise ValueError(f"{text!r} is neither true nor false")


def _within(value: float, text: str, least: float, most: float) -> None:
    if not least <= value <= most:
        allowed = f"{least:g} or more" if most == math.inf else f"from {least:g} to {most:g}"
        raise ValueError(f"{text} is out of range; it must be {allowed}")


def integer(least: float = -math.inf, most: float = math.inf) -> FlagType:
    def parse(text: str) -> int:
        if not re.fullmatch(r"[+-]?[0-9]{1,18}", text):
            raise ValueError(f"{text!r} is not a whole number")
        _within(int(text), text, least, most)
        return int(text)

    return FlagType("N", parse)


def number(least: float = -math.inf, most: float = math.inf) -> FlagType:
    def parse(text: str) -> float:
        if not re.fullmatch(r"[+-]?([0-9]{1,30}\.?[0-9]*|\.[0-9]+)([eE][+-]?[0-9]{1,2})?", text):
            raise ValueError(f"{text!r} is not a number; write it like 0.5")
        _within(float(text), text, least, most)
        return float(text)

    return FlagType("NUMBER", parse, "{:g}".format)


def _parse_fraction(text: str) -> float:
    """People write 7.5 or 7.5% for 0.075, so the error offers the value that they meant."""
    value = float(number().parse(text.removesuffix("%")))
    is_percentage = text.endswith("%") or abs(value) > 1
    if value >= 0 and not is_percentage:
        return value
    meant = abs(value) / 100 if is_percentage else abs(value)
    hint = f". For {meant * 100:g}%, write {meant:g}" if meant <= 1 else ""
    raise ValueError(f"{text} is not a fraction from 0 to 1{hint}")


def duration(least: float = 0) -> FlagType:
    def parse(text: str) -> float:
        seconds = parse_duration(text)
        if seconds < least:
            raise ValueError(f"{text} is too short; the least is {format_duration(least)}")
        # Where Go's own durations end. Past it, adding one to a date could overflow.
        if seconds > 2**63 / 1e9:
            raise ValueError(f"{text} is too long; the most is 2562047h")
        return seconds

    return FlagType("DURATION", parse, format_duration)


def one_of(*choices: str) -> FlagType:
    def parse(text: str) -> str:
        if text not in choices:
            raise ValueError(f"{text!r} is not one of {', '.join(choices)}.{did_you_mean(text, choices)}")
        return text

    return FlagType("|".join(choices), parse, choices=choices)


def _parse_time(text: str) -> float:
    try:
        moment = datetime.fromisoformat(text.upper())
    except ValueError:
        raise ValueError(f"{text!r} is not a time; write it like 2026-03-29T09:30:00Z") from None
    if not 1970 <= moment.year < 9000:
        raise ValueError(f"{text} is out of range; the year must be from 1970 to 8999")
    return (moment if moment.tzinfo else moment.replace(tzinfo=UTC)).timestamp()


def text(placeholder: str = "TEXT") -> FlagType:
    return FlagType(placeholder, str)


SWITCH = FlagType("", _parse_switch, lambda on: str(on).lower())
TEXT = text()
PATH = text("PATH")
# Further flags in one argument, for `Options.variant`.
FLAG_WORDS = text("FLAGS")
COUNT = integer(0)
FRACTION = FlagType("FRACTION", _parse_fraction, "{:g}".format)
DURATION = duration()
# Unix seconds. A time with no zone is UTC.
TIME = FlagType("TIME", _parse_time)


@dataclass(frozen=True)
class FlagSpec:
    """Named without dashes in front. Unless given, a switch is false, a repeated flag `()`, and any other None."""

    name: str
    help: str
    kind: FlagType = TEXT
    default: Any = None
    _: KW_ONLY
    short: str = ""
    # Values accumulate into a tuple. Otherwise the last wins.
    repeats: bool = False
    aliases: tuple[str, ...] = ()
    # Environment variables that set it, besides TRIMTAB_<NAME>.
    variables: tuple[str, ...] = ()

    @property
    def is_switch(self) -> bool:
        return self.kind is SWITCH

    @property
    def names(self) -> tuple[str, ...]:
        return (self.name, *self.aliases)

    @property
    def all_variables(self) -> tuple[str, ...]:
        return (*(VARIABLE_PREFIX + name.upper().replace("-", "_") for name in self.names), *self.variables)

    @property
    def unset(self) -> Any:
        if self.default is not None:
            return self.default
        return () if self.repeats else False if self.is_switch else None

    def read(self, typed: str, place: str) -> Any:
        """The value of `typed`. Raises an InputError that starts with `place`."""
        try:
            return self.kind.parse(typed)
        except ValueError as error:
            raise InputError(f"{place}: {error}") from None


@dataclass(frozen=True)
class Section:
    """Flags that are listed together."""

    title: str
    flags: Sequence[FlagSpec]
