"""Turns YAML into JSON as Kubernetes does.

It builds on the parser's events rather than on `yaml.load`, which recurses without limit, cannot bound what aliases
expand to, reads `12:30` as a number and timestamps as dates, and holds a whole dump in memory several times over.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache
from typing import Any

import msgspec
import yaml

from trimtab.model.errors import InputError
from trimtab.model.quantity import MIB

MAX_DEPTH = 100
# What aliases may stand for in one file, counted in characters of the text that they repeat.
MAX_ALIASED = 64 * MIB

_WORDS: dict[str, bool | None] = {"": None, "~": None} | {
    spelling: value
    for value, words in ((None, ["null"]), (True, ["true", "yes", "on"]), (False, ["false", "no", "off"]))
    for word in words
    for spelling in (word, word.title(), word.upper())
}
_INTEGER = re.compile(r"[-+]?(?:0|[1-9][0-9_]{0,17}|0x[0-9a-fA-F]{1,15}|(?P<octal>0o?[0-7]{1,20}))")
_FLOAT = re.compile(r"[-+]?(?:(?:\d{1,20}\.\d*|\.\d+)(?:[eE][-+]?\d\d?)?|\d{1,20}[eE][-+]\d\d?)", re.ASCII)
_MERGE_KEY = "<<"
_TOO_DEEP = f"is nested deeper than the limit of {MAX_DEPTH} levels. Is it a Kubernetes object?"
_HINTS = {
    "```": "Remove the Markdown fence around it.",
    "\n//": "JSON has no comments, and YAML's start with #: remove the // line.",
    "\t": "Indent with spaces, not tabs.",
    "{{": "This looks like a template: render it first, as with `helm template`.",
    "\N{NO-BREAK SPACE}": "The line holds a no-break space, as text copied from a web page does: retype it.",
}


def yaml_documents(name: str, data: bytes) -> Iterator[msgspec.Raw]:
    """Each document as JSON. Raises InputError."""
    builder = _Builder()
    try:
        for event in yaml.parse(data, yaml.CSafeLoader):
            if type(event) is yaml.DocumentEndEvent:
                yield msgspec.Raw(msgspec.json.encode(builder.document))
            else:
                builder.take(event)
    except _RefusalError as error:
        raise InputError(f"{name}: line {_line(event.start_mark) + 1}: {error}") from None
    except yaml.reader.ReaderError as error:
        line = data.count(b"\n", 0, error.position) + 1
        raise InputError(f"{name}: line {line}: is not UTF-8 text ({error.reason}). Save it as UTF-8.") from None
    except yaml.MarkedYAMLError as error:
        raise InputError(f"{name}: {_syntax_message(error, data)}") from None


def _line(mark: Any) -> int:
    return mark.line if mark else 0


def _syntax_message(error: yaml.MarkedYAMLError, data: bytes) -> str:
    line = _line(error.problem_mark)
    # The parser looks ahead, and so can meet a limit of its own before the builder meets ours.
    if "nesting depth" in str(error.problem):
        return f"line {line + 1}: {_TOO_DEEP}"
    nearby = b"\n".join([b"", *data.split(b"\n", line + 1)[max(line - 2, 0) : line + 1]]).decode(errors="replace")
    hint = next((hint for sign, hint in _HINTS.items() if sign in nearby), "Check the indentation and quotes there.")
    return f"line {line + 1}: is not valid YAML: {error.problem}. {hint}"


@lru_cache(maxsize=4096)
def _plain_value(text: str) -> Any:
    if text in _WORDS:
        return _WORDS[text]
    if match := _INTEGER.fullmatch(text):
        return int(text.replace("_", ""), 8 if match["octal"] else 0)
    if _FLOAT.fullmatch(text):
        # On its way through Go's JSON, 3.0 becomes 3.
        return int(number) if (number := float(text)).is_integer() and abs(number) < 2**53 else number
    return text


class _RefusalError(Exception):
    """Well-formed YAML that is past a limit, or has no one meaning."""


@dataclass(slots=True)
class _Open:
    """A mapping or sequence whose end has not been read yet."""

    value: Any
    anchor: str | None
    # The builder's `size` when it began, and the most levels that anything in it has had.
    start: int
    height: int = 0
    # In a mapping, the key whose value comes next.
    key: str | None = None


class _Builder:
    def __init__(self) -> None:
        self.document: Any = None
        self._open: list[_Open] = []
        # Each anchor's value, size and height.
        self._anchors: dict[str, tuple[Any, int, int]] = {}
        self._size = 0
        self._aliased = 0

    def take(self, event: Any) -> None:
        kind = type(event)
        if kind is yaml.ScalarEvent:
            self._scalar(event)
        elif kind is yaml.MappingStartEvent or kind is yaml.SequenceStartEvent:
            self._check_depth(1)
            self._open.append(_Open({} if kind is yaml.MappingStartEvent else [], event.anchor, self._size))
            self._size += 8
        elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
            self._close()
        elif kind is yaml.AliasEvent:
            self._alias(event.anchor)

    def _scalar(self, event: Any) -> None:
        text = event.value
        self._size += len(text) + 4
        parent = self._open[-1] if self._open else None
        is_key = parent is not None and parent.key is None and type(parent.value) is dict
        typed = event.implicit[0] or (event.tag or "").endswith((":int", ":float", ":bool", ":null"))
        value = _plain_value(text) if typed and not is_key else text
        if event.anchor:
            self._anchors[event.anchor] = (value, len(text) + 4, 0)
        self._add(value, 0)

    def _close(self) -> None:
        closed = self._open.pop()
        value = closed.value
        if type(value) is dict and _MERGE_KEY in value:
            value = _merged(value)
        if closed.anchor:
            self._anchors[closed.anchor] = (value, self._size - closed.start, closed.height + 1)
        if len(self._open) == 2 and self._open[0].key == "items" and type(self._open[1].value) is list:
            # A list's items are kept as JSON, which takes a tenth of the memory.
            value = msgspec.Raw(msgspec.json.encode(value))
        self._add(value, closed.height + 1)

    def _alias(self, anchor: str) -> None:
        if anchor not in self._anchors:
            raise _RefusalError(f"*{anchor} names no complete anchor above it. If it is plain text, put it in quotes.")
        value, size, height = self._anchors[anchor]
        self._size += size
        self._aliased += size
        if self._aliased > MAX_ALIASED:
            raise _RefusalError(f"aliases repeat over {MAX_ALIASED // MIB} MiB, which is the limit. Use fewer.")
        self._check_depth(height)
        self._add(value, height)

    def _check_depth(self, more: int) -> None:
        if len(self._open) + more > MAX_DEPTH:
            raise _RefusalError(_TOO_DEEP)

    def _add(self, value: Any, height: int) -> None:
        if not self._open:
            self.document = value
            return
        parent = self._open[-1]
        if height > parent.height:
            parent.height = height
        if type(parent.value) is list:
            parent.value.append(value)
        elif parent.key is None:
            if type(value) is not str:
                raise _RefusalError(f"a key must be plain text. {_HINTS['{{']}")
            parent.key = value
        else:
            self._set(parent.value, parent.key, value)
            parent.key = None

    def _set(self, mapping: dict[str, Any], key: str, value: Any) -> None:
        if key in mapping and key == _MERGE_KEY:
            value = [*_listed(value), *_listed(mapping[key])]
        elif key in mapping and mapping[key] != value:
            fix = "Put a line of --- between documents." if len(self._open) == 1 else "Remove one of them."
            raise _RefusalError(f"the key {key!r} is given twice, with different values. {fix}")
        mapping[key] = value


def _listed(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [value]


def _merged(mapping: dict[str, Any]) -> dict[str, Any]:
    for defaults in _listed(mapping.pop(_MERGE_KEY)):
        if not isinstance(defaults, dict):
            raise _RefusalError("<< can only merge mappings. Point its alias at one.")
        mapping = defaults | mapping
    return mapping
