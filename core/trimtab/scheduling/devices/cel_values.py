"""The quantities, versions and sets that Kubernetes adds to CEL.

A quantity or version is a map with one key and a canonical text, so that `==` compares by value.
Functions raise ValueError.
"""

import re
from collections.abc import Callable
from fractions import Fraction
from typing import Any

from trimtab.model.quantity import parse_quantity

Value = dict[str, str]

_NUMBER = r"(0|[1-9][0-9]{0,19})"
_LABELS = r"[0-9A-Za-z-]+(?:\.[0-9A-Za-z-]+)*"
_VERSION = re.compile(rf"{_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-({_LABELS}))?(?:\+{_LABELS})?")
_LOOSE_VERSION = re.compile(r"v?([0-9]{1,20})(?:\.([0-9]{1,20})(?:\.([0-9]{1,20})([-+].*)?)?)?")


def quantity(text: str) -> Value:
    return {"quantity": str(parse_quantity(text))}


def semver(text: str, normalize: bool = False) -> Value:
    if normalize and (loose := _LOOSE_VERSION.fullmatch(text)):
        text = ".".join(str(int(part or 0)) for part in loose.groups()[:3]) + (loose[4] or "")
    if not _VERSION.fullmatch(text):
        raise ValueError(f"{text!r} is not a version; write it like 1.2.3")
    return {"semver": text.partition("+")[0]}


def parses(parse: Callable[..., Value], *arguments: object) -> bool:
    try:
        parse(*arguments)
    except ValueError:
        return False
    return True


def amount(value: object) -> Fraction:
    return Fraction(_text(value, "quantity"))


def plus(value: object, other: object, sign: int) -> Value:
    return {"quantity": str(amount(value) + sign * (other if type(other) is int else amount(other)))}


def is_integer(value: object) -> bool:
    return amount(value).denominator == 1 and abs(amount(value)) < 2**63


def as_integer(value: object) -> int:
    if not is_integer(value):
        raise ValueError("the quantity is not an integer")
    return int(amount(value))


def precedence(value: object) -> tuple[Any, ...]:
    """Major, minor and patch, then what puts a pre-release before its release."""
    release, _, early = _text(value, "semver").partition("-")
    labels = [(0, int(label), "") if label.isdigit() else (1, 0, label) for label in early.split(".")]
    return *map(int, release.split(".")), not early, labels


def compare(value: object, other: object) -> int:
    key: Callable[[object], Any] = precedence if isinstance(value, dict) and "semver" in value else amount
    return int(key(value) > key(other)) - int(key(value) < key(other))


def contains_all(whole: list[object], part: list[object]) -> bool:
    return all(each in whole for each in part)


def _text(value: object, kind: str) -> str:
    if not (isinstance(value, dict) and kind in value):
        raise ValueError(f"{value!r:.40} is not a {kind}")
    return str(value[kind])
